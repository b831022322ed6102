"""The one animation writer: takes in, a crate of overs out, and the root layer that stacks it on a scene."""

import os
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from pxr import Sdf, Usd

from simtake.core import progress
from simtake.core.arrangement import Arrangement
from simtake.core.diagnostics import warn
from simtake.core.errors import InputError, listing
from simtake.core.files import Replacement, writing
from simtake.core.lazy import LazyArray, LazyList, blocks, row_bytes
from simtake.core.series import Series
from simtake.core.take import Take
from simtake.core.take_ops import SAME_TIME
from simtake.usd.crate import CrateLayer, SampleStream, WithheldSamples
from simtake.usd.crate.values import BLOCKED, ValueType, value_type
from simtake.usd.live_poses import joint_unit
from simtake.usd.specs import enclosing_instances, laid_over
from simtake.usd.stages import rate_of, units_of
from simtake.usd.values import to_numpy, to_usd, usd_type_of
from simtake.usd.writer.prim_map import PrimMap
from simtake.usd.writer.rig import Rig
from simtake.usd.xform_ops import completed_orders, op_name, scale_and_shear, set_order

JUMP = 1e-4
"""Time codes that a jump takes. USD has one sample per code and blends between them, so it cannot take none."""


def time_codes(seconds: np.ndarray, fps: float, start: float = 0.0) -> np.ndarray:
    """Strictly increasing codes. Rounding noise beside a whole code goes, and the earlier side of a jump moves back."""
    codes = np.add(seconds, start, dtype=np.float64)
    codes *= fps
    for part in (codes[block] for block in blocks(len(codes), 8)):
        whole = np.round(part)
        np.copyto(part, whole, where=np.abs(part - whole) < 1e-7)
    for index in np.flatnonzero(codes[1:] <= codes[:-1])[::-1]:
        earlier = np.searchsorted(codes[: index + 1], codes[index]) - 1
        room = codes[index + 1] - codes[earlier] if earlier >= 0 else np.inf
        codes[index] = codes[index + 1] - min(JUMP, room / 2)
    return codes


class Overs:
    """Writes opinions about the prims of `stage` for one take.

    Args:
        start: Seconds from the start of the animation to the start of the take.
        stage_start: The stage's own time at the start of the animation.
        placed: Gives the path in the layer for a path in the stage.
    """

    def __init__(
        self,
        crate: CrateLayer,
        stage: Usd.Stage,
        take: Take,
        *,
        fps: float,
        start: float,
        stage_start: float,
        placed: Callable[[str], str],
    ) -> None:
        self.values = crate.values
        self.stage = stage
        self.take = take
        self._crate = crate
        self._fps = fps
        self._start = start
        self._stage_start = stage_start
        self._placed = placed
        self._latest: tuple[Usd.Prim | None, str] = (None, "")

    def times(self, seconds: np.ndarray, *, stepped: bool = False) -> int:
        """Write times on the take's clock as codes, and return their rep.

        A `stepped` value changes at once, so rounding must not make it late for a reader who asks at its very time.
        """
        codes = time_codes(seconds, self._fps, self._start)
        if stepped and (np.diff(early := np.minimum(codes, (seconds + self._start) * self._fps)) > 0).all():
            codes = early
        return self.values.times(codes)

    @cached_property
    def frames(self) -> int:
        """The rep of the take's frame times."""
        return self.times(self.take.times)

    def stage_codes(self, seconds: np.ndarray) -> np.ndarray:
        """Times on the take's clock as the stage's own time codes."""
        return time_codes(seconds, rate_of(self.stage), self._start + self._stage_start)

    def attribute(
        self, prim: Usd.Prim, name: str, type_name: str, default: int, samples: int = 0, *, uniform: bool = False
    ) -> None:
        """Override an attribute. The default is what a reader sees that asks for no time."""
        self._crate.add_attribute(self._home(prim), name, type_name, default=default, samples=samples, uniform=uniform)

    def op_order(self, prim: Usd.Prim, ops: list[str]) -> None:
        self.attribute(prim, "xformOpOrder", "token[]", self.values.token_array(ops), uniform=True)

    def apply_schemas(self, prim: Usd.Prim, schemas: list[str]) -> None:
        self._crate.set_prim_field(self._home(prim), "apiSchemas", self.values.prepended_tokens(schemas))

    def _home(self, prim: Usd.Prim) -> str:
        """A prim's path in the layer. The instances above it stop being instances."""
        if prim is not self._latest[0]:
            for instance in enclosing_instances(prim):
                self._crate.set_prim_field(self._placed(instance), "instanceable", self.values.flag(False))
            self._latest = prim, self._placed(str(prim.GetPath()))
        return self._latest[1]


# A take's poses as translate and orient samples. Matrices are not used, since they shrink between samples.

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


