"""What MuJoCo draws and the stage does not."""

import mujoco
import numpy as np

from simtake.core.diagnostics import warn_all
from simtake.core.errors import listing
from simtake.physics.to_usd import compiled
from simtake.physics.to_usd.geoms import drawable


def warn_of_omissions(model: mujoco.MjModel, untextured: list[str]) -> None:
    """A warning for each kind of thing that is missing. `untextured` names flexes and skins that lost a texture."""
    spatial = model.wrap_type[model.tendon_adr] != int(mujoco.mjtWrap.mjWRAP_JOINT)
    kinds = {
        "Tendons are not drawn in the stage": compiled.described(
            model, "tendon", spatial & compiled.shown(model, "tendon")
        ),
        "Geoms that have no mesh to draw are left out of the stage": compiled.described(
            model, "geom", ~drawable(model, "geom") & compiled.shown(model, "geom")
        ),
        "USD cameras have no fisheye or distortion, so these are plain pinholes": compiled.described(
            model, "cam", _distorted(model)
        ),
        "Flexes with several materials are drawn in their first": compiled.described(model, "flex", _patchy(model)),
        "A flex or skin needs a 2D texture and texture coordinates, so these have a plain colour": untextured,
    }
    warn_all(f"{problem}: {listing(names)}." for problem, names in kinds.items() if names)


def _patchy(model: mujoco.MjModel) -> np.ndarray:
    if len(model.flex_matid) == model.nflex:
        return np.zeros(model.nflex, bool)
    return np.array([np.ptp(ids) > 0 for ids in np.split(model.flex_matid, model.flex_elemadr[1:])])


def _distorted(model: mujoco.MjModel) -> np.ndarray:
    if not hasattr(model, "cam_distortion"):
        return np.zeros(model.ncam, bool)
    return model.cam_distortion.any(axis=1) | (model.cam_projection == int(mujoco.mjtProjection.mjPROJ_FISHEYE))
