"""A policy's observation as one vector, such as LeRobot's state: joints, their velocities, channels and body poses."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from simtake.core.channels import OBSERVATIONS
from simtake.core.errors import InputError, suggestion
from simtake.core.series import Series
from simtake.core.take import Take
from simtake.formats.transitions import (
    Steps,
    channel_table,
    column_names,
    interpolate,
    joints_at,
    matches,
    on_frames,
    title_of,
)

Kind = Literal["joint", "velocity", "channel", "body"]

_VELOCITIES = "joint_velocities"
POSE_AXES = ("x", "y", "z", "qw", "qx", "qy", "qz")


@dataclass(frozen=True)
class StatePart:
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


def chosen_parts(take: Take, patterns: Sequence[str] | None) -> tuple[StatePart, ...]:
    """The parts that the patterns name. By default the observations that are not images, else joints, else bodies."""
    if patterns is not None:
        return tuple(dict.fromkeys(part for pattern in patterns for part in _parts_named(take, pattern.strip())))
    observed = {name: first_sample(each) for name, each in take.channels.items() if name.split("/")[0] in OBSERVATIONS}
    vectors = sorted(name for name, sample in observed.items() if _is_vector(sample))
    kind: Kind = "channel" if vectors else "joint" if take.joints else "body"
    return tuple(part_of(take, kind, source) for source in vectors or take.joints or take.paths)


def state_at(take: Take, parts: Sequence[StatePart], steps: Steps) -> np.ndarray:
    """(N, D) the state as each step began. Channels are held; all else is interpolated between frames."""
    times = on_frames(take, steps.times)
    kinds = {part.kind for part in parts}
    joints = [part.source for part in parts if part.kind == "joint"]
    angles = dict(zip(joints, joints_at(take, joints, times).T, strict=True))
    poses = np.concatenate(take.sample(times), axis=2) if "body" in kinds else np.empty(0)
    velocities = interpolate(take.simulation[_VELOCITIES], times) if "velocity" in kinds else np.empty(0)

    def columns(part: StatePart) -> np.ndarray:
        if part.kind == "channel":
            series = take.channels[part.source]
            return channel_table(series.select(steps.rows_before(series), steps.times), part.source)
        if part.kind == "body":
            return poses[:, take.paths.index(part.source)]
        return angles[part.source] if part.kind == "joint" else velocities[:, list(take.joints).index(part.source)]

    return np.column_stack([columns(part) for part in parts])


def is_too_large(sample: np.ndarray) -> bool:
    """Whether a sample is no part of a state. A small grid of bytes is one: a video would blur its numbers."""
    return sample.ndim > 2 or (sample.ndim == 2 and min(sample.shape) >= 16)


def _is_vector(sample: np.ndarray) -> bool:
    return sample.dtype.kind in "fiub" and sample.size > 0 and not is_too_large(sample)


def _parts_named(take: Take, pattern: str) -> list[StatePart]:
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
                return [part_of(take, kind, source) for _, kind, source in found]
    known = [name for group in (groups[0], groups[2], groups[1]) for name, _, _ in group]
    raise InputError(f"{title_of(take)} has no joint, channel or body {pattern!r}. {suggestion(pattern, known)}")


def part_of(take: Take, kind: Kind, source: str) -> StatePart:
    """A joint, its velocity, a channel or a body, with the names of its numbers."""
    if kind == "channel":
        sample = first_sample(take.channels[source])
        if sample.dtype.kind not in "fiub":
            raise InputError(f"{title_of(take)}: the channel {source!r} holds text, so it cannot be part of the state.")
        named = [f"{source}.{part}" for part in take.channels[source].parts]
        return StatePart(kind, source, tuple(named or column_names(source, math.prod(sample.shape))))
    if kind == "body":
        name = source.rpartition("/")[2]
        is_unique = sum(path.endswith(f"/{name}") for path in take.paths) == 1
        return StatePart(kind, source, tuple(f"{name if is_unique else source}.{axis}" for axis in POSE_AXES))
    return StatePart(kind, source, (source if kind == "joint" else f"{source}.vel",))
