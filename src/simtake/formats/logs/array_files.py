"""The arrays of `.npy` and `.npz` files, read a few rows at a time."""

import math
import shutil
import struct
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import IO, Literal

import numpy as np
from numpy.lib import format as npy

from simtake.core import limits
from simtake.core.errors import InputError, SimtakeError
from simtake.core.lazy import LazyArray
from simtake.formats.logs.spill import ArrayFile, spill_file

_LOCAL_HEADER = struct.Struct("<26xHH")
"""What precedes a member of a ZIP file, up to the lengths of its name and its extra field."""
_LARGEST_CHECKED = 64 * limits.MB
"""A larger member that is not compressed is read in place, so its checksum is not compared."""


@dataclass(frozen=True)
class _Header:
    """The start of a `.npy` file. `size` is its own length in bytes."""

    shape: tuple[int, ...]
    dtype: np.dtype
    order: Literal["C", "F"]
    size: int

    @classmethod
    def read(cls, stream: IO[bytes], file_size: int) -> "_Header":
        is_first = npy.read_magic(stream) == (1, 0)
        shape, is_fortran, dtype = (npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0)(stream)
        if min(shape, default=0) < 0 or max(shape, default=0) > max(file_size, limits.FRAMES) or not dtype.itemsize:
            raise ValueError(f"its shape is {shape} and its type is {dtype}")
        if not dtype.hasobject and (wanted := stream.tell() + math.prod(shape) * dtype.itemsize) > file_size:
            raise ValueError(f"it has {file_size:,} of the {wanted:,} bytes that the shape {shape} takes")
        return cls(shape, dtype, "F" if is_fortran else "C", stream.tell())

    def array(self, file: ArrayFile, start: int = 0) -> LazyArray | None:
        return None if self.dtype.hasobject else file.array(self.shape, self.dtype, start + self.size, self.order)


@contextmanager
def _decoding(what: object) -> Iterator[None]:
    try:
        yield
    except SimtakeError:
        raise
    except Exception as error:  # zipfile, its codecs and NumPy's parser of headers raise a dozen kinds between them.
        raise InputError(f"{what} is damaged, or was not written by NumPy: {error}.") from None


def stored_arrays(path: Path, given: object) -> dict[str, LazyArray | None]:
    """The arrays of a `.npz` file by name, or that of a `.npy` file as "". None stands for one that is pickled."""
    with _decoding(given), path.open("rb") as stream:
        file = ArrayFile(stream, given)
        if stream.peek(1).startswith(npy.MAGIC_PREFIX) or path.suffix.lower() == ".npy":
            return {"": _Header.read(stream, path.stat().st_size).array(file)}
        with zipfile.ZipFile(stream) as archive:
            members = [each for each in archive.infolist() if each.filename.endswith(".npy")]
            return {each.filename[:-4]: _member(archive, each, file, path, given) for each in members}


def _member(
    archive: zipfile.ZipFile, member: zipfile.ZipInfo, file: ArrayFile, path: Path, given: object
) -> LazyArray | None:
    what, is_packed = f"{member.filename[:-4]!r} in {given}", member.compress_type != zipfile.ZIP_STORED
    if member.file_size > max(limits.UNSTORED_BYTES, limits.COMPRESSION * path.stat().st_size):
        raise InputError(f"{what} claims {member.file_size:,} bytes: its compression is {limits.over('COMPRESSION')}.")
    with _decoding(what), archive.open(member) as stream:
        header = _Header.read(stream, member.file_size)
    assert archive.fp
    archive.fp.seek(member.header_offset)
    start = member.header_offset + _LOCAL_HEADER.size + sum(_LOCAL_HEADER.unpack(archive.fp.read(_LOCAL_HEADER.size)))
    if (in_place := header.array(file, start)) is None or (not is_packed and member.file_size > _LARGEST_CHECKED):
        return in_place
    unpacked = cache(partial(_unpacked, path, member, header, what))
    return LazyArray(in_place.shape, in_place.dtype, lambda first, stop: unpacked()[first:stop])


def _unpacked(path: Path, member: zipfile.ZipInfo, header: _Header, what: str) -> LazyArray:
    """A member is unpacked when its first row is wanted, since most of a motion file is velocities."""
    with _decoding(what), zipfile.ZipFile(path) as archive, archive.open(member) as stream, spill_file(what) as spill:
        shutil.copyfileobj(stream, spill)
        return ArrayFile(spill, what).array(header.shape, header.dtype, header.size, header.order)
