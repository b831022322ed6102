"""Prims that were added, removed or redeclared during a take, as opinions that hold for the whole take.

A declaration is a composed prim without its values: type, schemas, metadata, attributes and relationships. USD cannot
time-sample any of these. A declaration is stored as the text of a layer with the one prim `/Prim`.
"""

import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from pxr import Sdf, Tf, Usd

from simtake.core.diagnostics import Notes
from simtake.core.series import Series
from simtake.usd.physics_removal import strip_physics
from simtake.usd.specs import VALUE_KEYS, over
from simtake.usd.stage_edits.changes import prepend, settle, steps
from simtake.usd.stage_edits.scope import is_present
from simtake.usd.stage_edits.skeletons import disconnect_graphs

Fields = dict[tuple[str, str], Any]
"""Values by property name, which is empty for the prim itself, and metadata key."""

_LINK_KEYS = ("targetPaths", "connectionPaths")
_SIGNATURE_KEYS = ("typeName", "variability", "custom")
_COMPOSED_AWAY = VALUE_KEYS | {
    *("specifier", "active", "instanceable", "clips", "clipSets", "variantSelection", "variantSetNames"),
    *("references", "payload", "inheritPaths", "specializes", *_LINK_KEYS),
}

_LINKS = "These relationships or connections changed, which USD cannot sample; the take keeps their first targets: {}."
_OTHERS = "These types or metadata changed, which USD cannot sample; the take keeps their first values: {}."
_LAYOUT_KEYS = ("interpolation", "elementSize")


def declaration(prim: Usd.Prim) -> str:
    """A prim's declaration, with references, variants and instancing resolved."""
    layer = Sdf.Layer.CreateAnonymous(".usda")
    with Sdf.ChangeBlock():
        owner = Sdf.PrimSpec(layer, "Prim", Sdf.SpecifierDef)
        _copy_metadata(prim, owner)
        for each in prim.GetAuthoredProperties():
            if isinstance(each, Usd.Relationship):
                spec = Sdf.RelationshipSpec(owner, each.GetName(), each.IsCustom())
                spec.targetPathList.explicitItems = each.GetTargets()
            elif each.GetTypeName():
                name, type_name = each.GetName(), each.GetTypeName()
                spec = Sdf.AttributeSpec(owner, name, type_name, each.GetVariability(), each.IsCustom())
                if each.HasAuthoredConnections():
                    spec.connectionPathList.explicitItems = each.GetConnections()
            else:
                continue
            _copy_metadata(each, spec, _SIGNATURE_KEYS)
    return layer.ExportToString()


class PrimChanges:
    """Compares recorded declarations with the initial stage.

    Args:
        declared: By prim path, its declarations in time. None stands for a prim that has gone.
        restate: Also define removed prims, for a layer that must play over the final stage.

    Attributes:
        layer: The definitions of new prims, and the fields that other prims gained. It holds no values.
        presence: For each prim that is added or removed, whether the prim exists at each time.
        defined: The prims whose whole definition is in `layer`, so that their values belong in the take too.
    """

    def __init__(
        self, stage: Usd.Stage, declared: Mapping[str, Series], start: float, end: float, *, restate: bool
    ) -> None:
        self.layer = Sdf.Layer.CreateAnonymous()
        self.presence: dict[str, Series] = {}
        self.defined: set[str] = set()
        self.notes = Notes(most=8)
        self._stage = stage
        for path, series in declared.items():  # In order of arrival, which is the order of siblings.
            self._add(path, settle(series, end), start, restate)

    def _add(self, path: str, series: Series, start: float, restate: bool) -> None:
        prim = self._stage.GetPrimAtPath(path)
        original = declaration(prim) if is_present(prim) else None
        if not len(series) or series.times[0] > start:
            series = prepend(series, start, original)
        texts = [text for text in series.values if text is not None]
        if not texts and original is None:
            return
        if original is None or len(texts) < len(series):
            self.presence[path] = settle(steps(series.times, [text is not None for text in series.values]), math.inf)
        whole = original is None or (restate and path in self.presence)
        if not whole and all(text == original for text in texts):
            return
        known = {} if original is None else _fields_of(original)
        authored = [_fields_of(text) for text in dict.fromkeys(texts)] or [known]
        fields = self._first_values(path, authored, existed=original is not None)
        chosen = fields if whole else _new_fields(prim, fields, known)
        if whole or chosen:
            owner = self._spec(path)
            _declare(owner, chosen, known | fields)
            if whole:
                owner.specifier, owner.active, owner.instanceable = Sdf.SpecifierDef, True, False
                self.defined.add(path)

    def _first_values(self, path: str, declarations: list[Fields], *, existed: bool) -> Fields:
        """The first value of each field. Notes later changes, and additions that alter earlier frames."""
        fields = dict(declarations[0])
        for later in declarations[1:]:
            for (name, key), value in (_unlinked(fields) | later).items():
                before = fields.get((name, key))
                if key == "apiSchemas":
                    fields[name, key] = list(dict.fromkeys([*(before or ()), *value]))
                    continue
                if _is_empty(before):
                    fields[name, key] = value
                    changed = existed and not _is_empty(value) and self._reaches_back(path, name, key, value)
                else:
                    changed = before != value
                if changed:
                    where = f"{path}.{name}" if name else path
                    label = where if key in _LINK_KEYS else f"{key} of {where}"
                    self.notes.add(_LINKS if key in _LINK_KEYS else _OTHERS, label)
        return fields

    def _reaches_back(self, path: str, name: str, key: str, value: Any) -> bool:
        """Whether a field that was added midway changes what the frames before it show."""
        if key in _LAYOUT_KEYS and name:
            attribute = self._stage.GetPrimAtPath(path).GetAttribute(name)
            return bool(attribute) and attribute.HasAuthoredValue()
        return key in _LINK_KEYS or ((name, key) == ("", "typeName") and value not in ("Xform", "Scope"))

    def _spec(self, path: str) -> Sdf.PrimSpec:
        nearest = Sdf.Path(path)
        while not (prim := self._stage.GetPrimAtPath(nearest)):
            nearest = nearest.GetParentPath()
        if not prim.IsPseudoRoot():
            spec = over(self.layer, prim)
            if prim.IsInstance() and nearest != Sdf.Path(path):
                spec.instanceable = False
        return Sdf.CreatePrimInLayer(self.layer, path)


