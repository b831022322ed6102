"""Transforms and visibility, restated in the ways that Blender follows."""

import numpy as np
from pxr import Gf, Sdf, Usd, UsdGeom, UsdLux, UsdShade

from simtake.core.diagnostics import warn
from simtake.core.errors import listing
from simtake.geometry import transforms
from simtake.usd.blender.scene import Scene

_SHEAR = 1e-5


def type_groups(scene: Scene) -> None:
    """Make a `Scope` of each group that has no type, or a vendor's: Blender leaves its children at the origin."""
    groups = set()
    for prim in reversed(scene.drawn):
        if prim.IsA(UsdGeom.Xformable):
            groups.add(prim.GetParent())
        elif prim in groups:
            groups.add(prim.GetParent())
            prim.SetTypeName("Scope")


def bake_transforms(scene: Scene) -> None:
    """Give a plain matrix on every frame to each prim that resets its transform stack, is sheared or has a spline."""
    baked = [xformable for xformable in map(UsdGeom.Xformable, scene.prims) if xformable and _needs_baking(xformable)]
    samples: list[list[Gf.Matrix4d]] = [[] for _ in baked]
    ends = [0, max(scene.frames[-1], 1)]
    # Blender drops the shear of a transform that is constant, so even that gets two samples.
    clocks = [scene.frames if len(scene.frames) > 1 and _varies(xformable) else ends for xformable in baked]
    for code in sorted({code for clock in clocks for code in clock}):
        cache = UsdGeom.XformCache(code)
        for xformable, clock, matrices in zip(baked, clocks, samples, strict=True):
            if code in clock:
                matrix, resets = cache.GetLocalTransformation(xformable.GetPrim())
                if resets:
                    above = np.array(cache.GetLocalToWorldTransform(xformable.GetPrim().GetParent()))
                    matrix = matrix * Gf.Matrix4d(np.linalg.pinv(above))
                matrices.append(matrix)
    for xformable, clock, matrices in zip(baked, clocks, samples, strict=True):
        for op in xformable.GetOrderedXformOps():
            xformable.GetPrim().RemoveProperty(op.GetName())
        xformable.ClearXformOpOrder()
        op = xformable.AddTransformOp(opSuffix="blender")
        for code, matrix in zip(clock, matrices, strict=True):
            op.Set(matrix, code)


def hide_by_scale(scene: Scene) -> None:
    """Shrink each prim to nothing on the frames on which it is invisible, as Blender ignores animated visibility."""
    for prim in scene.prims:
        attribute = UsdGeom.Imageable(prim).GetVisibilityAttr()
        if not attribute or not attribute.GetNumTimeSamples():
            continue
        shown = scene.visible(prim)
        changes = np.flatnonzero(shown[1:] != shown[:-1]) + 1
        tokens = np.where(shown, "inherited", "invisible").tolist()
        attribute.Clear()
        attribute.Set("inherited" if shown.any() else "invisible")
        if not len(changes):
            continue
        if not prim.IsA(UsdGeom.Xformable):
            prim.SetTypeName("Xform")
        scale = UsdGeom.Xformable(prim).AddScaleOp(opSuffix="visibility")
        for frame in sorted({0, *(changes - 1).tolist(), *changes.tolist()}):
            attribute.Set(tokens[frame], frame)
            scale.Set(Gf.Vec3f(float(shown[frame])), frame)


def warn_of_ignored_animation(scene: Scene) -> None:
    """Name the animation that Blender has no way to import."""
    ignored = [
        attribute.GetPath()
        for prim in scene.drawn
        if (is_light := prim.HasAPI(UsdLux.LightAPI)) or prim.IsA(UsdShade.Shader) or prim.IsA(UsdShade.Material)
        for attribute in prim.GetAuthoredAttributes()
        if attribute.GetName().startswith(("inputs:", "visibility") if is_light else "inputs:")
        and attribute.ValueMightBeTimeVarying()
    ]
    if ignored:
        warn(f"Blender does not import the animation of lights and materials: {listing(ignored, 3)}.")


def _needs_baking(xformable: UsdGeom.Xformable) -> bool:
    ops = xformable.GetOrderedXformOps()
    if xformable.GetResetXformStack():
        return xformable.GetPrim().GetParent().GetPath() != Sdf.Path.absoluteRootPath
    if any(op.GetAttr().HasSpline() for op in ops):
        return True
    if not ops or xformable.TransformMightBeTimeVarying():
        return False
    linear = np.array(xformable.GetLocalTransformation(ops, 0))[:3, :3]
    lengths = np.sqrt(transforms.dot(linear, linear))
    return bool((np.abs(np.triu(linear @ linear.T, 1)) > _SHEAR * np.outer(lengths, lengths)).any())


def _varies(xformable: UsdGeom.Xformable) -> bool:
    """Whether the local transform changes. Where the stack is reset, it has to undo all motion above."""
    prim: Usd.Prim = xformable.GetPrim()
    above = prim.GetPath().GetPrefixes() if xformable.GetResetXformStack() else [prim.GetPath()]
    xformables = (UsdGeom.Xformable(prim.GetPrimAtPath(path)) for path in above)
    return any(each and each.TransformMightBeTimeVarying() for each in xformables)
