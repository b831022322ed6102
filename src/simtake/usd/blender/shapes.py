"""Meshes for USD's primitives, which Blender draws with ten sides, and normals for meshes that have none."""

import numpy as np
from pxr import Usd, UsdGeom, Vt

from simtake.usd import meshes
from simtake.usd.blender.scene import Scene


def adapt_shapes(scene: Scene) -> None:
    for prim in scene.shapes:
        if prim.GetTypeName() in meshes.PRIMITIVES:
            _tessellate(prim)
        if mesh := UsdGeom.Mesh(prim):
            _add_normals(mesh)


def _tessellate(prim: Usd.Prim) -> None:
    sizes = [prim.GetAttribute(name) for name in prim.GetPrimDefinition().GetPropertyNames() if name in meshes.SIZES]
    codes = Usd.Attribute.GetUnionedTimeSamples(sizes)
    shapes = [meshes.primitive_quads(prim, code) for code in codes or [0]]
    for name in (*(each.GetName() for each in sizes), "axis", "extent"):
        prim.RemoveProperty(name)
    prim.SetTypeName("Mesh")
    mesh, (counts, indices) = UsdGeom.Mesh(prim), meshes.faces_of(shapes[0][1])
    mesh.CreateFaceVertexCountsAttr(Vt.IntArray.FromNumpy(counts.astype(np.int32)))
    mesh.CreateFaceVertexIndicesAttr(Vt.IntArray.FromNumpy(indices.astype(np.int32)))
    mesh.CreateSubdivisionSchemeAttr(UsdGeom.Tokens.none)
    mesh.CreateOrientationAttr(UsdGeom.Tokens.rightHanded)
    for code, (points, _) in zip(codes or [Usd.TimeCode.Default()], shapes, strict=True):
        mesh.CreatePointsAttr().Set(_vectors(points), code)
        mesh.CreateExtentAttr().Set(_vectors(np.array([points.min(axis=0), points.max(axis=0)])), code)


def _add_normals(mesh: UsdGeom.Mesh) -> None:
    """Keep sharp edges sharp: Blender smooths all of a mesh without normals. One that deforms is left to it."""
    prim = mesh.GetPrim()
    parts = mesh.GetPointsAttr(), mesh.GetFaceVertexCountsAttr(), mesh.GetFaceVertexIndicesAttr()
    has_normals = mesh.GetNormalsAttr().HasAuthoredValue() or prim.HasAttribute("primvars:normals")
    if has_normals or any(each.ValueMightBeTimeVarying() or not each.Get(0) for each in parts):
        return
    points, counts, indices = (np.asarray(each.Get(0)) for each in parts)
    if not meshes.is_sound(points, counts, indices):
        return
    normals = meshes.creased_normals(points.astype(np.float64), counts, indices)
    mesh.CreateNormalsAttr(_vectors(-normals if mesh.GetOrientationAttr().Get() == "leftHanded" else normals))
    mesh.SetNormalsInterpolation(UsdGeom.Tokens.faceVarying)
    mesh.CreateSubdivisionSchemeAttr(UsdGeom.Tokens.none)


def _vectors(array: np.ndarray) -> Vt.Vec3fArray:
    return Vt.Vec3fArray.FromNumpy(np.ascontiguousarray(array, np.float32))
