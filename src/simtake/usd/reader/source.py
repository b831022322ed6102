"""Reading the time samples of a stage's attributes in bulk."""

import gc
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from itertools import repeat
from typing import Any

import numpy as np
from pxr import Gf, Sdf, Tf, Usd, Vt

from simtake.core.errors import InputError, StateError
from simtake.geometry.transforms import XYZW_TO_WXYZ
from simtake.usd.compat import knot_codes
from simtake.usd.crate import CrateSamples
from simtake.usd.crate.values import value_type
from simtake.usd.stages import fps_of, name_of, rate_of, units_of, usd_errors
from simtake.usd.values import to_numpy

_ARRAY_OF = {
    getattr(Gf, name): getattr(Vt, f"{name}Array")
    for name in ("Vec3d", "Vec3f", "Vec3h", "Quatd", "Quatf", "Quath", "Matrix4d")
}
_BATCH = 1024
"""How many values stay Python objects before they become an array: few enough to stay in the processor's cache."""
_LEAST_SAMPLES = 100
"""For fewer samples than this, OpenUSD is faster than reading the crate file directly."""


class SampleSource:
    """Keeps a stage open for a take's lazy values, and refuses to read once the stage has been edited."""

    def __init__(self, stage: Usd.Stage) -> None:
        self.stage = stage
        self.name = name_of(stage)
        self.units = units_of(stage)
        self.rate = rate_of(stage)
        self.fps = fps_of(stage)
        self._clocks: dict[bytes, np.ndarray] = {}
        self._layer_clocks: dict[Sdf.Layer, np.ndarray] = {}
        self._crates: dict[Sdf.Layer, CrateSamples] = {}
        self._latest: tuple[list[float], np.ndarray] = ([], np.empty(0))
        self._changed = False
        self._listener = Tf.Notice.Register(Usd.Notice.ObjectsChanged, self._on_change, stage)

    @contextmanager
    def reading(self) -> Iterator[None]:
        """The context for each lazy read: it refuses an edited stage, and translates OpenUSD's errors."""
        if self._changed:
            raise StateError(f"Cannot read from {self.name}: it has changed since its take was opened. Open it again.")
        with usd_errors(self.name):
            yield

    def clock(self, codes: list[float]) -> np.ndarray:
        """Time codes as an array that is shared by all attributes with equal codes, to save memory."""
        if codes != self._latest[0]:
            data = np.array(codes, np.float64).tobytes()
            self._latest = codes, self._clocks.setdefault(data, np.frombuffer(data))
        return self._latest[1]

    def layer_clock(self, layer: Sdf.Layer, path: Sdf.Path) -> np.ndarray:
        """The codes of an attribute's samples in one layer.

        Listing the codes takes a third as long as reading the values. So an attribute with as many samples as its
        whole layer has codes uses the layer's list, which a crate file gives at no cost.
        """
        if layer not in self._layer_clocks:
            self._layer_clocks[layer] = self.clock(layer.ListAllTimeSamples())
        if layer.GetNumTimeSamplesForPath(path) == len(self._layer_clocks[layer]):
            return self._layer_clocks[layer]
        return self.clock(layer.ListTimeSamplesForPath(path))

    def crate(self, layer: Sdf.Layer) -> CrateSamples:
        """The samples in a layer's file. There are none if the layer has been edited."""
        if layer not in self._crates:
            self._crates[layer] = CrateSamples("" if layer.dirty else layer.realPath)
        return self._crates[layer]

    def _on_change(self, notice: Usd.Notice.ObjectsChanged, sender: Usd.Stage) -> None:
        self._changed = True


class TimeCodes:
    """The time codes of one read, with a cache of what each attribute would otherwise compute from them."""

    def __init__(self, codes: np.ndarray) -> None:
        self.codes = codes
        self._runs: dict[tuple[int, int], list[float] | None] = {}

    @cached_property
    def time_codes(self) -> list[Usd.TimeCode]:
        return list(map(Usd.TimeCode, self.codes.tolist()))

    def run(self, clock: np.ndarray, layer_clock: np.ndarray) -> list[float] | None:
        """The codes in a layer's own time, or None unless they are consecutive samples of `clock`."""
        key = id(clock), id(layer_clock)
        if key not in self._runs:
            start = np.searchsorted(clock, self.codes[0])
            rows = slice(start, start + len(self.codes))
            self._runs[key] = layer_clock[rows].tolist() if np.array_equal(clock[rows], self.codes) else None
        return self._runs[key]


def is_animated(attribute: Usd.Attribute) -> bool:
    """Whether an attribute's value comes from time samples, value clips or a spline."""
    source = attribute.GetResolveInfo().GetSource()
    if source == Usd.ResolveInfoSourceSpline:
        return not attribute.GetSpline().IsEmpty()
    return source == Usd.ResolveInfoSourceTimeSamples or (
        source == Usd.ResolveInfoSourceValueClips and attribute.GetNumTimeSamples() > 0
    )


