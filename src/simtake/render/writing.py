"""An arrangement as an MP4, a GIF or a PNG."""

import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from simtake.core import progress
from simtake.core.arranging import Arrangement
from simtake.core.checks import checked_rate
from simtake.core.diagnostics import warn_all
from simtake.core.editing import SAME_TIME
from simtake.core.errors import InputError, warn
from simtake.core.extras import require
from simtake.core.files import PathLike, atomic
from simtake.render import gif
from simtake.render.channels import Footage, image_channels
from simtake.render.renderer import Renderer, camera_names
from simtake.render.sizes import Size
from simtake.render.video import VideoWriter

_LARGEST = {"mp4": (1280, 720), "gif": (640, 480), "png": (1920, 1080)}
_PALETTE_SAMPLES = 8


def write_pictures(
    arrangement: Arrangement,
    file: PathLike,
    format: str,
    *,
    fps: float,
    camera: str | None = None,
    size: Size | None = None,
) -> None:
    """Write a video with a frame every 1/fps, up to the first at or after the end; or a still of the start.

    `camera` is one of the stage's, or an image channel, which wins if both have the name.
    """
    if format not in _LARGEST:
        raise InputError(f"Cannot write pictures as {format!r}: the formats are {', '.join(_LARGEST)}.")
    fps = checked_rate(fps)
    if format == "mp4":
        require("av", "video", "Writing a video")
    if format == "gif" and fps > gif.MOST_FPS:
        if fps != arrangement.lanes[0].take.fps:
            warn(f"A GIF plays at most {gif.MOST_FPS:g} frames a second, so it has that many, not {fps:g}.")
        fps = gif.MOST_FPS
    times = np.arange(math.ceil((arrangement.duration - SAME_TIME) * fps) + 1) / fps
    with _source(arrangement, camera, size, _LARGEST[format]) as source, atomic(Path(file).expanduser()) as partial:
        if format == "png":
            Image.fromarray(source.picture(0.0)).save(partial, "PNG")
        elif format == "gif":
            samples = list(source.pictures(np.linspace(0, times[-1], min(len(times), _PALETTE_SAMPLES))))
            gif.write_gif(partial, _pictures(source, times), len(times), fps, samples)
        else:
            with VideoWriter(partial, fps, source.size) as video:
                for picture in _pictures(source, times):
                    video.add(picture)
            if video.size != source.size:
                warn("H.264 needs even sides, so the video is {}x{}.".format(*video.size))
        warn_all(source.warnings)


def _source(arrangement: Arrangement, camera: str | None, size: Size | None, within: Size) -> Footage | Renderer:
    first = arrangement.lanes[0].take
    if camera is None and not (first.paths or first.stage):
        camera = next(iter(image_channels(first)), None)
    if camera is not None and any(camera in image_channels(lane.take) for lane in arrangement.lanes):
        return Footage(arrangement, camera, size)
    if camera in first.channels and camera not in camera_names(first):
        raise InputError(f"The channel {camera!r} has no image in this part of the take, so it cannot be the camera.")
    return Renderer(arrangement, camera=camera, size=size, within=within)


def _pictures(source: Footage | Renderer, times: np.ndarray) -> Iterator[np.ndarray]:
    with progress.task("Drawing frames", len(times)) as advance:
        for picture in source.pictures(times):
            yield picture
            advance(1)
