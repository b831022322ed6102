"""Writing takes as a crate file of time-sampled overs, and the root layer that stacks that file on a scene."""

import os
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
from pxr import Sdf, Usd

from simtake.core import progress
from simtake.core.arrangement import Arrangement
from simtake.core.diagnostics import warn
from simtake.core.errors import InputError, listing
from simtake.core.files import Replacement, writing
from simtake.core.lazy import Array, LazyArray, LazyList, blocks, map_rows, row_bytes
from simtake.core.series import Series
from simtake.core.take import Take
from simtake.core.take_ops import SAME_TIME
from simtake.usd.crate import CrateLayer, SampleStream, WithheldSamples
from simtake.usd.crate.values import BLOCKED, ValueType, ValueWriter, value_type
from simtake.usd.live_poses import joint_unit
from simtake.usd.specs import enclosing_instances, laid_over
from simtake.usd.stages import rate_of, units_of
from simtake.usd.values import to_numpy, to_usd, usd_type_of
from simtake.usd.writer.prim_map import PrimMap
from simtake.usd.writer.rig import Rig
from simtake.usd.xform_ops import completed_orders, scale_and_shear, set_order

JUMP = 1e-4
"""The duration of a jump, in time codes. USD allows one sample per code, so the duration cannot be zero."""

_POSE_BYTES = 7 * 8
Properties = Mapping[tuple[Usd.Prim, str], Series]
"""Series by prim and attribute name."""
NO_PLACE_WARNING = "The stage has no place for these properties: {}."
Metadata = dict[str, float | str]
Placement = Callable[[str], str]
"""Gives the path in the animation for a path in the stage."""


class AnimationWriter:
    """Writes any number of animations for the mapped prims of a stage, whose transforms must not be edited."""

    def __init__(self, stage: Usd.Stage, prim_map: PrimMap) -> None:
        self._stage, self._prim_map = stage, prim_map
        self._posed = set(prim_map.prim_paths)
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
                writer = LaneWriter(
                    crate,
                    self._stage,
                    lane.take,
                    fps=float(metadata["timeCodesPerSecond"]),
                    start=lane.start,
                    stage_start=arrangement.start_time,
                    placed=placed,
                )
                self._write_lane(writer, advance)
            if withheld:
                crate.withhold(withheld)
            crate.finish(metadata)

    def _write_lane(self, writer: "LaneWriter", advance: progress.Advance) -> None:
        stage, prim_map = self._stage, self._prim_map
        if self._rig is None or not all(self._rig.prims):  # Recomposing a stage may expire the prims in instances.
            self._rig = Rig(stage, prim_map.prim_paths)
        rig = self._rig
        properties = _bind_properties(writer, prim_map)
        ops = {key: each for key, each in properties.items() if key[1].startswith("xformOp") and rig.depends_on(key[0])}
        if ops:
            with laid_over(stage, _ops_layer(writer, ops)):
                write_transforms(writer, Rig(stage, prim_map.prim_paths), advance)
        elif self._posed:
            write_transforms(writer, rig, advance)
        # A posed prim's ops are part of its new transform already.
        rest = {
            key: each for key, each in properties.items() if key not in ops or str(key[0].GetPath()) not in self._posed
        }
        _write_joints(writer, prim_map)
        _write_properties(writer, rest)


def _snapped_codes(seconds: np.ndarray, fps: float, start: float) -> np.ndarray:
    codes = np.add(seconds, start, dtype=np.float64)
    codes *= fps
    for part in (codes[block] for block in blocks(len(codes), 8)):
        whole = np.round(part)
        np.copyto(part, whole, where=np.abs(part - whole) < 1e-7)
    return codes


def time_codes(seconds: np.ndarray, fps: float, start: float = 0.0) -> np.ndarray:
    """Seconds as strictly increasing time codes. Near-whole codes are snapped, and a jump's first side moves back."""
    codes = _snapped_codes(seconds, fps, start)
    for index in np.flatnonzero(codes[1:] <= codes[:-1])[::-1]:
        earlier = np.searchsorted(codes[: index + 1], codes[index]) - 1
        room = codes[index + 1] - codes[earlier] if earlier >= 0 else np.inf
        codes[index] = codes[index + 1] - min(JUMP, room / 2)
    return codes


