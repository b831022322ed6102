"""Setting up the folder that an environment's episodes go into."""

import math
from collections.abc import Mapping
from typing import Any

import mujoco
import numpy as np

from simtake.capture.engine import Engine
from simtake.capture.simulation import remembered_files, simulation_tracks, store_model
from simtake.core.take import DEFAULT_FPS
from simtake.formats import folder as layout
from simtake.formats.journal.records import STEPS_VERSION
from simtake.gym.reaching import in_each
from simtake.physics.footprint import footprint
from simtake.physics.grids import grid
from simtake.physics.loading import initial_data
from simtake.physics.to_usd import write_model_stage


def describe(
    engine: Engine, env: Any, model: mujoco.MjModel, count: int | None, usd: bool, metadata: Mapping[str, Any]
) -> None:
    """Write the stage and the model, and open the journal. `count` is None for a single environment."""
    seconds, source = in_each(env, _step_and_source)[0]
    data, stage = initial_data(model), layout.STAGE if count is None else layout.ENVIRONMENT
    scene = write_model_stage(model, data, engine.folder / stage, engine.folder / layout.ASSETS)
    facts = store_model(model, remembered_files(source), engine.folder)[1]
    steps = {"version": STEPS_VERSION, "joints": scene.joint_ids, "followers": scene.paths[len(scene.body_ids) :]}
    spacing = math.ceil(1.5 * np.ptp(footprint(model, data), axis=0)[:2].max()) or 1
    engine.open(
        simulation_tracks(scene),
        stage=stage,
        units=scene.units,
        fps=round(1 / seconds, 9) if seconds else DEFAULT_FPS,
        bake=usd,
        metadata=metadata,
        facts=facts | {"steps": steps},
        libraries=["mujoco", "gymnasium"],
        envs=None if count is None else list(range(count)),
        origins=None if count is None else grid(count, spacing),
    )


def _step_and_source(env: Any, number: int) -> tuple[float | None, str | None]:
    return getattr(env, "dt", None), getattr(env, "fullpath", None)
