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

    The layers may hold more than a take does (new prims, bindings, constant values), which a USD export keeps.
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
    return bool(overs) and not layer.subLayerPaths and (len(overs) == len(roots) or _is_numbered(layer))


def _is_numbered(layer: Sdf.Layer) -> bool:
    return TAKE_NAME.fullmatch(Path(layer.realPath).stem) is not None


def states_rate(layer: Sdf.Layer) -> bool:
    """Whether a layer authors `timeCodesPerSecond` or `framesPerSecond`."""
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
    _append_sublayer(root, above, root.timeCodesPerSecond)
    root.subLayerPaths.append(below.identifier)
    with usd_errors(above.realPath):
        return Usd.Stage.Open(root, scene.GetPathResolverContext())


def lay_takes_over(stage: Usd.Stage, takes: Sequence[Take]) -> None:
    """Put the layers that the takes came from above `stage`, through its session layer.

    The samples of consecutive takes would conflict, so with several takes the layers are stacked without samples.
    """
    stacks = list(dict.fromkeys(take.layers for take in takes if isinstance(take, LayeredTake)))
    layers = [open_stage(file).GetRootLayer() for files in stacks for file in files]
    conflicts = []
    if len(stacks) > 1:
        conflicts = _conflicting_defaults(layers, stage)
        layers = [_without_samples(layer, stage) for layer in layers]
    for layer in layers:
        _append_sublayer(stage.GetSessionLayer(), layer, rate_of(stage))
    if conflicts:
        warn(
            f"The takes differ on values that stay constant, and one holds for all: {listing(conflicts, 3)}. "
            "Export them one at a time."
        )


def _conflicting_defaults(layers: Sequence[Sdf.Layer], scene: Usd.Stage) -> list[Sdf.Path]:
    """The attributes whose constant value in one layer differs from that in another layer, or in the scene."""
    specs = (each for layer in layers for each in attribute_specs(layer))
    held = {each.path: each.default for each in specs if each.HasDefaultValue() and not each.HasInfo("timeSamples")}

    def differs(layer: Sdf.Layer, path: Sdf.Path) -> bool:
        if own := layer.GetAttributeAtPath(path):
            return not own.HasInfo("timeSamples") and own.default != held[path]
        below = scene.GetAttributeAtPath(path)
        return bool(below) and below.Get() != held[path]

    return [path for path in held if path.name != "xformOpOrder" and any(differs(layer, path) for layer in layers)]


def _append_sublayer(parent: Sdf.Layer, layer: Sdf.Layer, rate: float) -> None:
    parent.subLayerPaths.append(layer.identifier)
    if not states_rate(layer):
        parent.subLayerOffsets[len(parent.subLayerPaths) - 1] = Sdf.LayerOffset(0, layer.timeCodesPerSecond / rate)


def _without_samples(layer: Sdf.Layer, scene: Usd.Stage) -> Sdf.Layer:
    """A copy of a layer without time samples. A matrix op keeps its first value, which holds the prim's scale."""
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
