"""Each asset's footprint: the scene from above, as flat polygons."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import mujoco
import numpy as np
from scipy.spatial import ConvexHull, QhullError

from simtake.layouts.environment import Asset, Environment
from simtake.physics.geoms import world_points

Polygon = tuple[tuple[int, int], ...]

_LAYERS = ("background", "embodiment", "container", "reference", "object")
_MOST_PARTS = 6
"""A body with more shapes is drawn as the hull of them all."""
_MOST_CORNERS = 32
_SIDES = 20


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
    return tuple(footprint for _, footprint in sorted(drawn, key=lambda each: each[0]))


def _parts(model: mujoco.MjModel, data: mujoco.MjData, asset: Asset) -> list[np.ndarray]:
    """Clouds of world points, the lowest first, each of which is drawn as its hull."""
    solid = [geom for geom in asset.geoms if model.geom_type[geom] != mujoco.mjtGeom.mjGEOM_PLANE]
    parts: list[np.ndarray] = []
    for _, geoms in itertools.groupby(solid, model.geom_bodyid.__getitem__):
        clouds = [world_points(model, data, geom, lambda primitive: primitive.circle_points(_SIDES)) for geom in geoms]
        parts += clouds if len(clouds) <= _MOST_PARTS else [np.concatenate(clouds)]
    return sorted(parts, key=lambda part: part[:, 2].max())


def _hull(points: np.ndarray) -> Polygon:
    flat = np.round(points[:, :2] * 1000).astype(int)
    try:
        corners = flat[ConvexHull(flat).vertices]
    except QhullError:  # It is thinner than a millimetre.
        return ()
    return tuple((x, y) for x, y in corners[:: 1 + len(corners) // _MOST_CORNERS].tolist())
