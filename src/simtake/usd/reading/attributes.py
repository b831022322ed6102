"""Joint states and other animated attributes, as a take's lazy joints and properties."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from pxr import Usd

from simtake.core.lazy import Array, LazyArray, LazyList
from simtake.core.series import Series
from simtake.core.take import JointPrim
from simtake.usd.posing import joint_unit
from simtake.usd.reading.frames import Frames, codes_of
from simtake.usd.reading.source import Moments, Source, Track, read_tracks, stacked
from simtake.usd.reading.survey import Joint
from simtake.usd.values import is_interpolated, layout_of, to_numpy


def joints_of(
    source: Source, joints: Sequence[Joint], codes: np.ndarray
) -> tuple[dict[str, Array], dict[str, JointPrim]]:
    """The values, in radians and metres, and the prims of the joints whose state is animated."""
    names = [_display_name(joint.prim) for joint in joints]
    paths = [str(joint.prim.GetPath()) for joint in joints]

    def read(track: Track, unit: float, start: int, stop: int) -> np.ndarray:
        with source.reading():
            return read_tracks([track], Moments(codes[start:stop]), np.array(np.nan))[0] * unit

    values: dict[str, Array] = {}
    prims = {}
    for key, path, joint in zip(names if len(set(names)) == len(names) else paths, paths, joints, strict=True):
        if not joint.track:
            continue
        unit = joint_unit(joint.prim, codes[0]) if joint.kind == "linear" else math.pi / 180
        values[key] = LazyArray(codes.shape, np.float64, partial(read, joint.track, unit))
        prims[key] = JointPrim(path, joint.kind)
    return values, prims


def series_of(source: Source, track: Track, frames: Frames) -> Series:
    """An attribute's raw values on the take's clock. A spline is sampled at its knots and at every whole frame."""
    codes, span = track.codes, frames.span
    if span and not track.is_spline:  # The range cuts samples off, but adds none where the value is only held.
        first, last = np.clip(codes[[0, -1]], *span)
        span = (first, last) if (first, last) != (codes[0], codes[-1]) else None
    codes = codes_of(source, [track], span, fill=track.is_spline)
    type_name = track.attribute.GetTypeName()
    blends = is_interpolated(type_name) and source.stage.GetInterpolationType() == Usd.InterpolationTypeLinear
    return Series(
        (codes - frames.codes[0]) / source.rate,
        _values(source, track, codes),
        "linear" if blends else "held",
        usd_type=str(type_name),
        in_stage=True,
    )


def _display_name(prim: Usd.Prim) -> str:
    metadata = prim.GetAllAuthoredMetadata()  # Newer versions of USD keep the name among the `uiHints`.
    return metadata.get("uiHints", {}).get("displayName") or metadata.get("displayName") or prim.GetName()


def _values(source: Source, track: Track, codes: np.ndarray) -> Array | Sequence[Any]:
    """One array where every value has one shape. A blocked sample is NaN in an array, and None in a list."""
    type_name = track.attribute.GetTypeName()
    layout = layout_of(type_name)

    def read_one(index: int) -> Any:
        with source.reading():
            return to_numpy(track.query.Get(codes[index]), type_name)

    if layout is None or type_name.isArray:
        return LazyList(len(codes), read_one)
    if layout.dtype.kind != "f" and any(track.query.Get(code) is None for code in codes):
        return LazyList(len(codes), read_one)
    blocked = np.full(layout.shape, np.nan if layout.dtype.kind == "f" else 0, layout.dtype)

    def read_rows(start: int, stop: int) -> np.ndarray:
        with source.reading():
            return stacked(list(map(track.query.Get, codes[start:stop].tolist())), blocked)

    return LazyArray((len(codes), *layout.shape), layout.dtype, read_rows)
