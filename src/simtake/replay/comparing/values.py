"""Comparing the channels, properties and outcomes of two takes."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from simtake.core import poses
from simtake.core.errors import listing
from simtake.core.lazy import LazyArray, blocks, row_bytes
from simtake.core.series import Series
from simtake.replay.comparing.clocks import NEAR, matched, same_clock, with_jumps
from simtake.replay.comparing.sides import Side
from simtake.replay.comparing.tally import Tally, closest, gaps
from simtake.replay.findings import Difference

_OUTCOMES = {True: "a success", False: "a failure", None: "not marked"}


@dataclass(frozen=True)
class _Values:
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

    def at(self, times: np.ndarray, turning: bool) -> Iterator[Any]:
        if self.series is None:
            return map(self._own, times.tolist())
        return (self._value(self.series, turning, *row) for row in zip(times, *matched(self.times, times), strict=True))

    def _own(self, time: float) -> Any:
        return self.fallback(time) if self.fallback else None

    def _value(self, series: Series, turning: bool, time: float, before: int, after: int, fraction: float) -> Any:
        value = series.values[before]
        if value is None or (self.fallback and self.held and time < self.times[0] - NEAR):
            return self._own(time)
        if not fraction or self.held or np.asarray(value).dtype.kind != "f":
            return value
        if np.shape(following := series.values[after]) != np.shape(value):
            return value
        if turning:
            return poses.slerp(value, following, np.asarray(fraction))
        return value + fraction * (np.asarray(following) - value)


def compare_channels(a: Side, b: Side, tally: Tally) -> None:
    """An episode of a session can hold channels even if it has none. A USD file, or bare poses, cannot."""
    for side, other in ((a, b), (b, a)):
        if absent := [name for name in other.take.channels if name not in side.take.channels]:
            if side.take.number is not None or side.take.channels:
                tally.add(Difference(quantity=f"channels missing from {side.label}", detail=listing(absent)))
            else:
                tally.notes.append(f"{side.label} holds no channels, so these are not compared: {listing(absent)}.")
    for name in (name for name in a.take.channels if name in b.take.channels):
        ours, theirs = (_Values(side.take.channels[name], side.take.channels[name].times) for side in (a, b))
        _compare("channel", name, ours, theirs, tally)


def compare_properties(a: Side, b: Side, tally: Tally) -> None:
    """A property that one side does not list is looked up on its stage."""
    listed = [side.named((path, each) for path, each in side.take.properties.items() if len(each)) for side in (a, b)]
    absent: dict[Side, list[str]] = {a: [], b: []}
    for name in listed[0] | listed[1]:
        if lacking := [
            side for side, own in zip((a, b), listed, strict=True) if not (name in own or side.on_stage(name))
        ]:
            absent[lacking[0]].append(name)
        else:
            _compare("property", name, _property(a, name, listed[0]), _property(b, name, listed[1]), tally)
    for side, names in absent.items():
        if names and (side.take.stage or side.take.properties):
            tally.add(Difference(quantity=f"properties missing from {side.label}", detail=listing(names)))
        elif names:
            tally.notes.append(f"{side.label} holds no properties, so these are not compared: {listing(names)}.")


def compare_success(a: Side, b: Side, tally: Tally) -> None:
    can_hold = all(side.take.number is not None or side.take.success is not None for side in (a, b))
    if can_hold and a.take.success != b.take.success:
        detail = f"A is {_OUTCOMES[a.take.success]} and B is {_OUTCOMES[b.take.success]}"
        tally.add(Difference(quantity="success", time=a.take.duration, detail=detail))


def _property(side: Side, name: str, listed: dict[str, Series]) -> _Values:
    series = listed.get(name)
    times = np.empty(0) if series is None else with_jumps(series.times, side.take.fps) - side.start
    from_usd = side.take.number is None and side.take.stage is not None
    return _Values(series, times, lambda time: side.scenery.value(side.own_path(name), time + side.start), from_usd)


def _compare(quantity: str, name: str, a: _Values, b: _Values, tally: Tally) -> None:
    """As with poses, two series on different clocks are equal if either is a resampling of the other."""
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
        clocks = sorted((a.times, b.times), key=len)
    tally.merge(closest(clocks, lambda times: _compare_at(times, quantity, name, a, b, tally.tolerance))[1])


def _compare_at(times: np.ndarray, quantity: str, name: str, a: _Values, b: _Values, tolerance: float | None) -> Tally:
    tally = Tally(tolerance)
    types = [each.series.usd_type or "" for each in (a, b) if each.series]
    turning = quantity == "property" and (".xformOp:orient" in name or any(each.startswith("quat") for each in types))

    def measure(start: int, ours: np.ndarray, theirs: np.ndarray) -> None:
        if turning and ours.shape[-1:] == (4,):
            theirs = np.where(poses.dot(ours, theirs)[..., None] < 0, -theirs, theirs)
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
        return tally
    for row, pair in enumerate(zip(a.at(times, turning), b.at(times, turning), strict=True)):
        ours, theirs = (_comparable(name, value) for value in pair)
        if (ours is None and b.from_usd) or (theirs is None and a.from_usd):
            continue
        if isinstance(ours, np.ndarray) and isinstance(theirs, np.ndarray) and ours.shape == theirs.shape:
            measure(row, ours[None], theirs[None])
        elif isinstance(ours, np.ndarray) or isinstance(theirs, np.ndarray) or ours != theirs:
            detail = f"A has {_shown(ours)} and B has {_shown(theirs)}"
            tally.add(Difference(quantity=quantity, name=name, time=float(times[row]), detail=detail))
    return tally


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
