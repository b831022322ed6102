"""The search for layouts: place one asset after another, redraw what does not fit, and start afresh if stuck.

Random numbers come from counter-based streams, so a layout does not depend on the batch that it is solved in.
"""

from typing import NamedTuple

import numpy as np

from simtake.layouts.placement import relations
from simtake.layouts.placement.boxes import Boxes, apply_yaw
from simtake.layouts.placement.checks import Checker, Checks, too_near
from simtake.layouts.placement.plan import PlacementPlan, PlacementStep
from simtake.layouts.placement.rules import EPSILON, NearArmRule, Slack, Span, SupportRule

_DRAWS = 5
"""Random numbers in one trial: three for the position, then the yaw, then whether to square it up."""
_ROAM = np.array([[0.5], [0.5], [0.0]])
"""Metres that an asset strays from its starting position along an axis that nothing limits."""

_GOLDEN = 0x9E3779B97F4A7C15
_WORD = 2**64

_TRIALS = (4, 16, 64, 192)
"""How many poses are drawn at once for an asset, round after round, until one fits."""
_PACKED_TRIALS = (64, 192)
_LOOSE_ATTEMPTS = 3
"""After so many attempts the scene counts as crowded, and assets are packed towards a corner."""
_ARM_SHARES = (1.0, 0.75, 0.65)
"""How much of the arm's reach an attempt uses. A grasp from above seldom works at full stretch."""
_MOST_PAIRS = 200_000
_PREFERRED, _OPTIONAL, _REQUIRED = 1.0, 1e2, 1e5
"""The cost of missing a preference, and of failing an optional or a required check."""


class _PoseSampler:
    """Samples poses of one asset. `envelope` is the lowest and highest centre that it can ever have, each (3,)."""

    def __init__(self, plan: PlacementPlan, step: PlacementStep, envelope: Span) -> None:
        self._step, self._start = step, plan.start[step.slot]
        self._bounds = plan.slots[step.slot].bounds[..., None]
        self._low, self._high = envelope[0][:, None], envelope[1][:, None]
        self._heading = _heading(self._start, 0)
        followed = any(rule.reference in step.family and rule.subject != rule.reference for rule in plan.rules)
        alone = step.support is not None and len(step.guides) == 1
        self._in_support_frame = alone and (not followed or _is_skew(plan, step.guides[0].reference))

    def draw(self, scene: Boxes, rows: np.ndarray, draws: np.ndarray, strict: bool, packed: bool) -> Boxes:
        """(M,) boxes, trial m in the layout `rows[m]`. `packed` squares half of the random yaws up with the support."""
        step = self._step
        references = [scene[rule.reference][rows] for rule in step.guides]
        if step.facing is None:
            wxyz = apply_yaw(self._yaws(scene, rows, draws, packed), self._start.wxyz) if step.random_yaw else None
            return self._position(self._start.wxyz if wxyz is None else wxyz, references, draws, strict)
        target, wxyz = scene[step.facing.reference][rows].origin, self._start.wxyz
        for _ in range(4):  # Where it fits depends on its yaw, which depends on where it is.
            origin = self._position(wxyz, references, draws, strict).origin
            wxyz = self.facing(origin, target)
        return Boxes.at(origin, wxyz, self._bounds)

    def facing(self, origin: np.ndarray, target: np.ndarray) -> np.ndarray:
        """(4, M) orientations that point +X from `origin` at `target`."""
        return apply_yaw(np.arctan2(target[1] - origin[1], target[0] - origin[0]) - self._heading, self._start.wxyz)

    def _yaws(self, scene: Boxes, rows: np.ndarray, draws: np.ndarray, packed: bool) -> np.ndarray:
        yaws, support = draws[3] * 2 * np.pi, self._step.support
        if not packed or support is None:
            return yaws
        heading = _heading(scene[support.reference][rows], support.level_axes[0])
        return np.where(draws[4] < 0.5, heading - self._heading + np.floor(draws[3] * 4) * np.pi / 2, yaws)

    def _position(self, wxyz: np.ndarray, references: list[Boxes], draws: np.ndarray, strict: bool) -> Boxes:
        boxes = Boxes.at(np.zeros((3, draws.shape[1])), wxyz, self._bounds)
        if not self._step.positioned:
            boxes.shift(self._start.origin)
            return boxes
        support = self._step.support
        if support and self._in_support_frame:
            centre = _anywhere_on(support, boxes, references[0], draws)
        else:
            low, high = self._region(boxes, references, strict)
            centre = low + (high - low) * draws[:3]
        if support:
            below = references[self._step.guides.index(support)]
            centre[2] = support.surface(below) + support.relation.clearance_m + boxes.extent[2]
        boxes.shift(centre - boxes.centre)
        return boxes

    def _region(self, boxes: Boxes, references: list[Boxes], strict: bool) -> Span:
        low, high = np.broadcast_arrays(self._low, self._high, boxes.centre)[:2]
        guides = list(zip(self._step.guides, references, strict=True))
        for rule, reference in guides:
            if span := rule.span(boxes, reference):
                low, high = np.maximum(low, span[0]), np.minimum(high, span[1])
        for rule, reference in sorted(guides, key=lambda guide: guide[0].check not in ("at_position", "align_with")):
            if preferred := rule.preferred(boxes, reference, strict):
                low, high = _within(preferred, low, high)
        endless = np.isinf(high - low)
        if endless.any():
            home, roam = np.minimum(np.maximum(self._start.origin + boxes.centre, low), high), 0.0 if strict else _ROAM
            near = _within((home - roam, home + roam), low, high)
            low, high = np.where(endless, near[0], low), np.where(endless, near[1], high)
        return low, high


