"""Every episode's return and flags, by which the page sorts and filters its list."""

import time
from collections.abc import Hashable
from typing import Any

from simtake.core.errors import SimtakeError
from simtake.core.review import UNREADABLE, episode_facts, reviewed
from simtake.core.take import Summary
from simtake.viewer.library import Library
from simtake.viewer.plots import as_text
from simtake.viewer.shared_takes import Lock, shared

_MOST_UNASKED = 100


class EpisodeTable:
    """An episode whose review the recording does not store is read once, and again only if it changes."""

    def __init__(self, library: Library, lock: Lock) -> None:
        self._library, self._lock = library, lock
        self._read: dict[int, tuple[Hashable, str | None, Summary]] = {}  # With the stamp and the mark that it had.

    def is_quick(self) -> bool:
        """Whether so few episodes have to be read that the whole table is worth making unasked."""
        with self._lock:
            return sum(not (each and each.review) for each in self._stored()) <= _MOST_UNASKED

    def read(self, seconds: float, part: slice = slice(None)) -> dict[str, Any]:
        """The `rows`; or, if they take longer than `seconds`, how many are `done`. The next call goes on."""
        library, session, deadline = self._library, self._library.session, time.monotonic() + seconds
        with self._lock:
            version, summaries = library.version, self._stored()
            places = range(len(summaries))[part]
            order = session.fastest_order() if session and len(places) == len(summaries) else places
        for done, place in enumerate(order):
            if not ((stored := summaries[place]) and stored.review):
                summaries[place], was_read = self._summary(place, version)
                if was_read and time.monotonic() > deadline:
                    return {"done": done + 1}
        with self._lock:
            if library.version != version:
                return {"done": 0}
            rows = [self._row(place, summaries[place] or UNREADABLE) for place in places]
            return {"rows": rows, "reading": session and session.readings}

    def _stored(self) -> list[Summary | None]:
        library = self._library
        return list(library.session.stored_summaries()) if library.session else [None] * len(library.takes)

    def _row(self, place: int, summary: Summary) -> dict[str, Any]:
        library = self._library
        row = episode_facts(summary, library.metadata.get("task"))
        return row | {
            "number": place if library.session or summary.number is None else summary.number,
            "dropped": library.is_dropped(place),
            "task": row["task"] if isinstance(row["task"], str | None) else as_text(row["task"]),
        }

    def _summary(self, place: int, version: int) -> tuple[Summary, bool]:
        """Also returns whether the episode had to be opened. Playback goes on while its values are read."""
        library = self._library
        with self._lock:
            if library.version != version:
                return UNREADABLE, False
            stamp, mark = library.stamp(place), library.session.edit(place).outcome if library.session else None
            known_stamp, known_mark, summary = self._read.get(place, (None, None, UNREADABLE))
            if (known_stamp, known_mark) == (stamp, mark):
                return summary, False
            takes = library.takes
        try:
            with self._lock:
                take = shared(takes[place], self._lock)
            summary = summary._replace(success=take.success) if known_stamp == stamp else reviewed(take)
        except SimtakeError:
            summary = UNREADABLE
        self._read[place] = stamp, mark, summary
        return summary, True
