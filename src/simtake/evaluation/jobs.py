"""The unit of work and its result: plain values that can be sent to another process."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal, NamedTuple

from simtake.core.errors import SimtakeWarning
from simtake.evaluation.context import StepFunction
from simtake.evaluation.definitions import PolicyChoice
from simtake.evaluation.policies import load_policy
from simtake.evaluation.report.outlines import Outline
from simtake.evaluation.results import Row
from simtake.evaluation.tasks import Goals, load_goals
from simtake.layouts.building import load_environment
from simtake.layouts.environment import Environment
from simtake.layouts.layout import Layout

Keep = Literal["failures", "all", "none"]


@dataclass(frozen=True, eq=False)
class RunSetup:
    """What the episodes of one run have in common. Paths are absolute, and any code in it has been allowed."""

    token: str
    """Unique to this run of this evaluation. A process loads its scene and policy once for each token."""
    name: str
    spec: str
    assets: str | None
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

    def __hash__(self) -> int:
        return hash(self.token)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, RunSetup) and other.token == self.token


@dataclass(frozen=True)
class EpisodeJob:
    """One episode to run."""

    setup: RunSetup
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
    outlines: tuple[Outline, ...]
    """The scene from above at the reset."""
    warnings: tuple[str, ...] = ()


class Loaded(NamedTuple):
    environment: Environment
    policy: StepFunction
    goals: Goals


@lru_cache(maxsize=1)
def loaded(setup: RunSetup) -> Loaded:
    """The scene, policy and task of a run. Their warnings were given when the run was checked."""
    with warnings.catch_warnings(action="ignore", category=SimtakeWarning):
        return load_with(setup, load_environment(setup.spec, assets=setup.assets))


def load_with(setup: RunSetup, environment: Environment) -> Loaded:
    """The same for a scene that is built already."""
    goals = load_goals(environment, setup.code, setup.success)
    return Loaded(environment, load_policy(setup.policy, environment), goals)
