"""An episode's small properties as one JSON text.

A randomised model gives each episode hundreds, and an HDF5 group for each takes a millisecond to write and read.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from simtake.core.lazy import Array
from simtake.core.series import Series

NAME = "small_properties"
MANY = 32
"""An episode with no more properties than this has a group for each."""

_MOST_VALUES = 64
_FLOATS = {"float32": np.float32, "float64": np.float64}


def entries(properties: Mapping[str, Series]) -> dict[str, dict[str, Any]]:
    """By name, the JSON of each property that is to be stored so."""
    found = {name: _entry(series) for name, series in properties.items()} if len(properties) > MANY else {}
    return {name: entry for name, entry in found.items() if entry}


def series_of(entry: Mapping[str, Any]) -> Series:
    values, dtype, usd_type = entry["values"], entry["dtype"], entry["usd_type"]
    values = np.array(values).astype(_FLOATS[dtype], casting="same_kind") if dtype else list(map(str, values))
    times = np.array(entry["times"]).astype(float, casting="same_kind")
    return Series(times, values, entry["interpolation"], None if usd_type is None else str(usd_type))


def _entry(series: Series) -> dict[str, Any] | None:
    values, dtype = series.values, None
    if series.parts or not 0 < math.prod(getattr(values, "shape", [len(values)])) <= _MOST_VALUES:
        return None
    if isinstance(values, Array) and values.dtype.name in _FLOATS:
        dtype = values.dtype.name
    elif not all(isinstance(each, str) for each in values):
        return None
    listed = np.asarray(values).tolist() if dtype else list(values)
    kinds = {"dtype": dtype, "interpolation": series.interpolation, "usd_type": series.usd_type}
    return {"times": series.times.tolist(), "values": listed, **kinds}
