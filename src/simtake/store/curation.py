"""Marking, trimming and dropping episodes, and undoing that."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import Any

from simtake.core.diagnostics import deferring
from simtake.core.errors import InputError, OutOfRangeError
from simtake.core.files import PathLike
from simtake.core.take import Summary
from simtake.store import baked_usd, folders
from simtake.store.edits import OUTCOMES, UNEDITED, Edit, load_edits, save_edits, trim_episode
from simtake.store.folders import JOURNAL_SUFFIX
from simtake.store.lookup import read_stored, session_in, settle_recording
from simtake.store.scene_recording import has_scenes, read_scenes
from simtake.store.scenes import listed_scenes
from simtake.store.session import Session


def edit_episodes(
    path: PathLike,
    episodes: int | Iterable[int] | Callable[[Session], int] | None,
    *,
    outcome: str | None = None,
    task: str | None = None,
    start: float | None = None,
    end: float | None = None,
    dropped: bool | None = None,
    reset: bool = False,
) -> None:
    """Change how some episodes are opened and exported. The recorded frames are never touched.

    A folder's USD animations are baked again to follow trims and drops.

    Args:
        path: A recording folder or a session file.
        episodes: Their numbers as stored, or None for all. A function finds one in the very reading of the session
            that is edited, since numbers can change during recording.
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
    settle_recording(folder := Path(path).expanduser().absolute())
    if has_scenes(folder) and not folders.spool_in(folder):
        for scene, numbers in _by_scene(folder, episodes).items():
            edit_episodes(scene, numbers, reset=reset, **changes)
        return
    home = folders.destination(session_in(path))
    with deferring(), folders.changing(home) as change, closing(read_stored(session_in(path))) as session:
        before, total = load_edits(session), len(session.episodes)
        edits, chosen = dict(before), range(total) if episodes is None else episodes
        chosen = chosen(session) if callable(chosen) else chosen
        for number in chosen if isinstance(chosen, Iterable) else [chosen]:
            if not 0 <= number < total:
                raise OutOfRangeError(f"{path} has no episode {number}: it holds {total}, counted from 0.")
            edits[int(number)] = edit = replace(UNEDITED if reset else edits.get(number, UNEDITED), **changes)
            if start is not None or end is not None:
                trim_episode(session.episodes[number], session.header, edit.start, edit.end)
        recut = [number for number, edit in edits.items() if _cut(edit) != _cut(before.get(number, UNEDITED))]
        for file in baked_usd.files_showing(session, recut):  # First, so that a kill leaves none stale.
            change.remove(file)
        save_edits(marks := change.later(), session, edits)
        is_finished = session.path.suffix != JOURNAL_SUFFIX  # Or else they are baked when it is.
        if is_finished and baked_usd.is_wanted(session, recut):
            baked_usd.bake(marks.later(), session, recut, edits)


def _by_scene(folder: Path, episodes: Any) -> dict[Path, list[int]]:
    """Some episodes of a recording of several scenes, by the numbers that they have in their own scene's folder."""
    places = []
    for scene in listed_scenes(folder):
        with closing(read_stored(session_in(scene))) as session:
            places += [(scene, number) for number in range(len(session.episodes))]
    found = defaultdict(list)
    for number in (
        range(len(places)) if episodes is None else episodes if isinstance(episodes, Iterable) else [episodes]
    ):
        if not 0 <= number < len(places):
            raise OutOfRangeError(f"{folder} has no episode {number}: it holds {len(places)}, counted from 0.")
        found[places[number][0]].append(places[number][1])
    return found


def _cut(edit: Edit) -> Edit:
    """The part of an edit that an animation shows."""
    return replace(edit, outcome=None, task=None)


def list_episodes(path: PathLike) -> list[dict[str, Any]]:
    """Every stored episode, dropped ones too, as its edits leave it."""
    folder, rows = Path(path).expanduser().absolute(), list[dict[str, Any]]()
    settle_recording(folder)
    with ExitStack() as opened:
        sessions = read_scenes(folder) if has_scenes(folder) else [read_stored(session_in(path))]
        for session in [opened.enter_context(closing(each)) for each in sessions]:
            edits, listed = load_edits(session), session.summaries()
            for number in range(len(session.episodes)):
                row = _row(session, number, edits.get(number, UNEDITED), listed[number] if listed else None)
                rows.append(row | {"episode": len(rows)})
    return rows


def _row(session: Session, number: int, edit: Edit, listed: Summary | None) -> dict[str, Any]:
    """The episode itself is read only if the file does not list it, or it is trimmed."""
    if listed and edit.start is None and edit.end is None:
        frames, duration, complete = listed.frames, listed.duration, listed.complete
        success, metadata = listed.success, listed.metadata
    else:
        episode = trim_episode(session.episodes[number], session.header, edit.start, edit.end)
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
