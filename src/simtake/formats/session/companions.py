"""The stage and the model that a session names, which may lie anywhere unless they are checked."""

import os
from pathlib import Path

from simtake.core.confinement import Confinement
from simtake.core.errors import listing, warn
from simtake.formats.folder import file_within
from simtake.formats.session.model import Session


def own_stage(session: Session, confinement: Confinement, *, shown: bool) -> Path | None:
    """The stage, if it is there and permitted. One to be `shown` is refused if it leads outside."""
    folder, name = session.path.parent, session.header.stage
    if not name or not os.path.isfile(file := folder / name):  # noqa: PTH113 - unlike Path.is_file, it never raises.
        return None
    if not file_within(folder, name) and (outside := confinement.outside([file])):
        warn(confinement.objection(outside))
        return None
    if shown:
        from simtake.usd.dependencies import confine_file

        confine_file(file, confinement.allowing(file))
    return file


def warn_of_unread_models(session: Session) -> None:
    """Warn if the model or its source lies outside the folder, where neither is ever looked for."""
    folder, names = session.path.parent, map(session.header.facts.get, ("model", "source"))
    outside = Confinement.of(folder).outside(folder / name for name in names if name and isinstance(name, str))
    if outside:
        warn(f"{session.path} names a model outside its folder, which is not read: {listing(outside)}.")
