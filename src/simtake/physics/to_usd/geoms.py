"""Geoms and sites as USD's own primitives where possible, and as shared meshes where not."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import mujoco
import numpy as np
from pxr import Sdf, Vt

from simtake.geometry import transforms
from simtake.geometry.mesh import face_normals, point_normals
from simtake.geometry.primitives import circle
from simtake.geometry.transforms import unit
from simtake.physics.names import names_of
from simtake.physics.to_usd import materials, meshes, model_arrays
from simtake.physics.to_usd.materials import BINDING, Materials, TextureMapping
from simtake.physics.to_usd.meshes import Corners, IndexedMesh
from simtake.physics.to_usd.prim_paths import WORLD, PrimPaths
from simtake.usd import specs
from simtake.usd.specs import Types

# Triangles for the shapes that MuJoCo describes by a few numbers.
#
# The primitives have the texture coordinates that MuJoCo gives them from version 3.12 on.

_RING = circle(48, closed=True).round(12)
_STACKS = 12  # From a pole to the equator.
_ENDS = np.array([-1.0, 1.0])


class _Sheet(NamedTuple):
    """Triangles that share their corners' points, normals and texture coordinates."""

    faces: np.ndarray
    points: np.ndarray
    normals: np.ndarray
    uvs: np.ndarray


def plane(half_x: float, half_y: float) -> IndexedMesh:
    """A rectangle that faces +Z."""
    return _joined([_sheet(_lattice(half_x * _ENDS, half_y * _ENDS, np.zeros((2, 2))))])


def box(halves: np.ndarray) -> IndexedMesh:
    """A box with these half-lengths."""
    top = _lattice(_ENDS, _ENDS, np.ones((2, 2)))
    sheets = []
    for axis in range(3):
        for side in (np.roll(each, axis + 1, axis=-1) for each in (top, top * [1, -1, -1])):
            sheets.append(_sheet(side * halves, uvs=0.5 + np.delete(side, axis, axis=-1) * [0.5, -0.5]))
    return _joined(sheets)


def ellipsoid(radii: np.ndarray) -> IndexedMesh:
    """An ellipsoid with these radii."""
    latitudes = np.linspace(-np.pi / 2, np.pi / 2, 2 * _STACKS + 1)
    ball = _revolved(np.cos(latitudes), np.sin(latitudes))
    return _joined([_sheet(ball * radii, unit(ball / radii))])


def capsule(radius: float, half_length: float) -> IndexedMesh:
    """A capsule along Z."""
    sheets = [_tube(radius, half_length)]
    for lowest, centre in ((-np.pi / 2, -half_length), (0, half_length)):
        latitudes = lowest + np.linspace(0, np.pi / 2, _STACKS + 1)
        dome = _revolved(np.cos(latitudes), np.sin(latitudes))
        sheets.append(_sheet(dome * radius + [0, 0, centre], dome))
    return _joined(sheets)


def cylinder(radius: float, half_length: float) -> IndexedMesh:
    """A cylinder along Z."""
    ends = [_revolved([0, radius], [-half_length] * 2), _revolved([radius, 0], [half_length] * 2)]
    normals = [_revolved([0, 0], [side, side]) for side in _ENDS]
    caps = [_sheet(end, up, 0.5 + end[..., :2] / (2 * radius)) for end, up in zip(ends, normals, strict=True)]
    return _joined([_tube(radius, half_length), *caps])


def height_field(model: mujoco.MjModel, field: int) -> IndexedMesh:
    """A height field, with the walls and the bottom of the slab that it stands on. It has no texture coordinates."""
    half_x, half_y, height, depth = model.hfield_size[field]
    rows, columns = int(model.hfield_nrow[field]), int(model.hfield_ncol[field])
    heights = model.hfield_data[model.hfield_adr[field] :][: rows * columns].reshape(rows, columns)
    top = _lattice(np.linspace(-half_x, half_x, columns), np.linspace(-half_y, half_y, rows), height * heights)
    rims = [top[0], top[:, -1], top[-1, ::-1], top[::-1, 0]]
    walls = [np.stack([rim * [1, 1, 0] - [0, 0, depth], rim]) for rim in rims]
    bottom = _lattice(half_x * _ENDS, -half_y * _ENDS, np.full((2, 2), -depth))
    slab = _joined([_sheet(grid) for grid in (top, *walls, bottom)])
    return IndexedMesh(slab.points, slab.normals)


def _tube(radius: float, half_length: float) -> _Sheet:
    return _sheet(_revolved([radius, radius], half_length * _ENDS), _revolved([1, 1], [0, 0]))


def _lattice(xs: np.ndarray, ys: np.ndarray, heights: np.ndarray) -> np.ndarray:
    return np.stack([*np.meshgrid(xs, ys), heights], axis=-1)


