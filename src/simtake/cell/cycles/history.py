"""All that happens in a cycle: written as it runs, and read by its timeline."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from simtake.cell.cycles.tracks import Curve, Track, as_row, composed
from simtake.core.series import Event, Series

if TYPE_CHECKING:
    from simtake.cell.scene import Scene


class StepSpan(NamedTuple):
    """When a step began and ended. Among several sequences its name is `<sequence>/<step>`."""

    name: str
    start: float
    end: float


class Collision(NamedTuple):
    """Two parts that overlap, named as in `Scene.collisions`, from the first check that finds it to the last."""

    time: float
    pair: tuple[str, str]
    end: float


@dataclass
class Activity:
    """A span in which some robots are on the move: `mover` is the vehicle, or the robot that moves these `joints`."""

    mover: str
    robots: tuple[str, ...]
    start: float
    end: float
    joints: tuple[int, ...] = ()


class Switch:
    """Something that is on or off, and when that changed."""

    def __init__(self, value: bool) -> None:
        self._times, self._values = [0.0], [value]
        self.changes = False

    @property
    def value(self) -> bool:
        """The latest."""
        return self._values[-1]

    def set(self, time: float, value: bool) -> None:
        """Of several changes at one time, the last stands."""
        self.changes |= value != self.value
        if self._times[-1] == time:
            del self._times[-1], self._values[-1]
        if not self._values or value != self.value:
            self._times.append(time)
            self._values.append(value)

    def series(self, start: float = 0.0, end: float = np.inf) -> Series:
        """Held booleans between two times, on a clock that begins at `start`."""
        rows = slice(np.searchsorted(self._times, start, "right") - 1, np.searchsorted(self._times, end, "right"))
        return Series(np.maximum(np.array(self._times[rows]) - start, 0), np.array(self._values[rows]), "held")


class History:
    """Tracks by the name of their robot or obstacle. `scene` is the cell as it stood at the start."""

    def __init__(self, scene: "Scene") -> None:
        self.scene = scene.copy()
        self.joints = {name: Track(scene.instance(name).q) for name in scene.robots}
        self.bases = {name: Track(as_row(scene.instance(name).base)) for name in scene.robots}
        self.objects = {name: Track(as_row(each.pose)) for name, each in scene.obstacles.items()}
        self.visible = {name: Switch(each.visible) for name, each in scene.obstacles.items()}
        self.signals: dict[str, Switch] = {}
        self.activities: list[Activity] = []
        self.steps: list[StepSpan] = []
        self.collisions: list[Collision] = []
        self.events: list[Event] = []

    def link(self, robot: str | None, link: str | None) -> Curve:
        """The world poses of a link; by default, of the TCP link."""
        instance = self.scene.instance(robot)
        index, joints, base = instance.robot.link_index(link), self.joints[instance.name], self.bases[instance.name]

        def curve(times: np.ndarray) -> np.ndarray:
            positions, wxyzs = instance.robot.link_poses(joints(times))
            return composed(base(times), np.hstack([positions[:, index], wxyzs[:, index]]))

        return curve
