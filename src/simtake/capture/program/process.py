"""The recorder within one process of a program: it has a stream for each data that is stepped."""

import sys
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import mujoco

from simtake.capture.program.handover import Handover
from simtake.capture.program.ledger import Ledger
from simtake.capture.program.scene_folder import Scene, make_scene, scene_name
from simtake.capture.program.set_up import SetUp
from simtake.capture.program.spool_journal import SpoolJournal
from simtake.capture.program.stream import NOT_FINITE, Stream, Surroundings
from simtake.capture.step_hooks import Layer
from simtake.physics.state import Snapshot, is_data_of
from simtake.store import spool

SET_UP, BARE, FAILED = "set_up_seconds", "bare", "failed"


class ProcessRecorder:
    def __init__(self, folder: Path, layer: Layer, call: Callable[..., None]) -> None:
        self._folder, settings = folder, spool.read_settings(folder)
        self._ledger, self._set_up, self._streams = Ledger(folder, settings.every), SetUp(), dict[int, Stream]()
        self._handover = Handover(folder, is_used=not settings.keep_rollouts)
        self._around = Surroundings(
            self._ledger, self._set_up, self._handover, layer, call, settings.fps, settings.keep_rollouts, self._streams
        )
        self._load_scene = lru_cache(maxsize=4)(Scene.load)
        self._is_closed = False

    def discover(self, model: mujoco.MjModel, data: mujoco.MjData) -> None:
        """A data that is in no episode is about to be stepped."""
        stream, tally = self._streams.get(id(data)), self._ledger.tally
        if self._set_up.is_stepping(model, data):
            if int(self._set_up.seconds) > tally.counts[SET_UP]:
                self._save_tally()
            return
        if not is_data_of(model, data):
            return
        (state := Snapshot(model)).read(data)
        if model.nbody < 2 or not state.is_finite():
            tally.counts[BARE if model.nbody < 2 else NOT_FINITE] = 1
            return
        if stream and stream.watch.model is not model:
            self._release(id(data))
        elif not stream:
            weakref.finalize(data, self._on_freed, id(data)).atexit = False
        if (stream := self._streams.get(id(data))) is None:
            folder = self._folder / scene_name(model)
            make_scene(folder, model, data, self._around.fps)
            stream = self._streams[id(data)] = Stream(model, data, self._load_scene(folder), self._around)
        stream.has_set_up |= bool(self._set_up.seconds)
        stream.start()
        self._save_tally()

    def close(self) -> None:
        """The process is ending. If an exception ends it, the episodes under way are cut short."""
        for stream in sorted(self._streams.values(), key=lambda each: not (each.episode and each.episode.horizon)):
            stream.close(complete=not hasattr(sys, "last_value"))
        self._save_tally()
        self.abandon()

    def interrupt(self, culprit: object) -> None:
        """An exception of the program's has passed through a call of `culprit`'s."""
        for stream in list(self._streams.values()):
            if stream is culprit or stream.episode is None:
                with suppress(OSError):
                    stream.interrupt()

    def fail(self) -> bool:
        """Stop for good. Returns whether this is the first of the program's processes to fail."""
        self._ledger.tally.counts[FAILED] = 1
        is_first = True
        with suppress(OSError):
            is_first = not spool.read_tallies(self._folder)[FAILED]
            self._save_tally()
        self.abandon()
        return is_first

    def abandon(self) -> None:
        """Stop watching, and write no more."""
        self._is_closed = True
        for stream in list(self._streams.values()):
            stream.abandon()
        self._streams.clear()
        SpoolJournal.close_all()
        self._handover.close()
        self._ledger.tally.close()

    def _on_freed(self, key: int) -> None:
        if not self._is_closed:
            self._around.call(self._close_stream, self._streams.pop(key, None))

    def _release(self, key: int) -> None:
        self._close_stream(self._streams.pop(key))

    def _close_stream(self, stream: Stream | None) -> None:
        if stream:
            stream.close()

    def _save_tally(self) -> None:
        self._ledger.tally.counts[SET_UP] = self._set_up.seconds
        self._ledger.tally.save()
