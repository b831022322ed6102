"""Which colliders must not meet: collision groups, filtered pairs, jointed bodies, and self-collision switches."""

import itertools
from collections import defaultdict

import mujoco
import numpy as np
from pxr import Usd, UsdPhysics
from scipy.cluster.hierarchy import DisjointSet

from simtake.physics.from_usd.colliders import Collider
from simtake.physics.from_usd.joints import StageJoint
from simtake.physics.from_usd.stage_source import PhysicsStage
from simtake.physics.from_usd.tree import BodyTree

_BITS = 31
_SELF_COLLISION = ("physxArticulation:enabledSelfCollisions", "newton:selfCollisionEnabled")


def filter_contacts(
    source: PhysicsStage, spec: mujoco.MjSpec, tree: BodyTree, joints: list[StageJoint], colliders: list[Collider]
) -> dict[Collider, tuple[int, int]]:
    """Exclude pairs of whole bodies in the spec, and return the `contype` and `conaffinity` that do the rest."""
    active = [collider for collider in colliders if collider.enabled]
    rules = _Rules(source, active)
    rules.add_groups()
    rules.add_pairs(joints)
    if any(source.get(joint.prim, "physics:collisionEnabled") for joint in tree.carriers.values()):
        spec.option.disableflags |= int(mujoco.mjtDisableBit.mjDSBL_FILTERPARENT)
    masks = rules.masks()
    for first, second in sorted({tuple(sorted(tree.bodies[body].name for body in pair)) for pair in rules.excluded}):
        spec.add_exclude(bodyname1=first, bodyname2=second)
    return dict.fromkeys(colliders, (0, 0)) | dict(zip(active, masks, strict=True))


