"""Geoms and sites as USD's own primitives where possible, and as shared meshes where not."""

import hashlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import mujoco
import numpy as np
from pxr import Sdf, Vt

from simtake.geometry import transforms
from simtake.physics.compat import PRIMITIVES_HAVE_UVS
from simtake.physics.names import names_of
from simtake.physics.to_usd import materials, meshes, model_arrays
from simtake.physics.to_usd.materials import BINDING, Materials, TextureMapping
from simtake.physics.to_usd.meshes import IndexedMesh
from simtake.physics.to_usd.prim_paths import WORLD, PrimPaths
from simtake.usd import specs
from simtake.usd.specs import Types

_SLACK = 0.2
"""How far a collision shape may stick out of the visual one, as a fraction of the visual's diagonal."""

_LEAST_SPAN = 0.5
"""How much of the visual's diagonal the collision shapes must span to count as standing in for it."""

_PRIMITIVES = {"box": "Cube", "sphere": "Sphere", "ellipsoid": "Sphere", "capsule": "Capsule", "cylinder": "Cylinder"}
_KINDS = {int(value): name.removeprefix("mjGEOM_").lower() for name, value in mujoco.mjtGeom.__members__.items()}

_BODY, _INERTIA, _BODY_ROTATION, _INERTIA_ROTATION = (
    int(getattr(mujoco.mjtSameFrame, f"mjSAMEFRAME_{name}")) for name in ("BODY", "INERTIA", "BODYROT", "INERTIAROT")
)

_FLOOR_EXTENTS = 5
"""How many times the model's extent an infinite plane reaches beyond everything in the model."""


def visible_geoms(model: mujoco.MjModel) -> np.ndarray:
    """What MuJoCo's viewer shows, less the colliding group-0 shapes that stand in for a body's visual ones.

    Robosuite's models and converted URDFs keep collision shapes in group 0 and visual shapes, which do not collide,
    in group 1 or 2, and leave it to the viewer to switch group 0 off.
    """
    visible = model_arrays.is_shown(model, "geom")
    collides = (model.geom_contype | model.geom_conaffinity) != 0
    opaque = model_arrays.colours(model, "geom")[:, 3] > 0.5
    visual = visible & opaque & ~collides & (model.geom_group > 0)
    suspect = visible & collides & (model.geom_group == 0) & (model.geom_type != int(mujoco.mjtGeom.mjGEOM_PLANE))
    is_mesh = model.geom_type == int(mujoco.mjtGeom.mjGEOM_MESH)
    lows, highs = _bounds(model.geom_aabb, model.geom_pos, model.geom_quat)
    for body in np.intersect1d(model.geom_bodyid[visual], model.geom_bodyid[suspect]):
        own = model.body_geomadr[body] + np.arange(model.body_geomnum[body])
        suspects, visuals = own[suspect[own]], own[visual[own]]
        visible[suspects[_has_twin(model, suspects, visuals)]] = False
        meshes = visuals[is_mesh[visuals]]
        if body and len(meshes):  # The world's geoms are separate objects, and no one of them speaks for another.
            visible[_covered(suspects, meshes, lows, highs)] = False
    has_stand_ins = np.isin(model.geom_bodyid, model.geom_bodyid[suspect & ~visible])
    is_bare = ~np.isin(model.geom_bodyid, model.geom_bodyid[visual])
    visible[_within_relatives(model, suspect & is_bare, visual & is_mesh & has_stand_ins)] = False
    return visible


def _within_relatives(model: mujoco.MjModel, is_suspect: np.ndarray, is_host: np.ndarray) -> list[int]:
    """The suspects on fixed bodies that lie within a host mesh of their parent or of a fixed sibling.

    Robosuite puts such bodies, which have only a collision shape, in its pedestals and on its fingers.
    """
    bodies, found = model.geom_bodyid, list[int]()
    is_fixed = (model.body_jntnum[bodies] == 0) & (model.body_parentid[bodies] > 0)
    if not (is_host.any() and (suspects := np.flatnonzero(is_suspect & is_fixed)).size):
        return found
    own = _bounds(model.geom_aabb, model.geom_pos, model.geom_quat)
    positions = model.body_pos[bodies] + transforms.rotate(model.body_quat[bodies], model.geom_pos)
    lows, highs = _bounds(model.geom_aabb, positions, transforms.multiply(model.body_quat[bodies], model.geom_quat))
    for geom in suspects.tolist():
        parent = model.body_parentid[bodies[geom]]
        above, beside = is_host & (bodies == parent), is_host & is_fixed & (model.body_parentid[bodies] == parent)
        low, high = np.vstack([own[0][above], lows[beside]]), np.vstack([own[1][above], highs[beside]])
        overhangs = np.maximum(low - lows[geom], highs[geom] - high).max(axis=1)
        if (overhangs <= _SLACK * np.linalg.norm(high - low, axis=1)).any():
            found.append(geom)
    return found


