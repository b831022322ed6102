"""The one animation writer: takes in, a crate of overs out."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from pxr import Usd

from simtake.core import progress
from simtake.core.arranging import Arrangement
from simtake.usd.crate import CrateLayer, Withheld
from simtake.usd.specs import laid_over
from simtake.usd.stages import units_of
from simtake.usd.writing import attributes
from simtake.usd.writing.binding import Binding
from simtake.usd.writing.overs import Overs, time_codes
from simtake.usd.writing.rig import Rig
from simtake.usd.writing.transforms import write_transforms


def root_metadata(stage: Usd.Stage, arrangement: Arrangement, fps: float) -> dict[str, float | str]:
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


def write_animation(
    file: Path,
    stage: Usd.Stage,
    binding: Binding,
    arrangement: Arrangement,
    placements: Sequence[Callable[[str], str]],
    metadata: dict[str, float | str],
    withheld: Withheld | None = None,
) -> list[str]:
    """Write what differs from `stage` as overs. `placements` gives, for each lane, its path for a path in the stage.

    Returns:
        Warnings about what could not be written.
    """
    warnings: list[str] = []
    rig, posed = Rig(stage, binding.prim_paths), set(binding.prim_paths)
    frames = sum(each.frames for each in arrangement.outlines)
    with file.open("wb") as stream, progress.task("Writing USD", frames) as advance:
        crate = CrateLayer(stream)
        for lane, placed in zip(arrangement.lanes, placements, strict=True):
            overs = Overs(
                crate,
                stage,
                lane.take,
                fps=float(metadata["timeCodesPerSecond"]),
                start=lane.start,
                stage_start=arrangement.start_time,
                placed=placed,
            )
            properties, homeless = attributes.bound_properties(overs, binding)
            ops = {key: each for key, each in properties.items() if key[1].startswith("xformOp") and rig.feels(key[0])}
            if ops:
                with laid_over(stage, attributes.layer_of(overs, ops)):
                    write_transforms(overs, Rig(stage, binding.prim_paths), advance)
            elif posed:
                write_transforms(overs, rig, advance)
            # A posed prim's ops are part of its new transform already.
            rest = {
                key: each for key, each in properties.items() if key not in ops or str(key[0].GetPath()) not in posed
            }
            warnings += [*homeless, *attributes.write_joints(overs, binding), *attributes.write_properties(overs, rest)]
        if withheld:
            crate.withhold(withheld)
        crate.finish(metadata)
    return list(dict.fromkeys(warnings))
