"""Which columns of a table are its clock, and their readings in seconds."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime, time

import numpy as np

from simtake.core.errors import InputError
from simtake.formats.logs.binding import words_of

PER_SECOND = {"s": 1.0, "ms": 1e3, "us": 1e6, "ns": 1e9}
_SPELLINGS = {
    "s": "s sec secs second seconds",
    "ms": "ms msec msecs millis millisecond milliseconds",
    "us": "us μs usec micros microsecond microseconds",
    "ns": "ns nsec nsecs nanos nanosec nanosecond nanoseconds",
}
_UNITS = {word: unit for unit, words in _SPELLINGS.items() for word in words.split()}
_TIME = {"t", "time", "times", "timestamp", "timestamps", "stamp", "ts", "datetime", "elapsed", "clock", "simtime"}
_QUALIFIERS = {"sim", "simulation", "header", "field", "ros", "unix", "epoch", "utc", "wall", "log", "robot", "in"}
_QUALIFIERS |= {"rel", "relative", "abs", "absolute", "system", "from", "since", "start", "date", "msg"}
_ROSTOPIC = ("%time", "field.header.stamp")
"""The nanoseconds that `rostopic echo -p` writes."""
_LATEST = 1e10
"""More seconds than have passed since 1970."""
_SHORTEST = 5e-5
"""Smaller steps may be of days, which is how a spreadsheet counts dates."""
_ADVICE = "Give time_unit= (--time-unit) as s, ms, us or ns, or else the rate as control_rate= (--control-rate)."


def is_clock(title: str) -> bool:
    """Whether a column's name says that it holds times, as `t`, `sim_time` and `Timestamp (ms)` do."""
    words = set(words_of(re.sub(r"[\[(].*[\])]$", "", title)))
    is_named = bool(words & _TIME) or words == {"date"} or any(len(word) > 2 for word in words & _UNITS.keys())
    return is_named and words <= _TIME | _QUALIFIERS | _UNITS.keys()


def time_unit_of(title: str) -> str | None:
    """The key of `PER_SECOND` that a column's name states."""
    return "ns" if title in _ROSTOPIC else next((_UNITS[word] for word in words_of(title) if word in _UNITS), None)


def fraction_of(title: str, titles: Sequence[str]) -> str | None:
    """The column of nanoseconds that ROS keeps beside one of whole seconds: `stamp.nanosec` for `stamp.sec`."""
    ends = {"sec": ("nanosec", "nsec"), "secs": ("nsecs",)}
    wanted = [title.removesuffix(end) + each for end in ends if title.endswith(end) for each in ends[end]]
    return next((each for each in wanted if each in titles), None)


def seconds(readings: np.ndarray, title: str, unit: str | None, given: object) -> np.ndarray:
    """Numbers as seconds, in the user's unit or else the title's. With neither, they must look like no other unit."""
    if unit not in (None, *PER_SECOND):
        raise InputError(f"time_unit (--time-unit) is s, ms, us or ns, not {unit!r}.")
    if unit := unit or time_unit_of(title):
        return readings / PER_SECOND[unit]
    if re.search(r"[\[(].*[\])]$", title):
        raise InputError(f"{given}: the unit of {title!r} is not one that is known. {_ADVICE}")
    steps = np.diff(readings)
    step = float(np.median(steps[steps > 0])) if (steps > 0).any() else 0.0
    if step >= 1 or 0 < step < _SHORTEST or np.abs(readings).max(initial=0) > _LATEST:
        raise InputError(
            f"{given} does not say the unit of {title!r}, which goes from {readings[0]:.15g} in steps of {step:.6g}. "
            + _ADVICE
        )
    return readings


def rebased(times: np.ndarray) -> tuple[float, np.ndarray]:
    """A start, and the seconds since. Dates are rounded to a microsecond, since a float holds no more of them."""
    return (float(times[0]), np.round(times - times[0], 6)) if times[0] > _LATEST / 100 else (0.0, times)


def date_seconds(cell: str) -> float | None:
    """Seconds since 1970, in UTC unless it has a zone, or since midnight. None for 01/02/2025, which is ambiguous."""
    text = cell.strip()
    try:
        if re.match(r"\d\d?:\d\d:\d\d", text):
            moment = datetime.combine(datetime.fromtimestamp(0, UTC), time.fromisoformat("0" * (text[1] == ":") + text))
        else:
            text = re.sub(r"^(\d\d)\.(\d\d)\.(\d{4})", r"\3-\2-\1", text)
            moment = datetime.fromisoformat(re.sub(r"^(\d{4})/(\d\d)/", r"\1-\2-", text))
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    except ValueError:
        return None
