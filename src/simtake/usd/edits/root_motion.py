"""Moving a character's travel out of its transforms and into its root joints, so that the skeleton alone carries it."""

from collections.abc import Sequence

import numpy as np
from pxr import Sdf, Usd, UsdGeom, UsdSkel, Vt

from simtake.core.errors import warn
from simtake.usd.edits.scope import present_prims
from simtake.usd.edits.skeletons import bind
from simtake.usd.names import unique_identifiers
from simtake.usd.specs import laid_over, prim_specs
from simtake.usd.stages import rate_of

_TOLERANCE = 1e-4
_PARTS = {"translations": "float3[]", "rotations": "quatf[]", "scales": "half3[]"}


class _UnbakeableError(Exception):
    """Baking would change what is seen."""


def bake_root_motion(take: Sdf.Layer, stage: Usd.Stage) -> None:
    """In a take of `stage`, hold each SkelRoot and skeleton still and give the skeleton an animation that travels."""
    codes = sorted(take.ListAllTimeSamples())
    with laid_over(stage, take):
        moving = [stage.GetPrimAtPath(spec.path) for spec in prim_specs(take) if _sampled_ops(spec)]
        for root in dict.fromkeys(found.GetPrim() for prim in moving if (found := UsdSkel.Root.Find(prim))):
            try:
                _bake(take, stage, root.GetPath(), codes)
            except _UnbakeableError as cause:
                warn(f"The root motion of {root.GetPath()} stays in its transforms: {cause}.")


def _sampled_ops(spec: Sdf.PrimSpec | None) -> list[Sdf.AttributeSpec]:
    attributes = spec.attributes if spec else ()
    return [each for each in attributes if each.name.startswith("xformOp:") and each.HasInfo("timeSamples")]


def _bake(take: Sdf.Layer, stage: Usd.Stage, root: Sdf.Path, codes: Sequence[float]) -> None:
    prims = list(present_prims(stage.GetPrimAtPath(root)))
    skeletons = [prim.GetPath() for prim in prims if prim.IsA(UsdSkel.Skeleton)]
    chain = dict.fromkeys(each for path in skeletons for each in path.GetPrefixes() if each.HasPrefix(root))
    ops = [op for path in chain for op in _sampled_ops(take.GetPrimAtPath(path))]
    if not ops:
        return
    _refuse_riders(stage, root, {op.path.GetPrimPath() for op in ops})
    times = [code * rate_of(stage) / take.timeCodesPerSecond for code in codes]
    travelling = [_to_world(stage, path, times) for path in skeletons]
    still, baked = Sdf.Layer.CreateAnonymous(), Sdf.Layer.CreateAnonymous()
    for op in ops:
        owner = Sdf.CreatePrimInLayer(still, op.path.GetPrimPath())
        Sdf.AttributeSpec(owner, op.name, op.typeName).default = op.default
    with laid_over(stage, still):
        for path, moved in zip(skeletons, travelling, strict=True):
            travel = moved @ np.linalg.pinv(_to_world(stage, path, times))
            _write_animation(baked, stage.GetPrimAtPath(path), travel, dict(zip(codes, times, strict=True)))
    animations = {path: baked.GetPrimAtPath(path).nameChildren[0].path for path in skeletons}
    for op in ops:
        op.ClearInfo("timeSamples")
    for path, animation in animations.items():
        bind(take, stage.GetPrimAtPath(path), str(animation))
        Sdf.CopySpec(baked, animation, take, animation)


def _refuse_riders(stage: Usd.Stage, root: Sdf.Path, held: set[Sdf.Path]) -> None:
    """A prop, light or camera that is carried along without being skinned would be left behind."""
    cache, skel_root = UsdSkel.Cache(), UsdSkel.Root(stage.GetPrimAtPath(root))
    everything = Usd.TraverseInstanceProxies()
    cache.Populate(skel_root, everything)
    bindings = cache.ComputeSkelBindings(skel_root, everything)
    skinned = {query.GetPrim().GetPath() for binding in bindings for query in binding.GetSkinningTargets()}
    for prim in present_prims(skel_root.GetPrim()):
        seen = prim.IsA(UsdGeom.Xformable) and prim.GetTypeName() not in ("Xform", "SkelRoot", "Skeleton")
        if seen and prim.GetPath() not in skinned and held.intersection(prim.GetPath().GetPrefixes()):
            raise _UnbakeableError(f"{prim.GetPath()} moves with it and is not skinned")


def _to_world(stage: Usd.Stage, path: Sdf.Path, times: Sequence[float]) -> np.ndarray:
    xformable = UsdGeom.Xformable(stage.GetPrimAtPath(path))
    return np.array([xformable.ComputeLocalToWorldTransform(time) for time in times])


def _write_animation(layer: Sdf.Layer, skeleton: Usd.Prim, travel: np.ndarray, times: dict[float, float]) -> None:
    """A new animation, since the bound one may be shared or lack the root joints. `times` maps codes to the stage's."""
    cache = UsdSkel.Cache()
    query = cache.GetSkelQuery(UsdSkel.Skeleton(skeleton))
    if not query or not query.ComputeJointLocalTransforms(next(iter(times.values()))):
        raise _UnbakeableError(f"{skeleton.GetPath()} has no valid joints and rest transforms")
    roots, source = np.array(query.GetTopology().GetParentIndices()) < 0, query.GetAnimQuery()
    shapes = source.GetBlendShapeOrder() if source else []
    (name,) = unique_identifiers(["RootMotion"], skeleton.GetAllChildrenNames())
    owner = Sdf.PrimSpec(Sdf.CreatePrimInLayer(layer, skeleton.GetPath()), name, Sdf.SpecifierDef, "SkelAnimation")
    for key, names in {"joints": query.GetJointOrder(), "blendShapes": shapes}.items():
        if names:
            Sdf.AttributeSpec(owner, key, Sdf.ValueTypeNames.TokenArray, Sdf.VariabilityUniform).default = names
    sampled = _PARTS | ({"blendShapeWeights": "float[]"} if shapes else {})
    paths = [Sdf.AttributeSpec(owner, key, Sdf.ValueTypeNames.Find(kind)).path for key, kind in sampled.items()]
    for (code, time), moved in zip(times.items(), travel, strict=True):
        joints = np.array(query.ComputeJointLocalTransforms(time))
        joints[roots] = joints[roots] @ moved
        values = [*_decomposed(joints), *([source.ComputeBlendShapeWeights(time)] if shapes else [])]
        for path, value in zip(paths, values, strict=True):
            layer.SetTimeSample(path, code, value)


def _decomposed(joints: np.ndarray) -> tuple[Vt.Vec3fArray, Vt.QuatfArray, Vt.Vec3hArray]:
    if (np.abs(np.linalg.det(joints)) > 1e-12).all():
        parts = UsdSkel.DecomposeTransforms(Vt.Matrix4dArray.FromNumpy(joints))
        if np.allclose(np.array(UsdSkel.MakeTransforms(*parts)), joints, rtol=_TOLERANCE, atol=_TOLERANCE):
            return parts
    raise _UnbakeableError("it scales or shears in a way that a joint cannot hold")
