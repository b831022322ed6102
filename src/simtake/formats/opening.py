"""`open`: any supported file or folder as a recording."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from simtake.core.diagnostics import collecting
from simtake.core.errors import InputError, listing
from simtake.core.file_access import Allowed, Confinement, withheld
from simtake.core.files import HDF5_SUFFIXES, USD_SUFFIXES, PathLike, existing, settle
from simtake.core.locks import is_locked
from simtake.core.take import Recording
from simtake.formats import demonstrations
from simtake.store import folders
from simtake.store.companions import own_stage, warn_of_unread_models
from simtake.store.edits import edited, edits_file, load_edits
from simtake.store.hdf5.reader import read_session
from simtake.store.journal.records import is_blank
from simtake.store.session import Session
from simtake.store.session_files import SUFFIX, finished_session, journal_of, read_unfinished
from simtake.store.to_takes import SessionRecording


@dataclass(frozen=True)
class _Lenient(Confinement):
    """Notes what it would refuse, and lets the reading go on."""

    objections: list[str] = field(default_factory=list)

    def check(self, files: Iterable[PathLike]) -> None:
        if outside := self.outside(files):
            self.objections.append(self.objection(outside))


def open(
    path: PathLike,
    *,
    stage: PathLike | None = None,
    edits: bool = True,
    model: PathLike | None = None,
    robot: str | None = None,
    joints: Sequence[str] | None = None,
    assets: PathLike | None = None,
    quaternion_order: str | None = None,
    control_rate: float | None = None,
    allow_outside: Allowed = False,
) -> Recording:
    """Open a recording folder, an HDF5 session, a file of demonstrations or a USD file.

    Nothing is changed, and poses are read on demand.

    Args:
        path: A folder whose recorder was killed, or is still running, gives the frames so far. A folder of Stage
            Recorder takes gives one take for each.
        stage: The USD scene that the motion belongs to, if the file lacks one or another is wanted. A layer of
            overs finds a `Stage.usd` beside it unaided. For demonstrations it is another name for `model`.
        edits: False gives the episodes as recorded, without the marks, trims and drops of `simtake episodes`.
        model: For demonstrations, the MJCF, URDF or USD robot or scene whose joints they move.
        robot: For Isaac Lab's, the scene key that the model stands for, if there are several.
        joints: For Isaac Lab's, the joints' names in stored order. By default breadth first.
        assets: For robosuite's, the folder that now holds the meshes and textures.
        quaternion_order: For Isaac Lab's, `wxyz` or `xyzw`. By default the file's `format_version` decides.
        control_rate: For demonstrations, steps a second, instead of what the file says.
        allow_outside: True, or folders, to let an export copy, and the studio serve, files that it names outside
            its own folder. Its takes can be read without that. A `stage`, `model` or `assets` that is given here may
            always lead outside.
    """
    options: dict[str, Any] = {"model": model, "robot": robot, "joints": joints, "assets": assets}
    options |= {"quaternion_order": quaternion_order, "control_rate": control_rate}
    return _readable(path, options, shown=True, stage=stage, edits=edits, allow_outside=allow_outside)


def open_confined(
    path: PathLike, *, stage: PathLike | None = None, edits: bool = True, allow_outside: Allowed = False, **options: Any
) -> Recording:
    """`open` for a caller that will pass its files on, so that a recording that leads outside is refused at once."""
    confinement = Confinement.of(Path(path).expanduser().absolute(), allow_outside)
    return _open(path, options, confinement, shown=True, stage=stage, edits=edits)


def open_unshown(
    path: PathLike, *, stage: PathLike | None = None, edits: bool = True, allow_outside: Allowed = False, **options: Any
) -> Recording:
    """`open` for a caller that never shows or copies a session's stage, so need not wait for OpenUSD to check it."""
    return _readable(path, options, shown=False, stage=stage, edits=edits, allow_outside=allow_outside)


def _readable(path: PathLike, options: dict[str, Any], *, allow_outside: Allowed, **how: Any) -> Recording:
    """One that leads outside can be read, but not passed on."""
    confinement = _Lenient.of(Path(path).expanduser().absolute(), allow_outside)
    recording = _open(path, options, confinement, **how)
    return withheld(recording, confinement.objections[0]) if confinement.objections else recording


def _open(
    path: PathLike,
    options: dict[str, Any],
    confinement: Confinement,
    *,
    shown: bool,
    stage: PathLike | None,
    edits: bool,
) -> Recording:
    source, scene = confinement.source, None if stage is None else existing(stage)
    settle_recording(source)
    if holds_demonstrations(source):
        checked = demonstrations.Options.checked(scene, confinement=confinement, **options)
        return demonstrations.open_demonstrations(source, checked)
    if given := [name for name, value in options.items() if value is not None]:
        existing(path)
        raise InputError(f"{given[0]} (--{given[0].replace('_', '-')}) is for demonstrations, and {path} holds none.")
    if scene and scene.suffix.lower() not in USD_SUFFIXES:
        raise InputError(f"The stage must be a USD file ({listing(USD_SUFFIXES)}), and {stage} is not.")
    if source.suffix.lower() not in HDF5_SUFFIXES and existing(path).is_dir():
        if takes := _open_takes(source, scene, confinement):
            return takes
    elif source.suffix.lower() in USD_SUFFIXES:
        from simtake.formats.usd import open_usd

        return open_usd(source, scene, confinement)
    file = session_in(path)
    confinement.check([file, journal_of(file), edits_file(file), *map(file.with_suffix, HDF5_SUFFIXES)])
    session = read_stored(file)
    try:
        with collecting() as warnings:
            own = scene or own_stage(session, confinement, shown=shown)
            warn_of_unread_models(session)
    except BaseException:
        session.close()
        raise
    return open_session(replace(session, warnings=[*session.warnings, *warnings]), own, edits=edits)


