"""One frame of a live scene, and a take of just that frame."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from simtake.core.series import Series
from simtake.core.take import Take
from simtake.geometry import transforms


class LiveFrame(NamedTuple):
    """World poses (B, 3) and (B, 4), and values by attribute path, at one time."""

    time: float
    positions: np.ndarray
    wxyzs: np.ndarray
    properties: dict[str, Any]

    def towards(self, later: "LiveFrame", time: float) -> "LiveFrame":
        fraction = min(max((time - self.time) / (later.time - self.time), 0.0), 1.0)

        def between(first: np.ndarray, second: np.ndarray) -> np.ndarray:
            return first + fraction * (second - first)

        wxyzs = transforms.slerp(self.wxyzs, later.wxyzs, np.full(len(self.wxyzs), fraction))
        properties = {path: between(value, later.properties[path]) for path, value in self.properties.items()}
        return LiveFrame(time, between(self.positions, later.positions), wxyzs, properties)


def still_take(paths: Sequence[str], stage: Path | None, frame: LiveFrame) -> Take:
    """A take of just one frame."""
    start = np.zeros(1)
    return Take(
        paths=tuple(paths),
        times=start,
        positions=frame.positions[None],
        wxyzs=frame.wxyzs[None],
        stage=stage,
        properties={path: Series(start, [value], "held") for path, value in frame.properties.items()},
    )
