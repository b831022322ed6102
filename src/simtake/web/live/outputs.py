"""Where recordings go. Whatever a name from the page says, it ends up directly below the output folder."""

import os
from datetime import datetime
from pathlib import Path

from simtake.core.errors import InputError
from simtake.core.files import numbered_names
from simtake.formats.stage_takes.naming import file_stem


def plain_name(name: str, what: str) -> str:
    """A name as part of a file's name."""
    if not name.strip(". "):
        raise InputError(f"The {what} needs a name, and {name!r} is none.")
    return file_stem(name)


def folder_in(out: Path, name: str) -> Path:
    folder = out / plain_name(name, "folder")
    if folder.is_symlink():
        raise InputError(f"{folder} is a link, which may lead out of the output folder. Choose another name.")
    return folder


def dated_name(out: Path, suffix: str = "") -> str:
    """A name by the date and time that nothing in `out` has."""
    stem = f"{datetime.now():%Y-%m-%d_%H-%M-%S}{suffix}"
    return next(name for name in numbered_names(stem) if not os.path.lexists(out / name))
