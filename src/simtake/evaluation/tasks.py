"""When an episode has succeeded, and when it is over."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import mujoco
import numpy as np
from pydantic import ConfigDict

from simtake.core.errors import InputError, listing, suggestion, warn
from simtake.evaluation.context import Episode, StepFunction, names_code, step_function
from simtake.evaluation.definitions import Duration
from simtake.evaluation.placing import Placing, assets_of
from simtake.layouts.environment import Environment, Subtask, Task, plain_kind
from simtake.layouts.validating import Settings, validated

DEFAULT_SECONDS = 20.0
_KINDS = ("PickAndPlaceTask", "NoTask")


class _Timed(Settings):
    model_config = ConfigDict(extra="allow")

    episode_length_s: Duration | None = None


class _PickAndPlace(_Timed):
    pick_up_object: Any = None
    destination_location: Any = None
    background_scene: str | None = None


@dataclass(frozen=True)
class Move:
    """A goal: this object in or on that destination."""

    target: str
    destination: str


@dataclass(frozen=True)
class Goals:
    """A task, ready to judge episodes by. With no goal, success is unknown."""

    goals: tuple[Move | StepFunction, ...]
    in_order: bool


def subtasks_of(environment: Environment) -> tuple[Subtask, ...]:
    return (environment.task or Task()).subtasks


def task_seconds(environment: Environment) -> float:
    """The sum of the subtasks' `episode_length_s`."""
    lengths = [_params(_Timed, subtask.params, environment).episode_length_s for subtask in subtasks_of(environment)]
    return sum(length or DEFAULT_SECONDS for length in lengths) or DEFAULT_SECONDS


def load_goals(environment: Environment, code: Mapping[str, str], success: str | None) -> Goals:
    """The spec's task, unless `success` replaces it. `code` gives the whole reference for each kind that names some."""
    if success:
        return Goals((step_function(success, "The success function"),), False)
    goals: list[Move | StepFunction] = []
    for subtask in subtasks_of(environment):
        if names_code(subtask.kind):
            goals.append(step_function(code[subtask.kind], "The success function"))
        elif subtask.is_pick_and_place:
            goals.append(_move(subtask, environment))
        elif plain_kind(subtask.kind) not in ("notask", "none"):
            raise InputError(
                f"{environment.name}: a task of kind {subtask.kind!r} cannot be judged. "
                f"{suggestion(subtask.kind, _KINDS)} Or give the run a task.success of your own."
            )
    return Goals(tuple(goals), (environment.task or Task()).composition == "sequential")


def _params(model: Any, params: Mapping[str, Any], environment: Environment) -> Any:
    return validated(model, dict(params), f"{environment.name}: the params of its task")


def _move(subtask: Subtask, environment: Environment) -> Move:
    params = _params(_PickAndPlace, subtask.params, environment)
    if params.model_extra:
        warn(f"{environment.name}: a pick-and-place is judged without {listing(params.model_extra)}.")
    return Move(*(asset.key for asset in assets_of(subtask, environment)))


class Judge:
    """Follows one episode. Goals in order are each reached once, in turn; the others must all hold at one time.

    Attributes:
        reached: For each goal, whether it counts as done.
    """

    def __init__(self, goals: Goals, data: mujoco.MjData, episode: Episode) -> None:
        self._data, self._episode, self._in_order = data, episode, goals.in_order
        self._tests = [
            Placing(episode.environment, data, goal.target, goal.destination) if isinstance(goal, Move) else goal
            for goal in goals.goals
        ]
        self.reached = [False] * len(self._tests)

    @property
    def success(self) -> bool | None:
        return all(self.reached) if self.reached else None

    def is_over(self) -> bool:
        """Look at the state after a step."""
        for place, test in enumerate(self._tests):
            holds = self._holds(test)
            if self._in_order:
                holds = self.reached[place] or (holds and all(self.reached[:place]))
            self.reached[place] = holds
        return bool(self.success) or any(test.dropped for test in self._open_moves())

    def ending(self) -> tuple[str, str]:
        """`success`, `dropped` or `timeout`, and for a failure its cause in words."""
        if self.success is not False:
            return "success" if self.success else "timeout", ""
        if dropped := [test for test in self._open_moves() if test.dropped]:
            return "dropped", dropped[0].shortfall(self._data)
        first = self._tests[self.reached.index(False)]
        cause = first.shortfall(self._data) if isinstance(first, Placing) else "the success function is false"
        return "timeout", f"out of time: {cause}"

    def _open_moves(self) -> list[Placing]:
        pairs = zip(self._tests, self.reached, strict=True)
        return [test for test, done in pairs if isinstance(test, Placing) and not done]

    def _holds(self, test: Placing | StepFunction) -> bool:
        if isinstance(test, Placing):
            return test(self._data)
        verdict = test(self._episode.environment.model, self._data, self._episode)
        if not isinstance(verdict, bool | np.bool_):
            raise InputError(f"A success function must return True or False, not {verdict!r:.60}.")
        return bool(verdict)
