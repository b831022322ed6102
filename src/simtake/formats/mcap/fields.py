"""Any values as JSON messages, with a schema of the kind that Foxglove plots from.

Its parser takes one type for a field, and no arrays of arrays. JSON has no NaN. So arrays are flat, a field that is not
finite is absent, and such an item is null: `prefixItems` allows that, while the parser goes by `items`.
"""

import json
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from simtake.formats.mcap.messages import Schema

_DRAFT = "https://json-schema.org/draft/2020-12/schema"


class Fields:
    """Learns the fields of a topic from its values, and then encodes them. A field whose type varies is JSON text."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._types: dict[str, str] = {}
        self._lengths: dict[str, int] = {}
        self._schema: Schema | None = None

    @property
    def longest(self) -> int:
        """The length of the longest array."""
        return max(self._lengths.values(), default=0)

    def observe(self, value: Any) -> None:
        """Make room for a value: a mapping's items are fields, and anything else is the field `value`."""
        self._schema = None
        for name, each in _items(value).items():
            kind, plain = _typed(each)
            self._types[name] = kind if self._types.get(name, kind) == kind else "json"
            if kind == "array":
                self._lengths[name] = max(self._lengths.get(name, 1), len(plain))

    def schema(self) -> Schema:
        if self._schema is None:
            properties = {name: self._property(name, kind) for name, kind in self._types.items()}
            text = json.dumps({"$schema": _DRAFT, "title": self._name, "type": "object", "properties": properties})
            self._schema = Schema(self._name, "jsonschema", text.encode())
        return self._schema

    def encoded(self, value: Any) -> bytes:
        message: dict[str, Any] = {}
        for name, each in _items(value).items():
            kind, plain = _typed(each)
            if self._types[name] == "json":
                message[name] = json.dumps(each, ensure_ascii=False, default=lambda part: np.asarray(part).tolist())
            elif kind == "array":
                message[name] = [number if math.isfinite(number) else None for number in plain.tolist()]
            elif kind != "number" or math.isfinite(plain):
                message[name] = plain
        return json.dumps(message, separators=(",", ":"), allow_nan=False).encode()

    def _property(self, name: str, kind: str) -> dict[str, Any]:
        if kind != "array":
            return {"type": "string" if kind == "json" else kind}
        gaps = [{"type": ["number", "null"]}] * self._lengths[name]
        return {"type": "array", "items": {"type": "number"}, "prefixItems": gaps}


def _items(value: Any) -> dict[str, Any]:
    items = value if isinstance(value, Mapping) else {"value": value}
    return {str(name): each for name, each in items.items() if each is not None}


def _typed(value: Any) -> tuple[str, Any]:
    """A value's JSON type, and the value as one of Python's own or a flat array."""
    if isinstance(value, str):
        return "string", value
    if type(value) is float:
        return "number", value
    try:
        array = np.asarray(value)
    except ValueError:
        return "json", value
    if array.dtype.kind not in "biuf":
        return "json", value
    if array.ndim:
        return "array", (array.astype(np.uint8) if array.dtype == bool else array).ravel()
    return "boolean" if array.dtype == bool else "number", array.item()
