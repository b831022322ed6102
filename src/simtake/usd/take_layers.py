"""Take layers, which hold only overs, and stacking them above the stage that they were recorded on."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pxr import Sdf, Usd, UsdUtils

from simtake.core.diagnostics import warn
from simtake.core.errors import listing
from simtake.core.take import Take
from simtake.usd.specs import attribute_specs
from simtake.usd.stages import fps_of, open_stage, rate_of, usd_errors

TAKE_NAME = re.compile(r".*_tk\d+")
"""The stem of a file that the Stage Recorder numbered."""


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class LayeredTake(Take):
    """A take that was read from `layers`, strongest first, above its stage.

    They may hold more than a take does: new prims, bindings, values that never change. A USD export keeps those.
    """

    layers: tuple[Path, ...] = ()


def is_take_layer(layer: Sdf.Layer) -> bool:
    """Whether a layer only overrides a scene that it does not name. A numbered take may also add root prims."""
    roots = [prim for prim in layer.rootPrims if prim.specifier != Sdf.SpecifierClass]
    overs = [
        prim
        for prim in roots
        if prim.specifier == Sdf.SpecifierOver
        and not (prim.hasReferences or prim.hasPayloads or prim.name.startswith("Flattened_Prototype"))
    ]
    return bool(overs) and not layer.subLayerPaths and (len(overs) == len(roots) or is_numbered(layer))


def is_numbered(layer: Sdf.Layer) -> bool:
    return TAKE_NAME.fullmatch(Path(layer.realPath).stem) is not None


def states_rate(layer: Sdf.Layer) -> bool:
    return layer.HasTimeCodesPerSecond() or layer.HasFramesPerSecond()


def stacked(motion: Usd.Stage, scene: Usd.Stage) -> Usd.Stage:
    """`motion` above `scene`, with the scene's unit and up axis, and the motion's rate and range.

    Motion that states no rate is on the scene's, as the Stage Recorder follows the timeline. USD would assume 24.
    """
    above, below = motion.GetRootLayer(), scene.GetRootLayer()
    timed = motion if states_rate(above) else scene
    root = Sdf.Layer.CreateAnonymous()
    for key in filter(below.pseudoRoot.HasInfo, ("metersPerUnit", "upAxis", "defaultPrim")):
        root.pseudoRoot.SetInfo(key, below.pseudoRoot.GetInfo(key))
    root.timeCodesPerSecond, root.framesPerSecond = rate_of(timed), fps_of(timed)
    if above.HasEndTimeCode() and above.startTimeCode < above.endTimeCode:
        root.startTimeCode, root.endTimeCode = above.startTimeCode, above.endTimeCode
    elif codes := above.ListAllTimeSamples():
        root.startTimeCode, root.endTimeCode = codes[0], codes[-1]
    _append(root, above, root.timeCodesPerSecond)
    root.subLayerPaths.append(below.identifier)
    with usd_errors(above.realPath):
        return Usd.Stage.Open(root, scene.GetPathResolverContext())


def lay_takes_over(stage: Usd.Stage, takes: Sequence[Take]) -> None:
    """Put the layers that the takes came from above `stage`, through its session layer.

    Takes that play in turn cannot all keep their samples there, so of several only the rest is laid over.
    """
    stacks = list(dict.fromkeys(take.layers for take in takes if isinstance(take, LayeredTake)))
    layers = [open_stage(file).GetRootLayer() for files in stacks for file in files]
    disputed = []
    if len(stacks) > 1:
        disputed = _disputed(layers, stage)
        layers = [_without_samples(layer, stage) for layer in layers]
    for layer in layers:
        _append(stage.GetSessionLayer(), layer, rate_of(stage))
    message = f"The takes differ on values that stay constant, and one holds for all: {listing(disputed, 3)}."
    if disputed:
        warn(f"{message} Export them one at a time.")


def _disputed(layers: Sequence[Sdf.Layer], scene: Usd.Stage) -> list[Sdf.Path]:
    """The attributes that some take holds at one value, and another, or the scene under it, at another."""
    specs = (each for layer in layers for each in attribute_specs(layer))
    held = {each.path: each.default for each in specs if each.HasDefaultValue() and not each.HasInfo("timeSamples")}

    def differs(layer: Sdf.Layer, path: Sdf.Path) -> bool:
        if own := layer.GetAttributeAtPath(path):
            return not own.HasInfo("timeSamples") and own.default != held[path]
        below = scene.GetAttributeAtPath(path)
        return bool(below) and below.Get() != held[path]

    return [path for path in held if path.name != "xformOpOrder" and any(differs(layer, path) for layer in layers)]


def _append(parent: Sdf.Layer, layer: Sdf.Layer, rate: float) -> None:
    parent.subLayerPaths.append(layer.identifier)
    if not states_rate(layer):
        parent.subLayerOffsets[len(parent.subLayerPaths) - 1] = Sdf.LayerOffset(0, layer.timeCodesPerSecond / rate)


def _without_samples(layer: Sdf.Layer, scene: Usd.Stage) -> Sdf.Layer:
    """A copy in which what was sampled is left to the scene. A matrix keeps its first value, for the scale in it."""
    copy = Sdf.Layer.CreateAnonymous()
    copy.TransferContent(layer)
    UsdUtils.ModifyAssetPaths(copy, layer.ComputeAbsolutePath)
    for attribute in attribute_specs(copy):
        if codes := copy.ListTimeSamplesForPath(attribute.path):
            first = copy.QueryTimeSample(attribute.path, codes[0])
            attribute.ClearInfo("timeSamples")
            attribute.ClearDefaultValue()
            if attribute.name.startswith("xformOp:transform") or not scene.GetAttributeAtPath(attribute.path):
                attribute.default = first
    return copy
