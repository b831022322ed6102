"""The scene as entities that are locked to their bodies' frames.

After a seek a viewer has only the latest message of each topic, so every message holds all that its topic shows.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from foxglove_schemas_protobuf.SceneEntityDeletion_pb2 import SceneEntityDeletion
from foxglove_schemas_protobuf.SceneUpdate_pb2 import SceneUpdate

from simtake.core.arranging import Arrangement, Lane
from simtake.core.errors import InputError, warn
from simtake.core.take import Take
from simtake.formats.mcap.messages import Message, Stream, home_of, nanoseconds, schema_of, stamp
from simtake.formats.mcap.motion import frames_of
from simtake.formats.mcap.parts import Part, read_parts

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
