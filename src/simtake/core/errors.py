"""Errors and warnings. Each error is also the built-in type that a caller would expect to catch."""

import difflib
from collections.abc import Iterable, Sequence
from itertools import islice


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
