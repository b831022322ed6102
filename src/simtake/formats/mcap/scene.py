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
from pxr import Sdf

from simtake.core.arrangement import Arrangement, Lane
from simtake.core.diagnostics import Notes, warn, warn_all
from simtake.core.errors import InputError
from simtake.core.lazy import blocks
from simtake.core.take import Take
from simtake.display.nodes import REST, NodeTree, animated_attributes, map_takes
from simtake.display.shapes import ShapePrim, ShapeReader
from simtake.formats.mcap.gltf import GltfModel
from simtake.formats.mcap.messages import SECOND, Message, Stream, home_of, nanoseconds, schema_of, stamp
from simtake.formats.quantities import short_names
from simtake.usd.stages import name_of, usd_errors
from simtake.usd.writer.environments import fills_the_world
from simtake.usd.writer.prim_map import PrimMap, scratch_stage

_FROZEN = "In MCAP only poses and visibility change, so these keep the stage's first value: {}."
_MAPS = "In MCAP only colour textures are kept, so these shapes lose their other maps: {}."

_WORLD = "world"
MOST_BYTES = 256 << 20
"""The most bytes of models. Each environment repeats the models, and environments beyond this get no geometry."""
_IDENTITY: dict[str, Any] = {"pose": {"position": {}, "orientation": {"w": 1}}, "scale": dict.fromkeys("xyz", 1)}
_WHITE: Any = dict.fromkeys("rgba", 1)


class _Carrier(NamedTuple):
    """What moves and hides a shape. Shapes with equal attachments form one part of the scene.

    Attributes:
        body: The number of the body that the shape moves with, if any.
        switches: The visibility properties at or above the shape, each with its value in the stage.
        shared: One copy serves all environments, as for a floor.
    """

    body: int | None
    switches: tuple[tuple[str, bool], ...]
    shared: bool


@dataclass(frozen=True)
class _ScenePart:
    attachment: _Carrier
    glb: bytes


def _frame_names(take: Take, arrangement: Arrangement) -> tuple[str, list[str]]:
    """The frame that a take's poses are in, and the frame of each body."""
    home = home_of(take, arrangement)[1:]
    names = short_names(take.paths, [_WORLD])
    return home.removesuffix("/") or _WORLD, [home + name if home else name for name in names]


_Entity = tuple[str, str, _ScenePart]
"""An id, a frame, and what to draw there."""


def motion_streams(arrangement: Arrangement) -> Iterator[Stream]:
    """`/tf` with the poses of all lanes, and a topic of joint states for each lane that has joints."""
    lanes = [(lane, _times(lane)) for lane in arrangement.lanes]
    transforms = [_transforms(lane.take, arrangement, times) for lane, times in lanes]
    yield Stream("/tf", schema_of(FrameTransforms), _merge_lanes(transforms))
    for lane, times in lanes:
        if lane.take.joints:
            states = _joint_states(lane.take, times, len(arrangement.lanes))
            yield Stream(f"{home_of(lane.take, arrangement)}joint_states", schema_of(JointStates), states)


def _merge_lanes(lanes: Sequence[Iterable[Message]]) -> Iterator[Message]:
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
    """A lane's `/tf` messages. Refilling one message is several times as fast as building each anew."""
    parent, frames = _frame_names(take, arrangement)
    message = FrameTransforms()
    added = [message.transforms.add(parent_frame_id=parent, child_frame_id=frame) for frame in frames]
    parts = [(each.translation, each.rotation) for each in added]
    if arrangement.side_by_side:
        origin = message.transforms.add(parent_frame_id=_WORLD, child_frame_id=parent)
        translation = origin.translation
        translation.x, translation.y, translation.z = (0.0, 0.0, 0.0) if take.origin is None else take.origin.tolist()
        origin.rotation.w = 1.0
    stamps = [each.timestamp for each in message.transforms]
    for block in blocks(len(times), 7 * 8 * len(frames) * len(arrangement.lanes)):
        poses = np.concatenate([take.positions[block], take.wxyzs[block]], axis=-1)
        for time, row in zip(times[block].tolist(), poses, strict=True):
            seconds, nanos = divmod(time, SECOND)
            for each in stamps:
                each.seconds, each.nanos = seconds, nanos
            for (translation, rotation), pose in zip(parts, row.tolist(), strict=True):
                translation.x, translation.y, translation.z, rotation.w, rotation.x, rotation.y, rotation.z = pose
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


