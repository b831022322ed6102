"""Putting a flattened stage underneath a layer of overs, within that layer. The overs' samples are never loaded."""

from pxr import Sdf

from simtake.usd.specs import VALUE_KEYS, listed, schemas_of, set_schemas


def merge_beneath(overs: Sdf.Layer, flat: Sdf.Layer) -> None:
    """Add to `overs` all that `flat` says and it does not, so that it alone composes as the two would."""
    with Sdf.ChangeBlock():
        pending = [(overs.pseudoRoot, flat.pseudoRoot)]
        while pending:
            strong, weak = pending.pop()
            _merge_prim(strong, weak)
            for child in listed(weak.nameChildren):
                if own := overs.GetPrimAtPath(child.path):
                    pending.append((own, child))
                else:
                    Sdf.CopySpec(flat, child.path, overs, child.path)


def _merge_prim(strong: Sdf.PrimSpec, weak: Sdf.PrimSpec) -> None:
    overs, flat = strong.layer, weak.layer
    for key in weak.ListInfoKeys():
        if key == "apiSchemas" and strong.HasInfo(key):
            set_schemas(strong, strong.GetInfo(key).ApplyOperations(schemas_of(weak)))
        elif key == "specifier":  # This and the type are on every prim, and `SetInfo` is slow to convert a value.
            strong.specifier = weak.specifier
        elif key == "typeName" and weak.typeName and not strong.typeName:
            strong.typeName = weak.typeName
        elif not strong.HasInfo(key):
            strong.SetInfo(key, weak.GetInfo(key))
    properties = listed(weak.properties)
    order = strong.attributes.get("xformOpOrder") if properties else None
    for theirs in properties:
        if own := overs.GetPropertyAtPath(theirs.path):
            for key in theirs.ListInfoKeys():
                if key == "connectionPaths":
                    own.connectionPathList.explicitItems = list(theirs.connectionPathList.GetAddedOrExplicitItems())
                elif key not in VALUE_KEYS and not own.HasInfo(key):
                    own.SetInfo(key, theirs.GetInfo(key))
        elif not (order and theirs.name.startswith("xformOp:") and theirs.name not in order.default):
            Sdf.CopySpec(flat, theirs.path, overs, theirs.path)
