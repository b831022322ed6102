"""Reading meshes, primitives, curves and points from prims, as the vertex arrays that a graphics card takes."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, cast

import numpy as np
from pxr import Usd, UsdGeom, UsdShade
from scipy.interpolate import BSpline

from simtake.core.colours import linear
from simtake.display.format import Geometry, digest
from simtake.geometry.mesh import creased_normals, point_normals, quad_polygons, shading_normals, triangulate
from simtake.geometry.transforms import unit
from simtake.usd import meshes

_STEPS_PER_SPAN = 8
_HAIRLINE = 0.004
"""The width of a curve without `widths`, as a fraction of its size."""
_BASES = {
    "bezier": np.array([[-1, 3, -3, 1], [3, -6, 3, 0], [-3, 3, 0, 0], [1, 0, 0, 0]]),
    "bspline": np.array([[-1, 3, -3, 1], [3, -6, 3, 0], [-3, 0, 3, 0], [1, 4, 1, 0]]) / 6,
    "catmullRom": np.array([[-1, 3, -3, 1], [2, -5, 4, -1], [-1, 0, 1, 0], [0, 2, 0, 0]]) / 2,
}
_COLUMNS = {"normals": 3, "colors": 3, "uvs": 2, "opacities": 1, "widths": 1}
_BY_POINT = ("vertex", "varying")
_MIXERS = np.random.default_rng(0).integers(1 << 62, 1 << 63, 16, np.uint64) * np.uint64(2) + np.uint64(1)


class Primvar(NamedTuple):
    """A primvar's (N, width) values, with its indices applied."""

    array: np.ndarray
    interpolation: str


@dataclass
class PolygonMesh:
    """A mesh as USD has it.

    Attributes:
        values: Any of `normals`, `uvs`, `colors` and `opacities`.
        subsets: The faces of each part that has a material of its own.
    """

    points: np.ndarray
    counts: np.ndarray
    indices: np.ndarray
    values: dict[str, Primvar] = field(default_factory=dict)
    subsets: Sequence[np.ndarray] = ()
    holes: np.ndarray = field(default_factory=lambda: np.empty(0, np.int32))
    left_handed: bool = False

    def key(self) -> tuple[object, ...]:
        """A key that is equal for meshes that give the same geometry."""
        arrays = [self.points, self.counts, self.indices, self.holes, *self.subsets]
        layout = tuple((name, each.interpolation) for name, each in self.values.items())
        return digest(*arrays, *(each.array for each in self.values.values())), layout, self.left_handed

    def geometry(self, *, weld: bool = True, smooth: bool = False) -> Geometry:
        """Triangles, in a group for each subset and a last one for the other faces.

        Args:
            weld: Join equal vertices. Unwelded, the topology does not depend on the points, so frames can be blended.
            smooth: If normals must be computed, keep no edge sharp.
        """
        triangles, faces = triangulate(self.points, self.counts, self.indices)
        if self.left_handed:
            triangles = triangles[:, ::-1]
        values = {name: each for name, each in self.values.items() if self._fits(each)}
        if "normals" in values:
            values["normals"] = values["normals"]._replace(array=shading_normals(values["normals"].array))
        elif smooth:
            normals = point_normals(self.points.astype(np.float64), self.indices[triangles])
            values["normals"] = Primvar(shading_normals(normals), "vertex")
        else:
            normals = shading_normals(creased_normals(self.points.astype(np.float64), self.counts, self.indices))
            values["normals"] = Primvar(np.round(-normals if self.left_handed else normals, 4), "faceVarying")
        values["positions"] = Primvar(self.points, "vertex")
        if all(each.interpolation in _BY_POINT for each in values.values()):
            arrays = {name: each.array[: len(self.points)] for name, each in values.items()}
            triangles = self.indices[triangles]
        else:
            arrays = {name: self._by_corner(each) for name, each in values.items()}
            if weld:
                kept, vertices = _weld(np.column_stack(list(arrays.values())))
                arrays, triangles = {name: array[kept] for name, array in arrays.items()}, vertices[triangles]
        parts = np.full(len(faces), len(self.subsets))
        for part, subset in enumerate(self.subsets):
            parts[np.isin(faces, subset)] = part
        drawn = np.flatnonzero(~np.isin(faces, self.holes)) if len(self.holes) else np.arange(len(faces))
        order = drawn[np.argsort(parts[drawn], kind="stable")]
        geometry = _vertex_arrays(arrays)
        geometry["indices"] = triangles[order].astype(np.uint16 if len(arrays["positions"]) < 0xFFFF else np.uint32)
        geometry["groups"] = (3 * np.bincount(parts[drawn], minlength=len(self.subsets) + 1)).tolist()
        return geometry

    def _fits(self, values: Primvar) -> bool:
        needed = {"constant": 1, "uniform": len(self.counts), "faceVarying": len(self.indices)}
        return len(values.array) >= needed.get(values.interpolation, len(self.points))

    def _by_corner(self, values: Primvar) -> np.ndarray:
        match values.interpolation:
            case "constant":
                return np.repeat(values.array[:1], len(self.indices), axis=0)
            case "uniform":
                return np.repeat(values.array[: len(self.counts)], self.counts, axis=0)
            case "faceVarying":
                return values.array[: len(self.indices)]
        return values.array[self.indices]


