"""World poses of a stage's bodies, computed for many prims at a time."""

import re
from collections.abc import Sequence
from functools import reduce

import numpy as np
from pxr import Usd

from simtake.core.errors import InputError
from simtake.geometry.transforms import Poses
from simtake.usd.reader.source import Moments, Source, Track, read_tracks, stacked
from simtake.usd.reader.survey import Node
from simtake.usd.reader.transforms import Transforms, neutral, op_transforms

_GROUP_SIZE = 128
"""Enough prims to hide NumPy's overhead when few frames are read, and a bound on memory when all are."""

_PLAIN_STACK = re.compile(r"(translate[XYZ]? )*(orient )?(scale[XYZ]? )*")


class Group:
    """Prims with the same kinds of op, whose parents are in one group too.

    Attributes:
        parents: The row of each prim's parent in that group.
        columns: Where each prim is among the take's bodies; empty for a group of constant ancestors.
    """

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.parents: list[int] = []
        self.columns: list[int] = []
        self.children: list[Group] = []
        self._ops: list[Transforms | list[Track]] = []

    @property
    def tracks(self) -> list[Track]:
        return [op.track for node in self.nodes for op in node.ops if op.track]

    @property
    def is_plain(self) -> bool:
        """Whether the ops only shift, orient and scale, in that order, which USD interpolates as a take does."""
        stack = "".join(f"{op.kind} " for op in self.nodes[0].ops)
        return bool(_PLAIN_STACK.fullmatch(stack)) and not any(track.is_spline for track in self.tracks)

    def local(self, moments: Moments) -> Transforms:
        """Each prim's transform relative to its parent."""
        self._ops = self._ops or [self._prepared(index) for index in range(len(self.nodes[0].ops))]
        parts = (
            op_transforms(op.kind, read_tracks(each, moments, neutral(op.kind)), op.inverse)
            if isinstance(each, list)
            else each
            for op, each in zip(self.nodes[0].ops, self._ops, strict=True)
        )
        return reduce(Transforms.around, parts)

    def _prepared(self, index: int) -> Transforms | list[Track]:
        """One op of every prim: its tracks, or what it does if it is constant."""
        ops = [node.ops[index] for node in self.nodes]
        if ops[0].cancelled:
            return Transforms()
        if ops[0].track:
            return [op.track for op in ops if op.track]
        values = stacked([op.attribute.Get(Usd.TimeCode.EarliestTime()) for op in ops], neutral(ops[0].kind))
        return op_transforms(ops[0].kind, values[:, None].astype(np.float64), ops[0].inverse).simplified()


class Hierarchy:
    """The animated prims of a stage and their ancestors, as a tree of groups."""

    def __init__(self, source: Source, bodies: Sequence[Node]) -> None:
        self.paths = tuple(body.path for body in bodies)
        self.animated: list[Group] = []
        self._source = source
        self._root = Group()
        self._places: dict[Node | None, tuple[Group, int]] = {None: (self._root, 0)}
        self._unfilled: dict[object, Group] = {}
        for column, body in enumerate(bodies):
            lineage, node = [body], body.parent
            while node and node not in self._places:
                lineage.append(node)
                node = node.parent
            for each in reversed(lineage):
                self._place(each)
            group, row = self._places[body]
            group.columns.append(column)
            if row == 0:
                self.animated.append(group)

    def poses(self, codes: np.ndarray) -> Poses:
        """(N, B, 3) positions and (N, B, 4) orientations at N time codes, in metres with Z up."""
        moments, units = Moments(codes), self._source.units
        positions, wxyzs = np.empty((len(codes), len(self.paths), 3)), np.empty((len(codes), len(self.paths), 4))
        pending = [(group, Transforms()) for group in self._root.children]
        with self._source.reading(), np.errstate(all="ignore"):
            while pending:
                group, above = pending.pop()
                world = above[np.array(group.parents)].around(group.local(moments))
                pending.extend((child, world) for child in group.children)
                if group.columns:
                    points, turns = world.as_poses()
                    first, last = group.columns[0], group.columns[-1] + 1
                    columns = slice(first, last) if last - first == len(group.columns) else group.columns
                    positions[:, columns] = units.positions_from_stage(points).swapaxes(0, 1)
                    wxyzs[:, columns] = units.wxyzs_from_stage(turns).swapaxes(0, 1)
        if not (np.isfinite(positions).all() and np.isfinite(wxyzs).all()):
            frame, body = np.argwhere(~np.isfinite(np.concatenate([positions, wxyzs], axis=-1)))[0, :2]
            raise InputError(
                f"Cannot read {self._source.name}: the transform of {self.paths[body]} at time code "
                f"{codes[frame]:g} is not finite (NaN or infinity)."
            )
        return positions, wxyzs

    def _place(self, node: Node) -> None:
        parent, parent_row = self._places[node.parent]
        key = parent, tuple((op.kind, op.inverse, op.cancelled, op.track is None) for op in node.ops)
        group = self._unfilled.get(key)
        if group is None or len(group.nodes) == _GROUP_SIZE:
            group = self._unfilled[key] = Group()
            parent.children.append(group)
        self._places[node] = group, len(group.nodes)
        group.nodes.append(node)
        group.parents.append(parent_row)
