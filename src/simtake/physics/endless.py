"""Planes and directional lights, which have no end, and so cannot simply be copied with the rest of a scene."""

from typing import Any

import mujoco
import numpy as np

from simtake.physics.compiling import delete
from simtake.physics.footprint import footprint

_NOT_CLONED = {"alt", "classname", "compiler", "frame", "fromto", "info", "plugin"}
_WALL_THICKNESS = 0.1


def find_planes(model: mujoco.MjModel, data: mujoco.MjData) -> tuple[list[str], list[str]]:
    """The names of the fixed, level planes, and of the others that things collide with."""
    ground, others = [], []
    for index in np.flatnonzero(model.geom_type == int(mujoco.mjtGeom.mjGEOM_PLANE)):
        is_fixed = model.body_mocapid[model.body_rootid[model.geom_bodyid[index]]] < 0
        collides = model.geom_contype[index] or model.geom_conaffinity[index]
        if is_fixed and abs(data.geom_xmat[index, 8]) > 1 - 1e-12:
            ground.append(model.geom(index).name)
        elif collides:
            others.append(model.geom(index).name)
    return ground, others


def cut_to_boxes(spec: mujoco.MjSpec, planes: list[str], model: mujoco.MjModel, data: mujoco.MjData) -> None:
    """A plane has no edges, so a wall or a ramp would go on through the other copies."""
    width = max(np.ptp(footprint(model, data), axis=0).max(), _WALL_THICKNESS)
    for name in planes:
        geom, normal = spec.geom(name), np.zeros(3)
        mujoco.mju_rotVecQuat(normal, np.array([0.0, 0.0, 1.0]), model.geom(name).quat)
        geom.type = mujoco.mjtGeom.mjGEOM_BOX
        geom.size = [*(half or width / 2 for half in model.geom(name).size[:2]), _WALL_THICKNESS / 2]
        geom.pos = geom.pos - normal * _WALL_THICKNESS / 2


def add_ground(
    template: mujoco.MjSpec, scene: mujoco.MjSpec, ground: list[str], data: mujoco.MjData, origins: np.ndarray
) -> None:
    """Give the scene each of the template's ground planes, drawn wide enough to lie under every copy."""
    for name in ground:
        plane = _clone(template.geom(name), scene.worldbody.add_geom())
        plane.pos = data.geom(name).xpos
        mujoco.mju_mat2Quat(plane.quat, data.geom(name).xmat)
        along = np.abs(origins @ data.geom(name).xmat.reshape(3, 3)).max(axis=0)
        plane.size[:2] += along[:2] * (plane.size[:2] > 0)


def move_suns(template: mujoco.MjSpec, scene: mujoco.MjSpec, data: mujoco.MjData) -> None:
    """Move the world's directional lights from the template to the scene."""
    for light in filter(_is_sun, template.worldbody.lights):
        sun = _clone(light, scene.worldbody.add_light())
        sun.pos, sun.dir = data.light(light.name).xpos, data.light(light.name).xdir
        sun.mode, sun.targetbody = mujoco.mjtCamLight.mjCAMLIGHT_FIXED, ""
        delete(template, light)


def share_ground(scene: mujoco.MjSpec, ground: list[str], prefixes: list[str]) -> None:
    """Each copy kept its ground so that its contact pairs and sensors came along; point those at the shared one."""
    doubles = {prefix + name: name for prefix in prefixes for name in ground}
    for pair in scene.pairs:
        pair.geomname1, pair.geomname2 = (doubles.get(name, name) for name in (pair.geomname1, pair.geomname2))
    for sensor in scene.sensors:
        if sensor.objtype == mujoco.mjtObj.mjOBJ_GEOM:
            sensor.objname = doubles.get(sensor.objname, sensor.objname)
        if sensor.reftype == mujoco.mjtObj.mjOBJ_GEOM:
            sensor.refname = doubles.get(sensor.refname, sensor.refname)
    for geom in scene.geoms:
        if geom.name in doubles:
            delete(scene, geom)


def _is_sun(light: Any) -> bool:
    if hasattr(light, "directional"):  # Before lights had a type.
        return bool(light.directional)
    return light.type == mujoco.mjtLightType.mjLIGHT_DIRECTIONAL


def _clone(original: Any, blank: Any) -> Any:
    for name, member in vars(type(original)).items():
        if isinstance(member, property) and member.fset and name not in _NOT_CLONED:
            setattr(blank, name, getattr(original, name))
    return blank
