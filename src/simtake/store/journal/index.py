"""One pass over a journal: checks every record, and notes where each frame, sample and episode lies."""

import json
import math
from array import array
from collections import defaultdict
from collections.abc import Callable, Iterable, Sized
from contextlib import suppress
from dataclasses import dataclass, field, replace
from io import BufferedReader
from pathlib import Path
from typing import NamedTuple

import numpy as np

from simtake.core import progress
from simtake.core.errors import InputError
from simtake.core.series import Event
from simtake.core.take import DAMAGED
from simtake.store.journal import records
from simtake.store.journal.documents import (
    BeginRecord,
    EndRecord,
    EventRecord,
    SchemaRecord,
    SessionRecord,
    parse_record,
)
from simtake.store.journal.lazy_tables import Expansions
from simtake.store.journal.offsets import Offsets
from simtake.store.journal.pictures import expand, pictures_in
from simtake.store.journal.records import EXPANDED, FILE_HEAD, LOST, RECORD_HEAD, SAMPLE_HEAD, Kind, Scanner
from simtake.store.schema import ChannelDescriptor, Channels, Header

_SAMPLE, _FRAME = int(Kind.SAMPLE), int(Kind.FRAME)  # Looking up an enum's member for each record would show.
_NO_BEGINNING = BeginRecord([], math.nan, None, {})


class Gap(NamedTuple):
    """Bytes that were lost while an episode was under way, and how much had been read by then."""

    start: int
    size: int
    frames: int
    """The journal's frames before the gap."""
    steps: int = 0
    """In a journal of steps, the episode's steps before the gap."""
    step_bytes: int = 0

    def event(self, times: np.ndarray, before: int) -> Event:
        """The event that marks this gap, at the last of the `before` frames that precede it."""
        return Event(float(times[max(before - 1, 0)]), DAMAGED, {"lost_bytes": self.size})


@dataclass(slots=True)
class Span:
    """One episode of one row: its frames, and the part of the file whose samples and events are its own."""

    row: int
    first_frame: int
    first_byte: int
    begin: BeginRecord
    layout: int
    stop_frame: int = 0
    stop_byte: int = 0
    end: EndRecord | None = None
    success: bool | None = None
    steps: Offsets = field(default_factory=Offsets)
    step_bytes: int = 0
    gaps: tuple[Gap, ...] = ()
    latest: float = math.nan
    """The time of its latest step."""


class Spans:
    """Follows the records that begin and end episodes.

    Args:
        frames: The journal's frames so far.

    Attributes:
        open: The episode that is under way, by row.
        unsure: The rows that have had neither a frame nor a beginning since the latest gap.
        example: The latest begin record. A lost begin record is assumed to have described the same steps.
    """

    def __init__(self, frames: Sized) -> None:
        self._frames = frames
        self.open: dict[int, Span] = {}
        self.unsure: set[int] = set()
        self.example = _NO_BEGINNING
        self._closed: list[Span] = []
        self._ended_at: dict[int, int] = {}
        self._latest: dict[int, Span] = {}
        self._gap = Gap(0, 0, 0)

    def begin(self, row: int, document: BeginRecord, layout: int, place: int) -> None:
        """A beginning can come twice: Ctrl+C may strike after it is written and before the recorder knows."""
        if (span := self.open.get(row)) and span.gaps and self._count(span):
            self._close(span, span.gaps[-1].start if row in self.unsure else place)
        elif span:
            return
        self.open[row] = Span(row, len(self._frames), self._ended_at.get(row, 0), document, layout)
        self.example = document
        self.unsure.discard(row)

    def end(self, row: int, document: EndRecord, success: bool | None, began: str | None, place: int) -> None:
        """An end can come again, after samples and events that were logged just after the episode's last step."""
        if (span := self.open.get(row)) is None:
            if (span := self._latest.get(row)) and span.end and began and span.begin.at == began:
                span.stop_byte = self._ended_at[row] = place
            return
        if span.gaps and began and span.begin.at not in (None, began):
            span = self._split(span, max(span.gaps, key=lambda gap: gap.size))
        if span.begin.at is None:
            span.begin = replace(span.begin, at=began)
        span.end, span.success = document, success
        self._close(span, place)

    def lose(self, start: int, stop: int, rows: Iterable[int]) -> None:
        """Note that some bytes could not be read. They may have held records of any row."""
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
        self._latest[span.row] = self.open.pop(span.row)
        span.stop_frame = len(self._frames)
        span.stop_byte = self._ended_at[span.row] = place
        self._keep(span)

    def _keep(self, span: Span) -> None:
        has_frames = len(span.steps) if span.begin.channels is not None else span.stop_frame > span.first_frame
        if not (span.end and span.end.discard) and (has_frames or (span.end and not span.gaps)):
            self._closed.append(span)

    def _split(self, span: Span, gap: Gap) -> Span:
        """A gap held the end of an episode and the beginning of the next. Returns the next."""
        place, steps = span.gaps.index(gap), span.steps.array()
        first = replace(span, steps=Offsets(steps[: gap.steps]), step_bytes=gap.step_bytes, gaps=span.gaps[: place + 1])
        first.stop_frame, first.stop_byte = gap.frames, gap.start
        self._keep(first)
        gaps = tuple(
            each._replace(steps=each.steps - gap.steps, step_bytes=each.step_bytes - gap.step_bytes)
            for each in span.gaps[place:]
        )
        second = Span(span.row, gap.frames, gap.start, self._unknown(), span.layout, gaps=gaps)
        second.steps, second.step_bytes = Offsets(steps[gap.steps :]), span.step_bytes - gap.step_bytes
        self.open[span.row] = second
        return second

    def _count(self, span: Span) -> int:
        return len(span.steps) if span.begin.channels is not None else len(self._frames) - span.first_frame

    def _unknown(self) -> BeginRecord:
        return replace(self.example, time=math.nan, at=None, metadata={})


