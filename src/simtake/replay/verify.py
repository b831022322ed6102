"""`verify`: simulate a recording again from its own folder, and compare."""

import math
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import takewhile
from pathlib import Path

import mujoco
import numpy as np

from simtake.capture.mujoco_recorder import STALLED
from simtake.core import progress
from simtake.core.diagnostics import collecting, warn
from simtake.core.errors import InputError, SimtakeError, count, listing
from simtake.core.files import PathLike
from simtake.core.progress import Advance
from simtake.core.series import Event
from simtake.core.take import UNREPLAYABLE, Recording, Take
from simtake.core.take_ops import SAME_TIME
from simtake.formats import opening
from simtake.geometry import transforms
from simtake.geometry.transforms import Poses
from simtake.physics.callbacks import without_callbacks
from simtake.physics.compiler import mujoco_warnings
from simtake.physics.elements import Elements, StateSlot
from simtake.physics.loader import load_model
from simtake.physics.state import Snapshot, can_sleep
from simtake.replay.findings import Difference, checked_episode
from simtake.replay.tolerance import Tolerance, as_tolerance, kind_of
from simtake.replay.verdicts import EpisodeVerdict, Verification
from simtake.resimulation.contacts import changes_within, touching
from simtake.resimulation.moments import RecordedMoment, Stride, has_start, intact_until, moments, total_steps
from simtake.resimulation.player import EpisodePlayer
from simtake.resimulation.recorded_model import RecordedModel, check_simulated, recorded_bodies
from simtake.resimulation.simulation import Resimulation
from simtake.resimulation.state_map import StateMap

_STORED_ROUNDING = 1e-6
"""The rounding of a float32 pose, in metres for each metre from the origin and in radians, with room to spare."""
_ROUNDED_METRES = 5
"""Positions that were not rounded to float32 get no more slack than at this distance."""
_PLACING = ("position", "quaternion", "position of joint", "quaternion of joint", "mocap position", "mocap quaternion")
_ALTERED = "The stored controls or forces of step {} are not the ones that the run used: the file was changed."
_UNSEEN = (
    "If the program bound `mj_step` by name before recording began, its steps were not seen. Then it must call "
    "recorder.checkpoint() after each edit of the state, and change controls only between captures."
)
_ASLEEP = (
    "Sleeping is enabled, and MuJoCo's state does not say which bodies sleep. So an episode is exact only if it starts "
    "on new or reset data and is not paused."
)
_STALE = "The poses that play back are not those of the recorded state: the file was changed, or the model was edited."


def verify(
    path: PathLike,
    *,
    model: PathLike | mujoco.MjModel | None = None,
    tolerance: float | Tolerance = 0.0,
    episode: int | None = None,
    on_mismatch: Callable[[str], None] = warn,
) -> Verification:
    """Simulate each episode again, and say that it is bit-identical or where it first differs. No file is changed.

    It passes only if there are steps, and every one of them could be checked.

    Args:
        path: A folder that `simtake.record` wrote, finished or not. Trims and drops are not applied.
        model: Another model to try, or its file. Bodies, joints and actuators are bound by name.
        tolerance: What any pose, joint, velocity or activation may be off by, in metres, radians and seconds. A
            `Tolerance` sets positions, angles and velocities apart; what it leaves out must be exact.
        episode: Only this one, counted from 0 in stored order.
        on_mismatch: Told of each difference in version, timestep, assets or model, before the first step.

    Raises:
        InputError: MuJoCo did not make the recording, or it has no model that loads.
        UnknownNameError: `model` lacks some of the recorded names.
    """
    limits = as_tolerance(tolerance)
    models = _BoundModels(model)
    with opening.open_unshown(path, edits=False) as recording:
        numbers = range(len(recording)) if episode is None else [checked_episode(episode)]
        frames, mismatches = 0, dict.fromkeys(recording.warnings)
        for number in numbers:
            frames += len((take := recording[number]).times)
            if _can_begin(take):
                check_simulated(take, _episode_name(recording, number))
                mismatches |= dict.fromkeys(models.mismatches(take))
        if not frames:
            raise InputError(f"There is nothing to verify in {path}: no frames.")
        for message in mismatches:
            on_mismatch(message)
        with progress.task("Verifying", frames) as advance:
            verdicts = [_verdict(recording, number, models, limits, advance) for number in numbers]
    stated = limits.simplest()
    return Verification(
        path=Path(path), tolerance=0.0 if stated is None else stated, mismatches=list(mismatches), episodes=verdicts
    )


