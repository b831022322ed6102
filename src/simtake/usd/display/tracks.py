"""All that changes in a scene besides the poses of its bodies, read a frame at a time."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from pxr import Sdf, Usd, UsdGeom

from simtake.core import poses
from simtake.usd.display import gprims
from simtake.usd.display.shapes import Shape, Shapes
from simtake.usd.display.skins import SKELETAL_TYPES
from simtake.usd.display.tree import LENS_ATTRIBUTES, REST, Changes, Tree, as_matrices, is_shown

_Reader = Callable[[Usd.TimeCode], Any]
_STRETCHING = ("xformOp:scale", "xformOp:transform", "xformOpOrder")


class Tracks:
    """Works out what depends on some changing attributes, and reads it.

    Attributes:
        moved: The nodes, other than bodies, whose transforms change.
    """

    def __init__(self, tree: Tree, shapes: Shapes, changes: Changes) -> None:
        self._tree, self._shapes, self._changes = tree, shapes, changes
        named = {tree.nodes[path]: names for path, names in changes.items() if path in tree.nodes}
        bodies = set(tree.bodies.tolist())
        turning = {node for node, names in named.items() if any(name.startswith("xformOp") for name in names)}
        self.moved = sorted(turning - bodies)
        self._stretched = [node for node in sorted(bodies) if turning and self._may_stretch(node, turning)]
        self._resting = tree.stretches(self._stretched, UsdGeom.XformCache(REST))
        self._blinking = sorted(node for node, names in named.items() if "visibility" in names)
        self._cameras = sorted(
            node for node, names in named.items() if names & LENS_ATTRIBUTES and tree.prim(node).IsA(UsdGeom.Camera)
        )
        self.skeletal = any(tree.stage.GetPrimAtPath(path).GetTypeName() in SKELETAL_TYPES for path in changes)
        self._touched = {above for path in changes for above in path.GetPrefixes()}
        self._readers = [
            (number, key, reader)
            for number, shape in enumerate(shapes.all if changes else ())
            for key, reader in self._shape_readers(shape).items()
        ]

    def __bool__(self) -> bool:
        return any((self.moved, self._stretched, self._blinking, self._cameras, self._readers))

    def read(self, codes: Iterable[Usd.TimeCode]) -> dict[str, Any]:
        """The tracks over one or more frames. Each is read as its code is drawn, so `codes` may edit the stage."""
        tree = self._tree
        local, stretches, visible, lenses, parts = [], [], [], [], []
        for code in codes:
            cache = UsdGeom.XformCache(code)
            local.append(as_matrices([cache.GetLocalTransformation(tree.prim(node))[0] for node in self.moved]))
            stretches.append(tree.stretches(self._stretched, cache) if self._stretched else self._resting)
            visible.append([is_shown(tree.prim(node), code) for node in self._blinking])
            lenses.append([tree.lens(node, code) for node in self._cameras])
            parts.append([reader(code) for _, _, reader in self._readers])
        positions, wxyzs, own = poses.decompose(np.array(local))
        sizes = np.abs(self._resting).max(axis=(1, 2))
        differs = np.abs(stretches - self._resting).max(axis=(0, 2, 3)) > 1e-5 * sizes
        shapes: dict[int, dict[str, Any]] = {}
        for (number, key, _), frames in zip(self._readers, zip(*parts, strict=True), strict=True):
            shapes.setdefault(number, {"shape": number})[key] = frames
        return {
            "locals": _track(self.moved, np.concatenate([positions, wxyzs, own.reshape(len(own), -1, 9)], axis=-1)),
            "stretches": _track(np.array(self._stretched)[differs], np.array(stretches)[:, differs]),
            "visible": _track(self._blinking, np.array(visible, bool)),
            "lenses": _track(self._cameras, np.array(lenses)),
            "shapes": list(shapes.values()),
        }

    def _may_stretch(self, body: int, turning: set[int]) -> bool:
        """Whether a scale at or above a body may change, or something there turns under an uneven one."""
        for path in self._tree.paths[body].GetPrefixes():
            if self._tree.nodes[path] in turning:
                if any(name.startswith(_STRETCHING) for name in self._changes[path]):
                    return True
                above = UsdGeom.XformCache(REST).GetParentToWorldTransform(self._tree.stage.GetPrimAtPath(path))
                scales = np.linalg.svd(as_matrices([above])[0, :3, :3], compute_uv=False)
                if scales[0] - scales[-1] > 1e-5 * scales[0]:
                    return True
        return False

    def _shape_readers(self, shape: Shape) -> dict[str, _Reader]:
        shapes, own = self._shapes, self._changes.get(shape.path, set())
        primvars = {role for role, name in shape.primvars.items() if self._primvar_changes(shape.path, name)}
        skinned = shape.path in shapes.skins and self.skeletal
        readers: dict[str, _Reader] = {}
        if skinned or own & gprims.SHAPING or any(self._is_spread(shape, role) for role in primvars):
            stale = shape.path in shapes.skins or ("points" in own and not own & {"normals", "primvars:normals"})
            readers["geometries"] = lambda code: shapes.geometry(shape, code, own_normals=not stale)
        if primvars - {"uvs"} or self._touched.intersection(shape.materials):
            readers["looks"] = lambda code: shapes.looks(shape, code)
        if shape.copiers and self._touched.intersection([shape.path, *dict(shape.copiers)]):
            readers["copies"] = lambda code: shapes.copies(shape, code)
        return readers

    def _primvar_changes(self, path: Sdf.Path, name: str) -> bool:
        names = {f"primvars:{name}", f"primvars:{name}:indices"}
        return any(names & self._changes.get(above, set()) for above in path.GetPrefixes())

    def _is_spread(self, shape: Shape, role: str) -> bool:
        """Whether a primvar has values over the surface, and so is part of the geometry."""
        primvar = UsdGeom.PrimvarsAPI(self._tree.stage.GetPrimAtPath(shape.path)).GetPrimvar(shape.primvars[role])
        return bool(primvar) and primvar.GetInterpolation() != UsdGeom.Tokens.constant


def _track(nodes: Any, values: np.ndarray) -> dict[str, np.ndarray]:
    return {"nodes": np.array(nodes, np.int32), "values": values}
