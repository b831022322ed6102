"""Appending to a journal: the one encoder of its records."""

import json
import math
import os
import struct
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import fields
from io import FileIO
from itertools import accumulate, count, pairwise
from pathlib import Path
from time import time as wall_time
from typing import Any
from zlib import crc32

import numpy as np

from simtake.core.channels import is_action
from simtake.core.errors import InputError, StateError
from simtake.core.files import sync_soon, write_error, writing
from simtake.core.locks import lock
from simtake.core.series import Interpolation
from simtake.store.journal import records
from simtake.store.journal.blocks import BLOCK_HEAD, Block
from simtake.store.journal.documents import parse_record
from simtake.store.journal.pictures import LEAST_BYTES, PictureEncoder
from simtake.store.journal.records import CHECKSUM, RECORD_HEAD, SAMPLE_HEAD, STEP, Kind, record
from simtake.store.schema import Channels, Header, SeriesKind, timestamp, to_json

Frame = Mapping[str, Mapping[str, Any]]
"""Group, then channel, to its value in one frame. With several rows, a value may have a leading axis for them."""

_SAMPLE, _pack_checksum = int(Kind.SAMPLE), CHECKSUM.pack
_pack_block = struct.Struct("<" + RECORD_HEAD.format[2:] + BLOCK_HEAD.format[1:]).pack
"""All of a block's head that follows its checksum."""
_pack_sample = struct.Struct("<" + RECORD_HEAD.format[2:] + SAMPLE_HEAD.format[1:]).pack
_FIRST_REPEAT = 16 << 10
_LITERALS = {True: "true", False: "false", None: "null"}


