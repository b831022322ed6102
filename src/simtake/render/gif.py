"""Pictures as a GIF that loops, with one palette for all of them."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import Image
from PIL.GifImagePlugin import getdata, getheader

MOST_FPS = 50.0
"""Browsers slow down a GIF whose frames are shorter than two hundredths of a second."""

_CLEAR = 255
"""The colour that leaves a pixel as it was. Those below it are the palette."""
_LEAVE = 1
"""The disposal method by which a frame stays beneath the next."""
_LONGEST_DELAY = 0xFFFF

_PATTERN = np.array([[0, 8, 2, 10], [12, 4, 14, 6], [3, 11, 1, 9], [15, 7, 13, 5]], np.int16) // 3 - 2
"""An ordered dither. It stays where it is, so what stands still neither flickers nor takes room."""


def write_gif(
    file: Path, pictures: Iterable[np.ndarray], count: int, fps: float, samples: Sequence[np.ndarray]
) -> None:
    """Write `count` pictures in the colours of `samples`. Delays are whole hundredths, and add up to the right time.

    Pillow's `save` would hold every frame until the last, so they go through its encoder one at a time.
    """
    palette = _palette(samples)
    delays = np.diff(np.round(np.arange(count + 1) * 100 / fps + 1e-6)).astype(int).tolist()
    frames = (Image.fromarray(_dithered(each)).quantize(palette=palette, dither=Image.Dither.NONE) for each in pictures)
    with file.open("wb") as output:
        shown = None
        for frame, delay in _held(map(np.asarray, frames), delays):
            if shown is None:
                screen = Image.new("P", frame.shape[::-1])
                screen.putpalette(bytes(palette.getpalette() or ()).ljust(3 * 256, b"\0"))
                output.writelines(getheader(screen, info={"loop": 0})[0])
            patch, corner = (frame, (0, 0)) if shown is None else _changes(shown, frame)
            options = {"duration": 10 * delay, "disposal": _LEAVE, "transparency": None if shown is None else _CLEAR}
            output.writelines(getdata(Image.fromarray(patch), corner, **options))
            shown = frame
        output.write(b";")


def _held(frames: Iterator[np.ndarray], delays: list[int]) -> Iterator[tuple[np.ndarray, int]]:
    """Equal frames in a row become one, which lasts as long."""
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


def _dithered(picture: np.ndarray) -> np.ndarray:
    rows, columns = (np.arange(side) % 4 for side in picture.shape[:2])
    return (picture + _PATTERN[rows[:, None], columns, None]).clip(0, 255).astype(np.uint8)
