"""ROS 1's `.bag` files and MCAP files. Both keep messages in chunks, and an index of where each one lies."""

import io
import struct
import zlib
from abc import abstractmethod
from collections.abc import Container, Iterator, Sequence
from functools import lru_cache
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from simtake.core import limits
from simtake.core.errors import InputError
from simtake.core.extras import require
from simtake.formats.logs.ros.bag_file import HEAD, BagFile, Message, Topic
from simtake.formats.logs.ros.compression import JOB, expanded
from simtake.formats.logs.ros.lookup import MCAP_MAGIC

ROS1_MAGIC = b"#ROSBAG V"

_ENTRY = np.dtype([("chunk", "i4"), ("channel", "u4"), ("offset", "i8"), ("arrival", "i8")])
_RECORD_HEAD = 128
"""More than the bytes of a message's record that come before the message, in either format."""
_BATCH = 1 << 14


class _Chunk(NamedTuple):
    """`start` and `size` are of its stored bytes. A `checksum` of 0 is none."""

    start: int
    size: int
    compression: str = ""
    checksum: int = 0


class _ChunkedFile(BagFile):
    """A message that is not compressed is read alone. A compressed chunk is expanded as far as it is needed."""

    def _set_index(self, topics: dict[int, Topic], chunks: list[_Chunk], entries: np.ndarray) -> None:
        self._topics, self._chunks = topics, chunks
        self._entries = entries[np.lexsort((entries["offset"], entries["chunk"]))]
        self._whole_chunk = lru_cache(maxsize=2)(self._read_chunk)
        for channel, number in zip(*np.unique(entries["channel"], return_counts=True), strict=True):
            if topic := topics.get(channel):
                self.counts[topic] = self.counts.get(topic, 0) + int(number)
        if len(entries):
            self.span = int(entries["arrival"].min()), int(entries["arrival"].max())

    def _messages(self, whole: Container[Topic], heads: Container[Topic]) -> Iterator[Message]:
        sizes = {n: -1 if each in whole else HEAD for n, each in self._topics.items() if each in whole or each in heads}
        places = np.flatnonzero(np.isin(self._entries["channel"], list(sizes)))
        starts = np.flatnonzero(np.diff(self._entries["chunk"][places])) + 1
        with self.path.open("rb") as file:
            for run in np.split(places, starts) if len(places) else ():
                last = self._entries[run[-1]]
                stream, chunk = file, self._chunks[last["chunk"]]
                if chunk.compression:
                    needed = self._end_of(run[-1], is_whole=sizes[last["channel"]] < 0)
                    data = self._expanded(file, chunk, needed)
                    stream, chunk = io.BytesIO(data), _Chunk(0, len(data))  # type: ignore[assignment]
                for batch in (run[first : first + _BATCH] for first in range(0, len(run), _BATCH)):
                    rows = zip(batch.tolist(), self._entries[batch].tolist(), strict=True)
                    for place, (_, channel, offset, arrival) in rows:
                        data = self._read(stream, chunk, offset, sizes[channel], place)
                        yield self._topics[channel], arrival, place, data

    def _message(self, place: int) -> bytes:
        number, _, offset, _ = self._entries[place].tolist()
        if (chunk := self._chunks[number]).compression:
            data = self._whole_chunk(chunk)
            return self._read(io.BytesIO(data), _Chunk(0, len(data)), offset, -1, place)
        with self.path.open("rb") as file:
            return self._read(file, chunk, offset, -1, place)

    def _end_of(self, place: int, *, is_whole: bool) -> int | None:
        """How much of its chunk holds a message, or its head. None is all."""
        own, *following = self._entries[place : place + 2]
        if not is_whole:
            return int(own["offset"]) + _RECORD_HEAD + HEAD
        return int(following[0]["offset"]) if following and following[0]["chunk"] == own["chunk"] else None

    def _read(self, stream: BinaryIO, chunk: _Chunk, offset: int, most: int, place: int) -> bytes:
        """The message whose record is at an offset in a chunk that is not compressed, or its first `most` bytes."""
        try:
            stream.seek(chunk.start + offset)
            size = self._message_size(stream)
        except (struct.error, ValueError, OverflowError):
            size = -1
        size = size if most < 0 else min(size, most)
        if not 0 <= size <= chunk.size - offset or len(data := stream.read(size)) < size:
            raise InputError(f"message {place:,} is damaged, or is not where the index has it.")
        return data

    def _read_chunk(self, chunk: _Chunk) -> bytes:
        with self.path.open("rb") as file:
            return self._expanded(file, chunk, None)

    def _expanded(self, file: BinaryIO, chunk: _Chunk, needed: int | None) -> bytes:
        file.seek(chunk.start)
        most = limits.CHUNK_BYTES + 1
        try:
            data = b"".join(expanded(file, chunk.size, chunk.compression, min(needed or most, most)))
            if len(data) == most:
                raise InputError(f"it is {limits.over('CHUNK_BYTES')}.")
            if needed is None and chunk.checksum not in (0, zlib.crc32(data)):
                raise InputError("it is damaged, since its checksum does not fit.")
        except InputError as error:
            raise InputError(f"the chunk at byte {chunk.start:,}: {error}") from None
        return data

    @abstractmethod
    def _message_size(self, stream: BinaryIO) -> int:
        """Read from the start of a record to the start of its message. A negative size means that it has none."""


