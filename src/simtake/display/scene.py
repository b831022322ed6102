"""`Display`: an arrangement as one scene at rest, and its frames."""

import threading
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from copy import copy
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from pxr import Sdf, Usd, UsdGeom

from simtake.core.arrangement import Arrangement, Lane
from simtake.core.diagnostics import Notes, collecting
from simtake.core.errors import InputError, OutOfRangeError
from simtake.core.series import Series
from simtake.core.take import Take
from simtake.core.take_ops import SAME_TIME
from simtake.display.animation import OF_SHAPES, ChangingParts, TrackReader
from simtake.display.clock import FrameClock
from simtake.display.format import (
    Geometry,
    LaneTracks,
    Look,
    SceneCamera,
    SceneData,
    SceneShape,
    pack_chunk,
    pack_scene,
)
from simtake.display.nodes import REST, NodeTree, animated_attributes, map_takes
from simtake.display.overrides import BoundSeries, PropertyOverrides
from simtake.display.shapes import ShapeReader
from simtake.geometry.transforms import Poses
from simtake.usd.stages import name_of, rate_of, usd_errors
from simtake.usd.writer.environments import Environments, fills_the_world, home_of
from simtake.usd.writer.prim_map import PrimMap, is_marker, scratch_stage

_KEPT_PARTS = 16
"""How many sets of changing parts are kept, besides one for each lane. Each episode may need its own."""


