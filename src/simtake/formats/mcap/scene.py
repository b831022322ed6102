"""Body poses as frame transforms, joint values as joint states, and the scene as entities locked to those frames.

After a seek a viewer has only the latest message of each topic, so every message holds all that its topic shows.
"""

import heapq
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, repeat
from typing import Any, NamedTuple

import numpy as np
from foxglove_schemas_protobuf.FrameTransforms_pb2 import FrameTransforms
from foxglove_schemas_protobuf.JointStates_pb2 import JointStates
from foxglove_schemas_protobuf.SceneEntityDeletion_pb2 import SceneEntityDeletion
from foxglove_schemas_protobuf.SceneUpdate_pb2 import SceneUpdate
from pxr import Sdf, UsdGeom

from simtake.core.arrangement import Arrangement, Lane
from simtake.core.diagnostics import Notes, warn, warn_all
from simtake.core.errors import InputError
from simtake.core.lazy import blocks
from simtake.core.take import Take
from simtake.display.nodes import REST, Tree, as_matrices, is_shown, stage_changes
from simtake.display.shapes import Shape, Shapes
from simtake.formats.mcap.gltf import Model
from simtake.formats.mcap.messages import SECOND, Message, Stream, home_of, nanoseconds, schema_of, stamp
from simtake.formats.quantities import short_names
from simtake.usd.stages import composition_problems, name_of, usd_errors
from simtake.usd.take_layers import lay_takes_over
from simtake.usd.writer.environments import fills_the_world
from simtake.usd.writer.prim_map import PrimMap, scratch_stage

_FROZEN = "In MCAP only poses and visibility change, so these keep the stage's first value: {}."
_MAPS = "In MCAP only colour textures are kept, so these shapes lose their other maps: {}."


class Role(NamedTuple):
    """What the shapes of a part have in common.

    Attributes:
        body: The number of the body that they move with, if any.
        switches: The visibility properties at or above them, each with the stage's own answer.
        shared: One copy serves all environments, as a floor does.
    """

    body: int | None
    switches: tuple[tuple[str, bool], ...]
    shared: bool


@dataclass(frozen=True)
class Part:
    role: Role
    glb: bytes


def read_parts(takes: Sequence[Take]) -> list[Part]:
    """The parts of the scene that some takes share, each in its body's frame."""
    stage, notes = scratch_stage(takes[0].stage), Notes()
    with usd_errors(name_of(stage)):
        warn_all(composition_problems(stage))
        lay_takes_over(stage, takes)
        binding = PrimMap(stage, takes[0].paths)
        binding.warn_of_missing()
        tree = Tree(stage, binding.prim_paths)
        gathering = _Gathering(tree, _switches(tree, binding, takes, notes), notes)
        parts = [Part(role, model.glb()) for role, model in gathering.models.items()]
    warn_all(notes.warnings())
    return parts


def _switches(tree: Tree, binding: PrimMap, takes: Sequence[Take], notes: Notes) -> dict[Sdf.Path, str]:
    """The visibility property of each prim that has one. Whatever else is animated is noted."""
    switches, properties = {}, dict.fromkeys(name for take in takes for name in take.properties)
    for name in properties:
        prim, _, attribute = name.rpartition(".")
        if attribute == "visibility" and prim and (path := binding.find(prim)):
            switches[Sdf.Path(path)] = name
        else:
            notes.add(_FROZEN, name)
    written = {joint.path: "state:" for joint in takes[0].joint_prims.values()}
    written |= dict.fromkeys(binding.prim_paths, "xformOp")
    for owner, names in stage_changes(tree.stage).items():
        for name in sorted(names):
            if not name.startswith(written.get(str(owner), ())) and f"{owner}.{name}" not in properties:
                notes.add(_FROZEN, f"{owner}.{name}")
    return switches


