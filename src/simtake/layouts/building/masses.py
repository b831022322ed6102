"""Masses and inertias, written out so that later changes to the shapes leave them alone."""

import mujoco
import numpy as np

from simtake.core.poses import rotation_matrices, wxyzs_of

_DENSITY = 1000


def set_inertia(
    body: mujoco.MjsBody, model: mujoco.MjModel, *, factor: float = 1.0, stretch: np.ndarray | None = None
) -> None:
    """Give a body its compiled inertia, `factor` times as dense, and under a (3, 3) `stretch` in its own frame."""
    compiled = model.body(body.name)
    centre, wxyz, moments = compiled.ipos, compiled.iquat, compiled.inertia
    if stretch is not None:
        axes = stretch @ rotation_matrices(wxyz).T
        spreads, turn = np.linalg.eigh(axes @ np.diag((moments.sum() / 2 - moments).clip(0)) @ axes.T)
        centre, moments = stretch @ centre, spreads.sum() - spreads
        wxyz, factor = wxyzs_of((turn * np.linalg.det(turn)).T), factor * np.linalg.det(stretch)
    body.explicitinertial, body.ialt.type = True, mujoco.mjtOrientation.mjORIENTATION_QUAT
    body.fullinertia[0] = np.nan
    body.mass, body.ipos, body.iquat, body.inertia = compiled.mass[0] * factor, centre, wxyz, moments * factor


def set_total(root: mujoco.MjsBody, model: mujoco.MjModel, mass: float | None, bounds: np.ndarray) -> None:
    """Make a tree weigh `mass`, spread as before. One that weighs nothing is taken for a solid block."""
    total = model.body(root.name).subtreemass[0]
    if total < 1e-9:
        size = np.maximum(bounds[1] - bounds[0], 1e-3)
        root.explicitinertial, root.mass, root.ipos = True, mass or _DENSITY * size.prod(), bounds.mean(axis=0)
        root.inertia = root.mass * (size @ size - size**2) / 12
    elif mass is not None:
        for body in (root, *root.find_all(mujoco.mjtObj.mjOBJ_BODY)):
            set_inertia(body, model, factor=mass / total)
