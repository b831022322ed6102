"""All that the page can ask about a recording. The server answers on demand; the HTML export, in advance."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from threading import RLock
from typing import Any, TypeVar

import numpy as np

from simtake.core.arranging import Arrangement, alone, arranged
from simtake.core.errors import InputError, OutOfRangeError, UnknownNameError
from simtake.core.take import Take
from simtake.web.library import Library
from simtake.web.samples import as_text, shown_samples
from simtake.web.sharing import shared
from simtake.web.views import View

Item = TypeVar("Item")

ALL = "all"
"""Names the view of all environments. An episode's is its place in the list."""
EPISODE_PAGE = 50
_PLOT_POINTS = 3000
_FEW_EPISODES = 64
"""Laying more side by side takes a while, so the page starts with one of them."""


class Answers:
    """Answers about one recording, for any thread.

    Args:
        other: Another, whose episodes are the ghosts of those in the same places. A single one is the ghost of all.
        together: Replaces the view of all environments.
    """

    def __init__(self, library: Library, other: Library | None = None, together: Arrangement | None = None) -> None:
        self.library, self.other, self._together = library, other, together
        self._lock = RLock()
        self._views = lru_cache(maxsize=4)(self._view)

    def answer(self, name: str, query: Mapping[str, str]) -> bytes:
        """The bytes at `api/<name>?<query>`."""
        match name:
            case "recording":
                return as_json(self.recording())
            case "episodes":
                places = range(len(self.library.takes))[_whole(query, "page") * EPISODE_PAGE :][:EPISODE_PAGE]
                with self._lock:
                    return as_json([self.library.row(place) for place in places])
        view = self.view(query.get("take", ""))
        if "ghost" in query:
            view = _chosen([view.ghost] if view.ghost else [], 0, "ghost")
        match name:
            case "take":
                return as_json(view.facts())
            case "scene":
                return view.scene
            case "times":
                with self._lock:
                    return np.asarray(view.display.times, "<f8").tobytes()
            case "chunk":
                return view.chunk(_whole(query, "index"))
            case "contents":
                return as_json(view.contents())
            case "comparison":
                return as_json(view.comparison)
            case "plot":
                span = _seconds(query, "start", -math.inf), _seconds(query, "end", math.inf)
                return _chosen(view.plots, _whole(query, "index"), "plot").thinned(*span, _PLOT_POINTS)
            case "clock":
                return _chosen(view.channels, _whole(query, "index"), "channel")[1].times.astype("<f8").tobytes()
            case "samples":
                series = _chosen(view.channels, _whole(query, "index"), "channel")[1]
                return as_json(shown_samples(series, _whole(query, "page")))
        raise UnknownNameError(f"The studio has nothing called {name!r}.")

    def everything(self) -> Iterator[tuple[str, bytes]]:
        """Each address that the page may ask for, with its answer. A scene goes by its digest, and comes once."""

        def asked(name: str, **query: object) -> tuple[str, bytes]:
            texts = {key: str(value) for key, value in query.items()}
            return f"{name}?{'&'.join(map('='.join, texts.items()))}", self.answer(name, texts)

        count, scenes = len(self.library.takes), set()
        yield asked("recording")
        for page in range(math.ceil(count / EPISODE_PAGE)):
            yield asked("episodes", page=page)
        for take in [ALL] * self._has_environments() + list(map(str, range(count))):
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
        library, count = self.library, len(self.library.takes)
        with self._lock:
            together = self._has_environments()
        first = next((place for place in range(count) if not library.is_dropped(place)), 0)
        others = self.other.warnings if self.other else []
        return {
            "title": library.title,
            "format": library.format,
            "episodes": count,
            "episodePage": EPISODE_PAGE,
            "environments": together,
            "crowded": library.is_crowded,
            "first": ALL if together and count <= _FEW_EPISODES else str(first),
            "markable": library.markable,
            "layouts": library.layout_facts,
            "camera": library.camera,
            "compared": self.other and self.other.title,
            "metadata": [[str(key), as_text(value)] for key, value in library.metadata.items()],
            "warnings": [*library.warnings, *others],
        }

    def view(self, take: str) -> View:
        with self._lock:
            return self._views(take)

    def takes(self, take: str) -> Take | list[Take]:
        """What a view shows, to be read by any thread."""
        with self._lock:
            if take == ALL:
                return [shared(each, self._lock) for each in self.library.together()[0]]
            return shared(self.view(take).take, self._lock)

    def mark(self, take: str, outcome: str | None, dropped: bool | None) -> dict[str, Any]:
        """Returns the episode's new row."""
        place = _whole({"take": take}, "take")
        with self._lock:
            self.library.mark(place, outcome, dropped)
            self._views.cache_clear()
            return self.library.row(place)

    def close(self) -> None:
        with self._lock:
            self._views.cache_clear()
            self.library.close()

    def _has_environments(self) -> bool:
        if self._together or self.other or len(self.library.takes) < 2:
            return bool(self._together)
        return self.library.row(0).get("env") is not None

    def _view(self, key: str) -> View:
        if key == ALL:
            if self._together:
                return View(self._together, self._lock)
            kept, warnings = self.library.together()
            if not kept:
                raise InputError("Every episode is empty or dropped.")
            return View(arranged(kept), self._lock, warnings=warnings)
        place = _whole({"take": key}, "take")
        take, ghost = _chosen(self.library.takes, place, "episode"), None
        others = self.other.takes if self.other else []
        if len(others) == 1 or place < len(others):
            other = others[place if len(others) > 1 else 0]
            ghost = View(alone(replace(other, stage=other.stage or take.stage)), self._lock)
        return View(alone(take), self._lock, ghost)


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
    try:
        return float(query.get(name, default))
    except ValueError:
        raise InputError(f"{name} must be a number of seconds, not {query[name]!r}.") from None
