"""The playhead of a stage. Kit has one built in; plain OpenUSD has none."""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Literal

from pxr import Usd

from simtake.capture.recorder import checked_time
from simtake.core.errors import InputError
from simtake.usd.stages import fps_of, rate_of

TimelineEvent = Literal["play", "pause", "stop", "seek", "step"]
_ROUNDING = 1e-6
"""Frames by which a time may fall short of a whole one and still count as it."""


class Timeline:
    """Says what time it is on a stage, and tells subscribers when that changes. Only your calls move it.

    It starts stopped, at the stage's start time code.

    Attributes:
        stage: The stage whose rate and start it follows.
    """

    def __init__(self, stage: Usd.Stage) -> None:
        if not isinstance(stage, Usd.Stage):
            raise InputError(f"A timeline needs an open Usd.Stage, not {stage!r}. Open a file with Usd.Stage.Open.")
        self.stage = stage
        self._state: Literal["playing", "paused", "stopped"] = "stopped"
        self._subscribers: list[Callable[[str], object]] = []
        self._origin: float | None = None  # Where the last seek went; None for the stage's start.
        self._steps = 0  # Counted, because adding 1/fps again and again drifts.

    @property
    def fps(self) -> float:
        """Frames a second: the stage's `framesPerSecond` if it gives one, else its `timeCodesPerSecond`."""
        return fps_of(self.stage)

    @property
    def time(self) -> float:
        """Seconds since time code 0."""
        origin = self.stage.GetStartTimeCode() / rate_of(self.stage) if self._origin is None else self._origin
        return origin + self._steps / self.fps

    @property
    def frame(self) -> int:
        """The number of the frame that `time` lies in."""
        return math.floor(self.time * self.fps + _ROUNDING)

    @property
    def is_playing(self) -> bool:
        """Whether the timeline is playing, and neither paused nor stopped."""
        return self._state == "playing"

    @property
    def is_stopped(self) -> bool:
        """Whether the timeline has yet to play or step, since it was made or stopped."""
        return self._state == "stopped"

    def play(self) -> None:
        """Start playing, or go on after a pause."""
        if not self.is_playing:
            self._state = "playing"
            self._announce("play")

    def pause(self) -> None:
        """Stop playing and stay at this time."""
        if self.is_playing:
            self._state = "paused"
            self._announce("pause")

    def stop(self) -> None:
        """Stop and go back to the start. Subscribers are told first, so they still see the time that was reached."""
        was_stopped, self._state = self.is_stopped, "stopped"
        try:
            if not was_stopped:
                self._announce("stop")
        finally:
            self._origin, self._steps = None, 0

    def set_time(self, seconds: float) -> None:
        """Go to a time, forwards or backwards."""
        self._origin, self._steps = checked_time(seconds), 0
        self._announce("seek")

    def step(self) -> None:
        """Show subscribers the stage as it stands at this frame, then advance one. A stopped timeline is left paused.

        If a subscriber raises, the timeline stays at this frame.
        """
        if self.is_stopped:
            self._state = "paused"
        self._announce("step")
        if not self.is_stopped:
            self._steps += 1

    def subscribe(self, callback: Callable[[str], object]) -> Callable[[], None]:
        """Have `callback` called with "play", "pause", "stop", "seek" or "step". Returns a function that ends that."""
        if not callable(callback):
            raise InputError(f"A timeline's subscriber must be a function of the event's name, not {callback!r}.")

        def subscriber(event: str) -> None:  # Its own object, so that one callback can subscribe twice.
            callback(event)

        def unsubscribe() -> None:
            with suppress(ValueError):
                self._subscribers.remove(subscriber)

        self._subscribers.append(subscriber)
        return unsubscribe

    def _announce(self, event: TimelineEvent) -> None:
        for subscriber in list(self._subscribers):
            if subscriber in self._subscribers:  # An earlier one may have unsubscribed it.
                subscriber(event)
