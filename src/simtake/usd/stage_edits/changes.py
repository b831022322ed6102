"""Step series, which hold a value's new state at each frame where it changed. None stands for no value."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from simtake.core.lazy import LazyArray, LazyList, row_bytes
from simtake.core.series import Series
from simtake.core.take_ops import SAME_TIME

_LOADED_BYTES = 1 << 20


def steps(times: Sequence[float] | np.ndarray, values: Any, usd_type: str | None = None) -> Series:
    """A series whose values are held until the next sample."""
    return Series(np.asarray(times), values, "held", usd_type)


def settle(series: Series, end: float) -> Series:
    """Keep the last sample of each frame up to `end`, and only where its value differs from the previous frame's."""
    times, values = series.times, series.values
    if isinstance(values, LazyArray) and len(values) * row_bytes(values) <= _LOADED_BYTES:
        series = replace(series, values=np.asarray(values))  # One read, not one a sample.
    rows = np.flatnonzero((np.diff(times, append=np.inf) > SAME_TIME) & (times <= end + SAME_TIME))
    series = _select(series, rows, times[rows])
    changed, previous = [], None
    for row, value in enumerate(series.values):
        if not row or not values_equal(value, previous):
            changed.append(row)
        previous = value
    rows = np.array(changed, int)
    return _select(series, rows, series.times[rows])


def values_equal(first: Any, second: Any) -> bool:
    """Whether two values are equal. Either may be an array or None."""
    return first is second if first is None or second is None else bool(np.array_equal(first, second))


def prepend(series: Series, time: float, value: Any) -> Series:
    """The series with one more sample, before its first."""
    values = series.values
    joined: Any = LazyList(len(values) + 1, lambda row: values[row - 1] if row else value)
    if isinstance(values, np.ndarray) and value is not None and np.shape(value) == values.shape[1:]:
        joined = np.concatenate([np.asarray(value)[None], values])
    return replace(series, times=np.concatenate([[time], series.times]), values=joined)


def combine(function: Callable[..., Any], *inputs: Series, usd_type: str | None) -> Series:
    """A function of several series, at every time when one of them changes."""
    times = np.unique(np.concatenate([each.times for each in inputs]))
    return settle(steps(times, [function(*(each.at(time) for each in inputs)) for time in times], usd_type), np.inf)


def keyframes(series: Series, period: float) -> Series:
    """Samples for USD to interpolate. A resting value is repeated one frame before it changes, or it would ramp."""
    times = series.times
    rested = np.flatnonzero(np.diff(times) > period + SAME_TIME)
    rows = np.insert(np.arange(len(times)), rested + 1, rested)
    keys = _select(series, rows, np.insert(times, rested + 1, times[rested + 1] - period))
    return replace(keys, interpolation="linear")


def _select(series: Series, rows: np.ndarray, times: np.ndarray) -> Series:
    """Like `Series.select`, but values that are in memory do not become lazy."""
    if isinstance(series.values, np.ndarray):
        return replace(series, times=times, values=series.values[rows])
    return series.select(rows, times)
