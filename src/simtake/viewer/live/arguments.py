"""Checking what the page sends against the signature of what it calls."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, Literal, get_args, get_origin

from simtake.core.errors import InputError, suggestion

Commands = Mapping[str, Callable[..., Any]]
_LARGEST = 1e15


def checked_arguments(function: Callable[..., Any], arguments: Any) -> dict[str, Any]:
    """JSON values by name, refused unless they suit the annotations of a function or a dataclass."""
    signature = inspect.signature(function)
    try:
        signature.bind(**arguments)
    except TypeError as error:
        raise InputError(f"The command's arguments are wrong: {error}.") from None
    for name, value in arguments.items():
        if not _suits(value, signature.parameters[name].annotation):
            raise InputError(f"{name} cannot be {value!a}.")
    return dict(arguments)


def checked_call(commands: Commands, name: str, arguments: Any) -> Callable[[], Any]:
    """One of some commands, ready to run."""
    if name not in commands:
        raise InputError(f"There is no command {name!a}. {suggestion(name, list(commands))}")
    checked = checked_arguments(commands[name], arguments)
    return lambda: commands[name](**checked)


def _suits(value: Any, kind: Any) -> bool:
    if get_origin(kind) is Literal:
        return value in get_args(kind)
    if kind in (int, float):
        return type(value) in (int, kind) and abs(value) < _LARGEST
    return isinstance(value, kind) and (kind is not str or not value or value.isprintable())
