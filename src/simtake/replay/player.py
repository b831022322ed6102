"""Stepping a model through what a take recorded."""

import copy
import heapq
import math
from collections.abc import Iterator
from itertools import count, groupby, repeat, takewhile
from operator import itemgetter
from typing import Any, NamedTuple

import mujoco
import numpy as np

from simtake.core.errors import InputError, StateError
from simtake.core.series import Series
from simtake.core.take import Take
from simtake.physics.elements import Elements
from simtake.physics.state import Snapshot
from simtake.replay.model_parameters import ModelEdits
from simtake.replay.recorded_model import RecordedModel
from simtake.replay.state_map import StateMap
from simtake.store.journal.index import DAMAGED


class Stride(NamedTuple):
    """The steps of one capture. `applied` is None if unchanged, and `checksums` if none were recorded."""

    steps: int
    ctrl: np.ndarray
    applied: np.ndarray | None
    checksums: tuple[int, ...] | None


class RecordedMoment(NamedTuple):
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


def moments(take: Take, like: Snapshot, what: str) -> Iterator[RecordedMoment]:
    """A take's moments in order, up to any damage. `like` gives the sizes of the values; `what` names the take."""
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
        yield RecordedMoment(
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


class EpisodePlayer:
    """One episode's simulation. It runs the recorded model, or a copy of `other` that is bound to it by name.

    Attributes:
        state: The simulation's state now, laid out as the recorded model's.
        reference: The recorded model, with the edits in force.
        model: The model that is stepped.
        unplaced: The edited fields that `other` has no place for.
        overruled: The edited fields in which `other` has values of its own, which the edits must not hide.
    """

    def __init__(self, recorded: RecordedModel, state_map: StateMap, other: mujoco.MjModel | None, what: str) -> None:
        self.state_map = state_map
        self.state = Snapshot(recorded.model)
        self.reference = recorded.model
        self.model = recorded.model if other is None else other
        self.data: mujoco.MjData = None
        self.unplaced: dict[str, None] = {}
        self.overruled: dict[str, None] = {}
        self._recorded, self._other, self._what = recorded, other, what

    def resume(self, moment: RecordedMoment) -> None:
        """Apply a moment's edits of the model and the state, and read both back."""
        if moment.edits is not None:
            self._edit(moment.edits)
        if not moment.checkpoints:
            return
        if self.data is None:  # Made after the edits: with sleeping, fixed bodies are placed only once.
            self.data = mujoco.MjData(self.model)
        self.state.state[:] = moment.checkpoints[-1]
        write_state(self.state_map, self.state, self.data, f"the state at {moment.time:g} s of {self._what}")

    def advance(self, stride: Stride) -> None:
        """Take a capture's steps; with another timestep, as many as come nearest to the same time."""
        self.state.ctrl[:] = stride.ctrl
        if stride.applied is not None:
            self.state.applied[:] = stride.applied
        recorded, own = self.reference.opt.timestep, self.model.opt.timestep
        if recorded == own:
            self._step(stride.steps)
        else:
            goal = self.state.time + stride.steps * recorded
            self.state.state[0] = self.data.time
            self._step(max(0, round((goal - self.data.time) / own)))
            self.state.state[0] = goal

    def _step(self, steps: int) -> None:
        self.state_map.write(self.state, self.data)
        try:
            mujoco.mj_step(self.model, self.data, steps)
        except mujoco.FatalError as error:
            raise InputError(f"MuJoCo stopped at {self.data.time:g} s of {self._what}: {error}") from None
        self.state_map.read(self.state, self.data)

    def _edit(self, edits: np.ndarray) -> None:
        self.reference = self._recorded.edited(edits)
        if self._other is None:
            self.model = self.reference
            return
        self.model = copy.copy(self._other)
        changes = ModelEdits(self._recorded.elements)
        changes.add(self.reference)
        carried = changes.carry(self.reference, Elements(self.model), keep_own=True)
        self.unplaced |= dict.fromkeys(carried.unplaced)
        self.overruled |= dict.fromkeys(carried.overruled)


def write_state(state_map: StateMap, state: Snapshot, data: mujoco.MjData, what: str) -> None:
    """Write a state into `data`, and read it back to check."""
    wanted = state.state.tobytes()
    state_map.write(state, data)
    state_map.read(state, data)
    if state.state.tobytes() != wanted:
        raise StateError(f"Could not restore {what}: MuJoCo's data reads back differently.")
