"""Pairing the joints of two takes, and the error, offset and lag of each."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from simtake.core.errors import InputError
from simtake.core.lazy import Array
from simtake.core.take import JointPrim
from simtake.formats.logs.binding import bind
from simtake.replay.comparing.lags import Curve, CurvePair, differences, own_lag
from simtake.replay.comparing.log_columns import PAIRING, pairing_note
from simtake.replay.comparing.results import JointError, Tally, gaps
from simtake.replay.comparing.selection import Selection
from simtake.replay.comparing.sides import Brackets, Side, matched
from simtake.replay.findings import Difference

_Joints = dict[str, tuple[JointPrim | None, Array]]


class JointPair(NamedTuple):
    """One joint of A, or one that only B lists.

    Attributes:
        partner: Its name in B.
        values: On each side, at its frames. A number is the value on the stage of a side that does not list the joint.
    """

    name: str
    partner: str
    prim: JointPrim | None
    values: tuple[Array | float, Array | float]

    @property
    def unit(self) -> str:
        return {"angular": "rad", "linear": "m"}[self.prim.kind] if self.prim else ""


class JointPairs:
    """The chosen joints of two takes, paired by name, else by prim, else as a log's columns are bound to a model.

    Attributes:
        missing: The other chosen joints, by the label of the side that lacks them.
        notes: How joints of different names were paired, or why they could not be.
    """

    def __init__(self, a: Side, b: Side, selection: Selection) -> None:
        self._sides = a, b
        self.notes: list[str] = [note for side in (a, b) if (note := side.take.provenance.get(PAIRING))]
        ours, theirs = _joints(a), _joints(b)
        pairs = []
        for name, partner in self._partners(ours, theirs).items():
            (prim, values), (other_prim, others) = ours.pop(name), theirs.pop(partner)
            pairs.append(JointPair(name, partner, prim or other_prim, (values, others)))
        self.missing: dict[str, list[str]] = {b.label: [], a.label: []}
        for side, alone in ((b, ours), (a, theirs)):
            for name, (prim, values) in alone.items():
                known = prim and not side.is_log and side.on_stage(prim.path)
                still = side.scenery.joint(prim._replace(path=side.own_path(prim.path))) if prim and known else None
                if still is not None:
                    pairs.append(JointPair(name, name, prim, (values, still) if side is b else (still, values)))
                elif selection.has("joints", name):
                    self.missing[side.label].append(name)
        self.pairs = [each for each in pairs if selection.compares("joints", each.name, each.partner)]
        self._sums, self._largest = np.zeros((len(self.pairs), 3)), np.zeros(len(self.pairs))

    def curves(self) -> Iterator[CurvePair]:
        """Those of the joints that both sides list, on the shared clock."""
        return filter(None, map(self._curves, self.pairs))

    def compare(self, times: np.ndarray, at: Callable[..., Difference], tally: Tally, *, is_main: bool) -> None:
        """`at` makes a difference at a row of `times`. Means are taken over the frames of the main clock."""

        def describe(pair: JointPair) -> Callable[[int, int, float], Difference]:
            return lambda row, _, size: at(row, quantity="position of joint", name=pair.name, size=size, unit=pair.unit)

        places = [matched(side.times, times) for side in self._sides]
        for row, pair in enumerate(self.pairs):
            ours, theirs = (_blend(values, each)[:, None] for values, each in zip(pair.values, places, strict=True))
            sizes = gaps(ours, theirs)
            tally.measure(sizes, np.abs(ours), describe(pair), ["position" if pair.unit == "m" else "angle"])
            kept = np.isfinite(ours) & np.isfinite(theirs)
            errors = theirs[kept] - ours[kept]
            self._largest[row] = max(self._largest[row], np.abs(errors).max(initial=0))
            if is_main:
                self._sums[row] += len(errors), errors.sum(), errors @ errors

    def errors(self, shift: float, *, with_lags: bool) -> list[JointError]:
        """What `compare` has found. `shift` is the offset that has been taken out of B's clock."""
        found = []
        for pair, (count, total, squares), largest in zip(self.pairs, self._sums, self._largest, strict=True):
            if not count:
                continue
            offset, lag = total / count, None
            if with_lags and (curves := self._curves(pair)) and (lag := own_lag(curves)):
                offset = differences(curves, lag).mean()
            found.append(
                JointError(
                    name=pair.name,
                    partner=pair.partner,
                    unit=pair.unit,
                    rms=float(np.sqrt(squares / count)),
                    largest=float(largest),
                    offset=float(offset),
                    lag=None if lag is None else round(lag + shift, 9),
                )
            )
        return found

    def _curves(self, pair: JointPair) -> CurvePair | None:
        if any(isinstance(each, float) for each in pair.values):
            return None
        a, b = (Curve(side.times, np.asarray(each, float)) for side, each in zip(self._sides, pair.values, strict=True))
        return a, b

    def _partners(self, ours: _Joints, theirs: _Joints) -> dict[str, str]:
        by_path = {prim.path: name for name, (prim, _) in theirs.items() if prim and name not in ours}
        found = {}
        for name, (prim, _) in ours.items():
            if (match := name if name in theirs else by_path.pop(prim.path if prim else "", None)) is not None:
                found[name] = match
        a, b = self._sides
        if (a.is_log or b.is_log) and len(found) < min(len(ours), len(theirs)):
            taken = set(found.values())
            bound = {
                x: y for x, y in self._bound(list(ours), list(theirs)).items() if x not in found and y not in taken
            }
            found |= bound
        return {name: found[name] for name in ours if name in found}

    def _bound(self, ours: list[str], theirs: list[str]) -> dict[str, str]:
        """The log's joints as the columns, and the other side's as the model's. Of two logs, one without a model."""
        a, b = self._sides
        is_ours = (a.is_log, a.take.stage is None) > (b.is_log, b.take.stage is None)
        columns, joints = (ours, theirs) if is_ours else (theirs, ours)
        try:
            binding = bind(columns, joints, None, joints, in_order=(a if is_ours else b).binds_in_order)
        except InputError as error:
            self.notes.append(f"The joints of {'A' if is_ours else 'B'} cannot be paired: {error}")
            return {}
        pairs = [(columns[place], joint) for joint, place in binding.columns.items()]
        found = dict(pairs if is_ours else [pair[::-1] for pair in pairs])
        self.notes += filter(None, [pairing_note(binding.rule, found.items())])
        return found


def _joints(side: Side) -> _Joints:
    """By name, each joint's prim under its shared path, and its values."""
    take = side.take
    shared = {name: path for path, name in side.named((p.path, name) for name, p in take.joint_prims.items()).items()}
    return {
        name: (take.joint_prims[name]._replace(path=shared[name]) if name in shared else None, values)
        for name, values in take.joints.items()
        if name in shared or not side.is_part
    }


def _blend(values: Array | float, brackets: Brackets) -> np.ndarray:
    before, after, fractions = brackets
    if isinstance(values, float):
        return np.full(len(before), values)
    column = np.asarray(values, np.float64)
    with np.errstate(invalid="ignore"):
        return np.where(fractions > 0, column[before] + fractions * (column[after] - column[before]), column[before])
