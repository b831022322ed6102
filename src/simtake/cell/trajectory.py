"""Joint values over time."""

import csv
import json
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import numpy as np

from simtake.cell.arguments import positive, sample_times
from simtake.core.checks import check_shape, numbers
from simtake.core.errors import InputError
from simtake.core.files import PathLike, atomic, refuse_existing


class Trajectory:
    """One robot's motion: planned by a scene, or made from arrays so that motion from elsewhere can be baked.

    Args:
        times: (T,) increasing seconds. They are shifted to start at 0.
        positions: (T, dof) radians and metres.
        velocities: (T, dof). With them the curve between samples is the cubic that fits; without, a straight line.
        joint_names: The joint of each column.
        robot: The name of the robot in its scene.
    """

    def __init__(
        self,
        times: Any,
        positions: Any,
        velocities: Any = None,
        joint_names: Sequence[str] | None = None,
        robot: str | None = None,
    ) -> None:
        self.times, self.positions = _finite(times, "times"), _finite(positions, "positions")
        if self.times.ndim != 1 or not len(self.times):
            raise InputError(f"times must be a list of one or more seconds, not shape {self.times.shape}.")
        if len(stuck := np.flatnonzero(np.diff(self.times) <= 0)):
            earlier, later = self.times[stuck[0] : stuck[0] + 2]
            raise InputError(f"times must increase, but sample {stuck[0] + 1} is at {later:g}, after {earlier:g}.")
        self.times -= self.times[0]
        self.joint_names, self.robot = None if joint_names is None else list(joint_names), robot
        dof = np.atleast_2d(self.positions.T).shape[0] if self.joint_names is None else len(self.joint_names)
        shape = (len(self.times), dof)
        check_shape(self.positions.shape, shape, "positions", "times, joints")
        self._is_cubic = velocities is not None
        if self._is_cubic:
            self.velocities = _finite(velocities, "velocities")
            check_shape(self.velocities.shape, shape, "velocities", "times, joints")
        else:
            self.velocities = np.gradient(self.positions, self.times, axis=0) if shape[0] > 1 else np.zeros(shape)

    @property
    def duration(self) -> float:
        """Seconds."""
        return float(self.times[-1])

    def sample(self, t: Any) -> np.ndarray:
        """(dof,) joint values at a time, or (..., dof) at an array of times. It holds still beyond its ends."""
        t = sample_times(t)
        if len(self.times) == 1:
            return np.tile(self.positions[0], (*t.shape, 1))
        first = np.clip(np.searchsorted(self.times, t, "right") - 1, 0, len(self.times) - 2)
        span = (self.times[first + 1] - self.times[first])[..., None]
        part = np.clip((t - self.times[first])[..., None] / span, 0, 1)
        start, end = self.positions.take(first, axis=0), self.positions.take(first + 1, axis=0)
        values = np.where(part < 1, start + part * (end - start), end)
        if self._is_cubic:
            leaving, arriving = (span * self.velocities[each] - (end - start) for each in (first, first + 1))
            values += part * (1 - part) * ((1 - part) * leaving - part * arriving)
        return values

    def export_csv(self, path: PathLike, dt: float | None = None, *, overwrite: bool = False) -> None:
        """Write a column of times and one for each joint: the trajectory's own samples, or one every `dt` seconds."""
        times = self.times
        if dt is not None:
            times = np.append(np.arange(0, self.duration - 1e-9, positive(dt, "dt")), self.duration)
        names = self.joint_names or [f"q{index}" for index in range(self.positions.shape[1])]
        with _writing(path, overwrite) as partial, partial.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file, lineterminator="\n").writerow(["t", *names])
            np.savetxt(file, np.column_stack([times, self.sample(times)]), "%.12g", ",")

    def export_json(self, path: PathLike, *, overwrite: bool = False) -> None:
        """Write the arguments that make this trajectory again, as in `Trajectory(**json.load(file))`."""
        fields = {
            "times": self.times.tolist(),
            "positions": self.positions.tolist(),
            "velocities": self.velocities.tolist() if self._is_cubic else None,
            "joint_names": self.joint_names,
            "robot": self.robot,
        }
        with _writing(path, overwrite) as file:
            file.write_text(json.dumps(fields), "utf-8")

    def __repr__(self) -> str:
        return f"<Trajectory of {self.positions.shape[1]} joints: {self.duration:.3g} s, {len(self.times)} samples>"


def _writing(path: PathLike, overwrite: bool) -> AbstractContextManager[Path]:
    file = Path(path).expanduser()
    if not overwrite:
        refuse_existing(file)
    return atomic(file)


def _finite(value: Any, name: str) -> np.ndarray:
    array = numbers(value, name).astype(np.float64)
    if not np.isfinite(array).all():
        raise InputError(f"{name} has NaN or infinity at index {np.argwhere(~np.isfinite(array))[0].tolist()}.")
    return array
