"""`SessionReader`: a session's tracks as they are stored, under the names of Isaac Sim's class."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any, Self

import numpy as np

from simtake.core.errors import OutOfRangeError, UnknownNameError, listing
from simtake.core.files import PathLike
from simtake.core.lazy import Array
from simtake.episodes.manifest import SessionManifest
from simtake.store.lookup import read_stored, session_in
from simtake.store.schema import PACKED
from simtake.store.session import StoredEpisode, episode_name
from simtake.store.to_takes import decode_text


class SessionReader:
    """Reads a session file or a recording folder, finished or not. An episode is given by number or by name.

    Values are raw: in the stage's units, and without the edits of `simtake episodes`.

    Attributes:
        session: The open session, with its header and episodes.
    """

    def __init__(self, h5_path: PathLike) -> None:
        self.session = read_stored(session_in(h5_path))
        self._names = list(self.session.names) or list(map(episode_name, range(len(self.session.episodes))))
        self._numbers = {name: number for number, name in enumerate(self._names)}
        self._read = lru_cache(maxsize=2)(self.session.episodes.__getitem__)

    @property
    def path(self) -> str:
        """The session file, or its journal while the session is unfinished."""
        return str(self.session.path)

    def manifest(self) -> SessionManifest:
        """The session's tracks, metadata, sampling and conventions."""
        return SessionManifest.of(self.session.header)

    def list_episodes(self) -> list[str]:
        return list(self._names)

    def normalize_episode(self, episode: int | str) -> str:
        """An episode's name."""
        return self._names[self.number_of(episode)]

    def number_of(self, episode: int | str) -> int:
        if isinstance(episode, str):
            if episode not in self._numbers:
                raise UnknownNameError(f"{self.path} has no episode {episode!r}. It has: {listing(self._names)}.")
            return self._numbers[episode]
        if not 0 <= episode < len(self._names):
            raise OutOfRangeError(f"{self.path} has no episode {episode}: it holds {len(self._names)}, counted from 0.")
        return int(episode)

    def num_frames(self, episode: int | str) -> int:
        return self._episode(episode).frames

    def episode_attrs(self, episode: int | str) -> dict[str, Any]:
        """The attributes that the episode has, with `user_metadata` parsed."""
        found = self._episode(episode)
        attributes = {
            "episode_index": found.number,
            "num_frames": found.frames,
            "started_at": found.started_at,
            "ended_at": found.ended_at,
            "success": found.success,
            "user_metadata": dict(found.metadata) or None,
        }
        return {key: value for key, value in attributes.items() if value is not None}

    def read_frame(self, episode: int | str, group: str, frame_index: int) -> dict[str, Any]:
        """Each channel of a track at one frame."""
        if frame_index not in range(frames := self.num_frames(episode)):
            raise OutOfRangeError(f"Episode {episode} has no frame {frame_index}: it has {frames}, counted from 0.")
        return {name: as_values(array[frame_index]) for name, array in self._track(episode, group).items()}

    def read_channel(self, episode: int | str, group: str, channel: str) -> np.ndarray:
        if channel not in (track := self._track(episode, group)):
            raise UnknownNameError(f"The track {group!r} has no channel {channel!r}. It has: {listing(track)}.")
        return as_values(np.asarray(track[channel]))

    def read_group_all_frames(self, episode: int | str, group: str) -> dict[str, np.ndarray]:
        return {name: as_values(np.asarray(array)) for name, array in self._track(episode, group).items()}

    def close(self) -> None:
        """Close the file."""
        self.session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _episode(self, episode: int | str) -> StoredEpisode:
        found: Any = self._read(self.number_of(episode))
        return found

    def _track(self, episode: int | str, group: str) -> Mapping[str, Array]:
        tracks = self._episode(episode).tracks
        try:
            return tracks[group.strip("/")]
        except KeyError:
            known = listing(name for name in tracks if name != PACKED)
            raise UnknownNameError(f"Episode {episode} has no track {group!r}. It has: {known}.") from None


def as_values(stored: Any) -> Any:
    """Stored bytes as text; numbers stay as they are."""
    if isinstance(stored, bytes):
        return decode_text(stored)
    return np.array(decode_text(stored), str) if stored.dtype.kind in "SO" else stored
