"""`record`: recording a MuJoCo loop that the user runs."""

import copy
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import mujoco
import numpy as np

from simtake.capture.branches import RESTORED, branch_points
from simtake.capture.engine import Engine, new_engine
from simtake.capture.recorder import Recorder
from simtake.core import checks
from simtake.core.diagnostics import warn
from simtake.core.errors import InputError, SimtakeError
from simtake.core.files import PathLike
from simtake.core.take import DEFAULT_FPS
from simtake.physics.from_usd.stage_binding import UserStage, user_stage
from simtake.physics.loader import source_files, source_of
from simtake.physics.state import Snapshot, diverged, is_data_of, looks
from simtake.physics.stored_model import StoredModel, copy_files
from simtake.physics.to_usd import ModelStage, write_model_stage
from simtake.store import folders
from simtake.store.mujoco_frames import bodies_frame, follower_properties
from simtake.store.schema import SessionFacts
from simtake.store.tracks import BODIES, CLOCK, clock_frame, standard_tracks

STALLED = "stalled"
"""The name of the event that marks where captures kept seeing no step."""

_MOST_IDLE = 10
"""After so many captures in a row without a step, an episode has stalled. A few are usual around an edit."""
_MOST_IDLE_AT_START = 2
"""The same, for an episode that ends without ever having had a step. If it is given an outcome, one is enough."""


