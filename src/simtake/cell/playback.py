"""Playing a recording back onto the robots and obstacles of a scene."""

import math
import os
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import mujoco
import numpy as np
from pxr import Sdf, Usd, UsdGeom

from simtake.cell.arguments import NotInCellError
from simtake.cell.export import prim_paths
from simtake.cell.export.prim_paths import lineage
from simtake.cell.export.take import CellMotion, cell_take
from simtake.cell.kinematics import HINGE, apply_joints
from simtake.cell.parts import RobotInstance
from simtake.cell.robot import Robot
from simtake.core.diagnostics import collecting, warn
from simtake.core.errors import InputError, MissingFileError, OutOfRangeError, SimtakeError, listing, suggestion
from simtake.core.files import PathLike
from simtake.core.series import Series
from simtake.core.take import STILL, JointPrim, Take
from simtake.formats import opening
from simtake.geometry import transforms
from simtake.geometry.pose import ORIGIN, as_track
from simtake.geometry.transforms import Poses, compose, relative
from simtake.usd.specs import Place
from simtake.usd.stage_edits.scope import parent_of
from simtake.usd.stages import open_stage, rate_of
from simtake.usd.static_scene import StaticScene
from simtake.usd.take_layers import is_take_layer
from simtake.usd.writer.prim_map import PrimMap, scratch_stage

if TYPE_CHECKING:
    from simtake.cell.scene import Scene

_REVOLUTION = 2 * np.pi
_MOST_STEPS = 50
_NUDGE = 1e-6

_PRIMS = Usd.TraverseInstanceProxies(Usd.PrimIsActive & ~Usd.PrimIsAbstract)
_KINDS = ("angular", "linear")

_NOT_ROBOTS = (prim_paths.ENV, prim_paths.TOOLPATHS, prim_paths.CAMERAS)

_AGREEMENT = 1e-3
"""How far, in metres or radians, joints and links may disagree."""
_CHECKED_FRAMES = 101


class _MissingRecordingError(MissingFileError, InputError):
    """botrail raises `ValueError` for this too."""


class _MissingEpisodeError(OutOfRangeError, InputError):
    """A `ValueError` too, like every failure to play."""


