from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

import simtake
from simtake.cli import console
from simtake.cli.options import Flag, names, numbers, picture_size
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
    success_only: Flag = False,
    state: str | None = None,
    action: str | None = None,
    task: str | None = None,
    cameras: str | None = None,
    channels: str | None = None,
    camera: str | None = None,
    size: str | None = None,
    force: Flag = False,
) -> None:
    """Write a recording as one file that opens alone and plays.

    Args:
        source: A recording folder, an HDF5 session or a USD file.
        out: Ends in .usd, .usda, .usdc, .usdz, .hdf5, .html, .mcap, .csv, .mp4, .gif or .png. For LeRobot, a folder.
        stage: The USD scene that the motion belongs to, if the source lacks one.
        episode: Only this one, counted from 0. By default all play, one after another.
        envs: Only these environments, such as 0,3,8-15.
        start: Seconds from the beginning.
        end: Seconds from the beginning.
        fps: Frames a second. By default the recording's own.
        resample: Put the samples on whole frames. By default they keep their exact times.
        format: Instead of the extension's: usda or usdc for .usd; isaaclab or robomimic for .hdf5; or lerobot.
        target: Add materials, lights and a camera, and work around this viewer's limits. Use .usdz to hold textures.
        success_only: Only the episodes that succeeded.
        state: For LeRobot, the joints and channels of the state, with commas between.
        action: For LeRobot and demonstrations, the channels of the action.
        task: For LeRobot, the instruction.
        cameras: For LeRobot, image channels, or cameras to render.
        channels: For CSV and MCAP, what to write.
        camera: For a video or a still. By default the scene's own, or one that frames the motion.
        size: Of rendered pictures, such as 640x480.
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
            success_only=success_only,
            state=names(state),
            action=names(action),
            task=task,
            cameras=names(cameras),
            channels=names(channels),
            camera=camera,
            size=picture_size(size),
        )
    for message in warnings:
        console.warning(message)
    console.say(f"Wrote {out}")
