"""Expanding the bz2, LZ4 and Zstandard data of bags, and no more of it than is wanted."""

import bz2
import sys
from collections.abc import Iterator
from typing import Any, BinaryIO

import lz4.frame

from simtake.core.errors import InputError
from simtake.core.extras import require
from simtake.core.lazy import BLOCK_BYTES

ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
JOB = "Reading a ROS bag"

_STEP = 1 << 16


def expanded(stream: BinaryIO, size: int, compression: str, most: int) -> Iterator[bytes]:
    """Pieces of the first `most` bytes that the next `size` bytes of a stream stand for."""
    decompressor = _decompressor(compression)
    while most > 0:
        data = b""
        if decompressor.eof:
            data, decompressor = decompressor.unused_data or b"", _decompressor(compression)
        if decompressor.needs_input and not data:
            if not (data := stream.read(min(size, _STEP))):
                return
            size -= len(data)
        try:
            piece = decompressor.decompress(data, min(most, BLOCK_BYTES))
        except Exception as error:  # Each library has its own.
            raise InputError(f"its {compression} data is damaged: {error}.") from None
        most -= len(piece)
        yield piece


def _decompressor(compression: str) -> Any:
    if compression == "bz2":
        return bz2.BZ2Decompressor()
    if compression == "lz4":
        return lz4.frame.LZ4FrameDecompressor()
    if compression == "zstd":
        module = "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"
        return require(module, "ros", JOB).ZstdDecompressor()
    raise InputError(f"its compression is {compression!r}, and only bz2, lz4 and zstd are read.")
