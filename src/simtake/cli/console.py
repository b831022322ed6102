"""What commands print. Results go to standard output; warnings, errors and progress go to standard error."""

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

_PATIENCE = 0.3
"""Seconds of work that need no progress bar."""


def say(text: str = "") -> None:
    print(_harmless(text))


def warning(text: str) -> None:
    print(f"warning: {_harmless(text)}", file=sys.stderr)


def error(text: str) -> None:
    print(f"error: {_harmless(text)}", file=sys.stderr)


def shown(path: Path) -> str:
    """A path as the user would type it from here."""
    with suppress(ValueError):
        path = path.relative_to(Path.cwd())
    return str(path)


def quoted(path: Path) -> str:
    """The same, ready to paste into a shell."""
    return f'"{shown(path)}"' if os.name == "nt" else shlex.quote(shown(path))


def _harmless(text: str) -> str:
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
        task, done, due = bars.add_task(description, total=total), 0.0, time.monotonic() + _PATIENCE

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


def list_files(folder: Path) -> None:
    from simtake.store import folders

    animation, overs = folders.take_files(folder, 0)
    takes = len(list(folder.glob("Animation_tk*.usd")))
    notes = {
        animation.name: "open this one: the take over the stage" + f" (1 of {takes})" * (takes > 1),
        folders.STAGE: "the scene, with physics off",
        overs.name: "only what moves",
        folders.SESSION: "every episode, whole",
        f"{folders.ASSETS}/": "the model and its textures",
    }
    say(f"\n{shown(folder)}/")
    for name, note in notes.items():
        if (folder / name).exists():
            say(f"  {name:<22}{_size(folder / name):>9}  {note}")
    say()
    if takes:
        say("Play it in the browser:")
        say(f"  simtake studio {quoted(folder)}")
        say("Or in any USD viewer (usdview, Blender's USD import, Isaac Sim):")
        say(f"  usdview {quoted(animation)}")
    say("See what it holds, or make one file to send:")
    say(f"  simtake info {quoted(folder)}")
    say(f"  simtake export {quoted(folder)} take.usdz")


def _size(path: Path) -> str:
    size = sum(each.stat().st_size for each in (path.rglob("*") if path.is_dir() else [path]) if each.is_file())
    return f"{size / 1e6:.1f} MB" if size >= 1e6 else f"{size / 1e3:.1f} kB"
