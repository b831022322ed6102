"""All that the page can ask about a recording. The server answers on demand; the HTML export, in advance."""

import hashlib
import json
import math
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from threading import RLock
from typing import Any, TypeVar

import numpy as np

from simtake.core.arrangement import Arrangement, arrange, arrange_one
from simtake.core.diagnostics import collecting
from simtake.core.errors import InputError, OutOfRangeError, StateError, UnknownNameError
from simtake.core.take import Take
from simtake.viewer.comparison import DiffOptions, DiffRun, Verdict
from simtake.viewer.episode_table import EpisodeTable
from simtake.viewer.library import RENUMBERED, FollowedScenes, FollowedSession, Library
from simtake.viewer.plots import as_text, shown_samples
from simtake.viewer.posed_log import posed_log
from simtake.viewer.shared_takes import shared, shared_takes
from simtake.viewer.views import Displays, Ghost, TakeView

Item = TypeVar("Item")

ALL = "all"
"""Names the view of all environments. An episode's is its place in the list."""
KEPT = "kept"
"""Names every episode that is not dropped, for an export."""
EPISODE_PAGE = 50
_PLOT_POINTS = 3000
_FEW_EPISODES = 64
"""Laying more side by side takes a while, so the page starts with one of them."""
_TABLE_SECONDS = 0.5
"""How long episodes are read before the page is told how far that has come."""
_PATIENCE = 2.0
"""Seconds that the page waits for the first comparison, before it shows an episode without its ghost."""


