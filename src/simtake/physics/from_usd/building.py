"""Putting the model together."""

from collections import defaultdict
from pathlib import Path

import mujoco
from pxr import Ar, UsdGeom

from simtake.core.errors import InputError
from simtake.physics.compiling import compile_spec, reporting
from simtake.physics.from_usd.colliders import Collider, read_colliders
from simtake.physics.from_usd.constraints import HIDDEN_GROUP, Constraints
from simtake.physics.from_usd.drives import add_drives, set_passive
from simtake.physics.from_usd.filtering import filter_contacts
from simtake.physics.from_usd.geoms import GeomWriter
from simtake.physics.from_usd.initial import add_start
from simtake.physics.from_usd.joints import Joint, read_joints
from simtake.physics.from_usd.masses import body_mass, set_mass
from simtake.physics.from_usd.notes import ORIGIN_SITE, Notes
from simtake.physics.from_usd.omissions import note_omissions
from simtake.physics.from_usd.options import set_options
from simtake.physics.from_usd.source import Source
from simtake.physics.from_usd.transmissions import add_transmissions
from simtake.physics.from_usd.tree import Tree
from simtake.usd.stages import open_stage, usd_errors


def read_spec(file: Path) -> mujoco.MjSpec:
    """The spec of a stage, in metres with Z up. It holds its meshes itself."""
    source = Source(file)
    _check_bodies(source)
    return spec_of(source)


def spec_of(source: Source) -> mujoco.MjSpec:
    """The spec of an open stage, which need have no rigid body."""
    file, spec = source.file, mujoco.MjSpec()
    spec.modelname, spec.compiler.degree = file.stem, False
    spec.compiler.inertiafromgeom = mujoco.mjtInertiaFromGeom.mjINERTIAFROMGEOM_FALSE
    with usd_errors(file), reporting(file, quiet=True):
        set_options(source, spec.option)
        joints, colliders = read_joints(source), read_colliders(source)
        tree = Tree(source, spec, joints)
        Constraints(source, spec, tree).add(joints)
        _set_masses(source, spec, tree, colliders)
        set_passive(source, tree)

        skeleton = compile_spec(spec.copy(), file, quiet=True)
        controls = add_drives(source, spec, tree, skeleton)
        add_transmissions(source, spec, tree)
        add_start(source, spec, tree, skeleton, [controls.get(actuator.name, 0.0) for actuator in spec.actuators])
        GeomWriter(source, spec, tree).add(filter_contacts(source, spec, tree, joints, colliders))
        note_omissions(source)
    _add_notes(source, spec, tree, joints)
    source.warn_of_losses()
    return spec


def needed_files(file: Path) -> list[Path]:
    """The file, and the layers that it is composed of. Physics needs no textures."""
    stage = open_stage(file)
    layers = sorted(Ar.SplitPackageRelativePathOuter(layer.realPath)[0] for layer in stage.GetUsedLayers())
    return list(dict.fromkeys([file, *(Path(name) for name in layers if name)]))


def _check_bodies(source: Source) -> None:
    if not source.bodies:
        root = source.stage.GetDefaultPrim() or source.stage.GetPseudoRoot()
        raise InputError(
            f"{source.file} has no physics to simulate: no prim at or below {root.GetPath()} is a rigid body. Apply "
            "PhysicsRigidBodyAPI to what should move. If the file is animated already, `simtake export` reads it."
        )
    for body in source.bodies:
        if not body.IsA(UsdGeom.Xformable) and body.GetTypeName() not in ("", "Scope"):
            raise source.error(body, f"is a {body.GetTypeName()}, which has no pose and so cannot be a rigid body")


def _set_masses(source: Source, spec: mujoco.MjSpec, tree: Tree, colliders: list[Collider]) -> None:
    """A body shares its mass evenly with its doubles, since a weld is only as firm as its lighter side is heavy."""
    owned, doubles = defaultdict(list), defaultdict(list)
    for collider in colliders:
        owned[collider.body].append(collider)
    for name, prim in tree.doubles.items():
        doubles[prim].append(spec.body(name))
    for prim in source.bodies:
        mass = body_mass(source, prim, owned[prim], welded=prim in tree.carriers and tree.carriers[prim].is_fixed)
        for body in (tree.bodies[prim], *doubles[prim]):
            set_mass(source, prim, body, mass.scaled(1 / (1 + len(doubles[prim]))))
            body.gravcomp = tree.bodies[prim].gravcomp


def _add_notes(source: Source, spec: mujoco.MjSpec, tree: Tree, joints: list[Joint]) -> None:
    spec.worldbody.add_site(name=ORIGIN_SITE, group=HIDDEN_GROUP)
    bodies = {name: str(prim.GetPath()) for prim, name in tree.names.items()}
    axes = {axis.name: (str(axis.prim.GetPath()), axis.token) for joint in joints for axis in joint.axes}
    Notes(str(source.file), bodies, axes, list(tree.doubles)).add_to(spec)
