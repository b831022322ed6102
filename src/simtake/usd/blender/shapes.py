"""Meshes for USD's primitives, which Blender draws with ten sides, and normals for meshes that have none."""

import numpy as np
from pxr import Usd, UsdGeom, Vt

from simtake.usd.blender.scene import Scene

_SIDES = 48
_ARC = np.linspace(0, np.pi / 2, 13)
_CREASE = np.cos(np.radians(30))
SIZES = ("size", "radius", "radiusTop", "radiusBottom", "height", "width", "length")
PRIMITIVES = ("Cube", "Plane", "Sphere", "Cone", "Cylinder", "Cylinder_1", "Capsule", "Capsule_1")
AXES = {"X": [2, 0, 1], "Y": [1, 2, 0], "Z": [0, 1, 2]}
_CUBE_FACES = np.array([[0, 1, 3, 2], [4, 6, 7, 5], [0, 4, 5, 1], [2, 3, 7, 6], [0, 2, 6, 4], [1, 5, 7, 3]])


def adapt_shapes(scene: Scene) -> None:
    for prim in scene.shapes:
        if prim.GetTypeName() in PRIMITIVES:
            _tessellate(prim)
        if mesh := UsdGeom.Mesh(prim):
            _add_normals(mesh)


def _tessellate(prim: Usd.Prim) -> None:
    kind = prim.GetTypeName()
    sizes = [prim.GetAttribute(name) for name in prim.GetPrimDefinition().GetPropertyNames() if name in SIZES]
    axis = AXES.get(prim.GetAttribute("axis").Get() if kind not in ("Cube", "Sphere") else "Z", AXES["Z"])
    codes = Usd.Attribute.GetUnionedTimeSamples(sizes)
    shapes = [
        primitive_surface(kind, {each.GetName(): each.Get(code) or 0.0 for each in sizes}, axis)
        for code in codes or [0]
    ]
    for name in (*(each.GetName() for each in sizes), "axis", "extent"):
        prim.RemoveProperty(name)
    prim.SetTypeName("Mesh")
    mesh, faces = UsdGeom.Mesh(prim), shapes[0][1]
    distinct = faces != np.roll(faces, 1, axis=1)  # A quad that touches a pole is a triangle.
    mesh.CreateFaceVertexCountsAttr(Vt.IntArray.FromNumpy(distinct.sum(axis=1).astype(np.int32)))
    mesh.CreateFaceVertexIndicesAttr(Vt.IntArray.FromNumpy(faces[distinct].astype(np.int32)))
    mesh.CreateSubdivisionSchemeAttr(UsdGeom.Tokens.none)
    mesh.CreateOrientationAttr(UsdGeom.Tokens.rightHanded)
    for code, (points, _) in zip(codes or [Usd.TimeCode.Default()], shapes, strict=True):
        mesh.CreatePointsAttr().Set(_vectors(points), code)
        mesh.CreateExtentAttr().Set(_vectors(np.array([points.min(axis=0), points.max(axis=0)])), code)


def primitive_surface(kind: str, sizes: dict[str, float], axis: list[int]) -> tuple[np.ndarray, np.ndarray]:
    """(N, 3) points and (F, 4) quads."""
    if kind == "Cube":
        return (np.array(list(np.ndindex(2, 2, 2))) - 0.5) * sizes["size"], _CUBE_FACES
    if kind == "Plane":  # Its width runs along X, or along Z where it faces X.
        sides = [sizes["width"], sizes["length"]][:: 1 if axis == AXES["Z"] else -1]
        corners = np.array([[-1, -1, 0], [1, -1, 0], [1, 1, 0], [-1, 1, 0]]) * [*sides, 0] / 2
        return corners[:, axis], np.arange(4)[None]
    bottom, top = (sizes.get(name, sizes.get("radius", 0.0)) for name in ("radiusBottom", "radiusTop"))
    half = sizes.get("height", 0.0) / 2
    if kind.startswith(("Cylinder", "Cone")):
        outline = np.array([(0, -half), (bottom, -half), *[(top, half)] * (kind != "Cone"), (0, half)])
    else:
        lower = np.column_stack([bottom * np.sin(_ARC), -half - bottom * np.cos(_ARC)])
        upper = np.column_stack([top * np.cos(_ARC), half + top * np.sin(_ARC)])
        outline = np.concatenate([lower, upper[kind == "Sphere" :]])
    points, faces = _revolved(outline)
    return points[:, axis], faces


