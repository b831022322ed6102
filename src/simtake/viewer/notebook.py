"""`show`: the offline player as the output of a notebook's cell."""

import html
import os
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from simtake.core.diagnostics import deferring
from simtake.core.errors import InputError, listing
from simtake.core.files import PathLike
from simtake.core.take import Recording, Take
from simtake.formats.export import TakeMaker, export_request
from simtake.formats.opening import open_confined
from simtake.store import folders
from simtake.viewer.html_export import page_parts

_UNTRUSTED = "The player shows once this notebook is trusted, or its cell is run again."
"""A browser ignores text inside an iframe. It appears where the notebook has taken the iframe's tags away."""


@dataclass(frozen=True)
class Player:
    """The player with all that it plays. A notebook shows it as a cell's last value, or when it is given to `display`.

    Attributes:
        page: The whole HTML document, as `export` would write it.
    """

    title: str
    page: str = field(repr=False)
    height: int

    def _repr_html_(self) -> str:
        """The page may run its script and no more: it has an origin of its own, so it cannot reach the notebook."""
        style = f"display:block;box-sizing:border-box;width:100%;height:{self.height}px;"
        style += "border:1px solid #8884;border-radius:6px;background:#0e0f12"
        return (
            f'<div><iframe sandbox="allow-scripts" title="{html.escape(self.title)}" style="{style}" '
            f'srcdoc="{html.escape(self.page)}">{_UNTRUSTED}</iframe></div>'
        )


def show(
    source: Take | Sequence[Take] | TakeMaker | PathLike,
    *,
    episode: int | None = None,
    envs: Iterable[int] | None = None,
    start: float | None = None,
    end: float | None = None,
    fps: float | None = None,
    measure: str | Sequence[str] | None = None,
    height: int = 560,
    max_mb: float = 30,
    **reading: Any,
) -> Player:
    """The player, for a Jupyter notebook. It needs no server or network, and is saved with the notebook.

    Make it a cell's last line, or give it to `display`. All is read at once, so the recording may then be closed.

    Args:
        source: A take, a recording, a list of takes, a robot cell's `Scene` or timeline, or a path to open.
        episode: Only this episode of a recording, by its number as stored.
        envs: Only these environments, as numbers or as a mask.
        start: Seconds from the beginning.
        end: Seconds from the beginning.
        fps: Resample to so many frames a second.
        measure: Names that `simtake.measure` takes, to plot.
        height: In pixels.
        max_mb: The largest page to make, in megabytes.
        reading: For a path, the options of `simtake.open`.

    Raises:
        InputError: The page would be larger than `max_mb`.
    """
    for name, value in (("height", height), ("max_mb", max_mb)):
        if not isinstance(value, int | float | np.number) or not value > 0:
            raise InputError(f"{name} must be a number above 0, not {value!r}.")
    with ExitStack() as opened, deferring():
        if isinstance(source, str | os.PathLike):
            source = opened.enter_context(open_confined(source, **reading))
        elif reading:
            raise InputError(f"show has no option {listing(reading)}, unless it is one for opening a path.")
        title = _title_of(source)
        request = export_request(source, Path(f"{title}.html"), "html", episode, envs, start, end, fps)
        page = bytearray()
        for part in page_parts(request, [measure] if isinstance(measure, str) else measure):
            page += part
            if len(page) > max_mb * 1e6:
                raise InputError(
                    f"The player would add over {max_mb:g} MB to the notebook. Show less, with episode=, envs=, "
                    "start=, end= or a lower fps=; or raise max_mb=. simtake.studio plays a recording of any size."
                )
    return Player(title, page.decode(), int(height))


def _title_of(source: object) -> str:
    if isinstance(source, Recording):
        path = source.path.parent if source.path.name in (folders.SESSION, folders.JOURNAL) else source.path
        return path.name.encode(errors="replace").decode() or "Recording"
    if isinstance(source, Take):
        return "Take" if source.number is None else f"Episode {source.number}"
    return "Takes" if isinstance(source, Sequence) else "Cell"
