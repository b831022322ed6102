"""New takes from old ones: a part, or another clock. Poses are not read until they are asked for."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from simtake.core.errors import InputError
from simtake.core.lazy import Array, LazyArray, paired_poses
from simtake.core.pictures import is_picture
from simtake.core.series import Series, bracket
from simtake.core.take import Take, blended_poses

SAME_TIME = 1e-9
"""Seconds within which two times are one: a simulator's clock is a long sum of steps, each rounded."""


def window(take: Take, start: float | None = None, end: float | None = None) -> Take:
    """The part from `start` to `end` seconds, beginning at 0. A bound between two frames gets a frame of its own."""
    if start is None and end is None:
        return take
    start, end = checked_window(start, end, take.duration)
    first, stop = np.searchsorted(take.times, [start - SAME_TIME, end + SAME_TIME])
    inside = np.arange(first, stop)
    head = [] if len(inside) and take.times[first] <= start + SAME_TIME else [start]
    times = np.concatenate([head, take.times[inside]])
    times = np.append(times, [] if times[-1] >= end - SAME_TIME else [end])
    before, after, fractions = bracket(take.times, times)
    before[len(head) : len(head) + len(inside)] = inside  # Both frames of a jump stay.
    start = float(times[0])

    def part(series: Series, margin: bool = False) -> Series:
        inside = series_within(series, start, end, margin=margin)
        return replace(inside, times=inside.times - start)

    return replace(
        _blended(take, times - start, before, after, fractions),
        start_time=take.start_time + start,
        channels={name: part(each) for name, each in take.channels.items()},
        simulation={name: part(each) for name, each in take.simulation.items()},
        properties={name: part(each, margin=True) for name, each in take.properties.items()},
        events=[event._replace(time=event.time - start) for event in take.events if start <= event.time <= end],
    )


def checked_window(start: float | None, end: float | None, duration: float) -> tuple[float, float]:
    """The bounds of a part of something `duration` seconds long. An end past it is cut back."""
    start = 0.0 if start is None else start
    if end is not None and not start <= end:
        raise InputError(f"The end, {end:g} s, is before the start, {start:g} s.")
    if not 0 <= start <= duration + SAME_TIME:
        raise InputError(f"The start, {start:g} s, is outside the take, which runs from 0 to {duration:g} s.")
    return start, duration if end is None else min(end, duration)


def resampled(take: Take, fps: float, phase: float = 0.0) -> Take:
    """The take with a frame every 1/fps, up to the first one at or after its end.

    `phase` is the take's start on the clock whose whole frames are wanted. The first frame stays at 0.
    """
    first, last = (math.ceil((time - SAME_TIME) * fps) for time in (phase, phase + take.duration))
    times = np.arange(first, last + 1) / fps - phase
    times = np.concatenate([[0.0], times[times > SAME_TIME]])
    before, after, fractions = bracket(take.times, times + SAME_TIME)  # A frame on a jump shows what follows it.
    gaps = take.times[after] - take.times[before]
    fractions = np.divide(times - take.times[before], gaps, out=fractions, where=gaps > 0).clip(0, 1)
    return replace(_blended(take, times, before, after, fractions), fps=fps)


def _blended(take: Take, times: np.ndarray, before: np.ndarray, after: np.ndarray, fractions: np.ndarray) -> Take:
    def joint(values: Array, start: int, stop: int) -> np.ndarray:
        low, high = values[before[start:stop]], values[after[start:stop]]
        return low + fractions[start:stop] * (high - low)

    positions, wxyzs = paired_poses(
        len(times),
        len(take.paths),
        lambda start, stop: blended_poses(take, before[start:stop], after[start:stop], fractions[start:stop]),
    )
    joints = {name: LazyArray(times.shape, np.float64, partial(joint, values)) for name, values in take.joints.items()}
    return replace(take, times=times, positions=positions, wxyzs=wxyzs, joints=joints)


def series_within(series: Series, start: float, end: float, *, margin: bool = False) -> Series:
    """The samples of a window; with `margin`, also those on either side that decide the value at its bounds.

    The picture that is showing when the window opens becomes its first.
    """
    first, stop = np.searchsorted(series.times, [start - SAME_TIME, end + SAME_TIME]).tolist()
    if margin:
        rows = np.arange(max(first - 1, 0), min(stop + 1, len(series)))
        return series.select(rows, series.times[rows])
    late = first == stop or series.times[first] > start + SAME_TIME
    if first and late and is_picture(series.values[first - 1]):
        return series.select(np.arange(first - 1, stop), np.append(start, series.times[first:stop]))
    return series.select(np.arange(first, stop), series.times[first:stop].copy())
