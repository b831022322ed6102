"""File locks. The system drops a dead process's lock, which tells a live recording from one that was killed."""

import os
import sys
import time
import weakref
from io import FileIO
from pathlib import Path

_held: "weakref.WeakSet[FileIO]" = weakref.WeakSet()


def try_lock(file: FileIO) -> bool:
    """Lock an open file until it is closed. False if someone else has it."""
    try:
        if sys.platform == "win32":
            import msvcrt

            file.seek(2**40)  # Windows bars readers from a locked range, so it lies far past the end.
            try:
                msvcrt.locking(file.fileno(), msvcrt.LK_NBLCK, 1)
            finally:
                file.seek(0)
        else:
            import fcntl

            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except (BlockingIOError, PermissionError):
        return False
    except OSError:
        return True  # Some network file systems have no locks, and that is no reason not to record.
    _held.add(file)
    return True


def lock(file: FileIO) -> None:
    """Lock an open file until it is closed, waiting for whoever has it."""
    while not try_lock(file):
        time.sleep(0.002)


def is_locked(path: Path) -> bool:
    """Whether a live process has locked this file."""
    try:
        with FileIO(path) as file:
            return not try_lock(file)
    except OSError:
        return False


def _let_go_in_child() -> None:
    """A forked worker would otherwise keep the lock after the recorder has died."""
    for file in list(_held):
        file.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_let_go_in_child)
