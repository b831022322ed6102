"""robosuite's states, rows of time, `qpos` and `qvel`, as the poses of a model's bodies."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element

import mujoco
import numpy as np

from simtake.core.errors import InputError, MissingFileError
from simtake.core.lazy import Array, lazy_poses
from simtake.core.poses import Poses
from simtake.formats.demonstrations import model_files
from simtake.formats.demonstrations.files import DemoFile, Options
from simtake.formats.demonstrations.models import Figure, load_figure, staged, unstaged
from simtake.formats.demonstrations.motion import Motion, columns
from simtake.formats.demonstrations.trees import body_poses, scalar_joints


@dataclass(frozen=True)
class _Scene:
    """A stage that demos share, since robosuite writes a slightly different model for each.

    Attributes:
        places: Its files, if they could be loaded.
        needs_whole: Whether a skeleton does not move as the whole model does, so that each demo's must be compiled.
    """

    figure: Figure
    root: Element
    warnings: list[str]
    lack: str | None = None
    missing: Sequence[str] = ()
    places: dict[str, Path] = field(default_factory=dict)
    needs_whole: bool = False


class FlatStates:
    """Makes the motion of each demo of a file."""

    def __init__(self, file: DemoFile, options: Options) -> None:
        self._file, self._options = file, options
        self._scenes: dict[object, _Scene] = {}

    @cached_property
    def _given(self) -> Figure:
        assert self._options.model
        if self._options.assets:
            raise InputError("assets (--assets) is for the demos' own model_file, which model (--model) replaces.")
        return load_figure(self._options.model, self._file.scratch)

    def motion(self, demo: str, states: Array, model_file: Any) -> Motion:
        if self._options.model:
            figure, name, scene = self._given, str(self._options.model), None
            model, warnings, spare = figure.model, figure.warnings, figure.model.na
        else:
            scene, model, warnings = self._own_model(model_file, f"{self._file.path}: {demo}/model_file")
            figure, name = scene.figure, "its model_file"
            spare = figure.model.na if figure.stage else len(scene.root.findall("actuator/*"))
        if not 0 <= states.shape[1] - (1 + model.nq + model.nv) <= spare:
            raise InputError(
                f"{self._file.path}: {demo}/states has {states.shape[1]} numbers a row, but {name} needs "
                f"{1 + model.nq + model.nv}: the time, {model.nq} joint positions and {model.nv} velocities."
            )

        def read(start: int, stop: int) -> Poses:
            qposes = states[start:stop][:, 1 : 1 + model.nq]
            if len(broken := np.flatnonzero(~np.isfinite(qposes).all(axis=1))):
                raise self._file.error(f"{demo}/states", f"is not finite (NaN or infinity) in row {start + broken[0]}")
            return body_poses(model, qposes, list(figure.paths))

        positions, wxyzs = lazy_poses(len(states), len(figure.paths), read)
        joints = columns(states, {key: 1 + model.jnt_qposadr[joint] for key, joint in scalar_joints(model).items()})
        paths, label = tuple(figure.paths.values()), name if figure.stage else None
        motion = Motion(paths, positions, wxyzs, figure.stage, joints, figure.joint_prims, warnings, label)
        if scene is None:
            return motion
        return replace(motion, lack=scene.lack, missing=scene.missing, files=scene.places, camera=figure.camera)

    def _own_model(self, text: object, place: str) -> tuple[_Scene, mujoco.MjModel, list[str]]:
        """A demo's scene, the model that places its bodies, and warnings."""
        root = model_files.parsed(text, place)
        if (key := model_files.structure(root)) not in self._scenes:
            self._scenes[key] = self._new_scene(root, place)
        scene = self._scenes[key]
        own = model_files.with_paths(root, scene.places) if scene.needs_whole else model_files.skeleton(root)
        warnings = list(scene.warnings)
        if scene.figure.stage and model_files.looks(root) != model_files.looks(scene.root):
            warnings.append(
                f"The demos of {self._file.path} differ in the sizes or colours of shapes, or in their cameras. Each "
                "has its own poses, but those of one scene are all drawn alike."
            )
        return scene, model_files.compiled(own, place, quiet=True), warnings

    def _new_scene(self, root: Element, place: str) -> _Scene:
        assets, path = self._options.assets, self._file.path
        bare = model_files.compiled(model_files.skeleton(root), place, quiet=True)
        found = model_files.find_files(root, assets, self._options.confinement)
        if found.refused:
            lack = f"{self._options.confinement.objection(found.refused)} Or give assets= (--assets) their folder."
            return _Scene(unstaged(bare), root, [], lack)
        if found.missing:
            where = f"not in {assets}" if assets else "not on this machine"
            advice = "Give assets= (--assets) the folder that holds them, such as robosuite/models/assets."
            count = f"{len(found.missing)} of the meshes and textures"
            lack = f"{count} that {path} names are {where}, such as {found.missing[0]}. {advice}"
            if assets:
                raise MissingFileError("\n  ".join([lack, *found.missing]))
            return _Scene(unstaged(bare), root, [], lack, found.missing)
        try:
            model = model_files.compiled(model_files.with_paths(root, found.places), place)
        except InputError as error:
            return _Scene(unstaged(bare), root, [], f"{error} Give a model that loads as model= (--model).")
        figure = staged(model, self._file.scratch)
        warnings = list(figure.warnings)
        if found.outside:
            folder = model_files.common_folder(found.outside)
            warnings.append(f"{len(found.outside)} meshes and textures are read from {folder}, where {path} says.")
        return _Scene(figure, root, warnings, places=found.places, needs_whole=not _move_alike(model, bare))


def _move_alike(a: mujoco.MjModel, b: mujoco.MjModel) -> bool:
    fields = ("body_pos", "body_quat", "jnt_type", "jnt_pos", "jnt_axis", "qpos0")
    pairs = [(getattr(a, name), getattr(b, name)) for name in fields]
    return all(x.shape == y.shape and np.allclose(x, y, rtol=0, atol=1e-12) for x, y in pairs)
