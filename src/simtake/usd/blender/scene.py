"""The stage being adapted, and the part of it that a picture should show."""

from collections.abc import Iterator
from functools import cached_property
from itertools import product

import numpy as np
from pxr import Sdf, Usd, UsdGeom, UsdSkel

from simtake.geometry.transforms import Units
from simtake.usd.names import unique_identifiers
from simtake.usd.stages import units_of

_MOST_MOMENTS = 48
_MOST_BOXES = 20_000
_UNIT_BOX = np.array(list(product((-0.5, 0.5), (-0.5, 0.5), (0.0, 1.0))))


class Scene:
    """A stage of one layer.

    Attributes:
        frames: Every whole time code of its range.
        prims: Its prims before any was added, parents first.
    """

    def __init__(self, stage: Usd.Stage) -> None:
        self.stage = stage
        self.units: Units = units_of(stage)
        self.frames = range(round(stage.GetEndTimeCode()) + 1)
        self.prims: list[Usd.Prim] = list(stage.Traverse())

    def visible(self, prim: Usd.Prim) -> np.ndarray:
        """For each frame, whether the prim's own `visibility` lets it show. A change counts from the nearest frame."""
        attribute = UsdGeom.Imageable(prim).GetVisibilityAttr()
        if not attribute or not attribute.ValueMightBeTimeVarying():
            return np.full(len(self.frames), not attribute or attribute.Get(0) != UsdGeom.Tokens.invisible)
        return np.array([attribute.Get(frame + 0.499) != UsdGeom.Tokens.invisible for frame in self.frames])

    @cached_property
    def drawn(self) -> list[Usd.Prim]:
        """The prims that a render shows on some frame."""
        return list(self._drawn_below(self.stage.GetPseudoRoot()))

    @cached_property
    def shapes(self) -> list[Usd.Prim]:
        return [prim for prim in self.drawn if prim.IsA(UsdGeom.Gprim)]

    def define(self, name: str, type_name: str) -> Usd.Prim:
        """A new prim with a free name, in a group that nothing moves."""
        (name,) = unique_identifiers([name], self._additions.GetAllChildrenNames())
        return self.stage.DefinePrim(self._additions.GetPath().AppendChild(name), type_name)

    @cached_property
    def _additions(self) -> Usd.Prim:
        parent = self.stage.GetDefaultPrim()
        if not parent or not _is_plain(parent):
            parent = self.stage.GetPseudoRoot()
        (name,) = unique_identifiers(["Blender"], parent.GetAllChildrenNames())
        return self.stage.DefinePrim(parent.GetPath().AppendChild(name), "Scope")

    def _drawn_below(self, root: Usd.Prim) -> Iterator[Usd.Prim]:
        walk = iter(Usd.PrimRange(root))
        for prim in walk:
            purpose = UsdGeom.Imageable(prim).GetPurposeAttr()
            if (purpose and purpose.Get() in ("guide", "proxy")) or not self.visible(prim).any():
                walk.PruneChildren()
            elif prim != root:
                yield prim


def subject_of(scene: Scene) -> np.ndarray:
    """(N, 3) corners, in metres with Z up, of the moving shapes all along their way; of all shapes if none moves."""
    moving: set[Sdf.Path] = set()
    for prim in scene.drawn:
        if prim.GetParent().GetPath() in moving or _changes(prim):
            moving.add(prim.GetPath())
    bounded = [*scene.shapes, *(prim for prim in scene.drawn if prim.IsA(UsdGeom.PointInstancer))]
    solid = [prim for prim in bounded if not prim.IsA(UsdGeom.Plane)]
    chosen = [prim for prim in bounded if prim.GetPath() in moving] or solid or bounded
    moments = np.clip(_MOST_BOXES // max(len(chosen), 1), 2, _MOST_MOMENTS) if moving else 1
    codes = np.unique(np.linspace(0, scene.frames[-1], moments).round()).tolist()
    caches = [UsdGeom.XformCache(code) for code in codes]
    boxes = [corners for prim in chosen for corners in _corners(prim, caches)]
    boxes += [corners for prim in scene.drawn if prim.IsA(UsdSkel.Root) for corners in _skinned_corners(prim, caches)]
    points = np.concatenate([np.empty((0, 3)), *boxes])
    points = points[(np.abs(points) < 1e30).all(axis=1)]  # An empty mesh's extent is endless.
    return scene.units.positions_from_stage(points) if len(points) and np.ptp(points, axis=0).any() else _UNIT_BOX


def _corners(prim: Usd.Prim, caches: list[UsdGeom.XformCache]) -> Iterator[np.ndarray]:
    """The (8, 3) world corners of a prim's box, at each cache's time at which it shows."""
    boundable, box = UsdGeom.Boundable(prim), None
    reshapes = any(
        each.ValueMightBeTimeVarying() for each in prim.GetAuthoredAttributes() if each.GetNamespace() != "xformOp"
    )
    for cache in caches:
        code = cache.GetTime()
        if boundable.ComputeVisibility(code) == "invisible":
            continue
        if box is None or reshapes:  # An authored extent is often stale.
            extent = UsdGeom.Boundable.ComputeExtentFromPlugins(boundable, code) or boundable.GetExtentAttr().Get(code)
            if not extent:
                continue
            box = _box(np.asarray(extent))
        yield (box @ np.asarray(cache.GetLocalToWorldTransform(prim)))[:, :3]


def _skinned_corners(root: Usd.Prim, caches: list[UsdGeom.XformCache]) -> Iterator[np.ndarray]:
    """The same for the meshes that the skeletons below a root deform."""
    rigs = UsdSkel.Cache()
    rigs.Populate(UsdSkel.Root(root), Usd.PrimDefaultPredicate)
    for binding in rigs.ComputeSkelBindings(UsdSkel.Root(root), Usd.PrimDefaultPredicate):
        skeleton = rigs.GetSkelQuery(binding.GetSkeleton())
        for skin, cache in product(binding.GetSkinningTargets(), caches):
            code, mesh = cache.GetTime(), UsdGeom.PointBased(skin.GetPrim())
            points, joints = mesh and mesh.GetPointsAttr().Get(code), skeleton.ComputeSkinningTransforms(code)
            if points and joints and skin.ComputeSkinnedPoints(joints, points, code):
                yield (_box(np.asarray(points)) @ np.asarray(cache.GetLocalToWorldTransform(skeleton.GetPrim())))[:, :3]


def _box(points: np.ndarray) -> np.ndarray:
    """The (8, 4) homogeneous corners of the box around some points."""
    return np.array([(*corner, 1.0) for corner in product(*zip(points.min(axis=0), points.max(axis=0), strict=True))])


def _changes(prim: Usd.Prim) -> bool:
    if prim.IsA(UsdGeom.Xformable) and UsdGeom.Xformable(prim).TransformMightBeTimeVarying():
        return True
    attributes = map(prim.GetAttribute, ("points", "positions", "visibility"))
    return prim.IsA(UsdSkel.Root) or any(each and each.ValueMightBeTimeVarying() for each in attributes)


def _is_plain(prim: Usd.Prim) -> bool:
    """Whether a root prim passes nothing down to its children."""
    passed = ("xformOpOrder", "visibility", "purpose")
    authored = any(prim.GetAttribute(name).HasAuthoredValue() for name in passed if prim.HasAttribute(name))
    return prim.GetPath().IsRootPrimPath() and prim.GetTypeName() in ("", "Xform", "Scope") and not authored
