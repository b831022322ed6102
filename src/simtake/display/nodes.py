"""A stage's prims as numbered nodes, and the nodes' transforms: at rest, and posed by a frame."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
from pxr import Gf, Sdf, Usd, UsdGeom, UsdShade

from simtake.core.diagnostics import warn_all
from simtake.core.take import Take
from simtake.display.format import LaneTracks, SceneData
from simtake.geometry import transforms
from simtake.usd.specs import traverse_with_clips
from simtake.usd.stages import composition_problems, units_of
from simtake.usd.take_layers import lay_takes_over
from simtake.usd.values import is_interpolated, matrices_to_numpy
from simtake.usd.writer.animation import JUMP
from simtake.usd.writer.prim_map import PrimMap

REST = Usd.TimeCode.EarliestTime()
"""The time code of the scene at rest. It does not depend on the take, so takes of one stage share a scene."""

AnimatedNames = dict[Sdf.Path, set[str]]
"""The names of the attributes that vary, by prim."""

_LENS = ("focalLength", "horizontalAperture", "verticalAperture", "horizontalApertureOffset", "verticalApertureOffset")
LENS_ATTRIBUTES = frozenset((*_LENS, "clippingRange", "projection"))


def map_takes(stage: Usd.Stage, takes: Sequence[Take]) -> PrimMap:
    """Stack the takes' layers on a scratch stage, give each body a prim, and warn of what the stage lacks."""
    warn_all(composition_problems(stage))
    lay_takes_over(stage, takes)
    prim_map = PrimMap(stage, takes[0].paths, mark_empty=True)
    prim_map.warn_of_missing()
    return prim_map


class NodeTree:
    """The prims that have a place in the scene, parents first. The arrays are as in `SceneData`.

    Attributes:
        paths: The prim of each node.
        nodes: The node of each prim.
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
        self._body_numbers = {node: body for body, node in enumerate(self.bodies.tolist())}
        self.parents = np.array([self.nodes.get(path.GetParentPath(), -1) for path in self.paths], np.int32)
        rest, prims = UsdGeom.XformCache(REST), self.prims()
        local = [rest.GetLocalTransformation(prim) for prim in prims]
        self.locals = as_matrices([matrix for matrix, _ in local])
        self.resets = np.array([resets for _, resets in local], bool)
        self.visible = np.array([is_shown(prim, REST) for prim in prims], bool)

    def prim(self, node: int) -> Usd.Prim:
        """A node's prim. It is looked up each time, since recomposing the stage expires prims inside instances."""
        return self.stage.GetPrimAtPath(self.paths[node])

    def prims(self) -> list[Usd.Prim]:
        """The prim of every node."""
        return list(map(self.stage.GetPrimAtPath, self.paths))

    def carrier(self, node: int) -> int | None:
        """The number of the body that a node moves with: the node itself, or its nearest recorded ancestor."""
        while node >= 0 and node not in self._body_numbers:
            node = -1 if self.resets[node] else self.parents[node]
        return self._body_numbers.get(node)

    def stretches(self, nodes: Sequence[int], cache: UsdGeom.XformCache) -> np.ndarray:
        """(K, 3, 3) world scale and shear of some nodes, including the stage's unit."""
        worlds = as_matrices([cache.GetLocalToWorldTransform(self.prim(node)) for node in nodes])
        return transforms.decompose(worlds @ self.to_world)[2]

    def lens(self, node: int, code: Usd.TimeCode) -> np.ndarray:
        """A camera's focal length, film size, film offset and clipping range in metres; then 1 if orthographic."""
        prim = self.prim(node)
        lengths = [(prim.GetAttribute(name).Get(code) or 0.0) / 10 for name in _LENS]  # USD has them in tenths.
        lengths += prim.GetAttribute("clippingRange").Get(code) or (1.0, 1e6)
        flat = prim.GetAttribute("projection").Get(code) == UsdGeom.Tokens.orthographic
        return np.append(np.array(lengths) * self._units.meters_per_unit, flat)


