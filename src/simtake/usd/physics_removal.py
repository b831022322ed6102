"""Disabling a stage's physics, so that a simulator plays a recording back instead of simulating it again."""

from pxr import Sdf, Tf, Usd, UsdPhysics

from simtake.usd.specs import prim_specs, schemas_of, set_schemas

REMOVED_SCHEMAS = frozenset(
    {
        "PhysicsArticulationRootAPI",
        "PhysicsRigidBodyAPI",
        "PhysxArticulationAPI",
        "PhysxRigidBodyAPI",
        "NewtonArticulationRootAPI",  # It includes the standard one, which would come back wherever Newton is known.
    }
)
JOINT_ENABLED = "physics:jointEnabled"


def strip_physics(layer: Sdf.Layer) -> None:
    """Remove the articulation roots and rigid bodies of a flattened layer, and disable its joints.

    Colliders, masses, drives and joint states stay: they move nothing, and they say what the scene was.
    """
    with Sdf.ChangeBlock():
        for prim in prim_specs(layer):
            if not REMOVED_SCHEMAS.isdisjoint(schemas := schemas_of(prim)):
                set_schemas(prim, [name for name in schemas if name not in REMOVED_SCHEMAS])
            if _is_joint(prim):
                _disable(prim)


def _is_joint(prim: Sdf.PrimSpec) -> bool:
    name = prim.typeName
    if "Joint" not in name:
        return False
    known = Usd.SchemaRegistry.GetTypeFromSchemaTypeName(name)
    if known != Tf.Type.Unknown:
        return bool(known.IsA(UsdPhysics.Joint))
    return "Physics" in name or "Physx" in name or any(f"physics:body{end}" in prim.properties for end in "01")


def _disable(joint: Sdf.PrimSpec) -> None:
    if JOINT_ENABLED in joint.properties:
        joint.RemoveProperty(joint.properties[JOINT_ENABLED])  # Its samples would be stronger than a default.
    Sdf.AttributeSpec(joint, JOINT_ENABLED, Sdf.ValueTypeNames.Bool).default = False
