"""Links and joints as MuJoCo's bodies, joints and equalities."""

from dataclasses import dataclass, field
from typing import Any

import mujoco
import numpy as np

from simtake.core.errors import listing, warn
from simtake.core.poses import IDENTITY_WXYZ, multiply, rotate
from simtake.physics.importing import joint_range, set_numbers
from simtake.physics.naming import UniqueNames
from simtake.physics.urdf.description import Description, Joint, Origin

_HINGE, _SLIDE = mujoco.mjtJoint.mjJNT_HINGE, mujoco.mjtJoint.mjJNT_SLIDE


@dataclass
class Tree:
    """The body of each link, and each hinge or slide with the URDF joint that it stands for."""

    bodies: dict[str, mujoco.MjsBody] = field(default_factory=dict)
    axes: list[tuple[mujoco.MjsJoint, Joint]] = field(default_factory=list)


def add_tree(spec: mujoco.MjSpec, description: Description) -> Tree:
    """Add a body for every link. Root links are fixed at the origin, and one named `world` is the world."""
    tree, names = Tree(), UniqueNames()
    for link in dict.fromkeys(["world", *description.links]):
        names.claim("body", link)
    for joint in description.joints:
        names.claim("joint", joint.name)
    fixed = {root: Origin(np.zeros(3), IDENTITY_WXYZ) for root in description.roots}
    for root in description.roots:
        tree.bodies[root] = spec.worldbody if root == "world" else spec.worldbody.add_body(name=root)
    if len(description.roots) > 1:
        warn(
            f"{description.path}: no joint ties these links together, so each is fixed at the origin: {listing(fixed)}."
        )

    for joint in description.joints:
        parent, origin = tree.bodies[joint.parent], joint.origin
        is_free = joint.type == "floating" and joint.parent in fixed
        if base := fixed.get(joint.parent):
            in_world = Origin(base.position + rotate(base.wxyz, origin.position), multiply(base.wxyz, origin.wxyz))
            if joint.type == "fixed":
                fixed[joint.child] = in_world
            elif is_free:  # MuJoCo frees only the world's own children.
                parent, origin = spec.worldbody, in_world
        name = names.claim("body", "world_link") if joint.child == "world" else joint.child
        body = tree.bodies[joint.child] = parent.add_body(name=name, pos=origin.position, quat=origin.wxyz)
        if is_free:
            body.add_joint(name=joint.name, type=mujoco.mjtJoint.mjJNT_FREE)
        elif joint.type == "floating":
            for label, axis in zip("xyz", np.eye(3), strict=True):
                body.add_joint(name=names.claim("joint", f"{joint.name}_{label}"), type=_SLIDE, axis=axis)
            body.add_joint(name=joint.name, type=mujoco.mjtJoint.mjJNT_BALL)
        elif joint.type == "planar":
            first, second = _across(joint.axis)
            for label, kind, axis in (("x", _SLIDE, first), ("y", _SLIDE, second), ("angle", _HINGE, joint.axis)):
                tree.axes.append(
                    (_add_axis(body, joint, names.claim("joint", f"{joint.name}_{label}"), kind, axis), joint)
                )
        elif joint.type != "fixed":
            kind = _SLIDE if joint.type == "prismatic" else _HINGE
            tree.axes.append((_add_axis(body, joint, joint.name, kind, joint.axis), joint))
        if joint.leader:
            _couple(spec, joint)
    return tree


def _across(normal: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Two directions in a plane, right-handed with its normal: X and Y for a normal along Z."""
    first = np.eye(3)[(np.abs(normal).argmax() + 1) % 3]
    first = first - normal * (first @ normal)
    first /= np.linalg.norm(first)
    return first, np.cross(normal, first)


def _add_axis(body: mujoco.MjsBody, joint: Joint, name: str, kind: Any, axis: np.ndarray) -> mujoco.MjsJoint:
    added = body.add_joint(name=name, type=kind, axis=axis, frictionloss=joint.friction)
    set_numbers(added, "damping", joint.damping)
    # A follower's limits often contradict its multiplier; its leader's are the ones that count.
    if joint.range and not joint.leader:
        added.range = joint_range(joint.range)
    return added


def _couple(spec: mujoco.MjSpec, joint: Joint) -> None:
    equality = spec.add_equality(name=joint.name, type=mujoco.mjtEq.mjEQ_JOINT, objtype=mujoco.mjtObj.mjOBJ_JOINT)
    equality.name1, equality.name2 = joint.name, joint.leader
    equality.data[:5] = [joint.offset, joint.multiplier, 0, 0, 0]
    equality.solref = [2.5 * spec.option.timestep, 1]
    equality.solimp[:2] = [0.99, 0.999]
