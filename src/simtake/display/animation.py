"""What changes in a scene besides the poses of bodies. A part is read again only when its attributes change."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from pxr import Sdf, Usd, UsdGeom

from simtake.display.format import LaneTracks, NodeTrack, ShapeTrack
from simtake.display.lighting import LightMeter
from simtake.display.nodes import LENS_ATTRIBUTES, REST, AnimatedNames, NodeTree, as_matrices, is_shown, step_codes
from simtake.display.overrides import BoundSeries, PropertyOverrides, SampleFinder
from simtake.display.shapes import SHAPING, SKELETAL_TYPES, ShapePrim, ShapeReader
from simtake.geometry import transforms

_STRETCHING = ("xformOp:scale", "xformOp:transform", "xformOpOrder")
OF_SHAPES = ("geometries", "looks", "copies")
"""The kinds of part that belong to a shape."""


class Part(NamedTuple):
    """One thing that changes.

    Attributes:
        kind: The field of `LaneTracks` or of `ShapeTrack` that holds its values.
        number: The shape or node. The one part for all stretches, and that for the lighting, have -1.
        inputs: The varying attributes that decide its value.
    """

    kind: Literal["locals", "stretches", "visible", "lenses", "lighting", "geometries", "looks", "copies"]
    number: int
    inputs: frozenset[Sdf.Path]
    read: Callable[[Usd.TimeCode], Any]


class ChangingParts:
    """The parts of a scene that depend on some varying attributes. Make it with the stage at rest.

    Args:
        staged: The attributes that the stage animates.
        recorded: Whether each recorded attribute is held between its samples.

    Attributes:
        moved: The nodes, other than bodies, whose transforms change.
        held: Whether each of `all` changes only in steps.
        stretched: The bodies' nodes whose scale may change.
        skeletal: Whether a skeleton changes.
    """

    def __init__(
        self, tree: NodeTree, shapes: ShapeReader, staged: AnimatedNames, recorded: Mapping[Sdf.Path, bool]
    ) -> None:
        self._tree, self.shapes, self._staged, self._recorded = tree, shapes, staged, recorded
        self._changes = changes = {path: set(names) for path, names in staged.items()}
        for path in recorded:
            changes.setdefault(path.GetPrimPath(), set()).add(path.name)
        self._below: dict[Sdf.Path, list[Sdf.Path]] = defaultdict(list)
        for path in changes:
            for above in path.GetPrefixes():
                self._below[above].append(path)
        named = {tree.nodes[path]: names for path, names in changes.items() if path in tree.nodes}
        bodies = set(tree.bodies.tolist())
        transformed = {node for node, names in named.items() if any(map(_places, names))}
        self.moved = sorted(transformed - bodies)
        self.stretched = [node for node in sorted(bodies) if transformed and self._may_stretch(node, transformed)]
        self._resting = tree.stretches(self.stretched, UsdGeom.XformCache(REST))
        self.skeletal = any(tree.stage.GetPrimAtPath(path).GetTypeName() in SKELETAL_TYPES for path in changes)
        self._steps: dict[Sdf.Path, np.ndarray | None] = {}
        self.all = [
            *self._node_parts(named),
            *(self._lighting_parts() if changes else ()),
            *(part for each in enumerate(shapes.all if changes else ()) for part in self._shape_parts(*each)),
        ]
        self.held = [self._are_held(part.inputs) for part in self.all]

    def steps(self, path: Sdf.Path) -> np.ndarray | None:
        """The `step_codes` of an attribute in the stage, which are none if the stage does not animate it."""
        if path not in self._steps:
            is_staged = path.name in self._staged.get(path.GetPrimPath(), ())
            self._steps[path] = step_codes(self._tree.stage.GetAttributeAtPath(path)) if is_staged else np.empty(0)
        return self._steps[path]

    def _are_held(self, inputs: Iterable[Sdf.Path]) -> bool:
        """Whether some attributes change only in steps."""
        steps = {path: self.steps(path) for path in inputs}  # All are read now, while nothing overrides them.
        return all(codes is not None and self._recorded.get(path, True) for path, codes in steps.items())

    def tracks(self, values: Mapping[Part, list[Any]], lanes: list[int], rows: np.ndarray | None) -> LaneTracks:
        """The tracks of some parts, each of which has equally many values."""
        count = len(next(iter(values.values())))
        kinds: dict[str, dict[int, list[Any]]] = defaultdict(dict)
        shapes: dict[int, dict[str, Any]] = defaultdict(dict)
        for part, own in values.items():
            if part.kind in OF_SHAPES:
                shapes[part.number][part.kind] = own
            else:
                kinds[part.kind][part.number] = own

        def track(kind: str, rows: ArrayLike | None = None) -> NodeTrack:
            by_node = np.array(list(kinds[kind].values()) if rows is None else rows)
            stacked = by_node.swapaxes(0, 1) if kinds[kind] else np.empty((count, 0))
            return NodeTrack(np.array(list(kinds[kind]), np.int32), stacked)

        stretches = NodeTrack(np.empty(0, np.int32), np.empty((count, 0)))
        if kinds["stretches"]:
            frames, sizes = np.array(kinds["stretches"][-1]), np.abs(self._resting).max(axis=(1, 2))
            differs = np.abs(frames - self._resting).max(axis=(0, 2, 3)) > 1e-5 * sizes
            stretches = NodeTrack(np.array(self.stretched, np.int32)[differs], frames[:, differs])
        return LaneTracks(
            lanes,
            locals=track("locals", _local_rows(list(kinds["locals"].values()))),
            stretches=stretches,
            visible=track("visible"),
            lenses=track("lenses"),
            shapes=[ShapeTrack(number, **changed) for number, changed in shapes.items()],
            lighting=np.array(kinds["lighting"][-1]) if kinds["lighting"] else None,
            rows=rows,
        )

    def _inputs(self, prims: Iterable[Sdf.Path], wanted: Callable[[str], bool] = bool) -> frozenset[Sdf.Path]:
        """The varying attributes of some prims whose names are wanted."""
        changes = self._changes
        return frozenset(path.AppendProperty(name) for path in prims for name in changes.get(path, ()) if wanted(name))

    def _node_parts(self, named: Mapping[int, Collection[str]]) -> Iterator[Part]:
        tree = self._tree

        def local(node: int, code: Usd.TimeCode) -> Any:
            return UsdGeom.XformCache(code).GetLocalTransformation(tree.prim(node))[0]

        def visible(node: int, code: Usd.TimeCode) -> bool:
            return is_shown(tree.prim(node), code)

        for node in self.moved:
            yield Part("locals", node, self._inputs([tree.paths[node]], _places), partial(local, node))
        if stretched := self.stretched:
            inputs = self._inputs({above for node in stretched for above in tree.paths[node].GetPrefixes()}, _places)
            yield Part("stretches", -1, inputs, lambda code: tree.stretches(stretched, UsdGeom.XformCache(code)))
        for node in sorted(named):
            if inputs := self._inputs([tree.paths[node]], "visibility".__eq__):
                yield Part("visible", node, inputs, partial(visible, node))
            inputs = self._inputs([tree.paths[node]], LENS_ATTRIBUTES.__contains__)
            if inputs and tree.prim(node).IsA(UsdGeom.Camera):
                yield Part("lenses", node, inputs, partial(tree.lens, node))

    def _lighting_parts(self) -> Iterator[Part]:
        """A light that moves smoothly follows its subject, and so leaves the lighting as it is."""
        meter = LightMeter(self._tree)
        places = {light: self._inputs([light], _places) for light in meter.lights}
        moved = {light for light, ops in places.items() if ops and self._are_held(ops)}
        inputs = self._inputs(meter.lights, lambda name: name.startswith("inputs:")).union(
            *(self._inputs(light.GetPrefixes(), "visibility".__eq__) for light in meter.lights),
            *(places[light] for light in moved),
        )
        if inputs:
            yield Part("lighting", -1, inputs, lambda code: meter.read(code, moved))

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

    def _shape_parts(self, number: int, shape: ShapePrim) -> Iterator[Part]:
        shapes, own = self.shapes, self._changes.get(shape.path, set())
        primvars = {
            role: self._inputs(shape.path.GetPrefixes(), {f"primvars:{name}", f"primvars:{name}:indices"}.__contains__)
            for role, name in shape.primvars.items()
        }
        forming = self._inputs([shape.path], SHAPING.__contains__).union(
            *(inputs for role, inputs in primvars.items() if inputs and self._is_per_vertex(shape, role))
        )
        if shape.path in shapes.skins and self.skeletal:
            forming = self._inputs(self._changes)
        if forming:
            stale = shape.path in shapes.skins or ("points" in own and not own & {"normals", "primvars:normals"})
            yield Part("geometries", number, forming, partial(shapes.geometry, shape, own_normals=not stale))
        shaders = (path for material in shape.materials if material for path in self._below.get(material, ()))
        if painting := self._inputs(shaders).union(*(inputs for role, inputs in primvars.items() if role != "uvs")):
            yield Part("looks", number, painting, partial(shapes.looks, shape))
        if shape.instancers:
            prims = {below for each in [shape.path, *dict(shape.instancers)] for below in self._below.get(each, ())}
            if placing := self._inputs(prims):
                yield Part("copies", number, placing, partial(shapes.copies, shape))

    def _is_per_vertex(self, shape: ShapePrim, role: str) -> bool:
        """Whether a primvar has values over the surface, and so is part of the geometry."""
        primvar = UsdGeom.PrimvarsAPI(self._tree.stage.GetPrimAtPath(shape.path)).GetPrimvar(shape.primvars[role])
        return bool(primvar) and primvar.GetInterpolation() != UsdGeom.Tokens.constant


def _places(name: str) -> bool:
    return name.startswith("xformOp")


def _local_rows(matrices: list[list[Any]]) -> np.ndarray:
    """(nodes, frames, 16) positions, rotations and stretches."""
    if not matrices:
        return np.empty(0)
    positions, wxyzs, stretches = transforms.decompose(np.array(list(map(as_matrices, matrices))))
    return np.concatenate([positions, wxyzs, stretches.reshape(*wxyzs.shape[:2], 9)], axis=-1)


class TrackReader:
    """Reads the tracks of some lanes that have the same properties, and remembers the latest value of each part."""

    def __init__(self, parts: ChangingParts, overrides: PropertyOverrides, bound: BoundSeries) -> None:
        self.parts, self.bound, self._overrides = parts, bound, overrides
        self._paths, self._finder = list(bound), SampleFinder(list(bound.values()))
        columns = {path: column for column, path in enumerate(self._paths)}
        self._columns = [[columns[path] for path in part.inputs if path in columns] for part in parts.all]
        # The series are followed by a column for each attribute that the stage steps, and last by the stage's time.
        self._steps: list[np.ndarray] = []
        watched = [own.copy() for own in self._columns]
        for own, part in zip(watched, parts.all, strict=True):
            for codes in map(parts.steps, part.inputs):
                if codes is not None and len(codes):
                    own.append(len(bound) + len(self._steps))
                    self._steps.append(codes)
                elif codes is None:
                    own.append(-1)
            if not own:  # Its samples in the stage are all alike.
                own.append(len(bound) + len(self._steps))
                self._steps.append(np.empty(0))
        self._inputs = np.array([column for own in watched for column in own], int)
        self._firsts = np.cumsum([0, *map(len, watched)])[:-1]
        self._latest_rows = np.full(len(bound) + len(self._steps) + 1, np.nan)
        self._latest: list[Any] = [None] * len(parts.all)
        units = defaultdict(list)  # One track replaces all that changes in a shape.
        for index, part in enumerate(parts.all):
            units[part.kind in OF_SHAPES or part.kind, part.number].append(index)
        self._units = [(own, all(parts.held[index] for index in own)) for own in units.values()]

    def rebind(self, bound: BoundSeries) -> None:
        """Take other series for the same attributes. What depends only on unchanged series is not read again."""
        series = [bound[path] for path in self._paths]
        self._latest_rows[: len(series)][[bound[path] is not self.bound[path] for path in self._paths]] = np.nan
        self.bound, self._finder = bound, SampleFinder(series)

    def read(self, times: np.ndarray, codes: np.ndarray, before_jump: np.ndarray, lanes: list[int]) -> list[LaneTracks]:
        """The tracks at N times on the take's clock, which are the stage's time `codes`.

        Parts that are blended share a track. Held ones are grouped by when they change, and have a row for each change.
        """
        if not self._units:
            return []
        values, dirty = self._values(times, codes, before_jump)
        dirty[0] = True
        groups: dict[bytes | None, list[int]] = defaultdict(list)
        for own, held in self._units:
            groups[(dirty[:, own].any(axis=1).tobytes() if len(times) > 1 else b"\1") if held else None] += own
        tracks = []
        for key, own in groups.items():
            fresh = np.frombuffer(key, bool) if key else np.ones(len(times), bool)
            frames = np.flatnonzero(fresh).tolist()
            chosen = {self.parts.all[index]: [values[frame][index] for frame in frames] for index in own}
            tracks.append(self.parts.tracks(chosen, lanes, np.cumsum(fresh) - 1 if key else None))
        return tracks

    def _values(
        self, times: np.ndarray, codes: np.ndarray, before_jump: np.ndarray
    ) -> tuple[list[list[Any]], np.ndarray]:
        """Each part's value at each frame, and (N, parts) whether it had to be read there."""
        passed = [np.searchsorted(steps, codes, "right") for steps in self._steps]
        rows = np.vstack([self._latest_rows, np.column_stack([self._finder.rows(times, before_jump), *passed, codes])])
        dirty = np.logical_or.reduceat((rows[1:] != rows[:-1])[:, self._inputs], self._firsts, axis=1)
        latest, values = self._latest, []
        for time, row, own in zip(times.tolist(), rows[1:], dirty, strict=True):
            if stale := np.flatnonzero(own).tolist():
                needed = {column for index in stale for column in self._columns[index]}
                wanted = {self._paths[column]: self._finder.value(column, row[column], time) for column in needed}
                if self._overrides.apply(wanted) and self.parts.skeletal:
                    self.parts.shapes.forget_skins()
                latest = latest.copy()
                for index in stale:
                    latest[index] = self.parts.all[index].read(Usd.TimeCode(row[-1]))
            values.append(latest)
        self._latest, self._latest_rows = latest, rows[-1].copy()
        return values, dirty
