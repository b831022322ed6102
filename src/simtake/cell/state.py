"""The half of a scene that moves: robots, what they hold and carry, and what they run into."""

import copy
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, Self

import numpy as np

from simtake.cell import ik
from simtake.cell.arguments import check_name, finite, look_up
from simtake.cell.collisions import CollisionFinder, Part
from simtake.cell.errors import NotInCellError
from simtake.cell.layout import Layout
from simtake.cell.parts import Attachment, CellCamera, RobotInstance
from simtake.cell.robot import Robot
from simtake.core.errors import InputError, listing, suggestion
from simtake.core.files import numbered_names
from simtake.geometry import transforms
from simtake.geometry.pose import Pose, finite_vector, given_pose


def looking(eye: np.ndarray, point: np.ndarray) -> Pose:
    """The pose at `eye` whose -Z points at `point`, with the world's Z up in the picture."""
    if not (distance := np.linalg.norm(eye - point)):
        raise InputError(f"A camera cannot look at {point.tolist()}, which is where it stands.")
    back = (eye - point) / distance
    right = np.cross([0, 0, 1], back) if np.hypot(*back[:2]) > 1e-9 else np.array([1.0, 0, 0])
    right /= np.linalg.norm(right)
    return Pose(eye, transforms.wxyzs_of(np.array([right, np.cross(back, right), back])))


def checked_lens(fov: Any, resolution: Any) -> tuple[float, tuple[int, int]]:
    """A field of view in degrees, and a width and a height in pixels."""
    if not 0 < finite(fov, "fov") < 180:
        raise InputError(f"fov is degrees between 0 and 180, not {fov!r}.")
    width, height = finite_vector(resolution, 2, "resolution")
    if min(width, height) < 1 or width % 1 or height % 1:
        raise InputError(f"resolution is a width and a height in whole pixels, not {resolution!r}.")
    return float(fov), (int(width), int(height))