def holds_demonstrations(source: object) -> bool:
    """Whether this is the path of a file of Isaac Lab's, robomimic's or robosuite's demonstrations."""
    if not isinstance(source, str | os.PathLike):
        return False
    file = Path(source).expanduser().absolute()
    is_whole_file = file.suffix.lower() in HDF5_SUFFIXES and file.is_file() and not journal_of(file).is_file()
    return is_whole_file and demonstrations.is_demonstrations(file)


def read_stored(path: Path) -> Session:
    """The session in a file; or, while it has a journal, all that the two hold together."""
    journal = journal_of(path)
    if holds_demonstrations(path):
        raise InputError(
            f"{path} holds demonstrations, and this needs a session. Make one: simtake export {path.name} session.hdf5"
        )
    if not journal.is_file():
        session = read_session(path)
        return replace(session, warnings=[*session.warnings, *_successor_warnings(path)])
    if is_blank(journal) and (earlier := finished_session(journal)):  # Appending has yet to begin, or never did.
        return read_session(earlier)
    session = read_unfinished(journal)[0]
    which = journal.parent if journal.name == folders.JOURNAL else journal
    if is_locked(journal):
        warning = f"{which} is still being recorded; these are its frames so far."
    else:
        warning = f"{which} was never closed. Run `simtake recover` on it to finish it."
    return replace(session, warnings=[*session.warnings, warning])


def _successor_warnings(session: Path) -> list[str]:
    folder = session.parent
    waiting = filter(folders.holds_recording, folders.successors(folder) if session.name == folders.SESSION else ())
    return [
        f"{folder} is as it was: the recording that was to replace it did not end, and is in {each.name}. "
        f"`simtake recover` puts that in its place, and keeps this one too."
        for each in waiting
        if not is_locked(each / folders.JOURNAL)
    ]


def settle_recording(path: Path) -> bool:
    """`settle` for a recording folder or session file, and for any other output."""
    is_file = path.suffix.lower() in (*HDF5_SUFFIXES, SUFFIX)
    return settle(path.with_suffix(".hdf5") if is_file else path) | settle(path / folders.SESSION)


def session_in(path: PathLike) -> Path:
    """The session file or journal that a path means. While a recording is being replaced, that is the new one's."""
    settle_recording(given := Path(path).expanduser().absolute())
    if given.is_dir() or given.suffix.lower() in HDF5_SUFFIXES:
        own = given / folders.JOURNAL if given.is_dir() else journal_of(given)
        for journal in folders.journals_of(given):
            if journal != own == folders.destination(journal) and is_locked(journal) and not is_blank(journal):
                return journal
    if given.suffix.lower() in HDF5_SUFFIXES and journal_of(given).is_file():
        return journal_of(given)
    source = existing(path)
    if source.is_dir():
        return _main_file(source)
    if source.suffix.lower() not in (*HDF5_SUFFIXES, SUFFIX):
        hint = " To simulate a model, use `simtake record`." * (source.suffix.lower() in (".xml", ".mjcf", ".urdf"))
        raise InputError(
            f"Cannot open {path}: it is not a recording folder or a {listing(USD_SUFFIXES + HDF5_SUFFIXES)} file.{hint}"
        )
    return source


def open_session(
    session: Session, stage: Path | None = None, *, check_assets: bool = True, edits: bool = False
) -> SessionRecording:
    """A session as a recording. It is closed with the recording, or at once if that cannot be made."""
    try:
        shown = edited(session, load_edits(session)) if edits else session
        return SessionRecording(shown, stage, check_assets=check_assets)
    except BaseException:
        session.close()
        raise


def _open_takes(folder: Path, stage: Path | None, confinement: Confinement) -> Recording | None:
    """The Stage Recorder takes of a folder that has no session."""
    if any((folder / name).is_file() for name in (folders.JOURNAL, folders.SESSION)):
        return None
    from simtake.formats.usd import open_takes

    return open_takes(folder, stage, confinement)


def _main_file(folder: Path) -> Path:
    for name in (folders.JOURNAL, folders.SESSION):
        if (folder / name).is_file():
            return folder / name
    sessions = {each.stem: each for each in folders.visible(folder) if each.suffix.lower() in (*HDF5_SUFFIXES, SUFFIX)}
    if len(sessions) == 1:
        return sessions.popitem()[1]
    others = [each.name for each in folders.visible(folder) if each.suffix.lower() in USD_SUFFIXES + HDF5_SUFFIXES]
    others += [each.parent.name for each in sorted(folder.glob(f"[!.]*/{folders.SESSION}"))]
    hint = f" Open one of these in it: {listing(others)}." if others else ""
    raise InputError(f"{folder} is not a recording folder: it has no {folders.SESSION}.{hint}")
