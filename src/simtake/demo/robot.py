"""A robot file made ready for the demo: the arm alone, with a site where it holds the cube."""

from dataclasses import dataclass
from pathlib import Path

import mujoco
import numpy as np

from simtake.arms.anatomy import Anatomy, by_name, examine
from simtake.core.diagnostics import warn
from simtake.core.errors import listing
from simtake.geometry.transforms import wxyzs_of
from simtake.physics.compiler import compile_spec, delete, reporting
from simtake.physics.copies import name_everything
from simtake.physics.loader import initial_data, load_spec

GRASP_SITE = "demo_grasp"

_LARGEST_CUBE = 0.05
_HIDDEN_GROUP = 4
_ADVICE = "To record this robot as it is, use `simtake record`."


@dataclass(frozen=True)
class Robot:
    """An arm whose base is on the origin. `model` is `spec` compiled, and `cube_size` the edge that suits its hand."""

    source: Path
    spec: mujoco.MjSpec
    model: mujoco.MjModel
    anatomy: Anatomy[str]
    cube_size: float
    qpos: np.ndarray  # Of `model`: the pose that the file starts in.


def load_robot(path: Path) -> Robot:
    """Read an MJCF or URDF file. The demo brings its own floor, lights and cameras, so the file's are left out."""
    spec = load_spec(path)
    name_everything(spec)
    model = compile_spec(spec.copy(), path, quiet=True)
    with reporting(path):
        anatomy = by_name(examine(model, path, "the demo", advice=_ADVICE), model)

    world = spec.worldbody
    others = [*world.geoms, *(body for body in world.bodies if body.name != anatomy.base)]
    if others:
        warn(f"{path}: the demo uses only the arm, and leaves out {listing(each.name for each in others)}.")
    skies = [texture for texture in spec.textures if texture.type == mujoco.mjtTexture.mjTEXTURE_SKYBOX]
    with reporting(path, quiet=True):
        for element in (*spec.keys, *others, *world.lights, *world.cameras, *skies):
            delete(spec, element)
    spec.body(anatomy.base).pos = np.zeros(3)

    gripper = anatomy.gripper
    cube_size = min(_LARGEST_CUBE, 0.6 * gripper.opening)
    # With the cube's centre here, the fingertips stop short of the table.
    centre = gripper.tip - gripper.axes[:, 2] * 0.3 * cube_size
    spec.body(gripper.hand).add_site(name=GRASP_SITE, pos=centre, quat=wxyzs_of(gripper.axes.T), group=_HIDDEN_GROUP)
    arm, start = compile_spec(spec.copy(), path, quiet=True), initial_data(model)
    qpos = np.concatenate([start.joint(arm.joint(joint).name).qpos for joint in range(arm.njnt)])
    return Robot(path, spec, arm, anatomy, cube_size, qpos)
