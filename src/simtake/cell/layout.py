"""The half of a scene that stands still: obstacles, frames, and the toolpaths drawn over them."""

from dataclasses import replace
from typing import Any, Literal

import numpy as np

from simtake.cell.arguments import check_name, look_up
from simtake.cell.parts import GREY, Color, Obstacle, ObstacleShape, Toolpath
from simtake.core.checks import numbers
from simtake.core.errors import InputError
from simtake.core.files import PathLike
from simtake.geometry.pose import Pose, finite_vector, given_pose


class Layout:
    """Wherever a method takes a `position`, a whole `Pose` will do, and a rotation goes in `wxyz=` or `xyzw=`.

    Attributes:
        obstacles: By name.
        frames: Named world poses.
        toolpaths: Lines that exports and the studio draw.
    """

    def __init__(self) -> None:
        self.obstacles: dict[str, Obstacle] = {}
        self.frames: dict[str, Pose] = {}
        self.toolpaths: list[Toolpath] = []

    def add_box(
        self,
        name: str,
        size: Any,
        position: Any,
        quaternion: None = None,
        color: Any = None,
        *,
        wxyz: Any = None,
        xyzw: Any = None,
    ) -> str:
        """Add a box of three full extents, centred on `position`. `color` is red, green and blue from 0 to 1."""
        shape = ObstacleShape("box", _lengths(size, 3, f"The size of box {name!r}"))
        return self._add(name, shape, given_pose(position, quaternion, wxyz, xyzw), color)

    def add_sphere(
        self,
        name: str,
        radius: float,
        position: Any,
        quaternion: None = None,
        color: Any = None,
        *,
        wxyz: Any = None,
        xyzw: Any = None,
    ) -> str:
        """Add a sphere."""
        shape = ObstacleShape("sphere", _lengths([radius], 1, f"The radius of sphere {name!r}"))
        return self._add(name, shape, given_pose(position, quaternion, wxyz, xyzw), color)

    def add_cylinder(
        self,
        name: str,
        radius: float,
        length: float,
        position: Any,
        quaternion: None = None,
        color: Any = None,
        *,
        wxyz: Any = None,
        xyzw: Any = None,
    ) -> str:
        """Add a cylinder along its own Z, centred on `position`."""
        shape = ObstacleShape("cylinder", _lengths([radius, length], 2, f"The radius and length of cylinder {name!r}"))
        return self._add(name, shape, given_pose(position, quaternion, wxyz, xyzw), color)

    def add_capsule(
        self,
        name: str,
        radius: float,
        length: float,
        position: Any,
        *,
        color: Any = None,
        wxyz: Any = None,
        xyzw: Any = None,
    ) -> str:
        """Add a cylinder of that length with a half sphere on each end."""
        shape = ObstacleShape("capsule", _lengths([radius, length], 2, f"The radius and length of capsule {name!r}"))
        return self._add(name, shape, given_pose(position, None, wxyz, xyzw), color)

    def add_mesh(
        self,
        name: str,
        path: PathLike | tuple[Any, Any],
        position: Any = None,
        scale: Any = None,
        quaternion: None = None,
        color: Any = None,
        *,
        wxyz: Any = None,
        xyzw: Any = None,
    ) -> str:
        """Add an STL, OBJ, DAE or GLB file, or a pair of (N, 3) vertices and (F, 3) faces.

        `scale` is one number or three. A concave mesh keeps its hollows, so a hand can reach into a bin.
        """
        from simtake.cell.mesh_obstacles import mesh_shape  # The mesh libraries take a second to import.

        scale = 1 if scale is None else scale
        factors = _lengths([scale] * 3 if np.ndim(scale) == 0 else scale, 3, "scale")
        pose = given_pose(position, quaternion, wxyz, xyzw)
        return self._add(name, mesh_shape(name, path, np.array(factors)), pose, color)

    def load_usd(self, path: PathLike, prefix: str | None = None) -> list[str]:
        """Add a stage's shapes as obstacles and its leaf Xforms as frames, named by `prefix` and their prim paths.

        Articulations are left out: they are for `Robot.from_usd`. Returns the names of the obstacles.
        """
        from simtake.cell.usd_obstacles import read_scenery  # OpenUSD takes a second to import.

        obstacles, frames = read_scenery(path, prefix or "")
        for obstacle in obstacles:
            check_name(obstacle.name, "an obstacle", self.obstacles)
        self.obstacles |= {obstacle.name: obstacle for obstacle in obstacles}
        self.frames |= frames
        return [obstacle.name for obstacle in obstacles]

    def obstacle(self, name: str) -> Obstacle:
        """An obstacle as it is now."""
        return look_up(self.obstacles, name, "obstacle")

    def obstacle_pose(self, name: str) -> Pose:
        """Where an obstacle is now, held or not."""
        return self.obstacle(name).pose

    def set_obstacle_visible(self, name: str, visible: bool) -> None:
        """Show or hide an obstacle. It collides either way."""
        self.obstacles[name] = replace(self.obstacle(name), visible=bool(visible))

    def set_obstacle_enabled(self, name: str, enabled: bool) -> None:
        """Say whether an obstacle collides."""
        self.obstacles[name] = replace(self.obstacle(name), enabled=bool(enabled))

    def add_frame(
        self, name: str, position: Any, quaternion: None = None, *, wxyz: Any = None, xyzw: Any = None
    ) -> None:
        """Name a world pose, or move the frame of that name."""
        check_name(name, "a frame")
        self.frames[name] = given_pose(position, quaternion, wxyz, xyzw)

    def frame(self, name: str) -> Pose:
        """The world pose of that name."""
        return look_up(self.frames, name, "frame")

    def add_toolpath(self, name: str, points: Any, kind: Literal["feed", "rapid"] = "feed") -> None:
        """Draw a line through (N, 3) world points. Call it again with the same name for each further stroke."""
        check_name(name, "a toolpath")
        line = numbers(points, "points").astype(np.float64)
        if line.ndim != 2 or line.shape[1] != 3 or len(line) < 2 or not np.isfinite(line).all():
            raise InputError(f"Toolpath {name!r} needs two or more finite points, shape (N, 3), not {line.shape}.")
        if kind not in ("feed", "rapid"):
            raise InputError(f"A toolpath's kind is 'feed' or 'rapid', not {kind!r}.")
        self.toolpaths.append(Toolpath(name, line, kind))

    def _add(self, name: str, shape: ObstacleShape, pose: Pose, color: Any) -> str:
        check_name(name, "an obstacle", self.obstacles)
        self.obstacles[name] = Obstacle(name, pose, shape, _color(color))
        return name


def _lengths(value: Any, count: int, name: str) -> tuple[float, ...]:
    lengths = finite_vector(value, count, name)
    if not (lengths > 0).all():
        raise InputError(f"{name} must be positive, not {lengths.tolist()}.")
    return tuple(lengths.tolist())


def _color(value: Any) -> Color:
    red, green, blue = GREY if value is None else finite_vector(value, 3, "color").tolist()
    if not all(0 <= each <= 1 for each in (red, green, blue)):
        raise InputError(f"color is red, green and blue from 0 to 1, not {value!r}.")
    return red, green, blue
