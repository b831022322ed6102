"""What the page plays: an episode, or all environments together. Each part is computed when it is first needed."""

import hashlib
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from threading import RLock
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from simtake.core.arrangement import Arrangement, Lane
from simtake.core.errors import InputError
from simtake.core.series import Series
from simtake.core.take import Take
from simtake.core.take_ops import SAME_TIME
from simtake.display import Display
from simtake.formats.logs.joint_log import BINDING
from simtake.replay.comparing.diffing import pose_errors
from simtake.replay.comparing.joints import JointPairs
from simtake.replay.comparing.log_columns import bound_together
from simtake.replay.comparing.motion import BodyPairs
from simtake.replay.comparing.pairing import sides_of
from simtake.replay.comparing.selection import Patterns, Selection
from simtake.replay.comparing.sides import Side, within
from simtake.viewer.plots import (
    Counterpart,
    Plot,
    as_text,
    body_plots,
    channel_facts,
    channel_plots,
    is_plottable,
    joint_plots,
)
from simtake.viewer.shared_takes import shared

if TYPE_CHECKING:
    from simtake.viewer.debugger.inspector import Inspector

_CHUNK_BYTES = 1 << 20
_MOST_CHUNK_FRAMES = 512
_MOST_EVENTS = 20_000
_MOST_BODY_PLOTS = 5000
_ENDINGS = {True: "succeeded", False: "failed", None: "ended"}


class Displays:
    """Makes displays, reusing a recent one's scene if it can. Two are kept, since a ghost may have another."""

    def __init__(self) -> None:
        self._recent: deque[Display] = deque(maxlen=2)

    def of(self, arrangement: Arrangement) -> Display:
        for each in reversed(self._recent.copy()):
            if display := each.of_other(arrangement):
                return display
        self._recent.append(display := Display(arrangement))
        return display


class Ghost(NamedTuple):
    """The view that another is compared with, and how `diff` compared them.

    Attributes:
        offset: What `align` took out of its clock, in seconds.
        is_posed: Whether it is a log that has its bodies only for show, so that `diff` did not compare them.
    """

    view: "TakeView"
    offset: float
    only: Patterns
    is_posed: bool


