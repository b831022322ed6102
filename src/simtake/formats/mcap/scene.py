"""The scene as entities that are locked to the frames of their bodies.

After a seek a viewer has only the latest message of each topic, so every message holds all that its topic shows. To
keep that small, shapes are divided among topics by how often they change.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from foxglove_schemas_protobuf.SceneEntityDeletion_pb2 import SceneEntityDeletion
from foxglove_schemas_protobuf.SceneUpdate_pb2 import SceneUpdate

from simtake.core.arrangement import Arrangement
from simtake.core.diagnostics import Notes, warn, warn_all
from simtake.core.errors import InputError
from simtake.display import Display
from simtake.display.format import Geometry, LaneTracks, Look, ShapeTrack
from simtake.display.nodes import NodePoser
from simtake.formats.mcap.gltf import GltfModel
from simtake.formats.mcap.messages import Message, Stream, home_of, nanoseconds, schema_of, stamp
from simtake.formats.mcap.motion import frame_names
from simtake.geometry.transforms import IDENTITY_WXYZ

MOST_BYTES = 256 << 20
"""The most bytes of models. Each environment repeats the models, and environments beyond this get no geometry."""
MOST_MOTION_BYTES = 1 << 30
"""The most bytes, before compression, of shapes that are in motion. A skin with a texture is megabytes a frame."""
_OFTEN = 10
"""A shape that changes more times than this in an episode, on average, is in motion."""
_THINNED = "Each change of a shape repeats all of it, so to bound the file these topics skip some frames: {}."
_MAPS = "In MCAP only colour textures are kept, so these shapes lose their other maps: {}."
_IDENTITY: dict[str, Any] = {"pose": {"position": {}, "orientation": {"w": 1}}, "scale": dict.fromkeys("xyz", 1)}
_WHITE: Any = dict.fromkeys("rgba", 1)

_Models = dict[int | None, bytes]
"""A GLB file for each body by its number, and with None one for what no body carries."""
_Entities = dict[str, tuple[str, bytes]]
"""A frame and a GLB file, by the entity's id."""


class _PlacedShape(NamedTuple):
    """A visible shape, with (M, 4, 4) matrices to the frame of its body."""

    number: int
    geometry: Geometry
    looks: list[Look]
    matrices: np.ndarray

    def key(self) -> object:
        """Equal for equal shapes, as long as the geometry is kept alive."""
        return self.number, id(self.geometry), self.looks, self.matrices.tobytes()


class _ModelMaker:
    """Makes models of any of a display's shapes, as some tracks have them."""

    def __init__(self, display: Display) -> None:
        self._scene = scene = display.data
        self._carriers = display.carriers()
        self._poser = NodePoser(replace(scene, homes=[""], origins=np.zeros((1, 3))))
        self._unposed = np.tile([0.0, 0, 0, *IDENTITY_WXYZ], (1, len(scene.bodies), 1))

    def place(self, numbers: Collection[int], tracks: Sequence[LaneTracks]) -> list[_PlacedShape]:
        """Those of some shapes that can be seen. `tracks` are of one lane and one frame."""
        scene, placed = self._scene, []
        (worlds,), (visible,), _ = self._poser.pose(self._unposed, [replace(each, lanes=[0]) for each in tracks])
        changes = {change.shape: change for each in tracks for change in each.shapes}
        for number in numbers:
            shape = scene.shapes[number]
            geometry, looks, copies = scene.form(changes.get(number) or ShapeTrack(number))
            matrices = worlds[shape.node][None] if copies is None else copies @ worlds[shape.node]
            if visible[shape.node] and len(matrices) and geometry.get("indices", geometry["positions"]).size:
                placed.append(_PlacedShape(number, geometry, looks, matrices))
        return placed

    def size(self, numbers: Collection[int]) -> int:
        """The bytes of the models of some shapes at rest."""
        return sum(map(len, self.models(self.place(numbers, [])).values()))

    def models(self, shapes: Sequence[_PlacedShape]) -> _Models:
        scene = self._scene
        models: dict[int | None, GltfModel] = defaultdict(lambda: GltfModel(scene.images))
        for number, geometry, looks, matrices in shapes:
            models[self._carriers[number]].add(scene.names[scene.shapes[number].node], geometry, looks, matrices)
        return {body: model.glb() for body, model in models.items()}


