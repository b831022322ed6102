"""What changes in a scene from frame to frame: one clock for all lanes, properties, and tracks besides poses."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from pxr import Sdf, Usd, UsdGeom

from simtake.core.arrangement import Arrangement, Lane
from simtake.core.diagnostics import Notes
from simtake.core.errors import InputError
from simtake.core.series import Series, bracket
from simtake.core.take import blended_poses
from simtake.display.format import LaneTracks, NodeTrack, ShapeTrack
from simtake.display.nodes import LENS_ATTRIBUTES, REST, AnimatedNames, NodeTree, as_matrices, is_shown
from simtake.display.shapes import SHAPING, SKELETAL_TYPES, ShapePrim, ShapeReader
from simtake.geometry import transforms
from simtake.geometry.transforms import Poses
from simtake.usd.specs import enclosing_instances
from simtake.usd.values import to_usd
from simtake.usd.writer import animation
from simtake.usd.writer.prim_map import PrimMap
from simtake.usd.xform_ops import completed_orders

_Reader = Callable[[Usd.TimeCode], Any]
_STRETCHING = ("xformOp:scale", "xformOp:transform", "xformOpOrder")

_CLOSE = 1e-7
"""Seconds within which samples of different clocks belong to one frame."""
BoundSeries = dict[Sdf.Path, Series]
"""Series by the path of their attribute in the stage."""
_MISTYPED = "These properties hold values of the wrong type, so they are not shown: {}."


class TrackReader:
    """Finds the nodes and shapes that depend on some animated attributes, and reads their tracks.

    Attributes:
        moved: The nodes, other than bodies, whose transforms change.
    """

    def __init__(self, tree: NodeTree, shapes: ShapeReader, changes: AnimatedNames) -> None:
        self._tree, self._shapes, self._changes = tree, shapes, changes
        named = {tree.nodes[path]: names for path, names in changes.items() if path in tree.nodes}
        bodies = set(tree.bodies.tolist())
        transformed = {node for node, names in named.items() if any(name.startswith("xformOp") for name in names)}
        self.moved = sorted(transformed - bodies)
        self._stretched = [node for node in sorted(bodies) if transformed and self._may_stretch(node, transformed)]
        self._resting = tree.stretches(self._stretched, UsdGeom.XformCache(REST))
        self._toggled = sorted(node for node, names in named.items() if "visibility" in names)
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
        return any((self.moved, self._stretched, self._toggled, self._cameras, self._readers))

    def read(self, codes: Iterable[Usd.TimeCode], lanes: list[int], *, held: bool) -> LaneTracks:
        """The tracks over some frames. Each frame is read as its code is yielded, so `codes` may edit the stage."""
        tree = self._tree
        local, stretches, visible, lenses, parts = [], [], [], [], []
        for code in codes:
            cache = UsdGeom.XformCache(code)
            local.append(as_matrices([cache.GetLocalTransformation(tree.prim(node))[0] for node in self.moved]))
            stretches.append(tree.stretches(self._stretched, cache) if self._stretched else self._resting)
            visible.append([is_shown(tree.prim(node), code) for node in self._toggled])
            lenses.append([tree.lens(node, code) for node in self._cameras])
            parts.append([reader(code) for _, _, reader in self._readers])
        positions, wxyzs, own = transforms.decompose(np.array(local))
        sizes = np.abs(self._resting).max(axis=(1, 2))
        differs = np.abs(stretches - self._resting).max(axis=(0, 2, 3)) > 1e-5 * sizes
        shapes: dict[int, dict[str, Any]] = {}
        for (number, key, _), frames in zip(self._readers, zip(*parts, strict=True), strict=True):
            shapes.setdefault(number, {})[key] = frames
        return LaneTracks(
            lanes,
            held,
            locals=_track(self.moved, np.concatenate([positions, wxyzs, own.reshape(len(own), -1, 9)], axis=-1)),
            stretches=_track(np.array(self._stretched)[differs], np.array(stretches)[:, differs]),
            visible=_track(self._toggled, np.array(visible, bool)),
            lenses=_track(self._cameras, np.array(lenses)),
            shapes=[ShapeTrack(number, **changed) for number, changed in shapes.items()],
        )

    def _may_stretch(self, body: int, transformed: set[int]) -> bool:
        """Whether a scale at or above a body may change, or a prim there rotates under a non-uniform scale."""
        for path in self._tree.paths[body].GetPrefixes():
            if self._tree.nodes[path] in transformed:
                if any(name.startswith(_STRETCHING) for name in self._changes[path]):
                    return True
                above = UsdGeom.XformCache(REST).GetParentToWorldTransform(self._tree.stage.GetPrimAtPath(path))
                scales = np.linalg.svd(as_matrices([above])[0, :3, :3], compute_uv=False)
                if scales[0] - scales[-1] > 1e-5 * scales[0]:
                    return True
        return False

    def _shape_readers(self, shape: ShapePrim) -> dict[str, _Reader]:
        shapes, own = self._shapes, self._changes.get(shape.path, set())
        primvars = {role for role, name in shape.primvars.items() if self._primvar_changes(shape.path, name)}
        skinned = shape.path in shapes.skins and self.skeletal
        readers: dict[str, _Reader] = {}
        if skinned or own & SHAPING or any(self._is_per_vertex(shape, role) for role in primvars):
            stale = shape.path in shapes.skins or ("points" in own and not own & {"normals", "primvars:normals"})
            readers["geometries"] = lambda code: shapes.geometry(shape, code, own_normals=not stale)
        if primvars - {"uvs"} or self._touched.intersection(shape.materials):
            readers["looks"] = lambda code: shapes.looks(shape, code)
        if shape.instancers and self._touched.intersection([shape.path, *dict(shape.instancers)]):
            readers["copies"] = lambda code: shapes.copies(shape, code)
        return readers

    def _primvar_changes(self, path: Sdf.Path, name: str) -> bool:
        names = {f"primvars:{name}", f"primvars:{name}:indices"}
        return any(names & self._changes.get(above, set()) for above in path.GetPrefixes())

    def _is_per_vertex(self, shape: ShapePrim, role: str) -> bool:
        """Whether a primvar has values over the surface, and so is part of the geometry."""
        primvar = UsdGeom.PrimvarsAPI(self._tree.stage.GetPrimAtPath(shape.path)).GetPrimvar(shape.primvars[role])
        return bool(primvar) and primvar.GetInterpolation() != UsdGeom.Tokens.constant


def _track(nodes: ArrayLike, values: np.ndarray) -> NodeTrack:
    return NodeTrack(np.array(nodes, np.int32), values)


class FrameClock:
    """The frame times of an arrangement: the union of its lanes' frame times.

    Attributes:
        times: (N,) seconds. Two equal times are a jump in some lane.
        leaving: (N,) whether a frame is the earlier side of a jump.
    """

    def __init__(self, arrangement: Arrangement) -> None:
        self._alone = len(arrangement.lanes) == 1
        clocks = [lane.take.times + lane.start for lane in arrangement.lanes]
        if self._alone:
            self.times = clocks[0]
        else:
            times = _distinct(np.concatenate(clocks))
            jumps = np.concatenate([clock[1:][np.diff(clock) == 0] for clock in clocks])
            twice = np.unique(np.searchsorted(times, jumps, "right") - 1)
            self.times = np.insert(times, twice, times[twice])
        self.before_jump = np.diff(self.times, append=np.inf) == 0

    def poses(self, lane: Lane, frames: slice) -> Poses:
        """A lane's (N, B) poses at some frames, held before it starts and after it ends."""
        take = lane.take
        if self._alone:
            return take.positions[frames], take.wxyzs[frames]
        wanted = self.times[frames] - lane.start + np.where(self.before_jump[frames], -_CLOSE, _CLOSE)
        return blended_poses(take, *bracket(take.times, wanted))


