"""Ways to turn and shift a held object so that it lies over its destination."""

import itertools
import math
from dataclasses import dataclass

import mujoco
import numpy as np

from simtake.layouts.environment import Asset
from simtake.physics.arms.chain import body_frame, frames
from simtake.physics.arms.surfaces import CORNERS

_MARGIN = 0.012  # Metres from the object to a wall or an edge, where there is room for it.


@dataclass(frozen=True)
class Area:
    """An upright box to put things in, or with no height, a top to put them on."""

    centre: np.ndarray  # (2,)
    yaw: float
    halves: np.ndarray  # (2,)
    floor: float
    rim: float


@dataclass(frozen=True)
class Drop:
    """A level motion of the held object."""

    motion: np.ndarray  # (4, 4), in the world.
    cost: float


def box_of(model: mujoco.MjModel, data: mujoco.MjData, asset: Asset, box: np.ndarray) -> np.ndarray:
    """(8, 3): the corners in the world of a box (2, 3) that is given in an asset's frame."""
    corners = box.mean(axis=0) + CORNERS * (box[1] - box[0]) / 2
    if asset.role == "reference":
        corners = asset.pose.apply(corners, asset.pose.wxyz)[0]
    frame = body_frame(data, model.body(asset.body).id)
    return corners @ frame[:3, :3].T + frame[:3, 3]


def area_of(model: mujoco.MjModel, data: mujoco.MjData, destination: Asset) -> Area:
    """A destination's hollow if it has one, or else its top, as it lies now."""
    corners = box_of(model, data, destination, destination.bounds if destination.cavity is None else destination.cavity)
    edges = corners[[4, 2, 1]] - corners[0]
    upright = np.argmax(np.abs(edges[:, 2]) / np.linalg.norm(edges, axis=1).clip(1e-9))
    level = np.delete(edges, upright, axis=0)[:, :2]
    rim = corners[:, 2].max()
    floor = rim if destination.cavity is None else corners[:, 2].min()
    yaw = float(np.arctan2(level[0, 1], level[0, 0]))
    return Area(corners.mean(axis=0)[:2], yaw, np.linalg.norm(level, axis=1) / 2, floor, rim)


def find_drops(points: np.ndarray, centre: np.ndarray, area: Area, *, is_shared: bool) -> list[Drop]:
    """Drops of an object with the outline `points` and the centre of mass `centre`, best first.

    It goes in the middle, unless the area `is_shared` with objects still to come.
    """
    flat, square = (points - centre)[:, :2], np.radians(np.arange(0, 90, 1.0))
    squared = min(square, key=lambda angle: np.ptp(flat @ _turn(angle).T, axis=0).prod())
    drops = []
    for step in range(24):
        turned = flat @ _turn(squared + step * np.pi / 12).T
        slack = area.halves - np.ptp(turned, axis=0) / 2
        is_balanced = area.floor == area.rim and slack.min() < 0
        middle = np.zeros(2) if is_balanced else (turned.min(axis=0) + turned.max(axis=0)) / 2
        misfit = 4 * (_MARGIN - slack).clip(0).sum() + (0.005 if step % 6 else 0.0)
        room = (slack - _MARGIN).clip(0, 0.15)
        for shift in itertools.product(*(sorted({-most, -most / 2, 0.0, most / 2, most}) for most in room)):
            motion = np.eye(3)
            motion[:2, :2] = _turn(area.yaw + squared + step * np.pi / 12)
            place = np.append(area.centre + _turn(area.yaw) @ (shift - middle), centre[2])
            aside = math.hypot(*room) - math.hypot(*shift) if is_shared else math.hypot(*shift)
            drops.append(Drop(frames(place - motion @ centre, motion), misfit + 0.15 * aside))
    return sorted(drops, key=lambda drop: drop.cost)


def fits_in(points: np.ndarray, area: Area) -> bool:
    """Whether an outline, turned about the vertical, lies within an area."""
    sizes = (np.ptp(points[:, :2] @ _turn(angle).T, axis=0) for angle in np.radians(np.arange(0, 180, 2.0)))
    return any((size <= 2 * area.halves).all() for size in sizes)


def _turn(angle: float) -> np.ndarray:
    return np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
