"""Which robot a trajectory drives, and which of its joints."""

import numpy as np

from simtake.cell.arguments import index_of
from simtake.cell.parts import RobotInstance
from simtake.cell.state import State
from simtake.cell.trajectory import Trajectory
from simtake.core.errors import InputError, listing


def follower(scene: State, trajectory: Trajectory, robot: str | None) -> RobotInstance:
    """The robot that is asked for, else the only one, else the one that the trajectory names."""
    if not isinstance(trajectory, Trajectory):
        raise InputError(f"The motion must be a Trajectory, such as scene.plan(goal) gives, not {trajectory!r}.")
    return scene.instance(trajectory.robot if robot is None and len(scene.robots) > 1 else robot)


def driven_joints(instance: RobotInstance, trajectory: Trajectory) -> np.ndarray:
    """For each of a trajectory's columns, its place among the robot's joints: by name, if it has names."""
    known, given = instance.robot.joint_names, trajectory.joint_names
    if given is None and trajectory.positions.shape[1] != len(known):
        raise InputError(
            f"The trajectory has {trajectory.positions.shape[1]} joints, and {instance.name!r} has {len(known)}: "
            f"{listing(known, 12)}. To move only some, give the trajectory their joint_names."
        )
    places = [index_of(name, known, "joint", instance.name) for name in (known if given is None else given)]
    if len(set(places)) < len(places):
        raise InputError(f"The trajectory names a joint twice: {listing(given or (), 12)}.")
    return np.array(places, int)


def joints_at(instance: RobotInstance, trajectory: Trajectory, times: float | np.ndarray) -> np.ndarray:
    """The robot's (..., dof) values at some times. The joints that the trajectory leaves out stay as they are."""
    q = np.tile(instance.q, (*np.shape(times), 1))
    q[..., driven_joints(instance, trajectory)] = trajectory.sample(times)
    return q
