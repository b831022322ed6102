"""A URDF's joints, checked to form trees."""

import math
from collections.abc import Iterable

import numpy as np

from simtake.core.errors import InputError, listing, suggestion
from simtake.physics.documents import Node
from simtake.physics.urdf.attributes import number, numbers, origin_of, required
from simtake.physics.urdf.description import Joint

_TYPES = ("revolute", "continuous", "prismatic", "fixed", "planar", "floating")
_SCALAR_TYPES = _TYPES[:3]


def read_joints(nodes: Iterable[Node], links: list[str]) -> tuple[list[str], list[Joint]]:
    """The links that hang from no joint, and the joints with every parent before its children."""
    joints = [_joint(node, links) for node in nodes]
    roots, ordered = _as_tree(joints, links)
    _check_leaders(joints)
    return roots, ordered


def _joint(node: Node, links: list[str]) -> Joint:
    name, kind = required(node, "name"), required(node, "type")
    if kind not in _TYPES:
        raise InputError(f"{node.place}: joint {name!r} has type {kind!r}, which is none of {listing(_TYPES)}.")
    ends = []
    for role in ("parent", "child"):
        if (end := node.child(role)) is None:
            raise InputError(f'{node.place}: joint {name!r} needs a <{role} link="..."/>.')
        if (link := required(end, "link")) not in links:
            raise InputError(
                f"{end.place}: the {role} of joint {name!r} is {link!r}, but the robot has no such link. "
                + suggestion(link, links)
            )
        ends.append(link)
    axis = numbers(node.child("axis"), "xyz", [1, 0, 0])
    if not axis.any() and kind not in ("fixed", "floating"):
        raise InputError(f"{node.place}: the axis of joint {name!r} is 0 0 0, which has no direction.")
    limit, dynamics = node.child("limit"), node.child("dynamics")
    mimic = node.child("mimic") if kind in _SCALAR_TYPES else None
    lower, upper, effort = (number(limit, each, 0.0, finite=False) for each in ("lower", "upper", "effort"))
    is_limited = (
        kind in ("revolute", "prismatic") and limit is not None and bool({"lower", "upper"} & set(limit.keys()))
    )
    if is_limited and not lower <= upper:
        raise InputError(f"{node.place}: the lower limit of joint {name!r}, {lower:g}, is above its upper, {upper:g}.")
    return Joint(
        name=name,
        node=node,
        type=kind,
        parent=ends[0],
        child=ends[1],
        origin=origin_of(node),
        axis=axis / (np.linalg.norm(axis) or 1),
        range=(lower, upper) if is_limited and (lower, upper) != (-math.inf, math.inf) else None,
        effort=effort if 0 < effort < math.inf else 0.0,
        damping=max(0.0, number(dynamics, "damping", 0.0)),
        friction=max(0.0, number(dynamics, "friction", 0.0)),
        leader=None if mimic is None else required(mimic, "joint"),
        multiplier=number(mimic, "multiplier", 1.0),
        offset=number(mimic, "offset", 0.0),
    )


def _as_tree(joints: list[Joint], links: list[str]) -> tuple[list[str], list[Joint]]:
    above: dict[str, Joint] = {}
    below: dict[str, list[Joint]] = {link: [] for link in links}
    for joint in joints:
        if (first := above.setdefault(joint.child, joint)) is not joint:
            raise InputError(
                f"{joint.node.place}: link {joint.child!r} is the child of both {first.name!r} and {joint.name!r}, "
                "which closes a loop. A URDF must be a tree: remove one of the joints."
            )
        below[joint.parent].append(joint)
    roots = [link for link in links if link not in above]
    ordered, waiting = [], [joint for root in roots for joint in below[root]][::-1]
    while waiting:
        ordered.append(waiting.pop())
        waiting += reversed(below[ordered[-1].child])
    if len(ordered) < len(joints):
        reached = {joint.name for joint in ordered}
        start = next(joint.child for joint in joints if joint.name not in reached)
        loop = _loop_from(start, {child: joint.parent for child, joint in above.items()})[::-1]
        raise InputError(
            f"{above[loop[0]].node.place}: these links form a loop: {' -> '.join(loop)}. "
            "A URDF must be a tree: remove one of the joints."
        )
    return roots, ordered


def _loop_from(name: str, following: dict[str, str]) -> list[str]:
    """The loop that a chain runs into, with its first name repeated at the end; empty if the chain ends."""
    chain: list[str] = []
    while name in following and name not in chain:
        chain.append(name)
        name = following[name]
    return [*chain[chain.index(name) :], name] if name in chain else []


def _check_leaders(joints: list[Joint]) -> None:
    movable = [joint.name for joint in joints if joint.type in _SCALAR_TYPES]
    leaders = {joint.name: joint.leader for joint in joints if joint.leader}
    for joint in joints:
        if joint.leader and joint.leader not in movable:
            raise InputError(
                f"{joint.node.place}: joint {joint.name!r} mimics {joint.leader!r}, but the robot has no revolute, "
                f"continuous or prismatic joint of that name. {suggestion(joint.leader, movable)}"
            )
        if loop := _loop_from(joint.name, leaders):
            raise InputError(f"{joint.node.place}: these joints mimic each other in a loop: {' -> '.join(loop)}.")
