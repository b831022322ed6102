"""The shapes of a stage: which there are, and the geometry and look of each at any time."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from pxr import Sdf, Usd, UsdGeom, UsdShade, UsdSkel

from simtake.core.diagnostics import Notes
from simtake.usd import meshes, shading
from simtake.usd.display import gprims
from simtake.usd.display.materials import UNBOUND, Material, read_material
from simtake.usd.display.skins import Skins
from simtake.usd.display.surfaces import Geometry, Surface, Values
from simtake.usd.display.textures import Textures
from simtake.usd.display.tree import REST, Tree, as_matrices, is_shown, placed_prims

Look = dict[str, Any]
"""A material's `look`, with its `maps`."""

_GREY = [0.5, 0.5, 0.5]
_NOTHING: Geometry = {"positions": np.empty((0, 3), np.float32), "indices": np.empty(0, np.uint16), "groups": [0]}
_UNKNOWN = "These kinds of prim cannot be drawn: {}."
_BROKEN = "These shapes are not drawn, since their arrays do not fit each other: {}."


@dataclass(frozen=True)
class Shape:
    """One prim to draw.

    Attributes:
        node: What it moves with: itself, or the outermost point instancer that copies it.
        copiers: The point instancers that copy it, outermost first, each with the number of its prototype.
        materials: For each of its material subsets and then for itself, the material bound to it.
        primvars: The primvar that supplies each of its `colors`, `opacities` and `uvs`.
    """

    path: Sdf.Path
    node: int
    copiers: tuple[tuple[Sdf.Path, int], ...]
    materials: tuple[Sdf.Path | None, ...]
    primvars: dict[str, str]


