"""Points on collision shapes."""

import itertools
from collections.abc import Sequence

import mujoco
import numpy as np

CORNERS = np.array(list(itertools.product((-1.0, 1.0), repeat=3)))


def collision_geoms(model: mujoco.MjModel, bodies: Sequence[int]) -> list[int]:
    """The shapes of some bodies that can touch others."""
    can_touch = model.geom_contype | model.geom_conaffinity > 0
    return np.flatnonzero(np.isin(model.geom_bodyid, bodies) & can_touch).tolist()


def surface_points(model: mujoco.MjModel, data: mujoco.MjData, geom: int) -> np.ndarray:
    """(N, 3) in the world: a mesh's vertices, or the corners of the box round any other shape."""
    local = model.geom_aabb[geom, :3] + CORNERS * model.geom_aabb[geom, 3:]
    if model.geom_type[geom] == int(mujoco.mjtGeom.mjGEOM_MESH):
        mesh = model.geom_dataid[geom]
        local = model.mesh_vert[model.mesh_vertadr[mesh] :][: model.mesh_vertnum[mesh]]
    return data.geom_xpos[geom] + local @ data.geom_xmat[geom].reshape(3, 3).T
