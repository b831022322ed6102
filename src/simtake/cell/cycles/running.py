"""The run of a cycle. Time jumps from one thing that happens to the next, so no step's time is rounded."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from simtake.cell.cycles.actions import Action
from simtake.cell.cycles.conditions import Condition, Elapsed, Signal, Visit
from simtake.cell.cycles.history import History, StepSpan
from simtake.cell.cycles.monitors import Beams, Overlaps
from simtake.cell.cycles.plant import Device, Plant
from simtake.core.errors import InputError, SimtakeError, suggestion
from simtake.core.series import Event

if TYPE_CHECKING:
    from simtake.cell.scene import Scene

_SCANS_AT_ONCE = 500


class CycleError(InputError):
    """A cycle does not come to its end."""


class Step(NamedTuple):
    """Things to do, in order, and what to wait for then."""

    name: str
    actions: tuple[Action, ...]
    transition: Condition


class Runner:
    """Where one sequence has got to. `visit` is None until its present step has begun."""

    def __init__(self, steps: Sequence[Step]) -> None:
        self.steps = list(steps)
        self.visit: Visit | None = None
        self._span = 0

    def advance(self, plant: Plant) -> bool:
        """Begin the present step, or end it if its wait is over. Returns whether either happened."""
        step, spans = self.steps[0], plant.history.steps
        with _blaming(step, plant):
            if self.visit is None:
                self._span = len(spans)
                spans.append(StepSpan(step.name, plant.now, plant.now))
                plant.note(step.name, kind="step")
                self.visit = Visit(plant.now, [each for action in step.actions if (each := action.begin(plant))])
                return True
            if step.transition.awaited(plant, self.visit):
                return False
        spans[self._span] = spans[self._span]._replace(end=plant.now)
        self.steps, self.visit = self.steps[1:], None
        return True

    def alarms(self) -> list[float]:
        """When its timers run out."""
        timers = (each for each in self.steps[0].transition.leaves() if isinstance(each, Elapsed))
        return [self.visit.start + each.seconds for each in timers] if self.visit else []


def run(
    scene: "Scene", sequences: Sequence[Sequence[Step]], devices: dict[str, Device], dt: float, max_duration: float
) -> tuple[History, float]:
    """What happens until every sequence has ended and every robot and vehicle is at rest, and how long that takes."""
    actions = [action for steps in sequences for step in steps for action in step.actions]
    plant = Plant(scene, devices, [action.switches for action in actions if action.switches])
    for name in (action.sets for action in actions if action.sets):
        plant.set_signal(name, False)
    beams, overlaps, runners = Beams(plant), Overlaps(plant), [Runner(steps) for steps in sequences]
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


def _settle(plant: Plant, runners: list[Runner], beams: Beams, overlaps: Overlaps) -> None:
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


def _waits(plant: Plant, runners: list[Runner]) -> str:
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
def _blaming(step: Step, plant: Plant) -> Iterator[None]:
    try:
        yield
    except SimtakeError as error:
        error.args = (f"Step {step.name!r}, at {plant.now:.3f} s: {error}",)
        raise
