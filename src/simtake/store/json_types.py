"""Pydantic types for the values in stored JSON, and `parse`, whose errors name the place and the cause."""

import reprlib
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Self, TypeVar

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    PlainValidator,
    PrivateAttr,
    TypeAdapter,
    ValidationError,
    model_validator,
)

from simtake.core.checks import is_storable
from simtake.core.errors import InputError

T = TypeVar("T")
_adapter: Callable[[Any], TypeAdapter[Any]] = cache(TypeAdapter)
_EXPECTED = {"list_type": "a list", "dict_type": "an object", "model_type": "an object", "dataclass_type": "an object"}


def must_be(words: str, fits: Callable[[Any], object], validator: Any = PlainValidator) -> Any:
    """An annotation that accepts, unconverted, a value that `fits`. `words` describe such a value in the error."""

    def check(value: Any) -> Any:
        if not fits(value):
            raise ValueError(f"must be {words}, not {reprlib.repr(value)}")
        return value

    return validator(check)


def list_of(length: int) -> Any:
    """An annotation for a tuple, which JSON stores as a list of that length."""
    words = f"a list of {length}"
    return must_be(words, lambda value: isinstance(value, list | tuple) and len(value) == length, BeforeValidator)


def checked_as(kind: Any) -> Any:
    """An annotation that checks a value as a `kind`, but keeps the value as it was stored."""
    return must_be("valid", lambda value: _adapter(kind).validate_python(value) is not None)


def is_text(value: Any) -> bool:
    return isinstance(value, str) and is_storable(value)


def is_count(value: Any) -> bool:
    return type(value) is int and 0 <= value < 2**63


def is_finite(value: Any) -> bool:
    return (type(value) is int or isinstance(value, float)) and abs(value) <= sys.float_info.max


Text = Annotated[str, must_be("text", is_text)]
Flag = Annotated[bool, must_be("true or false", lambda value: isinstance(value, bool))]
Count = Annotated[int, must_be("a whole number, 0 or more", is_count)]
Finite = Annotated[float, must_be("a finite number", is_finite)]
Positive = Annotated[float, must_be("a positive number", lambda value: is_finite(value) and value > 0)]
JsonObject = Annotated[dict[str, Any], must_be("an object", lambda value: isinstance(value, dict))]


class Document(BaseModel):
    """A JSON object with typed fields that is written back as it was given: the same keys, known or not, in order."""

    model_config = ConfigDict(frozen=True, defer_build=True)
    _given: dict[str, Any] = PrivateAttr()

    @model_validator(mode="wrap")
    @classmethod
    def _remember(cls, given: Any, validate: Callable[[Any], Any]) -> Any:
        document = validate(given)
        if isinstance(given, dict):
            document._given = given
        return document

    def as_dict(self) -> dict[str, Any]:
        """The keys and values to store."""
        return dict(self._given)

    def updated(self, stored: dict[str, Any] | None = None, /, **fields: Any) -> Self:
        """A copy with another document's `stored` keys, and then some fields, set. New keys come last."""
        return parse(type(self), self._given | (stored or {}) | fields, "facts")

    def without(self, *keys: str) -> Self:
        """A copy that lacks some keys."""
        return self.model_validate({key: value for key, value in self._given.items() if key not in keys})


def parse(kind: type[T], value: Any, place: str, file: Path | None = None) -> T:
    """`value`, which was read as JSON and is called `place`, as a `kind`.

    Raises:
        InputError: It names the first fault. With `file` that is a whole sentence, and otherwise a clause.
    """
    try:
        return _adapter(kind).validate_python(value)
    except ValidationError as error:
        fault = error.errors()[0]
    keys, context = [key for key in fault["loc"] if key != "[key]"], fault.get("ctx", {})
    if fault["type"] == "missing":
        cause = f"has no {keys.pop()!r}"
    elif expected := context.get("expected", _EXPECTED.get(fault["type"])):
        cause = f"must be {expected}, not {reprlib.repr(fault['input'])}"
    else:
        cause = str(context.get("error", f"is not valid ({fault['msg']})"))
    place += "".join(f"[{key}]" if isinstance(key, int) else f".{key}" for key in keys)
    raise InputError(f"Cannot read {file}: {place} {cause}." if file else f"{place} {cause}")
