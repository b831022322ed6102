"""`ReplayLayouts`: episode i starts from layout i."""

from collections.abc import Mapping
from itertools import count
from typing import Any

import numpy as np
from gymnasium import Wrapper
from gymnasium.vector import VectorWrapper

from simtake.core.errors import InputError
from simtake.core.files import PathLike
from simtake.gym.wrappers import EitherWrapper, in_each, models_of
from simtake.layouts.jsonl import load_layouts
from simtake.layouts.layout import Layout, Names, bind

_ASSIGN = "_simtake_assign_layout"


class ReplayLayouts(EitherWrapper):
    """Starts episode i from layout i, and after the last layout from the first again. `info["layout_id"]` says which.

    Episodes are counted over all environments as they are reset. The layout is applied inside the innermost `reset`,
    so every wrapper, inside or outside this one, gets the observation of the layout.

    Args:
        env: A MuJoCo environment, single or vector, that has the `_get_obs()` of Gymnasium's own.
        path: A layout file.
        names: As for `Layout.apply`: what the model calls the things in the layouts.
        restore_joints: False restores root poses alone.

    Attributes:
        layouts: The file's layouts.
    """

    def __init__(self, env: Any, path: PathLike, *, names: Names | None = None, restore_joints: bool = True) -> None:
        models = models_of(env, "ReplayLayouts")
        self.layouts = load_layouts(path)
        try:
            for layout in self.layouts:
                bind(layout, models[0], names, restore_joints)
            for model in models[1:]:
                bind(self.layouts[0], model, names, restore_joints)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
        if problem := next(filter(None, in_each(env, _problem)), None):
            raise InputError(problem)
        super().__init__(env)
        in_each(env, _install, self.layouts, names, restore_joints, self._vector)
        if self._vector:
            _EpisodeCounter(env.unwrapped)


class _ReplaySingle(ReplayLayouts, Wrapper):  # type: ignore[misc]
    pass


class _ReplayVector(ReplayLayouts, VectorWrapper):
    pass


def _problem(env: Any, number: int) -> str | None:
    if hasattr(env, _ASSIGN):
        return "This environment replays layouts already. Make a new one for another file."
    if not callable(getattr(env, "_get_obs", None)):
        return f"ReplayLayouts cannot observe a layout: give {type(env).__name__} a method _get_obs() that does."
    return None


def _install(env: Any, *arguments: Any) -> None:
    setattr(env, _ASSIGN, _LayoutOnReset(env, *arguments).assign)


class _LayoutOnReset:
    """Applies a layout at each reset of one environment. In a vector, it waits to be told which."""

    def __init__(
        self, env: Any, number: int, layouts: list[Layout], names: Names | None, joints: bool, dealt: bool
    ) -> None:
        self._env, self._number, self._layouts, self._names, self._joints = env, number, layouts, names, joints
        self._own = None if dealt else count()
        self._assigned: int | None = None
        self._id: str | None = None
        self._reset, env.reset = env.reset, self._on_reset
        self._step, env.step = env.step, self._on_step

    def assign(self, episodes: Mapping[int, int]) -> None:
        self._assigned = episodes.get(self._number)

    def _on_reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, Any]:
        env, (observation, info) = self._env, self._reset(seed=seed, options=options)
        episode, self._assigned, self._id = next(self._own) if self._own else self._assigned, None, None
        if episode is not None:
            layout = self._layouts[episode % len(self._layouts)]
            layout.apply(env.model, env.data, self._names, self._joints)
            observation, self._id = env._get_obs(), layout.layout_id
            info = info | getattr(env, "_get_reset_info", dict)()
        return observation, info | {"layout_id": self._id}

    def _on_step(self, action: Any) -> tuple[Any, ...]:
        *result, info = self._step(action)
        return *result, info | {"layout_id": self._id}


class _EpisodeCounter:
    """Hands out the episodes' numbers to the environments of a vector, in order of time and then of environment."""

    def __init__(self, vector: Any) -> None:
        self._vector, self._episodes = vector, count()
        self._next_step = getattr(vector.autoreset_mode, "name", None) == "NEXT_STEP"
        self._due = np.zeros(vector.num_envs, bool)
        self._reset, vector.reset = vector.reset, self._on_reset
        self._step, vector.step = vector.step, self._on_step

    def _deal(self, mask: np.ndarray) -> None:
        if mask.any():
            self._vector.call(_ASSIGN, {int(number): next(self._episodes) for number in np.flatnonzero(mask)})
            self._due &= ~mask

    def _on_reset(self, *, seed: Any = None, options: dict[str, Any] | None = None) -> Any:
        self._deal(np.array((options or {}).get("reset_mask", np.ones_like(self._due)), bool))
        return self._reset(seed=seed, options=options)

    def _on_step(self, actions: Any) -> tuple[Any, ...]:
        self._deal(self._due.copy())
        observations, rewards, terminated, truncated, infos = self._step(actions)
        self._due = (terminated | truncated) & self._next_step
        # In same-step mode nobody knew who would end, so those that did are reset again, now with their layouts.
        if (unplaced := np.array([each is None for each in infos["layout_id"]])).any():
            observations, fresh = self._on_reset(options={"reset_mask": unplaced})
            _merge(infos, fresh, unplaced)
        return observations, rewards, terminated, truncated, infos


def _merge(infos: dict[str, Any], fresh: dict[str, Any], mask: np.ndarray) -> None:
    for key, values in fresh.items():
        if isinstance(values, dict):
            _merge(infos.setdefault(key, {}), values, mask)
        else:
            infos.setdefault(key, values)[mask] = values[mask]
