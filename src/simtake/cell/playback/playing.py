"""Any recording as the motion of a scene's own robots and obstacles."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from pxr import UsdGeom

from simtake.cell import rigid
from simtake.cell.baking import CellMotion, cell_take
from simtake.cell.baking.paths import lineage
from simtake.cell.playback.following import follow
from simtake.cell.playback.locating import Located, locate_obstacles, locate_robots, shape_of
from simtake.cell.playback.recorded import Recorded
from simtake.cell.state import State
from simtake.core import poses
from simtake.core.diagnostics import collecting
from simtake.core.errors import InputError, MissingFileError, OutOfRangeError, SimtakeError, listing
from simtake.core.files import PathLike
from simtake.core.take import STILL, Take
from simtake.formats import opening
from simtake.usd.stacking import is_take_layer
from simtake.usd.stages import open_stage

if TYPE_CHECKING:
    from simtake.cell.scene import Scene


class _MissingRecordingError(MissingFileError, InputError):
    """botrail raises `ValueError` for this too."""


class _MissingEpisodeError(OutOfRangeError, InputError):
    """As every failure to play is."""


def play(
    scene: "Scene",
    path: PathLike | Take,
    force_transforms: bool = False,
    robot_roots: Mapping[str, str] | None = None,
    *,
    stage: PathLike | None = None,
    episode: int | None = None,
) -> dict[str, Any]:
    """Play a recording onto a scene, which stays as it is, and tell the scene's listeners.

    Args:
        path: Anything that `simtake.open` opens, or a take.
        force_transforms: Follow the links' poses even where there are joint states.
        robot_roots: Instance name to the prim that has that robot's links below it.
        stage: The USD scene that the motion was recorded on, if the file lacks one.
        episode: Which of several, by its number as stored. By default the first that has frames.

    Returns:
        `mode`, `duration`, `warnings`, `object_tracks`, `take`, and `joint_positions` at the take's times.
    """
    with _failing_as_botrail_does():
        if not scene.robots:
            raise InputError("the scene has no robot to play it onto. Add one with add_robot().")
        if robot_roots is not None and not isinstance(robot_roots, Mapping):
            raise InputError(f"robot_roots is like {{{scene.robots[0]!r}: '/World/Robot'}}, not {robot_roots!r}.")
        with _opened(scene, path, stage, episode) as take:
            result = _played(scene, Recorded(take), force_transforms, robot_roots or {})
    for listener in tuple(scene.listeners):
        listener(result["take"])
    return result


def _played(scene: State, recorded: Recorded, force_transforms: bool, roots: Mapping[str, str]) -> dict[str, Any]:
    source = recorded.take
    located = locate_robots(scene, recorded, roots)
    with collecting() as of_robots:
        robots = {
            name: follow(scene.instance(name), each, recorded, force_transforms) for name, each in located.items()
        }
    motion = CellMotion(
        source.times,
        joints={name: each.q for name, each in robots.items()},
        bases={name: each.base for name, each in robots.items()},
        links={name: each.links for name, each in robots.items() if each.links},
        events=list(source.events),
    )
    obstacles = locate_obstacles(scene, recorded, located.values())
    for name, path in obstacles.items():
        track, shown = recorded.poses(path), recorded.visibility(shape_of(recorded, path))
        if _moves(track) or len(shown) > 1 or (scene.obstacles[name].visible and not shown.values[0]):
            motion.objects[name], motion.visibility[name] = rigid.spread(track, len(source.times)), shown

    warnings = [*source.warnings, *of_robots]
    absent = [name for name, each in scene.obstacles.items() if each.visible and name not in obstacles]
    warnings += [f"The recording has no prim for the obstacle {name!r}, so it stays static." for name in absent]
    if unplayed := _unplayed(recorded, list(located.values()), list(obstacles.values())):
        warnings.append(f"These move in the recording, and the scene has nothing for them: {listing(unplayed)}.")
    released = scene.copy()
    released.attachments.clear()  # What the scene holds now says nothing of what was held then.
    take = cell_take(released, motion, source.fps)
    warnings += take.warnings
    modes = {each.mode for each in robots.values()}
    return {
        "mode": modes.pop() if len(modes) == 1 else "mixed",
        "duration": take.duration,
        "warnings": warnings,
        "object_tracks": list(motion.objects),
        "take": replace(take, warnings=tuple(warnings), success=source.success, metadata=dict(source.metadata)),
        "joint_positions": motion.joints,
    }


def _moves(track: poses.Poses) -> bool:
    return bool(max(np.ptp(track[0], axis=0).max(), poses.angle_between(track[1][0], track[1]).max()) > STILL)


def _unplayed(recorded: Recorded, robots: list[Located], obstacles: list[str]) -> list[str]:
    """The moving prims that are no part of what was found, and carry none of it. Cameras are not things to miss."""
    found = {*obstacles, *(path for robot in robots for path in robot.links)}
    carriers = {above for path in found for above in lineage(path)}
    return [
        path
        for path in recorded.moving
        if path not in carriers and found.isdisjoint(lineage(path))
        if not recorded.stage.GetPrimAtPath(path).IsA(UsdGeom.Camera) and _moves(recorded.poses(path))
    ]


@contextmanager
def _opened(scene: State, path: PathLike | Take, stage: PathLike | None, episode: int | None) -> Iterator[Take]:
    """The take to play, with its recording's warnings too. Only poses are taken from it, so it may name any file."""
    if isinstance(path, Take):
        if stage is not None or episode is not None:
            raise InputError("stage and episode are for opening a file, and this take is open already.")
        yield _with_frames(path)
        return
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"it needs a file, a recording folder or a take, not {path!r}.")
    with opening.open(path, stage=stage, allow_outside=True) as recording:
        with_frames = (place for place, each in enumerate(recording) if len(each.times))
        take = recording[next(with_frames, 0) if episode is None else recording.place_of(episode)]
        warnings = recording.warnings
        if take.stage == recording.path and is_take_layer(open_stage(recording.path).GetRootLayer()):
            take = opening.open(path, stage=_stage_under(scene, recording.path), allow_outside=True)[0]
        if episode is None and len(recording) > 1:
            warnings = [*warnings, f"{path} has {len(recording)} episodes, and the first is played. Pass episode=."]
        yield _with_frames(replace(take, warnings=(*warnings, *take.warnings)))


def _with_frames(take: Take) -> Take:
    if not len(take.times):
        raise InputError("the episode has no frames.")
    return take


def _stage_under(scene: State, overs: Path) -> Path:
    """For a layer of overs with no stage beside it: the stage of a robot whose very prims it overrides."""
    layer = open_stage(overs).GetRootLayer()
    for source in filter(None, (scene.instance(name).robot.usd_source for name in scene.robots)):
        if source.file.is_file() and any(map(layer.GetPrimAtPath, (*source.links.values(), *source.joints.values()))):
            return source.file
    raise InputError(f"{overs} holds only overs. Name the stage that it was recorded on with stage=.")


@contextmanager
def _failing_as_botrail_does() -> Iterator[None]:
    """Every failure is a `ValueError` that starts with the same words."""
    try:
        yield
    except SimtakeError as error:
        kind = {MissingFileError: _MissingRecordingError, OutOfRangeError: _MissingEpisodeError}.get(type(error))
        raise (kind or type(error))(f"recording import failed: {error}") from None
