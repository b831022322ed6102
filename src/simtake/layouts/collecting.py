"""Taking attempts in order until there are enough layouts."""

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from simtake.core import progress
from simtake.core.errors import StateError
from simtake.layouts.config import Job
from simtake.layouts.environment import Environment
from simtake.layouts.layout import numbered_id
from simtake.layouts.rows import Row
from simtake.layouts.settling.trials import Attempt, candidate_id
from simtake.parallel import Workers

_FEWEST_AT_ONCE, _MOST_AT_ONCE = 4, 128

Made = TypeVar("Made", Attempt, Row)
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
    kept: Path | None = None
    """An earlier output that stays, because this run fell short."""

    @property
    def is_short(self) -> bool:
        """Whether it gave up with fewer layouts than were asked for."""
        return self.accepted < self.wanted

    @property
    def shortfall(self) -> str:
        """What to tell the user if it did."""
        found = f"Only {self.accepted} of {self.wanted} layouts were accepted in {self.attempted} attempts"
        found += f", so {self.kept} is as it was" if self.kept else ""
        if self.output is None:
            return f"{found}." if self.kept else f"{found}, so no file was written."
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

    summary: RecordingSummary
    job: Job
    most_steps: int
    observer: Observer = field(default_factory=Observer)
    workers: Workers = field(default_factory=Workers)

    def collect(self, attempt: Callable[[Sequence[int]], list[Made]]) -> Iterator[list[tuple[str, Made]]]:
        """The next attempts with their ids, rejected ones too, up to the one that completes the count."""
        summary, first = self.summary, self.summary.attempted
        results = self.workers.map(attempt, self._shares(first), self.job.threads or 1)
        with progress.task("Settling", max(0, summary.wanted - summary.accepted)) as advance:
            while summary.is_short and (made := next(results, None)):
                before = summary.accepted
                self.observer.settled(max(each.steps for each in made), self.most_steps)
                yield [(self._counted(each, first), each) for each in made if summary.is_short]
                advance(summary.accepted - before)

    def _shares(self, start: int) -> Iterator[range]:
        """Runs of attempts, about as long as are likely to be needed. Their lengths affect only the speed."""
        summary, width, end = self.summary, self.workers.start(), start + self.job.batches * self.job.num_envs
        while start < end:
            likely = (summary.wanted - summary.accepted) * (summary.attempted + 1) / (summary.accepted + 1)
            unclaimed = likely - (start - summary.attempted)
            share = min(max(math.ceil(unclaimed / width), _FEWEST_AT_ONCE), _MOST_AT_ONCE)
            yield range(start, min(end, start + share))
            start += share

    def _counted(self, attempt: Attempt | Row, first: int) -> str:
        summary = self.summary
        if attempt.rejection is None:
            layout_id = numbered_id(summary.accepted)
            summary.accepted += 1
        else:
            layout_id, (batch, env) = candidate_id(attempt.candidate), divmod(attempt.candidate, self.job.num_envs)
            summary.rejections[env, batch] = attempt.rejection
        summary.attempted += 1
        if (summary.attempted - first) % self.job.num_envs == 0 or not summary.is_short:
            summary.batches += 1
            self.observer.batch_ended(summary.batches, self.job.batches, summary.accepted, summary.wanted)
        return layout_id