class RecordedStage:
    """A take and its stage. Whatever the take does not hold is read from the stage at the take's start time.

    Attributes:
        moving: For each prim that the take has poses for, its column there.
    """

    def __init__(self, take: Take) -> None:
        self.take = take
        self.stage = scratch_stage(take.stage)
        self._scenery = StaticScene(self.stage, take)
        self._binding = PrimMap(self.stage, take.paths)
        self.moving = {path: column for column, path in enumerate(self._binding.prim_paths)}
        self._code = take.start_time * rate_of(self.stage)
        self._joints = {self._binding.find(prim.path) or prim.path: name for name, prim in take.joint_prims.items()}

    def has(self, path: str) -> bool:
        is_path = path.startswith("/") and Sdf.Path.IsValidPathString(path) and Sdf.Path(path).IsPrimPath()
        return bool(is_path and (prim := self.stage.GetPrimAtPath(path)) and prim.IsActive())

    def prims_named(self, name: str) -> list[str]:
        """The prims that have a name, or that display name."""
        return self._by_name.get(name, [])

    def children(self, path: str) -> list[str]:
        prim = self.stage.GetPrimAtPath(path)
        return [str(child.GetPath()) for child in prim.GetFilteredChildren(_PRIMS)] if prim else []

    def poses(self, path: str) -> Poses:
        """A prim's world poses: (T, 3) and (T, 4), or (1, 3) and (1, 4) if nothing that carries it is recorded."""
        carrier = next((each for each in lineage(path) if each in self.moving), None)
        if carrier is None:
            return self._at_rest(path)
        positions, wxyzs = (part[:, self.moving[carrier]] for part in self._all_poses)
        if carrier == path:
            return positions, wxyzs
        return compose((positions, wxyzs), relative(self._at_rest(carrier), self._at_rest(path)))

    def joint(self, path: str, kind: Literal["angular", "linear"]) -> np.ndarray | None:
        """A joint prim's position in radians or metres: (T,), or (1,) if it is constant. None if it has none."""
        if path in self._joints:
            values = np.asarray(self.take.joints[self._joints[path]], np.float64)
            return values if np.isfinite(values).all() else None
        value = self._scenery.joint(JointPrim(path, kind))
        return None if value is None or not math.isfinite(value) else np.array([value])

    def is_joint(self, path: str) -> bool:
        """Whether a prim has a joint's position."""
        prim = self.stage.GetPrimAtPath(path)
        return path in self._joints or any(prim.HasAttribute(f"state:{kind}:physics:position") for kind in _KINDS)

    def can_move(self, path: str) -> bool:
        return self.stage.GetPrimAtPath(path).IsA(UsdGeom.Xformable)

    def visibility(self, path: str) -> Series:
        """Whether a prim shows, which it does not while an ancestor is invisible."""
        tracks = [self._own_visibility(each) for each in lineage(path)]
        times = np.unique(np.concatenate([track.times for track in tracks]).clip(0, self.take.duration))
        shown = np.all([[track.at(time) for time in times] for track in tracks], axis=0)
        changes = np.append(True, shown[1:] != shown[:-1])
        return Series(times[changes], shown[changes], "held")

    def _own_visibility(self, path: str) -> Series:
        attribute = self.stage.GetPrimAtPath(path).GetAttribute("visibility")
        at_rest = not attribute or attribute.Get(self._code) != UsdGeom.Tokens.invisible
        series = self._visibilities.get(path)
        if not series:
            return Series(np.zeros(1), np.array([at_rest]), "held")
        shown = [at_rest if value is None else value != UsdGeom.Tokens.invisible for value in series.values]
        return Series(np.append(min(series.times[0], 0.0), series.times), np.array([at_rest, *shown]), "held")

    def _at_rest(self, path: str) -> Poses:
        return self._scenery.world(path, np.zeros(1))

    @cached_property
    def _all_poses(self) -> Poses:
        return np.asarray(self.take.positions, np.float64), transforms.normalized(np.asarray(self.take.wxyzs))

    @cached_property
    def _visibilities(self) -> dict[str | None, Series]:
        named = ((*name.rpartition("."), series) for name, series in self.take.properties.items())
        return {self._binding.find(path): series for path, _, name, series in named if name == "visibility"}

    @cached_property
    def _by_name(self) -> dict[str, list[str]]:
        paths = defaultdict(list)
        for prim in self.stage.Traverse(_PRIMS):
            for name in {prim.GetName(), prim.GetMetadata("displayName")} - {None}:
                paths[name].append(str(prim.GetPath()))
        return paths


@dataclass(frozen=True)
class RobotLocation:
    """A robot's prims.

    Attributes:
        links: In the order of `link_names`.
        joints: By name, those that have a position in the recording.
    """

    root: str
    links: list[str]
    joints: dict[str, str]


@dataclass(frozen=True)
class RobotMotion:
    """A robot's (T, dof) joint values and (T,) base poses; and in `transforms` mode its (T, links) poses."""

    mode: Literal["joint_state", "transforms"]
    q: np.ndarray
    base: Poses
    links: Poses | None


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
        with _open_take(scene, path, stage, episode) as take:
            result = _play(scene, RecordedStage(take), force_transforms, robot_roots or {})
    scene.broadcast(result["take"])
    return result


