"""Cutting a stored episode down to a range of its frames."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from simtake.core.editing import SAME_TIME, channels_within, checked_window, series_within
from simtake.core.errors import InputError
from simtake.core.lazy import Array, concatenated, head, rows_of
from simtake.core.series import Series, elapsed
from simtake.formats.session.model import Episode, Header


def trimmed(episode: Episode, header: Header, start: float | None, end: float | None) -> Episode:
    """The frames from `start` to `end` seconds into an episode, and what happened during them."""
    if start is None and end is None:
        return episode
    clock = episode.clock(header)
    times = elapsed(clock)
    start, end = checked_window(start, end, times.max(initial=0))
    rows = np.arange(*np.searchsorted(times, [start - SAME_TIME, end + SAME_TIME]))
    if not len(rows):
        raise InputError(f"Episode {episode.number} has no frame between {start:g} s and {end:g} s.")
    first, last = clock[rows[[0, -1]]]
    series: Any = {
        kind: {name: series_within(each, first, last, margin=kind == "properties") for name, each in named.items()}
        for kind, named in episode.series.items()
        if kind != "channels"
    }
    until = last if rows[-1] < len(clock) - 1 else math.inf  # The last reward may follow the last frame.
    series["channels"] = channels_within(episode.series.get("channels", {}), first, until)
    if rows[0] and "simulation" in series:
        series["simulation"] |= _fresh_start(episode.series["simulation"], first, last)
    return replace(
        episode,
        frames=len(rows),
        tracks={
            group: {name: rows_of(array, rows) for name, array in channels.items()}
            for group, channels in episode.tracks.items()
        },
        series=series,
        events=[event for event in episode.events if first <= event.time <= last],
    )


def _fresh_start(simulation: Mapping[str, Series], first: float, last: float) -> dict[str, Series]:
    """Checkpoints and model edits that begin with those of the first frame, so that what is kept can be simulated."""
    if "state" not in simulation or "checkpoint" not in simulation:
        return {}
    states, checkpoints = (series_within(simulation[name], first, last) for name in ("state", "checkpoint"))
    opening, later = states.values, checkpoints.values
    if not (len(states) and isinstance(opening, Array) and isinstance(later, Array)):
        return {}
    if opening.shape[1:] != later.shape[1:]:  # The file is damaged, as `verify` will say.
        return {}
    times = np.append(first, np.maximum(checkpoints.times, first))
    found = {"checkpoint": replace(checkpoints, times=times, values=concatenated([head(opening, 1), later]))}
    if edits := simulation.get("model_edits"):
        after, stop = np.searchsorted(edits.times, [first, last + SAME_TIME], "right")
        rows = np.arange(max(after - 1, 0), stop)
        found["model_edits"] = edits.select(rows, np.maximum(edits.times[rows], first))
    return found
