"""The stage, model and model source that a session names. A name could lead anywhere, so each is checked."""

import filecmp
import os
from pathlib import Path

from simtake.core.diagnostics import warn
from simtake.core.errors import listing
from simtake.core.file_access import Confinement, OutsideError
from simtake.core.files import HDF5_SUFFIXES
from simtake.store.folders import JOURNAL_SUFFIX, file_within
from simtake.store.session import Session


def own_stage(session: Session, confinement: Confinement, *, shown: bool) -> Path | None:
    """The session's stage, if it exists and is permitted. With `shown`, outside references in it are refused."""
    folder, name = session.path.parent, session.header.stage
    if not name or not os.path.isfile(file := folder / name):  # noqa: PTH113 - unlike Path.is_file, it never raises.
        return None
    if not file_within(folder, name) and (outside := confinement.outside([file])):
        warn(confinement.objection(outside))
        return None
    if shown:
        from simtake.usd.dependencies import confine_file

        confine_file(file, confinement.allowing(file))
        if session.grown_stage:
            confine_file(session.grown_stage, confinement.allowing(session.grown_stage.parent))
    return session.grown_stage or file


def warn_of_unread_models(session: Session) -> None:
    """Warn if the model or its source lies outside the folder, where neither is ever looked for."""
    folder, names = session.path.parent, (session.header.facts.model, session.header.facts.source)
    outside = Confinement.of(folder).outside(folder / name for name in names if name)
    if outside:
        warn(f"{session.path} names a model outside its folder, which is not read: {listing(outside)}.")


def kept_files(source: Path) -> list[Path]:
    """A model's source and the files that it needs, refused if any of them lies outside the recording.

    A model that gives absolute paths still names the originals, so a file passes if the recording has its copy.
    """
    from simtake.physics.loader import source_files  # It imports MuJoCo, which opening a session must not.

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
