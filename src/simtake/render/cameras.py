"""Views through a stage's cameras, an automatic camera that frames the motion, and a floor that fills the image."""

from collections import Counter
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from simtake.core.arrangement import Arrangement
from simtake.core.errors import UnknownNameError, suggestion
from simtake.display.format import Geometry, Look, SceneData
from simtake.geometry import transforms
from simtake.render.frame_scene import PosedShape, SceneSampler, bounding_box

_ARMS_REACH = 1.5
"""Metres within which static props belong in the image, however small the motion is."""
_FLAT = 0.06
"""The most height of a floor, as a fraction of its width."""
_SAMPLE_TIMES = 12
_MOST_POSES = 200_000
_EMPTY = np.array([[-0.5, -0.5, 0.0], [0.5, 0.5, 0.5]])

OVERVIEW = "overview"
_AZIMUTHS, _ELEVATION = (32.0, 58.0), 26.0
_SLOPE = 0.3
"""The tangent of half of the automatic camera's vertical field of view."""
_MARGIN = 1.12
_NEAREST = 5e-4
"""The least near clipping distance, as a fraction of the subject's radius. Less would cost depth precision."""
_FLOOR_REACH = 8
"""From the subject to where a floor has faded into the sky, in the subject's radii."""
_MOST_FLOOR_REACH = 100
"""A floor that reaches this many times further than needed is cut down, since float32 would make it shimmer."""
_REPEATS = 200
_SQUARE = np.array([[-1, -1, 0], [1, -1, 0], [1, 1, 0], [-1, 1, 0]])
_FLOOR_LOOK = Look(color=[0.15, 0.19, 0.25], roughness=1)


@dataclass(frozen=True)
class Subject:
    """The region that the automatic camera frames, and that the shadow map covers.

    Attributes:
        points: (N, 3) points that enclose all of the motion and the props near it.
        ground: The height for a default floor, or None if the scene's own floor fills the image.
    """

    points: np.ndarray
    ground: float | None

    @cached_property
    def centre(self) -> np.ndarray:
        return (self.points.min(axis=0) + self.points.max(axis=0)) / 2

    @cached_property
    def radius(self) -> float:
        return max(float(np.linalg.norm(self.points - self.centre, axis=1).max()), 1e-6)


def find_subject(sampler: SceneSampler, arrangement: Arrangement, *, thorough: bool) -> Subject:
    """Sample a scene at its start, middle and end; if `thorough`, more often and where bodies go furthest."""
    times = np.linspace(0, arrangement.duration, _SAMPLE_TIMES if thorough else 3)
    times = np.unique([*times, *(_furthest_times(arrangement) if thorough else ())])
    frames = sampler.frames(times)
    first = next(frames).shapes
    animated = np.concatenate([_animated_corners(first), *(_animated_corners(frame.shapes) for frame in frames)])
    static = _corners([shape for shape in first if not _is_in_motion(shape) and not shape.endless])
    sizes = np.ptp(static, axis=1)
    widths = sizes[:, :2].min(axis=1)
    is_flat = sizes[:, 2] < _FLAT * widths
    span = np.clip(_extent(np.concatenate([animated, static[~is_flat]]))[:2].max(), 2, 10)
    floors = is_flat & (widths > 0.8 * span)
    props = static[~floors]
    if len(animated):
        reach = max(float(np.linalg.norm(_extent(animated))), _ARMS_REACH)
        gaps = np.maximum(props.min(axis=1) - animated.max(axis=(0, 1)), animated.min(axis=(0, 1)) - props.max(axis=1))
        props = props[(gaps.max(axis=1) < reach / 2) & (np.linalg.norm(sizes[~floors], axis=1) < 2 * reach)]
    boxes = np.concatenate([animated, props])
    points = next(each.reshape(-1, 3) for each in (boxes, static, _EMPTY) if len(each))
    size = float(np.linalg.norm(np.ptp(points, axis=0)))
    if any(shape.endless for shape in first) or (widths[floors] > 4 * size).any():
        return Subject(points, None)
    return Subject(points, min(static[..., 2].min(initial=0), points[:, 2].min()) - 2e-3 * size)


def _animated_corners(shapes: list[PosedShape]) -> np.ndarray:
    return _corners([shape for shape in shapes if _is_in_motion(shape) and not shape.endless])


def _is_in_motion(shape: PosedShape) -> bool:
    """A floor that is moved or resized is still only the floor."""
    if not shape.animated:
        return False
    *sides, height = np.ptp(shape.corners[0], axis=0).tolist()
    return not (min(sides) > 2 * _ARMS_REACH and height < _FLAT * min(sides))


