"""Defining a cycle as sequences of steps, and simulating it."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Self

from simtake.cell.arguments import check_name, positive
from simtake.cell.cycles.actions import Action, motion
from simtake.cell.cycles.conditions import Condition, done
from simtake.cell.cycles.plant import Device
from simtake.cell.cycles.runner import SequenceStep, run
from simtake.cell.cycles.timeline import SequenceTimeline
from simtake.cell.trajectory import Trajectory
from simtake.core.errors import InputError, listing

if TYPE_CHECKING:
    from simtake.cell.scene import Scene


class Sequence:
    """Steps that follow one another. They start from the state that the scene has when `simulate` is called."""

    def __init__(self, scene: "Scene", name: str) -> None:
        check_name(name, "a sequence")
        self.scene, self.name = scene, name
        self.steps: list[SequenceStep] = []
        self.devices: list[Device] = []

    def add(self, *devices: Device) -> Self:
        """Register devices by name. A device that is passed to an action or a condition is registered already."""
        if wrong := [each for each in devices if not isinstance(each, Device)]:
            raise InputError(f"A device is a seq.Conveyor, a seq.Sensor or a seq.Vehicle, not {wrong[0]!r}.")
        self.devices += devices
        return self

    def step(self, name: str, actions: Action | Iterable[Action] = (), transition: Condition | None = None) -> Self:
        """Append a step, which starts its actions in order and all at one time, and ends when `transition` holds.

        By default a step waits for the motions, ramps and drives that it started.
        """
        check_name(name, "a step")
        listed = tuple(actions) if isinstance(actions, Iterable) else (actions,)
        checked = tuple(each for each in listed if isinstance(each, Action))
        if len(checked) < len(listed):
            wrong: object = next(each for each in listed if not isinstance(each, Action))
            hint = "A condition goes in transition=." if isinstance(wrong, Condition) else "Make them with seq."
            raise InputError(f"Step {name!r} takes actions, such as seq.motion(goal), not {actions!r}. {hint}")
        wait = done() if transition is None else transition
        if not isinstance(wait, Condition):
            raise InputError(f"The transition of step {name!r} is a condition, such as seq.elapsed(1), not {wait!r}.")
        self.steps.append(SequenceStep(name, checked, wait))
        given = [*(each.device for each in checked), *(each.device for each in wait.leaves())]
        return self.add(*filter(None, given))

    def simulate(self, dt: float = 0.01, max_duration: float = 120.0) -> SequenceTimeline:
        """Run this sequence alone, as `seq.simulate` does."""
        return simulate(self, dt=dt, max_duration=max_duration)

    def __repr__(self) -> str:
        return f"<Sequence {self.name!r}: {listing(step.name for step in self.steps)}>"


def simulate(*sequences: Sequence, dt: float = 0.01, max_duration: float = 120.0) -> SequenceTimeline:
    """Run sequences side by side, on a copy of their scene. They share its robots, the devices and the signals.

    Args:
        dt: Seconds between checks for collisions and broken beams.
        max_duration: Seconds of the cycle after which to give up.

    Raises:
        CycleError: The cycle does not end. The message says which step waits for what.
        PlanningError: A step's motion cannot be planned.
    """
    if not sequences or not all(isinstance(each, Sequence) for each in sequences):
        raise InputError(f"simulate takes one or more sequences, each from scene.sequence(name), not {sequences!r}.")
    scene, names = sequences[0].scene, [each.name for each in sequences]
    if any(each.scene is not scene for each in sequences) or len(set(names)) < len(names):
        raise InputError(f"Sequences that run together need one scene and different names: {listing(names)}.")
    if empty := [each.name for each in sequences if not each.steps]:
        raise InputError(f"Sequence {empty[0]!r} has no steps. Add some with step().")
    devices: dict[str, Device] = {}
    for device in (device for each in sequences for device in each.devices):
        if devices.setdefault(device.name, device) is not device or device.name in scene.robots:
            raise InputError(f"Each device and robot needs a name of its own, but two are called {device.name!r}.")
    steps = [
        [step._replace(name=f"{each.name}/{step.name}") if len(names) > 1 else step for step in each.steps]
        for each in sequences
    ]
    timeline = SequenceTimeline(*run(scene, steps, devices, positive(dt, "dt"), positive(max_duration, "max_duration")))
    if scene.listeners:
        scene.broadcast(timeline.to_take())
    return timeline


def timeline_from_trajectory(
    scene: "Scene", trajectory: Trajectory, robot: str | None = None, label: str = "trajectory"
) -> SequenceTimeline:
    """A cycle of one step, in which a robot starts where a trajectory does and follows it."""
    start, instance = scene.copy(), scene.follower(trajectory, robot)
    start.set_joint_positions(instance.joints_at(trajectory, 0.0), instance.name)
    sequence = Sequence(start, label).step(label, motion(trajectory, instance.name))
    return sequence.simulate(max_duration=trajectory.duration + 1)