def _bounds(aabbs: np.ndarray, positions: np.ndarray, wxyzs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The corners of each geom's bounding box, in the frame in which it has a pose."""
    centres = positions + transforms.rotate(wxyzs, aabbs[:, :3])
    halves = np.einsum("gi,gij->gj", aabbs[:, 3:], np.abs(transforms.rotation_matrices(wxyzs)))
    return centres - halves, centres + halves


def _has_twin(model: mujoco.MjModel, suspects: np.ndarray, visuals: np.ndarray) -> np.ndarray:
    """Which suspects have a visual of the very same shape in the very same place."""
    fields = (model.geom_type, model.geom_dataid, model.geom_size, model.geom_pos, model.geom_quat)
    ours, theirs = (np.column_stack([field[ids] for field in fields]) for ids in (suspects, visuals))
    return (np.abs(ours[:, None] - theirs) < 1e-9).all(axis=2).any(axis=1)


def _covered(suspects: np.ndarray, meshes: np.ndarray, lows: np.ndarray, highs: np.ndarray) -> np.ndarray:
    """The suspects that lie within the meshes' bounds, if together they take up much the same room."""
    low, high = lows[meshes].min(axis=0), highs[meshes].max(axis=0)
    diagonal = np.linalg.norm(high - low)
    overhang = np.maximum(low - lows[suspects], highs[suspects] - high).max(axis=1)
    inside = suspects[overhang <= _SLACK * diagonal]
    span = np.linalg.norm(highs[inside].max(axis=0) - lows[inside].min(axis=0)) if len(inside) else 0.0
    return inside if span >= _LEAST_SPAN * diagonal else inside[:0]


class _GeomKey(NamedTuple):
    """All that decides a geom's triangles. `asset` is the id of a mesh or height field, or -1."""

    kind: str
    size: tuple[float, float, float]
    asset: int
    mapping: TextureMapping | None


def drawable(model: mujoco.MjModel, kind: str) -> np.ndarray:
    """Which of each `geom` or `site` have a shape that can be written."""
    known = [code for code, name in _KINDS.items() if name in _PRIMITIVES or name == "plane"]
    types = getattr(model, f"{kind}_type")
    has_asset = np.isin(types, [code for code, name in _KINDS.items() if name in ("mesh", "hfield", "sdf")])
    return np.isin(types, known) | (has_asset & (asset_ids(model, kind) >= 0))


def visible(model: mujoco.MjModel, kind: str) -> np.ndarray:
    """Which of each `geom` or `site` the stage shows."""
    return visible_geoms(model) if kind == "geom" else model_arrays.is_shown(model, kind)


def local_poses(model: mujoco.MjModel, kind: str) -> transforms.Poses:
    """Where MuJoCo puts each `geom` or `site` in its body's frame.

    One that was compiled to share the frame of its body, or of its body's inertia, stays there whatever its own
    position and orientation are edited to.
    """
    bodies, shared = getattr(model, f"{kind}_bodyid"), getattr(model, f"{kind}_sameframe")[:, None]
    positions, wxyzs = getattr(model, f"{kind}_pos"), getattr(model, f"{kind}_quat")
    centred = model.body_sameframe[bodies, None]
    centres = np.where(centred == _BODY, 0.0, model.body_ipos[bodies])
    axes = np.where(
        (centred == _BODY) | (centred == _BODY_ROTATION), transforms.IDENTITY_WXYZ, model.body_iquat[bodies]
    )
    positions = np.where(shared == _BODY, 0.0, np.where(shared == _INERTIA, centres, positions))
    wxyzs = np.where((shared == _INERTIA) | (shared == _INERTIA_ROTATION), axes, wxyzs)
    lengths = np.sqrt(transforms.dot(wxyzs, wxyzs))[:, None]
    is_upright = (shared == _BODY) | (shared == _BODY_ROTATION) | (lengths == 0)
    return positions, np.where(is_upright, transforms.IDENTITY_WXYZ, wxyzs / np.where(lengths > 0, lengths, 1))


def floor_reach(model: mujoco.MjModel, data: mujoco.MjData) -> float:
    """The half-length that an infinite plane is drawn with."""
    return float(2 * np.abs(data.geom_xpos).max(initial=0) + _FLOOR_EXTENTS * model.stat.extent)


def write_geoms(
    layer: Sdf.Layer, model: mujoco.MjModel, data: mujoco.MjData, paths: PrimPaths, materials: Materials
) -> None:
    """Write every geom and site under its body. Those that are not to be seen are there too, hidden."""
    meshes = SharedMeshes(layer, model, paths, floor_reach(model, data))
    for kind in ("geom", "site"):
        write_solids(layer, model, kind, np.arange(getattr(model, f"n{kind}")), paths, materials, meshes)


def write_solids(
    layer: Sdf.Layer,
    model: mujoco.MjModel,
    kind: str,
    ids: np.ndarray,
    paths: PrimPaths,
    materials: Materials,
    meshes: "SharedMeshes",
) -> None:
    """Write some of each `geom` or `site`, except those that have no shape."""
    types, sizes, material_ids = (getattr(model, f"{kind}_{name}").tolist() for name in ("type", "size", "matid"))
    (positions, wxyzs), shown = local_poses(model, kind), visible(model, kind)
    assets, colours = asset_ids(model, kind).tolist(), model_arrays.colours(model, kind).tolist()
    shadows = getattr(model, f"{kind}_castshadow", np.ones(len(types), bool))
    for index in ids[drawable(model, kind)[ids]].tolist():
        wrap = materials.mapping(material_ids[index]) if shown[index] else None
        shape = _GeomKey(_KINDS[types[index]], tuple(sizes[index]), assets[index], wrap)
        type_name = "Mesh" if wrap else _PRIMITIVES.get(shape.kind, "Mesh")
        prim = specs.define(layer, paths.places[kind][index], type_name, BINDING)
        if type_name == "Mesh":
            prim.referenceList.Prepend(Sdf.Reference(primPath=meshes.path(shape)))
            specs.pose(prim, positions[index], wxyzs[index])
        else:
            specs.pose(prim, positions[index], wxyzs[index], _write_primitive(prim, shape))
        if _is_infinite(shape):
            prim.SetInfo("customData", {"simtake": {"shared": True}})
        materials.paint(prim, material_ids[index] if shown[index] else -1, tuple(colours[index]))
        if not shown[index]:
            specs.hide(prim)
        elif not shadows[index]:
            specs.attribute(prim, "primvars:doNotCastShadows", Types.Bool, True)


def asset_ids(model: mujoco.MjModel, kind: str) -> np.ndarray:
    """The mesh or height field of each `geom` or `site`, or -1."""
    return getattr(model, f"{kind}_dataid", np.full(getattr(model, f"n{kind}"), -1))


def _write_primitive(prim: Sdf.PrimSpec, shape: _GeomKey) -> tuple[float, float, float] | None:
    """Author a primitive's dimensions, and return the scale that it needs, if any."""
    values = _dimensions(shape.kind, shape.size)
    for name in ("size", "radius", "height"):
        if name in values:
            specs.attribute(prim, name, Types.Double, values[name])
    if "height" in values:
        specs.uniform(prim, "axis", Types.Token, "Z")
    specs.attribute(prim, "extent", Types.Float3Array, Vt.Vec3fArray(values["extent"]))
    return values.get("xformOp:scale")


def size_values(geom_type: int, size: Sequence[float]) -> dict[str, Any] | None:
    """By name, the attributes that show the size of a shape without a texture. None if it takes new triangles."""
    kind = _KINDS.get(geom_type)
    return _dimensions(kind, size) if kind in _PRIMITIVES else {} if kind in ("mesh", "hfield", "sdf") else None


def _dimensions(kind: str, size: Sequence[float]) -> dict[str, Any]:
    scaled = kind in ("box", "ellipsoid")
    radius = top = 1.0 if scaled else size[0]
    values: dict[str, Any] = {"size": 2.0} if kind == "box" else {"radius": radius}
    if kind in ("capsule", "cylinder"):
        values["height"], top = 2 * size[1], size[1] + (radius if kind == "capsule" else 0)
    if scaled:
        values["xformOp:scale"] = size
    return values | {"extent": [(-radius, -radius, -top), (radius, radius, top)]}


class SharedMeshes:
    """Stores each distinct mesh once, under a class prim, which no viewer draws.

    Args:
        far: The half-length of an infinite plane.

    Attributes:
        scope: The class prim; empty until it is needed.
    """

    def __init__(self, layer: Sdf.Layer, model: mujoco.MjModel, paths: PrimPaths, far: float) -> None:
        self._layer, self._model, self._prim_paths, self._far = layer, model, paths, far
        self._names = {kind: names_of(model, kind) for kind in ("mesh", "hfield")}
        self.scope = ""
        self._by_shape: dict[_GeomKey, str] = {}
        self._by_content: dict[tuple[object, ...], str] = {}

    def path(self, shape: _GeomKey) -> str:
        """The prim to refer to for a shape."""
        if shape not in self._by_shape:
            surface = self._surface(shape)
            content = (_digest(surface), shape.mapping)  # Each copy of a scene brings its own copy of each asset.
            if content not in self._by_content:
                self._by_content[content] = self._write(shape, surface)
            self._by_shape[shape] = self._by_content[content]
        return self._by_shape[shape]

    def is_crowded(self) -> bool:
        """Whether it holds many more meshes than the model can use at once, as after many edits of sizes."""
        return len(self._by_content) > 100 + self._model.ngeom + self._model.nsite

    def _surface(self, shape: _GeomKey) -> IndexedMesh:
        match shape.kind:
            case "plane":
                return meshes.plane(*(half if half > 0 else self._far for half in shape.size[:2]))
            case "box":
                return meshes.box(_halves(shape))
            case "sphere" | "ellipsoid":
                return meshes.ellipsoid(_halves(shape))
            case "capsule":
                return meshes.capsule(*shape.size[:2])
            case "cylinder":
                return meshes.cylinder(*shape.size[:2])
            case "hfield":
                return meshes.height_field(self._model, shape.asset)
        return meshes.mesh_surface(self._model, shape.asset)

    def _write(self, shape: _GeomKey, surface: IndexedMesh) -> str:
        if not self.scope:
            scope = specs.define(self._layer, self._prim_paths.claim(WORLD, "Meshes"), "Scope")
            scope.specifier = Sdf.SpecifierClass
            self.scope = str(scope.path)
        name = ""
        if shape.kind != "plane" and shape.kind not in _PRIMITIVES:
            name = self._names.get(shape.kind, self._names["mesh"])[shape.asset].rpartition("/")[2]
            surface = meshes.sharpen_edges(surface)
        place = self._prim_paths.claim(self.scope, name or shape.kind)
        meshes.write_surface(specs.define(self._layer, place, "Mesh"), _with_uvs(surface, shape))
        return place.path


def _digest(surface: IndexedMesh) -> bytes:
    digest = hashlib.sha1(usedforsecurity=False)
    for corners in filter(None, surface):
        for array in corners:
            digest.update(np.ascontiguousarray(array).data)
    return digest.digest()


def _halves(shape: _GeomKey) -> np.ndarray:
    """The factors by which MuJoCo stretches a unit shape. An infinite plane is not stretched."""
    axes = {"sphere": [0, 0, 0], "capsule": [0, 0, 1], "cylinder": [0, 0, 1]}.get(shape.kind, [0, 1, 2])
    halves = np.array(shape.size)[axes]
    return np.where(halves > 0, halves, 1.0)


def _with_uvs(surface: IndexedMesh, shape: _GeomKey) -> IndexedMesh:
    """Give a surface the texture coordinates that MuJoCo draws it with."""
    wrap, halves = shape.mapping, _halves(shape)
    if wrap is None:
        return surface
    primitive = shape.kind in _PRIMITIVES or shape.kind == "plane"
    if wrap.sides:
        scale = halves if wrap.uniform else np.ones(3)
        return materials.wrap_cube_map(surface, scale / halves if primitive else scale, wrap)
    repeat = np.array(wrap.repeat) * (halves[:2] if wrap.uniform else 1)
    if surface.uvs and not _is_infinite(shape) and (PRIMITIVES_HAVE_UVS or not primitive):
        return surface._replace(uvs=materials.repeat_uvs(surface.uvs, repeat))
    return materials.project_flat(surface, repeat / halves[:2])


def _is_infinite(shape: _GeomKey) -> bool:
    return shape.kind == "plane" and min(shape.size[:2]) <= 0
