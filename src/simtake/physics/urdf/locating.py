"""Finding the files that a URDF names, without ROS and without the network."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

from simtake.core.errors import InputError
from simtake.physics.documents import read_document

_URI = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+)://(.*)")
_SEARCH_PATHS = ("ROS_PACKAGE_PATH", "AMENT_PREFIX_PATH", "GZ_SIM_RESOURCE_PATH", "GAZEBO_MODEL_PATH")
_PACKAGE_LAYOUTS = ("{0}", "src/{0}", "share/{0}", "install/share/{0}", "install/{0}/share/{0}")
_SEARCH_DEPTH = 4


@dataclass(frozen=True)
class Found:
    """A file. `manifest` is the package.xml that led to it; a guess matches only the end of the path asked for."""

    path: Path
    manifest: Path | None = None
    is_guess: bool = False


class Locator:
    """Resolves the file names of one URDF. `mesh_folder` is what its `<mujoco><compiler meshdir>` says."""

    def __init__(self, urdf: Path, mesh_folder: str | None = None) -> None:
        self._home = urdf.parent
        self._mesh_folder = None if mesh_folder is None else self._home / mesh_folder.replace("\\", "/")
        homes = (self._home, urdf.resolve().parent)
        self._ancestors = list(dict.fromkeys(folder for home in homes for folder in (home, *home.parents)))
        self._search_path = [
            Path(entry).absolute()
            for name in _SEARCH_PATHS
            for entry in os.environ.get(name, "").split(os.pathsep)
            if entry
        ]

    def find_all(self, names: Iterable[str]) -> dict[str, Found | None]:
        """Each name's file, or None. A guess is refused where it would make two different files one."""
        found = {name: next(self._matches(name), None) for name in dict.fromkeys(names)}
        askers: dict[Path, set[tuple[str, ...]]] = {}
        for name, each in found.items():
            scheme, parts = _split(name)
            if each and (scheme or each.is_guess):
                askers.setdefault(each.path, set()).add(tuple(parts))
        return {
            name: None if each and each.is_guess and len(askers[each.path]) > 1 else each
            for name, each in found.items()
        }

    def searched(self, name: str) -> str:
        """Where `name` was looked for, and what to do about it."""
        scheme, parts = _split(name)
        if scheme in ("package", "model") and parts:
            if root := next(self._packages(parts[0]), None):
                return f"looked for {root.path.joinpath(*parts[1:])}"
            return (
                f"found no package {parts[0]!r} in or above {self._home}, or in "
                f"{_SEARCH_PATHS[0]} or {_SEARCH_PATHS[1]}; add its folder to {_SEARCH_PATHS[0]}"
            )
        if scheme not in ("", "file"):
            return "nothing is fetched from the network; download it and give its path"
        return f"looked for {os.path.normpath(self._home.joinpath(*parts))} and in the folders above {self._home}"

    def _matches(self, name: str) -> Iterator[Found]:
        for spelling in dict.fromkeys([name, unquote(name)]):
            for candidate in self._candidates(*_split(spelling)):
                if path := existing_file(candidate.path):
                    yield Found(path, candidate.manifest, candidate.is_guess)

    def _candidates(self, scheme: str, parts: list[str]) -> Iterator[Found]:
        if not parts or scheme not in ("", "file", "package", "model"):
            return
        if scheme in ("package", "model"):
            for package in self._packages(parts[0]):
                yield Found(package.path.joinpath(*parts[1:]), package.manifest)
        else:
            yield Found(self._home.joinpath(*parts))
        if self._mesh_folder is not None:
            yield Found(self._mesh_folder.joinpath(*parts))
            yield Found(self._mesh_folder / parts[-1], is_guess=True)
        # Folders get renamed, moved and copied without their parents, so try ever shorter ends of the path.
        parts = [part for part in parts if part not in ("/", "..")]
        for start in range(len(parts)):
            for folder in self._ancestors if start < len(parts) - 1 else [self._home]:
                yield Found(folder.joinpath(*parts[start:]), is_guess=True)

    def _packages(self, name: str) -> Iterator[Found]:
        """Folders that are the package, nearest first."""
        for folder in self._ancestors:
            if _package_name(folder) == name:
                yield Found(folder, folder / "package.xml")
            elif folder.name == name:
                yield Found(folder)
        for folder in (*self._ancestors, *self._search_path):
            for layout in _PACKAGE_LAYOUTS:
                if os.path.isdir(root := folder / layout.format(name)):  # noqa: PTH112 - it never raises.
                    yield Found(root, existing_file(root / "package.xml"))
        for root in self._manifests.get(name, []):
            yield Found(root, root / "package.xml")

    @cached_property
    def _manifests(self) -> dict[str, list[Path]]:
        """Packages by the name in their package.xml: those around the URDF's own, and those on the search path."""
        own = next((folder for folder in self._ancestors if _package_name(folder)), self._home)
        nearby = [(own, 2), *zip(own.parents, (2, 2), strict=False)]
        packages: dict[str, list[Path]] = {}
        for top, depth in (*nearby, *((folder, _SEARCH_DEPTH) for folder in self._search_path)):
            for folder in _folders_below(top, depth):
                if name := _package_name(folder):
                    packages.setdefault(name, []).append(folder)
        return packages


def existing_file(path: Path) -> Path | None:
    """The file at `path`, or the one beside it that differs only in case, as on the Windows machine it came from."""
    path = Path(os.path.normpath(path))
    with suppress(OSError):
        if path.is_file():
            return path
        alike = [each for each in path.parent.iterdir() if each.name.casefold() == path.name.casefold()]
        if len(alike) == 1 and alike[0].is_file():
            return alike[0]
    return None


def _split(name: str) -> tuple[str, list[str]]:
    """The scheme, and the parts of the path; the first of an absolute path is `/`."""
    name = name.strip().replace("\\", "/")
    scheme, path = (found[1].lower(), found[2]) if (found := _URI.fullmatch(name)) else ("", name)
    if scheme == "file":
        path = re.sub(r"^(localhost(?=/)|/(?=[A-Za-z]:/))", "", path)
    elif scheme:
        path = path.lstrip("/")
    return scheme, list(Path(re.sub("/+", "/", path)).parts)


def _package_name(folder: Path) -> str | None:
    with suppress(OSError, InputError):
        if (folder / "package.xml").is_file():
            return (read_document(folder / "package.xml").root.findtext("name") or "").strip()
    return None


def _folders_below(top: Path, depth: int) -> Iterator[Path]:
    yield top
    if depth:
        with suppress(OSError), os.scandir(top) as entries:
            for name in sorted(entry.name for entry in entries if entry.is_dir() and not entry.name.startswith(".")):
                yield from _folders_below(top / name, depth - 1)
