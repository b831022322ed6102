"""Rotations, rigid poses and matrices on whole arrays. Quaternions are `wxyz` in the last axis; leading axes broadcast.

Matrices follow OpenUSD: row vectors, so a point maps to `p @ matrix`, row i is the image of axis i, and the translation
is the last row. MuJoCo's `xmat` and the matrices of mesh files act on columns, and are transposed where they are read.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from simtake.core.errors import InputError

Poses = tuple[np.ndarray, np.ndarray]
"""Positions (..., 3) and `wxyz` quaternions (..., 4)."""

NEAR = 32.0
"""Metres from the origin, along each axis, within which float32 rounds a coordinate by less than 2e-6 m."""

IDENTITY_WXYZ = np.array([1.0, 0.0, 0.0, 0.0])
XYZW_TO_WXYZ = [3, 0, 1, 2]
WXYZ_TO_XYZW = [1, 2, 3, 0]

_Y_UP_TO_Z_UP = np.array([np.sqrt(0.5), np.sqrt(0.5), 0.0, 0.0])


def dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Dot products over the last axis."""
    return np.einsum("...i,...i->...", a, b)


def unit(vectors: np.ndarray) -> np.ndarray:
    """Vectors scaled to length 1. A zero vector stays zero."""
    return vectors / np.maximum(np.sqrt(dot(vectors, vectors)), 1e-30)[..., None]


def normalized(wxyzs: np.ndarray) -> np.ndarray:
    """Unit quaternions, in float64."""
    wxyzs = np.asarray(wxyzs, np.float64)
    return wxyzs / np.sqrt(dot(wxyzs, wxyzs))[..., None]


def conjugate(wxyzs: np.ndarray) -> np.ndarray:
    """The inverse rotations."""
    return wxyzs * np.array([1.0, -1.0, -1.0, -1.0])


