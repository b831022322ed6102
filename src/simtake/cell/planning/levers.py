"""Upper bounds on how fast a model's shapes can approach each other, whatever its pose."""

import mujoco
import numpy as np


def approach_rates(model: mujoco.MjModel, travel: np.ndarray) -> np.ndarray:
    """(nbody, nbody, njnt) metres by which two bodies can near each other, for each radian or metre of each joint.

    `travel` (njnt,) is the farthest that each slide gets from its reference.
    """
    is_slide = model.jnt_type == int(mujoco.mjtJoint.mjJNT_SLIDE)
    radii = np.zeros(model.nbody)
    np.maximum.at(radii, model.geom_bodyid, np.linalg.norm(model.geom_pos, axis=1) + model.geom_rbound)
    anchors = np.linalg.norm(model.jnt_pos, axis=1)
    # A body's own joints take its origin this far from where its parent has it.
    play = np.bincount(model.jnt_bodyid, np.where(is_slide, travel, 2 * anchors), model.nbody)
    offsets = np.linalg.norm(model.body_pos, axis=1) + play
    levers = np.zeros((model.nbody, model.njnt))
    for body in np.flatnonzero(radii):
        above, reach = body, radii[body]
        while above:
            first, count = model.body_jntadr[above], model.body_jntnum[above]
            for joint in range(first, first + count):
                levers[body, joint] = 1 if is_slide[joint] else reach + anchors[joint] + play[above] * (count > 1)
            above, reach = model.body_parentid[above], reach + offsets[above]
    ours, theirs = levers[:, None], levers[None]
    return np.where((ours > 0) & (theirs > 0), 0, ours + theirs)  # A joint that carries both moves them as one.
