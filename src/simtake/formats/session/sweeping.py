"""Reading an HDF5 file of very many objects, in little time for each and in bounded memory."""

from collections.abc import Container, Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from h5py import h5a, h5t

from simtake.core.lazy import Array, LazyArray
from simtake.formats.session.guarded import GuardedFile
from simtake.formats.session.making import limit_cache

_TEXT = h5py.string_dtype()
_HELD_TEXT = h5t.py_create(_TEXT)
_USUAL = {
    h5t.TypeIntegerID: (np.dtype("<i8"), (), h5t.STD_I64LE),
    h5t.TypeFloatID: (np.dtype("<f8"), (3,), h5t.IEEE_F64LE),
    h5t.TypeEnumID: (np.dtype(bool), (), h5t.py_create(np.dtype(bool))),
}


class SessionFile(GuardedFile):
    """A guarded file that reads the usual attributes through HDF5's own calls."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        limit_cache(self._file)

    def attributes(self, name: str) -> dict[str, Any]:
        node, keys = self._node(name, h5py.HLObject), list[bytes]()
        h5a.iterate(node.id, keys.append)
        values = {key: _usual_value(h5a.open(node.id, key)) for key in keys}
        return {_text(key): _text(node.attrs[key] if value is None else value) for key, value in values.items()}

    def many_names(self, name: str) -> list[str]:
        """The members of a large group, in one pass and in no order."""
        keys: list[bytes] = []
        if self.has(name):
            self._node(name, h5py.Group).id.links.iterate(keys.append, order=h5py.h5.ITER_NATIVE)
        return list(map(_text, keys))

    def array_like(self, name: str, like: LazyArray, rows: int, *, widened: bool) -> LazyArray:
        """A dataset that should have rows like those of another. It is not opened before it is read.

        With `widened` it may hold floats of any size, and is read as float64.
        """
        shape = (rows, *like.shape[1:])

        def read(start: int, stop: int) -> np.ndarray:
            with self.reading(name):
                array = self.array(name)
            if array.shape != shape or (array.dtype.kind != "f" if widened else array.dtype != like.dtype):
                raise self.error(name, f"should hold {shape} of {like.dtype}, not {array.shape} of {array.dtype}")
            return array[start:stop]

        return LazyArray(shape, np.float64 if widened else like.dtype, read)


class Pattern:
    """Of episodes that are alike, the first to be read tells what the others hold, so that less has to be opened."""

    def __init__(self, file: SessionFile, mixed: Container[str]) -> None:
        """`mixed` are the channels, as `group/name`, that are float32 in some episodes and float64 in others."""
        self._file, self._mixed = file, mixed
        self._arrays: dict[str, dict[str, LazyArray]] = {}
        self._labels: dict[tuple[str, str], Mapping[str, Any]] = {}

    def learn(self, arrays: Mapping[str, Mapping[str, Any]]) -> None:
        self._arrays = self._arrays or {group: dict(channels) for group, channels in arrays.items()}

    def arrays(self, name: str, frames: int) -> dict[str, dict[str, Array]] | None:
        """Those of the episode `name`, if its first dataset bears out that it has so many frames."""
        first = next((f"{group}/{channel}" for group, channels in self._arrays.items() for channel in channels), None)
        if first is None or not self._file.has(f"{name}/{first}") or len(self._file.array(f"{name}/{first}")) != frames:
            return None
        return {
            group: {
                each: self._file.array_like(f"{name}/{path}", like, frames, widened=path in self._mixed)
                for each, like in named.items()
                for path in [f"{group}/{each}"]
            }
            for group, named in self._arrays.items()
        }

    def labels(self, name: str, group: str, channel: str) -> Mapping[str, Any]:
        if (group, channel) not in self._labels:
            self._labels[group, channel] = self._file.attributes(f"{name}/{group}/{channel}")
        return self._labels[group, channel]


def _usual_value(attribute: Any) -> Any:
    """A text, an integer, a flag or a point, stored as simtake stores them; or else None."""
    stored = attribute.get_type()
    shape: tuple[int, ...]
    if isinstance(stored, h5t.TypeStringID) and stored.is_variable_str():
        dtype, shape, held = _TEXT, (), _HELD_TEXT
    elif (usual := _USUAL.get(type(stored))) and stored.equal(usual[2]):
        dtype, shape, held = usual
    else:
        return None
    if attribute.shape != shape:  # HDF5 would write past the end of the array.
        return None
    attribute.read(value := np.empty(shape, dtype), held)
    return value[()]


def _text(value: Any) -> Any:
    return value.decode(errors="surrogateescape") if isinstance(value, bytes) else value