class Ros1File(_ChunkedFile):
    """rosbags reads the index."""

    def _read_index(self) -> None:
        library = require("rosbags.rosbag1.reader", "ros", JOB)
        names = {function: name for name, function in library.decompressors.items() if name != "none"}
        try:
            with library.Reader(self.path) as bag:
                topics = {each.id: Topic.of(each.topic, each.msgtype, "ros1") for each in bag.connections}
                found = bag.chunks.values()
                chunks = [_Chunk(each.datapos, each.datasize, names.get(each.decompressor, "")) for each in found]
                numbers = {position: number for number, position in enumerate(bag.chunks)}
                indexes = bag.indexes.items()
                rows = ((numbers[at], own, offset, time) for own, index in indexes for time, at, offset in index)
                entries = np.fromiter(rows, _ENTRY)
        except library.ReaderError as error:
            if "index" not in str(error):
                raise
            raise InputError(
                "its index is missing or damaged, as when a recorder is killed or a copy is cut short. "
                "`rosbag reindex` makes a new one."
            ) from None
        self._set_index(topics, chunks, entries)

    def _message_size(self, stream: BinaryIO) -> int:
        while (length := _U32.unpack(stream.read(4))[0]) <= 1 << 16:
            header = stream.read(length)
            (size,) = _U32.unpack(stream.read(4))
            if b"\x04\0\0\0op=\x02" in header:
                return int(size)
            if b"\x04\0\0\0op=\x07" not in header:  # The index may point at the connection before a first message.
                break
            stream.seek(size, io.SEEK_CUR)
        return -1


_U32 = struct.Struct("<I")
_RECORD = struct.Struct("<BQ")
_MESSAGE = struct.Struct("<BQH4xQ8x")
_CHUNK = struct.Struct("<24xII")
_MESSAGE_INDEX = struct.Struct("<HI")
_FOOTER, _SCHEMA, _CHANNEL, _MESSAGE_OP, _CHUNK_OP, _MESSAGE_INDEX_OP = range(2, 8)


