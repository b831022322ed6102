"""Watching a recording as it is made, in this process or another. The recorder does nothing more than it would."""

import json
import os
import threading
import time
import zlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from io import BufferedReader, BytesIO
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from simtake.core.arrangement import Arrangement, Lane, alone
from simtake.core.errors import StateError
from simtake.core.locks import is_locked
from simtake.core.take import Take
from simtake.display import Display
from simtake.store import folders
from simtake.store.folders import session_file
from simtake.store.journal import records
from simtake.store.journal.index import Index
from simtake.store.journal.records import CHECKSUM, FILE_HEAD, RECORD_HEAD, SAMPLE_HEAD, Kind
from simtake.store.session import SERIES_KINDS, Episode, Session, add_views
from simtake.store.to_takes import SessionRecording
from simtake.viewer.live.arguments import checked_call
from simtake.viewer.live.frames import LiveFrame, still_take
from simtake.viewer.live.notices import Notices

# The latest frame of a journal that is growing. Each look passes over only the records that are new.

_BLOCK = 1 << 18
_MOST_BLOCKS = 128
"""In one look, so that a long journal is caught up with in steps."""
_SAMPLE, _FRAME = int(Kind.SAMPLE), int(Kind.FRAME)


class Tail:
    """Only the heads of records are read, and of the frames and the samples only the latest.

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
        self._schemas: dict[int, dict[str, Any]] = {}  # Of properties alone.
        self._samples: dict[str, tuple[dict[str, Any], bytes]] = {}

    @property
    def has_frame(self) -> bool:
        return bool(self._frame)

    def look(self) -> None:
        """The file is open only meanwhile, since Windows would not let the recorder remove it.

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
                    self._samples[self._schemas[number]["name"]] = self._schemas[number], payload[SAMPLE_HEAD.size :]

    def latest(self, most: int) -> tuple[Take, list[LiveFrame]]:
        """A take that tells the paths and the stage, and the latest frame of each of the first `most` environments."""
        if not (self.index and self.index.header and self._frame):
            raise StateError(f"{self.path} has no frame yet.")
        header, channels, rows = self.index.header, self.index.layouts[0], self.index.rows
        tracks: dict[str, Any] = records.frame_arrays(channels, rows, self._frame)
        add_views(tracks, header.views)
        # The environments pass for the frames of one episode, and so are converted all at once.
        series: Any = {kind: {} for kind in SERIES_KINDS}
        episode = Episode(number=0, frames=rows, tracks=tracks, labels=lambda *_: {}, series=series)
        # Each call to the system hands the interpreter to and fro, so the model's files are not looked for.
        header = replace(header, facts={**header.facts, "model": None, "source": None})
        session = Session(path=self.path, header=header, episodes=[episode], fastest_order=[0], close=lambda: None)
        recording = SessionRecording(session, self._stage, check_assets=False)
        take, self._stage = recording[0], recording.stage
        positions, wxyzs = np.asarray(take.positions), np.asarray(take.wxyzs)
        values = {path: each.values for path, each in take.properties.items()}
        values |= {path: _values(*sample, rows) for path, sample in self._samples.items()}
        return take, [
            LiveFrame(take.start_time, positions[row], wxyzs[row], {path: each[row] for path, each in values.items()})
            for row in range(min(rows, most))
        ]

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
            return
        document = json.loads(payload)
        if kind == Kind.SCHEMA and document["kind"] == "properties":
            self._schemas[document["number"]] = document
        elif kind == Kind.BEGIN:
            self.episodes += len(document["rows"])
        elif kind == Kind.END and document["discard"]:
            self.episodes -= len(document["rows"])


def _payload(file: BinaryIO, place: int) -> bytes:
    """That of the record at a place; empty if its checksum is wrong, as while it is still being written."""
    file.seek(place)
    if len(head := file.read(RECORD_HEAD.size)) < RECORD_HEAD.size:
        return b""
    checksum, _, size = RECORD_HEAD.unpack(head)
    payload = file.read(size)
    return payload if zlib.crc32(payload, zlib.crc32(head[CHECKSUM.size :])) == checksum else b""


def _values(schema: dict[str, Any], payload: bytes, rows: int) -> Any:
    if schema["dtype"] == records.JSON_DTYPE:
        return json.loads(payload)
    return np.frombuffer(payload, schema["dtype"]).reshape(rows, *schema["shape"])


_GRACE = 1.0
"""Seconds that a journal may lie unlocked before its recorder counts as dead: closing unlocks it, then removes it."""
_MOST_ENVIRONMENTS = 64

_RATE = 30
"""Pictures a second that the page asks for."""


class Watch:
    """The journal is read only when the page asks, so without a page nothing is done at all."""

    def __init__(self, journal: Path) -> None:
        self._journal, self._tail, self._lock = journal, Tail(journal), threading.Lock()
        home = folders.destination(journal)
        self.title = home.parent.name if home.name == folders.JOURNAL else home.stem
        self.notices = Notices()
        self._status, self._unlocked_at = "recording", float("inf")

    def state(self) -> dict[str, Any]:
        with self._lock:
            tail = self._tail
            tail.look()
            self._check_recorder()
            environments = tail.index.rows if tail.index else 1
            return self.notices.state() | {
                "kind": "watch",
                "ready": tail.has_frame,
                "picture": tail.frames,
                "rate": _RATE,
                "status": self._status,
                "path": str(self._result()),
                "time": tail.latest(1)[1][0].time if tail.has_frame else None,
                "frames": tail.frames,
                "episodes": tail.episodes,
                "environments": environments,
                "drawn": min(environments, _MOST_ENVIRONMENTS),
            }

    def scene(self) -> bytes:
        with self._lock:
            return self._display.scene()

    def picture(self) -> bytes:
        """A live frame has one set of properties, so environments, which each have their own, show only poses."""
        with self._lock:
            self._tail.look()
            _, positions, wxyzs, properties = zip(*self._tail.latest(_MOST_ENVIRONMENTS)[1], strict=True)
            return self._display.live_frame(positions, wxyzs, properties[0] if len(properties) == 1 else None)

    def run(self, command: str, arguments: Mapping[str, Any]) -> Any:
        return checked_call({"replay": self.notices.replay}, command, arguments)()

    def close(self) -> None:
        """The recording is its owner's to close."""

    @cached_property
    def _display(self) -> Display:
        (take, frames), index = self._tail.latest(_MOST_ENVIRONMENTS), self._tail.index
        takes = [still_take(take.paths, take.stage, frame) for frame in frames]
        if not (index and index.envs):
            return Display(alone(takes[0]))
        places = zip(takes, index.envs, index.origins, strict=False)
        return Display(Arrangement([Lane(replace(each, env=env, origin=at)) for each, env, at in places], True, 0.0))

    def _check_recorder(self) -> None:
        if self._status != "recording":
            return
        if not os.path.exists(self._journal):  # noqa: PTH110 - Path.exists raises while Windows is removing it.
            self._status = "finished"
            self.notices.finished(self._result())
        elif not is_locked(self._journal):
            self._unlocked_at = min(self._unlocked_at, time.monotonic())
            if time.monotonic() - self._unlocked_at > _GRACE:
                self._status = "interrupted"
                advice = f"Run `simtake recover` on {folders.destination(self._journal).parent} to finish it."
                self.notices.tell("warning", f"The recorder stopped without closing. {advice}")
                self.notices.add(self._result())

    def _result(self) -> Path:
        journal, header = folders.destination(self._journal), self._tail.index and self._tail.index.header
        if journal.name == folders.JOURNAL:
            return journal.parent
        return session_file(journal, header) if header else journal.with_suffix(".hdf5")
