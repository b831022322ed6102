"""Inverse kinematics: damped least squares within the joint limits, restarted out of local minima.

It works on a robot's own joints, so mimic joints follow exactly and fingers stay as they are.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import mujoco
import numpy as np

from simtake.cell.arguments import check_whole
from simtake.cell.kinematics import scratch
from simtake.geometry.pose import Pose, given_pose

if TYPE_CHECKING:
    from simtake.cell.robot import Robot

RESTARTS = 40
POSITION_TOLERANCE = 1e-5
ROTATION_TOLERANCE = 1e-4

_LEVER = 0.3
"""Metres of error that weigh as much as a radian."""
_LARGEST_STEP = 0.5
_PATIENCE = 8
_FAR_ROUND = np.pi / 3
_ON_AXIS = 0.02
_AS_NEAR = 1e-3
"""Metres. A miss from another start must be this much nearer, to be worth the change of posture."""


@dataclass(frozen=True, eq=False)
class IkResult:
    """The best joint values found, how far they leave the link in metres and radians, and the steps taken in all."""

    q: np.ndarray
    converged: bool
    pos_error: float
    rot_error: float
    iters: int


@dataclass(frozen=True)
class IkTarget:
    """Where a link should be. Its rotation counts only if `is_oriented`."""

    pose: Pose
    is_oriented: bool = True

    @classmethod
    def given(cls, position: Any, quaternion: Any, wxyz: Any, xyzw: Any) -> "IkTarget":
        """From a call's arguments."""
        is_oriented = isinstance(position, Pose) or wxyz is not None or xyzw is not None
        return cls(given_pose(position, quaternion, wxyz, xyzw), is_oriented)

    def seen_from(self, base: Pose) -> "IkTarget":
        return IkTarget(base.inverse() @ self.pose, self.is_oriented)


def solve(
    robot: "Robot",
    target: IkTarget,
    link: str | None,
    start: np.ndarray,
    max_iters: int = 100,
    restarts: int | None = None,
    is_free: Callable[[np.ndarray], bool] | None = None,
) -> IkResult:
    """The first solution that `is_free` accepts, else the first solution, else the nearest miss.

    The starts are the same on every call, and stray further and further from `start`.
    """
    restarts = RESTARTS if restarts is None else restarts
    check_whole(max_iters, "max_iters", 1)
    check_whole(restarts, "restarts", 0)
    chain, results = LinkChain(robot, link), []
    for guess in chain.guesses(target, start, restarts):
        results.append(result := chain.descend(target, guess, max_iters))
        if result.converged and (is_free is None or is_free(result.q)):
            break
    else:
        misses = np.array([-1 if each.converged else each.pos_error + _LEVER * each.rot_error for each in results])
        result = results[int((misses < misses.min() + _AS_NEAR).argmax())]
    return replace(result, iters=sum(each.iters for each in results))


