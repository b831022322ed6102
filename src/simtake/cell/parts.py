"""What a scene holds, as values that never change: the scene swaps one for another, so copies can share them."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np

from simtake.geometry.pose import Pose

if TYPE_CHECKING:
    from simtake.cell.robot import Robot

Color = tuple[float, float, float]
GREY: Color = (0.604, 0.639, 0.698)


class Mimic(NamedTuple):
    """A joint whose value is `multiplier * leader + offset`. The leader is one of the robot's `joint_names`."""

    leader: str
    multiplier: float
    offset: float


@dataclass(frozen=True)
class UsdSource:
    """Where a robot is in the stage that it was read from.

    Attributes:
        root: The prim that has all its links and joints at or below it.
        links: Each link's prim, by the link's name.
        joints: Each joint's prim, by the joint's name. Mimic joints are among them.
    """

    file: Path
    root: str
    links: dict[str, str]
    joints: dict[str, str]


@dataclass(frozen=True, eq=False)
class RobotInstance:
    """A robot in a scene: the world pose of its base, and its (dof,) joint values."""

    name: str
    robot: "Robot"
    base: Pose
    q: np.ndarray


@dataclass(frozen=True, eq=False)
class ObstacleShape:
    """A solid about its own origin, in metres.

    Attributes:
        size: A box's three full extents, a sphere's `(radius,)`, or the `(radius, length)` of a cylinder or capsule,
            which lies along Z. A capsule's length leaves out its caps.
        vertices: A mesh's (N, 3) points.
        faces: A mesh's (F, 3) triangles, counter-clockwise from outside.
    """

    kind: Literal["box", "sphere", "cylinder", "capsule", "mesh"]
    size: tuple[float, ...] = ()
    vertices: np.ndarray | None = None
    faces: np.ndarray | None = None

    @cached_property
    def corners(self) -> np.ndarray:
        """(2, 3) the lowest and highest corners of the box around it."""
        if self.vertices is not None:
            return np.array([self.vertices.min(axis=0), self.vertices.max(axis=0)])
        if self.kind == "box":
            x, y, z = (side / 2 for side in self.size)
        else:
            x = y = self.size[0]
            z = sum(self.size[1:]) / 2 + (0 if self.kind == "cylinder" else x)
        return np.array([[-x, -y, -z], [x, y, z]])


@dataclass(frozen=True, eq=False)
class Obstacle:
    """A shape in the world. The `pose` of one that is held follows its link.

    Attributes:
        visible: Whether it is drawn and exported.
        enabled: Whether it collides, visible or not.
        source_file: The stage that `load_usd` read it from.
        source_prim: Its prim there. `pose` is that prim's, without scale, which is in the shape.
    """

    name: str
    pose: Pose
    shape: ObstacleShape
    color: Color = GREY
    visible: bool = True
    enabled: bool = True
    source_file: Path | None = None
    source_prim: str | None = None


@dataclass(frozen=True)
class Attachment:
    """How an obstacle is held: its pose in the frame of a robot's link, and the links that may touch it."""

    robot: str
    link: str
    offset: Pose
    touch_links: tuple[str, ...]


@dataclass(frozen=True)
class CellCamera:
    """A camera that looks along its -Z with +Y up, as USD's do.

    Attributes:
        pose: In the world, or in the frame of `link` if it rides on a robot.
        fov: The horizontal field of view in degrees.
        resolution: Width and height in pixels.
    """

    name: str
    pose: Pose
    robot: str | None
    link: str | None
    fov: float
    resolution: tuple[int, int]


@dataclass(frozen=True, eq=False)
class Toolpath:
    """A line through (N, 3) world points, drawn over the cell. Several may share a name."""

    name: str
    points: np.ndarray
    kind: Literal["feed", "rapid"]


@dataclass(frozen=True, eq=False)
class Segment:
    """A move to (dof,) joint values: by any free way, or with the TCP on a straight line."""

    goal: np.ndarray
    kind: Literal["joint", "cartesian_line"]


@dataclass(frozen=True)
class MotionRequest:
    """One robot's moves, in order. It is planned from wherever the robot then stands."""

    name: str
    robot: str
    segments: tuple[Segment, ...]
