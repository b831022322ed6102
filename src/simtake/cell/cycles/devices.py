"""Conveyors and sensors. Each only describes itself, so one serves any number of simulations."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from simtake.cell.checks import check_name
from simtake.cell.cycles import bounds
from simtake.cell.cycles.tracks import as_row
from simtake.core.errors import InputError
from simtake.core.pose import finite_vector

if TYPE_CHECKING:
    from simtake.cell.scene import Scene


class Conveyor:
    """A belt that, while it runs, takes along what stands on it, and what is stacked on that.

    An object stops when its centre reaches the end, unless another belt goes on from there.

    Args:
        belt: The obstacle whose top is the belt. It is the conveyor's name too.
        velocity: Three numbers: metres a second in the world, level.
        carries: Only these obstacles, where rails or the like stand on the belt too.
    """

    def __init__(self, belt: str, velocity: Any, *, carries: Iterable[str] | None = None) -> None:
        check_name(belt, "a conveyor")
        self.name = belt
        self.velocity = finite_vector(velocity, 3, f"The velocity of conveyor {belt!r}")
        if self.velocity[2] or not self.velocity.any():
            raise InputError(f"Conveyor {belt!r} needs a level velocity, such as (0, 0.2, 0), not {velocity!r}.")
        self.carries = None if carries is None else names_of(carries)

    def check(self, scene: "Scene") -> None:
        """Refuse a scene that lacks what this names."""
        for name in (self.name, *(self.carries or ())):
            scene.obstacle(name)


class Sensor:
    """A light beam between two points. The signal of its name is true while a visible obstacle breaks the beam.

    Args:
        watches: Only these obstacles. By default it is all but those that the beam ends in, which are its housings.
    """

    def __init__(self, name: str, start: Any, end: Any, *, watches: Iterable[str] | None = None) -> None:
        check_name(name, "a sensor")
        self.name = name
        self.start = finite_vector(start, 3, f"The start of sensor {name!r}")
        self.end = finite_vector(end, 3, f"The end of sensor {name!r}")
        self.watches = None if watches is None else names_of(watches)

    def check(self, scene: "Scene") -> None:
        """Refuse a scene that lacks what this names."""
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
            if not bounds.crossed(each.shape, as_row(each.pose), ends, ends, margin=1e-6).any()
        ]


def names_of(names: str | Iterable[str]) -> tuple[str, ...]:
    """One name or several."""
    return tuple(names) if isinstance(names, Iterable) and not isinstance(names, str) else (names,)