def multiply(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """The rotation `b`, then `a`."""
    aw, ax, ay, az = np.moveaxis(a, -1, 0)
    bw, bx, by, bz = np.moveaxis(b, -1, 0)
    return np.stack(
        [
            aw * bw - ax * bx - ay * by - az * bz,
            aw * bx + ax * bw + ay * bz - az * by,
            aw * by - ax * bz + ay * bw + az * bx,
            aw * bz + ax * by - ay * bx + az * bw,
        ],
        axis=-1,
    )


def rotate(wxyzs: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Rotate vectors by unit quaternions."""
    twice = 2 * cross(wxyzs[..., 1:], vectors)
    return vectors + wxyzs[..., :1] * twice + cross(wxyzs[..., 1:], twice)


def multiply_fixed(wxyzs: np.ndarray, wxyz: np.ndarray) -> np.ndarray:
    """`multiply` for (T, 4) quaternions and a single one, as one matrix product, which is much quicker."""
    w, x, y, z = wxyz.tolist()
    return (np.array([[w, -x, -y, -z], [x, w, z, -y], [y, -z, w, x], [z, y, -x, w]]) @ wxyzs.T).T


def rotate_fixed(wxyzs: np.ndarray, vector: np.ndarray) -> np.ndarray:
    """`rotate` for (T, 4) quaternions and a single vector, which is much quicker."""
    w, x, y, z = wxyzs.T
    a, b, c = vector.tolist()
    i, j, k = 2 * np.array([[0, c, -b], [-c, 0, a], [b, -a, 0]]) @ wxyzs.T[1:]
    return np.array([a + w * i + y * k - z * j, b + w * j + z * i - x * k, c + w * k + x * j - y * i]).T


def compose(frames: Poses, local: Poses) -> Poses:
    """Poses that are given in `frames`, expressed in the frames' parent."""
    return frames[0] + rotate(frames[1], local[0]), multiply(frames[1], local[1])


def compose_fixed(frames: Poses, position: np.ndarray, wxyz: np.ndarray) -> Poses:
    """`compose` for (T,) frames and a single pose that is fixed in them, which is much quicker."""
    positions = frames[0] + rotate_fixed(frames[1], position) if position.any() else frames[0]
    return positions, multiply_fixed(frames[1], wxyz) if wxyz[0] != 1 or wxyz[1:].any() else frames[1]


def inverse(poses: Poses) -> Poses:
    """The poses that undo these."""
    back = conjugate(poses[1])
    return -rotate(back, poses[0]), back


def relative(frames: Poses, others: Poses) -> Poses:
    """`others` as seen from `frames`."""
    back = conjugate(frames[1])
    return rotate(back, others[0] - frames[0]), multiply(back, others[1])


def select(poses: Poses, bodies: int | Sequence[int] | np.ndarray) -> Poses:
    """The poses of one body, or of several, out of (T, B) poses."""
    return poses[0][:, bodies], poses[1][:, bodies]


def stack(tracks: Sequence[Poses], frames: int) -> Poses:
    """(T, B) poses out of B tracks, each of one frame or of all `frames`."""
    positions, wxyzs = (np.empty((frames, len(tracks), width)) for width in (3, 4))
    for index, track in enumerate(tracks):
        positions[:, index], wxyzs[:, index] = track
    return positions, wxyzs


def broadcast(track: Poses, frames: int) -> Poses:
    """A track of one frame, or of all `frames`, as a view with all."""
    positions, wxyzs = (np.broadcast_to(part, (frames, *part.shape[1:])) for part in track)
    return positions, wxyzs


def cross(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """`np.cross`, without the checks that make it slow for small arrays."""
    a, b = np.asarray(a), np.asarray(b)
    ax, ay, az, bx, by, bz = a[..., 0], a[..., 1], a[..., 2], b[..., 0], b[..., 1], b[..., 2]
    return np.stack([ay * bz - az * by, az * bx - ax * bz, ax * by - ay * bx], axis=-1)


def aimed(azimuth: float, elevation: float) -> np.ndarray:
    """The `wxyz` orientation that looks down from a direction, in degrees. From azimuth 0 it looks along +Y."""
    yaw, pitch = np.radians(azimuth) / 2, np.radians(90 - elevation) / 2
    return multiply(np.array([np.cos(yaw), 0, 0, np.sin(yaw)]), np.array([np.cos(pitch), np.sin(pitch), 0, 0]))


def angle_between(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Radians between rotations. Exact near zero, where the arc cosine of a dot product is not."""
    rotation = multiply(conjugate(a), b)
    return 2 * np.arctan2(np.linalg.norm(rotation[..., 1:], axis=-1), np.abs(rotation[..., 0]))


def slerp(a: np.ndarray, b: np.ndarray, fractions: np.ndarray) -> np.ndarray:
    """Rotations part of the short way from `a` to `b`. `fractions` lacks the last axis."""
    a, b = normalized(a), normalized(b)
    cosine = dot(a, b)
    half_turns = np.arccos(np.minimum(np.abs(cosine), 1.0)) / np.pi
    weight_a = (1 - fractions) * np.sinc((1 - fractions) * half_turns)
    weight_b = np.copysign(fractions * np.sinc(fractions * half_turns), cosine)
    return normalized(weight_a[..., None] * a + weight_b[..., None] * b)


def rotation_matrices(wxyzs: np.ndarray) -> np.ndarray:
    """(..., 3, 3) matrices of unit quaternions."""
    products = wxyzs[..., :, None] * wxyzs[..., None, :]
    return np.eye(3) + (products.reshape(*wxyzs.shape[:-1], 16) @ _ROTATION_TERMS).reshape(*wxyzs.shape[:-1], 3, 3)


def _rotation_terms() -> np.ndarray:
    """(16, 9) what each product of two components adds to a matrix: v becomes v + 2w (u x v) + 2u x (u x v)."""
    axes, terms = np.eye(3), np.zeros((4, 4, 3, 3))
    terms[0, 1:] = 2 * cross(axes[:, None], axes)
    terms[1:, 1:] = 2 * cross(axes[:, None, None], cross(axes[:, None], axes))
    return terms.reshape(16, 9)


_ROTATION_TERMS = _rotation_terms()


def matrices(positions: np.ndarray, wxyzs: np.ndarray) -> np.ndarray:
    """(..., 4, 4) matrices of poses."""
    return matrices_from_axes(positions, rotation_matrices(wxyzs))


def matrices_from_axes(positions: np.ndarray, axes: np.ndarray) -> np.ndarray:
    """(..., 4, 4) matrices of frames with origins (..., 3) and rotation matrices (..., 3, 3)."""
    result = np.zeros((*positions.shape[:-1], 4, 4))
    result[..., :3, :3], result[..., 3, :3], result[..., 3, 3] = axes, positions, 1.0
    return result


def inverse_matrices(rigid: np.ndarray) -> np.ndarray:
    """The inverses of (..., 4, 4) matrices that have no scale or shear."""
    axes = rigid[..., :3, :3]
    return matrices_from_axes(-(axes * rigid[..., None, 3, :3]).sum(axis=-1), np.swapaxes(axes, -1, -2))


def wxyzs_of(rotations: np.ndarray) -> np.ndarray:
    """Quaternions, with w >= 0, of (..., 3, 3) rotation matrices."""
    (xx, xy, xz), (yx, yy, yz), (zx, zy, zz) = np.moveaxis(rotations, (-2, -1), (0, 1))
    # Row k is the quaternion times four times its component k; the largest component loses least precision.
    rows = np.array(
        [
            [1 + xx + yy + zz, yz - zy, zx - xz, xy - yx],
            [yz - zy, 1 + xx - yy - zz, xy + yx, zx + xz],
            [zx - xz, xy + yx, 1 - xx + yy - zz, yz + zy],
            [xy - yx, zx + xz, yz + zy, 1 - xx - yy + zz],
        ]
    )
    best = np.argmax(rows[range(4), range(4)], axis=0)
    wxyzs = normalized(np.moveaxis(np.take_along_axis(rows, best[None, None], axis=0)[0], 0, -1))
    return np.where(wxyzs[..., :1] < 0, -wxyzs, wxyzs)


def decompose(transforms: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Split (..., 4, 4) matrices into positions, `wxyz` rotations and the (..., 3, 3) stretch that comes first.

    The rotation is the nearest one (the polar decomposition), so the stretch is diagonal unless there is shear.
    A mirror goes into the stretch as three negative scales, as in OpenUSD's `GfTransform`.
    """
    linear = transforms[..., :3, :3]
    mirror = np.where(np.linalg.det(linear) < 0, -1.0, 1.0)[..., None, None]
    lengths = np.sqrt(dot(linear, linear))[..., None]
    rotations = mirror * linear / np.where(lengths > 0, lengths, 1.0)
    skewed = np.abs(rotations @ np.swapaxes(rotations, -1, -2) - np.eye(3)).max(axis=(-1, -2), initial=0) > 1e-9
    if skewed.any():
        left, _, right = np.linalg.svd((mirror * linear)[skewed])
        left[..., 2] *= np.sign(np.linalg.det(left @ right))[..., None]  # Only a flattened matrix needs this.
        rotations[skewed] = left @ right
    wxyzs = wxyzs_of(rotations)
    return transforms[..., 3, :3], wxyzs, linear @ np.swapaxes(rotation_matrices(wxyzs), -1, -2)


@dataclass(frozen=True)
class Units:
    """A stage's unit of length and up axis, and conversions to and from metres with Z up.

    A Y-up world is rotated 90 degrees about X, so its +Y becomes +Z. Each body keeps its own axes.
    """

    meters_per_unit: float = 1.0
    up_axis: Literal["Y", "Z"] = "Z"

    def __post_init__(self) -> None:
        if self.up_axis not in ("Y", "Z") or not 0 < self.meters_per_unit < np.inf:
            raise InputError(
                f"A stage needs a positive metersPerUnit and an up axis of Y or Z, "
                f"not {self.meters_per_unit!r} and {self.up_axis!r}."
            )

    @property
    def is_standard(self) -> bool:
        """Whether the stage is in metres with Z up already."""
        return self.meters_per_unit == 1 and self.up_axis == "Z"

    def positions_from_stage(self, positions: np.ndarray) -> np.ndarray:
        """Stage coordinates as metres with Z up."""
        return positions if self.is_standard else self._rotated(positions, 1) * self.meters_per_unit

    def positions_to_stage(self, positions: np.ndarray) -> np.ndarray:
        """Metres with Z up as stage coordinates."""
        return positions if self.is_standard else self._rotated(positions, -1) / self.meters_per_unit

    def wxyzs_from_stage(self, wxyzs: np.ndarray) -> np.ndarray:
        """Orientations in the stage's world as orientations in a Z-up world."""
        return wxyzs if self.up_axis == "Z" else multiply(_Y_UP_TO_Z_UP, wxyzs)

    def wxyzs_to_stage(self, wxyzs: np.ndarray) -> np.ndarray:
        """Orientations in a Z-up world as orientations in the stage's world."""
        return wxyzs if self.up_axis == "Z" else multiply(conjugate(_Y_UP_TO_Z_UP), wxyzs)

    def _rotated(self, positions: np.ndarray, sense: int) -> np.ndarray:
        positions = np.asarray(positions, np.float64)
        return positions if self.up_axis == "Z" else positions[..., [0, 2, 1]] * np.array([1.0, -sense, sense])
