"""Checks of the names and numbers that callers give a cell."""

from collections.abc import Container

import numpy as np

from simtake.core.checks import numbers
from simtake.core.errors import InputError


def check_name(name: str, kind: str, taken: Container[str] = ()) -> None:
    """Refuse a name that is empty or in use."""
    if not isinstance(name, str) or not name.strip("/"):
        raise InputError(f"The name of {kind} must be some text, not {name!r}.")
    if name in taken:
        raise InputError(f"The scene has {kind} called {name!r} already. Give this one another name.")


def check_whole(value: object, name: str, least: int) -> None:
    """Refuse all but a whole number from `least` up."""
    if not isinstance(value, int | np.integer) or value < least:
        raise InputError(f"{name} must be a whole number from {least} up, not {value!r}.")


def finite(value: object, name: str) -> float:
    """One number that is neither NaN nor infinite."""
    number = numbers(value, name)
    if number.ndim or not np.isfinite(number):
        raise InputError(f"{name} must be a finite number, not {value!r}.")
    return float(number)


def positive(value: object, name: str, *, or_zero: bool = False) -> float:
    """A finite number above zero."""
    if (
        not isinstance(value, int | float | np.integer | np.floating)
        or not 0 <= value < np.inf
        or not (value or or_zero)
    ):
        raise InputError(f"{name} must be a positive number{', or zero' * or_zero}, not {value!r}.")
    return float(value)


def sample_times(t: object) -> np.ndarray:
    """Seconds in an array of any shape. Infinity stands for an end."""
    times = numbers(t, "t").astype(np.float64)
    if np.isnan(times).any():
        raise InputError("t must be seconds, not NaN.")
    return times
