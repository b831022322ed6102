"""Marking, trimming and dropping episodes, and undoing that."""

from collections.abc import Iterable
from contextlib import closing
from dataclasses import replace
from typing import Any

from simtake.core.errors import InputError, OutOfRangeError
from simtake.core.files import PathLike
from simtake.core.summary import Summary
from simtake.formats.opening import read_stored, session_in
from simtake.formats.session.edits import OUTCOMES, UNEDITED, Edit, load_edits, save_edits
from simtake.formats.session.model import Session
from simtake.formats.session.trims import trimmed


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
        chosen = range(total) if episodes is None else episodes
        for number in chosen if isinstance(chosen, Iterable) else [chosen]:
            if not 0 <= number < total:
                raise OutOfRangeError(f"{path} has no episode {number}: it holds {total}, counted from 0.")
            edits[number] = edit = replace(UNEDITED if reset else edits.get(number, UNEDITED), **changes)
            if start is not None or end is not None:
                trimmed(session.episodes[number], session.header, edit.start, edit.end)
        save_edits(session, edits)


def list_episodes(path: PathLike) -> list[dict[str, Any]]:
    """Every stored episode, dropped ones too, as its edits leave it."""
    with closing(read_stored(session_in(path))) as session:
        edits, listed = load_edits(session), session.summaries and session.summaries()
        return [
            _row(session, number, edits.get(number, UNEDITED), listed[number] if listed else None)
            for number in range(len(session.episodes))
        ]


def _row(session: Session, number: int, edit: Edit, listed: Summary | None) -> dict[str, Any]:
    """The episode itself is read only if the file does not list it, or it is trimmed."""
    if listed and edit.start is None and edit.end is None:
        frames, duration, complete = listed.frames, listed.duration, listed.complete
        success, metadata = listed.success, listed.metadata
    else:
        episode = trimmed(session.episodes[number], session.header, edit.start, edit.end)
        clock = episode.clock(session.header)
        frames, duration = episode.frames, float(clock[-1] - clock[0]) if len(clock) else 0.0
        success, metadata, complete = episode.success, episode.metadata, episode.ended_at is not None
    return {
        "episode": number,
        "frames": frames,
        "duration": duration,
        "success": OUTCOMES[edit.outcome] if edit.outcome else success,
        "task": metadata.get("task", session.header.metadata.get("task")) if edit.task is None else edit.task,
        "complete": complete,
        "edits": edit.changes() if edit != UNEDITED else {},
    }