class _Gathering:
    def __init__(self, tree: Tree, switches: dict[Sdf.Path, str], notes: Notes) -> None:
        self._tree, self._switches, self._notes = tree, switches, notes
        self._shapes, self._cache = Shapes(tree, notes), UsdGeom.XformCache(REST)
        self._bodies = {tree.paths[node]: body for body, node in enumerate(tree.bodies)}
        # Kept, because a model tells geometries apart by their ids.
        self._geometries = [self._shapes.resting_geometry(shape) for shape in self._shapes.all]
        self.models: dict[Role, Model] = {}
        for shape, geometry in zip(self._shapes.all, self._geometries, strict=True):
            if geometry["indices" if "indices" in geometry else "positions"].size and (role := self._role(shape)):
                looks, matrices = self._shapes.looks(shape), self._matrices(shape, role.body)
                if any(set(look.get("maps", ())) - {"color"} for look in looks):
                    notes.add(_MAPS, shape.path)
                if len(matrices):
                    model = self.models.setdefault(role, Model(self._shapes.textures.images))
                    model.add(shape.path.name, geometry, looks, matrices)

    def _role(self, shape: Shape) -> Role | None:
        """None for a shape that is never seen."""
        stage, above = self._tree.stage, self._tree.paths[shape.node].GetPrefixes()
        shown = {path: is_shown(stage.GetPrimAtPath(path), REST) for path in above}
        if not all(shown[path] or path in self._switches for path in above):
            return None
        body = None
        for path in above:
            _, resets = self._cache.GetLocalTransformation(stage.GetPrimAtPath(path))
            body = self._bodies.get(path, None if resets else body)
        switches = tuple((self._switches[path], shown[path]) for path in above if path in self._switches)
        return Role(body, switches, body is None and not switches and fills_the_world(stage.GetPrimAtPath(shape.path)))

    def _matrices(self, shape: Shape, body: int | None) -> np.ndarray:
        """From each copy of a shape to its body's frame or the world, in metres."""
        tree, prim = self._tree, self._tree.prim(shape.node)
        if body is None:
            matrix = as_matrices([self._cache.GetLocalToWorldTransform(prim)]) @ tree.to_world
        else:
            node, stretch = int(tree.bodies[body]), np.eye(4)
            stretch[:3, :3] = tree.stretches([node], self._cache)[0]
            matrix = as_matrices([self._cache.ComputeRelativeTransform(prim, tree.prim(node))[0]]) @ stretch
        return self._shapes.copies(shape, REST) @ matrix if shape.copiers else matrix


WORLD = "world"


def frames_of(take: Take, arrangement: Arrangement) -> tuple[str, list[str]]:
    """The frame that a take's poses are in, and the frame of each body."""
    home = home_of(take, arrangement)[1:]
    names = short_names(take.paths, [WORLD])
    return home.removesuffix("/") or WORLD, [home + name if home else name for name in names]


def motion_streams(arrangement: Arrangement) -> Iterator[Stream]:
    lanes = [(lane, _times(lane)) for lane in arrangement.lanes]
    transforms = [_transforms(lane.take, arrangement, times) for lane, times in lanes]
    yield Stream("/tf", schema_of(FrameTransforms), _together(transforms))
    for lane, times in lanes:
        if lane.take.joints:
            states = _joint_states(lane.take, times, len(arrangement.lanes))
            yield Stream(f"{home_of(lane.take, arrangement)}joint_states", schema_of(JointStates), states)


def _together(lanes: Sequence[Iterable[Message]]) -> Iterator[Message]:
    """A message for each time, with the latest transforms of every lane, each under its own timestamp.

    After a seek a viewer has only the latest message of a topic. Protobuf messages end to end are one message.
    """
    latest = [b""] * len(lanes)
    numbered = (zip(messages, repeat(number)) for number, messages in enumerate(lanes))
    for time, changes in groupby(heapq.merge(*numbered, key=lambda each: each[0][0]), lambda each: each[0][0]):
        for (_, data), number in changes:
            latest[number] = data
        yield time, b"".join(latest)


def _times(lane: Lane) -> np.ndarray:
    """Nanoseconds. A viewer keeps one transform for a time, so the frame before a jump moves back by one."""
    counts = np.arange(len(lane.take.times))
    exact = np.rint((lane.take.times + lane.start) * SECOND).astype(np.int64)
    return np.maximum(np.minimum.accumulate((exact - counts)[::-1])[::-1] + counts, 0)


def _transforms(take: Take, arrangement: Arrangement, times: np.ndarray) -> Iterator[Message]:
    """One message is filled in again and again, which is several times as fast as making each."""
    parent, frames = frames_of(take, arrangement)
    message = FrameTransforms()
    added = [message.transforms.add(parent_frame_id=parent, child_frame_id=frame) for frame in frames]
    parts = [(each.translation, each.rotation) for each in added]
    if arrangement.side_by_side:
        origin = message.transforms.add(parent_frame_id=WORLD, child_frame_id=parent)
        place = origin.translation
        place.x, place.y, place.z = (0.0, 0.0, 0.0) if take.origin is None else take.origin.tolist()
        origin.rotation.w = 1.0
    stamps = [each.timestamp for each in message.transforms]
    for block in blocks(len(times), 7 * 8 * len(frames) * len(arrangement.lanes)):
        poses = np.concatenate([take.positions[block], take.wxyzs[block]], axis=-1)
        for time, row in zip(times[block].tolist(), poses, strict=True):
            seconds, nanos = divmod(time, SECOND)
            for each in stamps:
                each.seconds, each.nanos = seconds, nanos
            for (place, turn), pose in zip(parts, row.tolist(), strict=True):
                place.x, place.y, place.z, turn.w, turn.x, turn.y, turn.z = pose
            yield time, message.SerializeToString()


