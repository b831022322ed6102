"""`RecordEpisodes`: one recording of a Gymnasium environment, single or vector."""

import json
import math
import secrets
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from time import monotonic
from typing import Any, NamedTuple

import mujoco
import numpy as np
from gymnasium import Wrapper, spaces
from gymnasium.vector import VectorWrapper

from simtake.capture.device_arrays import to_host
from simtake.capture.engine import Engine, new_engine
from simtake.capture.recorder import close_after, is_failure
from simtake.capture.simulation_folder import remembered_files
from simtake.core.diagnostics import warn
from simtake.core.errors import InputError, SimtakeError, StateError
from simtake.core.files import PathLike
from simtake.core.take import DEFAULT_FPS
from simtake.gym import tap
from simtake.gym.tap import StepReport
from simtake.gym.wrappers import EitherWrapper, in_each, models_of
from simtake.physics.copies import footprint, grid
from simtake.physics.state import Snapshot, initial_data
from simtake.physics.stored_model import compiled_words, copy_files, save_compiled
from simtake.physics.to_usd import write_model_stage
from simtake.store import folders
from simtake.store.journal.step_writer import StepLayout, StepWriter, shortcut
from simtake.store.journal.writer import JournalWriter
from simtake.store.schema import SessionFacts, StepsFacts, to_json
from simtake.store.tracks import BODIES, CLOCK, standard_tracks

_NUMERIC = (spaces.Box, spaces.Discrete, spaces.MultiBinary, spaces.MultiDiscrete)
_SOONEST, _LATEST = 1 / 30, 1 / 4
_SHARE = 0.002
Trigger = Callable[[int], bool]