def read_primvar(prim: Usd.Prim, name: str, role: str, code: Usd.TimeCode) -> Primvar | None:
    """A primvar, which may be inherited, with the columns of a role such as `colors`. None if it is unsuitable."""
    primvar = UsdGeom.PrimvarsAPI(prim).FindPrimvarWithInheritance(name)
    values = _as_primvar(primvar.ComputeFlattened(code), primvar.GetInterpolation(), role) if primvar else None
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


def read_points(prim: Usd.Prim, code: Usd.TimeCode) -> np.ndarray:
    """A prim's (N, 3) points."""
    points = _as_primvar(prim.GetAttribute("points").Get(code), "vertex", "normals")
    return points.array if points else np.empty((0, 3), np.float32)


def read_primitive(prim: Usd.Prim, code: Usd.TimeCode) -> PolygonMesh:
    """A cube, sphere, plane, cone, cylinder or capsule."""
    points, quads = meshes.primitive_quads(prim, code)
    return PolygonMesh(np.nan_to_num(points, posinf=0, neginf=0), *quad_polygons(quads))


def read_mesh(prim: Usd.Prim, code: Usd.TimeCode, points: np.ndarray, *, own_normals: bool) -> PolygonMesh:
    """A `Mesh` prim with the given points. Without `own_normals`, the authored normals are ignored."""

    def integers(attribute: Usd.Attribute) -> np.ndarray:
        return np.asarray(attribute.Get(code) or (), np.int32)

    shape = UsdGeom.Mesh(prim)
    normals = own_normals and _normals_or_widths(prim, "normals", shape.GetNormalsInterpolation(), code)
    return PolygonMesh(
        points,
        integers(shape.GetFaceVertexCountsAttr()),
        integers(shape.GetFaceVertexIndicesAttr()),
        {"normals": normals} if normals else {},
        [integers(subset.GetIndicesAttr()) for subset in material_subsets(prim)],
        integers(shape.GetHoleIndicesAttr()),
        shape.GetOrientationAttr().Get() == UsdGeom.Tokens.leftHanded,
    )


def read_point_cloud(prim: Usd.Prim, code: Usd.TimeCode, points: np.ndarray, values: dict[str, Primvar]) -> Geometry:
    """A `Points` prim. Points without a width get size 0, and are drawn a few pixels wide."""
    widths = _normals_or_widths(prim, "widths", "vertex", code) or Primvar(np.zeros((1, 1)), "constant")
    arrays = {
        name: array if len(array) == len(points) else np.repeat(array[:1], len(points), axis=0)
        for name, (array, _) in (values | {"sizes": widths}).items()
    }
    return _vertex_arrays(arrays | {"positions": points})


def read_curves(
    prim: Usd.Prim, code: Usd.TimeCode, points: np.ndarray, values: dict[str, Primvar]
) -> PolygonMesh | None:
    """A `BasisCurves` or `NurbsCurves` prim as tubes with the colours `values`. None if its arrays do not fit."""
    counts = np.array(prim.GetAttribute("curveVertexCounts").Get(code) or [], int)
    if counts.sum() != len(points) or counts.min(initial=0) < 0:
        return None
    lines = (
        _nurbs_lines(prim, code, points, counts)
        if prim.GetTypeName() == "NurbsCurves"
        else _basis_lines(prim, points, counts)
    )
    if lines is None:
        return None
    if widths := _normals_or_widths(prim, "widths", UsdGeom.Curves(prim).GetWidthsInterpolation(), code):
        values = values | {"widths": widths}
    sizes = np.array([len(line) for line in lines])
    along = {name: _resample(each, counts, sizes) for name, each in values.items()}
    centres = np.concatenate(lines)
    radii = along.pop("widths", _HAIRLINE * np.linalg.norm(np.ptp(points, axis=0)) * np.ones((1, 1))) / 2
    sides = 8 if len(centres) < 20_000 else 3
    angles = np.arange(sides)[:, None] * 2 * np.pi / sides
    across, over = (np.concatenate(each)[:, None] for each in zip(*map(_cross_axes, lines), strict=True))
    normals = np.cos(angles) * across + np.sin(angles) * over
    rings = np.arange(len(centres) * sides).reshape(-1, sides)
    starts = np.delete(rings, np.cumsum(sizes[sizes > 0]) - 1, axis=0)
    beside = np.roll(starts, -1, axis=1)
    quads = np.stack([starts, beside, beside + sides, starts + sides], axis=-1).reshape(-1, 4)
    spread = {name: Primvar(np.repeat(array, sides, axis=0), "vertex") for name, array in along.items()}
    spread["normals"] = Primvar(normals.reshape(-1, 3), "vertex")
    skin = (centres[:, None] + radii[:, None] * normals).reshape(-1, 3)
    return PolygonMesh(skin, np.full(len(quads), 4), quads.ravel(), spread)