class Display:
    """One take, or environments side by side, as a scene and frames to draw. It is thread-safe.

    Args:
        recorded_cameras: A body that was recorded with a focal length is a camera, even if the stage lacks it.

    Attributes:
        times: (N,) seconds of its frames, never decreasing. Two equal times are a jump.
        data: The scene at rest, which `scene` packs.
    """

    def __init__(self, arrangement: Arrangement, *, recorded_cameras: bool = False) -> None:
        self._lock = threading.Lock()
        self._notes = Notes()
        self._parts: dict[frozenset[tuple[Sdf.Path, bool]], ChangingParts] = {}
        self._live: list[dict[str, Series]] = [{} for _ in arrangement.lanes]
        self._key = _scene_key(arrangement)
        takes = [lane.take for lane in arrangement.lanes]
        if any(take.paths != takes[0].paths for take in takes):
            raise InputError("These environments record different bodies, so they cannot be shown together.")
        self._origins = _origins(arrangement)
        self._stage = stage = scratch_stage(takes[0].stage)
        with self._reading(), collecting() as self._problems:
            prim_map = map_takes(stage, takes)
            if recorded_cameras:
                _make_cameras(stage, prim_map, takes[0])
            self._tree = NodeTree(stage, prim_map.prim_paths)
            self._shapes = ShapeReader(self._tree, self._notes)
            self._changes = animated_attributes(stage)
            self._overrides = PropertyOverrides(stage, prim_map, self._notes)
            self.data = self._read_scene(arrangement)
            self._play(arrangement)

    @property
    def warnings(self) -> list[str]:
        """What is missing or cannot be drawn, once for each kind."""
        with self._lock:
            return self._problems + self._notes.warnings()

    @cached_property
    def frame_bytes(self) -> int:
        """About how much one more frame adds to a chunk."""
        poses = 7 * 4 * len(self._origins) * len(self._tree.bodies)
        if len(self.times) < 2:
            return max(poses, 1)
        first = (len(self.times) - 2) // 2
        return max(len(self.chunk(first, first + 2)) - len(self.chunk(first, first + 1)), poses, 1)

    def scene(self) -> bytes:
        """The scene at rest in binary form. It depends only on the stage and the bodies."""
        return self._scene

    @cached_property
    def _scene(self) -> bytes:
        return pack_scene(self.data)

    def of_other(self, arrangement: Arrangement) -> "Display | None":
        """A display of other takes that shares this one's scene, which is not read again. None if they need another."""
        if _scene_key(arrangement) != self._key:
            return None
        other = copy(self)
        vars(other).pop("frame_bytes", None)
        with self._lock, self._reading():
            other._play(arrangement)
        return other

    def poses_at(self, times: np.ndarray) -> np.ndarray:
        """The (N, lanes, bodies, 7) world poses at any times. At a jump they are the poses after the jump."""
        with self._lock:
            return self._poses(len(times), lambda lane: lane.take.sample(times - lane.start + SAME_TIME))

    def tracks_at(self, time: float, lane: int | None = None) -> list[LaneTracks]:
        """The tracks of one frame at any time: of all lanes, or of one."""
        with self._lock:
            return self._read_tracks(np.array([time]), np.zeros(1, bool), self._bound, lane)

    def change_times(self, lane: int) -> dict[int, np.ndarray]:
        """For each shape that may differ from its resting form on its body, the times at which it may change.

        Times are on the lane's own clock, and include its start.
        """
        own, bound, tree = self._arrangement.lanes[lane], self._bound[lane], self._tree
        by_shape: dict[int, list[np.ndarray]] = defaultdict(list)
        by_node: dict[tuple[int, bool], list[np.ndarray]] = defaultdict(list)  # With True, of its visibility.
        with self._lock, self._reading():
            parts = self._changing_parts(bound)
            rate, start = rate_of(self._stage), self._arrangement.start_time + own.start
            for part, held in zip(parts.all, parts.held, strict=True):
                clocks = [bound[path].times for path in part.inputs if path in bound]
                clocks += [codes / rate - start for codes in map(parts.steps, part.inputs) if codes is not None]
                clocks += [] if held else [own.take.times]
                if part.kind in OF_SHAPES:
                    by_shape[part.number] += clocks
                elif part.kind not in ("lenses", "lighting"):
                    for node in parts.stretched if part.kind == "stretches" else [part.number]:
                        by_node[node, part.kind == "visible"] += clocks
        for number, shape in enumerate(self.data.shapes if by_node else ()):
            lineage = [tree.nodes[path] for path in tree.paths[shape.node].GetPrefixes()]
            body = tree.carrier(shape.node)
            carried = lineage if body is None else lineage[lineage.index(tree.bodies[body]) :]
            for key in [*((node, True) for node in lineage), *((node, False) for node in carried)]:
                by_shape[number] += by_node.get(key, [])
        whole = {number: np.unique(np.concatenate([[0.0], *each]).clip(0)) for number, each in by_shape.items() if each}
        return {number: times[times <= own.take.duration + SAME_TIME] for number, times in whole.items()}

    def carriers(self) -> list[int | None]:
        """For each shape, the number of the body that it moves with, if any."""
        return [self._tree.carrier(shape.node) for shape in self.data.shapes]

    def chunk(self, start: int, stop: int) -> bytes:
        """The frames from `start` to just before `stop`: poses, and whatever else is animated."""
        if not 0 <= start <= stop <= len(self.times):
            raise OutOfRangeError(f"There are no frames {start} to {stop}: there are {len(self.times)}, from 0.")
        frames = slice(start, stop)
        with self._lock:
            poses = self._poses(stop - start, lambda lane: self._clock.poses(lane, frames))
            jumps = self._clock.before_jump[frames]
            return pack_chunk(poses, jumps, self._read_tracks(self.times[frames], jumps, self._bound))

    def live_frame(
        self,
        positions: ArrayLike,
        wxyzs: ArrayLike,
        properties: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None = None,
    ) -> bytes:
        """A chunk of one frame, from the poses of the take's paths and values by attribute path.

        Poses are (B, 3) and (B, 4); for environments side by side (E, B, 3) and (E, B, 4), each from its origin.
        `properties` are the same for all environments, or else a sequence with the values of each.
        """
        shape = (len(self._origins), len(self._tree.bodies))
        try:
            points, rotations = np.reshape(positions, (*shape, 3)), np.reshape(wxyzs, (*shape, 4))
        except ValueError:
            raise InputError(
                f"A live frame needs {shape[0] * shape[1]} poses, "
                f"not positions of shape {np.shape(positions)} and wxyzs of shape {np.shape(wxyzs)}."
            ) from None
        now, jumps = np.zeros(1), np.zeros(1, bool)
        values = properties if isinstance(properties, Sequence) else [properties or {}] * shape[0]
        poses = np.concatenate([points + self._origins[:, None], rotations], axis=-1)[None]
        with self._lock:
            self._live = [_as_series(*each) for each in zip(values, self._live, strict=True)]
            return pack_chunk(poses, jumps, self._read_tracks(now, jumps, list(map(self._overrides.bind, self._live))))

    def _play(self, arrangement: Arrangement) -> None:
        """Set all that depends on the takes."""
        self._arrangement, self._clock = arrangement, FrameClock(arrangement)
        self.times = self._clock.times
        self._bound = [self._overrides.bind(lane.take.properties) for lane in arrangement.lanes]
        self._readers: dict[int | None, TrackReader] = {}

    def _read_scene(self, arrangement: Arrangement) -> SceneData:
        tree, takes = self._tree, [lane.take for lane in arrangement.lanes]
        prims, paths, homes = tree.prims(), list(map(str, tree.paths)), [""]
        if arrangement.side_by_side:
            homes = [home_of(take.env or 0) for take in takes]
            placed = Environments(tree.stage, [paths[node] for node in tree.bodies], {}).placement(takes[0].env or 0)
            paths = [placed(path).removeprefix(homes[0]) for path in paths]
        cameras = [node for node, prim in enumerate(prims) if prim.IsA(UsdGeom.Camera)]
        shapes, geometries, looks = _read_shapes(tree.stage, self._shapes)
        return SceneData(
            names=[prim.GetMetadata("displayName") or prim.GetName() for prim in prims],
            types=[str(prim.GetTypeName()) for prim in prims],
            parents=tree.parents,
            locals=tree.locals,
            resets=tree.resets,
            visible=tree.visible,
            to_world=tree.to_world,
            bodies=tree.bodies,
            stretches=tree.stretches(tree.bodies.tolist(), UsdGeom.XformCache(REST)),
            cameras=[SceneCamera(node, tree.lens(node, REST)) for node in cameras],
            paths=paths,
            homes=homes,
            origins=self._origins[: len(homes)],
            shapes=shapes,
            geometries=geometries,
            looks=looks,
            images=self._shapes.images.files,
            body_paths=takes[0].paths,
            moved=np.array(self._changing_parts({}).moved, np.int32),
        )

    def _poses(self, frames: int, read: Callable[[Lane], Poses]) -> np.ndarray:
        """(frames, lanes, bodies, 7) poses, each lane's moved to its origin. A lane without frames has NaN."""
        poses = np.full((frames, len(self._origins), len(self._tree.bodies), 7), np.nan)
        for place, lane in enumerate(self._arrangement.lanes):
            if poses.size and len(lane.take.times):
                positions, poses[:, place, :, 3:] = read(lane)
                poses[:, place, :, :3] = positions + self._origins[place]
        return poses

    def _read_tracks(
        self, times: np.ndarray, before_jump: np.ndarray, bounds: Sequence[BoundSeries], only: int | None = None
    ) -> list[LaneTracks]:
        """Lanes without properties of their own differ only in their poses, so they share their tracks."""
        groups: dict[int | None, list[int]] = defaultdict(list)
        for lane in range(len(bounds)) if only is None else [only]:
            groups[lane if bounds[lane] else None].append(lane)
        codes = (times + self._arrangement.start_time) * rate_of(self._stage)
        # Rounding must not put a frame just before the sample that it stands for, or a held value would be late.
        codes += np.where(before_jump, -1, 1) * 1e-9 * np.maximum(np.abs(codes), 1)
        tracks = []
        with self._reading():
            for key, lanes in groups.items() if len(times) else ():
                own_times = np.maximum(times - self._arrangement.lanes[lanes[0]].start, 0)  # It waits at its start.
                tracks += self._track_reader(key, bounds[lanes[0]]).read(own_times, codes, before_jump, lanes)
        return tracks

    def _track_reader(self, lane: int | None, bound: BoundSeries) -> TrackReader:
        reader = self._readers.get(lane)
        if reader is None or (reader.bound is not bound and reader.parts is not self._changing_parts(bound)):
            reader = self._readers[lane] = TrackReader(self._changing_parts(bound), self._overrides, bound)
        elif reader.bound is not bound:
            reader.rebind(bound)
        return reader

    def _changing_parts(self, bound: BoundSeries) -> ChangingParts:
        held = {path: series.interpolation == "held" for path, series in bound.items()}
        if (key := frozenset(held.items())) not in self._parts:
            if len(self._parts) >= _KEPT_PARTS + len(self._origins):
                del self._parts[next(iter(self._parts))]
            self._overrides.apply({})
            self._parts[key] = ChangingParts(self._tree, self._shapes, self._changes, held)
        return self._parts[key]

    def _reading(self) -> AbstractContextManager[None]:
        return usd_errors(name_of(self._stage))


