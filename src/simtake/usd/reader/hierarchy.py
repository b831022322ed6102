"""World poses of a stage's bodies: transform ops composed in NumPy as OpenUSD does, for many prims at once."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import numpy as np
from pxr import Usd

from simtake.core.errors import InputError
from simtake.geometry import transforms
from simtake.geometry.transforms import IDENTITY_WXYZ, Poses
from simtake.usd.reader.source import AnimatedAttribute, SampleSource, TimeCodes, read_samples, stack_values

_AXES = {"X": 0, "Y": 1, "Z": 2}
_ROUNDING = 1e-13
_SHORTEST_AXIS = 1e-10
_GROUP_SIZE = 128
"""Enough prims to hide NumPy's overhead when few frames are read, and a bound on memory when all are."""

_PLAIN_STACK = re.compile(r"(translate[XYZ]? )*(orient )?(scale[XYZ]? )*")


class XformOp(NamedTuple):
    """An entry of `xformOpOrder`. `track` is None for a constant op; a `cancelled` op is next to its own inverse."""

    kind: str
    inverse: bool
    attribute: Usd.Attribute
    track: AnimatedAttribute | None
    cancelled: bool = False


@dataclass(frozen=True, eq=False)
class XformNode:
    """A prim with ops, under the nearest ancestor whose ops also apply to it."""

    path: str
    parent: "XformNode | None"
    ops: tuple[XformOp, ...]


@dataclass(frozen=True)
class Transforms:
    """The transforms of many prims at many times. The first two axes are prims and times; constants have one time.

    A transform stays a scale, a rotation and a translation (None for identity) for as long as possible, because
    multiplying and decomposing matrices costs more than reading the samples. Otherwise only `matrices` is set.
    """

    positions: np.ndarray | None = None
    wxyzs: np.ndarray | None = None
    scales: np.ndarray | None = None
    matrices: np.ndarray | None = None

    def __getitem__(self, prims: np.ndarray) -> "Transforms":
        parts = (self.positions, self.wxyzs, self.scales, self.matrices)
        return Transforms(*(part if part is None or len(part) == 1 else part[prims] for part in parts))

    def compose(self, inner: "Transforms") -> "Transforms":
        """The result of applying `inner` (a child's transform) and then these transforms (its parent's)."""
        if (
            self.matrices is not None
            or inner.matrices is not None
            or (inner.wxyzs is not None and self._is_nonuniform())
        ):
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

    def simplify(self) -> "Transforms":
        """Matrices as scales, rotations and translations, unless they shear or mirror."""
        if self.matrices is None or not np.isfinite(self.matrices).all():
            return self
        positions, wxyzs, stretch = transforms.decompose(self.matrices)
        scales = np.diagonal(stretch, axis1=-2, axis2=-1)
        shear = np.abs(stretch - scales[..., None] * np.eye(3)).max(axis=(-1, -2))
        return Transforms(positions, wxyzs, scales) if (shear <= _ROUNDING * scales.min(axis=-1)).all() else self

    def _rigid_parts(self) -> Poses:
        positions = np.zeros((1, 1, 3)) if self.positions is None else self.positions
        return positions, IDENTITY_WXYZ[None, None] if self.wxyzs is None else self.wxyzs

    def _is_nonuniform(self) -> bool:
        """Whether the scale differs between axes, so that composing it with a rotation gives shear."""
        scales = self.scales
        return scales is not None and bool((np.abs(scales - scales[..., :1]) > _ROUNDING * np.abs(scales)).any())


class XformGroup:
    """Prims that have the same kinds of op, and whose parents share a group.

    Attributes:
        parents: The row of each prim's parent in the parents' group.
        columns: Where each prim is among the take's bodies; empty for a group of constant ancestors.
    """

    def __init__(self) -> None:
        self.nodes: list[XformNode] = []
        self.parents: list[int] = []
        self.columns: list[int] = []
        self.children: list[XformGroup] = []
        self._ops: list[Transforms | list[AnimatedAttribute]] = []

    @property
    def tracks(self) -> list[AnimatedAttribute]:
        return [op.track for node in self.nodes for op in node.ops if op.track]

    @property
    def is_plain(self) -> bool:
        """Whether the ops only translate, orient and scale, in that order, which USD interpolates as a take does."""
        stack = "".join(f"{op.kind} " for op in self.nodes[0].ops)
        return bool(_PLAIN_STACK.fullmatch(stack)) and not any(track.is_spline for track in self.tracks)

    def local(self, times: TimeCodes) -> Transforms:
        """Each prim's transform relative to its parent."""
        self._ops = self._ops or [self._prepare_op(index) for index in range(len(self.nodes[0].ops))]
        parts = (
            _op_transforms(op.kind, read_samples(each, times, identity_value(op.kind)), op.inverse)
            if isinstance(each, list)
            else each
            for op, each in zip(self.nodes[0].ops, self._ops, strict=True)
        )
        return reduce(Transforms.compose, parts)

    def _prepare_op(self, index: int) -> Transforms | list[AnimatedAttribute]:
        """One op of every prim: its animated attributes, or its transforms if the op is constant."""
        ops = [node.ops[index] for node in self.nodes]
        if ops[0].cancelled:
            return Transforms()
        if ops[0].track:
            return [op.track for op in ops if op.track]
        values = stack_values(
            [op.attribute.Get(Usd.TimeCode.EarliestTime()) for op in ops], identity_value(ops[0].kind)
        )
        return _op_transforms(ops[0].kind, values[:, None].astype(np.float64), ops[0].inverse).simplify()


