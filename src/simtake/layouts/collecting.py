"""Taking attempts in order until there are enough layouts."""

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from simtake.core import progress
from simtake.core.errors import StateError
from simtake.layouts.config import Job
from simtake.layouts.environment import Environment
from simtake.layouts.layout import Layout
from simtake.layouts.settling.trials import Attempt

_FEWEST_AT_ONCE, _MOST_AT_ONCE = 4, 128

Attempts = Callable[[Sequence[int]], list[Attempt]]
Rejections = dict[tuple[int, int], str]
"""Reasons by (environment, batch): attempt k is `(k % num_envs, k // num_envs)`."""


@dataclass
class RecordingSummary:
    """How a run went. After `resume` the counts include the earlier runs, and the rejections do not."""

    output: Path | None = None
    """None only when nothing was accepted."""
    accepted: int = 0
    attempted: int = 0
    rejections: Rejections = field(default_factory=dict)
    wanted: int = 0
    batches: int = 0

    @property
    def is_short(self) -> bool:
        """Whether it gave up with fewer layouts than were asked for."""
        return self.accepted < self.wanted

    @property
    def shortfall(self) -> str:
        """What to tell the user if it did."""
        found = f"Only {self.accepted} of {self.wanted} layouts were accepted in {self.attempted} attempts"
        if self.output is None:
            return f"{found}, so no file was written."
        return f"{found}. They are in {self.output}; resume=true tries for more."


class ShortfallError(StateError):
    """A strict run accepted too few layouts."""


class Observer:
    """Is told how a run is going. This one only logs a shortfall."""

    def settled(self, steps: int, most: int) -> None:
        """Some candidates have settled, and the slowest needed `steps` physics steps of the `most` allowed."""

    def batch_ended(self, batch: int, most: int, accepted: int, wanted: int) -> None:
        """`batch` counts from 1."""

    def ended(self, summary: RecordingSummary, job: Job, environment: Environment) -> None:
        """The files are written."""
        if summary.is_short:
            logging.getLogger("simtake.layouts").error(summary.shortfall)


@dataclass
class Collector:
    """Numbers accepted attempts as layouts, and keeps count in `summary`."""

    attempts: Attempts
    summary: RecordingSummary
    job: Job
    most_steps: int
    observer: Observer = field(default_factory=Observer)
    width: int = 1
    """How many processes `attempts` spreads its work over."""

    def __iter__(self) -> Iterator[list[Layout]]:
        """The next attempts' layouts, rejected ones too, up to the one that completes the count."""
        summary, first = self.summary, self.summary.attempted
        end = first + self.job.batches * self.job.num_envs
        with progress.task("Settling", max(0, summary.wanted - summary.accepted)) as advance:
            while summary.is_short and summary.attempted < end:
                before, start = summary.accepted, summary.attempted
                made = self.attempts(range(start, min(end, start + self._share())))
                self.observer.settled(max(attempt.steps for attempt in made), self.most_steps)
                yield [self._counted(attempt, first) for attempt in made if summary.is_short]
                advance(summary.accepted - before)

    def _share(self) -> int:
        """As many as are likely to be needed. It affects only the speed."""
        summary = self.summary
        likely = (summary.wanted - summary.accepted) * (summary.attempted + 1) / (summary.accepted + 1)
        return min(max(math.ceil(likely), _FEWEST_AT_ONCE * self.width), _MOST_AT_ONCE * self.width)

    def _counted(self, attempt: Attempt, first: int) -> Layout:
        summary, layout = self.summary, attempt.layout
        if layout.rejection is None:
            layout = replace(layout, layout_id=f"layout_{summary.accepted:06d}")
            summary.accepted += 1
        else:
            batch, env = divmod(attempt.candidate, self.job.num_envs)
            summary.rejections[env, batch] = layout.rejection
        summary.attempted += 1
        if (summary.attempted - first) % self.job.num_envs == 0 or not summary.is_short:
            summary.batches += 1
            self.observer.batch_ended(summary.batches, self.job.batches, summary.accepted, summary.wanted)
        return layout
