"""Stretching a spec along the axes of its world."""

from typing import Any

import mujoco
import numpy as np

from simtake.core.errors import InputError
from simtake.layouts.building.masses import set_inertia
from simtake.layouts.building.shapes import kind_of, triangles
from simtake.physics.compiling import delete
from simtake.physics.start import position_drives

_SLIDE = mujoco.mjtJoint.mjJNT_SLIDE


def stretch(spec: mujoco.MjSpec, model: mujoco.MjModel, scale: np.ndarray) -> None:
    """Scale shapes, joints and masses. `model` is the spec, compiled; every element has a name.

    A shape that is no longer of its kind, such as a cylinder made oval, becomes a mesh.
    """
    _refuse_unscalable(spec)
    data = mujoco.MjData(model)
    mujoco.mj_kinematics(model, data)
    stretches = [_seen_from(turn, scale) for turn in data.xmat]
    for body in spec.bodies[1:]:
        compiled = model.body(body.name)
        _move(body, stretches[compiled.parentid[0]] @ compiled.pos, compiled.quat)
        set_inertia(body, model, stretch=stretches[compiled.id])
    for kind, owner in (("site", "sites"), ("camera", "cameras")):
        for element in getattr(spec, owner):
            compiled = getattr(model, kind)(element.name)
            _move(element, stretches[compiled.bodyid[0]] @ compiled.pos, compiled.quat)
    for light in spec.lights:
        light.pos = stretches[model.light(light.name).bodyid[0]] @ light.pos
    for geom in spec.geoms:
        compiled = model.geom(geom.name)
        _move(geom, stretches[compiled.bodyid[0]] @ compiled.pos, compiled.quat)
        _resize(spec, geom, model, _seen_from(data.geom_xmat[compiled.id], scale))
    for joint in spec.joints:
        _stretch_joint(spec, joint, model, stretches[model.joint(joint.name).bodyid[0]])
    used = {geom.meshname for geom in spec.geoms}
    for mesh in [mesh for mesh in spec.meshes if mesh.name and mesh.name not in used]:
        delete(spec, mesh)


def _refuse_unscalable(spec: mujoco.MjSpec) -> None:
    ties = [each for each in spec.equalities if each.type != mujoco.mjtEq.mjEQ_JOINT]
    parts = {"tendons": spec.tendons, "flexes": spec.flexes, "skins": spec.skins, "height fields": spec.hfields}
    if found := [name for name, elements in {**parts, "closed loops": ties}.items() if elements]:
        raise InputError(f"it cannot be scaled, since it has {' and '.join(found)}. Remove `scale`.")


def _seen_from(turn: np.ndarray, scale: np.ndarray) -> np.ndarray:
    return turn.reshape(3, 3).T @ np.diag(scale) @ turn.reshape(3, 3)


def _move(element: Any, position: np.ndarray, wxyz: np.ndarray) -> None:
    """Put an element at a pose in its parent body, however its file gave that."""
    if element.frame is not None:
        element.set_frame(element.parent.add_frame())
    if hasattr(element, "fromto"):
        element.fromto[0] = np.nan
    element.pos, element.quat, element.alt.type = position, wxyz, mujoco.mjtOrientation.mjORIENTATION_QUAT


def _resize(spec: mujoco.MjSpec, geom: mujoco.MjsGeom, model: mujoco.MjModel, linear: np.ndarray) -> None:
    index = model.geom(geom.name).id
    kind, size, (x, y, z) = kind_of(model, index), model.geom_size[index], np.diag(linear)
    is_aligned = np.allclose(linear, np.diag([x, y, z]), atol=1e-9 * x)
    is_round = np.isclose(x, y) and (kind == "cylinder" or np.isclose(x, z))
    geom.meshname, geom.mass = "", geom.mass * np.linalg.det(linear)
    if kind == "plane" or (is_aligned and kind in ("box", "ellipsoid")):
        geom.size = size * [x, y, z]
    elif is_aligned and is_round and kind in ("sphere", "cylinder", "capsule"):
        geom.size = size * [x, z, 0]
    elif is_aligned and kind == "sphere":
        geom.type, geom.size = mujoco.mjtGeom.mjGEOM_ELLIPSOID, size[0] * np.diag(linear)
    else:
        from simtake.layouts.building.meshes import add_solid  # The mesh libraries take a second to import.
        from simtake.physics.urdf.parts import add_mesh, drawable

        add = add_solid if geom.contype or geom.conaffinity else add_mesh
        geom.type = mujoco.mjtGeom.mjGEOM_MESH
        geom.meshname = add(spec, f"{geom.name}:scaled", drawable(triangles(model, index).transformed(linear)))


def _stretch_joint(spec: mujoco.MjSpec, joint: mujoco.MjsJoint, model: mujoco.MjModel, linear: np.ndarray) -> None:
    compiled = model.joint(joint.name)
    if joint.type == mujoco.mjtJoint.mjJNT_FREE:
        return
    if joint.frame is not None:
        joint.set_frame(joint.parent.add_frame())
    axis = linear @ compiled.axis
    joint.pos, joint.axis = linear @ compiled.pos, axis
    if joint.type != _SLIDE:
        return
    factor = np.linalg.norm(axis)
    joint.range, joint.ref, joint.springref = joint.range * factor, joint.ref * factor, joint.springref * factor
    for drive in (spec.actuator(model.actuator(each).name) for each in position_drives(model)):
        if drive.target == joint.name:
            drive.ctrlrange = drive.ctrlrange * factor
    for key in spec.keys:
        qpos = np.array(model.key_qpos[0] if not len(key.qpos) else key.qpos)
        qpos[compiled.qposadr[0]] *= factor
        key.qpos = qpos.tolist()