class McapFile(_ChunkedFile):
    """The records are walked, and no summary is needed, so the file of a killed recorder is read as far as it goes.

    The `mcap` library reads whole chunks only, and so is used just for schemas and channels.
    """

    def _read_index(self) -> None:
        self._schemas: dict[int, str] = {}
        self._channels: dict[int, Any] = {}
        size = self.path.stat().st_size
        indexes: dict[int, list[np.ndarray]] = {}
        chunks = [_Chunk(0, size)]  # Messages outside chunks count as the first chunk's.
        with self.path.open("rb") as file:
            file.seek(len(MCAP_MAGIC))
            loose, is_whole = [], False
            for opcode, start, length in _records(file, size):
                if opcode == _CHUNK_OP:
                    chunks.append(_chunk_at(file, start + length))
                elif opcode == _MESSAGE_INDEX_OP:
                    indexes.setdefault(len(chunks) - 1, []).append(_indexed(file, length, len(chunks) - 1))
                elif is_whole := opcode == _FOOTER:
                    break
                else:
                    loose += self._entries_in(file, opcode, start, length, 0, 0)
            if not is_whole:
                self.cut = "has no end, as when a recorder is killed or a copy is cut short"
                indexes.pop(len(chunks) - 1, None)  # Some of the last chunk's may be missing.
            parts = [np.array(loose, _ENTRY)]
            for number in range(1, len(chunks)):
                own: Sequence[np.ndarray] = indexes.get(number, ())
                is_known = own and all(self._is_known(each["channel"][0]) for each in own if len(each))
                parts += own if is_known else [self._searched(file, chunks[number], number)]
        topics = {
            number: Topic.of(each.topic, self._schemas.get(each.schema_id, ""), each.message_encoding)
            for number, each in self._channels.items()
        }
        self._set_index(topics, chunks, np.concatenate(parts, dtype=_ENTRY))

    def _is_known(self, channel: int) -> bool:
        return channel in self._channels and self._channels[channel].schema_id in (0, *self._schemas)

    def _searched(self, file: BinaryIO, chunk: _Chunk, number: int) -> np.ndarray:
        """The entries of a chunk that has no index, or that is alone in naming a channel."""
        if chunk.compression:
            data = self._expanded(file, chunk, None)
            file, chunk = io.BytesIO(data), _Chunk(0, len(data))
        file.seek(chunk.start)
        records = _records(file, chunk.start + chunk.size)
        rows = [row for record in records for row in self._entries_in(file, *record, number, chunk.start)]
        return np.array(rows, _ENTRY)

    def _entries_in(
        self, stream: BinaryIO, opcode: int, start: int, length: int, chunk: int, base: int
    ) -> list[tuple[int, int, int, int]]:
        """The entry of a message's record. A schema or a channel is noted, and has none."""
        if opcode == _MESSAGE_OP:
            stream.seek(start - _RECORD.size)
            _, _, channel, arrival = _MESSAGE.unpack(stream.read(_MESSAGE.size))
            return [(chunk, channel, start - _RECORD.size - base, arrival)]
        if opcode in (_SCHEMA, _CHANNEL):
            records = require("mcap.records", "ros", JOB)
            content = records.ReadDataStream(io.BytesIO(stream.read(length)))
            if opcode == _SCHEMA:
                schema = records.Schema.read(content)
                self._schemas[schema.id] = schema.name
            else:
                channel = records.Channel.read(content)
                self._channels[channel.id] = channel
        return []

    def _message_size(self, stream: BinaryIO) -> int:
        opcode, length, _, _ = _MESSAGE.unpack(stream.read(_MESSAGE.size))
        return int(length) + _RECORD.size - _MESSAGE.size if opcode == _MESSAGE_OP else -1


def _records(stream: BinaryIO, end: int) -> Iterator[tuple[int, int, int]]:
    """The opcode of each whole record from here on, and the start and length of its content, where the stream is."""
    start = stream.tell() + _RECORD.size
    while start <= end:
        stream.seek(start - _RECORD.size)
        opcode, length = _RECORD.unpack(stream.read(_RECORD.size))
        if not opcode or start + length > end:
            return
        yield opcode, start, length
        start += length + _RECORD.size


def _chunk_at(file: BinaryIO, end: int) -> _Chunk:
    checksum, length = _CHUNK.unpack(file.read(_CHUNK.size))
    compression = file.read(min(length, 64)).decode(errors="replace")
    size, start = int.from_bytes(file.read(8), "little"), file.tell()
    if start + size > end:
        raise InputError(f"the chunk at byte {start:,} is damaged: it is longer than its record.")
    return _Chunk(start, size, compression, checksum)


def _indexed(file: BinaryIO, length: int, chunk: int) -> np.ndarray:
    channel, size = _MESSAGE_INDEX.unpack(file.read(_MESSAGE_INDEX.size))
    pairs = np.frombuffer(file.read(min(size, length)), "<i8").reshape(-1, 2)
    entries = np.empty(len(pairs), _ENTRY)
    entries["chunk"], entries["channel"], entries["arrival"], entries["offset"] = chunk, channel, *pairs.T
    return entries
