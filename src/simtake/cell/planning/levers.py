"""Upper bounds on how fast a model's shapes can approach each other, whatever its pose."""

import mujoco
import numpy as np

from simtake.core import poses


def approach_rates(model: mujoco.MjModel, travel: np.ndarray) -> np.ndarray:
    """(nbody, nbody, njnt) metres by which two bodies can near each other, for each radian or metre of each joint.

    `travel` (njnt,) is the farthest that each slide gets from its reference.
    """
    is_slide = model.jnt_type == int(mujoco.mjtJoint.mjJNT_SLIDE)
    anchors = np.linalg.norm(model.jnt_pos, axis=1)
    # A body's own joints take its origin this far from where its parent has it.
    play = np.bincount(model.jnt_bodyid, np.where(is_slide, travel, 2 * anchors), model.nbody)
    radii, own = np.zeros(model.nbody), np.zeros((model.nbody, model.njnt))
    np.maximum.at(radii, model.geom_bodyid, np.linalg.norm(model.geom_pos, axis=1) + model.geom_rbound)
    np.maximum.at(own, model.geom_bodyid, _from_axes(model, model.geom_pos, play) + model.geom_rbound[:, None])
    carries = model.jnt_bodyid == np.arange(model.nbody)[:, None]
    levers, swings = own * carries, _from_axes(model, model.body_pos, play)
    offsets, parents = np.linalg.norm(model.body_pos, axis=1) + play, model.body_parentid.tolist()
    joints = [np.flatnonzero(row).tolist() for row in carries]
    for body in np.flatnonzero(radii).tolist():
        below, reach = body, radii[body]
        while above := parents[below]:
            for joint in joints[above]:
                levers[body, joint] = swings[below, joint] + play[below] + reach
            below, reach = above, reach + offsets[below]
    levers[is_slide & (levers > 0)] = 1
    ours, theirs = levers[:, None], levers[None]
    return np.where((ours > 0) & (theirs > 0), 0, ours + theirs)  # A joint that carries both moves them as one.


def _from_axes(model: mujoco.MjModel, points: np.ndarray, play: np.ndarray) -> np.ndarray:
    """(N, njnt) the farthest that (N, 3) points get from each joint's axis, if they are fixed in its body."""
    arms = points[:, None] - model.jnt_pos
    across = np.linalg.norm(arms - poses.dot(arms, model.jnt_axis)[..., None] * model.jnt_axis, axis=2)
    is_alone = model.body_jntnum[model.jnt_bodyid] == 1  # Else the others turn the body against this axis.
    return np.where(is_alone, across, np.linalg.norm(arms, axis=2) + play[model.jnt_bodyid])
