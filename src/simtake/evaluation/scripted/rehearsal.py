"""Trying poses of the arm in a copy of the scene, to see what they would run into."""

import mujoco
import numpy as np

from simtake.physics.arms.anatomy import subtree
from simtake.physics.arms.chain import body_frame
from simtake.physics.arms.parts import Anatomy

_TOUCH = 2e-4  # Metres of overlap that count as none.


class Rehearsal:
    """A copy of a scene in which nothing is simulated. The scene itself is never changed."""

    def __init__(self, model: mujoco.MjModel, anatomy: Anatomy[int]) -> None:
        self._model, self._data, gripper = model, mujoco.MjData(model), anatomy.gripper
        self._arm = model.jnt_qposadr[anatomy.joints]
        self._fingers = model.jnt_qposadr[list(gripper.open_positions)]
        self._open = np.array(list(gripper.open_positions.values()))
        self._closed = np.array(list(gripper.closed_positions.values()))
        self._hand = gripper.hand
        self._moves = np.isin(model.geom_bodyid, subtree(model, int(model.jnt_bodyid[anatomy.joints[1]])))
        self._is_gripper = np.isin(model.geom_bodyid, subtree(model, gripper.hand))
        self._held: tuple[int, np.ndarray] | None = None
        self._is_held = np.zeros(model.ngeom, bool)

    def copy(self, data: mujoco.MjData, held: int | None = None) -> None:
        """Take the scene as it is now. The free body `held` goes with the hand from here on."""
        self._data.qpos, self._data.mocap_pos, self._data.mocap_quat = data.qpos, data.mocap_pos, data.mocap_quat
        self._held = None
        self._is_held[:] = False
        if held is not None:
            address = self._model.jnt_qposadr[self._model.body_jntadr[held]]
            self._held = address, np.linalg.inv(body_frame(data, self._hand)) @ body_frame(data, held)
            self._is_held = np.isin(self._model.geom_bodyid, subtree(self._model, held))

    def is_clear(self, angles: np.ndarray, openness: float) -> bool:
        """Whether the arm, and what it holds, touch nothing. `openness` runs from 0, shut, to 1."""
        model, data = self._model, self._data
        data.qpos[self._arm] = angles
        data.qpos[self._fingers] = self._closed + openness * (self._open - self._closed)
        mujoco.mj_kinematics(model, data)
        if self._held is not None:
            address, in_hand = self._held
            pose = body_frame(data, self._hand) @ in_hand
            data.qpos[address : address + 3] = pose[:3, 3]
            mujoco.mju_mat2Quat(data.qpos[address + 3 : address + 7], pose[:3, :3].flatten())
            mujoco.mj_kinematics(model, data)
        mujoco.mj_collision(model, data)
        pairs = data.contact.geom[data.contact.dist < -_TOUCH]
        is_grip = (self._is_gripper | self._is_held)[pairs].all(axis=1) & (self._held is not None)
        return not ((self._moves | self._is_held)[pairs].any(axis=1) & ~is_grip).any()
