"""Reading an HDF5 file that may be anyone's: nothing in it can lead to another file."""

import json
import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from h5py import h5d, h5g, h5l, h5o, h5p, h5s

from simtake.core import limits
from simtake.core.errors import InputError, SimtakeError
from simtake.core.lazy import LazyArray
from simtake.store.hdf5.tiles import TileReader, tile_reader
from simtake.store.session import closed_error

_ELSEWHERE = "keeps its data in another file, which is not followed"
_CHUNK_CACHE, _STREAMING_CACHE = 1 << 20, 64 << 10
"""Bytes for each open dataset. HDF5 2 would keep 8 MB."""

# Files are read without a lock, so that one can be read while its writer is at work, no writer is kept waiting, and
# a file system needs no locks. HDF5 refuses to open a file twice in a process with different locking, but only
# compares opens that use the same driver. Its log driver, with nothing to log, reads just as the default one does.
# The stdio driver would not do: forked workers would share its place in the file.
_DRIVER = "simtake"
h5py.register_driver(_DRIVER, lambda access: access.set_fapl_log(b"", 0, 0))


class DamagedError(InputError):
    """An object cannot be read, as when its writer was killed."""


class _OpenDataset:
    """h5py's wrapper reads soonest, but costs two reads to make. So a dataset that is read only once gets none."""

    def __init__(self, dataset: h5d.DatasetID) -> None:
        self._dataset, self._is_fresh = dataset, True

    @cached_property
    def _wrapper(self) -> h5py.Dataset:
        return h5py.Dataset(self._dataset, readonly=True)

    @cached_property
    def _tiles(self) -> TileReader | None:
        return tile_reader(self._dataset)

    def read(self, start: int, stop: int, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        if not self._is_fresh or dtype.kind not in "biuf":
            if stop == start + 1 and self._tiles and (row := self._tiles.row(start)) is not None:
                return row
            return self._wrapper[start:stop]
        self._is_fresh, rows = False, np.empty((stop - start, *shape[1:]), dtype)
        (space := self._dataset.get_space()).select_hyperslab((start, *[0] * (len(shape) - 1)), rows.shape)
        self._dataset.read(h5s.create_simple(rows.shape), space, rows)
        return rows


class GuardedFile:
    """An HDF5 file, open for reading. Objects are named by their path in it, and errors name file and object.

    Args:
        streaming: simtake wrote it, and it will be read in order, so only the latest chunks are kept.
    """

    def __init__(self, path: Path, opened: h5py.File | None = None, *, streaming: bool = False) -> None:
        self.path, cache = path, _STREAMING_CACHE if streaming else _CHUNK_CACHE
        try:
            self._file = opened or h5py.File(path, "r", driver=_DRIVER, locking=False, rdcc_nbytes=cache)
        except OSError as error:
            cause = str(error).partition("(")[2].rstrip(")") or error
            if "signature not found" in str(error):
                cause = "it is not an HDF5 file"
            elif "already open for write" in str(error):
                cause = "its writer is still at work or was killed. If killed, run `h5clear -s` on a copy"
            raise InputError(f"Cannot read {path}: {cause}.") from None
        self._bytes = path.stat().st_size
        self._found = lru_cache(maxsize=64)(self._find)  # Open objects are heavy, so takes hold only their names.
        self._reopened = lru_cache(maxsize=64)(self._reopen)

    def close(self) -> None:
        self._reopened.cache_clear()
        self._found.cache_clear()
        self._file.close()

    @contextmanager
    def reading(self, name: str) -> Iterator[None]:
        """Turn whatever an unexpected or damaged object raises into an error that names it."""
        try:
            yield
        except SimtakeError:
            raise
        except RecursionError:
            raise self.error(name, f"is nested to a depth {limits.over('NESTING')}") from None
        except (OSError, RuntimeError, LookupError, ValueError, TypeError, AttributeError) as error:
            raise DamagedError(str(self.error(name, f"is damaged or not laid out as expected ({error})"))) from None

    def error(self, name: str, problem: str) -> InputError:
        return InputError(f"Cannot read {self.path}: {name or '/'} {problem}.")

    def has(self, name: str) -> bool:
        return self._found(name) is not None

    def is_group(self, name: str) -> bool:
        return isinstance(self._found(name), h5py.Group)

    def names(self, name: str) -> list[str]:
        """The members of a group; none if it is absent."""
        return list(self._node(name, h5py.Group)) if self.has(name) else []

    def attributes(self, name: str) -> dict[str, Any]:
        attributes = self._node(name, h5py.HLObject).attrs.items()
        return {key: value.decode() if isinstance(value, bytes) else value for key, value in attributes}

    def document(self, name: str, row: int | tuple[()] = ()) -> Any:
        """The JSON in a dataset of text, or in one row of it."""
        with self.reading(name):
            return json.loads(self._node(name, h5py.Dataset)[row])

    def array(self, name: str) -> LazyArray:
        """A dataset of numbers or texts."""
        dataset = self._node(name, h5py.Dataset)
        if not dataset.shape or not (dataset.dtype.kind in "biuf" or h5py.check_string_dtype(dataset.dtype)):
            raise self.error(name, "is not an array of numbers or texts with a row per frame")

        shape, dtype = dataset.shape, dataset.dtype

        def read(start: int, stop: int) -> np.ndarray:
            try:
                return self._reopened(name).read(start, stop, shape, dtype)
            except OSError as error:
                raise self.error(name, f"is damaged ({error})") from None

        return LazyArray(shape, dtype, read)

    def _reopen(self, name: str) -> _OpenDataset:
        """A dataset that `array` has checked, with the way to it, so that one call may open it."""
        self._check_open()
        return _OpenDataset(h5d.open(self._file.id, name.encode(errors="surrogateescape")))

    def _check_open(self) -> None:
        if not self._file.id.valid:
            raise closed_error(self.path)

    def _node(self, name: str, kind: type) -> Any:
        node = self._found(name)
        if not isinstance(node, kind):
            raise self.error(name, "is missing" if node is None else f"is not a {kind.__name__.lower()}")
        return node

    def _find(self, name: str) -> Any:
        """Through h5py's low-level calls, which take a fraction of the time of its `Group.get`."""
        self._check_open()
        if not name:
            return self._file["/"]
        above, _, own = name.rpartition("/")
        parent, key = self._found(above), own.encode(errors="surrogateescape")
        if own in ("", ".") or not isinstance(parent, h5py.Group) or not (links := parent.id.links).exists(key):
            return None
        if links.get_info(key).type != h5l.TYPE_HARD:  # A soft link's path may pass through an external one.
            raise self.error(name, "is a link, and links are not followed")
        found = h5o.open(parent.id, key)
        if isinstance(found, h5d.DatasetID):
            self._check(name, found)
            return h5py.Dataset(found, readonly=True)
        return h5py.Group(found) if isinstance(found, h5g.GroupID) else h5py.Datatype(found)

    def _check(self, name: str, dataset: h5d.DatasetID) -> None:
        """Refuse a dataset that is not all in this file."""
        settings, item_bytes = dataset.get_create_plist(), dataset.get_type().get_size()
        layout, shape = settings.get_layout(), dataset.shape
        if settings.get_external_count():
            raise self.error(name, _ELSEWHERE)
        if layout == h5d.CHUNKED:
            self._check_chunks(name, settings, item_bytes)
        holders = self._sources(name, settings) if layout == h5d.VIRTUAL else [dataset]
        claimed = math.prod(shape or ()) * item_bytes
        is_large = claimed > limits.UNSTORED_BYTES
        stored = min(self._bytes, sum(each.get_storage_size() for each in holders)) if is_large else self._bytes
        if claimed > limits.COMPRESSION * stored:
            raise self.error(
                name,
                f"claims the shape {shape}, far more than {stored:,} stored bytes can hold. "
                f"The limit is {limits.COMPRESSION:,} times as many (COMPRESSION)",
            )

    def _check_chunks(self, name: str, settings: h5p.PropDCID, item_bytes: int) -> None:
        if math.prod(settings.get_chunk()) * item_bytes > limits.CHUNK_BYTES:
            raise self.error(name, f"has chunks of {settings.get_chunk()}, {limits.over('CHUNK_BYTES')}")
        filters = [settings.get_filter(index)[0] for index in range(settings.get_nfilters())]
        if len(filters) > len(set(filters)):
            raise self.error(name, "is compressed twice over, which could expand without bound")

    def _sources(self, name: str, settings: h5p.PropDCID) -> list[h5d.DatasetID]:
        """A virtual dataset may draw on plain datasets of this file."""
        places = range(settings.get_virtual_count())
        if any(settings.get_virtual_filename(place) != "." for place in places):
            raise self.error(name, _ELSEWHERE)
        return [self._source(name, path) for path in set(map(settings.get_virtual_dsetname, places))]

    def _source(self, name: str, path: str) -> h5d.DatasetID:
        node, is_pattern = self._file.id, "%" in path
        for key in filter(None, path.encode().split(b"/")):
            is_there = isinstance(node, h5g.GroupID) and not is_pattern and node.links.exists(key)
            if not is_there or node.links.get_info(key).type != h5l.TYPE_HARD:
                raise self.error(name, f"draws on {path}, which is a link or missing")
            node = h5o.open(node, key)
        if not isinstance(node, h5d.DatasetID) or node.get_create_plist().get_layout() == h5d.VIRTUAL:
            raise self.error(name, f"draws on {path}, which keeps its data elsewhere")
        self._check(path, node)
        return node
