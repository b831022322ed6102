"""`restore`: a recorded frame in the user's own model and data, to go on from."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass
from operator import index

import mujoco
import numpy as np

from simtake.capture.branches import branch_points
from simtake.core.diagnostics import warn, warn_all
from simtake.core.edit_series import Edits, merged
from simtake.core.errors import InputError, OutOfRangeError, StateError, listing
from simtake.core.take import Take
from simtake.core.take_ops import SAME_TIME
from simtake.physics.callbacks import without_callbacks
from simtake.physics.elements import Elements
from simtake.physics.model_edits import ModelEditor, differing, fields, same_structure
from simtake.physics.state import Snapshot, can_sleep, is_data_of
from simtake.resimulation import model_parameters
from simtake.resimulation.moments import has_start, moments
from simtake.resimulation.player import EpisodePlayer, write_state
from simtake.resimulation.recorded_model import RecordedModel, check_simulated
from simtake.resimulation.state_map import StateMap

_WHAT = "the take"


@dataclass(frozen=True)
class Restored:
    """What `restore` did. `model, data = restore(...)` unpacks the first two.

    Attributes:
        time: Of the frame, in seconds from the take's start.
        changed: The fields of the given model that had other values, such as `geom_friction`.
    """

    model: mujoco.MjModel
    data: mujoco.MjData
    frame: int
    time: float
    changed: tuple[str, ...]

    def __iter__(self) -> Iterator[mujoco.MjModel | mujoco.MjData]:
        return iter((self.model, self.data))


def restore(
    take: Take,
    frame: int | None = None,
    model: mujoco.MjModel | None = None,
    data: mujoco.MjData | None = None,
    *,
    time: float | None = None,
    keep_model: bool = False,
) -> Restored:
    """Put a frame's whole state into `data`, and read it back. Stepping on with the same inputs repeats the run.

    If the state or the model was edited at the frame's time, this is the state that the run went on from.

    Args:
        frame: Counted from 0, or back from the end if negative.
        model: By default the recording's own. One with the same parts in the same order is given all of the recorded
            model's values at that frame. Any other is bound by name, and given the values that the take edited.
        data: Of `model`; by default new.
        time: Instead of `frame`: the last frame at or before so many seconds from the take's start.
        keep_model: Leave `model` as it is, to see what the same state does under other parameters.

    Raises:
        InputError: MuJoCo did not make the take, or the arguments do not fit each other.
        UnknownNameError: `model` lacks some of the recorded names.
    """
    _check_arguments(take, model, data, keep_model)
    number = _frame_number(take, frame, time)
    recorded = RecordedModel(take, model)
    state, edits = _recorded_at(take, number, recorded)
    reference = recorded.model
    if edits:
        ModelEditor(reference := copy.copy(reference)).apply(edits)
    target = copy.copy(reference) if model is None else model
    twin = model is None or same_structure(reference, target)
    elements = Elements(target)
    state_map = StateMap(elements if twin else recorded.elements, elements, "the given model")
    warn_all((*recorded.mismatches, *state_map.notes))
    changed = []
    if model is not None and not keep_model:
        changed = _make_equal(reference, target) if twin else _carry_edits(take, recorded, reference, elements)
    data = mujoco.MjData(target) if data is None else data
    exact = twin and not (keep_model and differing(reference, target))
    if not (can_sleep(target) and exact and _run_up_to(take, number, recorded, state, target, data)):
        if can_sleep(target) and number:
            warn(f"Sleeping is enabled, and which bodies slept at frame {number} is not known. All start awake.")
        mujoco.mj_resetData(target, data)
        state_map.write(state, data)
        mujoco.mj_forward(target, data)
    write_state(
        state_map, state, data, f"frame {number}"
    )  # After `mj_forward`, which in some versions moves the warm start.
    branch_points[data] = {"frame": number, "time": state.time}
    return Restored(target, data, number, float(take.times[number]), tuple(changed))


def _check_arguments(take: Take, model: mujoco.MjModel, data: mujoco.MjData, keep_model: bool) -> None:
    if not isinstance(take, Take):
        raise InputError(f"restore needs a take, such as simtake.open(folder)[0], not {take!r}.")
    check_simulated(take, _WHAT)
    if model is None:
        if data is not None or keep_model:
            raise InputError("data and keep_model are about your own model, so pass that as well.")
    elif not isinstance(model, mujoco.MjModel) or not (data is None or isinstance(data, mujoco.MjData)):
        raise InputError(
            f"restore needs a mujoco.MjModel and its MjData, not {type(model).__name__} and {type(data).__name__}."
        )
    elif data is not None and not is_data_of(model, data):
        raise InputError("The data was made for another model: their sizes differ. Use mujoco.MjData(model).")


def _frame_number(take: Take, frame: int | None, time: float | None) -> int:
    frames = len(take.times)
    if time is not None and frame is None:
        if not -SAME_TIME <= time <= take.duration + SAME_TIME:
            raise OutOfRangeError(f"The take runs from 0 to {take.duration:g} s, so it has no frame at {time:g} s.")
        return int(np.searchsorted(take.times, time + SAME_TIME, "right")) - 1
    if frame is None or time is not None or not hasattr(frame, "__index__"):
        raise InputError(f"Give either a frame's number or time=, not frame={frame!r} and time={time!r}.")
    if not -frames <= frame < frames:
        raise OutOfRangeError(f"The take has no frame {frame}: it holds {frames}, counted from 0.")
    return index(frame) % frames


def _recorded_at(take: Take, frame: int, recorded: RecordedModel) -> tuple[Snapshot, Edits]:
    """A frame's state and model edits. Only the last frame at a time comes after the checkpoints at that time."""
    states = take.simulation["state"]
    if not has_start(take) or not np.array_equal(states.times[: frame + 1], take.times[: frame + 1]):
        raise InputError("The take has been cut or resampled. Restore from the recording that it was made from.")
    time, checkpoints = states.times[frame], take.simulation["checkpoint"]
    last = frame + 1 == len(states) or states.times[frame + 1] > time
    state, checkpoint = Snapshot(recorded.model), np.searchsorted(checkpoints.times, time, "right") - 1
    edited = last and checkpoints.times[checkpoint] == time
    state.state[:] = checkpoints.values[checkpoint] if edited else states.values[frame]
    if (edits := recorded.edits_of(take)) is None:
        return state, {}
    rows = range(np.searchsorted(edits.times, time, "right" if last else "left"))
    return state, merged(edits.values[row] for row in rows)


