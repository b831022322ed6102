"""What changed first between two runs that differ: the program's inputs, the model or the engine."""

from typing import NamedTuple

import numpy as np

from simtake.core.errors import count
from simtake.golden.differences import ROUNDING, RunPair, first_true
from simtake.golden.model_values import PLACING, ModelChange, was_and_is
from simtake.golden.run import Mark, Part, Table

_MOST_GAIN = 1e3
"""An input that is off by less than this many times the motion's drift may be a controller's answer to that drift."""
_MOST_LINES = 6


class Cause(NamedTuple):
    """`subject` completes "... changed first", and `details` are lines that say how."""

    subject: str
    step: int
    details: list[str]


def causes_of(pair: RunPair, until: int, *, is_exact: bool) -> list[Cause]:
    """What changed up to the step `until`. The first is what changed first, of all that had an effect by then.

    Where a tolerance lets bits differ, rounding is passed over if anything larger changed.
    """
    for rounding in (0.0,) if is_exact else (ROUNDING, 0.0):
        moved = first_true(pair.drifts > rounding) if rounding else pair.first_result
        program = _program_cause(pair, until if rounding or moved is None else min(until, moved), rounding)
        step = min([until, *([] if moved is None else [moved]), *([program.step] if program else [])])
        model = _model_cause(pair, step, until, rounding)
        if model and program and model.step != program.step:
            has_moved = moved is not None and moved < program.step
            return [model, program] if has_moved and model.step < program.step else [program, model]
        if model or program:
            return [each for each in (model, program) if each]
    return [_engine_cause(pair, until if pair.first_result is None else pair.first_result)]


def model_lines(changes: list[ModelChange]) -> list[str]:
    """Added and removed elements first. What the compiler derives is named only if nothing else changed."""
    shown = [each for each in changes if not each.is_derived] or changes
    shown.sort(key=lambda each: (None not in (each.was, each.now), each.field not in ("body_mass", *PLACING)))
    return _cut(list(dict.fromkeys(map(str, shown))))


def _model_cause(pair: RunPair, onset: int, until: int, rounding: float) -> Cause | None:
    """The differences that are in force at `onset`, where the runs part; or else the next to come."""
    found = None
    for step, changes in pair.model_changes(until, rounding):
        if found and step > onset:
            break
        found = (found[0] if found else step, changes) if changes else None
    return found and Cause("the model", found[0], model_lines(found[1]))


def _program_cause(pair: RunPair, until: int, rounding: float) -> Cause | None:
    """The first difference in the inputs, a state that was set or the length, that is no mere answer to a drift."""
    drifts = np.maximum.accumulate(np.append(0, pair.drifts))  # Before each step.
    floors = np.maximum(rounding, _MOST_GAIN * drifts) if rounding else np.zeros_like(drifts)
    found = [_set_cause(pair, floors), _input_cause(pair, floors[:-1], drifts[:-1], rounding)]
    if pair.golden.steps != pair.run.steps:
        lengths = f"the golden run has {count(pair.golden.steps, 'step')}, and this one {pair.run.steps:,}"
        found.append(Cause("the number of steps", pair.steps, [lengths]))
    return min((each for each in found if each and each.step <= until), key=lambda each: each.step, default=None)


def _input_cause(pair: RunPair, floors: np.ndarray, drifts: np.ndarray, rounding: float) -> Cause | None:
    firsts: dict[Part, int] = {}
    for part, sizes in pair.input_gaps.items():
        values = pair.golden.inputs.of(part)[: pair.steps]
        is_new = np.append(False, (values[1:] != values[:-1]).any(axis=1))
        # An input that has taken a new value, the same on both sides in spite of a drift, does not follow the motion.
        is_open_loop = np.logical_or.accumulate(is_new & (sizes == 0) & (drifts > ROUNDING))
        is_open_loop &= np.append(True, np.maximum.accumulate(sizes)[:-1] <= rounding)
        if (step := first_true(sizes > np.where(is_open_loop, rounding, floors))) is not None:
            firsts[part] = step
    if not firsts:
        return None
    step = min(firsts.values())
    parts = [part for part, first in firsts.items() if first == step]
    lines = [_was_and_is(pair, part, (pair.golden.inputs, pair.run.inputs), (step, step)) for part in parts]
    is_control = any(part.quantity.startswith("control") for part in parts)
    return Cause("the controls" if is_control else "the inputs beside the controls", step, _cut(lines))


def _set_cause(pair: RunPair, floors: np.ndarray) -> Cause | None:
    lone = pair.lone_sets[0] if pair.lone_sets else Mark(pair.steps + 1, True)
    for row, (mark, rows) in enumerate(pair.marks.items()):
        if mark.is_set and mark < lone:
            parts = [part for part, sizes in pair.state_gaps.items() if sizes[row] > floors[mark.steps]]
            if lines := [_was_and_is(pair, part, (pair.golden.states, pair.run.states), rows) for part in parts]:
                subject = "the state that the program sets" if mark.steps else "the starting state"
                return Cause(subject, mark.steps, _cut(lines))
    if not pair.lone_sets:
        return None
    who = "this run" if lone in pair.run.marks else "the golden run"
    when = "after its last step" if lone.steps == pair.steps else "before that step"
    return Cause("the state that the program sets", lone.steps, [f"only {who} resets or edits the state {when}"])


def _engine_cause(pair: RunPair, step: int) -> Cause:
    golden, run = pair.golden, pair.run
    lines = [f"MuJoCo was {golden.engine} and is {run.engine}"] * (golden.engine != run.engine)
    lines += [f"the machine was {golden.machine} and is {run.machine}"] * (golden.machine != run.machine)
    if not lines and step < pair.steps and golden.preparations[step] != run.preparations[step]:
        detail = "the solver's warm start differs, or what mj_step1 saw, as after another mj_forward or earlier steps"
        return Cause("the preparation of a step", step, [detail])
    same = [f"MuJoCo is still {run.engine}, so look for a callback, a plugin, another build or another processor"]
    return Cause("the engine", step, ["the same state, controls and model gave another result", *(lines or same)])


def _was_and_is(pair: RunPair, part: Part, tables: tuple[Table, Table], rows: tuple[int, int]) -> str:
    was, now = (table.of(part)[row] for table, row in zip(tables, rows, strict=True))
    return f"{pair.difference(part).subject} {was_and_is(was, now)}"


def _cut(lines: list[str]) -> list[str]:
    more = len(lines) - _MOST_LINES
    return lines if more <= 1 else [*lines[:_MOST_LINES], f"and {more:,} more"]
