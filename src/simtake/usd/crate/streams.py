"""Time samples for one attribute of many prims, written a block of frames at a time."""

from functools import cached_property, partial

import numpy as np

from simtake.core.lazy import LazyArray
from simtake.usd.crate.values import ValueWriter, value_type

ROUNDING = 1e-12
"""A value within this of the first one has not changed: arithmetic on a still pose leaves that much noise."""


class SampleStream:
    """Takes blocks of shape (frames, columns, ...), and writes a column only from the block where it first changes.

    A sample's rep may point anywhere in the file, so no value is kept in memory: the reps of a column are worked out
    afterwards from where each block went.
    """

    def __init__(self, values: ValueWriter, type_name: str) -> None:
        self._values = values
        self._kind = value_type(type_name)
        self.type_name = type_name
        self.first = np.empty(0)
        """Each column's first value."""
        self._written = np.empty(0, np.intp)  # Columns that have changed, in the order of a block's values.
        self._places = np.empty(0, np.intp)  # Where each column is in that order, or -1.
        self._in_order = False
        self._blocks: list[tuple[int, int, int]] = []  # Rep of the first value, frames, columns written.
        self._latest: tuple[range, tuple[np.ndarray, ...]] = (range(0), ())

    def append(self, block: np.ndarray) -> None:
        if not self._blocks:
            self.first = block[0].copy()
            self._places = np.full(block.shape[1], -1)
        if len(waiting := np.flatnonzero(self._places < 0)):
            changed = self._changed(block[-1:], waiting)  # Most that move show it in the last frame alone.
            changed[~changed] = self._changed(block, waiting[~changed])
            self._places[waiting[changed]] = len(self._written) + np.arange(changed.sum())
            self._written = np.concatenate([self._written, waiting[changed]])
            self._in_order = np.array_equal(self._written, np.arange(block.shape[1]))
        rep = 0
        if len(self._written):
            rep = self._values.run(self._kind, block if self._in_order else block.take(self._written, axis=1))
        self._blocks.append((rep, len(block), len(self._written)))

    def _changed(self, block: np.ndarray, columns: np.ndarray) -> np.ndarray:
        by_column = block.swapaxes(0, 1)[columns] - self.first[columns, None]
        return np.abs(by_column, out=by_column).max(axis=tuple(range(1, block.ndim)), initial=0) > ROUNDING

    def changes(self, column: int) -> bool:
        """Whether a column has changed so far."""
        return bool(self._places[column] >= 0)

    def default(self, column: int) -> int:
        """The rep of a column's first value."""
        return self._defaults + column * self._kind.size

    def reps(self, column: int, default: int) -> LazyArray:
        """After the last block: a rep per frame for a column that changes. `default` serves until it does."""
        return LazyArray((self._table[-1, -1],), np.uint64, partial(self._reps, int(self._places[column]), default))

    def _reps(self, place: int, default: int, start: int, stop: int) -> np.ndarray:
        if self._latest[0] != range(start, stop):
            self._latest = range(start, stop), self._rows(np.arange(start, stop))
        first_reps, strides, widths = self._latest[1]
        reps = strides * place
        reps += first_reps
        reps[: widths.searchsorted(place, "right")] = default
        return reps.view(np.uint64)

    def _rows(self, frames: np.ndarray) -> tuple[np.ndarray, ...]:
        """For each frame: the rep of its first value, how far on the next column's is, and how many were written."""
        reps, lengths, widths, ends = self._table[:, self._table[-1].searchsorted(frames, "right")]
        return reps + (frames - ends + lengths) * self._kind.size, lengths * self._kind.size, widths

    @cached_property
    def _table(self) -> np.ndarray:
        """`_blocks` by columns, and the frame at which each ends."""
        table = np.array(self._blocks, np.int64).T
        return np.vstack([table, np.cumsum(table[1])])

    @cached_property
    def _defaults(self) -> int:
        return self._values.run(self._kind, self.first[None])
