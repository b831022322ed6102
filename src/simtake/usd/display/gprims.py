"""Reading the geometry of each kind of shape."""

import numpy as np
from pxr import Usd, UsdGeom, UsdShade

from simtake.core.colours import linear
from simtake.usd import meshes
from simtake.usd.display.curves import tubes
from simtake.usd.display.surfaces import Geometry, Surface, Values, with_opacity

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
    return Surface(np.nan_to_num(points, posinf=0, neginf=0), *meshes.faces_of(quads))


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
