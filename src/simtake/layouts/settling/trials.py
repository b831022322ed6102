"""Attempt k, from its seed to its verdict. It depends on nothing else, so attempts can be shared out freely."""

import hashlib
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from importlib.metadata import version
from typing import Any

import mujoco
import numpy as np

from simtake.core.diagnostics import collecting
from simtake.core.errors import warn
from simtake.core.pose import Pose
from simtake.layouts.binding import activation_span, control_span, position_span
from simtake.layouts.environment import Environment
from simtake.layouts.layout import Layout
from simtake.layouts.placement import Placements, Placer
from simtake.layouts.settling.judging import Judge
from simtake.layouts.settling.params import Settling
from simtake.layouts.settling.physics import Settler
from simtake.layouts.settling.states import FIELDS, Roots, States

Reset = Callable[[mujoco.MjModel, mujoco.MjData, np.random.Generator], object]
"""A user's own randomisation. It changes the state, drawing only on the generator that it is given."""


@dataclass(frozen=True)
class Attempt:
    """One candidate as it ended. Its layout has a `rejection` unless it was accepted."""

    candidate: int
    layout: Layout
    steps: int
    """The physics steps that it took to settle."""

    @property
    def rejection(self) -> str | None:
        """Why it was not accepted, if it was not."""
        return self.layout.rejection

    def named(self, layout_id: str) -> Layout:
        """The layout, under this id."""
        return replace(self.layout, layout_id=layout_id)


class Trials:
    """Solves, settles and checks candidates of one environment."""

    def __init__(
        self,
        environment: Environment,
        settling: Settling,
        seed: int,
        *,
        threads: int | None = None,
        reset: Reset | None = None,
    ) -> None:
        self._environment, self._settling, self._seed, self._reset = environment, settling, seed, reset
        self._threads = threads
        self._placer, self._roots, self._data = Placer(environment), Roots(environment), environment.make_data()
        self._settler = Settler(environment, hold_robot=settling.hold_robot, threads=threads)
        self._judge = Judge(environment, settling.validators, self._settler, self._placer)
        self._spans = _spans(environment.model, self._roots)
        self.provenance = _provenance(environment, seed)
        self.most_steps = settling.num_steps * environment.decimation
        self._sampling = {
            "num_steps": settling.num_steps,
            "decimation": environment.decimation,
            "physics_dt_s": float(environment.model.opt.timestep),
            "embodiment_keys": [robot.key] if (robot := environment.embodiment) else [],
            "hold_robot": settling.hold_robot,
        }

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process gets the compiled model, so it needs none of the files, and sets itself up from that."""
        rebuild = partial(_quietly, threads=self._threads, reset=self._reset)
        return rebuild, (self._environment, self._settling, self._seed), {"provenance": self.provenance}

    def __call__(self, candidates: Sequence[int]) -> list[Attempt]:
        """An attempt for each of these numbers."""
        solved = self._placer.solve(self._seed, candidates)
        states = self.released(solved, candidates)
        rows = np.flatnonzero(solved.valid)
        start, limits = states[rows], self._settling.validators.physics_settled
        end = self._settler.settle(
            start, self._settling.num_steps, min(limits.lin_vel_thresh, limits.ang_vel_thresh) / 2
        )
        reasons = {int(rows[row]): reason for row, reason in self._judge(start, end).items()}
        reasons |= {row: _solver_failure(solved, row) for row in np.flatnonzero(~solved.valid).tolist()}

        steps, finite = np.zeros(len(candidates), int), np.isfinite(end.states.qpos).all(axis=1)
        steps[rows] = end.steps
        for name in FIELDS:
            getattr(states, name)[rows[finite]] = getattr(end.states, name)[finite]
        return self._attempts(candidates, solved, states, steps.tolist(), reasons)

    def released(self, solved: Placements, candidates: Sequence[int]) -> States:
        """The state in which each candidate's physics starts."""
        states = States.repeating(self._data, len(candidates))
        self._roots.place(states, solved.positions, solved.wxyzs)
        if self._reset:
            model, data = self._environment.model, mujoco.MjData(self._environment.model)
            for row, candidate in enumerate(candidates):
                mujoco.mj_resetData(model, data)
                states.load(row, data)
                mujoco.mj_forward(model, data)
                self._reset(model, data, np.random.default_rng([self._seed, candidate]))
                states.store(row, data)
        return states

    def _attempts(
        self, candidates: Sequence[int], solved: Placements, states: States, steps: list[int], reasons: dict[int, str]
    ) -> list[Attempt]:
        positions, wxyzs = self._roots.poses(states)
        checks = {name: passed.tolist() for name, passed in solved.checks.items()}
        values = {name: getattr(states, name).tolist() for name in self._spans}
        attempts = []
        for row, candidate in enumerate(candidates):
            joints, targets, activations = (
                {name: tuple(values[array][row][span]) for name, span in spans.items()}
                for array, spans in self._spans.items()
            )
            validation = {
                "pre_physics": {name: passed[row] for name, passed in checks.items()},
                **({} if row in reasons else self._judge.reports),
                "sampling": self._sampling | {"physics_steps_taken": steps[row]},
            }
            layout = Layout(
                layout_id=candidate_id(candidate),
                poses=dict(zip(self._roots.keys, Pose.each_of(positions[row], wxyzs[row]), strict=True)),
                joints=joints,
                targets=targets,
                activations=activations,
                source="settled",
                validation=validation,
                provenance=self.provenance | {"candidate": candidate},
                rejection=reasons.get(row),
            )
            attempts.append(Attempt(candidate, layout, steps[row]))
        return attempts


def candidate_id(candidate: int) -> str:
    """What an attempt is called until it is accepted."""
    return f"candidate_{candidate:06d}"


def _quietly(*arguments: Any, **options: Any) -> Trials:
    with collecting():  # The sender has given them.
        return Trials(*arguments, **options)


def _solver_failure(solved: Placements, row: int) -> str:
    return "solver validation failed: " + ", ".join(name for name in solved.required if not solved.checks[name][row])


def _spans(model: mujoco.MjModel, roots: Roots) -> dict[str, dict[str, slice]]:
    """Where each named joint and actuator is in `qpos`, `ctrl` and `act`."""
    free = set(model.body_jntadr[roots.bodies[roots.free]].tolist())
    joints = {model.joint(joint).name: joint for joint in range(model.njnt) if joint not in free}
    actuators = {model.actuator(index).name: index for index in range(len(model.actuator_trnid))}
    if "" in joints or "" in actuators:
        warn("Joints and actuators that have no name are left out of layouts. Name them to have them restored.")
    groups = {"qpos": (joints, position_span), "ctrl": (actuators, control_span), "act": (actuators, activation_span)}
    return {
        array: {
            name: slice(span.start, span.stop) for name, index in named.items() if name and (span := of(model, index))
        }
        for array, (named, of) in groups.items()
    }


def _provenance(environment: Environment, seed: int) -> dict[str, Any]:
    rules = [[relation.kind, relation.model_dump(mode="json")] for relation in environment.relations]
    starts = {key: [*each.pose.position, *each.pose.wxyz] for key, each in environment.assets.items()}
    text = json.dumps([rules, starts, environment.placer_params.model_dump(mode="json")], sort_keys=True)
    return {
        "seed": seed,
        "assets": {key: asset.digest for key, asset in environment.assets.items() if asset.role != "reference"},
        "rules": hashlib.sha256(text.encode()).hexdigest()[:16],
        "versions": {"simtake": version("simtake"), "mujoco": mujoco.__version__},
    }