def _joint_states(take: Take, times: np.ndarray, lanes: int) -> Iterator[Message]:
    message = JointStates()
    joints = [message.joints.add(name=name) for name in take.joints]
    for block in blocks(len(times), 8 * len(joints) * lanes):
        values = np.stack([each[block] for each in take.joints.values()], axis=1)
        for time, row in zip(times[block].tolist(), values, strict=True):
            message.timestamp.seconds, message.timestamp.nanos = divmod(time, SECOND)
            for joint, value in zip(joints, row.tolist(), strict=True):
                joint.position = value
            yield time, message.SerializeToString()


MOST_BYTES = 256 << 20
"""Entities cannot share a model, so each environment repeats it. Those that would pass this get no geometry."""

_AS_IT_IS: dict[str, Any] = {"pose": {"position": {}, "orientation": {"w": 1}}, "scale": dict.fromkeys("xyz", 1)}
_WHITE: Any = dict.fromkeys("rgba", 1)

Entity = tuple[str, str, Part]
"""An id, a frame, and what to draw there."""


def scene_streams(arrangement: Arrangement) -> list[Stream]:
    """`/scene` for what is always there, and a topic in each lane for what comes and goes."""
    takes = [lane.take for lane in arrangement.lanes]
    if any(take.paths != takes[0].paths for take in takes):
        raise InputError("These environments record different bodies, so they cannot share a file. Export one.")
    parts = read_parts(takes)
    size = sum(len(part.glb) for part in parts if not part.role.shared)
    lanes = arrangement.lanes[: max(MOST_BYTES // max(size, 1), 1)]
    if len(lanes) < len(takes):
        warn(
            f"Only the first {len(lanes)} of {len(takes)} environments have geometry, since each adds "
            f"{size / 1e6:.1f} MB to the scene. Choose which with envs= (--envs)."
        )
    lasting: list[Entity] = []
    streams, schema = [], schema_of(SceneUpdate)
    for lane in lanes:
        entities = list(_entities(parts, lane.take, arrangement, first=lane is lanes[0]))
        lasting += [each for each in entities if not each[2].role.switches]
        if changing := [each for each in entities if each[2].role.switches]:
            streams.append(Stream(f"{home_of(lane.take, arrangement)}scene_changes", schema, _changes(changing, lane)))
    return [Stream("/scene", schema, [(0, _update(lasting, [], 0))]), *streams] if lasting else streams


def _entities(parts: Sequence[Part], take: Take, arrangement: Arrangement, *, first: bool) -> Iterator[Entity]:
    parent, frames = frames_of(take, arrangement)
    for number, part in enumerate(parts):
        if first or not part.role.shared:
            frame = parent if part.role.body is None else frames[part.role.body]
            yield f"{frame}#{number}", frame, part


def _changes(entities: Sequence[Entity], lane: Lane) -> Iterator[Message]:
    switches = {name: shown for *_, part in entities for name, shown in part.role.switches}
    series = {name: each for name in switches if (each := lane.take.properties.get(name))}
    times = np.unique(np.concatenate([[0.0], *(each.times for each in series.values())]).clip(0))
    previous = None
    for time in times[times <= lane.take.duration].tolist():
        values = {name: each.at(time) for name, each in series.items() if each.in_stage or time >= each.times[0]}
        state = switches | {name: str(value) != "invisible" for name, value in values.items() if value is not None}
        shown = [each for each in entities if all(state[name] for name, _ in each[2].role.switches)]
        if (names := {name for name, *_ in shown}) != previous:
            now = nanoseconds(lane.start + time)
            yield now, _update(shown, [name for name, *_ in entities if name not in names], now)
        previous = names


def _update(shown: Sequence[Entity], hidden: Sequence[str], time: int) -> bytes:
    update = SceneUpdate()
    for name in hidden:
        update.deletions.add(timestamp=stamp(time), type=SceneEntityDeletion.MATCHING_ID, id=name)
    for name, frame, part in shown:
        entity = update.entities.add(timestamp=stamp(time), frame_id=frame, id=name, frame_locked=True, lifetime={})
        entity.models.add(media_type="model/gltf-binary", data=part.glb, color=_WHITE, **_AS_IT_IS)
    return update.SerializeToString()
