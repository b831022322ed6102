"""An arrangement as an MP4, a GIF or a PNG."""

import json
import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from PIL.GifImagePlugin import getdata, getheader
from PIL.PngImagePlugin import PngInfo

from simtake.core import progress
from simtake.core.arrangement import Arrangement
from simtake.core.checks import checked_rate
from simtake.core.diagnostics import warn, warn_all
from simtake.core.errors import InputError
from simtake.core.extras import require
from simtake.core.files import PathLike, atomic
from simtake.core.take_ops import SAME_TIME
from simtake.render.options import ImageKind, RenderOptions, stored_labels
from simtake.render.renderer import ChannelImages, Renderer, Size, camera_names, image_channels
from simtake.render.video import VideoWriter

_MOST_GIF_FPS = 50.0
"""Browsers slow down a GIF whose frames are shorter than two hundredths of a second."""

_CLEAR = 255
"""The transparent index, which leaves a pixel unchanged. Lower indices are the palette."""
_LEAVE = 1
"""The disposal method by which a frame stays beneath the next."""
_LONGEST_DELAY = 0xFFFF

_PATTERN = np.array([[0, 8, 2, 10], [12, 4, 14, 6], [3, 11, 1, 9], [15, 7, 13, 5]], np.int16) // 3 - 2
"""An ordered dither. The pattern is fixed, so static parts of the image neither flicker nor add to the file."""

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
    **rendering: Any,
) -> None:
    """Write a video with a frame every 1/fps, up to the first at or after the end; or a still of the start.

    Args:
        camera: An added camera, an image channel or one of the take's cameras: the first of these that has the name.
        rendering: `add_cameras`, `geom_groups` and `from_stage`, as for a `Renderer`. With `depth` a PNG holds 16-bit
            millimetres, 0 where there is nothing; with `segmentation`, 16-bit labels, 65535 where there is nothing.
    """
    if format not in _LARGEST:
        raise InputError(f"Cannot write pictures as {format!r}: the formats are {', '.join(_LARGEST)}.")
    fps, options = checked_rate(fps), RenderOptions(**rendering)
    if len(options.extras) > (format == "png"):
        raise InputError("A PNG holds either depth or segmentation, and a video neither. Export them one at a time.")
    if format == "mp4":
        require("av", "video", "Writing a video")
    if format == "gif" and fps > _MOST_GIF_FPS:
        if fps != arrangement.lanes[0].take.fps:
            warn(f"A GIF plays at most {_MOST_GIF_FPS:g} frames a second, so it has that many, not {fps:g}.")
        fps = _MOST_GIF_FPS
    times = np.arange(math.ceil((arrangement.duration - SAME_TIME) * fps) + 1) / fps
    opened = _source(arrangement, camera, size, _LARGEST[format], options)
    with opened as source, atomic(Path(file).expanduser()) as partial:
        if options.extras and isinstance(source, Renderer):
            _write_numbers(partial, source, options.extras[0])
        elif format == "png":
            Image.fromarray(source.picture(0.0)).save(partial, "PNG")
        elif format == "gif":
            samples = list(source.pictures(np.linspace(0, times[-1], min(len(times), _PALETTE_SAMPLES))))
            write_gif(partial, _pictures(source, times), len(times), fps, samples)
        else:
            with VideoWriter(partial, fps, source.size) as video:
                for picture in _pictures(source, times):
                    video.add(picture)
            if video.size != source.size:
                warn("H.264 needs even sides, so the video is {}x{}.".format(*video.size))
        warn_all(source.warnings)


def _write_numbers(file: Path, renderer: Renderer, kind: ImageKind) -> None:
    """A 16-bit grey PNG, whose text says what the numbers mean."""
    text = PngInfo()
    if kind == "depth":
        millimetres = np.rint(renderer.depth(0.0, background=0).astype(np.float64) * 1000)
        pixels = np.where(millimetres <= 0xFFFF, millimetres.clip(0), 0).astype(np.uint16)
        text.add_text("unit", "mm")
    else:
        pixels = stored_labels(renderer, 0.0)
        text.add_text("labels", json.dumps(renderer.labels))
    Image.fromarray(pixels).save(file, "PNG", pnginfo=text)


