"""The files behind an asset path (a texture, a set of UDIM tiles, an MDL module), and copying them beside a layer."""

import itertools
import os
import posixpath
import re
import shutil
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO

from pxr import Ar, Sdf, Usd

from simtake.core import limits
from simtake.core.diagnostics import warn
from simtake.core.errors import InputError, listing
from simtake.core.files import atomic

UDIM = "<UDIM>"
ASSET_TYPES = (Sdf.ValueTypeNames.Asset, Sdf.ValueTypeNames.AssetArray)

_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+:")
_MDL_IMPORT = re.compile(r"\b(?:import|using)\s+((?:\.{1,2}::)*\w+(?:::\w+)*)")
_MDL_RESOURCE = re.compile(r'"([^"\n]+\.\w{2,5})"')
_CHUNK_BYTES = 1 << 20


def is_external(path: str) -> bool:
    """Whether a path is resolved by another program: a URL, or a module of a renderer's MDL library."""
    return bool(_URL.match(path)) or (_is_search_path(path) and path.lower().endswith(".mdl"))


def needs_anchor(path: str) -> bool:
    """Whether a path is relative to the layer that states it."""
    return bool(path) and not is_external(path) and not Path(path).is_absolute()


def anchored(attribute: Usd.Attribute, path: str, code: Usd.TimeCode) -> str:
    """An attribute's asset path made absolute, from the strongest layer that authors it and has that file."""
    if needs_anchor(path):
        for spec in attribute.GetPropertyStack(code):
            candidate = beside_layer(spec.layer, path)
            if files_named(candidate) and any(each == path or each.startswith("`") for each in paths_in(spec)):
                return str(Path(candidate).absolute())  # An in-memory layer leaves it relative.
    return path


def beside_layer(layer: Sdf.Layer, path: str) -> str:
    """An asset path made absolute in a layer's folder, even if it has the form of a search path."""
    return layer.ComputeAbsolutePath(f"./{path}" if _is_search_path(path) else path)


def paths_in(attribute: Sdf.AttributeSpec) -> Iterator[str]:
    """The asset paths of a default and of all time samples."""
    samples = attribute.GetInfo("timeSamples").values() if attribute.HasInfo("timeSamples") else ()
    for value in (attribute.default, *samples):
        items = value if isinstance(value, Sdf.AssetPathArray) else [value]
        yield from (item.path for item in items if isinstance(item, Sdf.AssetPath))


def is_disguised(attribute: Usd.Attribute) -> bool:
    """Whether a layer stores an asset path in an attribute of another type, which hides it from file checks."""
    return any(spec.typeName not in ASSET_TYPES and any(paths_in(spec)) for spec in attribute.GetPropertyStack(0))


def is_missing(attribute: Usd.Attribute, path: str, code: Usd.TimeCode) -> bool:
    """Whether an asset path that OpenUSD did not resolve is a missing file, rather than an external asset."""
    found = anchored(attribute, path, code)
    return needs_anchor(found) or (Path(found).is_absolute() and not files_named(found))


def warn_of_missing(paths: Iterable[str]) -> None:
    """One warning for all missing files, or none."""
    names = list(dict.fromkeys(paths))
    counted = "A texture or other asset is" if len(names) == 1 else f"{len(names)} textures or other assets are"
    if names:
        warn(f"{counted} missing: {listing(names)}.")


class AssetCopier:
    """Copies assets into one folder, for a layer that will be saved in `home`."""

    def __init__(self, home: Path, assets: Path) -> None:
        self.missing: list[str] = []
        self._home = home
        self._assets = assets
        self._copied: dict[str, str] = {}

    def copy(self, path: str) -> str:
        """Copy the files that `path` names, and return the path that the layer should hold."""
        if path not in self._copied:
            self._copied[path] = path if is_external(path) else self._copy(path)
        return self._copied[path]

    def _copy(self, path: str) -> str:
        source = Path(os.path.normpath(self._home / path)).as_posix()
        files = files_behind(source)
        is_plain = bool(files) and not Ar.IsPackageRelativePath(source)
        is_copied = is_plain and Path(source).resolve().is_relative_to(self._assets.resolve())
        if not files or (needs_anchor(path) and not is_copied):  # What lies beside the output is not the source's.
            self.missing.append(path)
            return path
        if is_copied:
            return self._relative(self._assets / Path(source).resolve().relative_to(self._assets.resolve()))
        root = Path(os.path.commonpath([Path(_inner(file)).parent for file in files]))
        copies = {Path(_inner(file)).relative_to(root): file for file in files}
        name = Path(_inner(source)).relative_to(root)
        # Tiles and modules are found by their names, so a clash is settled by another folder and not another name.
        folders = itertools.chain([self._assets], (self._assets / str(number) for number in itertools.count(2)))
        folder = next(each for each in folders if _has_room(each, name, copies))
        for target, file in copies.items():
            if not (folder / target).exists():
                with open_asset(file) as stream, atomic(folder / target) as unfinished, unfinished.open("wb") as output:
                    shutil.copyfileobj(stream, output, _CHUNK_BYTES)
        return self._relative(folder / name)

    def _relative(self, file: Path) -> str:
        relative = Path(os.path.relpath(file, self._home)).as_posix()
        return relative if relative.startswith("../") else f"./{relative}"


