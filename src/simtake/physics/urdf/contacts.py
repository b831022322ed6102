"""Which of a robot's links must not collide with each other."""

import mujoco

from simtake.core.errors import listing, warn
from simtake.physics.urdf.description import Description
from simtake.physics.urdf.tree import Tree

_OVERLAP = 1e-4
"""Metres. Shapes that only touch, such as closed fingers, go on colliding."""


def exclude_overlaps(
    spec: mujoco.MjSpec, tree: Tree, description: Description, model: mujoco.MjModel, data: mujoco.MjData
) -> None:
    """Switch off contact across each joint, and between links that overlap in `data`, the starting pose."""
    neighbours = {_pair(tree, *links) for links in _neighbours(description)}
    overlapping = set()
    for contact in data.contact:
        first, second = sorted(model.geom_bodyid[contact.geom])
        is_one_robot = model.body_rootid[first] == model.body_rootid[second]
        if contact.dist < -_OVERLAP and is_one_robot:
            overlapping.add(tuple(sorted([model.body(first).name, model.body(second).name])))
    for first, second in sorted(neighbours | overlapping):
        spec.add_exclude(bodyname1=first, bodyname2=second)
    if others := sorted(overlapping - neighbours):
        warn(
            f"{description.path}: the convex hulls of these links overlap in the starting pose, so they pass through "
            f"each other: {listing(' and '.join(pair) for pair in others)}."
        )


def _pair(tree: Tree, first: str, second: str) -> tuple[str, ...]:
    return tuple(sorted([tree.bodies[first].name, tree.bodies[second].name]))


def _neighbours(description: Description) -> list[tuple[str, str]]:
    """Each solid link with the nearest solid one above it.

    MuJoCo skips a parent and its child by itself, but not a fixed base, nor across a link that has no shape.
    """
    solid = {name for name, link in description.links.items() if any(not shape.is_visual for shape in link.shapes)}
    above: dict[str, str | None] = dict.fromkeys(description.roots)
    for joint in description.joints:
        nearest = joint.parent if joint.parent in solid else above[joint.parent]
        above[joint.child] = None if joint.type == "floating" else nearest
    return [(parent, link) for link, parent in above.items() if parent and link in solid]