class AnimatedAttribute:
    """An attribute with time samples, value clips or a spline.

    Attributes:
        codes: The time codes of its samples or knots, in stage time.
    """

    def __init__(self, source: SampleSource, attribute: Usd.Attribute) -> None:
        self.attribute = attribute
        self.path = str(attribute.GetPath())
        self.query = Usd.AttributeQuery(attribute)
        origin = attribute.GetResolveInfo().GetSource()
        self.is_spline = origin == Usd.ResolveInfoSourceSpline
        self._spec: tuple[Sdf.Layer, Sdf.Path] | None = None
        if origin == Usd.ResolveInfoSourceTimeSamples and (found := _sampled_spec(attribute)):
            layer, path, offset = found
            self._spec, self._crate = (layer, path), source.crate(layer)
            self.codes = self._layer_codes = source.layer_clock(layer, path)
            if not offset.IsIdentity():
                self.codes = source.clock(self.query.GetTimeSamples())
            if len(self.codes) != len(self._layer_codes) or offset.scale <= 0:
                self._spec = None
        else:
            self.codes = source.clock(knot_codes(attribute) if self.is_spline else self.query.GetTimeSamples())
        if not np.isfinite(self.codes[[0, -1]]).all():
            raise InputError(f"Cannot read {source.name}: {self.path} has a sample at a time that is not finite.")

    def array(self, times: TimeCodes, shape: tuple[int, ...]) -> np.ndarray | None:
        """The values at many consecutive samples, if they can be taken from the layer's file."""
        if self._spec is None or not shape or not (run := times.run(self.codes, self._layer_codes)):
            return None
        (layer, path), first = self._spec, int(self.codes.searchsorted(times.codes[0]))
        with suppress(InputError):  # A type that is not known.
            kind = value_type(str(self.attribute.GetTypeName()))
            values = self._crate.read(str(path), kind, slice(first, first + len(run)), len(self.codes))
            if values is not None and kind.shape == shape:
                # The stage may have been opened from an earlier file of that name.
                ends = stack_values([layer.QueryTimeSample(path, run[end]) for end in (0, -1)], np.full(shape, np.nan))
                return values if np.array_equal(values[[0, -1]], ends) else None
        return None

    def values(self, times: TimeCodes) -> Iterator[Any]:
        """The attribute's numeric value at each time code, as OpenUSD's objects.

        Asking the layer is twice as fast as asking the stage, and gives the same where there is a sample.
        """
        run = times.run(self.codes, self._layer_codes) if self._spec else None
        if self._spec is None or run is None:
            return map(self.query.Get, times.time_codes)
        layer, path = self._spec
        if len(run) == len(self.codes):
            return iter(layer.GetAttributeAtPath(path).GetInfo("timeSamples").values())
        return map(layer.QueryTimeSample, repeat(path), run)


def read_samples(tracks: Sequence[AnimatedAttribute], times: TimeCodes, blocked: np.ndarray) -> np.ndarray:
    """(tracks, times, ...) float64 values. `blocked` gives their shape, and replaces a blocked sample."""
    count = len(times.codes)
    result = np.empty((len(tracks), count, *blocked.shape))
    left = []
    for row, track in enumerate(tracks):
        if count < _LEAST_SAMPLES or (array := track.array(times, blocked.shape)) is None:
            left.append(row)
        else:
            result[row] = array
    step = max(1, _BATCH // count)
    with _collector_paused():
        for rows in (left[start : start + step] for start in range(0, len(left), step)):
            values: list[Any] = []
            for row in rows:
                values.extend(tracks[row].values(times))
            result[rows] = stack_values(values, blocked).reshape(-1, count, *blocked.shape)
    return result


def stack_values(values: list[Any], blocked: np.ndarray) -> np.ndarray:
    """OpenUSD's numbers, vectors, quaternions or matrices as one array."""
    kind = type(values[0])
    if kind in _ARRAY_OF:
        with suppress(TypeError, ValueError):  # One of them is a block, or of another type.
            array = np.asarray(_ARRAY_OF[kind](values))
            if array.shape[1:] == blocked.shape:
                return array[:, XYZW_TO_WXYZ] if kind.__name__.startswith("Quat") else array
    elif not blocked.shape and set(map(type, values)) == {float}:
        return np.array(values)
    numbers = map(to_numpy, values)
    fitting = np.ndarray | np.number | np.bool_
    return np.array(
        [each if isinstance(each, fitting) and each.shape == blocked.shape else blocked for each in numbers]
    )


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Pause the garbage collector, which adds a fifth to a read although OpenUSD's values hold no cycles."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _sampled_spec(attribute: Usd.Attribute) -> tuple[Sdf.Layer, Sdf.Path, Sdf.LayerOffset] | None:
    """The layer and path of an attribute's strongest samples, and that layer's time offset in the stage."""
    for spec, offset in attribute.GetPropertyStackWithLayerOffsets():
        if spec.layer.GetNumTimeSamplesForPath(spec.path):
            return spec.layer, spec.path, offset
    return None
