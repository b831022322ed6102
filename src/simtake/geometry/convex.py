"""Shapes that MuJoCo can collide, and the volume and inertia of each."""

from dataclasses import dataclass, field, replace

import numpy as np
from scipy.spatial import ConvexHull

THINNEST = 1e-3
"""Metres. A flat mesh has no convex hull, so it collides as a plate of this thickness."""
_FEW_FACES = 5000
_CELLS = 80


@dataclass(frozen=True)
class Shape:
    """A geom to be.

    Attributes:
        kind: MuJoCo's name for its type.
        frame: Its rigid pose in its body.
        points: A mesh's (N, 3) vertices, or the (rows, columns) heights of a height field.
        faces: A mesh's (F, 3) triangles, counter-clockwise from outside.
    """

    kind: str
    frame: np.ndarray
    size: tuple[float, ...] = ()
    points: np.ndarray = field(default_factory=lambda: np.empty((0, 3)))
    faces: np.ndarray = field(default_factory=lambda: np.empty((0, 3), int))


def hull(points: np.ndarray, frame: np.ndarray) -> Shape:
    """The convex hull of some points."""
    points = thickened(points)
    found = ConvexHull(points)
    used, faces = np.unique(found.simplices, return_inverse=True)
    points, faces = points[used], faces.reshape(-1, 3)
    inward = np.einsum("ij,ij->i", area_normals(points[faces]), found.equations[:, :3]) < 0
    faces[inward] = faces[inward, ::-1]
    return Shape("mesh", frame, points=points, faces=faces)


def coarsened(shape: Shape) -> Shape:
    """A fine mesh with its near vertices merged. A compiled model takes 250 bytes for each triangle that it draws."""
    if len(shape.faces) <= _FEW_FACES:
        return shape
    cells = ((shape.points - shape.points.min(axis=0)) * _CELLS / np.ptp(shape.points, axis=0).max()).astype(int)
    _, merged, counts = np.unique(cells @ (_CELLS + 1) ** np.arange(3), return_inverse=True, return_counts=True)
    points = np.column_stack([np.bincount(merged, column) / counts for column in shape.points.T])
    faces = with_area(points, merged[shape.faces])
    return replace(shape, points=points, faces=faces) if len(faces) else shape


def with_area(points: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """Those of (F, 3) triangles that are more than a line."""
    return faces[np.linalg.norm(area_normals(points[faces]), axis=1) > 1e-14]


def area_normals(triangles: np.ndarray) -> np.ndarray:
    """The normals of (F, 3, 3) triangles, each as long as its triangle's area."""
    return np.cross(triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0]) / 2


def measure(shape: Shape) -> tuple[float, np.ndarray, np.ndarray]:
    """A solid's volume, its centre, and its inertia tensor about that at unit density, in its body's frame."""
    centre = np.zeros(3)
    if shape.kind == "mesh":
        volume, centre, spread = _polyhedron(shape.points[shape.faces])
    else:
        volume, variances = _primitive(shape.kind, np.array(shape.size))
        spread = volume * np.diag(variances)
    turn = shape.frame[:3, :3]
    return volume, centre @ turn + shape.frame[3, :3], turn.T @ (np.trace(spread) * np.eye(3) - spread) @ turn


def _primitive(kind: str, size: np.ndarray) -> tuple[float, np.ndarray]:
    """The volume, and the mean square of each coordinate over it."""
    if kind == "box":
        return 8 * size.prod(), size**2 / 3
    if kind in ("sphere", "ellipsoid"):
        radii = np.resize(size, 3)
        return 4 / 3 * np.pi * radii.prod(), radii**2 / 5
    if kind not in ("cylinder", "capsule"):
        return 0.0, np.zeros(3)
    radius, half = size
    tube, caps = 2 * np.pi * radius**2 * half, 4 / 3 * np.pi * radius**3 * (kind == "capsule")
    across = tube * radius**2 / 4 + caps * radius**2 / 5
    along = tube * half**2 / 3 + caps * (radius**2 / 5 + half**2 + 3 / 4 * half * radius)
    return tube + caps, np.array([across, across, along]) / (tube + caps)


def _polyhedron(triangles: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
    """The volume, centre and second moments, summed over a tetrahedron for each face."""
    apex = triangles.mean(axis=(0, 1))
    corners = triangles - apex
    volumes, sums = np.linalg.det(corners) / 6, corners.sum(axis=1)
    volume = volumes.sum()
    centre = volumes @ sums / (4 * volume)
    moments = np.einsum("t,tki,tkj->ij", volumes, corners, corners) + np.einsum("t,ti,tj->ij", volumes, sums, sums)
    return volume, apex + centre, moments / 20 - volume * np.outer(centre, centre)


def thickened(points: np.ndarray) -> np.ndarray:
    """(N, 3) points, doubled and moved `THINNEST` apart along each direction in which they are flat."""
    axes = np.linalg.eigh(np.cov(points.T, bias=True))[1].T
    for axis in axes[np.ptp(points @ axes.T, axis=0) < THINNEST / 100]:
        points = np.concatenate([points - axis * THINNEST / 2, points + axis * THINNEST / 2])
    return points
