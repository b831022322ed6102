"""Triangles and normals for polygons with any number of corners."""

import numpy as np


def triangulated(points: np.ndarray, counts: np.ndarray, indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(T, 3) triangles as numbers of corners, which are places in `indices`, and the (T,) face of each."""
    starts, spans = np.cumsum(counts) - counts, np.maximum(counts - 2, 0)
    faces = np.repeat(np.arange(len(counts)), spans)
    firsts = np.cumsum(spans) - spans
    second = starts[faces] + np.arange(len(faces)) - firsts[faces] + 1
    triangles = np.column_stack([starts[faces], second, second + 1])
    if counts.max(initial=0) > 3:
        areas = _areas(points, indices[triangles])
        normals = _sums(faces, areas, len(counts))
        agreement = np.einsum("ij,ij->i", areas, normals[faces])
        # A fan covers its polygon exactly unless one of its triangles faces the other way.
        for face in np.unique(faces[agreement < -1e-6 * (normals[faces] ** 2).sum(axis=1)]):
            outline = points[indices[starts[face] :][: counts[face]]]
            triangles[firsts[face] :][: spans[face]] = starts[face] + _ears(outline, normals[face])
    return triangles, faces


def point_normals(points: np.ndarray, triangles: np.ndarray) -> np.ndarray:
    """For each point, the mean normal of the triangles at it, weighted by area."""
    sums = _sums(triangles.ravel(), np.repeat(_areas(points, triangles), 3, axis=0), len(points))
    return unit(sums)


def unit(vectors: np.ndarray) -> np.ndarray:
    """Unit vectors, with +Z for those that have no direction: a zero normal would shade as black."""
    lengths = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return np.where(lengths > 1e-30, vectors / np.maximum(lengths, 1e-30), [0.0, 0.0, 1.0])


def _areas(points: np.ndarray, triangles: np.ndarray) -> np.ndarray:
    a, b, c = points[triangles.T].astype(np.float64)
    return np.cross(b - a, c - a)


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
