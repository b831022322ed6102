"""The checks that turn a caller's arguments into a camera."""

from typing import Any

import numpy as np

from simtake.cell.checks import finite
from simtake.core import poses
from simtake.core.errors import InputError
from simtake.core.pose import Pose, finite_vector


def looking(eye: np.ndarray, point: np.ndarray) -> Pose:
    """The pose at `eye` whose -Z points at `point`, with the world's Z up in the picture."""
    if not (distance := np.linalg.norm(eye - point)):
        raise InputError(f"A camera cannot look at {point.tolist()}, which is where it stands.")
    back = (eye - point) / distance
    right = np.cross([0, 0, 1], back) if np.hypot(*back[:2]) > 1e-9 else np.array([1.0, 0, 0])
    right /= np.linalg.norm(right)
    return Pose(eye, poses.wxyzs_of(np.array([right, np.cross(back, right), back])))


def checked_lens(fov: Any, resolution: Any) -> tuple[float, tuple[int, int]]:
    """A field of view in degrees, and a width and a height in pixels."""
    if not 0 < finite(fov, "fov") < 180:
        raise InputError(f"fov is degrees between 0 and 180, not {fov!r}.")
    width, height = finite_vector(resolution, 2, "resolution")
    if min(width, height) < 1 or width % 1 or height % 1:
        raise InputError(f"resolution is a width and a height in whole pixels, not {resolution!r}.")
    return float(fov), (int(width), int(height))
