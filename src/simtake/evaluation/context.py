"""A user's policy or success function: loading it by name, and the `Episode` that it is given."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import mujoco
import numpy as np

from simtake.core.errors import InputError
from simtake.core.user_code import load_function
from simtake.layouts.environment import Environment


@dataclass(eq=False)
class Episode:
    """The optional third argument of a policy or a success function. Each episode gets a new one.

    Attributes:
        environment: The scene, with a model of the episode's own.
        index: The episode's number in its rebuild, from 0.
        rebuild: The rebuild's number in its run, from 0.
        layout_id: The layout that the episode starts from.
        instruction: The task in words.
        seed: Made from the run's seed, `rebuild` and `index`.
        params: The run's `policy.params`.
        step: Steps of the environment so far.
        state: Empty at first, for whatever should last from one step to the next.
        rng: Seeded with `seed`.
    """

    environment: Environment
    index: int
    rebuild: int
    layout_id: str
    instruction: str
    seed: int
    params: Mapping[str, Any] = field(default_factory=dict)
    step: int = 0
    state: dict[str, Any] = field(default_factory=dict)
    rng: np.random.Generator = field(init=False)

    def __post_init__(self) -> None:
        self.rng = np.random.default_rng(self.seed)


StepFunction = Callable[[mujoco.MjModel, mujoco.MjData, Episode], Any]


def names_code(name: str) -> bool:
    """Whether a name is `module:function` or `file.py:function`, and not that of something built in."""
    return ":" in name


def code_file(name: str) -> str | None:
    """The file of a name that is `file.py:function`."""
    home = name.rpartition(":")[0]
    return home if home.lower().endswith(".py") else None


def with_file_moved(name: str, moved: Callable[[str], object]) -> str:
    """A `file.py:function` name with its file replaced by `moved(file)`. Any other name is returned unchanged."""
    file = code_file(name)
    return name if file is None else f"{moved(file)}{name.removeprefix(file)}"


def step_function(reference: str, what: str) -> StepFunction:
    """Load a user's function of (model, data) or (model, data, episode), adapted to take all three."""
    function = load_function(reference, what)
    parameters = inspect.signature(function).parameters.values()
    positional = [each for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]
    needed = sum(each.default is each.empty for each in positional)
    if needed > 3 or (len(positional) < 2 and not any(each.kind == each.VAR_POSITIONAL for each in parameters)):
        raise InputError(f"{what} {reference} must take (model, data) or (model, data, episode).")
    if needed == 3 or [each.name for each in positional[2:3]] == ["episode"]:
        return function
    return lambda model, data, episode: function(model, data)
