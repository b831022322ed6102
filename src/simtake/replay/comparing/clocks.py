"""Matching the samples of one clock with the times of another."""

import numpy as np

from simtake.core.series import bracket

NEAR = 1e-8
"""Seconds within which two samples are of one moment. A USD file rounds its time codes by about a tenth of that."""

_JUMP_FRAMES = 1.01e-4
"""USD cannot hold two samples at one time, so the two sides of a jump are written this far apart."""

Span = tuple[float, float]
"""The first and the last moment of a stretch of time, in seconds."""

ALWAYS: Span = -np.inf, np.inf

Brackets = tuple[np.ndarray, np.ndarray, np.ndarray]
"""For each time, the sample at or before it, the next one, and how far it lies between them."""


def with_jumps(times: np.ndarray, fps: float) -> np.ndarray:
    """The times, with the earlier sides of each jump moved up to its last."""
    last = np.append(np.diff(times) > _JUMP_FRAMES / fps, True)[: len(times)]
    return times[last][np.cumsum(last) - last]


def same_clock(a: np.ndarray, b: np.ndarray) -> bool:
    return len(a) == len(b) and bool((np.abs(a - b) <= NEAR).all())


def within(times: np.ndarray, span: Span) -> np.ndarray:
    """Which of `times` lie in a span."""
    return (times >= span[0] - NEAR) & (times <= span[1] + NEAR)


def samples_at(clock: np.ndarray, times: np.ndarray) -> np.ndarray:
    """How many samples a clock has at each of `times`."""
    return np.searchsorted(clock, times + NEAR, "right") - np.searchsorted(clock, times - NEAR)


def confined(clock: np.ndarray, other: np.ndarray, span: Span) -> np.ndarray:
    """A clock that has more samples than `other` at an end of a span, with the surplus moved just outside it."""
    first, last = (np.flatnonzero(np.abs(clock - end) <= NEAR) for end in span)
    kept = samples_at(other, np.array(span)).clip(min=1)
    moved = clock.copy()
    moved[first[: -kept[0]]] -= 4 * NEAR
    moved[last[kept[1] :]] += 4 * NEAR * (span[0] < span[1])
    return moved


def matched(clock: np.ndarray, times: np.ndarray) -> Brackets:
    """Where `times` lie on a clock. A sample at the same moment is taken as it is, and jumps match side for side."""
    before, after, fractions = bracket(clock, times)
    first, stop = np.searchsorted(clock, times - NEAR), np.searchsorted(clock, times + NEAR, "right")
    rank = np.arange(len(times)) - np.searchsorted(times, times)
    early = np.append(times[1:] == times[:-1], False)[: len(times)]
    exact = stop > first
    before[exact] = np.where(early, np.minimum(first + rank, stop - 1), stop - 1)[exact]
    fractions[exact] = 0
    return before, after, fractions
