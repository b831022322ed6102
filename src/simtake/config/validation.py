"""A user's settings, checked against a model of what they may hold, with the faults put into words."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, field_validator, model_validator
from pydantic_core import ErrorDetails, PydanticCustomError

from simtake.core.errors import InputError, suggestion

MOST_FAULTS = 8
"""How many one message lists."""

Word = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
"""Marks a choice that may be typed in any letter case."""

ModelT = TypeVar("ModelT", bound=BaseModel)


class Settings(BaseModel):
    """A block of a user's settings. It refuses unknown keys, numbers that are not finite, and booleans as numbers."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, data: Any) -> Any:
        if isinstance(data, Mapping) and cls.model_config.get("extra") == "forbid":
            known = [key for name, field in cls.model_fields.items() for key in _spellings(name, field)]
            if faults := [unknown_key(key, known) for key in data if key not in known]:
                raise PydanticCustomError("unknown_key", "{text}", {"text": " ".join(faults[:MOST_FAULTS])})
        return data

    @field_validator("*", mode="wrap")
    @classmethod
    def _refuse_booleans_as_numbers(cls, given: Any, validate: Callable[[Any], Any]) -> Any:
        value = validate(given)
        if _counted_a_boolean(given, value):
            raise ValueError("it must be a number, not true or false")
        return value


def unknown_key(key: object, known: Iterable[str]) -> str:
    """Sentences that say that a key does not exist, and which is the nearest."""
    return f"there is no key {key!r}. {suggestion(str(key), list(known))}"


def _spellings(name: str, field: Any) -> list[str]:
    aliases = getattr(field.validation_alias, "choices", [field.validation_alias])
    return list(dict.fromkeys([*(alias for alias in aliases if isinstance(alias, str)), name]))


def _counted_a_boolean(given: Any, value: Any) -> bool:
    if isinstance(given, list | tuple) and isinstance(value, list | tuple):
        return any(map(_counted_a_boolean, given, value))
    if isinstance(given, Mapping) and isinstance(value, Mapping):
        return any(map(_counted_a_boolean, given.values(), value.values()))
    return isinstance(given, bool) and type(value) in (int, float)


def validated(model: type[ModelT], data: Any, where: str) -> ModelT:
    """`data` as a `model`, or one error that lists its faults. `where` names the file and the place in it."""
    try:
        return model.model_validate(data)
    except ValidationError as error:
        faults = list(dict.fromkeys(_described(fault, data) for fault in error.errors()))
        raise InputError("\n".join(f"{where}: {fault}" for fault in faults[:MOST_FAULTS])) from None


def _described(fault: ErrorDetails, data: Any) -> str:
    path = _key_path(fault["loc"], data)
    given, text = fault["input"], fault["msg"].removeprefix("Value error, ").removeprefix("Assertion failed, ")
    if fault["type"] == "missing":
        last = fault["loc"][-1]
        text = "it has too few values" if isinstance(last, int) else f"the key {last!r} is missing"
    elif fault["type"] in ("model_type", "dict_type", "model_attributes_type"):
        text = f"it must hold `key: value` pairs, not {given!r:.60}"
    elif text.startswith("Input should"):
        text = f"it must{text.removeprefix('Input should').replace('tuple', 'list')}, not {given!r:.60}"
    elif fault["type"] == "too_long":
        text = f"it has {fault['ctx']['actual_length']} values, and takes {fault['ctx']['max_length']} at most"
    return (f"{path}: " if path else "") + (text if text.endswith((".", "?")) else f"{text}.")


def _key_path(location: tuple[int | str, ...], data: Any) -> str:
    """As the user wrote it, without the names that pydantic gives to the members of a union."""
    path = ""
    for part in location:
        if isinstance(data, Mapping) and part in data:
            path, data = f"{path}.{part}", data[part]
        elif isinstance(data, list | tuple) and isinstance(part, int) and part < len(data):
            path, data = f"{path}[{part}]", data[part]
    return path.removeprefix(".")
