"""When a frame is recorded: on each step of a timeline, or as edits happen by a clock."""

import math
from collections.abc import Callable

from simtake.capture.recorder import checked_time
from simtake.capture.stage.journaling import TakeJournal
from simtake.capture.stage.options import Options
from simtake.capture.stage.watching import Watcher
from simtake.capture.timeline import Timeline
from simtake.usd.stages import rate_of

_ROUNDING = 1e-3
"""Frames by which a clock may pass a whole one and still count as it."""


def stage_code(timeline: Timeline, seconds: float) -> float:
    """A time as the stage's time code. Rounding noise must not put it just before a sample that is held."""
    code = seconds * rate_of(timeline.stage)
    return float(round(code)) if abs(code - round(code)) < 1e-7 else code


class LivePace:
    """Frame `n` shows the stage as it stood when the clock reached `n / fps`.

    Each edit is journalled at once, under the next frame, where a later one may supersede it. So nothing waits in
    memory, and no thread is needed to notice that a frame has passed.

    Attributes:
        follows_timeline: Whether the stage's own animation is read at the timeline's time, and not played by the clock.
    """

    def __init__(
        self, clock: Callable[[], float], timeline: Timeline, options: Options, follows_timeline: bool
    ) -> None:
        self.follows_timeline = follows_timeline
        self._clock, self._timeline, self._options = clock, timeline, options
        self._origin = self._reached = round(timeline.time * options.fps)
        self._started = checked_time(clock())
        self._latest: int | None = None

    @property
    def in_preroll(self) -> bool:
        return self._reached < self._options.first

    def record(self, watcher: Watcher, journal: TakeJournal) -> None:
        """Bring the journal up to the clock."""
        options, elapsed = self._options, checked_time(self._clock()) - self._started
        self._reached = max(self._reached, self._origin + math.ceil(elapsed * options.fps - _ROUNDING))
        frame = int(max(self._reached, options.first))
        if self._latest is not None:
            last = int(min(frame - 1, options.last))
            first = self._latest + 1
            if self.follows_timeline or not watcher.has_animation:
                first = max(first, last if frame > options.last else frame)  # Only a range's end must be marked.
            for passed in range(first, last + 1):
                code = self._code(passed)
                journal.add(passed / options.fps, code, watcher.played(code))
                self._latest = passed
        if frame <= options.last:
            code = self._code(frame)
            journal.add(frame / options.fps, code, watcher.changes(code))
            self._latest = frame

    def _code(self, frame: int) -> float:
        return stage_code(self._timeline, self._timeline.time if self.follows_timeline else frame / self._options.fps)
