"""A scene from above, as flat polygons."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import mujoco
import numpy as np
from scipy.spatial import ConvexHull, QhullError

from simtake.arms.surfaces import CORNERS
from simtake.layouts.environment import Asset, Environment
from simtake.physics.geoms import vertices

Polygon = tuple[tuple[int, int], ...]

_LAYERS = ("background", "embodiment", "container", "reference", "object")
_MOST_PARTS = 6
"""A body with more shapes is drawn as the hull of them all."""
_MOST_CORNERS = 32
_RING = np.array([(np.cos(angle), np.sin(angle), 0) for angle in np.linspace(0, 2 * np.pi, 20, endpoint=False)])
_BALL = np.concatenate([np.roll(_RING, shift, 1) for shift in range(3)])
_ENDS = np.array([[[0, 0, -1.0]], [[0, 0, 1.0]]])


class Footprint(NamedTuple):
    """One asset. `kind` is `background`, `embodiment`, `container`, `object`, `target` or `destination`."""

    key: str
    kind: str
    polygons: tuple[Polygon, ...]
    """Convex, with corners in whole millimetres of world X and Y."""


def footprints(
    environment: Environment, data: mujoco.MjData, moves: Sequence[tuple[str, str]]
) -> tuple[Footprint, ...]:
    """Every asset that has a shape, in the order to draw them. `moves` are the task's targets and destinations."""
    kinds = {destination: "destination" for _, destination in moves} | {target: "target" for target, _ in moves}
    drawn = []
    for key, asset in environment.assets.items():
        if asset.role != "reference" or key in kinds:
            parts = _parts(environment.model, data, asset)
            if polygons := tuple(filter(None, map(_hull, parts))):
                kind = "container" if asset.role == "object" and asset.cavity is not None else asset.role
                order = (_LAYERS.index(kind), max(part[:, 2].max() for part in parts))
                drawn.append((order, Footprint(key, kinds.get(key, kind), polygons)))
    return tuple(outline for _, outline in sorted(drawn, key=lambda each: each[0]))


def _parts(model: mujoco.MjModel, data: mujoco.MjData, asset: Asset) -> list[np.ndarray]:
    """Clouds of world points, the lowest first, each of which is drawn as its hull."""
    solid = [geom for geom in asset.geoms if model.geom_type[geom] != mujoco.mjtGeom.mjGEOM_PLANE]
    parts: list[np.ndarray] = []
    for _, geoms in itertools.groupby(solid, model.geom_bodyid.__getitem__):
        clouds = [_points(model, geom) @ data.geom_xmat[geom].reshape(3, 3).T + data.geom_xpos[geom] for geom in geoms]
        parts += clouds if len(clouds) <= _MOST_PARTS else [np.concatenate(clouds)]
    return sorted(parts, key=lambda part: part[:, 2].max())


def _points(model: mujoco.MjModel, geom: int) -> np.ndarray:
    """Points in a shape's own frame whose hull is close to the shape's."""
    kind, (centre, half) = mujoco.mjtGeom(model.geom_type[geom]), model.geom_aabb[geom].reshape(2, 3)
    if kind == mujoco.mjtGeom.mjGEOM_MESH:
        return vertices(model, geom)
    if kind in (mujoco.mjtGeom.mjGEOM_SPHERE, mujoco.mjtGeom.mjGEOM_ELLIPSOID):
        return _BALL * half
    if kind == mujoco.mjtGeom.mjGEOM_CYLINDER:
        return ((_RING + _ENDS) * half).reshape(-1, 3)
    if kind == mujoco.mjtGeom.mjGEOM_CAPSULE:
        return (_BALL * half[0] + _ENDS * model.geom_size[geom, 1]).reshape(-1, 3)
    return centre + CORNERS * half


def _hull(points: np.ndarray) -> Polygon:
    flat = np.round(points[:, :2] * 1000).astype(int)
    try:
        corners = flat[ConvexHull(flat).vertices]
    except QhullError:  # It is thinner than a millimetre.
        return ()
    return tuple((x, y) for x, y in corners[:: 1 + len(corners) // _MOST_CORNERS].tolist())