class JournalWriter:
    """Creates and locks a journal. Records are queued, and `commit` hands all of them to the system at once.

    Attributes:
        frame: After `describe`: group, then channel, to the (rows, ...) array that the next frame is made of.
    """

    def __init__(self, path: Path, *, fsync: bool = False, sync_frames: int | None = None) -> None:
        """`fsync` waits for the disk at every commit. `sync_frames` starts a flush after every so many frames."""
        self.path = path
        self.frame: dict[str, dict[str, np.ndarray]] = {}
        self._arrays: list[tuple[str, str, np.ndarray]] = []
        self._fsync, self._sync_frames, self._unsynced = fsync, sync_frames or math.inf, 0
        self._queue: list[bytes | bytearray] = [records.file_head()]
        self._schemas: dict[tuple[Any, ...], int] = {}
        self._channels: dict[tuple[Any, ...], tuple[int, int, bool]] = {}  # The size, the schema, and if an action.
        self._encoders: dict[int | str, PictureEncoder] = {}  # By a schema's number, or the keys of a beginning.
        self._frame_encoder = PictureEncoder([])
        self._row_keys: dict[int, str] = {}
        self._numbers, self._size, self._rows = count(), 0, 1
        self._descriptions: dict[tuple[Any, ...], bytes] = {}
        self._repeat_at = _FIRST_REPEAT
        self._buffer = memoryview(bytearray())
        self._step_keys, self._readable_keys = "", {""}
        self._described: tuple[Header, list[int] | None, np.ndarray | None]
        self._framed: dict[int, float] = {}  # By row, the time of the latest block.
        with writing(path):
            try:
                self._file = FileIO(path, "x")
            except FileExistsError:
                raise StateError(f"{path} has just been made by another recorder.") from None
        lock(self._file)  # Someone may be looking whether it is locked, and so have it for a moment.

    def describe(self, header: Header, channels: Channels, envs: list[int] | None, origins: np.ndarray | None) -> None:
        """Queue the header and the layout of the frames to come. With `envs`, frames and samples have a row each."""
        _check_distinct(channels)
        stored = {
            group: {
                name: {"shape": each.shape, "dtype": np.dtype(each.dtype).str, "attrs": each.attributes}
                for name, each in descriptors.items()
            }
            for group, descriptors in channels.items()
        }
        self._add_description(
            (),
            Kind.SESSION,
            {
                "header": {each.name: getattr(header, each.name) for each in fields(header)},
                "channels": stored,
                "envs": envs,
                "origins": origins,
            },
        )
        self._described = header, envs, origins
        rows = self._rows = 1 if envs is None else len(envs)
        self._step_keys = ', "channels": []' * bool(header.facts.steps)
        starts, size = records.frame_layout(channels, rows)
        arrays = [
            (starts[group, name], each.dtype, each.shape)
            for group in channels
            for name, each in channels[group].items()
        ]
        self._frame_encoder = PictureEncoder(arrays, rows)
        self._buffer = memoryview(bytearray(RECORD_HEAD.pack(0, Kind.FRAME, size) + bytes(size)))
        self.frame = records.frame_arrays(channels, rows, self._buffer[RECORD_HEAD.size :])
        self._arrays = [(group, *each) for group, arrays in self.frame.items() for each in arrays.items()]

    def change_channels(self, channels: Channels) -> None:
        """Queue another layout, before the first frame."""
        header, envs, origins = self._described
        self.describe(header, channels, envs, origins)

    def begin(self, rows: list[int], time: float, metadata: Mapping[str, Any] | None, step_keys: str = "") -> str:
        """Queue the beginning of an episode in some rows. Returns its date, which `end` needs.

        Episodes may last only a few steps, so this and `end` format text: a JSON encoder would show in the time.
        """
        at, seconds = timestamp(), "NaN" if math.isnan(time) else float(time)
        step_keys = step_keys or self._step_keys
        text = f'{{"rows": {rows}, "time": {seconds}, "at": "{at}", "metadata": {_encode(metadata)}{step_keys}}}'
        if step_keys not in self._readable_keys:
            self._check_readable(Kind.BEGIN, text)
            self._readable_keys.add(step_keys)
        if step_keys:
            for row in rows:
                self._framed[row], self._row_keys[row] = time, step_keys
        self._queue.append(record(Kind.BEGIN, text.encode()))
        return at

    def end(
        self,
        outcomes: Mapping[int, bool | None],
        began: Sequence[str],
        *,
        metadata: Mapping[str, Any] | None = None,
        discard: bool = False,
        complete: bool = True,
    ) -> None:
        """Queue the end of some rows' episodes, each with its success. Those that are not `complete` have none."""
        success = ", ".join([_LITERALS[each if complete else None] for each in outcomes.values()])
        dates, at = ", ".join([f'"{each}"' for each in began]), f'"{timestamp()}"' if complete else "null"
        text = (
            f'{{"rows": {list(outcomes)}, "success": [{success}], "began": [{dates}], "at": {at}, '
            f'"metadata": {_encode(metadata)}, "discard": {_LITERALS[discard]}}}'
        )
        self._queue.append(record(Kind.END, text.encode()))

    def event(self, name: str, time: float, data: Any = None, rows: Sequence[int] | None = None) -> None:
        """Queue an event, for some rows or all."""
        document = {"time": time, "name": name, "data": data, "rows": rows}
        self._queue.append(record(Kind.EVENT, to_json(document).encode()))

    def _add_description(self, key: tuple[Any, ...], kind: Kind, document: dict[str, Any]) -> None:
        """Other records mean nothing without this one, so it is written twice, and again as the file grows."""
        if (described := record(kind, (text := to_json(document)).encode())) != self._descriptions.get(key):
            self._check_readable(kind, text)
        self._descriptions[key] = described
        self._queue.append(described * 2)

    def _check_readable(self, kind: Kind, text: str) -> None:
        """One record that the reader refuses would keep it from all the others, so that is found out now."""
        try:
            parse_record(kind, text.encode())
        except InputError as error:
            raise InputError(f"Cannot record this in {self.path.parent}: {error}.") from None

    def add_frame(self, values: Frame) -> None:
        """Queue a frame."""
        self._queue.append(bytes(self._frame_record(values)))

    def write_frame(self, values: Frame) -> None:
        """Commit the queue, and then a frame, without a copy of its record."""
        if self._queue:
            self.commit()
        self.write(self._frame_record(values))

    def _frame_record(self, values: Frame) -> bytearray | memoryview:
        for group, name, array in self._arrays:
            array[...] = values[group][name]
        self._unsynced += 1
        if self._frame_encoder.pictures:
            return self._frame_encoder.record(Kind.FRAME, b"", self._buffer[RECORD_HEAD.size :])
        CHECKSUM.pack_into(self._buffer, 0, crc32(self._buffer[CHECKSUM.size :]))
        return self._buffer

    def add_block(self, row: int, block: Block, channels: bytes = b"") -> None:
        """Queue a frame of a MuJoCo run. `channels` are the arrays that the row's `begin` has announced."""
        self.write_block(*block, row, channels, self._queue.append)

    def add_looks(self, row: int, notes: bytes) -> None:
        """Queue the notes, if any, of looks that came after the row's latest block and at its time."""
        if notes:
            self._queue.append(record(Kind.LOOKS, records.LOOKS_HEAD.pack(row), notes))

    def write_block(
        self,
        time: float,
        state: bytes,
        calls: int,
        steps: bytes,
        notes: bytes,
        row: int = 0,
        channels: bytes = b"",
        write: Callable[[Any], None] | None = None,
    ) -> None:
        """Commit a frame at once, given a block's fields. Nothing may be queued."""
        size = BLOCK_HEAD.size + len(channels) + len(state) + len(steps) + len(notes)
        head = _pack_block(_SAMPLE, size, STEP, time, row, calls, wall_time(), self._framed[row], len(notes))
        self._framed[row] = time
        if len(channels) >= LEAST_BYTES:
            encoder, head = self._step_encoder(self._row_keys[row]), head[-BLOCK_HEAD.size :]
            (write or self.write)(encoder.record(Kind.SAMPLE, head, channels, b"".join((state, steps, notes))))
            return
        body = b"".join((head, channels, state, steps, notes))
        (write or self.write)(_pack_checksum(crc32(body)) + body)

    def _step_encoder(self, keys: str) -> PictureEncoder:
        if keys not in self._encoders:
            arrays = [(dtype, tuple(shape)) for _, dtype, shape in json.loads(f'{{"": 0{keys}}}')["channels"]]
            starts = accumulate([np.dtype(each).itemsize for each in arrays], initial=0)
            self._encoders[keys] = PictureEncoder((at, *each) for at, each in zip(starts, arrays, strict=False))
        return self._encoders[keys]

    def _picture_sample(self, number: int, time: float, value: np.ndarray) -> bytearray:
        body = np.ascontiguousarray(value).reshape(-1).view(np.uint8).data
        return self._encoders[number].record(Kind.SAMPLE, SAMPLE_HEAD.pack(number, time), body)

    def known_samples(self, channels: Mapping[str, Any], time: float, began: float) -> bytes:
        """The records of a capture's channels, if each is numbers of a type and shape that `add_sample` has had.

        Otherwise there are none. An action is timed by when its step `began`.
        """
        found: list[bytes | bytearray] = []
        for name, value in channels.items():
            if type(value) is not np.ndarray:
                if not isinstance(value, float | int | np.generic):
                    return b""
                value = np.asarray(value)
            if (known := self._channels.get((name, value.dtype, value.shape))) is None:
                return b""
            if known[1] in self._encoders:
                found.append(self._picture_sample(known[1], began if known[2] else time, value))
                continue
            body = _pack_sample(_SAMPLE, known[0], known[1], began if known[2] else time) + value.tobytes()
            found += _pack_checksum(crc32(body)), body
        return b"".join(found)

    def add_sample(
        self,
        kind: SeriesKind,
        name: str,
        time: float,
        value: Any,
        interpolation: Interpolation,
        usd_type: str | None,
        row: int | None = None,
    ) -> None:
        """Queue a sample: a (rows, ...) array of numbers, or a list with a JSON value for each row, or just `row`."""
        if len(value) != (rows := self._rows if row is None else 1):
            raise InputError(f"{name!r} takes one value for each environment: {rows}, not {len(value)}.")
        numeric = isinstance(value, np.ndarray)
        text = b"" if numeric else to_json(value, f"The value of {name!r}").encode()
        dtype, shape = (value.dtype.str, value.shape[1:]) if numeric else (records.JSON_DTYPE, ())
        key = (kind, name, dtype, shape, interpolation, usd_type, row)
        if key not in self._schemas:
            names = ("kind", "name", "dtype", "shape", "interpolation", "usd_type", "row")
            document = {"number": (number := next(self._numbers)), **dict(zip(names, key, strict=True))}
            self._add_description(key, Kind.SCHEMA, document)
            self._schemas[key] = number
            if numeric and (encoder := PictureEncoder([(0, dtype, shape)], len(value))).pictures:
                self._encoders[number] = encoder
            if numeric and kind == "channels" and interpolation == "held" and row is None and len(value) == 1:
                size = SAMPLE_HEAD.size + value.nbytes
                self._channels[name, value.dtype, shape] = size, number, is_action(name)
        if (number := self._schemas[key]) in self._encoders:
            self._queue.append(self._picture_sample(number, time, value))
        else:
            self._queue.append(
                record(Kind.SAMPLE, SAMPLE_HEAD.pack(number, time), value.tobytes() if numeric else text)
            )

    def commit(self) -> None:
        """Write the queue. Once this returns, it outlives the process; if this raises, none of it is in the file."""
        if self._queue:
            data, self._queue = b"".join(self._queue), []
            self.write(data)

    def write(self, data: bytes | bytearray | memoryview) -> None:
        """Commit whole records at once. Nothing may be queued."""
        start = self._size
        if start >= self._repeat_at:
            data = b"".join([*self._descriptions.values(), data])
            self._repeat_at = 8 * (start + len(data))
        try:
            written = self._file.write(data)
            while written < len(data):
                written += self._file.write(memoryview(data)[written:])
            if self._fsync:
                self.sync()
            elif self._unsynced >= self._sync_frames:
                self._unsynced = 0
                sync_soon(self.path)
            self._size = start + written
        except BaseException as error:
            self.abort()
            self._size = start
            with suppress(OSError, ValueError):
                self._file.truncate(start)
                self._file.seek(start)
            if isinstance(error, OSError):
                raise write_error(self.path, error, "The frames captured before this one are safe.") from error
            raise

    def sync(self) -> None:
        """Wait until what has been committed would survive a power cut."""
        os.fsync(self._file.fileno())
        self._unsynced = 0

    def abort(self) -> None:
        """Forget the queue. A schema may have been in it, so each is declared again when it is next used."""
        self._queue.clear()
        self._schemas.clear()
        self._channels.clear()
        self._encoders.clear()

    @contextmanager
    def moving(self, path: Path) -> Iterator[None]:
        """While the block renames the journal to `path`. It is closed meanwhile, or Windows would not allow that."""
        self.close()
        try:
            yield
            self.path = path
        finally:
            with writing(self.path):
                lock(file := FileIO(self.path, "r+"))
                file.seek(self._size)
            self._file = file

    @property
    def closed(self) -> bool:
        return self._file.closed

    def close(self) -> None:
        self._file.close()


def _check_distinct(channels: Channels) -> None:
    """In the session a slash makes a group, which cannot have the name of a dataset."""
    for group, named in channels.items():
        paths = sorted(str(name).strip("/").split("/") for name in named)
        for outer, inner in pairwise(paths):
            if inner[: len(outer)] == outer:
                raise InputError(f"{group} cannot have both the channels {'/'.join(outer)!r} and {'/'.join(inner)!r}.")


def _encode(metadata: Mapping[str, Any] | None) -> str:
    """An episode's metadata as JSON. Usually there is none, or only the number of a Gymnasium episode."""
    if not metadata:
        return "{}"
    if len(metadata) == 1 and type(number := metadata.get("episode")) is int:
        return f'{{"episode": {number}}}'
    return to_json(dict(metadata))
