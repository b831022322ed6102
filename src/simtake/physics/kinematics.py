"""Forward kinematics of a model, by MuJoCo."""

import mujoco
import numpy as np

from simtake.geometry.transforms import Poses, matrices_from_axes


def body_poses(
    model: mujoco.MjModel, qposes: np.ndarray, bodies: list[int] | slice, data: mujoco.MjData | None = None
) -> Poses:
    """World positions (T, B, 3) and `wxyz` orientations (T, B, 4) of some bodies, for T rows of `qpos`.

    `data` is scratch space to use, since making one takes longer than a hundred runs of the kinematics.
    """
    data = mujoco.MjData(model) if data is None else data
    ids = bodies if isinstance(bodies, slice) else np.array(bodies, int)
    state, xpos, xquat = data.qpos, data.xpos, data.xquat
    positions, wxyzs = (np.empty((len(qposes), *each[ids].shape)) for each in (xpos, xquat))
    for row, qpos in enumerate(qposes):
        state[:] = qpos
        mujoco.mj_kinematics(model, data)
        positions[row], wxyzs[row] = xpos[ids], xquat[ids]
    return positions, wxyzs


def body_matrix(data: mujoco.MjData, body: int) -> np.ndarray:
    """(4, 4): a body's frame in the world."""
    return matrices_from_axes(data.xpos[body], data.xmat[body].reshape(3, 3).T)
