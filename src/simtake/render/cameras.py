"""Framing: a stage's cameras, one that frames the motion, the subject of a scene, and a floor that reaches past it."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from simtake.core.arrangement import Arrangement
from simtake.core.errors import UnknownNameError, suggestion
from simtake.display.surfaces import Geometry
from simtake.geometry import transforms
from simtake.geometry.transforms import aimed
from simtake.render.frame_scene import Piece, Scenery

_ARMS_REACH = 1.5
"""Metres within which furniture belongs in the picture, however small the moving thing is."""
_GLIMPSES = 12
_MOST_POSES = 200_000
_EMPTY = np.array([[-0.5, -0.5, 0.0], [0.5, 0.5, 0.5]])


@dataclass(frozen=True)
class Survey:
    """Where to look, and where shadows are needed.

    Attributes:
        points: (N, 3) round all of the motion and the furniture near it.
        ground: The height for a stand-in floor, or None if the scene's own fills the picture.
    """

    points: np.ndarray
    ground: float | None

    @cached_property
    def centre(self) -> np.ndarray:
        return (self.points.min(axis=0) + self.points.max(axis=0)) / 2

    @cached_property
    def radius(self) -> float:
        return max(float(np.linalg.norm(self.points - self.centre, axis=1).max()), 1e-6)


def survey(scenery: Scenery, arrangement: Arrangement, *, thorough: bool) -> Survey:
    """Look at a scene's start, middle and end; if `thorough`, also in between and wherever a body goes furthest."""
    times = np.linspace(0, arrangement.duration, _GLIMPSES if thorough else 3)
    times = np.unique([*times, *(_furthest_times(arrangement) if thorough else ())])
    moments = scenery.moments(times)
    first = next(moments).pieces
    lively = np.concatenate([_lively(first), *(_lively(moment.pieces) for moment in moments)])
    still = _corners([piece for piece in first if not piece.lively and not piece.endless])
    sizes = np.ptp(still, axis=1)
    widths = sizes[:, :2].min(axis=1)
    flat = sizes[:, 2] < 0.06 * widths
    span = np.clip(_extent(np.concatenate([lively, still[~flat]]))[:2].max(), 2, 10)
    floors = flat & (widths > 0.8 * span)
    things = still[~floors]
    if len(lively):
        reach = max(float(np.linalg.norm(_extent(lively))), _ARMS_REACH)
        gaps = np.maximum(things.min(axis=1) - lively.max(axis=(0, 1)), lively.min(axis=(0, 1)) - things.max(axis=1))
        things = things[(gaps.max(axis=1) < reach / 2) & (np.linalg.norm(sizes[~floors], axis=1) < 2 * reach)]
    subject = np.concatenate([lively, things])
    points = next(each.reshape(-1, 3) for each in (subject, still, _EMPTY) if len(each))
    size = float(np.linalg.norm(np.ptp(points, axis=0)))
    if any(piece.endless for piece in first) or (widths[floors] > 4 * size).any():
        return Survey(points, None)
    return Survey(points, min(still[..., 2].min(initial=0), points[:, 2].min()) - 2e-3 * size)


def _lively(pieces: list[Piece]) -> np.ndarray:
    return _corners([piece for piece in pieces if piece.lively and not piece.endless])


def _corners(pieces: list[Piece]) -> np.ndarray:
    return np.concatenate([np.empty((0, 8, 3)), *(piece.corners for piece in pieces)])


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
    position, wxyz, _ = transforms.decompose(world[None])
    pose = transforms.matrices(position, wxyz)[0]
    if flat:
        return orthographic(pose, np.array([aspect, 1]) * scale, near, far, (shift_x, shift_y))
    near, focal = max(near, _NEAREST * radius), max(focal, 1e-12)
    slopes = np.array([aspect, 1]) * scale / focal
    return _perspective(pose, slopes, near, max(far, 2 * near), (shift_x / focal, shift_y / focal))


def framing(survey: Survey, aspect: float) -> View:
    """A still camera that has all of the subject in the middle of its picture."""
    across, deep, _ = np.ptp(survey.points, axis=0)
    turn = transforms.rotation_matrices(aimed(_AZIMUTHS[bool(deep > across)], _ELEVATION))  # Facing the longer side.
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


_REACH = 8
"""From the subject to where a floor has faded into the sky, in the subject's radii."""
_VASTEST = 100
"""A floor that reaches so many times further than is needed is cut down, since float32 would make it shimmer."""
_REPEATS = 200
_SQUARE = np.array([[-1, -1, 0], [1, -1, 0], [1, 1, 0], [-1, 1, 0]])
_SLATE = {"color": [0.15, 0.19, 0.25], "roughness": 1, "grid": True}


def stand_in(survey: Survey) -> list[Piece]:
    """A floor with a grid, for a scene that has none of its own."""
    if survey.ground is None:
        return []
    centre, corners = np.array([*survey.centre[:2], survey.ground]), _REACH * survey.radius * _SQUARE
    spacing = 10 ** np.floor(np.log10(survey.radius))
    square = _square(corners, (centre + corners)[:, :2] / spacing)
    return [Piece(square, [_SLATE], transforms.matrices(centre, transforms.IDENTITY_WXYZ)[None], endless=True)]


def widened(piece: Piece, survey: Survey) -> Piece:
    """An endless floor, of which a stage holds a part, carried on under the subject. Other pieces stay as they are."""
    if not piece.endless or not np.linalg.det(piece.matrices[0]):
        return piece
    points, inward = piece.geometry["positions"], np.linalg.inv(piece.matrices[0])
    centre = np.append(survey.centre, 1) @ inward[:, :3] * [1, 1, 0]
    half = _REACH * survey.radius * np.linalg.norm(inward[:3, :2], axis=0).max()
    away, reach = np.abs(centre).max(), np.ptp(points[:, :2], axis=0).min() / 2
    if np.ptp(points[:, 2]) or (half + away < reach and max(away, reach / _VASTEST) < max(half, transforms.NEAR)):
        return piece
    corners = half * _SQUARE + [0, 0, points[0, 2]]
    uvs = piece.geometry.get("uvs", points[:, :2]).astype(np.float64)
    layout = np.linalg.lstsq(np.column_stack([points[:, :2], np.ones(len(points))]), uvs, rcond=None)[0]
    square = _square(corners, (centre + corners)[:, :2] @ layout[:2] + layout[2])
    matrices = transforms.matrices(centre, transforms.IDENTITY_WXYZ) @ piece.matrices
    return replace(piece, geometry=square, matrices=matrices, looks=piece.looks[-1:])


def _square(corners: np.ndarray, uvs: np.ndarray) -> Geometry:
    """`corners` lie round the square's own origin, and whole repeats are taken off `uvs`, so that float32 will do."""
    normals = np.tile([0, 0, 1], (4, 1))
    return {
        "positions": corners,
        "normals": normals,
        "uvs": uvs - _REPEATS * np.round(uvs.mean(axis=0) / _REPEATS),
        "indices": np.array([0, 1, 2, 0, 2, 3]),
        "groups": [6],
    }
