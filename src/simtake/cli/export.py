from pathlib import Path
from typing import Annotated, Any, Literal

from cyclopts import Parameter

from simtake.cli import console
from simtake.cli.options import AS_STORED, HERE, Flag, Reading, Spreading, names, numbers, picture_size
from simtake.core.errors import InputError


def export(
    source: Path,
    out: Path,
    /,
    *more: Annotated[Path, Parameter(show=False)],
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
    out_quaternion_order: str | None = None,
    force: Flag = False,
    reading: Reading = AS_STORED,
    spreading: Spreading = HERE,
) -> int:
    """Write a recording as one file that opens alone and plays.

    With several sources, `simtake export IN... FOLDER --format NAME` writes a file for each.

    Args:
        source: A recording folder, an HDF5 session or demonstration file, or a USD file.
        out: Ends in .usd, .usda, .usdc, .usdz, .hdf5, .html, .mcap, .csv, .mp4, .gif or .png. For LeRobot, a folder.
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
        out_quaternion_order: For --format isaaclab, wxyz or xyzw.
        force: Replace an existing file.
    """
    if episode is not None and episode < 0:
        raise InputError(f"--episode counts from 0, so it cannot be {episode}.")
    from simtake.formats.export_many import export_each, export_many

    options: dict[str, Any] = {
        **{"episode": episode, "fps": fps, "start": start, "end": end, "resample": resample, "target": target},
        "envs": None if envs is None else sorted(set(numbers(envs, "--envs"))),  # With repeats, 0,1,1 is a mask.
        **{"overwrite": force, "success_only": success_only},
        **{"state": names(state), "action": names(action), "task": task, "cameras": names(cameras)},
        **{"channels": names(channels), "camera": camera, "size": picture_size(size)},
        "quaternion_order": out_quaternion_order,
    }
    paths = [source, out, *more]
    sources, out = paths[:-1], paths[-1]
    is_folder = bool(more) or (not out.suffix and format is not None and format.lower() != "lerobot")
    with spreading.workers() as workers:
        if not is_folder:
            results = list(export_each({out: source}, reading.options(), workers, format=format, **options))
        elif format is None:
            raise InputError("To export several recordings, end with a folder and say which --format to write.")
        else:
            results = export_many(sources, out, format, reading=reading.options(), workers=workers, **options)
    for result in results:
        about = f"{console.shown(result.source)}: " * is_folder
        for message in result.warnings:
            console.warning(about + message)
        if result.error:
            console.error(about + result.error)
        else:
            console.say(f"Wrote {console.shown(result.output) if is_folder else out}")
    return 2 if any(result.error for result in results) else 0
