"""Takes that several threads may read, so that a long plot or export does not hold up playback."""

from collections.abc import Mapping
from dataclasses import replace
from threading import RLock
from typing import Any

from simtake.core.lazy import LazyArray, LazyList
from simtake.core.series import Series
from simtake.core.take import Take


def shared(take: Take, lock: RLock) -> Take:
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

    return replace(
        take,
        positions=guarded(take.positions),
        wxyzs=guarded(take.wxyzs),
        joints={name: guarded(values) for name, values in take.joints.items()},
        channels=all_guarded(take.channels),
        properties=all_guarded(take.properties),
        simulation=all_guarded(take.simulation),
    )