Properties = Mapping[tuple[Usd.Prim, str], Series]
"""Series by prim and attribute name."""

HOMELESS = "The stage has no place for these properties: {}."


def write_joints(overs: Overs, binding: PrimMap) -> None:
    """Write `PhysicsJointStateAPI` positions: degrees, or the length unit in force at the joint's prim."""
    take, values, kind = overs.take, overs.values, value_type("float")
    homeless = []
    for name, positions in take.joints.items():
        joint = take.joint_prims.get(name)
        path = joint and binding.find(joint.path)
        if not joint or not path:
            homeless.append(name)
            continue
        prim = overs.stage.GetPrimAtPath(path)
        if joint.kind == "angular":
            stored = np.degrees(np.asarray(positions, np.float64))
        else:
            stored = np.asarray(positions, np.float64) / joint_unit(prim, Usd.TimeCode.EarliestTime())
        reps = values.many(kind, stored)
        samples = values.samples(overs.frames, reps) if (reps != reps[0]).any() else 0
        overs.attribute(prim, f"state:{joint.kind}:physics:position", "float", int(reps[0]), samples)
        overs.apply_schemas(prim, [f"PhysicsJointStateAPI:{joint.kind}"])
    if homeless:
        warn(f"The stage has no prim for these joints, so their values are left out: {listing(homeless)}.")


def bound_properties(overs: Overs, binding: PrimMap) -> Properties:
    """The properties that need writing, and that have a place in the stage."""
    bound, homeless = {}, []
    for path, series in overs.take.properties.items():
        if len(series) and not series.in_stage:
            if place := binding.find_attribute(path):
                bound[place] = series
            else:
                homeless.append(path)
    if homeless:
        warn(HOMELESS.format(listing(homeless)))
    return bound


def write_properties(overs: Overs, properties: Properties) -> None:
    """Write each property, as a plain default if it never changes. Warns of those that do not fit."""
    unfit = []
    for (prim, name), series in properties.items():
        try:
            attribute = prim.GetAttribute(name)
            series = _from_the_start(overs, attribute, series)
            kind = value_type(str(type_of(attribute, series)))
            changes = series.changes()
            reps = _reps(overs, kind, series.values if changes else series.values[:1])
            samples = 0
            if changes:
                rows, times = _keyframes(series, kind.interpolates)
                samples = overs.values.samples(overs.times(times, stepped=not kind.interpolates), reps[rows])
            uniform = bool(attribute) and attribute.GetVariability() == Sdf.VariabilityUniform
            # Readers ask for a uniform attribute without a time, so its default must be a value if it ever has one.
            default = reps[np.argmax(reps != BLOCKED) if uniform else 0]
            overs.attribute(prim, name, kind.name, int(default), samples, uniform=uniform)
        except InputError as error:
            unfit.append(f"{prim.GetPath()}.{name} ({error})")
    for prim, order in completed_orders(properties).items():
        overs.op_order(prim, order)
    if unfit:
        warn(f"These properties are left out: {listing(unfit, 3)}.")


def layer_of(overs: Overs, ops: Properties) -> Sdf.Layer:
    """The take's own transform ops, such as a scale, as a layer for the stage: poses are converted under them."""
    layer = Sdf.Layer.CreateAnonymous()
    layer.timeCodesPerSecond = overs.stage.GetTimeCodesPerSecond()
    for (prim, name), series in ops.items():
        attribute = prim.GetAttribute(name)
        series = _from_the_start(overs, attribute, series)
        spec = Sdf.AttributeSpec(Sdf.CreatePrimInLayer(layer, prim.GetPath()), name, type_of(attribute, series))
        rows, times = _keyframes(series, interpolates=True)
        for row, code in zip(rows, overs.stage_codes(times).tolist(), strict=True):
            layer.SetTimeSample(spec.path, code, to_usd(series.values[row], spec.typeName))
    for prim, order in completed_orders(ops).items():
        set_order(layer.GetPrimAtPath(prim.GetPath()), order)
    return layer


def type_of(attribute: Usd.Attribute, series: Series) -> Sdf.ValueTypeName:
    if attribute and attribute.GetTypeName():
        return attribute.GetTypeName()
    if not series.usd_type:
        return usd_type_of(next((value for value in series.values if value is not None), None))
    if not (named := Sdf.ValueTypeNames.Find(series.usd_type)):
        raise InputError(f"USD has no type {series.usd_type!r}")
    return named


def _from_the_start(overs: Overs, attribute: Usd.Attribute, series: Series) -> Series:
    """The series with the stage's own value wherever it has None, and until a held one's first sample."""
    times, values = series.times, series.values
    late = int(series.interpolation == "held" and times[0] > SAME_TIME)
    if not late and isinstance(values, np.ndarray | LazyArray):
        return series
    times = np.concatenate([[0.0] * late, times])

    def value(row: int) -> Any:
        own = None if row < late else values[row - late]
        if own is not None or not attribute:
            return own
        return to_numpy(attribute.Get(overs.stage_codes(times[row : row + 1])[0]), attribute.GetTypeName())

    return Series(times, LazyList(len(times), value), series.interpolation, series.usd_type)