def _revolved(radii: Sequence[float] | np.ndarray, heights: Sequence[float] | np.ndarray) -> np.ndarray:
    """The grid that a profile sweeps around Z: a row for each of its points."""
    return np.round(radii, 12)[:, None, None] * _RING + np.asarray(heights)[:, None, None] * [0.0, 0.0, 1.0]


def _sheet(grid: np.ndarray, normals: np.ndarray | None = None, uvs: np.ndarray | None = None) -> _Sheet:
    """Triangles over a (rows, columns, 3) grid.

    It faces the side from which columns go right and rows go up. Unless told otherwise, it is smooth, and an image
    covers it upright.
    """
    points, (rows, columns) = grid.reshape(-1, 3), grid.shape[:2]
    ids = np.arange(len(points)).reshape(rows, columns)
    a, b, c, d = ids[:-1, :-1], ids[:-1, 1:], ids[1:, 1:], ids[1:, :-1]
    faces = np.stack([a, b, c, a, c, d], axis=-1).reshape(-1, 3)
    faces = faces[face_normals(points, faces).any(axis=1)]  # At a pole, half of them have no area.
    if normals is None:
        normals = point_normals(points, faces)
    if uvs is None:
        uvs = np.stack(np.meshgrid(np.linspace(0, 1, columns), np.linspace(1, 0, rows)), axis=-1)
    return _Sheet(faces, points, normals.reshape(-1, 3), uvs.reshape(-1, 2))


def _joined(sheets: Sequence[_Sheet]) -> IndexedMesh:
    faces, points, normals, uvs = zip(*sheets, strict=True)
    starts = np.cumsum([0, *map(len, points[:-1])])
    indices = np.concatenate([each + start for each, start in zip(faces, starts, strict=True)])
    return IndexedMesh(*(Corners(np.concatenate(values), indices) for values in (points, normals, uvs)))


_SLACK = 0.2
"""How far a collision shape may stick out of the visual one, as a fraction of the visual's diagonal."""

_LEAST_SPAN = 0.5
"""How much of the visual's diagonal the collision shapes must span to count as standing in for it."""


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
    lows, highs = _bounds(model)
    for body in np.intersect1d(model.geom_bodyid[visual], model.geom_bodyid[suspect]):
        own = model.body_geomadr[body] + np.arange(model.body_geomnum[body])
        suspects, visuals = own[suspect[own]], own[visual[own]]
        visible[suspects[_has_twin(model, suspects, visuals)]] = False
        meshes = visuals[is_mesh[visuals]]
        if body and len(meshes):  # The world's geoms are separate objects, and no one of them speaks for another.
            visible[_covered(suspects, meshes, lows, highs)] = False
    return visible


def _bounds(model: mujoco.MjModel) -> tuple[np.ndarray, np.ndarray]:
    """The corners of each geom's bounding box in its body's frame."""
    centres = model.geom_pos + transforms.rotate(model.geom_quat, model.geom_aabb[:, :3])
    halves = np.einsum("gi,gij->gj", model.geom_aabb[:, 3:], np.abs(transforms.rotation_matrices(model.geom_quat)))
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


_PRIMITIVES = {"box": "Cube", "sphere": "Sphere", "ellipsoid": "Sphere", "capsule": "Capsule", "cylinder": "Cylinder"}
_KINDS = {int(value): name.removeprefix("mjGEOM_").lower() for name, value in mujoco.mjtGeom.__members__.items()}

_FLOOR_EXTENTS = 5
"""How many times the model's extent an infinite plane reaches beyond everything in the model."""


class _GeomKey(NamedTuple):
    """All that decides a geom's triangles. `asset` is the id of a mesh or height field, or -1."""

    kind: str
    size: tuple[float, float, float]
    asset: int
    mapping: TextureMapping | None


def drawable(model: mujoco.MjModel, kind: str) -> np.ndarray:
    """Which of each `geom` or `site` have a shape that we can write."""
    known = [code for code, name in _KINDS.items() if name in _PRIMITIVES or name == "plane"]
    return np.isin(getattr(model, f"{kind}_type"), known) | (_assets(model, kind) >= 0)


