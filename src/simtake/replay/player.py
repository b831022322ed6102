"""Stepping a model through what a take recorded."""

import copy
import heapq
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from itertools import count, cycle, groupby, repeat, takewhile
from operator import itemgetter
from typing import Any, NamedTuple

import mujoco
import numpy as np

from simtake.core.errors import InputError, StateError
from simtake.core.series import Series
from simtake.core.take import Take
from simtake.physics.callbacks import after_control
from simtake.physics.elements import Elements
from simtake.physics.model_edits import Edits, ModelEditor, fields
from simtake.physics.state import Snapshot
from simtake.replay.model_parameters import ModelEdits, copy_fields
from simtake.replay.recorded_model import RecordedModel
from simtake.replay.state_map import StateMap
from simtake.store.journal.index import DAMAGED

_OCCASIONAL = ("applied", "warm_start", "prepared", "prepared_edits")
_NOTHING = nullcontext()


class Stride(NamedTuple):
    """The steps of one call. Each of the rest is None or empty unless the take has a sample of its series there.

    Attributes:
        is_split: The call was `mj_step2`.
        prepared: The state that `mj_step1` had seen, if it was another.
        prepared_edits: What turns the model into the one that `mj_step1` had seen.
        stages: The inputs that a control callback set, each time that it was called.
    """

    steps: int
    ctrl: np.ndarray
    applied: np.ndarray | None
    warm_start: np.ndarray | None
    checksums: tuple[int, ...] | None
    is_split: bool
    prepared: np.ndarray | None
    prepared_edits: Edits | None
    stages: Sequence[np.ndarray]


class RecordedMoment(NamedTuple):
    """All that was recorded at one time.

    Attributes:
        frames: The number and state of each frame. There are several where a body jumped.
        result: The state that the last steps led to, if it was then set by hand.
        checkpoints: States that were set by hand. The run went on from the last.
        edits: Those of the model, in the order that they were made.
        stride: The steps that began here, if any did.
    """

    time: float
    frames: list[tuple[int, np.ndarray]]
    result: np.ndarray | None
    checkpoints: list[np.ndarray]
    edits: list[Edits]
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


