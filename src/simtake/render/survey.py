"""What a scene is about, as opposed to the room that it stands in."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from simtake.core.arranging import Arrangement
from simtake.render.scenery import Piece, Scenery

_ARMS_REACH = 1.5
"""Metres within which furniture belongs in the picture, however small the moving thing is."""
_GLIMPSES = 12
_MOST_POSES = 200_000
_EMPTY = np.array([[-0.5, -0.5, 0.0], [0.5, 0.5, 0.5]])


@dataclass(frozen=True)
class Survey:
    """Where to look, and where shadows are needed.

    Attributes:
        points: (N, 3) round all of the motion and the furniture near it.
        ground: The height for a stand-in floor, or None if the scene's own fills the picture.
    """

    points: np.ndarray
    ground: float | None

    @cached_property
    def centre(self) -> np.ndarray:
        return (self.points.min(axis=0) + self.points.max(axis=0)) / 2

    @cached_property
    def radius(self) -> float:
        return max(float(np.linalg.norm(self.points - self.centre, axis=1).max()), 1e-6)


def survey(scenery: Scenery, arrangement: Arrangement, *, thorough: bool) -> Survey:
    """Look at a scene's start, middle and end; if `thorough`, also in between and wherever a body goes furthest."""
    times = np.linspace(0, arrangement.duration, _GLIMPSES if thorough else 3)
    times = np.unique([*times, *(_furthest_times(arrangement) if thorough else ())])
    moments = scenery.moments(times)
    first = next(moments).pieces
    lively = np.concatenate([_lively(first), *(_lively(moment.pieces) for moment in moments)])
    still = _corners([piece for piece in first if not piece.lively and not piece.endless])
    sizes = np.ptp(still, axis=1)
    widths = sizes[:, :2].min(axis=1)
    flat = sizes[:, 2] < 0.06 * widths
    span = np.clip(_extent(np.concatenate([lively, still[~flat]]))[:2].max(), 2, 10)
    floors = flat & (widths > 0.8 * span)
    things = still[~floors]
    if len(lively):
        reach = max(float(np.linalg.norm(_extent(lively))), _ARMS_REACH)
        gaps = np.maximum(things.min(axis=1) - lively.max(axis=(0, 1)), lively.min(axis=(0, 1)) - things.max(axis=1))
        things = things[(gaps.max(axis=1) < reach / 2) & (np.linalg.norm(sizes[~floors], axis=1) < 2 * reach)]
    subject = np.concatenate([lively, things])
    points = next(each.reshape(-1, 3) for each in (subject, still, _EMPTY) if len(each))
    size = float(np.linalg.norm(np.ptp(points, axis=0)))
    if any(piece.endless for piece in first) or (widths[floors] > 4 * size).any():
        return Survey(points, None)
    return Survey(points, min(still[..., 2].min(initial=0), points[:, 2].min()) - 2e-3 * size)


def _lively(pieces: list[Piece]) -> np.ndarray:
    return _corners([piece for piece in pieces if piece.lively and not piece.endless])


def _corners(pieces: list[Piece]) -> np.ndarray:
    return np.concatenate([np.empty((0, 8, 3)), *(piece.corners for piece in pieces)])


def _extent(corners: np.ndarray) -> np.ndarray:
    return np.ptp(corners, axis=(0, 1)) if len(corners) else np.zeros(3)


def _furthest_times(arrangement: Arrangement) -> list[float]:
    """When a body is furthest along each axis, either way."""
    best = np.full(6, -np.inf)
    times = np.zeros(6)
    for lane in arrangement.lanes:
        take = lane.take
        if take.paths and len(take.times):
            step = 1 + len(take.times) * len(take.paths) * len(arrangement.lanes) // _MOST_POSES
            origin = take.origin if arrangement.side_by_side and take.origin is not None else 0.0
            positions = np.nan_to_num(np.asarray(take.positions[::step]) + origin)
            reached = np.concatenate([positions, -positions], axis=-1).max(axis=1)
            times = np.where(reached.max(axis=0) > best, lane.start + take.times[::step][reached.argmax(axis=0)], times)
            best = np.maximum(best, reached.max(axis=0))
    return times.tolist()
