"""Making recorded UsdSkel animation play: its source is followed and bound, and animation graphs let go."""

from collections.abc import Collection, Iterable

from pxr import Sdf, Usd, UsdSkel

from simtake.usd.edits.scope import Scope, present_prims
from simtake.usd.specs import over, prim_specs, schemas_of, set_schemas

_GRAPH, _GRAPH_SCHEMA = "animationGraph", "AnimationGraphAPI"
_SOURCE, _BINDING_SCHEMA = "skel:animationSource", "SkelBindingAPI"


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

    An animation graph writes to an animation that nothing is bound to. That one goes to the skeleton that it lies in
    or beside, if one of the prims `graphs` drove that skeleton or nothing did.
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
            bind(layer, skeleton, source)


def bind(layer: Sdf.Layer, skeleton: Usd.Prim, animation: str) -> None:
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
