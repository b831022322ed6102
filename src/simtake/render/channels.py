"""Pictures that were recorded, which need no drawing."""

from collections.abc import Iterator
from typing import Self

import numpy as np
from PIL import Image

from simtake.core.arranging import Arrangement
from simtake.core.colours import white_level
from simtake.core.editing import SAME_TIME
from simtake.core.pictures import can_be_picture, is_picture
from simtake.core.series import Series
from simtake.core.take import Take
from simtake.render.sizes import Size, checked_size


def image_channels(take: Take) -> list[str]:
    """The channels that can be shown as pictures. Any that may as well be matrices come last."""
    firsts = {name: np.asarray(series.values[0]) for name, series in take.channels.items() if len(series)}
    shown = [name for name, sample in firsts.items() if can_be_picture(sample)]
    return sorted(shown, key=lambda name: not is_picture(firsts[name]))


class Footage:
    """An image channel in the place of a `Renderer`: at any time, the latest picture."""

    def __init__(self, arrangement: Arrangement, name: str, size: Size | None) -> None:
        lane, *others = (lane for lane in arrangement.lanes if name in image_channels(lane.take))
        self._series, self._start = lane.take.channels[name], lane.start
        first = np.asarray(self._series.values[0])
        self._black, self._white = _levels(self._series, first)
        self.size = (first.shape[1], first.shape[0]) if size is None else checked_size(size)
        shown = f"Only environment {lane.take.env}'s {name!r} is shown. Choose another with envs= (--envs)."
        self.warnings = [shown] * bool(others)

    def picture(self, time: float) -> np.ndarray:
        row = max(int(np.searchsorted(self._series.times, time - self._start + SAME_TIME, "right")) - 1, 0)
        sample = np.atleast_3d(self._series.values[row])[..., :3]
        if sample.dtype != np.uint8:
            levels = np.nan_to_num((sample.astype(np.float64) - self._black) / (self._white - self._black))
            sample = (levels.clip(0, 1) * 255).round().astype(np.uint8)
        image = Image.fromarray(np.ascontiguousarray(np.broadcast_to(sample, (*sample.shape[:2], 3))))
        return np.asarray(image.resize(self.size, Image.Resampling.LANCZOS))

    def pictures(self, times: np.ndarray) -> Iterator[np.ndarray]:
        return map(self.picture, times.tolist())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        pass


def _levels(series: Series, first: np.ndarray) -> tuple[float, float]:
    """The numbers for black and white. They hold for the whole video, so that depth does not flicker."""
    rows = np.unique(np.linspace(0, len(series) - 1, 8).astype(int)).tolist()
    values = np.concatenate([np.ravel(series.values[row]) for row in rows]).astype(np.float64)
    values = values[np.isfinite(values)]
    low, high = (float(values.min()), float(values.max())) if len(values) else (0.0, 1.0)
    if first.ndim == 3 and first.shape[2] > 1:
        return 0.0, white_level(high)
    return low, high if high > low else low + 1
