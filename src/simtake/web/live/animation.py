"""The Record Animation button: a whole recording folder, through `simtake.record`."""

from pathlib import Path
from typing import Any

from simtake.capture.simulation import MujocoRecorder, record
from simtake.core.errors import StateError
from simtake.web.live.arguments import Commands
from simtake.web.live.outputs import dated_name
from simtake.web.live.player import Player
from simtake.web.live.results import Results


class AnimationDesk:
    """A reset or a mark ends an episode, and the next begins with the next step, so that none is left empty."""

    def __init__(self, player: Player, out: Path, results: Results) -> None:
        self._player, self._out, self._results = player, out, results
        self._recorder: MujocoRecorder | None = None
        self._began: float | None = None  # Of the episode under way.
        self._episodes = 0
        player.before_step.append(self._begin_episode)
        player.after_step.append(self._capture)
        player.timeline.subscribe(lambda event: event == "stop" and self.end_episode(None))

    def commands(self) -> Commands:
        return {"animation.start": self.start, "animation.stop": self.stop}

    def state(self) -> dict[str, Any] | None:
        if not self._recorder:
            return None
        seconds = None if self._began is None else self._player.world.time - self._began
        return {"folder": str(self._recorder.path), "episode": self._episodes, "seconds": seconds}

    def start(self) -> None:
        if not (world := self._player.physics):
            raise StateError("This stage has no physics to simulate. Record its animation with the Stage Recorder.")
        if not self._recorder:
            self._recorder = record(world.model, world.data, self._out / dated_name(self._out))
            self._began, self._episodes = world.time, 0
            self._player.play()

    def stop(self) -> None:
        if recorder := self._recorder:
            self._recorder = self._began = None
            recorder.close()
            self._results.finished(recorder.path)

    def end_episode(self, success: bool | None, *, discard: bool = False) -> bool:
        """Returns whether one was under way."""
        if not self._recorder or self._began is None:
            return False
        if discard:
            self._recorder.discard_episode()
        else:
            self._recorder.end_episode(success)
        self._began, self._episodes = None, self._episodes + (not discard)
        return True

    def _begin_episode(self) -> None:
        if self._recorder and self._began is None:
            self._recorder.checkpoint()
            self._began = self._player.world.time

    def _capture(self) -> None:
        if self._recorder and (world := self._player.physics):
            self._recorder.capture(channels={"actions": world.data.ctrl} if world.model.nu else None)
