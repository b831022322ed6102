"""Geoms and sites as USD's own primitives where possible, and as shared meshes where not."""

import hashlib
from dataclasses import replace
from typing import NamedTuple

import mujoco
import numpy as np
from pxr import Sdf, Vt

from simtake.physics.naming import names_of
from simtake.physics.to_usd import compiled, mapping, shapes, specs, surfaces
from simtake.physics.to_usd.layout import WORLD, Layout
from simtake.physics.to_usd.mapping import Mapping
from simtake.physics.to_usd.materials import BINDING, Materials
from simtake.physics.to_usd.specs import Types
from simtake.physics.to_usd.surfaces import Surface
from simtake.physics.to_usd.visibility import visible_geoms

_PRIMITIVES = {"box": "Cube", "sphere": "Sphere", "ellipsoid": "Sphere", "capsule": "Capsule", "cylinder": "Cylinder"}
_KINDS = {int(value): name.removeprefix("mjGEOM_").lower() for name, value in mujoco.mjtGeom.__members__.items()}

_FLOOR_EXTENTS = 5
"""How many times the model's extent an infinite plane reaches beyond everything in the model."""


class _Shape(NamedTuple):
    """All that decides a geom's triangles. `asset` is the id of a mesh or height field, or -1."""

    kind: str
    size: tuple[float, float, float]
    asset: int
    mapping: Mapping | None


def drawable(model: mujoco.MjModel, kind: str) -> np.ndarray:
    """Which of each `geom` or `site` have a shape that we can write."""
    known = [code for code, name in _KINDS.items() if name in _PRIMITIVES or name == "plane"]
    return np.isin(getattr(model, f"{kind}_type"), known) | (_assets(model, kind) >= 0)


def write_geoms(
    layer: Sdf.Layer, model: mujoco.MjModel, data: mujoco.MjData, layout: Layout, materials: Materials
) -> None:
    """Write every geom and site under its body. Those that are not to be seen are there too, hidden."""
    meshes = _Meshes(layer, model, data, layout)
    for kind, visible in (("geom", visible_geoms(model)), ("site", compiled.shown(model, "site"))):
        types, sizes, material_ids = (getattr(model, f"{kind}_{name}").tolist() for name in ("type", "size", "matid"))
        positions, wxyzs = getattr(model, f"{kind}_pos"), getattr(model, f"{kind}_quat")
        assets, colours = _assets(model, kind).tolist(), compiled.colours(model, kind).tolist()
        shadows = getattr(model, f"{kind}_castshadow", np.ones(len(types), bool))
        for index in np.flatnonzero(drawable(model, kind)).tolist():
            wrap = materials.mapping(material_ids[index]) if visible[index] else None
            shape = _Shape(_KINDS[types[index]], tuple(sizes[index]), assets[index], wrap)
            type_name = "Mesh" if wrap else _PRIMITIVES.get(shape.kind, "Mesh")
            prim = specs.define(layer, layout.places[kind][index], type_name, BINDING)
            if type_name == "Mesh":
                prim.referenceList.Prepend(Sdf.Reference(primPath=meshes.path(shape)))
                specs.pose(prim, positions[index], wxyzs[index])
            else:
                specs.pose(prim, positions[index], wxyzs[index], _write_primitive(prim, shape))
            if _endless(shape):
                prim.SetInfo("customData", {"simtake": {"shared": True}})
            materials.paint(prim, material_ids[index] if visible[index] else -1, tuple(colours[index]))
            if not visible[index]:
                specs.hide(prim)
            elif not shadows[index]:
                specs.attribute(prim, "primvars:doNotCastShadows", Types.Bool, True)


def _assets(model: mujoco.MjModel, kind: str) -> np.ndarray:
    return getattr(model, f"{kind}_dataid", np.full(getattr(model, f"n{kind}"), -1))


