"""The folder of a Gymnasium recording. It is claimed at once, and set up when the model and the rate are known."""

import json
import math
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple

import mujoco
import numpy as np

from simtake.capture.engine import new_engine
from simtake.capture.model_watch import Depth, ModelCopy, ModelWatch
from simtake.capture.simulation_folder import open_simulation, remembered_files
from simtake.capture.watcher import first_block
from simtake.core.edit_series import Edits, merged
from simtake.core.errors import InputError, StateError
from simtake.core.files import PathLike
from simtake.gym.data_finder import STORED, Opening
from simtake.gym.wrappers import in_each, models_of, named_simulation
from simtake.physics.copies import footprint, grid
from simtake.physics.loader import source_of
from simtake.store.journal.blocks import Block
from simtake.store.schema import to_json


class _Description(NamedTuple):
    """What an innermost environment says of itself. A step lasts `seconds`, and `source` is the model's file."""

    name: str
    is_gymnasiums: bool
    model: mujoco.MjModel | None
    seconds: float | None
    source: str | None
    registration: dict[str, Any]


class EnvFolder:
    """Owns the engine and the stored model.

    Args:
        count: The number of environments, or None for a single one.
        actions: The space of one environment's actions.
        claim: The options of `new_engine`.

    Attributes:
        stored: The model, once the folder is set up.
    """

    def __init__(
        self,
        env: Any,
        out: PathLike | None,
        *,
        count: int | None,
        actions: Any,
        bake: bool,
        metadata: Mapping[str, Any] | None,
        **claim: bool,
    ) -> None:
        self._about: _Description = in_each(env, _describe)[0]
        if self._about.is_gymnasiums and not self._about.model:
            models_of(env, "RecordEpisodes")  # Gymnasium's own name their model, so this one is refused.
        self._count, self._actions, self._bake = count, actions, bake
        self._metadata = self._about.registration | dict(metadata or {})
        to_json(self._metadata, "metadata")
        self._offsets: dict[tuple[int, int], Edits | None] = {}  # By row and base: from the stored model to that.
        self._received: dict[int, tuple[int, mujoco.MjModel]] = {}
        self.stored: ModelCopy | None = None
        self._setting_up = ExitStack()
        self.engine = self._setting_up.enter_context(new_engine(out, **claim))
        if self._about.model and self._about.seconds:
            self._set_up(self._about.model, self._about.seconds)

    @property
    def name(self) -> str:
        """That of the environment's class."""
        return self._about.name

    def receive(self, row: int, opening: Opening) -> None:
        """Keep the model that came with an opening. It does not come again, even if that episode is lost."""
        if opening.model:
            self._received[row] = opening.base, opening.model

    def first_frame(self, row: int, opening: Opening, seconds: float) -> Block:
        """An episode's first frame, with all that differs from the stored model. Its first step took `seconds`."""
        if received := self._received.pop(row, None):
            base, model = received
            if not self.stored:
                self._set_up(model, self._about.seconds or seconds)
            self._offsets[row, base] = self._offset(model)
        offset = {} if opening.base == STORED else self._offsets.get((row, opening.base))
        if offset is None:
            raise InputError(
                f"The model of environment {row} has other parts than the recording's. Its values may differ "
                "between episodes and environments, but not its bodies, names or assets. Give each model a "
                "RecordEpisodes of its own, or record the program with `simtake run`, which keeps any number of models."
            )
        return first_block(opening.time, opening.state, merged([offset, opening.edits]) if offset else opening.edits)

    def abandon(self) -> None:
        """Give up a folder that was never set up. What was there before stays as it was."""
        with suppress(StateError), self._setting_up:
            raise StateError("No step was recorded.")

    def _offset(self, model: mujoco.MjModel) -> Edits | None:
        if not (self.stored and self.stored.fits(model)):
            return None
        return ModelWatch(model, self.stored).changes(Depth.ALL).new

    def _set_up(self, model: mujoco.MjModel, seconds: float) -> None:
        with self._setting_up:
            data, count = mujoco.MjData(model), self._count
            if model.nkey:
                mujoco.mj_resetDataKeyframe(model, data, 0)
            mujoco.mj_kinematics(model, data)  # Not mj_forward, which would call the program's callbacks.
            spacing = math.ceil(1.5 * np.ptp(footprint(model, data), axis=0)[:2].max()) or 1
            names = _action_names(model, self._actions)
            open_simulation(
                self.engine,
                model,
                data,
                files=remembered_files(self._about.source or source_of(model)),
                fps=round(1 / seconds, 9),
                bake=self._bake,
                metadata=({"action_names": names} if names else {}) | self._metadata,
                libraries=["gymnasium"],
                origins=None if count is None else grid(count, spacing),
            )
        self.stored = ModelCopy(model)


def _describe(env: Any, number: int) -> _Description | None:
    if number:
        return None
    model = (named_simulation(env) or [None])[0]
    seconds, source = getattr(env, "dt", None), getattr(env, "fullpath", None)
    is_gymnasiums = type(env).__module__.startswith("gymnasium.envs.")
    return _Description(type(env).__name__, is_gymnasiums, model, seconds, source, _registration(env))


def _action_names(model: mujoco.MjModel, space: Any) -> list[str] | None:
    """If there is an action for each actuator: its name, or else that of its joint."""
    count = len(model.actuator_trnid)
    if space.shape != (count,):
        return None
    drives_joint = model.actuator_trntype == int(mujoco.mjtTrn.mjTRN_JOINT)
    joints = [model.joint(model.actuator_trnid[each, 0]).name if drives_joint[each] else "" for each in range(count)]
    names = [model.actuator(each).name or joints[each] for each in range(count)]
    return [name if name and names.count(name) == 1 else f"actuator_{each}" for each, name in enumerate(names)]


def _registration(env: Any) -> dict[str, Any]:
    """`env_id`, and as `env_kwargs` the arguments that the environment was made with, if JSON can hold them."""
    if (spec := getattr(env, "spec", None)) is None:
        return {}
    arguments = {}
    for key, value in spec.kwargs.items():
        if key != "render_mode":
            with suppress(InputError):
                arguments[key] = json.loads(to_json(value))
    return {"env_id": spec.id} | ({"env_kwargs": arguments} if arguments else {})
