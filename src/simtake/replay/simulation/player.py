"""Stepping a model through what a take recorded."""

import copy

import mujoco
import numpy as np

from simtake.core.errors import InputError, StateError
from simtake.physics.state import Snapshot
from simtake.replay.simulation.binding import Binding
from simtake.replay.simulation.elements import Elements
from simtake.replay.simulation.models import RecordedModel
from simtake.replay.simulation.parameters import Edits
from simtake.replay.simulation.script import Moment, Stride


class Player:
    """One episode's simulation. It runs the recorded model, or a copy of `other` that is bound to it by name.

    Attributes:
        state: The simulation's state now, laid out as the recorded model's.
        reference: The recorded model, with the edits in force.
        model: The model that is stepped.
        homeless: The edited fields that `other` has no place for.
        overruled: The edited fields in which `other` has values of its own, which the edits must not hide.
    """

    def __init__(self, recorded: RecordedModel, binding: Binding, other: mujoco.MjModel | None, what: str) -> None:
        self.binding = binding
        self.state = Snapshot(recorded.model)
        self.reference = recorded.model
        self.model = recorded.model if other is None else other
        self.data: mujoco.MjData = None
        self.homeless: dict[str, None] = {}
        self.overruled: dict[str, None] = {}
        self._recorded, self._other, self._what = recorded, other, what

    def resume(self, moment: Moment) -> None:
        """Apply a moment's edits of the model and the state, and read both back."""
        if moment.edits is not None:
            self._edit(moment.edits)
        if not moment.checkpoints:
            return
        if self.data is None:  # Made after the edits: with sleeping, fixed bodies are placed only once.
            self.data = mujoco.MjData(self.model)
        self.state.state[:] = moment.checkpoints[-1]
        put(self.binding, self.state, self.data, f"the state at {moment.time:g} s of {self._what}")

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
        self.binding.write(self.state, self.data)
        try:
            mujoco.mj_step(self.model, self.data, steps)
        except mujoco.FatalError as error:
            raise InputError(f"MuJoCo stopped at {self.data.time:g} s of {self._what}: {error}") from None
        self.binding.read(self.state, self.data)

    def _edit(self, edits: np.ndarray) -> None:
        self.reference = self._recorded.edited(edits)
        if self._other is None:
            self.model = self.reference
            return
        self.model = copy.copy(self._other)
        changes = Edits(self._recorded.elements)
        changes.add(self.reference)
        carried = changes.carry(self.reference, Elements(self.model), keep_own=True)
        self.homeless |= dict.fromkeys(carried.homeless)
        self.overruled |= dict.fromkeys(carried.overruled)


def put(binding: Binding, state: Snapshot, data: mujoco.MjData, what: str) -> None:
    """Write a state, and make sure that it arrived."""
    wanted = state.state.tobytes()
    binding.write(state, data)
    binding.read(state, data)
    if state.state.tobytes() != wanted:
        raise StateError(f"Could not restore {what}: MuJoCo's data reads back differently.")
