"""What robomimic's training needs of a demo, and other sources lack."""

import numpy as np

from simtake.core.channels import OBSERVATIONS
from simtake.core.errors import InputError, warn
from simtake.core.lazy import Array, LazyArray, rows_of
from simtake.formats.demonstrations.demo import Demo

UNOBSERVED_END = "Nothing was observed after the last step, so its next_obs repeats the latest observation."


def observation_name(name: str, group: str = "obs") -> str:
    """Where a channel goes. robomimic reads only the datasets directly in the groups `obs` and `next_obs`."""
    top, _, rest = name.partition("/")
    return f"{group}/" + (rest if top in OBSERVATIONS and rest else name).replace("/", "_")


def complete(demo: Demo) -> None:
    """Make the observations a flat group of arrays, and add `next_obs`, `rewards` and `dones` if they are missing."""
    count = len(demo.tables.get("actions", ()))
    _flatten_observations(demo)
    _add_next_observations(demo, count)
    for name, table in demo.tables.items():
        if name.startswith(("obs/", "next_obs/")) and table.ndim == 1:  # Training indexes into each observation.
            demo.tables[name] = _as_column(table)
    if "rewards" not in demo.tables:
        demo.tables["rewards"] = np.zeros(count)
        warn("There are no rewards, so robomimic's are all 0.")
    demo.tables.setdefault("dones", (np.arange(count) == count - 1).astype(np.int64))


def _flatten_observations(demo: Demo) -> None:
    """Isaac Lab's `obs` is one dataset if a task concatenates its terms, and may hold groups."""
    for name in [name for name in demo.tables if name.partition("/")[0] in ("obs", "next_obs")]:
        if (place := observation_name(name.removeprefix("next_"), name.partition("/")[0])) == name:
            continue
        if place in demo.tables:
            raise InputError(f"robomimic reads no group within obs, and {name} cannot become {place}, which exists.")
        demo.tables[place] = demo.tables.pop(name)
        if name in demo.labels:
            demo.labels[place] = demo.labels.pop(name)


def _add_next_observations(demo: Demo, count: int) -> None:
    lacking = [name for name in demo.tables if name.startswith("obs/") and f"next_{name}" not in demo.tables]
    for name in lacking:
        table = demo.tables[name]
        demo.tables[f"next_{name}"] = rows_of(table, np.arange(1, len(table) + 1)[:count].clip(max=len(table) - 1))
    if any(len(demo.tables[name]) <= count for name in lacking):
        warn(UNOBSERVED_END)


def _as_column(table: Array) -> LazyArray:
    return LazyArray((len(table), 1), table.dtype, lambda start, stop: table[start:stop][:, None])
