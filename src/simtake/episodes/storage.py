"""`SessionStorage`: writing a session track by track, as Isaac Sim's class of that name does, but through a journal."""

import math
import os
from collections import deque
from collections.abc import Mapping
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from simtake.capture.engine import Engine
from simtake.core.diagnostics import warn
from simtake.core.errors import InputError, StateError, UnknownNameError, listing
from simtake.core.files import HDF5_SUFFIXES, PathLike, refuse_existing, remove_dead_drafts, writing
from simtake.core.locks import is_locked
from simtake.episodes.manifest import SessionManifest, check_groups
from simtake.store import folders
from simtake.store.edits import edits_file
from simtake.store.folders import journal_of
from simtake.store.journal.records import is_blank
from simtake.store.journal.writer import JournalWriter
from simtake.store.lookup import settle_recording
from simtake.store.schema import ChannelDescriptor, Channels, Header, SessionFacts, to_json


def start_journal(
    session: Path, *, overwrite: bool = False, append: bool = False, buffer_frames: int, fsync: bool = False
) -> JournalWriter:
    """Claim the name of a session file by making its journal. With `overwrite` or `append` the file may exist."""
    journal = journal_of(session)
    if session.suffix not in HDF5_SUFFIXES:
        raise InputError(f"A session's name ends in .hdf5 or .h5, and {session} does not.")
    if not buffer_frames >= 1:
        raise InputError(f"buffer_frames must be 1 or more, not {buffer_frames!r}.")
    settle_recording(session)
    if any(map(is_locked, folders.journals_of(session))):
        raise StateError(f"{session} is unfinished. Another recorder is writing it.")
    if journal.exists() and not (is_blank(journal) and (overwrite or append)):
        raise StateError(f"{session} is unfinished. Run `simtake recover` on its folder first.")
    is_taken = not append and os.path.lexists(session) and not (session.is_file() and session.stat().st_size == 0)
    if is_taken and not overwrite:
        refuse_existing(session)
    with writing(session):
        if is_blank(journal) and (overwrite or append):  # Its recorder was killed while it set up.
            journal.unlink()
        session.parent.mkdir(parents=True, exist_ok=True)
        if is_taken:
            remove_dead_drafts(session.parent)
        if not (is_taken or session.exists()):  # Those of a session that was deleted.
            edits_file(session).unlink(missing_ok=True)
    journal = journal_of(folders.new_successor_file(session)) if is_taken else journal
    return JournalWriter(journal, fsync=fsync, sync_frames=buffer_frames)


def checked_frame(
    group: str, channels: Mapping[str, ChannelDescriptor], frame: Mapping[str, Any]
) -> dict[str, np.ndarray]:
    """A copy of one frame of a track, in its declared types, refused unless it has every channel in its shape."""
    checked = {}
    for name, descriptor in channels.items():
        if name not in frame:
            raise UnknownNameError(f"The frame for {group} lacks the channel {name!r}. It has: {listing(frame)}.")
        dtype = np.dtype(descriptor.dtype)
        try:
            if dtype.kind == "S":
                value = np.char.encode(np.asarray(frame[name], str), "utf-8")
                if value.dtype.itemsize > dtype.itemsize:
                    raise ValueError(f"a text is longer than its {dtype.itemsize} bytes")
            else:
                value = np.array(frame[name], dtype)
        except (TypeError, ValueError, OverflowError) as error:
            raise InputError(f"{group}/{name} cannot hold that value: {error}.") from None
        if value.shape != tuple(descriptor.shape):
            raise InputError(f"{group}/{name} must have shape {tuple(descriptor.shape)}, not {value.shape}.")
        checked[name] = value
    return checked