class _ScratchKinematics:
    """Forward kinematics on an `MjData` of its own, so that the simulation is left alone."""

    def __init__(self) -> None:
        self._model: mujoco.MjModel = None
        self._data: mujoco.MjData = None

    def data_for(self, model: mujoco.MjModel) -> mujoco.MjData:
        if model is not self._model:
            self._model, self._data = model, mujoco.MjData(model)
        elif can_sleep(model):  # Fixed bodies are then placed only once, and they may have been moved since.
            mujoco.mj_resetData(model, self._data)
        return self._data

    def poses(self) -> Poses:
        """The poses of all bodies, the world included, for the state that is in the scratch data."""
        mujoco.mj_kinematics(self._model, self._data)
        return self._data.xpos, self._data.xquat


class _StateComparer:
    """Compares a player's state with recorded ones."""

    def __init__(self, elements: Elements, player: EpisodePlayer, bodies: np.ndarray) -> None:
        """`bodies` are the ids of the bodies whose poses are stored, in the stored order."""
        self._elements, self._player, self._bodies = elements, player, bodies
        self._recorded = Snapshot(elements.model)
        self._was, self._now = _ScratchKinematics(), _ScratchKinematics()
        self._starts = np.array([slot.start for slot in elements.slots])
        self._kinds: dict[tuple[str, str], list[int]] = {}
        for number, slot in enumerate(elements.slots):
            self._kinds.setdefault((slot.quantity, slot.unit), []).append(number)

    def checksums(self, state: np.ndarray) -> tuple[int, int]:
        self._recorded.state[:] = state
        return self._recorded.checksums()

    def motion(self, state: np.ndarray) -> np.ndarray:
        """A state with the player's inputs and warm start, which a program may set between a step and its frame."""
        recorded, own = self._recorded, self._player.state
        recorded.state[:] = state
        recorded.inputs[:], recorded.warm_start[:] = own.inputs, own.warm_start
        return recorded.state.copy()

    def differences(self, state: np.ndarray, *, pose_only: bool = False) -> list[Difference]:
        """The largest difference in each quantity that has any, poses first and the solver's warm start last."""
        player = self._player
        same_state = state.tobytes() == player.state.state.tobytes()
        if same_state and player.model is player.reference:
            return []
        found = {each.quantity: each for each in self._of_bodies(state)}
        if same_state:
            return list(found.values())
        of_state = [each for each in self._of_state(state) if not pose_only or each.quantity in _PLACING]
        of_state.sort(key=lambda each: not _is_physical(each))
        return [*found.values(), *(each for each in of_state if each.quantity not in found)]

    def stored_differences(self, state: np.ndarray, stored: Poses) -> list[Difference]:
        """Whether the poses that play back are those of the recorded state, in the model as it is edited now."""
        positions, wxyzs = (part[self._bodies] for part in self._poses_of(state, self._player.reference))
        furthest = np.inf if (stored[0] == stored[0].astype(np.float32)).all() else _ROUNDED_METRES
        slack = _STORED_ROUNDING * np.clip(np.abs(positions).max(axis=-1), 1, furthest)
        if (np.abs(stored[0] - positions).max(axis=-1) <= slack).all() and (
            np.abs(stored[1] - wxyzs) <= _STORED_ROUNDING / 4
        ).all():
            return []
        distances, angles = _pose_gaps((positions, wxyzs), stored)
        distances[distances <= 2 * slack], angles[angles <= _STORED_ROUNDING] = 0, 0
        by_body = np.zeros((2, self._elements.model.nbody))
        by_body[:, self._bodies] = distances, angles
        found = self._largest(*by_body)
        return [replace(each, quantity=f"stored {each.quantity}") for each in found]

    def _poses_of(self, state: np.ndarray, model: mujoco.MjModel) -> Poses:
        self._recorded.state[:] = state
        self._recorded.write(self._was.data_for(model))
        return self._was.poses()

    def _of_bodies(self, state: np.ndarray) -> Iterator[Difference]:
        player = self._player
        scratch = self._now.data_for(player.model)
        scratch.qpos, scratch.mocap_pos = player.data.qpos, player.data.mocap_pos
        scratch.mocap_quat = player.data.mocap_quat
        positions, wxyzs = (part[player.state_map.bodies] for part in self._now.poses())
        return self._largest(*_pose_gaps(self._poses_of(state, player.reference), (positions, wxyzs)))

    def _largest(self, distances: np.ndarray, angles: np.ndarray) -> Iterator[Difference]:
        for quantity, unit, sizes in (("position", "m", distances), ("orientation", "rad", angles)):
            if size := float(sizes.max()):
                body = self._elements.names("body")[int(sizes.argmax())]
                yield Difference(quantity=quantity, body=body, size=size, unit=unit)

    def _of_state(self, state: np.ndarray) -> Iterator[Difference]:
        now = self._player.state.state
        with np.errstate(invalid="ignore", over="ignore"):
            gaps = np.nan_to_num(np.abs(now - state), nan=np.inf, posinf=np.inf)
        gaps[now.view(np.uint64) == np.ascontiguousarray(state, np.float64).view(np.uint64)] = 0
        sizes = np.hypot.reduceat(gaps, self._starts)
        for numbers in self._kinds.values():
            worst = numbers[int(sizes[numbers].argmax())]
            if sizes[worst]:
                yield self._slot_difference(self._elements.slots[worst], float(sizes[worst]))
        if gaps[0] and self._player.model.opt.timestep == self._player.reference.opt.timestep:
            yield Difference(quantity="time", size=float(gaps[0]), unit="s")

    def _slot_difference(self, slot: StateSlot, size: float) -> Difference:
        named = slot.kind not in ("body", "jnt") or "joint" in slot.quantity
        name = self._elements.name_of(slot) if named else None
        body = self._elements.body_of(slot)
        return Difference(quantity=slot.quantity, body=body, name=name or None, size=size, unit=slot.unit)


