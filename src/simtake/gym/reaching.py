"""Getting at the MuJoCo environments under any wrappers, in this process or in a vector environment's workers."""

import inspect
from collections.abc import Callable
from typing import Any

import gymnasium
import mujoco
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv

from simtake.core.errors import InputError

_ERRAND = "_simtake_errand"


def in_each(env: Any, function: Callable[..., Any], *arguments: Any) -> list[Any]:
    """The results of `function(unwrapped, number, *arguments)` for each environment, run where that lives."""
    base = env.unwrapped
    if not isinstance(base, AsyncVectorEnv):
        members = base.envs if isinstance(base, SyncVectorEnv) else [base]
        return [function(each.unwrapped, number, *arguments) for number, each in enumerate(members)]
    base.set_attr(_ERRAND, [_Errand(function, number) for number in range(base.num_envs)])
    return list(base.call(_ERRAND, *arguments))


class _Errand:
    """A worker calls an attribute without passing it the environment, so that is looked up in the worker's frame."""

    def __init__(self, function: Callable[..., Any], number: int) -> None:
        self._function, self._number = function, number

    def __call__(self, *arguments: Any) -> Any:
        frame = inspect.currentframe()
        while frame := frame and frame.f_back:
            for value in frame.f_locals.values():
                if isinstance(value, gymnasium.Env) and value.has_wrapper_attr(_ERRAND):
                    return self._function(value.unwrapped, self._number, *arguments)
        raise InputError("This AsyncVectorEnv has a worker of its own, in which simtake cannot find the environment.")


def models_of(env: Any, wrapper: str) -> list[mujoco.MjModel]:
    """The model of each environment; a copy, if that is in another process."""
    if not isinstance(env, gymnasium.Env | VectorEnv):
        raise InputError(f"{wrapper} needs a Gymnasium environment, as from gymnasium.make, not {env!r}.")
    if isinstance(env, VectorEnv) and not isinstance(env.unwrapped, SyncVectorEnv | AsyncVectorEnv):
        raise InputError(
            f"{wrapper} needs MuJoCo environments in a SyncVectorEnv or an AsyncVectorEnv, not a "
            f"{type(env.unwrapped).__name__}. For any other simulator, use simtake.record_arrays."
        )
    models = in_each(env, _model)
    if name := next((each for each in models if isinstance(each, str)), None):
        raise InputError(
            f"{wrapper} needs a MuJoCo environment, and {name} has no `model` and `data` of MuJoCo's. "
            "For any other simulator, use simtake.record_arrays."
        )
    return models


def _model(env: Any, number: int) -> Any:
    """Or the name of an environment that has none: an error would end its worker."""
    model, data = getattr(env, "model", None), getattr(env, "data", None)
    return model if isinstance(model, mujoco.MjModel) and isinstance(data, mujoco.MjData) else type(env).__name__
