"""Going through the specs of a layer, and authoring ones that take effect on a stage."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import Any

from pxr import Sdf, Usd

VALUE_KEYS = frozenset({"default", "timeSamples", "spline"})
"""The fields that hold an attribute's value."""


def listed(view: Any) -> list[Any]:
    """A prim's children or properties. Running a view to its end throws a C++ exception, which is slow."""
    return list(islice(view, len(view)))


def prim_specs(layer: Sdf.Layer) -> Iterator[Sdf.PrimSpec]:
    """Every prim of a flattened layer, those of its instance prototypes too, parents first."""
    pending = list(layer.rootPrims)[::-1]
    while pending:
        prim = pending.pop()
        yield prim
        pending.extend(listed(prim.nameChildren)[::-1])


def attribute_specs(layer: Sdf.Layer) -> Iterator[Sdf.AttributeSpec]:
    """Every attribute of those prims."""
    return (attribute for prim in prim_specs(layer) for attribute in listed(prim.attributes))


def schemas_of(prim: Sdf.PrimSpec) -> list[str]:
    """A prim's applied schemas, as text: usd-core's own calls refuse those that it does not know, such as PhysX's."""
    return list(prim.GetInfo("apiSchemas").ApplyOperations([])) if prim.HasInfo("apiSchemas") else []


def set_schemas(prim: Sdf.PrimSpec, names: Sequence[str]) -> None:
    """Give a prim just these schemas, whatever weaker layers say."""
    prim.SetInfo("apiSchemas", Sdf.TokenListOp.CreateExplicit(names))


def enclosing_instances(prim: Usd.Prim) -> list[str]:
    """The instances above a prim. USD ignores every opinion about it until they stop being instances."""
    paths = []
    while prim.IsInstanceProxy():
        prim = prim.GetParent()
        if prim.IsInstance():
            paths.append(str(prim.GetPath()))
    return paths


def over(layer: Sdf.Layer, prim: Usd.Prim) -> Sdf.PrimSpec:
    """A spec for a prim whose opinions will count, even if it lies inside an instance."""
    for instance in enclosing_instances(prim):
        Sdf.CreatePrimInLayer(layer, instance).instanceable = False
    return Sdf.CreatePrimInLayer(layer, prim.GetPath())


@contextmanager
def laid_over(stage: Usd.Stage, layer: Sdf.Layer) -> Iterator[None]:
    """For the length of the block, `layer` is stronger than all of the stage's files."""
    if layer.empty:  # Adding a layer recomposes the stage.
        yield
        return
    above = stage.GetSessionLayer().subLayerPaths
    above.insert(0, layer.identifier)
    try:
        yield
    finally:
        above.remove(layer.identifier)
