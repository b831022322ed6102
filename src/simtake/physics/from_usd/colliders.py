"""Finding the colliders of a stage, with their shapes and physics materials."""

from dataclasses import dataclass, field

import numpy as np
from pxr import Usd, UsdGeom, UsdPhysics, UsdShade

from simtake.core.poses import IDENTITY_WXYZ, matrices
from simtake.physics.from_usd.concave import approximate
from simtake.physics.from_usd.shapes import TYPES, read_shape
from simtake.physics.from_usd.solids import Shape
from simtake.physics.from_usd.source import Source, is_animated

_PLATE = 0.05


@dataclass(eq=False)
class Collider:
    """A prim with `PhysicsCollisionAPI`. One that is no shape itself, as Isaac's importers write, has those below it.

    Attributes:
        body: None for the world.
        shapes: In the body's frame.
    """

    prim: Usd.Prim
    body: Usd.Prim | None
    material: Usd.Prim | None
    enabled: bool
    shapes: list[Shape] = field(default_factory=list)


def read_colliders(source: Source) -> list[Collider]:
    """Every collider that has a shape."""
    colliders: dict[Usd.Prim, Collider] = {}
    groups: dict[Usd.Prim, Collider | None] = {}
    for prim in source.prims:
        body, collider = source.owner(prim), groups.get(prim.GetParent())
        if prim.HasAPI(UsdPhysics.CollisionAPI):
            enabled = bool(source.get(prim, "physics:collisionEnabled"))
            collider = colliders[prim] = Collider(prim, body, _material(prim), enabled)
        if collider is None or collider.body != body:
            continue
        if not prim.IsA(UsdGeom.Gprim):
            groups[prim] = collider
        elif prim.GetTypeName() in TYPES and (shape := read_shape(source, prim)):
            collider.shapes += _solids(source, collider, prim, shape)
    for prim, collider in colliders.items():
        if not collider.shapes and not any(
            other.GetPath().HasPrefix(prim.GetPath()) for other in colliders.keys() - {prim}
        ):
            source.lose("these colliders are empty, or of a type that has no solid shape, and are left out", prim)
        elif collider.enabled and collider.body is None and is_animated(prim):
            source.lose("these animated colliders stay where they start; make each a kinematic body to move it", prim)
    return [collider for collider in colliders.values() if collider.shapes]


def _material(prim: Usd.Prim) -> Usd.Prim | None:
    material, _ = UsdShade.MaterialBindingAPI(prim).ComputeBoundMaterial("physics")
    return material.GetPrim() if material and material.GetPrim().HasAPI(UsdPhysics.MaterialAPI) else None


def _solids(source: Source, collider: Collider, prim: Usd.Prim, shape: Shape) -> list[Shape]:
    if prim.IsA(UsdGeom.Mesh):
        return approximate(source, collider.prim, shape)
    if shape.kind == "plane" and collider.body and source.get(collider.body, "physics:rigidBodyEnabled"):
        source.lose("a plane that can move collides as a plate of its drawn size", prim)
        frame = matrices(np.array([0, 0, -_PLATE]), IDENTITY_WXYZ) @ shape.frame
        return [Shape("box", frame, (*np.maximum(shape.size[:2], _PLATE), _PLATE))]
    return [shape]
