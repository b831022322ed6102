"""Decoded numbers in temporary files, so that reading a long log takes little memory."""

import math
import mmap
import os
import tempfile
import weakref
from array import array
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import IO, Literal

import numpy as np

from simtake.core.errors import InputError, SimtakeError, WriteError
from simtake.core.lazy import Array, LazyArray, concatenated
from simtake.core.limits import MB

_MEMORY_BYTES = 16 * MB
_PAGE = 4096
"""How many numbers a growing table gathers before it hands them over."""


class ArrayFile:
    """An open file that is mapped for each read, so that what has been read does not stay in memory."""

    def __init__(self, stream: IO[bytes], what: object) -> None:
        stream.flush()
        self._descriptor, self._what = os.dup(stream.fileno()), what
        weakref.finalize(self, os.close, self._descriptor)

    def array(
        self, shape: tuple[int, ...], dtype: np.dtype, offset: int = 0, order: Literal["C", "F"] = "C"
    ) -> LazyArray:
        """The array whose bytes begin at `offset`. A single value has shape (1,)."""
        shape = shape or (1,)

        def read(start: int, stop: int) -> np.ndarray:
            if os.fstat(self._descriptor).st_size < offset + math.prod(shape) * dtype.itemsize:
                raise InputError(f"{self._what} has become shorter since it was opened.")
            with mmap.mmap(self._descriptor, 0, access=mmap.ACCESS_READ) as mapped:
                return np.ndarray(shape, dtype, mapped, offset, order=order)[start:stop].copy()

        return LazyArray(shape, dtype.newbyteorder("="), read)


@contextmanager
def _unpacking(what: object) -> Iterator[None]:
    try:
        yield
    except SimtakeError:
        raise
    except OSError as error:
        raise WriteError(f"Cannot unpack {what} into {tempfile.gettempdir()}: {error.strerror or error}.") from None


@contextmanager
def spill_file(what: object) -> Iterator[IO[bytes]]:
    """A file without a name, which lasts as long as an `ArrayFile` of it does."""
    with _unpacking(what), tempfile.TemporaryFile(prefix="simtake-log-") as stream:
        yield stream


class Spill:
    """Keeps arrays in memory until they are many, and from then on in one temporary file."""

    def __init__(self, what: object) -> None:
        self._what, self._room, self._process = what, _MEMORY_BYTES, os.getpid()
        self._opened: tuple[IO[bytes], ArrayFile] | None = None

    def kept(self, rows: np.ndarray) -> Array:
        self._room -= rows.nbytes
        if self._room >= 0 or not rows.size or self._process != os.getpid():  # A fork shares its place in the file.
            return rows
        with _unpacking(self._what):
            if not self._opened:
                stream: IO[bytes] = tempfile.TemporaryFile(prefix="simtake-log-")  # noqa: SIM115 - it goes with this.
                weakref.finalize(self, stream.close)
                self._opened = stream, ArrayFile(stream, self._what)
            (stream, file), offset = self._opened, self._opened[0].tell()
            stream.write(np.ascontiguousarray(rows).data)
            stream.flush()
        return file.array(rows.shape, rows.dtype, offset)


class GrowingTable:
    """Rows of `width` floats, which is at least 1."""

    def __init__(self, spill: Spill, width: int) -> None:
        self.width, self._spill, self._latest = width, spill, array("d")
        self._pages: list[Array] = []

    def append(self, row: Iterable[float]) -> None:
        self._latest.extend(row)
        if len(self._latest) >= _PAGE:
            self._pages.append(self._spill.kept(self._unpaged()))
            self._latest = array("d")

    def rows(self) -> Array:
        """(N, width)."""
        return concatenated([*self._pages, self._unpaged()])

    def _unpaged(self) -> np.ndarray:
        return np.array(self._latest).reshape(-1, self.width)
