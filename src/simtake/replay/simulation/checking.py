"""Running one episode again and finding where it parts from the recording."""

import math
from dataclasses import replace

import mujoco
import numpy as np

from simtake.capture.simulation import STALLED
from simtake.core.editing import SAME_TIME
from simtake.core.errors import count, listing
from simtake.core.poses import Poses
from simtake.core.progress import Advance
from simtake.core.take import Take
from simtake.physics.state import can_sleep
from simtake.replay.findings import Difference
from simtake.replay.simulation.elements import Elements
from simtake.replay.simulation.measuring import Gauge, exceeds, is_physical
from simtake.replay.simulation.models import recorded_bodies
from simtake.replay.simulation.player import Player
from simtake.replay.simulation.script import Moment, Stride, intact_until, moments, total_steps
from simtake.replay.simulation.verdicts import EpisodeVerdict

_ALTERED = "The stored controls or forces of step {} are not the ones that the run used: the file was changed."
_FORGOTTEN = (
    "If the state or the model was edited by hand there, call recorder.checkpoint() after each such edit. "
    "Controls may change only between captures."
)
_ASLEEP = (
    "Sleeping is enabled, and MuJoCo's state does not say which bodies sleep. So an episode is exact only if it starts "
    "on new or reset data and is not paused."
)
_STALE = "The poses that play back are not those of the recorded state: the file was changed, or the model was edited."


def gaps_of(take: Take) -> list[str]:
    """What the take itself says that it lacks of the run."""
    gaps = []
    if (until := intact_until(take)) < math.inf:
        gaps.append(f"Records after {until:g} s were lost to damage, so nothing from there on is checked.")
    ending = (each.name for each in take.events if each.time >= take.duration - SAME_TIME)
    if not take.complete and STALLED in ending:
        gaps.append(
            f"From {take.duration:g} s on, the recorder's captures saw no step. The program may have gone on with "
            "another MjData."
        )
    if take.success is not None and not total_steps(take):
        gaps.append("It has an outcome, but nothing of the run that led to it.")
    return gaps


