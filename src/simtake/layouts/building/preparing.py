"""One asset made ready to hang from a root body: scaled, cut, painted, and rid of its file's scenery."""

from dataclasses import dataclass
from pathlib import Path

import mujoco
import numpy as np

from simtake.core.errors import InputError, listing, suggestion, warn
from simtake.layouts.building.contacts import set_surface
from simtake.layouts.building.masses import set_inertia
from simtake.layouts.building.scaling import stretch
from simtake.layouts.building.sources import Loaded, load_source, paint
from simtake.layouts.environment import Motion
from simtake.layouts.specs.types import AssetSpec, FileSource
from simtake.physics.compiling import compile_spec, delete
from simtake.physics.copies import name_everything
from simtake.physics.start import hold_joints, initial_data

_FREE = mujoco.mjtJoint.mjJNT_FREE
_UNSCALED = (1.0, 1.0, 1.0)
_SCALAR = (int(mujoco.mjtJoint.mjJNT_HINGE), int(mujoco.mjtJoint.mjJNT_SLIDE))


@dataclass
class Prepared:
    """An asset whose `spec` has no free joint, and how it starts."""

    asset: AssetSpec
    spec: mujoco.MjSpec
    motion: Motion
    mass: float | None
    joints: dict[str, np.ndarray]
    ctrl: np.ndarray
    act: np.ndarray
    files: list[Path]
    prims: dict[str, str]


def prepare(asset: AssetSpec, index: int, *, is_placed: bool) -> Prepared:
    """Read a scene's asset number `index`. `is_placed` says that a relation moves it."""
    loaded = load_source(asset, index)
    spec = loaded.spec
    name_everything(spec)
    model = _shaped(loaded, asset)
    data = _starting_state(model, asset)
    free = [joint for joint in spec.joints if joint.type == _FREE]
    joints = {each.name: data.joint(each.name).qpos.copy() for each in spec.joints if each.type != _FREE}
    motion = _motion(asset, is_articulated=bool(joints), was_free=bool(free), is_placed=is_placed)
    _drop_scenery(spec, asset, motion, has_free_body=bool(free))
    _weld(spec, model, asset, free)
    for geom in spec.geoms:
        if geom.contype or geom.conaffinity:
            set_surface(geom, friction=asset.friction, is_loose=motion == "free")
        else:
            geom.density, geom.mass = 0, np.nan
    if asset.colour is not None:
        paint(spec, asset)
    for body in spec.bodies[1:] if asset.role == "embodiment" and motion != "free" else ():
        body.gravcomp = 1
    mass = asset.mass or (loaded.mass and loaded.mass * float(np.prod(asset.scale)))
    return Prepared(asset, spec, motion, mass, joints, data.ctrl.copy(), data.act.copy(), loaded.files, loaded.prims)


def _shaped(loaded: Loaded, asset: AssetSpec) -> mujoco.MjModel:
    """Apply `scale` and `collision`, and return the spec compiled."""
    spec, name = loaded.spec, asset.source.path if isinstance(asset.source, FileSource) else asset.key
    spec.compiler.fusestatic = spec.compiler.discardvisual = False
    model = compile_spec(spec.copy(), name)
    for body in spec.bodies[1:]:
        set_inertia(body, model)
    spec.compiler.inertiafromgeom, spec.compiler.settotalmass = mujoco.mjtInertiaFromGeom.mjINERTIAFROMGEOM_FALSE, -1
    if asset.scale != _UNSCALED:
        stretch(spec, model, np.array(asset.scale, float))
        model = compile_spec(spec.copy(), name, quiet=True)
    if asset.collision == "concave" and isinstance(asset.source, FileSource) and not loaded.is_cut:
        from simtake.layouts.building.meshes import cut_meshes  # The mesh libraries take a second to import.

        cut_meshes(spec, model)
    return model


def _starting_state(model: mujoco.MjModel, asset: AssetSpec) -> mujoco.MjData:
    data = initial_data(model)
    names = [model.joint(each).name for each in range(model.njnt)]
    if "home" in (model.key(each).name for each in range(model.nkey)):
        mujoco.mj_resetDataKeyframe(model, data, model.key("home").id)
    for name, position in asset.joints.items():
        if name not in names or model.joint(name).type[0] not in _SCALAR:
            raise InputError(f"it has no hinge or slide named {name!r}. {suggestion(name, names)}")
        low, high = model.joint(name).range
        if model.joint(name).limited[0] and not low - 1e-6 <= position <= high + 1e-6:
            raise InputError(f"joint {name!r} cannot start at {position:g}: its range is {low:g} to {high:g}.")
        data.joint(name).qpos = position
    if asset.joints or asset.scale != _UNSCALED or not data.ctrl.any():
        hold_joints(model, data)
    return data


def _motion(asset: AssetSpec, *, is_articulated: bool, was_free: bool, is_placed: bool) -> Motion:
    """What is fixed but has a pose in a layout is held as a mocap body, which physics cannot move either."""
    is_loose = asset.role == "object" and (was_free or not is_articulated)
    motion = asset.motion or ("free" if is_loose else "fixed")
    return "kinematic" if motion == "fixed" and (is_articulated or is_placed or asset.role == "embodiment") else motion


def _drop_scenery(spec: mujoco.MjSpec, asset: AssetSpec, motion: Motion, *, has_free_body: bool) -> None:
    """Only a background keeps the ground and the lights of its file."""
    world = spec.worldbody
    is_whole = asset.role == "background" or not has_free_body
    keeps_planes = asset.role == "background" and motion == "fixed"
    geoms = [geom for geom in spec.geoms if geom.type == mujoco.mjtGeom.mjGEOM_PLANE and not keeps_planes]
    geoms += [geom for geom in world.geoms if not is_whole and geom.type != mujoco.mjtGeom.mjGEOM_PLANE]
    if geoms:
        warn(f"{asset.key!r}: the scenery in its file is left out: {listing(geom.name for geom in geoms)}.")
    notes = [text for text in spec.texts if text.name.startswith("simtake/")]
    for element in [*spec.keys, *notes, *geoms, *([] if asset.role == "background" else world.lights)]:
        delete(spec, element)


def _weld(spec: mujoco.MjSpec, model: mujoco.MjModel, asset: AssetSpec, free: list[mujoco.MjsJoint]) -> None:
    """Take out the free joints, since the asset's root body holds it. An only free body's origin is the asset's."""
    bodies = [joint.parent for joint in free]
    names = listing(body.name for body in bodies)
    if asset.role == "background" and bodies:
        warn(f"{asset.key!r}: these bodies of the background are held still: {names}. Only objects are loose.")
    elif len(bodies) > 1:
        raise InputError(f"its file has several loose bodies ({names}), but an asset has one. Split the file.")
    elif bodies:
        bodies[0].pos = np.zeros(3)
    for body in spec.bodies[1:]:
        body.mocap = False
    excluded = {frozenset((each.bodyname1, each.bodyname2)) for each in spec.excludes}
    # MuJoCo keeps a link from colliding with its parent only while that parent can move.
    for root in (model.body(body.name).id for body in bodies):
        is_welded = model.body_weldid == root
        links = np.flatnonzero(~is_welded & is_welded[model.body_parentid[model.body_weldid]])
        for pair in ((model.body(a).name, model.body(b).name) for a in np.flatnonzero(is_welded) for b in links):
            if frozenset(pair) not in excluded:
                spec.add_exclude(bodyname1=pair[0], bodyname2=pair[1])
    for joint in free:
        delete(spec, joint)
