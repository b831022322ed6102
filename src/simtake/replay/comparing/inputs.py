"""Comparing the steps of two MuJoCo takes: their controls and applied forces, and the checksums of their results."""

from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from simtake.core.errors import SimtakeError, listing
from simtake.core.lazy import Array, blocks
from simtake.core.take import Take
from simtake.formats.quantities import CONTROLS, controls_of
from simtake.replay.comparing.results import Tally, gaps
from simtake.replay.comparing.selection import Selection
from simtake.replay.comparing.sides import NEAR, Side, Span, same_clock
from simtake.replay.findings import Difference
from simtake.replay.tolerance import kind_of

_CONTROL = "control of actuator"

_Columns = dict[tuple[str, str, int], int]
"""The column of each value in a series, by its quantity, its element's name, and its place among that element's."""


class _InputColumns(NamedTuple):
    """The columns of the series `ctrl` and `applied`, and where the latter lies in a whole state."""

    ctrl: _Columns
    applied: _Columns
    applied_in_state: slice


def compare_inputs(a: Side, b: Side, selection: Selection, tally: Tally) -> None:
    """At each step that both took. A run can hide its inputs, as when a control is clamped or a joint is at a limit."""
    if not selection.has("controls", CONTROLS):
        return
    for side, other in ((a, b), (b, a)):
        if controls_of(other.take) and not (controls_of(side.take) or "state" in side.take.simulation):
            tally.notes.append(f"{side.label} holds no controls, so those are not compared.")
    if not all(side.take.simulation.get("ctrl") for side in (a, b)):
        return
    selection.compares("controls", CONTROLS)
    clocks = [_times(side, "ctrl") for side in (a, b)]
    times = np.unique(np.concatenate(clocks))
    times = times[(times >= max(each[0] for each in clocks) - NEAR) & (times < _last_step(a, b) + NEAR)]
    ours, theirs = _layout(a), _layout(b)
    if ours is None or theirs is None:
        columns = [_numbered(side) for side in (a, b)]
        bare = [side.label for side in (a, b) if "state" not in side.take.simulation]
        cause = f"{bare[0]} has no model" if bare else "A stored model does not load"
        tally.notes.append(f"{cause}, so controls are paired in order, and forces not compared.")
    else:
        columns = [ours.ctrl, theirs.ctrl]
        rows = np.array([_rows(side, name, times) for side in (a, b) for name in ("checkpoint", "applied")])
        changes = times[np.diff(rows, prepend=-2).any(axis=0) & (rows[[0, 2]] >= 0).all(axis=0)]
        if selection.is_all:
            _compare([ours.applied, theirs.applied], [_applied(a, ours), _applied(b, theirs)], changes, tally)
    for side, own, wanted in zip((a, b), columns, columns[::-1], strict=True):
        if absent := list(dict.fromkeys(key[1] for key in wanted if key not in own)):
            tally.add(Difference(quantity=f"controls missing from {side.label}", detail=listing(absent)))
    _compare(columns, [_held(a, "ctrl"), _held(b, "ctrl")], times, tally)


def identical_span(a: Side, b: Side) -> Span | None:
    """From when both have begun, how long each step has the same checksums, and so the same state, on both sides."""
    if not all(side.take.simulation.get("checksums") and _has_own_frames(side.take) for side in (a, b)):
        return None
    start = max(a.times[0], b.times[0])
    coarse, fine = sorted((a, b), key=lambda side: -np.median(np.asarray(side.take.simulation["steps"].values)))
    (begins, ends), (_, other_ends) = _strides(coarse), _strides(fine)
    rows = np.flatnonzero(begins >= start - NEAR)
    others = np.searchsorted(other_ends, ends[rows] - NEAR).clip(max=len(other_ends) - 1)
    ours, theirs = (np.asarray(side.take.simulation["checksums"].values) for side in (coarse, fine))
    follows = np.abs(begins[rows] - np.append(start, ends[rows])[:-1]) <= NEAR
    same = np.logical_and.accumulate(follows & (ours[rows] == theirs[others]).all(axis=1))
    return (start, float(ends[rows[same]][-1])) if same.any() else None


def _has_own_frames(take: Take) -> bool:
    """Whether the frames are the simulator's states, and not resampled from them."""
    states = take.simulation.get("state")
    return states is not None and same_clock(states.times, take.times) and "timestep" in take.provenance


def _times(side: Side, name: str) -> np.ndarray:
    series = side.take.simulation.get(name)
    return np.empty(0) if series is None else series.times - side.start


