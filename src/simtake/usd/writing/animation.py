"""The one animation writer: takes in, a crate of overs out, and the root layer that stacks it on a scene."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from pxr import Sdf, Usd

from simtake.core import progress
from simtake.core.arranging import Arrangement
from simtake.core.files import Replacement, writing
from simtake.usd.crate import CrateLayer, Withheld
from simtake.usd.specs import laid_over
from simtake.usd.stages import units_of
from simtake.usd.writing import attributes
from simtake.usd.writing.binding import Binding
from simtake.usd.writing.overs import Overs, time_codes
from simtake.usd.writing.rig import Rig
from simtake.usd.writing.transforms import write_transforms

Metadata = dict[str, float | str]
Placement = Callable[[str], str]
"""Gives the path in the animation for a path in the stage."""


def root_metadata(stage: Usd.Stage, arrangement: Arrangement, fps: float) -> Metadata:
    """What a root layer must say, or a viewer assumes 24 frames a second, centimetres and Y up."""
    units = units_of(stage)
    return {
        "metersPerUnit": units.meters_per_unit,
        "upAxis": units.up_axis,
        "timeCodesPerSecond": fps,
        "framesPerSecond": fps,
        "startTimeCode": 0.0,
        "endTimeCode": float(time_codes(np.array([arrangement.duration]), fps)[0]),
    }


def write_root(
    change: Replacement, file: Path, overs: Path, scene: Path, metadata: Metadata, default_prim: str, shift: float = 0.0
) -> None:
    """Draft the layer that plays `overs` above `scene`, whose own time codes move by `shift`."""
    layer = Sdf.Layer.CreateAnonymous(".usda")
    for key, value in metadata.items():
        layer.pseudoRoot.SetInfo(key, value)
    layer.defaultPrim = default_prim
    layer.subLayerPaths = [f"./{Path(os.path.relpath(each, file.parent)).as_posix()}" for each in (overs, scene)]
    layer.subLayerOffsets[1] = Sdf.LayerOffset(shift)
    with writing(file):
        change.draft(file).write_text(layer.ExportToString(), "utf-8")


class Animator:
    """Writes any number of animations of the bound prims of a stage, whose transforms must stay as they are."""

    def __init__(self, stage: Usd.Stage, binding: Binding) -> None:
        self._stage, self._binding = stage, binding
        self._posed = set(binding.prim_paths)
        self._rig: Rig | None = None

    def write(
        self,
        file: Path,
        arrangement: Arrangement,
        placements: Sequence[Placement],
        metadata: Metadata,
        withheld: Withheld | None = None,
    ) -> None:
        """Write what differs from the stage as overs, with a placement for each lane."""
        frames = sum(each.frames for each in arrangement.outlines)
        with file.open("wb") as stream, progress.task("Writing USD", frames) as advance:
            crate = CrateLayer(stream)
            for lane, placed in zip(arrangement.lanes, placements, strict=True):
                overs = Overs(
                    crate,
                    self._stage,
                    lane.take,
                    fps=float(metadata["timeCodesPerSecond"]),
                    start=lane.start,
                    stage_start=arrangement.start_time,
                    placed=placed,
                )
                self._write_lane(overs, advance)
            if withheld:
                crate.withhold(withheld)
            crate.finish(metadata)

    def _write_lane(self, overs: Overs, advance: progress.Advance) -> None:
        stage, binding = self._stage, self._binding
        if self._rig is None or not all(self._rig.prims):  # Recomposing a stage may expire the prims in instances.
            self._rig = Rig(stage, binding.prim_paths)
        rig = self._rig
        properties = attributes.bound_properties(overs, binding)
        ops = {key: each for key, each in properties.items() if key[1].startswith("xformOp") and rig.feels(key[0])}
        if ops:
            with laid_over(stage, attributes.layer_of(overs, ops)):
                write_transforms(overs, Rig(stage, binding.prim_paths), advance)
        elif self._posed:
            write_transforms(overs, rig, advance)
        # A posed prim's ops are part of its new transform already.
        rest = {
            key: each for key, each in properties.items() if key not in ops or str(key[0].GetPath()) not in self._posed
        }
        attributes.write_joints(overs, binding)
        attributes.write_properties(overs, rest)
