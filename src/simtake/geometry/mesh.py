"""Triangle meshes, the triangulation of polygons, and normals.

Polygons are given as in USD: `counts` has the number of corners of each, and `indices` the point at each corner.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from simtake.geometry.transforms import unit

if TYPE_CHECKING:
    from PIL import Image

_CREASE = np.cos(np.radians(30))
_MOST_AT_A_POINT = 96
_LEAST_AREA = 1e-14


@dataclass(frozen=True, eq=False)
class Mesh:
    """Triangles of one material.

    Attributes:
        vertices: (N, 3).
        faces: (F, 3), counter-clockwise from outside.
        normals: (N, 3).
        uvs: (N, 2), with the origin at the lower left of `image`.
    """

    vertices: np.ndarray
    faces: np.ndarray
    normals: np.ndarray | None = None
    uvs: np.ndarray | None = None
    rgba: np.ndarray | None = None
    image: "Image.Image | None" = None

    @classmethod
    def concatenate(cls, meshes: Sequence["Mesh"]) -> "Mesh":
        """The triangles of several meshes as one mesh, without normals or material."""
        starts = np.cumsum([0, *(len(mesh.vertices) for mesh in meshes[:-1])])
        faces = [mesh.faces + start for mesh, start in zip(meshes, starts, strict=True)]
        return cls(np.concatenate([mesh.vertices for mesh in meshes]), np.concatenate(faces))

    @property
    def triangles(self) -> np.ndarray:
        """(F, 3, 3) the corners of each face."""
        return self.vertices[self.faces]

    def areas(self) -> np.ndarray:
        """(F,) the area of each face."""
        return np.linalg.norm(face_normals(self.vertices, self.faces), axis=1) / 2

    def without_degenerate_faces(self, least_area: float = _LEAST_AREA) -> "Mesh":
        """The mesh without the faces that are only a line or a point."""
        return replace(self, faces=self.faces[self.areas() > least_area])

    def transformed(self, linear: np.ndarray, offset: np.ndarray | float = 0.0) -> "Mesh":
        """The mesh with each vertex at `vertex @ linear + offset`. Faces still point outwards after a mirror."""
        normals = None if self.normals is None else unit(self.normals @ np.linalg.pinv(linear.T))
        faces = self.faces[:, ::-1] if np.linalg.det(linear) < 0 else self.faces
        return replace(self, vertices=self.vertices @ linear + offset, faces=faces, normals=normals)

    def moments(self) -> tuple[float, np.ndarray, np.ndarray]:
        """The volume, the centroid, and the (3, 3) second moments about the centroid, of a closed mesh."""
        apex = self.triangles.mean(axis=(0, 1))  # Each face makes a tetrahedron with this point.
        corners = self.triangles - apex
        volumes, sums = np.linalg.det(corners) / 6, corners.sum(axis=1)
        volume = volumes.sum()
        centre = volumes @ sums / (4 * volume)
        second = np.einsum("t,tki,tkj->ij", volumes, corners, corners) + np.einsum("t,ti,tj->ij", volumes, sums, sums)
        return volume, apex + centre, second / 20 - volume * np.outer(centre, centre)


def face_normals(points: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """(F, 3) normals, each as long as twice its triangle's area."""
    first = points[faces[:, 0]]
    return np.cross(points[faces[:, 1]] - first, points[faces[:, 2]] - first)


