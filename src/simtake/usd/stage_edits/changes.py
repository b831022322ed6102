"""Series that say what a value became at each frame where it changed. None means that there is no value."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from simtake.core.lazy import LazyArray, LazyList, row_bytes
from simtake.core.series import Series
from simtake.core.take_ops import SAME_TIME

_LOADED_BYTES = 1 << 20


def steps(times: Sequence[float] | np.ndarray, values: Any, usd_type: str | None = None) -> Series:
    return Series(np.asarray(times), values, "held", usd_type)


def settled(series: Series, end: float) -> Series:
    """Only the last word on each frame up to `end`, and only where that differs from the frame before."""
    times, values = series.times, series.values
    if isinstance(values, LazyArray) and len(values) * row_bytes(values) <= _LOADED_BYTES:
        series = replace(series, values=np.asarray(values))  # One read, not one a sample.
    rows = np.flatnonzero((np.diff(times, append=np.inf) > SAME_TIME) & (times <= end + SAME_TIME))
    series = _picked(series, rows, times[rows])
    changed, previous = [], None
    for row, value in enumerate(series.values):
        if not row or not same(value, previous):
            changed.append(row)
        previous = value
    rows = np.array(changed, int)
    return _picked(series, rows, series.times[rows])


def same(first: Any, second: Any) -> bool:
    return first is second if first is None or second is None else bool(np.array_equal(first, second))


def preceded(series: Series, time: float, value: Any) -> Series:
    """The series with one more sample, before its first."""
    values = series.values
    joined: Any = LazyList(len(values) + 1, lambda row: values[row - 1] if row else value)
    if isinstance(values, np.ndarray) and value is not None and np.shape(value) == values.shape[1:]:
        joined = np.concatenate([np.asarray(value)[None], values])
    return replace(series, times=np.concatenate([[time], series.times]), values=joined)


def combined(function: Callable[..., Any], *inputs: Series, usd_type: str | None) -> Series:
    """A function of several series, at every time when one of them changes."""
    times = np.unique(np.concatenate([each.times for each in inputs]))
    return settled(steps(times, [function(*(each.at(time) for each in inputs)) for time in times], usd_type), np.inf)


def keyframes(series: Series, period: float) -> Series:
    """Samples for USD to blend. A value that stood still is repeated one frame before it changes, or it would ramp."""
    times = series.times
    rested = np.flatnonzero(np.diff(times) > period + SAME_TIME)
    rows = np.insert(np.arange(len(times)), rested + 1, rested)
    keys = _picked(series, rows, np.insert(times, rested + 1, times[rested + 1] - period))
    return replace(keys, interpolation="linear")


def _picked(series: Series, rows: np.ndarray, times: np.ndarray) -> Series:
    """Like `Series.select`, but what is in memory stays there."""
    if isinstance(series.values, np.ndarray):
        return replace(series, times=times, values=series.values[rows])
    return series.select(rows, times)