def _play(scene: "Scene", recorded: RecordedStage, force_transforms: bool, roots: Mapping[str, str]) -> dict[str, Any]:
    source = recorded.take
    located = _locate_robots(scene, recorded, roots)
    with collecting() as of_robots:
        robots = {
            name: _robot_motion(scene.instance(name), each, recorded, force_transforms)
            for name, each in located.items()
        }
    motion = CellMotion(
        source.times,
        joints={name: each.q for name, each in robots.items()},
        bases={name: each.base for name, each in robots.items()},
        links={name: each.links for name, each in robots.items() if each.links},
        events=list(source.events),
    )
    obstacles = _locate_obstacles(scene, recorded, located.values())
    for name, path in obstacles.items():
        track, shown = recorded.poses(path), recorded.visibility(_shape_of(recorded, path))
        if _moves(track) or len(shown) > 1 or (scene.obstacles[name].visible and not shown.values[0]):
            motion.objects[name], motion.visibility[name] = transforms.broadcast(track, len(source.times)), shown

    warnings = [*source.warnings, *of_robots]
    absent = [name for name, each in scene.obstacles.items() if each.visible and name not in obstacles]
    warnings += [f"The recording has no prim for the obstacle {name!r}, so it stays static." for name in absent]
    if unplayed := _unplayed_prims(recorded, list(located.values()), list(obstacles.values())):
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


def _moves(track: Poses) -> bool:
    return bool(max(np.ptp(track[0], axis=0).max(), transforms.angle_between(track[1][0], track[1]).max()) > STILL)


def _unplayed_prims(recorded: RecordedStage, robots: list[RobotLocation], obstacles: list[str]) -> list[str]:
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
def _open_take(scene: "Scene", path: PathLike | Take, stage: PathLike | None, episode: int | None) -> Iterator[Take]:
    """The take to play, with its recording's warnings. Only poses are read, so it may refer to any file."""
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


def _stage_under(scene: "Scene", overs: Path) -> Path:
    """For a layer of overs without a stage: the source stage of a robot whose prims the layer overrides."""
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


def _locate_robots(scene: "Scene", recorded: RecordedStage, roots: Mapping[str, str]) -> dict[str, RobotLocation]:
    """Each robot: where `roots` says, else at `/World/<name>`, else by its links if it is the scene's only one."""
    if unknown := [name for name in roots if name not in scene.robots]:
        raise NotInCellError(
            f"robot_roots names {unknown[0]!r}, and the scene has no such robot. "
            + suggestion(str(unknown[0]), scene.robots)
        )
    located = {}
    for name, place in prim_paths.robot_places(scene.robots).items():
        robot = scene.instance(name).robot
        root = str(roots[name]) if name in roots else _path_of(recorded, place)
        if name in roots and not recorded.has(root):
            raise InputError(
                f"robot_roots puts {name!r} at {root}, and there is no such prim. {_describe_robots(recorded, robot)}"
            )
        links = _links(recorded, robot, root) if recorded.has(root) else {}
        if len(links) < len(robot.link_names) and name not in roots and len(scene.robots) == 1:
            matches = _matches(recorded, robot)
            if len(matches) > 1:
                raise InputError(
                    f"several robots in the recording fit `{name}`: {listing(matches)}. "
                    f"Choose one, as in robot_roots={{{name!r}: {next(iter(matches))!r}}}."
                )
            root, links = next(iter(matches.items()), (root, links))
        if missing := [link for link in robot.link_names if link not in links]:
            lacks = f"`{root}` lacks the links {listing(missing)}" if recorded.has(root) else f"no `{root}`"
            raise InputError(
                f"cannot locate robot `{name}` in the recording ({lacks}); pass robot_roots with its prim path. "
                + _describe_robots(recorded, robot)
            )
        located[name] = RobotLocation(root, list(links.values()), _joints(recorded, robot, root))
    return located


def _locate_obstacles(scene: "Scene", recorded: RecordedStage, robots: Iterable[RobotLocation]) -> dict[str, str]:
    """Each obstacle's prim, if any: at the obstacle's name, below `Env`, at its source path, or in `/World`."""
    places = prim_paths.obstacle_places(scene.obstacles)[0]
    taken = {prim_paths.WORLD, *_NOT_ROBOTS, *(path for each in robots for path in (each.root, *each.links))}
    found = {}
    for name, obstacle in scene.obstacles.items():
        recorded_by_name = _path_of(recorded, Place(f"{prim_paths.WORLD}/{prim_paths.sanitise(name)}", name))
        for path in (name, _path_of(recorded, places[name]), obstacle.source_prim or "", recorded_by_name):
            if recorded.has(path) and recorded.can_move(path) and path not in taken and not _is_group(recorded, path):
                found[name] = path
                break
    return found


