"""Lights, the sky, and a stand-in for the headlight."""

import math

import mujoco
import numpy as np
from pxr import Gf, Sdf

from simtake.core.poses import Poses
from simtake.physics.to_usd import cameras, compiled, specs, textures
from simtake.physics.to_usd.layout import WORLD, Layout, roaming
from simtake.physics.to_usd.materials import linear
from simtake.physics.to_usd.specs import Types

_SPOT, _DIRECTIONAL, _POINT, _IMAGE = range(4)
_DOWN = (0.0, 0.0, -1.0)
_Y_UP_TO_Z_UP = np.array([math.sqrt(0.5), math.sqrt(0.5), 0.0, 0.0])


def light_poses(data: mujoco.MjData, ids: np.ndarray) -> Poses:
    """World poses of lights, which in USD shine down -Z."""
    return data.light_xpos[ids], compiled.turns_onto(_DOWN, data.light_xdir[ids])


def write_lights(
    layer: Sdf.Layer, model: mujoco.MjModel, data: mujoco.MjData, layout: Layout, files: textures.TextureFiles
) -> None:
    """Write every light."""
    positions, wxyzs = model.light_pos.copy(), compiled.turns_onto(_DOWN, model.light_dir)
    free = np.flatnonzero(roaming(model, "light"))
    positions[free], wxyzs[free] = light_poses(data, free)
    for light, place in enumerate(layout.places["light"]):
        prim = specs.define(layer, place, "DistantLight")
        specs.pose(prim, positions[light], wxyzs[light])
        specs.attribute(prim, "inputs:normalize", Types.Bool, True)
        specs.attribute(prim, "inputs:intensity", Types.Float, 1.0)
