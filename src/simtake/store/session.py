"""An open session and its episodes. The journal and the HDF5 file are two ways to store one."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from simtake.core.errors import InputError, StateError
from simtake.core.lazy import Array, LazyList
from simtake.core.series import Event, Series
from simtake.core.take import DEFAULT_FPS, Summary
from simtake.store.schema import Header, SeriesKind


def closed_error(path: Path) -> StateError:
    return StateError(f"{path} has been closed. Read a take's arrays inside the `with` block that opened it.")


def episode_name(number: int) -> str:
    return f"episode_{number:05d}"


@dataclass(frozen=True, kw_only=True)
class StoredEpisode:
    """One episode as stored: poses in the stage's units and axes, and times on the source's own clock.

    Attributes:
        tracks: Group, then channel, to an array with a row per frame.
        channel_attributes: Given a group and a channel, the HDF5 attributes of that dataset.
        ended_at: None if a crash or an error cut the episode short.
        provenance: The episode's own model, source, timestep and versions, which override the header's.
        stored: It was read from an HDF5 file, so the types of its channels are settled.
        edited_frames: In a journal, for each sample of the series `edits`, the first frame that it precedes.
    """

    number: int
    frames: int
    tracks: Mapping[str, Mapping[str, Array]]
    channel_attributes: Callable[[str, str], Mapping[str, Any]]
    series: Mapping[SeriesKind, Mapping[str, Series]]
    events: Sequence[Event] = ()
    started_at: str | None = None
    ended_at: str | None = None
    success: bool | None = None
    metadata: Mapping[str, Any] = field(default_factory=dict)
    env: int | None = None
    origin: np.ndarray | None = None
    provenance: Mapping[str, Any] = field(default_factory=dict)
    warnings: Sequence[str] = ()
    stored: bool = False
    edited_frames: Sequence[int] = ()

    def clock(self, header: Header) -> np.ndarray:
        """The time of each frame. Without a track of it, frames are taken to be evenly spaced."""
        group = header.clock_group
        if group is None or not self.frames:
            return np.arange(self.frames) / (header.facts.fps or DEFAULT_FPS)
        times = np.asarray(self.tracks.get(group, {}).get("sim_time", np.nan))
        if times.ndim != 1 or times.dtype.kind not in "biuf" or not np.isfinite(times).all():
            raise InputError(f"The sim_time of episode {self.number} is not a finite number for each frame.")
        return np.asarray(times, np.float64)


@dataclass(frozen=True, kw_only=True)
class Session:
    """An open session.

    Attributes:
        fastest_order: The episodes' numbers in the order that reads all of them soonest.
        names: The episodes' names in an HDF5 file.
        summaries: Reads the file's table of episodes. The result is None if there is none, or it is out of date. So is
            the row of an episode that has been trimmed.
        grown_stage: For a journal, a temporary copy of the stage with the further prims that its episodes need. Its
            images are beside it, as in the recording's folder.
    """

    path: Path
    header: Header
    episodes: Sequence[StoredEpisode]
    fastest_order: Sequence[int]
    close: Callable[[], None]
    names: Sequence[str] = ()
    summaries: Callable[[], Sequence[Summary | None] | None] = lambda: None
    warnings: Sequence[str] = ()
    grown_stage: Path | None = None


def select_episodes(session: Session, places: Iterable[int]) -> Session:
    """The session with only the episodes at `places`. They keep their numbers."""
    chosen = list(places)
    episodes = LazyList(len(chosen), lambda place: session.episodes[chosen[place]])

    def summaries() -> list[Summary | None] | None:
        return [listed[place] for place in chosen] if (listed := session.summaries()) else None

    return replace(session, episodes=episodes, fastest_order=range(len(chosen)), summaries=summaries)
