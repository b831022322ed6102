"""Many copies of one scene, side by side in one model.

Every element of copy i is named `env_<i>/<name>`. Options, assets, custom data, level ground planes and the world's
directional lights exist once, under their own names.
"""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import mujoco
import numpy as np

from simtake.core.errors import listing, warn
from simtake.physics.compiling import compile_spec, delete, reporting
from simtake.physics.endless import add_ground, cut_to_boxes, find_planes, move_suns, share_ground
from simtake.physics.naming import free_name

_IN_TREE = {
    "bodies": "body",
    "geoms": "geom",
    "joints": "joint",
    "sites": "site",
    "cameras": "camera",
    "lights": "light",
}
_BESIDE_TREE = {
    "sensors": "sensor",
    "tuples": "tuple",
    "actuators": "actuator",
    "equalities": "equality",
    "tendons": "tendon",
    "pairs": "pair",
    "excludes": "exclude",
    "skins": "skin",
    "flexes": "flex",
}
_SHARED = ("meshes", "hfields", "materials", "textures", "numerics", "texts")
_ASSET_REFERENCES = {
    "geoms": ("meshname", "hfieldname", "material"),
    "sites": ("meshname", "material"),
    "lights": ("texture",),
    "tendons": ("material",),
    "skins": ("material",),
    "flexes": ("material",),
}
_MEMORY_PER_COPY = 1 << 20


def env_prefix(index: int) -> str:
    """What the names in a copy start with."""
    return f"env_{index}/"


def place_copies(spec: mujoco.MjSpec, origins: np.ndarray, source: object = "the scene") -> mujoco.MjSpec:
    """A new spec with a copy of `spec` at each of the (E, 3) `origins`. `source` names it in messages."""
    template = spec.copy()
    name_everything(template)
    model = compile_spec(template.copy(), source, quiet=True)
    data = mujoco.MjData(model)
    mujoco.mj_kinematics(model, data)
    mujoco.mj_comPos(model, data)
    mujoco.mj_camlight(model, data)
    ground, walls = find_planes(model, data)
    if walls and len(origins) > 1:
        cut_to_boxes(template, walls, model, data)
        warn(f"{source}: tilted or movable planes became boxes, so that they end within their copy: {listing(walls)}.")
    with reporting(source, quiet=True):
        scene = _emptied(template)
        add_ground(template, scene, ground, data, origins)
        move_suns(template, scene, data)
        _attach_copies(template, scene, origins)
        share_ground(scene, ground, [env_prefix(index) for index in range(len(origins))])
        _tile_keyframes(model, scene, origins)
    _scale_totals(model, scene, len(origins))
    return scene


def name_everything(spec: mujoco.MjSpec) -> None:
    """Give each unnamed element, assets aside, a name such as `body_3`."""
    for kind, word in (_IN_TREE | _BESIDE_TREE).items():
        elements = getattr(spec, kind)
        taken = {element.name for element in elements}
        for index, element in enumerate(elements):
            if not element.name:
                element.name = free_name(f"{word}_{index}", taken)


def _emptied(template: mujoco.MjSpec) -> mujoco.MjSpec:
    """The template's options, defaults, assets and custom data, with an empty world."""
    scene = template.copy()
    for kind in ("keys", *_BESIDE_TREE):
        _delete_all(scene, kind)
    for kind in ("bodies", "geoms", "sites", "cameras", "lights"):
        for element in getattr(scene.worldbody, kind):
            delete(scene, element)
    return scene


def _delete_all(spec: mujoco.MjSpec, kind: str) -> None:
    for element in reversed(getattr(spec, kind)):
        delete(spec, element)


def _attach_copies(template: mujoco.MjSpec, scene: mujoco.MjSpec, origins: np.ndarray) -> None:
    """Attach what is left of the template once the scene holds what is shared."""
    _anchor_to_origin(template)
    world_excludes = [each for each in template.excludes if "world" in (each.bodyname1, each.bodyname2)]
    excluded = [(each.name, each.bodyname1, each.bodyname2) for each in world_excludes]
    for exclude in world_excludes:
        delete(template, exclude)
    assets = _take_assets(template)
    unprefixed = _unprefixed_kinds(template)

    prefixes = [env_prefix(index) for index in range(len(origins))]
    for prefix, origin in zip(prefixes, origins, strict=True):
        copy = template.copy()
        for element in (each for kind in unprefixed for each in getattr(copy, kind)):
            element.name = prefix + element.name
        scene.attach(copy, prefix=prefix, frame=scene.worldbody.add_frame(pos=origin))
        for name, *bodies in excluded:
            first, second = (body if body == "world" else prefix + body for body in bodies)
            scene.add_exclude(name=prefix + name, bodyname1=first, bodyname2=second)

    attached = {(kind, element.name): element for kind in _ASSET_REFERENCES for element in getattr(scene, kind)}
    for prefix, (kind, name, attribute, value) in itertools.product(prefixes, assets):
        setattr(attached[kind, prefix + name], attribute, value)


