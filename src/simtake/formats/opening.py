"""`open`: any supported file or folder as a recording."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from simtake.core.diagnostics import collecting
from simtake.core.errors import InputError, listing
from simtake.core.file_access import Allowed, Confinement, withheld
from simtake.core.files import HDF5_SUFFIXES, USD_SUFFIXES, PathLike, existing
from simtake.core.take import Recording
from simtake.formats import demonstrations
from simtake.store import folders
from simtake.store.edits import edits_file
from simtake.store.folders import journal_of
from simtake.store.lookup import holds_demonstrations, open_session, read_stored, session_in, settle_recording
from simtake.store.referenced_files import own_stage, warn_of_unread_models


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
        from simtake.store.usd_files import open_usd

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


def _open_takes(folder: Path, stage: Path | None, confinement: Confinement) -> Recording | None:
    """The Stage Recorder takes of a folder that has no session."""
    if any((folder / name).is_file() for name in (folders.JOURNAL, folders.SESSION)):
        return None
    from simtake.store.usd_files import open_takes

    return open_takes(folder, stage, confinement)
