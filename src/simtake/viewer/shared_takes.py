"""Takes that several threads may read, so that a long plot or export does not hold up playback."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

from simtake.core.lazy import LazyArray, LazyList
from simtake.core.series import Series
from simtake.core.take import Recording, Summary, Take

Lock = AbstractContextManager[Any]


def shared_takes(takes: Sequence[Take], lock: Lock) -> Sequence[Take]:
    """Each take as `shared` gives it. A recording stays a recording."""
    return _SharedRecording(takes, lock) if isinstance(takes, Recording) else [shared(take, lock) for take in takes]


class _SharedRecording(Recording):
    def __init__(self, recording: Recording, lock: Lock) -> None:
        def take(place: int) -> Take:
            with lock:
                return shared(recording[place], lock)

        takes = LazyList(len(recording), take)
        super().__init__(
            recording.path, recording.format, takes, metadata=recording.metadata, warnings=recording.warnings
        )
        self._recording, self._lock = recording, lock

    def summaries(self) -> list[Summary]:
        with self._lock:
            return self._recording.summaries()


def shared(take: Take, lock: Lock) -> Take:
    """The take, holding `lock` for each read from its file and no longer."""

    def guarded(values: Any) -> Any:
        def read(key: int | slice) -> Any:
            with lock:
                return values[key]

        if isinstance(values, LazyArray):
            return LazyArray(values.shape, values.dtype, lambda start, stop: read(slice(start, stop)))
        return LazyList(len(values), read) if isinstance(values, LazyList) else values

    def all_guarded(named: Mapping[str, Series]) -> dict[str, Series]:
        return {name: replace(series, values=guarded(series.values)) for name, series in named.items()}

    with lock:  # Joined episodes read their channels when they are first asked for.
        return replace(
            take,
            positions=guarded(take.positions),
            wxyzs=guarded(take.wxyzs),
            joints={name: guarded(values) for name, values in take.joints.items()},
            channels=all_guarded(take.channels),
            properties=all_guarded(take.properties),
            simulation=all_guarded(take.simulation),
        )
