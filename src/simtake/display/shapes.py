"""The shapes of a stage: which there are, and the geometry and look of each at any time."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import cast

import numpy as np
from pxr import Sdf, Usd, UsdGeom, UsdShade, UsdSkel, Vt

from simtake.core.diagnostics import Notes
from simtake.display.format import Geometry, Look
from simtake.display.materials import UNBOUND, MaterialInputs, SceneImages, read_material
from simtake.display.nodes import REST, NodeTree, as_matrices, is_shown, placed_prims
from simtake.display.surfaces import (
    PolygonMesh,
    Primvar,
    material_subsets,
    read_curves,
    read_mesh,
    read_point_cloud,
    read_points,
    read_primitive,
    read_primvar,
)
from simtake.geometry.mesh import is_consistent
from simtake.usd import meshes, shading
from simtake.usd.writer.prim_map import is_marker

_CURVES = ("BasisCurves", "NurbsCurves")
_DRAWN_TYPES = ("Mesh", "Points", *_CURVES, *meshes.PRIMITIVES)
SHAPING = frozenset(
    (
        *meshes.SIZES,
        *("points", "normals", "primvars:normals", "faceVertexCounts", "faceVertexIndices", "holeIndices"),
        *("widths", "primvars:widths", "curveVertexCounts"),
    )
)
"""The attributes that decide a shape's geometry, besides the primvars that its material reads."""


SKELETAL_TYPES = ("Skeleton", "SkelAnimation")

_Instancers = tuple[tuple[Sdf.Path, int], ...]

_GREY = [0.5, 0.5, 0.5]
_NOTHING: Geometry = {"positions": np.empty((0, 3), np.float32), "indices": np.empty(0, np.uint16), "groups": [0]}
_UNKNOWN = "These kinds of prim cannot be drawn: {}."
_BROKEN = "These shapes are not drawn, since their arrays do not fit each other: {}."


@dataclass(frozen=True)
class ShapePrim:
    """One prim to draw.

    Attributes:
        node: The prim's own node, or that of the outermost point instancer that copies the prim.
        instancers: The point instancers that copy the prim, outermost first, each with the number of its prototype.
        materials: The material of each of the prim's subsets, and then that of the prim itself.
        primvars: The names of the primvars that supply `colors`, `opacities` and `uvs`.
    """

    path: Sdf.Path
    node: int
    instancers: _Instancers
    materials: tuple[Sdf.Path | None, ...]
    primvars: dict[str, str]


