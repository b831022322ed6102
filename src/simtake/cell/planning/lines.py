"""Joint values that take the TCP link along a straight line."""

import numpy as np

from simtake.cell import ik
from simtake.cell.errors import PlanningError
from simtake.cell.robot import Robot
from simtake.core import poses
from simtake.core.pose import Pose

_METRES = 0.005
_RADIANS = 0.02
_JUMP = 0.25
"""A joint that moves this far between two waypoints is passing a singularity, or flipping to another solution."""
_ASTRAY = 1e-4


def straight_line(robot: Robot, start: np.ndarray, goal: np.ndarray) -> np.ndarray:
    """(N, dof) waypoints from `start` to `goal`. The link turns evenly, or as it must if the arm has few joints."""
    first, last = robot.link_pose(start), robot.link_pose(goal)
    distance, angle = np.linalg.norm(last.position - first.position), poses.angle_between(first.wxyz, last.wxyz)
    count = int(max(distance / _METRES, angle / _RADIANS, np.abs(goal - start).max(initial=0) / _RADIANS)) + 1
    shares = np.arange(1, count + 1) / count
    chain, path = ik.Chain(robot, None), [start]
    for index, (share, wxyz) in enumerate(zip(shares, poses.slerp(first.wxyz, last.wxyz, shares), strict=True)):
        pose = Pose(first.position + share * (last.position - first.position), wxyz)
        # Leaning towards the goal brings a redundant arm's elbow there too.
        guess = path[-1] + (goal - path[-1]) / (count - index)
        result = chain.descend(ik.Target(pose), guess, 50)
        if not result.converged and chain.moving.sum() < 6:
            result = chain.descend(ik.Target(pose, is_oriented=False), result.q, 50)
        where = f"{share:.0%} of the way along the straight line"
        if result.pos_error > _ASTRAY:
            raise PlanningError(f"{robot.tcp_link!r} cannot reach the point {where}, by {result.pos_error:.3g} m.")
        path.append(result.q if index < count - 1 else goal)
        if (jumps := np.abs(path[-1] - path[-2])).max(initial=0) > _JUMP:
            raise PlanningError(
                f"{robot.joint_names[jumps.argmax()]} would jump by {jumps.max():.3g}, {where}. Teach the goal from "
                "the start's posture, or use a 'joint' segment."
            )
    return np.array(path)
