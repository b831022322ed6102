"""Observations, actions and infos as the channels and metadata of an episode."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import mujoco
import numpy as np
from gymnasium import spaces

from simtake.capture.device_arrays import to_host
from simtake.core.diagnostics import warn
from simtake.core.errors import InputError, StateError
from simtake.store.schema import to_json

_NUMERIC = (spaces.Box, spaces.Discrete, spaces.MultiBinary, spaces.MultiDiscrete)


class Leaf(NamedTuple):
    """One array of a space, and the keys that lead to it."""

    name: str
    keys: tuple[Any, ...]
    space: Any

    def pick(self, value: Any) -> np.ndarray:
        for key in self.keys:
            value = value[key]
        return value if isinstance(value, np.ndarray) else to_host(value, self.name)


def leaves(space: spaces.Space[Any], name: str, keys: tuple[Any, ...] = ()) -> Iterator[Leaf]:
    """Named `name`, or for dictionaries and tuples `name/<key>`."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, part in space.items() if isinstance(space, spaces.Dict) else enumerate(space):
            yield from leaves(part, f"{name}/{key}", (*keys, key))
    elif isinstance(space, _NUMERIC):
        yield Leaf(name, keys, space)
    else:
        warn(f"{name} is not recorded: its space, {type(space).__name__}, is not an array of numbers.")


def action_names(model: mujoco.MjModel, space: spaces.Space[Any]) -> list[str] | None:
    """If there is an action for each actuator: its name, or else that of its joint."""
    count = len(model.actuator_trnid)
    if space.shape != (count,):
        return None
    drives_joint = model.actuator_trntype == int(mujoco.mjtTrn.mjTRN_JOINT)
    joints = [model.joint(model.actuator_trnid[each, 0]).name if drives_joint[each] else "" for each in range(count)]
    names = [model.actuator(each).name or joints[each] for each in range(count)]
    return [name if name and names.count(name) == 1 else f"actuator_{each}" for each, name in enumerate(names)]


def registration(env: Any, number: int) -> dict[str, Any]:
    """`env_id`, and as `env_kwargs` the arguments that one environment was made with, if JSON can hold them."""
    if (spec := env.spec) is None:
        return {}
    arguments = {}
    for key, value in spec.kwargs.items():
        if key != "render_mode":
            with suppress(InputError):
                arguments[key] = json.loads(to_json(value))
    return {"env_id": spec.id} | ({"env_kwargs": arguments} if arguments else {})


def from_info(info: Any, key: str, row: int | None) -> Any:
    """One environment's value, or None. A vector environment has a mask `_<key>` beside each key, or a list."""
    if row is None or not isinstance(info, Mapping):
        return (info if row is None else info[row]).get(key)
    mask = info.get(f"_{key}")
    if key not in info or (mask is not None and not mask[row]):
        return None
    if isinstance(info[key], Mapping):
        return {inner: from_info(info[key], inner, row) for inner in info[key] if not str(inner).startswith("_")}
    return info[key][row]


def success_in(info: Any, row: int | None) -> bool | None:
    for key in ("is_success", "success"):
        if (key in info or isinstance(info, list)) and (value := from_info(info, key, row)) is not None:
            return bool(np.all(value))
    return None


def before_reset(info: Any, row: int | None) -> tuple[Any, Any]:
    """The observation and info of a step that was followed at once by a reset."""
    for key in ("final_obs", "final_observation"):
        if (observation := from_info(info, key, row)) is not None:
            return observation, from_info(info, "final_info", row) or {}
    raise StateError(
        "A wrapper reset the environment in the step that ended its episode, and left no info['final_obs']. "
        "Put RecordEpisodes inside that wrapper."
    )
