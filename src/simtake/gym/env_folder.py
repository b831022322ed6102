"""The folder of a Gymnasium recording. It is claimed at once, and set up when the model and the rate are known."""

import json
import math
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple

import mujoco

from simtake.capture.engine import Engine, new_engine
from simtake.capture.model_watch import Depth, ModelCopy, ModelWatch
from simtake.capture.simulation_folder import open_simulation, remembered_files
from simtake.capture.watcher import first_block
from simtake.core.edit_series import Edits, merged
from simtake.core.errors import InputError, StateError
from simtake.core.files import PathLike
from simtake.gym.data_finder import STORED, Opening
from simtake.gym.scene_engines import SceneEngines
from simtake.gym.wrappers import in_each, models_of, named_simulation
from simtake.physics.copies import display_grid
from simtake.physics.loader import source_of
from simtake.physics.state import resting_data
from simtake.store.journal.blocks import Block
from simtake.store.schema import to_json


class _Description(NamedTuple):
    """What an innermost environment says of itself. A step lasts `seconds`, and `source` is the model's file.

    Only the first of a vector gives its `model`. Each gives the `names` in that.
    """

    name: str
    is_gymnasiums: bool
    model: mujoco.MjModel | None
    names: bytes | None
    seconds: float | None
    source: str | None
    registration: dict[str, Any]


class EnvFolder:
    """Owns the engines and the stored models. Models with the same parts are one scene.

    Args:
        count: The number of environments, or None for a single one.
        actions: The space of one environment's actions.
        claim: The options of `new_engine`.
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
        self._abouts: list[_Description] = in_each(env, _describe)
        self._about = self._abouts[0]
        if self._about.is_gymnasiums and not self._about.model:
            models_of(env, "RecordEpisodes")  # Gymnasium's own name their model, so this one is refused.
        self._count, self._actions, self._bake = count, actions, bake
        self._metadata = dict(metadata or {})
        to_json(self._metadata, "metadata")
        self._offsets: dict[tuple[int, int], tuple[Engine, Edits]] = {}  # By row and base.
        self._received: dict[tuple[int, int], mujoco.MjModel] = {}
        self._models: dict[Engine, ModelCopy] = {}
        self._setting_up = ExitStack()
        self.engines = SceneEngines(self._setting_up.enter_context(new_engine(out, **claim)), fsync=claim["fsync"])
        if self._about.model and self._about.seconds:
            self._set_up(self._about.model, self._about, self._about.seconds)

    @property
    def stored(self) -> ModelCopy | None:
        """The first scene's model, once the folder is set up."""
        return self._models.get(self.engines.first)

    @property
    def name(self) -> str:
        """That of the environment's class."""
        return self._about.name

    def receive(self, row: int, opening: Opening) -> None:
        """Keep the model that came with an opening. It does not come again, even if that episode is lost."""
        if opening.model:
            self._received[row, opening.base] = opening.model

    def first_frame(self, row: int, opening: Opening, seconds: float) -> tuple[Engine, Block]:
        """An episode's scene, and its first frame with all that differs from that. Its first step took `seconds`."""
        if model := self._received.get(key := (row, opening.base)):
            self._offsets[key] = self._offset(row, model, seconds)
            del self._received[key]
        engine, offset = (self.engines.first, {}) if opening.base == STORED else self._offsets[key]
        self.engines.unused.discard(engine)
        edits = merged([offset, opening.edits]) if offset else opening.edits
        return engine, first_block(opening.time, opening.state, edits)

    def abandon(self) -> None:
        """Give up a folder that was never set up. What was there before stays as it was."""
        with suppress(StateError), self._setting_up:
            raise StateError("No step was recorded.")

    def _offset(self, row: int, model: mujoco.MjModel, seconds: float) -> tuple[Engine, Edits]:
        """The scene that has the model's parts, which is added if there is none, and the edits from that."""
        for engine, stored in self._models.items():
            if stored.fits(model):
                return engine, ModelWatch(model, stored).changes(Depth.ALL).new
        about = self._abouts[row]
        if about.names not in (None, model.names):  # What it said at first was of another model.
            about = about._replace(source=None)
        if about.seconds and (about.names in (None, model.names) or math.isclose(about.seconds, seconds, rel_tol=1e-6)):
            seconds = about.seconds
        return self._set_up(model, about, seconds), {}

    def _set_up(self, model: mujoco.MjModel, about: _Description, seconds: float) -> Engine:
        with self.engines.adding() if self._models else self._setting_up as opened:
            engine = opened if isinstance(opened, Engine) else self.engines.first
            data, count = resting_data(model), self._count
            names = _action_names(model, self._actions)
            open_simulation(
                engine,
                model,
                data,
                files=remembered_files(about.source or source_of(model)),
                fps=round(1 / seconds, 9),
                bake=self._bake,
                metadata=({"action_names": names} if names else {}) | about.registration | self._metadata,
                libraries=["gymnasium"],
                origins=None if count is None else display_grid(model, data, count),
            )
        self._models[engine] = ModelCopy(model)
        if not engine.earlier_episodes:
            self.engines.unused.add(engine)
        return engine


def _describe(env: Any, number: int) -> _Description:
    model = (named_simulation(env) or [None])[0]
    seconds, source = getattr(env, "dt", None), getattr(env, "fullpath", None)
    is_gymnasiums, names = type(env).__module__.startswith("gymnasium.envs."), model.names if model else None
    return _Description(
        type(env).__name__, is_gymnasiums, None if number else model, names, seconds, source, _registration(env)
    )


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