def _shape_of(recorded: RecordedStage, path: str) -> str:
    """The prim whose visibility is an obstacle's."""
    child = f"{path}/{prim_paths.SHAPE}"
    return child if recorded.has(child) and not recorded.stage.GetPrimAtPath(path).IsA(UsdGeom.Gprim) else path


def _is_group(recorded: RecordedStage, path: str) -> bool:
    """Whether a prim is only there because of a slash in the name of another obstacle."""
    prim = recorded.stage.GetPrimAtPath(path)
    is_posed = path in recorded.moving or prim.GetAttribute("xformOpOrder").HasAuthoredValue()
    return _is_below(path, prim_paths.ENV) and not (is_posed or prim.IsA(UsdGeom.Gprim))


def _path_of(recorded: RecordedStage, place: Place) -> str:
    """A place's path. Two names may give one identifier, so a sibling with the right display name comes first."""
    siblings = [path for path in recorded.prims_named(place.label) if parent_of(path) == parent_of(place.path)]
    labelled = (
        path for path in siblings if recorded.stage.GetPrimAtPath(path).GetMetadata("displayName") == place.label
    )
    return next(labelled, place.path)


def _matches(recorded: RecordedStage, robot: Robot) -> dict[str, dict[str, str]]:
    """The links at each root that fits a robot: its own root if that fits, else each innermost prim that does."""
    count, usd = len(robot.link_names), robot.usd_source
    if usd and all(map(recorded.has, usd.links.values())):
        return {usd.root: _links(recorded, robot, usd.root)}
    found: dict[str, dict[str, str]] = {}
    for first in (path for name in _spellings(robot.link_names[0]) for path in recorded.prims_named(name)):
        for root in [*prim_paths.lineage(first), "/"]:
            if len(links := _links(recorded, robot, root)) == count:
                if not any(links == other for other in found.values()):
                    found[root] = links
                break
    return {
        root: links for root, links in found.items() if not any(_is_below(each, root) for each in found if each != root)
    }


def _links(recorded: RecordedStage, robot: Robot, root: str) -> dict[str, str]:
    own = robot.usd_source.links if robot.usd_source else {}
    return _parts(recorded, robot, root, {name: own.get(name) for name in robot.link_names}, recorded.can_move)


def _joints(recorded: RecordedStage, robot: Robot, root: str) -> dict[str, str]:
    own = robot.usd_source.joints if robot.usd_source else {}
    return _parts(recorded, robot, root, {name: own.get(name) for name in robot.joint_names}, recorded.is_joint)


def _parts(
    recorded: RecordedStage, robot: Robot, root: str, sources: Mapping[str, str | None], fits: Callable[[str], bool]
) -> dict[str, str]:
    """The prim of each link or joint below a root: at its path in the robot's own stage, else nearest by name."""
    found = {}
    for name, source in sources.items():
        if source and robot.usd_source:
            path = root.rstrip("/") + source.removeprefix(robot.usd_source.root.rstrip("/"))
            if recorded.has(path) and fits(path):
                found[name] = path
                continue
        for spelling in _spellings(name):
            below = [path for path in recorded.prims_named(spelling) if _is_below(path, root) and fits(path)]
            depth = min((path.count("/") for path in below), default=0)
            nearest = [path for path in below if path.count("/") == depth]
            if len(nearest) == 1 and nearest[0] not in found.values():
                found[name] = nearest[0]
                break
    return found


def _spellings(name: str) -> list[str]:
    return list(dict.fromkeys([name, prim_paths.sanitise(name), name.rpartition("/")[2]]))


def _describe_robots(recorded: RecordedStage, robot: Robot) -> str:
    """A sentence on what in the recording might be a robot."""
    if matches := _matches(recorded, robot):
        return f"The recording has such a robot at: {listing(matches)}."
    tops = recorded.children(prim_paths.WORLD) + [path for path in recorded.children("/") if path != prim_paths.WORLD]
    groups = [path for path in tops if recorded.stage.GetPrimAtPath(path).GetTypeName() in ("Xform", "")]
    return f"The recording has: {listing([path for path in groups if path not in _NOT_ROBOTS] or tops, 12)}."


