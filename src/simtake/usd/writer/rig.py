"""From world poses to the local transforms that put a stage's prims there.

With row vectors, a prim's world matrix is `stretch @ pose`: its scale and shear, which come from the stage, and then
its rigid pose, which comes from the take. Its parent's is `mount @ pose of the anchor`, the anchor being the nearest
recorded ancestor. Stretch and mount are nearly always constant, which leaves only quaternion arithmetic per frame.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from pxr import Usd, UsdGeom

from simtake.geometry.transforms import Poses, decompose, matrices, multiply, normalized, relative
from simtake.usd.stages import units_of
from simtake.usd.xform_ops import op_name, scale_and_shear, shaping_ops

_EPSILON = 1e-9
_FLOAT32_NOISE = 1e-6
_FLOAT32_ROUNDING = 3e-7
_SAME_PLACE = 3e-6
"""The error in metres, for a prim or a recorded descendant, that is allowed when a prim keeps the stage's pose."""
_ANY_TIME = Usd.TimeCode.EarliestTime()


class _Lineage(NamedTuple):
    """What a prim's children inherit: the column of the nearest recorded ancestor, and what is animated above them."""

    anchor: int = -1
    mount_varies: bool = False
    stretch_varies: bool = False


class Rig:
    """Converts world poses of some prims of a stage to local transforms.

    Attributes:
        prims: The B prims.
        varying: The columns of the prims whose stretch or mount the stage animates, so that it is computed per frame.
        stretches: (B, 3, 3) local scale and shear, for the prims that are not `varying`.
        scales, shears: The same, as two ops. `scaled` and `sheared` say which prims need each.
        unmounts: For a prim under a sheared, mirrored or unevenly scaled parent: the matrix that undoes the mount.
    """

    def __init__(self, stage: Usd.Stage, paths: Sequence[str]) -> None:
        self.prims = [stage.GetPrimAtPath(path) for path in paths]
        self._columns = {prim: column for column, prim in enumerate(self.prims)}
        self.units = units_of(stage)
        self._same_place = _SAME_PLACE / self.units.meters_per_unit
        self._cache = UsdGeom.XformCache(_ANY_TIME)
        self._lineages = {stage.GetPseudoRoot(): _Lineage()}
        above = [self._lineage(prim.GetParent()) for prim in self.prims]
        self._anchors = np.array([lineage.anchor for lineage in above], np.intp)
        self._anchored = np.flatnonzero(self._anchors >= 0)
        self._parents = set(self._anchors.tolist())
        varies = np.array(
            [up.mount_varies or self._lineage(prim).stretch_varies for prim, up in zip(self.prims, above, strict=True)],
            bool,
        )
        self.varying = np.flatnonzero(varies)
        mounts, stretches = self._evaluate(np.arange(len(paths)), self._cache)
        self._mounts = mounts.copy()
        mounts[varies] = np.eye(4)
        uneven = ~_is_similarity(mounts)
        self.unmounts = {int(column): np.linalg.pinv(mounts[column]) for column in np.flatnonzero(uneven)}
        mounts[uneven] = np.eye(4)
        self._mounted = np.flatnonzero(np.abs(mounts - np.eye(4)).max(axis=(1, 2), initial=0) > 1e-14)
        self._mount_inverses = np.linalg.inv(mounts[self._mounted])
        self._mount_rotations = decompose(self._mount_inverses)[1]
        self.stretches = stretches / np.cbrt(np.linalg.det(mounts))[:, None, None]
        self.scales, self.shears = scale_and_shear(self.stretches)
        self.scaled = np.abs(self.scales - 1).max(axis=1) > _EPSILON
        self.sheared = np.abs(self.shears - np.eye(4)).max(axis=(1, 2)) > _EPSILON
        self._op_names: dict[tuple[int, str], str] = {}

    def op_name(self, column: int, op: str, type_name: str) -> str:
        """The name for a prim's new op. Each environment and episode asks again."""
        if (column, op) not in self._op_names:
            self._op_names[column, op] = op_name(self.prims[column], op, type_name)
        return self._op_names[column, op]

    def local(self, positions: np.ndarray, wxyzs: np.ndarray, codes: np.ndarray) -> tuple[np.ndarray, ...]:
        """Convert (N, B) world poses in the stage's units, at the stage's own N time codes.

        The float64 arrays are overwritten. Returns translations, rotations, and stretches of the varying prims.
        Rotations that needed no change keep their lengths.
        """
        if len(self._anchored) or len(self.varying):
            wxyzs = normalized(wxyzs)
        if len(self._anchored):
            own, anchors = self._anchored, self._anchors[self._anchored]
            above = positions[:, anchors], wxyzs[:, anchors]
            positions[:, own], wxyzs[:, own] = relative(above, (positions[:, own], wxyzs[:, own]))
        if len(own := self._mounted):
            linear, shift = self._mount_inverses[:, :3, :3], self._mount_inverses[:, 3, :3]
            positions[:, own] = np.einsum("nbi,bij->nbj", positions[:, own], linear) + shift
            wxyzs[:, own] = multiply(self._mount_rotations, wxyzs[:, own])
        stretches = np.empty((len(codes), 0, 3, 3))
        if len(own := self.varying):
            frames = [self._evaluate(own, UsdGeom.XformCache(code)) for code in codes.tolist()]
            transforms = matrices(positions[:, own], wxyzs[:, own])
            transforms[..., :3, :3] = np.array([stretch for _, stretch in frames]) @ transforms[..., :3, :3]
            transforms = transforms @ np.linalg.pinv(np.array([mount for mount, _ in frames]))
            positions[:, own], wxyzs[:, own], stretches = decompose(transforms)
        return positions, wxyzs, stretches

    def lifted(self, columns: Sequence[int], positions: np.ndarray, wxyzs: np.ndarray) -> Poses:
        """(N, B) world poses, from poses in which the prims `columns` are relative to their parents."""
        positions, wxyzs = np.array(positions, np.float64), normalized(wxyzs)
        for column in sorted(columns, key=lambda column: self.prims[column].GetPath().pathElementCount):
            world = matrices(positions[:, column], wxyzs[:, column]) @ self._mounts[column]
            if (anchor := self._anchors[column]) >= 0:
                world = world @ matrices(positions[:, anchor], wxyzs[:, anchor])
            positions[:, column], wxyzs[:, column], _ = decompose(world)
        return positions, wxyzs

    def depends_on(self, prim: Usd.Prim) -> bool:
        """Whether a prim's transform affects the rig: the prim is one of the rig's, or an ancestor of one."""
        return prim in self._columns or prim in self._lineages

    def span(self, positions: np.ndarray) -> float:
        """A bound on how far along an axis any prim is from a recorded ancestor, in (N, B) world positions."""
        return float(np.ptp(positions, axis=1).max()) if len(self._anchored) else 0.0

    def rests_at(self, column: int, translation: np.ndarray, wxyz: np.ndarray, span: float) -> bool:
        """Whether the stage already holds a prim at this local pose, within rounding that moves nothing.

        Args:
            span: The greatest `span` of the take. It is the lever by which a prim's rotation moves its descendants.
        """
        prim = self.prims[column]
        if column in self.unmounts or column in self.varying or UsdGeom.Xformable(prim).TransformMightBeTimeVarying():
            return False
        authored, resets = self._cache.GetLocalTransformation(prim)
        wanted = matrices(translation, wxyz)
        wanted[:3, :3] = self.stretches[column] @ wanted[:3, :3]
        shares = np.full(4, _FLOAT32_ROUNDING)
        if span and column in self._parents:
            shares[:3] = min(_FLOAT32_ROUNDING, self._same_place / span)
        slack = shares * np.abs(wanted[:, :3]).max(axis=1)
        slack[3] = min(slack[3], self._same_place / (np.abs(self._mounts[column, :3, :3]).max() or 1))
        return not resets and bool((np.abs(np.array(authored) - wanted) <= slack[:, None] + 1e-12).all())

    def _evaluate(self, columns: np.ndarray, cache: UsdGeom.XformCache) -> tuple[np.ndarray, np.ndarray]:
        """The mounts and world stretches of some prims, as the stage has them at one time."""

        def world(prims: list[Usd.Prim]) -> np.ndarray:
            return np.array([cache.GetLocalToWorldTransform(prim) for prim in prims]).reshape(-1, 4, 4)

        mounts = world([self.prims[column].GetParent() for column in columns])
        anchors = self._anchors[columns]
        if (anchored := anchors >= 0).any():
            positions, wxyzs, _ = decompose(world([self.prims[anchor] for anchor in anchors[anchored]]))
            mounts[anchored] = mounts[anchored] @ np.linalg.inv(matrices(positions, wxyzs))
        return mounts, decompose(world([self.prims[column] for column in columns]))[2]

    def _lineage(self, prim: Usd.Prim) -> _Lineage:
        chain = []
        while prim not in self._lineages:
            chain.append(prim)
            prim = prim.GetParent()
        lineage = self._lineages[prim]
        for prim in reversed(chain):
            self._lineages[prim] = lineage = self._descend(lineage, prim)
        return lineage

    def _descend(self, above: _Lineage, prim: Usd.Prim) -> _Lineage:
        xformable = UsdGeom.Xformable(prim)
        if not xformable:
            return above
        if xformable.GetResetXformStack():
            above = _Lineage()
        moves = xformable.TransformMightBeTimeVarying()
        stretch_varies = above.stretch_varies or (
            moves
            and (_reshapes(xformable) or not _is_similarity(np.array(self._cache.GetParentToWorldTransform(prim))))
        )
        if prim in self._columns:
            return _Lineage(self._columns[prim], bool(stretch_varies), bool(stretch_varies))
        return _Lineage(above.anchor, above.mount_varies or moves, bool(stretch_varies))


def _is_similarity(transforms: np.ndarray) -> np.ndarray:
    """Which matrices only translate, rotate and scale uniformly."""
    linear = transforms[..., :3, :3]
    gram = linear @ np.swapaxes(linear, -1, -2)
    size = gram[..., :1, :1]
    return (np.abs(gram - size * np.eye(3)) <= _EPSILON * size).all(axis=(-1, -2)) & (np.linalg.det(linear) > 0)


def _reshapes(xformable: UsdGeom.Xformable) -> bool:
    """Whether a prim's own animation changes its scale or shear."""
    ops = xformable.GetOrderedXformOps()
    shaping = shaping_ops(ops)
    if not shaping:
        return False
    codes = xformable.GetTimeSamples()
    if len(codes) < 2:  # A spline.
        return any(op.MightBeTimeVarying() for op in shaping)
    stretches = decompose(np.array([xformable.GetLocalTransformation(ops, code) for code in codes]))[2]
    return bool(np.ptp(stretches, axis=0).max() > _FLOAT32_NOISE * np.abs(stretches).max())
