"""What the page needs to draw an arrangement: one scene, and its frames in chunks."""

import json
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from pxr import Sdf, Usd

from simtake.core.arrangement import Arrangement
from simtake.core.diagnostics import Notes, collecting, warn_all
from simtake.core.errors import InputError, OutOfRangeError
from simtake.core.series import Series
from simtake.core.take import Take
from simtake.core.take_ops import SAME_TIME
from simtake.display.animation import Bound, Clock, Overrides, Tracks
from simtake.display.nodes import REST, Tree, stage_changes
from simtake.display.packing import Precise, packed
from simtake.display.shapes import Shapes
from simtake.usd.stages import composition_problems, name_of, rate_of, usd_errors
from simtake.usd.take_layers import lay_takes_over
from simtake.usd.writer.environments import Environments, fills_the_world, home_of
from simtake.usd.writer.prim_map import PrimMap, is_marker, scratch_stage


def described_lanes(tree: Tree, arrangement: Arrangement, origins: np.ndarray) -> dict[str, Any]:
    """Where each lane stands, and what its prims are called: its `home`, then one of `paths`, as in an export."""
    paths, homes = list(map(str, tree.paths)), [""]
    if arrangement.side_by_side:
        layout = Environments(tree.stage, [paths[node] for node in tree.bodies], {})
        homes = [home_of(lane.take.env or 0) for lane in arrangement.lanes]
        placed = layout.placement(arrangement.lanes[0].take.env or 0)
        paths = [placed(path).removeprefix(homes[0]) for path in paths]
    return {"paths": paths, "homes": homes, "origins": origins[: len(homes)]}


def described_shapes(stage: Usd.Stage, shapes: Shapes) -> dict[str, Any]:
    """The shapes at rest, with each distinct geometry, look and image listed once."""
    geometries: dict[int, tuple[int, Any]] = {}
    looks: dict[str, int] = {}
    described = []
    for shape in shapes.all:
        prim, geometry = stage.GetPrimAtPath(shape.path), shapes.resting_geometry(shape)
        shadowless = prim.GetAttribute("primvars:doNotCastShadows")
        flags = {
            "shared": fills_the_world(prim),
            "endless": bool(prim.GetCustomDataByKey("simtake:shared")),
            "marker": is_marker(prim),
            "shadowless": bool(shadowless and shadowless.Get(REST)),
        }
        described.append(
            {
                "node": shape.node,
                "geometry": geometries.setdefault(id(geometry), (len(geometries), geometry))[0],
                "looks": [looks.setdefault(json.dumps(look), len(looks)) for look in shapes.looks(shape)],
                **({"copies": shapes.copies(shape, REST)} if shape.copiers else {}),
                **{name: True for name, flag in flags.items() if flag},
            }
        )
    shapes.textures.close()
    return {
        "shapes": described,
        "geometries": [geometry for _, geometry in geometries.values()],
        "looks": list(map(json.loads, looks)),
        "images": shapes.textures.images,
    }


