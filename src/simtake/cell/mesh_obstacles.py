"""Mesh obstacles: reading them, and cutting them into the convex pieces that MuJoCo can collide."""

from typing import Any

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from simtake.cell.parts import ObstacleShape
from simtake.core.checks import numbers
from simtake.core.errors import InputError
from simtake.core.files import PathLike, existing
from simtake.geometry.convex import THINNEST, area_normals, hull

MOST_PIECES = 512
"""A concave mesh of more triangles collides as the hulls of this many patches, which err towards colliding."""


def mesh_shape(name: str, source: PathLike | tuple[Any, Any], scale: np.ndarray) -> ObstacleShape:
    """The shape in a file, or of a pair of vertices and faces."""
    if isinstance(source, tuple | list):
        if len(source) != 2:
            raise InputError(f"Mesh {name!r} needs a file, or a pair of vertices and faces.")
        vertices, faces = numbers(source[0], "vertices"), numbers(source[1], "faces")
    else:
        from simtake.physics.urdf.meshes import read_mesh  # trimesh takes a second to import.

        parts = read_mesh(existing(source)).parts
        starts = np.cumsum([0, *(len(part.vertices) for part in parts[:-1])])
        vertices = np.concatenate([part.vertices for part in parts])
        faces = np.concatenate([part.faces + start for part, start in zip(parts, starts, strict=True)])
    if vertices.shape[1:] != (3,) or not np.isfinite(vertices).all():
        raise InputError(f"Mesh {name!r} needs finite vertices of shape (N, 3), not {vertices.shape}.")
    if faces.shape[1:] != (3,) or faces.dtype.kind not in "iu" or ((faces < 0) | (faces >= len(vertices))).any():
        raise InputError(f"Mesh {name!r} needs faces of shape (F, 3) that index its {len(vertices)} vertices.")
    vertices = vertices * scale
    faces = faces[np.linalg.norm(area_normals(vertices[faces]), axis=1) > 1e-14]
    if not len(faces):
        raise InputError(f"Mesh {name!r} has no triangle with any area.")
    return ObstacleShape("mesh", vertices=vertices, faces=faces)


def convex_pieces(shape: ObstacleShape) -> list[np.ndarray]:
    """The points of each piece. A connected part that is convex is one; any other is a shell behind its triangles."""
    assert shape.vertices is not None and shape.faces is not None
    points, merged = np.unique(shape.vertices, axis=0, return_inverse=True)
    faces = merged.ravel()[shape.faces]
    edges = coo_array((np.ones(faces.size), (faces.ravel(), np.roll(faces, 1, 1).ravel())), (len(points),) * 2)
    labels = connected_components(edges, directed=False)[1][faces[:, 0]]
    pieces, concave = [], []
    for label in np.unique(labels):
        triangles = points[faces[labels == label]]
        whole = hull(triangles.reshape(-1, 3), np.eye(4))
        if np.allclose(_measures(triangles), _measures(whole.points[whole.faces]), rtol=2e-3, atol=0):
            pieces.append(whole.points)
        else:
            concave.append(triangles)
    for patch in _patches(np.concatenate(concave), MOST_PIECES) if concave else ():
        normals = area_normals(patch)
        behind = patch - THINNEST * (normals / np.linalg.norm(normals, axis=1, keepdims=True))[:, None]
        pieces.append(hull(np.concatenate([patch, behind]).reshape(-1, 3), np.eye(4)).points)
    return pieces


def _measures(triangles: np.ndarray) -> tuple[float, float]:
    """The area, and six times the volume."""
    area = np.linalg.norm(area_normals(triangles), axis=1).sum()
    return area, abs(np.linalg.det(triangles - triangles.mean(axis=(0, 1))).sum())


def _patches(triangles: np.ndarray, count: int) -> list[np.ndarray]:
    """At most `count` groups of neighbouring triangles."""
    if count == 1 or len(triangles) == 1:
        return [triangles]
    centres = triangles.mean(axis=1)
    halves = np.array_split(triangles[centres[:, np.ptp(centres, axis=0).argmax()].argsort(kind="stable")], 2)
    return [patch for half in halves for patch in _patches(half, count // 2)]
