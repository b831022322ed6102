"""Arrow's columns as NumPy arrays, and Parquet files that are read a column of a row group at a time."""

import json
from collections.abc import Callable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from simtake.core import limits
from simtake.core.errors import InputError
from simtake.core.extras import require
from simtake.core.lazy import Array, LazyArray, LazyList
from simtake.formats.logs.dataset_folders import reading

Samples = Array | Sequence[Any]

_CACHE_BYTES = 256 * limits.MB


def arrow(module: str = "pyarrow") -> Any:
    """PyArrow, or a part of it."""
    return require(module, "lerobot", "Reading a dataset of Parquet or Arrow files")


def as_numbers(column: Any) -> np.ndarray | None:
    """An Arrow array as (N, ...) numbers, if its rows have one shape. A missing number is NaN."""
    types, shape = arrow().types, [len(column)]
    column = getattr(column, "storage", column)
    while types.is_list(column.type) or types.is_large_list(column.type) or types.is_fixed_size_list(column.type):
        if column.null_count or not len(column):
            return None
        if types.is_fixed_size_list(column.type):
            shape.append(column.type.list_size)
        elif len(lengths := np.unique(np.diff(column.offsets.to_numpy()))) == 1:
            shape.append(int(lengths[0]))
        else:
            return None
        column = column.flatten()
    if not (types.is_integer(column.type) or types.is_floating(column.type) or types.is_boolean(column.type)):
        return None
    numbers = column.to_numpy(zero_copy_only=False)
    return (numbers.astype(np.float64) if numbers.dtype == object else numbers).reshape(shape)


def as_sample(value: Any) -> Any:
    """A row of a column that is no table: text, an array of numbers, or else its JSON."""
    if value is None or isinstance(value, str):
        return value or ""
    if isinstance(value, list) and value and all(isinstance(each, int | float) for each in value):
        return np.array(value)
    return json.dumps(value, ensure_ascii=False, default=str)


def stacked(count: int, first: np.ndarray, picture: Callable[[int], np.ndarray], what: str) -> LazyArray:
    """Pictures like `first`, each decoded when it is asked for. `what` names the file and the feature."""

    def fitting(row: int) -> np.ndarray:
        if ((found := picture(row)).shape, found.dtype) != (first.shape, first.dtype):
            raise InputError(
                f"{what}: picture {row} is {found.shape} {found.dtype}, after {first.shape} {first.dtype}."
            )
        return found

    return LazyArray((count, *first.shape), first.dtype, lambda *rows: np.stack([fitting(n) for n in range(*rows)]))


class ParquetFiles:
    """Reads any Parquet files, and keeps what it read last. It has no open file or thread, so it may be forked."""

    def __init__(self) -> None:
        self._layout = lru_cache(maxsize=16)(self._read_layout)
        self._kept: dict[tuple[Path, str, int], tuple[Any, np.ndarray | None]] = {}
        self._bytes = 0

    def names(self, file: Path) -> list[str]:
        return self._layout(file)[1]

    def whole(self, file: Path, names: Sequence[str]) -> Any:
        """A table of some columns."""
        return self._read(file, names, range(len(self._layout(file)[2]) - 1))

    def length(self, file: Path) -> int:
        return int(self._layout(file)[2][-1])

    def item(self, file: Path, name: str, row: int) -> Any:
        """One value, in Python's own types."""
        edges = self._layout(file)[2]
        group = int(np.searchsorted(edges, row, "right")) - 1
        with reading(file):
            return self._chunk(file, name, group)[0][int(row - edges[group])].as_py()

    def samples(self, file: Path, name: str, rows: range) -> Samples:
        """Some rows of a column, at least one: a lazy array if the first is numbers, or else a lazy list."""
        edges = self._layout(file)[2]

        def pieces(start: int, stop: int) -> list[np.ndarray | None]:
            found = []
            for group in range(np.searchsorted(edges, start, "right") - 1, np.searchsorted(edges, stop)):
                column, numbers = self._chunk(file, name, group)
                own = slice(int(max(start - edges[group], 0)), int(stop - edges[group]))
                found += [as_numbers(column[own]) if numbers is None else numbers[own]] if len(column) else []
            return found

        ahead = int(edges[np.searchsorted(edges, rows.start, "right")])
        if (first := pieces(rows.start, min(rows.stop, ahead))[0]) is None:
            return LazyList(len(rows), lambda row: as_sample(self.item(file, name, rows[row])))
        shape, dtype = first.shape[1:], first.dtype

        def read(start: int, stop: int) -> np.ndarray:
            found: Any = pieces(rows.start + start, rows.start + stop)
            if any(each is None or (each.shape[1:], each.dtype) != (shape, dtype) for each in found):
                raise InputError(f"Cannot read {file}: {name} changes its shape, or has gaps, after row {rows.start}.")
            return np.concatenate(found)

        return LazyArray((len(rows), *shape), dtype, read)

    def clear(self) -> None:
        self._kept, self._bytes = {}, 0
        self._layout.cache_clear()

    def _chunk(self, file: Path, name: str, group: int) -> tuple[Any, np.ndarray | None]:
        if (found := self._kept.get(key := (file, name, group))) is None:
            with reading(file):
                column = self._read(file, [name], [group]).column(name).combine_chunks()
                found = column, as_numbers(column)
            # The columns of one row group are read in turn, so they stay even if they are larger than the cache.
            if self._bytes > _CACHE_BYTES and any(each[0::2] != (file, group) for each in list(self._kept)):
                self._kept = {each: kept for each, kept in list(self._kept.items()) if each[0::2] == (file, group)}
                self._bytes = sum(kept[0].nbytes for kept in self._kept.values())
            self._kept[key] = found
            self._bytes += column.nbytes + 4096
        return found

    def _read(self, file: Path, names: Sequence[str], groups: Sequence[int]) -> Any:
        metadata, known, _ = self._layout(file)
        if missing := [name for name in names if name not in known]:
            raise InputError(f"Cannot read {file}: it has no column {missing[0]!r}.")
        with reading(file), arrow("pyarrow.parquet").ParquetFile(file, metadata=metadata, pre_buffer=False) as opened:
            return opened.read_row_groups(groups, columns=list(names), use_threads=False)

    def _read_layout(self, file: Path) -> tuple[Any, list[str], np.ndarray]:
        """A file's footer, its columns, and the row at which each row group begins."""
        parquet = arrow("pyarrow.parquet")
        with reading(file):
            with file.open("rb") as stream:
                if stream.read(23) == b"version https://git-lfs":
                    raise InputError(f"{file} is only a pointer to its data. Fetch that with `git lfs pull`.")
            metadata = parquet.read_metadata(file)
            groups = [metadata.row_group(place) for place in range(metadata.num_row_groups)]
            edges = np.cumsum([0, *(each.num_rows for each in groups)])
            if edges[-1] > limits.FRAMES:
                raise InputError(f"{file} has {edges[-1]:,} rows, {limits.over('FRAMES')}.")
            most = max(limits.CHUNK_BYTES, 10 * file.stat().st_size)
            if any(each.total_byte_size > most for each in groups):
                raise InputError(f"{file} has a row group that expands to a size {limits.over('CHUNK_BYTES')}.")
            return metadata, metadata.schema.to_arrow_schema().names, edges
