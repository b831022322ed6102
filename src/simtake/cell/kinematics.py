"""Forward kinematics: MuJoCo's for a few frames, and whole arrays for many, where that is several times as fast."""

import threading
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

import mujoco
import numpy as np

from simtake.geometry import transforms
from simtake.geometry.pose import ORIGIN, as_track
from simtake.geometry.transforms import Poses
from simtake.physics.kinematics import body_poses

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


def link_poses(robot: "Robot", qpos: np.ndarray) -> Poses:
    """The (T, links) poses in the base's frame, for (T, nq) positions."""
    if len(qpos) > _FEW_FRAMES:
        return transforms.stack(link_tracks(robot.model, qpos, as_track(ORIGIN)), len(qpos))
    return body_poses(robot.model, qpos, slice(1, None), scratch(robot))


def link_tracks(model: mujoco.MjModel, qpos: np.ndarray, base: Poses) -> list[Poses]:
    """The poses of each body but the world, on a base. `qpos`, `base` and each track have T frames or one.

    Time is the innermost axis in memory, since NumPy's loops are slow on one as short as a quaternion.
    """
    tracks = [base]
    for body in range(1, model.nbody):
        rest = transforms.compose_fixed(tracks[model.body_parentid[body]], model.body_pos[body], model.body_quat[body])
        joints = model.body_jntadr[body] + np.arange(model.body_jntnum[body])
        columns = model.jnt_qposadr[joints]
        tracks.append(apply_joints(model, rest, joints, qpos.T[columns] - model.qpos0[columns, None]))
    return tracks[1:]


def apply_joints(model: mujoco.MjModel, rest: Poses, joints: np.ndarray, travel: np.ndarray) -> Poses:
    """A body's poses once its J hinges and slides have moved, in turn, by (J, T) from where it rests."""
    positions, wxyzs = rest
    for joint, values in zip(joints, travel, strict=True):
        axis, anchor = model.jnt_axis[joint], model.jnt_pos[joint]
        if model.jnt_type[joint] == HINGE:
            across, half = transforms.multiply_fixed(wxyzs, np.array([0, *axis])), values / 2
            rotated = (np.cos(half) * wxyzs.T + np.sin(half) * across.T).T
            if anchor.any():
                positions = (
                    positions + transforms.rotate_fixed(wxyzs, anchor) - transforms.rotate_fixed(rotated, anchor)
                )
            wxyzs = rotated
        else:
            positions = positions + (values * transforms.rotate_fixed(wxyzs, axis).T).T
    return positions, wxyzs
