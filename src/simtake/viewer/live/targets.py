"""The lists of prims to record, which the user fills by discovery, search or selection."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

from pxr import Sdf, Usd, UsdGeom, UsdPhysics

from simtake.core.errors import InputError
from simtake.episodes import target_discovery
from simtake.viewer.live.arguments import Commands
from simtake.viewer.live.player import PhysicsWorld, StageWorld

Kind = Literal["articulation", "rigid_body", "camera", "xform", "prim"]
_MOST_MATCHES = 30


@dataclass
class RecordTarget:
    """A prim in a list.

    Attributes:
        children: For the Stage Recorder, whether all below it is recorded too.
        links: An articulation's, where the stage does not say.
    """

    path: str
    kind: Kind
    ticked: bool = True
    children: bool = True
    links: tuple[str, ...] = ()


class Targets:
    """One recorder's list. With `posed`, it takes only what has a pose, and a robot counts as one target."""

    def __init__(self, world: StageWorld, *, posed: bool) -> None:
        self._world, self._posed = world, posed
        self._physics = world if isinstance(world, PhysicsWorld) else None
        self._targets: dict[str, RecordTarget] = {}

    @property
    def ticked(self) -> list[RecordTarget]:
        if found := [each for each in self._targets.values() if each.ticked]:
            return found
        raise InputError("No target is ticked, so there is nothing to record. Discover, search for or select some.")

    def commands(self, prefix: str) -> Commands:
        methods = (self.discover, self.search, self.add, self.add_selection, self.change, self.tick_all, self.remove)
        return {f"{prefix}.{method.__name__}": method for method in methods}

    def state(self) -> list[dict[str, Any]]:
        return [{**vars(each), "links": len(each.links)} for each in self._targets.values()]

    def discover(self, root: str, xforms: bool = False) -> int:
        """Add the robots and rigid bodies below `root`, and with `xforms` the other transforms. Returns how many."""
        root = str(target_discovery.prim_at(self._world.stage, root).GetPath())
        order = {str(prim.GetPath()): place for place, prim in enumerate(self._prims())}
        found = sorted(self._discovered(root, xforms), key=lambda target: order[target.path])
        for target in found:
            self._targets.setdefault(target.path, target)
        return len(found)

    def search(self, text: str) -> list[str]:
        """Paths that hold every word of `text` and could be added, those whose own name does first."""
        words = text.casefold().split()
        paths = [str(prim.GetPath()) for prim in self._prims() if not self._posed or prim.IsA(UsdGeom.Xformable)]
        found = [path for path in paths if path not in self._targets and all(each in path.casefold() for each in words)]
        found.sort(key=lambda path: not all(word in path.rpartition("/")[2].casefold() for word in words))
        return found[:_MOST_MATCHES]

    def add(self, path: str) -> None:
        prim = target_discovery.prim_at(self._world.stage, path)
        target = RecordTarget(str(prim.GetPath()), self._kind(prim))
        if self._posed and target.kind == "prim":
            raise InputError(f"{path} is a {prim.GetTypeName() or 'typeless prim'}, which has no pose to record.")
        self._targets.setdefault(target.path, target).ticked = True

    def add_selection(self, path: str) -> None:
        """A click selects a shape, but what moves is the body that it belongs to."""
        prim = target_discovery.prim_at(self._world.stage, path)
        body = self._physics.body_of(str(prim.GetPath())) if self._physics and prim.IsA(UsdGeom.Gprim) else None
        self.add(body or path)

    def change(self, path: str, ticked: bool, children: bool) -> None:
        if target := self._targets.get(path):
            target.ticked, target.children = ticked, children

    def tick_all(self, ticked: bool) -> None:
        for target in self._targets.values():
            target.ticked = ticked

    def remove(self, path: str) -> None:
        self._targets.pop(path, None)

    def _prims(self) -> Usd.PrimRange:
        return self._world.stage.Traverse(Usd.TraverseInstanceProxies())

    def _kind(self, prim: Usd.Prim) -> Kind:
        if prim.HasAPI(UsdPhysics.ArticulationRootAPI):
            return "articulation"
        if self._physics and str(prim.GetPath()) in self._physics.bodies:
            return "rigid_body"
        return "camera" if prim.IsA(UsdGeom.Camera) else "xform" if prim.IsA(UsdGeom.Xformable) else "prim"

    def _discovered(self, root: str, xforms: bool) -> Iterator[RecordTarget]:
        stage, physics = self._world.stage, self._physics
        robots, others = target_discovery.discover_all_under(root, stage=stage, include_loose_xforms=xforms)
        groups = {path: target_discovery.articulation_links(stage.GetPrimAtPath(path)) for path in robots.values()}
        loose = list(others.values())
        if physics and not physics.from_usd:
            trees = [tree for tree in _trees(physics) if _is_below(tree[0], root)]
            groups = {tree[0]: tree for tree in trees if len(tree) > 1}
            loose = [tree[0] for tree in trees if len(tree) == 1] + [
                each for each in loose if not physics.body_of(each)
            ]
        elif not physics:
            loose += [path for path in self._world.paths if _is_below(path, root)]
        for path, links in groups.items():
            if self._posed:
                yield RecordTarget(path, "articulation", links=tuple(links))
            else:  # A take holds what is below its target, and a robot's links may lie beside its root.
                tops = Sdf.Path.RemoveDescendentPaths(list(map(Sdf.Path, links)))
                yield from (RecordTarget(str(top), self._kind(stage.GetPrimAtPath(top))) for top in tops)
        yield from (RecordTarget(path, self._kind(stage.GetPrimAtPath(path))) for path in set(loose))


def _trees(world: PhysicsWorld) -> list[list[str]]:
    """The bodies that hang together. The stage of an MJCF or URDF model does not say."""
    trees = defaultdict(list)
    for path, body in world.bodies.items():
        trees[world.model.body_rootid[body]].append(path)
    return list(trees.values())


def _is_below(path: str, root: str) -> bool:
    return path != root and Sdf.Path(path).HasPrefix(Sdf.Path(root))
