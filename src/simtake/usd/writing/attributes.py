"""A take's joint values and properties as time samples."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from pxr import Sdf, Usd

from simtake.core.editing import SAME_TIME
from simtake.core.errors import InputError, listing, warn
from simtake.core.lazy import LazyArray, LazyList, blocks, row_bytes
from simtake.core.series import Series
from simtake.usd.crate.values import BLOCKED, ValueType, value_type
from simtake.usd.ops import completed_orders, set_order
from simtake.usd.posing import joint_unit
from simtake.usd.values import to_numpy, to_usd, usd_type_of
from simtake.usd.writing.binding import Binding
from simtake.usd.writing.overs import Overs

Properties = Mapping[tuple[Usd.Prim, str], Series]
"""Series by prim and attribute name."""

HOMELESS = "The stage has no place for these properties: {}."


def write_joints(overs: Overs, binding: Binding) -> None:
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


def bound_properties(overs: Overs, binding: Binding) -> Properties:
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
