"""One of the two takes in a comparison, under the names and on the clock that both share."""

import copy
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import TYPE_CHECKING, TypeVar

import numpy as np

from simtake.core.editing import resampled
from simtake.core.take import Take
from simtake.replay.comparing.clocks import Span, confined, with_jumps

if TYPE_CHECKING:
    from simtake.usd.scenery import Scenery

Item = TypeVar("Item")


class Side:
    """A take, or the part of an export that shows one lane of a recording.

    Args:
        label: `A` or `B`.
        lane: If the take shows environments side by side, a take of the one to look at.
        start: When, on the take's own clock, the shared one starts.
        scenery: Gives the take's stage, if other sides share it.
        end: When, on the shared clock, the other side should end, if not with this take's last frame.
        is_joined: Whether the take is episodes end to end.

    Attributes:
        times: Of the take's frames, on the shared clock.
        is_usd: Whether the take was read from USD, which lists only what moves.
    """

    def __init__(
        self,
        label: str,
        take: Take,
        *,
        lane: Take | None = None,
        start: float = 0.0,
        scenery: "Callable[[], Scenery] | None" = None,
        end: float | None = None,
        is_joined: bool = False,
    ) -> None:
        self.label, self.take, self.start = label, take, start
        self.times = with_jumps(take.times, take.fps) - start
        self.end = float(self.times.max(initial=0)) if end is None else end
        self.is_usd = bool(take.provenance.get("from_usd")) and not is_joined
        self.origin = np.zeros(3) if lane is None or lane.origin is None else lane.origin
        self.is_part = lane is not None
        self._home = "" if lane is None else f"/World/envs/env_{lane.env}"
        self._roots = {path.split("/")[1] for path in lane.paths} - {"World"} if lane else set()
        self._nested = bool(lane) and any(path.startswith(f"{self._home}/World") for path in take.paths)
        self._scenery = scenery

    @cached_property
    def scenery(self) -> "Scenery":
        from simtake.usd.scenery import Scenery  # OpenUSD is loaded only if something must be looked up.

        return self._scenery() if self._scenery else Scenery.of(self.take)

    def resampled_like(self, other: "Side") -> "Side":
        """This side as an export would have put it onto the whole frames of `other`."""
        side, fps = copy.copy(self), other.take.fps
        side.take = resampled(self.take, fps, other.start - self.start)
        side.times, side._scenery = side.take.times - self.start, lambda: self.scenery
        return side

    def confined(self, other: "Side", span: Span) -> "Side":
        """This side without the far side of any jump that only it has at an end of the time that both share."""
        side = copy.copy(self)
        side.times, side._scenery = confined(self.times, other.times, span), lambda: self.scenery
        return side

    def on_stage(self, name: str) -> bool:
        return self.take.stage is not None and self.scenery.has(self.own_path(name))

    def own_path(self, name: str) -> str:
        """The take's path for a shared one. An environment's plain `/World` is the environment's own prim."""
        unwrapped = self.is_part and not self._nested and name.startswith("/World/")
        return self._home + (name.removeprefix("/World") if unwrapped else name)

    def named(self, items: Iterable[tuple[str, Item]]) -> dict[str, Item]:
        """Items by the take's paths as items by shared ones, without those of other environments."""
        if not self.is_part:
            return dict(items)
        inside = ((path[len(self._home) :], item) for path, item in items if path.startswith(f"{self._home}/"))
        return {
            rest if self._nested or rest.split("/")[1].partition(".")[0] in self._roots else f"/World{rest}": item
            for rest, item in inside
        }
