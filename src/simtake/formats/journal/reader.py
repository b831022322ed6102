"""A journal as a session. The file is never changed, and may still be growing."""

import json
import mmap
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import lru_cache
from io import BufferedReader
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from simtake.core.errors import InputError, StateError
from simtake.core.lazy import Array, LazyArray, LazyList
from simtake.core.series import Event, Series
from simtake.formats.journal import records
from simtake.formats.journal.index import Index, Schema, Span
from simtake.formats.session.model import SERIES_KINDS, Episode, Session
from simtake.formats.session.views import add_views

_WINDOW_BYTES = 4 << 20
_TILE_BYTES = 16 << 20


def read_journal(path: Path) -> tuple[Session, int]:
    """The session so far, and how many bytes of the file had to be left out because it is damaged."""
    try:
        file = path.open("rb")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    try:
        index = Index(path, file)
        if index.header is None:
            raise InputError(f"{path.parent} holds no frames: the recording stopped while it was being set up.")
    except BaseException:
        file.close()
        raise
    warnings = []
    if index.damaged_bytes:
        warnings.append(f"{path} is damaged: its last {index.damaged_bytes:,} bytes, after a bad record, are left out.")
    session = Session(
        path=path,
        header=index.header,
        episodes=LazyList(len(index.spans), _Episodes(file, index).episode),
        fastest_order=sorted(range(len(index.spans)), key=lambda number: index.spans[number].row),
        close=file.close,
        warnings=warnings,
    )
    return session, index.damaged_bytes


def _gather(file: BufferedReader, offsets: np.ndarray, size: int) -> np.ndarray:
    """`size` bytes from each of some increasing offsets. Only a small window of the file is mapped at a time."""
    if file.closed:
        raise StateError(f"{file.name} has been closed. Read a take's arrays inside the `with` block that opened it.")
    result = np.empty((len(offsets), size), np.uint8)
    first = 0
    while size and first < len(offsets):
        stop = int(np.searchsorted(offsets, offsets[first] + _WINDOW_BYTES))
        base = int(offsets[first]) // mmap.ALLOCATIONGRANULARITY * mmap.ALLOCATIONGRANULARITY
        window = mmap.mmap(file.fileno(), int(offsets[stop - 1]) + size - base, access=mmap.ACCESS_READ, offset=base)
        result[first:stop] = sliding_window_view(np.frombuffer(window, np.uint8), size)[offsets[first:stop] - base]
        first = stop
    return result


