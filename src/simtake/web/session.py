"""A session on disk that the studio shows and marks, and that other processes may edit or replace meanwhile."""

import json
from collections import deque
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from simtake.core.errors import SimtakeError, StateError
from simtake.core.take import Recording
from simtake.formats import folder as layout
from simtake.formats import opening
from simtake.formats.curating import edit_episodes
from simtake.formats.session.building import SUFFIX, journal_of, session_file
from simtake.formats.session.edits import UNEDITED, Edit, edited, edits_file, identity, load_edits
from simtake.formats.session.model import Session
from simtake.formats.session.takes import SessionRecording

_KEPT_OPEN = 4
"""Earlier readings of the session stay open for a while, since an export or a plot may still be using one."""

_FileState = tuple[int, int, int]
"""A file's inode, size and time of change."""
_ABSENT = (-1, 0, 0)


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
        path = layout.destination(opened.path)
        self._path = session_file(path, opened.session.header) if path.suffix == SUFFIX else path
        self._reopen, self._sessions = reopen, deque[Session]()
        self._edits: Mapping[int, Edit] = {}
        self.problems: list[str] = []
        self._seen = self._files(opened.path)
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
        if not self._sessions:  # It is closed.
            return False
        now = self._files(self._sessions[-1].path)
        changed = {file for file in now if now[file] != self._seen.get(file)}
        if all(file.suffix == SUFFIX and now[file][0] == self._seen.get(file, _ABSENT)[0] for file in changed):
            return False
        self._seen = now
        try:
            if changed == {edits_file(self._sessions[-1].path)} and not self.problems:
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

        def number(session: Session) -> int:
            if (found := _find(session, key, place)) is None:
                raise StateError(f"Episode {place} of {self._path} was discarded, or the recording was replaced.")
            return found

        edit_episodes(self._path, number, outcome=outcome, dropped=dropped)

    def close(self) -> None:
        while self._sessions:
            self._sessions.pop().close()

    def _files(self, current: Path) -> dict[Path, _FileState]:
        """`current` is what was last read. That lies elsewhere while it is a recording that is to replace another."""
        files = self._path, journal_of(self._path), edits_file(self._path), current, edits_file(current)
        return {file: _state(file) for file in set(files)}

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
    return json.dumps([session.header.session_id, *identity(episode)])


def _find(session: Session, key: str, place: int) -> int | None:
    """Episodes are numbered as they begin, so a number can only fall."""
    if not key.startswith(json.dumps([session.header.session_id])[:-1]):
        return None
    places = range(min(place, len(session.episodes) - 1), -1, -1)
    return next((each for each in places if _key(session, each) == key), None)


def _state(file: Path) -> _FileState:
    with suppress(OSError):
        found = file.stat()
        return found.st_ino, found.st_size, found.st_mtime_ns
    return _ABSENT
