"""What a session holds. The journal and the HDF5 file are two ways to store it."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal, get_args

import numpy as np

from simtake.core.errors import InputError
from simtake.core.lazy import Array
from simtake.core.series import Event, Series

SeriesKind = Literal["channels", "properties", "simulation"]
SERIES_KINDS: tuple[SeriesKind, ...] = get_args(SeriesKind)


@dataclass(frozen=True)
class ChannelDescriptor:
    """What one frame of a channel is, and the labels that its dataset gets."""

    shape: tuple[int, ...]
    dtype: Any
    units: str | None = None
    space: str | None = None
    quaternion_order: str | None = None
    attrs: Mapping[str, Any] = field(default_factory=dict)

    @property
    def labels(self) -> dict[str, Any]:
        named = {"units": self.units, "space": self.space, "quaternion_order": self.quaternion_order}
        return {key: value for key, value in named.items() if value is not None} | dict(self.attrs)


@dataclass(frozen=True, kw_only=True)
class Header:
    """What all the episodes of a session share.

    Attributes:
        tracks: The manifest: an entry with a `type` and a `group` for each track.
        metadata: The user's own.
        stage: The name of the scene's file, which lies beside the session.
        facts: What simtake adds: rate, units, versions, hashes of the assets. Empty in another tool's file.
    """

    session_id: str
    created_at: str
    tracks: Sequence[Mapping[str, Any]]
    metadata: Mapping[str, Any] = field(default_factory=dict)
    sampling: Mapping[str, Any] = field(default_factory=lambda: {"decimation": 1, "mode": "physics_post_step"})
    stage: str | None = None
    facts: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class Episode:
    """One episode as stored: poses in the stage's units and axes, and times on the source's own clock.

    Attributes:
        tracks: Group, then channel, to an array with a row per frame.
        labels: Group, then channel, to the attributes of its dataset.
        ended_at: None if a crash or an error cut the episode short.
    """

    frames: int
    tracks: Mapping[str, Mapping[str, Array]]
    labels: Callable[[str, str], Mapping[str, Any]]
    series: Mapping[SeriesKind, Mapping[str, Series]]
    events: Sequence[Event]
    started_at: str | None
    ended_at: str | None
    success: bool | None
    metadata: Mapping[str, Any]
    env: int | None
    origin: np.ndarray | None


@dataclass(frozen=True, kw_only=True)
class Session:
    """An open session.

    Attributes:
        fastest_order: The episodes' numbers in the order that reads all of them soonest.
    """

    path: Path
    header: Header
    episodes: Sequence[Episode]
    fastest_order: Sequence[int]
    close: Callable[[], None]
    warnings: Sequence[str] = ()


def timestamp() -> str:
    """Now, in ISO 8601."""
    return datetime.now(UTC).isoformat()


def to_json(value: Any, what: str = "The value", *, sort_keys: bool = False) -> str:
    """JSON text, with arrays as lists and paths as text."""
    try:
        return json.dumps(value, default=_plain, sort_keys=sort_keys)
    except (TypeError, ValueError) as error:
        raise InputError(f"{what} must be text, numbers, lists and dictionaries: {error}.") from None


def _plain(value: Any) -> Any:
    if isinstance(value, Path):
        return str(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"it holds a {type(value).__name__}")