class ShapeReader:
    """Reads the shapes of a tree that have the default or the render purpose, and its markers."""

    def __init__(self, tree: NodeTree, notes: Notes) -> None:
        self.images = SceneImages(notes)
        self._stage, self._notes = tree.stage, notes
        self._materials: dict[Sdf.Path, MaterialInputs] = {}
        self._built: dict[object, Geometry] = {}
        prims = tree.prims()
        self._skeleton_roots = [prim.GetPath() for prim in prims if prim.IsA(UsdSkel.Root)]
        self.forget_skins()
        found = [(node, *each) for node, prim in enumerate(prims) for each in self._drawn(prim, ())]
        parts = [[*(each.GetPrim() for each in material_subsets(prim)), prim] for _, prim, _ in found]
        bound = iter(_bound_materials([prim for each in parts for prim in each]))
        self.all = [
            self._shape(prim, node, instancers, tuple(next(bound) for _ in own))
            for (node, prim, instancers), own in zip(found, parts, strict=True)
        ]

    def forget_skins(self) -> None:
        """Call this after a skeleton's values have been edited."""
        self.skins = _Skins([self._stage.GetPrimAtPath(path) for path in self._skeleton_roots])

    def resting_geometry(self, shape: ShapePrim) -> Geometry:
        """A shape's geometry at rest. Identical shapes get the same object."""
        prim = self._stage.GetPrimAtPath(shape.path)
        if not prim.IsInstanceProxy() or shape.path in self.skins:
            return self._geometry(shape, REST, deforms=False, own_normals=shape.path not in self.skins)
        key = prim.GetPrimInPrototype().GetPath(), *shape.primvars.items()
        if key not in self._built:
            self._built[key] = self._geometry(shape, REST, deforms=False, own_normals=True)
        return self._built[key]

    def geometry(self, shape: ShapePrim, code: Usd.TimeCode, *, own_normals: bool) -> Geometry:
        """An animated shape's geometry. Without `own_normals`, the authored normals are stale and are recomputed."""
        return self._geometry(shape, code, deforms=True, own_normals=own_normals)

    def looks(self, shape: ShapePrim, code: Usd.TimeCode | None = None) -> list[Look]:
        """The look of each group of a shape's triangles; at rest if no time is given."""
        prim = self._stage.GetPrimAtPath(shape.path)
        looks = []
        for material in (self._material(path, code) for path in shape.materials):
            look = {"color": _GREY} | material.factors
            if material.maps:
                look |= {"maps": material.maps} if "uvs" in shape.primvars else material.fallback
            for role, name in material.primvars.items():
                if values := read_primvar(prim, name, role, REST if code is None else code):
                    varies = _varies(values)
                    value = np.ones_like(values.array[0]) if varies else values.array[0]
                    numbers = value.astype(np.float64).round(5).tolist()
                    look |= {"color": numbers} if role == "colors" else {"opacity": numbers[0]}
                    if varies:
                        look["painted" if role == "colors" else "faded"] = True
            looks.append(cast(Look, look))
        return looks

    def copies(self, shape: ShapePrim, code: Usd.TimeCode) -> np.ndarray:
        """(M, 4, 4) matrices from a shape that point instancers copy to the frame of its node."""
        cache, prim = UsdGeom.XformCache(code), self._stage.GetPrimAtPath(shape.path)
        matrices = np.eye(4)[None]
        for path, number in reversed(shape.instancers):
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

    def _drawn(self, prim: Usd.Prim, instancers: _Instancers) -> Iterator[tuple[Usd.Prim, _Instancers]]:
        instancer = UsdGeom.PointInstancer(prim)
        if not (instancer or prim.IsA(UsdGeom.Gprim)):
            return
        purpose = UsdGeom.Imageable(prim).ComputePurpose()
        if purpose not in (UsdGeom.Tokens.default_, UsdGeom.Tokens.render) and not is_marker(prim):
            return
        if prim.GetTypeName() in _DRAWN_TYPES:
            yield prim, instancers
        elif not instancer:
            self._notes.add(_UNKNOWN, prim.GetTypeName())
        elif prim.GetPath() not in dict(instancers):
            for number, path in enumerate(instancer.GetPrototypesRel().GetTargets()):
                prototype = self._stage.GetPrimAtPath(path)
                for each in placed_prims(prototype) if prototype else ():
                    yield from self._drawn(each, (*instancers, (prim.GetPath(), number)))

    def _shape(
        self, prim: Usd.Prim, node: int, instancers: _Instancers, bound: tuple[Sdf.Path | None, ...]
    ) -> ShapePrim:
        materials = [self._material(path) for path in bound]
        primvars = {role: name for material in materials for role, name in material.primvars.items()}
        textured = next((material for material in materials if material.maps), None)
        if textured and prim.IsA(UsdGeom.Mesh) and (name := shading.texture_coordinates(prim, textured.coordinates)):
            primvars["uvs"] = name
        return ShapePrim(prim.GetPath(), node, instancers, bound, primvars)

    def _material(self, path: Sdf.Path | None, code: Usd.TimeCode | None = None) -> MaterialInputs:
        if path is None:
            return UNBOUND
        if code is None and path in self._materials:
            return self._materials[path]
        bound = UsdShade.Material(self._stage.GetPrimAtPath(path))
        material = read_material(bound, REST if code is None else code, self.images, self._notes)
        self._materials.setdefault(path, material)
        return material

    def _geometry(self, shape: ShapePrim, code: Usd.TimeCode, *, deforms: bool, own_normals: bool) -> Geometry:
        prim = self._stage.GetPrimAtPath(shape.path)
        kind = prim.GetTypeName()
        read = {role: read_primvar(prim, name, role, code) for role, name in shape.primvars.items()}
        values = {role: each for role, each in read.items() if each and (role == "uvs" or _varies(each))}
        if kind in meshes.PRIMITIVES:
            solid = read_primitive(prim, code)
            solid.values = values
            return solid.geometry(weld=False) if deforms else self._shared(solid)
        points = read_points(prim, code)
        if not len(points):
            return _NOTHING
        if shape.path in self.skins:
            points = self.skins.deform(prim, points, code)
        if kind == "Points":
            return read_point_cloud(prim, code, points, values)
        if kind in _CURVES:
            surface = read_curves(prim, code, points, values)
        else:
            surface = read_mesh(prim, code, points, own_normals=own_normals)
            surface.values |= values
        if surface is None or not is_consistent(surface.points, surface.counts, surface.indices):
            self._notes.add(_BROKEN, shape.path)
            return _NOTHING
        if not len(surface.indices):
            return _NOTHING
        return surface.geometry(weld=False, smooth=not own_normals) if deforms else self._shared(surface)

    def _shared(self, surface: PolygonMesh) -> Geometry:
        if (key := surface.key()) not in self._built:
            self._built[key] = surface.geometry()
        return self._built[key]


