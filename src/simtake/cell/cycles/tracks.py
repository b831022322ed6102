"""Joint values and poses as functions of time, so that a cycle can be sampled exactly at any rate."""

from bisect import bisect_left
from collections.abc import Callable

import numpy as np

from simtake.cell.rigid import compose
from simtake.core.pose import Pose
from simtake.core.poses import Poses

Curve = Callable[[np.ndarray], np.ndarray]
"""From (T,) seconds to (T, N) values. A pose is a row of seven: its position, then its `wxyz`."""


class Track:
    """A curve in pieces, each of which lasts until the next begins."""

    def __init__(self, value: np.ndarray) -> None:
        self._width = len(value)
        self._starts = [-np.inf]
        self._pieces = [constant(value)]

    def __call__(self, times: np.ndarray) -> np.ndarray:
        values = np.empty((len(times), self._width))
        numbers = np.searchsorted(self._starts, times, "right") - 1
        for number in np.unique(numbers):
            rows = numbers == number
            values[rows] = self._pieces[number](times[rows])
        return values

    @property
    def changes(self) -> bool:
        """Whether it has been given anything to follow."""
        return len(self._pieces) > 1

    @property
    def latest(self) -> Curve:
        """The piece that it follows last."""
        return self._pieces[-1]

    def at(self, time: float) -> np.ndarray:
        """The value at one time."""
        return self(np.array([time]))[0]

    def follow(self, time: float, curve: Curve) -> None:
        """From a time on, follow a curve."""
        kept = bisect_left(self._starts, time)
        self._starts[kept:], self._pieces[kept:] = [time], [curve]

    def hold(self, time: float) -> None:
        """From a time on, stay put."""
        self.follow(time, constant(self.at(time)))

    def ride(self, time: float, carrier: Curve) -> None:
        """From a time on, keep the pose that this then has relative to a carrier."""
        offset = as_row(as_pose(carrier(np.array([time]))[0]).inverse() @ as_pose(self.at(time)))
        self.follow(time, lambda times: composed(carrier(times), offset))


def constant(value: np.ndarray) -> Curve:
    """A curve that goes nowhere."""
    return lambda times: np.tile(value, (len(times), 1))


def composed(outer: np.ndarray, inner: np.ndarray) -> np.ndarray:
    """The poses `inner`, given in the frames `outer`, seen from outside those."""
    return np.concatenate(compose(as_poses(outer), as_poses(inner)), axis=-1)


def as_poses(rows: np.ndarray) -> Poses:
    """Rows of seven as positions and `wxyz` rotations."""
    return rows[..., :3], rows[..., 3:]


def as_row(pose: Pose) -> np.ndarray:
    """A pose as seven numbers."""
    return np.concatenate([pose.position, pose.wxyz])


def as_pose(row: np.ndarray) -> Pose:
    """Seven numbers as a pose."""
    return Pose(row[:3], row[3:])
