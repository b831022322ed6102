"""One thing to play: an episode, or all environments together. Nothing is worked out before it is asked for."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from threading import RLock
from typing import Any

import numpy as np

from simtake.core.arranging import Arrangement
from simtake.core.errors import InputError
from simtake.core.series import Series
from simtake.core.take import Take
from simtake.replay.comparing.diffing import diff, pose_errors
from simtake.usd.display import Display
from simtake.web.plots import Plot, body_plots, channel_plots, is_plottable, joint_plots
from simtake.web.samples import as_text, channel_facts
from simtake.web.sharing import shared

_CHUNK_BYTES = 1 << 20
_MOST_CHUNK_FRAMES = 512
_MOST_EVENTS = 20_000
_MOST_BODY_PLOTS = 5000


class View:
    """`lock` is held while the takes' files are read.

    Attributes:
        ghost: What it is compared with.
    """

    def __init__(
        self, arrangement: Arrangement, lock: RLock, ghost: "View | None" = None, warnings: Sequence[str] = ()
    ) -> None:
        self.arrangement, self.ghost, self._lock = arrangement, ghost, lock
        self._warnings = warnings
        self.take = arrangement.lanes[0].take

    @cached_property
    def display(self) -> Display:
        return Display(self.arrangement)

    @property
    def scene(self) -> bytes:
        with self._lock:
            return self.display.scene()

    @cached_property
    def chunk_frames(self) -> int:
        """Frames from the start of one chunk to that of the next."""
        return min(max(_CHUNK_BYTES // max(self.display.frame_bytes, 1), 1), _MOST_CHUNK_FRAMES)

    def chunk(self, index: int) -> bytes:
        """It ends with the next one's first frame, so that the page can blend across the seam."""
        with self._lock:
            start, frames = index * self.chunk_frames, len(self.display.times)
            if not 0 <= start < frames:
                raise InputError(f"There is no chunk {index}: the take has {frames} frames.")
            return self.display.chunk(start, min(start + self.chunk_frames + 1, frames))

    def facts(self) -> dict[str, Any]:
        """What the page needs for its first picture."""
        take, takes = self.take, [lane.take for lane in self.arrangement.lanes]
        warnings = [*self._warnings, *(warning for each in takes for warning in each.warnings)]
        facts: dict[str, Any] = {
            "frames": 0,
            "fps": take.fps,
            "bodies": sum(len(each.paths) for each in takes),
            "joints": sum(len(each.joints) for each in takes),
            "stage": take.stage and take.stage.name,
            "metadata": [] if len(takes) > 1 else [[str(key), as_text(value)] for key, value in take.metadata.items()],
        }
        if len(take.times):
            with self._lock:
                scene = hashlib.sha256(self.scene).hexdigest()[:16]
                facts |= {"frames": len(self.display.times), "scene": scene, "chunkFrames": self.chunk_frames}
                facts |= {"frameBytes": self.display.frame_bytes, "ghost": self.ghost and self.ghost.facts()}
                warnings += self.display.warnings
        return facts | {"warnings": list(dict.fromkeys(warnings))}

    def contents(self) -> dict[str, Any]:
        """What there is besides the picture: events, plots, and channels of text or images."""
        several = self.arrangement.side_by_side
        events = sorted(
            (
                (float(event.time) + lane.start, f"env {lane.take.env}: " * several + event.name, event.data)
                for lane in self.arrangement.lanes
                for event in lane.take.events
            ),
            key=lambda event: event[0],
        )
        return {
            "events": [
                {"time": time, "name": name, "data": "" if data is None else as_text(data)}
                for time, name, data in events[:_MOST_EVENTS]
            ],
            "eventCount": len(events),
            "plots": [plot.facts() for plot in self.plots],
            "channels": [channel_facts(name, series) for name, series in self.channels],
        }

    @cached_property
    def plots(self) -> list[Plot]:
        return [*self._error_plots(), *self._own_plots()]

    @cached_property
    def channels(self) -> list[tuple[str, Series]]:
        """Those that are not plotted."""
        channels = {} if self.arrangement.side_by_side else self._shared.channels
        return [(name, series) for name, series in channels.items() if len(series) and not is_plottable(series)]

    @cached_property
    def comparison(self) -> dict[str, Any]:
        """How the ghost differs, earliest first."""
        if not self.ghost:
            raise InputError("There is nothing to compare this episode with.")
        episodes = diff(self._shared, self.ghost._shared).episodes
        differences = [
            {"text": str(each), "time": each.time, "where": each.where, "body": each.body}
            for episode in episodes
            for each in episode.differences
        ]
        return {"differences": differences, "notes": [note for episode in episodes for note in episode.notes]}

    @cached_property
    def _shared(self) -> Take:
        return shared(self.take, self._lock)

    @cached_property
    def _errors(self) -> np.ndarray:
        assert self.ghost
        errors = pose_errors(self._shared, self.ghost._shared)
        return np.stack([errors.distances, errors.angles], axis=1)

    def _error_plots(self) -> Iterator[Plot]:
        if self.ghost and len(self.ghost.take.times):
            times = self.take.times
            yield Plot("Position error", "m", ["largest"], times, lambda start, stop: self._errors[start:stop, :1])
            yield Plot("Rotation error", "rad", ["largest"], times, lambda start, stop: self._errors[start:stop, 1:])

    def _own_plots(self) -> Iterator[Plot]:
        if not self.arrangement.side_by_side:
            take = self._shared
            yield from joint_plots(take)
            yield from channel_plots(take)
            yield from body_plots(replace(take, paths=take.paths[:_MOST_BODY_PLOTS]))
            return
        for lane in self.arrangement.lanes:
            take = shared(lane.take, self._lock)
            for plot in [*joint_plots(take), *channel_plots(take)]:
                yield replace(plot, title=f"env {take.env}: {plot.title}", start=lane.start)
