"""Marks, trims and drops. They are kept in a small file beside the session, so that each can be undone."""

import json
import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from simtake.core.errors import InputError
from simtake.core.files import Replacement
from simtake.core.lazy import Array, LazyList, concatenated, head, rows_of
from simtake.core.series import Series, elapsed
from simtake.core.take import Summary
from simtake.core.take_ops import SAME_TIME, channels_within, checked_window, edits_within, series_within
from simtake.store.schema import Header
from simtake.store.session import Session, StoredEpisode, select_episodes

FORMAT_VERSION = 2
OUTCOMES = {"success": True, "failure": False, "unknown": None}
Identity = tuple[int | None, str | None]


@dataclass(frozen=True)
class Edit:
    """What has been changed about one episode. None leaves a thing as it was recorded.

    Attributes:
        outcome: `success`, `failure` or `unknown`.
        start: Keep the frames from this many seconds into the episode as recorded.
        end: Keep the frames until this many seconds into it.
    """

    outcome: str | None = None
    task: str | None = None
    start: float | None = None
    end: float | None = None
    dropped: bool = False

    def __post_init__(self) -> None:
        valid = (
            self.outcome in (None, *OUTCOMES)
            and isinstance(self.task, str | None)
            and all(bound is None or _is_seconds(bound) for bound in (self.start, self.end))
            and isinstance(self.dropped, bool)
        )
        if not valid:
            raise InputError(
                f"{self} is not valid: the outcome is one of {', '.join(OUTCOMES)}, and bounds are seconds."
            )

    def changes(self) -> dict[str, Any]:
        return {key: value for key, value in asdict(self).items() if value is not None and value is not False}

    def apply(self, episode: StoredEpisode, header: Header) -> StoredEpisode:
        if self.outcome:
            episode = replace(episode, success=OUTCOMES[self.outcome])
        if self.task is not None:
            episode = replace(episode, metadata={**episode.metadata, "task": self.task})
        return trim_episode(episode, header, self.start, self.end)

    def apply_to_summary(self, summary: Summary | None) -> Summary | None:
        """None after a trim, since then the episode has to be read."""
        if summary is None or self.start is not None or self.end is not None:
            return None
        if self.outcome:
            summary = summary._replace(success=OUTCOMES[self.outcome])
        return summary if self.task is None else summary._replace(metadata={**summary.metadata, "task": self.task})


def _is_seconds(bound: Any) -> bool:
    """Whether a bound fits a float. An `end` may be infinite."""
    return isinstance(bound, float) or (isinstance(bound, int) and abs(bound) < 2**63)


UNEDITED = Edit()


def edits_file(session: Path) -> Path:
    return session.with_suffix(".edits.json")


def load_edits(session: Session) -> dict[int, Edit]:
    """The edits by episode number."""
    file = edits_file(session.path)
    if not file.is_file():
        return {}
    try:
        document = json.loads(file.read_bytes())
        if (version := document["format_version"]) not in (1, FORMAT_VERSION):
            raise InputError(f"it has format version {version}. Upgrade simtake to open it")
        if document["session_id"] != session.header.session_id:
            raise InputError("it belongs to another recording. Delete it to use this one as it was recorded")
        edits = {int(number): Edit(**edit) for number, edit in document["episodes"].items()}
        identities = {int(number): (env, at) for number, (env, at) in document.get("identities", {}).items()}
        return _renumber(edits, identities, session)
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        cause = error if isinstance(error, ValueError | OSError) else f"it is not laid out as expected ({error!r})"
        raise InputError(f"Cannot read {file}: {str(cause).rstrip('.')}.") from None


def _renumber(edits: dict[int, Edit], identities: Mapping[int, Identity], session: Session) -> dict[int, Edit]:
    """Edits that were made during recording follow their episodes, and go with one that was discarded."""
    episodes = session.episodes
    if all(number < len(episodes) and identity(episodes[number]) == each for number, each in identities.items()):
        return edits
    numbers = {identity(episode): number for number, episode in enumerate(episodes)}
    moved = {numbers.get(identities[old]) if old in identities else old: edit for old, edit in edits.items()}
    return {number: edit for number, edit in moved.items() if number is not None}


def identity(episode: StoredEpisode) -> Identity:
    """An episode's environment and start date. Unlike its number, these do not change during recording."""
    return episode.env, episode.started_at


