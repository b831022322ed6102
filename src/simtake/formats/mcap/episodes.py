"""Where each episode lies on the timeline, and the messages that mark its ends."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from simtake.core.arranging import Arrangement, starts_of
from simtake.core.editing import SAME_TIME
from simtake.core.take import Take
from simtake.formats.mcap.fields import Fields
from simtake.formats.mcap.messages import Stream, home_of, nanoseconds

_OUTCOMES = {True: "success", False: "failure", None: "unknown"}


@dataclass(frozen=True)
class Episode:
    """A take whose time 0 is at `start`, on a timeline that may have been cut and now lasts until `until`."""

    take: Take
    number: int
    home: str
    start: float
    until: float

    @property
    def end(self) -> float:
        return self.start + self.take.duration


def placed(arrangement: Arrangement, takes: Sequence[Take] | None) -> list[Episode]:
    """The episodes that the timeline shows any of. Without `takes`, each lane is taken for one."""
    if takes is None:
        takes, starts = [lane.take for lane in arrangement.lanes], [lane.start for lane in arrangement.lanes]
    else:
        starts = _starts(takes, arrangement.start_time)
    until = arrangement.duration
    episodes = [
        Episode(take, place if take.number is None else take.number, home_of(take, arrangement), start, until)
        for place, (take, start) in enumerate(zip(takes, starts, strict=True))
    ]
    return [each for each in episodes if each.end >= -SAME_TIME and each.start <= until + SAME_TIME]


def _starts(takes: Sequence[Take], start_time: float) -> list[float]:
    """On a timeline whose beginning may have been cut off, so that it is now at `start_time` on the stage's clock."""
    starts = starts_of(takes)
    cut = start_time - takes[starts.index(0)].start_time
    return [start - cut for start in starts]


def episode_streams(episodes: Sequence[Episode]) -> Iterator[Stream]:
    """A message as each episode starts, and one with its outcome unless the timeline stops before it ends."""
    fields = Fields("simtake.Episode")
    fields.observe({"episode": 0, "state": "", "success": False, "complete": False})
    for each in episodes:
        take = each.take
        marks = [(each.start, {"episode": each.number, "state": "running"})]
        if each.end <= each.until + SAME_TIME:
            outcome = {"state": _OUTCOMES[take.success], "success": take.success, "complete": take.complete}
            marks.append((each.end, {"episode": each.number, **outcome}))
        messages = [(nanoseconds(time), fields.encoded(mark)) for time, mark in marks]
        yield Stream(f"{each.home}episode", fields.schema(), messages, messages[0][0])
