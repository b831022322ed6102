"""Position drives for a URDF's joints, sized from what each has to carry."""

import mujoco
import numpy as np

from simtake.physics.importing import GRAVITY
from simtake.physics.urdf.tree import Tree

SAG = {"hinge": 0.005, "slide": 0.001}
"""Radians or metres that a joint gives under the worst load that gravity can put on it."""

FULL_EFFORT = {"hinge": 0.1, "slide": 0.01}
"""The error, in radians or metres, by which a drive gives all its effort."""

LAG = 0.1
"""Seconds in which a drive closes two thirds of an error, where its effort allows."""

_LARGEST_EFFORT = 1000.0  # Beyond this, a file means "no limit" and not the size of a motor.


def add_drives(spec: mujoco.MjSpec, tree: Tree, model: mujoco.MjModel, data: mujoco.MjData) -> None:
    """Add an actuator for each joint that mimics no other. `model` is `spec` compiled, and `data` its start."""
    joints = {axis.name: joint for axis, joint in tree.axes}
    stiffnesses = {name: _stiffness(model, data, name) for name in joints}
    leaders = {}
    for name in joints:
        leader, ratio = name, 1.0
        while next_leader := joints[leader].leader:
            leader, ratio = next_leader, ratio * joints[leader].multiplier
        if leader != name:
            leaders[name] = leader, ratio
            stiffnesses[leader] += stiffnesses[name] * (ratio * ratio)

    for axis, joint in tree.axes:
        if joint.leader:
            continue
        stiffness = max(
            stiffnesses[axis.name], min(joint.effort, _LARGEST_EFFORT) / FULL_EFFORT[_kind(model, axis.name)]
        )
        damping = stiffness * LAG
        # At its effort limit a drive is no longer integrated implicitly, and would chatter without a rotor's inertia.
        axis.armature = 0.6 * damping * spec.option.timestep
        drive = spec.add_actuator(name=axis.name, target=axis.name, trntype=mujoco.mjtTrn.mjTRN_JOINT)
        drive.biastype = mujoco.mjtBias.mjBIAS_AFFINE
        drive.gainprm[0], drive.biasprm[:3] = stiffness, [0, -stiffness, -damping]
        drive.ctrlrange, drive.forcerange = axis.range, [-joint.effort, joint.effort]
    # MuJoCo's constraints are as firm as the lighter side is heavy, so a follower gets a share of the rotor.
    for name, (leader, ratio) in leaders.items():
        if _kind(model, name) == _kind(model, leader):
            spec.joint(name).armature = 0.1 * spec.joint(leader).armature / max(1.0, ratio * ratio)


def _kind(model: mujoco.MjModel, joint: str) -> str:
    return "slide" if model.joint(joint).type[0] == int(mujoco.mjtJoint.mjJNT_SLIDE) else "hinge"


def _stiffness(model: mujoco.MjModel, data: mujoco.MjData, name: str) -> float:
    """Enough for the joint's load when it is stretched out level, and to stop that load without overshoot."""
    joint = model.joint(name)
    body = int(joint.bodyid[0])
    if _kind(model, name) == "slide":
        moment = inertia = model.body_subtreemass[body]
    else:
        reach, moment, inertia = {body: 0.0}, 0.0, 0.0
        for each in range(body, model.nbody):
            if each != body:
                if (parent := model.body_parentid[each]) not in reach:
                    continue
                reach[each] = reach[parent] + float(np.linalg.norm(data.xpos[each] - data.xpos[parent]))
            arm = reach[each] + np.linalg.norm(model.body_ipos[each])
            moment += model.body_mass[each] * arm
            inertia += model.body_mass[each] * arm**2 + model.body_inertia[each].max()
    return float(max(moment * GRAVITY / SAG[_kind(model, name)], 4 * inertia / LAG**2))
