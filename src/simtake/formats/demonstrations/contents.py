"""What a take's demo holds: the datasets that it was read from, or else a row for each of its steps."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import h5py
import numpy as np

from simtake.core.channels import ENDS, REWARDS
from simtake.core.errors import InputError, listing, warn
from simtake.core.lazy import Array, LazyArray, rows_of
from simtake.core.series import Series
from simtake.core.take import Take
from simtake.formats.demonstrations.demo import Demo
from simtake.formats.demonstrations.files import ORIGIN
from simtake.formats.demonstrations.to_robomimic import UNOBSERVED_END, complete, observation_name
from simtake.formats.steps import (
    SLACK,
    Steps,
    are_controls,
    are_on_frames,
    joints_at,
    label,
    steps_of,
)


def demo_of(take: Take, format: str, fps: float | None, action: Sequence[str] | None) -> Demo:
    origin = take.provenance.get(ORIGIN, {})
    is_whole = origin.get("frames") == len(take.times) and not take.start_time and origin.get("rate") == take.fps
    is_at_home = (format == "isaaclab") == (origin.get("kind") == "Isaac Lab")
    is_kept = is_whole and (is_at_home or (format == "robomimic" and _has_steps(take)))
    is_kept = is_kept and not action and fps in (None, take.fps)
    demo = _as_read(take) if is_kept else _by_step(take, format, fps, action)
    demo.labels |= {name: own for name, own in origin.get("labels", {}).items() if not name.startswith("/")}
    if format == "robomimic" and not (is_kept and is_at_home):
        complete(demo)
    if left_out := ["events"] * bool(take.events) + ["USD properties"] * bool(take.properties):
        warn(f"Demonstrations have no place for {listing(left_out)}; the source keeps them.")
    return demo


def _has_steps(take: Take) -> bool:
    """Whether there are observations, and one table of actions."""
    actions = take.channels.get("actions")
    is_table = actions is not None and getattr(actions.values, "ndim", 0) == 2
    return is_table and any(name.partition("/")[0] == "obs" for name in take.channels)


def _as_read(take: Take) -> Demo:
    origin = take.provenance[ORIGIN]
    demo = Demo(take.fps if origin["rate_is_known"] else None, model_file=origin["model_file"])
    for name, series in take.channels.items():
        values = series.values
        rows = values if isinstance(values, np.ndarray | LazyArray) else np.array(list(values), h5py.string_dtype())
        if name in origin["joined"]:
            demo.add_states(name, rows)
        else:
            demo.tables[name] = rows
    return demo


def _by_step(take: Take, format: str, fps: float | None, action: Sequence[str] | None) -> Demo:
    from simtake.formats.demonstrations.to_flat_states import add_flat_states  # Both need MuJoCo.
    from simtake.formats.demonstrations.to_scene_states import add_scene_states

    steps, demo = steps_of(take, action), Demo(None)
    others = _numeric({name: each for name, each in take.channels.items() if name not in steps.sources})
    outcomes = {name: each for name, each in others.items() if name in REWARDS + ENDS}
    following = {name: each for name, each in others.items() if name.partition("/")[0] == "next_obs"}
    tree = {name: each for name, each in others.items() if name.startswith("states/")}
    seen = {name: each for name, each in others.items() if name not in outcomes | following | tree and name != "states"}
    steps = _paced(take, steps.observed_by([*seen.values(), *tree.values()]), fps, demo)
    demo.tables["actions"] = steps.actions
    for name, series in seen.items():
        place = name if ORIGIN in take.provenance else observation_name(name)
        if place in demo.tables:
            raise InputError(f"{label(take)} has two channels that would both be {place}, one of them {name!r}.")
        demo.tables[place] = _rows(series, steps.rows_before(series))
        if format == "robomimic" and place.partition("/")[0] == "obs":
            demo.tables[f"next_{place}"] = _rows(series, steps.rows_after(series))
            if ORIGIN in take.provenance and not following and series.times[-1] < steps.end - SLACK:
                warn(UNOBSERVED_END)
    demo.tables |= {name: _rows(series, steps.rows_after(series)) for name, series in following.items()}
    if take.joints and not any(name.partition("/")[0] == "obs" for name in demo.tables):
        moments = {"obs": steps.times, "next_obs": steps.ends} if format == "robomimic" else {"obs": steps.times}
        for group, times in moments.items():
            demo.tables[f"{group}/joint_pos"] = joints_at(take, list(take.joints), times).astype(np.float32)
    _add_outcomes(demo, steps, outcomes)
    for name, series in tree.items():
        demo.add_states(name, _rows(series, np.append(steps.rows_before(series)[0], steps.rows_after(series))))
    if not tree:
        (add_scene_states if format == "isaaclab" else add_flat_states)(demo, take, steps)
    return demo


def _numeric(channels: dict[str, Series]) -> dict[str, Series]:
    kept = {}
    for name, series in channels.items():
        values = series.values
        if not isinstance(values, np.ndarray | LazyArray) and len({np.shape(value) for value in values}) == 1:
            values = np.array(list(values))
        if len(series) and isinstance(values, np.ndarray | LazyArray) and values.dtype.kind in "biuf":
            kept[name] = replace(series, values=values)
    if odd := [name for name in channels if name not in kept]:
        warn(f"These channels are not numbers of one shape, and are left out: {listing(odd)}.")
    return kept


def _paced(take: Take, steps: Steps, fps: float | None, demo: Demo) -> Steps:
    """The steps to write, whose rate is noted in the demo. MuJoCo's controls change far more often than frames do."""
    own, count = steps.rate, len(steps)
    if not own:
        raise InputError(f"{label(take)} has no whole step: no action with a state before it and one after it.")
    if fps and fps > own * 1.001:
        raise InputError(f"{label(take)} has {own:g} actions a second, so it cannot have {fps:g} steps a second.")
    demo.rate = fps or own
    if fps and fps < own * 0.999:
        grid = np.arange(steps.times[0], steps.end - SLACK, 1 / fps)
        steps = steps.only(np.unique(np.searchsorted(steps.times, grid - SLACK).clip(max=count - 1)))
    elif not fps and are_controls(take, steps.sources) and own > take.fps * 1.001:
        steps, demo.rate = steps.only(np.flatnonzero(are_on_frames(take, steps.times))), take.fps
    if len(steps) < count:
        warn(f"Of {own:g} actions a second, {demo.rate:g} are kept, so replaying them will not give the same motion.")
    if steps.unobserved:
        warn(f"{steps.unobserved} first actions are left out, as they have no observation before them.")
    if len(steps) > 1 and (steps.end - steps.times[-1]) * demo.rate < 0.75:
        steps = replace(steps.only(np.arange(len(steps) - 1)), end=float(steps.times[-1]))
        warn("The last action is left out, as there is no state from a whole step after it.")
    return steps


def _add_outcomes(demo: Demo, steps: Steps, outcomes: dict[str, Series]) -> None:
    totals = {name: steps.totals(_until(series, steps.end), name) for name, series in outcomes.items()}
    rewards, ends = ([totals[name] for name in names if name in totals] for names in (REWARDS, ENDS))
    if rewards:
        demo.tables["rewards"] = sum(rewards, np.zeros(len(steps)))
    if ends:
        demo.tables["dones"] = np.any(ends, axis=0).astype(np.int64)


def _until(series: Series, end: float) -> Series:
    rows = np.flatnonzero(series.times <= end + SLACK)
    return series.select(rows, series.times[rows])


def _rows(series: Series, rows: np.ndarray) -> Array:
    values: Any = series.values
    return rows_of(values, rows)
