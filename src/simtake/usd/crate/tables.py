"""The tables that close a crate: writing them, reading them, and replacing values in them."""

import os
import struct
from collections.abc import Mapping, Sequence
from typing import BinaryIO

import lz4.block
import numpy as np

from simtake.core.lazy import BLOCK_BYTES

HEADER_BYTES = 88
_CONTENTS_POINTER = 16
_SECTION = struct.Struct("<16sqq")
_SIGNATURE = b"PXR-USDC" + bytes([0, 8, 0, 0, 0, 0, 0, 0])


def counts(*numbers: int) -> bytes:
    """Numbers as little-endian uint64."""
    return struct.pack(f"<{len(numbers)}Q", *numbers)


def compressed(raw: bytes) -> bytes:
    """Bytes as a size and one LZ4 block."""
    block = b"\0" + lz4.block.compress(raw, store_size=False)
    return counts(len(block)) + block


def integers(values: Sequence[int]) -> bytes:
    """A compressed list of integers, as 32-bit differences. LZ4 saves what the format's shorter codes would."""
    deltas = np.diff(np.asarray(values, np.int64), prepend=0).astype("<i4")
    return compressed(bytes(4) + b"\xff" * ((len(deltas) + 3) // 4) + deltas.tobytes())


def write_tables(file: BinaryIO, sections: Mapping[str, bytes]) -> None:
    """End a new file with its tables, and only then mark it as USD."""
    _append(file, {name.encode(): body for name, body in sections.items()})
    file.seek(0)
    file.write(_SIGNATURE)


def replace_reps(file: BinaryIO, old: np.ndarray, new: np.ndarray) -> bool:
    """Replace the sorted reps `old` with `new` in the fields. Returns False, and changes nothing, if one is absent."""
    sections = read_sections(file)
    fields = sections[b"FIELDS"]
    count, names_size = struct.unpack_from("<QQ", fields)
    head = fields[: 16 + names_size]
    reps = np.frombuffer(unpacked(fields[len(head) + 8 :], 8 * count), "<u8").copy()
    if not np.isin(old, reps).all():
        return False
    found = np.isin(reps, old)
    reps[found] = new[np.searchsorted(old, reps[found])]
    _append(file, sections | {b"FIELDS": head + compressed(reps.tobytes())})
    return True


def read_sections(file: BinaryIO) -> dict[bytes, bytes]:
    """The tables of a file, by name. Leaves the file positioned at the first table."""
    (contents,) = read_array(file, _CONTENTS_POINTER, 1, "<u8").tolist()
    (count,) = read_array(file, contents, 1, "<u8").tolist()
    entries = list(_SECTION.iter_unpack(read_array(file, contents + 8, count * _SECTION.size, "u1").data))
    sections = {name.rstrip(b"\0"): read_array(file, start, size, "u1").tobytes() for name, start, size in entries}
    file.seek(min(start for _, start, _ in entries))
    return sections


def read_array(file: BinaryIO, start: int, count: int, dtype: str) -> np.ndarray:
    """Read `count` items at an offset. Raises `ValueError` if the file is too short."""
    size = count * np.dtype(dtype).itemsize
    if size > BLOCK_BYTES and start + size > file.seek(0, os.SEEK_END):
        raise ValueError("The file ends too soon.")
    file.seek(start)
    return np.frombuffer(file.read(max(size, 0)), dtype, count)


def unpacked(block: bytes, most: int) -> bytes:
    """The inverse of `compressed`, without its size. LZ4 cannot expand more than 255 times."""
    if block[0]:
        raise ValueError("A table of several blocks.")
    return lz4.block.decompress(block[1:], min(most, 255 * len(block)))


def read_integers(section: bytes, lists: int) -> tuple[list[np.ndarray], bytes]:
    """The lists that follow a count, and the rest of the section."""
    (count,), rest, found = struct.unpack_from("<Q", section), section[8:], []
    for _ in range(lists):
        (size,) = struct.unpack_from("<Q", rest)
        found.append(_decoded(unpacked(rest[8 : 8 + size], 8 + 5 * count), count))
        rest = rest[8 + size :]
    return found, rest


def _decoded(raw: bytes, count: int) -> np.ndarray:
    """Decode a list of differences. Two bits say whether each is the commonest, or takes one, two or four bytes."""
    flags = np.frombuffer(raw, "u1", (count + 3) // 4, 4)
    codes = (flags[:, None] >> np.array([0, 2, 4, 6], np.uint8) & 3).ravel()[:count]
    sizes, data = np.array([0, 1, 2, 4])[codes], np.frombuffer(raw, "u1", offset=4 + len(flags))
    starts, deltas = np.cumsum(sizes) - sizes, np.full(count, np.frombuffer(raw, "<i4", 1)[0])
    for size in (1, 2, 4):
        deltas[sizes == size] = data[starts[sizes == size, None] + np.arange(size)].view(f"<i{size}")[:, 0]
    return np.cumsum(deltas, dtype=np.int32)


def _append(file: BinaryIO, sections: Mapping[bytes, bytes]) -> None:
    entries = []
    for name, body in sections.items():
        entries.append(_SECTION.pack(name, file.tell(), len(body)))
        file.write(body)
    contents = file.tell()
    file.write(counts(len(entries)) + b"".join(entries))
    file.truncate()
    file.seek(_CONTENTS_POINTER)
    file.write(counts(contents))
