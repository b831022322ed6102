"""Long lists of places in a file, in next to no memory."""

import zlib
from array import array
from bisect import bisect_left
from collections.abc import Iterable

import numpy as np

from simtake.core.lazy import Array, LazyArray

_RUN = 8192


class Offsets:
    """Integers that never decrease. Their differences mostly repeat, so each full run of them is kept compressed."""

    __slots__ = ("_lasts", "_opened", "_recent", "_runs")

    def __init__(self, values: Iterable[int] = ()) -> None:
        self._recent = array("q")
        self._runs: list[bytes] = []
        self._lasts: list[int] = []
        self._opened: tuple[int, np.ndarray] | None = None
        for value in values:
            self.append(value)

    def __len__(self) -> int:
        return _RUN * len(self._runs) + len(self._recent)

    def append(self, value: int) -> None:
        if len(self._recent) == _RUN:
            self._pack()
        self._recent.append(value)

    def extend(self, values: np.ndarray) -> None:
        self._recent.frombytes(values.astype(np.int64).tobytes())
        while len(self._recent) > _RUN:
            self._pack()

    def place_of(self, value: int) -> int:
        """How many are less than `value`."""
        if (run := bisect_left(self._lasts, value)) == len(self._runs):
            return _RUN * run + bisect_left(self._recent, value)
        return _RUN * run + int(self._run(run).searchsorted(value))

    def array(self, first: int = 0) -> Array:
        """Those from number `first` on. It is lazy if there are many."""
        if not self._runs:
            return np.array(self._recent, np.int64)[first:]
        return LazyArray((len(self) - first,), np.int64, lambda start, stop: self._read(first + start, first + stop))

    def _pack(self) -> None:
        self._runs.append(zlib.compress(np.diff(self._recent[:_RUN], prepend=0).tobytes(), 1))
        self._lasts.append(self._recent[_RUN - 1])
        del self._recent[:_RUN]

    def _read(self, start: int, stop: int) -> np.ndarray:
        runs = range(start // _RUN, (stop - 1) // _RUN + 1)
        return np.concatenate([self._run(run)[max(0, start - _RUN * run) : stop - _RUN * run] for run in runs])

    def _run(self, number: int) -> np.ndarray:
        if number == len(self._runs):
            return np.frombuffer(self._recent, np.int64)
        if (opened := self._opened) is None or opened[0] != number:
            self._opened = opened = number, np.frombuffer(zlib.decompress(self._runs[number]), np.int64).cumsum()
        return opened[1]
