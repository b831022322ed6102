"""Time samples for one attribute of many prims, written a block of frames at a time."""

from functools import cached_property

import numpy as np

from simtake.usd.crate.values import ValueWriter, value_type

ROUNDING = 1e-12
"""A value within this of the first one has not changed: arithmetic on a still pose leaves that much noise."""


class SampleStream:
    """Takes blocks of shape (frames, columns, ...), and writes a column only from the block where it first changes.

    The file holds the blocks as they came, and a sample's rep may point anywhere, so no value is kept in memory:
    the reps of a column are worked out afterwards from where each block went.
    """

    def __init__(self, values: ValueWriter, type_name: str) -> None:
        self._values = values
        self._kind = value_type(type_name)
        self._size = self._kind.dtype.itemsize * int(np.prod(self._kind.shape))
        self.type_name = type_name
        self.first = np.empty(0)
        """Each column's first value."""
        self._written = np.empty(0, np.intp)  # Columns that have changed, in the order of a block's values.
        self._places = np.empty(0, np.intp)  # Where each column is in that order, or -1.
        self._blocks: list[tuple[int, int, int]] = []  # Rep of the first value, frames, columns written.

    def append(self, block: np.ndarray) -> None:
        if not self._blocks:
            self.first = block[0].copy()
            self._places = np.full(block.shape[1], -1)
        if len(waiting := np.flatnonzero(self._places < 0)):
            changed = self._changed(block[-1:], waiting)  # Most that move show it in the last frame alone.
            changed[~changed] = self._changed(block, waiting[~changed])
            self._places[waiting[changed]] = len(self._written) + np.arange(changed.sum())
            self._written = np.concatenate([self._written, waiting[changed]])
        rep = 0
        if len(self._written):
            in_order = np.array_equal(self._written, np.arange(block.shape[1]))
            moving = block if in_order else block.take(self._written, axis=1)
            rep = self._values.run(self._kind, moving.reshape(-1, *self._kind.shape))
        self._blocks.append((rep, len(block), len(self._written)))

    def _changed(self, block: np.ndarray, columns: np.ndarray) -> np.ndarray:
        by_column = block.swapaxes(0, 1)[columns] - self.first[columns, None]
        return np.abs(by_column, out=by_column).max(axis=tuple(range(1, block.ndim)), initial=0) > ROUNDING

    def changes(self, column: int) -> bool:
        """Whether a column has changed so far."""
        return bool(self._places[column] >= 0)

    def default(self, column: int) -> int:
        """Write a column's first value, and return its rep."""
        return self._values.one(self._kind, self.first[column])

    def reps(self, column: int, default: int) -> np.ndarray:
        """After the last block: a rep per frame for a column that changes. `default` serves until it does."""
        row_reps, widths = self._rows
        place = self._places[column]
        reps = row_reps + place * self._size
        reps[: np.searchsorted(widths, place, "right")] = default
        return reps.view(np.uint64)

    @cached_property
    def _rows(self) -> tuple[np.ndarray, np.ndarray]:
        """For each frame: the rep of the first value written, and how many were."""
        starts, lengths, widths = np.array(self._blocks, np.int64).T
        rows = np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)
        widths = np.repeat(widths, lengths)
        return np.repeat(starts, lengths) + rows * widths * self._size, widths
