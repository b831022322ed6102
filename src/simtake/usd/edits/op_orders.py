"""An `xformOpOrder` that changes, which USD cannot play, as one order whose ops do nothing while they are not used."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from pxr import Sdf

from simtake.core.series import Series
from simtake.usd.edits.steps import combined, same, steps
from simtake.usd.ops import ORDER
from simtake.usd.values import layout_of

_INVERT, _RESET = "!invert!", "!resetXformStack!"
Order = tuple[str, ...]


def resets_change(orders: Series) -> bool:
    """Whether the prim starts or stops ignoring its parent, which no op can express."""
    return len({_RESET in _listed(value) for value in orders.values}) > 1


def one_order(orders: Series, series_of: Callable[[str], Series | None]) -> dict[str, Series]:
    """The attributes, by name, that give the same transforms under an order that is constant.

    Args:
        series_of: An op's values over the whole take, or None if the prim never has it.
    """
    slots = _merged(list(dict.fromkeys(map(_ops, orders.values))))
    order = [_RESET] * (_RESET in _listed(orders.values[0]))
    written: dict[str, Series] = {}
    for number, (op, users) in enumerate(slots):
        name = op.removeprefix(_INVERT)
        if (own := series_of(name)) is None or (neutral := _neutral(name, own.usd_type)) is None:
            continue
        always = combined(partial(_gated, None, neutral), own, orders, usd_type=own.usd_type)
        gated = combined(partial(_gated, users, neutral), own, orders, usd_type=own.usd_type)
        if not same(always.times, gated.times) or not all(map(same, always.values, gated.values)):
            # The attribute keeps a value while this place in the order is unused, so the place gets a copy.
            op, name = f"{op}:take{number}", f"{name}:take{number}"
        written[name] = gated
        order.append(op)
    return written | {ORDER: steps(orders.times[:1], [order], "token[]")}


def _listed(value: Any) -> list[str]:
    return [] if value is None else [str(op) for op in value]


def _ops(value: Any) -> Order:
    """The ops that count: those after the last reset."""
    ops = _listed(value)
    while _RESET in ops:
        ops = ops[ops.index(_RESET) + 1 :]
    return tuple(ops)


def _merged(orders: list[Order]) -> list[tuple[str, set[Order]]]:
    """One list of ops of which each order is a subsequence, each op with the orders that use it."""
    slots: list[tuple[str, set[Order]]] = []
    for order in orders:
        place = 0
        for op in order:
            found = next((index for index in range(place, len(slots)) if slots[index][0] == op), None)
            if found is None:
                slots.insert(found := place, (op, set()))
            slots[found][1].add(order)
            place = found + 1
    return slots


def _gated(users: set[Order] | None, neutral: np.ndarray, value: Any, order: Any) -> Any:
    return neutral if value is None or (users is not None and _ops(order) not in users) else value


def _neutral(name: str, usd_type: str | None) -> np.ndarray | None:
    """The value at which an op does nothing. None if the attribute cannot be an op."""
    layout = layout_of(Sdf.ValueTypeNames.Find(usd_type)) if usd_type and name.startswith("xformOp:") else None
    if layout is None:
        return None
    kind = name.split(":")[1]
    if kind in ("transform", "orient"):
        identity = np.eye(4, dtype=layout.dtype)
        return identity if kind == "transform" else identity[0]
    return np.full(layout.shape, kind.startswith("scale"), layout.dtype)