def moments(take: Take, recorded: RecordedModel, what: str) -> Iterator[RecordedMoment]:
    """A take's moments in order, up to any damage. `what` names the take."""
    like = Snapshot(recorded.model)
    shapes = dict.fromkeys(("state", "result", "checkpoint", "prepared"), like.state.shape) | {
        "ctrl": like.ctrl.shape,
        "applied": like.applied.shape,
        "warm_start": like.warm_start.shape,
        "stages": like.inputs.shape,
        "steps": (),
        "split": (),
        "checksums": (2,),
    }
    series = {name: take.simulation.get(name) for name in (*shapes, "prepared_edits")}
    series["edits"] = recorded.edits_of(take)
    streams = [_samples(name, each, shapes.get(name), what) for name, each in series.items() if each]
    frames, until = count(), intact_until(take)
    intact = takewhile(lambda sample: sample[0] <= until, heapq.merge(*streams, key=itemgetter(0)))
    for time, samples in groupby(intact, itemgetter(0)):
        found: dict[str, list[Any]] = {}
        for _, name, value in samples:
            found.setdefault(name, []).append(value)
        yield RecordedMoment(
            float(time),
            [(next(frames), state) for state in found.get("state", ())],
            found.get("result", [None])[0],
            found.get("checkpoint", []),
            found.get("edits", []),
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
    applied, warm_start, prepared, edits = (found[name][-1] if name in found else None for name in _OCCASIONAL)
    stages = found.get("stages", ())
    return Stride(
        int(steps), found["ctrl"][-1], applied, warm_start, checksums, "split" in found, prepared, edits, stages
    )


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
        self._editor: ModelEditor | None = None
        self._elements = recorded.elements  # Those of `model`, once there are edits.

    def edit(self, edits: Edits) -> None:
        """Edit the model. The first edit makes copies, so that the recorded model and `other` stay as they are."""
        if self._editor is None:
            self._editor = ModelEditor(copy.copy(self._recorded.model))
            self.reference = self._editor.model
            self.model = self.reference if self._other is None else copy.copy(self._other)
            self._elements = Elements(self.model)
        self.unplaced |= dict.fromkeys(self._editor.apply(edits))
        if self._other is not None:
            edited = [field for field in edits if field in fields()]
            copy_fields(self._other, self.model, edited)
            changes = ModelEdits(self._recorded.elements)
            changes.add(self.reference, edited)
            carried = changes.carry(self.reference, self._elements, keep_own=True)
            self.unplaced |= dict.fromkeys(carried.unplaced)
            self.overruled |= dict.fromkeys(carried.overruled)

    def resume(self, moment: RecordedMoment) -> None:
        """Go on from a moment's last checkpoint, if it has one, and read that back. Its edits must have been made."""
        if not moment.checkpoints:
            return
        if self.data is None:  # Made after the edits: with sleeping, fixed bodies are placed only once.
            self.data = mujoco.MjData(self.model)
        self.state.state[:] = moment.checkpoints[-1]
        write_state(self.state_map, self.state, self.data, f"the state at {moment.time:g} s of {self._what}")

    def advance(self, stride: Stride) -> None:
        """Take a call's steps; with another timestep, as many as come nearest to the same time."""
        self.state.ctrl[:] = stride.ctrl
        if stride.applied is not None:
            self.state.applied[:] = stride.applied
        if stride.warm_start is not None:
            self.state.warm_start[:] = stride.warm_start
        recorded, own = self.reference.opt.timestep, self.model.opt.timestep
        if recorded == own:
            self._step(stride, stride.steps)
        else:
            goal = self.state.time + stride.steps * recorded
            self.state.state[0] = self.data.time
            self._step(stride, max(0, round((goal - self.data.time) / own)))
            self.state.state[0] = goal

    def _step(self, stride: Stride, steps: int) -> None:
        try:
            if stride.is_split:
                self._split_steps(stride, steps)
            else:
                self.state_map.write(self.state, self.data)
                with after_control(self.data, self._feeder(stride.stages)) if stride.stages else _NOTHING:
                    mujoco.mj_step(self.model, self.data, steps)
        except mujoco.FatalError as error:
            raise InputError(f"MuJoCo stopped at {self.data.time:g} s of {self._what}: {error}") from None
        self.state_map.read(self.state, self.data)

    def _split_steps(self, stride: Stride, steps: int) -> None:
        """`mj_step2` uses what `mj_step1` worked out, which may have been for another state or model."""
        prepared = self.state
        if stride.prepared is not None:
            prepared = Snapshot(self.reference)
            prepared.state[:] = stride.prepared
        undo = None
        if stride.prepared_edits:
            undo = (self._editor or ModelEditor(self.reference)).values_at(stride.prepared_edits)
            self.edit(stride.prepared_edits)
        self.state_map.write(prepared, self.data)
        mujoco.mj_step1(self.model, self.data)
        if undo:
            self.edit(undo)
        self.state_map.write(self.state, self.data)
        for step in range(steps):
            if step:
                mujoco.mj_step1(self.model, self.data)
            mujoco.mj_step2(self.model, self.data)

    def _feeder(self, stages: Sequence[np.ndarray]) -> Callable[[], None]:
        """Stands in for the program's control callback."""
        remaining, state = cycle(stages), Snapshot(self.reference)

        def feed() -> None:
            self.state_map.read(state, self.data)
            state.inputs[:] = next(remaining)
            self.state_map.write(state, self.data)

        return feed


def write_state(state_map: StateMap, state: Snapshot, data: mujoco.MjData, what: str) -> None:
    """Write a state into `data`, and read it back to check."""
    wanted = state.state.tobytes()
    state_map.write(state, data)
    state_map.read(state, data)
    if state.state.tobytes() != wanted:
        raise StateError(f"Could not restore {what}: MuJoCo's data reads back differently.")
