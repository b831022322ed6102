"""Finding the MuJoCo environments under any wrappers, and one class name for Gymnasium's two kinds of wrapper."""

import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self

import gymnasium
import mujoco
from gymnasium import Wrapper
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv, VectorWrapper

from simtake.core.errors import InputError

_WORKER_CALL = "_simtake_errand"


def innermost(env: Any) -> Any:
    """The Gymnasium environment under all wrappers. `unwrapped` can go further: in robosuite, to another interface."""
    while isinstance(env, Wrapper | VectorWrapper):
        env = env.env
    return env


def in_each(env: Any, function: Callable[..., Any], *arguments: Any) -> list[Any]:
    """The results of `function(innermost, number, *arguments)`, run in each environment's own process."""
    base = innermost(env)
    if not isinstance(base, AsyncVectorEnv):
        members = base.envs if isinstance(base, SyncVectorEnv) else [base]
        return [function(innermost(each), number, *arguments) for number, each in enumerate(members)]
    base.set_attr(_WORKER_CALL, [_WorkerCall(function, number) for number in range(base.num_envs)])
    return list(base.call(_WORKER_CALL, *arguments))


class _WorkerCall:
    """A worker calls an attribute without passing it the environment, so that is looked up in the worker's frame."""

    def __init__(self, function: Callable[..., Any], number: int) -> None:
        self._function, self._number = function, number

    def __call__(self, *arguments: Any) -> Any:
        frame = inspect.currentframe()
        while frame := frame and frame.f_back:
            for value in frame.f_locals.values():
                if isinstance(value, gymnasium.Env) and value.has_wrapper_attr(_WORKER_CALL):
                    return self._function(innermost(value), self._number, *arguments)
        raise InputError("This AsyncVectorEnv has a worker of its own, in which simtake cannot find the environment.")


def check_environment(env: Any, wrapper: str) -> None:
    """Refuse what is neither a Gymnasium environment nor a vector whose members can be reached."""
    if not isinstance(env, gymnasium.Env | VectorEnv):
        raise InputError(f"{wrapper} needs a Gymnasium environment, as from gymnasium.make, not {env!r}.")
    if isinstance(env, VectorEnv) and not isinstance(env.unwrapped, SyncVectorEnv | AsyncVectorEnv):
        raise InputError(
            f"{wrapper} needs MuJoCo environments in a SyncVectorEnv or an AsyncVectorEnv, not a "
            f"{type(env.unwrapped).__name__}. For any other simulator, use simtake.record_arrays."
        )


def named_simulation(env: Any) -> tuple[mujoco.MjModel, mujoco.MjData] | None:
    """An innermost environment's `model` and `data`, if it has those and they are MuJoCo's."""
    model, data = getattr(env, "model", None), getattr(env, "data", None)
    return (model, data) if isinstance(model, mujoco.MjModel) and isinstance(data, mujoco.MjData) else None


def models_of(env: Any, wrapper: str) -> list[mujoco.MjModel]:
    """The model of each environment, which is a copy if the environment is in another process."""
    check_environment(env, wrapper)
    models = in_each(env, _model)
    if name := next((each for each in models if isinstance(each, str)), None):
        raise InputError(
            f"{wrapper} needs a MuJoCo environment, and {name} has no `model` and `data` of MuJoCo's. "
            "For any other simulator, use simtake.record_arrays."
        )
    return models


def _model(env: Any, number: int) -> Any:
    """The environment's model; or else the name of its class, since raising an error would end its worker."""
    return (named_simulation(env) or [type(env).__name__])[0]


class EitherWrapper:
    """Calling a subclass makes whichever of its own two subclasses fits: a `Wrapper` or a `VectorWrapper`."""

    env: Any

    def __new__(cls, env: Any = None, *arguments: Any, **options: Any) -> Self:
        return super().__new__(_concrete_class(cls, isinstance(env, VectorEnv)))

    def __init__(self, env: Any) -> None:
        super().__init__(env)  # type: ignore[call-arg]
        self._vector = isinstance(env, VectorEnv)

    @classmethod
    def class_name(cls) -> str:
        return next(each for each in cls.__mro__ if not each.__name__.startswith("_")).__name__

    def __repr__(self) -> str:
        return f"<{self.class_name()}{self.env}>"

    __str__ = __repr__

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *details: object) -> None:
        self.close()

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...


def _concrete_class(cls: Any, vector: bool) -> Any:
    """`cls` as a wrapper of one kind. A user's subclass, which has no such pair, is joined to one of its parent's."""
    if {Wrapper, VectorWrapper} & set(cls.__mro__):
        return cls
    parent = next(each for each in cls.__mro__ if EitherWrapper in each.__bases__)
    own = next(each for each in parent.__subclasses__() if (VectorWrapper if vector else Wrapper) in each.__bases__)
    return own if cls is parent else type(cls.__name__, (cls, own), {"__module__": cls.__module__})
