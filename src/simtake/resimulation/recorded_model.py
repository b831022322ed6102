"""The model that a recording was made with, and how what is here now differs from what was there then."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import mujoco
import numpy as np

from simtake.core.errors import InputError, SimtakeError
from simtake.core.series import Series
from simtake.core.take import Take
from simtake.physics.elements import Elements
from simtake.physics.from_usd.stage_origin import StageOrigin
from simtake.physics.kept_source import kept_files
from simtake.physics.model_edits import recorded_edits
from simtake.physics.state import INTEGRATION
from simtake.physics.stored_model import load_compiled
from simtake.physics.stored_source import load_source
from simtake.physics.to_usd.prim_paths import PrimPaths


def check_simulated(take: Take, what: str) -> None:
    """Refuse a take that MuJoCo did not make. `what` names it."""
    if "qpos" in take.simulation:
        raise InputError(
            f"There is no MuJoCo run in {what}: it was made from qpos alone, by record_qpos or from_qpos, so it has no "
            "velocities or inputs to run again. To compare its poses with another run's, use `simtake diff`."
        )
    if "state" not in take.simulation:
        raise InputError(
            f"The backend differs: {what} was not recorded from MuJoCo by simtake, so it holds no simulator "
            "state to run again. To compare its poses with another run's, use `simtake diff`."
        )


class RecordedModel:
    """A take's model as it was when recording began: the compiled one if that loads, else the next best.

    Args:
        stand_in: The user's own model, which serves if the recording has none that loads.

    Attributes:
        exact: Whether it is the compiled model.
        mismatches: Why a run with it may differ from the recorded one.
    """

    def __init__(self, take: Take, stand_in: mujoco.MjModel | None = None) -> None:
        self.mismatches = _version_mismatches(take.provenance)
        self.exact = False
        self._file: Path | None = take.provenance.get("model")
        self.model = self._load(take, stand_in)
        self.elements = Elements(self.model)
        if (timestep := take.provenance.get("timestep")) is None:
            self.mismatches.append("The recording does not state its timestep.")
        elif timestep != self.model.opt.timestep:
            self.mismatches.append(
                f"The recording states a timestep of {timestep} s, but its model has {self.model.opt.timestep} s."
            )

    def edits_of(self, take: Take) -> Series | None:
        """A take's edits of the model. Those of version 1 can be read only with the compiled model."""
        return recorded_edits(take.simulation, self._file if self.exact else None)

    def _load(self, take: Take, stand_in: mujoco.MjModel | None) -> mujoco.MjModel:
        reason = "The compiled model is missing from the recording."
        loss = ", without edits to the model" if "model_edits" in take.simulation else ""
        if self._file:
            try:
                model = load_compiled(self._file)
            except InputError:
                reason = f"{self._file} does not load in MuJoCo {mujoco.__version__}."
            else:
                if _fits(model, take, own=True):
                    self.exact = True
                    return model
                reason = f"{self._file} does not have the recorded bodies and joints."
        try:
            model = _from_source(take)
            self.mismatches.append(f"{reason} Its source, {take.provenance['source']}, is compiled instead{loss}.")
        except SimtakeError as error:
            if stand_in is None or not _fits(stand_in, take):
                raise InputError(
                    " ".join([*self.mismatches, reason, str(error)])
                    + " Use the MuJoCo version that recorded it, or give the model with the same parts (--model)."
                ) from None
            model = stand_in
            self.mismatches.append(
                f"{reason} {error} The given model has the recorded bodies and joints, so it stands in{loss}. "
                "Its actuators are taken to be in the recorded order."
            )
        return model


_latest: dict[tuple[Any, ...], RecordedModel] = {}


def recorded_model(take: Take) -> RecordedModel:
    """The same object for the takes of one model in turn, since a robot takes a while to load. Do not change it."""
    files = [take.provenance.get(name) for name in ("model", "source")]
    stamps = [(each.st_mtime_ns, each.st_ino) for each in (file.stat() for file in files if file and file.exists())]
    key = (repr(take.provenance), *stamps, take.paths, "model_edits" in take.simulation)
    if (found := _latest.get(key)) is None:
        found = RecordedModel(take)
        for old in list(_latest)[:-1]:  # Two are kept, for the sides of a comparison.
            _latest.pop(old, None)
        _latest[key] = found
    return found


def _version_mismatches(provenance: Mapping[str, Any]) -> list[str]:
    versions = provenance.get("versions")
    recorded = versions.get("mujoco") if isinstance(versions, Mapping) else None
    if recorded is None:
        return [f"The recording does not state its MuJoCo version. This is {mujoco.__version__}."]
    if recorded != mujoco.__version__:
        return [f"It was recorded with MuJoCo version {recorded}, and this is {mujoco.__version__}."]
    return []


def _from_source(take: Take) -> mujoco.MjModel:
    if not (source := take.provenance.get("source")):
        raise InputError("The recording has no source file to compile instead.")
    kept_files(Path(source))
    model = load_source(Path(source))
    envs = {path.split("/")[3] for path in take.paths if path.startswith("/World/envs/env_")}
    if envs and not _fits(model, take):
        model = load_source(Path(source), len(envs))
    if not _fits(model, take):
        raise InputError(f"Its source, {source}, does not have the recorded bodies and joints.")
    return model


def recorded_bodies(model: mujoco.MjModel, take: Take) -> np.ndarray:
    """The id of the body that each of the take's paths stands for. It is empty if the model has other bodies."""
    if notes := StageOrigin.of(model):  # Its bodies are the prims of a user's stage, in that stage's order.
        ids = notes.body_ids(model)
        return ids if len(ids) == len(take.paths) else ids[:0]
    known = {place.path: body for body, place in enumerate(PrimPaths(model).places["body"]) if body}
    return np.array([known[path] for path in take.paths] if known.keys() == set(take.paths) else [], int)


def _fits(model: mujoco.MjModel, take: Take, *, own: bool = False) -> bool:
    """Whether a model has the take's bodies and joints, and a state of its size.

    They must be in the take's order too, as that is all that says how the state is laid out, unless the model is the
    take's `own`: merging may have put the take's in another order.
    """
    if np.shape(take.simulation["state"].values[0]) != (mujoco.mj_stateSize(model, INTEGRATION),):
        return False
    if not len(ids := recorded_bodies(model, take)) or own:
        return len(ids) > 0
    if StageOrigin.of(model):
        return take.joints.keys() <= {model.joint(joint).name for joint in range(model.njnt)}
    joints = [prim.path for prim in take.joint_prims.values()]
    recorded = set(joints)
    in_order = joints == [place.path for place in PrimPaths(model).places["jnt"] if place.path in recorded]
    return in_order and bool((np.diff(ids) > 0).all())
