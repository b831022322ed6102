"""A cell's robots, obstacles, toolpaths and cameras as prims."""

import math
import shutil
import tempfile
import weakref
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal
from weakref import WeakKeyDictionary

import mujoco
import numpy as np
from pxr import Gf, Sdf, Usd, UsdGeom, UsdPhysics, UsdShade, Vt

from simtake.cell.export import prim_paths
from simtake.cell.export.prim_paths import LOOKS, WORLD, siblings
from simtake.cell.parts import CellCamera, Color, Obstacle, ObstacleShape, Toolpath, UsdSource
from simtake.cell.robot import Robot
from simtake.core.diagnostics import collecting
from simtake.core.errors import SimtakeError
from simtake.core.take import JointPrim
from simtake.geometry import transforms
from simtake.geometry.mesh import point_normals
from simtake.geometry.pose import Pose
from simtake.physics.to_usd import meshes, write_model_stage
from simtake.usd import specs
from simtake.usd.specs import Place, Types, prim_specs
from simtake.usd.stages import open_stage, units_of, usd_errors

_BINDING = "material:binding"

_MODEL_FILE = "robot.usdc"
_KINDS: dict[str, Literal["angular", "linear"]] = {"PhysicsRevoluteJoint": "angular", "PhysicsPrismaticJoint": "linear"}

_TYPES = {"box": "Cube", "sphere": "Sphere", "cylinder": "Cylinder", "capsule": "Capsule", "mesh": "Mesh"}
_STROKES = {"feed": (0.003, (0.85, 0.33, 0.05)), "rapid": (0.0015, (0.38, 0.38, 0.42))}
"""The width in metres, and the colour, of each kind of toolpath."""
_UNIT_CUBE = Vt.Vec3fArray([(-0.5, -0.5, -0.5), (0.5, 0.5, 0.5)])
_FILM_WIDTH = 20.955
_CLIPPING = (0.05, 30.0)


class TemporaryFolder:
    """A temporary folder that is removed when this object is garbage-collected."""

    def __init__(self) -> None:
        self.path = Path(tempfile.mkdtemp(prefix="simtake-cell-"))
        weakref.finalize(self, shutil.rmtree, self.path, ignore_errors=True)