def _fields_of(text: str) -> Fields:
    """A declaration as it would be in `Stage.usd`: without physics or an animation graph."""
    layer = Sdf.Layer.CreateAnonymous(".usda")
    layer.ImportFromString(text)
    strip_physics(layer)
    disconnect_graphs(layer)
    owner = layer.GetPrimAtPath("/Prim")
    fields: Fields = {}
    for name, spec in [("", owner), *owner.properties.items()]:
        for key in spec.ListInfoKeys():
            value = spec.GetInfo(key)
            fields[name, key] = list(value.ApplyOperations([])) if key in (*_LINK_KEYS, "apiSchemas") else value
    del fields["", "specifier"]
    return fields


def _declare(owner: Sdf.PrimSpec, chosen: Mapping[tuple[str, str], Any], whole: Fields) -> None:
    """Author some fields of the declaration `whole`."""
    for (name, key), value in chosen.items():
        spec = _property(owner, name, whole) if name else owner
        if key == "apiSchemas":
            spec.SetInfo(key, Sdf.TokenListOp.Create(prependedItems=value))
        elif key in _LINK_KEYS:
            links = spec.targetPathList if key == "targetPaths" else spec.connectionPathList
            links.ClearEditsAndMakeExplicit()
            links.explicitItems = value
        elif not name or key not in _SIGNATURE_KEYS:
            with suppress(Tf.ErrorException):  # Metadata of a plug-in that only the recording process had.
                spec.SetInfo(key, value)


def _property(owner: Sdf.PrimSpec, name: str, whole: Fields) -> Sdf.PropertySpec:
    if name in owner.properties:
        return owner.properties[name]
    type_name, variability, custom = (whole.get((name, key)) for key in _SIGNATURE_KEYS)
    if not type_name:
        return Sdf.RelationshipSpec(owner, name, bool(custom))
    return Sdf.AttributeSpec(
        owner, name, Sdf.ValueTypeNames.Find(type_name), variability or Sdf.VariabilityVarying, bool(custom)
    )


def _copy_metadata(source: Usd.Object, spec: Sdf.Spec, skipped: tuple[str, ...] = ()) -> None:
    for key, value in source.GetAllAuthoredMetadata().items():
        if key not in _COMPOSED_AWAY and key not in skipped:
            with suppress(Tf.ErrorException):  # Metadata that no plug-in here has registered.
                spec.SetInfo(key, value)


def _is_empty(value: Any) -> bool:
    return value is None or (isinstance(value, list | str) and not value)


def _unlinked(fields: Fields) -> Fields:
    """No targets for each relationship and connection, which is what a later declaration means by omitting it."""
    return {each: [] for each in fields if each[1] in _LINK_KEYS}


def _new_fields(prim: Usd.Prim, fields: Fields, known: Fields) -> Fields:
    """The fields that differ from the stage's. An attribute of the prim's schema needs no declaration."""
    authored = _unlinked(known) | fields
    changed = {each: value for each, value in authored.items() if each not in known or known[each] != value}
    return {
        (name, key): value
        for (name, key), value in changed.items()
        if not (name and key in _SIGNATURE_KEYS and prim.HasProperty(name))
    }
