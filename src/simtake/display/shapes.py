"""The shapes of a stage: which there are, and the geometry and look of each at any time."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from pxr import Sdf, Usd, UsdGeom, UsdShade, UsdSkel, Vt
from scipy.interpolate import BSpline

from simtake.core.colours import linear
from simtake.core.diagnostics import Notes
from simtake.display.materials import UNBOUND, Material, Textures, read_material
from simtake.display.nodes import REST, Tree, as_matrices, is_shown, placed_prims
from simtake.display.surfaces import Geometry, Surface, Values, with_opacity
from simtake.geometry.mesh import is_consistent, quad_polygons, shading_normals
from simtake.usd import meshes, shading

_STEPS = 8
_HAIRLINE = 0.004
"""The width of a curve that gives none, as a part of its size."""

_BASES = {
    "bezier": np.array([[-1, 3, -3, 1], [3, -6, 3, 0], [-3, 3, 0, 0], [1, 0, 0, 0]]),
    "bspline": np.array([[-1, 3, -3, 1], [3, -6, 3, 0], [-3, 0, 3, 0], [1, 4, 1, 0]]) / 6,
    "catmullRom": np.array([[-1, 3, -3, 1], [2, -5, 4, -1], [-1, 0, 1, 0], [0, 2, 0, 0]]) / 2,
}


def tubes(prim: Usd.Prim, code: Usd.TimeCode, points: np.ndarray, values: dict[str, Values]) -> Surface | None:
    """A `BasisCurves` or `NurbsCurves` prim as one surface, or None if its arrays do not fit each other.

    `values` are its `widths` and colours.
    """
    counts = np.array(prim.GetAttribute("curveVertexCounts").Get(code) or [], int)
    if counts.sum() != len(points) or counts.min(initial=0) < 0:
        return None
    lines = _nurbs(prim, code, points, counts) if prim.GetTypeName() == "NurbsCurves" else _basis(prim, points, counts)
    if lines is None:
        return None
    sizes = np.array([len(line) for line in lines])
    along = {name: _along(each, counts, sizes) for name, each in values.items()}
    centres = np.concatenate(lines)
    radii = along.pop("widths", _HAIRLINE * np.linalg.norm(np.ptp(points, axis=0)) * np.ones((1, 1))) / 2
    sides = 8 if len(centres) < 20_000 else 3
    turns = np.arange(sides)[:, None] * 2 * np.pi / sides
    across, over = (np.concatenate(each)[:, None] for each in zip(*map(_frames, lines), strict=True))
    normals = np.cos(turns) * across + np.sin(turns) * over
    rings = np.arange(len(centres) * sides).reshape(-1, sides)
    starts = np.delete(rings, np.cumsum(sizes[sizes > 0]) - 1, axis=0)
    beside = np.roll(starts, -1, axis=1)
    quads = np.stack([starts, beside, beside + sides, starts + sides], axis=-1).reshape(-1, 4)
    spread = {name: Values(np.repeat(array, sides, axis=0), "vertex") for name, array in along.items()}
    spread["normals"] = Values(normals.reshape(-1, 3), "vertex")
    skin = (centres[:, None] + radii[:, None] * normals).reshape(-1, 3)
    return Surface(skin, np.full(len(quads), 4), quads.ravel(), spread)


def _basis(prim: Usd.Prim, points: np.ndarray, counts: np.ndarray) -> list[np.ndarray]:
    kind, basis, wrap = (prim.GetAttribute(name).Get() for name in ("type", "basis", "wrap"))
    stride = 3 if basis == "bezier" else 1
    weights = np.vander(np.linspace(0, 1, _STEPS + 1), 4) @ _BASES.get(basis, _BASES["bspline"])
    lines = []
    for line in np.split(points, np.cumsum(counts)[:-1]):
        cubic = kind == "cubic" and len(line) > 1
        if wrap == "periodic":
            line = np.concatenate([line, line[: 4 - stride if cubic else 1]])
        elif wrap == "pinned" and cubic and stride == 1:
            line = np.concatenate([[2 * line[0] - line[1]], line, [2 * line[-1] - line[-2]]])
        if cubic and len(line) >= 4:
            spans = weights @ line[np.arange(0, len(line) - 3, stride)[:, None] + np.arange(4)]
            line = np.concatenate([spans[:, :-1].reshape(-1, 3), spans[-1, -1:]])
        lines.append(line)
    return lines


def _nurbs(prim: Usd.Prim, code: Usd.TimeCode, points: np.ndarray, counts: np.ndarray) -> list[np.ndarray] | None:
    orders, knots, weights = (
        np.array(prim.GetAttribute(name).Get(code) or []) for name in ("order", "knots", "pointWeights")
    )
    if len(orders) != len(counts) or len(knots) != (counts + orders).sum():
        return None
    weights = weights[:, None] if len(weights) == len(points) else np.ones((len(points), 1))
    controls = np.split(np.hstack([points * weights, weights]), np.cumsum(counts)[:-1])
    lines = []
    for control, order, own in zip(controls, orders, np.split(knots, np.cumsum(counts + orders)[:-1]), strict=True):
        try:
            line = BSpline(own, control, order - 1)(np.linspace(own[order - 1], own[-order], _STEPS * len(control)))
        except ValueError:
            return None
        lines.append(line[:, :3] / line[:, 3:])
    return lines


def _along(values: Values, counts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Values at each point of lines that have `sizes` points, from curves that have `counts`."""
    array = values.array
    if values.interpolation == "uniform" and len(array) == len(counts):
        return np.repeat(array, sizes, axis=0)
    if values.interpolation == "constant" or len(array) < 2:
        return np.repeat(array[:1], sizes.sum(), axis=0)
    ends = np.round(np.cumsum([0, *counts]) * len(array) / counts.sum())  # Varying values are fewer than the points.
    places = np.concatenate([np.linspace(ends[i], ends[i + 1] - 1, size) for i, size in enumerate(sizes)])
    return np.column_stack([np.interp(places, np.arange(len(array)), column) for column in array.T])


