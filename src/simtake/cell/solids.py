"""Links and obstacles as the convex pieces that MuJoCo collides, and which links of a robot can meet."""

from dataclasses import dataclass
from itertools import combinations, product
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

import mujoco
import numpy as np

from simtake.cell.parts import Shape
from simtake.cell.rigid import ORIGIN
from simtake.core.pose import Pose

if TYPE_CHECKING:
    from simtake.cell.robot import Robot

TOUCHING = 1e-4
"""Metres. Shapes that overlap by less only touch, as a box on a table does."""

_GEOM = mujoco.mjtGeom
_of_shape: "WeakKeyDictionary[Shape, list[Solid]]" = WeakKeyDictionary()
_of_robot: "WeakKeyDictionary[Robot, RobotSolids]" = WeakKeyDictionary()


@dataclass(frozen=True, eq=False)
class Solid:
    """A geom: MuJoCo's type and size, its pose in its link or obstacle, and a mesh's (N, 3) points."""

    kind: int
    size: tuple[float, ...]
    pose: Pose = ORIGIN
    points: np.ndarray | None = None


@dataclass(frozen=True)
class RobotSolids:
    """The solids of each body of a robot's model, and the pairs of bodies that are not checked against each other."""

    bodies: dict[int, list[Solid]]
    ignored: list[tuple[int, int]]


def shape_solids(shape: Shape) -> list[Solid]:
    """The pieces of an obstacle."""
    if shape not in _of_shape:
        if shape.kind == "mesh":
            from simtake.cell.meshes import convex_pieces  # The mesh libraries take a second to import.

            _of_shape[shape] = [Solid(int(_GEOM.mjGEOM_MESH), (0, 0, 0), points=each) for each in convex_pieces(shape)]
        else:
            kind = int(getattr(_GEOM, f"mjGEOM_{shape.kind.upper()}"))
            first, second, third = (*shape.size, 0, 0)[:3]
            _of_shape[shape] = [Solid(kind, (first / 2 if shape.kind == "box" else first, second / 2, third / 2))]
    return _of_shape[shape]


def robot_solids(robot: "Robot") -> RobotSolids:
    """A robot's colliding geoms. One that has none at all collides as it is drawn."""
    if robot not in _of_robot:
        model = robot.model
        colliding = (model.geom_contype | model.geom_conaffinity) != 0
        bounded = ~np.isin(model.geom_type, [int(_GEOM.mjGEOM_PLANE), int(_GEOM.mjGEOM_HFIELD)])
        geoms: dict[int, list[int]] = {}
        for geom in np.flatnonzero(bounded & (colliding | ~colliding.any())):
            geoms.setdefault(int(model.geom_bodyid[geom]), []).append(int(geom))
        bodies = {body: [_solid(model, geom) for geom in own] for body, own in geoms.items()}
        _of_robot[robot] = RobotSolids(bodies, _ignored(robot, geoms))
    return _of_robot[robot]


def _solid(model: mujoco.MjModel, geom: int) -> Solid:
    kind, points, mesh = int(model.geom_type[geom]), None, model.geom_dataid[geom]
    if mesh >= 0 and kind in (int(_GEOM.mjGEOM_MESH), int(_GEOM.mjGEOM_SDF)):
        kind, points = int(_GEOM.mjGEOM_MESH), model.mesh_vert[model.mesh_vertadr[mesh] :][: model.mesh_vertnum[mesh]]
        if (graph := model.mesh_graphadr[mesh]) >= 0:  # The hull's vertices are listed after its counts and edges.
            corners = model.mesh_graph[graph]
            points = points[model.mesh_graph[graph + 2 + corners :][:corners]]
    return Solid(kind, tuple(model.geom_size[geom]), Pose(model.geom_pos[geom], model.geom_quat[geom]), points)


def _ignored(robot: "Robot", geoms: dict[int, list[int]]) -> list[tuple[int, int]]:
    """Links that a joint ties together, that the file excludes, or that overlap at home, as a tool's may."""
    model, data = robot.model, mujoco.MjData(robot.model)
    data.qpos[:] = robot.qpos_of(robot.home)
    mujoco.mj_kinematics(model, data)
    excluded = {tuple(sorted(divmod(int(signature), 1 << 16))) for signature in model.exclude_signature}
    welds = model.body_weldid
    solid = {0, *welds[list(geoms)]}

    def carrier(body: int) -> int:
        """The nearest rigid group above that has a shape."""
        above = welds[model.body_parentid[welds[body]]]
        return above if above in solid else carrier(above)

    def is_ignored(first: int, second: int) -> bool:
        if (first, second) in excluded or welds[first] in (welds[second], carrier(second)):
            return True
        pairs = product(geoms[first], geoms[second])
        return any(mujoco.mj_geomDistance(model, data, *pair, TOUCHING, None) < -TOUCHING for pair in pairs)

    return [pair for pair in combinations(sorted(geoms), 2) if is_ignored(*pair)]
