"""A robot in a cell's stage: its own USD by reference, or else the shapes of its model."""

from dataclasses import dataclass
from typing import Literal
from weakref import WeakKeyDictionary

import mujoco
import numpy as np
from pxr import Sdf, Usd, UsdGeom, UsdPhysics

from simtake.cell.baking.grafting import Grafts, SourceStage
from simtake.cell.baking.paths import WORLD, siblings
from simtake.cell.baking.scratch import Scratch
from simtake.cell.parts import UsdSource
from simtake.cell.robot import Robot
from simtake.core.diagnostics import collecting
from simtake.core.pose import Pose
from simtake.core.take import JointPrim
from simtake.physics.to_usd import specs, write_model_stage
from simtake.usd.specs import prim_specs

_MODEL_FILE = "robot.usdc"
_KINDS: dict[str, Literal["angular", "linear"]] = {"PhysicsRevoluteJoint": "angular", "PhysicsPrismaticJoint": "linear"}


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
    folder: Scratch | None = None
    warnings: tuple[str, ...] = ()


_written: WeakKeyDictionary[Robot, RobotPrims] = WeakKeyDictionary()


def add_robot(layer: Sdf.Layer, place: specs.Place, robot: Robot, grafts: Grafts) -> RobotPrims:
    """Define a robot's prim, with all of the robot below it."""
    prim, usd = specs.define(layer, place, "Xform"), robot.usd_source
    if usd and (source := grafts.source(usd.file, *usd.links.values(), *usd.joints.values())):
        return _referenced(prim, robot, usd, source, grafts)
    if robot not in _written:
        _written[robot] = _write_model(robot)
    own = _written[robot]
    assert own.folder
    prim.referenceList.Prepend(Sdf.Reference(str(own.folder.path / _MODEL_FILE)))
    links = [place.path + path.removeprefix(WORLD) for path in own.links]
    joints = {name: JointPrim(place.path + path.removeprefix(WORLD), kind) for name, (path, kind) in own.joints.items()}
    return RobotPrims(place.path, links, joints, None, own.folder, own.warnings)


def _referenced(prim: Sdf.PrimSpec, robot: Robot, usd: UsdSource, source: SourceStage, grafts: Grafts) -> RobotPrims:
    """The robot's prim turns the stage's unit and up axis into the cell's."""
    layer, root, stage = prim.layer, str(prim.path), source.stage
    links = [usd.links[name] for name in robot.link_names]

    def moved(path: str) -> str:
        return root + path.removeprefix(usd.root.rstrip("/"))

    tops = [usd.root]
    if usd.root == "/":  # No reference can name that.
        tops = list(dict.fromkeys("/" + path.split("/")[1] for path in (*links, *usd.joints.values())))
        for top in tops:
            specs.define(layer, specs.Place(moved(top)), "")
    grafts.add(source, {top: moved(top) for top in tops})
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
    folder, data = Scratch(), mujoco.MjData(robot.model)
    file = folder.path / _MODEL_FILE
    with collecting() as warnings:  # Kept with the prims, which every later take reuses.
        written = write_model_stage(robot.model, data, file, folder.path)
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
    joint_prims = {name: _renamed(layer.GetPrimAtPath(joint.path), name) for name, joint in joints.items()}
    links = {
        path: _renamed(layer.GetPrimAtPath(path), name) for path, name in zip(bodies, robot.link_names, strict=True)
    }
    for prim in joint_prims.values():
        for targets in (relationship.targetPathList for relationship in prim.relationships):
            targets.explicitItems = [links[str(each)].path for each in targets.explicitItems]
    layer.Save()
    joints = {name: joints[name]._replace(path=str(prim.path)) for name, prim in joint_prims.items()}
    return RobotPrims(WORLD, [str(prim.path) for prim in links.values()], joints, None, folder, tuple(warnings))


def _renamed(prim: Sdf.PrimSpec, name: str) -> Sdf.PrimSpec:
    """Name a prim after its link or joint, which the model may call something else, as it does a tool's."""
    others = set(prim.nameParent.nameChildren.keys()) - {prim.name}
    prim.name = siblings("", [name], others)[0].path[1:]
    if prim.name == name:
        prim.ClearInfo("displayName")
    else:
        prim.SetInfo("displayName", name)
    return prim
