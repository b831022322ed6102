"""A take's poses as translate and orient samples. Matrices are not used, since they shrink between samples."""

import numpy as np

from simtake.core import progress
from simtake.core.lazy import blocks
from simtake.usd.crate import SampleStream
from simtake.usd.crate.values import value_type
from simtake.usd.ops import op_name, scale_and_shear
from simtake.usd.stages import units_of
from simtake.usd.writing.overs import Overs
from simtake.usd.writing.rig import Rig

_POSE_BYTES = 7 * 8


def write_transforms(overs: Overs, rig: Rig, advance: progress.Advance) -> None:
    """Stream the take's poses onto the rig's prims."""
    take, units = overs.take, units_of(overs.stage)
    translations, rotations, scales, shears = (
        SampleStream(overs.values, name) for name in ("double3", "quatd", "double3", "matrix4d")
    )
    codes = overs.stage_codes(take.times) if len(rig.varying) else take.times
    previous, span = None, 0.0
    for block in blocks(len(take.times), len(rig.prims) * _POSE_BYTES):
        positions = np.array(units.positions_to_stage(take.positions[block]), np.float64, order="C")
        wxyzs = np.array(units.wxyzs_to_stage(take.wxyzs[block]), np.float64, order="C")
        span = max(span, rig.span(positions))
        positions, wxyzs, stretches = rig.local(positions, wxyzs, codes[block])
        previous = _normalize(wxyzs, wxyzs[0] if previous is None else previous)
        translations.append(positions)
        rotations.append(wxyzs)
        if len(rig.varying):
            for stream, part in zip((scales, shears), scale_and_shear(stretches), strict=True):
                stream.append(part)
        advance(len(positions))

    fixed_scales, fixed_shears = scale_and_shear(rig.stretches)
    scaled = np.abs(fixed_scales - 1).max(axis=1) > 1e-9
    sheared = np.abs(fixed_shears - np.eye(4)).max(axis=(1, 2)) > 1e-9
    varying = {int(column): place for place, column in enumerate(rig.varying)}
    for column in range(len(rig.prims)):
        still = not translations.changes(column) and not rotations.changes(column)
        if still and rig.rests_at(column, translations.first[column], rotations.first[column], span):
            continue
        stack = _Stack(overs, rig, column)
        if column in rig.unmounts:
            stack.constant("transform:unmount", "matrix4d", rig.unmounts[column])
        stack.streamed("translate", translations, column)
        stack.streamed("orient", rotations, column)
        if column in varying:
            stack.streamed("scale", scales, varying[column])
            if shears.changes(varying[column]) or not np.allclose(shears.first[varying[column]], np.eye(4)):
                stack.streamed("transform:shear", shears, varying[column])
        else:
            if scaled[column]:
                stack.constant("scale", "double3", fixed_scales[column])
            if sheared[column]:
                stack.constant("transform:shear", "matrix4d", fixed_shears[column])
        overs.op_order(rig.prims[column], stack.order)


def _normalize(wxyzs: np.ndarray, previous: np.ndarray) -> np.ndarray:
    """Give quaternions unit length in place, each on the same side as the one before. Returns the last frame."""
    products, flips = np.empty_like(wxyzs), np.empty(wxyzs.shape[:2], bool)
    np.multiply(wxyzs[0], previous, out=products[0])
    np.multiply(wxyzs[1:], wxyzs[:-1], out=products[1:])
    np.less(_sums(products), 0, out=flips)
    lengths = np.sqrt(_sums(np.square(wxyzs, out=products)))
    if flips.any():
        lengths *= 1 - 2 * np.logical_xor.accumulate(flips, axis=0).view(np.int8)
    wxyzs /= lengths.repeat(4).reshape(wxyzs.shape)
    return wxyzs[-1]


def _sums(fours: np.ndarray) -> np.ndarray:
    """Over the last axis. NumPy's own loops are slow on one so short."""
    return (fours.reshape(-1, 4) @ np.ones(4)).reshape(fours.shape[:-1])


class _Stack:
    """One prim's new ops."""

    def __init__(self, overs: Overs, rig: Rig, column: int) -> None:
        self._overs = overs
        self._prim = rig.prims[column]
        self.order: list[str] = []

    def constant(self, op: str, type_name: str, value: np.ndarray) -> None:
        self._add(op, type_name, self._overs.values.one(value_type(type_name), value), 0)

    def streamed(self, op: str, stream: SampleStream, column: int) -> None:
        default = stream.default(column)
        moves = stream.changes(column)
        samples = self._overs.values.samples(self._overs.frames, stream.reps(column, default)) if moves else 0
        self._add(op, stream.type_name, default, samples)

    def _add(self, op: str, type_name: str, default: int, samples: int) -> None:
        name = op_name(self._prim, op, type_name)
        self._overs.attribute(self._prim, name, type_name, default, samples)
        self.order.append(name)