def scene_streams(arrangement: Arrangement) -> list[Stream]:
    """`/scene` for what is always there, and a topic in each lane for what comes and goes."""
    takes = [lane.take for lane in arrangement.lanes]
    if any(take.paths != takes[0].paths for take in takes):
        raise InputError("These environments record different bodies, so they cannot share a file. Export one.")
    parts = _read_parts(takes)
    size = sum(len(part.glb) for part in parts if not part.attachment.shared)
    lanes = arrangement.lanes[: max(MOST_BYTES // max(size, 1), 1)]
    if len(lanes) < len(takes):
        warn(
            f"Only the first {len(lanes)} of {len(takes)} environments have geometry, since each adds "
            f"{size / 1e6:.1f} MB to the scene. Choose which with envs= (--envs)."
        )
    lasting: list[_Entity] = []
    streams, schema = [], schema_of(SceneUpdate)
    for lane in lanes:
        entities = list(_entities(parts, lane.take, arrangement, first=lane is lanes[0]))
        lasting += [each for each in entities if not each[2].attachment.switches]
        if changing := [each for each in entities if each[2].attachment.switches]:
            streams.append(Stream(f"{home_of(lane.take, arrangement)}scene_changes", schema, _changes(changing, lane)))
    return [Stream("/scene", schema, [(0, _update(lasting, [], 0))]), *streams] if lasting else streams


def _read_parts(takes: Sequence[Take]) -> list[_ScenePart]:
    """The parts of the scene that some takes share, each in its body's frame."""
    stage, notes = scratch_stage(takes[0].stage), Notes()
    with usd_errors(name_of(stage)):
        prim_map = map_takes(stage, takes)
        tree = NodeTree(stage, prim_map.prim_paths)
        switches, reader = _switches(tree, prim_map, takes, notes), ShapeReader(tree, notes)
        geometries = list(map(reader.resting_geometry, reader.all))  # Kept alive: a model tells them apart by `id`.
        models: dict[_Carrier, GltfModel] = {}
        for shape, geometry in zip(reader.all, geometries, strict=True):
            is_empty = not geometry.get("indices", geometry["positions"]).size
            if is_empty or not (attachment := _attachment(tree, shape, switches)):
                continue
            looks, matrices = reader.looks(shape), tree.matrix_in_carrier(shape.node)
            if shape.instancers:
                matrices = reader.copies(shape, REST) @ matrices
            if any(set(look.get("maps", ())) - {"color"} for look in looks):
                notes.add(_MAPS, shape.path)
            if len(matrices):
                model = models.setdefault(attachment, GltfModel(reader.images.files))
                model.add(shape.path.name, geometry, looks, matrices)
    warn_all(notes.warnings())
    return [_ScenePart(attachment, model.glb()) for attachment, model in models.items()]


def _attachment(tree: NodeTree, shape: ShapePrim, switches: dict[Sdf.Path, str]) -> _Carrier | None:
    """None for a shape that is never visible."""
    shown = {path: bool(tree.visible[tree.nodes[path]]) for path in tree.paths[shape.node].GetPrefixes()}
    if not all(shown[path] or path in switches for path in shown):
        return None
    body, own = tree.carrier(shape.node), tuple((switches[path], shown[path]) for path in shown if path in switches)
    return _Carrier(body, own, body is None and not own and fills_the_world(tree.stage.GetPrimAtPath(shape.path)))


def _switches(tree: NodeTree, prim_map: PrimMap, takes: Sequence[Take], notes: Notes) -> dict[Sdf.Path, str]:
    """The recorded visibility property of each prim that has one. Notes all other animated attributes."""
    switches, properties = {}, dict.fromkeys(name for take in takes for name in take.properties)
    for name in properties:
        prim, _, attribute = name.rpartition(".")
        if attribute == "visibility" and prim and (path := prim_map.find(prim)):
            switches[Sdf.Path(path)] = name
        else:
            notes.add(_FROZEN, name)
    written = {joint.path: "state:" for joint in takes[0].joint_prims.values()}
    written |= dict.fromkeys(prim_map.prim_paths, "xformOp")
    for owner, names in animated_attributes(tree.stage).items():
        for name in sorted(names):
            if not name.startswith(written.get(str(owner), ())) and f"{owner}.{name}" not in properties:
                notes.add(_FROZEN, f"{owner}.{name}")
    return switches


def _entities(parts: Sequence[_ScenePart], take: Take, arrangement: Arrangement, *, first: bool) -> Iterator[_Entity]:
    parent, frames = _frame_names(take, arrangement)
    for number, part in enumerate(parts):
        if first or not part.attachment.shared:
            frame = parent if part.attachment.body is None else frames[part.attachment.body]
            yield f"{frame}#{number}", frame, part


def _changes(entities: Sequence[_Entity], lane: Lane) -> Iterator[Message]:
    switches = {name: shown for *_, part in entities for name, shown in part.attachment.switches}
    series = {name: each for name in switches if (each := lane.take.properties.get(name))}
    times = np.unique(np.concatenate([[0.0], *(each.times for each in series.values())]).clip(0))
    previous = None
    for time in times[times <= lane.take.duration].tolist():
        values = {name: each.at(time) for name, each in series.items() if each.in_stage or time >= each.times[0]}
        state = switches | {name: str(value) != "invisible" for name, value in values.items() if value is not None}
        shown = [each for each in entities if all(state[name] for name, _ in each[2].attachment.switches)]
        if (names := {name for name, *_ in shown}) != previous:
            now = nanoseconds(lane.start + time)
            yield now, _update(shown, [name for name, *_ in entities if name not in names], now)
        previous = names


def _update(shown: Sequence[_Entity], hidden: Sequence[str], time: int) -> bytes:
    update = SceneUpdate()
    for name in hidden:
        update.deletions.add(timestamp=stamp(time), type=SceneEntityDeletion.MATCHING_ID, id=name)
    for name, frame, part in shown:
        entity = update.entities.add(timestamp=stamp(time), frame_id=frame, id=name, frame_locked=True, lifetime={})
        entity.models.add(media_type="model/gltf-binary", data=part.glb, color=_WHITE, **_IDENTITY)
    return update.SerializeToString()
