"""The poses and velocities of a model's bodies, by MuJoCo's forward kinematics."""

import io
from collections.abc import Sequence
from typing import Any

import mujoco
import numpy as np

from simtake.geometry.transforms import Poses, matrices_from_axes

FREE, BALL, SLIDE, HINGE = (
    int(getattr(mujoco.mjtJoint, f"mjJNT_{name}")) for name in ("FREE", "BALL", "SLIDE", "HINGE")
)
"""The joint types, as `model.jnt_type` holds them."""


def run_kinematics(model: mujoco.MjModel, data: mujoco.MjData, *, optics: bool, velocities: bool = False) -> None:
    """Bring bodies and flexes up to date with `qpos` and mocap.

    Args:
        optics: Cameras and lights too.
        velocities: `cvel` too, from `qvel`.
    """
    mujoco.mj_kinematics(model, data)
    if optics or velocities or model.nflex:
        mujoco.mj_comPos(model, data)
    if velocities:
        mujoco.mj_comVel(model, data)
    if optics:
        mujoco.mj_camlight(model, data)
    if model.nflex:
        mujoco.mj_flex(model, data)


def body_poses(
    model: mujoco.MjModel,
    qposes: np.ndarray,
    bodies: list[int] | slice,
    data: mujoco.MjData | None = None,
    inputs: Sequence[tuple[np.ndarray, np.ndarray]] = (),
) -> Poses:
    """World positions (T, B, 3) and `wxyz` orientations (T, B, 4) of some bodies, for T rows of `qpos`.

    Args:
        data: Scratch space to use, since making one takes longer than a hundred runs of the kinematics.
        inputs: Other arrays of the model or `data` to set, such as `mocap_pos`, each with its T rows.
    """
    data = mujoco.MjData(model) if data is None else data
    ids, frames = np.arange(model.nbody)[bodies], len(qposes)
    first, stop = (int(ids.min()), int(ids.max()) + 1) if len(ids) else (0, 0)
    # Rows are copied as bytes: with NumPy's indexing, that takes half as long as a humanoid's kinematics.
    state, xpos, xquat = (each.data for each in (data.qpos, data.xpos[first:stop], data.xquat[first:stop]))
    load = io.BytesIO(np.asarray(qposes, np.float64).reshape(frames, model.nq).tobytes()).readinto
    points, rotations, run = bytearray(), bytearray(), mujoco.mj_kinematics
    for row in range(frames):
        load(state)
        for array, rows in inputs:
            array[:] = rows[row]
        run(model, data)
        points += xpos
        rotations += xquat
    positions = np.frombuffer(points).reshape(frames, stop - first, 3)
    wxyzs = np.frombuffer(rotations).reshape(frames, stop - first, 4)
    if np.array_equal(ids, np.arange(first, stop)):
        return positions, wxyzs
    return positions[:, ids - first], wxyzs[:, ids - first]


def body_matrix(data: mujoco.MjData, body: int) -> np.ndarray:
    """(4, 4): a body's frame in the world."""
    return matrices_from_axes(data.xpos[body], data.xmat[body].reshape(3, 3).T)


def body_velocities(model: mujoco.MjModel, data: Any, ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """(..., N, 3) velocities of the bodies' origins, and angular ones, in the world frame.

    Args:
        data: Has `xpos`, `subtree_com` and `cvel` as `run_kinematics` leaves them, or stacks of those.
    """
    spatial = data.cvel.take(ids, axis=-2)  # About the centre of mass of each body's tree.
    arms = data.xpos.take(ids, axis=-2) - data.subtree_com.take(model.body_rootid[ids], axis=-2)
    return spatial[..., 3:] + np.cross(spatial[..., :3], arms), spatial[..., :3]
