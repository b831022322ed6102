"""Listing, marking, trimming and dropping episodes, and undoing that."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from simtake.core import progress
from simtake.core.diagnostics import deferring
from simtake.core.errors import InputError, OutOfRangeError, SimtakeError
from simtake.core.files import PathLike
from simtake.core.review import UNREADABLE, episode_facts, reviewed
from simtake.core.take import Summary
from simtake.store import baked_usd, folders
from simtake.store.edits import UNEDITED, Edit, load_edits, save_edits, trim_episode
from simtake.store.folders import JOURNAL_SUFFIX
from simtake.store.lookup import read_stored, session_in, settle_recording
from simtake.store.scene_recording import has_scenes, read_scenes
from simtake.store.scenes import listed_scenes
from simtake.store.session import Session
from simtake.store.to_takes import SessionRecording

Changes = Mapping[int, Mapping[str, Any]]
"""By episode number, new values for fields of its `Edit`."""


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
    """Change how some episodes are opened and exported. The recorded frames are never touched.

    A folder's USD animations are baked again to follow trims and drops.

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
    settle_recording(folder := Path(path).expanduser().absolute())
    changes = asdict(UNEDITED) | changes if reset else changes
    if has_scenes(folder) and not folders.spool_in(folder):
        for scene, numbers in _by_scene(folder, episodes).items():
            change_episodes(scene, partial(_alike, numbers, changes))
    else:
        change_episodes(path, partial(_alike, episodes, changes))


def _alike(episodes: Any, changes: Mapping[str, Any], session: Session) -> Changes:
    return dict.fromkeys(_numbers(episodes, len(session.episodes)), changes)


def _numbers(episodes: Any, total: int) -> Iterable[int]:
    return range(total) if episodes is None else episodes if isinstance(episodes, Iterable) else [episodes]


def change_episodes(path: PathLike, plan: Callable[[Session], Changes]) -> Changes:
    """Make different changes to the episodes of one session, all or none. Returns the changes that undo them.

    `plan` is given the very reading of the session that is edited, since numbers can change during recording.
    """
    home = folders.destination(session_in(path))
    with deferring(), folders.changing(home) as change, closing(read_stored(session_in(path))) as session:
        before, total = load_edits(session), len(session.episodes)
        edits, undo = dict(before), {}
        for number, fields in plan(session).items():
            if not 0 <= number < total:
                raise OutOfRangeError(f"{path} has no episode {number}: it holds {total}, counted from 0.")
            old = before.get(number, UNEDITED)
            edits[int(number)] = edit = replace(old, **fields)
            if edit != old:
                undo[int(number)] = {name: getattr(old, name) for name in fields}
            if fields.get("start") is not None or fields.get("end") is not None:
                trim_episode(session.episodes[number], session.header, edit.start, edit.end)
        recut = [number for number in undo if _cut(edits[number]) != _cut(before.get(number, UNEDITED))]
        for file in baked_usd.files_showing(session, recut):  # First, so that a kill leaves none stale.
            change.remove(file)
        save_edits(marks := change.later(), session, edits)
        is_finished = session.path.suffix != JOURNAL_SUFFIX  # Or else they are baked when it is.
        if is_finished and baked_usd.is_wanted(session, recut):
            baked_usd.bake(marks.later(), session, recut, edits)
    return undo


def _by_scene(folder: Path, episodes: Any) -> dict[Path, list[int]]:
    """Some episodes of a recording of several scenes, by the numbers that they have in their own scene's folder."""
    places = []
    for scene in listed_scenes(folder):
        with closing(read_stored(session_in(scene))) as session:
            places += [(scene, number) for number in range(len(session.episodes))]
    found = defaultdict(list)
    for number in _numbers(episodes, len(places)):
        if not 0 <= number < len(places):
            raise OutOfRangeError(f"{folder} has no episode {number}: it holds {len(places)}, counted from 0.")
        found[places[number][0]].append(places[number][1])
    return found


def _cut(edit: Edit) -> Edit:
    """The part of an edit that an animation shows."""
    return replace(edit, outcome=None, task=None)


def list_episodes(path: PathLike, numbers: Sequence[int] | None = None) -> list[dict[str, Any]]:
    """The episodes with these numbers, or every stored one, dropped or not, as its edits leave it."""
    folder, rows, total = Path(path).expanduser().absolute(), dict[int, dict[str, Any]](), 0
    wanted = set(numbers or ())
    settle_recording(folder)
    with ExitStack() as opened:
        sessions = read_scenes(folder) if has_scenes(folder) else [read_stored(session_in(path))]
        for session in [opened.enter_context(closing(each)) for each in sessions]:
            chosen = [number for number in session.fastest_order if numbers is None or total + number in wanted]
            rows |= {total + number: row for number, row in _rows(session, chosen)}
            total += len(session.episodes)
    if missing := wanted - rows.keys():
        raise OutOfRangeError(f"{path} has no episode {min(missing)}: it holds {total}, counted from 0.")
    return [{"episode": number} | rows[number] for number in (range(total) if numbers is None else numbers)]


def _rows(session: Session, numbers: Sequence[int]) -> Iterator[tuple[int, dict[str, Any]]]:
    """An episode itself is read only if the file's table lacks its review, or it is trimmed."""
    edits, listed, recording = load_edits(session), session.summaries(), SessionRecording(session, check_assets=False)
    with progress.task("Reading episodes", len(numbers)) as advance:
        for number in numbers:
            edit = edits.get(number, UNEDITED)
            summary = edit.apply_to_summary(listed[number] if listed else None)
            if not (summary and summary.review):
                summary = _read_summary(recording, number, edit)
            changes = {} if edit is UNEDITED else edit.changes()
            yield number, episode_facts(summary, session.header.metadata.get("task")) | {"edits": changes}
            advance(1)


def _read_summary(recording: SessionRecording, number: int, edit: Edit) -> Summary:
    """An episode that is damaged, or whose tracks make no take, is listed without a review."""
    summary = UNREADABLE
    with suppress(SimtakeError):
        episode = edit.apply(recording.session.episodes[number], recording.session.header)
        summary = summary._replace(frames=episode.frames, success=episode.success, metadata=episode.metadata)
        clock = episode.clock(recording.session.header)
        summary = summary._replace(duration=float(np.ptp(clock)) if len(clock) else 0.0, env=episode.env)
        summary = reviewed(recording.take_of(episode))
    return summary
