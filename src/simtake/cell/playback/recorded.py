"""One take of a recording, asked about prim by prim: where is it, does it show, and what is its joint's value."""

import math
from collections import defaultdict
from functools import cached_property
from typing import Literal

import numpy as np
from pxr import Sdf, Usd, UsdGeom

from simtake.cell.baking.paths import lineage
from simtake.cell.rigid import compose, relative
from simtake.core import poses
from simtake.core.poses import Poses
from simtake.core.series import Series
from simtake.core.take import JointPrim, Take
from simtake.usd.scenery import Scenery
from simtake.usd.stages import rate_of
from simtake.usd.writing.binding import Binding, scratch_stage

_PRIMS = Usd.TraverseInstanceProxies(Usd.PrimIsActive & ~Usd.PrimIsAbstract)
_KINDS = ("angular", "linear")


class Recorded:
    """A take holds only what moves, so the rest is read from its stage, as that is when the take starts.

    Attributes:
        moving: For each prim that the take has poses for, its column there.
    """

    def __init__(self, take: Take) -> None:
        self.take = take
        self.stage = scratch_stage(take.stage)
        self._scenery = Scenery(self.stage, take)
        self._binding = Binding(self.stage, take.paths)
        self.moving = {path: column for column, path in enumerate(self._binding.prim_paths)}
        self._code = take.start_time * rate_of(self.stage)
        self._joints = {self._binding.find(prim.path) or prim.path: name for name, prim in take.joint_prims.items()}

    def has(self, path: str) -> bool:
        is_path = path.startswith("/") and Sdf.Path.IsValidPathString(path) and Sdf.Path(path).IsPrimPath()
        return bool(is_path and (prim := self.stage.GetPrimAtPath(path)) and prim.IsActive())

    def named(self, name: str) -> list[str]:
        """The prims with a name, or a display name."""
        return self._by_name.get(name, [])

    def children(self, path: str) -> list[str]:
        prim = self.stage.GetPrimAtPath(path)
        return [str(child.GetPath()) for child in prim.GetFilteredChildren(_PRIMS)] if prim else []

    def poses(self, path: str) -> Poses:
        """A prim's world poses: (T, 3) and (T, 4), or (1, 3) and (1, 4) if nothing that carries it is recorded."""
        carrier = next((each for each in lineage(path) if each in self.moving), None)
        if carrier is None:
            return self._at_rest(path)
        positions, wxyzs = (part[:, self.moving[carrier]] for part in self._all_poses)
        if carrier == path:
            return positions, wxyzs
        return compose((positions, wxyzs), relative(self._at_rest(carrier), self._at_rest(path)))

    def joint(self, path: str, kind: Literal["angular", "linear"]) -> np.ndarray | None:
        """A joint prim's position in radians or metres: (T,), or (1,) if it is constant. None if it has none."""
        if path in self._joints:
            values = np.asarray(self.take.joints[self._joints[path]], np.float64)
            return values if np.isfinite(values).all() else None
        value = self._scenery.joint(JointPrim(path, kind))
        return None if value is None or not math.isfinite(value) else np.array([value])

    def is_joint(self, path: str) -> bool:
        """Whether a prim has a joint's position."""
        prim = self.stage.GetPrimAtPath(path)
        return path in self._joints or any(prim.HasAttribute(f"state:{kind}:physics:position") for kind in _KINDS)

    def can_move(self, path: str) -> bool:
        return self.stage.GetPrimAtPath(path).IsA(UsdGeom.Xformable)

    def visibility(self, path: str) -> Series:
        """Whether a prim shows, which it does not while an ancestor is invisible."""
        tracks = [self._own_visibility(each) for each in lineage(path)]
        times = np.unique(np.concatenate([track.times for track in tracks]).clip(0, self.take.duration))
        shown = np.all([[track.at(time) for time in times] for track in tracks], axis=0)
        changes = np.append(True, shown[1:] != shown[:-1])
        return Series(times[changes], shown[changes], "held")

    def _own_visibility(self, path: str) -> Series:
        attribute = self.stage.GetPrimAtPath(path).GetAttribute("visibility")
        at_rest = not attribute or attribute.Get(self._code) != UsdGeom.Tokens.invisible
        series = self._visibilities.get(path)
        if not series:
            return Series(np.zeros(1), np.array([at_rest]), "held")
        shown = [at_rest if value is None else value != UsdGeom.Tokens.invisible for value in series.values]
        return Series(np.append(min(series.times[0], 0.0), series.times), np.array([at_rest, *shown]), "held")

    def _at_rest(self, path: str) -> Poses:
        return self._scenery.world(path, np.zeros(1))

    @cached_property
    def _all_poses(self) -> Poses:
        return np.asarray(self.take.positions, np.float64), poses.normalized(np.asarray(self.take.wxyzs))

    @cached_property
    def _visibilities(self) -> dict[str | None, Series]:
        named = ((*name.rpartition("."), series) for name, series in self.take.properties.items())
        return {self._binding.find(path): series for path, _, name, series in named if name == "visibility"}

    @cached_property
    def _by_name(self) -> dict[str, list[str]]:
        paths = defaultdict(list)
        for prim in self.stage.Traverse(_PRIMS):
            for name in {prim.GetName(), prim.GetMetadata("displayName")} - {None}:
                paths[name].append(str(prim.GetPath()))
        return paths
