"""Making recorded UsdSkel animation play: binding its source, removing animation graphs, and baking root motion."""

from collections.abc import Collection, Iterable, Sequence

import numpy as np
from pxr import Sdf, Usd, UsdGeom, UsdSkel, Vt

from simtake.core.diagnostics import warn
from simtake.usd.names import unique_identifiers
from simtake.usd.specs import laid_over, over, prim_specs, schemas_of, set_schemas
from simtake.usd.stage_edits.scope import Scope, present_prims
from simtake.usd.stages import rate_of

_GRAPH, _GRAPH_SCHEMA = "animationGraph", "AnimationGraphAPI"
_SOURCE, _BINDING_SCHEMA = "skel:animationSource", "SkelBindingAPI"

_TOLERANCE = 1e-4
_PARTS = {"translations": "float3[]", "rotations": "quatf[]", "scales": "half3[]"}


def disconnect_graphs(layer: Sdf.Layer) -> list[str]:
    """Take Omniverse's animation graphs, which outrank samples, off a flattened layer. Returns the prims they drove."""
    driven = [prim for prim in prim_specs(layer) if _GRAPH in prim.relationships or _GRAPH_SCHEMA in schemas_of(prim)]
    for prim in driven:
        if _GRAPH in prim.relationships:
            prim.RemoveProperty(prim.relationships[_GRAPH])
        set_schemas(prim, [name for name in schemas_of(prim) if name != _GRAPH_SCHEMA])
    return [str(prim.path) for prim in driven]


def animation_sources(prims: Iterable[Usd.Prim]) -> list[str]:
    """The animations that drive the skeletons among some prims. They often lie elsewhere in the stage."""
    sources = (_source(prim) for prim in prims if prim.GetTypeName() == "Skeleton")
    return list(dict.fromkeys(filter(None, sources)))


def bind_recorded(layer: Sdf.Layer, stage: Usd.Stage, recorded: Collection[str], graphs: Collection[str]) -> None:
    """Bind, in `layer`, each skeleton to its animation if that is one of the prims `recorded`.

    An animation graph writes to an unbound animation. Such an animation is bound to the skeleton that it lies in or
    beside, if that skeleton had no source or was driven by one of the prims `graphs`.
    """
    animations = [prim for prim in map(stage.GetPrimAtPath, recorded) if prim.IsA(UsdSkel.Animation)]
    if not animations:
        return
    sources = {prim: _source(prim) for prim in present_prims(stage.GetPseudoRoot()) if prim.IsA(UsdSkel.Skeleton)}
    loose = [prim for prim in animations if str(prim.GetPath()) not in sources.values()]
    driven = Scope((path, True) for path in graphs)
    for skeleton, source in sources.items():
        by_graph = str(skeleton.GetPath()) in driven
        if by_graph or not source:
            # Without a graph, an animation that had samples all along is a spare clip, and was not playing.
            playing = [prim for prim in loose if by_graph or not _has_samples(prim)]
            source = _nearest(skeleton, playing) or source
        if source in recorded:
            _bind(layer, skeleton, source)


def _bind(layer: Sdf.Layer, skeleton: Usd.Prim, animation: str) -> None:
    spec = over(layer, skeleton)
    if _BINDING_SCHEMA not in schemas_of(spec):
        spec.SetInfo("apiSchemas", Sdf.TokenListOp.Create(prependedItems=[*schemas_of(spec), _BINDING_SCHEMA]))
    relationship = spec.relationships.get(_SOURCE) or Sdf.RelationshipSpec(spec, _SOURCE, False)
    relationship.targetPathList.explicitItems = [animation]


def _source(prim: Usd.Prim) -> str:
    """The binding that a prim has or inherits. It is read directly, since older assets omit the schema."""
    while not prim.IsPseudoRoot():
        if (relationship := prim.GetRelationship(_SOURCE)) and relationship.HasAuthoredTargets():
            return next((str(path.GetPrimPath()) for path in relationship.GetForwardedTargets()), "")
        prim = prim.GetParent()
    return ""


def _has_samples(animation: Usd.Prim) -> bool:
    return any(attribute.ValueMightBeTimeVarying() for attribute in animation.GetAuthoredAttributes())


def _nearest(skeleton: Usd.Prim, animations: list[Usd.Prim]) -> str:
    """The animation below a skeleton, or else in its SkelRoot and naming some of its joints."""
    below = [prim for prim in animations if prim.GetPath().HasPrefix(skeleton.GetPath())]
    joints, root = set(skeleton.GetAttribute("joints").Get() or ()), UsdSkel.Root.Find(skeleton)
    beside = [
        prim
        for prim in animations
        if root
        and prim.GetPath().HasPrefix(root.GetPath())
        and not prim.GetParent().IsA(UsdSkel.Skeleton)
        and joints.intersection(prim.GetAttribute("joints").Get() or joints)
    ]
    return next((str(prim.GetPath()) for prim in below + beside), "")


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
    _refuse_unskinned(stage, root, {op.path.GetPrimPath() for op in ops})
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
        _bind(take, stage.GetPrimAtPath(path), str(animation))
        Sdf.CopySpec(baked, animation, take, animation)


def _refuse_unskinned(stage: Usd.Stage, root: Sdf.Path, held: set[Sdf.Path]) -> None:
    """Refuse a prop, light or camera that moves with the root without being skinned: it would be left behind."""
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
    """Write a new animation, as the bound one may be shared or lack root joints. `times` maps codes to the stage's."""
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
        values = [*_decompose(joints), *([source.ComputeBlendShapeWeights(time)] if shapes else [])]
        for path, value in zip(paths, values, strict=True):
            layer.SetTimeSample(path, code, value)


def _decompose(joints: np.ndarray) -> tuple[Vt.Vec3fArray, Vt.QuatfArray, Vt.Vec3hArray]:
    if (np.abs(np.linalg.det(joints)) > 1e-12).all():
        parts = UsdSkel.DecomposeTransforms(Vt.Matrix4dArray.FromNumpy(joints))
        if np.allclose(np.array(UsdSkel.MakeTransforms(*parts)), joints, rtol=_TOLERANCE, atol=_TOLERANCE):
            return parts
    raise _UnbakeableError("it scales or shears in a way that a joint cannot hold")
