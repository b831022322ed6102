"""Errors and warnings. Each error is also the built-in type that a caller would expect to catch."""

import difflib
import sys
import traceback
import warnings
from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from itertools import islice, takewhile

_NOT_THE_USER = {"simtake", "contextlib", "functools", "collections", "pydantic"}
"""This package, and those through which it calls itself."""

collector: ContextVar[Callable[[str], None] | None] = ContextVar("warnings", default=None)
"""Takes the warnings of this thread while it is inside `diagnostics.collecting`."""


class SimtakeError(Exception):
    """Root of every error that simtake raises on purpose. Its text is written for the user."""


class InputError(SimtakeError, ValueError):
    """An argument, or the content of a file, is not usable."""


class MissingFileError(SimtakeError, FileNotFoundError):
    """A file that was asked for, or that another file names, does not exist."""


class OutputExistsError(SimtakeError, FileExistsError):
    """Writing would replace something, and the caller did not ask for that."""


class WriteError(SimtakeError, OSError):
    """The system refused a write: no permission, or no space."""


class StateError(SimtakeError, RuntimeError):
    """The call is not possible now, such as a capture after closing."""


class OutOfRangeError(SimtakeError, IndexError):
    """There is no episode or frame with that number."""


class UnknownNameError(SimtakeError, KeyError):
    """Nothing has that name."""

    def __str__(self) -> str:
        return str(self.args[0])  # KeyError would print the message as a quoted literal.


class SimtakeWarning(UserWarning):
    """Something could not be recorded or converted, and the rest went ahead."""


def warn(message: str) -> None:
    """Add to the innermost `diagnostics.collecting` block, or else issue a `SimtakeWarning` at the user's line."""
    if collect := collector.get():
        collect(message)
        return
    modules = (str(frame.f_globals.get("__name__")) for frame, _ in traceback.walk_stack(sys._getframe()))
    own = list(takewhile(lambda module: module.partition(".")[0] in _NOT_THE_USER, modules))
    warnings.warn(message, SimtakeWarning, stacklevel=len(own) + 1)


def count(number: int, noun: str, plural: str = "") -> str:
    """Such as "1 frame" or "1,200 frames"."""
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def listing(names: Iterable[object], most: int = 8) -> str:
    """Join names for a message, cutting a long list short."""
    remaining = iter(names)
    shown = ", ".join(str(name) for name in islice(remaining, most))
    hidden = sum(1 for _ in remaining)
    return f"{shown} and {hidden} more" if hidden else shown or "none"


def suggestion(name: str, known: Sequence[str]) -> str:
    """A sentence to follow "there is no such name": the nearest one, and what exists."""
    nearest = difflib.get_close_matches(name, known, n=1)
    return (f"Did you mean {nearest[0]!r}? " if nearest else "") + f"It has: {listing(known)}."
