"""The statistics that LeRobot normalises with, of an episode or of a whole dataset.

As in LeRobot, a quantile is the least value with that share of all values at or below it. All but `count` are floats,
whatever the feature's type: LeRobot cannot merge tables of episodes whose columns differ in type.
"""

import os
from typing import IO

import numpy as np
from PIL import Image

from simtake.formats.lerobot.dataset_files import MEGABYTE

Statistics = dict[str, np.ndarray]

QUANTILES = {"q01": 0.01, "q10": 0.10, "q50": 0.50, "q90": 0.90, "q99": 0.99}
_BLOCK_BYTES = 4 * MEGABYTE


def of_values(values: np.ndarray) -> Statistics:
    """The statistics of (N,) or (N, D) values. Each is (D,), and `count` is (1,)."""
    rows = values.reshape(len(values), -1).astype(np.float64)
    found = {"min": rows.min(axis=0), "max": rows.max(axis=0), "mean": rows.mean(axis=0), "std": rows.std(axis=0)}
    quantiles = np.quantile(rows, list(QUANTILES.values()), axis=0, method="inverted_cdf", overwrite_input=True)
    return found | {"count": np.array([len(rows)])} | dict(zip(QUANTILES, quantiles, strict=True))


class ColumnStore:
    """Every frame of one numeric feature, in a scratch file from which one column at a time is read.

    Quantiles of a dataset cannot be worked out from those of its episodes, and its frames may not fit in memory.
    """

    def __init__(self, scratch: IO[bytes]) -> None:
        self._scratch = scratch
        self._waiting: list[np.ndarray] = []
        self._waiting_bytes = 0
        self._blocks: list[tuple[int, int]] = []  # The offset of each block, and the bytes in one of its columns.

    def add(self, values: np.ndarray) -> None:
        """Append an episode's (N,) or (N, D) values. D and the type are the same in every episode."""
        if self._waiting_bytes >= _BLOCK_BYTES:
            self._write_block()
        self._waiting.append(values.reshape(len(values), -1))
        self._waiting_bytes += values.nbytes

    def statistics(self) -> Statistics:
        """The statistics of all frames, as `of_values` gives them."""
        latest = np.concatenate(self._waiting)
        columns = [of_values(self._column(number, tail)) for number, tail in enumerate(latest.T)]
        joined = {name: np.concatenate([column[name] for column in columns]) for name in columns[0]}
        return joined | {"count": columns[0]["count"]}

    def _write_block(self) -> None:
        columns = np.concatenate(self._waiting).T
        self._blocks.append((self._scratch.seek(0, os.SEEK_END), columns[0].nbytes))
        self._scratch.write(columns.tobytes())
        self._waiting, self._waiting_bytes = [], 0

    def _column(self, number: int, tail: np.ndarray) -> np.ndarray:
        parts = []
        for offset, size in self._blocks:
            self._scratch.seek(offset + number * size)
            parts.append(np.frombuffer(self._scratch.read(size), tail.dtype))
        return np.concatenate([*parts, tail])


class PixelHistogram:
    """How often each level occurs in each channel of some images.

    Args:
        levels: For images of one channel, the value that each of their codes stands for. By default they are RGB bytes.
    """

    def __init__(self, levels: np.ndarray | None = None) -> None:
        self._levels = np.arange(256) / 255 if levels is None else levels
        self._counts = np.zeros((3 if levels is None else 1, len(self._levels)), np.int64)
        self._images = 0

    def add(self, image: np.ndarray) -> None:
        """Count the pixels of an (H, W, 3) image of bytes, or of (H, W) codes."""
        if image.ndim == 3:
            self._counts += np.reshape(Image.fromarray(image).histogram(), (3, 256))
        else:
            self._counts += np.bincount(image.ravel(), minlength=len(self._levels))
        self._images += 1

    def update(self, other: "PixelHistogram") -> None:
        """Count the images of another histogram too."""
        self._counts += other._counts
        self._images += other._images

    def statistics(self) -> Statistics:
        """Each is (channels, 1, 1), with colours from 0 to 1, and `count` is the number of images."""
        running = self._counts.cumsum(axis=1)
        total = running[0, -1]
        mean = self._counts @ self._levels / total
        spread = np.sqrt((self._counts * (self._levels - mean[:, None]) ** 2).sum(axis=1) / total)

        def level(rank: float) -> np.ndarray:
            return self._levels[(running < rank).sum(axis=1)]

        found = {"min": level(1), "max": level(total), "mean": mean, "std": spread}
        found |= {name: level(share * total) for name, share in QUANTILES.items()}
        return {name: each.reshape(-1, 1, 1) for name, each in found.items()} | {"count": np.array([self._images])}