def _frames(line: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Two directions across a line at each point, from the axis that it least runs along, so they seldom twist."""
    tangents = shading_normals(np.gradient(line, axis=0) if len(line) > 1 else line * 0)
    axes = np.vstack([np.eye(3), shading_normals(np.array([[1.0, 1, 1], [1, -1, 1], [-1, 1, 1], [1, 1, -1]]))])
    across = shading_normals(np.cross(tangents, axes[np.argmin(np.abs(tangents @ axes.T).max(axis=0, initial=0))]))
    return across, np.cross(tangents, across)


CURVES = ("BasisCurves", "NurbsCurves")
DRAWN_TYPES = ("Mesh", "Points", *CURVES, *meshes.PRIMITIVES)
SHAPING = frozenset(
    (
        *meshes.SIZES,
        *("points", "normals", "primvars:normals", "faceVertexCounts", "faceVertexIndices", "holeIndices"),
        *("widths", "primvars:widths", "curveVertexCounts"),
    )
)
"""The attributes that decide a shape's geometry, besides the primvars that its material reads."""

_WIDTHS = {"normals": 3, "colors": 3, "uvs": 2, "opacities": 1, "widths": 1}


def primvar_values(prim: Usd.Prim, name: str, role: str, code: Usd.TimeCode) -> Values | None:
    """A primvar, which may be inherited, as the numbers that one of the roles of a surface needs."""
    primvar = UsdGeom.PrimvarsAPI(prim).FindPrimvarWithInheritance(name)
    values = _values(primvar.ComputeFlattened(code), primvar.GetInterpolation(), role) if primvar else None
    if values and role == "colors" and primvar.GetAttr().GetColorSpace().lower().startswith("srgb"):
        return values._replace(array=linear(values.array))
    return values


def material_subsets(prim: Usd.Prim) -> list[UsdGeom.Subset]:
    """The sets of a mesh's faces that may have materials of their own."""
    children = prim.GetFilteredChildren(Usd.TraverseInstanceProxies()) if prim.IsA(UsdGeom.Mesh) else ()
    return [
        subset
        for subset in map(UsdGeom.Subset, children)
        if subset and UsdShade.MaterialBindingAPI(subset).GetDirectBindingRel()
        if subset.GetElementTypeAttr().Get() == UsdGeom.Tokens.face
    ]


def points_of(prim: Usd.Prim, code: Usd.TimeCode) -> np.ndarray:
    points = _values(prim.GetAttribute("points").Get(code), "vertex", "normals")
    return points.array if points else np.empty((0, 3), np.float32)


def primitive(prim: Usd.Prim, code: Usd.TimeCode) -> Surface:
    """A cube, sphere, plane, cone, cylinder or capsule."""
    points, quads = meshes.primitive_quads(prim, code)
    return Surface(np.nan_to_num(points, posinf=0, neginf=0), *quad_polygons(quads))


def mesh(prim: Usd.Prim, code: Usd.TimeCode, points: np.ndarray, *, own_normals: bool) -> Surface:
    def integers(attribute: Usd.Attribute) -> np.ndarray:
        return np.asarray(attribute.Get(code) or (), np.int32)

    shape = UsdGeom.Mesh(prim)
    normals = own_normals and _builtin(prim, "normals", shape.GetNormalsInterpolation(), code)
    return Surface(
        points,
        integers(shape.GetFaceVertexCountsAttr()),
        integers(shape.GetFaceVertexIndicesAttr()),
        {"normals": normals} if normals else {},
        [integers(subset.GetIndicesAttr()) for subset in material_subsets(prim)],
        integers(shape.GetHoleIndicesAttr()),
        shape.GetOrientationAttr().Get() == UsdGeom.Tokens.leftHanded,
    )


def curves(prim: Usd.Prim, code: Usd.TimeCode, points: np.ndarray, values: dict[str, Values]) -> Surface | None:
    widths = _builtin(prim, "widths", UsdGeom.Curves(prim).GetWidthsInterpolation(), code)
    return tubes(prim, code, points, values | ({"widths": widths} if widths else {}))


def cloud(prim: Usd.Prim, code: Usd.TimeCode, points: np.ndarray, values: dict[str, Values]) -> Geometry:
    """A `Points` prim. Those without a width get 0, and are drawn a few pixels wide."""
    widths = _builtin(prim, "widths", "vertex", code) or Values(np.zeros((1, 1)), "constant")
    arrays = {
        name: array if len(array) == len(points) else np.repeat(array[:1], len(points), axis=0)
        for name, (array, _) in (values | {"sizes": widths}).items()
    }
    return with_opacity(arrays | {"positions": points})


def _builtin(prim: Usd.Prim, name: str, interpolation: str, code: Usd.TimeCode) -> Values | None:
    """Normals or widths. A primvar of that name wins over the attribute."""
    return primvar_values(prim, name, name, code) or _values(prim.GetAttribute(name).Get(code), interpolation, name)


def _values(value: object, interpolation: str, role: str) -> Values | None:
    array, width = np.asarray(() if value is None else value), _WIDTHS[role]
    if not array.size or array.dtype.kind not in "fiu":
        return None
    array = array.reshape(-1, 1) if width == 1 else np.atleast_2d(array)
    if array.shape[1] < width:
        return None
    return Values(np.nan_to_num(array[:, :width].astype(np.float32), posinf=0, neginf=0), interpolation)


SKELETAL_TYPES = ("Skeleton", "SkelAnimation")


class Skins:
    """The skinned prims under `roots`. It remembers where values come from, so make a new one after an edit."""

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

    def deformed(self, prim: Usd.Prim, points: np.ndarray, code: Usd.TimeCode) -> np.ndarray:
        """A prim's points at a time, in its own frame."""
        skeleton, skin = self._bound[prim.GetPath()]
        if skin.HasBlendShapes() and skeleton.GetAnimQuery():
            points = _blended(skeleton.GetAnimQuery(), skin, points, code)
        moved = Vt.Vec3fArray.FromNumpy(np.array(points, np.float32))
        joints = skeleton.ComputeSkinningTransforms(code) if skin.HasJointInfluences() else None
        if not joints or not skin.ComputeSkinnedPoints(joints, moved, code):
            return points
        world = UsdGeom.XformCache(code).GetLocalToWorldTransform
        to_own = np.array(world(skeleton.GetPrim()) * world(prim).GetInverse())
        return np.asarray(moved) @ to_own[:3, :3] + to_own[3, :3]


def _blended(
    animation: UsdSkel.AnimQuery, skin: UsdSkel.SkinningQuery, points: np.ndarray, code: Usd.TimeCode
) -> np.ndarray:
    named = dict(zip(animation.GetBlendShapeOrder(), animation.ComputeBlendShapeWeights(code) or (), strict=False))
    weights = Vt.FloatArray([named.get(name, 0.0) for name in skin.GetBlendShapeOrder() or ()])
    shapes = UsdSkel.BlendShapeQuery(UsdSkel.BindingAPI(skin.GetPrim()))
    offsets, indices = shapes.ComputeSubShapePointOffsets(), shapes.ComputeBlendShapePointIndices()
    moved = Vt.Vec3fArray.FromNumpy(np.array(points, np.float32))
    shapes.ComputeDeformedPoints(*shapes.ComputeSubShapeWeights(weights), indices, offsets, moved)
    return np.asarray(moved)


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
        parts = [[*(each.GetPrim() for each in material_subsets(prim)), prim] for _, prim, _ in found]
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
                if values := primvar_values(prim, name, role, REST if code is None else code):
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
        if prim.GetTypeName() in DRAWN_TYPES:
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
        read = {role: primvar_values(prim, name, role, code) for role, name in shape.primvars.items()}
        values = {role: each for role, each in read.items() if each and (role == "uvs" or _varies(each))}
        if kind in meshes.PRIMITIVES:
            solid = primitive(prim, code)
            solid.values = values
            return solid.geometry(weld=False) if deforms else self._shared(solid)
        points = points_of(prim, code)
        if not len(points):
            return _NOTHING
        if shape.path in self.skins:
            points = self.skins.deformed(prim, points, code)
        if kind == "Points":
            return cloud(prim, code, points, values)
        if kind in CURVES:
            surface = curves(prim, code, points, values)
        else:
            surface = mesh(prim, code, points, own_normals=own_normals)
            surface.values |= values
        if surface is None or not is_consistent(surface.points, surface.counts, surface.indices):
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
