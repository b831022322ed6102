"""Setting up the folder of a MuJoCo recording: its stage, its model, and a journal of steps."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import mujoco
import numpy as np

from simtake.capture.engine import Engine
from simtake.core.diagnostics import warn
from simtake.core.edit_series import Edits
from simtake.core.errors import SimtakeError
from simtake.core.files import PathLike
from simtake.physics.from_usd.edited_stage import keep_stage_model
from simtake.physics.from_usd.stage_binding import user_stage
from simtake.physics.loader import source_files
from simtake.physics.stored_model import save_compiled
from simtake.physics.stored_source import save_source
from simtake.physics.to_usd import ModelStage, write_model_stage
from simtake.store import folders
from simtake.store.model_scenes import steps_facts
from simtake.store.schema import Channels, SessionFacts
from simtake.store.tracks import standard_tracks
from simtake.usd.mesh_package import package_meshes


def open_simulation(
    engine: Engine,
    model: mujoco.MjModel,
    scratch: mujoco.MjData,
    *,
    files: list[Path],
    fps: float,
    bake: bool,
    metadata: Mapping[str, Any] | None,
    libraries: Sequence[str] = (),
    origins: np.ndarray | None = None,
    source_edits: Edits | None = None,
    common: mujoco.MjModel | None = None,
    envs: list[int] | None = None,
    channels: Channels | None = None,
) -> None:
    """Write the stage and the model, and open the journal for blocks.

    A model that `load_model` made from a USD stage is recorded onto that stage.

    Args:
        scratch: The pose to write the stage in. Kinematics are run on it.
        files: The model's source files, to keep a copy of.
        libraries: Whose versions to note, beside MuJoCo's.
        origins: (E, 3), for a recording of E environments.
        source_edits: How the model differs from what `files` compile to, if that is known already.
        common: For one of many recordings of a scene, the model that `model` is an edited copy of. That one is kept,
            and the meshes get a file of their own, so that all the recordings have the same assets.
        envs: The numbers of the environments, if they are not counted from 0.
        channels: For a journal of `qpos` and not of blocks, what its frames hold.
    """
    folder, assets = engine.folder, engine.folder / folders.ASSETS
    stage = folders.STAGE if origins is None else folders.ENVIRONMENT
    if own := user_stage(model):
        own.write(folder / stage, assets)
        keep_stage_model(model, folder / folders.STAGE_MODEL)
    scene = own or write_model_stage(model, scratch, folder / stage, assets)
    if common and isinstance(scene, ModelStage):
        package_meshes(folder / stage, scene.deformed(scratch))
    model, bodies = common or model, len(scene.body_ids)
    steps = steps_facts(scene)
    save_compiled(model, assets / "model.mjb")
    facts = SessionFacts().updated(timestep=model.opt.timestep, model=f"{folders.ASSETS}/model.mjb")
    facts = facts.updated(qpos=steps) if channels else facts.updated(steps=steps)
    if files:
        source = save_source(model, files, assets / "source", source_edits)
        facts = facts.updated(source=source.relative_to(folder).as_posix())
    entries, posed = standard_tracks(scene.paths[:bodies], scene.joints, velocities=True)
    engine.open(
        (entries, channels or posed),
        stage=stage,
        units=scene.units,
        fps=fps,
        bake=bake,
        metadata=metadata,
        facts=facts,
        libraries=["mujoco", *libraries],
        envs=None if origins is None else envs or list(range(len(origins))),
        origins=origins,
    )


def remembered_files(source: PathLike | None) -> list[Path]:
    """The files of a model's remembered source. If the source has gone since, that is only a warning."""
    try:
        return source_files(source) if source else []
    except SimtakeError as error:
        warn(f"Only the compiled model is kept, not its source. {error}")
        return []
