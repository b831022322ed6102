"""What moves in a cell, and when."""

import math
from dataclasses import dataclass, field

import numpy as np

from simtake.cell.driving import follower, joints_at
from simtake.cell.state import State
from simtake.cell.trajectory import Trajectory
from simtake.core.checks import checked_rate
from simtake.core.editing import SAME_TIME, checked_window
from simtake.core.poses import Poses
from simtake.core.series import Event, Series


@dataclass(frozen=True)
class CellMotion:
    """The motion of a scene over T frames. Whatever is absent stays as the scene has it.

    Attributes:
        times: (T,) seconds from 0. Two equal times are a jump.
        joints: Instance name to (T, dof) joint positions.
        bases: Instance name to the world poses of its base: (T, 3) and (T, 4) `wxyz`.
        objects: Obstacle name to world poses. One that the scene has attached, and that is not here, rides its link.
        visibility: Obstacle name to booleans, each held until the next.
        events: What happened, for the studio's timeline.
        links: Instance name to (T, links) world poses, to show instead of those that its joints and base give.
    """

    times: np.ndarray
    joints: dict[str, np.ndarray] = field(default_factory=dict)
    bases: dict[str, Poses] = field(default_factory=dict)
    objects: dict[str, Poses] = field(default_factory=dict)
    visibility: dict[str, Series] = field(default_factory=dict)
    events: list[Event] = field(default_factory=list)
    links: dict[str, Poses] = field(default_factory=dict)


def frame_times(duration: float, fps: float, start: float | None = None, end: float | None = None) -> np.ndarray:
    """The times to sample a motion at: whole frames counted from `start`, and one at the exact `end`.

    They are on the motion's own clock, so the first is `start`. Subtract that to get a `CellMotion`'s times.
    """
    rate = checked_rate(fps)
    first, last = (0.0, duration) if start is None and end is None else checked_window(start, end, duration)
    whole = first + np.arange(math.ceil((last - first) * rate)) / rate
    return np.append(whole[whole < last - SAME_TIME], last)


def trajectory_motion(scene: State, trajectory: Trajectory, fps: float, robot: str | None = None) -> CellMotion:
    """One robot following a trajectory."""
    instance = follower(scene, trajectory, robot)
    times = frame_times(trajectory.duration, fps)
    return CellMotion(times, {instance.name: joints_at(instance, trajectory, times)})
