"""Switching physics off, so that a simulator that opens a recording plays it and does not simulate it again."""

from pxr import Sdf, Tf, Usd, UsdPhysics

from simtake.usd.stages import prim_specs

REMOVED_SCHEMAS = frozenset(
    {
        "PhysicsArticulationRootAPI",
        "PhysicsRigidBodyAPI",
        "PhysxArticulationAPI",
        "PhysxRigidBodyAPI",
        "NewtonArticulationRootAPI",  # It includes the standard one, which would come back wherever Newton is known.
    }
)
_JOINT_ENABLED = "physics:jointEnabled"


def strip_physics(layer: Sdf.Layer) -> None:
    """Remove the articulation roots and rigid bodies of a flattened layer, and disable its joints.

    Colliders, masses, drives and joint states stay: they move nothing, and they say what the scene was.
    """
    with Sdf.ChangeBlock():
        for prim in prim_specs(layer):
            if prim.HasInfo("apiSchemas"):
                _remove_schemas(prim)
            if _is_joint(prim):
                _disable(prim)


def _remove_schemas(prim: Sdf.PrimSpec) -> None:
    # The names are edited as text, since usd-core's own calls refuse the PhysX schemas, which it does not know.
    names = prim.GetInfo("apiSchemas").ApplyOperations([])
    kept = [name for name in names if name not in REMOVED_SCHEMAS]
    if len(kept) < len(names):
        prim.SetInfo("apiSchemas", Sdf.TokenListOp.CreateExplicit(kept))


def _is_joint(prim: Sdf.PrimSpec) -> bool:
    name = prim.typeName
    if "Joint" not in name:
        return False
    known = Usd.SchemaRegistry.GetTypeFromSchemaTypeName(name)
    if known != Tf.Type.Unknown:
        return bool(known.IsA(UsdPhysics.Joint))
    return "Physics" in name or "Physx" in name or any(f"physics:body{end}" in prim.properties for end in "01")


def _disable(joint: Sdf.PrimSpec) -> None:
    if _JOINT_ENABLED in joint.properties:
        joint.RemoveProperty(joint.properties[_JOINT_ENABLED])  # Its samples would be stronger than a default.
    Sdf.AttributeSpec(joint, _JOINT_ENABLED, Sdf.ValueTypeNames.Bool).default = False
