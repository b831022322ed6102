"""Files that travel with a job, and results that travel back."""

import os
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory

from simtake.core.errors import InputError
from simtake.core.files import PathLike, writing

BUNDLE_PREFIX = "simtake-bundle-"
"""Starts the name of the folder in which a worker unpacks a bundle."""


class Bundle:
    """Files by their paths on the machine that sent them. They keep their places relative to each other.

    Without `contents` it stands for the files where they are.
    """

    def __init__(self, contents: Mapping[str, bytes] | None = None, places: Mapping[str, str] | None = None) -> None:
        self._contents, self._places = contents, places or {}

    @classmethod
    def of(cls, paths: Iterable[Path]) -> "Bundle":
        """These files, and all that is in these folders."""
        paths = list(paths)
        files = dict.fromkeys(file for path in paths for file in _files_in(path))
        try:
            contents = {_name(file): file.read_bytes() for file in files}
        except OSError as error:
            raise InputError(f"Cannot send {error.filename} to the workers: {error.strerror}.") from error
        return cls(contents, {str(path): _name(path) for path in (*paths, Path.cwd())})

    def find(self, path: PathLike) -> Path:
        """Where one of the paths that were bundled, or the sender's working folder, is on this machine."""
        return Path(path) if self._contents is None else Path(self._folder.name, self._places[str(path)])

    def as_sent(self, text: str) -> str:
        """A message with the sender's paths in place of the copies'."""
        return text if self._contents is None else text.replace(self._folder.name, "")

    @cached_property
    def _folder(self) -> "TemporaryDirectory[str]":
        folder = TemporaryDirectory(prefix=BUNDLE_PREFIX)
        unpack(self._contents or {}, Path(folder.name))
        return folder


def packed(folder: Path) -> dict[str, bytes]:
    """All that is in a folder, by relative path."""
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in _files_in(folder)}


def unpack(contents: Mapping[str, bytes], folder: Path) -> None:
    """Write the files that `packed` returned into a folder."""
    for name, content in contents.items():
        relative = PurePosixPath(name)
        if relative.is_absolute() or ".." in relative.parts:
            raise InputError(f"A worker's file is called {name!r}, which would lie outside {folder}.")
        with writing(file := folder.joinpath(*relative.parts)):
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(content)


def _files_in(path: Path) -> Iterator[Path]:
    found = sorted(path.rglob("*")) if path.is_dir() else [path]
    return (file for file in found if file.is_file() and "__pycache__" not in file.parts)


def _name(path: Path) -> str:
    whole = Path(os.path.normpath(path.absolute()))
    return "/".join(filter(None, [whole.drive.strip(":\\").replace("\\", "/"), *whole.parts[1:]]))
