"""A cell's obstacles, toolpaths and cameras as prims."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
from pxr import Gf, Sdf, UsdGeom, Vt

from simtake.cell.baking import paths
from simtake.cell.baking.grafting import Grafts
from simtake.cell.parts import Camera, Color, Obstacle, Shape, Toolpath
from simtake.core.pose import Pose
from simtake.physics.to_usd import specs, surfaces
from simtake.physics.to_usd.specs import Place, Types

_TYPES = {"box": "Cube", "sphere": "Sphere", "cylinder": "Cylinder", "capsule": "Capsule", "mesh": "Mesh"}
_STROKES = {"feed": (0.003, (0.85, 0.33, 0.05)), "rapid": (0.0015, (0.38, 0.38, 0.42))}
"""The width in metres, and the colour, of each kind of toolpath."""
_UNIT_CUBE = Vt.Vec3fArray([(-0.5, -0.5, -0.5), (0.5, 0.5, 0.5)])
_FILM_WIDTH = 20.955
_CLIPPING = (0.05, 30.0)


def add_obstacles(layer: Sdf.Layer, obstacles: Mapping[str, Obstacle], grafts: Grafts) -> dict[str, tuple[str, str]]:
    """Define the obstacles below `Env`. Returns, by name, the prim that has the pose and the one that has the shape."""
    if not obstacles:
        return {}
    for obstacle in obstacles.values():
        if obstacle.source_file and obstacle.source_prim:
            grafts.source(obstacle.source_file)  # Opening may reload layers, which must not wait for the block to end.
    with Sdf.ChangeBlock():
        return _define_obstacles(layer, obstacles, grafts)


def _define_obstacles(
    layer: Sdf.Layer, obstacles: Mapping[str, Obstacle], grafts: Grafts
) -> dict[str, tuple[str, str]]:
    places, everything = paths.obstacle_places(obstacles)
    at = {place.path: obstacles[name] for name, place in places.items()}
    parents = {place.path.rpartition("/")[0] for place in everything}
    specs.define(layer, Place(paths.ENV), "Xform")
    frames: dict[str, Pose | None] = {paths.ENV: None}
    prims = {}
    for place in everything:
        above = frames[place.path] = frames[place.path.rpartition("/")[0]]
        if not (obstacle := at.get(place.path)):
            specs.define(layer, place, "Xform")
            continue
        local, shape = above.inverse() @ obstacle.pose if above else obstacle.pose, place
        if place.path in parents:
            specs.pose(specs.define(layer, place, "Xform"), local.position, local.wxyz)
            local, shape, frames[place.path] = Pose(), Place(f"{place.path}/{paths.SHAPE}"), obstacle.pose
        prim = specs.define(layer, shape, "")
        scale = _referenced(prim, obstacle, grafts) or _write_shape(prim, obstacle.shape, obstacle.color)
        specs.pose(prim, local.position, local.wxyz, scale)
        prims[obstacle.name] = place.path, shape.path
    return prims


def _referenced(prim: Sdf.PrimSpec, obstacle: Obstacle, grafts: Grafts) -> Sequence[float] | None:
    """Refer to the prim that an obstacle was read from, for its materials. Returns its scale, or None if it cannot."""
    file, path = obstacle.source_file, obstacle.source_prim
    if not (file and path and (source := grafts.source(file, path))):
        return None
    original, stretch = source.stage.GetPrimAtPath(path), source.placement(path)[2]
    scale = np.diag(stretch)
    if not original.IsA(UsdGeom.Gprim) or np.abs(stretch - np.diag(scale)).max() > 1e-6 * np.abs(scale).max():
        return None
    grafts.add(source, {path: str(prim.path)})
    for child in original.GetChildren():
        if child.IsA(UsdGeom.Imageable):  # It is an obstacle of its own.
            Sdf.CreatePrimInLayer(prim.layer, prim.path.AppendChild(child.GetName())).active = False
    if not original.GetAttribute("primvars:displayColor").HasAuthoredValue():
        _paint(prim, obstacle.color)
    specs.attribute(prim, "visibility", Types.Token, "inherited")
    specs.uniform(prim, "purpose", Types.Token, "default")
    return scale.tolist()


def _write_shape(prim: Sdf.PrimSpec, shape: Shape, color: Color) -> Sequence[float] | None:
    """Returns the scale that the shape needs, if any."""
    prim.typeName = _TYPES[shape.kind]
    _paint(prim, color)
    if shape.vertices is not None and shape.faces is not None:
        points = surfaces.Corners(shape.vertices, shape.faces)
        normals = surfaces.Corners(surfaces.point_normals(*points), shape.faces)
        surfaces.write_surface(prim, surfaces.sharpened(surfaces.Surface(points, normals)))
        return None
    if shape.kind == "box":
        specs.attribute(prim, "size", Types.Double, 1.0)
        specs.attribute(prim, "extent", Types.Float3Array, _UNIT_CUBE)
        return shape.size
    specs.attribute(prim, "radius", Types.Double, shape.size[0])
    if shape.kind != "sphere":
        specs.attribute(prim, "height", Types.Double, shape.size[1])
        specs.uniform(prim, "axis", Types.Token, "Z")
    specs.attribute(prim, "extent", Types.Float3Array, specs.vectors(shape.corners))
    return None


def _paint(prim: Sdf.PrimSpec, color: Color) -> None:
    specs.attribute(prim, "primvars:displayColor", Types.Color3fArray, Vt.Vec3fArray(1, Gf.Vec3f(*color)))


def add_toolpaths(layer: Sdf.Layer, toolpaths: Sequence[Toolpath]) -> None:
    """Define one prim of curves for each name and kind."""
    groups: dict[tuple[str, str], list[np.ndarray]] = defaultdict(list)
    for toolpath in toolpaths:
        groups[toolpath.name, toolpath.kind].append(toolpath.points)
    if groups:
        specs.define(layer, Place(paths.TOOLPATHS), "Xform")
    places = paths.siblings(paths.TOOLPATHS, [f"{name}_{kind}" for name, kind in groups])
    for place, ((_, kind), strokes) in zip(places, groups.items(), strict=True):
        prim, points = specs.define(layer, place, "BasisCurves"), np.concatenate(strokes)
        width, color = _STROKES[kind]
        specs.uniform(prim, "type", Types.Token, "linear")
        specs.uniform(prim, "wrap", Types.Token, "nonperiodic")
        specs.attribute(prim, "curveVertexCounts", Types.IntArray, Vt.IntArray([len(each) for each in strokes]))
        specs.attribute(prim, "points", Types.Point3fArray, specs.vectors(points))
        specs.attribute(prim, "widths", Types.FloatArray, Vt.FloatArray([width])).SetInfo("interpolation", "constant")
        extent = surfaces.extent(points) + np.array([[-width], [width]]) / 2
        specs.attribute(prim, "extent", Types.Float3Array, specs.vectors(extent))
        _paint(prim, color)


def add_cameras(layer: Sdf.Layer, cameras: Mapping[str, Camera]) -> dict[str, str]:
    """Define the cameras, and return their prims by name. One on a link is still to be posed."""
    if cameras:
        specs.define(layer, Place(paths.CAMERAS), "Xform")
    places = dict(zip(cameras, paths.siblings(paths.CAMERAS, list(cameras)), strict=True))
    for name, place in places.items():
        add_camera(layer, place, cameras[name])
    return {name: place.path for name, place in places.items()}


def add_camera(layer: Sdf.Layer, place: Place, camera: Camera, clipping: tuple[float, float] = _CLIPPING) -> None:
    prim, (width, height) = specs.define(layer, place, "Camera"), camera.resolution
    specs.pose(prim, camera.pose.position, camera.pose.wxyz)
    specs.attribute(prim, "focalLength", Types.Float, _FILM_WIDTH / 2 / math.tan(math.radians(camera.fov) / 2))
    specs.attribute(prim, "horizontalAperture", Types.Float, _FILM_WIDTH)
    specs.attribute(prim, "verticalAperture", Types.Float, _FILM_WIDTH * height / width)
    specs.attribute(prim, "clippingRange", Types.Float2, Gf.Vec2f(*clipping))
    specs.attribute(prim, "botrail:resolution", Types.Int2, Gf.Vec2i(width, height)).custom = True
