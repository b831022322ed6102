"""What one export was asked to write, and its takes as separate episodes or as one timeline."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from simtake.core.arrangement import Arrangement, arrange, arrange_one
from simtake.core.checks import checked_rate
from simtake.core.errors import InputError
from simtake.core.lazy import LazyList
from simtake.core.take import Recording, Take
from simtake.core.take_cache import cached_takes, frame_count, infos_of, select_takes
from simtake.core.take_ops import resampled, window


@dataclass(frozen=True)
class ExportRequest:
    """The arguments of `export` that every format takes."""

    takes: Sequence[Take]
    recording: Recording | None
    file: Path
    format: str
    fps: float | None
    start: float | None
    end: float | None
    resample: bool
    overwrite: bool
    is_single: bool
    """One take was given, and not a list that happens to hold one."""
    is_recorded: bool
    """False for a take that was sampled for this export, such as a robot cell's."""
    measured: tuple[str, ...] = ()
    """The channels that `with_measurements` has added to the takes."""

    @cached_property
    def filled(self) -> Sequence[Take]:
        """The takes that have frames."""
        if not (takes := select_takes(self.takes, frame_count)):
            raise InputError("There is nothing to export: no take has a frame.")
        return takes

    @property
    def rate(self) -> float:
        """Frames a second."""
        return checked_rate(self.filled[0].fps if self.fps is None else self.fps)

    @property
    def warnings(self) -> list[str]:
        """The warnings of the recording and of its takes."""
        own = (warning for each in infos_of(self.takes) for warning in each.warnings)
        return [*(self.recording.warnings if self.recording else ()), *own]

    def at_rate(self) -> "ExportRequest":
        """For a format that stores no rate, so that giving `fps` can only mean resampling."""
        return replace(self, resample=self.resample or self.fps is not None)

    def episodes(self) -> Sequence[Take]:
        """For a format that keeps episodes apart: `start` and `end` apply to each."""
        takes = select_takes(self.takes, frame_count) if self.resample else self.takes
        if not self.resample and self.start is None and self.end is None:
            return takes
        return cached_takes(LazyList(len(takes), lambda place: self._episode(takes[place])))

    def _episode(self, take: Take) -> Take:
        take = window(take, self.start, self.end) if len(take.times) else take
        return resampled(take, checked_rate(self.fps or take.fps)) if self.resample else take

    def timeline(self, takes: Sequence[Take] | None = None) -> Arrangement:
        """For a format with one timeline: episodes follow each other, and environments stand side by side."""
        whole = arrange_one(self.filled[0]) if self.is_single else arrange(takes or self.filled)
        part = whole.window(self.start, self.end)
        return part.resampled(self.rate) if self.resample else part
