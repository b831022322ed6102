"""Records whose pictures are compressed. The rest of such a record stays as it is, and is read without expanding."""

import math
import struct
from collections.abc import Iterable, Sequence
from typing import Any
from zlib import crc32

import lz4.block
import numpy as np

from simtake.core import limits
from simtake.store.journal.records import CHECKSUM, COMPRESSED, RECORD_HEAD, Kind

_ENTRY = struct.Struct("<III")
"""Where a picture's LZ4 block starts in the payload, the block's size, and the picture's."""
_COUNT = struct.Struct("<I")
LEAST_BYTES, _LEAST_SIDE = 4096, 16
_MOST_GAIN = 255
"""LZ4 shrinks nothing by more."""
_ACCELERATION = 8
_PASSED_OVER = 15
"""How many records stay as they are after one that did not compress, so that noise costs next to nothing."""


class PictureEncoder:
    """Makes the records of one layout. Any large array with two long axes is taken for a picture.

    Args:
        arrays: Of each (rows, ...) array, where it starts in a record's body, its type, and the shape of one row.
        rows: Each is compressed alone, since each is read alone.

    Attributes:
        pictures: The start and size of each in the body.
    """

    def __init__(self, arrays: Iterable[tuple[int, Any, Sequence[int]]], rows: int = 1) -> None:
        self.pictures: list[tuple[int, int]] = []
        self._to_pass = 0
        for start, dtype, shape in arrays:
            size = math.prod(shape) * np.dtype(dtype).itemsize
            if size >= LEAST_BYTES and sum(side >= _LEAST_SIDE for side in shape) >= 2:
                self.pictures += [(start + row * size, size) for row in range(rows)]

    def record(self, kind: Kind, head: bytes, body: bytes | memoryview, tail: bytes = b"") -> bytearray:
        """The whole record of the payload `head + body + tail`."""
        parts: list[Any] = [head, body, tail]
        if self._to_pass:
            self._to_pass -= 1
        elif len(head) + len(body) + len(tail) <= limits.RECORD_BYTES:
            if compressed := self._compressed(head, memoryview(body), tail):
                kind, parts = COMPRESSED[kind], compressed
            else:
                self._to_pass = _PASSED_OVER
        whole = bytearray().join([RECORD_HEAD.pack(0, kind, sum(map(len, parts))), *parts])
        CHECKSUM.pack_into(whole, 0, crc32(memoryview(whole)[CHECKSUM.size :]))
        return whole

    def _compressed(self, head: bytes, body: memoryview, tail: bytes) -> list[Any] | None:
        """The parts of the payload, if any picture shrinks to half. For less, LZ4 takes far longer than it saves."""
        parts: list[Any] = [head]
        entries, done, shift = [], 0, len(head)
        for start, size in self.pictures:
            picture = body[start : start + size]
            block = lz4.block.compress(picture, mode="fast", acceleration=_ACCELERATION, store_size=False)
            if 2 * len(block) <= size:
                parts += body[done:start], block
                entries.append(_ENTRY.pack(start + shift, len(block), size))
                done, shift = start + size, shift + len(block) - size
        return [*parts, body[done:], tail, *entries, _COUNT.pack(len(entries))] if entries else None


def pictures_in(payload: bytes) -> tuple[list[tuple[int, int, int]], int]:
    """Of a compressed record: the start, stored size and full size of each picture, and the expanded payload's size."""
    end = len(payload) - _COUNT.size
    table = end - _ENTRY.size * _COUNT.unpack_from(payload, end)[0]
    entries, done = list(_ENTRY.iter_unpack(payload[table:end])) if table >= 0 else [], 0
    for start, stored, size in entries:
        if not (done <= start and start + stored <= table and stored < size <= _MOST_GAIN * stored):
            raise ValueError("a compressed picture's place or size is wrong")
        done = start + stored
    if not entries:
        raise ValueError("the number of compressed pictures is wrong")
    if (total := table + sum(size - stored for _, stored, size in entries)) > limits.RECORD_BYTES:
        raise ValueError(f"it expands to {total:,} bytes, {limits.over('RECORD_BYTES')}")
    return entries, total


def expand_picture(block: Any, size: int) -> bytes:
    try:
        if len(picture := lz4.block.decompress(block, size)) == size:
            return picture
    except lz4.block.LZ4BlockError:
        pass
    raise ValueError(f"a compressed picture does not expand to its {size:,} bytes")


def expand(payload: bytes) -> bytes:
    """A compressed record's payload, as it would have been stored uncompressed."""
    (entries, total), parts, done = pictures_in(payload), list[bytes](), 0
    for start, stored, size in entries:
        parts += payload[done:start], expand_picture(payload[start : start + stored], size)
        done = start + stored
    return b"".join([*parts, payload[done : done + total - sum(map(len, parts))]])
