from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

import simtake
from simtake.cli import console
from simtake.cli.options import Flag, numbers
from simtake.core.errors import InputError


def export(
    source: Path,
    out: Path,
    /,
    *,
    stage: Path | None = None,
    episode: int | None = None,
    envs: str | None = None,
    start: float | None = None,
    end: float | None = None,
    fps: float | None = None,
    resample: Flag = False,
    format: str | None = None,
    target: Annotated[Literal["blender"] | None, Parameter(name="--for")] = None,
    force: Flag = False,
) -> None:
    """Write a recording as one file that opens alone and plays.

    Args:
        source: A recording folder, an HDF5 session or a USD file.
        out: Ends in .usd, .usda, .usdc, .usdz, .hdf5 or .html.
        stage: The USD scene that the motion belongs to, if the source lacks one.
        episode: Only this one, counted from 0. By default all play, one after another.
        envs: Only these environments, such as 0,3,8-15.
        start: Seconds from the beginning.
        end: Seconds from the beginning.
        fps: Frames a second. By default the recording's own.
        resample: Put the samples on whole frames. By default they keep their exact times.
        format: Instead of the extension's: a .usd file can be usda (text) or usdc (binary).
        target: Add materials, lights and a camera, and work around this viewer's limits. Use .usdz to hold textures.
        force: Replace an existing file.
    """
    if episode is not None and episode < 0:
        raise InputError(f"--episode counts from 0, so it cannot be {episode}.")
    with simtake.open(source, stage=stage) as recording:
        warnings = simtake.export(
            recording,
            out,
            episode=episode,
            fps=fps,
            start=start,
            end=end,
            resample=resample,
            envs=None if envs is None else numbers(envs, "--envs"),
            format=format,
            target=target,
            overwrite=force,
        )
    for message in warnings:
        console.warning(message)
    console.say(f"Wrote {out}")
