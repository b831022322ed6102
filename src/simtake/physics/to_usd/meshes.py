"""Textured triangle meshes of a model's mesh assets, primitives and height fields, and how they are written.

The primitives have the texture coordinates that MuJoCo gives them from version 3.12 on.
"""

from collections.abc import Sequence
from typing import NamedTuple

import mujoco
import numpy as np
from pxr import Sdf

from simtake.geometry.mesh import face_normals, point_normals
from simtake.geometry.primitives import circle
from simtake.geometry.transforms import unit
from simtake.physics.to_usd import model_arrays
from simtake.usd import specs
from simtake.usd.specs import Types

_RING = circle(48, closed=True).round(12)
_STACKS = 12  # From a pole to the equator.
_ENDS = np.array([-1.0, 1.0])


class Corners(NamedTuple):
    """A value at each corner of F triangles: `values[indices]`, with `indices` of shape (F, 3)."""

    values: np.ndarray
    indices: np.ndarray

    def expanded(self) -> np.ndarray:
        """The (F, 3, width) values."""
        return self.values[self.indices]


class IndexedMesh(NamedTuple):
    """Triangles, counter-clockwise from outside, whose points, normals and `uvs` each have their own indices.

    The `uvs` are MuJoCo's: v runs down the image.
    """

    points: Corners
    normals: Corners | None = None
    uvs: Corners | None = None


def write_surface(prim: Sdf.PrimSpec, surface: IndexedMesh) -> None:
    """Author the geometry of a Mesh prim."""
    points, faces = surface.points
    specs.attribute(prim, "points", Types.Point3fArray, specs.vectors(points))
    specs.attribute(prim, "extent", Types.Float3Array, specs.vectors(extent(points)))
    specs.attribute(prim, "faceVertexCounts", Types.IntArray, specs.integers(np.full(len(faces), 3)))
    specs.attribute(prim, "faceVertexIndices", Types.IntArray, specs.integers(faces))
    specs.uniform(prim, "subdivisionScheme", Types.Token, "none")
    if surface.normals:
        per_point = _follows(surface.normals, surface.points)
        normals = surface.normals.values if per_point else surface.normals.expanded().reshape(-1, 3)
        spec = specs.attribute(prim, "normals", Types.Normal3fArray, specs.vectors(normals))
        spec.SetInfo("interpolation", "vertex" if per_point else "faceVarying")
    if surface.uvs:
        per_point = _follows(surface.uvs, surface.points)
        sts = surface.uvs.values * [1, -1] + [0, 1]
        spec = specs.attribute(prim, "primvars:st", Types.TexCoord2fArray, specs.vectors(sts))
        spec.SetInfo("interpolation", "vertex" if per_point else "faceVarying")
        if not per_point:
            specs.attribute(prim, "primvars:st:indices", Types.IntArray, specs.integers(surface.uvs.indices))


def _follows(corners: Corners, points: Corners) -> bool:
    return len(corners.values) == len(points.values) and np.array_equal(corners.indices, points.indices)


def extent(points: np.ndarray) -> np.ndarray:
    """The (2, 3) lowest and highest corner around points."""
    columns = np.ascontiguousarray(points.T)  # Reducing along the long axis is several times faster.
    return np.array([columns.min(axis=1), columns.max(axis=1)])


def mesh_surface(model: mujoco.MjModel, mesh: int) -> IndexedMesh:
    """A mesh asset, in the frame of the geoms that use it."""
    faces = slice(model.mesh_faceadr[mesh], model.mesh_faceadr[mesh] + model.mesh_facenum[mesh])
    points = model_arrays.rows(model.mesh_vert, model.mesh_vertadr[mesh], model.mesh_vertnum[mesh], 3)
    normals = model_arrays.rows(model.mesh_normal, model.mesh_normaladr[mesh], model.mesh_normalnum[mesh], 3)
    uvs = None
    if model.mesh_texcoordadr[mesh] >= 0:
        values = model_arrays.rows(model.mesh_texcoord, model.mesh_texcoordadr[mesh], model.mesh_texcoordnum[mesh], 2)
        uvs = Corners(values, model.mesh_facetexcoord[faces])
    return IndexedMesh(Corners(points, model.mesh_face[faces]), Corners(normals, model.mesh_facenormal[faces]), uvs)


def sharpen_edges(surface: IndexedMesh) -> IndexedMesh:
    """Where a corner's normal leans far from its triangle's, use the triangle's, as MuJoCo does when it draws.

    The compiler gives a mesh without normals one for each point, which alone would round off every edge.
    """
    if surface.normals is None:
        return surface
    normals, indices = surface.normals
    flat = unit(face_normals(*surface.points))
    leaning = (np.einsum("fci,fi->fc", normals[indices], flat) < 0.8) & flat.any(axis=1, keepdims=True)
    indices = np.where(leaning, len(normals) + np.arange(len(flat))[:, None], indices)
    values = np.concatenate([normals, flat]) if leaning.any() else normals
    return IndexedMesh(surface.points, Corners(values, indices), surface.uvs)