class _Rules:
    """Pairs of bodies that are `excluded`, and a table of the other pairs of colliders that are blocked."""

    def __init__(self, source: PhysicsStage, colliders: list[Collider]) -> None:
        self._source, self._colliders = source, colliders
        self._blocked = np.zeros((len(colliders), len(colliders)), bool)
        self._of_body: dict[Usd.Prim | None, list[int]] = defaultdict(list)
        for index, collider in enumerate(colliders):
            self._of_body[collider.body].append(index)
        self.excluded: list[tuple[Usd.Prim | None, Usd.Prim | None]] = []

    def add_groups(self) -> None:
        source = self._source
        groups = [prim for prim in source.prims if prim.IsA(UsdPhysics.CollisionGroup)]
        merged = {group.GetPath(): source.get(group, "physics:mergeGroup") or group.GetPath() for group in groups}
        members, filtered = ({name: np.zeros(len(self._colliders), bool) for name in merged.values()} for _ in range(2))
        for group in groups:
            query = UsdPhysics.CollisionGroup(group).GetCollidersCollectionAPI().ComputeMembershipQuery()
            included = [query.IsPathIncluded(collider.prim.GetPath()) for collider in self._colliders]
            members[merged[group.GetPath()]] |= np.array(included, bool)
        for group in groups:
            for path in group.GetRelationship("physics:filteredGroups").GetTargets():
                if path in merged:
                    filtered[merged[group.GetPath()]] |= members[merged[path]]
        inverted = {merged[group.GetPath()] for group in groups if source.get(group, "physics:invertFilteredGroups")}
        for name, own in members.items():
            self._block(np.flatnonzero(own).tolist(), np.flatnonzero(filtered[name] ^ (name in inverted)).tolist())

    def add_pairs(self, joints: list[StageJoint]) -> None:
        source = self._source
        for joint in joints:
            if not source.get(joint.prim, "physics:collisionEnabled"):
                sides = zip(joint.bodies, joint.targets, strict=True)
                self._separate(*(self._of_body[body] if body else self._named(target) for body, target in sides))
        links = _articulations(source, joints)
        for root, bodies in links.items():
            if not all(source.get(root, name, True) for name in _SELF_COLLISION):
                self.excluded += itertools.combinations([body for body in bodies if self._of_body[body]], 2)
        for prim in source.prims:
            if prim.HasAPI(UsdPhysics.FilteredPairsAPI):
                for path in prim.GetRelationship("physics:filteredPairs").GetTargets():
                    if other := source.stage.GetPrimAtPath(path):
                        self._separate(self._meant(prim, links), self._meant(other, links))

    def masks(self) -> list[tuple[int, int]]:
        """Colliders that are blocked from the same others share a bit."""
        if not self._blocked.any():
            return [(1, 1)] * len(self._colliders)
        if len(self._kinds()[0]) > _BITS:
            self._exclude_whole_bodies()
        firsts, kinds = self._kinds()
        if len(firsts) > _BITS:
            spare = np.isin(kinds, np.argsort(np.bincount(kinds))[: len(firsts) - _BITS + 1])
            for index in np.flatnonzero(spare & self._blocked.any(axis=1)):
                what = f"MuJoCo tells only {_BITS} kinds of collider apart, so the filters on these are dropped"
                self._source.lose(what, self._colliders[index].prim)
            self._blocked[spare] = self._blocked[:, spare] = False
            firsts, kinds = self._kinds()
        meets = ~self._blocked[:, firsts] @ (1 << np.arange(len(firsts)))
        return [(1 << int(kind), int(mask)) for kind, mask in zip(kinds, meets, strict=True)]

    def _kinds(self) -> tuple[np.ndarray, np.ndarray]:
        """The first collider of each kind, and each collider's kind."""
        _, firsts, kinds = np.unique(np.packbits(self._blocked, axis=1), axis=0, return_index=True, return_inverse=True)
        return firsts, kinds.ravel()

    def _exclude_whole_bodies(self) -> None:
        solid = {body: own for body, own in self._of_body.items() if own}
        for own in solid.values():
            self._block(own, own, False)
        for (first, ours), (second, theirs) in itertools.combinations(solid.items(), 2):
            if self._blocked[np.ix_(ours, theirs)].all():
                self.excluded.append((first, second))
                self._block(ours, theirs, False)

    def _named(self, prim: Usd.Prim | None) -> list[int]:
        return [index for index, collider in enumerate(self._colliders) if collider.prim == prim]

    def _meant(self, prim: Usd.Prim, links: dict[Usd.Prim, list[Usd.Prim]]) -> list[int]:
        """The colliders of a body, else of an articulation, else those at or below a prim."""
        if self._source.owner(prim) == prim:
            return self._of_body[prim]
        if prim in links:
            return [index for body in links[prim] for index in self._of_body[body]]
        path = prim.GetPath()
        return [index for index, collider in enumerate(self._colliders) if collider.prim.GetPath().HasPrefix(path)]

    def _separate(self, ours: list[int], theirs: list[int]) -> None:
        sides = [{self._colliders[index].body for index in side} for side in (ours, theirs)]
        whole = sum(len(self._of_body[body]) for side in sides for body in side) == len(ours) + len(theirs)
        if whole and None not in sides[0] | sides[1]:
            self.excluded += [(first, second) for first, second in itertools.product(*sides) if first != second]
        else:
            self._block(ours, theirs)

    def _block(self, ours: list[int], theirs: list[int], blocked: bool = True) -> None:
        self._blocked[np.ix_(ours, theirs)] = self._blocked[np.ix_(theirs, ours)] = blocked


def _articulations(source: PhysicsStage, joints: list[StageJoint]) -> dict[Usd.Prim, list[Usd.Prim]]:
    """The links of each articulation: the jointed bodies at or below its root, and all that are jointed to those."""
    groups = DisjointSet(source.bodies)
    jointed = {joint.prim.GetPath(): next(filter(None, joint.bodies)) for joint in joints}
    for joint in joints:
        jointed |= {body.GetPath(): body for body in joint.bodies if body}
        if all(joint.bodies) and joint.holds and not joint.is_excluded:
            groups.merge(*joint.bodies)
    links = {}
    for root in source.prims:
        if root.HasAPI(UsdPhysics.ArticulationRootAPI):
            seeds = {groups[body] for path, body in jointed.items() if path.HasPrefix(root.GetPath())}
            links[root] = [body for seed in seeds for body in groups.subset(seed)]
    return links
