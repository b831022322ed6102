"""Which geoms are there to be seen, and which only to collide."""

import mujoco
import numpy as np

from simtake.core import poses
from simtake.physics.to_usd import compiled

_SLACK = 0.2
"""How far a collision shape may stick out of the visual one, as a fraction of the visual's diagonal."""

_LEAST_SPAN = 0.5
"""How much of the visual's diagonal the collision shapes must span to count as standing in for it."""


def visible_geoms(model: mujoco.MjModel) -> np.ndarray:
    """What MuJoCo's viewer shows, less the colliding group-0 shapes that stand in for a body's visual ones.

    Robosuite's models and converted URDFs keep collision shapes in group 0 and visual shapes, which do not collide,
    in group 1 or 2, and leave it to the viewer to switch group 0 off.
    """
    visible = compiled.shown(model, "geom")
    collides = (model.geom_contype | model.geom_conaffinity) != 0
    opaque = compiled.colours(model, "geom")[:, 3] > 0.5
    visual = visible & opaque & ~collides & (model.geom_group > 0)
    suspect = visible & collides & (model.geom_group == 0) & (model.geom_type != int(mujoco.mjtGeom.mjGEOM_PLANE))
    is_mesh = model.geom_type == int(mujoco.mjtGeom.mjGEOM_MESH)
    lows, highs = _bounds(model)
    for body in np.intersect1d(model.geom_bodyid[visual], model.geom_bodyid[suspect]):
        own = model.body_geomadr[body] + np.arange(model.body_geomnum[body])
        suspects, visuals = own[suspect[own]], own[visual[own]]
        visible[suspects[_twinned(model, suspects, visuals)]] = False
        meshes = visuals[is_mesh[visuals]]
        if body and len(meshes):  # The world's geoms are separate objects, and no one of them speaks for another.
            visible[_covered(suspects, meshes, lows, highs)] = False
    return visible


def _bounds(model: mujoco.MjModel) -> tuple[np.ndarray, np.ndarray]:
    """The corners of each geom's bounding box in its body's frame."""
    centres = model.geom_pos + poses.rotate(model.geom_quat, model.geom_aabb[:, :3])
    halves = np.einsum("gi,gij->gj", model.geom_aabb[:, 3:], np.abs(poses.rotation_matrices(model.geom_quat)))
    return centres - halves, centres + halves


def _twinned(model: mujoco.MjModel, suspects: np.ndarray, visuals: np.ndarray) -> np.ndarray:
    """Which suspects have a visual of the very same shape in the very same place."""
    fields = (model.geom_type, model.geom_dataid, model.geom_size, model.geom_pos, model.geom_quat)
    ours, theirs = (np.column_stack([field[ids] for field in fields]) for ids in (suspects, visuals))
    return (np.abs(ours[:, None] - theirs) < 1e-9).all(axis=2).any(axis=1)


def _covered(suspects: np.ndarray, meshes: np.ndarray, lows: np.ndarray, highs: np.ndarray) -> np.ndarray:
    """The suspects that lie within the meshes' bounds, if together they take up much the same room."""
    low, high = lows[meshes].min(axis=0), highs[meshes].max(axis=0)
    diagonal = np.linalg.norm(high - low)
    overhang = np.maximum(low - lows[suspects], highs[suspects] - high).max(axis=1)
    inside = suspects[overhang <= _SLACK * diagonal]
    span = np.linalg.norm(highs[inside].max(axis=0) - lows[inside].min(axis=0)) if len(inside) else 0.0
    return inside if span >= _LEAST_SPAN * diagonal else inside[:0]
