"""The points of meshes that skeletons and blend shapes deform."""

import numpy as np
from pxr import Sdf, Usd, UsdGeom, UsdSkel, Vt

SKELETAL_TYPES = ("Skeleton", "SkelAnimation")


class Skins:
    """The skinned prims under `roots`. It remembers where values come from, so make a new one after an edit."""

    def __init__(self, roots: list[Usd.Prim]) -> None:
        self._cache = UsdSkel.Cache()
        self._bound: dict[Sdf.Path, tuple[UsdSkel.SkeletonQuery, UsdSkel.SkinningQuery]] = {}
        for root in map(UsdSkel.Root, roots):
            self._cache.Populate(root, Usd.TraverseInstanceProxies())
            for binding in self._cache.ComputeSkelBindings(root, Usd.TraverseInstanceProxies()):
                if skeleton := self._cache.GetSkelQuery(binding.GetSkeleton()):
                    self._bound |= {each.GetPrim().GetPath(): (skeleton, each) for each in binding.GetSkinningTargets()}

    def __contains__(self, path: Sdf.Path) -> bool:
        return path in self._bound

    def deformed(self, prim: Usd.Prim, points: np.ndarray, code: Usd.TimeCode) -> np.ndarray:
        """A prim's points at a time, in its own frame."""
        skeleton, skin = self._bound[prim.GetPath()]
        if skin.HasBlendShapes() and skeleton.GetAnimQuery():
            points = _blended(skeleton.GetAnimQuery(), skin, points, code)
        moved = Vt.Vec3fArray.FromNumpy(np.array(points, np.float32))
        joints = skeleton.ComputeSkinningTransforms(code) if skin.HasJointInfluences() else None
        if not joints or not skin.ComputeSkinnedPoints(joints, moved, code):
            return points
        world = UsdGeom.XformCache(code).GetLocalToWorldTransform
        to_own = np.array(world(skeleton.GetPrim()) * world(prim).GetInverse())
        return np.asarray(moved) @ to_own[:3, :3] + to_own[3, :3]


def _blended(
    animation: UsdSkel.AnimQuery, skin: UsdSkel.SkinningQuery, points: np.ndarray, code: Usd.TimeCode
) -> np.ndarray:
    named = dict(zip(animation.GetBlendShapeOrder(), animation.ComputeBlendShapeWeights(code) or (), strict=False))
    weights = Vt.FloatArray([named.get(name, 0.0) for name in skin.GetBlendShapeOrder() or ()])
    shapes = UsdSkel.BlendShapeQuery(UsdSkel.BindingAPI(skin.GetPrim()))
    offsets, indices = shapes.ComputeSubShapePointOffsets(), shapes.ComputeBlendShapePointIndices()
    moved = Vt.Vec3fArray.FromNumpy(np.array(points, np.float32))
    shapes.ComputeDeformedPoints(*shapes.ComputeSubShapeWeights(weights), indices, offsets, moved)
    return np.asarray(moved)
