"""Turning what the step watcher sees of a block into a `Run`, and into frames for a recording of it."""

import copy
import platform
from collections.abc import Callable
from typing import Any
from zlib import crc32

import mujoco
import numpy as np

from simtake.capture.model_watch import ModelCopy
from simtake.capture.watcher import Watch
from simtake.core.edit_series import merged
from simtake.core.take import DIVERGED, UNREPLAYABLE
from simtake.golden.model_values import Values, default_options, values_of
from simtake.golden.run import Mark, Run, StateLayout, Table
from simtake.physics.model_edits import ModelEditor
from simtake.physics.state import Snapshot, start_of
from simtake.store.journal.blocks import NOTE_HEAD, NOTES, STEP_ROW, Block, edits_in, notes_in

STATE_STRIDE = 10
"""The result of each tenth step is kept whole."""
ALWAYS_KEPT = ("mocap", "switch")
"""The inputs for which 0 is not the same as being absent."""
_PREPARATIONS = ("warm_start", "prepared", "prepared_edits")


class _StepWatch(Watch):
    """Has `take_step` make each single step, also those of a call that asks for several."""

    take_step: Callable[[Callable[[], None], mujoco.MjData], None]

    def stepper(self, inner: Any) -> Callable[[mujoco.MjModel, mujoco.MjData, int], None]:
        step = super().stepper(inner)

        def steps(model: mujoco.MjModel, data: mujoco.MjData, nstep: int) -> None:
            for _ in range(nstep):
                self.take_step(lambda: step(model, data, 1), data)

        return steps

    def finish_step(self, inner: Any, model: mujoco.MjModel, data: mujoco.MjData) -> None:
        finish = super().finish_step
        self.take_step(lambda: finish(inner, model, data), data)


