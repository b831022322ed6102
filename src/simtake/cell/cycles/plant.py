"""The state of a cell while a cycle runs: what moves, and what rides on what."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import numpy as np

from simtake.cell.arguments import NotInCellError
from simtake.cell.cycles import bounds
from simtake.cell.cycles.devices import Conveyor, Sensor, Vehicle
from simtake.cell.cycles.history import Activity, Curve, History, PiecewiseCurve, Switch, as_pose
from simtake.cell.trajectory import Trajectory
from simtake.core.errors import InputError, listing, suggestion
from simtake.core.series import Event

if TYPE_CHECKING:
    from simtake.cell.scene import Scene

Device = Conveyor | Sensor | Vehicle

_SHORTEST_RIDE = 1e-6
_STILL = 1e-9


class Plant:
    """A running cell. Each motion is a curve in `history`, and `scene` is a copy of the cell at the time `now`.

    Args:
        switched: The obstacles that the cycle shows or hides. They collide only while they are visible.

    Attributes:
        moving: The obstacles that are held, or that ride a vehicle or a running belt.
    """

    def __init__(self, scene: "Scene", devices: dict[str, Device], switched: Iterable[str]) -> None:
        self.scene, self.history, self.devices, self.now = scene.copy(), History(scene), devices, 0.0
        self.moving = set(scene.attachments)
        self._vehicles = [each for each in devices.values() if isinstance(each, Vehicle)]
        self._progress = {each.name: PiecewiseCurve(np.zeros(1)) for each in self._vehicles}
        self._running: dict[str, Conveyor] = {}
        self._arrivals: list[float] = []
        self._activities: list[Activity] = []
        for device in devices.values():
            device.check(scene)
        for name in set(switched) & scene.obstacles.keys():
            self.set_visible(name, scene.obstacle(name).visible)
        for vehicle in self._vehicles:
            for robot in vehicle.robots:
                if self.history.bases[robot].changes:
                    raise InputError(f"Robot {robot!r} can ride one vehicle, and {vehicle.name!r} is its second.")
                self.history.bases[robot].ride(0.0, self._frame(vehicle))
        for name, held in scene.attachments.items():
            self.history.objects[name].ride(0.0, self.history.link(held.robot, held.link))
        self._seat()

    def next_stop(self) -> float:
        """When the first thing that is moving comes to rest; infinity if nothing is."""
        return min([*(each.end for each in self.activities()), *self._arrivals], default=np.inf)

    def activities(self) -> list[Activity]:
        """The motions and drives that are under way."""
        return [each for each in self._activities if each.end > self.now]

    def pass_through(self, times: np.ndarray) -> Iterator[float]:
        """Put the scene as it is at each of some times that lie before the next stop, and stay at the last."""
        history, busy = self.history, {robot for each in self.activities() for robot in each.robots}
        robots = {name: (history.joints[name](times), history.bases[name](times)) for name in busy}
        objects = {name: history.objects[name](times) for name in self.moving - self.scene.attachments.keys()}
        for frame, time in enumerate(times.tolist()):
            for name, (joints, bases) in robots.items():
                self.scene.set_joint_positions(joints[frame], name)
                if history.bases[name].changes:
                    self.scene.set_base_pose(name, as_pose(bases[frame]))
            for name, rows in objects.items():
                self.scene.set_obstacle_pose(name, as_pose(rows[frame]))
            self.now = time
            yield time
        self._activities = self.activities()
        if any(arrival <= self.now for arrival in self._arrivals):
            self._seat()

    def move(self, robot: str, trajectory: Trajectory) -> Activity:
        """Start a robot on a trajectory. Joints that the trajectory leaves still remain free for other motions."""
        instance = self.scene.instance(robot)
        names, columns = instance.robot.joint_names, instance.driven_joints(trajectory)
        changing = np.maximum(np.ptp(trajectory.positions, axis=0), np.abs(trajectory.velocities).max(axis=0)) > _STILL
        joints, track, start = columns[changing], self.history.joints[robot], self.now
        others = [each for each in self.activities() if each.mover == robot]
        for other in others:
            if shared := [names[joint] for joint in joints if joint in other.joints]:
                raise InputError(
                    f"Robot {robot!r} is still moving {listing(shared)}, until {other.end:.3f} s. "
                    f"Wait for that first, with seq.done({robot!r})."
                )
        if not others:
            track.hold(start)
        rest = track.latest

        def curve(times: np.ndarray) -> np.ndarray:
            values = rest(times)
            values[:, joints] = trajectory.sample(times - start)[:, changing]
            return values

        track.follow(start, curve)
        return self._begin(Activity(robot, (robot,), start, start + trajectory.duration, tuple(joints)))

    def drive(self, vehicle: Vehicle, point: int) -> Activity:
        """Send a vehicle to a point of its path."""
        if any(each.mover == vehicle.name for each in self.activities()):
            raise InputError(f"Vehicle {vehicle.name!r} is still driving. Wait with seq.done({vehicle.name!r}).")
        progress, start = self._progress[vehicle.name], self.now
        trip = vehicle.drive(progress.at(start)[0], point)
        progress.follow(start, lambda times: trip.sample(times - start))
        return self._begin(Activity(vehicle.name, vehicle.robots, start, start + trip.duration))

    def halt(self, vehicle: Vehicle) -> None:
        """Stop a vehicle where it is."""
        self._progress[vehicle.name].hold(self.now)
        for activity in self.activities():
            if activity.mover == vehicle.name:
                activity.end = self.now

    def run(self, conveyor: Conveyor, running: bool) -> None:
        """Start or stop a belt."""
        self._running.pop(conveyor.name, None)
        if running:
            self._running[conveyor.name] = conveyor
        self._seat()

    def attach(self, name: str, link: str | None, touch_links: Iterable[str] | None, robot: str | None) -> None:
        """Take hold of an obstacle."""
        self.scene.attach(name, link, touch_links, robot)
        held = self.scene.attachments[name]
        self.history.objects[name].ride(self.now, self.history.link(held.robot, held.link))
        self.note(f"grasp {name}", kind="grasp", object=name, robot=held.robot, link=held.link)
        self._seat()

    def detach(self, name: str) -> None:
        """Let go of an obstacle."""
        held = self.scene.attachments.get(name)
        self.scene.detach(name)
        self.note(f"release {name}", kind="release", object=name, robot=held and held.robot)
        self._seat()

    def set_visible(self, name: str, visible: bool) -> None:
        """Put an obstacle into the cell or take it out."""
        self.scene.set_obstacle_visible(name, visible)
        self.scene.set_obstacle_enabled(name, visible and self.history.scene.obstacle(name).enabled)
        self.history.visible[name].set(self.now, visible)
        self._seat()

    def set_signal(self, name: str, value: bool) -> None:
        """Raise or lower a signal."""
        self.history.signals.setdefault(name, Switch(False)).set(self.now, value)

    def signal(self, name: str) -> bool:
        """A signal is false until it is set."""
        return name in self.history.signals and self.history.signals[name].value

    def device(self, device: Device | str) -> Device:
        """A device, given itself or its name."""
        name = device if isinstance(device, str) else device.name
        if name not in self.devices:
            raise NotInCellError(
                f"The cycle has no device {name!r}. {suggestion(name, list(self.devices))} "
                "Pass the device itself, or give it to the sequence's add()."
            )
        return self.devices[name]

    def note(self, name: str, **data: object) -> None:
        """Add an event at the present time."""
        self.history.events.append(Event(self.now, name, data))

    def _begin(self, activity: Activity) -> Activity:
        self._activities.append(activity)
        self.history.activities.append(activity)
        return activity

    def _frame(self, vehicle: Vehicle) -> Curve:
        progress = self._progress[vehicle.name]
        return lambda times: vehicle.poses(progress(times)[:, 0])

    def _seat(self) -> None:
        """Decide anew what carries each obstacle that no robot holds."""
        scene, tracks = self.scene, self.history.objects
        for name in self.moving - scene.attachments.keys():
            tracks[name].hold(self.now)
        self.moving, self._arrivals = set(scene.attachments), []
        if not (self._vehicles or self._running):
            return
        loose = (each for name, each in scene.obstacles.items() if each.visible and name not in self.moving)
        feet = {each.name: bounds.foot(each) for each in loose}

        def carry(names: list[str], loads: dict[str, np.ndarray], carrier: Curve) -> None:
            for name in set(bounds.with_loads(names, scene.obstacles, loads)) - self.moving:
                tracks[name].ride(self.now, carrier)
                self.moving.add(name)

        for vehicle in self._vehicles:
            carry(vehicle.parts(scene), feet, self._frame(vehicle))
        for conveyor in self._running.values():
            belt = scene.obstacle(conveyor.name)
            if conveyor.name in self.moving:
                raise InputError(f"Conveyor {conveyor.name!r} cannot run while it is held or carried.")
            carried = feet if conveyor.carries is None else conveyor.carries
            loads = {name: feet[name] for name in carried if name in feet and name not in self.devices}
            for name in bounds.standing_on(belt, loads):
                seconds = bounds.seconds_over(belt, feet[name], conveyor.velocity)
                if seconds > _SHORTEST_RIDE and name not in self.moving:
                    carry([name], loads, _gliding(conveyor.velocity))
                    self._arrivals.append(self.now + seconds)


def _gliding(velocity: np.ndarray) -> Curve:
    return lambda times: np.outer(times, [*velocity, 0, 0, 0, 0]) + np.array([0, 0, 0, 1, 0, 0, 0])
