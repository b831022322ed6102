"""Triangle meshes: the value, how it is written, and the ones that a model holds."""

from dataclasses import dataclass
from typing import NamedTuple

import mujoco
import numpy as np
from pxr import Sdf

from simtake.geometry.mesh import face_normals
from simtake.geometry.transforms import unit
from simtake.physics.to_usd import model_arrays
from simtake.usd import specs
from simtake.usd.specs import Types


class Corners(NamedTuple):
    """A value at each corner of F triangles: `values[indices]`, with `indices` of shape (F, 3)."""

    values: np.ndarray
    indices: np.ndarray

    def expanded(self) -> np.ndarray:
        """The (F, 3, width) values."""
        return self.values[self.indices]


@dataclass(frozen=True)
class IndexedMesh:
    """Triangles, anticlockwise from outside. `uvs` are MuJoCo's: v runs down the image."""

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
