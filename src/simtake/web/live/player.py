"""Steps a world, and keeps its stage and its timeline in step with it."""

import math
from collections.abc import Callable

from simtake.capture.timeline import Timeline
from simtake.core.errors import StateError
from simtake.web.live.frames import Frame
from simtake.web.live.worlds import DivergedError, PhysicsWorld, World

_ROUNDING = 1e-7
"""Seconds by which the simulator's clock, a long sum, may fall short of a frame."""


class Player:
    """Play, pause and reset are the timeline's `play`, `pause` and `stop`, so whatever follows that hears of them.

    Attributes:
        physics: The world, if it is simulated.
        now: Seconds on the wall clock. It stands still within a piece of work, whose edits so land in one frame.
        changes: Counts what may have changed the picture.
        stage_readers: Those that need the stage posed at each frame of the timeline. With none, it is left alone.
        before_step: Called before each of the world's steps; `after_step` likewise.
    """

    def __init__(self, world: World) -> None:
        self.world, self.timeline = world, Timeline(world.stage)
        self.physics = world if isinstance(world, PhysicsWorld) else None
        self.now = 0.0
        self.changes = 0
        self.stage_readers: set[object] = set()
        self.before_step: list[Callable[[], None]] = []
        self.after_step: list[Callable[[], None]] = []
        self.reset()

    @property
    def frame(self) -> int:
        """The timeline's frame that the world's time lies in."""
        return math.floor((self.world.time + _ROUNDING) * self.timeline.fps)

    @property
    def at_end(self) -> bool:
        return self.world.time + _ROUNDING >= self.world.end

    def play(self) -> None:
        if self.at_end:
            self.reset()
        self.timeline.play()

    def pause(self) -> None:
        self.timeline.pause()

    def toggle(self) -> None:
        (self.pause if self.timeline.is_playing else self.play)()

    def reset(self) -> None:
        try:
            self.timeline.stop()
        finally:
            self.world.reset()
            self.changes += 1
            self.pose_stage()
            fps = self.timeline.fps
            self.timeline.set_time(math.ceil((self.world.time - _ROUNDING) * fps) / fps)

    def next_frame(self) -> None:
        """Pause, and advance by one frame of the timeline."""
        self.pause()
        frame = self.frame
        while self.frame == frame and not self.at_end:
            self.step()

    def pose_stage(self) -> None:
        """Bring the stage up to the simulation."""
        if self.physics:
            self.physics.pose_stage(self.physics.simulated())

    def step(self) -> None:
        """One step of the world, and every frame of the timeline that it reaches. A failure pauses."""
        try:
            self._step()
        except DivergedError:
            self.reset()
            raise
        except BaseException:
            self.pause()
            raise
        if self.at_end:
            self.pause()

    def _step(self) -> None:
        world, physics = self.world, self.physics if self.stage_readers else None
        if self.at_end:
            raise StateError("The animation is at its end. Reset it first.")
        self._pass_frames(None)
        before = physics.simulated() if physics and self._is_due(world.time + world.timestep) else None
        for listener in self.before_step:
            listener()
        world.step()
        self.changes += 1
        for listener in self.after_step:
            listener()
        self._pass_frames(before)

    def _is_due(self, time: float) -> bool:
        return self.timeline.time <= time + _ROUNDING

    def _pass_frames(self, before: Frame | None) -> None:
        """A frame seldom falls on a step, so the stage is posed between the steps on either side of it."""
        while self._is_due(self.world.time):
            if self.physics and self.stage_readers:
                after = self.physics.simulated()
                self.physics.pose_stage(before.towards(after, self.timeline.time) if before else after)
            self.timeline.step()
