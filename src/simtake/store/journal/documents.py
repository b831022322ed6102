"""The records of a journal that hold JSON, as they are read. Keys that are not named here are ignored."""

import json
import math
import re
from dataclasses import dataclass, field
from typing import Annotated, Any

import numpy as np
from pydantic import AfterValidator

from simtake.core.series import Interpolation
from simtake.store.journal.records import JSON_DTYPE, Kind
from simtake.store.json_types import (
    Count,
    Finite,
    Flag,
    JsonObject,
    Text,
    is_count,
    is_finite,
    is_text,
    list_of,
    must_be,
    parse,
)
from simtake.store.schema import Attributes, Header, MemberName, SeriesKind

_MOST_AXES = 30  # NumPy 1 and HDF5 take 32, with the frames and the rows.
_NUMERIC_CODE = re.compile(r"[<>|](b1|[iu][1248]|f[248])")
_VALUE_CODE = re.compile(rf"{_NUMERIC_CODE.pattern}|[<>]f1[26]|\|S[1-9]\d{{0,8}}")


def _is_time(time: Any) -> bool:
    return is_finite(time) or (isinstance(time, float) and math.isnan(time))


def _is_value_code(code: Any) -> bool:
    return is_text(code) and bool(_VALUE_CODE.fullmatch(code))


def _is_shape(shape: Any) -> bool:
    is_list = isinstance(shape, list) and len(shape) <= _MOST_AXES and all(map(is_count, shape))
    return is_list and math.prod(filter(None, shape)) < 2**31


_Name = Annotated[str, must_be("a name", lambda name: is_text(name) and name)]
_Time = Annotated[float, must_be("a number of seconds", _is_time)]
_Shape = Annotated[
    tuple[int, ...], must_be("the shape of an array", _is_shape), AfterValidator(lambda shape: (*shape,))
]
_Word = Annotated[int, must_be("a 64-bit word", lambda word: type(word) is int and 0 <= word < 2**64)]
_NumericCode = Annotated[str, must_be("a type of number", lambda code: is_text(code) and _NUMERIC_CODE.fullmatch(code))]


@dataclass(frozen=True)
class _Channel:
    shape: _Shape
    dtype: Annotated[str, must_be("a type of number, or of bytes such as 'S32'", _is_value_code)]
    attrs: Attributes


@dataclass(frozen=True)
class SessionRecord:
    header: Header
    channels: dict[MemberName, dict[MemberName, _Channel]]
    envs: list[Count] | None
    origins: list[Annotated[tuple[Finite, Finite, Finite], list_of(3)]] | None = None


@dataclass(frozen=True)
class SchemaRecord:
    """Describes samples of a series. Equal descriptions may be stored under several numbers."""

    number: Count = field(compare=False)
    kind: SeriesKind
    name: _Name
    dtype: Annotated[str, must_be("a type of number", lambda code: code == JSON_DTYPE or _is_value_code(code))]
    shape: _Shape
    interpolation: Interpolation
    usd_type: Text | None
    row: Count | None = None
    """The one row that its samples have a value for, if not all."""

    def rows(self, total: int) -> int:
        """How many values a sample has, in a journal of `total` rows."""
        return total if self.row is None else 1


@dataclass(frozen=True, slots=True)
class EventRecord:
    time: _Time
    name: Any
    data: Any
    rows: list[Count] | None


@dataclass(frozen=True, slots=True)
class BeginRecord:
    """In a journal of steps, `channels` are the name, type and shape of a step's arrays, and `edits` the model's."""

    rows: list[Count]
    time: _Time
    at: Text | None
    metadata: JsonObject
    channels: list[Annotated[tuple[_Name, _NumericCode, _Shape], list_of(3)]] | None = None
    edits: list[Annotated[tuple[_Word, _Word], list_of(2)]] | None = None

    @property
    def channel_bytes(self) -> int:
        """The size of a step's arrays."""
        return sum(np.dtype(code).itemsize * math.prod(shape) for _, code, shape in self.channels or ())


@dataclass(frozen=True, slots=True)
class EndRecord:
    rows: list[Count]
    success: list[Flag | None]
    discard: Any
    at: Text | None = None
    began: list[Text | None] | None = None
    metadata: JsonObject = field(default_factory=dict)


_RECORDS = {
    Kind.SESSION: SessionRecord,
    Kind.SCHEMA: SchemaRecord,
    Kind.EVENT: EventRecord,
    Kind.BEGIN: BeginRecord,
    Kind.END: EndRecord,
}


def parse_record(kind: int, payload: bytes) -> Any:
    """The payload of a record of JSON, as the class for its kind."""
    return parse(_RECORDS[Kind(kind)], json.loads(payload), Kind(kind).name.lower())