class RecordEpisodes(EitherWrapper):
    """Records a MuJoCo environment, single or vector, without changing what it does. `close` finishes the folder.

    An episode has N actions and N+1 states, and the channels `observation`, `actions`, `reward`, `terminated` and
    `truncated`, as this wrapper sees them. A step is safe once it returns. An episode that an exception or Ctrl+C
    breaks off is stored as cut short.

    Args:
        out: The folder to make; by default `recordings/<YYYY-MM-DD_HH-MM-SS>`.
        every: Keep episodes 0, `every`, 2 * `every` and so on, counted over all environments as they are reset.
        episode_trigger: Instead, a function of that number which says whether to keep the episode.
        usd: Bake the USD animations at close. `simtake.export` can do it later.
        metadata: Stored with the recording, as JSON.
        overwrite: Replace a recording that is in `out` already.
        append: Add to a recording of the same bodies that is in `out` already.
        fsync: Wait for the disk on every step, so that a power cut loses nothing either.

    Attributes:
        env: The wrapped environment.
    """

    def __init__(
        self,
        env: Any,
        out: PathLike | None = None,
        *,
        every: int | None = None,
        episode_trigger: Trigger | None = None,
        usd: bool = False,
        metadata: Mapping[str, Any] | None = None,
        overwrite: bool = False,
        append: bool = False,
        fsync: bool = False,
    ) -> None:
        self._trigger = _trigger(every, episode_trigger)
        model = models_of(env, "RecordEpisodes")[0]
        super().__init__(env)
        count = env.num_envs if self._vector else None
        observations = env.single_observation_space if self._vector else env.observation_space
        actions = env.single_action_space if self._vector else env.action_space
        self._observations, self._actions = (
            list(_leaves(observations, "observation")),
            list(_leaves(actions, "actions")),
        )
        about = _known(action_names=_action_names(model, actions), **in_each(env, _registration)[0])
        about |= metadata or {}
        with new_engine(out, overwrite=overwrite, fsync=fsync, append=append) as self._engine:
            _open_journal(self._engine, env, model, count, usd, about)
        self._report = f"_simtake_report_{secrets.token_hex(4)}"
        in_each(env, tap.install, self._report, compiled_words(model), _is_stock(env))
        self._base, self._preview = env.unwrapped, _Preview(self._engine.journal, model)
        self._logs: list[StepWriter | None] = [None] * (count or 1)
        self._passing_over = [False] * (count or 1)
        self._layouts: dict[Any, StepLayout] = {}
        self._episodes = 0
        self._clock = self._reached = 0.0  # Environments share a clock, so that they play side by side as they ran.

    @property
    def path(self) -> Path:
        """The recording's folder."""
        return self._engine.path

    def reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> tuple[Any, Any]:
        """Reset the environment, which ends the episode under way and starts the next."""
        logs = self._logs.copy()
        try:
            with self._engine:
                observation, info = self.env.reset(seed=seed, options=options)
                reports = self._reports()
                self._start_episodes(reports, observation, info)
                self._preview.show(reports)
        except BaseException:
            if logs != self._logs:
                self._cut_short(logs)
            raise
        return observation, info

    def step(self, action: Any) -> tuple[Any, Any, Any, Any, Any]:
        """Step the environment, and record the step."""
        actions = [leaf.pick(action).copy() for leaf in self._actions]  # An environment may clip them in place.
        try:
            result = self.env.step(action)
        except BaseException:
            self._break_off()
            raise
        return self._recorded(actions, result)

    def _recorded(self, actions: list[np.ndarray], result: Any) -> Any:
        logs, self._clock = self._logs.copy(), self._reached
        try:
            with self._engine:
                reports = self._reports()
                for number, report in enumerate(reports):
                    if report.marks:
                        self._add_step(number, report, actions, result)
                self._start_episodes(reports, result[0], result[4])
                self._preview.show(reports)
        except BaseException:
            self._cut_short(logs)
            raise
        return result

    def close(self, **options: Any) -> None:
        """End the episodes under way, finish the folder, and close the environment.

        If an exception is on its way, as in a `with` block or a `finally`, they are stored as cut short.
        """
        error = sys.exception()  # An outer wrapper's `__exit__` passes nothing on: it only calls this.
        try:
            if self._engine.journal.closed:
                return
            if is_failure(error):
                self._cut_short(self._logs)
                close_after(self._engine, error)
            else:
                self._finish()
        finally:
            self.env.close(**options)

    def _finish(self) -> None:
        try:
            with self._engine:
                for number in range(len(self._logs)):
                    self._end(number)
        finally:
            self._engine.close()

    def _reports(self) -> Sequence[StepReport]:
        return self._base.call(self._report) if self._vector else [getattr(self._base, self._report)()]

    def _start_episodes(self, reports: Sequence[StepReport], observation: Any, info: Any) -> None:
        for number, report in enumerate(reports):
            if report.first is None:
                continue
            self._end(number)
            episode, self._episodes = self._episodes, self._episodes + 1
            self._passing_over[number] = not self._trigger(episode)
            if not self._passing_over[number]:
                row = number if self._vector else None
                about = _known(episode=episode, seed=report.seed, layout_id=_from_info(info, "layout_id", row))
                seen = [np.array(each) for each in self._seen(observation, row)]
                self._logs[number] = StepWriter(self._engine.journal, number, about, report.first, seen)

    def _add_step(self, number: int, report: StepReport, actions: list[np.ndarray], result: tuple[Any, ...]) -> None:
        if (log := self._logs[number]) is None or not report.finite:
            if not self._passing_over[number]:
                cause = "has no episode under way" if log is None else "has diverged"
                warn(f"Environment {number} {cause}, so its steps are not recorded until it is reset.")
            self._end(number)
            self._passing_over[number] = True
            return
        observation, outcome, info, row = result[0], result[1:4], result[4], None
        if self._vector:
            row, actions, outcome = number, [each[number] for each in actions], tuple(each[number] for each in outcome)
        if report.first is not None:
            (observation, info), row = _before_reset(info, row), None
        values = self._seen(observation, row) + actions
        if log.layout is None:
            self._begin(log, report, values)
        log.step(report.marks, report.timestep, values, *outcome)
        log.success, log.broken_off = _success_in(info, row), False
        if self._vector:
            self._reached = max(self._reached, log.time)
        if outcome[1] or outcome[2]:
            self._end(number)

    def _begin(self, log: StepWriter, report: StepReport, values: list[np.ndarray]) -> None:
        if report.edits is None:
            raise InputError(
                f"The model of environment {log.row} has other parts than the recording's. Its values may differ "
                "between episodes and environments, but not its bodies, names or assets. Give each model a recording."
            )
        if (key := tuple([(each.dtype, each.shape) for each in values])) not in self._layouts:
            leaves = self._observations + self._actions
            pairs = zip(leaves, values, strict=True)
            arrays = [(np.promote_types(leaf.space.dtype, value.dtype), value.shape) for leaf, value in pairs]
            self._layouts[key] = StepLayout([leaf.name for leaf in leaves], arrays)
        log.begin(self._clock, report.timestep, report.edits, self._layouts[key], values)

    def _seen(self, observation: Any, row: int | None) -> list[np.ndarray]:
        values = [leaf.pick(observation) for leaf in self._observations]
        return values if row is None else [each[row] for each in values]

    def _end(self, number: int) -> None:
        if log := self._logs[number]:
            log.end()
            self._logs[number] = None

    def _break_off(self) -> None:
        """The environment raised. The caller may catch that and step on, or else reset or close."""
        for log in filter(None, self._logs):
            log.broken_off = True

    def _cut_short(self, logs: list[StepWriter | None]) -> None:
        """End episodes that cannot go on, as when a step is missing from the journal."""
        self._logs = [None] * len(logs)
        if not self._engine.journal.closed:
            with suppress(SimtakeError), self._engine:
                for log in filter(None, logs):
                    log.end(complete=False)


