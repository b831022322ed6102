"""One pass over a journal: checks every record, and notes where each frame, sample and episode lies."""

import json
import math
import zlib
from array import array
from dataclasses import dataclass, field
from io import BufferedReader
from pathlib import Path
from typing import Any

import numpy as np

from simtake.core import progress
from simtake.core.errors import InputError
from simtake.formats.journal import records
from simtake.formats.journal.forms import fault_in_record
from simtake.formats.journal.records import CHECKSUM, FILE_HEAD, RECORD_HEAD, SAMPLE_HEAD, Kind
from simtake.formats.session.model import SERIES_KINDS, ChannelDescriptor, Header

_LARGEST_TORN_TAIL = 1 << 20
_SAMPLE, _FRAME = int(Kind.SAMPLE), int(Kind.FRAME)  # Looking up an enum's member for each record would show.


@dataclass
class Schema:
    """The samples of one series that have one type and shape. `sizes` is filled only if they have no fixed `size`."""

    description: dict[str, Any]
    size: int | None
    offsets: "array[int]" = field(default_factory=lambda: array("q"))
    sizes: "array[int]" = field(default_factory=lambda: array("q"))
    times: "array[float]" = field(default_factory=lambda: array("d"))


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


class Index:
    """What a journal holds, up to its first record that is not whole.

    Attributes:
        spans: The episodes that were not discarded, by first frame and then row.
        size: Where the last whole record ends.
        damaged_bytes: How much follows a damaged record. A last record that a kill cut short does not count.
    """

    def __init__(self, path: Path, file: BufferedReader) -> None:
        self.header: Header | None = None
        self.layouts: list[records.Channels] = []
        self.envs: list[int] | None = None
        self.origins = np.empty((0, 3))
        self.rows = 1
        self.frames = array("q")
        self.schemas: dict[str, Schema] = {}
        self.events: list[tuple[int, dict[str, Any]]] = []
        self.spans: list[Span] = []
        self.damaged_bytes = 0
        self._frame_size = -1
        self._numbered: dict[int, Schema] = {}
        self._open: dict[int, Span] = {}
        self._ended_at: dict[int, int] = {}
        self.size = self._scan(path, file)
        for span in self._open.values():
            span.stop_frame, span.stop_byte = len(self.frames), self.size
        self.spans += [span for span in self._open.values() if span.stop_frame > span.first_frame]
        self.spans.sort(key=lambda span: (span.first_frame, span.row))

    def _scan(self, path: Path, file: BufferedReader) -> int:
        total = file.seek(0, 2)
        file.seek(0)
        head = file.read(FILE_HEAD.size)
        if not records.MAGIC.startswith(head[: len(records.MAGIC)]):
            raise InputError(f"Cannot read {path}: it is not a simtake journal.")
        if len(head) == FILE_HEAD.size and (version := FILE_HEAD.unpack(head)[1]) != records.VERSION:
            raise InputError(f"Cannot read {path}: it is a version {version} journal. Upgrade simtake to open it.")
        place, largest = FILE_HEAD.size, _LARGEST_TORN_TAIL
        with progress.task("Checking the journal", total) as advance:
            while place + RECORD_HEAD.size <= total and len(head := file.read(RECORD_HEAD.size)) == RECORD_HEAD.size:
                checksum, kind, size = RECORD_HEAD.unpack(head)
                start = place + RECORD_HEAD.size
                torn = start + size > total
                if torn or zlib.crc32(payload := file.read(size), zlib.crc32(head[CHECKSUM.size :])) != checksum:
                    self.damaged_bytes = 0 if torn and total - start <= largest else total - place
                    break
                try:
                    self._note(kind, payload, start)
                except Exception as error:  # The checksum is right, so another program wrote this record.
                    cause = error if isinstance(error, InputError) else repr(error)
                    raise InputError(f"Cannot read {path}: the record at byte {place} is invalid ({cause}).") from None
                place, largest = start + size, max(largest, size)
                advance(RECORD_HEAD.size + size)
        return place

    def _note(self, kind: int, payload: bytes, start: int) -> None:
        if kind == _SAMPLE:
            number, time = SAMPLE_HEAD.unpack_from(payload)
            if number == records.STEP:
                self._step(payload, start)
                return
            schema, size = self._numbered[number], len(payload) - SAMPLE_HEAD.size
            _expect(schema.size in (None, size), "a sample's size")
            schema.offsets.append(start + SAMPLE_HEAD.size)
            schema.times.append(time)
            if schema.size is None:
                values = json.loads(payload[SAMPLE_HEAD.size :])
                _expect(isinstance(values, list) and len(values) == self.rows, "a sample's number of values")
                schema.sizes.append(size)
        elif kind == _FRAME:
            _expect(len(payload) == self._frame_size, "a frame's size")
            self.frames.append(start)
        else:
            _expect(self.header is not None or kind == Kind.SESSION, "the order of records")
            handlers = {
                Kind.SESSION: self._session,
                Kind.SCHEMA: self._schema,
                Kind.EVENT: self._event,
                Kind.BEGIN: self._begin,
                Kind.END: self._end,
            }
            if fault := fault_in_record(Kind(kind), document := json.loads(payload)):
                raise InputError(fault)
            handlers[Kind(kind)](document, start)

    def _step(self, payload: bytes, start: int) -> None:
        span = self._open[records.STEP_HEAD.unpack_from(payload)[2]]
        span.steps.append(start)
        span.step_bytes += len(payload)
        self.frames.append(start)

    def _session(self, document: dict[str, Any], start: int) -> None:
        """The header may be given again at any time, and so may the channels between the episodes of one row."""
        first, self.header = self.header is None, Header(**document["header"])
        channels = {
            group: {
                name: ChannelDescriptor(tuple(each["shape"]), _value_type(each["dtype"]), attrs=each["attrs"])
                for name, each in descriptors.items()
            }
            for group, descriptors in document["channels"].items()
        }
        if first and document["envs"] is not None:
            self.envs = [int(env) for env in document["envs"]]
            self.rows = len(self.envs)
            _expect(self.rows > 0, "the number of environments")
            self.origins = np.array(document["origins"], np.float64).reshape(self.rows, 3)
        if self.layouts[-1:] != [channels]:
            _expect(first or (self.rows == 1 and not self._open), "a change of channels")
            self.layouts.append(channels)
            self._frame_size = records.frame_layout(channels, self.rows)[1]

    def _schema(self, document: dict[str, Any], start: int) -> None:
        _expect(document["kind"] in SERIES_KINDS and isinstance(document["name"], str), "a series' name")
        size = None
        if document["dtype"] != records.JSON_DTYPE:
            size = self.rows * math.prod(document["shape"]) * _value_type(document["dtype"]).itemsize
        number = document.pop("number")
        self._numbered[number] = self.schemas.setdefault(json.dumps(document), Schema(document, size))

    def _event(self, document: dict[str, Any], start: int) -> None:
        self.events.append((start, document | {"time": float(document["time"]), "name": str(document["name"])}))

    def _begin(self, document: dict[str, Any], start: int) -> None:
        # A boundary can come twice: Ctrl+C may strike after it is written and before the recorder knows.
        for row in document["rows"]:
            _expect(row in range(self.rows), "an episode's row")
            self._open.setdefault(
                row, Span(row, len(self.frames), self._ended_at.get(row, 0), document, len(self.layouts) - 1)
            )

    def _end(self, document: dict[str, Any], start: int) -> None:
        for row, success in zip(document["rows"], document["success"], strict=True):
            if (span := self._open.pop(row, None)) is None:
                continue
            span.stop_frame, span.stop_byte, span.end, span.success = len(self.frames), start, document, success
            self._ended_at[row] = start
            if not document["discard"]:
                self.spans.append(span)


def _value_type(code: str) -> np.dtype:
    _expect(np.dtype(code).kind in "biufS" and np.dtype(code).itemsize > 0, "a type of value")
    return np.dtype(code)


def _expect(condition: bool, what: str) -> None:
    if not condition:
        raise ValueError(f"{what} is wrong")
