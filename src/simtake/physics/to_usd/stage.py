"""Putting the stage together."""

from pathlib import Path

import mujoco
from pxr import Sdf, Tf

from simtake.core.errors import WriteError
from simtake.core.files import atomic
from simtake.physics.to_usd import specs
from simtake.physics.to_usd.cameras import write_cameras
from simtake.physics.to_usd.deformables import write_deformables
from simtake.physics.to_usd.geoms import write_geoms
from simtake.physics.to_usd.joints import write_joints
from simtake.physics.to_usd.layout import WORLD, Layout
from simtake.physics.to_usd.lights import write_lights
from simtake.physics.to_usd.materials import Materials
from simtake.physics.to_usd.motion import ModelStage, run_kinematics
from simtake.physics.to_usd.omissions import warn_of_omissions
from simtake.physics.to_usd.textures import TextureFiles

_RATE = 60.0


def write_model_stage(model: mujoco.MjModel, data: mujoco.MjData, path: Path, assets: Path) -> ModelStage:
    """Write a still stage of a model, in metres with Z up and physics off.

    Args:
        model: It is only read.
        data: The pose to write. Kinematics are run on it, so pass a copy of one that is being simulated.
        path: The stage's file, which is replaced if it exists.
        assets: The folder whose `textures/` gets the images, if there are any.

    Raises:
        WriteError: The stage or a texture could not be written.
    """
    run_kinematics(model, data, optics=True)
    layout, files = Layout(model), TextureFiles(model, path, assets)
    layer = Sdf.Layer.CreateAnonymous(".usdc")
    materials = Materials(layer, model, layout, files)
    with Sdf.ChangeBlock():
        _write_bodies(layer, data, layout)
        write_geoms(layer, model, data, layout, materials)
        deformables, untextured = write_deformables(layer, model, data, layout, materials)
        joint_ids, joints = write_joints(layer, model, layout)
        write_cameras(layer, model, data, layout)
        write_lights(layer, model, data, layout, files)
    _export(layer, path)
    warn_of_omissions(model, untextured)
    return ModelStage(model, layout, joint_ids, joints, deformables, data)


def _write_bodies(layer: Sdf.Layer, data: mujoco.MjData, layout: Layout) -> None:
    world = specs.define(layer, specs.Place(WORLD), "Xform")
    world.kind = "component"
    layer.defaultPrim = world.name
    layer.timeCodesPerSecond = layer.framesPerSecond = _RATE
    layer.pseudoRoot.SetInfo("metersPerUnit", 1.0)
    layer.pseudoRoot.SetInfo("upAxis", "Z")
    for place in layout.groups:
        specs.define(layer, place, "Xform")
    for place, position, wxyz in zip(layout.places["body"][1:], data.xpos[1:], data.xquat[1:], strict=True):
        specs.pose(specs.define(layer, place, "Xform"), position, wxyz)


def _export(layer: Sdf.Layer, path: Path) -> None:
    with atomic(path) as partial:
        try:
            if layer.Export(str(partial)):
                return
            reason = "OpenUSD gave no reason"
        except Tf.ErrorException as error:
            reason = error.args[0].commentary.strip().rstrip(".")
        raise WriteError(f"Cannot write {path}: {reason}. Check that the disk has free space.")
