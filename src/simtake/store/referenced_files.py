"""The stage, model and model source that a session names. A name could lead anywhere, so each is checked."""

import os
from pathlib import Path

from simtake.core.diagnostics import warn
from simtake.core.errors import listing
from simtake.core.file_access import Confinement
from simtake.store.folders import file_within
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
