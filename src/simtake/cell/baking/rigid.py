"""Whole arrays of poses in one another's frames. Leading axes broadcast."""

import numpy as np

from simtake.core import poses
from simtake.core.pose import Pose
from simtake.core.poses import Poses


def held(pose: Pose) -> Poses:
    """A pose as a track of one frame."""
    return pose.position[None], pose.wxyz[None]


def compose(frame: Poses, local: Poses) -> Poses:
    """Poses that are given in a frame, seen from outside it."""
    return frame[0] + poses.rotate(frame[1], local[0]), poses.multiply(frame[1], local[1])


def inverse(given: Poses) -> Poses:
    back = poses.conjugate(given[1])
    return -poses.rotate(back, given[0]), back


def relative(frame: Poses, world: Poses) -> Poses:
    """Poses seen from a frame."""
    return compose(inverse(frame), world)


def column(tracks: Poses, index: int) -> Poses:
    """One body's (T,) poses out of (T, B)."""
    return tracks[0][:, index], tracks[1][:, index]


def spread(track: Poses, frames: int) -> Poses:
    """A track of one frame, or of all, as a view with all."""
    positions, wxyzs = (np.broadcast_to(part, (frames, *part.shape[1:])) for part in track)
    return positions, wxyzs
