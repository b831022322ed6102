"""Batches of oriented boxes.

Components come first: a batch of vectors is (3, ...). All arithmetic is element by element, never a matrix product,
so that a result does not depend, even in its last bit, on what else is in the batch.
"""

from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from simtake.geometry import transforms

_NEXT, _LAST = [1, 2, 0], [2, 0, 1]


@dataclass(frozen=True)
class Boxes:
    """Posed boxes, packed in one (25, ...) array so that a batch is gathered or stored in one step."""

    data: np.ndarray

    @classmethod
    def at(cls, origin: np.ndarray, wxyz: np.ndarray, bounds: np.ndarray) -> "Boxes":
        """Boxes whose frames have these poses. `bounds` is (2, 3, ...), and all three have equally many batch axes."""
        boxes = cls(np.empty((25, *np.broadcast_shapes(origin.shape[1:], wxyz.shape[1:], bounds.shape[2:]))))
        data, (w, x, y, z) = boxes.data, wxyz
        data[0:3], data[3:7], data[22:25] = origin, wxyz, (bounds[1] - bounds[0]) / 2
        xx, yy, zz, xy, xz, yz, wx, wy, wz = x * x, y * y, z * z, x * y, x * z, y * z, w * x, w * y, w * z
        data[7], data[8], data[9] = 0.5 - yy - zz, xy - wz, xz + wy
        data[10], data[11], data[12] = xy + wz, 0.5 - xx - zz, yz - wx
        data[13], data[14], data[15] = xz - wy, yz + wx, 0.5 - xx - yy
        data[7:16] *= 2
        data[16:19] = origin + to_world(boxes.axes, (bounds[0] + bounds[1]) / 2)
        data[19:22] = to_world(np.abs(boxes.axes), boxes.half)
        return boxes

    def __getitem__(self, index: Any) -> "Boxes":
        return Boxes(self.data[(slice(None), *index) if isinstance(index, tuple) else (slice(None), index)])

    @property
    def origin(self) -> np.ndarray:
        return self.data[0:3]

    @property
    def wxyz(self) -> np.ndarray:
        return self.data[3:7]

    @property
    def axes(self) -> np.ndarray:
        """(3, 3, ...): column i is the box's own axis i."""
        return self.data[7:16].reshape(3, 3, *self.data.shape[1:])

    @property
    def centre(self) -> np.ndarray:
        return self.data[16:19]

    @property
    def extent(self) -> np.ndarray:
        """Half the size along the world's axes."""
        return self.data[19:22]

    @property
    def half(self) -> np.ndarray:
        """Half the size along its own axes."""
        return self.data[22:25]

    @property
    def bottom(self) -> np.ndarray:
        return self.data[18] - self.data[21]

    @property
    def top(self) -> np.ndarray:
        return self.data[18] + self.data[21]

    def shift(self, offset: np.ndarray) -> None:
        """Move them, in place."""
        self.data[0:3] += offset
        self.data[16:19] += offset

    def carrying(self, position: np.ndarray, wxyz: np.ndarray, bounds: np.ndarray) -> "Boxes":
        """Boxes whose poses are given in these boxes' frames."""
        return Boxes.at(self.origin + to_world(self.axes, position), multiply(self.wxyz, wxyz), bounds)


def to_world(axes: np.ndarray, vector: np.ndarray) -> np.ndarray:
    """A vector that is given along `axes`, in the world."""
    return axes[:, 0] * vector[0] + axes[:, 1] * vector[1] + axes[:, 2] * vector[2]


def to_local(axes: np.ndarray, vector: np.ndarray) -> np.ndarray:
    """A world vector's components along `axes`."""
    return axes[0] * vector[0] + axes[1] * vector[1] + axes[2] * vector[2]


def axis_cosines(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The cosine between axis i of `a` and axis j of `b`, at [i, j]."""
    return to_local(a[:, :, None], b[:, None])


def multiply(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The rotation `b`, then `a`."""
    return transforms.multiply(a.T, b.T).T


def apply_yaw(yaw: np.ndarray, wxyz: np.ndarray) -> np.ndarray:
    """(4, ...): the rotation `wxyz`, then `yaw` about the world's Z."""
    cosine, sine, (w, x, y, z) = np.cos(yaw / 2), np.sin(yaw / 2), wxyz
    return np.array([cosine * w - sine * z, cosine * x - sine * y, cosine * y + sine * x, cosine * z + sine * w])


def from_angles(roll: Any, pitch: Any, yaw: Any) -> np.ndarray:
    """(4, ...): roll about X, then pitch about Y, then yaw about Z."""
    (cr, sr), (cp, sp) = ((np.cos(angle / 2), np.sin(angle / 2)) for angle in (roll, pitch))
    return apply_yaw(yaw, np.array([cp * cr, cp * sr, sp * cr, -sp * sr]))


def gaps(a: Boxes, b: Boxes) -> np.ndarray:
    """(M,) the widest gap along any separating axis: never more than the distance, and negative where they overlap."""
    cosines, offset = axis_cosines(a.axes, b.axes), b.centre - a.centre
    size, in_a = np.abs(cosines), to_local(a.axes, offset)
    from_a = np.abs(in_a) - a.half - to_world(size, b.half)
    from_b = np.abs(to_local(b.axes, offset)) - b.half - to_local(size, a.half)
    widest = np.maximum(from_a, from_b).max(axis=0)
    skew = np.flatnonzero(size.max(axis=(0, 1)) < 1 - 1e-12)  # With an axis in common, edges add no new direction.
    if len(skew):
        edges = _edge_gaps(cosines[..., skew], in_a[:, skew], a.half[:, skew], b.half[:, skew])
        widest[skew] = np.maximum(widest[skew], edges)
    return widest


def _edge_gaps(cosines: np.ndarray, offset: np.ndarray, half_a: np.ndarray, half_b: np.ndarray) -> np.ndarray:
    """The widest gap across an edge of each box. `offset` is along the first box's axes."""
    size = np.abs(cosines)
    apart = np.abs(offset[_LAST, None] * cosines[_NEXT] - offset[_NEXT, None] * cosines[_LAST])
    reach_a = half_a[_NEXT, None] * size[_LAST] + half_a[_LAST, None] * size[_NEXT]
    reach_b = half_b[_NEXT] * size[:, _LAST] + half_b[_LAST] * size[:, _NEXT]
    return ((apart - reach_a - reach_b) / np.sqrt(1 - cosines * cosines)).max(axis=(0, 1))


def box_corners(bounds: np.ndarray, positions: np.ndarray, wxyzs: np.ndarray) -> np.ndarray:
    """(N, 8, 3) world corners of the box `bounds`, (2, 3), in frames at `positions`, (N, 3), and `wxyzs`, (N, 4)."""
    corners = np.array(list(product(*np.asarray(bounds, float).T)))
    return np.asarray(positions)[..., None, :] + transforms.rotate(np.asarray(wxyzs)[..., None, :], corners)