def _is_below(path: str, root: str) -> bool:
    return path == root or path.startswith(root.rstrip("/") + "/")


def _robot_motion(
    instance: RobotInstance, located: RobotLocation, recorded: RecordedStage, force_transforms: bool
) -> RobotMotion:
    """Read a robot's motion."""
    robot, frames = instance.robot, len(recorded.take.times)
    links = transforms.stack([recorded.poses(path) for path in located.links], frames)
    states = _states(instance, located, recorded)
    changing = [name for name, values in states.items() if np.ptp(values)]
    # A recorder that kept only joints leaves the links where the stage has them, which says nothing.
    has_links = not changing or any(path in recorded.moving for path in located.links)
    q = np.tile(instance.q, (frames, 1))
    for name, values in states.items():
        q[:, robot.joint_names.index(name)] = values
    if not robot.model.body_jntnum[1]:  # No joint moves the first link.
        base = _base(instance, links, instance.q[None])
    elif len(states) == robot.dof and has_links and changing:
        base = _base(instance, links, q)
    else:
        base = transforms.broadcast(as_track(instance.base), frames)
    if not has_links:
        _warn_of_no_links(instance, states, force_transforms)
        return RobotMotion("joint_state", q, base, None)

    measured = _recover_joints(robot, links, base, q[0])
    # Many assets state where their joints start. If the links then move, that was no recording of the joint.
    agrees = np.abs(measured - q).max(axis=0) <= 10 * _AGREEMENT
    lacking = [
        name
        for name, fits in zip(robot.joint_names, agrees, strict=True)
        if name not in changing and not (name in states and fits)
    ]
    if not lacking and not force_transforms:
        _warn_if_apart(instance, q, base, links, recorded, "joint states")
        return RobotMotion("joint_state", q, base, None)
    if changing and not force_transforms:
        warn(
            f"The recording has states for only some joints of {instance.name!r}, not for {listing(lacking)}, "
            "so its link poses are played."
        )
    _warn_if_apart(instance, measured, base, links, recorded, "joints")
    return RobotMotion("transforms", measured, base, links)


def _states(instance: RobotInstance, located: RobotLocation, recorded: RecordedStage) -> dict[str, np.ndarray]:
    """The (T,) or (1,) positions that the recording has, by joint."""
    states = {}
    for name, kind in zip(instance.robot.joint_names, instance.robot.joint_kinds, strict=True):
        path = located.joints.get(name)
        if path and (values := recorded.joint(path, "linear" if kind == "prismatic" else "angular")) is not None:
            states[name] = values
    return states


def _warn_of_no_links(instance: RobotInstance, states: Container[str], force_transforms: bool) -> None:
    """For a recording that has only joints."""
    start = f"The recording has no link poses for {instance.name!r}"
    if still := [name for name in instance.robot.joint_names if name not in states]:
        warn(f"{start}, and no state for {listing(still)}: those stay.")
    if force_transforms:
        warn(f"{start}, so its joint states are played.")


def _base(instance: RobotInstance, links: Poses, q: np.ndarray) -> Poses:
    """The base's poses, which follow from those of the first link."""
    return compose(transforms.select(links, 0), transforms.inverse(transforms.select(instance.robot.link_poses(q), 0)))


def _warn_if_apart(
    instance: RobotInstance, q: np.ndarray, base: Poses, links: Poses, recorded: RecordedStage, what: str
) -> None:
    """Warn if the joint values do not put the links where they were recorded."""
    frames = np.unique(np.linspace(0, len(q) - 1, _CHECKED_FRAMES).round().astype(int))
    reached = compose((base[0][frames, None], base[1][frames, None]), instance.robot.link_poses(q[frames]))
    gaps = np.linalg.norm(reached[0] - links[0][frames], axis=-1)
    if gaps.max() <= _AGREEMENT:
        return
    frame, link = np.unravel_index(gaps.argmax(), gaps.shape)
    warn(
        f"The {what} of {instance.name!r} put {instance.robot.link_names[link]} {1000 * gaps.max():.1f} mm from its "
        f"recorded pose at {recorded.take.times[frames[frame]]:.2f} s. The recording may be of another robot."
    )


