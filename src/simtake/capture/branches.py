"""How `restore` tells a recorder that a run is a branch of a recorded one, so that `diff` can line the two up."""

from typing import Any
from weakref import WeakKeyDictionary

from simtake.core.take import Take

RESTORED = "restored"
"""The name of the event at the start of an episode that goes on from a restored frame."""

branch_points: WeakKeyDictionary[Any, dict[str, Any]] = WeakKeyDictionary()
"""For each `MjData` that was restored and has not been captured since, the data of that event.

That is the `frame` of the parent take, and the simulator's `time` at it.
"""


def is_branch(take: Take) -> bool:
    """Whether the take was recorded from a state that `restore` had set."""
    return "state" in take.simulation and any(each.name == RESTORED and each.time == 0 for each in take.events)
