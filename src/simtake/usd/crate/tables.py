"""The encodings of the tables that close a crate, and replacing values in those of a finished one."""

import struct
from collections.abc import Mapping, Sequence
from typing import BinaryIO

import lz4.block
import numpy as np

HEADER_BYTES = 88
_CONTENTS_POINTER = 16
_SECTION = struct.Struct("<16sqq")
_SIGNATURE = b"PXR-USDC" + bytes([0, 8, 0, 0, 0, 0, 0, 0])


def counts(*numbers: int) -> bytes:
    return struct.pack(f"<{len(numbers)}Q", *numbers)


def compressed(raw: bytes) -> bytes:
    block = b"\0" + lz4.block.compress(raw, store_size=False)
    return counts(len(block)) + block


def integers(values: Sequence[int]) -> bytes:
    """Differences, each flagged as a full 32 bits. LZ4 takes out what the format's shorter codes would."""
    deltas = np.diff(np.asarray(values, np.int64), prepend=0).astype("<i4")
    return compressed(bytes(4) + b"\xff" * ((len(deltas) + 3) // 4) + deltas.tobytes())


def write_tables(file: BinaryIO, sections: Mapping[str, bytes]) -> None:
    """End a new file with its tables, and only then mark it as USD."""
    _append(file, {name.encode(): body for name, body in sections.items()})
    file.seek(0)
    file.write(_SIGNATURE)


def replace_reps(file: BinaryIO, old: np.ndarray, new: np.ndarray) -> bool:
    """Give the fields that have the increasing reps `old` those in `new`. False, and no change, if one is not there."""
    sections = _sections(file)
    fields = sections[b"FIELDS"]
    count, names_size = struct.unpack_from("<QQ", fields)
    head = fields[: 16 + names_size]
    reps = np.frombuffer(lz4.block.decompress(fields[len(head) + 9 :], 8 * count), "<u8").copy()
    if not np.isin(old, reps).all():
        return False
    found = np.isin(reps, old)
    reps[found] = new[np.searchsorted(old, reps[found])]
    _append(file, sections | {b"FIELDS": head + compressed(reps.tobytes())})
    return True


def _sections(file: BinaryIO) -> dict[bytes, bytes]:
    """The tables of a file, which is left at the place where they start."""

    def read(start: int, size: int) -> bytes:
        file.seek(start)
        return file.read(size)

    (contents,) = struct.unpack("<Q", read(_CONTENTS_POINTER, 8))
    (count,) = struct.unpack("<Q", read(contents, 8))
    entries = list(_SECTION.iter_unpack(read(contents + 8, count * _SECTION.size)))
    sections = {name.rstrip(b"\0"): read(start, size) for name, start, size in entries}
    file.seek(min(start for _, start, _ in entries))
    return sections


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
