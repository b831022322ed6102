"""What happens in a program as soon as it has imported MuJoCo. All else is imported at its first step."""

import atexit
import os
import signal
import sys
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import mujoco

from simtake.capture.program import sources
from simtake.capture.step_hooks import Layer

if TYPE_CHECKING:
    from simtake.capture.program.process import ProcessRecorder


def install(spool: str) -> None:
    """Record every data that this process steps, and that any process forked from it does."""
    sources.note_sources()
    _Installation(Path(spool))


class _Installation:
    """Calls the process's recorder, one call at a time, and keeps its failures from the program."""

    def __init__(self, spool: Path) -> None:
        self._spool, self._layer = spool, Layer(self._discover)
        self._recorder: ProcessRecorder | None = None
        self._lock, self._waiting = threading.RLock(), list[tuple[Callable[..., None], tuple[Any, ...]]]()
        self._is_busy = self._has_stopped = False
        self._exit, os._exit = os._exit, self._close_and_exit  # That is how multiprocessing's workers end.
        atexit.register(self._close)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._start_afresh)

    def call(self, action: Callable[..., None], *arguments: Any) -> None:
        """A call from within another, as when the garbage collector frees a data, is made after that."""
        with self._lock:
            if self._is_busy:
                self._waiting.append((action, arguments))
            elif not self._has_stopped:
                try:
                    self._is_busy = True
                    action(*arguments)
                except BaseException as error:
                    if own := _programs_own(error):
                        if self._recorder:
                            self._recorder.interrupt(getattr(action, "__self__", None))
                        raise own from own.__cause__
                    self._fail(error)
                finally:
                    self._is_busy = False
                while self._waiting:
                    action, arguments = self._waiting.pop(0)
                    self.call(action, *arguments)

    def _discover(self, model: mujoco.MjModel, data: mujoco.MjData) -> None:
        self.call(self._watch, model, data)

    def _watch(self, model: mujoco.MjModel, data: mujoco.MjData) -> None:
        if self._recorder is None:
            from simtake.capture.program.process import ProcessRecorder

            self._recorder = ProcessRecorder(self._spool, self._layer, self.call)
        self._recorder.discover(model, data)

    def _fail(self, error: BaseException) -> None:
        self._has_stopped, is_first = True, True
        self._layer.stop_discovering()
        if self._recorder:
            is_first = self._recorder.fail()
        if is_first:
            cause = str(error) if isinstance(error, OSError) or type(error).__module__.startswith("simtake") else ""
            with suppress(Exception):
                sys.stderr.write(
                    f"simtake run: recording has stopped, and the program goes on. {cause or repr(error)}\n"
                )

    def _close(self) -> None:
        if self._recorder:
            self.call(self._recorder.close)
        self._has_stopped = True

    def _close_and_exit(self, status: int) -> NoReturn:
        try:
            if self._lock.acquire(timeout=1):
                self._close()
        finally:
            self._exit(status)

    def _start_afresh(self) -> None:
        """A forked process leaves its parent's episodes alone, and has its own."""
        self._lock, self._waiting, self._is_busy = threading.RLock(), [], False
        recorder, self._recorder = self._recorder, None
        if recorder:
            recorder.abandon()


def _programs_own(error: BaseException | None) -> BaseException | None:
    """The exception or its cause, if that is Ctrl+C or comes from one of the program's signal handlers."""
    handlers = {getattr(signal.getsignal(each), "__code__", None) for each in signal.valid_signals()}
    while isinstance(error, Exception) and handlers.isdisjoint(
        frame.f_code for frame, _ in traceback.walk_tb(error.__traceback__)
    ):
        error = error.__cause__
    return error