def _take_assets(template: mujoco.MjSpec) -> list[tuple[str, str, str, Any]]:
    """Remove shared things and the references to them, which attaching would prefix, and return the references."""
    taken = []
    for kind, attributes in _ASSET_REFERENCES.items():
        for element, attribute in _references(template, {kind: attributes}):
            value = getattr(element, attribute)
            is_one = isinstance(value, str)  # From MuJoCo 4 a flex has a list of materials.
            taken.append((kind, element.name, attribute, value if is_one else list(value)))
            setattr(element, attribute, "" if is_one else [])
    # A sensor whose mesh is absent would be dropped as its copy is attached.
    sensed = {each.objname for each in template.sensors if each.objtype == mujoco.mjtObj.mjOBJ_MESH}
    for kind in ("keys", *_SHARED):
        for element in reversed(getattr(template, kind)):
            if kind != "meshes" or element.name not in sensed:
                delete(template, element)
    return taken


def _unprefixed_kinds(template: mujoco.MjSpec) -> list[str]:
    """Older versions of MuJoCo attach flexes and skins under their own names."""
    trial = mujoco.MjSpec()
    trial.attach(template.copy(), prefix="trial/", frame=trial.worldbody.add_frame())
    return [
        kind for kind in ("flexes", "skins") if any(not each.name.startswith("trial/") for each in getattr(trial, kind))
    ]


def _references(spec: mujoco.MjSpec, attributes: dict[str, tuple[str, ...]]) -> Iterator[tuple[Any, str]]:
    for kind, names in attributes.items():
        for element in getattr(spec, kind):
            yield from ((element, name) for name in names if getattr(element, name, ""))


def _anchor_to_origin(template: mujoco.MjSpec) -> None:
    """Tie what is tied to the world to a body at the origin instead, which moves with its copy."""
    origin = free_name("origin", {body.name for body in template.bodies})
    is_needed = False
    for equality in template.equalities:
        is_weld = equality.type == mujoco.mjtEq.mjEQ_WELD and equality.objtype != mujoco.mjtObj.mjOBJ_SITE
        if is_weld and not equality.name2:
            equality.name2 = "world"
    single = {"equalities": ("name1", "name2"), "sensors": ("objname", "refname"), "cameras": ("targetbody",)}
    for element, attribute in _references(template, single | {"lights": ("targetbody",)}):
        if getattr(element, attribute) == "world":
            setattr(element, attribute, origin)
            is_needed = True
    lists = {"flexes": ("vertbody", "nodebody"), "skins": ("bodyname",), "tuples": ("objname",)}
    for element, attribute in _references(template, lists):
        if "world" in (names := list(getattr(element, attribute))):
            setattr(element, attribute, [origin if name == "world" else name for name in names])
            is_needed = True
    if is_needed:
        template.worldbody.add_body(name=origin)


def _tile_keyframes(model: mujoco.MjModel, scene: mujoco.MjSpec, origins: np.ndarray) -> None:
    count = len(origins)
    free = model.jnt_qposadr[model.jnt_type == int(mujoco.mjtJoint.mjJNT_FREE)]
    _delete_all(scene, "keys")
    for index in range(model.nkey):
        qpos = np.tile(model.key_qpos[index], (count, 1))
        qpos[:, free[:, None] + np.arange(3)] += origins[:, None]
        key = scene.add_key(name=model.key(index).name, time=model.key_time[index])
        key.qpos = qpos.ravel().tolist()
        key.mpos = (model.key_mpos[index].reshape(-1, 3) + origins[:, None]).ravel().tolist()
        for field in ("qvel", "act", "ctrl", "mquat"):
            setattr(key, field, np.tile(getattr(model, f"key_{field}")[index], count).tolist())


def _scale_totals(model: mujoco.MjModel, scene: mujoco.MjSpec, count: int) -> None:
    """Settings that describe the whole model were written for one copy."""
    if scene.compiler.settotalmass > 0:
        scene.compiler.settotalmass *= count
    scene.nconmax = scene.njmax = -1
    is_chosen = 0 < scene.memory < 1 << 62  # Unset is -1, which some versions hold unsigned.
    scene.memory = model.narena * count if is_chosen else model.narena + _MEMORY_PER_COPY * count
    if count > 1:
        scene.stat.extent, scene.stat.center = math.nan, np.full(3, math.nan)
