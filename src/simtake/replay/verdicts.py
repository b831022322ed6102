"""What `verify` returns."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from simtake.core import rich_output
from simtake.core.errors import count
from simtake.replay.findings import Difference, contact_lines, failures, report
from simtake.replay.tolerance import Tolerance, as_json, as_tolerance

_MOST_QUANTITIES = 3
_NEGLIGIBLE = 1e-6
"""Beside the first difference, one that is smaller by this factor is rounding, and is not printed."""


@dataclass(kw_only=True)
class EpisodeVerdict:
    """How one episode's re-simulation went. Steps are counted from 0 in each episode, leaving out paused ones.

    Attributes:
        steps: The episode's number of steps, up to the first difference.
        unchecked: The number of steps that have no stored result, or that damage has made unreachable.
        gaps: Sentences on what the recording lacks of the run. With any, the episode does not pass.
        exact: Whether all that was compared had the same bits.
        step_range: The first and last step in which the difference can have arisen. They are equal if it is known.
        differences: The largest in each quantity, at the first frame that differs. Empty if none does.
        largest: Of a match that is not exact, the largest difference that the tolerance let pass.
        contacts: Those that began or ended where the runs part, or that only one of them has there, in words.
        hints: Likely causes.
    """

    episode: int
    steps: int = 0
    frames: int = 0
    unchecked: int = 0
    gaps: list[str] = field(default_factory=list)
    exact: bool = True
    step_range: tuple[int, int] | None = None
    differences: list[Difference] = field(default_factory=list)
    largest: Difference | None = None
    contacts: list[str] = field(default_factory=list)
    hints: list[str] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        """Whether there are steps, and all of them were checked and match."""
        return bool(self.steps) and not (self.differences or self.unchecked or self.gaps)

    @property
    def is_empty(self) -> bool:
        """Whether the run took no step in this episode, so that there is nothing to check."""
        return not (self.steps or self.differences or self.gaps)

    @property
    def step(self) -> int | None:
        """The step at which the run diverged, or the first at which it can have."""
        return self.step_range[0] if self.step_range else None

    @property
    def difference(self) -> Difference | None:
        return self.differences[0] if self.differences else None

    def as_dict(self) -> dict[str, Any]:
        """Everything, ready for JSON."""
        return vars(self) | {
            "ok": self.ok,
            "step": self.step,
            "differences": [each.as_dict() for each in self.differences],
            "largest": self.largest and self.largest.as_dict(),
        }

    def __str__(self) -> str:
        return "\n  ".join(
            [
                f"Episode {self.episode}{self._outcome()}",
                *self._details(),
                *contact_lines(self.contacts),
                *self.gaps,
                *self.hints,
            ]
        )

    def _outcome(self) -> str:
        if self.ok:
            extent = f"{count(self.steps, 'step')}, {count(self.frames, 'frame')}"
            return f": {'bit-identical' if self.exact else 'within the tolerance'} ({extent})."
        if self.difference is None and not self.steps:
            return " is not verified: it holds no steps."
        if self.difference is None:
            return f" is not verified: {self.steps - self.unchecked:,} of {count(self.steps, 'step')} could be checked."
        if self.step_range is None:
            return f" differs at {self.difference.where}."
        first, last = self.step_range
        return f" differs at step {first}." if first == last else f" differs at one of the steps {first} to {last}."

    def _details(self) -> list[str]:
        if self.difference is None:
            return [f"The largest difference, at {self.largest.where}: {self.largest}."] if self.largest else []
        floor = _NEGLIGIBLE * (self.difference.size or 0)
        shown = [self.difference, *(each for each in self.differences[1:] if (each.size or 0) >= floor)]
        return [f"At {self.difference.where}:", *(f"  {each}" for each in shown[:_MOST_QUANTITIES])]


@dataclass(frozen=True, kw_only=True)
class Verification:
    """The outcome of `verify`. It is true if there are steps and all were checked and match. It prints as a report.

    Attributes:
        mismatches: How the version, timestep, assets and model differ from the recorded ones. They explain a
            difference, but are none themselves.
    """

    path: Path
    tolerance: float | Tolerance
    mismatches: Sequence[str]
    episodes: Sequence[EpisodeVerdict]

    @property
    def ok(self) -> bool:
        return bool(self.episodes) and self.first is None

    @property
    def bit_identical(self) -> bool:
        return self.ok and all(episode.exact for episode in self.episodes)

    @property
    def first(self) -> EpisodeVerdict | None:
        """The first episode that differs, or else the first that could not be checked in full."""
        return min(failures(self.episodes), key=lambda episode: not episode.differences, default=None)

    @property
    def outcome(self) -> str:
        """The report without the mismatches."""
        match = "bit-identical" if self.bit_identical else f"within {as_tolerance(self.tolerance)}"
        return "\n".join(report(self.episodes, match))

    def as_dict(self) -> dict[str, Any]:
        """Everything, ready for JSON."""
        return {
            "path": str(self.path),
            "ok": self.ok,
            "bit_identical": self.bit_identical,
            "tolerance": as_json(self.tolerance),
            "mismatches": list(self.mismatches),
            "episodes": [episode.as_dict() for episode in self.episodes],
        }

    def __bool__(self) -> bool:
        return self.ok

    def _repr_html_(self) -> str:
        passed = "Bit-identical" if self.bit_identical else "Within the tolerance"
        failed = "Differs" if self.first and self.first.differences else "Not verified"
        return rich_output.card(passed if self.ok else failed, self.path, rich_output.report(self), verdict=self.ok)

    def __str__(self) -> str:
        return "\n".join([*(f"Mismatch: {each}" for each in self.mismatches), self.outcome])
