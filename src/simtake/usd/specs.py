"""Traversing a layer's specs, and authoring prims directly in a layer, which is faster than through a stage."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from pxr import Gf, Sdf, Usd, Vt

VALUE_KEYS = frozenset({"default", "timeSamples", "spline"})
"""The fields that hold an attribute's value."""

Types = Sdf.ValueTypeNames
_POSE_OPS = Vt.TokenArray(["xformOp:translate", "xformOp:orient"])
_SCALED_POSE_OPS = Vt.TokenArray([*_POSE_OPS, "xformOp:scale"])


def listed(view: Any) -> list[Any]:
    """A view of children or properties as a list. Iterating to a view's end throws a C++ exception, which is slow."""
    return list(islice(view, len(view)))


def prim_specs(layer: Sdf.Layer) -> Iterator[Sdf.PrimSpec]:
    """Every prim of a flattened layer, those of its instance prototypes too, parents first."""
    pending = list(layer.rootPrims)[::-1]
    while pending:
        prim = pending.pop()
        yield prim
        pending.extend(listed(prim.nameChildren)[::-1])


def attribute_specs(layer: Sdf.Layer) -> Iterator[Sdf.AttributeSpec]:
    """Every attribute of a flattened layer."""
    return (attribute for prim in prim_specs(layer) for attribute in listed(prim.attributes))


def schemas_of(prim: Sdf.PrimSpec) -> list[str]:
    """A prim's applied schemas, as text: usd-core's own calls refuse those that it does not know, such as PhysX's."""
    return list(prim.GetInfo("apiSchemas").ApplyOperations([])) if prim.HasInfo("apiSchemas") else []


def set_schemas(prim: Sdf.PrimSpec, names: Sequence[str]) -> None:
    """Give a prim just these schemas, whatever weaker layers say."""
    prim.SetInfo("apiSchemas", Sdf.TokenListOp.CreateExplicit(names))


def enclosing_instances(prim: Usd.Prim) -> list[str]:
    """The paths of the instances above a prim. USD ignores opinions about the prim until they are de-instanced."""
    paths = []
    while prim.IsInstanceProxy():
        prim = prim.GetParent()
        if prim.IsInstance():
            paths.append(str(prim.GetPath()))
    return paths


def traverse_with_clips(stage: Usd.Stage, predicate: Any) -> Iterator[tuple[Usd.Prim, bool]]:
    """Each prim, inside instances too, and whether value clips apply to it.

    A clip can animate an attribute of the prim's schema that no layer of the stage mentions.
    """
    clipped = None
    for prim in stage.Traverse(Usd.TraverseInstanceProxies(predicate)):
        if clipped is None or not prim.GetPath().HasPrefix(clipped):
            clipped = prim.GetPath() if prim.HasAuthoredMetadata("clips") else None
        yield prim, clipped is not None


def over(layer: Sdf.Layer, prim: Usd.Prim) -> Sdf.PrimSpec:
    """A spec for a prim whose opinions will count, even if it lies inside an instance."""
    for instance in enclosing_instances(prim):
        Sdf.CreatePrimInLayer(layer, instance).instanceable = False
    return Sdf.CreatePrimInLayer(layer, prim.GetPath())


@contextmanager
def laid_over(stage: Usd.Stage, layer: Sdf.Layer) -> Iterator[None]:
    """Within the block, make `layer` stronger than all of the stage's own layers."""
    if layer.empty:  # Adding a layer recomposes the stage.
        yield
        return
    above = stage.GetSessionLayer().subLayerPaths
    above.insert(0, layer.identifier)
    try:
        yield
    finally:
        above.remove(layer.identifier)


class Place(NamedTuple):
    """A new prim's path, and its display name (`label`), which is empty if the model gives no name."""

    path: str
    label: str = ""


def define(layer: Sdf.Layer, place: Place, type_name: str, schemas: Sequence[str] = ()) -> Sdf.PrimSpec:
    """Define a prim under a parent that exists."""
    parent, _, name = place.path.rpartition("/")
    prim = Sdf.PrimSpec(layer.GetPrimAtPath(parent or "/"), name, Sdf.SpecifierDef, type_name)
    if place.label and place.label != name:
        prim.SetInfo("displayName", place.label)
    if schemas:
        prim.SetInfo("apiSchemas", Sdf.TokenListOp.Create(prependedItems=list(schemas)))
    return prim


def attribute(prim: Sdf.PrimSpec, name: str, kind: Sdf.ValueTypeName, value: Any = None) -> Sdf.AttributeSpec:
    """Author an attribute; without a value, only declare it."""
    spec = Sdf.AttributeSpec(prim, name, kind)
    if value is not None:
        spec.default = value
    return spec


def uniform(prim: Sdf.PrimSpec, name: str, kind: Sdf.ValueTypeName, value: Any) -> None:
    """Author an attribute that its schema does not allow to vary over time."""
    Sdf.AttributeSpec(prim, name, kind, Sdf.VariabilityUniform).default = value


def relate(prim: Sdf.PrimSpec, name: str, target: str) -> None:
    """Author a relationship with one target."""
    Sdf.RelationshipSpec(prim, name, custom=False).targetPathList.explicitItems = [target]


def pose(prim: Sdf.PrimSpec, position: np.ndarray, wxyz: np.ndarray, scale: Sequence[float] | None = None) -> None:
    """Place a prim in its parent's frame."""
    attribute(prim, "xformOp:translate", Types.Double3, Gf.Vec3d(*position.tolist()))
    attribute(prim, "xformOp:orient", Types.Quatd, Gf.Quatd(*wxyz.tolist()))
    if scale is not None:
        attribute(prim, "xformOp:scale", Types.Double3, Gf.Vec3d(*scale))
    uniform(prim, "xformOpOrder", Types.TokenArray, _POSE_OPS if scale is None else _SCALED_POSE_OPS)


def hide(prim: Sdf.PrimSpec) -> None:
    """Hide a shape, even from viewers that honour only one of visibility and purpose."""
    attribute(prim, "visibility", Types.Token, "invisible")
    uniform(prim, "purpose", Types.Token, "guide")


def vectors(array: np.ndarray) -> Any:
    """An (N, 2) or (N, 3) array as USD's array of single-precision vectors."""
    kind = Vt.Vec2fArray if array.shape[-1] == 2 else Vt.Vec3fArray
    return kind.FromNumpy(np.ascontiguousarray(array, np.float32))


def integers(array: np.ndarray) -> Vt.IntArray:
    """An array of any shape as a flat USD array."""
    return Vt.IntArray.FromNumpy(np.ascontiguousarray(array, np.int32).ravel())
