"""Rewriting a baked file so that Blender's importer, with its default options, shows what OpenUSD shows."""

import numpy as np
from pxr import Sdf, Usd, UsdGeom, Vt

from simtake.core.diagnostics import warn
from simtake.usd import meshes
from simtake.usd.blender.lights import adapt_lights, add_camera
from simtake.usd.blender.materials import add_materials, drop_mdl
from simtake.usd.blender.motion import bake_transforms, hide_by_scale, type_groups, warn_of_ignored_animation
from simtake.usd.blender.scene import Scene, subject_of
from simtake.usd.specs import prim_specs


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


__all__ = ["adapt_for_blender"]

_BLENDER_FPS = 24


def adapt_for_blender(layer: Sdf.Layer) -> None:
    """Edit a flattened layer that has a time code a frame, from 0. Prims keep their paths."""
    with Sdf.ChangeBlock():
        for spec in prim_specs(layer):
            # Blender makes a collection of each instance, which loses inherited materials and cannot be edited here.
            spec.ClearInfo("instanceable")
    scene = Scene(Usd.Stage.Open(layer))
    subject = subject_of(scene)
    adapt_shapes(scene)
    warn_of_ignored_animation(scene)
    add_materials(scene)
    adapt_lights(scene, subject)
    add_camera(scene, subject)
    type_groups(scene)
    bake_transforms(scene)
    hide_by_scale(scene)
    drop_mdl(layer)
    if (fps := layer.framesPerSecond) != _BLENDER_FPS and len(scene.frames) > 1:
        warn(
            f"Blender's importer leaves the scene's frame rate alone: set it to {fps:g} under Output > Format, or "
            f"export with fps={_BLENDER_FPS} (--fps {_BLENDER_FPS}), which a new scene has."
        )
