"""One clock for all the lanes of an arrangement, and what each lane holds at its frames."""

from typing import Any

import numpy as np

from simtake.core.arranging import Arrangement, Lane
from simtake.core.poses import Poses
from simtake.core.series import Series, bracket
from simtake.core.take import blended_poses

_CLOSE = 1e-7
"""Seconds within which samples of different clocks belong to one frame."""


class Clock:
    """The frames of an arrangement: those of its one lane, or of any of several.

    Attributes:
        times: (N,) seconds. Two equal times are a jump in some lane.
        leaving: (N,) whether a frame is the earlier side of a jump.
    """

    def __init__(self, arrangement: Arrangement) -> None:
        self._alone = len(arrangement.lanes) == 1
        clocks = [lane.take.times + lane.start for lane in arrangement.lanes]
        if self._alone:
            self.times = clocks[0]
        else:
            times = _distinct(np.concatenate(clocks))
            jumps = np.concatenate([clock[1:][np.diff(clock) == 0] for clock in clocks])
            twice = np.unique(np.searchsorted(times, jumps, "right") - 1)
            self.times = np.insert(times, twice, times[twice])
        self.leaving = np.diff(self.times, append=np.inf) == 0

    def poses(self, lane: Lane, frames: slice) -> Poses:
        """A lane's (N, B) poses at some frames, held before it starts and after it ends."""
        take = lane.take
        if self._alone:
            return take.positions[frames], take.wxyzs[frames]
        wanted = self.times[frames] - lane.start + np.where(self.leaving[frames], -_CLOSE, _CLOSE)
        return blended_poses(take, *bracket(take.times, wanted))


def value_at(series: Series, time: float, leaving: bool) -> Any:
    """A property's value at a frame, or None where the stage's own holds."""
    first, stop = np.searchsorted(series.times, [time - _CLOSE, time + _CLOSE]).tolist()
    if first < stop:
        return series.values[first if leaving else stop - 1]
    if first == 0:
        return None if series.interpolation == "held" else series.values[0]
    if first == len(series) or series.interpolation == "held" or series.values[first] is None:
        return series.values[first - 1]
    return series.at(time)


def _distinct(times: np.ndarray) -> np.ndarray:
    times = np.unique(times)
    return times[np.diff(times, prepend=-np.inf) > _CLOSE]
