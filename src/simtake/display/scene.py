"""`Display`: an arrangement as one scene at rest, and its frames."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import cached_property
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
from simtake.display.animation import BoundSeries, FrameClock, PropertyOverrides, TrackReader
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
from simtake.display.shapes import ShapeReader
from simtake.geometry.transforms import Poses
from simtake.usd.stages import name_of, rate_of, usd_errors
from simtake.usd.writer.environments import Environments, fills_the_world, home_of
from simtake.usd.writer.prim_map import PrimMap, is_marker, scratch_stage


class Display:
    """One take, or environments side by side, as a scene and frames to draw. It is thread-safe.

    Args:
        recorded_cameras: A body that was recorded with a focal length is a camera, even if the stage lacks it.

    Attributes:
        times: (N,) seconds of its frames, never decreasing. Two equal times are a jump.
        data: The scene at rest, which `scene` packs.
    """

    def __init__(self, arrangement: Arrangement, *, recorded_cameras: bool = False) -> None:
        self._arrangement = arrangement
        self._clock = FrameClock(arrangement)
        self.times = self._clock.times
        self._lock = threading.Lock()
        self._notes = Notes()
        self._readers: dict[frozenset[Sdf.Path], TrackReader] = {}
        takes = [lane.take for lane in arrangement.lanes]
        if any(take.paths != takes[0].paths for take in takes):
            raise InputError("These environments record different bodies, so they cannot be shown together.")
        self._origins = _origins(arrangement)
        self._stage = stage = scratch_stage(takes[0].stage)
        with self._reading(), collecting() as self._problems:
            prim_map = map_takes(stage, takes, mark_empty=True)
            if recorded_cameras:
                _make_cameras(stage, prim_map, takes[0])
            self._tree = NodeTree(stage, prim_map.prim_paths)
            self._shapes = ShapeReader(self._tree, self._notes)
            self._changes = animated_attributes(stage)
            self.data = self._read_scene()
            self._overrides = PropertyOverrides(stage, prim_map, self._notes)
            self._bound = [self._overrides.bind(take.properties) for take in takes]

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

    def switch(self, arrangement: Arrangement) -> bool:
        """Play other takes in the same scene. Returns False, and changes nothing, if they need another scene."""
        if _scene_key(arrangement) != _scene_key(self._arrangement):
            return False
        with self._lock, self._reading():
            self._arrangement, self._clock = arrangement, FrameClock(arrangement)
            self.times = self._clock.times
            self._bound = [self._overrides.bind(lane.take.properties) for lane in arrangement.lanes]
        return True

    def poses_at(self, times: np.ndarray) -> np.ndarray:
        """The (N, lanes, bodies, 7) world poses at any times. At a jump they are the poses after the jump."""
        with self._lock:
            return self._poses(len(times), lambda lane: lane.take.sample(times - lane.start + SAME_TIME))

    def tracks_at(self, time: float) -> list[LaneTracks]:
        """The tracks of one frame at any time."""
        with self._lock:
            return self._read_tracks(np.array([time]), np.zeros(1, bool), self._bound)

    def chunk(self, start: int, stop: int) -> bytes:
        """The frames from `start` to just before `stop`: poses, and whatever else is animated."""
        if not 0 <= start <= stop <= len(self.times):
            raise OutOfRangeError(f"There are no frames {start} to {stop}: there are {len(self.times)}, from 0.")
        frames = slice(start, stop)
        with self._lock:
            poses = self._poses(stop - start, lambda lane: self._clock.poses(lane, frames))
            jumps = self._clock.before_jump[frames]
            return pack_chunk(poses, jumps, self._read_tracks(self.times[frames], jumps, self._bound))

    def live_frame(self, positions: ArrayLike, wxyzs: ArrayLike, properties: Mapping[str, Any] | None = None) -> bytes:
        """A chunk of one frame, from the poses of the take's paths and values by attribute path.

        Poses are (B, 3) and (B, 4); for environments side by side (E, B, 3) and (E, B, 4), each from its origin.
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
        series = {name: Series(now, [value]) for name, value in (properties or {}).items()}
        poses = np.concatenate([points + self._origins[:, None], rotations], axis=-1)[None]
        with self._lock:
            return pack_chunk(poses, jumps, self._read_tracks(now, jumps, [self._overrides.bind(series)] * shape[0]))

    def _read_scene(self) -> SceneData:
        tree, takes = self._tree, [lane.take for lane in self._arrangement.lanes]
        prims, paths, homes = tree.prims(), list(map(str, tree.paths)), [""]
        if self._arrangement.side_by_side:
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
            moved=np.array(self._track_reader({}).moved, np.int32),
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
        self, times: np.ndarray, before_jump: np.ndarray, bounds: Sequence[BoundSeries]
    ) -> list[LaneTracks]:
        """Lanes without properties of their own differ only in their poses, so they share their tracks."""
        plain = [place for place, bound in enumerate(bounds) if not bound]
        groups = ([plain] if plain else []) + [[place] for place, bound in enumerate(bounds) if bound]
        tracked = []
        with self._reading():
            for places in groups if len(times) else ():
                bound = bounds[places[0]]
                if tracks := self._track_reader(bound):
                    start = self._arrangement.lanes[places[0]].start
                    held = not self._changes and all(each.interpolation == "held" for each in bound.values())
                    codes = self._codes(tracks, bound, start, times, before_jump)
                    tracked.append(tracks.read(codes, places, held=held))
        return tracked

    def _codes(
        self, tracks: TrackReader, bound: BoundSeries, start: float, times: np.ndarray, before_jump: np.ndarray
    ) -> Iterator[Usd.TimeCode]:
        """The stage's time at each frame, with the stage made ready for it."""
        codes = (times + self._arrangement.start_time) * rate_of(self._stage)
        # Rounding must not put a frame just before the sample that it stands for, or a held value would be late.
        codes += np.where(before_jump, -1, 1) * 1e-9 * np.maximum(np.abs(codes), 1)
        for time, code, early in zip(times.tolist(), codes.tolist(), before_jump.tolist(), strict=True):
            if self._overrides.apply(bound, time - start, early) and tracks.skeletal:
                self._shapes.forget_skins()
            yield Usd.TimeCode(code)

    def _track_reader(self, bound: BoundSeries) -> TrackReader:
        if (key := frozenset(bound)) not in self._readers:
            if bound:  # Tracks compare with the stage at rest.
                self._overrides.apply({}, 0.0, False)
            changes = {path: set(names) for path, names in self._changes.items()}
            for path in bound:
                changes.setdefault(path.GetPrimPath(), set()).add(path.name)
            self._readers[key] = TrackReader(self._tree, self._shapes, changes)
        return self._readers[key]

    def _reading(self) -> AbstractContextManager[None]:
        return usd_errors(name_of(self._stage))


def _read_shapes(stage: Usd.Stage, reader: ShapeReader) -> tuple[list[SceneShape], list[Geometry], list[Look]]:
    """The shapes at rest, and each distinct geometry and look once."""
    geometries: dict[int, tuple[int, Geometry]] = {}
    looks: dict[str, tuple[int, Look]] = {}
    shapes = []
    for shape in reader.all:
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
                marker=is_marker(prim),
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
    return [(take.stage, take.paths, getattr(take, "layers", None)) for take in takes], places
