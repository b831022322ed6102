"""A user's own model as an environment."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal

import mujoco
import numpy as np

from simtake.config.validation import validated
from simtake.core.errors import InputError, listing, suggestion
from simtake.geometry.pose import Pose
from simtake.layouts.building.contacts import ENVIRONMENT_STEP
from simtake.layouts.building.measurements import is_articulated, measure_asset
from simtake.layouts.environment import Asset, Environment, motion_of
from simtake.layouts.placement.params import PlacerParams
from simtake.layouts.placement.relations import Relation, parse_relation
from simtake.physics.geoms import colliders
from simtake.physics.loader import source_files, source_of
from simtake.physics.state import initial_data

_RELATION_KEYS = ("kind", "subject", "reference", "params")


def environment_of(
    model: mujoco.MjModel,
    *,
    relations: Iterable[Mapping[str, Any] | Relation] = (),
    placer_params: Mapping[str, Any] | PlacerParams | None = None,
    embodiment: str | None = None,
    names: Mapping[str, str] | None = None,
) -> Environment:
    """An environment whose assets are the world's child bodies and named geoms. The model is used as it is.

    Args:
        model: Its first keyframe, if it has one, is the starting state.
        relations: Each as in a spec: `{"kind": "on", "subject": "mug", "reference": "table", "params": {...}}`.
        placer_params: As in a spec.
        embodiment: The robot's root body; by default that of the only tree with actuators. Its key is `robot`.
        names: The body or geom that a key stands for, where it is not the one of that name.

    Raises:
        InputError: A name is not in the model, or a relation is not valid.
    """
    data = initial_data(model)
    bodies = {model.body(each).name: int(each) for each in np.flatnonzero(model.body_parentid == 0)[1:]}
    geoms = {model.geom(each).name: each for each in colliders(model, 0)}
    bodies.pop("", None)
    geoms = {name: geom for name, geom in geoms.items() if name and name not in bodies}
    robot = _robot(model, bodies, (names or {}).get(embodiment or "robot", embodiment))
    keys = _keys([*bodies, *geoms], names or {}, robot)
    assets = {keys[name]: _body_asset(keys[name], model, data, body, name == robot) for name, body in bodies.items()}
    assets |= {keys[name]: _geom_asset(keys[name], model, data, geom) for name, geom in geoms.items()}
    rules = tuple(_relation(each, f"relations[{index}]", list(assets)) for index, each in enumerate(relations))
    if not isinstance(placer_params, PlacerParams):
        placer_params = validated(PlacerParams, placer_params or {}, "placer_params")
    source, name = source_of(model), model.names.partition(b"\0")[0].decode()
    files = tuple(source_files(source)) if source and source.exists() else ()
    decimation = max(1, round(ENVIRONMENT_STEP / model.opt.timestep))
    return Environment(name, model, assets, rules, placer_params, decimation=decimation, files=files)


def _robot(model: mujoco.MjModel, bodies: Mapping[str, int], named: str | None) -> str | None:
    if named is not None:
        if named not in bodies:
            raise InputError(f"The world has no child body {named!r}. {suggestion(named, list(bodies))}")
        return named
    on_joint = np.isin(model.actuator_trntype, [int(mujoco.mjtTrn.mjTRN_JOINT), int(mujoco.mjtTrn.mjTRN_JOINTINPARENT)])
    roots = model.body_rootid[model.jnt_bodyid[model.actuator_trnid[on_joint, 0]]]
    driven = [name for name, body in bodies.items() if body in roots]
    if len(driven) > 1:
        raise InputError(f"Several bodies have actuators: {listing(driven)}. Say which is the robot with embodiment=.")
    return next(iter(driven), None)


def _keys(found: list[str], names: Mapping[str, str], robot: str | None) -> dict[str, str]:
    """The key of each body and geom."""
    for key, name in names.items():
        if name not in found:
            raise InputError(f"names[{key!r}]: the world has no child body or geom {name!r}. {suggestion(name, found)}")
    keys = {name: "robot" if name == robot else name for name in found} | {name: key for key, name in names.items()}
    for key in keys.values():
        if len(sharing := [name for name in keys if keys[name] == key]) > 1:
            raise InputError(f"{listing(sharing)} would share the key {key!r}. Give one another key with names=.")
    return keys


def _body_asset(key: str, model: mujoco.MjModel, data: mujoco.MjData, body: int, is_robot: bool) -> Asset:
    motion, articulated = motion_of(model, body), is_articulated(model, body)
    role: Literal["embodiment", "background", "object"]
    role = "embodiment" if is_robot else "background" if motion == "fixed" and not articulated else "object"
    pose, name = Pose(data.xpos[body], data.xquat[body]), model.body(body).name
    asset = Asset(key, name, role, motion, np.zeros((2, 3)), pose, articulated, geoms=colliders(model, body))
    return measure_asset(asset, model, data)


def _geom_asset(key: str, model: mujoco.MjModel, data: mujoco.MjData, geom: int) -> Asset:
    """It has the world's frame, as its body does."""
    return measure_asset(Asset(key, "world", "background", "fixed", np.zeros((2, 3)), geoms=(geom,)), model, data)


def _relation(entry: Mapping[str, Any] | Relation, where: str, keys: list[str]) -> Relation:
    if not isinstance(entry, Relation):
        if not isinstance(entry, Mapping) or not {"kind", "subject"} <= set(entry):
            raise InputError(f"{where} must be a mapping with `kind` and `subject`, not {entry!r}.")
        if unknown := [name for name in entry if name not in _RELATION_KEYS]:
            raise InputError(f"{where} has no key {unknown[0]!r}. {suggestion(str(unknown[0]), _RELATION_KEYS)}")
        entry = parse_relation(entry["kind"], entry["subject"], entry.get("reference"), entry.get("params"), where)
    for key in (entry.subject, entry.reference):
        if key is not None and key not in keys:
            raise InputError(f"{where}: the model has no asset {key!r}. {suggestion(key, keys)}")
    return entry
