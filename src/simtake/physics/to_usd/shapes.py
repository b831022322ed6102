"""Triangles for the shapes that MuJoCo describes by a few numbers.

The primitives have the texture coordinates that MuJoCo gives them from version 3.12 on.
"""

from collections.abc import Sequence
from typing import NamedTuple

import mujoco
import numpy as np

from simtake.physics.to_usd import compiled
from simtake.physics.to_usd.surfaces import Corners, Surface, face_normals, point_normals

_SLICES = 48
_STACKS = 12  # From a pole to the equator.
_ENDS = np.array([-1.0, 1.0])


class _Sheet(NamedTuple):
    """Triangles that share their corners' points, normals and texture coordinates."""

    faces: np.ndarray
    points: np.ndarray
    normals: np.ndarray
    uvs: np.ndarray


def plane(half_x: float, half_y: float) -> Surface:
    """A rectangle that faces +Z."""
    return _joined([_sheet(_lattice(half_x * _ENDS, half_y * _ENDS, np.zeros((2, 2))))])


def box(halves: np.ndarray) -> Surface:
    """A box with these half-lengths."""
    top = _lattice(_ENDS, _ENDS, np.ones((2, 2)))
    sheets = []
    for axis in range(3):
        for side in (np.roll(each, axis + 1, axis=-1) for each in (top, top * [1, -1, -1])):
            sheets.append(_sheet(side * halves, uvs=0.5 + np.delete(side, axis, axis=-1) * [0.5, -0.5]))
    return _joined(sheets)


def ellipsoid(radii: np.ndarray) -> Surface:
    """An ellipsoid with these radii."""
    latitudes = np.linspace(-np.pi / 2, np.pi / 2, 2 * _STACKS + 1)
    ball = _revolved(np.cos(latitudes), np.sin(latitudes))
    return _joined([_sheet(ball * radii, compiled.unit(ball / radii))])


def capsule(radius: float, half_length: float) -> Surface:
    """A capsule along Z."""
    sheets = [_tube(radius, half_length)]
    for lowest, centre in ((-np.pi / 2, -half_length), (0, half_length)):
        latitudes = lowest + np.linspace(0, np.pi / 2, _STACKS + 1)
        dome = _revolved(np.cos(latitudes), np.sin(latitudes))
        sheets.append(_sheet(dome * radius + [0, 0, centre], dome))
    return _joined(sheets)


def cylinder(radius: float, half_length: float) -> Surface:
    """A cylinder along Z."""
    ends = [_revolved([0, radius], [-half_length] * 2), _revolved([radius, 0], [half_length] * 2)]
    normals = [_revolved([0, 0], [side, side]) for side in _ENDS]
    caps = [_sheet(end, up, 0.5 + end[..., :2] / (2 * radius)) for end, up in zip(ends, normals, strict=True)]
    return _joined([_tube(radius, half_length), *caps])


def height_field(model: mujoco.MjModel, field: int) -> Surface:
    """A height field, with the walls and the bottom of the slab that it stands on. It has no texture coordinates."""
    half_x, half_y, height, depth = model.hfield_size[field]
    rows, columns = int(model.hfield_nrow[field]), int(model.hfield_ncol[field])
    heights = model.hfield_data[model.hfield_adr[field] :][: rows * columns].reshape(rows, columns)
    top = _lattice(np.linspace(-half_x, half_x, columns), np.linspace(-half_y, half_y, rows), height * heights)
    rims = [top[0], top[:, -1], top[-1, ::-1], top[::-1, 0]]
    walls = [np.stack([rim * [1, 1, 0] - [0, 0, depth], rim]) for rim in rims]
    bottom = _lattice(half_x * _ENDS, -half_y * _ENDS, np.full((2, 2), -depth))
    slab = _joined([_sheet(grid) for grid in (top, *walls, bottom)])
    return Surface(slab.points, slab.normals)


def _tube(radius: float, half_length: float) -> _Sheet:
    return _sheet(_revolved([radius, radius], half_length * _ENDS), _revolved([1, 1], [0, 0]))


def _lattice(xs: np.ndarray, ys: np.ndarray, heights: np.ndarray) -> np.ndarray:
    return np.stack([*np.meshgrid(xs, ys), heights], axis=-1)


def _revolved(radii: Sequence[float] | np.ndarray, heights: Sequence[float] | np.ndarray) -> np.ndarray:
    """The grid that a profile sweeps around Z: a row for each of its points."""
    angles = np.linspace(0, 2 * np.pi, _SLICES + 1)
    ring = np.stack([np.cos(angles), np.sin(angles), np.zeros_like(angles)], axis=-1).round(12)
    return np.round(radii, 12)[:, None, None] * ring + np.asarray(heights)[:, None, None] * [0.0, 0.0, 1.0]


def _sheet(grid: np.ndarray, normals: np.ndarray | None = None, uvs: np.ndarray | None = None) -> _Sheet:
    """Triangles over a (rows, columns, 3) grid.

    It faces the side from which columns go right and rows go up. Unless told otherwise, it is smooth, and an image
    covers it upright.
    """
    points, (rows, columns) = grid.reshape(-1, 3), grid.shape[:2]
    ids = np.arange(len(points)).reshape(rows, columns)
    a, b, c, d = ids[:-1, :-1], ids[:-1, 1:], ids[1:, 1:], ids[1:, :-1]
    faces = np.stack([a, b, c, a, c, d], axis=-1).reshape(-1, 3)
    faces = faces[face_normals(points, faces).any(axis=1)]  # At a pole, half of them have no area.
    if normals is None:
        normals = point_normals(points, faces)
    if uvs is None:
        uvs = np.stack(np.meshgrid(np.linspace(0, 1, columns), np.linspace(1, 0, rows)), axis=-1)
    return _Sheet(faces, points, normals.reshape(-1, 3), uvs.reshape(-1, 2))


def _joined(sheets: Sequence[_Sheet]) -> Surface:
    faces, points, normals, uvs = zip(*sheets, strict=True)
    starts = np.cumsum([0, *map(len, points[:-1])])
    indices = np.concatenate([each + start for each, start in zip(faces, starts, strict=True)])
    return Surface(*(Corners(np.concatenate(values), indices) for values in (points, normals, uvs)))
