"""The conditions that end a step of a cycle."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from simtake.cell.arguments import NotInCellError, check_name, positive
from simtake.cell.cycles.devices import Sensor, Vehicle
from simtake.cell.cycles.history import Activity
from simtake.cell.cycles.plant import Device, Plant
from simtake.core.errors import InputError, suggestion


class ActiveStep(NamedTuple):
    """A step in progress: when it began, and what it set going."""

    start: float
    activities: list[Activity]


class Condition(ABC):
    """The condition on which a step ends and the next begins."""

    @abstractmethod
    def awaited(self, plant: Plant, visit: ActiveStep) -> str | None:
        """What is still missing, in words; None once the condition holds."""

    def leaves(self) -> Iterator["Condition"]:
        """The simple conditions that this condition combines, or the condition itself."""
        yield self

    @property
    def device(self) -> Device | None:
        """The device that the condition was given, if any."""
        return None


@dataclass(frozen=True)
class Done(Condition):
    mover: Vehicle | str | None

    @property
    def device(self) -> Device | None:
        return self.mover if isinstance(self.mover, Vehicle) else None

    def awaited(self, plant: Plant, visit: ActiveStep) -> str | None:
        activities = visit.activities
        if self.mover is not None:
            name = self.mover.name if isinstance(self.mover, Vehicle) else self.mover
            known = [*plant.scene.robots, *(key for key, each in plant.devices.items() if isinstance(each, Vehicle))]
            if name not in known:
                raise NotInCellError(f"The cycle has no robot or vehicle {name!r}. {suggestion(str(name), known)}")
            activities = [each for each in plant.activities() if each.mover == name]
        last = max(activities, key=lambda each: each.end, default=None)
        return f"{last.mover!r} to finish moving at {last.end:.3f} s" if last and last.end > plant.now else None


@dataclass(frozen=True)
class Elapsed(Condition):
    seconds: float

    def awaited(self, plant: Plant, visit: ActiveStep) -> str | None:
        return f"{self.seconds:g} s to pass" if plant.now < visit.start + self.seconds else None


@dataclass(frozen=True)
class Signal(Condition):
    name: str
    value: bool
    sensor: Sensor | None

    @property
    def device(self) -> Device | None:
        return self.sensor

    def awaited(self, plant: Plant, visit: ActiveStep) -> str | None:
        if plant.signal(self.name) == self.value:
            return None
        kind = "sensor" if isinstance(plant.devices.get(self.name), Sensor) else "signal"
        return f"{kind} {self.name!r} to be {self.value}"


@dataclass(frozen=True)
class Combination(Condition):
    conditions: tuple[Condition, ...]
    needs_all: bool

    def __post_init__(self) -> None:
        if not self.conditions or not all(isinstance(each, Condition) for each in self.conditions):
            raise InputError(
                f"{'all_of' if self.needs_all else 'any_of'} takes one or more conditions, as in "
                f"(seq.done(), seq.signal('ready')), not {self.conditions!r}."
            )

    def leaves(self) -> Iterator[Condition]:
        for each in self.conditions:
            yield from each.leaves()

    def awaited(self, plant: Plant, visit: ActiveStep) -> str | None:
        missing = [text for each in self.conditions if (text := each.awaited(plant, visit))]
        if len(missing) < (1 if self.needs_all else len(self.conditions)):
            return None
        return missing[0] if len(missing) == 1 else f"({(' and ' if self.needs_all else ' or ').join(missing)})"


def done(mover: Vehicle | str | None = None) -> Condition:
    """The motions, ramps and drives that this step started have ended; or the given robot or vehicle is at rest."""
    return Done(mover)


def elapsed(seconds: float) -> Condition:
    """A number of seconds has passed since the step began."""
    return Elapsed(positive(seconds, "The seconds to wait", or_zero=True))


def signal(name: Sensor | str, value: bool = True) -> Condition:
    """A signal, or a sensor, has that value. A signal is false until it is set."""
    if isinstance(name, Sensor):
        return Signal(name.name, bool(value), name)
    check_name(name, "a signal")
    return Signal(name, bool(value), None)


def all_of(*conditions: Condition) -> Condition:
    """Every one of some conditions holds."""
    return Combination(conditions, needs_all=True)


def any_of(*conditions: Condition) -> Condition:
    """At least one of some conditions holds."""
    return Combination(conditions, needs_all=False)
