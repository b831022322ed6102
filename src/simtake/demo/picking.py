"""The state machine that makes one arm find, grasp and lift its cube."""

import math
from enum import StrEnum

import mujoco
import numpy as np

from simtake.arms.mover import Drives
from simtake.demo.reaching import Goal, Reacher
from simtake.demo.robot import GRASP_SITE, Robot
from simtake.demo.scene import CUBE, facing
from simtake.physics.copies import env_prefix
from simtake.physics.state import control_addresses

TICK = 0.02
"""Seconds between decisions."""

_HOVER, _LIFT = 0.12, 0.28  # In lengths of the arm.
_ARRIVED = 0.004  # Metres.
_SHOW = math.radians(35)  # The hand ends turned so that its fingers do not hide the cube from the camera.


class State(StrEnum):
    """What an arm is doing. Each state leads to the next."""

    WAIT = "wait"
    APPROACH = "approach"
    DESCEND = "descend"
    GRASP = "grasp"
    LIFT = "lift"
    HOLD = "hold"


_SECONDS = {State.APPROACH: 1.3, State.DESCEND: 0.8, State.GRASP: 0.5, State.LIFT: 1.3, State.HOLD: 0.9}


class Picker:
    """Decides the controls of one environment. It moves on by what it senses: arrival, and both fingers touching."""

    def __init__(
        self,
        model: mujoco.MjModel,
        data: mujoco.MjData,
        robot: Robot,
        reacher: Reacher,
        *,
        env: int,
        base: np.ndarray,
        start: tuple[np.ndarray, Goal],
        delay: float,
    ) -> None:
        prefix, gripper = env_prefix(env), robot.anatomy.gripper
        self._model, self._data, self._reacher = model, data, reacher
        self._base, self._length, self._gripper = base, robot.anatomy.length, gripper
        self._site, self._cube = data.site(prefix + GRASP_SITE), data.body(prefix + CUBE)
        self._cube_geom = model.geom(prefix + CUBE).id
        self._fingers = [{model.body(prefix + name).id for name in side} for side in gripper.fingers]
        joints = [model.joint(prefix + name).id for name in robot.anatomy.joints]
        self._addresses = model.jnt_qposadr[joints]
        drives = [model.actuator(prefix + name).id for name in robot.anatomy.actuators]
        self._drives = Drives(model, joints, drives)
        self._finger_joints = {prefix + name: position for name, position in gripper.open_positions.items()}
        self.controls = control_addresses(model)[
            [*drives, *(model.actuator(prefix + name).id for name in gripper.actuators)]
        ]

        self.state = State.WAIT
        self._angles, self._ready = start
        self._from = self._to = self._ready
        self._began, self._seconds = 0.0, delay

    def take_starting_pose(self) -> None:
        """Put the arm where it waits, with its fingers open. This is before the simulation begins."""
        self._data.qpos[self._addresses] = self._angles
        for name, position in self._finger_joints.items():
            self._data.joint(name).qpos = position

    def decide(self) -> np.ndarray:
        """The values that `controls` should have one tick from now."""
        if self._data.time >= self._began + self._seconds and self._is_done():
            self._advance()
        progress = min(1.0, (self._data.time + TICK - self._began) / self._seconds)
        eased = progress**3 * (10 - 15 * progress + 6 * progress**2)
        before, self._angles = self._angles, self._reacher.step(self._angles, self._from.towards(self._to, eased))
        grip = {State.GRASP: eased, State.LIFT: 1.0, State.HOLD: 1.0}.get(self.state, 0.0)
        fingers = (1 - grip) * self._gripper.open_controls + grip * self._gripper.closed_controls
        return np.concatenate(
            [self._drives.controls(self._data, self._angles, (self._angles - before) / TICK), fingers]
        )

    def _is_done(self) -> bool:
        match self.state:
            case State.WAIT:
                return True
            case State.GRASP:
                return self._both_fingers_touch()
            case State.HOLD:
                return False
        return bool(np.linalg.norm(self._from_base(self._site.xpos) - self._to.position) < _ARRIVED)

    def _advance(self) -> None:
        states = list(State)
        self.state = states[states.index(self.state) + 1]
        self._from, self._began, self._seconds = self._to, self._data.time, _SECONDS[self.state]
        match self.state:
            case State.APPROACH:
                self._to = self._find_cube().raised(_HOVER * self._length)
            case State.DESCEND:
                self._to = self._find_cube()
            case State.LIFT:
                self._to = self._from.raised(_LIFT * self._length)
            case State.HOLD:
                self._to = Goal(self._from.position, self._ready.yaw + _SHOW)

    def _find_cube(self) -> Goal:
        """Around the cube as it lies now, by whichever pair of its faces needs the least turn of the hand."""
        edge = facing().T @ self._cube.xmat.reshape(3, 3)[:, 0]
        turn = math.remainder(math.atan2(edge[1], edge[0]) - self._to.yaw, math.pi / 2)
        return Goal(self._from_base(self._cube.xpos), self._to.yaw + turn)

    def _from_base(self, position: np.ndarray) -> np.ndarray:
        return facing().T @ (position - self._base)

    def _both_fingers_touch(self) -> bool:
        pairs = self._data.contact.geom
        touching = set(self._model.geom_bodyid[pairs[(pairs == self._cube_geom).any(axis=1)]].flat)
        return all(side & touching for side in self._fingers)
