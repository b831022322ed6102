"""Joint values from the poses of links."""

import mujoco
import numpy as np

from simtake.cell import rigid
from simtake.cell.kinematics import HINGE, articulated
from simtake.cell.robot import Robot
from simtake.core import poses
from simtake.core.poses import Poses

_TURN = 2 * np.pi
_MOST_STEPS = 50
_NUDGE = 1e-6


def recovered_joints(robot: Robot, links: Poses, base: Poses, near: np.ndarray) -> np.ndarray:
    """The (T, dof) values that come nearest to (T, links) world poses.

    A pose does not say how many whole turns a hinge has made. The values are continuous and within the limits, and
    where that leaves a choice they start nearest to the (dof,) values `near`.
    """
    model = robot.model
    qpos = np.tile(model.qpos0, (len(links[0]), 1))
    for body in np.flatnonzero(model.body_jntnum).tolist():
        parent = model.body_parentid[body]
        mount = rigid.column(links, parent - 1) if parent else base
        rest = rigid.compose(mount, (model.body_pos[body], model.body_quat[body]))
        joints = model.body_jntadr[body] + np.arange(model.body_jntnum[body])
        qpos[:, model.jnt_qposadr[joints]] += _travel(
            model, joints, rigid.relative(rest, rigid.column(links, body - 1))
        )
    q = qpos[:, model.jnt_qposadr[[robot.joint_ids[name] for name in robot.joint_names]]]
    for index, kind in enumerate(robot.joint_kinds):
        if kind != "prismatic":
            q[:, index] = _wound(q[:, index], robot.joint_limits[index], near[index])
    return q


def _travel(model: mujoco.MjModel, joints: np.ndarray, moved: Poses) -> np.ndarray:
    """(T, J) how far one body's joints are from their reference, given the body's poses in its frame at rest."""
    axes, hinges = model.jnt_axis[joints], model.jnt_type[joints] == HINGE
    turns = moved[1] * np.where(moved[1][:, :1] < 0, -1, 1)
    values = np.where(hinges, 2 * np.arctan2(turns[:, 1:] @ axes.T, turns[:, :1]), moved[0] @ axes.T)
    if len(joints) == 1:
        return values
    for _ in range(_MOST_STEPS):  # Each joint moves the axes of those after it, so that was only a guess.
        miss = _miss(model, joints, values, moved)
        nudged = [_miss(model, joints, values + nudge, moved) for nudge in _NUDGE * np.eye(len(joints))]
        slopes = (np.stack(nudged, axis=-1) - miss[..., None]) / _NUDGE
        step = (np.linalg.pinv(slopes, 1e-5) @ miss[..., None])[..., 0]
        values -= np.where(hinges, step.clip(-0.5, 0.5), step)
        if np.abs(step).max() < 1e-10:
            break
    return values


def _miss(model: mujoco.MjModel, joints: np.ndarray, values: np.ndarray, wanted: Poses) -> np.ndarray:
    """(T, 12) from where some values put a body to where it is wanted: its position, and its rotation matrix."""
    reached = articulated(model, rigid.still(rigid.ORIGIN), joints, values.T)
    turned = poses.rotation_matrices(reached[1]) - poses.rotation_matrices(wanted[1])
    return np.hstack([reached[0] - wanted[0], turned.reshape(-1, 9)])


def _wound(angles: np.ndarray, limits: np.ndarray, near: float) -> np.ndarray:
    """The same rotations, with whole turns added to make them continuous and to keep them within the limits."""
    lower, upper = limits
    if upper - lower < _TURN - 1e-3:  # One value fits each pose, even across a jump.
        return angles - _TURN * np.round((angles - (lower + upper) / 2) / _TURN)
    angles = np.unwrap(angles)
    turns = np.round((near - angles[0]) / _TURN)
    fewest, most = np.ceil((lower - angles.min()) / _TURN - 1e-4), np.floor((upper - angles.max()) / _TURN + 1e-4)
    return angles + _TURN * (np.clip(turns, fewest, most) if fewest <= most else turns)
