"""Joint angles that put the gripper somewhere, pointing down."""

import math
from dataclasses import dataclass

import mink
import mujoco
import numpy as np

from simtake.core.errors import InputError
from simtake.demo.robot import GRASP_SITE, Robot

_ATTEMPTS = 20
_ITERATIONS = 100
_TOLERANCE = 2e-3
_LARGEST_STEP = 0.3


@dataclass(frozen=True)
class Goal:
    """Where the gripper's grasp site should be, from the robot's base, and how it is turned about the vertical."""

    position: np.ndarray
    yaw: float

    def towards(self, other: "Goal", fraction: float) -> "Goal":
        """Part of the straight way to another goal."""
        return Goal(
            self.position + fraction * (other.position - self.position), self.yaw + fraction * (other.yaw - self.yaw)
        )

    def raised(self, height: float) -> "Goal":
        """The same, higher."""
        return Goal(self.position + np.array([0, 0, height]), self.yaw)


class Reacher:
    """Inverse kinematics for one kind of arm. It keeps no pose of its own, so all copies share it."""

    def __init__(self, robot: Robot) -> None:
        model = robot.model
        self._robot = robot
        self._joints = [model.joint(name).id for name in robot.anatomy.joints]
        self._addresses = model.jnt_qposadr[self._joints]
        self._configuration = mink.Configuration(model)
        self._qpos = robot.qpos.copy()
        self._home = self._qpos[self._addresses]
        self._grasp = mink.FrameTask(GRASP_SITE, "site", position_cost=1.0, orientation_cost=0.3, lm_damping=0.1)
        self._posture = mink.PostureTask(model, cost=5e-3, gain=0.1)
        self._posture.set_target(self._qpos)
        self._limits = [mink.ConfigurationLimit(model)]

    def step(self, angles: np.ndarray, goal: Goal) -> np.ndarray:
        """Angles nearer to the goal; they reach one that is within a few centimetres."""
        self._place(angles)
        down = mink.SO3(np.array([0, math.cos(goal.yaw / 2), math.sin(goal.yaw / 2), 0]))
        self._grasp.set_target(mink.SE3.from_rotation_and_translation(down, goal.position))
        change = mink.solve_ik(self._configuration, [self._grasp, self._posture], 1.0, "daqp", limits=self._limits)
        change = change[self._robot.model.jnt_dofadr[self._joints]]
        return angles + change / max(1.0, np.abs(change).max() / _LARGEST_STEP)

    def solve(self, angles: np.ndarray, goal: Goal) -> np.ndarray | None:
        """Angles that meet the goal, found from `angles`, or None if there are none near."""
        for _ in range(_ITERATIONS):
            angles = self.step(angles, goal)
            self._place(angles)
            if np.linalg.norm(self._grasp.compute_error(self._configuration)) < _TOLERANCE:
                return angles
        return None

    def settle_on(self, position: np.ndarray, others: list[np.ndarray]) -> tuple[np.ndarray, Goal]:
        """A pose at `position` to start from, in which the arm can go on to the `others` with a quarter turn of play.

        It is the one nearest the robot's own starting pose, if that will do, and becomes the posture to keep to.
        """
        model, random = self._robot.model, np.random.default_rng(0)
        limits = np.where(model.jnt_limited[self._joints, None], model.jnt_range[self._joints], [-np.pi, np.pi])
        lower, upper = limits.clip(-np.pi, np.pi).T
        guesses = [
            self._home,
            *random.uniform(0.6 * lower + 0.4 * upper, 0.3 * lower + 0.7 * upper, (_ATTEMPTS, len(lower))),
        ]
        for guess in guesses:
            self._keep_to(guess)
            for yaw in sorted([0.0, np.pi], key=lambda each: -math.cos(each - self._yaw_at(guess))):
                start = Goal(position, yaw)
                if (angles := self.solve(guess, start)) is None or not self._is_clear(angles):
                    continue
                goals = [Goal(other, yaw + turn) for other in others for turn in (-np.pi / 4, np.pi / 4)]
                if all((end := self.solve(angles, goal)) is not None and self._is_clear(end) for goal in goals):
                    self._keep_to(angles)
                    return angles, start
        raise InputError(
            f"{self._robot.source}: the arm cannot reach the cubes with its gripper pointing down. They lie about "
            f"{np.mean(others, axis=0)[0]:.2f} m from its base along +X, level with it."
        )

    def _place(self, angles: np.ndarray) -> None:
        self._qpos[self._addresses] = angles
        self._configuration.update(self._qpos)

    def _keep_to(self, angles: np.ndarray) -> None:
        self._place(angles)
        self._posture.set_target(self._qpos.copy())

    def _yaw_at(self, angles: np.ndarray) -> float:
        self._place(angles)
        axes = self._configuration.data.site(GRASP_SITE).xmat
        return math.atan2(axes[1], -axes[4])

    def _is_clear(self, angles: np.ndarray) -> bool:
        """Whether the arm's joints are above the table, and it does not run into itself."""
        self._place(angles)
        model, data = self._robot.model, self._configuration.data
        mujoco.mj_collision(model, data)
        is_above = data.xanchor[self._joints[2:], 2].min() > 0.08 * self._robot.anatomy.length
        return bool(is_above and (data.contact.dist > -_TOLERANCE).all())
