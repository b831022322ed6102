"""The unit of work and its result: plain values that can be sent to another process."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Literal, NamedTuple

from simtake.evaluation.context import StepFunction, with_file_moved
from simtake.evaluation.definitions import PolicyChoice
from simtake.evaluation.policies import load_policy
from simtake.evaluation.report.footprints import Footprint
from simtake.evaluation.results import Row
from simtake.evaluation.tasks import Goals, load_goals
from simtake.layouts.environment import Environment
from simtake.layouts.layout import Layout

Keep = Literal["failures", "all", "none"]


@dataclass(frozen=True)
class RunSetup:
    """What the episodes of one run have in common. Paths are absolute, and any code in it has been allowed."""

    name: str
    policy: PolicyChoice
    success: str | None
    code: Mapping[str, str]
    """The whole reference for each kind of subtask that names code."""
    instruction: str
    seed: int
    num_envs: int
    max_steps: int
    restore_joints: bool
    keep: Keep

    def with_paths(self, moved: Callable[[str], Path]) -> "RunSetup":
        """The same with each file that it names somewhere else."""
        code = partial(with_file_moved, moved=moved)
        policy = {"type": code(self.policy.type), "path": self.policy.path and str(moved(self.policy.path))}
        subtasks = {kind: code(name) for kind, name in self.code.items()}
        success = self.success and code(self.success)
        return replace(self, policy=self.policy.model_copy(update=policy), success=success, code=subtasks)


@dataclass(frozen=True)
class EpisodeJob:
    """One episode to run."""

    rebuild: int
    index: int
    layout: Layout
    source_index: int | None = None
    """The layout's place in its file, if it comes from one."""


@dataclass(frozen=True)
class EpisodeResult:
    """All that an episode leaves behind."""

    row: Row
    files: Mapping[str, bytes]
    """Its recording by relative path, or nothing if that is not kept."""
    footprints: tuple[Footprint, ...]
    """The scene from above at the reset."""
    warnings: tuple[str, ...] = ()


class LoadedRun(NamedTuple):
    environment: Environment
    policy: StepFunction
    goals: Goals


def load_run(setup: RunSetup, environment: Environment) -> LoadedRun:
    """The policy and task of a run."""
    goals = load_goals(environment, setup.code, setup.success)
    return LoadedRun(environment, load_policy(setup.policy, environment), goals)
