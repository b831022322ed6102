"""A cell's errors, the checks of the names and numbers that callers give it, and finding things by name."""

from collections.abc import Container, Mapping, Sequence
from typing import TypeVar

import numpy as np

from simtake.core.checks import numbers
from simtake.core.errors import InputError, UnknownNameError, listing, suggestion

# The errors of a cell. Each is a `ValueError`, which is what botrail raises.


class NotInCellError(UnknownNameError, InputError):
    """There is no robot, link, joint, obstacle, frame or motion of that name."""


class PlanningError(InputError):
    """A goal is out of reach, out of limits or in collision, or no way to it was found."""


T = TypeVar("T")


def check_name(name: str, kind: str, taken: Container[str] = ()) -> None:
    """Refuse a name that is empty or in use."""
    if not isinstance(name, str) or not name.strip("/"):
        raise InputError(f"The name of {kind} must be some text, not {name!r}.")
    if name in taken:
        raise InputError(f"The scene has {kind} called {name!r} already. Give this one another name.")


def finite(value: object, name: str) -> float:
    """One number that is neither NaN nor infinite."""
    number = numbers(value, name)
    if number.ndim or not np.isfinite(number):
        raise InputError(f"{name} must be a finite number, not {value!r}.")
    return float(number)


def positive(value: object, name: str, *, or_zero: bool = False) -> float:
    """A finite number above zero."""
    if not (isinstance(value, int | float | np.integer | np.floating) and 0 <= value < np.inf and (value or or_zero)):
        raise InputError(f"{name} must be a positive number{', or zero' if or_zero else ''}, not {value!r}.")
    return float(value)


def sample_times(t: object) -> np.ndarray:
    """Seconds in an array of any shape. Infinity stands for an end."""
    times = numbers(t, "t").astype(np.float64)
    if np.isnan(times).any():
        raise InputError("t must be seconds, not NaN.")
    return times


def look_up(things: Mapping[str, T], name: str, kind: str, *, owner: str = "scene") -> T:
    """The frame, obstacle, robot, motion or signal of that name, or an error that suggests a similar name."""
    if not isinstance(name, str) or name not in things:
        raise NotInCellError(f"The {owner} has no {kind} {name!r}. {suggestion(str(name), list(things))}")
    return things[name]


def index_of(name: str, known: Sequence[str], kind: str, robot: str) -> int:
    """The index of a link or joint among the `known` names of a robot.

    A prim path also answers to its ending. A plain name also answers to the path that Isaac's assets would give it,
    `/<robot>/<robot>_<name>` with any underscores, so that a script runs with either description of its robot.
    """
    if name in known:
        return known.index(name)
    found = [index for index, each in enumerate(known) if each.endswith(f"/{name}")]
    if not found and str(name).startswith(f"/{robot}/"):
        wanted = _bare(name, robot)
        found = [index for index, each in enumerate(known) if "/" not in each and _bare(each, robot) == wanted]
    if len(found) > 1:
        raise NotInCellError(f"{name!r} fits several {kind}s of {robot!r}: {listing(known[each] for each in found)}.")
    if not found:
        raise NotInCellError(f"Robot {robot!r} has no {kind} {name!r}. {suggestion(str(name), known)}")
    return found[0]


def _bare(name: str, robot: str) -> str:
    return name.rpartition("/")[2].removeprefix(f"{robot}_").replace("_", "")
