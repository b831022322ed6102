"""Many copies of one scene in one model, on a grid, out of each other's reach.

Every element of copy i is named `env_<i>/<name>`. Options, assets, custom data, level ground planes and the world's
directional lights exist once, under their own names.
"""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import mujoco
import numpy as np

from simtake.core.diagnostics import warn
from simtake.core.errors import InputError, listing
from simtake.physics.compat import delete, is_directional, unprefixed_kinds
from simtake.physics.compiler import compile_spec, reporting
from simtake.physics.kinematics import FREE, SLIDE
from simtake.physics.names import free_name
from simtake.physics.state import initial_data

_NOT_CLONED = {"alt", "classname", "compiler", "frame", "fromto", "info", "plugin"}
_WALL_THICKNESS = 0.1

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


def footprint(model: mujoco.MjModel, data: mujoco.MjData) -> np.ndarray:
    """The (2, 3) lowest and highest corner of a box around the scene in `data`, without its planes.

    Free bodies, and slides without limits, count where they are.
    """
    # Each body is tied to a fixed pivot: its `tip` is never farther from that than `reach`.
    pivots, tips = data.xpos.copy(), data.xpos.copy()
    reach, rotates = np.zeros(model.nbody), np.zeros(model.nbody, bool)
    travel = np.zeros((model.nbody, 3))
    for body in range(1, model.nbody):
        parent = model.body_parentid[body]
        for state in (pivots, tips, reach, rotates, travel):
            state[body] = state[parent]
        for joint in range(model.body_jntadr[body], model.body_jntadr[body] + model.body_jntnum[body]):
            if model.jnt_type[joint] == SLIDE:
                stroke = np.abs(model.jnt_range[joint] - data.qpos[model.jnt_qposadr[joint]]).max()
                travel[body] += model.jnt_limited[joint] * stroke * (1 if rotates[body] else np.abs(data.xaxis[joint]))
            elif model.jnt_type[joint] != FREE:
                if rotates[body]:
                    reach[body] += np.linalg.norm(data.xanchor[joint] - tips[body])
                else:
                    pivots[body], rotates[body] = data.xanchor[joint], True
                tips[body] = data.xanchor[joint]

    solid = model.geom_type != int(mujoco.mjtGeom.mjGEOM_PLANE)
    bodies, boxes, axes = model.geom_bodyid[solid], model.geom_aabb[solid], data.geom_xmat[solid].reshape(-1, 3, 3)
    centres = data.geom_xpos[solid] + np.einsum("gij,gj->gi", axes, boxes[:, :3])
    halves = np.einsum("gij,gj->gi", np.abs(axes), boxes[:, 3:])
    swept = reach[bodies] + np.linalg.norm(data.geom_xpos[solid] - tips[bodies], axis=1) + model.geom_rbound[solid]
    centres = np.where(rotates[bodies, None], pivots[bodies], centres)
    halves = np.where(rotates[bodies, None], swept[:, None], halves) + travel[bodies]
    points = np.concatenate([centres - halves, centres + halves, data.xpos[1:], data.flexvert_xpos])
    return np.array([points.min(axis=0), points.max(axis=0)]) if len(points) else np.zeros((2, 3))


def _find_planes(model: mujoco.MjModel, data: mujoco.MjData) -> tuple[list[str], list[str]]:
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


def _cut_to_boxes(spec: mujoco.MjSpec, planes: list[str], model: mujoco.MjModel, data: mujoco.MjData) -> None:
    """A plane has no edges, so a wall or a ramp would go on through the other copies."""
    width = max(np.ptp(footprint(model, data), axis=0).max(), _WALL_THICKNESS)
    for name in planes:
        geom, normal = spec.geom(name), np.zeros(3)
        mujoco.mju_rotVecQuat(normal, np.array([0.0, 0.0, 1.0]), model.geom(name).quat)
        geom.type = mujoco.mjtGeom.mjGEOM_BOX
        geom.size = [*(half or width / 2 for half in model.geom(name).size[:2]), _WALL_THICKNESS / 2]
        geom.pos = geom.pos - normal * _WALL_THICKNESS / 2


def _add_ground(
    template: mujoco.MjSpec, scene: mujoco.MjSpec, ground: list[str], data: mujoco.MjData, origins: np.ndarray
) -> None:
    """Give the scene each of the template's ground planes, drawn wide enough to lie under every copy."""
    for name in ground:
        plane = _clone(template.geom(name), scene.worldbody.add_geom())
        plane.pos = data.geom(name).xpos
        mujoco.mju_mat2Quat(plane.quat, data.geom(name).xmat)
        along = np.abs(origins @ data.geom(name).xmat.reshape(3, 3)).max(axis=0)
        plane.size[:2] += along[:2] * (plane.size[:2] > 0)