class RunLog:
    """Logs the steps of one data between `watch.start()` and `watch.stop()`. The run begins with the first of them.

    Attributes:
        model: A copy of the model as it was at first.
        blocks: The run as a recording's frames. They are complete after `finish`.
        diverged: The first step at which MuJoCo met huge or invalid numbers.
        has_missed_steps: Whether steps were taken unseen. Their result counts as a state that the program set.
        unseen: In words, what took part in the steps and is in no log, such as a callback.
    """

    def __init__(self, model: mujoco.MjModel, data: mujoco.MjData) -> None:
        self._defaults = default_options()
        self.model = copy.copy(model)
        self.layout = StateLayout(self.model)
        self.blocks: list[Block] = []
        self.steps = 0
        self.diverged: int | None = None
        self.has_missed_steps = False
        self.unseen: list[str] = []
        self.watch = _StepWatch(model, data, ModelCopy(model))
        self.watch.take_step = self._take_step
        self._editor, self._before = ModelEditor(model), Snapshot(model)
        self._motion = self.layout.places(self.layout.motion)
        self._row_size = STEP_ROW.size + self._before.ctrl.nbytes
        self._values: dict[int, Values] = {}
        self._states: dict[Mark, np.ndarray] = {}
        self._controls = bytearray()
        self._applied: list[tuple[int, bytes]] = []  # From which step on each holds.
        self._checksums: list[int] = []
        self._velocity_sums: list[float] = []
        self._preparations: list[int] = []
        self._unframed: list[Block] = []  # The steps since the last frame.

    def finish(self) -> Run:
        """The run, which must have a step."""
        self._keep_result()
        watch = self.watch
        watch.look()
        watch.keep()
        if self._keep_if_set(watch.now):
            self.blocks.append(watch.take())
            self.has_missed_steps |= self.blocks[-1].calls > 0
        return Run(
            engine=mujoco.mj_versionString(),
            machine=f"{platform.system()} {platform.machine()}",
            defaults=self._defaults,
            model=self._values,
            inputs=self._inputs(),
            marks=list(self._states),
            states=Table(self.layout.motion, np.array(list(self._states.values()))),
            checksums=np.array(self._checksums, np.uint32),
            velocity_sums=np.array(self._velocity_sums),
            preparations=np.array(self._preparations, np.uint32),
        )

    def _take_step(self, step: Callable[[], None], data: mujoco.MjData) -> None:
        watch, before = self.watch, self._before
        before.read(data)
        if not self.steps:
            self.blocks = [watch.begin(0.0)]
            self._values = {0: values_of(self._editor)}
        step()
        watch.keep(last=True)
        block = watch.take()
        has_diverged = any(each.name == DIVERGED for each in watch.events)
        self.unseen += [each.data["cause"] for each in watch.events if each.name == UNREPLAYABLE]
        watch.events.clear()
        if has_diverged and self.diverged is None:
            self.diverged = self.steps
        self.has_missed_steps |= block.calls > 1
        self._log_start(block)
        self._log_result(before if has_diverged else watch.last)  # MuJoCo's reset clears the inputs.

    def _log_start(self, block: Block) -> None:
        """Log what the program did before a step, which `block` holds."""
        notes = {NOTES[kind]: (time, note[NOTE_HEAD.size :]) for kind, time, note in notes_in(block.notes)}
        prepared = [notes[name][1] for name in _PREPARATIONS if name in notes]
        if "checkpoint" in notes or not self.steps:
            self._keep_result()
            self._keep_if_set(self._before)
            prepared.append(self._before.warm_start.tobytes())
        if "checkpoint" in notes:  # A frame of its own makes it a jump. Any earlier calls were not seen.
            calls, at = max(0, block.calls - 1), max(0, block.calls - 1) * self._row_size
            self.blocks.append(Block(*notes["checkpoint"], calls, block.steps[:at], block.notes))
            unframed = block._replace(calls=block.calls - calls, steps=block.steps[at:], notes=b"")
        else:
            unframed = block
        self._unframed.append(unframed)
        self._preparations.append(crc32(b"".join(prepared)))
        if "edits" in notes:
            if self._editor.model is not self.watch.model:
                self._editor = ModelEditor(self.watch.model)
            if edited := values_of(self._editor, merged(edits_in(block.notes))):
                self._values[self.steps] = merged([self._values.get(self.steps, {}), edited])

    def _log_result(self, given: Snapshot) -> None:
        result = self.watch.last.state
        self._controls += given.ctrl.tobytes()
        if not self._applied or self._applied[-1][1] != given.applied.tobytes():
            self._applied.append((self.steps, given.applied.tobytes()))
        self._checksums.append(crc32((result[self._motion] + 0.0).astype("<f8").tobytes()))  # -0.0 becomes 0.0.
        self._velocity_sums.append(self.layout.velocity_sum(result))
        self.steps += 1
        if not self.steps % STATE_STRIDE:
            self._keep_result()

    def _keep_result(self) -> None:
        """Keep the last step's result whole, and as a frame."""
        if self._unframed:
            times, states, calls, steps, notes = zip(*self._unframed, strict=True)
            self.blocks.append(Block(times[-1], states[-1], sum(calls), b"".join(steps), b"".join(notes)))
            self._states[Mark(self.steps, False)] = np.frombuffer(states[-1])[self._motion]
            self._unframed = []

    def _keep_if_set(self, state: Snapshot) -> bool:
        """After `_keep_result`: keep a state if it is not that result."""
        motion, result = state.state[self._motion], self._states.get(Mark(self.steps, False))
        if is_set := result is None or motion.tobytes() != result.tobytes():
            self._states[Mark(self.steps, True)] = motion
        return is_set

    def _inputs(self) -> Table:
        """Without the parts that are always 0, as most forces are."""
        starts, applied = zip(*self._applied, strict=True)
        controls = np.frombuffer(self._controls).reshape(self.steps, self.model.nu)
        forces = np.frombuffer(b"".join(applied)).reshape(len(applied), -1)
        held = np.searchsorted(starts, np.arange(self.steps), "right") - 1
        first, parts, columns = start_of(self.model, mujoco.mjtState.mjSTATE_CTRL), [], [np.empty((self.steps, 0))]
        for part in self.layout.inputs:
            places = self.layout.places([part]) - first
            is_control = places[0] < self.model.nu
            values = controls[:, places] if is_control else forces[:, places - self.model.nu]
            if values.any() or part.quantity.startswith(ALWAYS_KEPT):
                parts.append(part)
                columns.append(values if is_control else values[held])
        return Table(parts, np.hstack(columns))
