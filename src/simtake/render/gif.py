"""Pictures as a GIF that loops, with one palette for all of them."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

MOST_FPS = 50.0
"""Browsers slow down a GIF whose frames are shorter than two hundredths of a second."""

_PATTERN = np.array([[0, 8, 2, 10], [12, 4, 14, 6], [3, 11, 1, 9], [15, 7, 13, 5]], np.int16) // 3 - 2
"""An ordered dither. It stays where it is, so what stands still neither flickers nor takes room."""


def write_gif(
    file: Path, pictures: Iterable[np.ndarray], count: int, fps: float, samples: Sequence[np.ndarray]
) -> None:
    """Write `count` pictures in the colours of `samples`. Delays are whole hundredths, and add up to the right time."""
    palette = _palette(samples)
    delays = 10 * np.diff(np.round(np.arange(count + 1) * 100 / fps + 1e-6)).astype(int)
    frames = (Image.fromarray(_dithered(each)).quantize(palette=palette, dither=Image.Dither.NONE) for each in pictures)
    duration = delays.tolist() if count > 1 else int(delays[0])
    next(frames).save(file, "GIF", save_all=True, append_images=frames, duration=duration, loop=0)


def _palette(samples: Sequence[np.ndarray]) -> Image.Image:
    """Colours count by the root of their area, so that a small bright object keeps its own beside a wide floor."""
    pixels = np.concatenate([each.reshape(-1, 3) for each in samples]).astype(np.int32)
    _, firsts, counts = np.unique((pixels >> 2) @ [1 << 12, 1 << 6, 1], return_index=True, return_counts=True)
    weighted = np.repeat(pixels[firsts], np.sqrt(counts).astype(int), axis=0).astype(np.uint8)
    return Image.fromarray(weighted[None]).quantize(255, Image.Quantize.MEDIANCUT, kmeans=64)


def _dithered(picture: np.ndarray) -> np.ndarray:
    rows, columns = (np.arange(side) % 4 for side in picture.shape[:2])
    return (picture + _PATTERN[rows[:, None], columns, None]).clip(0, 255).astype(np.uint8)
