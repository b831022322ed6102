"""Values in a crate. Each is known by its "rep": 64 bits that hold its type, and the value or where it lies."""

import math
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from typing import Any, BinaryIO

import numpy as np
from pxr import Sdf

from simtake.core.checks import is_storable
from simtake.core.errors import InputError
from simtake.core.lazy import Array, blocks
from simtake.geometry.transforms import WXYZ_TO_XYZW

_ARRAY = 1 << 63
_INLINE = 1 << 62
_STRING, _TOKEN, _ASSET = 10, 11, 12
_TOKEN_LIST_OP, _TOKEN_VECTOR, _SPECIFIER, _VARIABILITY = 32, 41, 42, 44
TIME_SAMPLES, _DOUBLE_VECTOR, _BLOCK = 46, 48, 51
_PREPENDED_ITEMS = b"\x20"

PAYLOAD = (1 << 48) - 1
OVER = _INLINE | _SPECIFIER << 48 | 1
UNIFORM = _INLINE | _VARIABILITY << 48 | 1
BLOCKED = _INLINE | _BLOCK << 48

# C++ type: the crate's number for it, NumPy's type and the shape of one value.
_ELEMENTS: dict[str, tuple[int, str, tuple[int, ...]]] = {
    "bool": (1, "?", ()),
    "unsigned char": (2, "u1", ()),
    "int": (3, "<i4", ()),
    "unsigned int": (4, "<u4", ()),
    "int64_t": (5, "<i8", ()),
    "uint64_t": (6, "<u8", ()),
    "GfHalf": (7, "<f2", ()),
    "float": (8, "<f4", ()),
    "double": (9, "<f8", ()),
    "std::string": (_STRING, "<u4", ()),
    "TfToken": (_TOKEN, "<u4", ()),
    "SdfAssetPath": (_ASSET, "<u4", ()),
    **{f"GfMatrix{size}d": (11 + size, "<f8", (size, size)) for size in (2, 3, 4)},
    **{f"GfQuat{letter}": (16 + k, ("<f8", "<f4", "<f2")[k], (4,)) for k, letter in enumerate("dfh")},
    **{
        f"GfVec{size}{letter}": (11 + 4 * size + k, ("<f8", "<f4", "<f2", "<i4")[k], (size,))
        for size in (2, 3, 4)
        for k, letter in enumerate("dfhi")
    },
}


@dataclass(frozen=True)
class ValueType:
    """How the values of one USD type, such as `point3f[]`, are stored."""

    name: str
    number: int
    dtype: np.dtype
    shape: tuple[int, ...]
    is_array: bool

    @cached_property
    def size(self) -> int:
        """The bytes of one value, or of one item of an array."""
        return self.dtype.itemsize * math.prod(self.shape)

    @property
    def is_text(self) -> bool:
        return self.number in (_STRING, _TOKEN, _ASSET)

    @property
    def is_quaternion(self) -> bool:
        return self.number in (16, 17, 18)

    @property
    def interpolates(self) -> bool:
        """Whether OpenUSD blends neighbouring samples."""
        return self.dtype.kind == "f"


@cache
def value_type(name: str) -> ValueType:
    """Look up a USD type name."""
    found = Sdf.ValueTypeNames.Find(name)
    if not found or found.scalarType.cppTypeName not in _ELEMENTS:
        raise InputError(f"values of type {name!r} cannot be written as time samples")
    number, dtype, shape = _ELEMENTS[found.scalarType.cppTypeName]
    return ValueType(name, number, np.dtype(dtype), shape, found.isArray)


@lru_cache(maxsize=4)
def _by_column(frames: int, columns: int) -> np.ndarray:
    return np.arange(frames * columns).reshape(frames, columns).T.ravel()