class Hierarchy:
    """The animated prims of a stage and their ancestors, as a tree of groups."""

    def __init__(self, source: SampleSource, bodies: Sequence[XformNode]) -> None:
        self.paths = tuple(body.path for body in bodies)
        self.animated: list[XformGroup] = []
        self._source = source
        self._root = XformGroup()
        self._places: dict[XformNode | None, tuple[XformGroup, int]] = {None: (self._root, 0)}
        self._unfilled: dict[object, XformGroup] = {}
        for column, body in enumerate(bodies):
            lineage, node = [body], body.parent
            while node and node not in self._places:
                lineage.append(node)
                node = node.parent
            for each in reversed(lineage):
                self._place(each)
            group, row = self._places[body]
            group.columns.append(column)
            if row == 0:
                self.animated.append(group)

    def poses(self, codes: np.ndarray) -> Poses:
        """(N, B, 3) positions and (N, B, 4) orientations at N time codes, in metres with Z up."""
        times, units = TimeCodes(codes), self._source.units
        positions, wxyzs = np.empty((len(codes), len(self.paths), 3)), np.empty((len(codes), len(self.paths), 4))
        pending = [(group, Transforms()) for group in self._root.children]
        with self._source.reading(), np.errstate(all="ignore"):
            while pending:
                group, above = pending.pop()
                world = above[np.array(group.parents)].compose(group.local(times))
                pending.extend((child, world) for child in group.children)
                if group.columns:
                    translations, rotations = world.as_poses()
                    first, last = group.columns[0], group.columns[-1] + 1
                    columns = slice(first, last) if last - first == len(group.columns) else group.columns
                    positions[:, columns] = units.positions_from_stage(translations).swapaxes(0, 1)
                    wxyzs[:, columns] = units.wxyzs_from_stage(rotations).swapaxes(0, 1)
        if not (np.isfinite(positions).all() and np.isfinite(wxyzs).all()):
            frame, body = np.argwhere(~np.isfinite(np.concatenate([positions, wxyzs], axis=-1)))[0, :2]
            raise InputError(
                f"Cannot read {self._source.name}: the transform of {self.paths[body]} at time code "
                f"{codes[frame]:g} is not finite (NaN or infinity)."
            )
        return positions, wxyzs

    def _place(self, node: XformNode) -> None:
        parent, parent_row = self._places[node.parent]
        key = parent, tuple((op.kind, op.inverse, op.cancelled, op.track is None) for op in node.ops)
        group = self._unfilled.get(key)
        if group is None or len(group.nodes) == _GROUP_SIZE:
            group = self._unfilled[key] = XformGroup()
            parent.children.append(group)
        self._places[node] = group, len(group.nodes)
        group.nodes.append(node)
        group.parents.append(parent_row)


def identity_value(kind: str) -> np.ndarray:
    """The value with which an op, such as `rotateXYZ`, does nothing."""
    if kind in ("orient", "transform"):
        return IDENTITY_WXYZ if kind == "orient" else np.eye(4)
    one_axis = len(kind) - len(kind.rstrip("XYZ")) == 1
    return np.full(() if one_axis else (3,), float(kind.startswith("scale")))


def _op_transforms(kind: str, values: np.ndarray, inverse: bool) -> Transforms:
    """The transforms that an op applies, given its (prims, times, ...) values."""
    action = kind.rstrip("XYZ")
    axes = [_AXES[letter] for letter in kind[len(action) :]]
    if action == "transform":
        return Transforms(matrices=_invert(values) if inverse else values)
    if action in ("orient", "rotate"):
        wxyzs = _euler_rotations(values, axes) if axes else _orientations(values)
        return Transforms(wxyzs=transforms.conjugate(wxyzs) if inverse else wxyzs)
    if axes:  # OpenUSD inverts even a scale along one axis by negating it, so that is what viewers show.
        values = np.where(np.arange(3) == axes[0], (-values if inverse else values)[..., None], identity_value(kind))
        inverse = False
    if action == "translate":
        return Transforms(positions=-values if inverse else values)
    return Transforms(scales=1 / values if inverse else values)


def _euler_rotations(degrees: np.ndarray, axes: list[int]) -> np.ndarray:
    """Rotations about fixed axes, in the order given. Three angles are stored as X, Y, Z in every order."""
    rotations = []
    for axis in axes:
        halves = np.radians(degrees if len(axes) == 1 else degrees[..., axis]) / 2
        rotation = np.zeros((*halves.shape, 4))
        rotation[..., 0], rotation[..., 1 + axis] = np.cos(halves), np.sin(halves)
        rotations.append(rotation)
    return (
        rotations[0]
        if len(rotations) == 1
        else transforms.multiply(rotations[2], transforms.multiply(rotations[1], rotations[0]))
    )


def _orientations(wxyzs: np.ndarray) -> np.ndarray:
    """Unit quaternions. OpenUSD does not normalise: it takes the angle from `w` and only the axis from the rest."""
    off = np.abs(transforms.dot(wxyzs, wxyzs) - 1) > _ROUNDING
    if not off.any():
        return wxyzs
    lengths = np.sqrt(transforms.dot(wxyzs[..., 1:], wxyzs[..., 1:]))[..., None]
    real = np.clip(wxyzs[..., :1], -1, 1)
    rotations = np.concatenate(
        [real, wxyzs[..., 1:] * (np.sqrt(1 - real**2) / np.maximum(lengths, _SHORTEST_AXIS))], -1
    )
    return np.where(off[..., None], np.where(lengths <= _SHORTEST_AXIS, IDENTITY_WXYZ, rotations), wxyzs)


def _invert(matrices: np.ndarray) -> np.ndarray:
    singular = (np.linalg.det(matrices) == 0)[..., None, None]
    return np.where(singular, np.nan, np.linalg.inv(np.where(singular, np.eye(4), matrices)))
