"""Recorded attribute values as the series that a take's layer holds."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from pxr import Sdf, Usd, UsdGeom

from simtake.core.diagnostics import Notes
from simtake.core.series import Series
from simtake.usd.physics_removal import JOINT_ENABLED
from simtake.usd.stage_edits.changes import combine, prepend, settle, steps, values_equal
from simtake.usd.stage_edits.prims import PrimChanges
from simtake.usd.stage_edits.scope import is_present
from simtake.usd.stages import rate_of
from simtake.usd.values import layout_of, to_numpy
from simtake.usd.xform_ops import ORDER

_INVERT, _RESET = "!invert!", "!resetXformStack!"
_OpOrder = tuple[str, ...]

_UNIFORM = "These attributes are uniform but changed. The take has their samples, which most viewers ignore: {}."
_RESETS = (
    "These prims began or ceased to reset their transform stack, which USD cannot sample; they keep the first: {}."
)


class AttributeChanges:
    """Completes recorded attribute values from the initial stage, and drops those that equal the stage's.

    Args:
        stage: The stage as it began, with `prims.layer` over it.

    Attributes:
        series: By attribute path: where the value changed, from the first frame on.
    """

    def __init__(
        self, stage: Usd.Stage, recorded: Mapping[str, Series], prims: PrimChanges, start: float, end: float
    ) -> None:
        self.series: dict[str, Series] = {}
        self.notes = Notes(most=8)
        self._stage, self._prims, self._start, self._end = stage, prims, start, end
        self._code = start * rate_of(stage)
        by_prim: dict[str, dict[str, Series]] = {path: {} for path in [*prims.presence, *sorted(prims.defined)]}
        for path, series in recorded.items():
            owner, _, name = path.rpartition(".")
            if name != JOINT_ENABLED:  # Joints stay off, as in the stage.
                by_prim.setdefault(owner, {})[name] = series
        for owner, named in by_prim.items():
            if is_present(prim := stage.GetPrimAtPath(owner)):
                self.series |= {f"{owner}.{name}": series for name, series in self._changes_of(prim, named).items()}

    def _changes_of(self, prim: Usd.Prim, recorded: Mapping[str, Series]) -> dict[str, Series]:
        path = str(prim.GetPath())
        presence, whole = self._prims.presence.get(path), path in self._prims.defined
        born = self._start if presence is None else presence.times[np.argmax(list(presence.values))]
        tracks = {}
        for name, series in recorded.items():
            # An attribute that the prim lacks was made and removed again within one frame.
            if (attribute := prim.GetAttribute(name)) and len(series := settle(series, self._end)):
                series = self._from_the_start(attribute, series, born)
                first = series.values[0]
                if len(series) > 1 or (whole and first is not None) or self._differs(attribute, first):
                    tracks[name] = series
        if whole:
            own = [each.GetName() for each in prim.GetAuthoredAttributes() if each.HasAuthoredValue()]
            tracks |= {name: self._stage_value(prim, name) for name in own if name not in tracks}
        if presence is not None and prim.IsA(UsdGeom.Imageable):
            visibility = tracks.get("visibility") or self._stage_value(prim, "visibility")
            tracks["visibility"] = combine(_shown, presence, visibility, usd_type="token")
        self._fix_order(prim, tracks)
        for name, series in tracks.items():
            uniform = (attribute := prim.GetAttribute(name)) and attribute.GetVariability() == Sdf.VariabilityUniform
            if uniform and sum(value is not None for value in series.values) > 1:
                self.notes.add(_UNIFORM, f"{path}.{name}")
        return tracks

    def _from_the_start(self, attribute: Usd.Attribute, series: Series, born: float) -> Series:
        """Extend a series to the start: with the stage's value, or with its first if the prim did not yet exist."""
        series = replace(series, usd_type=str(attribute.GetTypeName()))
        if series.times[0] > born and not values_equal(first := self._value(attribute), series.values[0]):
            return prepend(series, self._start, first)
        return replace(series, times=np.concatenate([[self._start], series.times[1:]]))

    def _fix_order(self, prim: Usd.Prim, tracks: dict[str, Series]) -> None:
        if (orders := tracks.get(ORDER)) and len(orders) > 1:
            if _resets_change(orders):
                self.notes.add(_RESETS, prim.GetPath())
            tracks |= _constant_order(orders, partial(self._whole, prim, dict(tracks)))
        elif ops := {name for name in tracks if name.startswith("xformOp:")}:
            order = list((orders or self._stage_value(prim, ORDER)).values[0] or [])
            if not ops.issubset(order):  # Stating the order keeps the writer from adding an op that moved nothing.
                tracks[ORDER] = steps([self._start], [order], "token[]")

    def _whole(self, prim: Usd.Prim, tracks: Mapping[str, Series], name: str) -> Series | None:
        return tracks.get(name) or (self._stage_value(prim, name) if prim.HasAttribute(name) else None)

    def _stage_value(self, prim: Usd.Prim, name: str) -> Series:
        attribute = prim.GetAttribute(name)
        value, usd_type = (self._value(attribute), str(attribute.GetTypeName())) if attribute else (None, None)
        return steps([self._start], [value], usd_type)

    def _value(self, attribute: Usd.Attribute) -> Any:
        return to_numpy(attribute.Get(self._code), attribute.GetTypeName())

    def _differs(self, attribute: Usd.Attribute, value: Any) -> bool:
        own = self._value(attribute)
        if own is not None and value is not None and not np.size(own) and not np.size(value):
            value = own  # An empty array's shape is lost in the journal.
        return attribute.ValueMightBeTimeVarying() or not values_equal(own, value)