def _revolved(outline: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The surface that (radius, height) pairs sweep about Z, from the lower pole to the upper."""
    angles = np.arange(_SIDES) * 2 * np.pi / _SIDES
    radii, heights = outline[1:-1, :1], outline[1:-1, 1:]
    rings = np.stack(np.broadcast_arrays(radii * np.cos(angles), radii * np.sin(angles), heights), -1).reshape(-1, 3)
    points = np.concatenate([[[0, 0, outline[0, 1]]], rings, [[0, 0, outline[-1, 1]]]])
    grid = (np.arange(len(outline) * _SIDES).reshape(-1, _SIDES) - _SIDES + 1).clip(0, len(points) - 1)
    beside = np.roll(grid, -1, axis=1)
    return points, np.stack([grid[:-1], beside[:-1], beside[1:], grid[1:]], -1).reshape(-1, 4)


def _add_normals(mesh: UsdGeom.Mesh) -> None:
    """Keep sharp edges sharp: Blender smooths all of a mesh without normals. One that deforms is left to it."""
    prim = mesh.GetPrim()
    parts = mesh.GetPointsAttr(), mesh.GetFaceVertexCountsAttr(), mesh.GetFaceVertexIndicesAttr()
    has_normals = mesh.GetNormalsAttr().HasAuthoredValue() or prim.HasAttribute("primvars:normals")
    if has_normals or any(each.ValueMightBeTimeVarying() or not each.Get(0) for each in parts):
        return
    points, counts, indices = (np.asarray(each.Get(0)) for each in parts)
    if counts.sum() != len(indices) or counts.min() < 1 or indices.min() < 0 or indices.max() >= len(points):
        return
    normals = creased_normals(points.astype(np.float64), counts, indices)
    mesh.CreateNormalsAttr(_vectors(-normals if mesh.GetOrientationAttr().Get() == "leftHanded" else normals))
    mesh.SetNormalsInterpolation(UsdGeom.Tokens.faceVarying)
    mesh.CreateSubdivisionSchemeAttr(UsdGeom.Tokens.none)


def creased_normals(points: np.ndarray, counts: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """For each corner, the mean normal of those faces at its point that lie nearly flat with its own."""
    starts = np.cumsum(counts) - counts
    following = np.arange(1, len(indices) + 1)
    following[starts + counts - 1] = starts
    faces = _unit(np.add.reduceat(np.cross(points[indices], points[indices[following]]), starts))
    places = np.unique(points, axis=0, return_inverse=True)[1].reshape(-1)[indices]
    order = np.argsort(places, kind="stable")
    places, own = places[order], np.repeat(faces, counts, axis=0)[order]
    sums, first = own.copy(), np.arange(len(own))
    for step in range(1, 2 * _SIDES):  # Sorted by point, the corners that meet there are neighbours.
        first = first[first + step < len(own)]
        first = first[places[first] == places[first + step]]
        smooth = first[np.einsum("ij,ij->i", own[first], own[first + step]) > _CREASE]
        sums[smooth] += own[smooth + step]
        sums[smooth + step] += own[smooth]
    return _unit(sums)[np.argsort(order)]


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-300)


def _vectors(array: np.ndarray) -> Vt.Vec3fArray:
    return Vt.Vec3fArray.FromNumpy(np.ascontiguousarray(array, np.float32))
