"""Reading an HDF5 file that may be anyone's: nothing in it can lead to another file."""

import json
import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from simtake.core.errors import InputError, SimtakeError, StateError
from simtake.core.lazy import LazyArray

_MOST_COMPRESSION = 2000
"""gzip cannot shrink anything more than about a thousandfold, so a dataset that claims more is not in the file."""


class DamagedError(InputError):
    """An object cannot be read, as when its writer was killed."""


class GuardedFile:
    """An HDF5 file, open for reading. Objects are named by their path in it, and errors name file and object."""

    def __init__(self, path: Path, opened: h5py.File | None = None) -> None:
        self.path = path
        try:
            self._file = opened or h5py.File(path, "r", locking=False)
        except OSError as error:
            cause = str(error).partition("(")[2].rstrip(")") or error
            if "signature not found" in str(error):
                cause = "it is not an HDF5 file"
            elif "already open for write" in str(error):
                cause = "its writer is still at work or was killed. If killed, run `h5clear -s` on a copy"
            raise InputError(f"Cannot read {path}: {cause}.") from None
        self._most_bytes = _MOST_COMPRESSION * path.stat().st_size
        self._found = lru_cache(maxsize=64)(self._find)  # Open objects are heavy, so takes hold only their names.

    def close(self) -> None:
        self._found.cache_clear()
        self._file.close()

    @contextmanager
    def reading(self, name: str) -> Iterator[None]:
        """Turn whatever an unexpected or damaged object raises into an error that names it."""
        try:
            yield
        except SimtakeError:
            raise
        except (OSError, RuntimeError, LookupError, ValueError, TypeError, AttributeError) as error:
            raise DamagedError(str(self.error(name, f"is damaged or not laid out as expected ({error})"))) from None

    def error(self, name: str, problem: str) -> InputError:
        return InputError(f"Cannot read {self.path}: {name or '/'} {problem}.")

    def has(self, name: str) -> bool:
        return self._found(name) is not None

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

        def read(start: int, stop: int) -> np.ndarray:
            try:
                return self._found(name)[start:stop]
            except OSError as error:
                raise self.error(name, f"is damaged ({error})") from None

        return LazyArray(dataset.shape, dataset.dtype, read)

    def _node(self, name: str, kind: type) -> Any:
        node = self._found(name)
        if not isinstance(node, kind):
            raise self.error(name, "is missing" if node is None else f"is not a {kind.__name__.lower()}")
        return node

    def _find(self, name: str) -> Any:
        if not self._file:
            raise StateError(
                f"{self.path} has been closed. Read a take's arrays inside the `with` block that opened it."
            )
        if not name:
            return self._file["/"]
        above, _, own = name.rpartition("/")
        parent = self._found(above)
        link = parent.get(own, getlink=True) if isinstance(parent, h5py.Group) else None
        if link is None:
            return None
        if not isinstance(link, h5py.HardLink):  # A soft link's path may pass through an external one.
            raise self.error(name, "is a link, and links are not followed")
        node = parent[own]
        if isinstance(node, h5py.Dataset):
            sources = node.virtual_sources() if node.is_virtual else []
            if node.external or any(source.file_name != "." for source in sources):
                raise self.error(name, "keeps its data in another file, which is not followed")
            if math.prod(node.shape or ()) * node.dtype.itemsize > self._most_bytes:
                raise self.error(name, f"claims the shape {node.shape}, far more than a file of this size can hold")
            if sources:
                self._check_sources(name, node)
        return node

    def _check_sources(self, name: str, dataset: h5py.Dataset) -> None:
        """A virtual dataset may draw on plain datasets of this file."""
        for source in dataset.virtual_sources():
            node = self._file
            for part in filter(None, source.dset_name.split("/")):
                if not isinstance(node.get(part, getlink=True), h5py.HardLink):
                    raise self.error(name, f"draws on {source.dset_name}, which is a link or missing")
                node = node[part]
            if node.external or node.is_virtual:
                raise self.error(name, f"draws on {source.dset_name}, which keeps its data elsewhere")
