"""Whether clutter has stayed on, or in, what it was dropped on."""

from collections.abc import Sequence
from dataclasses import dataclass

import mujoco
import numpy as np

from simtake.core.errors import InputError, suggestion
from simtake.core.poses import Poses
from simtake.layouts.building.shapes import bounds_of
from simtake.layouts.environment import Asset, Environment
from simtake.layouts.placement.relations import Relation
from simtake.layouts.settling.params import SupportContainment
from simtake.layouts.settling.states import States
from simtake.layouts.settling.verdicts import Reasons, motion

_SETTING = "settle.validators.support_containment.minimum_resting_heights_m"
_SUPPORT_TURN_DEG = 2.0


@dataclass(frozen=True)
class _Pile:
    support: Asset
    floor: float
    pieces: list[Asset]


class Containment:
    """The check `support_containment`. It measures the shapes themselves, since a tumbled ball's box overhangs it."""

    def __init__(self, environment: Environment, limits: SupportContainment, support_shift_m: float) -> None:
        self._environment, self._limits, self._shift = environment, limits, support_shift_m
        self._data = mujoco.MjData(environment.model)
        dropped: dict[str, list[Asset]] = {}
        for relation in clutter_relations(environment):
            dropped.setdefault(str(relation.reference), []).append(environment.assets[relation.subject])
        if unknown := [key for key in limits.minimum_resting_heights_m if key not in dropped]:
            hint = suggestion(unknown[0], list(dropped))
            raise InputError(f"{_SETTING}: no clutter is dropped on {unknown[0]!r}. {hint}")
        assets = environment.assets
        self._piles = [_Pile(assets[key], self._floor(assets[key]), pieces) for key, pieces in dropped.items()]
        self._clutter = {geom for pile in self._piles for piece in pile.pieces for geom in piece.geoms}

    def __call__(self, start: States, end: States) -> Reasons:
        reasons = {}
        for row in range(len(end)):
            self._pose(start, row)
            before = [self._frame(pile.support) for pile in self._piles]
            self._pose(end, row)
            if faults := [fault for each in zip(self._piles, before, strict=True) for fault in self._faults(*each)]:
                reasons[row] = "; ".join(faults)
        return reasons

    def _floor(self, support: Asset) -> float:
        low, high = support.bounds[:, 2]
        given = self._limits.minimum_resting_heights_m.get(support.key)
        if given is not None and not low <= given <= high:
            raise InputError(f"{_SETTING}: {given:g} is outside {support.key!r}, which spans {low:g} to {high:g}.")
        if given is None and support.cavity is None and not support.flat_top:
            raise InputError(
                f"Clutter is dropped on {support.key!r}, which is neither flat on top nor hollow. Say how low things "
                f"may rest, in its own frame, with {_SETTING}.{support.key}=<metres>. If it should be hollow, give it "
                "`collision: concave`."
            )
        return given if given is not None else high if support.cavity is None else low

    def _pose(self, states: States, row: int) -> None:
        states.load(row, self._data)
        mujoco.mj_kinematics(self._environment.model, self._data)

    def _frame(self, support: Asset) -> Poses:
        body = self._data.body(support.body)
        return body.xpos.copy(), body.xquat.copy()

    def _faults(self, pile: _Pile, before: Poses) -> list[str]:
        found: dict[str, list[str]] = {}
        sound = np.isfinite(self._data.qpos).all()
        outside = self._beside(pile.support) if sound and pile.support.cavity is not None else set()
        for piece in pile.pieces:
            if fault := self._fault(pile, piece, outside) if sound else "diverged":
                found.setdefault(fault, []).append(piece.key)
        faults = [f"{fault}: {', '.join(keys)}" for fault, keys in found.items()]
        moved, turned = motion(before, self._frame(pile.support))
        if moved > self._shift or turned > _SUPPORT_TURN_DEG:
            faults.append(f"moved {moved:.6f} m and rotated {turned:.3f} deg")
        return [f"support {pile.support.key}: {fault}" for fault in faults]

    def _fault(self, pile: _Pile, piece: Asset, outside: set[int]) -> str | None:
        model, support = self._environment.model, pile.support
        origin = support.pose.position if support.role == "reference" else 0.0
        low, high = bounds_of(model, self._data, piece.geoms, model.body(support.body).id) - origin
        margin, (near, far) = self._limits.containment_margin_m, support.bounds[:, :2]
        if (low[:2] < near - margin).any() or (high[:2] > far + margin).any() or not outside.isdisjoint(piece.geoms):
            return "fell off"
        return "fell through" if low[2] < pile.floor - self._limits.fall_through_tolerance_m else None

    def _beside(self, container: Asset) -> set[int]:
        """Geoms that lie on what a container stands on: a round bowl's box also covers the table under its rim."""
        model, data = self._environment.model, self._data
        mujoco.mj_collision(model, data)
        low, high = bounds_of(model, data, container.geoms, 0)[:, 2]
        beneath = data.contact.geom[data.contact.pos[:, 2] < low + 0.05 * (high - low)].tolist()
        allowed = self._clutter.union(container.geoms)
        return {geom for pair in beneath if not allowed.issuperset(pair) for geom in pair}


def clutter_relations(environment: Environment) -> Sequence[Relation]:
    """Those that drop something."""
    return [relation for relation in environment.relations if relation.kind == "clutter_on"]