class SessionStorage:
    """Writes one session. The file appears at `close`; until then its frames are in a journal beside it.

    A frame is stored once every track has its part of it, so tracks cannot fall out of step, and any that end longer
    than the others are cut.

    Args:
        buffer_frames: A flush to the disk is started after this many frames, which bounds what a power cut can
            lose. A killed process loses nothing.
        overwrite: Replace an existing file.

    Attributes:
        num_episodes: How many have ended.
    """

    def __init__(self, h5_path: PathLike, *, buffer_frames: int = 1024, overwrite: bool = False) -> None:
        self._file = Path(h5_path).expanduser().absolute()
        self._buffer_frames, self._overwrite = buffer_frames, overwrite
        self._header = Header(tracks=[], facts=SessionFacts(suffix=self._file.suffix))
        self._engine: Engine | None = None
        self._channels: Channels = {}
        self._waiting: dict[str, deque[dict[str, np.ndarray]]] | None = None
        self.num_episodes = 0
        self.current_episode_frames = 0

    @property
    def path(self) -> str:
        """The path that the session file will have."""
        return str(self._file)

    def open(self) -> None:
        """Claim the file's name and start the journal. A `with` block does this itself."""
        if self._engine is None:
            journal = start_journal(self._file, overwrite=self._overwrite, buffer_frames=self._buffer_frames)
            self._engine = Engine(self._file.parent, journal)
            self._describe(self._header, self._channels)

    def set_root_attr(self, key: str, value: Any) -> None:
        """Text, numbers and booleans are stored as they are, and anything else as JSON text."""
        own = {"session_id": "session_id", "created_at": "created_at", "stage_snapshot": "stage"}
        plain = value.item() if isinstance(value, np.generic) else value
        stored = plain if isinstance(plain, str | int | float) else to_json(plain, f"The attribute {key!r}")
        changes: Any = {own[key]: stored} if key in own else {"attributes": {**self._header.attributes, key: stored}}
        self._describe(replace(self._header, **changes), self._channels)

    def write_manifest(self, manifest: SessionManifest) -> None:
        """Set the session's tracks, metadata, sampling and conventions."""
        self._describe(replace(self._header, **manifest.header_fields()), self._channels)

    def begin_episode(self, channels: Channels, *, metadata: Mapping[str, Any] | None = None) -> int:
        """Start an episode with these channels, by group and name, and return its number."""
        engine = self._opened()
        check_groups(channels)
        self.end_episode()
        self._describe(self._header, channels)
        with engine:
            engine.begin(math.nan, metadata)
        self._waiting, self.current_episode_frames = {group: deque() for group in channels}, 0
        return self.num_episodes

    def append_frame(self, group: str, frame: Mapping[str, Any]) -> None:
        """Add one track's next frame. Nothing is added if it is refused."""
        if self._waiting is None:
            raise StateError(f"No episode is under way in {self._file}: call begin_episode first.")
        if group not in self._waiting:
            raise UnknownNameError(f"The episode has no track {group!r}. It has: {listing(self._waiting)}.")
        self._waiting[group].append(checked_frame(group, self._channels[group], frame))

    def advance_episode_frame(self) -> None:
        """Store each frame that all the tracks have been given. Those are safe once this returns."""
        engine = self._opened()
        while self._waiting and all(self._waiting.values()):
            engine.plain_frame(math.nan, {group: frames.popleft() for group, frames in self._waiting.items()})
            self.current_episode_frames += 1

    def flush(self) -> None:
        """Wait until the frames so far would survive a power cut too."""
        self.advance_episode_frame()
        with writing(self._file):
            self._opened().journal.sync()

    def end_episode(self, *, success: bool | None = None, metadata: Mapping[str, Any] | None = None) -> None:
        """End the episode under way, if any. `metadata` overrides that of the beginning, key by key."""
        if self._waiting is None:
            return
        self.advance_episode_frame()
        with (engine := self._opened()):
            engine.end({0: None if success is None else bool(success)}, metadata=metadata)
        longer, self._waiting = [group for group, frames in self._waiting.items() if frames], None
        self.num_episodes += 1
        if longer:
            warn(
                f"Tracks with more frames than the others were cut to {self.current_episode_frames}: {listing(longer)}."
            )

    def close(self) -> None:
        """End any episode, and build the file."""
        self._close(whole=True)

    def _close(self, *, whole: bool) -> None:
        if self._engine and not self._engine.journal.closed:
            with closing(self._engine.journal):
                self.end_episode()
                self._engine.close(whole=whole)

    def __enter__(self) -> Self:
        self.open()
        return self

    def __exit__(self, failure: type[BaseException] | None, *details: object) -> None:
        if failure:
            self._waiting = None  # The episode is stored as cut short.
        self._close(whole=not failure)

    def _opened(self) -> Engine:
        if self._engine is None or self._engine.journal.closed:
            raise StateError(f"{self._file} is not open for writing.")
        return self._engine

    def _describe(self, header: Header, channels: Channels) -> None:
        self._opened().describe(header, channels)
        self._header, self._channels = header, channels