class ValueWriter:
    """Appends values to a crate file and returns their reps."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._end = file.tell()
        # A path names a property by a negated token number, so 0 is kept free. Saving later needs the empty token.
        self.tokens: dict[str, int] = {";-)": 0, "": 1}
        self.strings: dict[int, int] = {}
        self._token_lists: dict[tuple[int, tuple[str, ...]], int] = {}

    def append(self, *parts: bytes | np.ndarray) -> int:
        """Write at the next multiple of 8, where OpenUSD can map an array without copying, and return that place."""
        if padding := -self._end % 8:
            self._end += self._file.write(bytes(padding))
        start = self._end
        for part in parts:
            self._end += self._file.write(part if isinstance(part, bytes) else part.ravel().data)
        return start

    def token_number(self, text: str) -> int:
        if text not in self.tokens and not is_storable(text):
            raise InputError(f"USD cannot hold the NUL character or undecoded byte in {text!r}")
        return self.tokens.setdefault(text, len(self.tokens))

    def token(self, text: str) -> int:
        return _INLINE | _TOKEN << 48 | self.token_number(text)

    def flag(self, value: bool) -> int:
        return self.one(value_type("bool"), value)

    def token_vector(self, texts: Sequence[str]) -> int:
        """A list of names, such as a prim's children."""
        return self._token_list(_TOKEN_VECTOR << 48, texts)

    def token_array(self, texts: Sequence[str]) -> int:
        """A `token[]` value that many prims share, such as an op order."""
        return self._token_list(_ARRAY | _TOKEN << 48, texts)

    def prepended_tokens(self, texts: Sequence[str]) -> int:
        """A list edit, such as `prepend apiSchemas`."""
        return self._token_list(_TOKEN_LIST_OP << 48, texts, _PREPENDED_ITEMS)

    def times(self, codes: Array) -> int:
        """Increasing time codes, for any number of attributes to share."""
        return _DOUBLE_VECTOR << 48 | self._vector(b"", codes, "<f8")

    def samples(self, times: int, reps: Array) -> int:
        """The `timeSamples` of an attribute, from the rep of its times and a rep for each value."""
        return TIME_SAMPLES << 48 | self._vector(struct.pack("<qQq", 8, times, 8), reps, "<u8")

    def many_samples(self, times: int, reps: np.ndarray) -> list[int]:
        """As `samples`, for each row of (attributes, frames) reps."""
        records = np.empty((len(reps), 4 + reps.shape[1]), "<u8")
        records[:, :4], records[:, 4:] = (8, times, 8, reps.shape[1]), reps
        start = TIME_SAMPLES << 48 | self.append(records)
        return list(range(start, start + records.nbytes, records[0].nbytes))

    def blocked_samples(self, codes: np.ndarray) -> np.ndarray:
        """For each code, `timeSamples` with nothing but a block at it. They lie side by side."""
        records = np.tile(np.array([1, 0, 8, 0, 8, 1, BLOCKED], "<u8"), (len(codes), 1))
        starts = np.uint64(self.append()) + np.arange(0, records.nbytes, 7 * 8, dtype=np.uint64)
        records[:, 1], records[:, 3] = codes.astype("<f8").view("<u8"), np.uint64(_DOUBLE_VECTOR << 48) | starts
        self.append(records)
        return np.uint64(TIME_SAMPLES << 48) | (starts + np.uint64(16))

    def one(self, kind: ValueType, value: Any) -> int:
        """The rep of one value. Quaternions are given as `wxyz`."""
        return int(self.many(kind, np.asarray(value, object if kind.is_text else None)[None])[0])

    def run(self, kind: ValueType, values: np.ndarray) -> int:
        """Write (frames, columns, ...) doubles, a column after another. Returns the rep of the first."""
        rows = np.asarray(values, kind.dtype).reshape(-1, kind.size // 8).take(_by_column(*values.shape[:2]), axis=0)
        if kind.is_quaternion:  # Shifting all the numbers by one is several times as fast as indexing each row.
            flat, reals = rows.ravel(), rows[:, 0].copy()
            flat[:-1] = flat[1:]
            rows[:, 3] = reals
        return kind.number << 48 | self.append(rows)

    def many(self, kind: ValueType, values: np.ndarray) -> np.ndarray:
        """The reps of N values of one shape."""
        stored = self._stored(kind, values)
        count, tag = len(stored), np.uint64(kind.number << 48)
        size = stored[0].nbytes
        if kind.is_array:
            if not size:
                return np.full(count, tag | np.uint64(_ARRAY))
            records = np.zeros((count, 8 + size + -size % 8), np.uint8)
            records[:, :8].view("<u8")[:] = stored.shape[1]
            records[:, 8 : 8 + size] = stored.reshape(count, -1).view(np.uint8)
            stored, size, tag = records, records.shape[1], tag | np.uint64(_ARRAY)
        elif size <= 4:  # OpenUSD looks for a value this small inside its rep, and nowhere else.
            return tag | np.uint64(_INLINE) | stored.reshape(count, -1).view(f"<u{size}")[:, 0].astype(np.uint64)
        start = self.append(stored)
        return tag | np.arange(start, start + count * size, size, dtype=np.uint64)

    def _vector(self, head: bytes, items: Array, dtype: str) -> int:
        start = self.append(head + struct.pack("<Q", len(items)))
        for block in blocks(len(items), 8):
            self.append(np.asarray(items[block], dtype))
        return start

    def _stored(self, kind: ValueType, values: np.ndarray) -> np.ndarray:
        """Values as the bytes that the file holds, refused if they are not of this type."""
        if kind.is_array and values.shape[1:2] == (0,):
            return np.empty((len(values), 0), kind.dtype)
        if values.shape[1 + kind.is_array :] != kind.shape or values.ndim <= kind.is_array:
            raise InputError(f"a value of shape {values.shape[1:]} is not a {kind.name}")
        if kind.is_text:
            if not all(isinstance(text, str) for text in values.flat):
                raise InputError(f"a {kind.name} value must be text")
            as_token = kind.number == _TOKEN or (kind.number == _ASSET and not kind.is_array)
            numbers = [self.token_number(text) for text in values.flat]
            if not as_token:
                numbers = [self.strings.setdefault(number, len(self.strings)) for number in numbers]
            return np.array(numbers, kind.dtype).reshape(values.shape)
        if values.dtype.kind not in "fiub":
            raise InputError(f"a {kind.name} value must be made of numbers")
        stored = np.ascontiguousarray(values.take(WXYZ_TO_XYZW, axis=-1) if kind.is_quaternion else values, kind.dtype)
        if not kind.interpolates and not np.array_equal(stored, values):
            raise InputError(f"some values do not fit a {kind.name}")
        return stored

    def _token_list(self, tag: int, texts: Sequence[str], head: bytes = b"") -> int:
        key = (tag, tuple(texts))
        if key not in self._token_lists:
            numbers = [self.token_number(text) for text in texts]
            self._token_lists[key] = tag | self.append(head + struct.pack(f"<Q{len(numbers)}I", len(numbers), *numbers))
        return self._token_lists[key]
