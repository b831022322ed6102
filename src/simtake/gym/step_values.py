"""Reading what a Gymnasium step returns: the arrays of a space, the values of an `info`, and success."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, Literal, NamedTuple

import numpy as np
from gymnasium import spaces

from simtake.capture.device_arrays import to_host
from simtake.core.diagnostics import warn
from simtake.core.errors import InputError, StateError

_NUMERIC = (spaces.Box, spaces.Discrete, spaces.MultiBinary, spaces.MultiDiscrete)
Info = Mapping[str, Any]
Success = str | Callable[[Info], Any]
SuccessAt = Literal["any", "last"]


class Leaf(NamedTuple):
    """One array of a space, and the keys that lead to it."""

    name: str
    keys: tuple[Any, ...]
    space: Any

    def pick(self, value: Any) -> np.ndarray:
        for key in self.keys:
            value = value[key]
        return value if isinstance(value, np.ndarray) else to_host(value, self.name)


def leaves(space: spaces.Space[Any], name: str, keys: tuple[Any, ...] = ()) -> Iterator[Leaf]:
    """Named `name`, or for dictionaries and tuples `name/<key>`."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, part in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            yield from leaves(part, f"{name}/{key}", (*keys, key))
    elif isinstance(space, _NUMERIC):
        yield Leaf(name, keys, space)
    else:
        warn(f"{name} is not recorded: its space, {type(space).__name__}, is not an array of numbers.")


class _RowInfo(Mapping[str, Any]):
    """One environment's part of a vector's `info`, which has a mask `_<key>` beside each key."""

    def __init__(self, info: Info, row: int) -> None:
        self._info, self._row = info, row

    def __contains__(self, key: object) -> bool:
        return key in self._info and ((mask := self._info.get(f"_{key}")) is None or bool(mask[self._row]))

    def __getitem__(self, key: str) -> Any:
        if key not in self:
            raise KeyError(key)
        value = self._info[key]
        return _RowInfo(value, self._row) if isinstance(value, Mapping) else value[self._row]

    def __iter__(self) -> Iterator[str]:
        masks = {f"_{key}" for key in self._info}
        return (key for key in self._info if key not in masks and key in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)


def info_of(info: Any, row: int | None) -> Info:
    """The `info` of one environment of a vector, or with `row` None that of a single one."""
    if row is None:
        return info
    return _RowInfo(info, row) if isinstance(info, Mapping) else info[row]


def before_reset(info: Info) -> tuple[Any, Info]:
    """The observation and info of a step that was followed at once by a reset."""
    for key in ("final_obs", "final_observation"):
        if (observation := info.get(key)) is not None:
            return observation, info.get("final_info") or {}
    raise StateError(
        "A wrapper reset the environment in the step that ended its episode, and left no info['final_obs']. "
        "Put RecordEpisodes inside that wrapper."
    )


def flattened(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """The value as `name`, or a dictionary's as `name/<key>`. None is no value."""
    if isinstance(value, Mapping):
        for key, part in value.items():
            yield from flattened(f"{name}/{key}", part)
    elif value is not None:
        yield name, value


class SuccessRule:
    """How the steps of an episode decide its success. The arguments are `success` and `success_at` of the wrapper.

    Attributes:
        was_met: Whether any step has had a value.
    """

    def __init__(self, source: Success | None, at: SuccessAt | None) -> None:
        if not (source is None or isinstance(source, str) or callable(source)):
            raise InputError(f"success must be a key of `info`, or a function of `info`, not {source!r}.")
        if at not in (None, "any", "last"):
            raise InputError(f"success_at is 'any' or 'last', not {at!r}.")
        self.source, self._at, self.was_met = source, at, False

    def after(self, so_far: bool | None, info: Info) -> bool | None:
        """The episode's success after a step that gave `info`. A step that does not say changes nothing."""
        source = self.source or ("is_success" if "is_success" in info else "success")
        if (value := source(info) if callable(source) else info.get(source)) is None:
            return so_far
        self.was_met = True
        is_lasting = self._at == "any" if self._at else source == "success"
        return (is_lasting and so_far) or bool(value if isinstance(value, float | int | np.generic) else np.all(value))
