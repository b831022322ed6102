"""Places where two fingers, pointing down, could hold an object. Its surroundings play no part here."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

_HEADINGS = 12
_PAD = 0.01  # Half a finger's width. All lengths are in metres.
_ROOM = 0.003  # On either side between the open fingers and the object.
_FINGER_GAP = 0.02  # Parts of an object this far apart have room for a finger between them.
_GROUND = 0.0015  # From the fingertips to what the object rests on.
_BELOW_CENTRE = 0.015
_SHALLOW = 0.018
_WEDGE = 0.009  # Sides that slant more than this squeeze out of the fingers.
_FEWEST_POINTS = 12


@dataclass(frozen=True)
class Grasp:
    """Where the fingertips go, in the world, and the heading along which they close."""

    position: np.ndarray
    yaw: float
    width: float
    bite: float  # How far the fingers go down the object's sides.
    cost: float


def find_grasps(points: np.ndarray, centre: np.ndarray, axes: np.ndarray, opening: float, depth: float) -> list[Grasp]:
    """Grasps of a cloud of points, best first: on facing sides, near the centre of mass `centre`.

    `axes` (3, 3) are the object's, whose headings are tried as well as a regular fan. `opening` and `depth` are the
    width and the height of the room between the fingers.
    """
    own = [np.arctan2(y, x) for x, y, z in axes.T if abs(z) < 0.8]
    yaws = [own[0] + step * np.pi / _HEADINGS for step in range(_HEADINGS)]
    yaws += [yaw for yaw in own[1:] if np.abs(np.sin(yaw - np.array(yaws))).min() > 0.02]
    grasps = [grasp for yaw in yaws for grasp in _at_heading(points, centre, yaw, opening, depth)]
    return sorted(grasps, key=lambda grasp: grasp.cost)


def _at_heading(points: np.ndarray, centre: np.ndarray, yaw: float, opening: float, depth: float) -> Iterator[Grasp]:
    turn = np.array([[np.sin(yaw), np.cos(yaw), 0], [-np.cos(yaw), np.sin(yaw), 0], [0, 0, 1]])
    local = (points - centre) @ turn
    local = local[np.argsort(local[:, 1], kind="stable")]
    lowest, (start, end) = local[:, 2].min() + _GROUND, (np.ptp(local[:, 0]) * np.array([-1, 1]) / _PAD).astype(int)
    for x in _PAD * np.arange(start, end + 1):
        strip = local[np.abs(local[:, 0] - x) < _PAD] - [x, 0, 0]
        if len(strip) < _FEWEST_POINTS:
            continue
        top = strip[:, 2].max()
        deep = max(lowest, top - depth, min(-_BELOW_CENTRE, top - _SHALLOW))
        for z in sorted({deep, max(deep, top - _SHALLOW), max(deep, (deep + top - _SHALLOW) / 2)}):
            above = strip[strip[:, 2] > z]
            for part in _parts(above, opening):
                width, y = part[-1, 1] - part[0, 1], (part[-1, 1] + part[0, 1]) / 2
                if len(part) >= _FEWEST_POINTS and width < opening - 2 * _ROOM and (slant := _slant(part)) < _WEDGE:
                    cost = np.hypot(x, y) + 0.2 * width + 8 * slant + (z - deep)
                    yield Grasp(centre + turn @ [x, y, z], float(yaw), float(width), float(top - z), float(cost))


def _parts(strip: np.ndarray, opening: float) -> list[np.ndarray]:
    """The strip whole if it fits between the fingers, or else cut where a finger can go through it."""
    if not len(strip):
        return []
    cuts = np.flatnonzero((np.diff(strip[:, 1]) > _FINGER_GAP) & (np.ptp(strip[:, 1]) > opening)) + 1
    return [strip[start:end] for start, end in itertools.pairwise([0, *cuts, len(strip)])]


def _slant(part: np.ndarray) -> float:
    """How far, in metres, the two sides are from lying flat against the fingers."""
    halves = [part[part[:, 0] < 0, 1], part[part[:, 0] >= 0, 1]]
    if not all(map(len, halves)):
        return np.inf
    return float(abs(halves[0][0] - halves[1][0]) + abs(halves[0][-1] - halves[1][-1]))
