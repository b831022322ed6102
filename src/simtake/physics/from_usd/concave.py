"""Mesh colliders. MuJoCo collides only convex shapes and height fields, so any other mesh is cut into those."""

import numpy as np
from pxr import Usd
from scipy.interpolate import LinearNDInterpolator

from simtake.core.poses import IDENTITY_WXYZ, dot, matrices
from simtake.physics.decomposition import convex_parts
from simtake.physics.from_usd.solids import Shape, area_normals, hull
from simtake.physics.from_usd.source import Source
from simtake.physics.importing import THINNEST

MOST_PRISMS = 2000
"""A fixed mesh of up to this many triangles collides as a prism behind each."""

_DEPTH = 0.1
_GROUND_DEPTH = 0.5
_MOST_HEIGHTS = 1024
_CUT = ("convexDecomposition", "sdf", "sphereFill")
_TRIANGLES = ("none", "meshSimplification")


def approximate(source: Source, prim: Usd.Prim, mesh: Shape) -> list[Shape]:
    """The shapes that a mesh collides as. `prim` has the collider's settings."""
    wanted = source.get(prim, "physics:approximation", "none")
    low, high = mesh.points.min(axis=0), mesh.points.max(axis=0)
    middle = matrices((low + high) / 2, IDENTITY_WXYZ) @ mesh.frame
    if wanted == "boundingCube":
        return [Shape("box", middle, tuple(np.maximum(high - low, THINNEST) / 2))]
    if wanted == "boundingSphere":
        radius = np.linalg.norm(mesh.points - (low + high) / 2, axis=1).max()
        return [Shape("sphere", middle, (max(radius, THINNEST),))]

    whole, body = hull(mesh.points, mesh.frame), source.owner(prim)
    if wanted not in ("convexHull", *_CUT, *_TRIANGLES):
        source.lose("these colliders have an unknown approximation, so each is its convex hull", prim)
    if wanted not in (*_CUT, *_TRIANGLES) or not len(mesh.faces) or _fills(mesh, whole):
        return [whole]
    if wanted in _TRIANGLES and source.is_dynamic(body):
        source.lose("a moving triangle mesh collides as its convex hull; ask for convexDecomposition to keep it", prim)
        return [whole]
    if wanted in _TRIANGLES and (pieces := _surface(source, prim, mesh, whole)):
        return pieces
    try:
        parts = convex_parts(mesh.points, mesh.faces)
    except ImportError:
        source.lose('these collide as their convex hulls until CoACD is there (pip install ".[concave]")', prim)
        return [whole]
    if wanted != "convexDecomposition":
        source.lose("these meshes collide as a convex decomposition, which is less exact than they ask", prim)
    return [hull(points, mesh.frame) for points in parts] or [whole]


def _area(mesh: Shape) -> float:
    return float(np.linalg.norm(area_normals(mesh.points[mesh.faces]), axis=1).sum())


def _fills(mesh: Shape, whole: Shape) -> bool:
    """Whether a mesh is its own convex hull."""
    centre = whole.points.mean(axis=0)
    own, full = (abs(np.linalg.det(each.points[each.faces] - centre).sum()) for each in (mesh, whole))
    return bool(np.isclose(own, full, rtol=2e-3, atol=0) and np.isclose(_area(mesh), _area(whole), rtol=2e-3, atol=0))


def _surface(source: Source, prim: Usd.Prim, mesh: Shape, whole: Shape) -> list[Shape]:
    """Solid pieces right behind the triangles of a mesh that physics does not move. None if there are too many."""
    points = mesh.points @ mesh.frame[:3, :3] + mesh.frame[3, :3]
    triangles = points[mesh.faces]
    normals = area_normals(triangles)
    normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    in_world = source.owner(prim) is None
    if in_world and normals[:, 2].max() < 1e-4 < -normals[:, 2].min():  # Ground that was wound the wrong way.
        normals = -normals
    is_ground = in_world and normals[:, 2].min() > -1e-4 and normals[:, 2].max() > 0.5
    is_flat = np.allclose(normals, normals[0], atol=1e-5)
    if is_flat and _area(mesh) * 2 > _area(whole) * 0.99:
        behind = [0, 0, _GROUND_DEPTH] if is_ground else normals[0] * _DEPTH
        return [hull(np.concatenate([points, points - behind]), np.eye(4))]
    if len(triangles) > MOST_PRISMS:
        if is_ground:
            source.lose("these large meshes collide as height fields, which have no holes or upright walls", prim)
        return [_height_field(points)] if is_ground else []
    behind = normals * _depths(triangles, normals)[:, None]
    behind[is_ground & (normals[:, 2] > 0.1)] = [0, 0, _GROUND_DEPTH]
    prisms = np.concatenate([triangles, triangles - behind[:, None]], axis=1)
    return [hull(prism - prism.mean(axis=0), matrices(prism.mean(axis=0), IDENTITY_WXYZ)) for prism in prisms]


def _depths(triangles: np.ndarray, normals: np.ndarray) -> np.ndarray:
    """How far each triangle can be pushed back before it would come out on the other side of the mesh."""
    depths = np.full(len(triangles), _DEPTH)
    sides = np.cross(normals[:, None], np.roll(triangles, -1, axis=1) - triangles)
    for index, (centre, normal) in enumerate(zip(triangles.mean(axis=1), normals, strict=True)):
        facing = np.flatnonzero(normals @ normal < -1e-6)
        distances = dot(centre - triangles[facing, 0], normals[facing]) / (normals[facing] @ normal)
        hits = centre - distances[:, None] * normal
        inside = (dot(hits[:, None] - triangles[facing], sides[facing]) >= -1e-12).all(axis=1)
        depths[index] = distances[inside & (distances > -1e-9)].min(initial=_DEPTH)
    return np.maximum(depths, THINNEST)


def _height_field(points: np.ndarray) -> Shape:
    """A grid of heights, which is the mesh's own grid if it has one."""
    low, high = points.min(axis=0), points.max(axis=0)
    counts = np.array([len(np.unique(column.round(5))) for column in points.T[:2]])
    if counts.prod() > len(points):
        counts[:] = 3 * np.sqrt(len(points))
    xs, ys = (np.linspace(low[axis], high[axis], min(counts[axis], _MOST_HEIGHTS)) for axis in (0, 1))
    heights = LinearNDInterpolator(points[:, :2], points[:, 2], fill_value=low[2])(*np.meshgrid(xs, ys))
    centre = np.array([*(low + high)[:2] / 2, heights.min()])
    size = (*(high - low)[:2] / 2, max(np.ptp(heights), 1e-6), _GROUND_DEPTH)
    return Shape("hfield", matrices(centre, IDENTITY_WXYZ), size, heights)
