"""Time series, each with its own sample times, and events."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from simtake.core import rich_output
from simtake.core.errors import InputError, OutOfRangeError, count
from simtake.core.lazy import Array, LazyArray, LazyList, blocks, loaded_if_small, map_rows, rows_of

Interpolation = Literal["linear", "held"]
_TIMES = "A series' times"


class Event(NamedTuple):
    """Something that happened at one moment of a take."""

    time: float
    name: str
    data: Any = None


@dataclass(frozen=True, eq=False)
class Series:
    """N samples of one quantity.

    Attributes:
        times: (N,) seconds on the take's clock, never decreasing. Two equal times mean a jump.
        values: An (N, ...) array when the samples are numbers of one shape; else a sequence of N arrays or texts.
            Either may be lazy. A property holds its raw USD value, in the stage's units, quaternions as `wxyz`;
            None stands for the stage's own value.
        interpolation: What lies between samples. Text, integers and arrays that change length are always held.
        usd_type: A property's USD type name, such as `point3f[]`. None leaves it to the stage or the values.
        in_stage: The take's stage holds these samples itself, so a USD export need not write them again.
        parts: What each number of a sample is, with its unit, such as `x_N`, where that is known.
    """

    times: np.ndarray
    values: Array | Sequence[Any]
    interpolation: Interpolation = "linear"
    usd_type: str | None = None
    in_stage: bool = False
    parts: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        self._check_times()
        if len(self.stored_times) != len(self.values):
            raise InputError(f"A series has {len(self.stored_times)} times but {len(self.values)} values.")
        if self.interpolation not in ("linear", "held"):
            raise InputError(f"A series' interpolation is 'linear' or 'held', not {self.interpolation!r}.")
        if self.parts and getattr(self.values, "shape", (0, len(self.parts)))[1:] != (len(self.parts),):
            raise InputError(f"A series has {len(self.parts)} parts, but its samples are not that many numbers.")

    def _check_times(self) -> None:
        object.__setattr__(self, "times", checked_times(self.times, _TIMES))

    def __len__(self) -> int:
        return len(self.values)

    @property
    def stored_times(self) -> Array:
        """`times`, without loading them if they are still on disk."""
        return self.times

    def at(self, time: float) -> Any:
        """The value at a time; before the first sample and after the last, that sample."""
        if not len(self):
            raise OutOfRangeError("The series has no samples.")
        (before,), (after,), (fraction,) = bracket(self.times, np.array([time]))
        value = self.values[before]
        if self.interpolation == "held" or fraction == 0 or np.asarray(value).dtype.kind != "f":
            return value
        following = self.values[after]
        if np.shape(following) != np.shape(value):
            return value
        return value + fraction * (np.asarray(following) - value)

    def changes(self) -> bool:
        """Whether any sample differs from the first. Reading stops as soon as one does."""
        remaining = iter(self.values)
        first: Any = next(remaining, None)
        return any(not np.array_equal(first, value) for value in remaining)

    def select(self, rows: np.ndarray, times: np.ndarray) -> "Series":
        """The samples numbered `rows`, placed at new times. Nothing is read."""
        values = self.values
        if isinstance(values, np.ndarray | LazyArray):
            return replace(self, times=times, values=rows_of(values, rows))
        return replace(self, times=times, values=LazyList(len(rows), lambda index: values[int(rows[index])]))

    def _repr_html_(self, title: str = "Series") -> str:
        shape = getattr(self.values, "shape", ())[1:]
        about = count(len(self), "sample") + (f" of shape {shape}" if shape else "")
        return rich_output.card(title, about, rich_output.plot(self.times, self.values, self.parts))


class _LongSeries(Series):
    """A series whose times stay on disk until `times` is used."""

    def _check_times(self) -> None:
        self.__dict__["_stored"] = times = self.__dict__.pop("times")
        for block in blocks(len(times), 8):
            checked_times(times[(first := max(block.start - 1, 0)) : block.stop], _TIMES, first)

    @property
    def stored_times(self) -> Array:
        return self.__dict__["_stored"]

    @cached_property
    def times(self) -> np.ndarray:
        return np.asarray(self.stored_times, np.float64)


def shifted(series: Series, seconds: float, *, load: bool) -> Series:
    """The series, so much later. Times that are on disk stay there, unless they are to be loaded."""
    if not isinstance(times := series.stored_times, LazyArray):
        return replace(series, times=times + seconds) if seconds else series
    if not (load or seconds):
        return series
    later = map_rows(times, lambda rows: np.add(rows, seconds, dtype=np.float64), np.float64)
    fields = series.interpolation, series.usd_type, series.in_stage, series.parts
    return stored_series(later[:] if load else later, series.values, *fields)


def stored_series(times: Array, values: Array | Sequence[Any], *fields: Any, **named: Any) -> Series:
    """A `Series` whose times, if they are many and lazy, stay on disk until `times` is used."""
    loaded: Any = loaded_if_small(times)
    return (_LongSeries if isinstance(loaded, LazyArray) else Series)(loaded, values, *fields, **named)


def checked_times(times: Any, what: str, first: int = 0) -> np.ndarray:
    """Times as a float64 vector, refused unless they are finite and in order. `first` is the first one's number."""
    try:
        times = np.asarray(times, np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{what} must be numbers: {error}") from None
    if times.ndim != 1:
        raise InputError(f"{what} must have shape (T,), not {times.shape}.")
    if not np.isfinite(times).all():
        frame = np.argmin(np.isfinite(times))
        raise InputError(f"{what} must be finite, but number {first + frame} is {times[frame]}.")
    backwards = times[1:] < times[:-1]
    if backwards.any():
        frame = np.argmax(backwards) + 1
        later, earlier = times[frame], times[frame - 1]
        raise InputError(f"{what} go backwards at number {first + frame}: {later:g} s follows {earlier:g} s.")
    return times


def elapsed(clock: np.ndarray) -> np.ndarray:
    """Seconds since a clock's first reading. Where it goes backwards, no time passes."""
    return np.concatenate([[0.0], np.cumsum(np.maximum(np.diff(clock), 0))])[: len(clock)]


def next_frame_time(time: float, start: float, fps: float, timestep: float) -> float:
    """After a frame at `time`, from when the next is due. A clock is a long sum of steps, so it may fall just short."""
    slack = 1e-3 * timestep
    return start + (int((time - start + slack) * fps) + 1) / fps - slack


def bracket(times: np.ndarray, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each wanted time: the sample at or before it, the next one, and how far it lies between them."""
    before = np.clip(np.searchsorted(times, wanted, "right") - 1, 0, len(times) - 1)
    after = np.minimum(before + 1, len(times) - 1)
    gaps = times[after] - times[before]
    fractions = np.divide(wanted - times[before], gaps, out=np.zeros(len(wanted)), where=gaps > 0)
    return before, after, np.clip(fractions, 0, 1)
