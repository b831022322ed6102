"""One environment's episodes in a journal of steps, which has a single record for each step."""

import struct
from collections.abc import Callable
from functools import partial
from math import isfinite
from time import time as wall_time
from typing import Any, Protocol
from zlib import crc32

import numpy as np
from mujoco import MjData, MjModel, mj_getState

from simtake.core.errors import InputError
from simtake.physics.state import INTEGRATION
from simtake.store.journal.records import CHECKSUM, MARK_HEAD, RECORD_HEAD, STEP, STEP_HEAD, Kind
from simtake.store.journal.writer import JournalWriter
from simtake.store.schema import to_json

Mark = tuple[int, bytes]
"""A state, after the number of physics steps that led to it; 0 if it was set by hand."""


class StepLayout:
    """The name, and the type and shape, of each array of a step: those of the observation, and then of the action."""

    def __init__(self, names: list[str], arrays: list[tuple[np.dtype, tuple[int, ...]]]) -> None:
        self.names, self.arrays = names, arrays
        self.json = to_json([(name, dtype.str, shape) for name, (dtype, shape) in zip(names, arrays, strict=True)])


class StateTap(Protocol):
    """What `shortcut` needs of the watcher of an environment. `simtake.gym.tap.Tap` documents the attributes."""

    model: MjModel
    data: MjData
    now: bytearray
    last: bytes
    marks: list[Mark]
    stepped: bool
    was_reset: bool


class StepWriter:
    """An episode, from its reset on. Nothing is written until its first step, so it cannot be empty.

    Attributes:
        layout: None until the episode has begun.
        steps: How many of `timestep` have passed since `start`.
        time: The time of the latest step that was queued.
        broken_off: Whether the environment raised in its latest step, so that ending now cuts the episode short.
    """

    def __init__(
        self, journal: JournalWriter, row: int, metadata: dict[str, Any], state: bytes, observation: list[np.ndarray]
    ) -> None:
        self.journal, self.row, self.state = journal, row, state
        self._metadata, self._observation = metadata, observation
        self._began = ""
        self.layout: Any = None
        self.success: bool | None = None
        self.time = self.start = self.timestep = 0.0
        self.steps = 0
        self.broken_off = False

    def begin(
        self, start: float, timestep: float, edits: np.ndarray, layout: StepLayout, values: list[np.ndarray]
    ) -> None:
        """Queue the beginning, with the model's `edits`, and the first state. `values` are those of the first step."""
        step_keys = f', "channels": {layout.json}, "edits": {edits.tolist()}'
        self._began = self.journal.begin([self.row], start, self._metadata, step_keys)
        self.layout, self.start, self.timestep = layout, start, timestep
        self.step([(0, self.state)], 0, self._observation + values[len(self._observation) :], 0, False, False)

    def step(self, marks: list[Mark], timestep: float, values: list[np.ndarray], *outcome: Any) -> None:
        """Queue a step. A step in which the simulator's clock stood still, or went back, lasts one timestep."""
        parts = [b""]
        for value, (dtype, shape) in zip(values, self.layout.arrays):  # noqa: B905 - this runs on every step.
            if value.shape != shape:
                name = self.layout.names[len(parts) - 1]
                raise InputError(f"{name} has the shape {shape} in this episode, so it cannot take {value.shape}.")
            parts.append((value if value.dtype is dtype else value.astype(dtype)).tobytes())
        if timestep and not max(marks)[0]:
            self.steps += 1
        for steps, state in marks:
            self.steps += steps
            self.time = self.start + self.steps * timestep
            parts += MARK_HEAD.pack(steps, self.time), state
        try:
            parts[0] = STEP_HEAD.pack(STEP, self.time, self.row, len(marks), wall_time(), *outcome)
        except (struct.error, ValueError):
            raise InputError(
                f"A step's reward, terminated and truncated must each be one value, but environment {self.row} "
                f"returned {outcome}. Put RecordEpisodes inside the wrapper that makes them arrays."
            ) from None
        self.journal.add_step(b"".join(parts))

    def end(self, *, complete: bool = True) -> None:
        """Queue the end, if the episode has begun."""
        if self.layout:
            self.journal.end({self.row: self.success}, [self._began], complete=complete and not self.broken_off)


def shortcut(
    tap: StateTap, layout: StepLayout, write: Callable[[Any], None]
) -> Callable[[StepWriter, bytes, tuple[Any, ...]], bool]:
    """A function that commits a step, given its action and its result; or returns False, having done nothing.

    It is for a step that only simulates, in a single environment whose observation and action are each one array.
    Most steps are such. The simulator leaves the processor's caches cold, so that each call and each copy costs about
    a hundredth of a step: that is why this is one function, which builds its record in place.
    """
    model, (dtype, shape), sizes = tap.model, layout.arrays[0], [np.dtype(each).itemsize for each in layout.arrays]
    front = struct.Struct(f"{STEP_HEAD.format}{sizes[0]}s{sizes[1]}s{MARK_HEAD.format[1:]}")
    size = front.size + len(tap.last)
    record = bytearray(RECORD_HEAD.pack(0, Kind.SAMPLE, size) + bytes(size))
    checked, start, seal = memoryview(record)[CHECKSUM.size :], RECORD_HEAD.size, CHECKSUM.pack_into
    state, read_time = np.frombuffer(tap.now), struct.Struct("d").unpack_from
    pack = partial(front.pack_into, record, start)
    tail, qpos = memoryview(record)[start + front.size :], state[1 : 1 + model.nq].data

    def commit(log: StepWriter, action: bytes, result: tuple[Any, ...]) -> bool:
        seen, reward, terminated, truncated, _ = result
        if type(seen) is not np.ndarray or seen.dtype is not dtype or seen.shape != shape:
            return False
        if tap.marks or tap.was_reset or tap.model is not model:
            return False
        mj_getState(model, tap.data, state, INTEGRATION)
        now = bytes(tap.now)
        elapsed = read_time(now)[0] - read_time(tap.last)[0]
        if not (elapsed > 0 and isfinite(sum(qpos))):
            return False
        tail[:] = tap.last = now
        tap.stepped, steps = False, round(elapsed / log.timestep)
        log.steps += steps
        time = log.start + log.steps * log.timestep
        pack(STEP, time, 0, 1, wall_time(), reward, terminated, truncated, seen.tobytes(), action, steps, time)
        seal(record, 0, crc32(checked))
        write(record)
        return True

    return commit