class MujocoRecorder(Recorder):
    """Records a MuJoCo loop; `record` returns one. It only reads the model and data, so it cannot change the run.

    After `mj_step`, `data.xpos` is a step behind `data.qpos`. Poses are therefore worked out from the captured state,
    on data of the recorder's own.
    """

    def __init__(
        self,
        engine: Engine,
        model: mujoco.MjModel,
        data: mujoco.MjData,
        scene: ModelStage | UserStage,
        stored: StoredModel,
        fps: float,
    ) -> None:
        super().__init__(engine)
        self._model, self._data, self._scratch = model, data, mujoco.MjData(model)
        self._scene, self._stored, self._fps = scene, stored, fps
        self._latest, self._spare = Snapshot(model), Snapshot(model)
        self._looks = looks(model)
        self._placing = (model.body_pos.copy(), model.body_quat.copy())
        self._edits = np.empty((0, 2))
        self._start = 0.0
        self._kept_time: float | None = None  # Of the latest frame.
        self._after_pause = False
        self._idle = 0  # Captures in a row that have seen no step.

    def capture(
        self, *, channels: Mapping[str, Any] | None = None, properties: Mapping[str, Any] | None = None
    ) -> None:
        """Call this after each step. It journals the step's inputs, and a frame when one is due.

        Time going backwards, as after `mj_resetData`, ends the episode and starts the next. Captures that keep
        seeing no step give a warning, and an episode that ends like that is stored as cut short.

        Args:
            channels: Values by name. `action`, `actions` and names below them such as `actions/left` get the time at
                which the step began.
            properties: Values by USD attribute path, as for `set_property`.
        """
        if self._paused:
            self._pass_over(self._data.time)
        else:
            self._capture(channels, properties, edited=False)

    def checkpoint(self) -> None:
        """Call this after editing the state or the model by hand, so that the run can be simulated again exactly.

        Between episodes it starts the next one, as `capture` does.
        """
        if not self._paused:
            self._capture(None, None, edited=True)

    def end_episode(self, success: Any = None, *, envs: Any = None, metadata: Mapping[str, Any] | None = None) -> None:
        if self._has_stalled(has_outcome=self._outcomes(envs, success)[0] is not None):
            with self._engine:
                self._end_stalled(metadata)
        else:
            super().end_episode(success, envs=envs, metadata=metadata)

    def pause(self) -> None:
        super().pause()
        self._after_pause = True

    def _capture(self, channels: Mapping[str, Any] | None, properties: Mapping[str, Any] | None, edited: bool) -> None:
        engine, last, now = self._engine, self._latest, self._spare
        now.read(self._data)
        if not now.is_finite():
            raise InputError(f"The state at {now.time:g} s is not finite (NaN or infinity): {now.first_broken()}.")
        time = now.time
        began = time if self._time is None else min(time, self._time)
        steps = round((time - began) / self._model.opt.timestep)
        if not steps and self._time is not None and diverged(self._data):
            warn(f"The simulation diverged after {self._time:g} s, and MuJoCo reset it.")
        before = (self._start, self._kept_time, self._edits, self._idle)
        try:
            with engine:
                ongoing = bool(engine.active[0])
                if ongoing and time < last.time:
                    self._end_at_reset()
                    ongoing = False
                if not ongoing:
                    self._begin(now, edited)
                elif steps and not self._after_pause:
                    self._add_inputs(last, now, steps)
                    if not edited:  # Or the state may no longer be what the steps made of it.
                        self._add_simulation("checksums", last.time, np.array(now.checksums(), np.uint32))
                if ongoing and (steps or not edited):
                    self._idle = 0 if steps else self._idle + 1
                    if self._idle == _MOST_IDLE:
                        self._report_stall()
                teleported = (
                    ongoing and time == last.time and (not now.same_pose(last) or (edited and self._placed_anew()))
                )
                if teleported:
                    self._keep_last_state()
                fresh = not ongoing or self._after_pause or teleported
                if fresh or edited or (not steps and now.state.tobytes() != last.state.tobytes()):
                    self._add_checkpoint(now)
                if channels or properties:
                    self._add_extras(channels, properties, time, began)
                if fresh or self._slot(time) > self._slot(last.time):
                    self._add_frame(now)
        except BaseException:
            self._start, self._kept_time, self._edits, self._idle = before
            raise
        self._latest, self._spare, self._time, self._after_pause = now, last, time, False

    def _begin(self, now: Snapshot, edited: bool) -> None:
        """Begin an episode. A capture that finds the previous episode's final state has seen no step and no reset."""
        self._engine.begin(now.time)
        is_idle = not edited and self._time is not None and now.state.tobytes() == self._latest.state.tobytes()
        self._start, self._edits = now.time, np.empty((0, 2))
        self._idle = min(self._idle + 1, _MOST_IDLE_AT_START) if is_idle else 0
        if (point := branch_points.pop(self._data, None)) and point["time"] <= now.time:
            self._engine.journal.event(RESTORED, now.time, point)

    def _end_at_reset(self) -> None:
        if self._has_stalled():
            self._end_stalled(None)
        else:
            self._keep_last_state()
            self._engine.end()

    def _has_stalled(self, has_outcome: bool = False) -> bool:
        """Whether an episode is under way, and would end without the steps that the program believes it to have."""
        most = _MOST_IDLE if self._latest.time > self._start else 1 if has_outcome else _MOST_IDLE_AT_START
        return bool(self._engine.active[0]) and self._idle >= most

    def _end_stalled(self, metadata: Mapping[str, Any] | None) -> None:
        if self._idle < _MOST_IDLE:
            self._report_stall()
        self._keep_last_state()
        self._engine.end(metadata=metadata, complete=False)

    def _report_stall(self) -> None:
        self._engine.journal.event(STALLED, self._latest.time)
        warn(
            f"The captures for {self.path} see no step: the data's time stays at {self._latest.time:g} s. An episode "
            "that ends like this is stored as cut short, without an outcome. If the program has made a new MjData, "
            "as robosuite does at a hard reset, reset the recorded one instead, or record the new one with "
            "append=True. While nothing is stepped, do not capture, or call pause()."
        )

    def _slot(self, time: float) -> int:
        """How many whole frames into the episode a time is. The clock is a long sum, so it may fall just short."""
        return math.floor((time - self._start + 1e-3 * self._model.opt.timestep) * self._fps)

    def _keep_last_state(self) -> None:
        if self._engine.active[0] and self._kept_time != self._latest.time:
            self._add_frame(self._latest, self._model_as_it_was())

    def _placed_anew(self) -> bool:
        return not all(map(np.array_equal, self._placing, (self._model.body_pos, self._model.body_quat)))

    def _model_as_it_was(self) -> mujoco.MjModel | None:
        """A copy of the model with its bodies placed as at the latest frame; None if they still are."""
        if not self._placed_anew():
            return None
        earlier = copy.copy(self._model)
        earlier.body_pos, earlier.body_quat = self._placing
        return earlier

    def _add_frame(self, snapshot: Snapshot, earlier: mujoco.MjModel | None = None) -> None:
        scene, scratch, time, journal = self._scene, self._scratch, snapshot.time, self._engine.journal
        snapshot.write(scratch)
        scene.update(scratch)
        if earlier:
            mujoco.mj_kinematics(earlier, scratch)
        positions, wxyzs = scene.poses(scratch)
        checks.check_poses(positions, wxyzs, lambda body: f"{scene.paths[body]} at {time:g} s")
        bodies = bodies_frame(self._model, scratch, scene.body_ids, scene.joint_ids, (positions, wxyzs))
        self._add_simulation("state", time, snapshot.state)
        properties = scene.deformed(scratch)
        for row in range(len(scene.body_ids), len(scene.paths)):
            properties |= follower_properties(scene.paths[row], positions[row], wxyzs[row])
        for path, values in properties.items():
            journal.add_sample("properties", path, time, values[None], "linear", None)
        journal.add_frame({CLOCK: clock_frame(time, round(time / self._model.opt.timestep)), BODIES: bodies})
        self._placing = (self._model.body_pos.copy(), self._model.body_quat.copy())
        self._kept_time = time

    def _add_inputs(self, last: Snapshot, now: Snapshot, steps: int) -> None:
        self._add_simulation("steps", last.time, np.array(steps))
        self._add_simulation("ctrl", last.time, now.ctrl)
        if now.applied.tobytes() != last.applied.tobytes():  # -0.0 is not 0.0: it wakes a sleeping body.
            self._add_simulation("applied", last.time, now.applied)

    def _add_checkpoint(self, snapshot: Snapshot) -> None:
        self._add_simulation("checkpoint", snapshot.time, snapshot.state)
        edits = self._stored.edits()
        if not np.array_equal(edits, self._edits):
            self._add_simulation("model_edits", snapshot.time, edits)
            self._edits = edits
            if self._looks and self._looks != looks(self._model):
                self._looks = b""
                warn("The model's sizes or colours were edited. That is recorded, but the USD shows the first ones.")

    def _add_simulation(self, name: str, time: float, value: np.ndarray) -> None:
        self._engine.journal.add_sample("simulation", name, time, value[None], "held", None)


