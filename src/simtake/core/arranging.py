"""Many takes on one timeline: episodes follow each other, and environments run side by side."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from simtake.core.editing import SAME_TIME, checked_window, resampled, window
from simtake.core.errors import InputError
from simtake.core.joining import joined
from simtake.core.lazy import LazyList
from simtake.core.shelving import Facts, facts_of, frames_of, shelved
from simtake.core.take import Take


class Outline(NamedTuple):
    """What can be said of a lane before its takes are opened. `end` is in seconds on the timeline."""

    env: int
    origin: np.ndarray
    end: float
    frames: int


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
        members: The uncut takes that the lanes were joined from, in stored order, each with its start on the timeline.
    """

    lanes: Sequence[Lane]
    side_by_side: bool
    start_time: float
    members: Sequence[Lane] = ()

    def episodes(self) -> list[Lane]:
        """The uncut, numbered episodes that the timeline shows any of, with their outcomes. One may begin before 0."""
        until = self.duration + SAME_TIME
        return [
            Lane(replace(each.take, number=place), each.start) if each.take.number is None else each
            for place, each in enumerate(self.members or self.lanes)
            if -each.take.duration - SAME_TIME <= each.start <= until
        ]

    @property
    def outlines(self) -> Sequence[Outline]:
        if isinstance(self.lanes, _Lanes):
            return self.lanes.outlines
        return [_outline([lane.take], [lane.start]) for lane in self.lanes]

    @property
    def duration(self) -> float:
        return max(each.end for each in self.outlines)

    def window(self, start: float | None, end: float | None) -> "Arrangement":
        """The part from `start` to `end` seconds. A lane that lies outside it stands still."""
        if start is None and end is None:
            return self
        start, end = checked_window(start, end, self.duration)
        lanes = []
        for lane in self.lanes:
            first, last = (min(max(bound - lane.start, 0.0), lane.take.duration) for bound in (start, end))
            lanes.append(Lane(window(lane.take, first, last), min(max(lane.start - start, 0.0), end - start)))
        whole = self.members or self.lanes
        members = LazyList(len(whole), lambda place: Lane(whole[place].take, whole[place].start - start))
        return Arrangement(lanes, self.side_by_side, self.start_time + start, members)

    def resampled(self, fps: float) -> "Arrangement":
        """With frames on whole multiples of 1/fps."""
        lanes = [Lane(resampled(lane.take, fps, lane.start), lane.start) for lane in self.lanes]
        return replace(self, lanes=lanes, members=self.members or self.lanes)


def alone(take: Take) -> Arrangement:
    """One take, in its own frame even if it is one of several environments."""
    return Arrangement([Lane(take)], False, take.start_time)


def arranged(takes: Sequence[Take]) -> Arrangement:
    """Takes of one scene, in stored order. Environments keep the clock that they shared; other episodes queue."""
    takes = shelved(takes)
    facts, starts = facts_of(takes), starts_of(takes)
    side_by_side = _are_environments(facts)
    placed: dict[int | None, dict[int, float]] = defaultdict(dict)
    for place, each in enumerate(facts):
        placed[each.env if side_by_side else None][place] = starts[place]
    lanes = _Lanes(takes, [placed[env] for env in sorted(placed, key=lambda env: env or 0)])
    members = LazyList(len(takes), lambda place: Lane(takes[place], starts[place]))
    start_time = facts[starts.index(0)].start_time
    return Arrangement(list(lanes) if facts is takes else lanes, side_by_side, start_time, members)


def starts_of(takes: Sequence[Take]) -> list[float]:
    """When each take begins, in seconds on the timeline of `arranged`."""
    facts, starts, end = facts_of(takes), list[float](), 0.0
    firsts = _restarts(facts) if _are_environments(facts) else range(len(facts))
    for first, stop in pairwise([*firsts, len(facts)]):
        together = facts[first:stop]
        shift = (end + 1 / takes[first].fps if first else 0.0) - min(each.start_time for each in together)
        starts += (each.start_time + shift for each in together)
        end = max(start + each.duration for start, each in zip(starts[first:], together, strict=True))
    return starts


def _are_environments(facts: Sequence[Facts]) -> bool:
    return all(each.env is not None for each in facts)


def _restarts(facts: Sequence[Facts]) -> Iterator[int]:
    """The places at which the environments' clock begins again, as it does in a merged or continued recording.

    Episodes are stored in the order in which they began, but a trim moves a start. What no trim can do is to put an
    episode before the end of one that had ended by the time that it, or any stored before it, began.
    """
    ends: dict[int | None, float] = {}
    reached = -math.inf
    for place, each in enumerate(facts):
        reached = max(reached, ends.get(each.env, reached))
        if not place or each.start_time < reached - SAME_TIME:
            ends, reached = {}, -math.inf
            yield place
        ends[each.env] = each.start_time + each.duration


class _Lanes(LazyList[Lane]):
    """Each is joined when it is first asked for, so that its takes are still open when a writer reads them.

    Args:
        plans: For each lane, the start of each of its takes, by its place in `takes`.
    """

    def __init__(self, takes: Sequence[Take], plans: Sequence[dict[int, float]]) -> None:
        def lane(number: int) -> Lane:
            own, starts = [takes[place] for place in plans[number]], list(plans[number].values())
            if any(take.stage != takes[0].stage for take in own):
                raise InputError("Takes with different stages cannot share a file. Export one at a time.")
            return Lane(joined(own, starts), starts[0])

        super().__init__(len(plans), cache(lane))
        facts = facts_of(takes)
        self.outlines = [_outline([facts[place] for place in plan], list(plan.values())) for plan in plans]


def _outline(facts: Sequence[Facts], starts: Sequence[float]) -> Outline:
    first = facts[0]
    origin = np.zeros(3) if first.origin is None else np.asarray(first.origin)
    end = starts[0] + (facts[-1].duration + (starts[-1] - starts[0]))  # Rounded as the joined take's last time is.
    return Outline(first.env or 0, origin, end, sum(map(frames_of, facts)) + len(facts) - 1)