def save_edits(change: Replacement, session: Session, edits: Mapping[int, Edit]) -> None:
    """Draft the file of edits. With no edit left the file is removed, and the folder is as it was recorded."""
    file = edits_file(session.path)
    changed = {number: edit.changes() for number, edit in sorted(edits.items()) if edit.changes()}
    if not changed:
        change.remove(file)
        return
    document = {"format_version": FORMAT_VERSION, "session_id": session.header.session_id, "episodes": changed}
    if session.path.suffix == ".journal":
        unsettled = [number for number in changed if number >= session.header.facts.baked]
        document["identities"] = {number: identity(session.episodes[number]) for number in unsettled}
    change.draft(file).write_text(json.dumps(document, indent=2) + "\n", "utf-8")


def apply_edits(session: Session, edits: Mapping[int, Edit]) -> Session:
    """The session without its dropped episodes, and with the others marked and trimmed."""
    if not edits:
        return session

    def episode(number: int) -> StoredEpisode:
        return edits.get(number, UNEDITED).apply(session.episodes[number], session.header)

    def summaries() -> list[Summary | None] | None:
        listed = session.summaries()
        return [edits.get(n, UNEDITED).apply_to_summary(each) for n, each in enumerate(listed)] if listed else None

    edited = replace(session, episodes=LazyList(len(session.episodes), episode), summaries=summaries)
    return select_episodes(edited, kept_numbers(session, edits))


def kept_numbers(session: Session, edits: Mapping[int, Edit]) -> list[int]:
    """The numbers of the episodes that are not dropped."""
    return [number for number in range(len(session.episodes)) if not edits.get(number, UNEDITED).dropped]


def trim_episode(episode: StoredEpisode, header: Header, start: float | None, end: float | None) -> StoredEpisode:
    """The frames from `start` to `end` seconds into an episode, and what happened during them."""
    if start is None and end is None:
        return episode
    clock = episode.clock(header)
    times = elapsed(clock)
    start, end = checked_window(start, end, times.max(initial=0))
    rows = np.arange(*np.searchsorted(times, [start - SAME_TIME, end + SAME_TIME]))
    if not len(rows):
        raise InputError(f"Episode {episode.number} has no frame between {start:g} s and {end:g} s.")
    first, last = clock[rows[[0, -1]]]
    series: Any = {
        kind: {
            name: series_within(each, first, last, margin=kind == "properties" or name == "views")
            for name, each in named.items()
        }
        for kind, named in episode.series.items()
        if kind != "channels"
    }
    until = last if rows[-1] < len(clock) - 1 else math.inf  # The last reward may follow the last frame.
    series["channels"] = channels_within(episode.series.get("channels", {}), first, until)
    if rows[0] and "simulation" in series:
        series["simulation"] |= _fresh_start(episode.series["simulation"], first, last)
    return replace(
        episode,
        frames=len(rows),
        tracks={
            group: {name: rows_of(array, rows) for name, array in channels.items()}
            for group, channels in episode.tracks.items()
        },
        series=series,
        events=[event for event in episode.events if first <= event.time <= last],
    )


def _fresh_start(simulation: Mapping[str, Series], first: float, last: float) -> dict[str, Series]:
    """Checkpoints and model edits that start at a trim's first frame, so that the rest can be simulated again."""
    if "state" not in simulation or "checkpoint" not in simulation:
        return {}
    states, checkpoints = (series_within(simulation[name], first, last) for name in ("state", "checkpoint"))
    opening, later = states.values, checkpoints.values
    if not (len(states) and isinstance(opening, Array) and isinstance(later, Array)):
        return {}
    if opening.shape[1:] != later.shape[1:]:  # The file is damaged, as `verify` will say.
        return {}
    times = np.append(first, np.maximum(checkpoints.times, first))
    found = {"checkpoint": replace(checkpoints, times=times, values=concatenated([head(opening, 1), later]))}
    if edits := simulation.get("edits"):
        found["edits"] = edits_within(edits, first, last)
    if edits := simulation.get("model_edits"):  # Version 1's, of which each sample is complete.
        after, stop = np.searchsorted(edits.times, [first, last + SAME_TIME], "right")
        rows = np.arange(max(after - 1, 0), stop)
        found["model_edits"] = edits.select(rows, np.maximum(edits.times[rows], first))
    return found