def _within(preferred: Span, low: np.ndarray, high: np.ndarray) -> Span:
    """The part of a region that is nearest to a preferred region."""
    return np.minimum(np.maximum(preferred[0], low), high), np.minimum(np.maximum(preferred[1], low), high)


def _heading(boxes: Boxes, axis: int) -> np.ndarray:
    return np.arctan2(boxes.axes[1, axis], boxes.axes[0, axis])


def _is_skew(plan: PlacementPlan, slot: int) -> bool:
    """Whether a support's edges can be at an angle to the world's axes."""
    step = plan.step_of(slot)
    square = np.abs(plan.start[slot, 0].axes).max(axis=0).min() > 1 - 1e-9
    return not square or (step is not None and step.rotates)


def _anywhere_on(support: SupportRule, boxes: Boxes, below: Boxes, draws: np.ndarray) -> np.ndarray:
    """Centres drawn in the support's own frame, where none is wasted."""
    room = support.offered(below) * 0.9 if support.overhangs else support.room(boxes, below)
    (first, second), offset = support.level_axes, room * (2 * draws[:2] - 1)
    return below.centre + below.axes[:, first] * offset[0] + below.axes[:, second] * offset[1]


def branch(keys: np.ndarray, *labels: int | np.ndarray) -> np.ndarray:
    """The 64-bit keys of the streams that `labels` name within the streams `keys`. This is SplitMix64."""
    for label in labels:
        if isinstance(label, int):
            keys = keys + np.uint64((label + 1) * _GOLDEN % _WORD)
        else:
            keys = keys + (label.astype(np.uint64) + np.uint64(1)) * np.uint64(_GOLDEN)
        keys = (keys ^ (keys >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        keys = (keys ^ (keys >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        keys = keys ^ (keys >> np.uint64(31))
    return keys


def streams(seed: int, numbers: np.ndarray) -> np.ndarray:
    """The key of each numbered stream of a seed."""
    return branch(np.zeros(1, np.uint64), int(seed), numbers)


def uniform(keys: np.ndarray, count: int) -> np.ndarray:
    """(count, N): the first numbers in [0, 1) of each stream."""
    return (branch(keys, np.arange(count)[:, None]) >> np.uint64(11)) * 2.0**-53


class _Strategy(NamedTuple):
    """What differs from one attempt to the next."""

    corner: np.ndarray | None
    """(2, N) zeros and ones: the corner that each layout is packed towards, if it is packed."""
    arm_share: float


class Solver:
    """Solves batches of layouts. Each has a random stream of its own, and nothing else decides it."""

    def __init__(self, plan: PlacementPlan, envelopes: Span, checker: Checker) -> None:
        self._plan, self._checker = plan, checker
        low, high = envelopes
        self._samplers = {step: _PoseSampler(plan, step, (low[step.slot], high[step.slot])) for step in plan.steps}
        self._costs = {name: _REQUIRED if name in checker.required else _OPTIONAL for name in checker.names}
        self._clutter = np.isin(plan.ranks, [rank for rank, step in enumerate(plan.steps) if step.clutter])
        ranks = plan.ranks
        self._facing_later = [s for s in plan.steps if s.facing and ranks[s.facing.reference] > ranks[s.slot]]

    def solve(self, keys: np.ndarray) -> tuple[Boxes, Checks]:
        """The best scene found from each stream, and its checks."""
        scene, checks, cost = self._attempt(keys, 0, packed=False)
        for attempt in range(1, self._plan.params.max_placement_attempts):
            if not cost.any():
                break
            fits = self._checker.valid({name: checks[name] for name in checks if name != "ik_reachable"}, len(keys))
            crowded = ~fits & (attempt >= _LOOSE_ATTEMPTS)
            for packed in (False, True):
                if len(rows := np.flatnonzero((cost > 0) & (crowded == packed))):
                    other, other_checks, other_cost = self._attempt(keys[rows], attempt, packed)
                    better = other_cost < cost[rows]
                    rows = rows[better]
                    scene.data[:, :, rows], cost[rows] = other.data[:, :, better], other_cost[better]
                    for name, passed in other_checks.items():
                        checks[name][rows] = passed[better]
        return scene, checks

    def _attempt(self, keys: np.ndarray, attempt: int, packed: bool) -> tuple[Boxes, Checks, np.ndarray]:
        scene, keys = Boxes(np.repeat(self._plan.start.data, len(keys), axis=2)), branch(keys, attempt)
        strategy = _Strategy(uniform(keys, 2).round() if packed else None, _ARM_SHARES[attempt % len(_ARM_SHARES)])
        for _ in range(4 if self._facing_later else 1):  # Each pass faces the places that the last one found.
            viable = np.ones(len(keys), bool)
            for step in self._plan.steps:
                viable &= self._place(scene, step, branch(keys, _DRAWS + step.slot), viable, strategy) < _REQUIRED
        for step in self._facing_later:
            self._face(scene, step)
        checks = self._checker.run(scene, self._checker.names)
        return scene, checks, sum((self._costs[name] * ~passed for name, passed in checks.items()), np.zeros(len(keys)))

    def _place(
        self, scene: Boxes, step: PlacementStep, keys: np.ndarray, viable: np.ndarray, strategy: _Strategy
    ) -> np.ndarray:
        """Give an asset its best pose in each layout, and return the cost. A layout that is not viable gets one try."""
        best, rows = np.full(len(keys), np.inf), np.flatnonzero(viable)
        pairs = len(step.family) * (len(self._checker.obstacles[step]) + 8)

        def draw(rows: np.ndarray, number: int, trials: int) -> None:
            size = max(1, _MOST_PAIRS // (pairs * trials))
            for some in (rows[first : first + size] for first in range(0, len(rows), size)):
                draws = uniform(branch(keys[some, None], number * 1000 + np.arange(trials)).ravel(), _DRAWS)
                family, cost = self._try(scene, step, np.repeat(some, trials), draws, number == 0, strategy)
                chosen = cost.reshape(-1, trials).argmin(axis=1) + np.arange(len(some)) * trials
                better = cost[chosen] < best[some]
                scene.data[:, step.family[:, None], some[better]] = family.data[:, :, chosen[better]]
                best[some[better]] = cost[chosen[better]]

        draw(np.flatnonzero(~viable), 0, 1)
        for number, trials in enumerate(_TRIALS if strategy.corner is None else _PACKED_TRIALS):
            draw(rows, number, trials)
            rows = rows[best[rows] >= (_PREFERRED if number < 2 else _OPTIONAL)]
        return best

    def _try(
        self, scene: Boxes, step: PlacementStep, rows: np.ndarray, draws: np.ndarray, strict: bool, strategy: _Strategy
    ) -> tuple[Boxes, np.ndarray]:
        """(K, M) boxes of the step's family in M trials, and what each trial costs."""
        corner = strategy.corner
        family = self._family(step, self._samplers[step].draw(scene, rows, draws, strict, corner is not None))
        cost = np.zeros(len(rows))
        if step.clutter:
            cost += _PREFERRED * self._lift(scene, step, family, rows)
        elif "no_overlap" in self._costs:
            margin = self._plan.params.solver_params.clearance_m - EPSILON
            cost[self._hits(scene, step, family, rows, margin)[1]] = self._costs["no_overlap"]
        own = {slot: family[place] for place, slot in enumerate(step.family)}
        for rule in step.tests:
            if price := _PREFERRED if isinstance(rule, NearArmRule) else self._costs.get(rule.check):
                slack = rule.shrunk(strategy.arm_share) if isinstance(rule, NearArmRule) else Slack()
                subject, reference = (own.get(slot) or scene[slot][rows] for slot in (rule.subject, rule.reference))
                cost += price * ~rule.holds(subject, reference, slack)
        if corner is not None and not step.clutter:
            cost += _PREFERRED * (np.abs(draws[0] - corner[0, rows]) + np.abs(draws[1] - corner[1, rows])) / 4
        return family, cost

    def _family(self, step: PlacementStep, boxes: Boxes) -> Boxes:
        if len(step.family) == 1:
            return boxes[None]
        family = self._plan.slots.boxes_in(boxes[None], step.family)
        family.data[:, 0] = boxes.data
        return family

    def _hits(self, scene: Boxes, step: PlacementStep, family: Boxes, rows: np.ndarray, margin: float) -> Span:
        solids, others = self._checker.solids[step], self._checker.obstacles[step]
        return too_near(family[solids], scene, others, rows, margin, not step.support)

    def _lift(self, scene: Boxes, step: PlacementStep, family: Boxes, rows: np.ndarray) -> np.ndarray:
        """Raise clutter until it is clear of everything. Returns which trials would land on what is not clutter."""
        assert step.support and isinstance(step.support.relation, relations.ClutterOn)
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

    def _face(self, scene: Boxes, step: PlacementStep) -> None:
        assert step.facing
        origin = scene[step.slot].origin
        wxyz = self._samplers[step].facing(origin, scene[step.facing.reference].origin)
        boxes = Boxes.at(origin, wxyz, self._plan.slots[step.slot].bounds[..., None])
        scene.data[:, step.family] = self._family(step, boxes).data
