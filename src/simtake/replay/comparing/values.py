"""Comparing the channels, properties and outcomes of two takes."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from simtake.core.channels import is_action, is_outcome
from simtake.core.errors import listing
from simtake.core.lazy import LazyArray, blocks, row_bytes
from simtake.core.series import Series
from simtake.geometry import transforms
from simtake.replay.comparing.results import Tally, gaps
from simtake.replay.comparing.selection import Selection
from simtake.replay.comparing.sides import (
    ALWAYS,
    NEAR,
    Side,
    Span,
    confined,
    matched,
    same_clock,
    samples_at,
    with_jumps,
    within,
)
from simtake.replay.findings import Difference

_OUTCOMES = {True: "a success", False: "a failure", None: "not marked"}


@dataclass(frozen=True)
class _Samples:
    """One side of a channel or a property.

    Attributes:
        fallback: Gives the stage's value wherever the series has none.
        from_usd: USD extends an attribute's samples over all time, so it cannot say that there is no value yet.
    """

    series: Series | None
    times: np.ndarray
    fallback: Callable[[float], Any] | None = None
    from_usd: bool = False

    @property
    def held(self) -> bool:
        return self.series is not None and self.series.interpolation == "held"

    def at(self, times: np.ndarray, is_rotation: bool) -> Iterator[Any]:
        if self.series is None:
            return map(self._own, times.tolist())
        return (
            self._value(self.series, is_rotation, *row) for row in zip(times, *matched(self.times, times), strict=True)
        )

    def _own(self, time: float) -> Any:
        return self.fallback(time) if self.fallback else None

    def _value(self, series: Series, is_rotation: bool, time: float, before: int, after: int, fraction: float) -> Any:
        value = series.values[before]
        if value is None or (self.fallback and self.held and time < self.times[0] - NEAR):
            return self._own(time)
        if not fraction or self.held or np.asarray(value).dtype.kind != "f":
            return value
        if np.shape(following := series.values[after]) != np.shape(value):
            return value
        if is_rotation:
            return transforms.slerp(value, following, np.asarray(fraction))
        return value + fraction * (np.asarray(following) - value)


def compare_channels(
    a: Side, b: Side, selection: Selection, tally: Tally, overlap: Span | None, *, is_branch: bool
) -> None:
    """A missing channel is a difference, unless that side cannot hold channels at all, as a USD file cannot.

    A branch and its parent, or a log and a recording, are compared in the channels that both have. Within an `overlap`
    that is from when both have a sample.
    """
    for side, other in ((a, b), (b, a)):
        chosen = (name for name in other.take.channels if selection.has("channels", name))
        if absent := [name for name in chosen if name not in side.take.channels]:
            if is_branch or a.is_log != b.is_log:
                tally.notes.append(f"{side.label} lacks these channels, so they are not compared: {listing(absent)}.")
            elif side.take.number is not None or side.take.channels:
                tally.add(Difference(quantity=f"channels missing from {side.label}", detail=listing(absent)))
            else:
                tally.notes.append(f"{side.label} holds no channels, so these are not compared: {listing(absent)}.")
    for name in (name for name in a.take.channels if name in b.take.channels and selection.compares("channels", name)):
        ours, theirs = (
            _Samples(side.take.channels[name], side.take.channels[name].times - side.start) for side in (a, b)
        )
        span = ALWAYS
        if overlap:  # An action at the last moment begins a step that only one side has.
            first = max(overlap[0], *ours.times[:1], *theirs.times[:1])
            span = first, overlap[1] - 4 * NEAR * is_action(name)
        elif a.is_log != b.is_log and len(a.times) and len(b.times) and not is_outcome(name):
            span = -np.inf, min(a.end, b.end)  # A dataset has no observation after its last action.
        _compare("channel", name, ours, theirs, tally, span)


def compare_properties(a: Side, b: Side, tally: Tally, span: Span, identical: Span | None) -> None:
    """A property that one side does not list is looked up on its stage.

    While the simulator's states are `identical`, what it stored with each frame is compared at shared frames only.
    """
    listed = [side.named((path, each) for path, each in side.take.properties.items() if len(each)) for side in (a, b)]
    absent: dict[Side, list[str]] = {a: [], b: []}
    for name in listed[0] | listed[1]:
        if lacking := [
            side
            for side, own in zip((a, b), listed, strict=True)
            if name not in own and (side.is_log or not side.on_stage(name))
        ]:
            absent[lacking[0]].append(name)
        else:
            ours, theirs = _property(a, name, listed[0]), _property(b, name, listed[1])
            of_frames = len(ours.times) == len(a.times) and len(theirs.times) == len(b.times) and not ours.held
            _compare("property", name, ours, theirs, tally, span, identical if of_frames else None)
    for side, names in absent.items():
        if names and ((side.take.stage and not side.is_log) or side.take.properties):
            tally.add(Difference(quantity=f"properties missing from {side.label}", detail=listing(names)))
        elif names:
            tally.notes.append(f"{side.label} holds no properties, so these are not compared: {listing(names)}.")


def compare_success(a: Side, b: Side, tally: Tally) -> None:
    can_hold = all(
        (side.take.number is not None and not side.is_log) or side.take.success is not None for side in (a, b)
    )
    if can_hold and a.take.success != b.take.success:
        detail = f"A is {_OUTCOMES[a.take.success]} and B is {_OUTCOMES[b.take.success]}"
        tally.add(Difference(quantity="success", time=a.take.duration, detail=detail))


def _property(side: Side, name: str, listed: dict[str, Series]) -> _Samples:
    series = listed.get(name)
    times = np.empty(0) if series is None else with_jumps(series.times, side.take.fps) - side.start
    from_usd = side.take.number is None and side.take.stage is not None
    return _Samples(series, times, lambda time: side.scenery.value(side.own_path(name), time + side.start), from_usd)


def _compare(
    quantity: str, name: str, a: _Samples, b: _Samples, tally: Tally, span: Span, identical: Span | None = None
) -> None:
    """At the samples of both sides within `span`; but within `identical`, only at those that they share."""
    if span != ALWAYS and not (a.held or b.held):
        a, b = replace(a, times=confined(a.times, b.times, span)), replace(b, times=confined(b.times, a.times, span))
    present = [each for each in (a, b) if len(each.times)]
    if len(present) < 2 and quantity == "channel":
        if present:
            tally.add(Difference(quantity=quantity, name=name, detail="one side has no samples"))
        return
    if same_clock(a.times, b.times):
        clocks = [a.times]
    elif a.held or b.held or len(present) < 2:
        clocks = [np.unique(np.concatenate([each.times for each in present]))]
    else:
        clocks = [a.times, b.times]
    for times in clocks:
        wanted = within(times, span)
        if identical:
            wanted &= (samples_at(a.times, times) * samples_at(b.times, times) > 0) | ~within(times, identical)
        _compare_at(times[wanted], quantity, name, a, b, tally)


def _compare_at(times: np.ndarray, quantity: str, name: str, a: _Samples, b: _Samples, tally: Tally) -> None:
    types = [each.series.usd_type or "" for each in (a, b) if each.series]
    is_rotation = quantity == "property" and (
        ".xformOp:orient" in name or any(each.startswith("quat") for each in types)
    )

    def measure(start: int, ours: np.ndarray, theirs: np.ndarray) -> None:
        if is_rotation and ours.shape[-1:] == (4,):
            theirs = np.where(transforms.dot(ours, theirs)[..., None] < 0, -theirs, theirs)
        flat = len(ours), ours[0].size
        tally.measure(
            gaps(ours, theirs).reshape(flat),
            np.abs(ours.reshape(flat)) if ours.dtype.kind == "f" else 0,
            lambda row, _, size: Difference(quantity=quantity, name=name, size=size, time=float(times[start + row])),
        )

    tables = [each.series.values for each in (a, b) if each.series and same_clock(each.times, times)]
    tables = [each for each in tables if isinstance(each, np.ndarray | LazyArray) and each.dtype.kind in "biuf"]
    if len(tables) == 2 and np.shape(tables[0]) == np.shape(tables[1]):
        for rows in blocks(len(times), 8 * row_bytes(tables[0])):  # type: ignore[arg-type]
            measure(rows.start, np.asarray(tables[0][rows]), np.asarray(tables[1][rows]))
        return
    for row, pair in enumerate(zip(a.at(times, is_rotation), b.at(times, is_rotation), strict=True)):
        ours, theirs = (_comparable(name, value) for value in pair)
        if (ours is None and b.from_usd) or (theirs is None and a.from_usd):
            continue
        tally.compared = True
        if isinstance(ours, np.ndarray) and isinstance(theirs, np.ndarray) and ours.shape == theirs.shape:
            measure(row, ours[None], theirs[None])
        elif isinstance(ours, np.ndarray) or isinstance(theirs, np.ndarray) or ours != theirs:
            detail = f"A has {_shown(ours)} and B has {_shown(theirs)}"
            tally.add(Difference(quantity=quantity, name=name, time=float(times[row]), detail=detail))


def _comparable(name: str, value: Any) -> Any:
    """Numbers as an array, and anything else as plain Python. Visibility may be given as a truth value."""
    try:
        array = np.asarray(value)
    except ValueError:  # Lists of unequal lengths.
        return value
    if array.dtype.kind == "b" and name.endswith(".visibility"):
        return "inherited" if array else "invisible"
    return array if array.dtype.kind in "biuf" else array.tolist()


def _shown(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return f"an array of shape {value.shape}" if value.ndim else str(value)
    text = "no value" if value is None else repr(value)
    return text if len(text) <= 60 else f"{text[:57]}..."
