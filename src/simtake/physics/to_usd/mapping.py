"""Texture coordinates for surfaces that have none, which MuJoCo leaves to the graphics card to make up."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from simtake.physics.to_usd import compiled
from simtake.physics.to_usd.surfaces import Corners, Surface
from simtake.physics.versions import mujoco_version

PRIMITIVES_HAVE_UVS = mujoco_version() >= (3, 12)
"""Older versions project flat images onto primitives, and ignore `texrepeat` where there are texture coordinates."""

_CUBE_AXES = np.array(
    [
        [[0, 0, -1], [0, -1, 0], [1, 0, 0]],
        [[0, 0, 1], [0, -1, 0], [-1, 0, 0]],
        [[1, 0, 0], [0, 0, 1], [0, 1, 0]],
        [[1, 0, 0], [0, 0, -1], [0, -1, 0]],
        [[1, 0, 0], [0, -1, 0], [0, 0, 1]],
        [[-1, 0, 0], [0, -1, 0], [0, 0, -1]],
    ],
    np.float64,
)
"""For each side of a cube map, in stored order: the directions of its image's right and down, and of its centre."""

_SEAMS = np.array([[1, 1, 0], [1, -1, 0], [1, 0, 1], [1, 0, -1], [0, 1, 1], [0, 1, -1]], np.float64)
"""Normals of the planes through the cube's centre and edges."""

_MOST_WARP = 0.004
"""How far, as a fraction of a side's image, interpolating along an edge may be from projecting it."""


class Mapping(NamedTuple):
    """How a material's textures lie on a surface.

    Attributes:
        sides: 0 for a flat image; for a cube map, the number of images stacked in it, 1 or 6.
        width: A cube map's width in pixels.
    """

    repeat: tuple[float, float]
    uniform: bool
    sides: int
    width: int


def cube_sides(directions: np.ndarray) -> np.ndarray:
    """The side of a cube map that each direction meets."""
    return np.argmax(directions @ _CUBE_AXES[:, 2].T, axis=-1)


def cube_uvs(directions: np.ndarray, sides: np.ndarray) -> np.ndarray:
    """Where in the image of the given sides, from 0 to 1, directions point."""
    local = np.einsum("...ij,...j->...i", _CUBE_AXES[sides], directions)
    return np.clip(0.5 + 0.5 * local[..., :2] / np.maximum(local[..., 2:], 1e-12), 0, 1)


def repeated(uvs: Corners, repeat: np.ndarray) -> Corners:
    """A surface's own texture coordinates, once a material's `texrepeat` is applied."""
    return Corners(uvs.values * repeat, uvs.indices) if PRIMITIVES_HAVE_UVS else uvs


def projected(surface: Surface, scale: np.ndarray) -> Surface:
    """Cast a flat image down Z. It spans 2 / `scale` metres, and the origin is at its centre."""
    points, faces = surface.points
    return replace(surface, uvs=Corners(points[:, :2] * scale * [0.5, -0.5] - 0.5, faces))


def shrink_wrapped(surface: Surface, scale: np.ndarray, mapping: Mapping) -> Surface:
    """Wrap a cube map around a surface, as seen from the origin once points are multiplied by `scale`.

    Triangles are cut where the cube's sides meet, and quartered where the projection bends too much for straight
    interpolation.
    """
    parts = [surface.points.expanded() * scale] + ([surface.normals.expanded()] if surface.normals else [])
    triangles = np.concatenate(parts, axis=-1, dtype=np.float64)
    for seam in _SEAMS:
        triangles = _cut(triangles, seam)
    for _ in range(4):
        triangles = _refined(triangles)
    sides = cube_sides(triangles[..., :3].mean(axis=1))[:, None]
    margin = 0.5 / mapping.width  # Keeps filtering from reaching into the next side, or around the image.
    uvs = np.clip(cube_uvs(triangles[..., :3], sides), margin, 1 - margin)
    if mapping.sides > 1:
        uvs[..., 1] = (uvs[..., 1] + sides) / mapping.sides
    each = np.arange(3 * len(triangles)).reshape(-1, 3)
    points, faces = np.unique((triangles[..., :3] / scale).reshape(-1, 3).round(9), axis=0, return_inverse=True)
    normals = Corners(compiled.unit(triangles[..., 3:]).reshape(-1, 3), each) if surface.normals else None
    return Surface(Corners(points, faces.reshape(-1, 3)), normals, Corners(uvs.reshape(-1, 2), each))


def _cut(triangles: np.ndarray, normal: np.ndarray) -> np.ndarray:
    """Split the (F, 3, values) triangles that cross a plane through the origin."""
    heights = triangles[..., :3] @ normal
    heights[np.abs(heights) < 1e-7 * np.abs(triangles[..., :3]).max()] = 0
    crossing = (heights.min(axis=1) < 0) & (heights.max(axis=1) > 0)
    heights = heights[crossing]
    alone = np.where((heights > 0).sum(axis=1) == 1, heights.argmax(axis=1), heights.argmin(axis=1))
    order = (alone[:, None] + np.arange(3)) % 3
    a, b, c = np.take_along_axis(triangles[crossing], order[..., None], axis=1).swapaxes(0, 1)
    above_a, above_b, above_c = np.take_along_axis(heights, order, axis=1).T[..., None]
    ab, ac = a + (b - a) * above_a / (above_a - above_b), a + (c - a) * above_a / (above_a - above_c)
    tips, lefts, rights = (np.stack(corners, axis=1) for corners in ((a, ab, ac), (ab, b, c), (ab, c, ac)))
    return np.concatenate([triangles[~crossing], tips, lefts[above_b[:, 0] != 0], rights[above_c[:, 0] != 0]])


def _refined(triangles: np.ndarray) -> np.ndarray:
    """Quarter the triangles along whose edges the image would slide."""
    middles = (triangles + np.roll(triangles, -1, axis=1)) / 2
    sides = cube_sides(triangles[..., :3].mean(axis=1))[:, None]
    uvs = cube_uvs(triangles[..., :3], sides)
    warp = np.abs(cube_uvs(middles[..., :3], sides) - (uvs + np.roll(uvs, -1, axis=1)) / 2).max(axis=(1, 2))
    warped = warp > _MOST_WARP
    tips = np.stack([triangles[warped], middles[warped], np.roll(middles[warped], 1, axis=1)], axis=2)
    return np.concatenate([triangles[~warped], middles[warped], tips.reshape(-1, *triangles.shape[1:])])