def _resets_change(orders: Series) -> bool:
    """Whether the prim starts or stops ignoring its parent, which no op can express."""
    return len({_RESET in _op_names(value) for value in orders.values}) > 1


def _constant_order(orders: Series, series_of: Callable[[str], Series | None]) -> dict[str, Series]:
    """Op series, by name, that give the same transforms as `orders` under one constant `xformOpOrder`.

    Args:
        series_of: An op's values over the whole take, or None if the prim never has it.
    """
    slots = _merge_orders(list(dict.fromkeys(map(_ops, orders.values))))
    order = [_RESET] if _RESET in _op_names(orders.values[0]) else []
    written: dict[str, Series] = {}
    for number, (op, users) in enumerate(slots):
        name = op.removeprefix(_INVERT)
        if (own := series_of(name)) is None or (identity := _identity_value(name, own.usd_type)) is None:
            continue
        always = combine(partial(_gate, None, identity), own, orders, usd_type=own.usd_type)
        gated = combine(partial(_gate, users, identity), own, orders, usd_type=own.usd_type)
        if not values_equal(always.times, gated.times) or not all(map(values_equal, always.values, gated.values)):
            # The attribute keeps a value while this place in the order is unused, so the place gets a copy.
            op, name = f"{op}:take{number}", f"{name}:take{number}"
        written[name] = gated
        order.append(op)
    return written | {ORDER: steps(orders.times[:1], [order], "token[]")}


def _op_names(value: Any) -> list[str]:
    return [] if value is None else [str(op) for op in value]


def _ops(value: Any) -> _OpOrder:
    """The ops that count: those after the last reset."""
    ops = _op_names(value)
    while _RESET in ops:
        ops = ops[ops.index(_RESET) + 1 :]
    return tuple(ops)


def _merge_orders(orders: list[_OpOrder]) -> list[tuple[str, set[_OpOrder]]]:
    """One list of ops of which each order is a subsequence, each op with the orders that use it."""
    slots: list[tuple[str, set[_OpOrder]]] = []
    for order in orders:
        place = 0
        for op in order:
            found = next((index for index in range(place, len(slots)) if slots[index][0] == op), None)
            if found is None:
                slots.insert(found := place, (op, set()))
            slots[found][1].add(order)
            place = found + 1
    return slots


def _gate(users: set[_OpOrder] | None, identity: np.ndarray, value: Any, order: Any) -> Any:
    return identity if value is None or (users is not None and _ops(order) not in users) else value


def _identity_value(name: str, usd_type: str | None) -> np.ndarray | None:
    """The value at which an op does nothing. None if the attribute cannot be an op."""
    layout = layout_of(Sdf.ValueTypeNames.Find(usd_type)) if usd_type and name.startswith("xformOp:") else None
    if layout is None:
        return None
    kind = name.split(":")[1]
    if kind in ("transform", "orient"):
        identity = np.eye(4, dtype=layout.dtype)
        return identity if kind == "transform" else identity[0]
    return np.full(layout.shape, kind.startswith("scale"), layout.dtype)


def _shown(present: bool, visibility: str | None) -> str:
    return (visibility or "inherited") if present else "invisible"
