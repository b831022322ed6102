"""Telling a planner that works on the real data from a program that restarts its episodes at saved states.

Both go back to states that they have passed. But a planner works its way forward: it tries runs from one moment, goes
on from that to the next, and never needs an earlier one again.
"""

import math
from dataclasses import dataclass

from simtake.capture.program.spool_journal import Episode

MOMENTS, RETURNS = 3, 10
"""A line is planned once it has so many moments, which the program has gone back to so many times in all.

With two of each, most searches that restart from an archive of states would pass for planners.
"""


@dataclass(slots=True)
class _Moment:
    """A time that the program has gone back to, and the episode that holds its latest run from there.

    Attributes:
        runs: How many the line had at the first return.
        effort: The most runs that any one moment before it took.
    """

    time: float
    episode: Episode
    runs: int
    effort: int
    returns: int = 0


class Line:
    """The way from an episode's first state to the present, without the runs that the program has gone back on.

    Attributes:
        is_followed: Whether the pose after each step is noted. That costs time, so it begins at the first return.
        is_planned: Whether the runs that are off the line are known to be rollouts.
        is_clockless: Whether the program has gone back without setting the time.
        runs: How many the program has begun, also from the first state before the line's own.
        reach: The most time that it has gone back by.
    """

    def __init__(self, first: Episode, *, runs: int) -> None:
        self.first, self.runs, self.is_followed, self.reach = first, runs, runs > 0, 0.0
        self.is_planned = self.is_clockless = False
        self._moments: list[_Moment] = []
        self._states: dict[tuple[float, int], None] = {}  # Times and poses, in order.
        self._times: dict[int, float] = {}
        self._unseen = first.start if runs else math.inf  # Before this time, any pose may be on the line.
        self._floor = first.start  # From here on the line was planned itself, and so is no rollout.
        self._is_on = first.is_pinned = True

    def note(self, time: float, pose: int) -> None:
        """The data has come to this state. Until the line is followed, only the latest is remembered."""
        if not self.is_followed:
            self._forget(-math.inf)
        if self._is_on:
            self._states[time, pose], self._times[pose] = None, time

    def note_jump(self, *, in_time: bool) -> None:
        """The program has set a state that is not on the line. It may come from an archive, as in Go-Explore."""
        if in_time and self.is_followed:
            self._is_on = False
        for each in self._moments if self.is_clockless and not self.is_planned else ():
            each.returns = 0

    def time_of(self, pose: int) -> float | None:
        """When the line had that pose."""
        return self._times.get(pose, self.first.start if pose == self.first.pose else None)

    def has(self, time: float, pose: int) -> bool:
        return time < self._unseen or (time, pose) in self._states

    def reaches(self, time: float) -> bool:
        """Whether a run from that time can be part of this line's search."""
        return time > self._floor

    def go_back(self, time: float, pose: int, episode: Episode) -> None:
        """The program has set a state at an earlier time. `episode` holds the run from there."""
        moments, self._is_on, self.runs = self._moments, self.has(time, pose), self.runs + 1
        same = None
        while moments and moments[-1].time >= time:
            gone = moments.pop()
            same, gone.episode.is_pinned = gone if gone.time == time else None, gone.episode is self.first
        self._forget(time)
        self._unseen, self.is_followed = min(self._unseen, time), True
        if self._is_on:
            self.note(time, pose)
            effort = max(moments[-1].effort, self.runs - moments[-1].runs) if moments else self.runs
            moment = same or _Moment(time, episode, self.runs, effort)
            moment.episode, moment.returns = episode, moment.returns + 1
            moments.append(moment)
            episode.is_pinned = True
            self._raise_floor()

    def _raise_floor(self) -> None:
        """If the latest moments show a planner. A tree search's dive looks like one, but takes less than a moment."""
        returns, moments = 0, self._moments
        for place in reversed(range(len(moments))):
            if not (each := moments[place]).returns or each.time <= self._floor:
                return
            returns += each.returns
            is_enough = returns >= RETURNS and len(moments) - place >= MOMENTS
            if is_enough and self.runs - each.runs >= 2 * each.effort:
                self.is_planned, self._floor = True, each.time
                return

    def take_pieces(self) -> list[Episode]:
        """The episodes that make up a planned line, which the caller is to join to the first."""
        pieces = []
        for each in reversed(self._moments):
            if each.episode is self.first:
                break
            pieces.append(each.episode)
            each.episode = self.first
        return [self.first, *reversed(pieces)]

    def close(self) -> None:
        for episode in (self.first, *(each.episode for each in self._moments)):
            episode.is_pinned = False

    def _forget(self, time: float) -> None:
        """The states after that time."""
        while self._states and next(reversed(self._states))[0] > time:
            self._times.pop(self._states.popitem()[0][1], None)
