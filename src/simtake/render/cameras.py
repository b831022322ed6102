"""A stage's cameras by name, one that frames the motion, and the matrices of each."""

from collections import Counter
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from simtake.core import poses
from simtake.core.errors import UnknownNameError, suggestion
from simtake.core.poses import aimed
from simtake.render.survey import Survey

OVERVIEW = "overview"
_AZIMUTHS, _ELEVATION = (32.0, 58.0), 26.0
_SLOPE = 0.3
"""The tangent of half of the automatic camera's vertical field of view."""
_MARGIN = 1.12
_NEAREST = 5e-4
"""The nearest that a camera sees, as a part of the scene's radius. Nearer, and depths could not be told apart."""


class View(NamedTuple):
    """A camera: its (4, 4) rigid pose, and the matrix from the world to clip space. Both are for row vectors."""

    pose: np.ndarray
    clip: np.ndarray


def named_cameras(scene: Mapping[str, Any]) -> dict[str, int]:
    """The node of each camera, by its name, or by its path where several have that name."""
    nodes = [camera["node"] for camera in scene["cameras"]]
    counts = Counter(scene["names"][node] for node in nodes)
    return {scene["names" if counts[scene["names"][node]] == 1 else "paths"][node]: node for node in nodes}


def find_camera(scene: Mapping[str, Any], name: str, channels: list[str]) -> int:
    """The node of the camera with a name or a path. `channels` are the names that an error also offers."""
    named = named_cameras(scene)
    known = {scene["paths"][node]: node for node in named.values()} | named
    alike = {node for each, node in known.items() if each.casefold() == name.strip().casefold()}
    if name not in known and len(alike) != 1:
        raise UnknownNameError(f"The take has no camera {name!r}. {suggestion(name, [*named, *channels])}")
    return known[name] if name in known else alike.pop()


def through(world: np.ndarray, lens: np.ndarray, aspect: float, radius: float) -> View:
    """The view of a stage's camera. Its vertical field of view is kept, and the picture's shape decides the rest."""
    focal, _, film_height, shift_x, shift_y, near, far, flat = lens.tolist()
    scale = max(film_height, 1e-12) / 2
    position, wxyz, _ = poses.decompose(world[None])
    pose = poses.matrices(position, wxyz)[0]
    if flat:
        return orthographic(pose, np.array([aspect, 1]) * scale, near, far, (shift_x, shift_y))
    near, focal = max(near, _NEAREST * radius), max(focal, 1e-12)
    slopes = np.array([aspect, 1]) * scale / focal
    return _perspective(pose, slopes, near, max(far, 2 * near), (shift_x / focal, shift_y / focal))


def framing(survey: Survey, aspect: float) -> View:
    """A still camera that has all of the subject in the middle of its picture."""
    across, deep, _ = np.ptp(survey.points, axis=0)
    turn = poses.rotation_matrices(aimed(_AZIMUTHS[bool(deep > across)], _ELEVATION))  # Facing the longer side.
    seen = survey.points @ turn.T
    slopes = np.array([aspect, 1]) * _SLOPE / min(aspect, 1)
    tight = slopes / _MARGIN
    high, low = ((seen[:, :2] * side + seen[:, 2:] * tight).max(axis=0) for side in (1, -1))
    distance = max(float(((high + low) / (2 * tight)).max()), seen[:, 2].max() + 0.2 * survey.radius)
    pose = np.eye(4)
    pose[:3, :3], pose[3, :3] = turn, np.append((high - low) / 2, distance) @ turn
    return _perspective(pose, slopes, 0.1 * survey.radius, 2000 * survey.radius, (0.0, 0.0))


def orthographic(pose: np.ndarray, halves: np.ndarray, near: float, far: float, shift: tuple[float, float]) -> View:
    depth = max(far - near, 1e-9)
    projection = np.diag([*(1 / halves), -2 / depth, 1])
    projection[3, :3] = *(-np.array(shift) / halves), -(far + near) / depth
    return View(pose, np.linalg.inv(pose) @ projection)


def _perspective(pose: np.ndarray, slopes: np.ndarray, near: float, far: float, shift: tuple[float, float]) -> View:
    projection = np.diag([*(1 / slopes), (far + near) / (near - far), 0])
    projection[2, :2], projection[2, 3], projection[3, 2] = np.array(shift) / slopes, -1, 2 * far * near / (near - far)
    return View(pose, np.linalg.inv(pose) @ projection)
