"""Stepping many simulations of one environment: until each is at rest, or to see how far each drifts."""

import math
from dataclasses import dataclass, replace
from typing import Any

import mujoco
import numpy as np

from simtake.core.poses import Poses
from simtake.layouts.environment import Environment, step_seconds
from simtake.layouts.settling.states import FIELDS, States
from simtake.layouts.settling.verdicts import motion
from simtake.physics.batches import has_diverged, new_batch, restart, wakeful
from simtake.physics.compiling import mujoco_warnings

# At rest means slower than this over a whole step of the environment, which would be 0.4 mm and 0.2 degrees in 2 s,
_CREEP, _TURN = 2e-4, 2e-3
# and no faster than this at its end, which rules out a swing that happened to come back.
_SPEED = 0.02

_IMMOVABLE = 1e9
_STEPS_AT_ONCE = 50


@dataclass(frozen=True)
class Settled:
    """Where N simulations ended. One that diverged has NaN for its positions."""

    states: States
    steps: np.ndarray  # (N,) physics steps that each took.
    at_rest: np.ndarray  # (N,)


class Settler:
    """Simulates copies of one environment on all cores. Each result depends on its own starting state alone."""

    def __init__(self, environment: Environment, *, hold_robot: bool, threads: int | None = None) -> None:
        self._decimation, self._threads = environment.decimation, threads
        self._model = model = wakeful(environment.model)
        robot = environment.embodiment
        held = model.body_rootid == (model.body(robot.body).id if robot and hold_robot else -1)
        self._held_dofs, self._held_qpos = held[model.dof_bodyid], held[model.jnt_bodyid[_joint_of_qpos(model)]]
        model.dof_armature[self._held_dofs] += _IMMOVABLE
        model.dof_M0[self._held_dofs] += _IMMOVABLE  # Without mj_setConst, which would rescale the solver's tolerance.
        self._stillness = np.where(self._held_qpos, np.inf, _rates_at_rest(model) * step_seconds(environment))
        self._batch: Any = None

    def settle(self, start: States, most_steps: int, speed: float = _SPEED) -> Settled:
        """Step each until it is at rest, with no velocity above `speed`, or for `most_steps` of the environment."""
        steps, at_rest = np.zeros(len(start), int), np.zeros(len(start), bool)
        if not len(start):
            return Settled(start, steps, at_rest)
        batch, live = self._loaded(start)
        rows, before = np.arange(len(start)), start.qpos.copy()
        for step in range(1, most_steps + 1):
            with mujoco_warnings():
                batch.step(rows, self._decimation)
            steps[rows] = step * self._decimation
            sound = ~has_diverged(batch, rows, step * self._decimation, self._model.opt.timestep)
            live.qpos[rows[~sound]] = np.nan
            still = (np.abs(live.qpos[rows] - before[rows]) <= self._stillness).all(axis=1)
            at_rest[rows] = still & (np.abs(live.qvel[rows]) < min(speed, _SPEED)).all(axis=1)
            before[rows] = live.qpos[rows]
            if not len(rows := rows[sound & ~at_rest[rows]]):
                break
        end = live[np.arange(len(start))]
        end.qpos[:, self._held_qpos], end.qvel[:, self._held_dofs] = start.qpos[:, self._held_qpos], 0.0
        return Settled(end, steps, at_rest)

    def drift(
        self, start: States, seconds: float, bodies: np.ndarray, every: int = 1, welds: Poses | None = None
    ) -> np.ndarray:
        """(2, N, len(bodies)): the farthest that each body gets in metres and in degrees, infinite after a divergence.

        Args:
            start: The states, which are held from rest.
            seconds: For how long.
            bodies: Which to measure.
            every: Physics steps from one look at them to the next.
            welds: Each simulation's own `body_pos` and `body_quat`. Give them in every call, or in none.
        """
        rows, farthest = np.arange(len(start)), np.zeros((2, len(start), len(bodies)))
        if not len(start):
            return farthest
        batch, _ = self._loaded(replace(start, qvel=np.zeros_like(start.qvel)))
        if welds:
            batch.expand("body_pos")[rows], batch.expand("body_quat")[rows] = welds
        timestep = self._model.opt.timestep
        steps = every * math.ceil(seconds / (every * timestep) - 1e-9) + 1  # Poses are a step behind.
        for done in range(0, steps, _STEPS_AT_ONCE):
            with mujoco_warnings():
                seen = batch.rollout(min(_STEPS_AT_ONCE, steps - done), record=("xpos", "xquat"), ids=rows)
            positions, wxyzs = (seen[name][:, -done % every :: every, bodies] for name in ("xpos", "xquat"))
            if not done:
                first = positions[:, :1], wxyzs[:, :1]
            farthest = np.maximum(farthest, np.max(motion(first, (positions, wxyzs)), axis=2, initial=0))
        sound = ~has_diverged(batch, rows, steps, timestep)[:, None] & np.isfinite(farthest).all(axis=0)
        return np.where(sound, farthest, np.inf)

    def body_poses(self, states: States) -> Poses:
        """(N, B, 3) and (N, B, 4) of every body in the model."""
        model, data = self._model, mujoco.MjData(self._model)
        positions, wxyzs = np.empty((len(states), model.nbody, 3)), np.empty((len(states), model.nbody, 4))
        for row in range(len(states)):
            states.load(row, data)
            mujoco.mj_kinematics(model, data)
            positions[row], wxyzs[row] = data.xpos, data.xquat
        return positions, wxyzs

    def _loaded(self, start: States) -> tuple[Any, States]:
        if self._batch is None or self._batch.nsim < len(start):
            self._batch = new_batch(self._model, len(start), self._threads)
        restart(self._batch)
        live = States(*(self._batch.bind(name) for name in FIELDS))
        for name in FIELDS:
            getattr(live, name)[: len(start)] = getattr(start, name)
        return self._batch, live


def _joint_of_qpos(model: mujoco.MjModel) -> np.ndarray:
    return np.repeat(np.arange(model.njnt), np.diff(model.jnt_qposadr, append=model.nq))


def _rates_at_rest(model: mujoco.MjModel) -> np.ndarray:
    """How fast each number of `qpos` may change. A quaternion's changes at half the rate of its angle."""
    kinds = mujoco.mjtJoint
    rates = {
        int(kinds.mjJNT_FREE): [_CREEP] * 3 + [_TURN / 2] * 4,
        int(kinds.mjJNT_BALL): [_TURN / 2] * 4,
        int(kinds.mjJNT_SLIDE): [_CREEP],
        int(kinds.mjJNT_HINGE): [_TURN],
    }
    return np.array([rate for kind in model.jnt_type.tolist() for rate in rates[kind]])
