"""The `mjc:` attributes of stages that were made from MJCF. They hold MuJoCo's own settings, in its own units."""

from typing import Any

import mujoco
from pxr import Usd

from simtake.physics.compat import set_numbers
from simtake.physics.from_usd.stage_source import PhysicsStage

_ENUMS = {
    "integrator": "mjtIntegrator.mjINT_",
    "cone": "mjtCone.mjCONE_",
    "jacobian": "mjtJacobian.mjJAC_",
    "solver": "mjtSolver.mjSOL_",
    "dyntype": "mjtDyn.mjDYN_",
    "gaintype": "mjtGain.mjGAIN_",
    "biastype": "mjtBias.mjBIAS_",
}
_LIMITED = "mjtLimited.mjLIMITED_"
_RENAMED = {
    "actuatorfrcrange": "actfrcrange",
    "actuatorfrclimited": "actfrclimited",
    "actuatorgravcomp": "actgravcomp",
    **{f"sol{a}{b}": f"sol{a}_{b}" for a in ("ref", "imp") for b in ("limit", "friction")},
}
UNUSED = "these MuJoCo settings are not used"


def copy_attributes(
    source: PhysicsStage, prim: Usd.Prim, element: Any, namespace: str = "mjc", skip: tuple[str, ...] = ()
) -> None:
    """Give an element the prim's attributes of the same names. `skip` are those that are dealt with elsewhere."""
    for attribute in prim.GetAuthoredPropertiesInNamespace(namespace):
        name = attribute.GetName()
        field, _, end = name.removeprefix(f"{namespace}:").lower().partition(":")
        if isinstance(attribute, Usd.Relationship) or field.rstrip("01234") in skip:
            continue
        field, value = _RENAMED.get(field, field), source.get(prim, name)
        try:
            if isinstance(value, str):
                kind, _, prefix = _ENUMS.get(field, _LIMITED).partition(".")
                value = getattr(getattr(mujoco, kind), prefix + value.upper())
            if end:
                getattr(element, field)[("min", "max").index(end)] = value
            elif value is not None:
                set_numbers(element, field, value)
        except (AttributeError, TypeError, ValueError):
            source.lose(UNUSED, prim, f".{name}")


def copy_flags(source: PhysicsStage, scene: Usd.Prim, option: mujoco.MjOption) -> None:
    """Switch on and off what `mjc:flag:...` says."""
    for attribute in scene.GetAuthoredPropertiesInNamespace("mjc:flag"):
        name, is_on = attribute.GetBaseName().upper(), source.get(scene, attribute.GetName())
        if bit := int(getattr(mujoco.mjtDisableBit, f"mjDSBL_{name}", 0)):
            option.disableflags = option.disableflags & ~bit if is_on else option.disableflags | bit
        elif bit := int(getattr(mujoco.mjtEnableBit, f"mjENBL_{name}", 0)):
            option.enableflags = option.enableflags | bit if is_on else option.enableflags & ~bit
        else:
            source.lose(UNUSED, scene, f".{attribute.GetName()}")
