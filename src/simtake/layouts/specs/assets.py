"""The things in a spec: its background, embodiment, objects, object sets and references, and their keys."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from pydantic import Field

from simtake.core.errors import InputError, suggestion
from simtake.layouts.specs.entries import Entry
from simtake.layouts.specs.properties import (
    ARENA_PARAMS,
    Described,
    Name,
    ObjectType,
    Params,
    Properties,
    read_pose,
    read_source,
)
from simtake.layouts.specs.registry import Registry, adjusted
from simtake.layouts.specs.remarks import Remarks
from simtake.layouts.specs.types import AssetSpec, ReferenceSpec, Role
from simtake.layouts.validating import Settings

ROBOT_KEY = "robot"
_EXAMPLE = "{id: table, registry_name: table}"


class _Asset(Described):
    id: Name
    params: Any = None


class _Set(Settings):
    id: Name
    members: list[Name] = Field(min_length=1)
    random_choice: bool = False
    params: Any = None


class _Reference(Settings):
    id: Name
    parent_id: Name
    prim_path: Name
    object_type: ObjectType = "base"
    params: dict[str, Any] | None = None


class _Listed(NamedTuple):
    """An asset, and where the spec lists it."""

    entry: Entry
    given: _Asset
    role: Role


@dataclass
class Scene:
    """The things in a spec, by id."""

    things: dict[str, AssetSpec | ReferenceSpec] = field(default_factory=dict)

    @property
    def assets(self) -> tuple[AssetSpec, ...]:
        """In the spec's order."""
        return tuple(thing for thing in self.things.values() if isinstance(thing, AssetSpec))

    @property
    def references(self) -> tuple[ReferenceSpec, ...]:
        """In the spec's order."""
        return tuple(thing for thing in self.things.values() if isinstance(thing, ReferenceSpec))

    def add(self, name: str, thing: AssetSpec | ReferenceSpec) -> None:
        """Take in a thing whose id and key are new."""
        if name in self.things:
            raise InputError(f"{thing.where}: the id {name!r} is taken by {self.things[name].where}.")
        for other in self.things.values():
            if other.key == thing.key:
                raise InputError(
                    f"{thing.where}: layouts would call it {thing.key!r}, as they call {other.where}. "
                    "Give one of them another id or a `params.name`."
                )
        self.things[name] = thing

    def key(self, name: object, where: str) -> str:
        """The key of the thing with an id."""
        if str(name) not in self.things:
            raise InputError(f"{where}: the scene has no id {name!r}. {suggestion(str(name), list(self.things))}")
        return self.things[str(name)].key


def read_scene(spec: Entry, registry: Registry, remarks: Remarks) -> Scene:
    """All that a spec puts in the scene, but for lights."""
    listed = _listed_assets(spec, registry, remarks)
    sets = [(entry, entry.read(_Set)) for entry in spec["object_sets"].items()]
    names = [each.given.registry_name for each in listed] + [name for _, given in sets for name in given.members]
    registry.require(filter(None, names), spec.written[0].source)
    scene = Scene()
    for each in listed + [_first_member(entry, given, remarks) for entry, given in sets]:
        scene.add(each.given.id, _asset(each, registry, remarks))
    for entry in spec["object_references"].items():
        given = entry.read(_Reference)
        scene.add(given.id, _reference(entry, given, scene, remarks))
    return scene


def _listed_assets(spec: Entry, registry: Registry, remarks: Remarks) -> list[_Listed]:
    if not spec["background"]:
        raise InputError(f"{spec.where}: the key 'background' is missing. Try `background: {_EXAMPLE}`.")
    roles: list[tuple[Entry, Role]] = [(spec["background"], "background"), (spec["embodiment"], "embodiment")]
    roles += [(entry, "object") for entry in spec["objects"].items()]
    listed = [_Listed(entry, entry.read(_Asset), role) for entry, role in roles if entry]
    lights = [each for each in listed if each.role == "object" and registry.is_light(each.given.registry_name)]
    remarks.unused += [f"the light {each.given.id!r}" for each in lights]
    return [each for each in listed if not any(each is light for light in lights)]


def _first_member(entry: Entry, given: _Set, remarks: Remarks) -> _Listed:
    remarks.unsupported(
        f"all but the first member of the object set {given.id!r}",
        f"{given.id!r} is an object set, and a layout does not say which member it holds",
        "list one of them under `objects`",
    )
    return _Listed(entry, _Asset(id=given.id, registry_name=given.members[0]), "object")


def _asset(listed: _Listed, registry: Registry, remarks: Remarks) -> AssetSpec:
    entry, given, role = listed
    params = entry["params"].read(Params)
    for name in Properties.model_fields:
        if getattr(given, name) is not None and getattr(params, name) is not None:
            raise InputError(f"{entry.where}: {name} is given both beside `params` and under it. Keep one.")
    key = params.instance_name or params.name or _usual_key(given, role)
    registered = given.registry_name
    asset = registry.asset(registered) if registered else AssetSpec(key, role, read_source(entry["asset"]))
    pose, varies = read_pose(entry["initial_pose"] or entry["params"]["initial_pose"])
    remarks.unused += [f"{given.id}.params.{name}" for name in ARENA_PARAMS if entry["params"][name]]
    _note_resets(given.id, params, varies, remarks)
    if params.object_type == "base":
        asset = replace(asset, motion="fixed")
    asset = adjusted(adjusted(asset, given), params)
    return replace(asset, key=key, role=role, pose=pose or asset.pose, where=f"{entry.where} ({given.id})")


def _usual_key(given: _Asset, role: Role) -> str:
    return {"embodiment": ROBOT_KEY, "background": given.registry_name}.get(role) or given.id


def _note_resets(name: str, params: Params, varies: str, remarks: Remarks) -> None:
    """Note each way of resetting an asset that a layout cannot hold."""
    if varies:
        remarks.unsupported(f"the variation in {name}.initial_pose", f"{name!r} has {varies}", "give it one pose")
    if (velocity := params.initial_velocity) and any(velocity.linear_xyz + velocity.angular_xyz):
        cause = f"{name!r} has an initial_velocity, and a layout starts at rest"
        remarks.unsupported(f"{name}.params.initial_velocity", cause, "remove it")
    if not params.reset_pose:
        cause = f"{name!r} has reset_pose off, and a layout sets every pose"
        remarks.unsupported(f"{name}.params.reset_pose", cause, "remove that key")


def _reference(entry: Entry, given: _Reference, scene: Scene, remarks: Remarks) -> ReferenceSpec:
    parent = scene.key(given.parent_id, entry["parent_id"].where)
    if isinstance(scene.things[given.parent_id], ReferenceSpec):
        raise InputError(f"{entry['parent_id'].where}: {given.parent_id!r} is a reference. Name the asset itself.")
    params = dict(given.params or {})
    key = str(params.pop("instance_name", None) or params.pop("name", None) or given.id)
    remarks.unused += [f"{given.id}.params.{name}" for name in params]
    return ReferenceSpec(key, parent, given.prim_path, given.object_type, f"{entry.where} ({given.id})")
