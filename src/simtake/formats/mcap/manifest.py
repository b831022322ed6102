"""What an export adds for reading it back. Viewers ignore all of it.

The file has a `Manifest` as a metadata record, each channel of samples has a `Form` in its metadata, and a sample's
sequence number is its episode's. A JSON message that does not tell all of its sample has the field `_exact` too.
"""

import json
from dataclasses import dataclass, field, is_dataclass
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from simtake.store.json_types import Count, Finite, JsonObject, Positive, must_be

KEY = "simtake"
"""Names the metadata record, its one field, and the field of a channel's metadata."""
EXACT = "_exact"
NEVER = 2**61
"""Nanoseconds after all others."""
_BLUR = 5
"""Nanoseconds by which rounding and jumps may have moved a frame."""
_DTYPES = ("bool", *(f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)))
_DTYPES += ("float16", "float32", "float64")
_Nanoseconds = Annotated[int, Field(ge=0, lt=2**62)]


@dataclass(frozen=True, kw_only=True)
class Entry:
    """An episode. Seconds and nanoseconds are the file's, except for `start_time`.

    Attributes:
        home: What its topics start with.
        sequence: The sequence number of its samples.
        frames: The times of its first and last frame.
        samples: The times between which its channels lie. Those of neighbouring episodes may overlap.
        early: By topic, the seconds of the samples that lie before 0, and so were written at 0.
        empty: The channels that have no samples.
    """

    home: str
    sequence: Count
    frames: tuple[_Nanoseconds, _Nanoseconds]
    samples: tuple[_Nanoseconds, _Nanoseconds]
    number: Count | None
    start_time: Finite
    fps: Positive | None = None
    env: Count | None = None
    origin: tuple[Finite, Finite, Finite] | None = None
    success: bool | None = None
    complete: bool = True
    metadata: JsonObject = field(default_factory=dict)
    events: list[tuple[Finite, str, Any]] = field(default_factory=list)
    early: dict[str, list[Finite]] = field(default_factory=dict)
    empty: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Manifest:
    """The prim paths of the bodies, in the order of their transforms, and the episodes in stored order."""

    version: Literal[1]
    paths: list[str]
    episodes: list[Entry]


@dataclass(frozen=True)
class Form:
    """What a channel's samples were. `dtype` and `shape` are None unless they were numbers of one shape.

    Attributes:
        white: For colours that were not bytes, the value that became 255.
    """

    interpolation: Literal["linear", "held"] = "linear"
    dtype: Annotated[str, must_be("a type of number", _DTYPES.__contains__)] | None = None
    shape: tuple[Count, ...] | None = None
    parts: tuple[str, ...] = ()
    white: Positive | None = None


def frame_rows(times: np.ndarray, start: int, end: int, until: int) -> range:
    """Which of a lane's frames show an episode from `start` to `end`, if the next begins at `until`: all nanoseconds.

    Just before an episode lies a frame that holds the last one. A resampled lane has no frames at those times, and
    its last episode lasts to the first frame after its end.
    """
    first, stop = times.searchsorted([start - _BLUR, start + _BLUR]).tolist()
    first = max(first, stop - 1) if times[0] < start - _BLUR else first
    if until >= NEVER:
        return range(first, len(times))
    following = int(times.searchsorted(until - _BLUR))
    return range(first, following + 1 if until - end <= _BLUR else min(following, int(times.searchsorted(end + _BLUR))))


def _checked_dtype(name: Any) -> np.dtype:
    if name not in _DTYPES:
        raise ValueError(f"{name!r} is not a type of number")
    return np.dtype(name)


def as_text(value: Any) -> str:
    """JSON as Python writes it, with `NaN` and `Infinity`."""
    return json.dumps(value, default=_plain, separators=(",", ":"), skipkeys=True)


def exact_field(sample: Any, message: dict[str, Any], form: Form) -> str | None:
    """What `sample_of` needs besides a sample's message, if anything."""
    if form.dtype or (isinstance(sample, np.ndarray) and sample.dtype.name in _DTYPES):
        numbers = np.asarray(list(sample.values()) if isinstance(sample, dict) else sample)
        exact: dict[str, Any] = {} if form.dtype else {"dtype": numbers.dtype.name, "shape": numbers.shape}
        if any(isinstance(each, str) for each in message.values()) or np.isinf(numbers).any():
            exact["items"] = sample
        return as_text(exact) if exact else None
    return None if as_text(_told(message)) == as_text(sample) and EXACT not in message else as_text({"items": sample})


def sample_of(message: dict[str, Any], form: Form) -> Any:
    """The sample that a JSON message was made from. A number that it lacks is NaN."""
    exact = json.loads(message.pop(EXACT, "{}"))
    sample = exact["items"] if "items" in exact else _told(message)
    if not (dtype := form.dtype or exact.get("dtype")):
        return sample
    if form.parts and (sample is None or isinstance(sample, dict)):
        sample = [(sample or {}).get(part) for part in form.parts]
    return np.array(sample, _checked_dtype(dtype)).reshape(exact.get("shape", form.shape))


def _told(message: dict[str, Any]) -> Any:
    return message["value"] if message.keys() == {"value"} else message or None


def _plain(value: Any) -> Any:
    if is_dataclass(value):
        return vars(value)
    return value.tolist() if hasattr(value, "tolist") else dict(value) if hasattr(value, "keys") else str(value)
