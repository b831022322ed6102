"""The search for layouts: place one asset after another, redraw what does not fit, and start afresh if stuck."""

from typing import NamedTuple

import numpy as np

from simtake.layouts.placement import relations as kinds
from simtake.layouts.placement.boxes import Boxes
from simtake.layouts.placement.checking import Checker, Checks
from simtake.layouts.placement.drawing import DRAWS, Drawer
from simtake.layouts.placement.obstacles import too_near
from simtake.layouts.placement.plan import Plan, Step
from simtake.layouts.placement.rules import EPSILON, NearArm, Slack, Span
from simtake.layouts.placement.streams import branch, uniform

_TRIALS = (4, 16, 64, 192)
"""How many poses are drawn at once for an asset, round after round, until one fits."""
_TIDY_TRIALS = (64, 192)
_LOOSE_ATTEMPTS = 3
"""After so many attempts the scene counts as crowded, and assets are packed towards a corner."""
_ARM_SHARES = (1.0, 0.75, 0.65)
"""How much of the arm's reach an attempt uses. A grasp from above seldom works at full stretch."""
_MOST_PAIRS = 200_000
_WISH, _OPTIONAL, _REQUIRED = 1.0, 1e2, 1e5
"""What it costs to fail each."""


class _Manner(NamedTuple):
    """What differs from one attempt to the next."""

    corner: np.ndarray | None
    """(2, N) zeros and ones: the corner that each layout is packed towards, if it is packed."""
    arm_share: float


