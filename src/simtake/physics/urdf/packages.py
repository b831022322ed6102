"""Finding the files that a URDF names, without ROS and without the network."""

import os
import re
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice, takewhile
from pathlib import Path
from urllib.parse import unquote

from simtake.core.errors import InputError
from simtake.core.path_case import existing_file
from simtake.core.xml_files import read_xml
from simtake.physics.mjcf import moved_places

_URI = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+)://(.*)")
_SEARCH_PATHS = ("ROS_PACKAGE_PATH", "AMENT_PREFIX_PATH", "GZ_SIM_RESOURCE_PATH", "GAZEBO_MODEL_PATH")
_LAYOUTS = ("{0}", "src/{0}", "share/{0}", "install/share/{0}", "install/{0}/share/{0}")
_MOST_FOLDERS = 3000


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
        self._homes = list(dict.fromkeys([self._home, urdf.resolve().parent]))
        self._ancestors = list(dict.fromkeys(folder for home in self._homes for folder in (home, *home.parents)))
        self._packages: dict[str, list[Found]] = {}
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
            if roots := self._package_folders(parts[0]):
                return f"looked for {roots[0].path.joinpath(*parts[1:])}"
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
            for package in self._package_folders(parts[0]):
                yield Found(package.path.joinpath(*parts[1:]), package.manifest)
        else:
            yield Found(self._home.joinpath(*parts))
        if self._mesh_folder is not None:
            yield Found(self._mesh_folder.joinpath(*parts))
            yield Found(self._mesh_folder / parts[-1], is_guess=True)
        # Folders get renamed, moved and copied without their parents, so try ever shorter ends of the path.
        for home in self._homes:
            yield from (Found(place, is_guess=True) for place in moved_places(parts, home))

    def _package_folders(self, name: str) -> list[Found]:
        """The package, likeliest first: around the URDF, on the search path, or else anywhere close by."""
        if name not in self._packages:
            around = [folder for folder in self._ancestors if name in (folder.name, _package_name(folder))]
            beside = (top / each.format(name) for top in (*self._ancestors, *self._search_path) for each in _LAYOUTS)
            folders = [*around, *filter(os.path.isdir, beside)] or self._search(name)
            self._packages[name] = [Found(folder, existing_file(folder / "package.xml")) for folder in folders]
        return self._packages[name]

    def _search(self, name: str) -> list[Path]:
        """Look through the search path, then the workspace, then the nearly empty folders above it.

        The last are what a copy of a model's files looks like when its packages lay far apart.
        """
        own = next((folder for folder in self._ancestors if _package_name(folder)), self._home)
        close_by = [own, *own.parents[:1], *takewhile(_is_nearly_empty, own.parents[1:])]
        for tops in (*([top] for top in self._search_path), close_by):
            for folder in islice(_outwards(tops), _MOST_FOLDERS):
                if _package_name(folder) == name or folder.parts[-2:] == ("share", name):
                    return [folder]
        return []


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
            return (read_xml(folder / "package.xml").findtext("name") or "").strip()
    return None


def _is_nearly_empty(folder: Path) -> bool:
    with suppress(OSError):
        return folder != folder.parent and len(list(islice(folder.iterdir(), 5))) < 5
    return False


def _outwards(tops: list[Path]) -> Iterator[Path]:
    """The folders below each of `tops` in turn, shallow ones first, without those inside a package."""
    for top in tops:
        waiting = deque([top])
        while waiting:
            yield (folder := waiting.popleft())
            with suppress(OSError), os.scandir(folder) as entries:
                names = {entry.name: entry.is_dir() for entry in entries if not entry.name.startswith(".")}
                if "package.xml" not in names:
                    waiting += [folder / name for name in sorted(names) if names[name] and folder / name not in tops]
