"""One clock for the topics of another author's file."""

from typing import NamedTuple

import numpy as np

from simtake.formats.mcap.messages import SECOND

_RESTART = SECOND
"""Stamps that go back by more than this have been reset, and are not merely out of order."""
_APART = 10 * SECOND
"""Stamps that lie this far outside the main topic's are from another clock."""
_STRAYS = 0.05
"""If no more than this share of a topic's stamps lie that far off, they are mistakes."""


class Stamps(NamedTuple):
    """In nanoseconds, when each of some messages was logged, and its own `timestamp`, which is 0 if not set."""

    logged: np.ndarray
    own: np.ndarray


class Clock:
    """The stamps of the main topic, or else its log times.

    Other messages go by their own stamps if those are on that clock. If not, their log time says between which of
    the main topic's messages they lie.

    Attributes:
        zero: The nanoseconds that become 0. Seconds since 1970 would be too coarse as floats.
    """

    def __init__(self, main: Stamps, warnings: list[str]) -> None:
        order = np.argsort(main.logged, kind="stable")
        order = order[_is_set(main.own)[order]]
        logged, own = main.logged[order], main.own[order]
        self._is_reset = bool((np.diff(own) < -_RESTART).any())
        if self._is_reset:
            warnings.append(
                "The messages' own timestamps start again, so the times at which they were logged are used."
            )
        if self._is_reset or not len(own):
            logged = own = np.sort(main.logged)
        self._logged, self._own, self.zero = logged, np.maximum.accumulate(own), int(own.min())

    def seconds(self, stamps: Stamps) -> np.ndarray:
        logged, known = ((each - self._logged[0]) / SECOND for each in (stamps.logged, self._logged))
        placed = np.interp(logged, known, (self._own - self.zero) / SECOND) + (logged - logged.clip(0, known[-1]))
        is_set = _is_set(stamps.own)
        is_near = (stamps.own > self.zero - _APART) & (stamps.own < int(self._own[-1]) + _APART)
        if self._is_reset or not (is_set & is_near).any():
            return placed
        own = (stamps.own - self.zero) / SECOND
        is_far = is_set & ~is_near & (np.abs(own - placed) > _APART / SECOND)
        return np.where(is_set & ~(is_far & (is_far.mean() <= _STRAYS)), own, placed)


def _is_set(stamps: np.ndarray) -> np.ndarray:
    """Stamps that never advance are not. Nor is 0, unless the clock starts there."""
    given = stamps[stamps != 0]
    if not len(given) or (len(stamps) > 1 and np.ptp(stamps) == 0):
        return np.zeros(len(stamps), bool)
    is_leading = np.cumsum(stamps != 0) == 0
    return (stamps != 0) | (is_leading & (given.min() < _APART))
