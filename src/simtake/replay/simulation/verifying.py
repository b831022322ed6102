"""`verify`: simulate a recording again from its own folder, and compare."""

import os
from collections.abc import Callable
from pathlib import Path

import mujoco

from simtake.core import progress
from simtake.core.errors import InputError, warn
from simtake.core.files import PathLike
from simtake.core.take import Recording, Take
from simtake.formats import opening
from simtake.physics.compiling import mujoco_warnings
from simtake.physics.loading import load_model
from simtake.replay.findings import checked_episode, checked_tolerance
from simtake.replay.simulation.binding import Binding
from simtake.replay.simulation.checking import Check, gaps_of
from simtake.replay.simulation.elements import Elements
from simtake.replay.simulation.models import RecordedModel, check_simulated
from simtake.replay.simulation.player import Player
from simtake.replay.simulation.script import has_start, intact_until, total_steps
from simtake.replay.simulation.verdicts import EpisodeVerdict, Verification


def verify(
    path: PathLike,
    *,
    model: PathLike | mujoco.MjModel | None = None,
    tolerance: float = 0.0,
    episode: int | None = None,
    on_mismatch: Callable[[str], None] = warn,
) -> Verification:
    """Simulate each episode again, and say that it is bit-identical or where it first differs. No file is changed.

    It passes only if there are steps, and every one of them could be checked.

    Args:
        path: A folder that `simtake.record` wrote, finished or not. Trims and drops are not applied.
        model: Another model to try, or its file. Bodies, joints and actuators are bound by name.
        tolerance: What any pose, joint, velocity or activation may be off by, in metres, radians and seconds.
        episode: Only this one, counted from 0 in stored order.
        on_mismatch: Told of each difference in version, timestep, assets or model, before the first step.

    Raises:
        InputError: MuJoCo did not make the recording, or it has no model that loads.
        UnknownNameError: `model` lacks some of the recorded names.
    """
    tolerance = checked_tolerance(tolerance)
    rigs = _Rigs(model)
    with opening.open_unshown(path, edits=False) as recording:
        numbers = range(len(recording)) if episode is None else [checked_episode(episode)]
        frames, mismatches = 0, dict.fromkeys(recording.warnings)
        for number in numbers:
            frames += len((take := recording[number]).times)
            if _can_begin(take):
                check_simulated(take, _named(recording, number))
                mismatches |= dict.fromkeys(rigs.mismatches(take))
        if not frames:
            raise InputError(f"There is nothing to verify in {path}: no frames.")
        for message in mismatches:
            on_mismatch(message)
        with progress.task("Verifying", frames) as advance:
            verdicts = [_verdict(recording, number, rigs, tolerance, advance) for number in numbers]
    return Verification(path=Path(path), tolerance=tolerance, mismatches=list(mismatches), episodes=verdicts)


class _Rigs:
    """Each take's recorded model, bound to the one to step. Episodes that were recorded together share them."""

    def __init__(self, model: PathLike | mujoco.MjModel | None) -> None:
        self.other: mujoco.MjModel | None = model
        self._label = "the given model"
        if isinstance(model, str | os.PathLike):
            self.other, self._label = load_model(model), str(model)
        elif model is not None and not isinstance(model, mujoco.MjModel):
            raise InputError(f"model must be a file or a mujoco.MjModel, not {type(model).__name__}.")
        self._latest: tuple[str, RecordedModel, Binding] | None = None

    def of(self, take: Take) -> tuple[RecordedModel, Binding]:
        key = repr(take.provenance)
        if self._latest is None or self._latest[0] != key:
            recorded = RecordedModel(take, self.other)
            stepped = recorded.elements if self.other is None else Elements(self.other)
            self._latest = key, recorded, Binding(recorded.elements, stepped, self._label)
        return self._latest[1:]

    def mismatches(self, take: Take) -> list[str]:
        recorded, binding = self.of(take)
        found = [*recorded.mismatches, *binding.notes]
        if self.other is not None and (own := self.other.opt.timestep) != recorded.model.opt.timestep:
            found.append(
                f"The recorded timestep is {recorded.model.opt.timestep:g} s, and that of {self._label} is {own:g} s. "
                "Each control is held for as nearly the same time as that allows."
            )
        return found


def _verdict(
    recording: Recording, number: int, rigs: _Rigs, tolerance: float, advance: progress.Advance
) -> EpisodeVerdict:
    take, what = recording[number], _named(recording, number)
    if not _can_begin(take):
        advance(len(take.times))
        return EpisodeVerdict(episode=number, steps=total_steps(take), unchecked=total_steps(take), gaps=gaps_of(take))
    if not has_start(take):
        raise InputError(
            f"There is no state to start from: {what} has no checkpoint at its start, so it was probably cut from a "
            "longer one. Verify the recording that it came from, or choose another episode with episode= (--episode)."
        )
    recorded, binding = rigs.of(take)
    explained = rigs.other is not None or bool(recorded.mismatches)
    check = Check(take, number, recorded.elements, Player(recorded, binding, rigs.other, what), tolerance, explained)
    with mujoco_warnings() as complaints:
        verdict = check.run(what, advance)
    verdict.hints += [f"MuJoCo warns: {complaint}" for complaint in dict.fromkeys(complaints)]
    return verdict


def _can_begin(take: Take) -> bool:
    """Whether the take has a first frame, and no damage that may have come before it."""
    return len(take.times) > 0 and intact_until(take) > 0


def _named(recording: Recording, number: int) -> str:
    return f"episode {number} of {recording.path}"
