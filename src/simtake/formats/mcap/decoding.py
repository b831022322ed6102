"""Protobuf and JSON messages as objects with attributes, and what Foxglove's schemas mean by them."""

import base64
import json
from collections.abc import Callable
from functools import cache
from types import SimpleNamespace
from typing import Any, TypeVar

import numpy as np
from google.protobuf.message import Error as ProtobufError  # type: ignore[import-untyped, unused-ignore]
from mcap.exceptions import McapError
from mcap.records import Channel
from mcap_protobuf.decoder import DecoderFactory

from simtake.core.errors import InputError, SimtakeError
from simtake.core.series import Series
from simtake.formats.logs.pictures import compressed_picture, picture_series, raw_picture
from simtake.formats.mcap.container import McapFile
from simtake.formats.mcap.messages import SECOND

T = TypeVar("T")
ENCODINGS = ("protobuf", "json")
PICTURES = ("foxglove.RawImage", "foxglove.CompressedImage")
_FAULTS = (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError, ProtobufError, McapError)


class _JsonObject(SimpleNamespace):
    """As in protobuf, a field that is left out counts as 0, or as empty."""

    def __getattr__(self, name: str) -> "_JsonObject":
        if name.startswith("__"):
            raise AttributeError(name)
        return _JsonObject()

    def __bool__(self) -> bool:
        return bool(vars(self))

    def HasField(self, name: str) -> bool:
        return vars(self).get(name) is not None


class Decoder:
    """Reads messages by number. One that does not fit its schema is an `InputError` that says where it is."""

    def __init__(self, file: McapFile) -> None:
        self.file, self._parser = file, cache(self._make_parser)
        self._protobuf = DecoderFactory()

    def channel(self, number: int) -> Channel:
        return self.file.channels[int(self.file.channel_ids[number])]

    def read(self, number: int, convert: Callable[[Any], T]) -> T:
        """`convert` of a message, whose fields are attributes."""
        return self.parsed(number, lambda data: convert(self._parser(int(self.file.channel_ids[number]))(data)))

    def read_plain(self, number: int, convert: Callable[[Any], T]) -> T:
        """`convert` of a message, as dictionaries and lists."""
        if self.channel(number).message_encoding == "json":
            return self.parsed(number, lambda data: convert(json.loads(data)))
        return self.read(number, lambda message: convert(_plain(message)))

    def parsed(self, number: int, parse: Callable[[bytes], T]) -> T:
        data = self.file.message(number)[1]
        try:
            return parse(data)
        except SimtakeError:
            raise
        except _FAULTS as error:
            channel = self.channel(number)
            row = self.file.numbers(channel).tolist().index(number)
            raise InputError(
                f"{self.file.given}: message {row} of {channel.topic} is not a valid "
                f"{self.file.schema_name(channel) or channel.message_encoding} message: {error}"
            ) from None

    def pictures(self, numbers: np.ndarray, times: np.ndarray, *, varies: bool) -> Series:
        """Some image messages as a lazy channel. `varies` if they are known to differ in size."""

        def picture(row: int) -> np.ndarray:
            is_raw = self.file.schema_name(self.channel(numbers[row])) == PICTURES[0]
            return self.read(numbers[row], _raw_picture if is_raw else _compressed_picture)

        return picture_series(times, picture, f"{self.file.given}: {self.channel(numbers[0]).topic}", varies=varies)

    def _make_parser(self, channel_id: int) -> Callable[[bytes], Any]:
        channel = self.file.channels[channel_id]
        if channel.message_encoding == "json":
            return lambda data: json.loads(data, object_hook=lambda fields: _JsonObject(**fields))
        if not (parser := self._protobuf.decoder_for("protobuf", self.file.schemas.get(channel.schema_id))):
            raise ValueError("it has no protobuf schema")
        return parser


def stamp_of(message: Any) -> int:
    """A message's own `timestamp` in nanoseconds, or 0 if that is not set."""
    time = getattr(message, "timestamp", None)
    seconds, nanos = (
        getattr(time, first, 0) or getattr(time, second, 0) or 0
        for first, second in (("seconds", "sec"), ("nanos", "nsec"))
    )
    return int(seconds) * SECOND + int(nanos)


def pose_of(point: Any, turn: Any) -> tuple[float, ...]:
    """A position and a `wxyz` quaternion. A rotation that is not set is none."""
    w, x, y, z = turn.w or 0.0, turn.x or 0.0, turn.y or 0.0, turn.z or 0.0
    return point.x or 0.0, point.y or 0.0, point.z or 0.0, w if w or x or y or z else 1.0, x, y, z


def _raw_picture(message: Any) -> np.ndarray:
    sizes = (int(each or 0) for each in (message.width, message.height, message.step))
    return raw_picture(_bytes(message.data), message.encoding or "", *sizes)


def _compressed_picture(message: Any) -> np.ndarray:
    return compressed_picture(_bytes(message.data), message.format or "")


def _bytes(data: Any) -> bytes:
    """JSON has them in base 64, or as a list."""
    return base64.b64decode(data) if isinstance(data, str) else data if isinstance(data, bytes) else bytes(list(data))


def _plain(value: Any) -> Any:
    """A protobuf value as JSON would have it, but with its zeros, and without bytes."""
    if isinstance(value, int | float | str | bytes):
        return None if isinstance(value, bytes) else value
    if hasattr(value, "DESCRIPTOR"):
        fields = (each.name for each in value.DESCRIPTOR.fields if not each.has_presence or value.HasField(each.name))
        return {name: _plain(getattr(value, name)) for name in fields}
    if hasattr(value, "items"):
        return {str(key): _plain(each) for key, each in value.items()}
    return [_plain(each) for each in value]
