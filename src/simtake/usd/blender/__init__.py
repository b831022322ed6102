"""Rewriting a baked file so that Blender's importer, with its default options, shows what OpenUSD shows."""

from pxr import Sdf, Usd

from simtake.core.errors import warn
from simtake.usd.blender.cameras import add_camera
from simtake.usd.blender.lights import adapt_lights
from simtake.usd.blender.materials import add_materials, drop_mdl
from simtake.usd.blender.motion import bake_transforms, hide_by_scale, type_groups, warn_of_ignored_animation
from simtake.usd.blender.scene import Scene, subject_of
from simtake.usd.blender.shapes import adapt_shapes
from simtake.usd.specs import prim_specs

__all__ = ["adapt_for_blender"]

_BLENDER_FPS = 24


def adapt_for_blender(layer: Sdf.Layer) -> None:
    """Edit a flattened layer that has a time code a frame, from 0. Prims keep their paths."""
    with Sdf.ChangeBlock():
        for spec in prim_specs(layer):
            # Blender makes a collection of each instance, which loses inherited materials and cannot be edited here.
            spec.ClearInfo("instanceable")
    scene = Scene(Usd.Stage.Open(layer))
    subject = subject_of(scene)
    adapt_shapes(scene)
    warn_of_ignored_animation(scene)
    add_materials(scene)
    adapt_lights(scene, subject)
    add_camera(scene, subject)
    type_groups(scene)
    bake_transforms(scene)
    hide_by_scale(scene)
    drop_mdl(layer)
    if (fps := layer.framesPerSecond) != _BLENDER_FPS and len(scene.frames) > 1:
        warn(
            f"Blender's importer leaves the scene's frame rate alone: set it to {fps:g} under Output > Format, or "
            f"export with fps={_BLENDER_FPS} (--fps {_BLENDER_FPS}), which a new scene has."
        )
