"""What makes up `observation.state`: joints, their velocities, channels and body poses."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from simtake.core.channels import OBSERVATIONS
from simtake.core.errors import InputError, suggestion
from simtake.core.series import Series
from simtake.core.take import Take
from simtake.formats.transitions import Steps, blended, column_names, joints_at, label, matches, on_frames, table

Kind = Literal["joint", "velocity", "channel", "body"]

_VELOCITIES = "joint_velocities"
_POSE = ("x", "y", "z", "qw", "qx", "qy", "qz")


@dataclass(frozen=True)
class Part:
    """One thing in the state, and the names of its numbers."""

    kind: Kind
    source: str
    names: tuple[str, ...]


def first_sample(series: Series) -> np.ndarray:
    """A sample's shape and type. Where all are alike, nothing is read."""
    values: Any = series.values
    if hasattr(values, "dtype"):
        return np.broadcast_to(np.zeros((), values.dtype), values.shape[1:])
    return np.asarray(values[0] if len(values) else ())


def chosen_parts(take: Take, patterns: Sequence[str] | None) -> tuple[Part, ...]:
    """Those named. By default the observation channels that are not pictures; else all joints; else all bodies."""
    if patterns is not None:
        return tuple(dict.fromkeys(part for pattern in patterns for part in _named(take, pattern.strip())))
    observed = {name: first_sample(each) for name, each in take.channels.items() if name.split("/")[0] in OBSERVATIONS}
    vectors = sorted(name for name, sample in observed.items() if _is_vector(sample))
    kind: Kind = "channel" if vectors else "joint" if take.joints else "body"
    return tuple(_part(take, kind, source) for source in vectors or take.joints or take.paths)


def state_at(take: Take, parts: Sequence[Part], steps: Steps) -> np.ndarray:
    """(N, D) the state as each step began. Channels are held; all else is interpolated between frames."""
    times = on_frames(take, steps.times)
    kinds = {part.kind for part in parts}
    joints = [part.source for part in parts if part.kind == "joint"]
    angles = dict(zip(joints, joints_at(take, joints, times).T, strict=True))
    poses = np.concatenate(take.sample(times), axis=2) if "body" in kinds else np.empty(0)
    velocities = blended(take.simulation[_VELOCITIES], times) if "velocity" in kinds else np.empty(0)

    def columns(part: Part) -> np.ndarray:
        if part.kind == "channel":
            series = take.channels[part.source]
            return table(series.select(steps.rows_before(series), steps.times), part.source)
        if part.kind == "body":
            return poses[:, take.paths.index(part.source)]
        return angles[part.source] if part.kind == "joint" else velocities[:, list(take.joints).index(part.source)]

    return np.column_stack([columns(part) for part in parts])


def is_too_large(sample: np.ndarray) -> bool:
    """Whether a sample is no part of a state. A small grid of bytes is one: a video would blur its numbers."""
    return sample.ndim > 2 or (sample.ndim == 2 and min(sample.shape) >= 16)


def _is_vector(sample: np.ndarray) -> bool:
    return sample.dtype.kind in "fiub" and sample.size > 0 and not is_too_large(sample)


def _named(take: Take, pattern: str) -> list[Part]:
    """A pattern is tried on each group in turn, so that `arm*` means the joints and not also their links."""
    moving = take.joints if _VELOCITIES in take.simulation else ()
    joints: list[tuple[str, Kind, str]] = [(name, "joint", name) for name in take.joints]
    groups: list[list[tuple[str, Kind, str]]] = [
        [*joints, *((name, "channel", name) for name in sorted(take.channels))],
        [(f"{name}.vel", "velocity", name) for name in moving],
        [(path.rpartition("/")[2], "body", path) for path in take.paths],
        [(path, "body", path) for path in take.paths],
    ]
    for exact in (True, False):
        for group in groups:
            if found := [each for each in group if (each[0] == pattern if exact else matches(each[0], pattern))]:
                return [_part(take, kind, source) for _, kind, source in found]
    known = [name for group in (groups[0], groups[2], groups[1]) for name, _, _ in group]
    raise InputError(f"{label(take)} has no joint, channel or body {pattern!r}. {suggestion(pattern, known)}")


def _part(take: Take, kind: Kind, source: str) -> Part:
    if kind == "channel":
        sample = first_sample(take.channels[source])
        if sample.dtype.kind not in "fiub":
            raise InputError(f"{label(take)}: the channel {source!r} holds text, so it cannot be part of the state.")
        return Part(kind, source, tuple(column_names(source, math.prod(sample.shape))))
    if kind == "body":
        name = source.rpartition("/")[2]
        is_unique = sum(path.endswith(f"/{name}") for path in take.paths) == 1
        return Part(kind, source, tuple(f"{name if is_unique else source}.{axis}" for axis in _POSE))
    return Part(kind, source, (source if kind == "joint" else f"{source}.vel",))