def _rows(side: Side, name: str, times: np.ndarray) -> np.ndarray:
    """The sample of a series that is in force at each of `times`, or -1."""
    return np.searchsorted(_times(side, name), times + NEAR, "right") - 1


def _values(side: Side, name: str, rows: np.ndarray) -> np.ndarray:
    values = side.take.simulation[name].values
    return np.asarray(values[rows] if isinstance(values, Array) else [values[row] for row in rows.tolist()])


def _last_step(a: Side, b: Side) -> float:
    """When the last step begins that lies within both takes. A killed recording has steps after its last frame."""
    return min(max(_times(side, "ctrl")[-1], side.end - 4 * NEAR) for side in (a, b))


def _strides(side: Side) -> tuple[np.ndarray, np.ndarray]:
    """When the steps that each checksum follows began and ended."""
    begins = _times(side, "checksums")
    steps = np.asarray(side.take.simulation["steps"].values)[_rows(side, "steps", begins)]
    return begins, begins + steps * side.take.provenance["timestep"]


def _held(side: Side, name: str) -> Callable[[np.ndarray], np.ndarray]:
    return lambda times: _values(side, name, _rows(side, name, times))


def _applied(side: Side, layout: _InputColumns) -> Callable[[np.ndarray], np.ndarray]:
    """Forces are stored with each checkpoint, and for a step only if they have changed."""

    def read(times: np.ndarray) -> np.ndarray:
        checkpoints, changes = _rows(side, "checkpoint", times), _rows(side, "applied", times)
        values = _values(side, "checkpoint", checkpoints)[:, layout.applied_in_state].copy()
        is_later = np.append(_times(side, "applied"), -np.inf)[changes] >= _times(side, "checkpoint")[checkpoints]
        if is_later.any():
            values[is_later] = _values(side, "applied", changes[is_later])
        return values

    return read


def _compare(
    columns: list[_Columns], readers: list[Callable[[np.ndarray], np.ndarray]], times: np.ndarray, tally: Tally
) -> None:
    keys = [key for key in columns[0] if key in columns[1]]
    picks, kinds = [[each[key] for key in keys] for each in columns], [kind_of(key[0]) for key in keys]

    def describe(start: int) -> Callable[[int, int, float], Difference]:
        return lambda row, column, size: Difference(
            quantity=keys[column][0], name=keys[column][1] or None, size=size, time=float(times[start + row])
        )

    for block in blocks(len(times) if keys else 0, 32 * len(keys)):
        ours, theirs = (read(times[block])[:, pick] for read, pick in zip(readers, picks, strict=True))
        tally.measure(gaps(ours, theirs), np.abs(ours), describe(block.start), kinds)


def _numbered(side: Side) -> _Columns:
    width = np.size(side.take.simulation["ctrl"].values[0])
    return {(_CONTROL, f"#{column}", 0): column for column in range(width)}


def _layout(side: Side) -> _InputColumns | None:
    """None unless the take has a stored model that loads in this MuJoCo, and that fits its series."""
    if not (file := side.take.provenance.get("model")):
        return None
    series = [(name, side.take.simulation.get(name)) for name in ("ctrl", "applied", "checkpoint")]
    widths = tuple((name, np.size(each.values[0])) for name, each in series if each)
    try:
        return _layout_of(Path(file), Path(file).stat().st_mtime_ns, widths)
    except (OSError, SimtakeError):
        return None


@lru_cache(maxsize=4)
def _layout_of(file: Path, modified: int, widths: tuple[tuple[str, int], ...]) -> _InputColumns | None:
    """`modified` is only part of the cache's key. Mocap poses are left out, as they are compared as bodies."""
    import mujoco  # Only now is it worth its time to import.

    from simtake.physics.elements import Elements
    from simtake.physics.state import Snapshot, start_of
    from simtake.physics.stored_model import load_compiled

    elements = Elements(model := load_compiled(file))
    like, first = Snapshot(model), start_of(model, mujoco.mjtState.mjSTATE_CTRL)
    sizes = {"ctrl": len(like.ctrl), "applied": len(like.applied), "checkpoint": len(like.state)}
    if any(sizes[name] != width for name, width in widths):
        return None
    middle, stop = first + len(like.ctrl), first + len(like.inputs)

    def columns(start: int, stop: int) -> _Columns:
        return {
            (slot.quantity, elements.name_of(slot), place): slot.start + place - start
            for slot in elements.slots
            if start <= slot.start < stop and not slot.quantity.startswith("mocap")
            for place in range(slot.width)
        }

    return _InputColumns(columns(first, middle), columns(middle, stop), slice(middle, stop))
