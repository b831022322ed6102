"""An object's collision shapes as a cloud of points."""

from collections.abc import Sequence

import mujoco
import numpy as np
from scipy.spatial import ConvexHull

from simtake.physics.arms.surfaces import surface_points

_POINTS = 4000
_DIRECTIONS = 200
_GEOM = mujoco.mjtGeom


def outline(model: mujoco.MjModel, data: mujoco.MjData, geoms: Sequence[int]) -> np.ndarray:
    """(N, 3) points in the world whose hull is that of some shapes."""
    return np.concatenate([_corners(model, data, geom) for geom in geoms])


def cloud(model: mujoco.MjModel, data: mujoco.MjData, geoms: Sequence[int]) -> np.ndarray:
    """(N, 3) points in the world, spread evenly over each shape's hull. They are the same on every call."""
    hulls = [ConvexHull(_corners(model, data, geom), qhull_options="QJ") for geom in geoms]
    triangles = np.concatenate([hull.points[hull.simplices] for hull in hulls])
    areas = np.linalg.norm(np.cross(triangles[:, 1] - triangles[:, 0], triangles[:, 2] - triangles[:, 0]), axis=1)
    random = np.random.default_rng(0)
    chosen = triangles[random.choice(len(areas), _POINTS, p=areas / areas.sum())]
    return (chosen * random.dirichlet(np.ones(3), _POINTS)[..., None]).sum(axis=1)


def _corners(model: mujoco.MjModel, data: mujoco.MjData, geom: int) -> np.ndarray:
    size, rays = model.geom_size[geom], _rays()
    ends = np.sign(rays[:, 2:]) * [0, 0, size[1]]
    match _GEOM(model.geom_type[geom]):
        case _GEOM.mjGEOM_SPHERE:
            local = size[0] * rays
        case _GEOM.mjGEOM_ELLIPSOID:
            local = size * rays
        case _GEOM.mjGEOM_CAPSULE:
            local = size[0] * rays + ends
        case _GEOM.mjGEOM_CYLINDER:
            local = size[0] * rays * [1, 1, 0] / np.linalg.norm(rays[:, :2], axis=1, keepdims=True) + ends
        case _:
            return surface_points(model, data, geom)
    return data.geom_xpos[geom] + local @ data.geom_xmat[geom].reshape(3, 3).T


def _rays() -> np.ndarray:
    """Unit vectors on a Fibonacci spiral."""
    steps = np.arange(_DIRECTIONS) + 0.5
    z, angle = 1 - 2 * steps / _DIRECTIONS, steps * np.pi * (3 - 5**0.5)
    return np.column_stack([np.sqrt(1 - z * z) * np.cos(angle), np.sqrt(1 - z * z) * np.sin(angle), z])