class TakeView:
    """An arrangement's scene, frames, events and plots. `lock` is held while the takes' files are read."""

    def __init__(
        self,
        arrangement: Arrangement,
        lock: RLock,
        displays: Displays,
        ghost: Ghost | None = None,
        warnings: Sequence[str] = (),
    ) -> None:
        self.arrangement, self.ghost, self._lock = arrangement, ghost, lock
        self._displays, self._warnings = displays, warnings
        self.take = arrangement.lanes[0].take

    @cached_property
    def display(self) -> Display:
        return self._displays.of(self.arrangement)

    @property
    def is_simulated(self) -> bool:
        """Whether this is one episode that MuJoCo can simulate again."""
        is_alone = not (self.arrangement.members or self.arrangement.side_by_side)
        return is_alone and all(name in self.take.simulation for name in ("state", "steps"))

    @cached_property
    def inspector(self) -> "Inspector":
        if not self.is_simulated:
            raise InputError("Only one episode that was recorded from MuJoCo can be simulated again.")
        from simtake.viewer.debugger.inspector import Inspector  # Only now is MuJoCo worth its time to import.

        return Inspector(self._lanes[0].take)

    @property
    def scene(self) -> bytes:
        with self._lock:
            return self.display.scene()

    @cached_property
    def chunk_frames(self) -> int:
        """Frames from the start of one chunk to that of the next."""
        return min(max(_CHUNK_BYTES // max(self.display.frame_bytes, 1), 1), _MOST_CHUNK_FRAMES)

    def chunk(self, index: int) -> bytes:
        """A run of frames. It ends with the next chunk's first frame, so that the page can blend across the seam."""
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
            "simulated": self.is_simulated,
            "stage": take.stage and take.stage.name,
            "metadata": [] if len(takes) > 1 else [[str(key), as_text(value)] for key, value in take.metadata.items()],
        }
        if len(take.times):
            with self._lock:
                scene = hashlib.sha256(self.scene).hexdigest()[:16]
                facts |= {"frames": len(self.display.times), "scene": scene, "chunkFrames": self.chunk_frames}
                facts |= {"frameBytes": self.display.frame_bytes, "ghost": self.ghost and self.ghost.view.facts()}
                facts |= {"ghostStart": self._ghost_start()}
                warnings += self.display.warnings
        return facts | {"warnings": list(dict.fromkeys(warnings))}

    def contents(self) -> dict[str, Any]:
        """What there is besides the picture: events, plots, and channels of text or images."""
        events = sorted([*self._events(), *self._outcomes()], key=lambda event: event["time"])
        return {
            "events": [
                event | {"data": "" if event["data"] is None else as_text(event["data"])}
                for event in events[:_MOST_EVENTS]
            ],
            "eventCount": len(events),
            "plots": [plot.facts() for plot in self.plots],
            "channels": [channel_facts(name, series) for name, series in self.channels],
        }

    @cached_property
    def plots(self) -> list[Plot]:
        plots = [*self._error_plots(), *self._own_plots()]
        if self._sides and any(side.is_log for side in self._sides):  # A log is about its joints.
            first = next((each for each in plots if each.paired and not each.body), None)
            return [replace(first, pinned=True), *(each for each in plots if each is not first)] if first else plots
        return plots

    @cached_property
    def channels(self) -> list[tuple[str, Series]]:
        """The channels that are not plotted, such as text and images, on the timeline's clock."""
        return [
            (self._prefix(lane.take) + name, replace(series, times=series.times + lane.start))
            for lane in self._lanes
            for name, series in lane.take.channels.items()
            if len(series) and not is_plottable(series)
        ]

    @cached_property
    def _lanes(self) -> list[Lane]:
        with self._lock:
            return [Lane(shared(lane.take, self._lock), lane.start) for lane in self.arrangement.lanes]

    def _ghost_start(self) -> float:
        """When the ghost's clock starts on this one's, as `diff` has it: not at 0 if aligned, or for a branch."""
        if not self.ghost:
            return 0.0
        other = self.ghost.view
        is_joined = self.arrangement.members or other.arrangement.members
        return -self.ghost.offset - (0.0 if is_joined else sides_of(self.take, other.take)[1].start)

    @cached_property
    def _sides(self) -> tuple[Side, Side] | None:
        """This take and its ghost's, if each is one lane with frames."""
        other = self.ghost and self.ghost.view
        if not other or not len(other.take.times) or self.arrangement.side_by_side or other.arrangement.side_by_side:
            return None
        ours, theirs = bound_together(self._lanes[0].take, other._lanes[0].take)
        return Side("A", ours), Side("B", theirs)

    def _counterpart(self) -> Counterpart | None:
        if not (self.ghost and (sides := self._sides)):
            return None
        pairs = [each for each in JointPairs(*sides, Selection()).pairs if each.partner in sides[1].take.joints]
        selection = Selection(self.ghost.only, sides)
        return Counterpart(
            sides[1].take,
            self._ghost_start(),
            {each.name: each.partner for each in pairs},
            dict(BodyPairs(*sides, Selection()).columns().values()),
            {each.name for each in pairs if selection.has("joints", each.name, each.partner)},
        )

    def _prefix(self, take: Take) -> str:
        return f"env {take.env}: " if self.arrangement.side_by_side else ""

    def _events(self) -> Iterator[dict[str, Any]]:
        for lane in self._lanes:
            for time, name, data in lane.take.events:
                yield {"time": float(time) + lane.start, "name": self._prefix(lane.take) + name, "data": data}

    def _outcomes(self) -> list[dict[str, Any]]:
        """An event at the end of each episode, where several share the timeline."""
        outcomes, duration = [], self.arrangement.duration if self.arrangement.members else 0.0
        with self._lock:
            for each in self.arrangement.episodes() if self.arrangement.members else ():
                take, end = each.take, each.start + each.take.duration
                success = None if take.success is None else bool(take.success)
                if end <= duration + SAME_TIME:
                    verb = _ENDINGS[success] if take.complete or success is not None else "was cut short"
                    name = f"{self._prefix(take)}episode {take.number} {verb}"
                    outcomes.append({"time": max(end, 0.0), "name": name, "data": None, "success": success})
        return outcomes

    @cached_property
    def _errors(self) -> np.ndarray:
        assert self.ghost
        assert self._sides
        errors = pose_errors(*(side.take for side in self._sides), only=self.ghost.only, offset=self.ghost.offset)
        sizes, start = np.stack([errors.distances, errors.angles], axis=1), self._ghost_start()
        if start:  # Only the overlap was compared.
            sizes[~within(errors.times, (start, start + self.ghost.view.take.duration))] = np.nan
        return sizes

    def _error_plots(self) -> Iterator[Plot]:
        """Of the bodies that were compared, if any were."""
        if not self.ghost or self.ghost.is_posed or not (sides := self._sides):
            return
        if BodyPairs(*sides, Selection(self.ghost.only, sides)).names:
            plot = partial(Plot, lines=["largest"], times=self.take.times, pinned=True)
            yield plot("Position error", "m", read=lambda start, stop: self._errors[start:stop, :1])
            yield plot("Rotation error", "rad", read=lambda start, stop: self._errors[start:stop, 1:])

    def _own_plots(self) -> Iterator[Plot]:
        other = self._counterpart()
        for lane in [Lane(self._sides[0].take, self._lanes[0].start)] if self._sides else self._lanes:
            plots = [*joint_plots(lane.take, other), *channel_plots(lane.take, other)]
            channels = {} if BINDING in lane.take.provenance else lane.take.channels  # A log's joints come first.
            measured = {name for name, series in channels.items() if series.parts}  # They were asked for.
            for plot in sorted(plots, key=lambda plot: plot.title not in measured):
                yield replace(plot, title=self._prefix(lane.take) + plot.title, start=lane.start)
        if not self.arrangement.side_by_side:
            take = self._lanes[0].take
            yield from body_plots(replace(take, paths=take.paths[:_MOST_BODY_PLOTS]), other)
