"""Checking every run of an experiment, and working out its episodes, before any physics."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache

from simtake.core.errors import InputError, SimtakeError, listing, warn
from simtake.evaluation.actions import RecordedActions
from simtake.evaluation.context import names_code, with_file_moved
from simtake.evaluation.definitions import Builder, Experiment, Run
from simtake.evaluation.jobs import EpisodeJob, Keep, RunSetup, load_with
from simtake.evaluation.tasks import subtasks_of, task_seconds
from simtake.layouts.building import load_environment
from simtake.layouts.environment import Environment, Task, step_seconds
from simtake.layouts.jsonl import each_layout
from simtake.layouts.layout import Foreign, Layout, numbered_id
from simtake.layouts.matching import check_against
from simtake.layouts.placement import Pools


@dataclass(frozen=True)
class Plan:
    """A run that is known to be sound."""

    run: Run
    setup: RunSetup
    environment: Environment
    recorded: Sequence[Sequence[Layout]]
    """For each rebuild, the layouts to replay: none if the run places its own."""

    def episodes_in(self, rebuild: int) -> int | None:
        """How many episodes a rebuild has, or None if it has a number of steps instead."""
        limit = self.run.rollout_limit
        if limit.num_episodes:
            each, remainder = divmod(limit.num_episodes, self.run.num_rebuilds)
            return each + (rebuild < remainder)
        return None if limit.num_steps else limit.num_episodes_per_rebuild or len(self.recorded[rebuild])

    def jobs(self, rebuild: int) -> Iterator[EpisodeJob]:
        """The episodes of a rebuild, without end. Episode i gets layout i."""
        if recorded := self.recorded[rebuild]:
            for index, (place, layout) in enumerate(itertools.cycle(enumerate(recorded))):
                yield EpisodeJob(rebuild, index, layout, place)
        for index, layout in enumerate(_placed(self.environment, self.run.environment_builder, rebuild)):
            yield EpisodeJob(rebuild, index, layout)


def _placed(environment: Environment, builder: Builder, rebuild: int) -> Iterator[Layout]:
    """One pool serves every episode, so that their layouts do not depend on `num_envs`."""
    params = environment.placer_params
    if not builder.solve_relations or not environment.relations:
        yield from itertools.repeat(Layout("initial_poses", {}))
    seed = next(each for each in (builder.placement_seed, params.placement_seed, builder.seed) if each is not None)
    anew = params.resolve_on_reset if builder.resolve_on_reset is None else builder.resolve_on_reset
    chosen = params.model_copy(update={"placement_seed": None, "resolve_on_reset": anew})
    pools = Pools(replace(environment, placer_params=chosen), 1, seed + rebuild)
    for number in itertools.count() if anew else itertools.repeat(0):
        yield Layout(numbered_id(number), pools.next(0))


def plan_runs(experiment: Experiment, assets: str | None, allow_code: bool, keep: Keep) -> list[Plan]:
    """A plan for each run, or an error that names the first run that is at fault."""
    planner, plans = _Planner(experiment, assets, allow_code, keep, cache(load_environment)), []
    for name, run in experiment.runs.items():
        try:
            plans.append(planner.plan(name, run))
        except SimtakeError as error:
            raise type(error)(f"{experiment.source}: runs.{name}: {error}") from error
    if unused := dict.fromkeys(note for plan in plans for note in _unused(plan)):
        warn(f"{experiment.source}: not used: {'; '.join(unused)}.")
    return plans


@dataclass(frozen=True)
class _Planner:
    experiment: Experiment
    assets: str | None
    allow_code: bool
    keep: Keep
    build: Callable[..., Environment]

    def plan(self, name: str, run: Run) -> Plan:
        builder, kind = run.environment_builder, run.environment.type
        if not kind.lower().endswith((".yaml", ".yml")):
            raise InputError(f"environment.type must be a spec's YAML file. No environment is registered as {kind!r}.")
        spec, assets = self._path(kind), self._path(own) if (own := run.assets or builder.assets) else self.assets
        environment = self.build(spec, assets=assets)
        setup = self._setup(name, run, environment)
        read = cache(lambda path: self._layouts(path, environment))
        recorded = [read(path) for path in run.replay_paths] or [[]] * run.num_rebuilds
        plan, policy = Plan(run, setup, environment, recorded), load_with(setup, environment).policy
        for rebuild in range(run.num_rebuilds):
            if (count := plan.episodes_in(rebuild)) == 0:
                raise InputError("rollout_limit needs num_episodes or num_steps, since there are no layouts to replay.")
            for job in itertools.islice(plan.jobs(rebuild), min(count or 1, len(recorded[rebuild]) or 1)):
                if isinstance(policy, RecordedActions):
                    policy.track_for(job.layout.layout_id, rebuild, job.index)
        return plan

    def _setup(self, name: str, run: Run, environment: Environment) -> RunSetup:
        builder, success = run.environment_builder, run.task.success
        kinds = [] if success else [subtask.kind for subtask in subtasks_of(environment)]
        policy = {"type": self._code(run.policy.type), "path": run.policy.path and self._path(run.policy.path)}
        seconds = run.task.episode_length_s or task_seconds(environment)
        return RunSetup(
            name=name,
            policy=run.policy.model_copy(update=policy),
            success=success and self._code(success),
            code={kind: self._code(kind) for kind in kinds},
            instruction=builder.language_instruction or (environment.task or Task()).description,
            seed=builder.seed,
            num_envs=builder.num_envs,
            max_steps=max(1, math.ceil(seconds / step_seconds(environment) - 1e-6)),
            restore_joints=builder.restore_joints,
            keep=self.keep,
        )

    def _layouts(self, path: str, environment: Environment) -> list[Layout]:
        """Without their reports and foreign keys, which are most of their size."""
        nothing = Foreign()
        layouts = [replace(each, validation=None, foreign=nothing) for each in each_layout(self._path(path))]
        check_against(layouts, environment, path)
        return layouts

    def _path(self, path: str) -> str:
        return str(self.experiment.find(path))

    def _code(self, name: str) -> str:
        """A name that is allowed, with the path of its file, if it has one, made absolute."""
        if names_code(name) and not self.allow_code:
            raise InputError(f"{name!r} is code. If you trust it, pass --allow-code (allow_code=True).")
        return with_file_moved(name, self._path)


def _unused(plan: Plan) -> Iterator[str]:
    builder = plan.run.environment_builder
    if builder.presets is not None:
        yield "presets, since the physics is MuJoCo's"
    if builder.env_spacing is not None:
        yield "env_spacing, since each episode has a simulation of its own"
    if (builder.device or "cpu").lower() != "cpu":
        yield "device, since MuJoCo runs on the CPU"
    placing = [key for key in ("placement_seed", "resolve_on_reset") if getattr(builder, key) is not None]
    if placing and (plan.recorded[0] or not builder.solve_relations):
        yield f"{listing(placing)} of {plan.setup.name}, which solves no relations"