def _write_primitive(prim: Sdf.PrimSpec, shape: _Shape) -> tuple[float, float, float] | None:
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

    def __init__(self, layer: Sdf.Layer, model: mujoco.MjModel, data: mujoco.MjData, layout: Layout) -> None:
        self._layer, self._model, self._layout = layer, model, layout
        self._names = {kind: names_of(model, kind) for kind in ("mesh", "hfield")}
        reach = 2 * np.abs(data.geom_xpos).max(initial=0)
        self._far = float(reach + _FLOOR_EXTENTS * model.stat.extent)
        self._scope = ""
        self._by_shape: dict[_Shape, str] = {}
        self._by_content: dict[tuple[object, ...], str] = {}

    def path(self, shape: _Shape) -> str:
        """The prim to refer to for a shape."""
        if shape not in self._by_shape:
            surface = self._surface(shape)
            content = (_digest(surface), shape.mapping)  # Each copy of a scene brings its own copy of each asset.
            if content not in self._by_content:
                self._by_content[content] = self._write(shape, surface)
            self._by_shape[shape] = self._by_content[content]
        return self._by_shape[shape]

    def _surface(self, shape: _Shape) -> Surface:
        match shape.kind:
            case "plane":
                return shapes.plane(*(half if half > 0 else self._far for half in shape.size[:2]))
            case "box":
                return shapes.box(_halves(shape))
            case "sphere" | "ellipsoid":
                return shapes.ellipsoid(_halves(shape))
            case "capsule":
                return shapes.capsule(*shape.size[:2])
            case "cylinder":
                return shapes.cylinder(*shape.size[:2])
            case "hfield":
                return shapes.height_field(self._model, shape.asset)
        return surfaces.mesh_surface(self._model, shape.asset)

    def _write(self, shape: _Shape, surface: Surface) -> str:
        if not self._scope:
            scope = specs.define(self._layer, self._layout.claim(WORLD, "Meshes"), "Scope")
            scope.specifier = Sdf.SpecifierClass
            self._scope = str(scope.path)
        name = ""
        if shape.kind != "plane" and shape.kind not in _PRIMITIVES:
            name = self._names.get(shape.kind, self._names["mesh"])[shape.asset].rpartition("/")[2]
            surface = surfaces.sharpened(surface)
        place = self._layout.claim(self._scope, name or shape.kind)
        surfaces.write_surface(specs.define(self._layer, place, "Mesh"), _textured(surface, shape))
        return place.path


def _digest(surface: Surface) -> bytes:
    digest = hashlib.sha1(usedforsecurity=False)
    for corners in filter(None, (surface.points, surface.normals, surface.uvs)):
        for array in corners:
            digest.update(np.ascontiguousarray(array).data)
    return digest.digest()


def _halves(shape: _Shape) -> np.ndarray:
    """The factors by which MuJoCo stretches a unit shape. An infinite plane is not stretched."""
    axes = {"sphere": [0, 0, 0], "capsule": [0, 0, 1], "cylinder": [0, 0, 1]}.get(shape.kind, [0, 1, 2])
    halves = np.array(shape.size)[axes]
    return np.where(halves > 0, halves, 1.0)


def _textured(surface: Surface, shape: _Shape) -> Surface:
    """Give a surface the texture coordinates that MuJoCo draws it with."""
    wrap, halves = shape.mapping, _halves(shape)
    if wrap is None:
        return surface
    primitive = shape.kind in _PRIMITIVES or shape.kind == "plane"
    if wrap.sides:
        scale = halves if wrap.uniform else np.ones(3)
        return mapping.shrink_wrapped(surface, scale / halves if primitive else scale, wrap)
    repeat = np.array(wrap.repeat) * (halves[:2] if wrap.uniform else 1)
    if surface.uvs and not _endless(shape) and (mapping.PRIMITIVES_HAVE_UVS or not primitive):
        return replace(surface, uvs=mapping.repeated(surface.uvs, repeat))
    return mapping.projected(surface, repeat / halves[:2])


def _endless(shape: _Shape) -> bool:
    return shape.kind == "plane" and min(shape.size[:2]) <= 0
