"""What each placed asset must keep clear of, and whether it does."""

import numpy as np

from simtake.layouts.placement.boxes import Boxes, gaps
from simtake.layouts.placement.plan import Plan, Step

_SPARE = 0.05
"""Metres by which things may leave their envelopes while settling."""
_FLUSH = 0.001


def obstacles(plan: Plan, step: Step, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """The solid slots that have their places before this step, and that it could meet. `low`, `high`: envelopes."""
    start, slot = plan.start[:, 0], step.slot
    earlier = np.array([one.solid for one in plan.slots.all]) & (plan.ranks < plan.ranks[slot])
    size = np.append([np.linalg.norm(start.half[:, slot])] * 2, start.extent[2, slot])
    size += _SPARE + plan.params.solver_params.clearance_m + _jitter(plan)
    beyond = high[slot] + size < (start.centre - start.extent).T
    beyond |= low[slot] - size > (start.centre + start.extent).T
    return np.flatnonzero(earlier & ~(beyond.any(axis=1) & (plan.ranks < 0)) & ~_beneath(plan, step))


def _jitter(plan: Plan) -> float:
    """Without a limit to how far `random_around_solution` moves things, no obstacle is too far away to matter."""
    return np.inf if any(one.kind == "random_around_solution" for one in plan.environment.relations) else 0.0


def _beneath(plan: Plan, step: Step | None) -> np.ndarray:
    """Which slots hold an asset up: its support, what is below that surface, and all that holds up the support."""
    if step is None or step.support is None:
        return np.zeros(len(plan.slots.all), bool)
    rule = step.support
    support = plan.environment.assets[rule.relation.reference or ""]
    geoms = set(support.geoms)
    itself = np.array([slot.key == support.key or slot.geom in geoms for slot in plan.slots.all])
    lower = plan.start[:, 0].top <= rule.surface(plan.start[rule.reference, 0]) + _FLUSH
    moves_with_it = plan.ranks == plan.ranks[rule.reference]
    return itself | (lower & moves_with_it) | _beneath(plan, plan.step_of(rule.reference))


def too_near(
    own: Boxes, scene: Boxes, others: np.ndarray, rows: np.ndarray, margin: float, standing: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The pairs that are less than `margin` apart, as slots of `others` and indices into `rows`.

    `own` is (K, M), the boxes of one asset in M trials; `scene` is (slots, N); trial m is in layout `rows[m]`.
    An asset that is `standing` names no support, so it may touch whatever is wholly below it.
    """
    around = scene.data[16:22, others][:, :, rows][:, None]
    apart = np.abs(around[:3] - own.centre[:, :, None]) - around[3:] - own.extent[:, :, None]
    part, other, trial = np.nonzero(apart.max(axis=0) < margin)
    if len(trial):
        mine, theirs = own[part, trial], scene[others[other], rows[trial]]
        near = gaps(mine, theirs) < margin
        if standing:
            near &= theirs.top > mine.bottom + _FLUSH
        other, trial = other[near], trial[near]
    return others[other], trial
