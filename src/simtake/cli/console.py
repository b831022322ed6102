"""What commands print. Results go to standard output; warnings, errors and progress go to standard error."""

import json
import os
import re
import shlex
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from simtake.core.errors import SimtakeWarning
from simtake.core.progress import Advance

_BAR_DELAY = 0.3
"""Seconds of work that need no progress bar."""


def say(text: str = "") -> None:
    print(_escape_controls(text))


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2))


def warning(text: str) -> None:
    print(f"warning: {_escape_controls(text)}", file=sys.stderr)


def error(text: str) -> None:
    print(f"error: {_escape_controls(text)}", file=sys.stderr)


def shown(path: Path) -> str:
    """A path as the user would type it from here."""
    with suppress(ValueError):
        path = path.relative_to(Path.cwd())
    return str(path)


def quoted(path: Path) -> str:
    """A path as `shown` gives it, ready to paste into a shell."""
    return f'"{shown(path)}"' if os.name == "nt" else shlex.quote(shown(path))


def _escape_controls(text: str) -> str:
    """A name from a file must not be able to steer the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda found: repr(found[0])[1:-1], text)


class WarningPrinter:
    """Prints each of simtake's warnings once, as a plain line, and leaves the others to Python."""

    def __init__(self, fallback: Callable[..., None]) -> None:
        self._fallback = fallback
        self._seen: set[str] = set()

    def __call__(self, message: Warning | str, category: type[Warning], *place: Any, **more: Any) -> None:
        if not issubclass(category, SimtakeWarning):
            self._fallback(message, category, *place, **more)
        elif str(message) not in self._seen:
            self._seen.add(str(message))
            warning(str(message))


class ProgressBars:
    """On a terminal, shows a bar for the outermost task once it has lasted a moment."""

    def __init__(self) -> None:
        self._busy = False

    @contextmanager
    def __call__(self, description: str, total: float) -> Iterator[Advance]:
        if self._busy or not sys.stderr.isatty():
            yield lambda amount: None
            return
        from rich.console import Console
        from rich.progress import Progress

        bars = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
        task, done, due = bars.add_task(description, total=total), 0.0, time.monotonic() + _BAR_DELAY

        def advance(amount: float) -> None:
            nonlocal done, due
            done += amount
            if (now := time.monotonic()) > due:
                due = now + 0.05
                bars.update(task, completed=done)
                bars.start()

        self._busy = True
        try:
            yield advance
        finally:
            self._busy = False
            if bars.live.is_started:
                bars.stop()
