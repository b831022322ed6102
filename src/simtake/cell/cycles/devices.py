"""Conveyors, sensors and vehicles. A device holds no state, so it can serve any number of simulations."""

from collections.abc import Iterable
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from simtake.cell.arguments import check_name, finite, positive
from simtake.cell.cycles import bounds
from simtake.cell.cycles.history import as_row
from simtake.cell.trajectory import Trajectory
from simtake.core.checks import numbers
from simtake.core.errors import InputError
from simtake.geometry.pose import finite_vector

if TYPE_CHECKING:
    from simtake.cell.scene import Scene

_STRAIGHT = 1e-6


class Conveyor:
    """A belt that, while running, carries the obstacles that stand on it and any that are stacked on those.

    An object stops when its centre reaches the end, unless another belt goes on from there.

    Args:
        belt: The obstacle whose top is the belt. It is the conveyor's name too.
        velocity: Three numbers: metres a second in the world, level.
        carries: Only these obstacles, where rails or the like stand on the belt too.

    Attributes:
        name: The same as `belt`.
    """

    def __init__(self, belt: str, velocity: Any, *, carries: Iterable[str] | None = None) -> None:
        check_name(belt, "a conveyor")
        self.name = belt
        self.velocity = finite_vector(velocity, 3, f"The velocity of conveyor {belt!r}")
        if self.velocity[2] or not self.velocity.any():
            raise InputError(f"Conveyor {belt!r} needs a level velocity, such as (0, 0.2, 0), not {velocity!r}.")
        self.carries = None if carries is None else names_of(carries)

    def check(self, scene: "Scene") -> None:
        """Refuse a scene that lacks an obstacle or robot that the device names."""
        for name in (self.name, *(self.carries or ())):
            scene.obstacle(name)


class Sensor:
    """A light beam between two points. The signal of its name is true while a visible obstacle breaks the beam.

    Args:
        name: The name of the sensor and of its signal.
        start: One end of the beam, in the world.
        end: The other end.
        watches: Only these obstacles. By default, all but those that the beam ends in, which are its housings.
    """

    def __init__(self, name: str, start: Any, end: Any, *, watches: Iterable[str] | None = None) -> None:
        check_name(name, "a sensor")
        self.name = name
        self.start = finite_vector(start, 3, f"The start of sensor {name!r}")
        self.end = finite_vector(end, 3, f"The end of sensor {name!r}")
        self.watches = None if watches is None else names_of(watches)

    def check(self, scene: "Scene") -> None:
        """Refuse a scene that lacks an obstacle or robot that the device names."""
        for name in self.watches or ():
            scene.obstacle(name)

    def watched(self, scene: "Scene") -> list[str]:
        """The obstacles that can break the beam."""
        if self.watches is not None:
            return list(self.watches)
        ends = np.array([self.start, self.end])
        return [
            name
            for name, each in scene.obstacles.items()
            if not bounds.crosses(each.shape, as_row(each.pose), ends, ends, margin=1e-6).any()
        ]


def names_of(names: str | Iterable[str]) -> tuple[str, ...]:
    """One name or several."""
    return tuple(names) if isinstance(names, Iterable) and not isinstance(names, str) else (names,)


