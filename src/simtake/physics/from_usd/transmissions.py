"""The sites, tendons and actuators of stages that were made from MJCF."""

import mujoco
from pxr import Usd

from simtake.physics.from_usd.mjc import copy_attributes
from simtake.physics.from_usd.source import Source, placed, schemas, short_names
from simtake.physics.from_usd.tree import Tree

_Transmission = mujoco.mjtTrn


def add_transmissions(source: Source, spec: mujoco.MjSpec, tree: Tree) -> None:
    """Add each `MjcSiteAPI`, `MjcTendon` and `MjcActuator`."""
    joints = {axis.prim: axis.name for axis in tree.axes} | {ball.prim: ball.name for ball in tree.balls}
    sites = short_names(prim for prim in source.prims if "MjcSiteAPI" in schemas(prim))
    for prim, name in sites.items():
        body = source.owner(prim)
        site = tree.bodies[body].add_site(name=name, **placed(source.frame(prim), source.frame(body)))
        copy_attributes(source, prim, site)
    tendons = {
        prim: name
        for prim, name in _of_type(source, "MjcTendon").items()
        if _tendon(source, spec, prim, name, joints, sites)
    }
    kinds = {
        _Transmission.mjTRN_JOINT: joints,
        _Transmission.mjTRN_TENDON: tendons,
        _Transmission.mjTRN_SITE: sites,
        _Transmission.mjTRN_BODY: tree.names,
    }
    driven = {actuator.name for actuator in spec.actuators}
    for prim, name in _of_type(source, "MjcActuator").items():
        targets = source.targets(prim, "mjc:target")
        found = [(kind, names[target]) for target in targets for kind, names in kinds.items() if target in names]
        if not found or source.targets(prim, "mjc:sliderSite"):
            source.lose("these actuators act on nothing that the model has, or by a crank, and are left out", prim)
            continue
        name = str(prim.GetPath()) if name in driven else name
        actuator = spec.add_actuator(name=name, trntype=found[0][0], target=found[0][1])
        actuator.refsite = next((sites.get(site, "") for site in source.targets(prim, "mjc:refSite")), "")
        copy_attributes(source, prim, actuator)


def _of_type(source: Source, kind: str) -> dict[Usd.Prim, str]:
    return short_names(prim for prim in source.prims if prim.GetTypeName() == kind)


def _tendon(
    source: Source,
    spec: mujoco.MjSpec,
    prim: Usd.Prim,
    name: str,
    joints: dict[Usd.Prim, str],
    sites: dict[Usd.Prim, str],
) -> bool:
    """Add a tendon over joints, or one through sites. False for any other."""
    path, is_fixed = source.targets(prim, "mjc:path"), source.get(prim, "mjc:type") == "fixed"
    indices = list(source.get(prim, "mjc:path:indices", [])) or range(len(path))
    factors = list(source.get(prim, "mjc:path:coef", [])) or [1.0] * len(indices)
    if len(factors) != len(indices) or not all(0 <= index < len(path) for index in indices):
        raise source.error(prim, "has mjc:path:indices or mjc:path:coef that do not fit its mjc:path")
    has_pulleys = any(source.get(prim, "mjc:path:segments", []))
    if not path or has_pulleys or not all(step in (joints if is_fixed else sites) for step in path):
        source.lose("only tendons over joints or straight through sites are read, so these are left out", prim)
        return False
    tendon = spec.add_tendon(name=name)
    for index, factor in zip(indices, factors, strict=True):
        if is_fixed:
            tendon.wrap_joint(joints[path[index]], factor)
        else:
            tendon.wrap_site(sites[path[index]])
    copy_attributes(source, prim, tendon, skip=("type", "path"))
    return True
