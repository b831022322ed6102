"""Stages for models that are shown without a recording's folder to keep them in."""

from pathlib import Path
from typing import NamedTuple

import mujoco

from simtake.core.diagnostics import collecting
from simtake.core.scratch import scratch_folder
from simtake.core.take import JointPrim
from simtake.physics.from_usd.stage_binding import UserStage, user_stage
from simtake.physics.stored_model import model_checksum
from simtake.physics.to_usd import ModelStage, write_model_stage
from simtake.store import folders
from simtake.store.journal.records import STEPS_VERSION
from simtake.store.schema import StepsFacts


class ModelScene(NamedTuple):
    """A model's stage, the prims of its bodies and joints, and the warnings about what the stage leaves out."""

    stage: Path
    paths: tuple[str, ...]
    joints: dict[str, JointPrim]
    steps: StepsFacts
    warnings: list[str]


_LASTING: dict[tuple[int, int, bool], ModelScene] = {}


def write_scene(model: mujoco.MjModel, folder: Path, *, tendons: bool = True) -> ModelScene:
    """A model that was made from a USD stage is shown on a copy of that. `tendons` is as for `write_model_stage`."""
    stage, assets = folder / folders.STAGE, folder / folders.ASSETS
    with collecting() as warnings:
        if own := user_stage(model):
            own.write(stage, assets)
        scene = own or write_model_stage(model, mujoco.MjData(model), stage, assets, tendons=tendons)
    return ModelScene(stage, scene.paths[: len(scene.body_ids)], scene.joints, steps_facts(scene), warnings)


def lasting_scene(model: mujoco.MjModel, *, tendons: bool = True) -> ModelScene:
    """The stage lasts as long as the process, since copies of a take name it too. Equal models share one."""
    if (key := (model.nbuffer, model_checksum(model), tendons)) not in _LASTING:
        _LASTING[key] = write_scene(model, scratch_folder(), tendons=tendons)
    return _LASTING[key]


def steps_facts(scene: ModelStage | UserStage) -> StepsFacts:
    """What `StateKinematics` needs to know of a stage."""
    followers = list(scene.paths[len(scene.body_ids) :])
    steps = StepsFacts(version=STEPS_VERSION, joints=scene.joint_ids.tolist(), followers=followers)
    return steps.updated(bodies=scene.body_ids.tolist(), axes=scene.axes) if isinstance(scene, UserStage) else steps