def scene_streams(arrangement: Arrangement) -> list[Stream]:
    """`/scene` for what never changes, and in each lane a topic for what changes seldom and one for what does often."""
    lanes = arrangement.lanes
    if any(lane.take.paths != lanes[0].take.paths for lane in lanes):
        raise InputError("These environments record different bodies, so they cannot share a file. Export one.")
    display = Display(arrangement)
    shapes, maker, schema = display.data.shapes, _ModelMaker(display), schema_of(SceneUpdate)
    drawn = [number for number, shape in enumerate(shapes) if not shape.marker]
    repeated = [number for number in drawn if not shapes[number].shared]
    size = maker.size(repeated)
    if (most := max(MOST_BYTES // max(size, 1), 1)) < len(lanes):
        warn(
            f"Only the first {most} of {len(lanes)} environments have geometry, since each adds "
            f"{size / 1e6:.1f} MB to the scene. Choose which with envs= (--envs)."
        )
    lasting: _Entities = {}
    resting: dict[tuple[int, ...], _Models] = {}
    streams, notes = [], Notes()
    for lane, take in enumerate(each.take for each in lanes[:most]):
        own, times = repeated if lane else drawn, display.change_times(lane)
        if (fixed := tuple(number for number in own if number not in times)) not in resting:
            resting[fixed] = maker.models(maker.place(fixed, []))
        lasting |= _entities(resting[fixed], arrangement, lane, "scene")
        most_changes = _OFTEN * (1 + np.count_nonzero(np.diff(take.times) == 0))
        topics: dict[str, dict[int, np.ndarray]] = defaultdict(dict)
        for number in filter(times.__contains__, own):
            topics["scene_motion" if len(times[number]) > most_changes else "scene_changes"][number] = times[number]
        for topic, changing in topics.items():
            name, moments = home_of(take, arrangement) + topic, np.unique(np.concatenate(list(changing.values())))
            if topic == "scene_motion":
                kept = max(MOST_MOTION_BYTES // min(most, len(lanes)) // max(maker.size(changing), 1), 2)
                if kept < len(moments):
                    notes.add(_THINNED, f"{name} (keeps {kept} of {len(moments)})")
                    moments = moments[np.linspace(0, len(moments) - 1, kept).round().astype(int)]
            streams.append(Stream(name, schema, _updates(display, maker, arrangement, lane, topic, changing, moments)))
    for shape in shapes:
        if any(set(display.data.looks[look].get("maps", ())) - {"color"} for look in shape.looks):
            notes.add(_MAPS, display.data.paths[shape.node])
    warn_all(display.warnings + notes.warnings())
    return [Stream("/scene", schema, [(0, _update(lasting, [], 0))]), *streams] if lasting else streams


def _entities(models: _Models, arrangement: Arrangement, lane: int, topic: str) -> _Entities:
    parent, frames = frame_names(arrangement.lanes[lane].take, arrangement)
    placed = ((parent if body is None else frames[body], glb) for body, glb in models.items())
    return {f"{frame}#{topic}": (frame, glb) for frame, glb in placed}


def _updates(
    display: Display,
    maker: _ModelMaker,
    arrangement: Arrangement,
    lane: int,
    topic: str,
    numbers: Collection[int],
    times: np.ndarray,
) -> Iterator[Message]:
    """A message at each of `times` at which some shapes have changed. It deletes whatever of them it does not show."""
    start, carriers = arrangement.lanes[lane].start, display.carriers()
    names = list(_entities({carriers[number]: b"" for number in numbers}, arrangement, lane, topic))
    latest: list[_PlacedShape] | None = None
    shown: _Entities | None = None
    for time in times.tolist():
        placed = maker.place(numbers, display.tracks_at(start + time, lane))
        if latest is None or [each.key() for each in placed] != [each.key() for each in latest]:
            latest, before, shown = placed, shown, _entities(maker.models(placed), arrangement, lane, topic)
            if shown != before:
                now = nanoseconds(start + time) if time else 0  # A lane stands at its first frame until it starts.
                yield now, _update(shown, [name for name in names if name not in shown], now)


def _update(shown: _Entities, hidden: Sequence[str], time: int) -> bytes:
    update = SceneUpdate()
    for name in hidden:
        update.deletions.add(timestamp=stamp(time), type=SceneEntityDeletion.MATCHING_ID, id=name)
    for name, (frame, glb) in shown.items():
        entity = update.entities.add(timestamp=stamp(time), frame_id=frame, id=name, frame_locked=True, lifetime={})
        entity.models.add(media_type="model/gltf-binary", data=glb, color=_WHITE, **_IDENTITY)
    return update.SerializeToString()
