"""Short ways to author prims straight into a layer, which is many times faster than going through a stage."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from pxr import Gf, Sdf, Vt

Types = Sdf.ValueTypeNames

_POSE_OPS = Vt.TokenArray(["xformOp:translate", "xformOp:orient"])
_SCALED_POSE_OPS = Vt.TokenArray([*_POSE_OPS, "xformOp:scale"])


class Place(NamedTuple):
    """Where a prim goes, and what the model calls it: empty if it has no name there."""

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
    """Keep a shape out of the picture, also in viewers that heed only one of visibility and purpose."""
    attribute(prim, "visibility", Types.Token, "invisible")
    uniform(prim, "purpose", Types.Token, "guide")


def vectors(array: np.ndarray) -> Any:
    """An (N, 2) or (N, 3) array as USD's array of single-precision vectors."""
    kind = Vt.Vec2fArray if array.shape[-1] == 2 else Vt.Vec3fArray
    return kind.FromNumpy(np.ascontiguousarray(array, np.float32))


def integers(array: np.ndarray) -> Vt.IntArray:
    """An array of any shape as a flat USD array."""
    return Vt.IntArray.FromNumpy(np.ascontiguousarray(array, np.int32).ravel())
