"""Cutting a take to a time range, and resampling it. Both are lazy: poses are read when they are asked for."""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import partial

import numpy as np

from simtake.core.channels import is_action, is_outcome, is_picture
from simtake.core.edit_series import merged
from simtake.core.errors import InputError
from simtake.core.lazy import Array, LazyArray, LazyDict, LazyList, concatenated, paired_poses
from simtake.core.series import Series, bracket
from simtake.core.take import Take, blended_poses

SAME_TIME = 1e-9
"""Two times this close, in seconds, count as equal: a simulator's clock is a long sum of steps, each rounded."""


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

    def shifted(series: Series) -> Series:
        return replace(series, times=series.times - start)

    def part(series: Series, margin: bool = False) -> Series:
        return shifted(series_within(series, start, end, margin=margin))

    def channels() -> dict[str, Series]:
        until = end if end < take.duration - SAME_TIME else math.inf  # The last reward may follow the last frame.
        return {name: shifted(each) for name, each in channels_within(take.channels, start, until).items()}

    return replace(
        _blended(take, times - start, before, after, fractions),
        start_time=take.start_time + start,
        cut_from=(take, start),
        channels=LazyDict(take.channels, channels),
        simulation={
            name: shifted(edits_within(each, start, end)) if name == "edits" else part(each, margin=name == "views")
            for name, each in take.simulation.items()
        },
        properties={name: part(each, margin=True) for name, each in take.properties.items()},
        events=[event._replace(time=event.time - start) for event in take.events if start <= event.time <= end],
    )


def checked_window(start: float | None, end: float | None, duration: float) -> tuple[float, float]:
    """The bounds of a time range within `duration` seconds. A later end is clamped."""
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
    """The samples of a window; with `margin`, also those on either side that decide the value at its bounds."""
    first, stop = np.searchsorted(series.times, [start - SAME_TIME, end + SAME_TIME]).tolist()
    rows = np.arange(max(first - margin, 0), min(stop + margin, len(series)))
    return series.select(rows, series.times[rows])


def edits_within(edits: Series, start: float, end: float) -> Series:
    """The edits of a model in a window, beginning with one sample of all that were made before it."""
    inside, samples = series_within(edits, start, end), edits.values
    if not (before := int(np.searchsorted(edits.times, start - SAME_TIME))):
        return inside
    values = LazyList(len(inside) + 1, lambda row: inside.values[row - 1] if row else merged(samples[:before]))
    return replace(inside, times=np.append(start, np.maximum(inside.times, start)), values=values)


def channels_within(channels: Mapping[str, Series], start: float, end: float) -> dict[str, Series]:
    """The samples of a window, beginning with the values that were in force as it opened, such as an instruction.

    A step is not split or counted twice: an earlier outcome is left out, and an action that is still in force, such
    as a gripper's that is logged only when it changes, joins the first step that begins in the window.
    """
    parts = {name: series_within(series, start, end) for name, series in channels.items()}
    first_step = min((each.times[0] for name, each in parts.items() if is_action(name) and len(each)), default=start)
    for name, part in parts.items():
        series, opening = channels[name], first_step if is_action(name) else start
        is_late = not len(part) or part.times[0] > opening + SAME_TIME
        if is_late and len(series) and series.times[0] < start - SAME_TIME and not is_outcome(name):
            parts[name] = _opened(part, series, opening)
    return parts


def _opened(part: Series, whole: Series, time: float) -> Series:
    """`part`, after a sample of the value that `whole` has at `time`. Pictures are never blended."""
    row, rest = int(np.searchsorted(whole.times, time, "right")) - 1, part.values
    times = np.append(time, part.times)
    if whole.interpolation == "held" or is_picture(whole.values[row]):
        return whole.select(np.arange(row, row + len(times)), times)
    value = whole.at(time)
    if isinstance(rest, Array):
        return replace(part, times=times, values=concatenated([np.asarray(value, rest.dtype)[None], rest]))
    return replace(part, times=times, values=LazyList(len(times), lambda index: rest[index - 1] if index else value))
