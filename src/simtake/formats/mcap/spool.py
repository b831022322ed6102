"""Tables of numbers that grow side by side in one scratch file, so that reading a long log takes little memory."""

import mmap
import tempfile
import weakref
from array import array
from collections.abc import Iterable
from functools import cached_property

import numpy as np

from simtake.core.errors import WriteError
from simtake.core.lazy import Array, concatenated

_PAGE = 4096
"""How many numbers a table keeps before it writes them."""


class Spool:
    """The file. Nothing can be added once a table has been read."""

    def __init__(self) -> None:
        self.file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self.file.close)

    @cached_property
    def mapped(self) -> mmap.mmap:
        return mmap.mmap(self.file.fileno(), 0, access=mmap.ACCESS_READ)


class SpooledTable:
    """Rows of `width` floats."""

    def __init__(self, spool: Spool, width: int) -> None:
        self.width, self._spool, self._latest = width, spool, array("d")
        self._pages: list[tuple[int, int]] = []

    def append(self, row: Iterable[float]) -> None:
        self._latest.extend(row)
        if len(self._latest) >= _PAGE:
            self._pages.append((len(self._latest), self._spool.file.tell()))
            try:
                self._spool.file.write(self._latest)
                self._spool.file.flush()
            except OSError as error:
                raise WriteError(f"Cannot write a scratch file in {tempfile.gettempdir()}: {error.strerror}.") from None
            self._latest = array("d")

    def rows(self) -> Array:
        """(N, width). The width must be at least 1."""
        pages = [np.frombuffer(self._spool.mapped, np.float64, *page) for page in self._pages]
        return concatenated([each.reshape(-1, self.width) for each in (*pages, np.array(self._latest))])
