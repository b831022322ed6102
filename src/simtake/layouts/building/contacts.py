"""Solver and contact settings under which things come to rest quickly, and stay there."""

import math

import mujoco
import numpy as np

ENVIRONMENT_STEP = 1 / 15
TIMESTEP = 1 / 480

_FIRM = (0.98, 0.999, 0.001, 0.5, 2.0)
_CONTACT_TIME = 0.005
_ROLLING = 0.002
"""Metres. Without it a ball or a can on its side never stops."""
_SOFT = mujoco.MjSpec().default.geom
_UNCHOSEN_TIMES = (0.02, 0.01)
"""What MuJoCo and the USD reader give a contact that says nothing."""


def stepping(timestep: float | None, decimation: int | None) -> tuple[float, int]:
    """The physics step, and how many make a step of the environment.

    The environment's step is as long as a spec asks, where 1/120 s and 8 stand in for what it leaves out. A physics
    step that is too coarse for firm contacts is split evenly.
    """
    asked = timestep or ENVIRONMENT_STEP / 8
    splits = math.ceil(asked / TIMESTEP - 1e-6)
    return asked / splits, (decimation or 8) * splits


def set_options(option: mujoco.MjOption, timestep: float) -> None:
    """Elliptic cones with stiff friction keep a pile from creeping."""
    option.timestep = timestep
    option.integrator = mujoco.mjtIntegrator.mjINT_IMPLICITFAST
    option.cone, option.impratio = mujoco.mjtCone.mjCONE_ELLIPTIC, 50


def set_surface(geom: mujoco.MjsGeom, *, friction: float | None = None, is_loose: bool = False) -> None:
    """Firm up whatever the geom's file left at a default. A `friction` holds against any surface that has none."""
    if geom.solref[0] in _UNCHOSEN_TIMES and geom.solref[1] == 1:
        geom.solref = [_CONTACT_TIME, 1]
    if np.array_equal(geom.solimp, _SOFT.solimp):
        geom.solimp = _FIRM
    if friction is not None:
        geom.friction[0], geom.priority = friction, 2
        geom.condim = max(geom.condim, 3) if friction else 1
    # A geom with priority decides for both sides, so it must be ready for a ball.
    if geom.condim > 1 and (geom.priority or (is_loose and geom.type != mujoco.mjtGeom.mjGEOM_BOX)):
        geom.condim = 6
        if geom.friction[2] == _SOFT.friction[2]:
            geom.friction[2] = _ROLLING
    elif is_loose and geom.condim == 3:
        geom.condim = 4  # Or a box in a pile would go on spinning about the corner that it stands on.


def share_masks(groups: list[list[mujoco.MjsGeom]]) -> None:
    """Let the assets that filter no contacts collide with every class of geom that the others have."""
    bits = 1
    for geom in (geom for geoms in groups for geom in geoms):
        bits |= geom.contype | geom.conaffinity
    for geoms in groups:
        solid = [geom for geom in geoms if geom.contype or geom.conaffinity]
        if all(geom.contype == geom.conaffinity == 1 for geom in solid):
            for geom in solid:
                geom.contype = geom.conaffinity = bits
