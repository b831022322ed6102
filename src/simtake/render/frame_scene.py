"""A display scene posed at one time: its visible shapes and its cameras, in metres with Z up."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from simtake.core.arrangement import Arrangement
from simtake.display import Display
from simtake.display.format import Geometry, LaneTracks, Look, SceneShape, ShapeTrack
from simtake.display.lighting import UNCHANGED
from simtake.display.nodes import NodePoser
from simtake.geometry.primitives import CUBE_CORNERS

_POSES_AT_ONCE = 200_000


@dataclass(frozen=True)
class PosedShape:
    """One shape, with a matrix for each of its visible copies."""

    geometry: Geometry
    box: np.ndarray  # The geometry's `bounding_box`.
    looks: list[Look]  # One for each group of the geometry's triangles.
    matrices: np.ndarray  # (M, 4, 4) from the shape to the world, for row vectors.
    animated: bool = False
    endless: bool = False  # The mesh stands for an infinite floor.
    shadowless: bool = False
    grid: bool = False  # Lines are drawn at whole texture coordinates.
    label: int = 0  # One more than the place of the body that carries it among the scene's bodies, or 0.

    @cached_property
    def corners(self) -> np.ndarray:
        """(M, 8, 3) world corners of each copy's bounding box."""
        return self.box @ self.matrices[:, :3, :3] + self.matrices[:, None, 3, :3]


@dataclass(frozen=True)
class FrameScene:
    """The shapes at one time, and the world matrix and lens of each camera of the first lane, by node."""

    shapes: list[PosedShape]
    cameras: dict[int, tuple[np.ndarray, np.ndarray]]
    lighting: np.ndarray  # The first lane's, as a `LightMeter` reads it.


class SceneSampler:
    """Poses an arrangement's scene at any time."""

    def __init__(self, arrangement: Arrangement) -> None:
        self.display = Display(arrangement, recorded_cameras=True)
        self.scene = self.display.data
        self._poser = NodePoser(self.scene)
        self._boxes = list(map(bounding_box, self.scene.geometries))
        self._labels = {-1: 0}
        own = {node: place + 1 for place, node in enumerate(self.scene.bodies.tolist())}
        for node, parent in enumerate(self.scene.parents.tolist()):
            self._labels[node] = own.get(node, self._labels[parent])

    def frames(self, times: np.ndarray) -> Iterator[FrameScene]:
        """The scene at each of some times. Poses are read for many times at once, which costs little more than one."""
        step = max(1, _POSES_AT_ONCE // max(1, len(self.scene.homes) * len(self.scene.bodies)))
        for first in range(0, len(times), step):
            block = times[first : first + step]
            for time, poses in zip(block.tolist(), self.display.poses_at(block), strict=True):
                yield self._frame(poses, self.display.tracks_at(time))

    def _frame(self, poses: np.ndarray, tracks: list[LaneTracks]) -> FrameScene:
        worlds, visible, animated = self._poser.pose(poses, tracks)
        changed, lighting = defaultdict(list), UNCHANGED
        lenses = {camera.node: camera.lens for camera in self.scene.cameras}
        for track in tracks:
            for change in track.shapes:
                changed[change.shape].append((track, change))
            if 0 in track.lanes:
                lenses |= dict(zip(track.lenses.nodes.tolist(), track.lenses.values[0], strict=True))
                lighting = lighting if track.lighting is None else track.lighting[0]
        shapes = []
        for number, shape in enumerate(self.scene.shapes):
            if shape.marker:
                continue
            node = shape.node
            unchanged = visible[:, node].copy()
            if shape.shared:
                unchanged[1:] = False
            for track, change in changed.get(number, ()):
                if len(own := np.array(track.lanes)[unchanged[track.lanes]]):
                    deforms = track.rows is None and bool(change.geometries or change.copies)
                    shapes.append(self._pose_shape(shape, worlds[own, node], animated[node] or deforms, change))
                unchanged[track.lanes] = False
            if unchanged.any():
                shapes.append(self._pose_shape(shape, worlds[unchanged, node], animated[node], ShapeTrack(number)))
        drawn = [shape for shape in shapes if len(shape.matrices) and len(shape.geometry["positions"])]
        return FrameScene(drawn, {node: (worlds[0, node], lens) for node, lens in lenses.items()}, lighting)

    def _pose_shape(self, shape: SceneShape, worlds: np.ndarray, animated: bool, change: ShapeTrack) -> PosedShape:
        geometry, looks, copies = self.scene.form(change)
        box = bounding_box(geometry) if change.geometries else self._boxes[shape.geometry]
        matrices = worlds if copies is None else (copies[None] @ worlds[:, None]).reshape(-1, 4, 4)
        label = self._labels[shape.node]
        return PosedShape(geometry, box, looks, matrices, bool(animated), shape.endless, shape.shadowless, label=label)


def bounding_box(geometry: Geometry) -> np.ndarray:
    """The (8, 3) corners of a geometry's axis-aligned bounding box."""
    points, radii = geometry["positions"], geometry.get("sizes", 0) / 2
    highest, lowest = (points + radii).max(axis=0, initial=-np.inf), (points - radii).min(axis=0, initial=np.inf)
    return np.where(CUBE_CORNERS > 0, highest, lowest)
