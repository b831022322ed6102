"""Holding tens of thousands of takes. One that is open keeps its file's objects and caches, which add up."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import numpy as np

from simtake.core.lazy import LazyArray
from simtake.core.take import Take

MOST_OPEN = 16
"""How many takes of one shelf are open at a time."""

_NOTHING: Mapping[str, Any] = {}
_Opener = Callable[[int], Take]


def shelved(takes: Sequence[Take]) -> list[Take]:
    """The takes of a lazy sequence. Each keeps its times and facts, and is opened again for its values."""
    if isinstance(takes, list | tuple) or len(takes) <= MOST_OPEN:
        return list(takes)
    opened, shared = lru_cache(maxsize=MOST_OPEN)(takes.__getitem__), lru_cache(maxsize=MOST_OPEN)(lambda each: each)
    return [_closed(take, opened, place, shared) for place, take in enumerate(takes)]


def _closed(take: Take, opened: _Opener, place: int, shared: Callable[[Any], Any]) -> Take:
    """`shared` gives one object for equal tuples."""
    changes: dict[str, Any] = {"paths": shared(take.paths), "joint_prims": take.joint_prims or _NOTHING}
    for name in ("positions", "wxyzs"):
        array = getattr(take, name)
        changes[name] = LazyArray(array.shape, array.dtype, partial(_rows, opened, place, name))
    for name in ("joints", "channels", "properties", "simulation"):
        names = tuple(getattr(take, name))
        changes[name] = _Named(shared(names), opened, place, name) if names else _NOTHING
    return replace(take, **changes)


def _rows(opened: _Opener, place: int, name: str, start: int, stop: int) -> np.ndarray:
    return getattr(opened(place), name)[start:stop]


class _Named(Mapping[str, Any]):
    """The joints or series of a closed take."""

    __slots__ = ("_field", "_names", "_opened", "_place")

    def __init__(self, names: Sequence[str], opened: _Opener, place: int, field: str) -> None:
        self._names, self._opened, self._place, self._field = names, opened, place, field

    def __getitem__(self, name: str) -> Any:
        if name not in self._names:
            raise KeyError(name)
        return getattr(self._opened(self._place), self._field)[name]

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)