def _is_physical(difference: Difference) -> bool:
    """The warm start is only the solver's first guess, so it counts only when every bit does."""
    return difference.quantity != "warm start"


def _exceeds(difference: Difference, tolerance: Tolerance) -> bool:
    size = difference.size or 0
    if "quaternion" in difference.quantity and tolerance.angle is not None:
        size *= 2  # The distance between two quaternions is half their angle.
    allowed = tolerance.of(kind_of(difference.quantity, difference.unit)) or 0
    return size > allowed and (not tolerance or _is_physical(difference))


def _pose_gaps(a: Poses, b: Poses) -> tuple[np.ndarray, np.ndarray]:
    """Metres and radians for each body; exactly 0 for equal poses, and infinity for what is not a number."""
    distances = np.linalg.norm(a[0] - b[0], axis=-1)
    angles = np.where((a[1] == b[1]).all(axis=-1), 0, transforms.angle_between(a[1], np.asarray(b[1], np.float64)))
    return np.nan_to_num(distances, nan=np.inf, posinf=np.inf), np.nan_to_num(angles, nan=np.inf)


def _is_unreplayable(event: Event) -> bool:
    return event.name == UNREPLAYABLE and isinstance(event.data, dict) and "cause" in event.data


def _gaps_of(take: Take) -> list[str]:
    """Sentences on the parts of the run that the take, by its own account, does not hold."""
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


