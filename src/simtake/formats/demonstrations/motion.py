"""The part of a take that is worked out from a demo's states."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from simtake.core.lazy import Array, LazyArray
from simtake.core.take import JointPrim


@dataclass(frozen=True)
class Motion:
    """Fields of a `Take`.

    Attributes:
        scene: What to call the stage, whose file may be a temporary one.
        lack: Why there is nothing, or too little, to draw, and what to do about it.
        missing: The files that the model names and that were not found.
        files: Where the others are, by the paths that it gives.
        camera: Where to look from at first, and at which point.
    """

    paths: tuple[str, ...]
    positions: Array
    wxyzs: Array
    stage: Path | None = None
    joints: Mapping[str, Array] = field(default_factory=dict)
    joint_prims: Mapping[str, JointPrim] = field(default_factory=dict)
    warnings: Sequence[str] = ()
    scene: str | None = None
    lack: str | None = None
    missing: Sequence[str] = ()
    files: Mapping[str, Path] = field(default_factory=dict)
    camera: list[list[float]] | None = None

    @classmethod
    def none(cls, frames: int, **fields: Any) -> "Motion":
        """No bodies."""
        return cls((), np.empty((frames, 0, 3)), np.empty((frames, 0, 4)), **fields)


def columns(table: Array, places: Mapping[str, int]) -> dict[str, Array]:
    """Columns of a (T, N) table by name, without reading anything yet."""

    def read(place: int, start: int, stop: int) -> np.ndarray:
        return table[start:stop][:, place]

    return {name: LazyArray((len(table),), np.float64, partial(read, place)) for name, place in places.items()}