def record(
    model: mujoco.MjModel,
    data: mujoco.MjData,
    out: PathLike | None = None,
    *,
    fps: float = DEFAULT_FPS,
    source: PathLike | None = None,
    usd: bool = True,
    metadata: Mapping[str, Any] | None = None,
    overwrite: bool = False,
    append: bool = False,
    fsync: bool = False,
) -> MujocoRecorder:
    """Start recording your own MuJoCo loop. The state now is frame 0; call `capture` after each step.

    A model that `load_model` made from a USD stage is recorded onto that stage.

    Args:
        out: The folder to make; by default `recordings/<YYYY-MM-DD_HH-MM-SS>`.
        fps: The first step at or after each 1/fps is kept as a frame, and so is an episode's last.
        source: The MJCF, URDF or USD file of the model, to keep a copy of. `load_model` has noted it already.
        usd: False skips baking the animation at close; `simtake.export` can do it later.
        metadata: Stored with the recording, as JSON.
        overwrite: Replace a recording that is in `out` already.
        append: Add to a recording of the same bodies that is in `out` already. Its stage is kept.
        fsync: Wait for the disk on every capture, so that a power cut loses nothing either.
    """
    _check_simulation(model, data)
    rate = checks.checked_rate(fps)
    files = remembered_files(source_of(model)) if source is None else source_files(source)
    first, scratch = Snapshot(model), mujoco.MjData(model)
    first.read(data)
    if not first.is_finite():
        raise InputError(f"The state to start from is not finite (NaN or infinity): {first.first_broken()}.")
    first.write(scratch)
    own = user_stage(model)
    with new_engine(out, overwrite=overwrite, fsync=fsync, append=append) as engine:
        folder, assets = engine.folder, engine.folder / folders.ASSETS
        if own:
            own.write(folder / folders.STAGE, assets)
        scene = own or write_model_stage(model, scratch, folder / folders.STAGE, assets)
        stored, facts = store_model(model, files, folder)
        recorder = MujocoRecorder(engine, model, data, scene, stored, rate)
        engine.open(
            standard_tracks(scene.paths[: len(scene.body_ids)], scene.joints, velocities=True),
            stage=folders.STAGE,
            units=scene.units,
            fps=rate,
            bake=usd,
            metadata=metadata,
            facts=facts,
            libraries=["mujoco"],
        )
        recorder.capture()
    return recorder


def store_model(model: mujoco.MjModel, files: list[Path], folder: Path) -> tuple[StoredModel, SessionFacts]:
    """Keep a model and its source files in a recording's folder. Also returns the facts that name them."""
    assets = folder / folders.ASSETS
    stored = StoredModel(model, assets / "model.mjb")
    facts = SessionFacts().updated(timestep=model.opt.timestep, model=f"{folders.ASSETS}/model.mjb")
    if files:
        facts = facts.updated(source=copy_files(files, assets / "source").relative_to(folder).as_posix())
    return stored, facts


def remembered_files(source: PathLike | None) -> list[Path]:
    """The files of a model's remembered source. If the source has gone since, that is only a warning."""
    try:
        return source_files(source) if source else []
    except SimtakeError as error:
        warn(f"Only the compiled model is kept, not its source. {error}")
        return []


def _check_simulation(model: Any, data: Any) -> None:
    if not isinstance(model, mujoco.MjModel) or not isinstance(data, mujoco.MjData):
        raise InputError(
            f"record needs a mujoco.MjModel and its mujoco.MjData, not {type(model).__name__} and "
            f"{type(data).__name__}. Pass the ones inside a wrapper; for any other simulator use record_arrays."
        )
    if not is_data_of(model, data):
        raise InputError("The data was made for another model: their sizes differ. Use mujoco.MjData(model).")
    if model.nbody < 2:
        raise InputError("The model has no body but the world, so there is nothing to record.")
