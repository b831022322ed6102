"""What stands where at one moment: a stage's shapes and cameras, in metres with Z up."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from simtake.core.arrangement import Arrangement
from simtake.display import Display
from simtake.display.shapes import Look
from simtake.display.surfaces import Geometry
from simtake.geometry import transforms

_POSES_AT_ONCE = 200_000
_CORNERS = np.array([[x, y, z] for x in (0, 1) for y in (0, 1) for z in (0, 1)], bool)


@dataclass(frozen=True)
class Piece:
    """One shape, wherever it is visible.

    Attributes:
        looks: One for each group of the geometry's triangles.
        matrices: (M, 4, 4) from the shape to the world, for row vectors.
        lively: It may move or change.
        endless: It stands for a floor without edges.
    """

    geometry: Geometry
    looks: list[Look]
    matrices: np.ndarray
    lively: bool = False
    endless: bool = False
    shadowless: bool = False

    @cached_property
    def corners(self) -> np.ndarray:
        """(M, 8, 3) of a box round each copy."""
        if "box" not in self.geometry:
            points, radii = self.geometry["positions"], self.geometry.get("sizes", 0) / 2
            self.geometry["box"] = np.where(_CORNERS, (points + radii).max(axis=0), (points - radii).min(axis=0))
        return self.geometry["box"] @ self.matrices[:, :3, :3] + self.matrices[:, None, 3, :3]


@dataclass(frozen=True)
class Moment:
    """The pieces at one time, and by its node the matrix and lens of each of the first environment's cameras."""

    pieces: list[Piece]
    cameras: dict[int, tuple[np.ndarray, np.ndarray]]


class Scenery:
    """An arrangement's stage, posed at any time."""

    def __init__(self, arrangement: Arrangement) -> None:
        self.display = Display(arrangement, recorded_cameras=True)
        self.scene = scene = self.display.description
        self._geometries = [dict(geometry) for geometry in scene["geometries"]]
        self._roots = np.tile(scene["toWorld"], (len(scene["homes"]), 1, 1))
        self._roots[:, 3, :3] = scene["origins"]
        depths = np.array([path.count("/") for path in scene["paths"]], int)
        self._levels = [np.flatnonzero(depths == depth) for depth in np.unique(depths)]

    def moments(self, times: np.ndarray) -> Iterator[Moment]:
        """The scene at each of some times. Poses are read for many at once, which takes hardly longer than for one."""
        step = max(1, _POSES_AT_ONCE // max(1, len(self._roots) * len(self.scene["bodies"])))
        for first in range(0, len(times), step):
            block = times[first : first + step]
            for time, placed in zip(block.tolist(), self.display.poses_at(block), strict=True):
                yield self._moment(placed, self.display.tracks_at(time))

    def _moment(self, placed: np.ndarray, tracks: list[dict[str, Any]]) -> Moment:
        worlds, visible, lively = self._nodes(placed, tracks)
        changed = defaultdict(list)
        lenses = {camera["node"]: camera["lens"] for camera in self.scene["cameras"]}
        for track in tracks:
            for change in track["shapes"]:
                changed[change["shape"]].append((track["lanes"], change))
            if 0 in track["lanes"]:
                lenses |= dict(zip(track["lenses"]["nodes"].tolist(), track["lenses"]["values"][0], strict=True))
        deforms = any("geometries" in change for each in changed.values() for _, change in each)
        pieces = []
        for number, shape in enumerate(self.scene["shapes"]):
            if deforms and shape.get("marker"):  # Bare bodies are then the points of what deforms.
                continue
            node = shape["node"]
            left = visible[:, node].copy()
            left[1:] &= not shape.get("shared")
            for lanes, change in changed.get(number, ()):
                own = np.array(lanes)[left[lanes]]
                pieces.append(self._piece(shape, change, worlds[own, node], lively[node]))
                left[lanes] = False
            if left.any():
                pieces.append(self._piece(shape, {}, worlds[left, node], lively[node]))
        drawn = [piece for piece in pieces if len(piece.matrices) and len(piece.geometry["positions"])]
        return Moment(drawn, {node: (worlds[0, node], lens) for node, lens in lenses.items()})

    def _piece(self, shape: dict[str, Any], change: dict[str, Any], worlds: np.ndarray, lively: bool) -> Piece:
        (geometry,) = change.get("geometries") or [self._geometries[shape["geometry"]]]
        (looks,) = change.get("looks") or [[self.scene["looks"][look] for look in shape["looks"]]]
        (copies,) = change.get("copies") or [shape.get("copies")]
        matrices = worlds if copies is None else (copies[None] @ worlds[:, None]).reshape(-1, 4, 4)
        lively = bool(lively or "geometries" in change or "copies" in change)
        geometry = dict(geometry) if "geometries" in change else geometry
        return Piece(geometry, looks, matrices, lively, "endless" in shape, "shadowless" in shape)

    def _nodes(self, placed: np.ndarray, tracks: list[dict[str, Any]]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each lane's (L, N, 4, 4) world matrices and (L, N) visibility, and which of the N nodes may change."""
        scene, lanes = self.scene, len(self._roots)
        worlds, visible = np.tile(scene["locals"], (lanes, 1, 1, 1)), np.tile(scene["visible"], (lanes, 1))
        stretches = np.tile(np.eye(3), (*visible.shape, 1, 1))
        stretches[:, scene["bodies"]] = scene["stretches"]
        lively, posed = np.zeros(visible.shape[1], bool), np.zeros(visible.shape, bool)
        for track in tracks:
            for name, target in (("locals", worlds), ("stretches", stretches), ("visible", visible)):
                if len(nodes := track[name]["nodes"]):
                    (values,) = track[name]["values"]
                    if name == "locals":
                        values = _matrices(values[:, :7], values[:, 7:].reshape(-1, 3, 3))
                    target[np.ix_(track["lanes"], nodes)] = values
                    lively[nodes] = True
        lively[scene["bodies"]] = True
        posed[:, scene["bodies"]] = known = np.isfinite(placed).all(axis=-1)
        lane, body = np.nonzero(known)
        worlds[lane, scene["bodies"][body]] = _matrices(placed[known], stretches[lane, scene["bodies"][body]])
        for nodes in self._levels:
            parents = scene["parents"][nodes]
            free = (scene["resets"][nodes] | (parents < 0))[:, None, None]
            above = np.where(free, self._roots[:, None], worlds[:, parents])
            worlds[:, nodes] = np.where(posed[:, nodes, None, None], worlds[:, nodes], worlds[:, nodes] @ above)
            visible[:, nodes] &= visible[:, parents] | (parents < 0)
            lively[nodes] |= lively[parents] & (parents >= 0)
        return worlds, visible, lively


def _matrices(placed: np.ndarray, stretches: np.ndarray) -> np.ndarray:
    matrices = transforms.matrices(placed[:, :3], placed[:, 3:])
    matrices[:, :3, :3] = stretches @ matrices[:, :3, :3]
    return matrices
