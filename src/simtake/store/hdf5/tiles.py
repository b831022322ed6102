"""Wide arrays in chunks of a few frames and columns, so that what does not change takes little room.

The state of hundreds of bodies has thousands of zeros beside numbers that are too noisy to be worth deflating, and
most bodies of a large scene stand still. Only the tiles whose rows are all the same are deflated. The others are stored
as they are, with HDF5's mark that they skipped the filter.
"""

import math
import zlib
from typing import Any

import numpy as np
from h5py import h5d, h5t, h5z

from simtake.core.lazy import Array, block_rows, row_bytes

_TILE_BYTES = 32 << 10
_USUAL_BYTES = range(_TILE_BYTES // 4, 2 * _TILE_BYTES)
"""Of a tile. Chunks of another size are another program's."""
_MOST_ROWS = 16
"""Reading one frame reads so many."""
_LEAST_CONSTANT = 0.25
"""The share of an array that must be constant to make up for reading it in tiles."""
_SKIPPED_DEFLATE = 1


def tile_shape(array: Array) -> tuple[int, ...] | None:
    """The chunks of a wide array of numbers, points or quaternions; None unless enough in its middle are constant."""
    if array.dtype.kind != "f" or array.shape[2:] not in ((), (3,), (4,)) or len(array) < 2:
        return None
    rows = _even(len(array), min(_MOST_ROWS, max(2, block_rows(row_bytes(array)))))
    columns = _even(array.shape[1], max(1, _TILE_BYTES * array.shape[1] // (rows * row_bytes(array))))
    band = array[(start := (len(array) - rows) // 2) : start + rows]
    constant = [_is_constant(band[:, first : first + columns].tobytes(), rows) for first in _starts(array, columns)]
    return (rows, columns, *array.shape[2:]) if np.mean(constant) >= _LEAST_CONSTANT else None


def write_tiles(dataset: Any, array: Array, shape: tuple[int, ...]) -> None:
    """Fill a dataset that has chunks of `shape`, and deflate as its only filter."""
    rows, columns, *_ = shape
    step, rest = rows * max(1, block_rows(row_bytes(array)) // rows), (0,) * (array.ndim - 2)
    latest: dict[int, tuple[bytes, bytes]] = {}  # By first column: the latest constant tile, and that deflated.
    for start in range(0, len(array), step):
        block = array[start : start + step]
        for row in range(0, len(block), rows):
            for first in _starts(array, columns):
                content = _whole(block[row : row + rows, first : first + columns], shape).tobytes()
                plain, deflated = latest.get(first, (b"", b""))
                if content != plain:
                    if not _is_constant(content, rows):
                        dataset.write_direct_chunk((start + row, first, *rest), content, _SKIPPED_DEFLATE)
                        continue
                    latest[first] = content, (deflated := zlib.compress(content))
                dataset.write_direct_chunk((start + row, first, *rest), deflated)


class TileReader:
    """Reads single rows. HDF5 would inflate a constant tile anew wherever it recurs, which is most of a seek's time."""

    def __init__(self, dataset: h5d.DatasetID, shape: tuple[int, ...]) -> None:
        self._dataset, self._shape, self._dtype, self._columns = dataset, shape, dataset.dtype, dataset.shape[1]
        self._corners = [(first, *[0] * (len(shape) - 2)) for first in range(0, self._columns, shape[1])]
        # The first row of the latest tiles, those as stored, and their values. Threads replace the three as one.
        self._band: tuple[int, list[Any], list[Any]] = -1, [None] * len(self._corners), [None] * len(self._corners)

    def row(self, index: int) -> np.ndarray | None:
        """An array of that one row; None if a tile is absent or damaged, which is for HDF5 to judge."""
        within, (start, stored, tiles) = index % self._shape[0], self._band
        if start != index - within:
            try:
                found = [self._dataset.read_direct_chunk((index - within, *corner)) for corner in self._corners]
                tiles = [
                    tile if new == old else self._values(*new)
                    for new, old, tile in zip(found, stored, tiles, strict=True)
                ]
            except (OSError, RuntimeError, ValueError, MemoryError, zlib.error):
                return None
            self._band = index - within, found, tiles
        return np.concatenate([tile[within : within + 1] for tile in tiles], axis=1)[:, : self._columns]

    def _values(self, skipped: int, content: bytes) -> np.ndarray:
        if not skipped & _SKIPPED_DEFLATE:
            content = (stream := zlib.decompressobj()).decompress(content, _USUAL_BYTES.stop)
            if not stream.eof:
                raise ValueError("the tile is cut short, or too long")
        return np.frombuffer(content, self._dtype).reshape(self._shape)


def tile_reader(dataset: h5d.DatasetID) -> TileReader | None:
    """None unless the dataset is stored as `write_tiles` stores them."""
    settings, dtype = dataset.get_create_plist(), dataset.dtype
    if dtype.kind != "f" or settings.get_nfilters() != 1 or settings.get_filter(0)[0] != h5z.FILTER_DEFLATE:
        return None
    shape = settings.get_chunk()
    is_tiled = len(shape) > 1 and 1 < shape[0] <= _MOST_ROWS and shape[2:] == dataset.shape[2:]
    is_usual = math.prod(shape) * dtype.itemsize in _USUAL_BYTES
    return TileReader(dataset, shape) if is_tiled and is_usual and dataset.get_type() == h5t.py_create(dtype) else None


def _even(total: int, most: int) -> int:
    """The size of each part, if `total` is shared out evenly, since the last is padded to the size of the others."""
    return math.ceil(total / math.ceil(total / most))


def _starts(array: Array, columns: int) -> range:
    return range(0, array.shape[1], columns)


def _is_constant(tile: bytes, rows: int) -> bool:
    return tile.endswith(first := tile[: len(tile) // rows]) and tile == first * rows


def _whole(tile: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """A tile at the array's edge is padded with its last row, so that a constant one stays so."""
    if tile.shape == shape:
        return tile
    padded = np.zeros(shape, tile.dtype)
    padded[: len(tile), : tile.shape[1]] = tile
    padded[len(tile) :] = padded[len(tile) - 1]
    return padded
