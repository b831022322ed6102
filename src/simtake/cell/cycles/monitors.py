"""What is watched between one step and the next: light beams, and collisions."""

from collections.abc import Iterator

import numpy as np

from simtake.cell.collisions import Part
from simtake.cell.cycles import bounds
from simtake.cell.cycles.devices import Sensor
from simtake.cell.cycles.history import Collision
from simtake.cell.cycles.plant import Plant
from simtake.cell.cycles.tracks import as_row
from simtake.cell.parts import Attachment

_EDGE_SECONDS = 1e-9
_SPLITS = 65


class Beams:
    """Keeps the sensors' signals."""

    def __init__(self, plant: Plant) -> None:
        self._plant = plant
        sensors = (each for each in plant.devices.values() if isinstance(each, Sensor))
        self._watched = {sensor: sensor.watched(plant.scene) for sensor in sensors}

    def read(self) -> None:
        """Set each signal as it is now."""
        for sensor, broken in self._broken(np.array([self._plant.now])):
            self._plant.set_signal(sensor.name, bool(broken[0]))

    def until_change(self, times: np.ndarray) -> np.ndarray:
        """Some later times, cut short at the very moment at which a beam breaks or clears, if one does."""
        if (first := self._first_change(times)) is None:
            return times
        before, after = times[first - 1] if first else self._plant.now, times[first]
        while after - before > _EDGE_SECONDS:
            finer = np.linspace(before, after, _SPLITS)
            edge = self._first_change(finer[1:]) or 0
            before, after = finer[edge : edge + 2]
        return np.append(times[:first], after)

    def _first_change(self, times: np.ndarray) -> int | None:
        changed = np.zeros(len(times), bool)
        for sensor, broken in self._broken(times):
            changed |= broken != self._plant.signal(sensor.name)
        return int(changed.argmax()) if changed.any() else None

    def _broken(self, times: np.ndarray) -> Iterator[tuple[Sensor, np.ndarray]]:
        plant = self._plant
        for sensor, names in self._watched.items():
            broken = np.zeros(len(times), bool)
            for obstacle in filter(lambda each: each.visible, map(plant.scene.obstacle, names)):
                track = plant.history.objects[obstacle.name]
                rows = track(times) if track.changes else as_row(obstacle.pose)
                broken |= bounds.crossed(obstacle.shape, rows, sensor.start, sensor.end)
            yield sensor, broken


class Overlaps:
    """Writes each collision once, with its span.

    Fingers close into an object before it is attached and open after it is released, and neither is a collision.
    """

    def __init__(self, plant: Plant) -> None:
        self._plant = plant
        self._held = dict(plant.scene.attachments)
        self._open: dict[tuple[Part, Part], Collision] = {}
        self._letting_go: set[tuple[Part, Part]] = set()

    def check(self) -> None:
        """Look at the scene as it is now."""
        scene, now = self._plant.scene, self._plant.now
        for name, held in self._held.items():
            if scene.attachments.get(name) is not held:
                self._letting_go |= _grip(name, held)
        for name, held in scene.attachments.items():
            if self._held.get(name) is not held:
                self._open = {pair: each for pair, each in self._open.items() if pair not in _grip(name, held)}
        self._held = dict(scene.attachments)

        found = {_ordered(pair): pair for pair in scene.colliding_parts()}
        self._letting_go &= found.keys()
        self._plant.history.collisions += [self._open.pop(pair) for pair in list(self._open) if pair not in found]
        for key, (first, second) in found.items():
            if key not in self._letting_go:
                began = self._open.get(key, Collision(now, (scene.label(first), scene.label(second)), now))
                self._open[key] = began._replace(end=now)

    def finish(self) -> None:
        """Add those that last to the end, and put them all in order."""
        history = self._plant.history
        history.collisions = sorted([*history.collisions, *self._open.values()])


def _grip(name: str, held: Attachment) -> set[tuple[Part, Part]]:
    return {_ordered(((held.robot, link), (None, name))) for link in held.touch_links}


def _ordered(pair: tuple[Part, Part]) -> tuple[Part, Part]:
    """The order in which a scene gives two obstacles depends on which of them is held."""
    first, second = sorted(pair, key=str)
    return first, second
