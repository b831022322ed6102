"""A difference between two runs, as `verify` and `diff` both report it."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, Protocol, TypeVar

from simtake.core.errors import InputError

_MOST_EPISODES = 20
_MOST_CONTACTS = 6


@dataclass(frozen=True, kw_only=True)
class Difference:
    """One thing that differs at one moment.

    Attributes:
        quantity: Such as `position`, `orientation`, `joint position`, `velocity` or `channel`.
        body: The body concerned, if one is.
        name: The joint, actuator, channel or property concerned, if one is.
        size: In `unit`. None for a difference without a size, as with a missing body or two texts.
        frame: The frame at which it was measured.
        time: Seconds from the episode's start.
        detail: What there is to say instead of a size.
    """

    quantity: str
    body: str | None = None
    name: str | None = None
    size: float | None = None
    unit: str = ""
    frame: int | None = None
    time: float | None = None
    detail: str = ""

    @property
    def where(self) -> str:
        """Such as `frame 5 (0.084 s)`; empty if it holds for the whole episode."""
        if self.time is None:
            return ""
        return f"{self.time:g} s" if self.frame is None else f"frame {self.frame} ({self.time:g} s)"

    def as_dict(self) -> dict[str, Any]:
        """For JSON, which has no infinity: that size is None."""
        return asdict(self) | ({} if self.size is None or math.isfinite(self.size) else {"size": None})

    @property
    def subject(self) -> str:
        """Such as `position of body 'cube'`."""
        if self.name:
            return f"{self.quantity} {self.name!r}" + (f" on body {self.body!r}" if self.body else "")
        return f"{self.quantity} of body {self.body!r}" if self.body else self.quantity

    def __str__(self) -> str:
        subject = self.subject
        if self.detail or self.size is None:
            return f"{subject}: {self.detail or 'differs'}"
        if not math.isfinite(self.size):
            return f"{subject} is not a number on one side"
        return f"{subject} is off by {self.size:.3g} {self.unit}".rstrip()


class _Outcome(Protocol):
    @property
    def ok(self) -> bool: ...
    @property
    def is_empty(self) -> bool: ...
    @property
    def differences(self) -> Sequence[Difference]: ...


Outcome = TypeVar("Outcome", bound=_Outcome)


def failures(episodes: Sequence[Outcome]) -> list[Outcome]:
    """The episodes that do not pass. Empty episodes, such as a last reset, fail only if every episode is empty."""
    return [each for each in [each for each in episodes if not each.is_empty] or episodes if not each.ok]


def report(episodes: Sequence[_Outcome], match: str) -> list[str]:
    """A text for each episode, failures preferred if there are very many, and a total that says `match` if all pass."""
    ranked = sorted(range(len(episodes)), key=lambda place: episodes[place].ok or episodes[place].is_empty)
    chosen = sorted(ranked[:_MOST_EPISODES])
    lines = [str(episodes[place]) for place in chosen]
    if hidden := len(episodes) - len(chosen):
        lines.append(f"and {hidden:,} more; --json lists them all")
    total, failed = len(episodes), failures(episodes)
    if total < 2:
        return lines
    if failed:
        different = sum(bool(each.differences) for each in failed)
        counts = {"Different": different, "Not checked in full": len(failed) - different}
        lines.append(" ".join(f"{name}: {number:,} of {total:,}." for name, number in counts.items() if number))
    elif match and (empty := sum(each.is_empty for each in episodes)):
        lines.append(f"{total - empty:,} of {total:,}: {match}. There is nothing to check in the rest.")
    elif match:
        lines.append(f"All {total:,}: {match}.")
    return lines


def contact_lines(contacts: Sequence[str]) -> list[str]:
    """The part of a report that names the contacts at a divergence."""
    more = [f"  and {len(contacts) - _MOST_CONTACTS:,} more"] if len(contacts) > _MOST_CONTACTS else []
    return ["Contacts there:", *(f"  {each}" for each in contacts[:_MOST_CONTACTS]), *more] if contacts else []


def checked_episode(episode: int) -> int:
    if not hasattr(episode, "__index__") or episode < 0:
        raise InputError(f"Episodes are counted from 0, so there is no episode {episode!r}.")
    return int(episode)
