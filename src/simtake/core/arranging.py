"""Many takes on one timeline: episodes follow each other, and environments run side by side."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from simtake.core.editing import SAME_TIME, checked_window, resampled, window
from simtake.core.errors import InputError
from simtake.core.joining import joined
from simtake.core.shelving import shelved
from simtake.core.take import Take


@dataclass(frozen=True)
class Lane:
    """All that one environment does, beginning `start` seconds into the timeline."""

    take: Take
    start: float = 0.0


@dataclass(frozen=True)
class Arrangement:
    """What one animation shows.

    Attributes:
        lanes: One, or one per environment.
        side_by_side: Whether each lane gets its own copy of the stage, at its take's origin.
        start_time: The stage's own time at the start of the timeline.
    """

    lanes: Sequence[Lane]
    side_by_side: bool
    start_time: float

    @property
    def duration(self) -> float:
        return max(lane.start + lane.take.duration for lane in self.lanes)

    def window(self, start: float | None, end: float | None) -> "Arrangement":
        """The part from `start` to `end` seconds. A lane that lies outside it stands still."""
        if start is None and end is None:
            return self
        start, end = checked_window(start, end, self.duration)
        lanes = []
        for lane in self.lanes:
            first, last = (min(max(bound - lane.start, 0.0), lane.take.duration) for bound in (start, end))
            lanes.append(Lane(window(lane.take, first, last), min(max(lane.start - start, 0.0), end - start)))
        return Arrangement(lanes, self.side_by_side, self.start_time + start)

    def resampled(self, fps: float) -> "Arrangement":
        """With frames on whole multiples of 1/fps."""
        lanes = [Lane(resampled(lane.take, fps, lane.start), lane.start) for lane in self.lanes]
        return Arrangement(lanes, self.side_by_side, self.start_time)


def alone(take: Take) -> Arrangement:
    """One take, in its own frame even if it is one of several environments."""
    return Arrangement([Lane(take)], False, take.start_time)


def arranged(takes: Sequence[Take]) -> Arrangement:
    """Takes of one scene, in stored order. Environments keep the clock that they shared; other episodes queue."""
    takes = shelved(takes)
    if len({take.stage for take in takes}) > 1:
        raise InputError("These takes have different stages, so they cannot share a file. Export one at a time.")
    side_by_side = all(take.env is not None for take in takes)
    placed: dict[int | None, list[tuple[Take, float]]] = defaultdict(list)
    shift, end, previous_start = -takes[0].start_time, 0.0, takes[0].start_time
    for take in takes:
        lane = placed[take.env if side_by_side else None]
        busy_until = lane[-1][1] + lane[-1][0].duration if lane else 0.0
        clock_restarted = take.start_time < previous_start or take.start_time + shift < busy_until - SAME_TIME
        if clock_restarted or (lane and not side_by_side):
            shift = end + 1 / take.fps - take.start_time
        lane.append((take, take.start_time + shift))
        end, previous_start = max(end, lane[-1][1] + take.duration), take.start_time
    lanes = [
        Lane(joined([take for take, _ in lane], [start for _, start in lane]), lane[0][1])
        for _, lane in sorted(placed.items(), key=lambda item: item[0] or 0)
    ]
    return Arrangement(lanes, side_by_side, takes[0].start_time)
