"""Telling which runs of a worker process start from the state that its parent has handed it, as a planner's do.

A worker that steps MuJoCo makes its parent's board in the spool. Only then does the parent write its poses there.
"""

import os
import sys
from io import FileIO
from pathlib import Path
from time import perf_counter

from simtake.capture.program.spool_journal import Episode
from simtake.core.files import writing
from simtake.store.spool import BOARD_ROW, Origin, board_of

_PATIENCE = 0.01
"""Seconds between looks for the board."""
_LATEST_ROWS = 64


class Handover:
    """A process's own board, which has a row for each episode, and its parent's."""

    def __init__(self, folder: Path, *, is_used: bool) -> None:
        self._path, self._rows, self._next_look = board_of(folder, os.getpid()), 0, 0.0
        self._own: FileIO | None = None
        self._parents: FileIO | None = None
        parent = (module := sys.modules.get("multiprocessing")) and module.parent_process()
        self._parent = parent.pid if parent else 0
        if parent and is_used:
            with writing(folder):
                self._parents = FileIO(board_of(folder, parent.pid), "a+")

    def is_wanted(self) -> bool:
        """Whether a worker of this process steps MuJoCo."""
        if self._own is None and (now := perf_counter()) > self._next_look:
            self._next_look = now + _PATIENCE
            if self._path.exists():
                self._own = FileIO(self._path, "r+")
        return self._own is not None

    def publish(self, episode: Episode, pose: int) -> None:
        """A step of the episode has led to this pose."""
        assert self._own
        if episode.row is None:
            episode.row, self._rows = self._rows, self._rows + 1
        self._own.seek(episode.row * BOARD_ROW.size)
        self._own.write(BOARD_ROW.pack(pose, episode.pose, episode.date.encode()))

    def origin(self, pose: int) -> Origin | None:
        """Where a run from this pose comes from. None unless this is a worker."""
        if self._parents is None:
            return None
        first = max(self._parents.seek(0, os.SEEK_END) // BOARD_ROW.size - _LATEST_ROWS, 0)
        self._parents.seek(first * BOARD_ROW.size)
        content = self._parents.read(_LATEST_ROWS * BOARD_ROW.size)
        poses = memoryview(content)[: len(content) - len(content) % BOARD_ROW.size].cast("Q")[:: BOARD_ROW.size // 8]
        rows = [row for row, each in enumerate(poses, first) if each == pose]
        return Origin(self._parent, max(rows, default=None), pose)

    def has_gone_on(self, origin: Origin) -> bool:
        """Whether the parent's episode has left the pose that it handed over."""
        assert self._parents and origin.row is not None
        self._parents.seek(origin.row * BOARD_ROW.size)
        return BOARD_ROW.unpack(self._parents.read(BOARD_ROW.size))[0] != origin.pose

    def close(self) -> None:
        for file in filter(None, (self._own, self._parents)):
            file.close()
