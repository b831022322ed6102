"""A figure: the model that a log or a demonstration poses, with the stage that shows it."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

import mujoco
import numpy as np

from simtake.core.diagnostics import collecting
from simtake.core.file_access import Confinement
from simtake.core.take import JointPrim
from simtake.geometry import transforms
from simtake.physics.from_usd.stage_binding import user_stage
from simtake.physics.kinematics import body_poses
from simtake.physics.skeleton import load_drawable
from simtake.physics.to_usd.prim_paths import PrimPaths
from simtake.store.model_scenes import lasting_scene, write_scene

_SCALAR = (int(mujoco.mjtJoint.mjJNT_HINGE), int(mujoco.mjtJoint.mjJNT_SLIDE))


@dataclass(frozen=True, eq=False)
class SceneEntityTree:
    """A child of the world and all below it.

    Attributes:
        bodies: Ids, the root's first.
        joints: Name to id of each hinge and slide, breadth first: by depth, and then as the model lists them.
    """

    model: mujoco.MjModel
    name: str
    bodies: list[int]
    joints: dict[str, int]

    @property
    def mount(self) -> transforms.Poses:
        """Where the model has the root, before any joint of the root's own moves it."""
        return self.model.body_pos[self.bodies[0]], self.model.body_quat[self.bodies[0]]

    @property
    def is_root_jointed(self) -> bool:
        """Whether the first body hangs from the world by a hinge or slide, so that the root link is its mount."""
        return self.bodies[0] in self.model.jnt_bodyid[list(self.joints.values())]

    def link_poses(self, names: list[str], values: np.ndarray) -> transforms.Poses:
        """(T, B) poses of the bodies in the root's frame, for (T, J) values of the named joints."""
        qposes = np.tile(self.model.qpos0, (len(values), 1))
        qposes[:, self.model.jnt_qposadr[[self.joints[name] for name in names]]] = values
        positions, wxyzs = body_poses(self.model, qposes, self.bodies)
        back = transforms.conjugate(self.mount[1])
        return transforms.rotate(back, positions - self.mount[0]), transforms.multiply(back, wxyzs)


def scalar_joints(model: mujoco.MjModel) -> dict[str, int]:
    """The hinges and slides, named as a recording names them."""
    ids = np.flatnonzero(np.isin(model.jnt_type, _SCALAR)).tolist()
    return {model.joint(joint).name or f"joint_{joint}": joint for joint in ids}


def trees_of(model: mujoco.MjModel, bodies: list[int]) -> list[SceneEntityTree]:
    """The trees that these bodies make up."""
    depths = np.zeros(model.nbody, int)
    for body in range(1, model.nbody):
        depths[body] = depths[model.body_parentid[body]] + 1
    joints = sorted(scalar_joints(model).items(), key=lambda item: depths[model.jnt_bodyid[item[1]]])
    trees = []
    for root in sorted(set(model.body_rootid[bodies].tolist())):
        own = sorted(body for body in bodies if model.body_rootid[body] == root)
        named = {name: joint for name, joint in joints if model.jnt_bodyid[joint] in own}
        trees.append(SceneEntityTree(model, model.body(root).name or f"body_{root}", own, named))
    return trees


@dataclass(frozen=True, eq=False)
class Figure:
    """A model, and the prim of each body by id. Without a stage, the bodies show as axes."""

    model: mujoco.MjModel
    paths: dict[int, str]
    stage: Path | None = None
    joint_prims: dict[str, JointPrim] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    @cached_property
    def trees(self) -> list[SceneEntityTree]:
        return trees_of(self.model, list(self.paths))

    @cached_property
    def camera(self) -> list[list[float]] | None:
        """The world's first camera and a point that it faces. From outside, a scene's walls hide everything."""
        if not len(fixed := np.flatnonzero(self.model.cam_bodyid == 0)):
            return None
        eye, ahead = (
            self.model.cam_pos[fixed[0]],
            transforms.rotate(self.model.cam_quat[fixed[0]], np.array([0, 0, -1.0])),
        )
        middle = body_poses(self.model, self.model.qpos0[None], list(self.paths))[0][0].mean(axis=0)
        return [eye.tolist(), (eye + ahead * max(float((middle - eye) @ ahead), 0.1)).tolist()]

    def is_called(self, tree: SceneEntityTree, key: str) -> bool:
        """Whether a scene key is the name of a tree's root, or of a prim above it, in any letter case."""
        return key.casefold() in (name.casefold() for name in (tree.name, *self.paths[tree.bodies[0]].split("/")))


def load_figure(
    path: Path, scratch: Path | None = None, *, is_shown: bool = True, carrier: Confinement | None = None
) -> Figure:
    """A model file for posing. Bodies whose meshes are missing are drawn as a skeleton. A USD file is its own stage.

    Args:
        scratch: The folder for the stage. By default that lasts as long as the process.
        is_shown: False saves writing a stage.
        carrier: The boundary of the log that the model came out of, if it did.
    """
    with collecting() as warnings:
        model = load_drawable(path, carrier)
    if own := user_stage(model):
        return Figure(model, dict(zip(own.body_ids.tolist(), own.paths, strict=True)), path, own.joints, warnings)
    figure = with_stage(model, scratch) if is_shown else without_stage(model)
    return replace(figure, warnings=[*warnings, *figure.warnings])


def with_stage(model: mujoco.MjModel, scratch: Path | None) -> Figure:
    """`scratch` is as for `load_figure`. Tendons are hidden, since poses alone would leave them behind."""
    if scratch:
        (folder := scratch / str(len(list(scratch.iterdir())))).mkdir()
    scene = write_scene(model, folder, tendons=False) if scratch else lasting_scene(model, tendons=False)
    return Figure(model, dict(enumerate(scene.paths, 1)), scene.stage, scene.joints, scene.warnings)


def without_stage(model: mujoco.MjModel) -> Figure:
    return Figure(model, {body: place.path for body, place in enumerate(PrimPaths(model).places["body"]) if body})
