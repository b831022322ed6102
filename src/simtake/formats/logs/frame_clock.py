"""The frames of a log whose topics have times of their own, and its joints at those frames."""

from collections.abc import Sequence

import numpy as np

from simtake.core.lazy import LazyArray
from simtake.core.series import Series, bracket

_PAUSE = 0.5
"""A joint that is not heard of for more seconds than this has stayed where it was."""


def frame_times(leading: Sequence[np.ndarray], following: Sequence[np.ndarray]) -> np.ndarray:
    """Every time of the joints; and each of a transform, unless a frame lies within its usual step already."""
    if not leading:
        return np.unique(np.concatenate(list({id(each): each for each in following}.values())))
    times = np.unique(np.concatenate(list({id(each): each for each in leading}.values())))
    for own in sorted(following, key=len, reverse=True):
        before, after, _ = bracket(times, own)
        distances = np.minimum(np.abs(own - times[before]), np.abs(own - times[after]))
        if len(own) > 1 and len(added := own[distances > 0.9 * np.median(np.diff(own))]):
            times = np.union1d(times, added)
    return times


def joint_table(series: Sequence[Series], times: np.ndarray) -> LazyArray:
    """(T, J) values at these times. A joint is held across a pause or a wrap of its angle, and else interpolated."""

    def read(start: int, stop: int) -> np.ndarray:
        rows, brackets = np.empty((stop - start, len(series))), {}
        for column, each in enumerate(series):
            if id(each.times) not in brackets:
                before, after, fractions = bracket(each.times, times[start:stop])
                fractions[each.times[after] - each.times[before] > _PAUSE] = 0
                brackets[id(each.times)] = before, after, fractions if fractions.any() else None
            before, after, shares = brackets[id(each.times)]
            values = np.asarray(each.values[before[0] : after[-1] + 1])
            rows[:, column] = early = values[before - before[0]]
            if shares is not None:
                steps = values[after - before[0]] - early
                rows[:, column] += np.where(np.abs(steps) > np.pi, 0, steps * shares)
        return rows

    return LazyArray((len(times), len(series)), np.float64, read)