class Answers:
    """Answers about one recording, for any thread.

    Args:
        other: A second recording, to compare with and to draw as a ghost.
        together: Replaces the view of all environments.
        lock: Held while either library's files are read.
        comparing: For the comparison with `other`.
    """

    def __init__(
        self,
        library: Library,
        other: Library | None = None,
        together: Arrangement | None = None,
        lock: "RLock | None" = None,
        comparing: DiffOptions | None = None,
    ) -> None:
        self.library, self.other, self._together = library, other, together
        self._lock, self._comparing = lock or RLock(), comparing or DiffOptions()
        self._displays, self._table = Displays(), EpisodeTable(library, self._lock)
        self._views = lru_cache(maxsize=4)(self._view)
        self._diffs: dict[int, DiffRun] = {}  # By the number of changes that came before each.
        self._pairing: Verdict | None = None  # The latest that is finished. Ghosts stay while another is under way.

    def version(self) -> int:
        """Catch up with the files. The number rises whenever the page has something new to show."""
        with self._lock:
            for library in filter(None, (self.library, self.other)):
                library.refresh()
            run = self._diffs.get(self._changes)
            return 2 * self._changes + bool(run and run.done.is_set())

    def answer(self, name: str, query: Mapping[str, str]) -> bytes:
        """The bytes at `api/<name>?<query>`. With `alone` in the query, a take has no ghost, so needs no comparison."""
        if name in ("episodes", "table", "find", "take", "comparison"):
            self.version()
        match name:
            case "recording":
                return as_json(self.recording())
            case "episodes":
                with self._lock:
                    places = range(len(self.library.takes))[_whole(query, "page") * EPISODE_PAGE :][:EPISODE_PAGE]
                    return as_json([self.library.row(place) for place in places])
            case "table" if "page" in query:
                first = _whole(query, "page") * EPISODE_PAGE
                return as_json(self._table.read(math.inf, slice(first, first + EPISODE_PAGE)))
            case "table":
                return as_json(self._table.read(_TABLE_SECONDS) if "all" in query or self._table.is_quick() else None)
            case "find":
                with self._lock:
                    return as_json(self._session().find(query.get("key", ""), _whole(query, "take")))
            case "comparison":
                verdict = self._verdict()
                if verdict is None:
                    raise InputError("There is nothing to compare this episode with.")
                return as_json(verdict.of(None if query.get("take") == ALL else _whole(query, "take")))
        view, identity = self._identified(query.get("take", ""), "alone" in query)
        if "ghost" in query:
            view = _chosen([view.ghost.view] if view.ghost else [], 0, "ghost")
        match name:
            case "take":
                return as_json(view.facts() | identity)
            case "scene":
                return view.scene
            case "times":
                with self._lock:
                    return np.asarray(view.display.times, "<f8").tobytes()
            case "chunk":
                return view.chunk(_whole(query, "index"))
            case "contents":
                return as_json(view.contents())
            case "plot":
                span = _seconds(query, "start", -math.inf), _seconds(query, "end", math.inf)
                plot = _chosen(view.plots, _whole(query, "index"), "plot")
                if "paired" in query:
                    plot = _chosen([plot.paired] if plot.paired else [], 0, "paired plot")
                    span = max(span[0], 0.0), min(span[1], view.take.duration)  # A ghost may last far longer.
                return plot.thinned(*span, _PLOT_POINTS)
            case "clock":
                return _chosen(view.channels, _whole(query, "index"), "channel")[1].times.astype("<f8").tobytes()
            case "samples":
                series = _chosen(view.channels, _whole(query, "index"), "channel")[1]
                return as_json(shown_samples(series, _whole(query, "page")))
        return _physics(view, name, query)

    def everything(self) -> Iterator[tuple[str, bytes]]:
        """Each address that the page may ask for, with its answer. A scene goes by its digest, and comes once."""

        def asked(name: str, **query: object) -> tuple[str, bytes]:
            texts = {key: str(value) for key, value in query.items()}
            return f"{name}?{'&'.join(map('='.join, texts.items()))}", self.answer(name, texts)

        count, scenes = len(self.library.takes), set()
        yield asked("recording")
        yield "table?", as_json(self._table.read(math.inf))
        for page in range(math.ceil(count / EPISODE_PAGE)):
            yield asked("episodes", page=page)
        for take in [*([ALL] if self._has_environments() else []), *map(str, range(count))]:
            yield asked("take", take=take)
            view = self.view(take)
            if not (facts := view.facts())["frames"]:
                continue
            if facts["scene"] not in scenes:
                scenes.add(facts["scene"])
                yield f"scene?{facts['scene']}", view.scene
            yield from (asked(name, take=take) for name in ("times", "contents"))
            for index in range(math.ceil(facts["frames"] / view.chunk_frames)):
                yield asked("chunk", take=take, index=index)
            yield from (asked("plot", take=take, index=index) for index in range(len(view.plots)))
            for index, channel in enumerate(view.contents()["channels"]):
                yield asked("clock", take=take, index=index)
                for page in range(math.ceil(channel["samples"] / channel["page"])):
                    yield asked("samples", take=take, index=index, page=page)

    def recording(self) -> dict[str, Any]:
        self.version()
        self._verdict(0 if self._pairing else _PATIENCE)
        with self._lock:
            version = self.version()  # Before the verdict, so that the page cannot miss its arrival.
            library, count, verdict = self.library, len(self.library.takes), self._verdict(0)
            together = self._has_environments()
            first = next((place for place in range(count) if not library.is_dropped(place)), 0)
            if verdict:
                first = next(iter([*verdict.differing, *verdict.only_in_a]), first)
            return {
                "version": version,
                "title": library.title,
                "format": library.format,
                "episodes": count,
                "kept": len(library.kept),
                "episodePage": EPISODE_PAGE,
                "environments": together,
                "together": "Side by side" if library.is_crowded else self._together_title(),
                "first": ALL if together and (count <= _FEW_EPISODES or self.other) else str(first),
                "markable": library.session is not None,
                "layouts": library.layout_facts,
                "camera": library.camera,
                "compared": self.other and self.other.title,
                "verdict": verdict and verdict.facts(),
                "metadata": [[str(key), as_text(value)] for key, value in library.metadata.items()],
                "warnings": [*library.warnings, *(self.other.warnings if self.other else [])],
            }

    def view(self, take: str) -> TakeView:
        return self._identified(take, False)[0]

    def takes(self, take: str) -> Take | list[Take]:
        """What a view shows, with the latest edits, to be read by any thread."""
        with self._lock:
            self.version()
            if take == ALL:
                with collecting():  # The view of them has that warning.
                    return [shared(each, self._lock) for each in self.library.together()]
            return shared(_chosen(self.library.takes, _whole({"take": take}, "take"), "episode"), self._lock)

    @contextmanager
    def to_export(self, take: str) -> Iterator[Take | Sequence[Take]]:
        """A view's takes, or all that are `KEPT`. A session is opened anew, so that it is exported with every track."""
        if take != KEPT:
            yield self.takes(take)
        elif self.library.session:
            with self.library.session.reopened() as recording:
                yield recording
        else:
            yield shared_takes(self.library.kept, self._lock)

    def mark(self, take: str, key: object, outcome: str | None, dropped: bool | None) -> dict[str, Any]:
        """Mark or drop the episode with this `key`, by default the one now at `take`, and return its new row."""
        place, session = _whole({"take": take}, "take"), self._session()
        with self._lock:
            if not isinstance(key, str):
                key = session.key(_chosen(range(len(self.library.takes)), place, "episode"))
        session.mark(key, place, outcome, dropped)  # Without the lock, since baking after a drop can take a while.
        with self._lock:
            self.version()
            found = session.find(key, place)
            return {} if found is None else self.library.row(found)

    def mark_many(self, reading: object, changes: object) -> dict[str, Any]:
        """Make `changes`, each a place and its new `outcome` or `dropped`, to the table that had this `reading`."""
        session = self._session()
        with self._lock:
            self.version()
            if reading != session.readings:
                raise StateError(RENUMBERED)
            mark = session.marking(_checked_changes(changes, len(self.library.takes)))
        return {"undo": list(mark().items())}

    def close(self) -> None:
        for run in self._diffs.values():
            run.cancel()
        with self._lock:
            self._views.cache_clear()
            self.library.close()

    @property
    def _changes(self) -> int:
        return self.library.version + (self.other.version if self.other else 0)

    def _session(self) -> FollowedSession | FollowedScenes:
        if self.library.session is None:
            raise StateError("Only the episodes of a recording folder or an HDF5 session can be marked.")
        return self.library.session

    def _verdict(self, seconds: float | None = None) -> Verdict | None:
        """The comparison of the two libraries as they are now. None without a second, or if not ready in time."""
        while self.other:
            with self._lock:
                if (changes := self._changes) not in self._diffs:
                    for run in self._diffs.values():
                        run.cancel()
                    self._diffs = {changes: DiffRun(self.library, self.other, self._lock, self._comparing)}
                run = self._diffs[changes]
            if not run.done.wait(seconds):
                break
            with self._lock:
                if changes == self._changes:
                    self._pairing = run.verdict
                    return run.verdict
        return None

    def _has_environments(self) -> bool:
        if self._together or self.other or len(self.library.takes) < 2:
            return bool(self._together or (self._pairing and self._pairing.film == "B"))
        return self.library.row(0).get("env") is not None

    def _together_title(self) -> str:
        is_one_lane = self.other and self._has_environments() and self.library.row(0).get("env") is None
        return "All episodes" if is_one_lane else "All environments"

    def _identified(self, take: str, is_alone: bool) -> tuple[TakeView, dict[str, Any]]:
        """A view; the `key` of its episode, and a `stamp` that changes when the page must load it again."""
        pairing = None if is_alone else self._pairing or self._verdict()
        library, other = self.library, self.other
        with self._lock:
            place = (
                None if take == ALL else _chosen(range(len(library.takes)), _whole({"take": take}, "take"), "episode")
            )
            ghost: int | str | None = None
            stamps: list[Hashable] = [library.version if place is None else library.stamp(place)]
            offset = 0.0
            if other and pairing:
                ghost, offset = _ghost(pairing, place, len(other.takes)), pairing.offset_of(place)
                stamps += [other.stamp(ghost) if isinstance(ghost, int) else ghost and other.version]
            key = library.session.key(place) if library.session and place is not None else None
            stamp = hashlib.sha256(repr((ghost, offset, stamps)).encode()).hexdigest()[:16]
            return self._views(place, ghost, offset, stamp), {"key": key, "stamp": stamp}

    def _view(self, place: int | None, ghost: int | str | None, offset: float, stamp: str) -> TakeView:
        """The view of an episode, or with None of all. `stamp` only keeps the cache from giving an outdated view."""
        if place is None and self._together:
            return TakeView(self._together, self._lock, self._displays)
        with collecting() as warnings:
            shown = _arrangement(self.library, place)
        if ghost is None or self.other is None:
            return TakeView(shown, self._lock, self._displays, warnings=warnings)
        with collecting():  # The page has no place for those of a ghost.
            behind = _arrangement(self.other, ghost if isinstance(ghost, int) else None, shown.lanes[0].take.stage)
            if posed := posed_log(behind.lanes[0].take, shown.lanes[0].take, offset):
                behind = arrange_one(posed)
        drawn = Ghost(TakeView(behind, self._lock, self._displays), offset, self._comparing.only, posed is not None)
        return TakeView(shown, self._lock, self._displays, drawn, warnings)


