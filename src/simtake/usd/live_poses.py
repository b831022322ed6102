"""Reading and setting poses on a stage, in the stage's own units."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from pxr import Gf, Sdf, Usd, UsdGeom

from simtake.geometry import transforms
from simtake.geometry.transforms import Poses
from simtake.usd.specs import Types, enclosing_instances
from simtake.usd.stages import units_of
from simtake.usd.values import matrices_to_numpy
from simtake.usd.xform_ops import op_name, scale_and_shear, set_order, shaping_ops

_Op = tuple[str, Sdf.ValueTypeName | None, object]
"""An op's name, and its type and value unless it stays as the stage has it."""


def world_poses(prims: Sequence[Usd.Prim], time: Usd.TimeCode | float) -> Poses:
    """(N, 3) positions and (N, 4) `wxyz` orientations, with scale and shear removed."""
    cache = UsdGeom.XformCache(time)
    return transforms.decompose(matrices_to_numpy([cache.GetLocalToWorldTransform(prim) for prim in prims]))[:2]


def local_pose(prim: Usd.Prim, time: Usd.TimeCode | float) -> Poses:
    """A prim's (3,) position and (4,) `wxyz` orientation in its parent's frame."""
    return transforms.decompose(np.array(UsdGeom.Xformable(prim).GetLocalTransformation(time)))[:2]


def joint_unit(joint: Usd.Prim, time: Usd.TimeCode | float) -> float:
    """Metres per unit of a prismatic joint's state: the stage's unit, times the scale of the joint's prim."""
    scale = np.cbrt(abs(UsdGeom.XformCache(time).GetLocalToWorldTransform(joint).GetDeterminant3()))
    return float(scale or 1.0) * units_of(joint.GetStage()).meters_per_unit


def make_editable(prim: Usd.Prim) -> Usd.Prim:
    """De-instance a prim's ancestors in the edit target, so that it takes opinions. Returns the recomposed prim."""
    stage, path = prim.GetStage(), prim.GetPath()
    for instance in reversed(enclosing_instances(prim)):
        stage.GetPrimAtPath(instance).SetInstanceable(False)
    return stage.GetPrimAtPath(path)


class PoseWriter:
    """Sets poses as default values in the stage's present edit target. Each prim keeps its scale.

    Attributes:
        tiers: The prims' indices, grouped by how many posed ancestors each prim has.
    """

    def __init__(self, stage: Usd.Stage, paths: Sequence[str]) -> None:
        for path in paths:
            make_editable(stage.GetPrimAtPath(path))
        self._prims = [stage.GetPrimAtPath(path) for path in paths]
        layer = stage.GetEditTarget().GetLayer()
        stacks = [_new_stack(UsdGeom.Xformable(prim)) for prim in self._prims]
        with Sdf.ChangeBlock():
            self._specs = [_author_stack(layer, prim, stack) for prim, stack in zip(self._prims, stacks, strict=True)]
        posed, tiers = set(map(Sdf.Path, paths)), defaultdict(list)
        for number, prim in enumerate(self._prims):
            tiers[len(posed.intersection(prim.GetPath().GetPrefixes()))].append(number)
        self.tiers = [tiers[depth] for depth in sorted(tiers)]

    def set_local(self, positions: np.ndarray, wxyzs: np.ndarray) -> None:
        """Set each prim's pose in its parent's frame."""
        self._set(range(len(self._prims)), positions, transforms.normalized(wxyzs))

    def set_world(self, positions: np.ndarray, wxyzs: np.ndarray, time: Usd.TimeCode | float) -> None:
        """Set world poses, parents first, so that children are right at once. `time` is for animated parents."""
        wanted = transforms.matrices(np.asarray(positions, np.float64), transforms.normalized(wxyzs))
        for tier in self.tiers:
            cache = UsdGeom.XformCache(time)
            parents = matrices_to_numpy([cache.GetParentToWorldTransform(self._prims[number]) for number in tier])
            try:
                inverses = np.linalg.inv(parents)
            except np.linalg.LinAlgError:  # A parent that is scaled to nothing.
                inverses = np.linalg.pinv(parents)
            self._set(tier, *transforms.decompose(wanted[tier] @ inverses)[:2])

    def _set(self, numbers: Sequence[int], positions: np.ndarray, wxyzs: np.ndarray) -> None:
        with Sdf.ChangeBlock():
            for number, position, wxyz in zip(numbers, positions.tolist(), wxyzs.tolist(), strict=True):
                translate, orient = self._specs[number]
                translate.default, orient.default = Gf.Vec3d(*position), Gf.Quatd(*wxyz)


def _new_stack(xformable: UsdGeom.Xformable) -> list[_Op]:
    """Translate and orient in double precision, and then whatever gives the prim its shape."""
    prim, ops = xformable.GetPrim(), xformable.GetOrderedXformOps()

    def op(kind: str, type_name: Sdf.ValueTypeName, value: object) -> _Op:
        return op_name(prim, kind, type_name), type_name, value

    position, wxyz, stretch = transforms.decompose(
        np.array(xformable.GetLocalTransformation(Usd.TimeCode.EarliestTime()))
    )
    stack = [op("translate", Types.Double3, Gf.Vec3d(*position)), op("orient", Types.Quatd, Gf.Quatd(*wxyz))]
    shaping = [each.GetOpName() for each in shaping_ops(ops)]
    if shaping == ["xformOp:scale"]:  # It may be animated, or be replayed by a track of its own.
        return [*stack, ("xformOp:scale", None, None)]
    scale, shear = scale_and_shear(stretch)
    if not np.allclose(scale, 1, atol=1e-9, rtol=0):
        stack.append(op("scale", Types.Double3, Gf.Vec3d(*scale)))
    if not np.allclose(shear, np.eye(4), atol=1e-9, rtol=0):
        stack.append(op("transform:shear", Types.Matrix4d, Gf.Matrix4d(shear)))
    return stack


def _author_stack(layer: Sdf.Layer, prim: Usd.Prim, stack: list[_Op]) -> list[Sdf.AttributeSpec]:
    owner, specs = Sdf.CreatePrimInLayer(layer, prim.GetPath()), []
    for name, type_name, value in stack:
        if type_name:
            specs.append(owner.attributes.get(name) or Sdf.AttributeSpec(owner, name, type_name))
            specs[-1].default = value
    set_order(owner, [name for name, _, _ in stack])
    return specs[:2]
