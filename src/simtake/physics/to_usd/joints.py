"""Hinges and slides as prims that hold recorded values, described in UsdPhysics' terms.

They are Scopes, with the joint type that they stand for in `customData`. OpenUSD's validators reject a prim of a real
joint type, even a disabled one, unless one of its bodies is an enabled rigid body, and this stage has physics off.
"""

import math

import mujoco
import numpy as np
from pxr import Gf, Sdf

from simtake.core import poses
from simtake.core.take import JointPrim
from simtake.physics.naming import free_name
from simtake.physics.to_usd import compiled, specs
from simtake.physics.to_usd.layout import Layout
from simtake.physics.to_usd.specs import Types

_HINGE, _SLIDE = int(mujoco.mjtJoint.mjJNT_HINGE), int(mujoco.mjtJoint.mjJNT_SLIDE)


def write_joints(layer: Sdf.Layer, model: mujoco.MjModel, layout: Layout) -> tuple[np.ndarray, dict[str, JointPrim]]:
    """Write each hinge and slide under its body. Returns their ids and, in that order, their prims by name."""
    ids = np.flatnonzero(np.isin(model.jnt_type, [_HINGE, _SLIDE]))
    frames = [[part.tolist() for part in frame] for frame in _frames(model, ids)]
    bodies, places = layout.places["body"], layout.places["jnt"]
    taken = {place.label for place in places}
    prims = {}
    for row, joint in enumerate(ids.tolist()):
        name = places[joint].label or free_name(f"joint_{joint}", taken)
        hinge, body = model.jnt_type[joint] == _HINGE, model.jnt_bodyid[joint]
        type_name = "PhysicsRevoluteJoint" if hinge else "PhysicsPrismaticJoint"
        prim = specs.define(layer, places[joint]._replace(label=name), "Scope")
        prim.SetInfo("customData", {"simtake": {"jointType": type_name}})
        specs.attribute(prim, "physics:jointEnabled", Types.Bool, False)
        specs.uniform(prim, "physics:axis", Types.Token, "X")
        for side, (owner, (positions, wxyzs)) in enumerate(zip((model.body_parentid[body], body), frames, strict=True)):
            if owner:
                specs.relate(prim, f"physics:body{side}", bodies[owner].path)
            specs.attribute(prim, f"physics:localPos{side}", Types.Point3f, Gf.Vec3f(*positions[row]))
            specs.attribute(prim, f"physics:localRot{side}", Types.Quatf, Gf.Quatf(*wxyzs[row]))
        if model.jnt_limited[joint]:
            for limit, value in zip(("lower", "upper"), model.jnt_range[joint].tolist(), strict=True):
                specs.attribute(prim, f"physics:{limit}Limit", Types.Float, math.degrees(value) if hinge else value)
        prims[name] = JointPrim(places[joint].path, "angular" if hinge else "linear")
    return ids, prims


def _frames(model: mujoco.MjModel, ids: np.ndarray) -> tuple[poses.Poses, poses.Poses]:
    """Each joint's frame, with X along its axis, in the parent body and in its own. They meet where `qpos` is 0."""
    bodies, axes, anchors = model.jnt_bodyid[ids], model.jnt_axis[ids], model.jnt_pos[ids]
    turns = compiled.turns_onto((1.0, 0.0, 0.0), axes)
    back = -model.qpos0[model.jnt_qposadr[ids]][:, None]  # A model is drawn with each joint at its `ref`.
    hinges = (model.jnt_type[ids] == _HINGE)[:, None]
    unwound = np.where(hinges, np.hstack([np.cos(back / 2), np.sin(back / 2) * axes]), poses.IDENTITY_WXYZ)
    origins = model.body_pos[bodies] + poses.rotate(model.body_quat[bodies], anchors + ~hinges * back * axes)
    return (origins, poses.multiply(model.body_quat[bodies], poses.multiply(unwound, turns))), (anchors, turns)
