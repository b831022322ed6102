"""What a step does as it begins, other than moving a robot."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from simtake.cell.checks import check_name
from simtake.cell.cycles.devices import Conveyor, Sensor, names_of
from simtake.cell.cycles.history import Activity
from simtake.cell.cycles.plant import Device, Plant
from simtake.cell.cycles.vehicles import Vehicle
from simtake.core.errors import InputError


@dataclass(frozen=True)
class Action:
    """Something for a step to do.

    Attributes:
        begin: Does it, or sets it going and returns what a step can wait for.
        device: The device that it was given, if any.
        switches: The obstacle that it shows or hides.
        sets: The signal that it sets.
    """

    begin: Callable[[Plant], Activity | None]
    device: Device | None = None
    switches: str | None = None
    sets: str | None = None


def attach(
    name: str, link: str | None = None, touch_links: Iterable[str] | None = None, robot: str | None = None
) -> Action:
    """Take hold of an obstacle where it is, as `Scene.attach` does."""
    touching = None if touch_links is None else names_of(touch_links)
    return Action(lambda plant: plant.attach(name, link, touching, robot))


def detach(name: str) -> Action:
    """Let go of an obstacle. It stays where it is, or rides the belt or vehicle that it stands on."""
    return Action(lambda plant: plant.detach(name))


def show(name: str) -> Action:
    """Make an obstacle appear. Until then it collides with nothing, rides no belt and breaks no beam."""
    return Action(lambda plant: plant.set_visible(name, True), switches=name)


def hide(name: str) -> Action:
    """Make an obstacle vanish. From then on it collides with nothing, rides no belt and breaks no beam."""
    return Action(lambda plant: plant.set_visible(name, False), switches=name)


def set_signal(name: str, value: bool = True) -> Action:
    """Set a signal, which every sequence of the cycle can wait for. It stays so until it is set again."""
    check_name(name, "a signal")

    def begin(plant: Plant) -> None:
        if isinstance(plant.devices.get(name), Sensor):
            raise InputError(f"Signal {name!r} belongs to the sensor of that name. Give this one another.")
        plant.set_signal(name, bool(value))

    return Action(begin, sets=name)


def start(device: Conveyor | Vehicle | str, to: int | None = None) -> Action:
    """Run a conveyor, or drive a vehicle to the point of its path numbered `to`, by default the last."""

    def begin(plant: Plant) -> Activity | None:
        found = _movable(plant.device(device))
        if isinstance(found, Vehicle):
            return plant.drive(found, -1 if to is None else to)
        if to is not None:
            raise InputError(f"to= is a point of a vehicle's path, and {found.name!r} is a conveyor.")
        plant.run(found, True)
        return None

    return Action(begin, None if isinstance(device, str) else _movable(device))


def stop(device: Conveyor | Vehicle | str) -> Action:
    """Stop a conveyor or a vehicle at once. `start` goes on from there."""

    def begin(plant: Plant) -> None:
        found = _movable(plant.device(device))
        if isinstance(found, Vehicle):
            plant.halt(found)
        else:
            plant.run(found, False)

    return Action(begin, None if isinstance(device, str) else _movable(device))


def _movable(device: Device) -> Conveyor | Vehicle:
    if not isinstance(device, Conveyor | Vehicle):
        raise InputError(f"start and stop take a Conveyor, a Vehicle or the name of one, not {type(device).__name__}.")
    return device