class LaneWriter:
    """Writes one take's opinions about the prims of `stage` into a crate.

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
        self._samples: dict[SampleStream, list[int]] = {}

    def times(self, seconds: np.ndarray, *, stepped: bool = False) -> int:
        """Write times on the take's clock as codes, and return their rep.

        The codes of a `stepped` value are never rounded up, or a query at the exact time would get the old value.
        """
        codes = time_codes(seconds, self._fps, self._start)
        if stepped and (np.diff(early := np.minimum(codes, (seconds + self._start) * self._fps)) > 0).all():
            codes = early
        return self.values.times(codes)

    @cached_property
    def frames(self) -> int:
        """The rep of the take's frame times."""
        if isinstance(times := self.take.stored_times, LazyArray):
            codes = map_rows(times, lambda rows: _snapped_codes(rows, self._fps, self._start))
            parts = (codes[max(block.start - 1, 0) : block.stop] for block in blocks(len(codes), 8))
            if all((part[1:] > part[:-1]).all() for part in parts):  # Without a jump, each code stands alone.
                return self.values.times(codes)
        return self.times(self.take.times)

    def samples_of(self, stream: SampleStream) -> list[int]:
        """The `timeSamples` of each column of a stream that has had all the take's frames."""
        if stream not in self._samples:
            self._samples[stream] = stream.samples(self.frames)
        return self._samples[stream]

    def stage_codes(self, seconds: np.ndarray) -> np.ndarray:
        """Times on the take's clock as the stage's own time codes."""
        return time_codes(seconds, rate_of(self.stage), self._start + self._stage_start)

    def attribute(
        self, prim: Usd.Prim, name: str, type_name: str, default: int, samples: int = 0, *, uniform: bool = False
    ) -> None:
        """Override an attribute. The default is what a reader sees that asks for no time."""
        self._crate.add_attribute(
            self._layer_path(prim), name, type_name, default=default, samples=samples, uniform=uniform
        )

    def op_order(self, prim: Usd.Prim, ops: list[str]) -> None:
        """Override a prim's `xformOpOrder`."""
        self.attribute(prim, "xformOpOrder", "token[]", self.values.token_array(ops), uniform=True)

    def apply_schemas(self, prim: Usd.Prim, schemas: list[str]) -> None:
        """Prepend API schemas to those of a prim."""
        self._crate.set_prim_field(self._layer_path(prim), "apiSchemas", self.values.prepended_tokens(schemas))

    def _layer_path(self, prim: Usd.Prim) -> str:
        """A prim's path in the layer. Its ancestors are de-instanced there, so that the opinions count."""
        if prim is not self._latest[0]:
            for instance in enclosing_instances(prim):
                self._crate.set_prim_field(self._placed(instance), "instanceable", self.values.flag(False))
            self._latest = prim, self._placed(str(prim.GetPath()))
        return self._latest[1]


def write_transforms(writer: LaneWriter, rig: Rig, advance: progress.Advance) -> None:
    """Stream a take's poses onto a rig as translate and orient samples. Matrices would shrink between samples."""
    take, units = writer.take, rig.units
    translations, rotations, scales, shears = (
        SampleStream(writer.values, name) for name in ("double3", "quatd", "double3", "matrix4d")
    )
    codes = writer.stage_codes(take.times) if len(rig.varying) else np.broadcast_to(0.0, len(take.stored_times))
    previous, span = None, 0.0
    for block in blocks(len(codes), len(rig.prims) * _POSE_BYTES):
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

    varying = {int(column): place for place, column in enumerate(rig.varying)}
    for column in range(len(rig.prims)):
        still = not translations.changes(column) and not rotations.changes(column)
        if still and rig.rests_at(column, translations.first[column], rotations.first[column], span):
            continue
        stack = _OpStack(writer, rig, column)
        if column in rig.unmounts:
            stack.constant("transform:unmount", "matrix4d", rig.unmounts[column])
        stack.streamed("translate", translations, column)
        stack.streamed("orient", rotations, column)
        if column in varying:
            stack.streamed("scale", scales, varying[column])
            if shears.changes(varying[column]) or not np.allclose(shears.first[varying[column]], np.eye(4)):
                stack.streamed("transform:shear", shears, varying[column])
        else:
            if rig.scaled[column]:
                stack.constant("scale", "double3", rig.scales[column])
            if rig.sheared[column]:
                stack.constant("transform:shear", "matrix4d", rig.shears[column])
        writer.op_order(rig.prims[column], stack.order)