def _corners(shapes: list[PosedShape]) -> np.ndarray:
    return np.concatenate([np.empty((0, 8, 3)), *(shape.corners for shape in shapes)])


def _extent(corners: np.ndarray) -> np.ndarray:
    return np.ptp(corners, axis=(0, 1)) if len(corners) else np.zeros(3)


def _furthest_times(arrangement: Arrangement) -> list[float]:
    """When a body is furthest along each axis, either way."""
    best = np.full(6, -np.inf)
    times = np.zeros(6)
    for lane in arrangement.lanes:
        take = lane.take
        if take.paths and len(take.times):
            step = 1 + len(take.times) * len(take.paths) * len(arrangement.lanes) // _MOST_POSES
            origin = take.origin if arrangement.side_by_side and take.origin is not None else 0.0
            positions = np.nan_to_num(np.asarray(take.positions[::step]) + origin)
            reached = np.concatenate([positions, -positions], axis=-1).max(axis=1)
            times = np.where(reached.max(axis=0) > best, lane.start + take.times[::step][reached.argmax(axis=0)], times)
            best = np.maximum(best, reached.max(axis=0))
    return times.tolist()


class CameraView(NamedTuple):
    """A camera's (4, 4) rigid pose, and its matrix from the world to clip space. Both are for row vectors."""

    pose: np.ndarray
    clip: np.ndarray


class Calibration(NamedTuple):
    """Where a camera is and how it projects, in OpenCV's and ROS's convention: +X right, +Y down and +Z ahead.

    Attributes:
        position: (3,) metres, in the frame of the take's own poses.
        wxyz: (4,) the orientation in that frame.
        intrinsics: (3, 3) the matrix K, in pixels whose centres are at whole numbers. None if it is orthographic.
    """

    position: np.ndarray
    wxyz: np.ndarray
    intrinsics: np.ndarray | None


def calibration_of(view: CameraView, size: tuple[int, int]) -> Calibration:
    projection, (width, height) = view.pose @ view.clip, size
    intrinsics = np.diag([projection[0, 0] * width / 2, projection[1, 1] * height / 2, 1])
    intrinsics[:2, 2] = ((1 - projection[2, 0]) * width - 1) / 2, ((1 + projection[2, 1]) * height - 1) / 2
    wxyz = transforms.wxyzs_of(view.pose[:3, :3] * [[1], [-1], [-1]])
    return Calibration(view.pose[3, :3].copy(), wxyz, intrinsics if projection[2, 3] < -0.5 else None)


def named_cameras(scene: SceneData) -> dict[str, int]:
    """The node of each camera, by its name, or by its path where several have that name."""
    nodes = [camera.node for camera in scene.cameras]
    counts = Counter(scene.names[node] for node in nodes)
    return {scene.names[node] if counts[scene.names[node]] == 1 else scene.paths[node]: node for node in nodes}


def find_camera(scene: SceneData, name: str, channels: list[str]) -> int:
    """The node of the camera with a name or a path. `channels` are the names that an error also offers."""
    named = named_cameras(scene)
    known = {scene.paths[node]: node for node in named.values()} | named
    alike = {node for each, node in known.items() if each.casefold() == name.strip().casefold()}
    if name not in known and len(alike) != 1:
        raise UnknownNameError(f"The take has no camera {name!r}. {suggestion(name, [*named, *channels])}")
    return known[name] if name in known else alike.pop()


def camera_view(world: np.ndarray, lens: np.ndarray, aspect: float, radius: float) -> CameraView:
    """The view of a stage's camera. Its vertical field of view is kept, and `aspect` sets the horizontal one."""
    focal, _, film_height, shift_x, shift_y, near, far, is_orthographic = lens.tolist()
    scale = max(film_height, 1e-12) / 2
    position, wxyz, _ = transforms.decompose(world[None])
    pose = transforms.matrices(position, wxyz)[0]
    if is_orthographic:
        return orthographic(pose, np.array([aspect, 1]) * scale, near, far, (shift_x, shift_y))
    near, focal = max(near, _NEAREST * radius), max(focal, 1e-12)
    slopes = np.array([aspect, 1]) * scale / focal
    return perspective(pose, slopes, near, max(far, 2 * near), (shift_x / focal, shift_y / focal))


