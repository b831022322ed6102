"""Where two runs of the same joints differ: in their inputs, their states, their bodies' poses and their models."""

import copy
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import mujoco
import numpy as np

from simtake.geometry import transforms
from simtake.geometry.transforms import Poses
from simtake.golden.model_values import PLACING, ModelChange, Values, is_due_to_version, is_same
from simtake.golden.run import Mark, Part, Run, StateLayout, step_of
from simtake.golden.run_log import ALWAYS_KEPT
from simtake.physics.compat import SLEEP
from simtake.physics.model_edits import ModelEditor
from simtake.physics.state import INTEGRATION
from simtake.replay.comparing.results import gaps
from simtake.replay.findings import Difference
from simtake.replay.tolerance import Tolerance, kind_of

ROUNDING = 1e-9
"""Below this, a difference is put down to another processor's rounding, if a larger one explains a failure."""


class Excess(NamedTuple):
    """Where a run is first seen to be beyond the tolerance.

    Attributes:
        first, last: The steps between which that happened. They are equal if the step is known.
        mark: The first kept state that is beyond it, if one is.
        differences: The largest there in each quantity.
    """

    first: int
    last: int
    mark: Mark | None = None
    differences: tuple[Difference, ...] = ()


class RunPair:
    """A golden run and the current one, over the steps that both have.

    Attributes:
        marks: The states that both have kept, with each one's row in the golden run and in the current one.
        input_gaps: For each input, (steps,) how far apart the two are.
        drifts: (steps,) how far apart the sums of the velocities are.
    """

    def __init__(self, golden: Run, run: Run, layout: StateLayout) -> None:
        self.golden, self.run, self.layout = golden, run, layout
        self.steps = steps = min(golden.steps, run.steps)
        rows = {mark: row for row, mark in enumerate(run.marks)}
        self.marks = {mark: (row, rows[mark]) for row, mark in enumerate(golden.marks) if mark in rows}
        alone = {*golden.inputs.parts} ^ {*run.inputs.parts}
        self.input_gaps = {
            part: _sizes(part, golden.inputs.of(part)[:steps], run.inputs.of(part)[:steps])
            for part in sorted({*golden.inputs.parts, *run.inputs.parts})
            if not (part in alone and part.quantity.startswith(ALWAYS_KEPT))
        }
        self.drifts = np.nan_to_num(gaps(golden.velocity_sums[:steps], run.velocity_sums[:steps]), nan=np.inf)

    @cached_property
    def first_result(self) -> int | None:
        """The first step whose results differ in any bit."""
        return first_true(self.golden.checksums[: self.steps] != self.run.checksums[: self.steps])

    @cached_property
    def state_gaps(self) -> dict[Part, np.ndarray]:
        """For each part of the motion, how far apart the two are at each of `marks`."""
        golden, current = np.array(list(self.marks.values())).T
        return {
            part: _sizes(part, self.golden.states.of(part)[golden], self.run.states.of(part)[current])
            for part in self.run.states.parts
        }

    @cached_property
    def lone_sets(self) -> list[Mark]:
        """Where only one of the programs set the state, and both went on."""
        alone = {*self.golden.marks} ^ {*self.run.marks}
        is_alike = self.golden.steps == self.run.steps
        return sorted(mark for mark in alone if mark.is_set and (mark.steps < self.steps or is_alike))

    def excess(self, tolerance: Tolerance) -> Excess | None:
        """With a tolerance, inputs and activations count only if it has a limit for them."""
        known = [first_true(sizes > _limit(tolerance, part)) for part, sizes in self.input_gaps.items()]
        if tolerance:
            bound = self.layout.weights.sum() * (tolerance.of("velocity") or 0)
            slack = 1e-12 * np.nan_to_num(np.abs(self.run.velocity_sums[: self.steps]))
            certain = first_true(self.drifts > bound + slack)
            known += [mark.steps for mark in self.lone_sets if mark.steps == self.steps]
        else:
            certain = None
            known += [self.first_result, *(mark.steps for mark in self.lone_sets)]
        known.append(self.steps if self.golden.steps != self.run.steps else None)
        step = min((each for each in (*known, certain) if each is not None), default=None)
        passed = 0
        for mark, found in self._state_differences():
            if beyond := tuple(each for each in found if (each.size or 0) > _limit(tolerance, each)):
                last = mark.steps - (not mark.is_set)
                last = last if step is None else min(last, step)
                is_known = not tolerance and last == step
                return Excess(last if is_known else min(passed, last), last, mark, beyond)
            passed = mark.steps if step is None or mark.steps <= step else passed
        return None if step is None else Excess(passed if step == certain else step, step)

    def model_changes(self, until: int, rounding: float) -> Iterator[tuple[int, list[ModelChange]]]:
        """At the start and after each edit up to a step: how the models then differ."""
        golden, run, was, now = self.golden, self.run, Values(), Values()
        changes: dict[tuple[str, str], ModelChange] = {}
        for step in sorted(each for each in {*golden.model, *run.model} if each <= until):
            edited: dict[tuple[str, str], None] = {}
            for values, side in ((was, golden), (now, run)):
                for field, elements in side.model.get(step, {}).items():
                    values.setdefault(field, {}).update(elements)
                    edited |= dict.fromkeys((field, name) for name in elements)
            for field, name in (key for key in edited if key[0] in was and key[0] in now):
                change = changes[field, name] = ModelChange(field, name, was[field].get(name), now[field].get(name))
                if is_same(change.was, change.now, rounding) or (
                    golden.engine != run.engine and is_due_to_version(change, now, (golden.defaults, run.defaults))
                ):
                    del changes[field, name]
            yield step, list(changes.values())

    def difference(self, part: Part, size: float | None = None) -> Difference:
        """A part, named as `verify` names it."""
        body = self.layout.body_of(part)
        is_of_body = body is not None and not part.quantity.endswith(("joint", "actuator"))
        names = {"body": body} if is_of_body else {"name": part.name or None}
        is_turn = size is not None and "quaternion" in part.quantity
        quantity, unit = (
            (part.quantity.replace("quaternion", "orientation"), "rad") if is_turn else (part.quantity, part.unit)
        )
        return Difference(quantity=quantity, size=size, unit=unit, **names)  # type: ignore[arg-type]

    def _state_differences(self) -> Iterator[tuple[Mark, list[Difference]]]:
        """At each mark, the largest in each quantity, poses first."""
        groups: dict[tuple[str, str], list[Part]] = {}
        for part in self.state_gaps:
            if part.quantity not in ("position", "quaternion"):  # A free body's pose is compared as all others are.
                groups.setdefault((part.quantity, part.unit), []).append(part)
        tables = [(parts, np.array([self.state_gaps[part] for part in parts])) for parts in groups.values()]
        names = self.layout.elements.names("body")
        bodies = [body for body, name in enumerate(names) if name in self.golden.model[0].get("body_pos", ())] or [0]
        sides = zip(*(self._poses(side, bodies) for side in (self.golden, self.run)), strict=True)
        for row, (mark, (was, now)) in enumerate(zip(self.marks, sides, strict=True)):
            distances, angles = _lengths(was[0], now[0]), _angles(was[1], now[1])
            found = [
                Difference(quantity=quantity, body=names[bodies[sizes.argmax()]], size=float(sizes.max()), unit=unit)
                for quantity, unit, sizes in (("position", "m", distances), ("orientation", "rad", angles))
            ]
            for parts, table in tables:
                found.append(self.difference(parts[table[:, row].argmax()], float(table[:, row].max())))
            yield mark, found

    def _poses(self, run: Run, bodies: list[int]) -> Iterator[Poses]:
        """At each of `marks`, by the current model's kinematics with the run's own placing of bodies and joints."""
        editor = ModelEditor(model := copy.copy(self.layout.elements.model))
        model.opt.enableflags &= ~SLEEP  # With sleeping, fixed bodies are placed only once.
        data, pending = mujoco.MjData(model), list(run.model)[::-1]
        for mark, state in zip(run.marks, self.layout.whole_states(run), strict=True):
            while pending and pending[-1] <= step_of(mark, run):
                editor.apply(placing_of(run.model[pending.pop()]))
            if mark in self.marks:
                mujoco.mj_setState(model, data, state, INTEGRATION)
                mujoco.mj_kinematics(model, data)
                yield data.xpos[bodies], data.xquat[bodies]


def placing_of(values: Values) -> Values:
    return {field: values[field] for field in PLACING if values.get(field)}


def first_true(flags: np.ndarray) -> int | None:
    return int(flags.argmax()) if flags.any() else None


def _limit(tolerance: Tolerance, value: Part | Difference) -> float:
    limit = tolerance.of(kind := kind_of(value.quantity, value.unit))
    return np.inf if limit is None and kind == "default" and tolerance else limit or 0


def _sizes(part: Part, was: np.ndarray, now: np.ndarray) -> np.ndarray:
    return _angles(was, now) if "quaternion" in part.quantity and part.width == 4 else _lengths(was, now)


def _lengths(was: np.ndarray, now: np.ndarray) -> np.ndarray:
    return np.nan_to_num(np.hypot.reduce(gaps(was, now), axis=-1), nan=np.inf, posinf=np.inf)


def _angles(was: np.ndarray, now: np.ndarray) -> np.ndarray:
    with np.errstate(invalid="ignore", over="ignore"):
        angles = np.nan_to_num(transforms.angle_between(was, now), nan=np.inf)
    return np.where(gaps(was, now).any(axis=-1), angles, 0)