def _recover_joints(robot: Robot, links: Poses, base: Poses, near: np.ndarray) -> np.ndarray:
    """The (T, dof) values that come nearest to (T, links) world poses.

    A pose does not say how many revolutions a hinge has made. The values are continuous and within the limits, and
    where that leaves a choice they start nearest to the (dof,) values `near`.
    """
    model = robot.model
    qpos = np.tile(model.qpos0, (len(links[0]), 1))
    for body in np.flatnonzero(model.body_jntnum).tolist():
        parent = model.body_parentid[body]
        mount = transforms.select(links, parent - 1) if parent else base
        rest = compose(mount, (model.body_pos[body], model.body_quat[body]))
        joints = model.body_jntadr[body] + np.arange(model.body_jntnum[body])
        qpos[:, model.jnt_qposadr[joints]] += _travel(model, joints, relative(rest, transforms.select(links, body - 1)))
    q = qpos[:, model.jnt_qposadr[[robot.joint_ids[name] for name in robot.joint_names]]]
    for index, kind in enumerate(robot.joint_kinds):
        if kind != "prismatic":
            q[:, index] = _unwrap(q[:, index], robot.joint_limits[index], near[index])
    return q


def _travel(model: mujoco.MjModel, joints: np.ndarray, moved: Poses) -> np.ndarray:
    """(T, J) how far one body's joints are from their reference, given the body's poses in its frame at rest."""
    axes, hinges = model.jnt_axis[joints], model.jnt_type[joints] == HINGE
    wxyzs = moved[1] * np.where(moved[1][:, :1] < 0, -1, 1)
    values = np.where(hinges, 2 * np.arctan2(wxyzs[:, 1:] @ axes.T, wxyzs[:, :1]), moved[0] @ axes.T)
    if len(joints) == 1:
        return values
    for _ in range(_MOST_STEPS):  # Each joint moves the axes of those after it, so that was only a guess.
        miss = _pose_error(model, joints, values, moved)
        nudged = [_pose_error(model, joints, values + nudge, moved) for nudge in _NUDGE * np.eye(len(joints))]
        slopes = (np.stack(nudged, axis=-1) - miss[..., None]) / _NUDGE
        step = (np.linalg.pinv(slopes, 1e-5) @ miss[..., None])[..., 0]
        values -= np.where(hinges, step.clip(-0.5, 0.5), step)
        if np.abs(step).max() < 1e-10:
            break
    return values


def _pose_error(model: mujoco.MjModel, joints: np.ndarray, values: np.ndarray, wanted: Poses) -> np.ndarray:
    """(T, 12) from where some values put a body to where it is wanted: its position, and its rotation matrix."""
    reached = apply_joints(model, as_track(ORIGIN), joints, values.T)
    difference = transforms.rotation_matrices(reached[1]) - transforms.rotation_matrices(wanted[1])
    return np.hstack([reached[0] - wanted[0], difference.reshape(-1, 9)])


def _unwrap(angles: np.ndarray, limits: np.ndarray, near: float) -> np.ndarray:
    """The same rotations, with revolutions added to make them continuous and to keep them within the limits."""
    lower, upper = limits
    if upper - lower < _REVOLUTION - 1e-3:  # One value fits each pose, even across a jump.
        return angles - _REVOLUTION * np.round((angles - (lower + upper) / 2) / _REVOLUTION)
    angles = np.unwrap(angles)
    revolutions = np.round((near - angles[0]) / _REVOLUTION)
    fewest, most = (
        np.ceil((lower - angles.min()) / _REVOLUTION - 1e-4),
        np.floor((upper - angles.max()) / _REVOLUTION + 1e-4),
    )
    return angles + _REVOLUTION * (np.clip(revolutions, fewest, most) if fewest <= most else revolutions)
