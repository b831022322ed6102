"""All that a composed prim says apart from its values: its type, schemas, metadata, attributes and relationships.

USD cannot sample any of this in time. A declaration travels as the text of a layer with the one prim `/Prim`.
"""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from pxr import Sdf, Tf, Usd

from simtake.usd.edits.skeletons import disconnect_graphs
from simtake.usd.specs import VALUE_KEYS
from simtake.usd.stripping import strip_physics

Fields = dict[tuple[str, str], Any]
"""Values by property name, which is empty for the prim itself, and metadata key."""

LINK_KEYS = ("targetPaths", "connectionPaths")
SIGNATURE_KEYS = ("typeName", "variability", "custom")
_COMPOSED_AWAY = VALUE_KEYS | {
    *("specifier", "active", "instanceable", "clips", "clipSets", "variantSelection", "variantSetNames"),
    *("references", "payload", "inheritPaths", "specializes", *LINK_KEYS),
}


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
            _copy_metadata(each, spec, SIGNATURE_KEYS)
    return layer.ExportToString()


def fields_of(text: str) -> Fields:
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
            fields[name, key] = list(value.ApplyOperations([])) if key in (*LINK_KEYS, "apiSchemas") else value
    del fields["", "specifier"]
    return fields


def declare(owner: Sdf.PrimSpec, chosen: Mapping[tuple[str, str], Any], whole: Fields) -> None:
    """Author some fields of the declaration `whole`."""
    for (name, key), value in chosen.items():
        spec = _property(owner, name, whole) if name else owner
        if key == "apiSchemas":
            spec.SetInfo(key, Sdf.TokenListOp.Create(prependedItems=value))
        elif key in LINK_KEYS:
            links = spec.targetPathList if key == "targetPaths" else spec.connectionPathList
            links.ClearEditsAndMakeExplicit()
            links.explicitItems = value
        elif not name or key not in SIGNATURE_KEYS:
            with suppress(Tf.ErrorException):  # Metadata of a plug-in that only the recording process had.
                spec.SetInfo(key, value)


def _property(owner: Sdf.PrimSpec, name: str, whole: Fields) -> Sdf.PropertySpec:
    if name in owner.properties:
        return owner.properties[name]
    type_name, variability, custom = (whole.get((name, key)) for key in SIGNATURE_KEYS)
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
