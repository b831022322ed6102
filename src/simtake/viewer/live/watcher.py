"""Watching a recording as it is made, in this process or another. The recorder does nothing more than it would."""

import os
import threading
import time
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from simtake.core.arrangement import Arrangement, Lane, arrange_one
from simtake.core.locks import is_locked
from simtake.core.take import Take
from simtake.display import Display
from simtake.store import folders
from simtake.store.folders import session_file
from simtake.store.journal.tail import Tail
from simtake.viewer.live.arguments import checked_call
from simtake.viewer.live.frames import LiveFrame, still_take
from simtake.viewer.live.notices import Notices

_GRACE = 1.0
"""Seconds that a journal may lie unlocked before its recorder counts as dead: closing unlocks it, then removes it."""
_MOST_ENVIRONMENTS = 64

_RATE = 30
"""Pictures a second that the page asks for."""


class Watch:
    """The journal is read only when the page asks, so without a page nothing is done at all."""

    def __init__(self, journal: Path) -> None:
        self._journal, self._tail, self._lock = journal, Tail(journal), threading.Lock()
        home = folders.destination(journal)
        self.title = home.parent.name if home.name == folders.JOURNAL else home.stem
        self.notices = Notices()
        self._status, self._unlocked_at = "recording", float("inf")

    def state(self) -> dict[str, Any]:
        with self._lock:
            tail = self._tail
            tail.look()
            self._check_recorder()
            environments = tail.index.rows if tail.index else 1
            return self.notices.state() | {
                "kind": "watch",
                "ready": tail.has_frame,
                "picture": tail.frames,
                "rate": _RATE,
                "status": self._status,
                "path": str(self._result()),
                "time": tail.latest()[0].start_time if tail.has_frame else None,
                "frames": tail.frames,
                "episodes": tail.episodes,
                "environments": environments,
                "drawn": min(environments, _MOST_ENVIRONMENTS),
            }

    def scene(self) -> bytes:
        with self._lock:
            return self._display.scene()

    def picture(self) -> bytes:
        with self._lock:
            self._tail.look()
            _, positions, wxyzs, properties = zip(*self._latest()[1], strict=True)
            return self._display.live_frame(positions, wxyzs, properties)

    def run(self, command: str, arguments: Mapping[str, Any]) -> Any:
        return checked_call({"replay": self.notices.replay}, command, arguments)()

    def close(self) -> None:
        """The recording is its owner's to close."""

    @cached_property
    def _display(self) -> Display:
        (take, frames), index = self._latest(), self._tail.index
        takes = [still_take(take.paths, take.stage, frame) for frame in frames]
        if not (index and index.envs):
            return Display(arrange_one(takes[0]))
        places = zip(takes, index.envs, index.origins, strict=False)
        return Display(Arrangement([Lane(replace(each, env=env, origin=at)) for each, env, at in places], True, 0.0))

    def _check_recorder(self) -> None:
        if self._status != "recording":
            return
        if not os.path.exists(self._journal):  # noqa: PTH110 - Path.exists raises while Windows is removing it.
            self._status = "finished"
            self.notices.finished(self._result())
        elif not is_locked(self._journal):
            self._unlocked_at = min(self._unlocked_at, time.monotonic())
            if time.monotonic() - self._unlocked_at > _GRACE:
                self._status = "interrupted"
                advice = f"Run `simtake recover` on {folders.destination(self._journal).parent} to finish it."
                self.notices.tell("warning", f"The recorder stopped without closing. {advice}")
                self.notices.add(self._result())

    def _result(self) -> Path:
        journal, header = folders.destination(self._journal), self._tail.index and self._tail.index.header
        if journal.name == folders.JOURNAL:
            return journal.parent
        return session_file(journal, header) if header else journal.with_suffix(".hdf5")

    def _latest(self) -> tuple[Take, list[LiveFrame]]:
        """A take that tells the paths and the stage, and the latest frame of each environment that is drawn."""
        take, values = self._tail.latest()
        positions, wxyzs = np.asarray(take.positions), np.asarray(take.wxyzs)
        return take, [
            LiveFrame(take.start_time, positions[row], wxyzs[row], {path: each[row] for path, each in values.items()})
            for row in range(min(len(positions), _MOST_ENVIRONMENTS))
        ]