def _as_series(values: Mapping[str, Any], previous: Mapping[str, Series]) -> dict[str, Series]:
    """Series of one sample. A value that has not changed keeps its series, so that its shape is not read again."""
    return {
        name: previous[name]
        if name in previous and np.array_equal(previous[name].values[0], value)
        else Series(np.zeros(1), [copy(value)])
        for name, value in values.items()
    }


def _read_shapes(stage: Usd.Stage, reader: ShapeReader) -> tuple[list[SceneShape], list[Geometry], list[Look]]:
    """The shapes at rest, and each distinct geometry and look once."""
    geometries: dict[int, tuple[int, Geometry]] = {}
    looks: dict[str, tuple[int, Look]] = {}
    shapes = []
    markers = [is_marker(stage.GetPrimAtPath(shape.path)) for shape in reader.all]
    only_markers = all(markers)
    for shape, marker in zip(reader.all, markers, strict=True):
        prim, geometry = stage.GetPrimAtPath(shape.path), reader.resting_geometry(shape)
        shadowless = prim.GetAttribute("primvars:doNotCastShadows")
        shapes.append(
            SceneShape(
                shape.node,
                geometries.setdefault(id(geometry), (len(geometries), geometry))[0],
                [looks.setdefault(repr(look), (len(looks), look))[0] for look in reader.looks(shape)],
                copies=reader.copies(shape, REST) if shape.instancers else None,
                shared=fills_the_world(prim),
                endless=bool(prim.GetCustomDataByKey("simtake:shared")),
                marker=marker and not only_markers,
                shadowless=bool(shadowless and shadowless.Get(REST)),
            )
        )
    reader.images.close()
    return shapes, [geometry for _, geometry in geometries.values()], [look for _, look in looks.values()]