def _basis_lines(prim: Usd.Prim, points: np.ndarray, counts: np.ndarray) -> list[np.ndarray]:
    kind, basis, wrap = (prim.GetAttribute(name).Get() for name in ("type", "basis", "wrap"))
    stride = 3 if basis == "bezier" else 1
    weights = np.vander(np.linspace(0, 1, _STEPS_PER_SPAN + 1), 4) @ _BASES.get(basis, _BASES["bspline"])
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


def _nurbs_lines(prim: Usd.Prim, code: Usd.TimeCode, points: np.ndarray, counts: np.ndarray) -> list[np.ndarray] | None:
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
            line = BSpline(own, control, order - 1)(
                np.linspace(own[order - 1], own[-order], _STEPS_PER_SPAN * len(control))
            )
        except ValueError:
            return None
        lines.append(line[:, :3] / line[:, 3:])
    return lines


def _resample(values: Primvar, counts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Values at each point of lines that have `sizes` points, from curves that have `counts`."""
    array = values.array
    if values.interpolation == "uniform" and len(array) == len(counts):
        return np.repeat(array, sizes, axis=0)
    if values.interpolation == "constant" or len(array) < 2:
        return np.repeat(array[:1], sizes.sum(), axis=0)
    ends = np.round(np.cumsum([0, *counts]) * len(array) / counts.sum())  # Varying values are fewer than the points.
    places = np.concatenate([np.linspace(ends[i], ends[i + 1] - 1, size) for i, size in enumerate(sizes)])
    return np.column_stack([np.interp(places, np.arange(len(array)), column) for column in array.T])


def _cross_axes(line: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Two directions across a line at each point, from the axis least parallel to it, so that they seldom twist."""
    segments = unit(np.diff(line, axis=0, prepend=line[:1], append=line[-1:]))
    tangents = shading_normals(segments[:-1] + segments[1:])  # Halving each bend keeps a short segment round.
    axes = np.vstack([np.eye(3), shading_normals(np.array([[1.0, 1, 1], [1, -1, 1], [-1, 1, 1], [1, 1, -1]]))])
    across = shading_normals(np.cross(tangents, axes[np.argmin(np.abs(tangents @ axes.T).max(axis=0, initial=0))]))
    return across, np.cross(tangents, across)


def _normals_or_widths(prim: Usd.Prim, name: str, interpolation: str, code: Usd.TimeCode) -> Primvar | None:
    """Normals or widths. A primvar of that name wins over the attribute."""
    return read_primvar(prim, name, name, code) or _as_primvar(prim.GetAttribute(name).Get(code), interpolation, name)


def _as_primvar(value: object, interpolation: str, role: str) -> Primvar | None:
    array, width = np.asarray(() if value is None else value), _COLUMNS[role]
    if not array.size or array.dtype.kind not in "fiu":
        return None
    array = array.reshape(-1, 1) if width == 1 else np.atleast_2d(array)
    if array.shape[1] < width:
        return None
    return Primvar(np.nan_to_num(array[:, :width].astype(np.float32), posinf=0, neginf=0), interpolation)


def _vertex_arrays(arrays: dict[str, np.ndarray]) -> Geometry:
    """Arrays as float32, with any `colors` and `opacities` joined into RGBA `colors`."""
    if "colors" in arrays or "opacities" in arrays:
        ones = np.ones((len(arrays["positions"]), 3))
        arrays["colors"] = np.column_stack([arrays.get("colors", ones), arrays.pop("opacities", ones[:, :1])])
    return cast(Geometry, {name: np.asarray(array, np.float32) for name, array in arrays.items()})


def _weld(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows to keep, and each row's index among them. Sorting hashes is ten times as fast as sorting rows."""
    words = (rows.astype(np.float32) + np.float32(0)).view(np.uint32).astype(np.uint64)
    words *= _MIXERS[: words.shape[1]]
    hashes = ((words ^ (words >> np.uint64(29))) * _MIXERS[-1]).sum(axis=1)
    _, kept, places = np.unique(hashes, return_index=True, return_inverse=True)
    order = np.argsort(kept)  # In the order of first use, neighbouring triangles share the card's vertex cache.
    return kept[order], np.argsort(order)[places]