def _source(
    arrangement: Arrangement, camera: str | None, size: Size | None, within: Size, options: RenderOptions
) -> AbstractContextManager[ChannelImages | Renderer]:
    first = arrangement.lanes[0].take
    if (camera := next(iter(options.added), None) if camera is None else camera) in options.added:
        return options.renderer(arrangement, camera, size, within)
    if camera is None and not (first.paths or first.stage):
        camera = next(iter(image_channels(first)), None)
    if camera is not None and any(camera in image_channels(lane.take) for lane in arrangement.lanes):
        options.refuse_unused(f"{camera!r} is a channel of recorded images.")
        return nullcontext(ChannelImages(arrangement, camera, size))
    if camera in first.channels and camera not in camera_names(first):
        raise InputError(f"The channel {camera!r} has no image in this part of the take, so it cannot be the camera.")
    return options.renderer(arrangement, camera, size, within)


def _pictures(source: ChannelImages | Renderer, times: np.ndarray) -> Iterator[np.ndarray]:
    with progress.task("Drawing frames", len(times)) as advance:
        for picture in source.pictures(times):
            yield picture
            advance(1)


def write_gif(
    file: Path, pictures: Iterable[np.ndarray], count: int, fps: float, samples: Sequence[np.ndarray]
) -> None:
    """Write `count` pictures in the colours of `samples`. Delays are whole hundredths, and add up to the right time.

    Pillow's `save` would hold every frame until the last, so they go through its encoder one at a time.
    """
    palette = _palette(samples)
    delays = np.diff(np.round(np.arange(count + 1) * 100 / fps + 1e-6)).astype(int).tolist()
    frames = (Image.fromarray(_dither(each)).quantize(palette=palette, dither=Image.Dither.NONE) for each in pictures)
    with file.open("wb") as output:
        shown = None
        for frame, delay in _merge_repeats(map(np.asarray, frames), delays):
            if shown is None:
                screen = Image.new("P", frame.shape[::-1])
                screen.putpalette(bytes(palette.getpalette() or ()).ljust(3 * 256, b"\0"))
                output.writelines(getheader(screen, info={"loop": 0})[0])
            patch, corner = (frame, (0, 0)) if shown is None else _changes(shown, frame)
            options = {"duration": 10 * delay, "disposal": _LEAVE, "transparency": None if shown is None else _CLEAR}
            output.writelines(getdata(Image.fromarray(patch), corner, **options))
            shown = frame
        output.write(b";")


def _merge_repeats(frames: Iterator[np.ndarray], delays: list[int]) -> Iterator[tuple[np.ndarray, int]]:
    """Merge consecutive equal frames into one, with the sum of their delays."""
    held, lasts = next(frames), delays[0]
    for frame, delay in zip(frames, delays[1:], strict=True):
        if lasts + delay > _LONGEST_DELAY or not np.array_equal(frame, held):
            yield held, lasts
            held, lasts = frame, 0
        lasts += delay
    yield held, lasts


def _changes(shown: np.ndarray, frame: np.ndarray) -> tuple[np.ndarray, tuple[int, int]]:
    """The smallest patch that turns one frame into the next, and its left and top."""
    differs = frame != shown
    rows, columns = (np.flatnonzero(differs.any(axis)).tolist() or [0] for axis in (1, 0))
    box = np.s_[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
    return np.where(differs[box], frame[box], np.uint8(_CLEAR)), (columns[0], rows[0])


def _palette(samples: Sequence[np.ndarray]) -> Image.Image:
    """Colours count by the root of their area, so that a small bright object keeps its own beside a wide floor."""
    pixels = np.concatenate([each.reshape(-1, 3) for each in samples]).astype(np.int32)
    _, firsts, counts = np.unique((pixels >> 2) @ [1 << 12, 1 << 6, 1], return_index=True, return_counts=True)
    weighted = np.repeat(pixels[firsts], np.sqrt(counts).astype(int), axis=0).astype(np.uint8)
    return Image.fromarray(weighted[None]).quantize(_CLEAR, Image.Quantize.MEDIANCUT, kmeans=64)


def _dither(picture: np.ndarray) -> np.ndarray:
    rows, columns = (np.arange(side) % 4 for side in picture.shape[:2])
    return (picture + _PATTERN[rows[:, None], columns, None]).clip(0, 255).astype(np.uint8)
