"""A take's `simulation` series, merged into the order in which things happened."""

import heapq
import math
from collections.abc import Iterator
from itertools import count, groupby, repeat, takewhile
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from simtake.core.errors import InputError
from simtake.core.series import Series
from simtake.core.take import Take
from simtake.formats.journal.spans import DAMAGED
from simtake.physics.state import Snapshot


class Stride(NamedTuple):
    """The steps of one capture. `applied` is None if unchanged, and `checksums` if none were recorded."""

    steps: int
    ctrl: np.ndarray
    applied: np.ndarray | None
    checksums: tuple[int, ...] | None


class Moment(NamedTuple):
    """All that was recorded at one time.

    Attributes:
        frames: The number and state of each frame. There are several where a body jumped.
        checkpoints: States that were set by hand. The run went on from the last.
        edits: The model's edits from here on, if they changed.
        stride: The steps that began here, if any did.
    """

    time: float
    frames: list[tuple[int, np.ndarray]]
    checkpoints: list[np.ndarray]
    edits: np.ndarray | None
    stride: Stride | None


def has_start(take: Take) -> bool:
    """Whether the take begins with a checkpoint, as each stored episode does."""
    checkpoints = take.simulation.get("checkpoint")
    return checkpoints is not None and len(checkpoints) > 0 and checkpoints.times[0] == 0


def intact_until(take: Take) -> float:
    """The time of the last frame before damage took some of the take's records, or infinity if it took none."""
    return min((each.time for each in take.events if each.name == DAMAGED and not take.complete), default=math.inf)


def total_steps(take: Take) -> int:
    """How many steps the take holds the inputs of."""
    return int(np.sum(take.simulation["steps"].values)) if "steps" in take.simulation else 0


def moments(take: Take, like: Snapshot, what: str) -> Iterator[Moment]:
    """Up to any damage, a block at a time. `like` gives the sizes that the values must have; `what` names the take."""
    shapes = {
        "state": like.state.shape,
        "checkpoint": like.state.shape,
        "ctrl": like.ctrl.shape,
        "applied": like.applied.shape,
        "steps": (),
        "checksums": (2,),
    }
    streams = [
        _samples(name, take.simulation[name], shapes.get(name), what)
        for name in (*shapes, "model_edits")
        if name in take.simulation
    ]
    frames, until = count(), intact_until(take)
    intact = takewhile(lambda sample: sample[0] <= until, heapq.merge(*streams, key=itemgetter(0)))
    for time, samples in groupby(intact, itemgetter(0)):
        found: dict[str, list[Any]] = {}
        for _, name, value in samples:
            found.setdefault(name, []).append(value)
        yield Moment(
            float(time),
            [(next(frames), state) for state in found.get("state", ())],
            found.get("checkpoint", []),
            np.asarray(found["model_edits"][-1]) if "model_edits" in found else None,
            _stride(found, time, what) if "steps" in found and time < until else None,
        )


def _samples(name: str, series: Series, shape: tuple[int, ...] | None, what: str) -> Iterator[tuple[float, str, Any]]:
    if shape is not None and len(series) and getattr(series.values, "shape", ())[1:] != shape:
        raise InputError(f"In {what}, the series {name!r} does not hold values of shape {shape}, as its model needs.")
    return zip(series.times, repeat(name), series.values)


def _stride(found: dict[str, list[Any]], time: float, what: str) -> Stride:
    if "ctrl" not in found:
        raise InputError(f"In {what}, the steps at {time:g} s have no controls.")
    if not (steps := found["steps"][-1]) >= 1:
        raise InputError(f"In {what}, the number of steps at {time:g} s is {steps}.")
    checksums = tuple(found["checksums"][-1].tolist()) if "checksums" in found else None
    return Stride(int(steps), found["ctrl"][-1], found.get("applied", [None])[-1], checksums)