def _normalize(wxyzs: np.ndarray, previous: np.ndarray) -> np.ndarray:
    """Normalize quaternions in place, each in the hemisphere of the one before. Returns the last frame."""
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
    """Sums over a last axis of length four, for which `np.sum` is slow."""
    return (fours.reshape(-1, 4) @ np.ones(4)).reshape(fours.shape[:-1])


class _OpStack:
    """One prim's new ops."""

    def __init__(self, writer: LaneWriter, rig: Rig, column: int) -> None:
        self._overs = writer
        self._prim, self._name = rig.prims[column], partial(rig.op_name, column)
        self.order: list[str] = []

    def constant(self, op: str, type_name: str, value: np.ndarray) -> None:
        self._add(op, type_name, self._overs.values.one(value_type(type_name), value), 0)

    def streamed(self, op: str, stream: SampleStream, column: int) -> None:
        samples = self._overs.samples_of(stream)[column] if stream.changes(column) else 0
        self._add(op, stream.type_name, stream.default(column), samples)

    def _add(self, op: str, type_name: str, default: int, samples: int) -> None:
        name = self._name(op, type_name)
        self._overs.attribute(self._prim, name, type_name, default, samples)
        self.order.append(name)


def _write_joints(writer: LaneWriter, prim_map: PrimMap) -> None:
    """Write `PhysicsJointStateAPI` positions: degrees, or the length unit in force at the joint's prim."""
    take, values = writer.take, writer.values
    unplaced = []
    for name, positions in take.joints.items():
        joint = take.joint_prims.get(name)
        path = joint and prim_map.find(joint.path)
        if not joint or not path:
            unplaced.append(name)
            continue
        prim = writer.stage.GetPrimAtPath(path)
        unit = None if joint.kind == "angular" else joint_unit(prim, Usd.TimeCode.EarliestTime())
        reps: Array = map_rows(positions, partial(_joint_reps, values, unit), np.uint64)
        reps = reps if isinstance(take.stored_times, LazyArray) else reps[:]
        first = reps[0]
        moves = any((reps[block] != first).any() for block in blocks(len(reps), 8))
        samples = values.samples(writer.frames, reps) if moves else 0
        writer.attribute(prim, f"state:{joint.kind}:physics:position", "float", int(first), samples)
        writer.apply_schemas(prim, [f"PhysicsJointStateAPI:{joint.kind}"])
    if unplaced:
        warn(f"The stage has no prim for these joints, so their values are left out: {listing(unplaced)}.")


def _joint_reps(values: ValueWriter, unit: float | None, positions: np.ndarray) -> np.ndarray:
    """Of radians, or of metres with a `unit`. A float lies within its rep, so this writes nothing."""
    positions = np.asarray(positions, np.float64)
    return values.many(value_type("float"), np.degrees(positions) if unit is None else positions / unit)


def _bind_properties(writer: LaneWriter, prim_map: PrimMap) -> Properties:
    """The properties that need writing, and that have a place in the stage."""
    bound, unplaced = {}, []
    for path, series in writer.take.properties.items():
        if len(series) and not series.in_stage:
            if place := prim_map.find_attribute(path):
                bound[place] = series
            else:
                unplaced.append(path)
    if unplaced:
        warn(NO_PLACE_WARNING.format(listing(unplaced)))
    return bound