class _EpisodeCheck:
    """Simulates one episode again, and finds where it diverges from the recording. Call `run` once.

    Args:
        explained: Whether the model or the version is known to differ, so that no other cause need be suggested.
    """

    def __init__(
        self, take: Take, episode: int, elements: Elements, player: EpisodePlayer, tolerance: Tolerance, explained: bool
    ) -> None:
        self._take, self._player, self._tolerance, self._explained = take, player, tolerance, explained
        self._comparer = _StateComparer(elements, player, recorded_bodies(elements.model, take))
        self._verdict = EpisodeVerdict(episode=episode, gaps=_gaps_of(take))
        self._matched = 0  # The steps before this one are known to match.
        self._diverged: tuple[int, int] | None = None  # The steps of the first capture with another checksum.
        self._altered = False
        self._parted: tuple[float, float, set[tuple[str, ...]]] | None = None  # When that call was, and what touched.
        self._last: Stride | None = None
        self._end = 0.0  # When the last steps ended.

    def run(self, moments: Iterable[RecordedMoment], progress: Advance) -> EpisodeVerdict:
        verdict, stored = self._verdict, zip(self._take.positions, self._take.wxyzs, strict=True)
        for moment in moments:
            poses = [next(stored, None) for _ in moment.frames]
            if moment.frames or moment.checkpoints or moment.edits:
                self._arrive(moment, poses)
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
        causes = [each.data["cause"] for each in self._take.events if _is_unreplayable(each)]
        if causes and verdict.step_range:
            return self._excused(causes)
        if not verdict.differences:
            self._count_unreached()
        elif verdict.step_range:
            verdict.contacts = self._contacts()
        verdict.hints += self._hints()
        return verdict

    def _contacts(self) -> list[str]:
        """The recorded run's contacts that changed where the replay parted from it, and those that only one has."""
        take, (found, *_) = self._take, self._verdict.differences
        if self._tolerance or not self._parted:
            before = take.times[max(0, int(take.times.searchsorted(found.time or 0)) - 1)]
            return changes_within(take, float(before), found.time or 0)
        start, end, ours = self._parted
        changes = [f"in the recording {each}" for each in changes_within(take, start, end)]
        with suppress(SimtakeError), collecting():
            recorded = Resimulation(take)
            for _ in recorded.steps(start, end):
                pass
            theirs = touching(recorded.model, recorded.data)
            for pairs, side in ((ours - theirs, "replay"), (theirs - ours, "recording")):
                changes += [f"only in the {side} does {first!r} touch {second!r}" for first, second in sorted(pairs)]
        return changes

    def _excused(self, causes: list[str]) -> EpisodeVerdict:
        """The replay has parted from a run in which something took part that no recording holds."""
        total, verdict = total_steps(self._take), self._verdict
        cause = (
            f"The program stepped with {listing(dict.fromkeys(causes))}, which a recording cannot hold, so the steps "
            f"from {verdict.step} on cannot be simulated again. The frames play back as they were."
        )
        return EpisodeVerdict(
            episode=verdict.episode,
            steps=total,
            frames=verdict.frames,
            unchecked=total - (verdict.step or 0) + verdict.unchecked,
            gaps=[*verdict.gaps, cause],
        )

    def _count_unreached(self) -> None:
        """Account for the steps and frames that the run through the recording never came to."""
        verdict, frames = self._verdict, len(self._take.times)
        if verdict.unchecked:
            verdict.gaps.append(
                f"Not checked: {count(verdict.unchecked, 'step')}, whose result was edited or lost before it was kept. "
                "The recorder sees a step that is called as `mujoco.mj_step`, or by a name bound after it began."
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
        if stride.checksums is None or self._diverged:
            return
        if (checksums := player.state.checksums()) == stride.checksums:
            self._matched = verdict.steps
        else:
            self._diverged, self._altered = (self._matched, verdict.steps - 1), checksums[0] != stride.checksums[0]
            verdict.exact, self._parted = False, (time, self._end, touching(player.model, player.data))

    def _arrive(self, moment: RecordedMoment, poses: list[Poses | None]) -> None:
        """Compare the last steps' result, make any edits, and compare the frames that follow those."""
        frames, verdict, comparer = list(moment.frames), self._verdict, self._comparer
        set_by_hand = [comparer.motion(state).tobytes() for state in moment.checkpoints]
        if moment.checkpoints and self._last and abs(moment.time - self._end) < self._player.reference.opt.timestep / 2:
            results = list(takewhile(lambda frame: self._is_result(frame[1], set_by_hand), frames))
            del frames[: len(results)]
            if results:
                self._compare(moment.time, *results[0])
            elif moment.result is not None:
                self._compare(moment.time, None, moment.result)
            else:
                self._compare_with_checkpoint(moment)
            for result in results[1:] if not verdict.differences else ():
                self._compare(moment.time, *result)
        if moment.checkpoints and not verdict.differences:
            self._leave_unmeasured()
        if verdict.differences:
            return
        frames = [
            each for each in frames if not set_by_hand or comparer.motion(each[1]).tobytes() not in set_by_hand[:-1]
        ]
        stale = self._edit_model(moment, poses)
        self._player.resume(moment)
        for frame, state in frames:
            if not verdict.differences:
                self._compare(moment.time, frame, state)
        if stale and not verdict.differences:
            verdict.differences = stale
            if not self._explained:
                verdict.hints.append(_STALE)

    def _is_result(self, state: np.ndarray, set_by_hand: list[bytes]) -> bool:
        """Whether a frame was kept before the edits that were made at its time."""
        if self._last and self._last.checksums == self._comparer.checksums(state):
            return True
        return self._comparer.motion(state).tobytes() not in set_by_hand

    def _compare_with_checkpoint(self, moment: RecordedMoment) -> None:
        """No frame has the last steps' result. After a capture the checkpoint has its pose, or there would be one."""
        state = moment.checkpoints[0]
        if state.tobytes() == self._player.state.state.tobytes() and not self._diverged:
            self._matched = self._verdict.steps
        elif self._last and self._last.checksums and self._matched < self._verdict.steps:
            self._compare(moment.time, None, state, pose_only=True)
        elif self._tolerance and not any(_exceeds(each, self._tolerance) for each in self._comparer.differences(state)):
            self._compare(moment.time, None, state)  # If the result was edited, it was by less than the tolerance.

    def _compare(self, time: float, frame: int | None, state: np.ndarray, *, pose_only: bool = False) -> None:
        verdict = self._verdict
        if frame is not None:
            state = self._comparer.motion(state)
        found = [
            replace(each, frame=frame, time=time) for each in self._comparer.differences(state, pose_only=pose_only)
        ]
        verdict.exact &= not found
        if beyond := [each for each in found if _exceeds(each, self._tolerance)]:
            self._fail(beyond)
        elif self._diverged and not self._tolerance:
            self._fail([self._unmeasured(time)])
        else:
            self._matched = verdict.steps
            passed = [each for each in (verdict.largest, *found) if each and _is_physical(each)]
            verdict.largest = max(passed, key=lambda each: each.size or 0, default=None)

    def _edit_model(self, moment: RecordedMoment, poses: list[Poses | None]) -> list[Difference]:
        """Make a moment's edits. Returns how a frame's stored poses differ from its state's, if they do at each stage.

        Where there are edits only the last frame is checked: version 1 did not store the model of each.
        """
        frames = [(*frame, stored) for frame, stored in zip(moment.frames, poses, strict=True) if stored]
        frames = frames[-1:] if moment.edits else frames

        def stale() -> list[Difference]:
            for frame, state, stored in frames:
                found = [
                    each for each in self._comparer.stored_differences(state, stored) if _exceeds(each, self._tolerance)
                ]
                if found:
                    return [replace(each, frame=frame, time=moment.time) for each in found]
            return []

        found = stale()
        for edits in moment.edits:
            self._player.edit(edits)
            found = found and stale()
        return found

    def _leave_unmeasured(self) -> None:
        """Settle the steps that no state follows, before a checkpoint or the end."""
        verdict = self._verdict
        if self._diverged and not self._tolerance:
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
        if self._diverged and not self._tolerance:
            verdict.step_range = self._diverged
        elif self._matched < verdict.steps:
            verdict.step_range = self._matched, verdict.steps - 1

    def _hints(self) -> list[str]:
        verdict, hints = self._verdict, []
        if self._diverged and self._tolerance and verdict.differences:
            first, last = self._diverged
            hints.append(f"The first bit differed at step {first}{f' to {last}' if last > first else ''}.")
        if self._diverged and self._altered:
            hints.append(_ALTERED.format(self._diverged[0]))
        elif verdict.step_range and not self._explained:
            hints += [_UNSEEN, _ASLEEP] if can_sleep(self._player.model) else [_UNSEEN]
        if verdict.step_range and "checksums" not in self._take.simulation:
            hints.append("The recording has no checksums, so steps can be told apart only from frame to frame.")
        if self._player.overruled:
            hints.append(
                "The given model has other values than the recorded one where the run edited it, and keeps them: "
                f"{listing(self._player.overruled)}."
            )
        if self._player.unplaced:
            hints.append(
                f"These edits of the model have no place in the one that is run: {listing(self._player.unplaced)}."
            )
        if not self._take.complete and not _gaps_of(self._take):
            hints.append("The episode was cut short; this is all that was recorded of it.")
        return hints


class _BoundModels:
    """Each take's recorded model, bound to the one to step. Episodes that were recorded together share them."""

    def __init__(self, model: PathLike | mujoco.MjModel | None) -> None:
        self.other: mujoco.MjModel | None = model
        self._label = "the given model"
        if isinstance(model, str | os.PathLike):
            self.other, self._label = load_model(model), str(model)
        elif model is not None and not isinstance(model, mujoco.MjModel):
            raise InputError(f"model must be a file or a mujoco.MjModel, not {type(model).__name__}.")
        self._latest: tuple[str, RecordedModel, StateMap] | None = None

    def of(self, take: Take) -> tuple[RecordedModel, StateMap]:
        key = repr(take.provenance)
        if self._latest is None or self._latest[0] != key:
            recorded = RecordedModel(take, self.other)
            stepped = recorded.elements if self.other is None else Elements(self.other)
            self._latest = key, recorded, StateMap(recorded.elements, stepped, self._label)
        return self._latest[1:]

    def mismatches(self, take: Take) -> list[str]:
        recorded, state_map = self.of(take)
        found = [*recorded.mismatches, *state_map.notes]
        if self.other is not None and (own := self.other.opt.timestep) != recorded.model.opt.timestep:
            found.append(
                f"The recorded timestep is {recorded.model.opt.timestep:g} s, and that of {self._label} is {own:g} s. "
                "Each control is held for as nearly the same time as that allows."
            )
        return found


def _verdict(
    recording: Recording, number: int, models: _BoundModels, tolerance: Tolerance, advance: progress.Advance
) -> EpisodeVerdict:
    take, what = recording[number], _episode_name(recording, number)
    if not _can_begin(take):
        advance(len(take.times))
        return EpisodeVerdict(episode=number, steps=total_steps(take), unchecked=total_steps(take), gaps=_gaps_of(take))
    if not has_start(take):
        raise InputError(
            f"There is no state to start from: {what} has no checkpoint at its start, so it was probably cut from a "
            "longer one. Verify the recording that it came from, or choose another episode with episode= (--episode)."
        )
    recorded, state_map = models.of(take)
    explained = models.other is not None or bool(recorded.mismatches)
    check = _EpisodeCheck(
        take, number, recorded.elements, EpisodePlayer(recorded, state_map, models.other, what), tolerance, explained
    )
    with mujoco_warnings() as complaints, without_callbacks():
        verdict = check.run(moments(take, recorded, what), advance)
    verdict.hints += [f"MuJoCo warns: {complaint}" for complaint in dict.fromkeys(complaints)]
    return verdict


def _can_begin(take: Take) -> bool:
    """Whether the take has a first frame, and no damage that may have come before it."""
    return len(take.times) > 0 and intact_until(take) > 0


def _episode_name(recording: Recording, number: int) -> str:
    return f"episode {number} of {recording.path}"