def _has_room(folder: Path, name: Path, copies: dict[Path, str]) -> bool:
    """Whether the files can go into a folder without replacing another, or joining another set of tiles."""
    if UDIM in name.name and any(Path(tile).relative_to(folder) not in copies for tile in _tiles(str(folder / name))):
        return False
    return all(_can_hold(folder / target, file) for target, file in copies.items())


def _can_hold(target: Path, file: str) -> bool:
    if not os.path.lexists(target):  # The folder may move to a disk that does not tell `A.png` from `a.png`.
        return target.name.casefold() not in map(str.casefold, _list_folder(str(target.parent)))
    if not target.is_file():
        return False
    with open_asset(file) as first, open_asset(str(target)) as second:
        while (chunk := first.read(_CHUNK_BYTES)) == second.read(_CHUNK_BYTES):
            if not chunk:
                return True
    return False


def files_behind(path: str) -> list[str]:
    """The files of `files_named`, and for an MDL module also its imports and resources."""
    files = files_named(path)
    for file in files:
        if not _inner(file).lower().endswith(".mdl"):
            continue
        with open_asset(file) as stream:
            text = stream.read().decode(errors="replace")
        imports = [name.split("::") for name in _MDL_IMPORT.findall(text)]
        names = ["/".join(parts) + ".mdl" for each in imports for parts in (each, each[:-1]) if parts]
        names += [name for name in _MDL_RESOURCE.findall(text) if not (_URL.match(name) or name.startswith("/"))]
        for name in names:
            files.extend(each for each in files_named(_beside(file, name)) if each not in files)
    return files


def _is_search_path(path: str) -> bool:
    """Whether a path may be looked up in other folders too, as `OmniPBR.mdl` is."""
    return not (path.startswith(("./", "../")) or Path(path).is_absolute())


def files_named(path: str) -> list[str]:
    """The existing files for an asset path: the file itself, or its UDIM tiles."""
    if UDIM in path:
        return _tiles(path)
    return [path] if _exists(path) else []


def _tiles(pattern: str) -> list[str]:
    folder, name = posixpath.split(Path(_inner(pattern)).as_posix())
    tile = re.compile(re.escape(name).replace(UDIM, r"1\d{3}"))
    if Ar.IsPackageRelativePath(pattern):
        members = map(posixpath.split, _members(pattern))
        names = [each for parent, each in members if parent == folder]
    else:
        names = _list_folder(folder)
    return [_beside(pattern, each) for each in sorted(names) if tile.fullmatch(each)]


def _list_folder(folder: str) -> list[str]:
    try:
        return os.listdir(folder)  # noqa: PTH208 - names are all that is needed, and far cheaper than paths.
    except OSError:
        return []


def _inner(path: str) -> str:
    """The path itself, or for `scene.usdz[maps/wood.png]` the part within the package."""
    return Ar.SplitPackageRelativePathInner(path)[1] or path


def _beside(path: str, name: str) -> str:
    moved = posixpath.normpath(posixpath.join(Path(_inner(path)).parent.as_posix(), name))
    if Ar.IsPackageRelativePath(path):
        return Ar.JoinPackageRelativePath(Ar.SplitPackageRelativePathInner(path)[0], moved)
    return moved


def _exists(path: str) -> bool:
    if Ar.IsPackageRelativePath(path):
        return _inner(path) in _members(path)
    return os.path.isfile(path)  # noqa: PTH113 - unlike Path.is_file, it never raises.


def _members(path: str) -> list[str]:
    """Everything in the package that `path` points into."""
    package = Ar.SplitPackageRelativePathInner(path)[0]
    if not _exists(package):
        return []
    with open_asset(package) as stream:
        try:
            return _open_package(stream, package).namelist()
        except zipfile.BadZipFile:
            return []


def check_package(path: str) -> None:
    """Refuse a `.usdz` that unpacks to too much. Other faults are left for OpenUSD to name."""
    _members(Ar.JoinPackageRelativePath(path, "any"))


def _open_package(stream: IO[bytes], path: str) -> zipfile.ZipFile:
    package = zipfile.ZipFile(stream)
    file = Path(Ar.SplitPackageRelativePathOuter(path)[0])
    if sum(member.file_size for member in package.infolist()) - file.stat().st_size > limits.UNPACKED_BYTES:
        raise InputError(f"Cannot read {path}: unpacked, it grows by an amount {limits.over('UNPACKED_BYTES')}.")
    return package


@contextmanager
def open_asset(path: str) -> Iterator[IO[bytes]]:
    """Open a file for reading, which may lie inside a `.usdz` package."""
    with ExitStack() as stack:
        try:
            if Ar.IsPackageRelativePath(path):
                package, member = Ar.SplitPackageRelativePathInner(path)
                stream = stack.enter_context(
                    _open_package(stack.enter_context(open_asset(package)), package).open(member)
                )
            else:
                stream = stack.enter_context(Path(path).open("rb"))
            yield stream
        except (PermissionError, zipfile.BadZipFile) as error:
            raise InputError(f"Cannot read the asset {path}: {getattr(error, 'strerror', error)}.") from None