def _checked_changes(changes: Any, count: int) -> dict[int, dict[str, Any]]:
    with suppress(TypeError, ValueError):
        found = {place: dict(fields) for place, fields in changes}
        if all(type(n) is int and 0 <= n < count and found[n].keys() <= {"outcome", "dropped"} for n in found):
            return found
    raise InputError("The changes must be pairs of an episode's place, and its new outcome or dropped.")


def _physics(view: TakeView, name: str, query: Mapping[str, str]) -> bytes:
    """The answers that need the take to be simulated again. An export holds none of them."""
    time = _seconds(query, "time", 0.0)
    span = _seconds(query, "start", 0.0), _seconds(query, "end", view.take.duration), time
    match name:
        case "readings":
            return as_json(view.inspector.readings())
        case "reading":
            return view.inspector.reading(_whole(query, "index"), *span)
        case "instant":
            return as_json(view.inspector.instant(time, _whole(query, "body") if "body" in query else None))
        case "shapes":
            return as_json(view.inspector.shapes(time))
        case "force":
            return view.inspector.force(_whole(query, "body"), "net" in query, *span)
        case "lane":
            return as_json(view.inspector.lane(_whole(query, "body"), *span))
        case "change":
            return as_json(view.inspector.change(_whole(query, "body"), time, -1 if "back" in query else 1))
    raise UnknownNameError(f"The studio has nothing called {name!r}.")