class LinkChain:
    """The joints that move one link.

    Attributes:
        moving: (dof,) whether each joint is one of them.
    """

    def __init__(self, robot: "Robot", link: str | None) -> None:
        self._robot, self._body = robot, robot.link_index(link) + 1
        model, above, body = robot.model, [], self._body
        while body:
            above.append(body)
            body = model.body_parentid[body]
        joints = np.flatnonzero(np.isin(model.jnt_bodyid, above))
        self.moving: np.ndarray = np.abs(robot.coupling[joints]).sum(axis=0) > 0
        self._data, self._jacobian = scratch(robot), np.zeros((6, model.nv))

    def guesses(self, target: IkTarget, start: np.ndarray, restarts: int) -> Iterator[np.ndarray]:
        """`start` within the limits, and then others."""
        lower, upper = self._robot.joint_limits.T
        start = np.where(self.moving, np.clip(start, lower, upper), start)
        if restarts and (swung := self._swung(target, start)) is not None:
            yield swung
        yield start
        random = np.random.default_rng(0)
        low, high = np.maximum(lower, start - 2 * np.pi), np.minimum(upper, start + 2 * np.pi)
        for attempt in range(restarts if self.moving.any() else 0):
            yield start + self.moving * min(1, (attempt + 1) / 6) * (random.uniform(low, high) - start)

    def descend(self, target: IkTarget, q: np.ndarray, max_iters: int) -> IkResult:
        """Go downhill from `q` until the link is there, or gets no nearer."""
        rows = 6 if target.is_oriented else 3
        best, least, stalled, steps = (q, np.zeros(6)), np.inf, 0, 0
        while True:
            error = self._error(target, q)
            cost = float(error @ error)
            stalled = 0 if cost < 0.98 * least else stalled + 1
            if cost < least:
                best, least = (q, error), cost
            if cost < 1e-16 or stalled > _PATIENCE or steps == max_iters:
                break
            q, steps = self._step(q, error[:rows], cost), steps + 1
        q, error = best
        distance, angle = float(np.linalg.norm(error[:3])), float(np.linalg.norm(error[3:])) / _LEVER
        return IkResult(q.copy(), distance < POSITION_TOLERANCE and angle < ROTATION_TOLERANCE, distance, angle, steps)

    def _swung(self, target: IkTarget, q: np.ndarray) -> np.ndarray | None:
        """`q` with its first hinge turned to face a target that is far round it, if one is.

        Straight downhill, an arm gets to what is behind it by bending over backwards.
        """
        robot, data = self._robot, self._data
        hinges = [each for each in np.flatnonzero(self.moving) if robot.joint_kinds[each] != "prismatic"]
        if not hinges:
            return None
        self._error(target, q)
        joint, (lower, upper) = robot.joint_ids[robot.joint_names[hinges[0]]], robot.joint_limits[hinges[0]]
        ends = np.array([data.xpos[self._body], target.pose.position]) - data.xanchor[joint]
        here, there = np.cross(data.xaxis[joint], ends)
        angle = np.arctan2(np.cross(here, there) @ data.xaxis[joint], here @ there)
        if abs(angle) < _FAR_ROUND or min(here @ here, there @ there) < _ON_AXIS**2:
            return None
        ways = q[hinges[0]] + np.array([angle, angle - np.copysign(2 * np.pi, angle)])
        swung = q.copy()
        swung[hinges[0]] = np.clip(min(ways, key=lambda way: max(lower - way, way - upper, 0)), lower, upper)
        return swung

    def _error(self, target: IkTarget, q: np.ndarray) -> np.ndarray:
        data, error = self._data, np.zeros(6)
        data.qpos[:] = self._robot.qpos_of(q)
        mujoco.mj_kinematics(self._robot.model, data)
        error[:3] = target.pose.position - data.xpos[self._body]
        if target.is_oriented:
            mujoco.mju_subQuat(error[3:], target.pose.wxyz, data.xquat[self._body])
            error[3:] = _LEVER * data.xmat[self._body].reshape(3, 3) @ error[3:]
        return error

    def _step(self, q: np.ndarray, error: np.ndarray, cost: float) -> np.ndarray:
        """From the pose that `_error` left. A joint that is pressed against a limit leaves the work to the others."""
        model, (lower, upper) = self._robot.model, self._robot.joint_limits.T
        mujoco.mj_comPos(model, self._data)
        mujoco.mj_jacBody(model, self._data, self._jacobian[:3], self._jacobian[3:], self._body)
        self._jacobian[3:] *= _LEVER
        jacobian = self._jacobian[: len(error)] @ self._robot.coupling
        damping = (0.1 * cost + 1e-9) * np.eye(len(error))
        while True:
            change = jacobian.T @ np.linalg.solve(jacobian @ jacobian.T + damping, error)
            pressed = ((q <= lower) & (change < 0)) | ((q >= upper) & (change > 0))
            if not pressed.any():
                break
            jacobian[:, pressed] = 0
        change /= max(1.0, np.abs(change).max(initial=0) / _LARGEST_STEP)
        return np.where(self.moving, np.clip(q + change, lower, upper), q)
