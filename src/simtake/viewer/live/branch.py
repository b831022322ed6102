"""*Continue from here*: a live simulation that starts at a recorded frame."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from simtake.core.take import Take
from simtake.physics.from_usd.stage_origin import StageOrigin
from simtake.physics.kept_source import kept_files
from simtake.replay.restore import restore
from simtake.viewer.live.player import PhysicsWorld


class BranchPoint(NamedTuple):
    """The last frame of `take` at or before `time`. `name` is that of the take's recording."""

    take: Take
    time: float
    name: str


class BranchWorld(PhysicsWorld):
    """A take's model, which each reset restores to one of the take's frames.

    Applied forces, mocap poses and active equalities are the parent's at each step.

    Attributes:
        start: The frame's time in the parent.
        source: The parent's copy of the model's source, if it has one.
        follows: (nu,) whether each control does what the parent's did. The others are the user's.
    """

    def __init__(self, point: BranchPoint, scratch: Path) -> None:
        self.parent, self.name = point.take, point.name
        restored = restore(point.take, time=point.time)
        self.start, self._frame, self._clock = restored.time, restored.frame, restored.data.time
        self.source = kept_files(source)[0] if (source := point.take.provenance.get("source")) else None
        self.follows = np.ones(restored.model.nu, bool)
        origin = StageOrigin.of(restored.model)
        super().__init__(Path(origin.stage if origin else point.name), scratch, restored.model, restored.data)
        by_hand = (each.times for name in ("checkpoint", "edits") if (each := point.take.simulation.get(name)))
        if later := [times[times > self.start][0] for times in by_hand if times[-1] > self.start]:
            self.warnings.append(
                f"The parent's program edited the state or the model at {min(later):g} s. The branch does not."
            )

    @property
    def parent_time(self) -> float:
        """The time in the parent that the simulation has reached."""
        return self.start + self.data.time - self._clock

    @property
    def is_at_parents_end(self) -> bool:
        return abs(self.parent_time - self.parent.duration) < self.timestep / 2

    def step(self) -> None:
        self._follow()
        super().step()

    def reset(self) -> None:
        """The controls that the user has set stay as they are."""
        own = self.data.ctrl.copy()
        restore(self.parent, self._frame, self.model, self.data)
        self.data.ctrl[~self.follows] = own[~self.follows]

    def _follow(self) -> None:
        simulation, middle = self.parent.simulation, self.parent_time + self.timestep / 2
        if (applied := simulation.get("applied")) and np.ptp(
            applied.times.searchsorted([middle - self.timestep, middle])
        ):
            self._now.read(self.data)
            self._now.applied[:] = applied.at(middle)
            self._now.write(self.data)
        if self.follows.any() and (controls := simulation.get("ctrl")):
            self.data.ctrl[self.follows] = controls.at(middle)[self.follows]
