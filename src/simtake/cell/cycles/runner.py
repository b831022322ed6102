"""Running a cycle as a discrete-event simulation, so that no step's time is rounded."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from simtake.cell.collisions import Part
from simtake.cell.cycles import bounds
from simtake.cell.cycles.actions import Action
from simtake.cell.cycles.conditions import ActiveStep, Condition, Elapsed, Signal
from simtake.cell.cycles.devices import Sensor
from simtake.cell.cycles.history import Collision, History, StepSpan, as_row
from simtake.cell.cycles.plant import Device, Plant
from simtake.cell.parts import Attachment
from simtake.core.errors import InputError, SimtakeError, suggestion
from simtake.core.series import Event

if TYPE_CHECKING:
    from simtake.cell.scene import Scene

_EDGE_SECONDS = 1e-9
_SPLITS = 65

_SCANS_AT_ONCE = 500


class _Beams:
    """Keeps each sensor's signal up to date."""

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
                broken |= bounds.crosses(obstacle.shape, rows, sensor.start, sensor.end)
            yield sensor, broken


class _CollisionLog:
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

        found = {_sort_pair(pair): pair for pair in scene.colliding_parts()}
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
    return {_sort_pair(((held.robot, link), (None, name))) for link in held.touch_links}


def _sort_pair(pair: tuple[Part, Part]) -> tuple[Part, Part]:
    """The order in which a scene gives two obstacles depends on which of them is held."""
    first, second = sorted(pair, key=str)
    return first, second


class CycleError(InputError):
    """A cycle does not come to its end."""


class SequenceStep(NamedTuple):
    """Things to do, in order, and what to wait for then."""

    name: str
    actions: tuple[Action, ...]
    transition: Condition


class _SequenceRunner:
    """The progress of one sequence. `visit` is None until the current step has begun."""

    def __init__(self, steps: Sequence[SequenceStep]) -> None:
        self.steps = list(steps)
        self.visit: ActiveStep | None = None
        self._span = 0

    def advance(self, plant: Plant) -> bool:
        """Begin the present step, or end it if its wait is over. Returns whether either happened."""
        step, spans = self.steps[0], plant.history.steps
        with _blaming(step, plant):
            if self.visit is None:
                self._span = len(spans)
                spans.append(StepSpan(step.name, plant.now, plant.now))
                plant.note(step.name, kind="step")
                self.visit = ActiveStep(plant.now, [each for action in step.actions if (each := action.begin(plant))])
                return True
            if step.transition.awaited(plant, self.visit):
                return False
        spans[self._span] = spans[self._span]._replace(end=plant.now)
        self.steps, self.visit = self.steps[1:], None
        return True

    def alarms(self) -> list[float]:
        """The times at which the current step's timers run out."""
        timers = (each for each in self.steps[0].transition.leaves() if isinstance(each, Elapsed))
        return [self.visit.start + each.seconds for each in timers] if self.visit else []


def run(
    scene: "Scene",
    sequences: Sequence[Sequence[SequenceStep]],
    devices: dict[str, Device],
    dt: float,
    max_duration: float,
) -> tuple[History, float]:
    """What happens until every sequence has ended and every robot and vehicle is at rest, and how long that takes."""
    actions = [action for steps in sequences for step in steps for action in step.actions]
    plant = Plant(scene, devices, [action.switches for action in actions if action.switches])
    for name in (action.sets for action in actions if action.sets):
        plant.set_signal(name, False)
    beams, overlaps, runners = _Beams(plant), _CollisionLog(plant), [_SequenceRunner(steps) for steps in sequences]
    while True:
        _settle(plant, runners, beams, overlaps)
        runners = [runner for runner in runners if runner.steps]
        if not runners and not plant.activities():
            break
        alarms = [alarm for runner in runners for alarm in runner.alarms() if alarm > plant.now]
        if (until := min([plant.next_stop(), *alarms])) == np.inf:
            raise CycleError(f"The cycle never ends: at {plant.now:.3f} s nothing moves, and {_waits(plant, runners)}")
        if plant.now >= max_duration:
            raise CycleError(f"The cycle is not over at max_duration={max_duration:g} s: {_waits(plant, runners)}")
        times = np.array([min(until, max_duration)])
        if plant.next_stop() < np.inf:
            times = beams.until_change(_scans(plant.now, times[0], dt))
        for _ in plant.pass_through(times):
            overlaps.check()
    overlaps.finish()
    plant.history.events += [
        Event(time, f"collision of {first} and {second}", {"kind": "collision", "pair": [first, second], "end": end})
        for time, (first, second), end in plant.history.collisions
    ]
    plant.history.events.sort(key=lambda event: event.time)
    return plant.history, plant.now


def _settle(plant: Plant, runners: list[_SequenceRunner], beams: _Beams, overlaps: _CollisionLog) -> None:
    """Do all that takes no time. The sequences take turns, so that each sees a signal that is set for one step."""
    advanced = True
    while advanced:
        beams.read()
        overlaps.check()
        advanced = sum(runner.advance(plant) for runner in runners if runner.steps) > 0


def _scans(now: float, until: float, dt: float) -> np.ndarray:
    """The next multiples of `dt`, and `until` if they reach it."""
    times = (now // dt + np.arange(1, _SCANS_AT_ONCE + 1)) * dt
    return np.unique(np.minimum(times[times > now], until))


def _waits(plant: Plant, runners: list[_SequenceRunner]) -> str:
    """Which step waits for what."""
    waits, hints, signals = [], [], list(plant.history.signals)
    for runner in runners:
        step = runner.steps[0]
        if runner.visit:
            awaited = step.transition.awaited(plant, runner.visit)
            waits.append(f"step {step.name!r} has waited since {runner.visit.start:.3f} s for {awaited}")
        unset = [each.name for each in step.transition.leaves() if isinstance(each, Signal)]
        hints += [
            f" Nothing in the cycle sets {name!r}. {suggestion(name, signals)}" for name in unset if name not in signals
        ]
    waits = waits or [f"{each.mover!r} moves until {each.end:.3f} s" for each in plant.activities()]
    return f"{'; '.join(waits)}.{''.join(hints)}"


@contextmanager
def _blaming(step: SequenceStep, plant: Plant) -> Iterator[None]:
    try:
        yield
    except SimtakeError as error:
        error.args = (f"Step {step.name!r}, at {plant.now:.3f} s: {error}",)
        raise
