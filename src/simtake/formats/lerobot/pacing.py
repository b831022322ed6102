"""Steps on the grid of whole frames that LeRobot demands."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from simtake.core.checks import checked_rate
from simtake.core.errors import InputError
from simtake.core.take import Take
from simtake.formats.steps import SLACK, Steps, are_controls, label

_NEAR = 0.1
"""An action rate within this share of fps gives a frame for every action."""
_UNEVEN = 0.25
"""A step whose length is further than this share from the usual one is worth a warning."""


def natural_rate(take: Take, steps: Steps) -> float:
    """The action rate. MuJoCo's controls are often captured at every physics step, so the frame rate caps theirs."""
    rate = steps.rate or take.fps
    return take.fps if are_controls(take, steps.sources) and rate > take.fps * (1 + _NEAR) else rate


@dataclass(frozen=True)
class Pace:
    """A dataset's frames a second, and whether the user asked for them."""

    fps: int
    is_given: bool

    @classmethod
    def chosen(cls, fps: float | None, rates: Sequence[float]) -> "Pace":
        """The rate that was asked for, or else the whole number nearest to the episodes' middle one."""
        if fps is None:
            return cls(max(1, round(sorted(rates)[(len(rates) - 1) // 2])), False)
        if not checked_rate(fps).is_integer():
            raise InputError(f"LeRobot needs a whole number of frames a second, not {fps:g}.")
        return cls(int(fps), True)

    def check(self, take: Take, rate: float, slowest: float) -> None:
        """Refuse an episode whose actions would have to be repeated, or thinned out unasked."""
        if self._suits(rate) or (rate > self.fps and self.is_given):
            return
        cause = "and none may be repeated" if self.is_given else "unlike other episodes"
        raise InputError(
            f"{label(take)} has {rate:.4g} actions a second, {cause}, so it cannot give {self.fps} frames a second. "
            f"Give fps= (--fps) {max(1, round(slowest))} or less."
        )

    def framed(self, steps: Steps) -> tuple[Steps, list[str]]:
        """The steps that become frames, and what the user should know about them."""
        rate, notes = steps.rate or self.fps, []
        gaps = np.diff(steps.times)
        if (np.abs(gaps * rate - 1) > _UNEVEN).any():
            notes.append(f"The actions are unevenly spaced, or pause, but LeRobot's frames are 1/{self.fps} s apart")
        if rate > self.fps and not self._suits(rate):
            slots = np.floor((steps.times + SLACK) * self.fps)
            steps = steps.only(np.flatnonzero(np.diff(slots, prepend=-math.inf)))
            notes.append(
                f"There are {rate:.3g} actions a second, and only the first in each 1/{self.fps} s is kept; "
                "fps= (--fps) sets that"
            )
        elif not notes and abs(rate / self.fps - 1) > 1e-3:
            notes.append(f"There are {rate:.3g} actions a second. Each is a frame, stamped as if there were {self.fps}")
        return steps, notes

    def _suits(self, rate: float) -> bool:
        return max(1, round(rate)) == self.fps or abs(rate / self.fps - 1) <= _NEAR