class State(Layout):
    """Wherever a method takes `robot`, that is a name in `robots`, and can be left out while there is only one.

    Attributes:
        attachments: How each held obstacle is held, by the obstacle's name.
        cameras: By name.
        allowed: The pairs that may touch. A link is `(robot, link)`, and an obstacle `(None, name)`.
    """

    def __init__(self) -> None:
        super().__init__()
        self._instances: dict[str, RobotInstance] = {}
        self.attachments: dict[str, Attachment] = {}
        self.cameras: dict[str, CellCamera] = {}
        self.allowed: set[frozenset[Part]] = set()
        self._contacts = CollisionFinder()

    @property
    def robots(self) -> list[str]:
        """The robots' names, in the order in which they were added."""
        return list(self._instances)

    @property
    def robot(self) -> Robot:
        """The only robot."""
        return self.instance().robot

    def instance(self, name: str | None = None) -> RobotInstance:
        """A robot as it stands now."""
        if name is not None:
            return look_up(self._instances, name, "robot")
        if not self._instances:
            raise InputError("The scene has no robot. Add one with add_robot().")
        if len(self._instances) > 1:
            raise InputError(f"The scene has several robots, so say which with robot=: {listing(self._instances)}.")
        return next(iter(self._instances.values()))

    def add_robot(
        self,
        robot: Robot,
        name: str | None = None,
        base_position: Any = None,
        base_quaternion: None = None,
        *,
        position: Any = None,
        quaternion: None = None,
        wxyz: Any = None,
        xyzw: Any = None,
    ) -> str:
        """Stand a robot at its `home` with its base at `position`, for which `base_position` is another name.

        Returns its name in the scene: `name`, else the robot's own, with `_2`, `_3` and so on if that is taken.
        """
        if not isinstance(robot, Robot):
            raise InputError(f"robot must be a Robot, such as Robot.from_urdf(path), not {robot!r}.")
        if position is not None and base_position is not None:
            raise InputError("position and base_position are the same thing. Give one.")
        bare = base_quaternion if quaternion is None else quaternion
        base = given_pose(base_position if position is None else position, bare, wxyz, xyzw)
        wanted = robot.name if name is None else name
        check_name(wanted, "a robot")
        name = next(each for each in numbered_names(wanted) if each not in self._instances)
        self._put(RobotInstance(name, robot, base, robot.checked(robot.home)))
        return name

    @property
    def joint_positions(self) -> list[float]:
        """The only robot's joint values, as a new list."""
        if len(self._instances) > 1:
            raise InputError(f"The scene has several robots. Use joint_positions_of(robot): {listing(self.robots)}.")
        return self.joint_positions_of(None)

    def joint_positions_of(self, robot: str | None) -> list[float]:
        """One robot's joint values, as a new list."""
        return self.instance(robot).q.tolist()

    def set_joint_positions(self, positions: Any, robot: str | None = None) -> None:
        """Pose a robot, with what it holds. Limits are not enforced."""
        instance = self.instance(robot)
        self._put(replace(instance, q=instance.robot.checked(positions)))

    def set_base_pose(
        self, robot: str | None, position: Any, quaternion: None = None, *, wxyz: Any = None, xyzw: Any = None
    ) -> None:
        """Move a whole robot, with what it holds."""
        self._put(replace(self.instance(robot), base=given_pose(position, quaternion, wxyz, xyzw)))

    def link_pose(self, link_name: str | None = None, robot: str | None = None) -> Pose:
        """The world pose of a link; by default, of the TCP link."""
        instance = self.instance(robot)
        return instance.base @ instance.robot.link_pose(instance.q, link_name)

    def set_tcp_target(
        self,
        position: Any,
        quaternion: None = None,
        link: str | None = None,
        max_iters: int = 100,
        robot: str | None = None,
        *,
        wxyz: Any = None,
        xyzw: Any = None,
    ) -> ik.IkResult:
        """Put a link at a world target by IK from where the robot stands. A miss goes as near as it can."""
        instance = self.instance(robot)
        target = ik.IkTarget.given(position, quaternion, wxyz, xyzw).seen_from(instance.base)
        result = ik.solve(instance.robot, target, link, instance.q, max_iters)
        self.set_joint_positions(result.q, robot)
        return result

    def set_obstacle_pose(
        self, name: str, position: Any, quaternion: None = None, *, wxyz: Any = None, xyzw: Any = None
    ) -> None:
        """Move an obstacle. Without a rotation it keeps its own. One that is held stays held, at the new offset."""
        obstacle, target = self.obstacle(name), ik.IkTarget.given(position, quaternion, wxyz, xyzw)
        pose = target.pose if target.is_oriented else Pose(target.pose.position, obstacle.pose.wxyz)
        self.obstacles[name] = replace(obstacle, pose=pose)
        if held := self.attachments.get(name):
            self.attachments[name] = replace(held, offset=self.link_pose(held.link, held.robot).inverse() @ pose)

    def remove_obstacle(self, name: str) -> None:
        """Take an obstacle out of the scene, and out of the hand that holds it."""
        del self.obstacles[self.obstacle(name).name]
        self.attachments.pop(name, None)
        self.allowed = {pair for pair in self.allowed if (None, name) not in pair}

    def attach(
        self, name: str, link: str | None = None, touch_links: Iterable[str] | None = None, robot: str | None = None
    ) -> None:
        """Fix an obstacle to a link where it is now, so that it moves and collides as part of the robot.

        Args:
            link: The TCP link by default.
            touch_links: The links that may touch it, besides `link`; by default all that hang from `link`.
        """
        obstacle, instance = self.obstacle(name), self.instance(robot)
        if held := self.attachments.get(name):
            raise InputError(f"{name!r} is held already, by {held.link!r} of {held.robot!r}. Detach it first.")
        link = instance.robot.link_name(link)
        if touch_links is None:
            touch_links = instance.robot.subtree(link)
        touching = map(instance.robot.link_name, [touch_links] if isinstance(touch_links, str) else touch_links)
        offset = self.link_pose(link, robot).inverse() @ obstacle.pose
        self.attachments[name] = Attachment(instance.name, link, offset, tuple(dict.fromkeys([link, *touching])))

    def detach(self, name: str) -> None:
        """Let go of an obstacle. It stays where it is."""
        if self.attachments.pop(self.obstacle(name).name, None) is None:
            raise NotInCellError(f"{name!r} is not held. These are: {listing(self.attachments)}.")

    def allow_collision(self, link: str, other: str, robot: str | None = None) -> None:
        """Let a robot's link, or an obstacle, touch an obstacle or another link of that robot."""

        def part(name: str) -> Part:
            if name in self.obstacles:
                return None, name
            instance = self.instance(robot)
            try:
                return instance.name, instance.robot.link_name(name)
            except NotInCellError:
                known = suggestion(str(name), [*self.obstacles, *instance.robot.link_names])
                raise NotInCellError(f"The scene has no obstacle or link {name!r}. {known}") from None

        if part(link) == part(other):
            raise InputError(f"allow_collision needs two different things, not {link!r} twice.")
        self.allowed.add(frozenset([part(link), part(other)]))

    def collisions(self) -> list[tuple[str, str]]:
        """The pairs that overlap by more than 0.1 mm, of which one is a link or is held.

        An obstacle goes by its name, and so does a link, after `<robot>:` if the scene has several.
        """
        return [(self.label(first), self.label(second)) for first, second in self.colliding_parts()]

    def colliding_parts(self) -> list[tuple[Part, Part]]:
        """As `collisions`, with each link as `(robot, link)` and each obstacle as `(None, name)`."""
        return self._contacts.find(self)

    def label(self, part: Part) -> str:
        """How `collisions` and messages name a part."""
        robot, name = part
        return f"{robot}:{name}" if robot and len(self._instances) > 1 else name

    def in_collision(self) -> bool:
        """Whether there are any `collisions`."""
        return bool(self.colliding_parts())

    def add_camera(
        self,
        name: str,
        position: Any = None,
        quaternion: None = None,
        *,
        wxyz: Any = None,
        xyzw: Any = None,
        look_at: Any = None,
        robot: str | None = None,
        link: str | None = None,
        fov: float = 60.0,
        resolution: tuple[int, int] = (1280, 720),
    ) -> None:
        """Add a camera that looks along its -Z, or at the point `look_at` with Z up.

        With `robot` or `link` it rides on that link, by default the TCP link, and is placed in the link's frame.
        `fov` is horizontal, in degrees.
        """
        check_name(name, "a camera", self.cameras)
        pose = given_pose(position, quaternion, wxyz, xyzw)
        if look_at is not None:
            if wxyz is not None or xyzw is not None:
                raise InputError(f"Aim camera {name!r} with look_at or with a rotation, not both.")
            pose = looking(pose.position, finite_vector(look_at, 3, "look_at"))
        lens = checked_lens(fov, resolution)
        if robot is not None or link is not None:
            robot, link = self.instance(robot).name, self.instance(robot).robot.link_name(link)
        self.cameras[name] = CellCamera(name, pose, robot, link, *lens)

    def copy(self) -> Self:
        """A scene that starts as this one is, and changes by itself. Robots and shapes are shared."""
        twin = copy.copy(self)
        for name, value in vars(self).items():
            if isinstance(value, dict | list | set):
                setattr(twin, name, value.copy())
        return twin

    def freedom(self, robot: str | None = None) -> Callable[[np.ndarray], bool]:
        """A test of whether a robot would collide at some joint values, with all else as it is now."""
        trial, name = self.copy(), self.instance(robot).name
        own = {(None, key) for key, held in self.attachments.items() if held.robot == name}

        def is_free(q: np.ndarray) -> bool:
            trial.set_joint_positions(q, name)
            return not any(part[0] == name or part in own for pair in trial.colliding_parts() for part in pair)

        return is_free

    def _put(self, instance: RobotInstance) -> None:
        instance.q.flags.writeable = False
        self._instances[instance.name] = instance
        for name, held in self.attachments.items():
            if held.robot == instance.name:
                pose = self.link_pose(held.link, held.robot) @ held.offset
                self.obstacles[name] = replace(self.obstacles[name], pose=pose)
