"""Finding the part of an asset that an object reference names."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

import mujoco

from simtake.core.errors import InputError, listing, suggestion
from simtake.core.pose import Pose
from simtake.layouts.building.measuring import measured, recentred
from simtake.layouts.environment import Asset
from simtake.layouts.specs.types import ReferenceSpec

_IN_ENVIRONMENT = re.compile(r"^(\{ENV_REGEX_NS\}|/World/envs/env_[^/]*)/[^/]*")


def reference_of(
    reference: ReferenceSpec, parent: Asset, prims: Mapping[str, str], model: mujoco.MjModel, data: mujoco.MjData
) -> Asset:
    """The part as an asset. It has the parent's axes, and its origin is in the middle of its bounds."""
    paths = {geom: _path(model, geom, parent.key, prims) for geom in parent.geoms}
    geoms = _matching(reference, paths)
    part = Asset(reference.key, parent.body, "reference", parent.motion, parent.bounds, parent=parent.key, geoms=geoms)
    part = measured(part, model, data)
    middle = part.bounds.mean(axis=0)
    return replace(recentred(part, middle), pose=Pose(middle))


def _path(model: mujoco.MjModel, geom: int, key: str, prims: Mapping[str, str]) -> list[str]:
    """A geom's prim path, or else the names of the bodies above it and its own."""
    name, body = model.geom(geom).name.removeprefix(f"{key}/"), model.geom_bodyid[geom]
    path = name.partition(":part_")[0]
    while model.body_parentid[body]:
        path, body = model.body(body).name.removeprefix(f"{key}/") + "/" + path, model.body_parentid[body]
    return prims.get(name, path).strip("/").split("/")


def _matching(reference: ReferenceSpec, paths: Mapping[int, list[str]]) -> tuple[int, ...]:
    """The geoms at or below the one place whose path ends as the reference's does."""
    wanted = [step for step in _IN_ENVIRONMENT.sub("", reference.prim_path.strip()).split("/") if step]
    if not wanted:
        return tuple(paths)
    places = defaultdict(list)
    for geom, path in paths.items():
        ends = [end for end in range(len(wanted), len(path) + 1) if path[end - len(wanted) : end] == wanted]
        if ends:
            places["/".join(path[: ends[0]])].append(geom)
    start = f"{reference.where or reference.key}: {reference.parent!r} has"
    if not places:
        known = list(dict.fromkeys(step for path in paths.values() for step in path))
        raise InputError(f"{start} no solid part at {reference.prim_path!r}. {suggestion(wanted[-1], known)}")
    nearest = [place for place in places if place.count("/") <= len(wanted)] or list(places)
    if len(nearest) > 1:
        raise InputError(f"{start} several parts at {reference.prim_path!r}. Name one of: {listing(nearest)}.")
    return tuple(places[nearest[0]])
