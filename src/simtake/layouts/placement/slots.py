"""Every box that placement reasons about: assets, their hollows, and the separate shapes of obstacles."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import mujoco
import numpy as np

from simtake.core import poses
from simtake.core.pose import Pose
from simtake.layouts.building.shapes import vertices
from simtake.layouts.environment import Asset, Environment
from simtake.layouts.placement.boxes import Boxes

_ENDLESS = 1000.0
"""Metres that stand for the size of a plane."""


@dataclass(frozen=True, eq=False)
class Slot:
    """One box, which moves with the whole asset numbered `owner`."""

    key: str
    owner: int
    bounds: np.ndarray
    pose: Pose
    """In the owner's frame."""
    solid: bool = False
    """Whether others must keep clear of it."""
    geom: int | None = None


class Slots:
    """The boxes of a scene, by number. `split` names the assets that are solid shape by shape, not as one box."""

    def __init__(self, environment: Environment, split: set[str]) -> None:
        assets, data = environment.assets, environment.make_data()
        wholes = [asset for asset in assets.values() if asset.role != "reference"]
        self.all = [
            Slot(asset.key, owner, asset.bounds, Pose(), solid=asset.key not in split)
            for owner, asset in enumerate(wholes)
        ]
        self.of = {asset.key: owner for owner, asset in enumerate(wholes)}
        self.hollow_of: dict[str, int] = {}
        for key, asset in assets.items():
            if asset.role == "reference":
                whole, pose = whole_of(environment, key)
                self.of[key] = self._add(Slot(key, self.of[whole], asset.bounds, pose))
            if asset.cavity is not None:
                self.hollow_of[key] = self._add(replace(self.all[self.of[key]], bounds=asset.cavity, solid=False))
        for asset in wholes:
            if asset.key in split:
                self.all += _shapes(environment.model, data, asset, self.of[asset.key])

    def __getitem__(self, number: int) -> Slot:
        return self.all[number]

    def _add(self, slot: Slot) -> int:
        self.all.append(slot)
        return len(self.all) - 1

    @cached_property
    def owners(self) -> np.ndarray:
        return np.array([slot.owner for slot in self.all])

    @cached_property
    def _local(self) -> tuple[np.ndarray, ...]:
        columns = zip(*((slot.pose.position, slot.pose.wxyz, slot.bounds) for slot in self.all), strict=True)
        return tuple(np.stack(column, axis=-1)[..., None] for column in columns)

    def carried(self, owners: Boxes, numbers: np.ndarray) -> Boxes:
        """(K, N) boxes of the slots `numbers`, from (K, N) or (1, N) boxes in their owners' frames."""
        return owners.carrying(*(column[..., numbers, :] for column in self._local))


def whole_of(environment: Environment, key: str) -> tuple[str, Pose]:
    """The asset that a reference is a part of, and its pose there. Any other asset is its own whole."""
    asset = environment.assets[key]
    if asset.parent is None:
        return key, Pose()
    whole, pose = whole_of(environment, asset.parent)
    return whole, pose @ asset.pose


def _shapes(model: mujoco.MjModel, data: mujoco.MjData, asset: Asset, owner: int) -> Iterator[Slot]:
    body = data.body(asset.body)
    from_world = Pose(body.xpos, body.xquat).inverse()
    for geom in asset.geoms:
        pose = from_world @ Pose(data.geom_xpos[geom], poses.wxyzs_of(data.geom_xmat[geom].reshape(3, 3)))
        yield Slot(asset.key, owner, *_tightest(model, geom, pose), solid=True, geom=geom)


def _tightest(model: mujoco.MjModel, geom: int, pose: Pose) -> tuple[np.ndarray, Pose]:
    """A shape's box and its frame. A mesh's own axes follow its inertia, so the asset's often fit it better."""
    if model.geom_type[geom] == mujoco.mjtGeom.mjGEOM_PLANE:
        return np.array([[-_ENDLESS] * 3, [_ENDLESS, _ENDLESS, 0]]), pose
    centre, half = model.geom_aabb[geom].reshape(2, 3)
    if model.geom_type[geom] == mujoco.mjtGeom.mjGEOM_MESH:
        points = pose.apply(vertices(model, geom), poses.IDENTITY_WXYZ)[0]
        if np.ptp(points, axis=0).prod() < 1.2 * (2 * half).prod():
            return np.array([points.min(axis=0), points.max(axis=0)]), Pose()
    return np.array([centre - half, centre + half]), pose
