"""Watching a recording as it is made, in this process or another. The recorder does nothing more than it would."""

import threading
import time
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from simtake.core.arranging import Arrangement, Lane, alone
from simtake.core.errors import StateError
from simtake.core.take import Take
from simtake.formats import folder as layout
from simtake.formats.journal.lock import is_locked
from simtake.formats.session.building import session_file
from simtake.web.live.arguments import checked_call
from simtake.web.live.frames import Frame, still_take
from simtake.web.live.results import Results
from simtake.web.live.tail import Tail
from simtake.web.scene import Display

_GRACE = 1.0
"""Seconds that a journal may lie unlocked before its recorder counts as dead: closing unlocks it, then removes it."""
_MOST_ENVIRONMENTS = 64


class Watch:
    """The journal is read only when the page asks, so without a page nothing is done at all."""

    def __init__(self, journal: Path) -> None:
        self._journal, self._tail, self._lock = journal, Tail(journal), threading.Lock()
        self.title = journal.parent.name if journal.name == layout.JOURNAL else journal.stem
        self.results = Results()
        self._status, self._unlocked_at = "recording", float("inf")
        self._take: Take | None = None
        self._frames: list[Frame] = []
        self._display: Display | None = None
        self._scenes = self._shown = 0

    def state(self) -> dict[str, Any]:
        with self._lock:
            self._follow()
            self._check_recorder()
            return self.results.state() | {
                "kind": "watch",
                "scene": self._scenes,
                "picture": self._shown,
                "status": self._status,
                "path": str(self._result()),
                "time": self._frames[0].time if self._frames else None,
                "frames": self._tail.frames,
                "episodes": self._tail.episodes,
                "environments": self._tail.index.rows if self._tail.index else 1,
                "drawn": len(self._frames),
            }

    def scene(self) -> bytes:
        with self._lock:
            return self._displayed().scene()

    def picture(self) -> bytes:
        with self._lock:
            display, scenes = self._displayed(), self._scenes
            frames = self._frames
            self._follow()
            return _picture(display, self._frames if self._scenes == scenes else frames)

    def run(self, command: str, arguments: Mapping[str, Any]) -> Any:
        return checked_call({"replay": self.results.replay}, command, arguments)()

    def close(self) -> None:
        """The recording is its owner's to close."""

    def _follow(self) -> None:
        self._tail.look()
        if self._tail.frames == self._shown or not (latest := self._tail.latest()):
            return
        take, frames = latest[0], latest[1][:_MOST_ENVIRONMENTS]
        if not self._frames or frames[0].properties.keys() != self._frames[0].properties.keys():
            self._display, self._scenes = None, self._scenes + 1
        self._take, self._frames, self._shown = take, frames, self._tail.frames

    def _displayed(self) -> Display:
        take, index = self._take, self._tail.index
        if not (take and index):
            raise StateError(f"{self.title} has no frame yet.")
        if self._display is None:
            takes = [still_take(take.paths, take.stage, frame, warnings=take.warnings) for frame in self._frames]
            places = zip(takes, index.envs or (), index.origins, strict=False)
            lanes = [Lane(replace(each, env=env, origin=origin)) for each, env, origin in places]
            self._display = Display(Arrangement(lanes, True, 0.0) if lanes else alone(takes[0]))
        return self._display

    def _check_recorder(self) -> None:
        if self._status != "recording":
            return
        if not self._journal.exists():
            self._status = "finished"
            self.results.finished(self._result())
        elif not is_locked(self._journal):
            self._unlocked_at = min(self._unlocked_at, time.monotonic())
            if time.monotonic() - self._unlocked_at > _GRACE:
                self._status = "interrupted"
                advice = f"Run `simtake recover` on {self._journal.parent} to finish it."
                self.results.tell("warning", f"The recorder stopped without closing. {advice}")
                self.results.add(self._result())

    def _result(self) -> Path:
        journal, header = self._journal, self._tail.index and self._tail.index.header
        if journal.name == layout.JOURNAL:
            return journal.parent
        return session_file(journal, header) if header else journal.with_suffix(".hdf5")


def _picture(display: Display, frames: list[Frame]) -> bytes:
    """A live frame has one set of properties, so environments, which each have their own, show only poses."""
    positions, wxyzs = [frame.positions for frame in frames], [frame.wxyzs for frame in frames]
    return display.live_frame(positions, wxyzs, frames[0].properties if len(frames) == 1 else None)
