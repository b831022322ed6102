"""The journal's framing, which docs/formats.md specifies."""

import struct
import zlib
from collections.abc import Mapping
from enum import IntEnum

import numpy as np

from simtake.formats.session.model import ChannelDescriptor

VERSION = 2
VERSIONS = (1, 2)
"""Those that can be read."""
MAGIC = b"SIMTAKEJ"
FILE_HEAD = struct.Struct("<8sII")
"""The magic, the version, and from version 2 on a CRC-32 of those two."""
RECORD_HEAD = struct.Struct("<IIQ")
"""A CRC-32 of all that follows it in the record, the kind, and the size of the payload."""
SAMPLE_HEAD = struct.Struct("<Qd")
"""The number of the series' schema, and the time."""
STEP = 1 << 63
"""In place of a schema's number: the sample is a whole step of one row."""
STEP_HEAD = struct.Struct("<QdIIdd??6x")
"""`STEP`, the time, the row, how many marks follow its channels, the wall time, reward, terminated and truncated."""
MARK_HEAD = struct.Struct("<Qd")
"""How many physics steps led to the state that follows, or 0 if it was set by hand, and the time."""
STEPS_VERSION = 1
CHECKSUM = struct.Struct("<I")
JSON_DTYPE = "json"

Channels = Mapping[str, Mapping[str, ChannelDescriptor]]
"""Group, then channel, to its descriptor."""


class Kind(IntEnum):
    SESSION = 1
    SCHEMA = 2
    FRAME = 3
    SAMPLE = 4
    EVENT = 5
    BEGIN = 6
    END = 7


def file_head(version: int = VERSION) -> bytes:
    checksum = zlib.crc32(FILE_HEAD.pack(MAGIC, version, 0)[: -CHECKSUM.size])
    return FILE_HEAD.pack(MAGIC, version, checksum if version > 1 else 0)


def record(kind: Kind, *parts: bytes) -> bytes:
    """One whole record, with `parts` as its payload."""
    body = b"".join([RECORD_HEAD.pack(0, kind, sum(map(len, parts)))[CHECKSUM.size :], *parts])
    return CHECKSUM.pack(zlib.crc32(body)) + body


def frame_layout(channels: Channels, rows: int) -> tuple[dict[tuple[str, str], int], int]:
    """Where in a frame's payload each channel's (rows, ...) array starts, and the size of the payload."""
    starts, size = {}, 0
    for group, descriptors in channels.items():
        for name, descriptor in descriptors.items():
            starts[group, name] = size
            size += rows * np.dtype((descriptor.dtype, descriptor.shape)).itemsize
            size += -size % 8
    return starts, size


def frame_arrays(channels: Channels, rows: int, payload: bytes | memoryview) -> dict[str, dict[str, np.ndarray]]:
    """Group, then channel, to its (rows, ...) array, as a view of a frame's payload."""
    starts = frame_layout(channels, rows)[0]
    return {
        group: {
            name: np.ndarray((rows, *each.shape), each.dtype, payload, starts[group, name])
            for name, each in descriptors.items()
        }
        for group, descriptors in channels.items()
    }
