"""The model that a demonstration moves, with the stage that shows it."""

from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path

import mujoco
import numpy as np

from simtake.core import poses
from simtake.core.diagnostics import collecting
from simtake.core.errors import InputError
from simtake.core.take import JointPrim, Take
from simtake.formats import folder as layout
from simtake.formats.demonstrations import model_files
from simtake.formats.demonstrations.files import ORIGIN
from simtake.formats.demonstrations.trees import Tree, body_poses, trees_of
from simtake.physics.from_usd.playing import user_stage
from simtake.physics.loading import load_model
from simtake.physics.stored import load_compiled
from simtake.physics.to_usd import write_model_stage
from simtake.physics.to_usd.layout import Layout


@dataclass(frozen=True, eq=False)
class Figure:
    """A model, and the prim of each body by id. Without a stage, the bodies show as axes."""

    model: mujoco.MjModel
    paths: dict[int, str]
    stage: Path | None = None
    joint_prims: dict[str, JointPrim] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    @cached_property
    def trees(self) -> list[Tree]:
        return trees_of(self.model, list(self.paths))

    @cached_property
    def camera(self) -> list[list[float]] | None:
        """The world's first camera and a point that it faces. From outside, a scene's walls hide everything."""
        if not len(fixed := np.flatnonzero(self.model.cam_bodyid == 0)):
            return None
        eye, ahead = self.model.cam_pos[fixed[0]], poses.rotate(self.model.cam_quat[fixed[0]], np.array([0, 0, -1.0]))
        middle = body_poses(self.model, self.model.qpos0[None], list(self.paths))[0][0].mean(axis=0)
        return [eye.tolist(), (eye + ahead * max(float((middle - eye) @ ahead), 0.1)).tolist()]

    def is_called(self, tree: Tree, key: str) -> bool:
        """Whether a scene key is the name of a tree's root, or of a prim above it, in any letter case."""
        return key.casefold() in (name.casefold() for name in (tree.name, *self.paths[tree.bodies[0]].split("/")))


def load_figure(path: Path, scratch: Path) -> Figure:
    """A USD file is its own stage. That of an MJCF or URDF file is written into `scratch`."""
    model = load_model(path)
    if own := user_stage(model):
        return Figure(model, dict(zip(own.body_ids.tolist(), own.paths, strict=True)), path, own.joints)
    return staged(model, scratch)


def staged(model: mujoco.MjModel, scratch: Path) -> Figure:
    folder = scratch / str(len(list(scratch.iterdir())))
    folder.mkdir()
    with collecting() as warnings:  # Every take that shows the figure has them.
        scene = write_model_stage(model, mujoco.MjData(model), folder / layout.STAGE, folder / layout.ASSETS)
    paths = dict(zip(scene.body_ids.tolist(), scene.paths, strict=False))
    return Figure(model, paths, folder / layout.STAGE, scene.joints, warnings)


def unstaged(model: mujoco.MjModel) -> Figure:
    return Figure(model, {body: place.path for body, place in enumerate(Layout(model).places["body"]) if body})


def model_of(take: Take) -> mujoco.MjModel | None:
    """That of a recording, the one that a demo was opened with, or the bodies and joints of a demo's own."""
    origin = take.provenance.get(ORIGIN, {})
    if given := origin.get("given_model"):
        return _given(Path(given), Path(given).stat().st_mtime_ns)
    if text := origin.get("model_file"):
        return model_files.compiled(model_files.skeleton(model_files.parsed(text, "model_file")), "model_file")
    if file := take.provenance.get("model"):
        return _loaded(Path(file), take.provenance.get("source"), Path(file).stat().st_mtime_ns)
    return None


@lru_cache(maxsize=1)
def _loaded(file: Path, source: Path | None, modified: int) -> mujoco.MjModel:
    """Another version of MuJoCo cannot load a compiled model, but it can the source."""
    try:
        return load_compiled(file)
    except InputError:
        if source is None:
            raise
        return load_model(source)


@lru_cache(maxsize=1)
def _given(file: Path, modified: int) -> mujoco.MjModel:
    return load_model(file)
