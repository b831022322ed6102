"""What a stage may ask for that has no counterpart in the model."""

import re
from collections.abc import Callable
from typing import Any

from pxr import Usd, UsdGeom, UsdPhysics

from simtake.physics.from_usd.mjc import UNUSED
from simtake.physics.from_usd.source import UNLIMITED, Source, schemas

_FOREIGN = re.compile(
    r"Deformable|Particle|Vehicle|CharacterController|PhysxTendon|PhysxForce|PhysxTrigger|SurfaceVelocity|Attachment"
    r"|^Physx.*Joint$|JointInstancer|MjcKeyframe|NewtonActuator"
)
_SETTINGS: dict[str, tuple[str, Callable[[Any], bool]]] = {
    "these joints never break": (r"physics:break(Force|Torque)", lambda value: value < UNLIMITED),
    "the speed of these joints is not limited": (
        r"physxJoint(Axis:\w+)?:maxJointVelocity|newton:velocityLimit",
        lambda value: value < 1e6,
    ),
    "the soft or bouncing limits of these joints are hard": (r"physxLimit:\w+:(stiffness|restitution)", bool),
    "these bodies start awake": (r"physics:startsAsleep", bool),
    "the axes that these bodies lock are free": (r"physxRigidBody:locked(Pos|Rot)Axis", bool),
    # PhysX's own default for turning is 0.05, which its tools write out.
    "the motion of these bodies is not damped": (
        r"physxRigidBody:(linear|angular)Damping",
        lambda value: value > 0.051,
    ),
    "these materials combine as MuJoCo's do, to the greater friction and the lesser bounce": (
        r"physxMaterial:(friction|restitution)CombineMode",
        lambda value: value in ("min", "multiply"),
    ),
    UNUSED: (r"mjc:(ref|shellinertia|compiler:(settotalmass|boundmass|boundinertia))", lambda value: value > 0),
}
_ANY_SETTING = re.compile("|".join(pattern for pattern, _ in _SETTINGS.values()))


def note_omissions(source: Source) -> None:
    """Name each of them to the source."""
    for prim in source.prims:
        for kind in filter(_FOREIGN.search, [prim.GetTypeName(), *schemas(prim)]):
            source.lose("these are not simulated", prim, f" ({kind})")
        if prim.IsA(UsdGeom.PointInstancer) and any(map(_has_physics, Usd.PrimRange(prim))):
            source.lose("the bodies and colliders of these point instancers are not simulated", prim)
        for name in filter(_ANY_SETTING.fullmatch, prim.GetAuthoredPropertyNames()):
            for what, (pattern, matters) in _SETTINGS.items():
                if re.fullmatch(pattern, name) and (value := source.get(prim, name)) is not None and matters(value):
                    source.lose(what, prim, f".{name}" * (what == UNUSED))


def _has_physics(prim: Usd.Prim) -> bool:
    return prim.HasAPI(UsdPhysics.RigidBodyAPI) or prim.HasAPI(UsdPhysics.CollisionAPI)
