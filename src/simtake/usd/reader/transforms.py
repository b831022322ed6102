"""Transforms of many prims at many times, composed in NumPy as OpenUSD composes them."""

from dataclasses import dataclass

import numpy as np

from simtake.geometry import transforms
from simtake.geometry.transforms import IDENTITY_WXYZ, Poses

_AXES = {"X": 0, "Y": 1, "Z": 2}
_ROUNDING = 1e-13
_SHORTEST_AXIS = 1e-10


@dataclass(frozen=True)
class Transforms:
    """Arrays whose first two axes are prims and times; a part that is constant has one time.

    A transform stays a scale, a turn and a shift (each None where there is none) for as long as it can, because
    multiplying matrices and taking them apart again costs more than reading them. Otherwise only `matrices` is set.
    """

    positions: np.ndarray | None = None
    wxyzs: np.ndarray | None = None
    scales: np.ndarray | None = None
    matrices: np.ndarray | None = None

    def __getitem__(self, prims: np.ndarray) -> "Transforms":
        parts = (self.positions, self.wxyzs, self.scales, self.matrices)
        return Transforms(*(part if part is None or len(part) == 1 else part[prims] for part in parts))

    def around(self, inner: "Transforms") -> "Transforms":
        """`inner`, and then these: a parent's transform around its child's."""
        if self.matrices is not None or inner.matrices is not None or (inner.wxyzs is not None and self._stretches()):
            return Transforms(matrices=inner.as_matrices() @ self.as_matrices())
        positions = self.positions
        if inner.positions is not None:
            moved = inner.positions if self.scales is None else inner.positions * self.scales
            moved = moved if self.wxyzs is None else transforms.rotate(self.wxyzs, moved)
            positions = moved if positions is None else positions + moved
        wxyzs = self.wxyzs
        if inner.wxyzs is not None:
            wxyzs = inner.wxyzs if wxyzs is None else transforms.multiply(wxyzs, inner.wxyzs)
        scales = self.scales
        if inner.scales is not None:
            scales = inner.scales if scales is None else scales * inner.scales
        return Transforms(positions, wxyzs, scales)

    def as_matrices(self) -> np.ndarray:
        if self.matrices is not None:
            return self.matrices
        positions, wxyzs = self._rigid_parts()
        linear = transforms.rotation_matrices(wxyzs) * (1.0 if self.scales is None else self.scales[..., None])
        matrices = np.zeros((*np.broadcast_shapes(positions.shape[:2], linear.shape[:2]), 4, 4))
        matrices[..., :3, :3], matrices[..., 3, :3], matrices[..., 3, 3] = linear, positions, 1
        return matrices

    def as_poses(self) -> Poses:
        """Positions and orientations, without scale and shear. NaN where the transform is not finite."""
        if self.matrices is None and (self.scales is None or (self.scales >= 0).all()):
            return self._rigid_parts()
        matrices = self.as_matrices()
        finite = np.isfinite(matrices).all(axis=(-1, -2))[..., None]
        positions, wxyzs, _ = transforms.decompose(np.where(finite[..., None], matrices, np.eye(4)))
        return np.where(finite, positions, np.nan), wxyzs

    def simplified(self) -> "Transforms":
        """Matrices as scales, turns and shifts, if that is all they are."""
        if self.matrices is None or not np.isfinite(self.matrices).all():
            return self
        positions, wxyzs, stretch = transforms.decompose(self.matrices)
        scales = np.diagonal(stretch, axis1=-2, axis2=-1)
        shear = np.abs(stretch - scales[..., None] * np.eye(3)).max(axis=(-1, -2))
        return Transforms(positions, wxyzs, scales) if (shear <= _ROUNDING * scales.min(axis=-1)).all() else self

    def _rigid_parts(self) -> Poses:
        positions = np.zeros((1, 1, 3)) if self.positions is None else self.positions
        return positions, IDENTITY_WXYZ[None, None] if self.wxyzs is None else self.wxyzs

    def _stretches(self) -> bool:
        """Whether the scale differs between axes, so that a turn inside it becomes a shear."""
        scales = self.scales
        return scales is not None and bool((np.abs(scales - scales[..., :1]) > _ROUNDING * np.abs(scales)).any())


def neutral(kind: str) -> np.ndarray:
    """The value with which an op, such as `rotateXYZ`, does nothing."""
    if kind in ("orient", "transform"):
        return IDENTITY_WXYZ if kind == "orient" else np.eye(4)
    one_axis = len(kind) - len(kind.rstrip("XYZ")) == 1
    return np.full(() if one_axis else (3,), float(kind.startswith("scale")))


def op_transforms(kind: str, values: np.ndarray, inverse: bool) -> Transforms:
    """What an op does, given its (prims, times, ...) values."""
    action = kind.rstrip("XYZ")
    axes = [_AXES[letter] for letter in kind[len(action) :]]
    if action == "transform":
        return Transforms(matrices=_inverted(values) if inverse else values)
    if action in ("orient", "rotate"):
        wxyzs = _euler_turns(values, axes) if axes else _orientations(values)
        return Transforms(wxyzs=transforms.conjugate(wxyzs) if inverse else wxyzs)
    if axes:  # OpenUSD inverts even a scale along one axis by negating it, so that is what viewers show.
        values = np.where(np.arange(3) == axes[0], (-values if inverse else values)[..., None], neutral(kind))
        inverse = False
    if action == "translate":
        return Transforms(positions=-values if inverse else values)
    return Transforms(scales=1 / values if inverse else values)


def _euler_turns(degrees: np.ndarray, axes: list[int]) -> np.ndarray:
    """Turns about fixed axes, in the order given. Three angles are stored as X, Y, Z whatever that order is."""
    turns = []
    for axis in axes:
        halves = np.radians(degrees if len(axes) == 1 else degrees[..., axis]) / 2
        turn = np.zeros((*halves.shape, 4))
        turn[..., 0], turn[..., 1 + axis] = np.cos(halves), np.sin(halves)
        turns.append(turn)
    return turns[0] if len(turns) == 1 else transforms.multiply(turns[2], transforms.multiply(turns[1], turns[0]))


def _orientations(wxyzs: np.ndarray) -> np.ndarray:
    """Unit quaternions. OpenUSD does not normalise: it takes the angle from `w` and only the axis from the rest."""
    off = np.abs(transforms.dot(wxyzs, wxyzs) - 1) > _ROUNDING
    if not off.any():
        return wxyzs
    lengths = np.sqrt(transforms.dot(wxyzs[..., 1:], wxyzs[..., 1:]))[..., None]
    real = np.clip(wxyzs[..., :1], -1, 1)
    turns = np.concatenate([real, wxyzs[..., 1:] * (np.sqrt(1 - real**2) / np.maximum(lengths, _SHORTEST_AXIS))], -1)
    return np.where(off[..., None], np.where(lengths <= _SHORTEST_AXIS, IDENTITY_WXYZ, turns), wxyzs)


def _inverted(matrices: np.ndarray) -> np.ndarray:
    singular = (np.linalg.det(matrices) == 0)[..., None, None]
    return np.where(singular, np.nan, np.linalg.inv(np.where(singular, np.eye(4), matrices)))
