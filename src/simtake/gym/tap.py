"""Watches the innermost environment, without changing it, so that no auto-reset can hide a terminal state."""

import struct
from collections.abc import Callable
from math import isfinite
from operator import attrgetter
from typing import Any, NamedTuple

import mujoco
import numpy as np

from simtake.physics.state import INTEGRATION, Snapshot
from simtake.physics.stored_model import compiled_words
from simtake.store.journal.step_writer import Mark

_TIME = struct.Struct("d").unpack_from
_get_state = mujoco.mj_getState


class StepReport(NamedTuple):
    """What happened in one call of the outermost `step` or `reset`.

    Attributes:
        marks: The states that a step went through. The last is its result. There are none without a step.
        edits: On an episode's first step, how its model differs from the stored one; None if it has another size.
        finite: Whether the step's result is all numbers.
        first: If a reset came after any step, the state that it left.
        seed: The seed that the reset was given.
    """

    marks: list[Mark]
    edits: np.ndarray | None
    timestep: float
    finite: bool
    first: bytes | None
    seed: int | None


def install(env: Any, number: int, name: str, words: np.ndarray, stock: bool) -> None:
    """Give an environment a method `name`, which returns a `StepReport`.

    Args:
        words: The stored model.
        stock: The environment and its wrappers are all Gymnasium's own, which edit no state within a step.
    """
    setattr(env, name, Tap(env, words, stock).report)


class Tap:
    """Hooks an environment's `step` and `reset` to note its states. This runs on every step, where each call counts.

    Attributes:
        now: The buffer that states are read into.
        last: The latest state that was looked at.
        marks: The states since the last report. `stepped` and `was_reset` cover the same calls.
    """

    def __init__(self, env: Any, words: np.ndarray, stock: bool) -> None:
        self._env, self._words, self.stock = env, words, stock
        self.data = env.data
        self._adopt(env.model)
        self.marks: list[Mark] = []
        self.last, self._timestep, self._finite = bytes(self.now), 0.0, True
        self._edits: np.ndarray | None = None
        self._seed: int | None = None
        self.stepped = self.was_reset = self._fresh = self._simulates = False
        self._reset, env.reset = env.reset, self._on_reset
        self._step, env.step = env.step, self._on_step
        if hasattr(env, "do_simulation") and not stock:
            self._simulate, env.do_simulation = env.do_simulation, self._on_simulation

    def report(self) -> StepReport:
        first = None
        if self.was_reset:
            self.data = self._env.data
            if self._env.model is not self.model:
                self._adopt(self._env.model)
            _get_state(self.model, self.data, self._state, INTEGRATION)
            first = self.last = bytes(self.now)
            self._fresh = True
        elif self.stepped:
            self._finish_step()
        marks, self.marks, self.stepped, self.was_reset = self.marks, [], False, False
        return StepReport(marks, self._edits, self._timestep, self._finite, first, self._seed)

    def _adopt(self, model: mujoco.MjModel) -> None:
        like = Snapshot(model)
        self.model, self.now, self._changes = model, bytearray(like.state.nbytes), _EditFinder(model, self._words)
        self._state = np.frombuffer(self.now)
        self._qpos = self._state[1 : 1 + model.nq].data
        start = like.inputs.ctypes.data - like.state.ctypes.data
        self._before, self._after = slice(start), slice(start + like.inputs.nbytes, None)

    def _on_reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        if self.stepped and not self.was_reset:
            self._finish_step()
        if not self.was_reset or seed is not None:
            self._seed = seed
        self.was_reset = True
        return self._reset(seed=seed, options=options)

    def _on_step(self, action: Any) -> Any:
        if not self.was_reset:  # Steps that a wrapper takes during a reset are part of the reset.
            if self._fresh:  # Not at the reset, because the model is often randomised just after one.
                self._edits, self._fresh, self._timestep = self._changes.now(), False, self.model.opt.timestep
            if not self._simulates:
                _get_state(self.model, self.data, self._state, INTEGRATION)
                if self.now != self.last:
                    self._look(self.stepped)
            self.stepped = True
        return self._step(action)

    def _on_simulation(self, *arguments: Any, **options: Any) -> Any:
        if self.was_reset or not self._timestep:
            return self._simulate(*arguments, **options)
        self._look(False)
        result = self._simulate(*arguments, **options)
        self._look(True)
        self._simulates = True
        return result

    def _look(self, stepped: bool) -> None:
        """Mark the state, unless only its inputs have changed: those are stored with the result of their step."""
        now, last = self.now, self.last
        _get_state(self.model, self.data, self._state, INTEGRATION)
        if now == last:
            return
        self.last = state = bytes(now)
        if stepped and (elapsed := _TIME(state)[0] - _TIME(last)[0]) > 0 and self._timestep:
            self.marks.append((round(elapsed / self._timestep), state))
        elif state[self._before] != last[self._before] or state[self._after] != last[self._after]:
            self.marks.append((0, state))

    def _finish_step(self) -> None:
        self._look(True)
        if not self.marks:
            self.marks.append((0, self.last))
        self._finite = isfinite(sum(self._qpos))


class _EditFinder:
    """Finds how an environment's model differs from the stored model.

    The whole model is compared only when a value has changed. Textures, usually the bulk of it, do not count.
    """

    def __init__(self, model: mujoco.MjModel, stored: np.ndarray) -> None:
        self._model, self._stored = model, stored
        self._arrays: list[memoryview] = []
        numbers = []
        for prefix, owner in (("", model), ("opt.", model.opt), ("stat.", model.stat)):
            for name in dir(type(owner)):
                if isinstance(field := getattr(type(owner), name), property) and name != "tex_data":
                    if isinstance(value := getattr(owner, name), np.ndarray) and value.size:
                        self._arrays.append(value.data.cast("B"))
                    elif isinstance(value, int | float) and field.fset:
                        numbers.append(prefix + name)
        self._numbers: Callable[[Any], Any] = attrgetter(*numbers)
        self._values: tuple[bytes, Any] | None = None
        self._edits: np.ndarray | None = None

    def now(self) -> np.ndarray | None:
        """(N, 2) number and new value of each word that differs; None if the model has another size."""
        if (values := (b"".join(self._arrays), self._numbers(self._model))) != self._values:
            words, self._values, self._edits = compiled_words(self._model), values, None
            if len(words) == len(self._stored):
                changed = np.flatnonzero(words != self._stored)
                self._edits = np.stack([changed.astype(words.dtype), words[changed]], axis=1)
        return self._edits
