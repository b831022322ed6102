"""A bag's one clock, from header stamps that may be unset, out of order, of another machine, or begun again."""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from simtake.core.errors import listing
from simtake.formats.logs.ros.tracks import Timing, Track

_LATE = 1.0
"""Seconds by which a stamp may be out of order. A clock that goes back further, and stays there, has begun again."""
_FAR = 5.0
"""Seconds by which a stamp may lie outside the recording, and still be of its clock."""
_STRAYS = 0.05
"""The share of a track's stamps that may lie so far off. With more, the track has a clock of its own."""


class _Samples(NamedTuple):
    """The samples of a timing that belong to a run, in order of time.

    Attributes:
        is_last: Whether each is the last at its time.
        times: Of those that are.
    """

    rows: np.ndarray
    is_last: np.ndarray
    times: np.ndarray


class _Run(NamedTuple):
    """The reference's arrivals and stamps, for as long as its clock ran on. Neither decreases."""

    arrivals: np.ndarray
    stamps: np.ndarray

    def expected(self, arrivals: np.ndarray) -> np.ndarray:
        """What the clock read at these arrivals. A simulation's need not keep pace with the recorder's."""
        beyond = arrivals - np.clip(arrivals, self.arrivals[0], self.arrivals[-1])
        return np.interp(arrivals, self.arrivals, self.stamps) + beyond


class Clock:
    """The clock of the first timing whose stamps are set; or the recorder's, if none are.

    Args:
        timings: The most trusted first.
        span: When the recorder received its first and last message.

    Attributes:
        runs: How often the clock began, as when a simulation is reset.
    """

    def __init__(self, timings: Sequence[Timing], span: tuple[float, float]) -> None:
        self._reference = next((each for each in timings if _is_set(each).any()), None)
        self._runs = _runs_of(self._reference) if self._reference else []
        self._edges = np.array([span[0], *(run.arrivals[0] for run in self._runs[1:]), span[1]])
        self._notes: dict[str, dict[str, None]] = {}
        self.runs = len(self._runs) or 1
        self._samples = cache(self._sorted)

    @property
    def description(self) -> str:
        return f"header stamps of {self._reference.topic.name}" if self._reference else "times of receipt"

    def warnings(self) -> list[str]:
        """What was amiss in the tracks that `timed` has been asked for."""
        return [f"{listing(topics)}: {note}" for note, topics in self._notes.items()]

    def timed(self, track: Track, run: int) -> tuple[np.ndarray, np.ndarray]:
        """The times of a track in a run, which increase, and its values. Tracks of one timing get the same array."""
        rows, is_last, times = self._samples(track.timing, run)
        values = track.values()[rows]
        if is_last.all():
            return times, values
        repeats = np.flatnonzero(~is_last)
        if (values[repeats] != values[repeats + 1]).any():
            self._note(track.timing, "some messages with the same time differ, and only the last of them is kept.")
        return times, values[is_last]

    def _sorted(self, timing: Timing, run: int) -> _Samples:
        if self._runs:
            rows = np.flatnonzero(self._run_numbers(timing) == run)
            times = self._times(timing, rows, run)
        else:
            rows, times = np.arange(len(timing.arrivals)), timing.arrivals
        order = np.argsort(times, kind="stable")
        is_last = np.diff(times[order], append=np.inf) > 0
        return _Samples(rows[order], is_last, times[order[is_last]])

    def _run_numbers(self, timing: Timing) -> np.ndarray:
        """By arrival; but around a new beginning, topics change over at different moments, so there by stamp."""
        numbers = np.searchsorted(self._edges[1:-1], timing.arrivals, "right")
        for later in range(1, len(self._runs)):
            before, after = self._runs[later - 1 : later + 1]
            is_near = (timing.arrivals > before.arrivals[-1] - _LATE) & (timing.arrivals < after.arrivals[0] + _LATE)
            near = np.flatnonzero(is_near & _is_set(timing))
            old, new = (np.abs(timing.stamps[near] - run.expected(timing.arrivals[near])) for run in (before, after))
            numbers[near] = np.where(np.minimum(old, new) > _LATE, numbers[near], later - (old < new))
        return numbers

    def _times(self, timing: Timing, rows: np.ndarray, run: int) -> np.ndarray:
        stamps, is_set, own = timing.stamps[rows], _is_set(timing)[rows], self._runs[run]
        expected = own.expected(timing.arrivals[rows])
        first, last = own.expected(self._edges[run : run + 2])
        is_far = is_set & ((stamps < min(first, own.stamps[0]) - _FAR) | (stamps > max(last, own.stamps[-1]) + _FAR))
        if timing is not self._reference and is_far.sum() > _STRAYS * is_set.sum():
            self._note(timing, f"the stamps are of another clock than the {self.description}, so receipt is the time.")
            return expected
        if not (is_near := is_set & ~is_far).any():
            return expected
        usual = expected + np.median((stamps - expected)[is_near])
        is_stray = is_far & (np.abs(stamps - usual) > _FAR)
        if is_stray.any():
            self._note(timing, "some stamps lie far outside the recording, so for those receipt is the time.")
        is_first_tick = (stamps == 0) & (usual < _LATE) & (rows == 0)  # A simulation's clock does start at 0.
        return np.where((is_set & ~is_stray) | is_first_tick, stamps, usual)

    def _note(self, timing: Timing, note: str) -> None:
        self._notes.setdefault(note, {})[timing.topic.name] = None


def _is_set(timing: Timing) -> np.ndarray:
    """A stamp of zero was never filled in, and one that never changes was filled in only once."""
    is_stuck = len(timing.stamps) > 1 and not np.ptp(timing.stamps) and np.ptp(timing.arrivals) > 0
    return (timing.stamps != 0) & (not is_stuck)


def _runs_of(timing: Timing) -> list[_Run]:
    rows = np.flatnonzero(_is_set(timing))
    rows = rows[np.argsort(timing.arrivals[rows], kind="stable")]
    arrivals, stamps = timing.arrivals[rows], timing.stamps[rows]
    if len(rows) >= 5:  # A stamp or two that disagree with their neighbours say nothing about the clock.
        delays = arrivals - stamps
        usual = np.median(sliding_window_view(delays, 5), axis=1)
        is_usual = np.abs(delays - np.pad(usual, 2, "edge")) <= _LATE
        arrivals, stamps = arrivals[is_usual], stamps[is_usual]
    starts = np.flatnonzero(np.diff(stamps) < -_LATE) + 1
    parts = zip(np.split(arrivals, starts), np.split(stamps, starts), strict=True)
    return [_Run(received, np.maximum.accumulate(stamped)) for received, stamped in parts]
