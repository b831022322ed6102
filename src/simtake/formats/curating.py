"""Marking, trimming and dropping episodes, and undoing that."""

from collections.abc import Iterable
from contextlib import closing
from dataclasses import replace
from typing import Any

from simtake.core.errors import InputError, OutOfRangeError
from simtake.core.files import PathLike
from simtake.formats.opening import read_stored, session_in
from simtake.formats.session.edits import Edit, load_edits, save_edits, trimmed


def edit_episodes(
    path: PathLike,
    episodes: int | Iterable[int] | None,
    *,
    outcome: str | None = None,
    task: str | None = None,
    start: float | None = None,
    end: float | None = None,
    dropped: bool | None = None,
    reset: bool = False,
) -> None:
    """Change how some episodes are opened and exported. The recording itself is never touched.

    Args:
        path: A recording folder or a session file.
        episodes: Their numbers as stored, or None for all.
        outcome: `success`, `failure` or `unknown`.
        task: Text for the episode's `task` metadata.
        start: Keep the frames from this many seconds into the episode as it was recorded.
        end: Keep the frames until this many seconds into it.
        dropped: True leaves the episode out, and False brings it back.
        reset: First undo every earlier edit of these episodes.
    """
    given = {"outcome": outcome, "task": task, "start": start, "end": end, "dropped": dropped}
    changes: Any = {key: value for key, value in given.items() if value is not None}
    if not changes and not reset:
        raise InputError("Say what to change: an outcome, a task, a start or end, dropped, or reset.")
    with closing(read_stored(session_in(path))) as session:
        edits, total = load_edits(session), len(session.episodes)
        for number in range(total) if episodes is None else [episodes] if isinstance(episodes, int) else episodes:
            if not 0 <= number < total:
                raise OutOfRangeError(f"{path} has no episode {number}: it holds {total}, counted from 0.")
            edits[number] = edit = replace(Edit() if reset else edits.get(number, Edit()), **changes)
            if start is not None or end is not None:
                trimmed(session.episodes[number], session.header, edit.start, edit.end)
        save_edits(session, edits)


def list_episodes(path: PathLike) -> list[dict[str, Any]]:
    """Every stored episode, dropped ones too, as its edits leave it."""
    with closing(read_stored(session_in(path))) as session:
        edits, rows = load_edits(session), []
        for stored in session.episodes:
            edit = edits.get(stored.number, Edit())
            episode = edit.applied_to(stored, session.header)
            clock = episode.clock(session.header)
            rows.append(
                {
                    "episode": stored.number,
                    "frames": episode.frames,
                    "duration": float(clock[-1] - clock[0]) if len(clock) else 0.0,
                    "success": episode.success,
                    "task": episode.metadata.get("task", session.header.metadata.get("task")),
                    "complete": episode.ended_at is not None,
                    "edits": edit.changes(),
                }
            )
        return rows
