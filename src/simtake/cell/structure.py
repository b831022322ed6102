"""What a robot's model implies but does not state: which joints follow others, and which link is its tool."""

import re

import mujoco
import numpy as np

from simtake.core.errors import listing, warn

_TOOL_NAME = re.compile(r"tcp|tool0$|(^|[_/])ee(_link|f)?$", re.IGNORECASE)


def couplings(model: mujoco.MjModel, joints: list[int]) -> tuple[list[int], np.ndarray, np.ndarray]:
    """The joints that follow no other, and the matrix and offset that give `qpos` from their values."""
    rules = {int(model.eq_obj1id[each]): each for each in np.flatnonzero(model.eq_active0)}
    if curved := [model.joint(joint).name for joint, rule in rules.items() if model.eq_data[rule, 2:5].any()]:
        warn(f"These joints follow their leaders by a polynomial, of which the linear part is kept: {listing(curved)}.")
    own = [joint for joint in joints if joint not in rules]
    coupling, rest = np.zeros((model.nq, len(own))), np.zeros(model.nq)
    coupling[own, np.arange(len(own))] = 1
    for _ in rules:  # A follower may lead another, in any order.
        for follower, rule in rules.items():
            leader, (offset, multiplier) = model.eq_obj2id[rule], model.eq_data[rule, :2]
            multiplier *= leader >= 0
            coupling[follower] = multiplier * coupling[leader]
            rest[follower] = model.qpos0[follower] + offset + multiplier * (rest[leader] - model.qpos0[leader])
    return own, coupling, rest


def likely_tcp(model: mujoco.MjModel, links: list[str]) -> str:
    """The link where the joints end or branch into fingers, or a link fixed to it whose name says tool."""
    body, jointed = 0, model.body_jntnum > 0
    for each in range(model.nbody - 1, 0, -1):
        jointed[model.body_parentid[each]] |= jointed[each]
    while True:
        children = np.flatnonzero(model.body_parentid[1:] == body) + 1
        onward = children if len(children) == 1 else children[jointed[children]]
        if len(onward) != 1:
            break
        body = onward[0]
    fixed = [links[each] for each in np.flatnonzero(model.body_weldid[1:] == model.body_weldid[body])]
    return next(filter(_TOOL_NAME.search, reversed(fixed)), links[max(body - 1, 0)])