class NodePoser:
    """Computes the world transforms of a scene's N nodes in each of its L lanes, one frame at a time."""

    def __init__(self, scene: SceneData) -> None:
        self._scene = scene
        self._roots = np.tile(scene.to_world, (len(scene.homes), 1, 1))
        self._roots[:, 3, :3] = scene.origins
        depths = np.array([path.count("/") for path in scene.paths], int)
        self._levels = [np.flatnonzero(depths == depth) for depth in np.unique(depths)]

    def pose(self, poses: np.ndarray, tracks: Sequence[LaneTracks]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """(L, N, 4, 4) world matrices, (L, N) visibility and (N,) whether each node is animated.

        Args:
            poses: (L, B, 7) world poses of the bodies. A body whose pose is NaN stays where the stage has it.
            tracks: The tracks of the one frame.
        """
        scene, lanes = self._scene, len(self._roots)
        worlds, visible = np.tile(scene.locals, (lanes, 1, 1, 1)), np.tile(scene.visible, (lanes, 1))
        stretches = np.tile(np.eye(3), (*visible.shape, 1, 1))
        stretches[:, scene.bodies] = scene.stretches
        animated, posed = np.zeros(visible.shape[1], bool), np.zeros(visible.shape, bool)
        for each in tracks:
            for track, target in ((each.locals, worlds), (each.stretches, stretches), (each.visible, visible)):
                if len(track.nodes):
                    (values,) = track.values
                    if target is worlds:
                        values = _stretched_poses(values[:, :7], values[:, 7:].reshape(-1, 3, 3))
                    target[np.ix_(np.array(each.lanes), track.nodes)] = values
                    animated[track.nodes] = True
        animated[scene.bodies] = True
        posed[:, scene.bodies] = known = np.isfinite(poses).all(axis=-1)
        lane, body = np.nonzero(known)
        worlds[lane, scene.bodies[body]] = _stretched_poses(poses[known], stretches[lane, scene.bodies[body]])
        for nodes in self._levels:
            parents = scene.parents[nodes]
            free = (scene.resets[nodes] | (parents < 0))[:, None, None]
            above = np.where(free, self._roots[:, None], worlds[:, parents])
            worlds[:, nodes] = np.where(posed[:, nodes, None, None], worlds[:, nodes], worlds[:, nodes] @ above)
            visible[:, nodes] &= visible[:, parents] | (parents < 0)
            animated[nodes] |= animated[parents] & (parents >= 0)
        return worlds, visible, animated


def _stretched_poses(poses: np.ndarray, stretches: np.ndarray) -> np.ndarray:
    """(K, 4, 4) matrices that apply a stretch, and then a pose of seven numbers."""
    matrices = transforms.matrices(poses[:, :3], poses[:, 3:])
    matrices[:, :3, :3] = stretches @ matrices[:, :3, :3]
    return matrices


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


def animated_attributes(stage: Usd.Stage) -> AnimatedNames:
    """The attributes that a stage animates by itself. No sample is read."""
    changes: AnimatedNames = {}
    for prim, clipped in traverse_with_clips(stage, Usd.PrimIsActive & ~Usd.PrimIsAbstract):
        attributes = prim.GetAttributes() if clipped else prim.GetAuthoredAttributes()
        if names := {each.GetName() for each in attributes if each.ValueMightBeTimeVarying()}:
            changes[prim.GetPath()] = names
    return changes


def step_codes(attribute: Usd.Attribute) -> np.ndarray | None:
    """The time codes at which an animated attribute jumps to a new value, or None if it ever changes gradually."""
    codes, steps = attribute.GetTimeSamples(), []
    if not is_interpolated(attribute.GetTypeName()):
        return np.array(codes)
    for (before, old), (code, new) in pairwise((code, attribute.Get(code)) for code in codes):
        if new != old:
            if code - before > 2 * JUMP:
                return None
            steps.append(code)
    return np.array(steps) if len(codes) > 1 else None  # A spline has no samples.


def is_shown(prim: Usd.Prim, code: Usd.TimeCode) -> bool:
    """Whether a prim's own `visibility` lets it show, regardless of its ancestors."""
    attribute = prim.GetAttribute("visibility")
    return not attribute or attribute.Get(code) != UsdGeom.Tokens.invisible


def as_matrices(matrices: Sequence[Gf.Matrix4d]) -> np.ndarray:
    """OpenUSD's matrices as a (K, 4, 4) array, with zero in place of NaN and infinity."""
    return np.nan_to_num(matrices_to_numpy(matrices), posinf=0, neginf=0)