def overview_view(subject: Subject, aspect: float) -> CameraView:
    """A static camera that has the whole subject in the middle of the image."""
    across, deep, _ = np.ptp(subject.points, axis=0)
    azimuth = _AZIMUTHS[1] if deep > across else _AZIMUTHS[0]  # Facing the longer side.
    rotation = transforms.rotation_matrices(transforms.aimed(azimuth, _ELEVATION))
    seen = subject.points @ rotation.T
    slopes = np.array([aspect, 1]) * _SLOPE / min(aspect, 1)
    tight = slopes / _MARGIN
    high, low = ((seen[:, :2] * side + seen[:, 2:] * tight).max(axis=0) for side in (1, -1))
    distance = max(float(((high + low) / (2 * tight)).max()), seen[:, 2].max() + 0.2 * subject.radius)
    pose = np.eye(4)
    pose[:3, :3], pose[3, :3] = rotation, np.append((high - low) / 2, distance) @ rotation
    return perspective(pose, slopes, 0.1 * subject.radius, 2000 * subject.radius, (0.0, 0.0))


def orthographic(
    pose: np.ndarray, halves: np.ndarray, near: float, far: float, shift: tuple[float, float]
) -> CameraView:
    """A parallel projection. `halves` are half of the view's width and height in metres."""
    depth = max(far - near, 1e-9)
    projection = np.diag([*(1 / halves), -2 / depth, 1])
    projection[3, :3] = *(-np.array(shift) / halves), -(far + near) / depth
    return CameraView(pose, np.linalg.inv(pose) @ projection)


def perspective(
    pose: np.ndarray, slopes: np.ndarray, near: float, far: float, shift: tuple[float, float]
) -> CameraView:
    """A pinhole's projection. `slopes` are half of the view's width and height, and `shift` its middle, 1 m ahead."""
    projection = np.diag([*(1 / slopes), (far + near) / (near - far), 0])
    projection[2, :2], projection[2, 3], projection[3, 2] = np.array(shift) / slopes, -1, 2 * far * near / (near - far)
    return CameraView(pose, np.linalg.inv(pose) @ projection)


def default_floor(subject: Subject) -> list[PosedShape]:
    """A floor with a grid, for a scene that has none of its own."""
    if subject.ground is None:
        return []
    centre, corners = np.array([*subject.centre[:2], subject.ground]), _FLOOR_REACH * subject.radius * _SQUARE
    spacing = 10 ** np.floor(np.log10(subject.radius))
    square = _square(corners, (centre + corners)[:, :2] / spacing)
    matrices = transforms.matrices(centre, transforms.IDENTITY_WXYZ)[None]
    return [PosedShape(square, bounding_box(square), [_FLOOR_LOOK], matrices, endless=True, grid=True)]


def extend_floor(shape: PosedShape, subject: Subject) -> PosedShape:
    """Extend an infinite floor, of which a stage holds a finite part, under the subject. Other shapes are kept."""
    if not shape.endless or not np.linalg.det(shape.matrices[0]):
        return shape
    points, inward = shape.geometry["positions"], np.linalg.inv(shape.matrices[0])
    centre = np.append(subject.centre, 1) @ inward[:, :3] * [1, 1, 0]
    half = _FLOOR_REACH * subject.radius * np.linalg.norm(inward[:3, :2], axis=0).max()
    away, reach = np.abs(centre).max(), np.ptp(points[:, :2], axis=0).min() / 2
    if np.ptp(points[:, 2]) or (
        half + away < reach and max(away, reach / _MOST_FLOOR_REACH) < max(half, transforms.NEAR)
    ):
        return shape
    corners = half * _SQUARE + [0, 0, points[0, 2]]
    uvs = shape.geometry.get("uvs", points[:, :2]).astype(np.float64)
    layout = np.linalg.lstsq(np.column_stack([points[:, :2], np.ones(len(points))]), uvs, rcond=None)[0]
    square = _square(corners, (centre + corners)[:, :2] @ layout[:2] + layout[2])
    matrices = transforms.matrices(centre, transforms.IDENTITY_WXYZ) @ shape.matrices
    return replace(shape, geometry=square, box=bounding_box(square), matrices=matrices, looks=shape.looks[-1:])


def _square(corners: np.ndarray, uvs: np.ndarray) -> Geometry:
    """A quad. Whole repeats are subtracted from `uvs`, so that float32 is precise enough for them."""
    normals = np.tile([0, 0, 1], (4, 1))
    return {
        "positions": corners,
        "normals": normals,
        "uvs": uvs - _REPEATS * np.round(uvs.mean(axis=0) / _REPEATS),
        "indices": np.array([0, 1, 2, 0, 2, 3]),
        "groups": [6],
    }
