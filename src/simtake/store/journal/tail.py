"""The latest frame of a journal that is growing. Each look passes over only the records that are new."""

import json
import os
import zlib
from contextlib import suppress
from dataclasses import replace
from io import BufferedReader, BytesIO
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from simtake.core.errors import StateError
from simtake.core.take import Take
from simtake.store.journal import records
from simtake.store.journal.documents import SchemaRecord, parse_record
from simtake.store.journal.index import Index
from simtake.store.journal.records import CHECKSUM, FILE_HEAD, RECORD_HEAD, SAMPLE_HEAD, Kind
from simtake.store.schema import SERIES_KINDS, add_views
from simtake.store.session import Session, StoredEpisode
from simtake.store.to_takes import SessionRecording

_BLOCK = 1 << 18
_MOST_BLOCKS = 128
"""In one look, so that a long journal is caught up with in steps."""
_SAMPLE, _FRAME = int(Kind.SAMPLE), int(Kind.FRAME)


class Tail:
    """Follows a journal. It reads the head of every record, but of the frames and samples only the latest.

    Attributes:
        index: The header and the layout of a frame, once the journal has them.
        episodes: How many have begun, and were not discarded.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.index: Index | None = None
        self.frames = self.episodes = 0
        self._place = FILE_HEAD.size
        self._frame = b""
        self._stage: Path | None = None
        self._schemas: dict[int, SchemaRecord] = {}  # Of properties alone.
        self._samples: dict[str, tuple[SchemaRecord, bytes]] = {}

    @property
    def has_frame(self) -> bool:
        return bool(self._frame)

    def look(self) -> None:
        """Read what has been added. The file is not kept open, since Windows would not let the recorder remove it.

        While that removal is pending, Windows refuses to open it.
        """
        with suppress(FileNotFoundError, PermissionError), self.path.open("rb", buffering=0) as file:
            total, frame = os.fstat(file.fileno()).st_size, 0
            samples: dict[int, int] = {}
            for _ in range(_MOST_BLOCKS):
                before = self._place
                frame = self._pass_block(file, total, samples) or frame
                if self._place == before:
                    break
            self._frame = (frame and _payload(file, frame)) or self._frame
            for number, place in sorted(samples.items(), key=lambda each: each[1]):
                if payload := _payload(file, place):
                    self._samples[self._schemas[number].name] = self._schemas[number], payload[SAMPLE_HEAD.size :]

    def latest(self) -> tuple[Take, dict[str, Any]]:
        """A take whose frames are the latest frame of each environment, and each property's value in each."""
        if not (self.index and self.index.header and self._frame):
            raise StateError(f"{self.path} has no frame yet.")
        header, channels, rows = self.index.header, self.index.layouts[0], self.index.rows
        tracks: dict[str, Any] = records.frame_arrays(channels, rows, self._frame)
        add_views(tracks, header.views)
        # The environments pass for the frames of one episode, and so are converted all at once.
        series: Any = {kind: {} for kind in SERIES_KINDS}
        episode = StoredEpisode(number=0, frames=rows, tracks=tracks, channel_attributes=lambda *_: {}, series=series)
        session = Session(path=self.path, header=header, episodes=[episode], fastest_order=[0], close=lambda: None)
        recording = SessionRecording(session, self._stage, check_assets=False)
        take, self._stage = recording[0], recording.stage
        values = {path: each.values for path, each in take.properties.items()}
        return take, values | {path: _values(*sample, rows) for path, sample in self._samples.items()}

    def _pass_block(self, file: BinaryIO, total: int, samples: dict[int, int]) -> int:
        """Note where the latest sample of each property lies, and return where the latest frame does, or 0."""
        start, at, frame = file.seek(self._place), 0, 0
        block, unpack, head = file.read(_BLOCK), RECORD_HEAD.unpack_from, RECORD_HEAD.size
        last, end, schemas = len(block) - head - SAMPLE_HEAD.size, total - start, self._schemas
        while at <= last:
            _, kind, size = unpack(block, at)
            if (following := at + head + size) > end:
                break
            if kind == _SAMPLE:
                if schemas and (number := SAMPLE_HEAD.unpack_from(block, at + head)[0]) in schemas:
                    samples[number] = start + at
            elif kind == _FRAME:
                frame, self.frames = start + at, self.frames + 1
            elif kind != Kind.EVENT:
                if not (payload := _payload(file, start + at)):
                    break
                self._note(kind, payload)
            at = following
        self._place = start + at
        return frame

    def _note(self, kind: int, payload: bytes) -> None:
        if kind == Kind.SESSION and self.index is None:
            opening = records.file_head() + records.record(Kind.SESSION, payload)
            self.index = Index(self.path, BufferedReader(BytesIO(opening)))
            # Each call to the system hands the interpreter to and fro, so the model's files are not looked for.
            if header := self.index.header:
                self.index.header = replace(header, facts=header.facts.without("model", "source"))
            return
        document = parse_record(kind, payload)
        if kind == Kind.SCHEMA and document.kind == "properties":
            self._schemas[document.number] = document
        elif kind == Kind.BEGIN:
            self.episodes += len(document.rows)
        elif kind == Kind.END and document.discard:
            self.episodes -= len(document.rows)


def _payload(file: BinaryIO, place: int) -> bytes:
    """The payload of the record at `place`; empty if its checksum is wrong, as while it is still being written."""
    file.seek(place)
    if len(head := file.read(RECORD_HEAD.size)) < RECORD_HEAD.size:
        return b""
    checksum, _, size = RECORD_HEAD.unpack(head)
    payload = file.read(size)
    return payload if zlib.crc32(payload, zlib.crc32(head[CHECKSUM.size :])) == checksum else b""


def _values(schema: SchemaRecord, payload: bytes, rows: int) -> Any:
    if schema.dtype == records.JSON_DTYPE:
        return json.loads(payload)
    return np.frombuffer(payload, schema.dtype).reshape(rows, *schema.shape)
