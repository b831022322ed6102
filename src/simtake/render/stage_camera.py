"""A camera whose pictures simtake's own rasterizer draws, from a take's stage."""

import math
from collections.abc import Iterator

import numpy as np

from simtake.config.cameras import CameraSpec
from simtake.core.arrangement import Arrangement
from simtake.core.errors import UnknownNameError, suggestion
from simtake.geometry import transforms
from simtake.render.cameras import CameraView, camera_view, default_floor, extend_floor, find_subject, overview_view
from simtake.render.frame_scene import FrameScene, PosedShape, SceneSampler
from simtake.render.rasterizer import Rasterizer

_CLIPPING = (0.01, 1000.0)
"""An added camera's nearest and furthest metres."""


class StageCamera:
    """Draws all the lanes of an arrangement, with one scene's meshes and textures."""

    def __init__(self, sampler: SceneSampler, size: tuple[int, int]) -> None:
        self.sampler, self._aspect = sampler, size[0] / size[1]
        self.labels = ["world", *sampler.scene.body_paths]
        self._rasterizer = Rasterizer(size, sampler.scene.images)

    @property
    def warnings(self) -> list[str]:
        empty = (
            [] if self.sampler.scene.shapes else ["The take has no shapes and no bodies, so the pictures are empty."]
        )
        return [*empty, *self.sampler.display.warnings]

    def show(self, arrangement: Arrangement, camera: int | CameraSpec | None) -> None:
        """Look at what the sampler shows: through a camera's node, an added camera, or one that frames the motion."""
        self._arrangement, self._duration, self._camera = arrangement, arrangement.duration, camera
        self._parent = self._parent_of(camera) if isinstance(camera, CameraSpec) else None
        self._subject = find_subject(self.sampler, arrangement, thorough=camera is None)

    def pictures(self, times: np.ndarray) -> Iterator[np.ndarray]:
        for frame, shapes, view in self._views(times):
            yield self._rasterizer.draw(shapes, view, self._subject, frame.lighting)

    def depth(self, time: float) -> tuple[np.ndarray, np.ndarray]:
        """Metres, and where there is nothing."""
        _, shapes, view = next(self._views(np.array([time])))
        metres, labels = self._rasterizer.measure(shapes, view)
        far = np.linalg.solve((view.pose @ view.clip).T, [0, 0, 1, 1])
        return np.where(labels < 0, np.float32(-far[2] / far[3]), metres), labels < 0

    def segmentation(self, time: float) -> np.ndarray:
        _, shapes, view = next(self._views(np.array([time])))
        return self._rasterizer.measure(shapes, view)[1]

    def view(self, time: float) -> CameraView:
        """In the first lane's own frame."""
        view = next(self._views(np.array([time])))[2]
        home = transforms.matrices(self.sampler.scene.origins[0], transforms.IDENTITY_WXYZ)
        return CameraView(view.pose @ np.linalg.inv(home), home @ view.clip)

    def close(self) -> None:
        self._rasterizer.close()

    def _views(self, times: np.ndarray) -> Iterator[tuple[FrameScene, list[PosedShape], CameraView]]:
        times, camera, subject = times.clip(0, self._duration), self._camera, self._subject
        framed = overview_view(subject, self._aspect)
        for time, frame in zip(times.tolist(), self.sampler.frames(times), strict=True):
            shapes = [extend_floor(shape, subject) for shape in frame.shapes]
            if camera is None:
                yield frame, shapes + default_floor(subject), framed
            else:
                placed = self._added(camera, time) if isinstance(camera, CameraSpec) else frame.cameras[camera]
                yield frame, shapes, camera_view(*placed, self._aspect, subject.radius)

    def _added(self, camera: CameraSpec, time: float) -> tuple[np.ndarray, np.ndarray]:
        """An added camera's world matrix and lens, in the first lane."""
        lane, world = self._arrangement.lanes[0], camera.pose
        if self._parent is not None:
            positions, wxyzs = lane.take.sample(time - lane.start)
            world = world @ transforms.matrices(positions[0, self._parent], wxyzs[0, self._parent])
        world[3, :3] += self.sampler.scene.origins[0]
        film = 2 * math.tan(math.radians(camera.fovy_deg) / 2)
        return world, np.array([1, film * self._aspect, film, 0, 0, *_CLIPPING, 0])

    def _parent_of(self, camera: CameraSpec) -> int | None:
        """The place of a camera's parent among the take's bodies, by its path or by a name that only it has."""
        scene, paths, name = self.sampler.scene, self.labels[1:], camera.parent
        own = self._arrangement.lanes[0].take.paths
        names = [scene.names[node] for node in scene.bodies.tolist()]
        found = [path for path, each in zip(paths, names, strict=True) if name in (path, each)]
        if len(found) == 1:
            return own.index(found[0])
        if name is None or (name == "world" and not found):
            return None
        advice = suggestion(name, found or [*paths, *names])
        raise UnknownNameError(f"The parent of the camera {camera.id!r}, {name!r}, is not one body. {advice}")
