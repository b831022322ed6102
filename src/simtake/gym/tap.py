"""Watches the innermost environment, so that no auto-reset above it can hide a terminal state. It only reads."""

import struct
from math import isfinite
from typing import Any, NamedTuple

import mujoco
import numpy as np

from simtake.physics.state import INTEGRATION, Snapshot

Mark = tuple[int, bytes]
"""A state, after the number of physics steps that led to it; 0 if it was set by hand."""

_TIME = struct.Struct("d").unpack_from
_get_state = mujoco.mj_getState
_NO_EDITS = np.empty((0, 2), np.uint64)


class Report(NamedTuple):
    """What happened in one call of the outermost `step` or `reset`.

    Attributes:
        marks: The states that a step went through. The last is its result. There are none without a step.
        edits: On an episode's first step, how its model differs from the stored one; None if it has another size.
        finite: Whether the step's result is all numbers.
        first: If a reset came after any step, the state that it left.
        seed: The one that the reset was given.
    """

    marks: list[Mark]
    edits: np.ndarray | None
    timestep: float
    finite: bool
    first: bytes | None
    seed: int | None


def install(env: Any, number: int, name: str, words: np.ndarray, stock: bool) -> None:
    """Give an environment a method `name`, which returns a `Report`.

    Args:
        words: The stored model.
        stock: The environment and its wrappers are all Gymnasium's own, which edit no state within a step.
    """
    setattr(env, name, Tap(env, words, stock).report)


class Tap:
    """Most of this runs on every step, where each call counts."""

    def __init__(self, env: Any, words: np.ndarray, stock: bool) -> None:
        self._env, self._words, self._stock = env, words, stock
        self._adopt(env.model)
        self._marks: list[Mark] = []
        self._last, self._timestep, self._finite = bytes(self._now), 0.0, True
        self._edits: np.ndarray | None = None
        self._seed: int | None = None
        self._stepped = self._was_reset = self._fresh = self._simulates = False
        self._reset, env.reset = env.reset, self._on_reset
        self._step, env.step = env.step, self._on_step
        if hasattr(env, "do_simulation") and not stock:
            self._simulate, env.do_simulation = env.do_simulation, self._on_simulation

    def report(self) -> Report:
        first = None
        if self._was_reset:
            if self._env.model is not self._model:
                self._adopt(self._env.model)
            _get_state(self._model, self._env.data, self._state, INTEGRATION)
            first = self._last = bytes(self._now)
            self._fresh = True
        elif self._stepped:
            self._finish_step()
        marks, self._marks, self._stepped, self._was_reset = self._marks, [], False, False
        return Report(marks, self._edits, self._timestep, self._finite, first, self._seed)

    def plain_step(self) -> Mark | None:
        """The step's one mark, if it did nothing but simulate. Otherwise ask for the `report`."""
        if self._marks or self._was_reset or not self._stock:
            return None
        _get_state(self._model, self._env.data, self._state, INTEGRATION)
        state = bytes(self._now)
        elapsed = _TIME(state)[0] - _TIME(self._last)[0]
        if not (elapsed > 0 and isfinite(sum(self._qpos))):
            return None
        self._last, self._stepped = state, False
        return round(elapsed / self._timestep), state

    def _adopt(self, model: mujoco.MjModel) -> None:
        like = Snapshot(model)
        self._model, self._now, self._saved = model, bytearray(like.state.nbytes), bytearray(self._words.nbytes)
        self._state, self._stored = np.frombuffer(self._now), self._words.tobytes()
        self._qpos = self._state[1 : 1 + model.nq].data
        start = like.inputs.ctypes.data - like.state.ctypes.data
        self._before, self._after = slice(start), slice(start + like.inputs.nbytes, None)

    def _on_reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        if self._stepped and not self._was_reset:
            self._finish_step()
        if not self._was_reset or seed is not None:
            self._seed = seed
        self._was_reset = True
        return self._reset(seed=seed, options=options)

    def _on_step(self, action: Any) -> Any:
        if not self._was_reset:  # Steps that a wrapper takes during a reset are part of the reset.
            if self._fresh:  # Not at the reset, because the model is often randomised just after one.
                self._edits, self._fresh, self._timestep = self._model_edits(), False, self._model.opt.timestep
            if not self._simulates:
                _get_state(self._model, self._env.data, self._state, INTEGRATION)
                if self._now != self._last:
                    self._look(self._stepped)
            self._stepped = True
        return self._step(action)

    def _on_simulation(self, *arguments: Any, **options: Any) -> Any:
        if self._was_reset or not self._timestep:
            return self._simulate(*arguments, **options)
        self._look(False)
        result = self._simulate(*arguments, **options)
        self._look(True)
        self._simulates = True
        return result

    def _model_edits(self) -> np.ndarray | None:
        size = mujoco.mj_sizeModel(self._model)
        if not 0 <= len(self._saved) - size < self._words.itemsize:
            return None
        mujoco.mj_saveModel(self._model, None, np.frombuffer(self._saved, np.uint8, size))
        if self._saved == self._stored:
            return _NO_EDITS
        words = np.frombuffer(self._saved, self._words.dtype)
        changed = np.flatnonzero(words != self._words)
        return np.stack([changed.astype(words.dtype), words[changed]], axis=1)

    def _look(self, stepped: bool) -> None:
        """Mark the state, unless only its inputs have changed: those are stored with the result of their step."""
        now, last = self._now, self._last
        _get_state(self._model, self._env.data, self._state, INTEGRATION)
        if now == last:
            return
        self._last = state = bytes(now)
        if stepped and (elapsed := _TIME(state)[0] - _TIME(last)[0]) > 0 and self._timestep:
            self._marks.append((round(elapsed / self._timestep), state))
        elif state[self._before] != last[self._before] or state[self._after] != last[self._after]:
            self._marks.append((0, state))

    def _finish_step(self) -> None:
        self._look(True)
        if not self._marks:
            self._marks.append((0, self._last))
        self._finite = isfinite(sum(self._qpos))
