"""One articulation of a USD stage as a robot, whose links and joints are named by their prim paths."""

import json
from dataclasses import replace
from functools import reduce
from pathlib import Path

import mujoco
import numpy as np
from pxr import Sdf, Usd, UsdPhysics

from simtake.cell.arguments import NotInCellError
from simtake.cell.parts import UsdSource
from simtake.cell.robot_description import RobotDescription, describe_robot, load_named_spec
from simtake.core.errors import InputError, listing
from simtake.core.files import USD_SUFFIXES, PathLike, existing
from simtake.physics.from_usd.stage_origin import PRIMS_NOTE, StageOrigin
from simtake.usd.stages import open_stage, units_of

_UNLIMITED = 1e5
"""PhysX's default speed limit is a million, which stands for none."""


def read_usd(path: PathLike, articulation_root: str | None) -> RobotDescription:
    """The articulation at or below a prim, with its root link at the origin and rotated as it is in the stage."""
    file = existing(path).absolute()
    if file.suffix.lower() not in USD_SUFFIXES:
        raise InputError(
            f"{file} is not USD, whose names end in {listing(USD_SUFFIXES)}. Robot has from_urdf and from_mjcf too."
        )
    spec = load_named_spec(file)
    stage = open_stage(file)
    notes = StageOrigin(**json.loads(spec.text(PRIMS_NOTE).data))
    prims = stage.Traverse(Usd.TraverseInstanceProxies())
    marked = [prim.GetPath() for prim in prims if prim.HasAPI(UsdPhysics.ArticulationRootAPI)]
    chosen = _choose_root(stage, file, marked, articulation_root)
    tree = _tree_at(stage, spec, notes, chosen, file)
    others = [spec.body(name) for name in notes.doubles] + [body for body in spec.worldbody.bodies if body != tree]
    tree.pos = np.zeros(3)
    description = describe_robot(spec, file, file.stem, others)

    links = {name: notes.bodies[name] for name in description.links}
    prim_paths = {name: notes.joints[name][0] for name in description.joints}
    joints = {name: path + name[name.rfind(":") :] if ":" in name else path for name, path in prim_paths.items()}
    root = reduce(Sdf.Path.GetCommonPrefix, map(Sdf.Path, [*links.values(), *prim_paths.values()]))
    if chosen != Sdf.Path.absoluteRootPath:
        root = root.GetCommonPrefix(chosen)
    source = UsdSource(
        file, str(root), {path: path for path in links.values()}, {joints[name]: prim_paths[name] for name in joints}
    )
    name = root.name if root.name and str(root) not in links.values() else file.stem
    speeds = {key: speed for key in joints if (speed := _speed(stage, *notes.joints[key]))}
    return replace(description, name=name, links=links, joints=joints, speeds=speeds, usd_source=source)


def _choose_root(stage: Usd.Stage, file: Path, marked: list[Sdf.Path], asked: str | None) -> Sdf.Path:
    if asked is not None:
        if not (Sdf.Path.IsValidPathString(asked) and asked.startswith("/") and stage.GetPrimAtPath(asked)):
            raise NotInCellError(f"{file} has no prim {asked!r}. Its articulation roots are: {listing(marked)}.")
        return Sdf.Path(asked)
    if len(marked) > 1:
        raise InputError(f"{file} has several robots. Pass one as articulation_root=: {listing(marked)}.")
    return marked[0] if marked else Sdf.Path.absoluteRootPath


def _tree_at(stage: Usd.Stage, spec: mujoco.MjSpec, notes: StageOrigin, root: Sdf.Path, file: Path) -> mujoco.MjsBody:
    """The largest tree of bodies that reaches below a prim. A root that is a joint stands for its bodies."""
    joint = UsdPhysics.Joint(stage.GetPrimAtPath(root))
    places = [*joint.GetBody0Rel().GetTargets(), *joint.GetBody1Rel().GetTargets()] if joint else [root]

    def size(tree: mujoco.MjsBody) -> int:
        paths = [notes.bodies[body.name] for body in (tree, *tree.find_all("body")) if body.name in notes.bodies]
        return len(paths) if any(Sdf.Path(path).HasPrefix(place) for path in paths for place in places) else 0

    tree = max(spec.worldbody.bodies, key=size)
    if not size(tree):
        raise InputError(f"{file} has no rigid body at or below {root}. It has: {listing(notes.bodies.values())}.")
    return tree


def _speed(stage: Usd.Stage, path: str, token: str) -> float | None:
    prim = stage.GetPrimAtPath(path)
    unit = np.pi / 180 if token.startswith(("angular", "rot")) else units_of(stage).meters_per_unit
    for name in (f"physxJointAxis:{token}:maxJointVelocity", "physxJoint:maxJointVelocity", "newton:velocityLimit"):
        attribute = prim.GetAttribute(name)
        if attribute and 0 < (value := attribute.Get() or 0) < _UNLIMITED:
            return value * unit
    return None
