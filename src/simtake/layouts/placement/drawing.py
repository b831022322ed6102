"""Random poses for one asset, drawn where its relations allow."""

import numpy as np

from simtake.layouts.placement.boxes import Boxes, yawed
from simtake.layouts.placement.plan import Plan, Step
from simtake.layouts.placement.rules import Span, Support

DRAWS = 5
"""Random numbers in one trial: three for the position, then the yaw, then whether to square it up."""
_ROAM = np.array([[0.5], [0.5], [0.0]])
"""Metres that an asset strays from its starting position along an axis that nothing limits."""


class Drawer:
    """Draws one asset. `envelope` is the lowest and highest centre that it can ever have, each (3,)."""

    def __init__(self, plan: Plan, step: Step, envelope: Span) -> None:
        self._step, self._start = step, plan.start[step.slot]
        self._bounds = plan.slots[step.slot].bounds[..., None]
        self._low, self._high = envelope[0][:, None], envelope[1][:, None]
        self._heading = _heading(self._start, 0)
        followed = any(rule.reference in step.family and rule.subject != rule.reference for rule in plan.rules)
        alone = step.support is not None and len(step.guides) == 1
        self._in_support_frame = alone and (not followed or _is_skew(plan, step.guides[0].reference))

    def draw(self, scene: Boxes, rows: np.ndarray, draws: np.ndarray, fussy: bool, tidy: bool) -> Boxes:
        """(M,) boxes, trial m in the layout `rows[m]`. `tidy` squares half of the random yaws up with the support."""
        step = self._step
        references = [scene[rule.reference][rows] for rule in step.guides]
        if step.facing is None:
            wxyz = yawed(self._yaws(scene, rows, draws, tidy), self._start.wxyz) if step.random_yaw else None
            return self._positioned(self._start.wxyz if wxyz is None else wxyz, references, draws, fussy)
        target, wxyz = scene[step.facing.reference][rows].origin, self._start.wxyz
        for _ in range(4):  # Where it fits depends on its yaw, which depends on where it is.
            origin = self._positioned(wxyz, references, draws, fussy).origin
            wxyz = self.facing(origin, target)
        return Boxes.at(origin, wxyz, self._bounds)

    def facing(self, origin: np.ndarray, target: np.ndarray) -> np.ndarray:
        """(4, M) orientations that point +X from `origin` at `target`."""
        return yawed(np.arctan2(target[1] - origin[1], target[0] - origin[0]) - self._heading, self._start.wxyz)

    def _yaws(self, scene: Boxes, rows: np.ndarray, draws: np.ndarray, tidy: bool) -> np.ndarray:
        yaws, support = draws[3] * 2 * np.pi, self._step.support
        if not tidy or support is None:
            return yaws
        heading = _heading(scene[support.reference][rows], support.level_axes[0])
        return np.where(draws[4] < 0.5, heading - self._heading + np.floor(draws[3] * 4) * np.pi / 2, yaws)

    def _positioned(self, wxyz: np.ndarray, references: list[Boxes], draws: np.ndarray, fussy: bool) -> Boxes:
        boxes = Boxes.at(np.zeros((3, draws.shape[1])), wxyz, self._bounds)
        if not self._step.positioned:
            boxes.shift(self._start.origin)
            return boxes
        support = self._step.support
        if support and self._in_support_frame:
            centre = _anywhere_on(support, boxes, references[0], draws)
        else:
            low, high = self._region(boxes, references, fussy)
            centre = low + (high - low) * draws[:3]
        if support:
            below = references[self._step.guides.index(support)]
            centre[2] = support.surface(below) + support.relation.clearance_m + boxes.extent[2]
        boxes.shift(centre - boxes.centre)
        return boxes

    def _region(self, boxes: Boxes, references: list[Boxes], fussy: bool) -> Span:
        low, high = np.broadcast_arrays(self._low, self._high, boxes.centre)[:2]
        guides = list(zip(self._step.guides, references, strict=True))
        for rule, reference in guides:
            if span := rule.span(boxes, reference):
                low, high = np.maximum(low, span[0]), np.minimum(high, span[1])
        for rule, reference in sorted(guides, key=lambda guide: guide[0].check not in ("at_position", "align_with")):
            if wish := rule.wish(boxes, reference, fussy):
                low, high = _within(wish, low, high)
        endless = np.isinf(high - low)
        if endless.any():
            home, roam = np.minimum(np.maximum(self._start.origin + boxes.centre, low), high), _ROAM * (not fussy)
            near = _within((home - roam, home + roam), low, high)
            low, high = np.where(endless, near[0], low), np.where(endless, near[1], high)
        return low, high


def _within(wish: Span, low: np.ndarray, high: np.ndarray) -> Span:
    """The part of a region that is nearest to a wish."""
    return np.minimum(np.maximum(wish[0], low), high), np.minimum(np.maximum(wish[1], low), high)


def _heading(boxes: Boxes, axis: int) -> np.ndarray:
    return np.arctan2(boxes.axes[1, axis], boxes.axes[0, axis])


def _is_skew(plan: Plan, slot: int) -> bool:
    """Whether a support's edges can be at an angle to the world's axes."""
    step = plan.step_of(slot)
    square = np.abs(plan.start[slot, 0].axes).max(axis=0).min() > 1 - 1e-9
    return not square or (step is not None and step.turns)


def _anywhere_on(support: Support, boxes: Boxes, below: Boxes, draws: np.ndarray) -> np.ndarray:
    """Centres drawn in the support's own frame, where none is wasted."""
    room = support.offered(below) * 0.9 if support.overhangs else support.room(boxes, below)
    (first, second), offset = support.level_axes, room * (2 * draws[:2] - 1)
    return below.centre + below.axes[:, first] * offset[0] + below.axes[:, second] * offset[1]