class Display:
    """One take, or environments side by side, in the form that the viewport draws. Any thread may use it.

    Args:
        recorded_cameras: A body that was recorded with a focal length is a camera, even if the stage lacks it.

    Attributes:
        times: (N,) seconds of its frames, never decreasing. Two equal times are a jump.
        description: What `scene` packs.
    """

    def __init__(self, arrangement: Arrangement, *, recorded_cameras: bool = False) -> None:
        self._arrangement = arrangement
        self._clock = Clock(arrangement)
        self.times = self._clock.times
        self._lock = threading.Lock()
        self._notes = Notes()
        self._tracks: dict[frozenset[Sdf.Path], Tracks] = {}
        takes = [lane.take for lane in arrangement.lanes]
        if any(take.paths != takes[0].paths for take in takes):
            raise InputError("These environments record different bodies, so they cannot be shown together.")
        self._origins = _origins(arrangement)
        self._stage = stage = scratch_stage(takes[0].stage)
        with self._reading(), collecting() as self._problems:
            warn_all(composition_problems(stage))
            lay_takes_over(stage, takes)
            binding = PrimMap(stage, takes[0].paths, mark_empty=True)
            binding.warn_of_missing()
            if recorded_cameras:
                _make_cameras(stage, binding, takes[0])
            self._tree = Tree(stage, binding.prim_paths)
            self._shapes = Shapes(self._tree, self._notes)
            self._changes = stage_changes(stage)
            self.description: dict[str, Any] = (
                self._tree.described()
                | described_lanes(self._tree, arrangement, self._origins)
                | described_shapes(stage, self._shapes)
                | {"bodyPaths": takes[0].paths, "moved": np.array(self._tracks_for({}).moved, np.int32)}
            )
            self._overrides = Overrides(stage, binding, self._notes)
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
        """The tree, geometry, materials, textures and cameras. They depend only on the stage and the bodies."""
        return self._scene

    @cached_property
    def _scene(self) -> bytes:
        places = {name: Precise(self.description[name]) for name in ("locals", "origins")}
        # As text, which is exact: a unit that is rounded to float32 moves what is 4,000 km away by 9 cm.
        return packed(self.description | places | {"toWorld": self._tree.to_world.ravel().tolist()})

    def switch(self, arrangement: Arrangement) -> bool:
        """Play other takes in the same scene. Returns False, and changes nothing, if they need another scene."""
        if _setting(arrangement) != _setting(self._arrangement):
            return False
        with self._lock, self._reading():
            self._arrangement, self._clock = arrangement, Clock(arrangement)
            self.times = self._clock.times
            self._bound = [self._overrides.bind(lane.take.properties) for lane in arrangement.lanes]
        return True

    def poses_at(self, times: np.ndarray) -> np.ndarray:
        """The (N, lanes, bodies, 7) poses at any times. A jump shows what follows it."""
        poses = np.full((len(times), len(self._origins), len(self._tree.bodies), 7), np.nan)
        with self._lock:
            for place, lane in enumerate(self._arrangement.lanes):
                if poses.size and len(lane.take.times):
                    positions, poses[:, place, :, 3:] = lane.take.sample(times - lane.start + SAME_TIME)
                    poses[:, place, :, :3] = positions + self._origins[place]
        return poses

    def tracks_at(self, time: float) -> list[dict[str, Any]]:
        """The tracks of a chunk of one frame at any time, unpacked."""
        with self._lock:
            return self._tracked(np.array([time]), np.zeros(1, bool), self._bound)

    def chunk(self, start: int, stop: int) -> bytes:
        """The frames from `start` to just before `stop`: poses, and whatever else is animated."""
        if not 0 <= start <= stop <= len(self.times):
            raise OutOfRangeError(f"There are no frames {start} to {stop}: there are {len(self.times)}, from 0.")
        frames, lanes = slice(start, stop), self._arrangement.lanes
        poses = np.full((stop - start, len(lanes), len(self._tree.bodies), 7), np.nan)
        with self._lock:
            for place, lane in enumerate(lanes):
                if poses.size and len(lane.take.times):
                    positions, poses[:, place, :, 3:] = self._clock.poses(lane, frames)
                    poses[:, place, :, :3] = positions + self._origins[place]
            return self._packed(poses, self.times[frames], self._clock.leaving[frames], self._bound)

    def live_frame(self, positions: ArrayLike, wxyzs: ArrayLike, properties: Mapping[str, Any] | None = None) -> bytes:
        """A chunk of one frame, from the poses of the take's paths and values by attribute path.

        Poses are (B, 3) and (B, 4); for environments side by side (E, B, 3) and (E, B, 4), each from its origin.
        """
        shape = (len(self._origins), len(self._tree.bodies))
        try:
            points, turns = np.reshape(positions, (*shape, 3)), np.reshape(wxyzs, (*shape, 4))
        except ValueError:
            raise InputError(
                f"A live frame needs {shape[0] * shape[1]} poses, "
                f"not positions of shape {np.shape(positions)} and wxyzs of shape {np.shape(wxyzs)}."
            ) from None
        now = np.zeros(1)
        series = {name: Series(now, [value]) for name, value in (properties or {}).items()}
        poses = np.concatenate([points + self._origins[:, None], turns], axis=-1)[None]
        with self._lock:
            return self._packed(poses, now, np.zeros(1, bool), [self._overrides.bind(series)] * shape[0])

    def _packed(self, poses: np.ndarray, times: np.ndarray, leaving: np.ndarray, bounds: Sequence[Bound]) -> bytes:
        tracks = self._tracked(times, leaving, bounds)
        for each in tracks:
            each["locals"]["values"] = Precise(each["locals"]["values"])
        return packed({"frames": len(times), "jumps": leaving, "poses": Precise(poses), "tracks": tracks})

    def _tracked(self, times: np.ndarray, leaving: np.ndarray, bounds: Sequence[Bound]) -> list[dict[str, Any]]:
        """Lanes without properties of their own differ only in their poses, so they share their tracks."""
        plain = [place for place, bound in enumerate(bounds) if not bound]
        groups = [plain] * bool(plain) + [[place] for place, bound in enumerate(bounds) if bound]
        tracked = []
        with self._reading():
            for places in groups if len(times) else ():
                bound = bounds[places[0]]
                if tracks := self._tracks_for(bound):
                    start = self._arrangement.lanes[places[0]].start
                    held = not self._changes and all(each.interpolation == "held" for each in bound.values())
                    codes = self._codes(tracks, bound, start, times, leaving)
                    tracked.append({"lanes": places, "held": held} | tracks.read(codes))
        return tracked

    def _codes(
        self, tracks: Tracks, bound: Bound, start: float, times: np.ndarray, leaving: np.ndarray
    ) -> Iterator[Usd.TimeCode]:
        """The stage's time at each frame, with the stage made ready for it."""
        codes = (times + self._arrangement.start_time) * rate_of(self._stage)
        # Rounding must not put a frame just before the sample that it stands for, or a held value would be late.
        codes += np.where(leaving, -1, 1) * 1e-9 * np.maximum(np.abs(codes), 1)
        for time, code, early in zip(times.tolist(), codes.tolist(), leaving.tolist(), strict=True):
            if self._overrides.apply(bound, time - start, early) and tracks.skeletal:
                self._shapes.forget_skins()
            yield Usd.TimeCode(code)

    def _tracks_for(self, bound: Bound) -> Tracks:
        if (key := frozenset(bound)) not in self._tracks:
            if bound:  # Tracks compare with the stage at rest.
                self._overrides.apply({}, 0.0, False)
            changes = {path: set(names) for path, names in self._changes.items()}
            for path in bound:
                changes.setdefault(path.GetPrimPath(), set()).add(path.name)
            self._tracks[key] = Tracks(self._tree, self._shapes, changes)
        return self._tracks[key]

    def _reading(self) -> AbstractContextManager[None]:
        return usd_errors(name_of(self._stage))


def _make_cameras(stage: Usd.Stage, binding: PrimMap, take: Take) -> None:
    for path, place in zip(take.paths, binding.prim_paths, strict=True):
        prim = stage.GetPrimAtPath(place)
        if f"{path}.focalLength" in take.properties and prim.GetTypeName() == "Xform" and not prim.IsInstanceProxy():
            prim.SetTypeName("Camera")
            if (marker := prim.GetChild("marker")) and marker.IsInstance():  # It would fill the view.
                marker.SetActive(False)


def _origins(arrangement: Arrangement) -> np.ndarray:
    placed = [lane.take.origin if arrangement.side_by_side else None for lane in arrangement.lanes]
    return np.array([np.zeros(3) if origin is None else origin for origin in placed], np.float64)


def _setting(arrangement: Arrangement) -> object:
    """All that a scene depends on."""
    takes = [lane.take for lane in arrangement.lanes]
    places = arrangement.side_by_side and ([take.env for take in takes], _origins(arrangement).tolist())
    return [(take.stage, take.paths, getattr(take, "layers", None)) for take in takes], places