def _write_properties(writer: LaneWriter, properties: Properties) -> None:
    """Write each property, as a default if it is constant. Warns of values that do not fit their attribute."""
    mistyped = []
    for (prim, name), series in properties.items():
        try:
            attribute = prim.GetAttribute(name)
            series = _fill_from_stage(writer, attribute, series)
            kind = value_type(str(type_of(attribute, series)))
            changes = series.changes()
            reps = _reps(writer, kind, series.values if changes else series.values[:1])
            samples = 0
            if changes:
                rows, times = _keyframes(series, kind.interpolates)
                samples = writer.values.samples(writer.times(times, stepped=not kind.interpolates), reps[rows])
            uniform = bool(attribute) and attribute.GetVariability() == Sdf.VariabilityUniform
            # Readers ask for a uniform attribute without a time, so its default must be a value if it ever has one.
            default = reps[np.argmax(reps != BLOCKED) if uniform else 0]
            writer.attribute(prim, name, kind.name, int(default), samples, uniform=uniform)
        except InputError as error:
            mistyped.append(f"{prim.GetPath()}.{name} ({error})")
    for prim, order in completed_orders(properties).items():
        writer.op_order(prim, order)
    if mistyped:
        warn(f"These properties are left out: {listing(mistyped, 3)}.")


def _ops_layer(writer: LaneWriter, ops: Properties) -> Sdf.Layer:
    """A layer with the transform ops that a take records, such as a scale, under which poses are converted."""
    layer = Sdf.Layer.CreateAnonymous()
    layer.timeCodesPerSecond = writer.stage.GetTimeCodesPerSecond()
    for (prim, name), series in ops.items():
        attribute = prim.GetAttribute(name)
        series = _fill_from_stage(writer, attribute, series)
        spec = Sdf.AttributeSpec(Sdf.CreatePrimInLayer(layer, prim.GetPath()), name, type_of(attribute, series))
        rows, times = _keyframes(series, interpolates=True)
        for row, code in zip(rows, writer.stage_codes(times).tolist(), strict=True):
            layer.SetTimeSample(spec.path, code, to_usd(series.values[row], spec.typeName))
    for prim, order in completed_orders(ops).items():
        set_order(layer.GetPrimAtPath(prim.GetPath()), order)
    return layer


def type_of(attribute: Usd.Attribute, series: Series) -> Sdf.ValueTypeName:
    """The USD type for a series: that of the existing attribute, else the recorded type, else a guess."""
    if attribute and attribute.GetTypeName():
        return attribute.GetTypeName()
    if not series.usd_type:
        return usd_type_of(next((value for value in series.values if value is not None), None))
    if not (named := Sdf.ValueTypeNames.Find(series.usd_type)):
        raise InputError(f"USD has no type {series.usd_type!r}")
    return named


def _fill_from_stage(writer: LaneWriter, attribute: Usd.Attribute, series: Series) -> Series:
    """The series with the stage's own value wherever it has None, and until a held one's first sample."""
    times, values = series.times, series.values
    late = int(series.interpolation == "held" and times[0] > SAME_TIME)
    if not late and isinstance(values, np.ndarray | LazyArray):
        return series
    if late:
        times = np.concatenate([[0.0], times])

    def value(row: int) -> Any:
        own = None if row < late else values[row - late]
        if own is not None or not attribute:
            return own
        return to_numpy(attribute.Get(writer.stage_codes(times[row : row + 1])[0]), attribute.GetTypeName())

    return Series(times, LazyList(len(times), value), series.interpolation, series.usd_type)


def _keyframes(series: Series, interpolates: bool) -> tuple[np.ndarray, np.ndarray]:
    """The rows to write and their times. USD interpolates numbers, so a held value is repeated before the next."""
    rows = np.arange(len(series))
    if series.interpolation == "held" and interpolates:
        return np.repeat(rows, 2)[:-1], np.repeat(series.times, 2)[1:]
    return rows, series.times


def _reps(writer: LaneWriter, kind: ValueType, values: Any) -> np.ndarray:
    if isinstance(values, np.ndarray | LazyArray):
        parts = blocks(len(values), row_bytes(values))
        return np.concatenate([writer.values.many(kind, values[part]) for part in parts])
    return np.array([_rep(writer, kind, value) for value in values], np.uint64)


def _rep(writer: LaneWriter, kind: ValueType, value: Any) -> int:
    return BLOCKED if value is None or isinstance(value, Sdf.ValueBlock) else writer.values.one(kind, value)


def root_metadata(stage: Usd.Stage, arrangement: Arrangement, fps: float) -> Metadata:
    """The metadata of a root layer. Without it a viewer assumes 24 frames a second, centimetres and Y up."""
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