def _ghost(pairing: Verdict, place: int | None, others: int) -> int | str | None:
    """The place in the other library of the ghost for a place in this one, or `ALL`, or None for no ghost."""
    if pairing.film == "A":
        return ALL
    if pairing.film == "B" or place is None:
        return 0 if pairing.film and place is None else None
    partner = pairing.partners.get(place, 0 if others == 1 else others)
    return partner if partner < others else None


def _arrangement(library: Library, place: int | None, stage: Path | None = None) -> Arrangement:
    """One episode, or with None all of them, on `stage` if they have none."""
    takes = library.together() if place is None else [library.takes[place]]
    if not takes:
        raise InputError("Every episode is empty or dropped.")
    takes = [replace(take, stage=take.stage or stage) for take in takes]
    return arrange(takes) if place is None else arrange_one(takes[0])


def as_json(value: Any) -> bytes:
    return json.dumps(value, separators=(",", ":"), default=lambda number: number.item()).encode()


def _chosen(items: Sequence[Item], index: int, noun: str) -> Item:
    if index >= len(items):
        raise OutOfRangeError(f"There is no {noun} {index}: there are {len(items)}, counted from 0.")
    return items[index]


def _whole(query: Mapping[str, str], name: str) -> int:
    text = query.get(name, "")
    if not (text.isascii() and text.isdigit() and len(text) < 16):
        raise InputError(f"{name} must be a whole number, not {text!r}.")
    return int(text)


def _seconds(query: Mapping[str, str], name: str, default: float) -> float:
    with suppress(ValueError):
        if not math.isnan(seconds := float(query.get(name, default))):
            return seconds
    raise InputError(f"{name} must be a number of seconds, not {query[name]!r}.")
