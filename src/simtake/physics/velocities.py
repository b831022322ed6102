"""How fast bodies move."""

import mujoco
import numpy as np


def body_velocities(model: mujoco.MjModel, data: mujoco.MjData, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(N, 3) velocities of the bodies' origins and (N, 3) angular ones, in the world frame.

    `data` is a scratch copy whose kinematics are up to date.
    """
    mujoco.mj_comPos(model, data)
    mujoco.mj_comVel(model, data)
    spatial = data.cvel.take(ids, axis=0)  # About the centre of mass of each body's tree.
    arms = data.xpos.take(ids, axis=0) - data.subtree_com.take(model.body_rootid[ids], axis=0)
    return spatial[:, 3:] + np.cross(spatial[:, :3], arms), spatial[:, :3]
