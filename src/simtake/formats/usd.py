"""A USD file as a recording of one take."""

from dataclasses import replace
from pathlib import Path

from pxr import Sdf, Usd

from simtake.core.take import Recording
from simtake.usd.reading import read_take
from simtake.usd.stages import open_stage, usd_errors


def open_usd(path: Path, stage: Path | None) -> Recording:
    """With `stage`, the file is laid over that scene, whose unit and up axis count."""
    if stage is None:
        return Recording(path, "USD", [read_take(path)])
    motion, scene = (open_stage(each).GetRootLayer() for each in (path, stage))
    root = Sdf.Layer.CreateAnonymous()
    for layer, keys in (
        (scene, ("metersPerUnit", "upAxis", "defaultPrim", "timeCodesPerSecond", "framesPerSecond")),
        (motion, ("timeCodesPerSecond", "framesPerSecond", "startTimeCode", "endTimeCode")),
    ):
        for key in filter(layer.pseudoRoot.HasInfo, keys):
            root.pseudoRoot.SetInfo(key, layer.pseudoRoot.GetInfo(key))
    root.subLayerPaths = [motion.identifier, scene.identifier]
    with usd_errors(path):
        take = read_take(Usd.Stage.Open(root), stage)
    properties = {name: replace(series, in_stage=False) for name, series in take.properties.items()}
    return Recording(path, "USD", [replace(take, properties=properties)])
