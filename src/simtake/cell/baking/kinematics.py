"""Forward kinematics of all frames at once: four times as fast as asking MuJoCo for each."""

import mujoco
import numpy as np

from simtake.cell.baking import rigid
from simtake.core.poses import Poses

HINGE = int(mujoco.mjtJoint.mjJNT_HINGE)


def body_tracks(model: mujoco.MjModel, qpos: np.ndarray, base: Poses) -> list[Poses]:
    """The poses of each body but the world, on a base. `qpos` and `base` each have T frames or one."""
    tracks, travel = [base], (qpos - model.qpos0).T
    for body in range(1, model.nbody):
        rest = rigid.carried(tracks[model.body_parentid[body]], model.body_pos[body], model.body_quat[body])
        joints = model.body_jntadr[body] + np.arange(model.body_jntnum[body])
        tracks.append(articulated(model, rest, joints, travel[model.jnt_qposadr[joints]]))
    return tracks[1:]


def articulated(model: mujoco.MjModel, rest: Poses, joints: np.ndarray, travel: np.ndarray) -> Poses:
    """A body's poses once its J hinges and slides have moved, in turn, by (J, T) from where it rests."""
    positions, wxyzs = rest
    for joint, values in zip(joints, travel[..., None], strict=True):
        axis, anchor = model.jnt_axis[joint], model.jnt_pos[joint]
        if model.jnt_type[joint] == HINGE:
            turned = np.cos(values / 2) * wxyzs + np.sin(values / 2) * rigid.turned(wxyzs, np.append(0, axis))
            if anchor.any():
                positions = positions + rigid.pointing(wxyzs, anchor) - rigid.pointing(turned, anchor)
            wxyzs = turned
        else:
            positions = positions + values * rigid.pointing(wxyzs, axis)
    return positions, wxyzs
