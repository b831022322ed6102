"""A stage's prims as numbered nodes, and where each stands before any frame moves it."""

from collections.abc import Iterator, Sequence

import numpy as np
from pxr import Gf, Sdf, Usd, UsdGeom, UsdShade, Vt

from simtake.geometry import transforms
from simtake.usd.stages import units_of

REST = Usd.TimeCode.EarliestTime()
"""The time at which a scene is described, so that it is the same for every take."""

Changes = dict[Sdf.Path, set[str]]
"""The names of the attributes that vary, by prim."""

_LENS = ("focalLength", "horizontalAperture", "verticalAperture", "horizontalApertureOffset", "verticalApertureOffset")
LENS_ATTRIBUTES = frozenset((*_LENS, "clippingRange", "projection"))


class Tree:
    """The prims that have a place in the scene, parents first.

    Attributes:
        paths: The prim of each node.
        nodes: The node of each prim.
        bodies: The node of each recorded body.
        to_world: The matrix from the stage's world to metres with Z up.
    """

    def __init__(self, stage: Usd.Stage, bodies: Sequence[str]) -> None:
        self.stage = stage
        posed = [Sdf.Path(path) for path in bodies]
        reached = [prim.GetPath() for prim in placed_prims(stage.GetPseudoRoot())][1:]
        self.paths = list(dict.fromkeys([*reached, *(above for path in posed for above in path.GetPrefixes())]))
        self.nodes = {path: node for node, path in enumerate(self.paths)}
        self.bodies = np.array([self.nodes[path] for path in posed], np.int32)
        self._units = units_of(stage)
        self.to_world = np.eye(4)
        self.to_world[:3, :3] = self._units.positions_from_stage(np.eye(3))

    def prim(self, node: int) -> Usd.Prim:
        return self.stage.GetPrimAtPath(self.paths[node])

    def described(self) -> dict[str, object]:
        """The nodes at rest. `locals` are relative to the parent, or to the stage's world for a node that `resets`."""
        cache = UsdGeom.XformCache(REST)
        prims = [self.prim(node) for node in range(len(self.paths))]
        transforms = [cache.GetLocalTransformation(prim) for prim in prims]
        return {
            "names": [prim.GetMetadata("displayName") or prim.GetName() for prim in prims],
            "types": [str(prim.GetTypeName()) for prim in prims],
            "parents": np.array([self.nodes.get(path.GetParentPath(), -1) for path in self.paths], np.int32),
            "locals": as_matrices([matrix for matrix, _ in transforms]),
            "resets": np.array([resets for _, resets in transforms], bool),
            "visible": np.array([is_shown(prim, REST) for prim in prims], bool),
            "toWorld": self.to_world,
            "bodies": self.bodies,
            "stretches": self.stretches(self.bodies.tolist(), cache),
            "cameras": [
                {"node": node, "lens": self.lens(node, REST)}
                for node, prim in enumerate(prims)
                if prim.IsA(UsdGeom.Camera)
            ],
        }

    def stretches(self, nodes: Sequence[int], cache: UsdGeom.XformCache) -> np.ndarray:
        """(K, 3, 3) scale and shear in the world, unit included, which come before a body's recorded pose."""
        worlds = as_matrices([cache.GetLocalToWorldTransform(self.prim(node)) for node in nodes])
        return transforms.decompose(worlds @ self.to_world)[2]

    def lens(self, node: int, code: Usd.TimeCode) -> np.ndarray:
        """Focal length, film size, film offset and clipping range in metres; then 1 if it is orthographic."""
        prim = self.prim(node)
        lengths = [(prim.GetAttribute(name).Get(code) or 0.0) / 10 for name in _LENS]  # USD has them in tenths.
        lengths += prim.GetAttribute("clippingRange").Get(code) or (1.0, 1e6)
        flat = prim.GetAttribute("projection").Get(code) == UsdGeom.Tokens.orthographic
        return np.append(np.array(lengths) * self._units.meters_per_unit, flat)


def placed_prims(root: Usd.Prim) -> Iterator[Usd.Prim]:
    """A prim and those below it, without materials, subsets, or the prototypes of point instancers."""
    walk = iter(Usd.PrimRange(root, Usd.TraverseInstanceProxies(Usd.PrimIsActive & ~Usd.PrimIsAbstract)))
    for prim in walk:
        stray = root.IsPseudoRoot() and not prim.IsDefined()
        if stray or prim.IsA(UsdShade.NodeGraph) or prim.IsA(UsdShade.Shader) or prim.IsA(UsdGeom.Subset):
            walk.PruneChildren()
            continue
        yield prim
        if prim.IsA(UsdGeom.PointInstancer):
            walk.PruneChildren()


def stage_changes(stage: Usd.Stage) -> Changes:
    """What a stage animates by itself. No sample is read."""
    changes: Changes = {}
    clipped = None
    for prim in stage.Traverse(Usd.TraverseInstanceProxies(Usd.PrimIsActive & ~Usd.PrimIsAbstract)):
        path = prim.GetPath()
        if clipped is None or not path.HasPrefix(clipped):
            clipped = path if prim.HasAuthoredMetadata("clips") else None
        attributes = prim.GetAuthoredAttributes() if clipped is None else prim.GetAttributes()
        if names := {each.GetName() for each in attributes if each.ValueMightBeTimeVarying()}:
            changes[path] = names
    return changes


def is_shown(prim: Usd.Prim, code: Usd.TimeCode) -> bool:
    """Whether a prim leaves itself visible, whatever its ancestors say."""
    attribute = prim.GetAttribute("visibility")
    return not attribute or attribute.Get(code) != UsdGeom.Tokens.invisible


def as_matrices(matrices: Sequence[Gf.Matrix4d]) -> np.ndarray:
    """(K, 4, 4), with zero for what is not a number."""
    return np.nan_to_num(np.array(Vt.Matrix4dArray(matrices)).reshape(-1, 4, 4), posinf=0, neginf=0)