class Vehicle:
    """Obstacles that drive along a path as one, with the robots on them and whatever stands on them.

    A vehicle drives straight from point to point, turns on the spot at corners, and reverses to an earlier point.

    Args:
        name: What actions and conditions call the vehicle.
        path: (N, 2) world x and y. The first is where the vehicle stands, and the point that it turns about.
        body: The vehicle's obstacles, each with those below it: `cart` takes `cart/wheel` too. By default, `name`.
        robots: The robots that ride on the vehicle.
        speed: Metres a second.
        turn_speed: Radians a second.
        ramp: Seconds to reach either speed, and to stop from it.
        heading: The vehicle's initial direction, in radians from +X; by default along the path.
    """

    def __init__(
        self,
        name: str,
        path: Any,
        *,
        body: str | Iterable[str] | None = None,
        robots: str | Iterable[str] = (),
        speed: float = 0.5,
        turn_speed: float = 1.0,
        ramp: float = 0.5,
        heading: float | None = None,
    ) -> None:
        check_name(name, "a vehicle")
        self.name, self.body, self.robots = name, names_of(name if body is None else body), names_of(robots)
        self.path = numbers(path, f"The path of vehicle {name!r}").astype(np.float64)
        if self.path.shape[1:] != (2,) or len(self.path) < 2 or not np.isfinite(self.path).all():
            raise InputError(f"Vehicle {name!r} needs a path of two or more finite (x, y) points, not {path!r}.")
        legs = np.diff(self.path, axis=0)
        if not (lengths := np.hypot(*legs.T)).all():
            raise InputError(f"The path of vehicle {name!r} has point {lengths.argmin()} twice in a row.")
        headings = np.arctan2(legs[:, 1], legs[:, 0])
        headings = np.unwrap([headings[0] if heading is None else finite(heading, "heading"), *headings])
        turns = np.abs(np.diff(headings))

        # Progress counts the seconds that it would take at full speed. Each leg is a turn and then a straight.
        self._ramp = positive(ramp, "ramp")
        seconds = np.column_stack([turns / positive(turn_speed, "turn_speed"), lengths / positive(speed, "speed")])
        self._marks = np.append(0, np.cumsum(seconds))
        self._places = np.column_stack([np.repeat(self.path, 2, axis=0)[:-1], np.repeat(headings, 2)[1:]])
        self._halts = self._marks[:-1].reshape(-1, 2)[turns > _STRAIGHT].ravel()

    def check(self, scene: "Scene") -> None:
        """Refuse a scene that lacks an obstacle or robot that the device names."""
        self.parts(scene)
        for robot in self.robots:
            scene.instance(robot)

    def parts(self, scene: "Scene") -> list[str]:
        """The obstacles of the vehicle's body."""
        found = []
        for part in self.body:
            below = [name for name in scene.obstacles if f"{name}/".startswith(f"{part}".rstrip("/") + "/")]
            found += below or [scene.obstacle(part).name]
        return found

    def poses(self, progress: np.ndarray) -> np.ndarray:
        """(T, 7) poses of the vehicle's pivot, for (T,) values of progress: seconds of travel at full speed."""
        x, y, heading = (np.interp(progress, self._marks, column) for column in self._places.T)
        zero = np.zeros_like(x)
        return np.column_stack([x, y, zero, np.cos(heading / 2), zero, zero, np.sin(heading / 2)])

    def drive(self, progress: float, point: int) -> Trajectory:
        """The vehicle's progress over time, from `progress` to a point of its path."""
        count = len(self.path)
        if not isinstance(point, int | np.integer) or not -count <= point < count:
            raise InputError(f"The path of vehicle {self.name!r} has no point {point!r}: it has {count}, from 0.")
        goal = self._marks[::2][point]
        way = 1 if goal > progress else -1
        halts = [halt for halt in self._halts[::way] if way * progress < way * halt < way * goal]
        knots = [(0.0, progress, 0.0)]
        for start, end in pairwise([progress, *halts, goal]):
            if (length := abs(end - start)) < _STRAIGHT:
                continue
            top = min(1.0, np.sqrt(length / self._ramp))
            began, rising, cruise = knots[-1][0], top * self._ramp, length / top - top * self._ramp
            knots.append((began + rising, start + way * top * rising / 2, way * top))
            if cruise > _STRAIGHT:
                knots.append((began + rising + cruise, end - way * top * rising / 2, way * top))
            knots.append((knots[-1][0] + rising, end, 0.0))
        times, values, rates = np.transpose(knots)
        return Trajectory(times, values[:, None], rates[:, None])
