"""Putting a finished take above a live stage, and taking it off again. Only the session layer is edited."""

from collections.abc import Iterable
from pathlib import Path

from pxr import Sdf, Usd

from simtake.formats.stage_takes.finishing import StageTake
from simtake.usd.edits.scope import Scope
from simtake.usd.edits.writing import LAYER_DATA
from simtake.usd.specs import VALUE_KEYS, prim_specs

_PRIM_KEYS = ("active", "instanceable")


def refresh(takes: Iterable[StageTake]) -> None:
    """Reload the files that were overwritten. OpenUSD would go on serving the old ones to whoever opens them."""
    for file in dict.fromkeys(file for take in takes for file in (take.stage, take.path, take.animation)):
        if (layer := Sdf.Layer.Find(str(file))) and not layer.dirty:
            layer.Reload()


def lay_above(stage: Usd.Stage, file: Path) -> None:
    """Make a take the strongest sublayer of the session layer."""
    session, take = stage.GetSessionLayer(), Sdf.Layer.FindOrOpen(str(file))
    beneath = _opinions_moved_down(session, take)
    for layer in (beneath, take):
        if not layer.empty:
            session.subLayerPaths.insert(0, layer.identifier)


def earlier_takes(stage: Usd.Stage, scope: Scope, files: Iterable[Path]) -> list[str]:
    """The session's sublayers that are takes of these prims, and so would hide new edits, or that are `files`."""
    session, replaced, found = stage.GetSessionLayer(), set(files), []
    for name in session.subLayerPaths if session else ():
        layer = Sdf.Layer.Find(name)
        if layer and LAYER_DATA in layer.customLayerData:
            animated = (str(prim.path) for prim in prim_specs(layer) if prim.properties)
            if Path(layer.realPath) in replaced or any(path in scope for path in animated):
                found.append(name)
    return found


def _opinions_moved_down(session: Sdf.Layer, take: Sdf.Layer) -> Sdf.Layer:
    """The session layer outranks its sublayers, so what it says against the take moves to a layer below the take."""
    beneath = Sdf.Layer.CreateAnonymous("beneath_take")
    # Its samples must mean the same times there.
    beneath.timeCodesPerSecond = session.timeCodesPerSecond
    with Sdf.ChangeBlock():
        for prim in prim_specs(take):
            if not (own := session.GetPrimAtPath(prim.path)):
                continue
            for key in _PRIM_KEYS:
                if prim.HasInfo(key) and own.HasInfo(key):
                    Sdf.CreatePrimInLayer(beneath, prim.path).SetInfo(key, own.GetInfo(key))
                    own.ClearInfo(key)
            for name, theirs in prim.properties.items():
                if name in own.properties and any(map(theirs.HasInfo, [*VALUE_KEYS, "targetPaths"])):
                    Sdf.CreatePrimInLayer(beneath, prim.path)
                    Sdf.CopySpec(session, theirs.path, beneath, theirs.path)
                    own.RemoveProperty(own.properties[name])
    if not beneath.rootPrims:
        beneath.Clear()
    return beneath
