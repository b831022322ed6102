"""What placement needs to know of an asset, read from a compiled model."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace

import mujoco
import numpy as np

from simtake.layouts.building.relief import cavity_of, heights_of, is_flat
from simtake.layouts.building.shapes import bounds_of, kind_of, vertices
from simtake.layouts.environment import Asset

_OF_GEOMS = ("type", "size", "pos", "quat", "friction", "condim", "solref", "solimp")
_OF_JOINTS = ("type", "pos", "axis", "range", "stiffness")


def measured(asset: Asset, model: mujoco.MjModel, data: mujoco.MjData) -> Asset:
    """The asset with the bounds, hollow, top and digest of its `geoms`, in the frame of its `body`."""
    body = model.body(asset.body).id
    bounds = bounds_of(model, data, asset.geoms, body)
    asset = replace(asset, bounds=bounds, digest=digest_of(model, asset.geoms, body), flat_top=False)
    if asset.role == "embodiment" or not asset.geoms:
        return asset
    heights = heights_of(model, data, asset.geoms, body, bounds)
    cavity = cavity_of(heights, bounds) if len(asset.geoms) > 1 else None
    return replace(asset, flat_top=is_flat(heights, bounds), cavity=cavity)


def recentred(asset: Asset, origin: np.ndarray) -> Asset:
    """The asset with its boxes given about another origin."""
    return replace(asset, bounds=asset.bounds - origin, cavity=None if asset.cavity is None else asset.cavity - origin)


def is_articulated(model: mujoco.MjModel, root: int) -> bool:
    """Whether a body's tree has a joint besides a free one."""
    own = model.body_rootid[model.jnt_bodyid] == root
    return bool((own & (model.jnt_type != int(mujoco.mjtJoint.mjJNT_FREE))).any())


def digest_of(model: mujoco.MjModel, geoms: Sequence[int], root: int) -> str:
    """A hash of shapes, surfaces, masses and joints. Names, colours and the root's pose are no part of it."""
    bodies = np.flatnonzero(model.body_rootid == root)
    joints = np.flatnonzero(np.isin(model.jnt_bodyid, bodies))
    arrays = [getattr(model, f"geom_{name}")[list(geoms)] for name in _OF_GEOMS]
    arrays += [getattr(model, f"jnt_{name}")[joints] for name in _OF_JOINTS]
    arrays += [vertices(model, geom) for geom in geoms if kind_of(model, geom) == "mesh"]
    arrays += [
        model.body_mass[bodies],
        model.body_ipos[bodies],
        model.body_pos[bodies[1:]],
        model.body_quat[bodies[1:]],
    ]
    numbers = np.concatenate([np.ravel(array) for array in arrays]).round(6) + 0.0  # The sum makes -0.0 into 0.0.
    return hashlib.sha256(numbers.astype("<f8").tobytes()).hexdigest()[:16]
