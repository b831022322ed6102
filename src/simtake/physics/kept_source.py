"""The source of a model as a recording keeps it. A source could name any file, so those that it needs are checked."""

import filecmp
from pathlib import Path

from simtake.core.errors import listing
from simtake.core.file_access import Confinement, OutsideError
from simtake.core.files import HDF5_SUFFIXES, JOURNAL_SUFFIX
from simtake.physics.loader import source_files


def kept_files(source: Path) -> list[Path]:
    """A model's source and the files that it needs, refused if any of them lies outside the recording.

    A model that gives absolute paths still names the originals, so a file passes if the recording has its copy.
    """
    files = source_files(source)
    if folder := next(filter(_holds_a_session, source.resolve().parents), None):
        assets = folder / source.resolve().relative_to(folder).parts[0]
        own = Confinement.of(folder)
        if not assets.name.startswith("."):  # Copies keep their folders' names, which may be hidden ones: `.venv`.
            own = own.allowing(assets)
        if foreign := [file for file in own.outside(files) if not _has_copy(assets, file, own)]:
            raise OutsideError(f"Its source, {source}, names files outside {folder}: {listing(foreign, 50)}.")
    return files


def _holds_a_session(folder: Path) -> bool:
    return any(each.suffix.lower() in (*HDF5_SUFFIXES, JOURNAL_SUFFIX) for each in folder.glob("*"))


def _has_copy(folder: Path, file: Path, own: Confinement) -> bool:
    namesakes = (each for each in folder.rglob("*") if each.name == file.name and each.is_file())
    return any(own.permits(each) and filecmp.cmp(each, file, shallow=False) for each in namesakes)
