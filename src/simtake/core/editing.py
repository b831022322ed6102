"""New takes from old ones: a part, another clock, several in a row. Poses are not read until they are asked for."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from simtake.core.errors import InputError
from simtake.core.lazy import Array, LazyArray, LazyList, concatenated, lazy_poses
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


def joined(takes: Sequence[Take], starts: Sequence[float]) -> Take:
    """Episodes of one scene in a row, each beginning at its time in `starts` and held until the next one does.

    The result has what a picture needs (poses, joints, properties and events) and no channels.
    """
    first = takes[0]
    if len(takes) == 1:
        return first
    if any(take.paths != first.paths for take in takes):
        raise InputError("These episodes record different bodies, so they cannot share a file. Export one at a time.")
    offsets = [start - starts[0] for start in starts]
    clocks = [take.times + offset for take, offset in zip(takes, offsets, strict=True)]
    times = np.concatenate([clocks[0], *(np.append(clock[0], clock) for clock in clocks[1:])])

    def with_holds(arrays: Iterable[Array]) -> LazyArray:
        return concatenated([part for array in arrays for part in (array, _last(array))][:-1])

    return replace(
        first,
        times=np.maximum.accumulate(times),
        positions=with_holds(take.positions for take in takes),
        wxyzs=with_holds(take.wxyzs for take in takes),
        joints={name: with_holds(take.joints[name] for take in takes) for name in first.joints},
        properties=_joined_properties(takes, offsets),
        channels={},
        simulation={},
        events=[
            event._replace(time=event.time + offset)
            for take, offset in zip(takes, offsets, strict=True)
            for event in take.events
        ],
        success=None,
        complete=all(take.complete for take in takes),
    )


def _last(array: Array) -> LazyArray:
    return LazyArray((1, *array.shape[1:]), array.dtype, lambda start, stop: array[-1:])


def _blended(take: Take, times: np.ndarray, before: np.ndarray, after: np.ndarray, fractions: np.ndarray) -> Take:
    def joint(values: Array, start: int, stop: int) -> np.ndarray:
        low, high = values[before[start:stop]], values[after[start:stop]]
        return low + fractions[start:stop] * (high - low)

    positions, wxyzs = lazy_poses(
        len(times),
        len(take.paths),
        lambda start, stop: blended_poses(take, before[start:stop], after[start:stop], fractions[start:stop]),
    )
    joints = {name: LazyArray(times.shape, np.float64, partial(joint, values)) for name, values in take.joints.items()}
    return replace(take, times=times, positions=positions, wxyzs=wxyzs, joints=joints)


def series_within(series: Series, start: float, end: float, *, margin: bool = False) -> Series:
    """The samples of a window; with `margin`, also those on either side that decide the value at its bounds."""
    first, stop = np.searchsorted(series.times, [start - SAME_TIME, end + SAME_TIME])
    if margin:
        first, stop = max(first - 1, 0), min(stop + 1, len(series))
    rows = np.arange(first, stop)
    return series.select(rows, series.times[rows])


def _joined_properties(takes: Sequence[Take], offsets: Sequence[float]) -> Mapping[str, Series]:
    examples = {name: series for take in takes for name, series in take.properties.items()}
    return {name: _joined_property(name, example, takes, offsets) for name, example in examples.items()}


def _joined_property(name: str, example: Series, takes: Sequence[Take], offsets: Sequence[float]) -> Series:
    """One property through all the episodes. Each starts from the stage's own value, which None stands for."""
    times: list[float] = []
    sources: list[tuple[Any, int]] = []
    for take, offset in zip(takes, offsets, strict=True):
        series = take.properties.get(name)
        own = [] if series is None else [(time, (series.values, row)) for row, time in enumerate(series.times)]
        if not own or own[0][0] > SAME_TIME:
            own[:0] = [(time, ([None], 0)) for time in ([0.0, own[0][0]] if own else [0.0])]
        if sources:
            own.insert(0, (0.0, sources[-1]))
        times += [offset + min(max(time, 0.0), take.duration) for time, _ in own]
        sources += [source for _, source in own]
    values = LazyList(len(sources), lambda index: sources[index][0][sources[index][1]])
    return replace(example, times=np.maximum.accumulate(times), values=values)
