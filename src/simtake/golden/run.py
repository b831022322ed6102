"""What a golden file holds of a run, and how that maps by name onto a model's state."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import mujoco
import numpy as np

from simtake.golden.model_values import Values
from simtake.physics.elements import Elements, StateSlot
from simtake.physics.state import Snapshot, start_of

_GOLDEN_RATIO = (5**0.5 - 1) / 2


class Part(NamedTuple):
    """One quantity of one element, such as the `velocity of joint` `elbow`."""

    quantity: str
    name: str
    width: int
    unit: str


TIME = Part("time", "", 1, "s")


@dataclass(frozen=True)
class Table:
    """Rows of float64, in which the values of `parts` lie side by side."""

    parts: Sequence[Part]
    rows: np.ndarray

    @cached_property
    def columns(self) -> dict[Part, slice]:
        ends = np.cumsum([part.width for part in self.parts]).tolist()
        return {part: slice(end - part.width, end) for part, end in zip(self.parts, ends, strict=True)}

    def of(self, part: Part) -> np.ndarray:
        """(rows, width) values. Those of a part that the table lacks are 0."""
        return self.rows[:, self.columns[part]] if part in self.columns else np.zeros((len(self.rows), part.width))


class Mark(NamedTuple):
    """When a state was kept: after so many steps, and either as their result or as the program then set it."""

    steps: int
    is_set: bool


@dataclass(frozen=True, kw_only=True)
class Run:
    """The N steps of one block.

    Attributes:
        engine: MuJoCo's version.
        machine: The system and the kind of processor.
        defaults: That version's default options.
        model: By the number of the first step that used them: all the model's values, and then those that were edited.
        inputs: A row for each step, of the controls, forces and so on.
        marks: For each row of `states`, in order.
        states: The time, positions, velocities and activations.
        checksums: (N,) uint32, of each step's result as a row of `states`.
        velocity_sums: (N,) weighted sums of each result's velocities, which show how far two runs have drifted.
        preparations: (N,) uint32, of what else each step was given, such as a warm start. Usually 0.
    """

    engine: str
    machine: str
    defaults: Values
    model: dict[int, Values]
    inputs: Table
    marks: Sequence[Mark]
    states: Table
    checksums: np.ndarray
    velocity_sums: np.ndarray
    preparations: np.ndarray

    @property
    def steps(self) -> int:
        return len(self.checksums)

    def clock(self) -> np.ndarray:
        """The seconds from the start to each mark. They run on through a reset."""
        return np.append(0, np.cumsum(np.nan_to_num(np.diff(self.states.of(TIME)[:, 0]), posinf=0).clip(min=0)))


class StateLayout:
    """Where each part lies in a model's `mjSTATE_INTEGRATION`. Parts are sorted, so the model's order is no matter.

    Attributes:
        motion: The parts of `Run.states`.
        inputs: All that `Run.inputs` can have.
        weights: (nv,) those of `Run.velocity_sums`, for the values at `velocities` in the state.
    """

    def __init__(self, model: mujoco.MjModel) -> None:
        self.elements = Elements(model)
        self._slots = {TIME: StateSlot("time", "", 0, 0, 1, "s")} | {
            Part(slot.quantity, self.elements.name_of(slot), slot.width, slot.unit): slot
            for slot in self.elements.slots
            if not slot.quantity.endswith((" state", "warm start", "plugin"))
        }
        controls = start_of(model, mujoco.mjtState.mjSTATE_CTRL)
        self.motion = sorted(part for part, slot in self._slots.items() if slot.start < controls)
        self.inputs = sorted(self._slots.keys() - self.motion)
        self.velocities = self.places([part for part in self.motion if "velocity" in part.quantity])
        self.weights = (1 + np.arange(model.nv) * _GOLDEN_RATIO % 1) / 2

    def places(self, parts: Sequence[Part]) -> np.ndarray:
        """The indices of some parts' values in the state."""
        return np.array([self._slots[part].start + each for part in parts for each in range(part.width)], int)

    def body_of(self, part: Part) -> str | None:
        return self.elements.body_of(self._slots[part]) if part in self._slots else None

    def velocity_sum(self, state: np.ndarray) -> float:
        products = state[self.velocities] * self.weights
        return math.fsum(products) if np.isfinite(products).all() else math.nan

    def shared(self, table: Table) -> tuple[np.ndarray, np.ndarray]:
        """The columns of a table that this model has a place for, and those places."""
        parts = [part for part in table.parts if part in self._slots]
        spans = [table.columns[part] for part in parts]
        return np.array([each for span in spans for each in range(span.start, span.stop)], int), self.places(parts)

    def whole_states(self, run: Run) -> Iterator[np.ndarray]:
        """This model's state at each mark of a run. What the run knows nothing of is as in new data."""
        state = Snapshot(self.elements.model)
        state.read(mujoco.MjData(self.elements.model))
        (moved, moved_to), (given, given_to) = self.shared(run.states), self.shared(run.inputs)
        for mark, row in zip(run.marks, run.states.rows, strict=True):
            state.state[moved_to] = row[moved]
            state.state[given_to] = run.inputs.rows[step_of(mark, run), given]
            yield state.state.copy()


def step_of(mark: Mark, run: Run) -> int:
    """The step whose inputs and model go with a mark: the one that led to it, or that starts from what was set."""
    return min(mark.steps, run.steps - 1) if mark.is_set else mark.steps - 1