def _value_at(series: Series, time: float, before_jump: bool) -> Any:
    """A property's value at a frame, or None where the stage's own holds."""
    first, stop = np.searchsorted(series.times, [time - _CLOSE, time + _CLOSE]).tolist()
    if first < stop:
        return series.values[first if before_jump else stop - 1]
    if first == 0:
        return None if series.interpolation == "held" else series.values[0]
    if first == len(series) or series.interpolation == "held" or series.values[first] is None:
        return series.values[first - 1]
    return series.at(time)


def _distinct(times: np.ndarray) -> np.ndarray:
    times = np.unique(times)
    return times[np.diff(times, prepend=-np.inf) > _CLOSE]


class PropertyOverrides:
    """A layer above the stage's files, whose defaults are the recorded values at the frame being read."""

    def __init__(self, stage: Usd.Stage, prim_map: PrimMap, notes: Notes) -> None:
        self._stage, self._prim_map, self._notes = stage, prim_map, notes
        self._layer = Sdf.Layer.CreateAnonymous()
        self._places: dict[str, Sdf.Path | None] = {}
        self._set: set[Sdf.Path] = set()

    def bind(self, properties: Mapping[str, Series]) -> BoundSeries:
        """Declare an attribute for each property that the stage does not animate itself."""
        wanted = {name: series for name, series in properties.items() if len(series) and not series.in_stage}
        for name in wanted:
            if name not in self._places:
                self._places[name] = self._declare(name, wanted[name])
        return {path: series for name, series in wanted.items() if (path := self._places[name])}

    def apply(self, bound: BoundSeries, time: float, before_jump: bool) -> bool:
        """Set the bound attributes to their values at a time on the take's clock, and clear all other overrides.

        Returns whether the stage was edited.
        """
        values = {path: _value_at(series, time, before_jump) for path, series in bound.items()}
        values = {path: value for path, value in values.items() if value is not None}
        with Sdf.ChangeBlock():
            for path in self._set - values.keys():
                self._layer.GetAttributeAtPath(path).ClearDefaultValue()
            for path, value in values.items():
                spec = self._layer.GetAttributeAtPath(path)
                try:
                    spec.default = to_usd(value, spec.typeName)
                except InputError:
                    self._notes.add(_MISTYPED, path)
        edited, self._set = bool(self._set or values), set(values)
        return edited

    def _declare(self, property_path: str, series: Series) -> Sdf.Path | None:
        if not (place := self._prim_map.find_attribute(property_path)):
            self._notes.add(animation.NO_PLACE_WARNING, property_path)
            return None
        prim, name = place
        path = prim.GetPath()
        try:
            kind = animation.type_of(prim.GetAttribute(name), series)
        except InputError:
            self._notes.add(_MISTYPED, property_path)
            return None
        order = completed_orders([place]).get(prim)
        instances = enclosing_instances(prim)
        above = self._stage.GetSessionLayer().subLayerPaths
        if self._layer.identifier not in above:
            above.insert(0, self._layer.identifier)
        for instance in instances:
            Sdf.CreatePrimInLayer(self._stage.GetSessionLayer(), instance).instanceable = False
        owner = Sdf.CreatePrimInLayer(self._layer, path)
        spec = owner.attributes.get(name) or Sdf.AttributeSpec(owner, name, kind)
        if order:
            self._stage.GetPrimAtPath(path).CreateAttribute("xformOpOrder", Sdf.ValueTypeNames.TokenArray).Set(order)
        return spec.path