class Check:
    """Call `run` once.

    Args:
        explained: Whether the model or the version is known to differ, so that no other cause need be suggested.
    """

    def __init__(
        self, take: Take, episode: int, elements: Elements, player: Player, tolerance: float, explained: bool
    ) -> None:
        self._take, self._player, self._tolerance, self._explained = take, player, tolerance, explained
        self._gauge = Gauge(elements, player, recorded_bodies(elements.model, take))
        self._verdict = EpisodeVerdict(episode=episode, gaps=gaps_of(take))
        self._matched = 0  # The steps before this one are known to match.
        self._parted: tuple[int, int] | None = None  # The steps of the first capture with another checksum.
        self._altered = False
        self._last: Stride | None = None
        self._end = 0.0  # When the last steps ended.

    def run(self, what: str, progress: Advance) -> EpisodeVerdict:
        verdict, stored = self._verdict, zip(self._take.positions, self._take.wxyzs, strict=True)
        for moment in moments(self._take, self._player.state, what):
            poses = [next(stored, None) for _ in moment.frames]
            earlier = self._player.reference
            self._arrive(moment)
            if not verdict.differences:
                self._check_stored(moment, poses, earlier)
            if verdict.differences:
                break
            verdict.frames += len(poses)
            progress(len(poses))
            self._last = moment.stride
            if moment.stride:
                self._step(moment.time, moment.stride)
        else:
            self._leave_unmeasured()
        progress(len(self._take.times) - verdict.frames)
        if not verdict.differences:
            self._count_unreached()
        verdict.hints += self._hints()
        return verdict

    def _count_unreached(self) -> None:
        """Account for the steps and frames that the run through the recording never came to."""
        verdict, frames = self._verdict, len(self._take.times)
        if verdict.unchecked:
            verdict.gaps.append(
                f"Not checked: {count(verdict.unchecked, 'step')}, whose result was edited or lost before it was kept. "
                "Call recorder.capture() after a step, before any edit."
            )
        if intact_until(self._take) < math.inf:
            total = total_steps(self._take)
            verdict.steps, verdict.unchecked = total, verdict.unchecked + total - verdict.steps
        elif verdict.frames != frames:
            verdict.gaps.append(f"The episode has {count(frames, 'frame')}, but {count(verdict.frames, 'state')}.")

    def _step(self, time: float, stride: Stride) -> None:
        player, verdict = self._player, self._verdict
        player.advance(stride)
        verdict.steps += stride.steps
        self._end = time + stride.steps * player.reference.opt.timestep
        if stride.checksums is None or self._parted:
            return
        if (checksums := player.state.checksums()) == stride.checksums:
            self._matched = verdict.steps
        else:
            self._parted, self._altered = (self._matched, verdict.steps - 1), checksums[0] != stride.checksums[0]
            verdict.exact = False

    def _arrive(self, moment: Moment) -> None:
        """Compare the result of the last steps, go on from any checkpoint, and compare the frames that follow it."""
        frames = list(moment.frames)
        if moment.checkpoints and self._last and abs(moment.time - self._end) < self._player.reference.opt.timestep / 2:
            if frames and self._is_result(frames[0][1], moment):
                self._compare(moment.time, *frames.pop(0))
            else:
                self._compare_with_checkpoint(moment)
        if moment.checkpoints and not self._verdict.differences:
            self._leave_unmeasured()
        if self._verdict.differences:
            return
        self._player.resume(moment)
        earlier = {state.tobytes() for state in moment.checkpoints[:-1]}
        for frame, state in frames:
            if not self._verdict.differences and state.tobytes() not in earlier:
                self._compare(moment.time, frame, state)

    def _is_result(self, state: np.ndarray, moment: Moment) -> bool:
        """Whether a frame was kept before the edits that were made at its time."""
        if self._last and self._last.checksums == self._gauge.checksums(state):
            return True
        return all(state.tobytes() != each.tobytes() for each in moment.checkpoints)

    def _compare_with_checkpoint(self, moment: Moment) -> None:
        """No frame has the last steps' result. After a capture the checkpoint has its pose, or there would be one."""
        state = moment.checkpoints[0]
        if state.tobytes() == self._player.state.state.tobytes() and not self._parted:
            self._matched = self._verdict.steps
        elif self._last and self._last.checksums and self._matched < self._verdict.steps:
            self._compare(moment.time, None, state, pose_only=True)
        elif self._tolerance and not any(exceeds(each, self._tolerance) for each in self._gauge.differences(state)):
            self._compare(moment.time, None, state)  # If the result was edited, it was by less than the tolerance.

    def _compare(self, time: float, frame: int | None, state: np.ndarray, *, pose_only: bool = False) -> None:
        verdict = self._verdict
        found = [replace(each, frame=frame, time=time) for each in self._gauge.differences(state, pose_only=pose_only)]
        verdict.exact &= not found
        if beyond := [each for each in found if exceeds(each, self._tolerance)]:
            self._fail(beyond)
        elif self._parted and not self._tolerance:
            self._fail([self._unmeasured(time)])
        else:
            self._matched = verdict.steps
            passed = [each for each in (verdict.largest, *found) if each and is_physical(each)]
            verdict.largest = max(passed, key=lambda each: each.size or 0, default=None)

    def _check_stored(self, moment: Moment, poses: list[Poses | None], earlier: mujoco.MjModel) -> None:
        """Where the model was edited, the last frame shows it as it was, `earlier`, or as it is.

        Other frames of that moment may show it between two edits, which is not kept.
        """
        frames, models = list(zip(moment.frames, poses, strict=True)), [self._player.reference]
        if moment.edits is not None:
            frames, models = frames[-1:], [*models, earlier]
        for (frame, state), stored in frames:
            tries = [self._gauge.stored_differences(state, stored, model) if stored else [] for model in models]
            if found := min(([each for each in one if exceeds(each, self._tolerance)] for one in tries), key=len):
                self._verdict.differences = [replace(each, frame=frame, time=moment.time) for each in found]
                self._verdict.hints += [_STALE] * (not self._explained)
                return

    def _leave_unmeasured(self) -> None:
        """Settle the steps that no state follows, before a checkpoint or the end."""
        verdict = self._verdict
        if self._parted and not self._tolerance:
            self._fail([self._unmeasured(self._end)])
        else:
            verdict.unchecked += verdict.steps - self._matched
            self._matched = verdict.steps

    def _unmeasured(self, time: float) -> Difference:
        detail = "its checksum differs, but no kept state shows by how much"
        return Difference(quantity="input" if self._altered else "state", time=time, detail=detail)

    def _fail(self, differences: list[Difference]) -> None:
        verdict = self._verdict
        verdict.differences, verdict.exact, verdict.largest = differences, False, None
        if self._parted and not self._tolerance:
            verdict.step_range = self._parted
        elif self._matched < verdict.steps:
            verdict.step_range = self._matched, verdict.steps - 1

    def _hints(self) -> list[str]:
        verdict, hints = self._verdict, []
        if self._parted and self._tolerance and verdict.differences:
            first, last = self._parted
            hints.append(f"The first bit differed at step {first}{f' to {last}' * (last > first)}.")
        if self._parted and self._altered:
            hints.append(_ALTERED.format(self._parted[0]))
        elif verdict.step_range and not self._explained:
            hints += [_FORGOTTEN, *[_ASLEEP] * can_sleep(self._player.model)]
        if verdict.step_range and "checksums" not in self._take.simulation:
            hints.append("The recording has no checksums, so steps can be told apart only from frame to frame.")
        if self._player.overruled:
            hints.append(
                "The given model has other values than the recorded one where the run edited it, and keeps them: "
                f"{listing(self._player.overruled)}."
            )
        if self._player.homeless:
            hints.append(f"These edits of the model have no place in the given one: {listing(self._player.homeless)}.")
        if not self._take.complete and not gaps_of(self._take):
            hints.append("The episode was cut short; this is all that was recorded of it.")
        return hints
