"""Where each episode lies on the timeline, and the messages that mark its ends."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from simtake.core.arranging import Arrangement
from simtake.core.editing import SAME_TIME
from simtake.core.take import Take
from simtake.formats.mcap.fields import Fields
from simtake.formats.mcap.messages import Stream, home_of, nanoseconds

_OUTCOMES = {True: "success", False: "failure", None: "unknown"}


@dataclass(frozen=True)
class Episode:
    """A take whose time 0 is at `start`, on a timeline that may have been cut and now lasts until `until`."""

    take: Take
    home: str
    start: float
    until: float

    @property
    def end(self) -> float:
        return self.start + self.take.duration


def placed(arrangement: Arrangement) -> list[Episode]:
    """The episodes that the timeline shows any of."""
    until = arrangement.duration
    return [Episode(each.take, home_of(each.take, arrangement), each.start, until) for each in arrangement.episodes()]


def episode_streams(episodes: Sequence[Episode]) -> Iterator[Stream]:
    """A message as each episode starts, and one with its outcome unless the timeline stops before it ends."""
    fields = Fields("simtake.Episode")
    fields.observe({"episode": 0, "state": "", "success": False, "complete": False})
    for each in episodes:
        take = each.take
        marks = [(each.start, {"episode": take.number, "state": "running"})]
        if each.end <= each.until + SAME_TIME:
            outcome = {"state": _OUTCOMES[take.success], "success": take.success, "complete": take.complete}
            marks.append((each.end, {"episode": take.number, **outcome}))
        messages = [(nanoseconds(time), fields.encoded(mark)) for time, mark in marks]
        yield Stream(f"{each.home}episode", fields.schema(), messages, messages[0][0])
