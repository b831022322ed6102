"""One clock for all the lanes of an arrangement."""

import numpy as np

from simtake.core.arrangement import Arrangement, Lane
from simtake.core.series import bracket
from simtake.core.take import blended_poses
from simtake.display.overrides import CLOSE
from simtake.geometry.transforms import Poses


class FrameClock:
    """The frame times of an arrangement: the union of its lanes' frame times.

    Attributes:
        times: (N,) seconds. Two equal times are a jump in some lane.
        before_jump: (N,) whether a frame is the earlier side of a jump.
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
        self.before_jump = np.diff(self.times, append=np.inf) == 0

    def poses(self, lane: Lane, frames: slice) -> Poses:
        """A lane's (N, B) poses at some frames, held before it starts and after it ends."""
        take = lane.take
        if self._alone:
            return take.positions[frames], take.wxyzs[frames]
        wanted = self.times[frames] - lane.start + np.where(self.before_jump[frames], -CLOSE, CLOSE)
        return blended_poses(take, *bracket(take.times, wanted))


def _distinct(times: np.ndarray) -> np.ndarray:
    times = np.unique(times)
    return times[np.diff(times, prepend=-np.inf) > CLOSE]
