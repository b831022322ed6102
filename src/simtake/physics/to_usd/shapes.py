"""Triangles for the shapes that MuJoCo describes by a few numbers."""

from collections.abc import Sequence

import mujoco
import numpy as np

from simtake.physics.to_usd import compiled
from simtake.physics.to_usd.surfaces import Corners, Surface, face_normals, point_normals

_SLICES = 48
_STACKS = 12  # From a pole to the equator.


def plane(half_x: float, half_y: float) -> Surface:
    """A rectangle that faces +Z."""
    points = _lattice(np.array([-half_x, half_x]), np.array([-half_y, half_y]), np.zeros((2, 2)))
    return _joined([_sheet(points, np.broadcast_to([0.0, 0.0, 1.0], points.shape))])


def box(halves: np.ndarray) -> Surface:
    """A box with these half-lengths."""
    top = _lattice(np.array([-1.0, 1.0]), np.array([-1.0, 1.0]), np.ones((2, 2)))
    sides = [np.roll(side, axis, axis=-1) for side in (top, top * [1, -1, -1]) for axis in range(3)]
    return _joined([_sheet(side * halves, np.broadcast_to(side.mean(axis=(0, 1)), side.shape)) for side in sides])


def ellipsoid(radii: np.ndarray) -> Surface:
    """An ellipsoid with these radii."""
    latitudes = np.linspace(-np.pi / 2, np.pi / 2, 2 * _STACKS + 1)
    ball = _revolved(np.cos(latitudes), np.sin(latitudes))
    return _joined([_sheet(ball * radii, compiled.unit(ball / radii))])


def capsule(radius: float, half_length: float) -> Surface:
    """A capsule along Z."""
    upper = np.linspace(0, np.pi / 2, _STACKS + 1)
    latitudes = np.concatenate([-upper[::-1], upper])
    ball = _revolved(np.cos(latitudes), np.sin(latitudes))
    points = ball * radius
    points[..., 2] += np.repeat([-half_length, half_length], len(upper))[:, None]
    return _joined([_sheet(points, ball)])


def cylinder(radius: float, half_length: float) -> Surface:
    """A cylinder along Z."""
    bottom = _sheet(_revolved([0, radius], [-half_length] * 2), _revolved([0, 0], [-1, -1]))
    side = _sheet(_revolved([radius] * 2, [-half_length, half_length]), _revolved([1, 1], [0, 0]))
    top = _sheet(_revolved([radius, 0], [half_length] * 2), _revolved([0, 0], [1, 1]))
    return _joined([bottom, side, top])


def height_field(model: mujoco.MjModel, field: int) -> Surface:
    """A height field, with the walls and the bottom of the slab that it stands on."""
    half_x, half_y, height, depth = model.hfield_size[field]
    rows, columns = int(model.hfield_nrow[field]), int(model.hfield_ncol[field])
    heights = model.hfield_data[model.hfield_adr[field] :][: rows * columns].reshape(rows, columns)
    xs, ys = np.linspace(-half_x, half_x, columns), np.linspace(-half_y, half_y, rows)
    top = _lattice(xs, ys, height * heights)
    rims = [top[0], top[:, -1], top[-1, ::-1], top[::-1, 0]]
    walls = [np.stack([rim * [1, 1, 0] - [0, 0, depth], rim]) for rim in rims]
    bottom = _lattice(xs[[0, -1]], ys[[-1, 0]], np.full((2, 2), -depth))
    return _joined([_sheet(grid) for grid in (top, *walls, bottom)])


_Sheet = tuple[np.ndarray, np.ndarray, np.ndarray]
"""Points, their normals, and triangles."""


def _lattice(xs: np.ndarray, ys: np.ndarray, heights: np.ndarray) -> np.ndarray:
    return np.stack([*np.meshgrid(xs, ys), heights], axis=-1)


def _revolved(radii: Sequence[float] | np.ndarray, heights: Sequence[float] | np.ndarray) -> np.ndarray:
    """The grid that a profile sweeps around Z: a row for each of its points."""
    angles = np.linspace(0, 2 * np.pi, _SLICES + 1)
    ring = np.stack([np.cos(angles), np.sin(angles), np.zeros_like(angles)], axis=-1).round(12)
    return np.round(radii, 12)[:, None, None] * ring + np.asarray(heights)[:, None, None] * [0.0, 0.0, 1.0]


def _sheet(grid: np.ndarray, normals: np.ndarray | None = None) -> _Sheet:
    """Triangles over a (rows, columns, 3) grid. It faces the side from which columns go right and rows go up."""
    points = grid.reshape(-1, 3)
    ids = np.arange(len(points)).reshape(grid.shape[:2])
    a, b, c, d = ids[:-1, :-1], ids[:-1, 1:], ids[1:, 1:], ids[1:, :-1]
    faces = np.stack([a, b, c, a, c, d], axis=-1).reshape(-1, 3)
    faces = faces[face_normals(points, faces).any(axis=1)]  # At a pole, half of them have no area.
    return points, point_normals(points, faces) if normals is None else normals.reshape(-1, 3), faces


def _joined(sheets: Sequence[_Sheet]) -> Surface:
    points, normals, faces = zip(*sheets, strict=True)
    starts = np.cumsum([0, *map(len, points[:-1])])
    indices = np.concatenate([each + start for each, start in zip(faces, starts, strict=True)])
    return Surface(Corners(np.concatenate(points), indices), Corners(np.concatenate(normals), indices))