def _keyframes(series: Series, interpolates: bool) -> tuple[np.ndarray, np.ndarray]:
    """Which sample to show at which time. USD blends numbers, so a held one is repeated just before the next."""
    rows = np.arange(len(series))
    if series.interpolation == "held" and interpolates:
        return np.repeat(rows, 2)[:-1], np.repeat(series.times, 2)[1:]
    return rows, series.times


def _reps(overs: Overs, kind: ValueType, values: Any) -> np.ndarray:
    if isinstance(values, np.ndarray | LazyArray):
        parts = blocks(len(values), row_bytes(values))
        return np.concatenate([overs.values.many(kind, values[part]) for part in parts])
    return np.array([_rep(overs, kind, value) for value in values], np.uint64)


def _rep(overs: Overs, kind: ValueType, value: Any) -> int:
    return BLOCKED if value is None or isinstance(value, Sdf.ValueBlock) else overs.values.one(kind, value)


Metadata = dict[str, float | str]
Placement = Callable[[str], str]
"""Gives the path in the animation for a path in the stage."""


def root_metadata(stage: Usd.Stage, arrangement: Arrangement, fps: float) -> Metadata:
    """What a root layer must say, or a viewer assumes 24 frames a second, centimetres and Y up."""
    units = units_of(stage)
    return {
        "metersPerUnit": units.meters_per_unit,
        "upAxis": units.up_axis,
        "timeCodesPerSecond": fps,
        "framesPerSecond": fps,
        "startTimeCode": 0.0,
        "endTimeCode": float(time_codes(np.array([arrangement.duration]), fps)[0]),
    }


def write_root(
    change: Replacement, file: Path, overs: Path, scene: Path, metadata: Metadata, default_prim: str, shift: float = 0.0
) -> None:
    """Draft the layer that plays `overs` above `scene`, whose own time codes move by `shift`."""
    layer = Sdf.Layer.CreateAnonymous(".usda")
    for key, value in metadata.items():
        layer.pseudoRoot.SetInfo(key, value)
    layer.defaultPrim = default_prim
    layer.subLayerPaths = [f"./{Path(os.path.relpath(each, file.parent)).as_posix()}" for each in (overs, scene)]
    layer.subLayerOffsets[1] = Sdf.LayerOffset(shift)
    with writing(file):
        change.draft(file).write_text(layer.ExportToString(), "utf-8")


class Animator:
    """Writes any number of animations of the bound prims of a stage, whose transforms must stay as they are."""

    def __init__(self, stage: Usd.Stage, binding: PrimMap) -> None:
        self._stage, self._binding = stage, binding
        self._posed = set(binding.prim_paths)
        self._rig: Rig | None = None

    def write(
        self,
        file: Path,
        arrangement: Arrangement,
        placements: Sequence[Placement],
        metadata: Metadata,
        withheld: WithheldSamples | None = None,
    ) -> None:
        """Write what differs from the stage as overs, with a placement for each lane."""
        frames = sum(each.frames for each in arrangement.outlines)
        with file.open("wb") as stream, progress.task("Writing USD", frames) as advance:
            crate = CrateLayer(stream)
            for lane, placed in zip(arrangement.lanes, placements, strict=True):
                overs = Overs(
                    crate,
                    self._stage,
                    lane.take,
                    fps=float(metadata["timeCodesPerSecond"]),
                    start=lane.start,
                    stage_start=arrangement.start_time,
                    placed=placed,
                )
                self._write_lane(overs, advance)
            if withheld:
                crate.withhold(withheld)
            crate.finish(metadata)

    def _write_lane(self, overs: Overs, advance: progress.Advance) -> None:
        stage, binding = self._stage, self._binding
        if self._rig is None or not all(self._rig.prims):  # Recomposing a stage may expire the prims in instances.
            self._rig = Rig(stage, binding.prim_paths)
        rig = self._rig
        properties = bound_properties(overs, binding)
        ops = {key: each for key, each in properties.items() if key[1].startswith("xformOp") and rig.feels(key[0])}
        if ops:
            with laid_over(stage, layer_of(overs, ops)):
                write_transforms(overs, Rig(stage, binding.prim_paths), advance)
        elif self._posed:
            write_transforms(overs, rig, advance)
        # A posed prim's ops are part of its new transform already.
        rest = {
            key: each for key, each in properties.items() if key not in ops or str(key[0].GetPath()) not in self._posed
        }
        write_joints(overs, binding)
        write_properties(overs, rest)
