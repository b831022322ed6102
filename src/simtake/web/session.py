"""A session on disk that the studio shows and marks, and that other processes may edit or replace meanwhile."""

import json
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from dataclasses import replace
from pathlib import Path

from simtake.core.errors import SimtakeError, StateError
from simtake.core.take import Recording
from simtake.formats import opening
from simtake.formats.curating import edit_episodes
from simtake.formats.session.building import SUFFIX, journal_of, session_file
from simtake.formats.session.edits import UNEDITED, Edit, edited, edits_file, load_edits
from simtake.formats.session.model import Session
from simtake.formats.session.takes import SessionRecording

_KEPT_OPEN = 4
"""Earlier readings of the session stay open for a while, since an export or a plot may still be using one."""

_FileState = tuple[int, int, int] | None


class FollowedSession:
    """A session's episodes with their edits, as of the last `refresh`.

    Args:
        opened: The session as `simtake.open` gave it. The caller closes that.
        reopen: Opens a path in the same way.

    Attributes:
        takes: Every episode, dropped ones too, so that a place is a stored number.
        kept: The episodes that `simtake.open` gives.
        readings: Counts how often the session file has been read. Episodes may have other places after each.
        problems: Why the latest change could not be read, if it could not.
    """

    def __init__(self, opened: SessionRecording, reopen: Callable[[Path], Recording]) -> None:
        path = opened.path
        self._path = session_file(path, opened.session.header) if path.suffix == SUFFIX else path
        self._reopen, self._sessions = reopen, deque[Session]()
        self._edits: Mapping[int, Edit] = {}
        self.problems: list[str] = []
        self._seen = self._files()
        self.readings = 0
        self._read(opened)

    def edit(self, place: int) -> Edit:
        return self._edits.get(place, UNEDITED)

    def key(self, place: int) -> str:
        """Identifies an episode even if its number changes, as when an earlier one is discarded during recording."""
        return _key(self._sessions[-1], place)

    def find(self, key: str, place: int) -> int | None:
        """The place of the episode with this key, which was once at `place`. None if it has gone."""
        return _find(self._sessions[-1], key, place)

    def refresh(self) -> bool:
        """Catch up with the files, and return whether they had changed. A journal that only grew does not count."""
        now = self._files() if self._sessions else self._seen  # Once it is closed, nothing changes.
        (session, journal, edits), (old_session, old_journal, old_edits) = now, self._seen
        if (session, journal and journal[0], edits) == (old_session, old_journal and old_journal[0], old_edits):
            return False
        self._seen = now
        try:
            if (session, journal) == (old_session, old_journal) and not self.problems:
                self._apply_edits(self._sessions[-1], self.kept)
            else:
                with self._reopen(self._path) as opened:
                    self._read(opened)
            self.problems = []
        except SimtakeError as error:
            self.problems = [f"This shows the recording as it was before it last changed. {error}"]
        return True

    def mark(self, key: str, place: int, outcome: str | None, dropped: bool | None) -> None:
        """Change only what is given, on the episode with this key. It reads the files anew, so needs no lock."""
        with closing(opening.read_stored(opening.session_in(self._path))) as session:
            number = _find(session, key, place)
        if number is None:
            raise StateError(f"Episode {place} has gone from {self._path}: it was discarded, or the file was replaced.")
        edit_episodes(self._path, number, outcome=outcome, dropped=dropped)

    def close(self) -> None:
        while self._sessions:
            self._sessions.pop().close()

    def _files(self) -> tuple[_FileState, ...]:
        return tuple(map(_state, (self._path, journal_of(self._path), edits_file(self._path))))

    def _read(self, opened: Recording) -> None:
        session = opening.read_stored(opening.session_in(self._path))
        try:
            self._apply_edits(session, opened)
        except BaseException:
            session.close()
            raise
        self._sessions.append(session)
        self.readings += 1
        if len(self._sessions) > _KEPT_OPEN:
            self._sessions.popleft().close()

    def _apply_edits(self, session: Session, opened: Recording) -> None:
        edits, stage = load_edits(session), opened.stage if isinstance(opened, SessionRecording) else None
        undropped = {number: replace(edit, dropped=False) for number, edit in edits.items()}
        self.takes, self.kept = (
            SessionRecording(edited(session, each), stage, check_assets=False) for each in (undropped, edits)
        )
        self._edits, self.kept.warnings = edits, list(opened.warnings)


def _key(session: Session, place: int) -> str:
    try:
        episode = session.episodes[place]
    except SimtakeError:  # A damaged episode can still be dropped.
        return json.dumps([session.header.session_id, place])
    return json.dumps([session.header.session_id, episode.env, episode.started_at])


def _find(session: Session, key: str, place: int) -> int | None:
    """Episodes are numbered as they begin, so a number can only fall."""
    if not key.startswith(json.dumps([session.header.session_id])[:-1]):
        return None
    places = range(min(place, len(session.episodes) - 1), -1, -1)
    return next((each for each in places if _key(session, each) == key), None)


def _state(file: Path) -> _FileState:
    """A file's inode, size and time of change. None if it is absent."""
    with suppress(OSError):
        found = file.stat()
        return found.st_ino, found.st_size, found.st_mtime_ns
    return None
