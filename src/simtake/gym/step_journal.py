"""One environment's episodes as records of a journal: a single record for each step."""

import struct
import time
from collections.abc import Callable
from functools import partial
from math import isfinite
from time import time as wall_time
from typing import Any
from zlib import crc32

import numpy as np
from mujoco import mj_getState

from simtake.core.errors import InputError
from simtake.gym.channels import Leaf
from simtake.gym.tap import Mark, StepReport, Tap
from simtake.physics.state import INTEGRATION
from simtake.store.journal.records import CHECKSUM, MARK_HEAD, RECORD_HEAD, STEP, STEP_HEAD, Kind
from simtake.store.journal.writer import JournalWriter
from simtake.store.schema import timestamp, to_json

_JSON = {True: "true", False: "false", None: "null"}


class Form:
    """How the observation and the action of a step are stored. It is worked out once, and episodes share it.

    Attributes:
        arrays: The type and shape of each leaf: those of the observation, and then those of the action.
    """

    def __init__(self, leaves: list[Leaf], values: list[np.ndarray]) -> None:
        self.names = [leaf.name for leaf in leaves]
        pairs = zip(leaves, values, strict=True)
        self.arrays = [(np.promote_types(leaf.space.dtype, value.dtype), value.shape) for leaf, value in pairs]
        described = zip(self.names, self.arrays, strict=True)
        self.json = to_json([(name, dtype.str, shape) for name, (dtype, shape) in described])


class EpisodeLog:
    """An episode, from its reset on. Nothing is written until its first step, so it cannot be empty.

    Episodes may be very short, so their boundaries are written as text, without the cost of a JSON encoder.

    Attributes:
        form: None until the episode has begun.
        steps: How many of `timestep` have passed since `start`.
        time: That of the latest step that was queued.
        broken_off: Whether the environment raised in its latest step, so that ending now cuts the episode short.
    """

    def __init__(
        self, journal: JournalWriter, row: int, metadata: dict[str, Any], state: bytes, observation: list[np.ndarray]
    ) -> None:
        self.journal, self.row, self.state = journal, row, state
        self._metadata, self._observation = metadata, observation
        self._began = ""
        self.form: Any = None
        self.success: bool | None = None
        self.time = self.start = self.timestep = 0.0
        self.steps = 0
        self.broken_off = False

    def begin(self, start: float, form: Form, values: list[np.ndarray], report: StepReport) -> None:
        """Queue the beginning and the first state. `values` are those of the first step."""
        if report.edits is None:
            raise InputError(
                f"The model of environment {self.row} has other parts than the recording's. Its values may differ "
                "between episodes and environments, but not its bodies, names or assets. Give each model a recording."
            )
        self._began = timestamp()
        self.journal.add_encoded(
            Kind.BEGIN,
            f'{{"rows": [{self.row}], "time": {start!r}, "at": "{self._began}", "metadata": {_encode(self._metadata)}, '
            f'"channels": {form.json}, "edits": {report.edits.tolist()}}}'.encode(),
        )
        self.form, self.start, self.timestep = form, start, report.timestep
        self.step([(0, self.state)], 0, self._observation + values[len(self._observation) :], 0, False, False)

    def step(self, marks: list[Mark], timestep: float, values: list[np.ndarray], *outcome: Any) -> None:
        """Queue a step. One in which the simulator's clock stood still, or went back, lasts one timestep."""
        parts = [b""]
        for value, (dtype, shape) in zip(values, self.form.arrays):  # noqa: B905 - this runs on every step.
            if value.shape != shape:
                name = self.form.names[len(parts) - 1]
                raise InputError(f"{name} has the shape {shape} in this episode, so it cannot take {value.shape}.")
            parts.append((value if value.dtype is dtype else value.astype(dtype)).tobytes())
        if timestep and not max(marks)[0]:
            self.steps += 1
        for steps, state in marks:
            self.steps += steps
            self.time = self.start + self.steps * timestep
            parts += MARK_HEAD.pack(steps, self.time), state
        try:
            parts[0] = STEP_HEAD.pack(STEP, self.time, self.row, len(marks), time.time(), *outcome)
        except (struct.error, ValueError):
            raise InputError(
                f"A step's reward, terminated and truncated must each be one value, but environment {self.row} "
                f"returned {outcome}. Put RecordEpisodes inside the wrapper that makes them arrays."
            ) from None
        self.journal.add_encoded(Kind.SAMPLE, b"".join(parts))

    def end(self, *, complete: bool = True) -> None:
        if self.form:
            complete = complete and not self.broken_off
            at, success = (f'"{timestamp()}"', _JSON[self.success]) if complete else ("null", "null")
            document = f'{{"rows": [{self.row}], "success": [{success}], "at": {at}, "began": ["{self._began}"]'
            self.journal.add_encoded(Kind.END, f'{document}, "discard": false}}'.encode())


def _encode(metadata: dict[str, Any]) -> str:
    return f'{{"episode": {metadata["episode"]}}}' if len(metadata) == 1 else to_json(metadata)


# The way into the journal for a step that only simulates, from one array to another, in a single environment.
#
# Most steps are such. The simulator leaves the processor's caches cold, so that each call and each copy here costs
# about a hundredth of a step: that is why this is one function, which builds its record in place.

Shortcut = Callable[[EpisodeLog, bytes, tuple[Any, ...]], bool]
"""Commits a step, given its action and its result; or returns False, having done nothing."""


def shortcut(tap: Tap, form: Form, write: Callable[[Any], None]) -> Shortcut:
    """For the episodes of one form, whose observation and action are each one array."""
    model, (dtype, shape), sizes = tap.model, form.arrays[0], [np.dtype(each).itemsize for each in form.arrays]
    front = struct.Struct(f"{STEP_HEAD.format}{sizes[0]}s{sizes[1]}s{MARK_HEAD.format[1:]}")
    size = front.size + len(tap.last)
    record = bytearray(RECORD_HEAD.pack(0, Kind.SAMPLE, size) + bytes(size))
    checked, start, seal = memoryview(record)[CHECKSUM.size :], RECORD_HEAD.size, CHECKSUM.pack_into
    state, read_time = np.frombuffer(tap.now), struct.Struct("d").unpack_from
    pack = partial(front.pack_into, record, start)
    tail, qpos = memoryview(record)[start + front.size :], state[1 : 1 + model.nq].data

    def commit(log: EpisodeLog, action: bytes, result: tuple[Any, ...]) -> bool:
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
