"""Poses and values that a take's stage supplies, for the prims and attributes that the take does not record."""

from collections.abc import Callable
from typing import Any

import numpy as np
from pxr import Sdf, Usd, UsdGeom

from simtake.core.take import JointPrim, Take
from simtake.geometry import transforms
from simtake.geometry.transforms import Poses
from simtake.usd.live_poses import joint_unit
from simtake.usd.stages import open_stage, rate_of, units_of
from simtake.usd.take_layers import lay_takes_over
from simtake.usd.values import matrices_to_numpy, to_numpy


class StaticScene:
    """Looks things up in `stage`, above which the take's own layers are stacked. Times are on the take's clock."""

    def __init__(self, stage: Usd.Stage, take: Take) -> None:
        lay_takes_over(stage, [take])
        self._stage, self._start, self._rate, self._units = stage, take.start_time, rate_of(stage), units_of(stage)

    @classmethod
    def of(cls, take: Take) -> "StaticScene":
        """The scene on a new copy of the take's stage, or on an empty stage if the take has none."""
        return cls(Usd.Stage.CreateInMemory() if take.stage is None else open_stage(take.stage), take)

    def has(self, path: str) -> bool:
        """Whether there is such a prim or attribute."""
        return bool(Sdf.Path.IsValidPathString(path)) and path[0] == "/" and bool(self._stage.GetObjectAtPath(path))

    def children(self, path: str) -> list[str]:
        """The names of a prim's children."""
        return list(self._stage.GetPrimAtPath(path).GetChildrenNames()) if self.has(path) else []

    def shapes(self) -> dict[str, Poses]:
        """By path, the (3,) position and (4,) orientation of every piece of geometry as the take starts.

        Geometry that is scaled to zero has no orientation, and gets NaN.
        """
        cache = UsdGeom.XformCache(self._start * self._rate)
        prims = [each for each in self._stage.Traverse(Usd.TraverseInstanceProxies()) if each.IsA(UsdGeom.Gprim)]
        matrices = matrices_to_numpy([cache.GetLocalToWorldTransform(prim) for prim in prims])
        positions, wxyzs, stretches = transforms.decompose(matrices)
        wxyzs[~(np.abs(np.linalg.det(stretches)) > 0)] = np.nan
        placed = zip(self._units.positions_from_stage(positions), self._units.wxyzs_from_stage(wxyzs), strict=True)
        return {str(prim.GetPath()): pose for prim, pose in zip(prims, placed, strict=True)}

    def world(self, path: str, times: np.ndarray) -> Poses:
        """A prim's (N, 3) positions and (N, 4) orientations at N times, in metres with Z up."""
        prim, codes = self._stage.GetPrimAtPath(path), (self._start + times) * self._rate
        matrices = [UsdGeom.XformCache(code).GetLocalToWorldTransform(prim) for code in codes.tolist()]
        positions, wxyzs, _ = transforms.decompose(np.array(matrices))
        return self._units.positions_from_stage(positions), self._units.wxyzs_from_stage(wxyzs)

    def pose(self, path: str, carrier: str | None) -> Callable[[np.ndarray], Poses]:
        """A function from times to a prim's poses, relative to the ancestor `carrier` if given.

        For a static prim, the function returns a single pose.
        """
        prim = self._stage.GetPrimAtPath(path)
        below = [each for each in prim.GetPath().GetPrefixes() if not (carrier and Sdf.Path(carrier).HasPrefix(each))]
        xformables = (UsdGeom.Xformable(self._stage.GetPrimAtPath(each)) for each in below)
        moves = any(each and each.TransformMightBeTimeVarying() for each in xformables)

        def at(times: np.ndarray) -> Poses:
            world = self.world(path, times)
            return world if carrier is None else transforms.relative(self.world(carrier, times), world)

        still = at(np.zeros(1))
        return at if moves else lambda times: still

    def key_times(self, path: str) -> np.ndarray | None:
        """The sample times of a prim's and its ancestors' ops. None unless all are sampled translates or orients."""
        prims = (self._stage.GetPrimAtPath(each) for each in Sdf.Path(path).GetPrefixes())
        ops = [op for prim in prims if UsdGeom.Xformable(prim) for op in UsdGeom.Xformable(prim).GetOrderedXformOps()]
        moving = [op for op in ops if op.MightBeTimeVarying()]
        plain = (UsdGeom.XformOp.TypeTranslate, UsdGeom.XformOp.TypeOrient)
        if not self.has(path) or any(op.GetOpType() not in plain or not op.GetNumTimeSamples() for op in moving):
            return None
        return np.array(Usd.Attribute.GetUnionedTimeSamples([op.GetAttr() for op in moving])) / self._rate - self._start

    def value(self, path: str, time: float) -> Any:
        """An attribute's raw value, or None."""
        if not self.has(path) or not (attribute := self._stage.GetAttributeAtPath(path)):
            return None
        return to_numpy(attribute.Get((self._start + time) * self._rate), attribute.GetTypeName())

    def joint(self, joint: JointPrim) -> float | None:
        """The radians or metres of a joint that does not move, if the stage states them."""
        value = self.value(f"{joint.path}.state:{joint.kind}:physics:position", 0)
        if not isinstance(value, np.floating | np.integer):
            return None
        if joint.kind == "angular":
            return float(np.radians(float(value)))
        return float(value) * joint_unit(self._stage.GetPrimAtPath(joint.path), self._start * self._rate)