def _make_equal(reference: mujoco.MjModel, model: mujoco.MjModel) -> list[str]:
    changed = differing(reference, model)
    model_parameters.copy_fields(reference, model, changed)
    if left := differing(reference, model):
        raise StateError(f"Could not restore the model: {listing(left)} read back differently.")
    return changed


def _carry_edits(take: Take, recorded: RecordedModel, reference: mujoco.MjModel, model: Elements) -> list[str]:
    """Values that the take edits later are set too, so that going back to an earlier frame undoes those edits."""
    edits = model_parameters.ModelEdits(recorded.elements)
    if samples := recorded.edits_of(take):
        editor = ModelEditor(copy.copy(recorded.model))
        for sample in samples.values:
            editor.apply(sample)
            edits.add(editor.model, [field for field in sample if field in fields()])
    changed, unplaced, _ = edits.carry(reference, model)
    if unplaced:
        warn(f"These edits of the recorded model have no place in the given one: {listing(unplaced)}.")
    return changed


def _run_up_to(
    take: Take, frame: int, recorded: RecordedModel, state: Snapshot, model: mujoco.MjModel, data: mujoco.MjData
) -> bool:
    """No state says which bodies sleep, so simulate from the start. Returns whether that reached the frame's state."""
    player = EpisodePlayer(recorded, StateMap(recorded.elements, recorded.elements, ""), None, _WHAT)
    with without_callbacks():
        for moment in moments(take, recorded, _WHAT):
            arrived = moment.frames and moment.frames[-1][0] >= frame
            if not (arrived and player.state.raw == state.raw and player.data is not None):
                for edits in moment.edits:
                    player.edit(edits)
                player.resume(moment)
            if arrived:
                break
            if moment.stride:
                player.advance(moment.stride)
    player.state.inputs[:] = state.inputs  # They may have been set after the step.
    if player.state.state.tobytes() != state.state.tobytes():
        return False
    mujoco.mj_copyData(data, model, player.data)
    mujoco.mj_forward(model, data)
    return True
