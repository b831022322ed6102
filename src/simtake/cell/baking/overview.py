"""A camera that shows a whole cell from above, where OpenUSD's tools would otherwise look at it edge on."""

import math
from collections.abc import Iterable

import numpy as np
from pxr import Sdf

from simtake.cell.baking import paths
from simtake.cell.baking.scenery import add_camera
from simtake.cell.parts import Camera, Obstacle
from simtake.core import poses
from simtake.core.pose import Pose
from simtake.core.poses import aimed
from simtake.physics.to_usd.specs import Place

_WXYZ = aimed(azimuth=50, elevation=27)
_AXES = poses.rotation_matrices(_WXYZ)
_FOV = 40.0
_RESOLUTION = (1280, 960)
_MOST_FRAMES = 100
_LINK_REACH = 0.15
"""Metres that a link's shapes are taken to reach beyond its origin."""


def add_overview(layer: Sdf.Layer, positions: np.ndarray, obstacles: Iterable[Obstacle]) -> None:
    """Frame the (T, B, 3) positions of what moves, and the obstacles that are not as large as a floor."""
    moving = positions[:: math.ceil(len(positions) / _MOST_FRAMES)].reshape(-1, 3)
    still = np.array([(*each.pose.position, _radius(each)) for each in obstacles]).reshape(-1, 4)
    if len(moving):
        size = max(float(np.linalg.norm(np.ptp(moving, axis=0))), 0.5)
        still = still[
            (still[:, 3] < 0.6 * size) & (np.linalg.norm(still[:, :3] - moving.mean(axis=0), axis=1) < 2 * size)
        ]
    centres = np.concatenate([moving, still[:, :3]])
    if not len(centres):
        return
    radii = np.append(np.full(len(moving), _LINK_REACH), still[:, 3])[:, None]
    seen = centres @ _AXES.T
    middle = ((seen - radii).min(axis=0) + (seen + radii).max(axis=0)) / 2
    slopes = math.tan(math.radians(_FOV) / 2) * np.divide(_RESOLUTION, _RESOLUTION[0])
    distance = float(((seen - middle)[:, 2:] + (np.abs(seen - middle)[:, :2] + radii) / slopes).max())
    pose = Pose((middle + np.array([0, 0, distance])) @ _AXES, _WXYZ)
    camera = Camera("", pose, None, None, _FOV, _RESOLUTION)
    add_camera(layer, Place(paths.OVERVIEW), camera, (distance / 100, distance * 100))


def _radius(obstacle: Obstacle) -> float:
    shape = obstacle.shape
    if shape.vertices is not None:
        return float(np.linalg.norm(shape.vertices, axis=1).max())
    return math.hypot(*shape.size) / 2 if shape.kind == "box" else shape.size[0] + sum(shape.size[1:]) / 2