class Shapes:
    """Reads the shapes of a tree that have the default or the render purpose."""

    def __init__(self, tree: Tree, notes: Notes) -> None:
        self.textures = Textures(notes)
        self._stage, self._notes = tree.stage, notes
        self._materials: dict[Sdf.Path, Material] = {}
        self._built: dict[object, Geometry] = {}
        prims = [tree.prim(node) for node in range(len(tree.paths))]
        self._skeleton_roots = [prim.GetPath() for prim in prims if prim.IsA(UsdSkel.Root)]
        self.forget_skins()
        found = [(node, *each) for node, prim in enumerate(prims) for each in self._drawn(prim, ())]
        parts = [[*(each.GetPrim() for each in gprims.material_subsets(prim)), prim] for _, prim, _ in found]
        bound = iter(_bound_materials([prim for each in parts for prim in each]))
        self.all = [
            self._shape(prim, node, copiers, tuple(next(bound) for _ in own))
            for (node, prim, copiers), own in zip(found, parts, strict=True)
        ]

    def forget_skins(self) -> None:
        """Call this after a skeleton's values have been edited."""
        self.skins = Skins([self._stage.GetPrimAtPath(path) for path in self._skeleton_roots])

    def resting_geometry(self, shape: Shape) -> Geometry:
        """A shape's geometry, as the very same object for all shapes that are alike."""
        prim = self._stage.GetPrimAtPath(shape.path)
        if not prim.IsInstanceProxy() or shape.path in self.skins:
            return self._geometry(shape, REST, deforms=False, own_normals=shape.path not in self.skins)
        key = prim.GetPrimInPrototype().GetPath(), *shape.primvars.items()
        if key not in self._built:
            self._built[key] = self._geometry(shape, REST, deforms=False, own_normals=True)
        return self._built[key]

    def geometry(self, shape: Shape, code: Usd.TimeCode, *, own_normals: bool) -> Geometry:
        """A changing shape's geometry. Without `own_normals`, the authored ones are stale and are worked out anew."""
        return self._geometry(shape, code, deforms=True, own_normals=own_normals)

    def looks(self, shape: Shape, code: Usd.TimeCode | None = None) -> list[Look]:
        """The look of each group of a shape's triangles; at rest if no time is given."""
        prim = self._stage.GetPrimAtPath(shape.path)
        looks = []
        for material in (self._material(path, code) for path in shape.materials):
            look = {"color": _GREY} | material.look
            if material.maps:
                look |= {"maps": material.maps} if "uvs" in shape.primvars else material.plain
            for role, name in material.primvars.items():
                if values := gprims.primvar_values(prim, name, role, REST if code is None else code):
                    varies = _varies(values)
                    value = np.ones_like(values.array[0]) if varies else values.array[0]
                    numbers = value.astype(np.float64).round(5).tolist()
                    look |= {"color": numbers} if role == "colors" else {"opacity": numbers[0]}
                    look |= {"painted" if role == "colors" else "faded": True} if varies else {}
            looks.append(look)
        return looks

    def copies(self, shape: Shape, code: Usd.TimeCode) -> np.ndarray:
        """(M, 4, 4) matrices from a shape that point instancers copy to the frame of its node."""
        cache, prim = UsdGeom.XformCache(code), self._stage.GetPrimAtPath(shape.path)
        matrices = np.eye(4)[None]
        for path, number in reversed(shape.copiers):
            instancer = UsdGeom.PointInstancer(self._stage.GetPrimAtPath(path))
            prototype = self._stage.GetPrimAtPath(instancer.GetPrototypesRel().GetTargets()[number])
            within = as_matrices([cache.ComputeRelativeTransform(prim, prototype.GetParent())[0]])
            placed = as_matrices(
                instancer.ComputeInstanceTransformsAtTime(
                    code, code, UsdGeom.PointInstancer.ExcludeProtoXform, UsdGeom.PointInstancer.IgnoreMask
                )
            )
            chosen = np.asarray(instancer.GetProtoIndicesAttr().Get(code) or ()) == number
            if mask := instancer.ComputeMaskAtTime(code):
                chosen = chosen & mask if len(mask) == len(chosen) else chosen
            between = prim.GetPath().GetPrefixes()[prototype.GetPath().pathElementCount - 1 :]
            shown = all(is_shown(self._stage.GetPrimAtPath(each), code) for each in between)
            placed = placed[chosen] if shown and len(chosen) == len(placed) else placed[:0]
            matrices, prim = ((matrices @ within)[None] @ placed[:, None]).reshape(-1, 4, 4), instancer.GetPrim()
        return matrices

    def _drawn(self, prim: Usd.Prim, copiers: tuple[tuple[Sdf.Path, int], ...]) -> Iterator[tuple[Usd.Prim, Any]]:
        instancer = UsdGeom.PointInstancer(prim)
        if not (instancer or prim.IsA(UsdGeom.Gprim)):
            return
        if UsdGeom.Imageable(prim).ComputePurpose() not in (UsdGeom.Tokens.default_, UsdGeom.Tokens.render):
            return
        if prim.GetTypeName() in gprims.DRAWN_TYPES:
            yield prim, copiers
        elif not instancer:
            self._notes.add(_UNKNOWN, prim.GetTypeName())
        elif prim.GetPath() not in dict(copiers):
            for number, path in enumerate(instancer.GetPrototypesRel().GetTargets()):
                prototype = self._stage.GetPrimAtPath(path)
                for each in placed_prims(prototype) if prototype else ():
                    yield from self._drawn(each, (*copiers, (prim.GetPath(), number)))

    def _shape(self, prim: Usd.Prim, node: int, copiers: Any, bound: tuple[Sdf.Path | None, ...]) -> Shape:
        materials = [self._material(path) for path in bound]
        primvars = {role: name for material in materials for role, name in material.primvars.items()}
        textured = next((material for material in materials if material.maps), None)
        if textured and prim.IsA(UsdGeom.Mesh) and (name := shading.texture_coordinates(prim, textured.coordinates)):
            primvars["uvs"] = name
        return Shape(prim.GetPath(), node, copiers, bound, primvars)

    def _material(self, path: Sdf.Path | None, code: Usd.TimeCode | None = None) -> Material:
        if path is None:
            return UNBOUND
        if code is None and path in self._materials:
            return self._materials[path]
        bound = UsdShade.Material(self._stage.GetPrimAtPath(path))
        material = read_material(bound, REST if code is None else code, self.textures, self._notes)
        self._materials.setdefault(path, material)
        return material

    def _geometry(self, shape: Shape, code: Usd.TimeCode, *, deforms: bool, own_normals: bool) -> Geometry:
        prim = self._stage.GetPrimAtPath(shape.path)
        kind = prim.GetTypeName()
        read = {role: gprims.primvar_values(prim, name, role, code) for role, name in shape.primvars.items()}
        values = {role: each for role, each in read.items() if each and (role == "uvs" or _varies(each))}
        if kind in meshes.PRIMITIVES:
            solid = gprims.primitive(prim, code)
            solid.values = values
            return solid.geometry(weld=False) if deforms else self._shared(solid)
        points = gprims.points_of(prim, code)
        if not len(points):
            return _NOTHING
        if shape.path in self.skins:
            points = self.skins.deformed(prim, points, code)
        if kind == "Points":
            return gprims.cloud(prim, code, points, values)
        if kind in gprims.CURVES:
            surface = gprims.curves(prim, code, points, values)
        else:
            surface = gprims.mesh(prim, code, points, own_normals=own_normals)
            surface.values |= values
        if surface is None or not meshes.is_sound(surface.points, surface.counts, surface.indices):
            self._notes.add(_BROKEN, shape.path)
            return _NOTHING
        if not len(surface.indices):
            return _NOTHING
        return surface.geometry(weld=False, smooth=not own_normals) if deforms else self._shared(surface)

    def _shared(self, surface: Surface) -> Geometry:
        if (key := surface.key()) not in self._built:
            self._built[key] = surface.geometry()
        return self._built[key]


def _varies(values: Values) -> bool:
    return values.interpolation != "constant" and len(values.array) > 1


def _bound_materials(prims: list[Usd.Prim]) -> list[Sdf.Path | None]:
    """The material for previews, or failing that the one for final renders."""
    if not prims:
        return []
    preview, full = (
        UsdShade.MaterialBindingAPI.ComputeBoundMaterials(prims, purpose)[0]
        for purpose in (UsdShade.Tokens.preview, UsdShade.Tokens.full)
    )
    return [
        (first or second).GetPath() if first or second else None for first, second in zip(preview, full, strict=True)
    ]
