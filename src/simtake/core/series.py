"""Time series, each with its own sample times, and events."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple

import numpy as np

from simtake.core import rich_output
from simtake.core.errors import InputError, OutOfRangeError, count
from simtake.core.lazy import Array, LazyArray, LazyList, rows_of

Interpolation = Literal["linear", "held"]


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
        object.__setattr__(self, "times", checked_times(self.times, "A series' times"))
        if len(self.times) != len(self.values):
            raise InputError(f"A series has {len(self.times)} times but {len(self.values)} values.")
        if self.interpolation not in ("linear", "held"):
            raise InputError(f"A series' interpolation is 'linear' or 'held', not {self.interpolation!r}.")
        if self.parts and getattr(self.values, "shape", (0, len(self.parts)))[1:] != (len(self.parts),):
            raise InputError(f"A series has {len(self.parts)} parts, but its samples are not that many numbers.")

    def __len__(self) -> int:
        return len(self.times)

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


def checked_times(times: Any, what: str) -> np.ndarray:
    """Times as a float64 vector, refused unless they are finite and in order."""
    try:
        times = np.asarray(times, np.float64)
    except (TypeError, ValueError) as error:
        raise InputError(f"{what} must be numbers: {error}") from None
    if times.ndim != 1:
        raise InputError(f"{what} must have shape (T,), not {times.shape}.")
    if not np.isfinite(times).all():
        frame = np.argmin(np.isfinite(times))
        raise InputError(f"{what} must be finite, but number {frame} is {times[frame]}.")
    backwards = times[1:] < times[:-1]
    if backwards.any():
        frame = np.argmax(backwards) + 1
        raise InputError(f"{what} go backwards at number {frame}: {times[frame]:g} s follows {times[frame - 1]:g} s.")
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