class _RecordSingle(RecordEpisodes, Wrapper):  # type: ignore[misc]
    _layout: StepLayout | None = None
    _action: tuple[Any, ...] | None = None
    """The type and shape of an action that can take the shortcut."""

    def step(self, action: Any) -> tuple[Any, Any, Any, Any, Any]:
        log = self._logs[0]
        if log is None or log.layout is None or log.broken_off or type(action) is not np.ndarray:
            return super().step(action)
        if log.layout is not self._layout:
            self._prepare(log.layout)
        if (action.dtype, action.shape) != self._action:
            return super().step(action)
        given = action.tobytes()
        try:
            result = self.env.step(action)
        except BaseException:
            self._break_off()
            raise
        try:
            done = monotonic() < self._preview.due and self._shortcut(log, given, result)
        except BaseException:
            self._cut_short([log])
            raise
        if not done:
            return self._recorded([np.frombuffer(given, action.dtype).reshape(action.shape)], result)
        info = result[4]
        log.success = _success_in(info, None) if "is_success" in info or "success" in info else None
        if result[2] or result[3]:
            with self._engine:
                self._end(0)
        return result

    def _prepare(self, layout: StepLayout) -> None:
        own, self._layout, self._action = getattr(self._base, self._report).__self__, layout, None
        if own.stock and layout.names == ["observation", "actions"]:
            self._shortcut, self._action = shortcut(own, layout, self._engine.journal.write), layout.arrays[1]


class _RecordVector(RecordEpisodes, VectorWrapper):
    pass


def _trigger(every: Any, trigger: Any) -> Trigger:
    if trigger is not None:
        if every is not None or not callable(trigger):
            raise InputError("episode_trigger must be a function of the episode's number, and cannot go with every=.")
        return trigger
    if every is not None and (isinstance(every, bool) or not isinstance(every, int | np.integer) or every < 1):
        raise InputError(f"every must be a whole number, 1 or more, not {every!r}.")
    return lambda episode: episode % (every or 1) == 0


def _is_stock(env: Any) -> bool:
    stock = type(env).__module__.startswith(("gymnasium.envs.mujoco.", "gymnasium.wrappers."))
    return stock and (env is env.unwrapped or _is_stock(env.env))


def _known(**values: Any) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value is not None}


class _Preview:
    """Frames for the studio to show during recording, which are no part of any episode.

    There are 4 to 30 in a second of wall time: as many as take a small share of it.
    """

    def __init__(self, journal: JournalWriter, model: mujoco.MjModel) -> None:
        self._journal, self._model = journal, model
        self._data, self._snapshot, self.due = mujoco.MjData(model), Snapshot(model), 0.0
        journal.frame[BODIES]["orientations"][..., 0] = 1

    def show(self, reports: Sequence[StepReport]) -> None:
        """Queue a frame of where the environments are now, if one is due."""
        if (now := monotonic()) < self.due:
            return
        frame, data = self._journal.frame, self._data
        for row, report in enumerate(reports):
            state = report.first or (report.marks[-1][1] if report.marks and report.finite else b"")
            if len(state) == self._snapshot.state.nbytes:
                self._snapshot.state[:] = np.frombuffer(state)
                self._snapshot.write(data)
                mujoco.mj_kinematics(self._model, data)
                frame[BODIES]["positions"][row], frame[BODIES]["orientations"][row] = data.xpos[1:], data.xquat[1:]
                frame[CLOCK]["sim_time"][:] = data.time
        self._journal.add_frame(frame)
        self.due = now + min(max(_SOONEST, (monotonic() - now) / _SHARE), _LATEST)


