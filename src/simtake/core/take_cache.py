"""An LRU cache of open takes, so that a recording with tens of thousands of episodes uses bounded memory."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, lru_cache, partial
from typing import Any

import numpy as np

from simtake.core.lazy import LazyArray, LazyList
from simtake.core.take import Recording, Summary, Take

MOST_OPEN = 32
"""How many takes of one cache are open at a time. Each keeps its file's objects and buffers, which add up."""

TakeInfo = Take | Summary
"""Either type has a take's number, times, outcome, environment and warnings."""

_NOTHING: Mapping[str, Any] = {}
_Opener = Callable[[int], Take]


class TakeCache(LazyList[Take]):
    """Takes that keep only their times and metadata in memory, and reopen their episode to read values."""

    def __init__(self, read: _Opener, places: Sequence[int], summaries: Sequence[Summary] | None) -> None:
        super().__init__(len(places), lambda index: read(places[index]))
        self.summaries = summaries


def cached_takes(takes: Sequence[Take]) -> Sequence[Take]:
    """Wrap a lazy sequence of takes so that it can be iterated repeatedly, and held whole, in bounded memory."""
    if isinstance(takes, TakeCache):
        return takes
    if isinstance(takes, list | tuple) or len(takes) <= MOST_OPEN:
        return list(takes)
    opened, intern = lru_cache(MOST_OPEN)(takes.__getitem__), lru_cache(MOST_OPEN)(lambda each: each)
    summaries = list(takes.summaries()) if isinstance(takes, Recording) else None
    return TakeCache(cache(lambda place: _detach(opened(place), opened, place, intern)), range(len(takes)), summaries)


def infos_of(takes: Sequence[Take]) -> Sequence[TakeInfo]:
    """The recording's stored summaries where the cache has them, so that no take is opened; else the takes."""
    return (isinstance(takes, TakeCache) and takes.summaries) or takes


def frame_count(info: TakeInfo) -> int:
    return len(info.stored_times) if isinstance(info, Take) else info.frames


def select_takes(takes: Sequence[Take], wanted: Callable[[TakeInfo], object]) -> Sequence[Take]:
    """The takes whose summaries pass a test. Cached takes are not opened for it."""
    if not isinstance(takes, TakeCache) or not (summaries := takes.summaries):
        return list(filter(wanted, takes))
    places = [place for place, each in enumerate(summaries) if wanted(each)]
    return TakeCache(takes.__getitem__, places, [summaries[place] for place in places])


def _detach(take: Take, opened: _Opener, place: int, intern: Callable[[Any], Any]) -> Take:
    """A copy that reads its values through `opened`. `intern` deduplicates equal tuples of names across takes."""
    changes: dict[str, Any] = {"paths": intern(take.paths), "joint_prims": take.joint_prims or _NOTHING}
    for name in ("positions", "wxyzs"):
        array = getattr(take, name)
        changes[name] = LazyArray(array.shape, array.dtype, partial(_rows, opened, place, name))
    for name in ("joints", "channels", "properties", "simulation"):
        names = tuple(getattr(take, name))
        changes[name] = _ReopeningMap(intern(names), opened, place, name) if names else _NOTHING
    return replace(take, **changes)


def _rows(opened: _Opener, place: int, name: str, start: int, stop: int) -> np.ndarray:
    return getattr(opened(place), name)[start:stop]


class _ReopeningMap(Mapping[str, Any]):
    """The joints or series of a detached take, by name."""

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

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)
