"""One environment's episodes as records of a journal: a single record for each step."""

import time
import zlib
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from simtake.core.errors import InputError
from simtake.formats.journal.records import CHECKSUM, MARK_HEAD, RECORD_HEAD, STEP, STEP_HEAD, Kind
from simtake.formats.journal.writer import JournalWriter
from simtake.formats.session.model import timestamp
from simtake.gym.channels import Leaf
from simtake.gym.tap import Mark, Report


@dataclass(slots=True)
class EpisodeLog:
    """An episode, from its reset on. Nothing is written until its first step, so it cannot be empty.

    Attributes:
        leaves: Those of the observation, and then those of the action.
        time: That of its latest state.
        plain: If the observation and the action are each one array: the type and shape of one, and of the other.
    """

    journal: JournalWriter
    row: int
    leaves: list[Leaf]
    metadata: dict[str, Any]
    state: bytes
    observation: list[np.ndarray]
    begun: bool = False
    success: bool | None = None
    time: float = 0.0
    plain: tuple[Any, ...] | None = None
    _plain_head: bytes = b""
    _timestep: float = 0.0
    _start: float = 0.0
    _steps: int = 0
    _forms: list[tuple[np.dtype, tuple[int, ...]]] = field(default_factory=list)

    def begin(self, start: float, values: list[np.ndarray], report: Report) -> None:
        """Queue the beginning and the first state. `values` are those of the first step."""
        if report.edits is None:
            raise InputError(
                f"The model of environment {self.row} has other parts than the recording's. Its values may differ "
                "between episodes and environments, but not its bodies, names or assets. Give each model a recording."
            )
        pairs = list(zip(self.leaves, values, strict=True))
        self._forms = [(np.promote_types(leaf.space.dtype, value.dtype), value.shape) for leaf, value in pairs]
        channels = [(leaf.name, each.str, shape) for leaf, (each, shape) in zip(self.leaves, self._forms, strict=True)]
        document = {"rows": [self.row], "time": start, "at": timestamp(), "metadata": self.metadata}
        self.journal.add(Kind.BEGIN, document | {"channels": channels, "edits": report.edits.tolist()})
        self.time, self._start, self.begun = start, start, True
        self._timestep = report.timestep
        if [leaf.name for leaf in self.leaves] == ["observation", "actions"]:
            self.plain = (*self._forms[0], *self._forms[1])
            size = (
                STEP_HEAD.size
                + MARK_HEAD.size
                + len(self.state)
                + sum(value.size * form[0].itemsize for value, form in zip(values, self._forms, strict=True))
            )
            self._plain_head = RECORD_HEAD.pack(0, Kind.SAMPLE, size)[CHECKSUM.size :]
        self.step([(0, self.state)], 0, self.observation + values[len(self.observation) :], 0, False, False)

    def step(self, marks: list[Mark], timestep: float, values: list[np.ndarray], *outcome: Any) -> None:
        """Queue a step. One in which the simulator's clock stood still, or went back, lasts one timestep."""
        parts = [b""]
        for value, (dtype, shape) in zip(values, self._forms):  # noqa: B905 - this runs on every step.
            if value.shape != shape:
                name = self.leaves[len(parts) - 1].name
                raise InputError(f"{name} has the shape {shape} in this episode, so it cannot take {value.shape}.")
            parts.append((value if value.dtype is dtype else value.astype(dtype)).tobytes())
        if timestep and not max(marks)[0]:
            self._steps += 1
        for steps, state in marks:
            self._steps += steps
            self.time = self._start + self._steps * timestep
            parts += MARK_HEAD.pack(steps, self.time), state
        parts[0] = STEP_HEAD.pack(STEP, self.time, self.row, len(marks), time.time(), *outcome)
        self.journal.add_step(b"".join(parts))

    def write_plain(self, mark: Mark, action: bytes, result: tuple[Any, ...]) -> None:
        """`step` and a commit in as few calls as can be, for one mark and the arrays that `plain` describes."""
        self._steps += mark[0]
        self.time = now = self._start + self._steps * self._timestep
        head = STEP_HEAD.pack(STEP, now, self.row, 1, time.time(), result[1], result[2], result[3])
        body = b"".join((self._plain_head, head, result[0].tobytes(), action, MARK_HEAD.pack(mark[0], now), mark[1]))
        self.journal.write(CHECKSUM.pack(zlib.crc32(body)) + body)

    def end(self, *, complete: bool = True) -> None:
        if self.begun:
            at, success = (timestamp(), self.success) if complete else (None, None)
            self.journal.add(Kind.END, {"rows": [self.row], "success": [success], "at": at, "discard": False})
