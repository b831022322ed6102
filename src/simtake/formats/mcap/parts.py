"""A stage's shapes, gathered into one model for each set that moves and appears together."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from pxr import Sdf, UsdGeom

from simtake.core.diagnostics import Notes, warn_all
from simtake.core.take import Take
from simtake.formats.mcap.gltf import Model
from simtake.usd.display.shapes import Shape, Shapes
from simtake.usd.display.tree import REST, Tree, as_matrices, is_shown, stage_changes
from simtake.usd.stacking import lay_takes_over
from simtake.usd.stages import composition_problems, name_of, usd_errors
from simtake.usd.writing.binding import Binding, scratch_stage
from simtake.usd.writing.environments import fills_the_world

_FROZEN = "In MCAP only poses and visibility change, so these keep the stage's first value: {}."
_MAPS = "In MCAP only colour textures are kept, so these shapes lose their other maps: {}."


class Role(NamedTuple):
    """What the shapes of a part have in common.

    Attributes:
        body: The number of the body that they move with, if any.
        switches: The visibility properties at or above them, each with the stage's own answer.
        shared: One copy serves all environments, as a floor does.
    """

    body: int | None
    switches: tuple[tuple[str, bool], ...]
    shared: bool


@dataclass(frozen=True)
class Part:
    role: Role
    glb: bytes


def read_parts(takes: Sequence[Take]) -> list[Part]:
    """The parts of the scene that some takes share, each in its body's frame."""
    stage, notes = scratch_stage(takes[0].stage), Notes()
    with usd_errors(name_of(stage)):
        warn_all(composition_problems(stage))
        lay_takes_over(stage, takes)
        binding = Binding(stage, takes[0].paths)
        binding.warn_of_missing()
        tree = Tree(stage, binding.prim_paths)
        gathering = _Gathering(tree, _switches(tree, binding, takes, notes), notes)
        parts = [Part(role, model.glb()) for role, model in gathering.models.items()]
    warn_all(notes.warnings())
    return parts


def _switches(tree: Tree, binding: Binding, takes: Sequence[Take], notes: Notes) -> dict[Sdf.Path, str]:
    """The visibility property of each prim that has one. Whatever else is animated is noted."""
    switches, properties = {}, dict.fromkeys(name for take in takes for name in take.properties)
    for name in properties:
        prim, _, attribute = name.rpartition(".")
        if attribute == "visibility" and prim and (path := binding.find(prim)):
            switches[Sdf.Path(path)] = name
        else:
            notes.add(_FROZEN, name)
    written = {joint.path: "state:" for joint in takes[0].joint_prims.values()}
    written |= dict.fromkeys(binding.prim_paths, "xformOp")
    for owner, names in stage_changes(tree.stage).items():
        for name in sorted(names):
            if not name.startswith(written.get(str(owner), ())) and f"{owner}.{name}" not in properties:
                notes.add(_FROZEN, f"{owner}.{name}")
    return switches


class _Gathering:
    def __init__(self, tree: Tree, switches: dict[Sdf.Path, str], notes: Notes) -> None:
        self._tree, self._switches, self._notes = tree, switches, notes
        self._shapes, self._cache = Shapes(tree, notes), UsdGeom.XformCache(REST)
        self._bodies = {tree.paths[node]: body for body, node in enumerate(tree.bodies)}
        # Kept, because a model tells geometries apart by their ids.
        self._geometries = [self._shapes.resting_geometry(shape) for shape in self._shapes.all]
        self.models: dict[Role, Model] = {}
        for shape, geometry in zip(self._shapes.all, self._geometries, strict=True):
            if geometry["indices" if "indices" in geometry else "positions"].size and (role := self._role(shape)):
                looks, matrices = self._shapes.looks(shape), self._matrices(shape, role.body)
                if any(set(look.get("maps", ())) - {"color"} for look in looks):
                    notes.add(_MAPS, shape.path)
                if len(matrices):
                    model = self.models.setdefault(role, Model(self._shapes.textures.images))
                    model.add(shape.path.name, geometry, looks, matrices)

    def _role(self, shape: Shape) -> Role | None:
        """None for a shape that is never seen."""
        stage, above = self._tree.stage, self._tree.paths[shape.node].GetPrefixes()
        shown = {path: is_shown(stage.GetPrimAtPath(path), REST) for path in above}
        if not all(shown[path] or path in self._switches for path in above):
            return None
        body = None
        for path in above:
            _, resets = self._cache.GetLocalTransformation(stage.GetPrimAtPath(path))
            body = self._bodies.get(path, None if resets else body)
        switches = tuple((self._switches[path], shown[path]) for path in above if path in self._switches)
        return Role(body, switches, body is None and not switches and fills_the_world(stage.GetPrimAtPath(shape.path)))

    def _matrices(self, shape: Shape, body: int | None) -> np.ndarray:
        """From each copy of a shape to its body's frame or the world, in metres."""
        tree, prim = self._tree, self._tree.prim(shape.node)
        if body is None:
            matrix = as_matrices([self._cache.GetLocalToWorldTransform(prim)]) @ tree.to_world
        else:
            node, stretch = int(tree.bodies[body]), np.eye(4)
            stretch[:3, :3] = tree.stretches([node], self._cache)[0]
            matrix = as_matrices([self._cache.ComputeRelativeTransform(prim, tree.prim(node))[0]]) @ stretch
        return self._shapes.copies(shape, REST) @ matrix if shape.copiers else matrix