def plane(half_x: float, half_y: float) -> IndexedMesh:
    """A rectangle that faces +Z."""
    return _sheet(_lattice(half_x * _ENDS, half_y * _ENDS, np.zeros((2, 2))))


def box(halves: np.ndarray) -> IndexedMesh:
    """A box with these half-lengths."""
    top = _lattice(_ENDS, _ENDS, np.ones((2, 2)))
    sheets = []
    for axis in range(3):
        for side in (np.roll(each, axis + 1, axis=-1) for each in (top, top * [1, -1, -1])):
            sheets.append(_sheet(side * halves, uvs=0.5 + np.delete(side, axis, axis=-1) * [0.5, -0.5]))
    return _joined(sheets)


def ellipsoid(radii: np.ndarray) -> IndexedMesh:
    """An ellipsoid with these radii."""
    latitudes = np.linspace(-np.pi / 2, np.pi / 2, 2 * _STACKS + 1)
    ball = _revolved(np.cos(latitudes), np.sin(latitudes))
    return _sheet(ball * radii, unit(ball / radii))


def capsule(radius: float, half_length: float) -> IndexedMesh:
    """A capsule along Z."""
    sheets = [_tube(radius, half_length)]
    for lowest, centre in ((-np.pi / 2, -half_length), (0, half_length)):
        latitudes = lowest + np.linspace(0, np.pi / 2, _STACKS + 1)
        dome = _revolved(np.cos(latitudes), np.sin(latitudes))
        sheets.append(_sheet(dome * radius + [0, 0, centre], dome))
    return _joined(sheets)


def cylinder(radius: float, half_length: float) -> IndexedMesh:
    """A cylinder along Z."""
    ends = [_revolved([0, radius], [-half_length] * 2), _revolved([radius, 0], [half_length] * 2)]
    normals = [_revolved([0, 0], [side, side]) for side in _ENDS]
    caps = [_sheet(end, up, 0.5 + end[..., :2] / (2 * radius)) for end, up in zip(ends, normals, strict=True)]
    return _joined([_tube(radius, half_length), *caps])


def height_field(model: mujoco.MjModel, field: int) -> IndexedMesh:
    """A height field, with the walls and the bottom of the slab that it stands on.

    It has no texture coordinates, and no normals, since MuJoCo shades each of its triangles flat.
    """
    half_x, half_y, height, depth = model.hfield_size[field]
    rows, columns = int(model.hfield_nrow[field]), int(model.hfield_ncol[field])
    heights = model.hfield_data[model.hfield_adr[field] :][: rows * columns].reshape(rows, columns)
    top = _lattice(np.linspace(-half_x, half_x, columns), np.linspace(-half_y, half_y, rows), height * heights)
    rims = [top[0], top[:, -1], top[-1, ::-1], top[::-1, 0]]
    walls = [np.stack([rim * [1, 1, 0] - [0, 0, depth], rim]) for rim in rims]
    bottom = _lattice(half_x * _ENDS, -half_y * _ENDS, np.full((2, 2), -depth))
    slab = _joined([_sheet(grid) for grid in (top, *walls, bottom)])
    return IndexedMesh(slab.points)


def _tube(radius: float, half_length: float) -> IndexedMesh:
    return _sheet(_revolved([radius, radius], half_length * _ENDS), _revolved([1, 1], [0, 0]))


def _lattice(xs: np.ndarray, ys: np.ndarray, heights: np.ndarray) -> np.ndarray:
    return np.stack([*np.meshgrid(xs, ys), heights], axis=-1)


def _revolved(radii: Sequence[float] | np.ndarray, heights: Sequence[float] | np.ndarray) -> np.ndarray:
    """The grid that a profile sweeps around Z: a row for each of its points."""
    return np.round(radii, 12)[:, None, None] * _RING + np.asarray(heights)[:, None, None] * [0.0, 0.0, 1.0]


def _sheet(grid: np.ndarray, normals: np.ndarray | None = None, uvs: np.ndarray | None = None) -> IndexedMesh:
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
    return IndexedMesh(*(Corners(values.reshape(len(points), -1), faces) for values in (points, normals, uvs)))


def _joined(sheets: Sequence[IndexedMesh]) -> IndexedMesh:
    """Meshes that `_sheet` made, as one."""
    starts = np.cumsum([0, *(len(sheet.points.values) for sheet in sheets[:-1])])
    indices = np.concatenate([sheet.points.indices + start for sheet, start in zip(sheets, starts, strict=True)])
    columns = zip(*sheets, strict=True)
    return IndexedMesh(*(Corners(np.concatenate([each.values for each in column]), indices) for column in columns))
