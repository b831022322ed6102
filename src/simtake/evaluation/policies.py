"""The policies that a run can name."""

from typing import Any

import mujoco
import numpy as np

from simtake.core.errors import InputError, suggestion
from simtake.evaluation.actions import RecordedActions
from simtake.evaluation.context import Episode, StepFunction, names_code, step_function
from simtake.evaluation.definitions import PolicyChoice
from simtake.layouts.environment import Environment
from simtake.physics.start import control_addresses, position_drives

BUILT_IN = ("zero_action", "scripted_pick_and_place", "replay")


def load_policy(choice: PolicyChoice, environment: Environment) -> StepFunction:
    """The function that gives each step's controls. All that it remembers is in the episode's `state`."""
    if choice.type not in BUILT_IN and not names_code(choice.type):
        raise InputError(
            f"policy.type: there is no policy {choice.type!r}. {suggestion(choice.type, BUILT_IN)} "
            "One of your own is module:function or file.py:function."
        )
    if (choice.path is None) == (choice.type == "replay"):
        raise InputError("policy.path names the recorded actions: `replay` needs it, and no other policy takes it.")
    if names_code(choice.type):
        return step_function(choice.type, "The policy")
    if choice.params:
        raise InputError(f"policy.params is for a policy of your own; {choice.type} takes none.")
    if choice.path is not None:
        return RecordedActions(choice.path, environment)
    return _zero_action if choice.type == "zero_action" else _scripted(environment)


def _zero_action(model: mujoco.MjModel, data: mujoco.MjData, episode: Episode) -> np.ndarray | None:
    """No change to a position drive's target, and no force or speed from any other drive."""
    if episode.step:
        return None
    controls, held = np.zeros_like(data.ctrl), control_addresses(model)[position_drives(model)]
    controls[held] = data.ctrl[held]
    return controls


def _scripted(environment: Environment) -> StepFunction:
    from simtake.evaluation.scripted import PickAndPlace

    PickAndPlace(environment)  # It refuses a scene that it cannot work in.

    def act(model: mujoco.MjModel, data: mujoco.MjData, episode: Episode) -> Any:
        if not episode.step:
            episode.state["script"] = PickAndPlace(episode.environment)
            episode.state["script"].reset(data)
        return episode.state["script"](model, data)

    return act
