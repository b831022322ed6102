"""Whole arrays of poses in one another's frames. Leading axes broadcast."""

from collections.abc import Sequence

import numpy as np

from simtake.geometry import transforms
from simtake.geometry.pose import Pose
from simtake.geometry.transforms import Poses

ORIGIN = Pose()


def still(pose: Pose) -> Poses:
    """A pose as a track of one frame."""
    return pose.position[None], pose.wxyz[None]


def compose(frame: Poses, local: Poses) -> Poses:
    """Poses that are given in a frame, seen from outside it."""
    return frame[0] + transforms.rotate(frame[1], local[0]), transforms.multiply(frame[1], local[1])


def carried(frame: Poses, position: np.ndarray, wxyz: np.ndarray) -> Poses:
    """As `compose` for (T,) poses and one that is fixed in them, and much quicker."""
    positions = frame[0] + pointing(frame[1], position) if position.any() else frame[0]
    return positions, turned(frame[1], wxyz) if wxyz[0] != 1 or wxyz[1:].any() else frame[1]


def turned(wxyzs: np.ndarray, wxyz: np.ndarray) -> np.ndarray:
    """(T, 4) quaternions, each times one more. That is linear in them, so it is one matrix product."""
    w, x, y, z = wxyz.tolist()
    return (np.array([[w, -x, -y, -z], [x, w, z, -y], [y, -z, w, x], [z, y, -x, w]]) @ wxyzs.T).T


def pointing(wxyzs: np.ndarray, vector: np.ndarray) -> np.ndarray:
    """(T, 3) one vector under each of (T, 4) rotations."""
    w, x, y, z = wxyzs.T
    a, b, c = vector.tolist()
    i, j, k = 2 * np.array([[0, c, -b], [-c, 0, a], [b, -a, 0]]) @ wxyzs.T[1:]
    return np.array([a + w * i + y * k - z * j, b + w * j + z * i - x * k, c + w * k + x * j - y * i]).T


def inverse(given: Poses) -> Poses:
    back = transforms.conjugate(given[1])
    return -transforms.rotate(back, given[0]), back


def relative(frame: Poses, world: Poses) -> Poses:
    """Poses seen from a frame."""
    return compose(inverse(frame), world)


def column(tracks: Poses, index: int) -> Poses:
    """One body's (T,) poses out of (T, B)."""
    return tracks[0][:, index], tracks[1][:, index]


def stacked(tracks: Sequence[Poses], frames: int) -> Poses:
    """(T, B) poses out of B tracks, each of one frame or of all."""
    positions, wxyzs = (np.empty((frames, len(tracks), width)) for width in (3, 4))
    for index, track in enumerate(tracks):
        positions[:, index], wxyzs[:, index] = track
    return positions, wxyzs


def spread(track: Poses, frames: int) -> Poses:
    """A track of one frame, or of all, as a view with all."""
    positions, wxyzs = (np.broadcast_to(part, (frames, *part.shape[1:])) for part in track)
    return positions, wxyzs