def write_geoms(
    layer: Sdf.Layer, model: mujoco.MjModel, data: mujoco.MjData, layout: PrimPaths, materials: Materials
) -> None:
    """Write every geom and site under its body. Those that are not to be seen are there too, hidden."""
    meshes = _Meshes(layer, model, data, layout)
    for kind, visible in (("geom", visible_geoms(model)), ("site", model_arrays.is_shown(model, "site"))):
        types, sizes, material_ids = (getattr(model, f"{kind}_{name}").tolist() for name in ("type", "size", "matid"))
        positions, wxyzs = getattr(model, f"{kind}_pos"), getattr(model, f"{kind}_quat")
        assets, colours = _assets(model, kind).tolist(), model_arrays.colours(model, kind).tolist()
        shadows = getattr(model, f"{kind}_castshadow", np.ones(len(types), bool))
        for index in np.flatnonzero(drawable(model, kind)).tolist():
            wrap = materials.mapping(material_ids[index]) if visible[index] else None
            shape = _GeomKey(_KINDS[types[index]], tuple(sizes[index]), assets[index], wrap)
            type_name = "Mesh" if wrap else _PRIMITIVES.get(shape.kind, "Mesh")
            prim = specs.define(layer, layout.places[kind][index], type_name, BINDING)
            if type_name == "Mesh":
                prim.referenceList.Prepend(Sdf.Reference(primPath=meshes.path(shape)))
                specs.pose(prim, positions[index], wxyzs[index])
            else:
                specs.pose(prim, positions[index], wxyzs[index], _write_primitive(prim, shape))
            if _is_infinite(shape):
                prim.SetInfo("customData", {"simtake": {"shared": True}})
            materials.paint(prim, material_ids[index] if visible[index] else -1, tuple(colours[index]))
            if not visible[index]:
                specs.hide(prim)
            elif not shadows[index]:
                specs.attribute(prim, "primvars:doNotCastShadows", Types.Bool, True)


def _assets(model: mujoco.MjModel, kind: str) -> np.ndarray:
    return getattr(model, f"{kind}_dataid", np.full(getattr(model, f"n{kind}"), -1))


def _write_primitive(prim: Sdf.PrimSpec, shape: _GeomKey) -> tuple[float, float, float] | None:
    """Author a primitive's dimensions, and return the scale that it needs, if any."""
    scaled = shape.kind in ("box", "ellipsoid")
    radius = 1.0 if scaled else shape.size[0]
    top = radius
    if shape.kind == "box":
        specs.attribute(prim, "size", Types.Double, 2.0)
    else:
        specs.attribute(prim, "radius", Types.Double, radius)
    if shape.kind in ("capsule", "cylinder"):
        specs.attribute(prim, "height", Types.Double, 2 * shape.size[1])
        specs.uniform(prim, "axis", Types.Token, "Z")
        top = shape.size[1] + (radius if shape.kind == "capsule" else 0)
    corners = Vt.Vec3fArray([(-radius, -radius, -top), (radius, radius, top)])
    specs.attribute(prim, "extent", Types.Float3Array, corners)
    return shape.size if scaled else None


class _Meshes:
    """Stores each distinct mesh once, under a class prim, which no viewer draws."""

    def __init__(self, layer: Sdf.Layer, model: mujoco.MjModel, data: mujoco.MjData, layout: PrimPaths) -> None:
        self._layer, self._model, self._layout = layer, model, layout
        self._names = {kind: names_of(model, kind) for kind in ("mesh", "hfield")}
        reach = 2 * np.abs(data.geom_xpos).max(initial=0)
        self._far = float(reach + _FLOOR_EXTENTS * model.stat.extent)
        self._scope = ""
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

    def _surface(self, shape: _GeomKey) -> IndexedMesh:
        match shape.kind:
            case "plane":
                return plane(*(half if half > 0 else self._far for half in shape.size[:2]))
            case "box":
                return box(_halves(shape))
            case "sphere" | "ellipsoid":
                return ellipsoid(_halves(shape))
            case "capsule":
                return capsule(*shape.size[:2])
            case "cylinder":
                return cylinder(*shape.size[:2])
            case "hfield":
                return height_field(self._model, shape.asset)
        return meshes.mesh_surface(self._model, shape.asset)

    def _write(self, shape: _GeomKey, surface: IndexedMesh) -> str:
        if not self._scope:
            scope = specs.define(self._layer, self._layout.claim(WORLD, "Meshes"), "Scope")
            scope.specifier = Sdf.SpecifierClass
            self._scope = str(scope.path)
        name = ""
        if shape.kind != "plane" and shape.kind not in _PRIMITIVES:
            name = self._names.get(shape.kind, self._names["mesh"])[shape.asset].rpartition("/")[2]
            surface = meshes.sharpen_edges(surface)
        place = self._layout.claim(self._scope, name or shape.kind)
        meshes.write_surface(specs.define(self._layer, place, "Mesh"), _with_uvs(surface, shape))
        return place.path


def _digest(surface: IndexedMesh) -> bytes:
    digest = hashlib.sha1(usedforsecurity=False)
    for corners in filter(None, (surface.points, surface.normals, surface.uvs)):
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
    if surface.uvs and not _is_infinite(shape) and (materials.PRIMITIVES_HAVE_UVS or not primitive):
        return replace(surface, uvs=materials.repeat_uvs(surface.uvs, repeat))
    return materials.project_flat(surface, repeat / halves[:2])


def _is_infinite(shape: _GeomKey) -> bool:
    return shape.kind == "plane" and min(shape.size[:2]) <= 0
