"""Obstacles by their bounding boxes: what stands on what, and what a line passes through."""

from collections.abc import Iterable, Mapping

import numpy as np

from simtake.cell.cycles.history import as_row
from simtake.cell.parts import Obstacle, ObstacleShape
from simtake.geometry import transforms

_RESTING = 0.005
"""Metres. An object whose underside is this near the top of another stands on it."""

_UP = np.array([0.0, 0.0, 1.0])
_PARALLEL = 1e-9


def foot(obstacle: Obstacle) -> np.ndarray:
    """The point below an obstacle's centre that is as low as the obstacle reaches."""
    shape, box = obstacle.shape, obstacle.shape.corners
    up = transforms.rotate(transforms.conjugate(obstacle.pose.wxyz), _UP)
    if shape.vertices is not None:
        depth = ((box.mean(axis=0) - shape.vertices) @ up).max()
    elif shape.kind == "box":
        depth = box[1] @ np.abs(up)
    else:
        radius, length = (*shape.size, 0.0)[:2]
        depth = length / 2 * abs(up[2]) + radius * (np.hypot(*up[:2]) if shape.kind == "cylinder" else 1)
    return obstacle.pose.position + transforms.rotate(obstacle.pose.wxyz, box.mean(axis=0)) - depth * _UP


def crosses(
    shape: ObstacleShape, rows: np.ndarray, start: np.ndarray, end: np.ndarray, margin: float = 0.0
) -> np.ndarray:
    """Whether lines meet the box around a shape that has the poses `rows`. Leading axes broadcast."""
    box = shape.corners + np.array([[-margin], [margin]])
    enters, leaves = _passage(box, _inside(rows, start), _inside(rows, end))
    return np.maximum(enters.max(axis=-1), 0) <= np.minimum(leaves.min(axis=-1), 1)


def standing_on(support: Obstacle, feet: Mapping[str, np.ndarray]) -> list[str]:
    """Those of some objects that stand on an obstacle, or in it if it is a mesh, which may be a bin."""
    points, row = np.reshape(list(feet.values()), (-1, 3)), as_row(support.pose)
    above, below = points + _RESTING * _UP, points - _RESTING * _UP
    standing = crosses(support.shape, row, above, below, margin=1e-6)
    if support.shape.kind != "mesh":
        standing &= ~crosses(support.shape, row, above, above)
    return [name for name, stands in zip(feet, standing, strict=True) if stands and name != support.name]


def with_loads(names: Iterable[str], obstacles: Mapping[str, Obstacle], feet: Mapping[str, np.ndarray]) -> list[str]:
    """Some obstacles, and all of `feet` that are stacked on them."""
    stack = list(names)
    for name in stack:
        stack += [load for load in standing_on(obstacles[name], feet) if load not in stack]
    return stack


def seconds_over(support: Obstacle, point: np.ndarray, velocity: np.ndarray) -> float:
    """How long a point that moves at a level velocity stays above an obstacle."""
    row = as_row(support.pose)
    start, end = _inside(row, point), _inside(row, point + velocity)
    leaves = _passage(support.shape.corners, start, end)[1]
    return float(leaves[np.abs(end - start) > 1e-3 * np.linalg.norm(velocity)].min())


def _inside(rows: np.ndarray, points: np.ndarray) -> np.ndarray:
    return transforms.rotate(transforms.conjugate(rows[..., 3:]), points - rows[..., :3])


def _passage(box: np.ndarray, start: np.ndarray, end: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each axis, how far from `start` to `end` a line comes between a box's two faces, and leaves them."""
    way = np.where(np.abs(end - start) < _PARALLEL, _PARALLEL**2, end - start)
    low, high = (box[0] - start) / way, (box[1] - start) / way
    return np.minimum(low, high), np.maximum(low, high)