class SourceStage:
    """A stage that a robot or scenery was read from, as it is at its first time code."""

    def __init__(self, file: Path) -> None:
        self.file, self.stage = file, open_stage(file)
        self._cache = UsdGeom.XformCache(self.stage.GetStartTimeCode())
        self._to_world = np.eye(4)
        self._to_world[:3, :3] = units_of(self.stage).positions_from_stage(np.eye(3))

    def placement(self, path: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """A prim's position, `wxyz` and (3, 3) stretch in metres with Z up, so the stretch holds the stage's unit."""
        return transforms.decompose(
            np.array(self._cache.GetLocalToWorldTransform(self.stage.GetPrimAtPath(path))) @ self._to_world
        )


class References:
    """Adds references to a layer, which is then either saved or compose.

    Attributes:
        lost: The files that could not be read, or that no longer have the prims that were asked for.
    """

    def __init__(self, layer: Sdf.Layer) -> None:
        self._layer = layer
        self._sources: dict[Path, SourceStage | None] = {}
        self._materials: dict[tuple[Path, Sdf.Path], Sdf.Path] = {}
        self.lost: dict[Path, None] = {}

    def source(self, file: Path, *paths: str) -> SourceStage | None:
        """The source stage in a file, if it can be read and still has these prims."""
        if file not in self._sources:
            try:
                self._sources[file] = SourceStage(file)
            except SimtakeError:
                self._sources[file] = None
        source = self._sources[file]
        if source and all(map(source.stage.GetPrimAtPath, paths)):
            return source
        self.lost[file] = None
        return None

    def add(self, source: SourceStage, targets: Mapping[str, str]) -> None:
        """Refer to each prim of the stage from its target in the layer, which is defined already."""
        moved = {Sdf.Path(path): Sdf.Path(target) for path, target in targets.items()}
        for path, target in moved.items():
            self._layer.GetPrimAtPath(target).referenceList.Prepend(Sdf.Reference(str(source.file), path))
            top = source.stage.GetPrimAtPath(path)
            for prim, relationship in _outward_relationships(top):
                found = (self._found(source, each, moved) for each in relationship.GetTargets())
                self._relate(prim.GetPath().ReplacePrefix(path, target), relationship.GetName(), [*filter(None, found)])
            material, binding = UsdShade.MaterialBindingAPI(top).ComputeBoundMaterial()
            if material and binding.GetPrim() != top:
                self._relate(target, _BINDING, [self._found(source, material.GetPath(), moved)])
                schemas = Sdf.TokenListOp.Create(prependedItems=["MaterialBindingAPI"])
                self._layer.GetPrimAtPath(target).SetInfo("apiSchemas", schemas)

    def compose(self) -> Usd.Stage:
        """The layer as a stage, on the source layers that were read. The layer cannot be saved afterwards.

        OpenUSD would read each file again, or hand back an older copy of it that someone still holds.
        """
        with usd_errors("the cell"):
            muted = []
            for source in filter(None, self._sources.values()):
                self._layer.UpdateCompositionAssetDependency(str(source.file), source.stage.GetRootLayer().identifier)
                muted += source.stage.GetMutedLayers()
            stage = Usd.Stage.Open(self._layer)
            stage.MuteAndUnmuteLayers(muted, [])
        return stage

    def _relate(self, prim: Sdf.Path, name: str, targets: list[Sdf.Path]) -> None:
        owner = Sdf.CreatePrimInLayer(self._layer, prim)
        spec = owner.relationships.get(name) or Sdf.RelationshipSpec(owner, name, custom=False)
        spec.targetPathList.explicitItems = targets

    def _found(self, source: SourceStage, path: Sdf.Path, moved: Mapping[Sdf.Path, Sdf.Path]) -> Sdf.Path | None:
        """A source path's place in the layer. Outside the referenced prims, only materials are brought along."""
        for old, new in moved.items():
            if path.HasPrefix(old):
                return path.ReplacePrefix(old, new)
        if not (path.IsPrimPath() and UsdShade.Material(source.stage.GetPrimAtPath(path))):
            return None
        if (source.file, path) not in self._materials:
            looks = self._layer.GetPrimAtPath(LOOKS) or specs.define(self._layer, specs.Place(LOOKS), "Scope")
            (place,) = siblings(LOOKS, [path.name], looks.nameChildren.keys())
            specs.define(self._layer, place, "").referenceList.Prepend(Sdf.Reference(str(source.file), path))
            self._materials[source.file, path] = Sdf.Path(place.path)
        return self._materials[source.file, path]


def _outward_relationships(top: Usd.Prim) -> Iterator[tuple[Usd.Prim, Usd.Relationship]]:
    """The relationships at or below a prim that point outside it."""
    inside = top.GetPath()
    for prim in Usd.PrimRange(top):
        for relationship in prim.GetAuthoredRelationships():
            if not all(target.HasPrefix(inside) for target in relationship.GetTargets()):
                yield prim, relationship


@dataclass(frozen=True)
class RobotPrims:
    """Where a robot's parts are in a stage.

    Attributes:
        links: In the order of `link_names`.
        joints: By name, mimic joints included. A joint of several axes has no place for its values, and is not here.
        root_offset: The robot's own prim in the frame of its base, if it has shapes that belong to no link.
        folder: The files that were written for it, if any.
    """

    root: str
    links: list[str]
    joints: dict[str, JointPrim]
    root_offset: Pose | None = None
    folder: TemporaryFolder | None = None
    warnings: tuple[str, ...] = ()


_written: WeakKeyDictionary[Robot, RobotPrims] = WeakKeyDictionary()


def add_robot(layer: Sdf.Layer, place: specs.Place, robot: Robot, references: References) -> RobotPrims:
    """Define a robot's prim, with all of the robot below it."""
    prim, usd = specs.define(layer, place, "Xform"), robot.usd_source
    if usd and (source := references.source(usd.file, *usd.links.values(), *usd.joints.values())):
        return _reference_robot(prim, robot, usd, source, references)
    if robot not in _written:
        _written[robot] = _write_model(robot)
    own = _written[robot]
    assert own.folder
    prim.referenceList.Prepend(Sdf.Reference(str(own.folder.path / _MODEL_FILE)))
    links = [place.path + path.removeprefix(WORLD) for path in own.links]
    joints = {name: JointPrim(place.path + path.removeprefix(WORLD), kind) for name, (path, kind) in own.joints.items()}
    return RobotPrims(place.path, links, joints, None, own.folder, own.warnings)


def _reference_robot(
    prim: Sdf.PrimSpec, robot: Robot, usd: UsdSource, source: SourceStage, references: References
) -> RobotPrims:
    """Reference a robot's own stage. The robot's prim converts that stage's unit and up axis."""
    layer, root, stage = prim.layer, str(prim.path), source.stage
    links = [usd.links[name] for name in robot.link_names]

    def moved(path: str) -> str:
        return root + path.removeprefix(usd.root.rstrip("/"))

    tops = [usd.root]
    if usd.root == "/":  # No reference can name that.
        tops = list(dict.fromkeys("/" + path.split("/")[1] for path in (*links, *usd.joints.values())))
        for top in tops:
            specs.define(layer, specs.Place(moved(top)), "")
    references.add(source, {top: moved(top) for top in tops})
    position, wxyz, stretch = source.placement(usd.root)
    specs.pose(prim, np.zeros(3), wxyz, np.diag(stretch).tolist())
    bystanders, has_loose_shapes = _beside_links(stage, tops, set(links))
    for path in bystanders:
        Sdf.CreatePrimInLayer(layer, moved(path)).active = False
    joints = {
        name: JointPrim(moved(path), kind)
        for name, path in usd.joints.items()
        if (kind := _KINDS.get(stage.GetPrimAtPath(path).GetTypeName()))
    }
    offset = Pose(position - source.placement(links[0])[0], wxyz) if has_loose_shapes else None
    return RobotPrims(root, list(map(moved, links)), joints, offset)


def _beside_links(stage: Usd.Stage, tops: list[str], links: set[str]) -> tuple[list[str], bool]:
    """The rigid bodies below some prims that only stand beside a robot, and whether any shape belongs to no body."""
    bystanders, has_loose_shapes = [], False
    for top in tops:
        walk = iter(Usd.PrimRange(stage.GetPrimAtPath(top), Usd.TraverseInstanceProxies()))
        for prim in walk:
            path = str(prim.GetPath())
            if path in links:
                walk.PruneChildren()
            elif prim.HasAPI(UsdPhysics.RigidBodyAPI) and not any(link.startswith(f"{path}/") for link in links):
                bystanders.append(path)
                walk.PruneChildren()
            else:
                has_loose_shapes |= prim.IsA(UsdGeom.Gprim)
    return bystanders, has_loose_shapes


def _write_model(robot: Robot) -> RobotPrims:
    """The stage that a recording of the model would have, with prims named after links and no lights or view."""
    folder, data = TemporaryFolder(), mujoco.MjData(robot.model)
    file = folder.path / _MODEL_FILE
    with collecting() as warnings:  # Kept with the prims, which every later take reuses.
        written = write_model_stage(robot.model, data, file, folder.path, tendons=False)
    layer = Sdf.Layer.FindOrOpen(str(file))
    bodies = written.paths[: len(robot.link_names)]
    world = layer.GetPrimAtPath(WORLD)
    for child in list(world.nameChildren):
        if str(child.path) not in bodies and child.typeName != "Scope" and child.name != "envs":
            del world.nameChildren[child.name]
    for light in [prim for prim in prim_specs(layer) if prim.typeName.endswith("Light")]:
        del light.nameParent.nameChildren[light.name]
    by_id = dict(zip(written.joint_ids.tolist(), written.joints.values(), strict=True))
    joints = {name: by_id[joint] for name, joint in robot.joint_ids.items()}
    joint_prims = {name: _rename(layer.GetPrimAtPath(joint.path), name) for name, joint in joints.items()}
    links = {
        path: _rename(layer.GetPrimAtPath(path), name) for path, name in zip(bodies, robot.link_names, strict=True)
    }
    for prim in joint_prims.values():
        for targets in (relationship.targetPathList for relationship in prim.relationships):
            targets.explicitItems = [links[str(each)].path for each in targets.explicitItems]
    layer.Save()
    joints = {name: joints[name]._replace(path=str(prim.path)) for name, prim in joint_prims.items()}
    return RobotPrims(WORLD, [str(prim.path) for prim in links.values()], joints, None, folder, tuple(warnings))


def _rename(prim: Sdf.PrimSpec, name: str) -> Sdf.PrimSpec:
    """Name a prim after its link or joint, which the model may call something else, as it does a tool's."""
    others = set(prim.nameParent.nameChildren.keys()) - {prim.name}
    prim.name = siblings("", [name], others)[0].path[1:]
    if prim.name == name:
        prim.ClearInfo("displayName")
    else:
        prim.SetInfo("displayName", name)
    return prim


def add_obstacles(
    layer: Sdf.Layer, obstacles: Mapping[str, Obstacle], references: References
) -> dict[str, tuple[str, str]]:
    """Define the obstacles below `Env`. Returns, by name, the prim that has the pose and the one that has the shape."""
    if not obstacles:
        return {}
    for each in obstacles.values():  # Opening a source may reload layers, which must not happen in a change block.
        if each.source_file and each.source_prim:
            references.source(each.source_file)
    places, everything = prim_paths.obstacle_places(obstacles)
    at = {place.path: obstacles[name] for name, place in places.items()}
    parents = {place.path.rpartition("/")[0] for place in everything}
    specs.define(layer, Place(prim_paths.ENV), "Xform")
    frames: dict[str, Pose | None] = {prim_paths.ENV: None}
    prims = {}
    with Sdf.ChangeBlock():
        for place in everything:
            above = frames[place.path] = frames[place.path.rpartition("/")[0]]
            if not (obstacle := at.get(place.path)):
                specs.define(layer, place, "Xform")
                continue
            local, shape = above.inverse() @ obstacle.pose if above else obstacle.pose, place
            if place.path in parents:
                specs.pose(specs.define(layer, place, "Xform"), local.position, local.wxyz)
                local, shape, frames[place.path] = Pose(), Place(f"{place.path}/{prim_paths.SHAPE}"), obstacle.pose
            prim = specs.define(layer, shape, "")
            scale = _add_referenced_obstacle(prim, obstacle, references) or _write_shape(
                prim, obstacle.shape, obstacle.color
            )
            specs.pose(prim, local.position, local.wxyz, scale)
            prims[obstacle.name] = place.path, shape.path
    return prims


def _add_referenced_obstacle(prim: Sdf.PrimSpec, obstacle: Obstacle, references: References) -> Sequence[float] | None:
    """Refer to the prim that an obstacle was read from, for its materials. Returns its scale, or None if it cannot."""
    file, path = obstacle.source_file, obstacle.source_prim
    if not (file and path and (source := references.source(file, path))):
        return None
    original, stretch = source.stage.GetPrimAtPath(path), source.placement(path)[2]
    scale = np.diag(stretch)
    if not original.IsA(UsdGeom.Gprim) or np.abs(stretch - np.diag(scale)).max() > 1e-6 * np.abs(scale).max():
        return None
    references.add(source, {path: str(prim.path)})
    for child in original.GetChildren():
        if child.IsA(UsdGeom.Imageable):  # It is an obstacle of its own.
            Sdf.CreatePrimInLayer(prim.layer, prim.path.AppendChild(child.GetName())).active = False
    if not original.GetAttribute("primvars:displayColor").HasAuthoredValue():
        _paint(prim, obstacle.color)
    specs.attribute(prim, "visibility", Types.Token, "inherited")
    specs.uniform(prim, "purpose", Types.Token, "default")
    return scale.tolist()


def _write_shape(prim: Sdf.PrimSpec, shape: ObstacleShape, color: Color) -> Sequence[float] | None:
    """Returns the scale that the shape needs, if any."""
    prim.typeName = _TYPES[shape.kind]
    _paint(prim, color)
    if shape.vertices is not None and shape.faces is not None:
        points = meshes.Corners(shape.vertices, shape.faces)
        normals = meshes.Corners(point_normals(*points), shape.faces)
        meshes.write_surface(prim, meshes.sharpen_edges(meshes.IndexedMesh(points, normals)))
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
        specs.define(layer, Place(prim_paths.TOOLPATHS), "Xform")
    places = prim_paths.siblings(prim_paths.TOOLPATHS, [f"{name}_{kind}" for name, kind in groups])
    for place, ((_, kind), strokes) in zip(places, groups.items(), strict=True):
        prim, points = specs.define(layer, place, "BasisCurves"), np.concatenate(strokes)
        width, color = _STROKES[kind]
        specs.uniform(prim, "type", Types.Token, "linear")
        specs.uniform(prim, "wrap", Types.Token, "nonperiodic")
        specs.attribute(prim, "curveVertexCounts", Types.IntArray, Vt.IntArray([len(each) for each in strokes]))
        specs.attribute(prim, "points", Types.Point3fArray, specs.vectors(points))
        specs.attribute(prim, "widths", Types.FloatArray, Vt.FloatArray([width])).SetInfo("interpolation", "constant")
        extent = meshes.extent(points) + np.array([[-width], [width]]) / 2
        specs.attribute(prim, "extent", Types.Float3Array, specs.vectors(extent))
        _paint(prim, color)


def add_cameras(layer: Sdf.Layer, cameras: Mapping[str, CellCamera]) -> dict[str, str]:
    """Define the cameras, and return their prims by name. A mounted camera's prim gets its poses from the take."""
    if cameras:
        specs.define(layer, Place(prim_paths.CAMERAS), "Xform")
    places = dict(zip(cameras, prim_paths.siblings(prim_paths.CAMERAS, list(cameras)), strict=True))
    for name, place in places.items():
        add_camera(layer, place, cameras[name])
    return {name: place.path for name, place in places.items()}


def add_camera(layer: Sdf.Layer, place: Place, camera: CellCamera, clipping: tuple[float, float] = _CLIPPING) -> None:
    prim, (width, height) = specs.define(layer, place, "Camera"), camera.resolution
    specs.pose(prim, camera.pose.position, camera.pose.wxyz)
    specs.attribute(prim, "focalLength", Types.Float, _FILM_WIDTH / 2 / math.tan(math.radians(camera.fov) / 2))
    specs.attribute(prim, "horizontalAperture", Types.Float, _FILM_WIDTH)
    specs.attribute(prim, "verticalAperture", Types.Float, _FILM_WIDTH * height / width)
    specs.attribute(prim, "clippingRange", Types.Float2, Gf.Vec2f(*clipping))
    specs.attribute(prim, "botrail:resolution", Types.Int2, Gf.Vec2i(width, height)).custom = True
