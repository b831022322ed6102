"""Forward kinematics: MuJoCo's for a few frames, and whole arrays for many, where that is several times as fast."""

import threading
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

import mujoco
import numpy as np

from simtake.cell import rigid
from simtake.core.poses import Poses

if TYPE_CHECKING:
    from simtake.cell.robot import Robot

HINGE = int(mujoco.mjtJoint.mjJNT_HINGE)

_FEW_FRAMES = 150
_local = threading.local()


def scratch(robot: "Robot") -> mujoco.MjData:
    """This thread's `MjData` for a robot. Making one takes longer than a hundred runs of the kinematics."""
    known = _local.__dict__.setdefault("data", WeakKeyDictionary())  # Not by model, which the data keeps alive.
    if robot not in known:
        known[robot] = mujoco.MjData(robot.model)
    return known[robot]


def body_poses(robot: "Robot", qpos: np.ndarray, base: Poses | None = None) -> Poses:
    """The (T, links) poses of a robot on a base. `qpos` and `base` each have T frames or one."""
    if len(qpos) > _FEW_FRAMES:
        return _all_at_once(robot.model, qpos, base or rigid.held(rigid.ORIGIN))
    local = _one_by_one(robot.model, scratch(robot), qpos)
    return local if base is None else rigid.compose((base[0][:, None], base[1][:, None]), local)


def articulated(model: mujoco.MjModel, rest: Poses, joints: np.ndarray, travel: np.ndarray) -> Poses:
    """A body's poses once its J hinges and slides have moved, in turn, by (J, T) from where it rests."""
    positions, wxyzs = rest
    for joint, values in zip(joints, travel, strict=True):
        axis, anchor = model.jnt_axis[joint], model.jnt_pos[joint]
        if model.jnt_type[joint] == HINGE:
            across = rigid.turned(wxyzs, np.append(0, axis))
            turned = (np.cos(values / 2) * wxyzs.T + np.sin(values / 2) * across.T).T
            if anchor.any():
                positions = positions + rigid.pointing(wxyzs, anchor) - rigid.pointing(turned, anchor)
            wxyzs = turned
        else:
            positions = positions + (values * rigid.pointing(wxyzs, axis).T).T
    return positions, wxyzs


def _one_by_one(model: mujoco.MjModel, data: mujoco.MjData, qpos: np.ndarray) -> Poses:
    positions, wxyzs = (np.empty((len(qpos), model.nbody - 1, width)) for width in (3, 4))
    state, xpos, xquat = data.qpos, data.xpos[1:], data.xquat[1:]
    for frame, values in enumerate(qpos):
        state[:] = values
        mujoco.mj_kinematics(model, data)
        positions[frame], wxyzs[frame] = xpos, xquat
    return positions, wxyzs


def _all_at_once(model: mujoco.MjModel, qpos: np.ndarray, base: Poses) -> Poses:
    """Time is the innermost axis in memory, since NumPy's loops are slow on one as short as a quaternion."""
    positions, wxyzs = (np.empty((model.nbody - 1, width, len(qpos))).transpose(2, 0, 1) for width in (3, 4))
    for body in range(1, model.nbody):
        mount = rigid.column((positions, wxyzs), parent - 1) if (parent := model.body_parentid[body]) else base
        rest = rigid.carried(mount, model.body_pos[body], model.body_quat[body])
        joints = model.body_jntadr[body] + np.arange(model.body_jntnum[body])
        columns = model.jnt_qposadr[joints]
        travel = qpos.T[columns] - model.qpos0[columns, None]
        positions[:, body - 1], wxyzs[:, body - 1] = articulated(model, rest, joints, travel)
    return positions, wxyzs
