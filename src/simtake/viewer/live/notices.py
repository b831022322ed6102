"""What the page tells the user: messages, and finished recordings; and the names that recordings are saved under."""

import logging
import os
import threading
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any, Literal

from simtake.core.errors import InputError, SimtakeError, SimtakeWarning
from simtake.core.files import numbered_names
from simtake.store.stage_take_names import file_stem

Kind = Literal["info", "success", "warning", "error"]

log = logging.getLogger("simtake")
_listening = threading.local()


class Notices:
    """The latest messages, and every finished recording.

    Attributes:
        offer: Hands a recording to the player.
    """

    def __init__(self) -> None:
        self.offer: Callable[[Path], None] = lambda path: None
        self.recordings: list[Path] = []
        self._notices: deque[dict[str, Any]] = deque(maxlen=20)
        self._numbers, self._saved = count(1), 0

    def tell(self, kind: Kind, text: str) -> None:
        self._notices.append({"number": next(self._numbers), "kind": kind, "text": text})

    def finished(self, path: Path) -> None:
        self.add(path)
        self.tell("success", f"Saved {path}")

    def add(self, path: Path) -> None:
        """Offer a recording. If the player cannot open it, it is listed all the same."""
        try:
            self.offer(path)
        except SimtakeError as error:
            self.tell("warning", str(error))
        self.recordings = [*(each for each in self.recordings if each != path), path]
        self._saved += 1

    def replay(self, path: str) -> bool:
        """Hand an earlier recording to the player again."""
        if Path(path) not in self.recordings:
            raise InputError(f"{path} is not one of the recordings that were made here.")
        self.offer(Path(path))
        return True

    def state(self) -> dict[str, Any]:
        return {"notices": list(self._notices), "recordings": list(map(str, self.recordings)), "saved": self._saved}

    @contextmanager
    def listening(self) -> Iterator[None]:
        """Turn what this thread warns of or logs inside the block into messages."""
        outer, _listening.notices = getattr(_listening, "notices", None), self
        try:
            yield
        finally:
            _listening.notices = outer

    @contextmanager
    def reporting(self) -> Iterator[None]:
        """As `listening`, and an error becomes a message too, and goes no further."""
        try:
            with self.listening():
                yield
        except Exception as error:
            expected = isinstance(error, SimtakeError)
            self.tell("error", text := str(error) if expected else f"The studio failed: {error!r}.")
            # The page may have gone, as it has on closing.
            log.error("%s", text, exc_info=not expected, extra={"told": True})


@contextmanager
def relay_warnings() -> Iterator[None]:
    """Have warnings and logged errors reach `Notices.listening`, as well as wherever they go already.

    `warnings.catch_warnings` would take those of other threads too, such as the user's own.
    """
    show = warnings.showwarning

    def on_warning(message: Warning | str, category: type[Warning], *place: Any, **more: Any) -> None:
        if issubclass(category, SimtakeWarning):
            _tell("warning", str(message))
        show(message, category, *place, **more)

    def on_log(record: logging.LogRecord) -> bool:
        if record.levelno >= logging.ERROR and not hasattr(record, "told"):
            _tell("error", record.getMessage() + (f" {record.exc_info[1]!r}" if record.exc_info else ""))
        return True

    warnings.filterwarnings("always", category=SimtakeWarning, append=True)  # The second still take is flagged too.
    warnings.showwarning = on_warning
    log.addFilter(on_log)
    try:
        yield
    finally:
        log.removeFilter(on_log)
        if warnings.showwarning is on_warning:
            warnings.showwarning = show


def _tell(kind: Kind, text: str) -> None:
    if notices := getattr(_listening, "notices", None):
        notices.tell(kind, text)


def plain_name(name: str, what: str) -> str:
    """A name as part of a file's name."""
    if not name.strip(". "):
        raise InputError(f"The {what} needs a name, and {name!r} is none.")
    return file_stem(name)


def folder_in(out: Path, name: str) -> Path:
    """A folder directly below `out`, whatever the name from the page says."""
    folder = out / plain_name(name, "folder")
    if folder.is_symlink():
        raise InputError(f"{folder} is a link, which may lead out of the output folder. Choose another name.")
    return folder


def dated_name(out: Path, suffix: str = "") -> str:
    """A name by the date and time that nothing in `out` has."""
    stem = f"{datetime.now():%Y-%m-%d_%H-%M-%S}{suffix}"
    return next(name for name in numbered_names(stem) if not os.path.lexists(out / name))