class _Skins:
    """The skinned prims under `roots`. It caches where values come from, so it must be rebuilt after an edit."""

    def __init__(self, roots: list[Usd.Prim]) -> None:
        self._cache = UsdSkel.Cache()
        self._bound: dict[Sdf.Path, tuple[UsdSkel.SkeletonQuery, UsdSkel.SkinningQuery]] = {}
        for root in map(UsdSkel.Root, roots):
            self._cache.Populate(root, Usd.TraverseInstanceProxies())
            for binding in self._cache.ComputeSkelBindings(root, Usd.TraverseInstanceProxies()):
                if skeleton := self._cache.GetSkelQuery(binding.GetSkeleton()):
                    self._bound |= {each.GetPrim().GetPath(): (skeleton, each) for each in binding.GetSkinningTargets()}

    def __contains__(self, path: Sdf.Path) -> bool:
        return path in self._bound

    def deform(self, prim: Usd.Prim, points: np.ndarray, code: Usd.TimeCode) -> np.ndarray:
        """A prim's points at a time, in its own frame."""
        skeleton, skin = self._bound[prim.GetPath()]
        if skin.HasBlendShapes() and skeleton.GetAnimQuery():
            points = _apply_blend_shapes(skeleton.GetAnimQuery(), skin, points, code)
        moved = Vt.Vec3fArray.FromNumpy(np.array(points, np.float32))
        joints = skeleton.ComputeSkinningTransforms(code) if skin.HasJointInfluences() else None
        if not joints or not skin.ComputeSkinnedPoints(joints, moved, code):
            return points
        world = UsdGeom.XformCache(code).GetLocalToWorldTransform
        to_own = np.array(world(skeleton.GetPrim()) * world(prim).GetInverse())
        return np.asarray(moved) @ to_own[:3, :3] + to_own[3, :3]


def _apply_blend_shapes(
    animation: UsdSkel.AnimQuery, skin: UsdSkel.SkinningQuery, points: np.ndarray, code: Usd.TimeCode
) -> np.ndarray:
    named = dict(zip(animation.GetBlendShapeOrder(), animation.ComputeBlendShapeWeights(code) or (), strict=False))
    weights = Vt.FloatArray([named.get(name, 0.0) for name in skin.GetBlendShapeOrder() or ()])
    shapes = UsdSkel.BlendShapeQuery(UsdSkel.BindingAPI(skin.GetPrim()))
    offsets, indices = shapes.ComputeSubShapePointOffsets(), shapes.ComputeBlendShapePointIndices()
    moved = Vt.Vec3fArray.FromNumpy(np.array(points, np.float32))
    shapes.ComputeDeformedPoints(*shapes.ComputeSubShapeWeights(weights), indices, offsets, moved)
    return np.asarray(moved)


def _varies(values: Primvar) -> bool:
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