def _make_cameras(stage: Usd.Stage, prim_map: PrimMap, take: Take) -> None:
    for path, place in zip(take.paths, prim_map.prim_paths, strict=True):
        prim = stage.GetPrimAtPath(place)
        if f"{path}.focalLength" in take.properties and prim.GetTypeName() == "Xform" and not prim.IsInstanceProxy():
            prim.SetTypeName("Camera")
            if (marker := prim.GetChild("marker")) and marker.IsInstance():  # It would fill the view.
                marker.SetActive(False)


def _origins(arrangement: Arrangement) -> np.ndarray:
    placed = [lane.take.origin if arrangement.side_by_side else None for lane in arrangement.lanes]
    return np.array([np.zeros(3) if origin is None else origin for origin in placed], np.float64)


def _scene_key(arrangement: Arrangement) -> object:
    """A value that is equal for arrangements that can share a scene."""
    takes = [lane.take for lane in arrangement.lanes]
    places = arrangement.side_by_side and ([take.env for take in takes], _origins(arrangement).tolist())
    stage = takes[0].stage
    written = stage.stat().st_mtime_ns if isinstance(stage, Path) and stage.is_file() else None  # An append adds prims.
    return [(take.stage, take.paths, getattr(take, "layers", None)) for take in takes], places, written
