"""Files that appear whole or not at all, and system errors put into words."""

import errno
import os
import secrets
import shutil
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from io import FileIO
from itertools import chain, count
from pathlib import Path

from simtake.core.errors import MissingFileError, OutputExistsError, SimtakeError, WriteError, suggestion

PathLike = str | os.PathLike[str]

USD_SUFFIXES = (".usd", ".usda", ".usdc", ".usdz")
HDF5_SUFFIXES = (".hdf5", ".h5")

PARTIAL_PREFIX = ".partial-"
"""Starts the name of a file that is still being written."""

_ADVICE = {
    errno.ENOSPC: "The disk is full: free some space or choose another one.",
    errno.EDQUOT: "The disk quota is used up: free some space or choose another disk.",
    errno.EFBIG: "The file is larger than this disk or process allows.",
    errno.EACCES: "Choose a folder that you may write to.",
    errno.EPERM: "Choose a folder that you may write to.",
    errno.EROFS: "Choose a folder that you may write to.",
    errno.ENOTDIR: "Part of that path is a file, not a folder.",
    errno.EEXIST: "Part of that path is a file, not a folder.",
}


def existing(path: PathLike) -> Path:
    """The absolute path of a file or folder that must exist."""
    found = Path(path).expanduser().absolute()
    if not os.path.exists(found):  # noqa: PTH110 - unlike Path.exists, it never raises.
        hint = ""
        with suppress(OSError, ValueError):
            hint = " Its folder does. " + suggestion(found.name, sorted(each.name for each in found.parent.iterdir()))
        raise MissingFileError(f"{path} does not exist.{hint}")
    return found


def path_from(folder: Path, target: Path) -> str:
    """How a file in `folder` should name `target`: relatively, unless it is on another drive."""
    start, end = (path.expanduser().absolute() for path in (folder, target))
    start, end = start.resolve(), end.parent.resolve() / end.name
    return Path(os.path.relpath(end, start) if start.anchor == end.anchor else end).as_posix()


def free_name(path: Path) -> Path:
    """`path` if nothing has that name, or else the first of `name_2.ext`, `name_3.ext`, ... that is free."""
    names = chain([path], (path.with_stem(f"{path.stem}_{number}") for number in count(2)))
    return next(name for name in names if not os.path.lexists(name))


def refuse_existing(path: Path) -> None:
    """Stop before `path` is replaced."""
    if os.path.lexists(path):
        raise OutputExistsError(f"{path} exists already. Choose another name, or pass overwrite=True (--force).")


@contextmanager
def writing(path: Path, afterwards: str = "") -> Iterator[None]:
    """Turn a refusal by the system into a `WriteError` that names `path` and ends with `afterwards`."""
    try:
        yield
    except OSError as error:
        if isinstance(error, SimtakeError):
            raise
        raise write_error(path, error, afterwards) from error


def write_error(path: Path, error: OSError, afterwards: str = "") -> WriteError:
    """The error to raise when the system refused to write `path`."""
    parts = [f"Cannot write {path}: {error.strerror or error}.", _ADVICE.get(error.errno or 0, ""), afterwards]
    return WriteError(" ".join(filter(None, parts)))


@contextmanager
def removed_on_failure(*paths: Path) -> Iterator[None]:
    """If the block fails, remove those of some files and folders that it made."""
    new = [path for path in paths if not os.path.lexists(path)]
    try:
        yield
    except BaseException:
        for path in new:
            shutil.rmtree(path, ignore_errors=True)
            with suppress(OSError):
                path.unlink()
        raise


def once_free(change: Callable[[], object]) -> None:
    """Rename or remove a file. Windows refuses while anyone has it open, so there a reader gets two seconds."""
    for _ in range(100 if sys.platform == "win32" else 0):
        with suppress(PermissionError):
            change()
            return
        time.sleep(0.02)
    change()


def sync_soon(path: Path) -> None:
    """Start flushing a file to the disk, without waiting for that. A later `fsync` reports any failure."""

    def flush() -> None:
        with suppress(OSError), FileIO(path, "r+") as file:  # Its own, so that it holds nobody's lock.
            os.fsync(file.fileno())

    threading.Thread(target=flush, daemon=True).start()


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a temporary name beside `path`, with its extension, and rename it to `path` if all goes well."""
    partial = path.with_name(f"{PARTIAL_PREFIX}{secrets.token_hex(4)}{path.suffix.lower()}")
    with writing(path):
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            partial.touch(exist_ok=False)  # Fails here, with the system's reason, and not inside another library.
            yield partial
            once_free(lambda: partial.replace(path))
        finally:
            with suppress(OSError):
                partial.unlink()