def _open_journal(
    engine: Engine, env: Any, model: mujoco.MjModel, count: int | None, usd: bool, metadata: Mapping[str, Any]
) -> None:
    """Write the stage and the model, and open the journal. `count` is None for a single environment."""
    seconds, source = in_each(env, _step_and_source)[0]
    data, stage = initial_data(model), folders.STAGE if count is None else folders.ENVIRONMENT
    scene = write_model_stage(model, data, engine.folder / stage, engine.folder / folders.ASSETS)
    save_compiled(model, engine.folder / "assets/model.mjb")
    facts = SessionFacts().updated(timestep=model.opt.timestep, model="assets/model.mjb")
    if files := remembered_files(source):
        facts = facts.updated(
            source=copy_files(files, engine.folder / "assets/source").relative_to(engine.folder).as_posix()
        )
    followers = list(scene.paths[len(scene.body_ids) :])
    steps = StepsFacts(version=1, joints=scene.joint_ids.tolist(), followers=followers)
    spacing = math.ceil(1.5 * np.ptp(footprint(model, data), axis=0)[:2].max()) or 1
    engine.open(
        standard_tracks(scene.paths[: len(scene.body_ids)], scene.joints, velocities=True),
        stage=stage,
        units=scene.units,
        fps=round(1 / seconds, 9) if seconds else DEFAULT_FPS,
        bake=usd,
        metadata=metadata,
        facts=facts.updated(steps=steps),
        libraries=["mujoco", "gymnasium"],
        envs=None if count is None else list(range(count)),
        origins=None if count is None else grid(count, spacing),
    )


def _step_and_source(env: Any, number: int) -> tuple[float | None, str | None]:
    return getattr(env, "dt", None), getattr(env, "fullpath", None)


class _Leaf(NamedTuple):
    """One array of a space, and the keys that lead to it."""

    name: str
    keys: tuple[Any, ...]
    space: Any

    def pick(self, value: Any) -> np.ndarray:
        for key in self.keys:
            value = value[key]
        return value if isinstance(value, np.ndarray) else to_host(value, self.name)


def _leaves(space: spaces.Space[Any], name: str, keys: tuple[Any, ...] = ()) -> Iterator[_Leaf]:
    """Named `name`, or for dictionaries and tuples `name/<key>`."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, part in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            yield from _leaves(part, f"{name}/{key}", (*keys, key))
    elif isinstance(space, _NUMERIC):
        yield _Leaf(name, keys, space)
    else:
        warn(f"{name} is not recorded: its space, {type(space).__name__}, is not an array of numbers.")


def _action_names(model: mujoco.MjModel, space: spaces.Space[Any]) -> list[str] | None:
    """If there is an action for each actuator: its name, or else that of its joint."""
    count = len(model.actuator_trnid)
    if space.shape != (count,):
        return None
    drives_joint = model.actuator_trntype == int(mujoco.mjtTrn.mjTRN_JOINT)
    joints = [model.joint(model.actuator_trnid[each, 0]).name if drives_joint[each] else "" for each in range(count)]
    names = [model.actuator(each).name or joints[each] for each in range(count)]
    return [name if name and names.count(name) == 1 else f"actuator_{each}" for each, name in enumerate(names)]


def _registration(env: Any, number: int) -> dict[str, Any]:
    """`env_id`, and as `env_kwargs` the arguments that one environment was made with, if JSON can hold them."""
    if (spec := env.spec) is None:
        return {}
    arguments = {}
    for key, value in spec.kwargs.items():
        if key != "render_mode":
            with suppress(InputError):
                arguments[key] = json.loads(to_json(value))
    return {"env_id": spec.id} | ({"env_kwargs": arguments} if arguments else {})


def _from_info(info: Any, key: str, row: int | None) -> Any:
    """One environment's value, or None. A vector environment has a mask `_<key>` beside each key, or a list."""
    if row is None or not isinstance(info, Mapping):
        return (info if row is None else info[row]).get(key)
    mask = info.get(f"_{key}")
    if key not in info or (mask is not None and not mask[row]):
        return None
    if isinstance(info[key], Mapping):
        return {inner: _from_info(info[key], inner, row) for inner in info[key] if not str(inner).startswith("_")}
    return info[key][row]


def _success_in(info: Any, row: int | None) -> bool | None:
    for key in ("is_success", "success"):
        if (key in info or isinstance(info, list)) and (value := _from_info(info, key, row)) is not None:
            return bool(np.all(value))
    return None


def _before_reset(info: Any, row: int | None) -> tuple[Any, Any]:
    """The observation and info of a step that was followed at once by a reset."""
    for key in ("final_obs", "final_observation"):
        if (observation := _from_info(info, key, row)) is not None:
            return observation, _from_info(info, "final_info", row) or {}
    raise StateError(
        "A wrapper reset the environment in the step that ended its episode, and left no info['final_obs']. "
        "Put RecordEpisodes inside that wrapper."
    )
