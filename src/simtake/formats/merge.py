"""`merge`: several recordings of one scene as one."""

from collections.abc import Iterable, Sequence
from contextlib import ExitStack, closing
from pathlib import Path

from simtake.core.diagnostics import collecting, warn_all
from simtake.core.errors import InputError
from simtake.core.file_access import Allowed
from simtake.core.files import HDF5_SUFFIXES, PathLike, removed_on_failure
from simtake.formats import opening
from simtake.formats.session import as_source, write_session_file
from simtake.store import folders
from simtake.store.baked_usd import bake
from simtake.store.hdf5.reader import read_session
from simtake.store.join import match_tracks
from simtake.store.overwrite import replace_folder
from simtake.store.session_export import SessionSource, write_bundle


def merge(
    out: PathLike,
    sources: Iterable[PathLike],
    *,
    stage: PathLike | None = None,
    usd: bool = True,
    overwrite: bool = False,
    allow_outside: Allowed = False,
) -> list[str]:
    """Join recordings of one scene, in the order given, with their marks, trims and drops applied.

    Tracks, bodies and joints are matched by name. Each episode keeps its own model, and shows it.

    Args:
        out: A new recording folder, or a file that ends in `.hdf5`.
        stage: The scene, for sources that lack one. By default the first source's is used.
        usd: False skips baking a folder's animations.
        allow_outside: As for `open`.

    Returns:
        Warnings.
    """
    target = Path(out).expanduser().absolute()
    if isinstance(sources, str | Path) or not (paths := list(sources)):
        raise InputError("merge needs a list of the recordings to join.")
    with collecting() as warnings, ExitStack() as stack:
        recordings = [
            stack.enter_context(opening.open_confined(path, stage=stage, allow_outside=allow_outside)) for path in paths
        ]
        if any(target.resolve() in (each.path.resolve(), each.path.resolve().parent) for each in recordings):
            raise InputError(f"{out} is one of the recordings to merge. Choose a new name for the result.")
        parts = [as_source(recording) for recording in recordings]
        for part in parts:
            match_tracks(
                parts[0].session.header, part.session.header, f"{parts[0].session.path} and {part.session.path}"
            )
        warn_all(warning for recording in recordings for warning in recording.warnings)
        if target.suffix.lower() in HDF5_SUFFIXES:
            write_session_file(parts, target, overwrite)
        else:
            _write_folder(parts, target, usd, overwrite)
    return warnings


def _write_folder(parts: Sequence[SessionSource], target: Path, usd: bool, overwrite: bool) -> None:
    several = any(episode.env is not None for part in parts for episode in part.session.episodes[:1])
    parts = [parts[0].with_facts(bake=usd), *parts[1:]]
    with removed_on_failure(target), folders.changing(folders.claim(target, overwrite)[0] / folders.SESSION) as change:
        new = change.scratch(target)
        stage = new / (folders.ENVIRONMENT if several else folders.STAGE)
        with collecting() as warnings, folders.changing(new / folders.SESSION) as inner:
            write_bundle(inner, parts, new / folders.SESSION, stage, new / folders.ASSETS)
            inner.commit()
            with closing(read_session(new / folders.SESSION)) as session:
                if usd:
                    bake(inner, session, range(len(session.episodes)))
        folders.claim(target, overwrite)  # A recorder may have taken it meanwhile.
        replace_folder(change, new, target)
    warn_all(warning.replace(str(new), str(target)) for warning in warnings)