def point_normals(points: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """(N, 3) the unit mean of the triangles' normals at each point, weighted by area. Zero where no triangle is."""
    return unit(_sums(faces.ravel(), np.repeat(face_normals(points, faces), 3, axis=0), len(points)))


def shading_normals(vectors: np.ndarray) -> np.ndarray:
    """Unit vectors, with +Z in place of each zero vector, which would shade as black."""
    lengths = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return np.where(lengths > 1e-30, vectors / np.maximum(lengths, 1e-30), [0.0, 0.0, 1.0])


def quad_polygons(quads: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The vertex counts and indices of (F, 4) quads. A quad that repeats a point, as at a pole, is a triangle."""
    distinct = quads != np.roll(quads, 1, axis=1)
    return distinct.sum(axis=1), quads[distinct]


def is_consistent(points: np.ndarray, counts: np.ndarray, indices: np.ndarray) -> bool:
    """Whether the faces and the points of a mesh fit each other."""
    fits = counts.sum() == len(indices) and counts.min(initial=1) > 0
    return bool(fits and indices.min(initial=0) >= 0 and indices.max(initial=-1) < len(points))


def creased_normals(points: np.ndarray, counts: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """For each corner, the mean normal of those faces at its point that lie nearly flat with its own."""
    starts = np.cumsum(counts) - counts
    following = np.arange(1, len(indices) + 1)
    following[starts + counts - 1] = starts
    faces = np.add.reduceat(np.cross(points[indices], points[indices[following]]), starts)
    # Not `unit`, which rounds differently: where these normals cancel, that would flip the signs of exported zeros.
    faces = faces / np.maximum(np.linalg.norm(faces, axis=-1, keepdims=True), 1e-300)
    places = np.unique(points, axis=0, return_inverse=True)[1].reshape(-1)[indices]
    order = np.argsort(places, kind="stable")
    places, own = places[order], np.repeat(faces, counts, axis=0)[order]
    sums, first = own.copy(), np.arange(len(own))
    for step in range(1, _MOST_AT_A_POINT):  # Sorted by point, the corners that meet there are neighbours.
        first = first[first + step < len(own)]
        first = first[places[first] == places[first + step]]
        smooth = first[np.einsum("ij,ij->i", own[first], own[first + step]) > _CREASE]
        sums[smooth] += own[smooth + step]
        sums[smooth + step] += own[smooth]
    return unit(sums)[np.argsort(order)]


def triangulate(points: np.ndarray, counts: np.ndarray, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(T, 3) triangles whose corners are positions in `indices`, and the (T,) polygon of each."""
    starts, spans = np.cumsum(counts) - counts, np.maximum(counts - 2, 0)
    faces = np.repeat(np.arange(len(counts)), spans)
    firsts = np.cumsum(spans) - spans
    second = starts[faces] + np.arange(len(faces)) - firsts[faces] + 1
    triangles = np.column_stack([starts[faces], second, second + 1])
    if counts.max(initial=0) > 3:
        areas = face_normals(points.astype(np.float64), indices[triangles])
        normals = _sums(faces, areas, len(counts))
        agreement = np.einsum("ij,ij->i", areas, normals[faces])
        # A fan covers its polygon exactly unless one of its triangles faces the other way.
        for face in np.unique(faces[agreement < -1e-6 * (normals[faces] ** 2).sum(axis=1)]):
            outline = points[indices[starts[face] :][: counts[face]]]
            triangles[firsts[face] :][: spans[face]] = starts[face] + _ears(outline, normals[face])
    return triangles, faces


def _sums(owners: np.ndarray, vectors: np.ndarray, count: int) -> np.ndarray:
    return np.column_stack([np.bincount(owners, axis, count) for axis in vectors.T])


def _ears(outline: np.ndarray, normal: np.ndarray) -> np.ndarray:
    """Triangles of a concave polygon, found by cutting off corners that hold no other corner."""
    axis = int(np.argmax(np.abs(normal)))
    flat = outline[:, (axis + 1) % 3] + 1j * np.sign(normal[axis]) * outline[:, (axis + 2) % 3].astype(np.float64)
    left, triangles = list(range(len(flat))), []

    def side(start: int, end: int, others: np.ndarray) -> np.ndarray:
        return (np.conj(flat[end] - flat[start]) * (others - flat[start])).imag

    def is_ear(place: int) -> bool:
        a, b, c = left[place - 2], left[place - 1], left[place]
        others = flat[left]
        others = others[(others != flat[a]) & (others != flat[b]) & (others != flat[c])]
        inside = (side(a, b, others) >= 0) & (side(b, c, others) >= 0) & (side(c, a, others) >= 0)
        return bool(side(a, b, flat[c]) > 0 and not inside.any())

    while len(left) > 2:
        place = next(filter(is_ear, range(len(left))), 0)
        triangles.append((left[place - 2], left[place - 1], left[place]))
        del left[place - 1]
    return np.array(triangles)