class _Table:
    """Arrays of shape (rows, ...) that lie `shift` bytes after `offsets`, read a row at a time.

    The file is in order of time. So that reading every environment does not mean a pass over it for each, a tile of
    neighbouring rows is read and kept.
    """

    def __init__(
        self, file: BufferedReader, offsets: np.ndarray, rows: int, dtype: Any, shape: Sequence[int], shift: int = 0
    ) -> None:
        self._file, self._offsets, self._rows, self._shift = file, offsets, rows, shift
        self._dtype, self._shape = np.dtype(dtype), tuple(shape)
        self._size = np.dtype((dtype, self._shape)).itemsize
        self._tile_rows = min(rows, _TILE_BYTES // max(1, len(offsets) * self._size))
        self._tile = lru_cache(maxsize=1)(self._read_tile)

    def column(self, row: int, first: int, stop: int) -> LazyArray:
        shape = (stop - first, *self._shape)
        return LazyArray(shape, self._dtype, lambda start, end: self._read(row, first + start, first + end))

    def _read(self, row: int, first: int, stop: int) -> np.ndarray:
        if self._tile_rows > 1:
            raw = self._tile(row // self._tile_rows)[first:stop, row % self._tile_rows].copy()
        else:
            raw = _gather(self._file, self._offsets[first:stop] + (self._shift + row * self._size), self._size)
        return raw.view(self._dtype).reshape(stop - first, *self._shape)

    def _read_tile(self, number: int) -> np.ndarray:
        first = number * self._tile_rows
        rows = min(self._tile_rows, self._rows - first)
        offsets = self._offsets + (self._shift + first * self._size)
        return _gather(self._file, offsets, rows * self._size).reshape(-1, rows, self._size)


class _Samples:
    """All the samples of one series, whose type or length may change from one to the next."""

    def __init__(self, file: BufferedReader, rows: int, schemas: list[Schema]) -> None:
        self._file, self._rows = file, rows
        self._descriptions = [schema.description for schema in schemas]
        order = np.argsort(np.concatenate([schema.offsets for schema in schemas]))
        self._offsets, self._sizes, self._times = (
            np.concatenate([getattr(schema, name) for schema in schemas])[order]
            for name in ("offsets", "sizes", "times")
        )
        self._schemas = np.repeat(np.arange(len(schemas)), [len(schema.offsets) for schema in schemas])[order]
        self._table = None
        if len(schemas) == 1 and schemas[0].size is not None:
            self._table = _Table(file, self._offsets, rows, *(self._descriptions[0][key] for key in ("dtype", "shape")))

    def series(self, span: Span, start_time: float) -> Series | None:
        """The samples of one episode. Those given before its first frame are placed at `start_time`."""
        first, stop = map(int, np.searchsorted(self._offsets, [span.first_byte, span.stop_byte]))
        if first == stop:
            return None
        times = np.nan_to_num(self._times[first:stop], nan=start_time)
        description = self._descriptions[self._schemas[first]]
        values = self._values(span.row, first, stop)
        series = Series(np.sort(times), values, description["interpolation"], description["usd_type"])
        return series if (series.times == times).all() else series.select(times.argsort(kind="stable"), series.times)

    def _values(self, row: int, first: int, stop: int) -> Array | Sequence[Any]:
        if self._table:
            return self._table.column(row, first, stop)
        used = [self._descriptions[number] for number in np.unique(self._schemas[first:stop])]
        values = LazyList(stop - first, lambda index: self._value(first + index, row))
        if any(each["dtype"] == records.JSON_DTYPE or each["shape"] != used[0]["shape"] for each in used):
            return values
        dtype = np.result_type(*(each["dtype"] for each in used))
        return LazyArray((len(values), *used[0]["shape"]), dtype, lambda start, end: np.array(values[start:end], dtype))

    def _value(self, index: int, row: int) -> Any:
        description, offset = self._descriptions[self._schemas[index]], self._offsets[index : index + 1]
        if description["dtype"] == records.JSON_DTYPE:
            return json.loads(_gather(self._file, offset, int(self._sizes[index])).tobytes())[row]
        size = int(self._sizes[index]) // self._rows
        return _gather(self._file, offset + row * size, size).view(description["dtype"]).reshape(description["shape"])


class _Episodes:
    def __init__(self, file: BufferedReader, index: Index) -> None:
        self._index = index
        self._file, self._frames = file, np.array(index.frames, np.int64)
        self._views = index.header.views if index.header else {}
        self._tables = lru_cache(maxsize=1)(self._read_tables)
        by_name = defaultdict(list)
        for schema in index.schemas.values():
            if len(schema.offsets):
                by_name[schema.description["kind"], schema.description["name"]].append(schema)
        self._samples = {key: _Samples(file, index.rows, schemas) for key, schemas in by_name.items()}

    def _read_tables(self, layout: int) -> dict[str, dict[str, _Table]]:
        channels, rows = self._index.layouts[layout], self._index.rows
        starts = records.frame_layout(channels, rows)[0]
        return {
            group: {
                name: _Table(self._file, self._frames, rows, each.dtype, each.shape, starts[group, name])
                for name, each in descriptors.items()
            }
            for group, descriptors in channels.items()
        }

    def episode(self, number: int) -> Episode:
        index = self._index
        span = index.spans[number]
        start_time = span.begin["time"]
        series: dict[Any, dict[str, Series]] = {kind: {} for kind in SERIES_KINDS}
        for (kind, name), samples in self._samples.items():
            if (found := samples.series(span, start_time)) is not None:
                series[kind][name] = found
        first, stop = (
            bisect_left(index.events, byte, key=lambda each: each[0]) for byte in (span.first_byte, span.stop_byte)
        )
        events = [
            Event(start_time if np.isnan(each["time"]) else each["time"], each["name"], each["data"])
            for _, each in index.events[first:stop]
            if each["rows"] is None or span.row in each["rows"]
        ]
        tracks: dict[str, dict[str, Array]] = {
            group: {name: table.column(span.row, span.first_frame, span.stop_frame) for name, table in tables.items()}
            for group, tables in self._tables(span.layout).items()
        }
        add_views(tracks, self._views)

        def labels(group: str, name: str) -> Mapping[str, Any]:
            return (self._views.get(group, {}).get(name) or index.layouts[span.layout][group][name]).labels

        return Episode(
            number=number,
            frames=span.stop_frame - span.first_frame,
            tracks=tracks,
            labels=labels,
            series=series,
            events=sorted(events, key=lambda event: event.time),
            started_at=span.begin["at"],
            ended_at=span.end.get("at"),
            success=span.success,
            metadata=span.begin["metadata"] | span.end.get("metadata", {}),
            env=None if index.envs is None else index.envs[span.row],
            origin=None if index.envs is None else index.origins[span.row],
        )
