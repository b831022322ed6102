"""A USD stage as obstacles and frames, in metres with Z up."""

from typing import Any

import numpy as np
from pxr import Usd, UsdGeom, UsdPhysics, UsdShade

from simtake.cell.parts import GREY, Color, Obstacle, ObstacleShape
from simtake.core.files import PathLike, existing
from simtake.geometry import convex, transforms
from simtake.geometry.mesh import Mesh
from simtake.geometry.pose import Pose
from simtake.geometry.primitives import CUBE_CORNERS, Primitive
from simtake.physics.from_usd.shapes import TYPES, Geom, read_shape
from simtake.physics.from_usd.stage_source import PhysicsStage

_PLATE = 0.01
"""Metres. A plane is a plate of its drawn size, and this thick."""


def read_scenery(path: PathLike, prefix: str) -> tuple[list[Obstacle], dict[str, Pose]]:
    """The shapes and the leaf Xforms outside articulations, as they are at the stage's first time code."""
    source = PhysicsStage(existing(path).absolute())
    robots = [_robot_prim(prim) for prim in source.prims if prim.HasAPI(UsdPhysics.ArticulationRootAPI)]
    for robot in robots:
        source.lose("these articulations are left out of the scenery; add each with Robot.from_usd", robot)
    obstacles, frames = [], {}
    for prim in source.prims:
        if any(prim.GetPath().HasPrefix(robot.GetPath()) for robot in robots):
            continue
        name = f"{prefix}{prim.GetPath()}"
        if prim.GetTypeName() in TYPES and (solid := read_shape(source, prim)) and _has_surface(solid):
            obstacles.append(_obstacle(source, prim, name, solid))
        elif prim.IsA(UsdGeom.Boundable):
            source.lose("these prims have no solid shape, and are left out", prim)
        elif prim.IsA(UsdGeom.Xform) and not prim.GetFilteredChildren(Usd.TraverseInstanceProxies()):
            frames[name] = _pose(source.frame(prim))
    source.warn_of_losses()
    return obstacles, frames


def _robot_prim(root: Usd.Prim) -> Usd.Prim:
    """An articulation's root may be its first link or joint, with the others beside it."""
    is_part = root.HasAPI(UsdPhysics.RigidBodyAPI) or root.IsA(UsdPhysics.Joint)
    parent = root.GetParent()
    return parent if is_part and not parent.IsPseudoRoot() else root


def _has_surface(solid: Geom) -> bool:
    return not isinstance(solid.shape, Mesh) or len(solid.shape.faces) > 0


def _obstacle(source: PhysicsStage, prim: Usd.Prim, name: str, solid: Geom) -> Obstacle:
    imageable, own = UsdGeom.Imageable(prim), source.frame(prim)
    is_drawn = imageable.ComputePurpose() in ("default", "render")
    return Obstacle(
        name,
        _pose(own),
        _shape(solid, solid.frame @ source.frame(source.owner(prim)) @ np.linalg.inv(own)),
        _color(source, prim),
        visible=is_drawn and imageable.ComputeVisibility(source.code) != "invisible",
        enabled=bool(source.get(prim, "physics:collisionEnabled", True)),
        source_file=source.file,
        source_prim=str(prim.GetPath()),
    )


def _shape(solid: Geom, local: np.ndarray) -> ObstacleShape:
    """A solid that is at `local` in its prim. Where no primitive has the prim's own axes, it is a mesh."""
    shape, rotation = solid.shape, local[:3, :3]
    if isinstance(shape, Primitive):
        kind: Any = shape.kind
        size = np.array(shape.size)
        if kind == "box":
            return ObstacleShape("box", tuple((2 * size).tolist()))
        if kind == "sphere" or (kind in ("cylinder", "capsule") and np.isclose(abs(rotation[2, 2]), 1)):
            return ObstacleShape(kind, tuple((size * [1, 2][: len(size)]).tolist()))
        if kind == "plane":
            shape = convex.hull((CUBE_CORNERS - [0, 0, 1]) * [*size[:2], _PLATE / 2])
        else:
            shape = convex.hull(shape.grid_points(48, 17))
    assert isinstance(shape, Mesh)
    return ObstacleShape("mesh", vertices=shape.vertices @ rotation + local[3, :3], faces=shape.faces)


def _color(source: PhysicsStage, prim: Usd.Prim) -> Color:
    """The diffuse colour of the bound preview surface, else the display colour."""
    material, _ = UsdShade.MaterialBindingAPI(prim).ComputeBoundMaterial()
    surface = material.ComputeSurfaceSource()[0] if material else None
    diffuse = source.get(surface.GetPrim(), "inputs:diffuseColor") if surface else None
    red, green, blue = diffuse or next(iter(source.get(prim, "primvars:displayColor", ())), GREY)
    return red, green, blue


def _pose(frame: np.ndarray) -> Pose:
    return Pose(frame[3, :3], transforms.wxyzs_of(frame[:3, :3]))
