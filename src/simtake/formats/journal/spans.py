"""Which frames and bytes of a journal are each episode's, also where damage took a beginning or an end."""

import math
from array import array
from collections.abc import Callable, Iterable, Sized
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from simtake.core.series import Event

DAMAGED = "damaged"
"""The name of the event that marks where an episode lost records."""


class Gap(NamedTuple):
    """Bytes that were lost while an episode was under way, and how much had been read by then."""

    start: int
    size: int
    frames: int
    """Of the journal."""
    steps: int = 0
    """Of the episode, in a journal of steps."""
    step_bytes: int = 0

    def event(self, times: np.ndarray, before: int) -> Event:
        """It lies at the last of the `before` frames that came before it."""
        return Event(float(times[max(before - 1, 0)]), DAMAGED, {"lost_bytes": self.size})


@dataclass(slots=True)
class Span:
    """One episode of one row: its frames, and the part of the file whose samples and events are its own."""

    row: int
    first_frame: int
    first_byte: int
    begin: dict[str, Any]
    layout: int
    stop_frame: int = 0
    stop_byte: int = 0
    end: dict[str, Any] = field(default_factory=dict)
    success: bool | None = None
    steps: "array[int]" = field(default_factory=lambda: array("q"))
    step_bytes: int = 0
    gaps: tuple[Gap, ...] = ()


class Spans:
    """Follows the records that begin and end episodes.

    Args:
        frames: The journal's frames so far.

    Attributes:
        open: The episode that is under way, by row.
        unsure: The rows that have had neither a frame nor a beginning since the latest gap.
        example: The latest beginning. One that was lost is taken to have described its steps as this does.
    """

    def __init__(self, frames: Sized) -> None:
        self._frames = frames
        self.open: dict[int, Span] = {}
        self.unsure: set[int] = set()
        self.example: dict[str, Any] = {}
        self._closed: list[Span] = []
        self._ended_at: dict[int, int] = {}
        self._gap = Gap(0, 0, 0)

    def begin(self, row: int, document: dict[str, Any], layout: int, place: int) -> None:
        """A beginning can come twice: Ctrl+C may strike after it is written and before the recorder knows."""
        if (span := self.open.get(row)) and span.gaps and self._count(span):
            self._close(span, span.gaps[-1].start if row in self.unsure else place)
        elif span:
            return
        self.open[row] = Span(row, len(self._frames), self._ended_at.get(row, 0), document, layout)
        self.example = document
        self.unsure.discard(row)

    def end(self, row: int, document: dict[str, Any], success: bool | None, began: str | None, place: int) -> None:
        if (span := self.open.get(row)) is None:
            return
        if span.gaps and began and span.begin["at"] not in (None, began):
            span = self._split(span, max(span.gaps, key=lambda gap: gap.size))
        if span.begin["at"] is None:
            span.begin = span.begin | {"at": began}
        span.end, span.success = document, success
        self._close(span, place)

    def lose(self, start: int, stop: int, rows: Iterable[int]) -> None:
        """Some bytes could not be read. They may have held anything."""
        self._gap = gap = Gap(start, stop - start, len(self._frames))
        self.unsure = set(rows)
        for span in self.open.values():
            span.gaps += (gap._replace(steps=len(span.steps), step_bytes=span.step_bytes),)

    def resume(self, row: int, time: float, latest: Callable[[Span], float], layout: int) -> None:
        """A row's first frame after a gap is at `time`. It starts an episode if there is none, or time went back."""
        self.unsure.discard(row)
        if (span := self.open.get(row)) is None:
            first_byte = self._ended_at.get(row, 0)
            self.open[row] = Span(row, len(self._frames), first_byte, self._unknown(), layout, gaps=(self._gap,))
        elif self._count(span) and time < latest(span):
            self._split(span, span.gaps[-1])

    def close_damaged(self, place: int) -> None:
        """No episode can be under way here, so one that has a gap lost its end."""
        for span in [each for each in self.open.values() if each.gaps]:
            self._close(span, place)
            self.unsure.add(span.row)

    def finished(self, size: int) -> list[Span]:
        """The episodes that were not discarded, by first frame and then row."""
        for span in list(self.open.values()):
            self._close(span, size)
        return sorted(self._closed, key=lambda span: (span.first_frame, span.row))

    def _close(self, span: Span, place: int) -> None:
        del self.open[span.row]
        span.stop_frame = len(self._frames)
        span.stop_byte = self._ended_at[span.row] = place
        self._keep(span)

    def _keep(self, span: Span) -> None:
        has_frames = len(span.steps) if "channels" in span.begin else span.stop_frame > span.first_frame
        if not span.end.get("discard") and (has_frames or (span.end and not span.gaps)):
            self._closed.append(span)

    def _split(self, span: Span, gap: Gap) -> Span:
        """A gap held the end of an episode and the beginning of the next. Returns the next."""
        place = span.gaps.index(gap)
        first = replace(span, steps=span.steps[: gap.steps], step_bytes=gap.step_bytes, gaps=span.gaps[: place + 1])
        first.stop_frame, first.stop_byte = gap.frames, gap.start
        self._keep(first)
        gaps = tuple(
            each._replace(steps=each.steps - gap.steps, step_bytes=each.step_bytes - gap.step_bytes)
            for each in span.gaps[place:]
        )
        second = Span(span.row, gap.frames, gap.start, self._unknown(), span.layout, gaps=gaps)
        second.steps, second.step_bytes = span.steps[gap.steps :], span.step_bytes - gap.step_bytes
        self.open[span.row] = second
        return second

    def _count(self, span: Span) -> int:
        return len(span.steps) if "channels" in span.begin else len(self._frames) - span.first_frame

    def _unknown(self) -> dict[str, Any]:
        return self.example | {"time": math.nan, "at": None, "metadata": {}}