def _move_suns(template: mujoco.MjSpec, scene: mujoco.MjSpec, data: mujoco.MjData) -> None:
    """Move the world's directional lights from the template to the scene."""
    for light in filter(is_directional, template.worldbody.lights):
        sun = _clone(light, scene.worldbody.add_light())
        sun.pos, sun.dir = data.light(light.name).xpos, data.light(light.name).xdir
        sun.mode, sun.targetbody = mujoco.mjtCamLight.mjCAMLIGHT_FIXED, ""
        delete(template, light)


def _share_ground(scene: mujoco.MjSpec, ground: list[str], prefixes: list[str]) -> None:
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


def _clone(original: Any, blank: Any) -> Any:
    for name, member in vars(type(original)).items():
        if isinstance(member, property) and member.fset and name not in _NOT_CLONED:
            setattr(blank, name, getattr(original, name))
    return blank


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
    ground, walls = _find_planes(model, data)
    if walls and len(origins) > 1:
        _cut_to_boxes(template, walls, model, data)
        warn(f"{source}: tilted or movable planes became boxes, so that they end within their copy: {listing(walls)}.")
    with reporting(source, quiet=True):
        scene = _empty_scene(template)
        _add_ground(template, scene, ground, data, origins)
        _move_suns(template, scene, data)
        _attach_copies(template, scene, origins)
        _share_ground(scene, ground, [env_prefix(index) for index in range(len(origins))])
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


def _empty_scene(template: mujoco.MjSpec) -> mujoco.MjSpec:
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
    unprefixed = unprefixed_kinds(template)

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
    free = model.jnt_qposadr[model.jnt_type == FREE]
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


def checked_count(num_envs: Any) -> int:
    """A positive whole number of copies."""
    if isinstance(num_envs, bool) or not isinstance(num_envs, int | np.integer) or num_envs < 1:
        raise InputError(f"num_envs must be a whole number, 1 or more, not {num_envs!r}.")
    return int(num_envs)


def grid(count: int, spacing: float) -> np.ndarray:
    """(count, 3) origins on a nearly square grid around the world's origin, filled row by row along X."""
    rows, places = np.divmod(np.arange(count), math.ceil(math.sqrt(count)))
    return spacing * np.column_stack([places - places.max() / 2, rows - rows.max() / 2, np.zeros(count)])


def display_grid(model: mujoco.MjModel, data: mujoco.MjData, count: int) -> np.ndarray:
    """(count, 3) origins at which to show environments that were simulated apart. `data` has had its kinematics."""
    return grid(count, math.ceil(1.5 * np.ptp(footprint(model, data), axis=0)[:2].max()) or 1)


def compile_grid(spec: mujoco.MjSpec, num_envs: int, spacing: float | None, source: object) -> mujoco.MjModel:
    """Compile copies of `spec`, `spacing` metres apart or else far enough not to touch."""
    count = checked_count(num_envs)
    if not (
        spacing is None or (isinstance(spacing, int | float | np.integer | np.floating) and 0 < spacing < math.inf)
    ):
        raise InputError(f"spacing must be a positive number of metres, not {spacing!r}.")
    named = spec.copy()
    name_everything(named)
    single = compile_spec(named, source, quiet=True)
    if spacing is None:
        width = np.ptp(footprint(single, initial_data(single)), axis=0)[:2].max()
        spacing = math.ceil(max(1.1 * width, width + 0.25) * 4) / 4
    origins = grid(count, float(spacing))
    scene = place_copies(spec, origins, source)
    try:
        model = compile_spec(scene, source)
    except InputError as error:
        raise _cannot_copy(source, str(error)) from None
    if not _are_faithful(single, model, origins):
        raise _cannot_copy(source, "Positions, joint limits or masses change in the copies.")
    return model


def _are_faithful(single: mujoco.MjModel, model: mujoco.MjModel, origins: np.ndarray) -> bool:
    """Older versions of MuJoCo lose frames, and the units of attached models, without a word."""
    one, many = mujoco.MjData(single), mujoco.MjData(model)
    mujoco.mj_kinematics(single, one)
    mujoco.mj_kinematics(model, many)
    solid = np.flatnonzero(single.geom_type != int(mujoco.mjtGeom.mjGEOM_PLANE))
    for index, origin in enumerate(origins):
        names = [env_prefix(index) + single.geom(geom).name for geom in solid]
        geoms = [mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_GEOM, name) for name in names]
        masses, own = model.body_mass[model.geom_bodyid[geoms]], single.body_mass[single.geom_bodyid[solid]]
        moves = single.body_weldid[single.geom_bodyid[solid]] > 0
        if not (
            np.allclose(many.geom_xpos[geoms] - origin, one.geom_xpos[solid], atol=1e-6)
            and np.allclose(masses[moves], own[moves])
        ):
            return False
    return np.array_equal(model.jnt_range, np.tile(single.jnt_range, (len(origins), 1)))


def _cannot_copy(source: object, cause: str) -> InputError:
    return InputError(
        f"{source} loads alone, but MuJoCo {mujoco.mj_versionString()} cannot copy it. {cause} "
        "Upgrade MuJoCo, or leave out num_envs (--num-envs)."
    )