class Solver:
    """Solves batches of layouts. Each has a random stream of its own, and nothing else decides it."""

    def __init__(self, plan: Plan, envelopes: Span, checker: Checker) -> None:
        self._plan, self._checker = plan, checker
        low, high = envelopes
        self._drawers = {step: Drawer(plan, step, (low[step.slot], high[step.slot])) for step in plan.steps}
        self._costs = {name: _REQUIRED if name in checker.required else _OPTIONAL for name in checker.names}
        self._clutter = np.isin(plan.ranks, [rank for rank, step in enumerate(plan.steps) if step.clutter])
        ranks = plan.ranks
        self._facing_later = [s for s in plan.steps if s.facing and ranks[s.facing.reference] > ranks[s.slot]]

    def solve(self, keys: np.ndarray) -> tuple[Boxes, Checks]:
        """The best scene found from each stream, and its checks."""
        scene, checks, cost = self._attempt(keys, 0, tidy=False)
        for attempt in range(1, self._plan.params.max_placement_attempts):
            if not cost.any():
                break
            fits = self._checker.valid({name: checks[name] for name in checks if name != "ik_reachable"}, len(keys))
            crowded = ~fits & (attempt >= _LOOSE_ATTEMPTS)
            for tidy in (False, True):
                if len(rows := np.flatnonzero((cost > 0) & (crowded == tidy))):
                    other, other_checks, other_cost = self._attempt(keys[rows], attempt, tidy)
                    better = other_cost < cost[rows]
                    rows = rows[better]
                    scene.data[:, :, rows], cost[rows] = other.data[:, :, better], other_cost[better]
                    for name, passed in other_checks.items():
                        checks[name][rows] = passed[better]
        return scene, checks

    def _attempt(self, keys: np.ndarray, attempt: int, tidy: bool) -> tuple[Boxes, Checks, np.ndarray]:
        scene, keys = Boxes(np.repeat(self._plan.start.data, len(keys), axis=2)), branch(keys, attempt)
        manner = _Manner(uniform(keys, 2).round() if tidy else None, _ARM_SHARES[attempt % len(_ARM_SHARES)])
        for _ in range(4 if self._facing_later else 1):  # Each pass faces the places that the last one found.
            hopeful = np.ones(len(keys), bool)
            for step in self._plan.steps:
                hopeful &= self._place(scene, step, branch(keys, DRAWS + step.slot), hopeful, manner) < _REQUIRED
        for step in self._facing_later:
            self._face(scene, step)
        checks = self._checker.run(scene, self._checker.names)
        return scene, checks, sum((self._costs[name] * ~passed for name, passed in checks.items()), np.zeros(len(keys)))

    def _place(self, scene: Boxes, step: Step, keys: np.ndarray, hopeful: np.ndarray, manner: _Manner) -> np.ndarray:
        """Give an asset its best pose in each layout, and return what that costs. Hopeless layouts get one trial."""
        best, rows = np.full(len(keys), np.inf), np.flatnonzero(hopeful)
        pairs = len(step.family) * (len(self._checker.obstacles[step]) + 8)

        def draw(rows: np.ndarray, number: int, trials: int) -> None:
            size = max(1, _MOST_PAIRS // (pairs * trials))
            for some in (rows[first : first + size] for first in range(0, len(rows), size)):
                draws = uniform(branch(keys[some, None], number * 1000 + np.arange(trials)).ravel(), DRAWS)
                family, cost = self._try(scene, step, np.repeat(some, trials), draws, number == 0, manner)
                chosen = cost.reshape(-1, trials).argmin(axis=1) + np.arange(len(some)) * trials
                better = cost[chosen] < best[some]
                scene.data[:, step.family[:, None], some[better]] = family.data[:, :, chosen[better]]
                best[some[better]] = cost[chosen[better]]

        draw(np.flatnonzero(~hopeful), 0, 1)
        for number, trials in enumerate(_TRIALS if manner.corner is None else _TIDY_TRIALS):
            draw(rows, number, trials)
            rows = rows[best[rows] >= (_WISH if number < 2 else _OPTIONAL)]
        return best

    def _try(
        self, scene: Boxes, step: Step, rows: np.ndarray, draws: np.ndarray, fussy: bool, manner: _Manner
    ) -> tuple[Boxes, np.ndarray]:
        """(K, M) boxes of the step's family in M trials, and what each trial costs."""
        corner = manner.corner
        family = self._family(step, self._drawers[step].draw(scene, rows, draws, fussy, corner is not None))
        cost = np.zeros(len(rows))
        if step.clutter:
            cost += _WISH * self._lift(scene, step, family, rows)
        elif "no_overlap" in self._costs:
            margin = self._plan.params.solver_params.clearance_m - EPSILON
            cost[self._hits(scene, step, family, rows, margin)[1]] = self._costs["no_overlap"]
        own = {slot: family[place] for place, slot in enumerate(step.family)}
        for rule in step.tests:
            if price := _WISH if isinstance(rule, NearArm) else self._costs.get(rule.check):
                slack = rule.shrunk(manner.arm_share) if isinstance(rule, NearArm) else Slack()
                subject, reference = (own.get(slot) or scene[slot][rows] for slot in (rule.subject, rule.reference))
                cost += price * ~rule.holds(subject, reference, slack)
        if corner is not None and not step.clutter:
            cost += _WISH * (np.abs(draws[0] - corner[0, rows]) + np.abs(draws[1] - corner[1, rows])) / 4
        return family, cost

    def _family(self, step: Step, boxes: Boxes) -> Boxes:
        if len(step.family) == 1:
            return boxes[None]
        family = self._plan.slots.carried(boxes[None], step.family)
        family.data[:, 0] = boxes.data
        return family

    def _hits(self, scene: Boxes, step: Step, family: Boxes, rows: np.ndarray, margin: float) -> Span:
        solids, others = self._checker.solids[step], self._checker.obstacles[step]
        return too_near(family[solids], scene, others, rows, margin, not step.support)

    def _lift(self, scene: Boxes, step: Step, family: Boxes, rows: np.ndarray) -> np.ndarray:
        """Raise clutter until it is clear of everything. Returns which trials would land on what is not clutter."""
        assert step.support and isinstance(step.support.relation, kinds.ClutterOn)
        gap = max(step.support.relation.gap_m, self._plan.params.solver_params.clearance_m)
        disturbs, trials = np.zeros(len(rows), bool), np.arange(len(rows))
        while len(trials):
            slots, hit = self._hits(scene, step, family[:, trials], rows[trials], gap - EPSILON)
            hit, rise = trials[hit], np.zeros((3, 1, len(rows)))
            np.maximum.at(rise[2, 0], hit, scene[slots, rows[hit]].top + gap - family[0].bottom[hit])
            family.shift(rise)
            disturbs[hit[~self._clutter[slots]]] = True
            trials = np.flatnonzero(rise[2, 0] > EPSILON / 2)
        return disturbs

    def _face(self, scene: Boxes, step: Step) -> None:
        assert step.facing
        origin = scene[step.slot].origin
        wxyz = self._drawers[step].facing(origin, scene[step.facing.reference].origin)
        boxes = Boxes.at(origin, wxyz, self._plan.slots[step.slot].bounds[..., None])
        scene.data[:, step.family] = self._family(step, boxes).data