@dataclass
class SampleIndex:
    """The samples of one series that have one type and shape. `sizes` is filled only if they have no fixed `size`."""

    description: SchemaRecord
    size: int | None
    offsets: Offsets = field(default_factory=Offsets)
    sizes: "array[int]" = field(default_factory=lambda: array("q"))


class Index:
    """What a journal holds, without the records that are damaged.

    Apart from `damage`, places are those that the file would have if its pictures were expanded.

    Attributes:
        spans: The episodes that were not discarded, by first frame and then row.
        looks: By row, where the notes of each record of looks start and stop.
        size: Where the last whole record ends.
        damage: Where each damaged stretch starts and stops. A last record that a kill cut short is none.
        lost_bytes: How much of the damage could not be mended.
    """

    def __init__(self, path: Path, file: BufferedReader) -> None:
        self.header: Header | None = None
        self.layouts: list[Channels] = []
        self.envs: list[int] | None = None
        self.origins = np.empty((0, 3))
        self.rows = 1
        self.frames = Offsets()
        self.expansions = Expansions()
        self.schemas: dict[SchemaRecord, SampleIndex] = {}
        self.events: list[tuple[int, EventRecord]] = []
        self.looks = defaultdict[int, list[tuple[int, int]]](list)
        self.lost_bytes = 0
        self._path, self._file, self._scanner = path, file, Scanner(path, file)
        self._frame_size = -1
        self._latest_session: bytes | None = None
        self._latest_frame = b"", False  # Its payload, and whether that is compressed.
        self._numbered: dict[int, SampleIndex] = {}
        self._spans = Spans(self.frames)
        self.size = self._scan()
        self.damage = self._scanner.damage
        self.spans = self._spans.finished(self.size)

    def _scan(self) -> int:
        stop, growth = FILE_HEAD.size, 0
        with progress.task("Checking the journal", self._scanner.size) as advance:
            for kind, payload, place, stop in self._scanner:
                if kind == LOST:
                    self._lose(place + growth, stop + growth)
                    continue
                try:
                    if kind in EXPANDED:
                        pictures, size = pictures_in(payload)
                        self._note(EXPANDED[kind], payload, place + growth + RECORD_HEAD.size, size, pictures[0][0])
                        growth = self.expansions.add(place + RECORD_HEAD.size, pictures)
                    else:
                        self._note(kind, payload, place + growth + RECORD_HEAD.size, len(payload))
                except Exception as error:
                    if not self._scanner.damage:  # The checksum is right, so another program wrote this record.
                        cause = error if isinstance(error, InputError) else repr(error)
                        message = f"Cannot read {self._path}: the record at byte {place} is invalid ({cause})."
                        raise InputError(message) from None
                    self._lose(place + growth, stop + growth)  # What described it is gone.
                advance(stop - place)
        return stop + growth

    def _lose(self, start: int, stop: int) -> None:
        if not self.lost_bytes:
            self._read_descriptions()
        self.lost_bytes += stop - start
        self._spans.lose(start, stop, range(self.rows))

    def _read_descriptions(self) -> None:
        """Read ahead for the session and schema records, since copies of damaged ones come again further on."""
        place = self._file.tell()
        for kind, payload, start, _ in Scanner(self._path, self._file):
            with suppress(Exception):
                if (kind == Kind.SESSION and self.header is None) or kind == Kind.SCHEMA:
                    self._note(kind, payload, start, len(payload))
                elif kind == Kind.BEGIN and self._spans.example is _NO_BEGINNING:
                    self._spans.example = parse_record(kind, payload)
        self._file.seek(place)

    def _note(self, kind: int, payload: bytes, start: int, size: int, picture: int | None = None) -> None:
        """`size` is that of the payload once expanded, and `picture` where its first compressed picture starts."""
        if kind == _SAMPLE:
            number, time = SAMPLE_HEAD.unpack_from(payload)
            if number == records.STEP:
                _expect(picture is None or picture >= records.STEP_HEAD.size, "a compressed picture's place")
                self._step(payload, start, time, size)
                return
            schema, size = self._numbered[number], size - SAMPLE_HEAD.size
            if picture is not None:
                _expect(picture >= SAMPLE_HEAD.size and schema.size is not None, "a compressed picture's place")
            if schema.size != size:
                _expect(schema.size is None, "a sample's size")
                values = json.loads(payload[SAMPLE_HEAD.size :])
                _expect(
                    isinstance(values, list) and len(values) == schema.description.rows(self.rows),
                    "a sample's number of values",
                )
                schema.sizes.append(size)
            schema.offsets.append(start + SAMPLE_HEAD.size)
        elif kind == _FRAME:
            _expect(size == self._frame_size, "a frame's size")
            if self._spans.unsure:
                self._resume(self._clock(payload, picture is not None))
            self._latest_frame = payload, picture is not None
            self.frames.append(start)
        elif kind == Kind.LOOKS:
            (row,) = records.LOOKS_HEAD.unpack_from(payload)
            self.looks[row].append((start + records.LOOKS_HEAD.size, start + size))
        else:
            _expect(self.header is not None or kind == Kind.SESSION, "the order of records")
            if kind != Kind.SESSION or payload != self._latest_session:  # Its copies may hold thousands of origins.
                self._note_document(parse_record(kind, payload), start)
            self._latest_session = payload if kind == Kind.SESSION else self._latest_session

    def _note_document(self, record: object, start: int) -> None:
        match record:
            case SessionRecord():
                self._session(record, start)
            case SchemaRecord():
                size = None
                if record.dtype != records.JSON_DTYPE:
                    size = record.rows(self.rows) * math.prod(record.shape) * np.dtype(record.dtype).itemsize
                self._numbered[record.number] = self.schemas.setdefault(record, SampleIndex(record, size))
            case EventRecord():
                self.events.append((start, record))
            case BeginRecord():
                for row in record.rows:
                    _expect(row in range(self.rows), "an episode's row")
                    self._spans.begin(row, record, len(self.layouts) - 1, start)
            case EndRecord():
                began = record.began or [None] * len(record.rows)
                for row, success, at in zip(record.rows, record.success, began, strict=True):
                    self._spans.end(row, record, success, at, start)

    def _step(self, payload: bytes, start: int, time: float, size: int) -> None:
        row = records.STEP_HEAD.unpack_from(payload)[2]
        if row in self._spans.unsure:
            _expect(self._spans.example.channels is not None, "the order of records")
            self._spans.resume(row, time, lambda span: span.latest, len(self.layouts) - 1)
        span = self._spans.open[row]
        span.steps.append(start)
        span.step_bytes += size
        span.latest = time
        self.frames.append(start)

    def _resume(self, now: np.ndarray) -> None:
        """The first frame after a gap. Its clock, beside that of the frame before, tells which rows were reset."""
        before = self._clock(*self._latest_frame) if self.frames else np.zeros(self.rows)
        for row in sorted(self._spans.unsure):
            self._spans.resume(row, now[row], lambda span: before[span.row], len(self.layouts) - 1)

    def _clock(self, payload: bytes, is_compressed: bool) -> np.ndarray:
        frame = (expand(payload) if is_compressed else payload).ljust(self._frame_size, b"\0")
        group = self.header.clock_group if self.header else None
        arrays = records.frame_arrays(self.layouts[-1], self.rows, frame)
        clock = arrays.get(group or "", {}).get("sim_time")
        return clock if clock is not None and clock.ndim == 1 and clock.dtype.kind != "S" else np.zeros(self.rows)

    def _session(self, record: SessionRecord, start: int) -> None:
        """The header may come again at any time, and the channels before any frame or between one row's episodes."""
        first, envs, origins = self.header is None, self.envs, self.origins
        channels = {
            group: {
                name: ChannelDescriptor(each.shape, np.dtype(each.dtype), attrs=each.attrs)
                for name, each in descriptors.items()
            }
            for group, descriptors in record.channels.items()
        }
        if first and record.envs is not None:
            _expect(len(envs := record.envs) > 0, "the number of environments")
            origins = np.array(record.origins, np.float64).reshape(len(envs), 3)
        rows = 1 if envs is None else len(envs)
        if self.layouts[-1:] != [channels]:
            self._spans.close_damaged(start)
            _expect(first or ((rows == 1 or not self.frames) and not self._spans.open), "a change of channels")
            self._frame_size = records.frame_layout(channels, rows)[1]
            self.layouts.append(channels)
        # Last, since a damaged journal is read on after a record that fails.
        self.header, self.envs, self.rows, self.origins = record.header, envs, rows, origins


def _expect(condition: bool, what: str) -> None:
    if not condition:
        raise ValueError(f"{what} is wrong")
