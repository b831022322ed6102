"""What each `registry_name` stands for: an entry of the user's registry, or a built-in asset."""

import difflib
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from simtake.core.errors import InputError, listing, suggestion
from simtake.core.files import PathLike
from simtake.layouts.building.builtins import BUILTINS
from simtake.layouts.specs.entries import document
from simtake.layouts.specs.properties import Described, Properties, read_pose, read_source
from simtake.layouts.specs.types import AssetSpec, BuiltinSource, Vector
from simtake.layouts.validating import validated

LIGHTS = ("light", "dome_light", "sphere_light", "directional_light", "distant_light")


class Registry:
    """A registry file, in front of the built-in assets. An entry's files need exist only if it is used."""

    def __init__(self, source: PathLike | Mapping[str, Any] | None) -> None:
        self._document = document({} if source is None else source, "The registry")
        where = self._document.where
        if numbers := [name for name in self._document.value if not isinstance(name, str)]:
            raise InputError(f"{where}: put the name {numbers[0]} in quotes, so that it is text.")
        self._entries = {
            name: validated(Described, value, f"{where}, {name}") for name, value in self._document.value.items()
        }
        self.files = self._document.files

    def is_light(self, name: object) -> bool:
        """Whether a name is that of one of Arena's lights, which layouts have no use for."""
        return name in LIGHTS and name not in self._entries

    def require(self, names: Iterable[str], where: str) -> None:
        """Refuse all the names that stand for nothing, in one message."""
        known = [*self._entries, *BUILTINS]
        missing = [_with_nearest(name, known) for name in dict.fromkeys(names) if name not in known]
        if missing:
            advice = "Add each to " + (
                self._document.where if self._entries else "a registry file, given as assets=registry.yaml"
            )
            raise InputError(
                f"{where}: no asset is registered as {', '.join(missing)}. {advice}, with a line such as "
                f"`name: {{asset: mesh.stl}}`. Built in are: {listing(BUILTINS, len(BUILTINS))}."
            )

    def asset(self, name: str) -> AssetSpec:
        """The asset of a name that `require` allows, as an object with that key."""
        if name not in self._entries:
            return AssetSpec(name, "object", BuiltinSource(name))
        entry, given = self._document[name], self._entries[name]
        builtin = given.registry_name
        if builtin and builtin not in BUILTINS:
            raise InputError(f"{entry.where}: {builtin!r} is not a built-in asset. {suggestion(builtin, [*BUILTINS])}")
        pose, varies = read_pose(entry["initial_pose"])
        if varies:
            raise InputError(f"{entry['initial_pose'].where}: a registry takes one fixed pose.")
        source = BuiltinSource(builtin) if builtin else read_source(entry["asset"])
        return adjusted(AssetSpec(name, "object", source, pose=pose), given)


def adjusted(asset: AssetSpec, given: Properties) -> AssetSpec:
    """An asset with the properties that are given, but for its pose. Scales multiply, and joints merge."""
    scale = given.scale or (1.0, 1.0, 1.0)
    replaced = given.model_dump(include={"mass", "friction", "collision", "motion", "colour"}, exclude_none=True)
    return replace(
        asset,
        scale=_product(asset.scale, scale),
        offset=given.offset or _product(asset.offset, scale),
        joints=asset.joints | (given.joints or {}),
        **replaced,
    )


def _product(a: Vector, b: Vector) -> Vector:
    return a[0] * b[0], a[1] * b[1], a[2] * b[2]


def _with_nearest(name: str, known: list[str]) -> str:
    nearest = difflib.get_close_matches(name.lower(), known, n=1, cutoff=0.7)
    return f"{name!r} (did you mean {nearest[0]!r}?)" if nearest else repr(name)
