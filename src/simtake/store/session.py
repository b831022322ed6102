"""What a session holds. The journal and the HDF5 file are two ways to store it."""

import json
import secrets
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args

import numpy as np

from simtake.core.errors import InputError
from simtake.core.lazy import Array, LazyArray, LazyList
from simtake.core.series import Event, Series
from simtake.core.take import DEFAULT_FPS, Summary

# Many pose tracks stored as one table, so that a frame of all of them is one write and one read.
#
# Each track's channels are then views of the table. In `episodes.hdf5` they are virtual datasets, which Isaac Sim's
# reader takes for ordinary ones.

PACKED = "simtake/poses"
"""The group of the tables `positions` (T, N, 3) and `orientations` (T, N, 4)."""


class TableView(NamedTuple):
    """The rows `start` to `stop` of each frame of a table, or without `stop` the one row `start`."""

    table: str
    start: int
    stop: int | None
    labels: Mapping[str, Any]

    @property
    def rows(self) -> int | slice:
        return self.start if self.stop is None else slice(self.start, self.stop)

    def of(self, tables: Mapping[str, Array]) -> LazyArray:
        table, stop = tables.get(self.table), self.start + 1 if self.stop is None else self.stop
        if table is None or len(table.shape) != 3 or not self.start < stop <= table.shape[1]:
            raise ValueError(f"a track names rows of {PACKED}/{self.table} that are not there")
        shape = (len(table), *([] if self.stop is None else [self.stop - self.start]), table.shape[2])
        return LazyArray(shape, table.dtype, lambda first, last: table[first:last, self.rows])


Views = Mapping[str, Mapping[str, TableView]]
"""Group, then channel, to its view."""


def views_in(facts: Mapping[str, Any]) -> Views:
    groups = facts.get("views", {}).items()
    return {group: {name: TableView(*view) for name, view in channels.items()} for group, channels in groups}


def add_views(tracks: dict[str, dict[str, Array]], views: Views) -> None:
    for group, channels in views.items():
        tracks.setdefault(group, {}).update({name: view.of(tracks.get(PACKED, {})) for name, view in channels.items()})


SCHEMA_VERSION = 2
FORMAT_VERSION = 2
"""Of what simtake adds to the schema."""

SeriesKind = Literal["channels", "properties", "simulation"]
SERIES_KINDS: tuple[SeriesKind, ...] = get_args(SeriesKind)


EPISODE_FACTS = ("model", "source", "timestep", "versions")
"""The facts that may differ from one episode of a session to the next."""
ENVIRONMENT_KEYS = ("env_id", "env_kwargs", "env_args")
"""The keys of a recording's metadata that say how to make its environment again. Each take has them as provenance."""
CONVENTIONS = {"angle_units": "radians", "position_units": "meters", "quaternion_order": "wxyz"}


def timestamp() -> str:
    """Now, in ISO 8601."""
    return datetime.now(UTC).isoformat()


def episode_name(number: int) -> str:
    return f"episode_{number:05d}"


def new_session_id() -> str:
    return f"session_{secrets.token_hex(6)}"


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
        attributes: Any further attributes of the file's root.
    """

    session_id: str = field(default_factory=new_session_id)
    created_at: str = field(default_factory=timestamp)
    tracks: Sequence[Mapping[str, Any]]
    metadata: Mapping[str, Any] = field(default_factory=dict)
    sampling: Mapping[str, Any] = field(default_factory=lambda: {"decimation": 1, "mode": "physics_post_step"})
    stage: str | None = None
    facts: Mapping[str, Any] = field(default_factory=dict)
    conventions: Mapping[str, Any] = field(default_factory=CONVENTIONS.copy)
    attributes: Mapping[str, Any] = field(default_factory=dict)

    @cached_property
    def views(self) -> Views:
        return views_in(self.facts)

    @property
    def clock_group(self) -> str | None:
        """The group of the track that has the `sim_time` of each frame."""
        return next((entry["group"] for entry in self.tracks if entry["type"] == "sim_time"), None)


@dataclass(frozen=True, kw_only=True)
class Episode:
    """One episode as stored: poses in the stage's units and axes, and times on the source's own clock.

    Attributes:
        tracks: Group, then channel, to an array with a row per frame.
        labels: Group, then channel, to the attributes of its dataset.
        ended_at: None if a crash or an error cut the episode short.
        facts: Those of the header's facts that are different for this episode, such as its model.
        stored: It was read from an HDF5 file, so the types of its channels are settled.
    """

    number: int
    frames: int
    tracks: Mapping[str, Mapping[str, Array]]
    labels: Callable[[str, str], Mapping[str, Any]]
    series: Mapping[SeriesKind, Mapping[str, Series]]
    events: Sequence[Event] = ()
    started_at: str | None = None
    ended_at: str | None = None
    success: bool | None = None
    metadata: Mapping[str, Any] = field(default_factory=dict)
    env: int | None = None
    origin: np.ndarray | None = None
    facts: Mapping[str, Any] = field(default_factory=dict)
    warnings: Sequence[str] = ()
    stored: bool = False

    def clock(self, header: Header) -> np.ndarray:
        """The time of each frame. Without a track of it, frames are taken to be evenly spaced."""
        group = header.clock_group
        if group is None or not self.frames:
            return np.arange(self.frames) / header.facts.get("fps", DEFAULT_FPS)
        times = np.asarray(self.tracks[group]["sim_time"], np.float64)
        if times.ndim != 1 or not np.isfinite(times).all():
            raise InputError(f"The sim_time of episode {self.number} is not a finite number for each frame.")
        return times


@dataclass(frozen=True, kw_only=True)
class Session:
    """An open session.

    Attributes:
        fastest_order: The episodes' numbers in the order that reads all of them soonest.
        names: The episodes' names in an HDF5 file.
        summaries: Reads those of the episodes as stored, if the file has a table of them. It may give None too.
    """

    path: Path
    header: Header
    episodes: Sequence[Episode]
    fastest_order: Sequence[int]
    close: Callable[[], None]
    names: Sequence[str] = ()
    summaries: Callable[[], Sequence[Summary] | None] | None = None
    warnings: Sequence[str] = ()


def select_episodes(session: Session, places: Iterable[int]) -> Session:
    """Only some of the episodes."""
    chosen = list(places)
    episodes = LazyList(len(chosen), lambda place: session.episodes[chosen[place]])
    return replace(session, episodes=episodes, fastest_order=range(len(chosen)))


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
