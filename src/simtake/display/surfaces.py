"""Polygons with values on them, and the vertex arrays that a graphics card takes."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from simtake.display.packing import digest
from simtake.geometry.mesh import creased_normals, point_normals, shading_normals, triangulate

Geometry = dict[str, Any]
"""`positions` and any of `normals`, `uvs` and `colors`; then `indices` and `groups`, or for points `sizes`."""

_BY_POINT = ("vertex", "varying")
_MIXERS = np.random.default_rng(0).integers(1 << 62, 1 << 63, 16, np.uint64) * np.uint64(2) + np.uint64(1)


class Values(NamedTuple):
    """A primvar's (N, width) values, with its indices applied."""

    array: np.ndarray
    interpolation: str


@dataclass
class Surface:
    """A mesh as USD has it.

    Attributes:
        values: Any of `normals`, `uvs`, `colors` and `opacities`.
        subsets: The faces of each part that has a material of its own.
    """

    points: np.ndarray
    counts: np.ndarray
    indices: np.ndarray
    values: dict[str, Values] = field(default_factory=dict)
    subsets: Sequence[np.ndarray] = ()
    holes: np.ndarray = field(default_factory=lambda: np.empty(0, np.int32))
    left_handed: bool = False

    def key(self) -> tuple[object, ...]:
        """Equal for surfaces that give the same geometry."""
        arrays = [self.points, self.counts, self.indices, self.holes, *self.subsets]
        layout = tuple((name, each.interpolation) for name, each in self.values.items())
        return digest(*arrays, *(each.array for each in self.values.values())), layout, self.left_handed

    def geometry(self, *, weld: bool = True, smooth: bool = False) -> Geometry:
        """Triangles, in a group for each subset and a last one for the other faces.

        Args:
            weld: Join equal vertices. Without it they do not depend on where the points are, so frames can be blended.
            smooth: Where there are no normals, make ones that keep no edge sharp.
        """
        triangles, faces = triangulate(self.points, self.counts, self.indices)
        if self.left_handed:
            triangles = triangles[:, ::-1]
        values = {name: each for name, each in self.values.items() if self._fits(each)}
        if "normals" in values:
            values["normals"] = values["normals"]._replace(array=shading_normals(values["normals"].array))
        elif smooth:
            values["normals"] = Values(
                shading_normals(point_normals(self.points.astype(np.float64), self.indices[triangles])), "vertex"
            )
        else:
            normals = shading_normals(creased_normals(self.points.astype(np.float64), self.counts, self.indices))
            values["normals"] = Values(np.round(-normals if self.left_handed else normals, 4), "faceVarying")
        values["positions"] = Values(self.points, "vertex")
        if all(each.interpolation in _BY_POINT for each in values.values()):
            arrays = {name: each.array[: len(self.points)] for name, each in values.items()}
            triangles = self.indices[triangles]
        else:
            arrays = {name: self._by_corner(each) for name, each in values.items()}
            if weld:
                kept, vertices = _welded(np.column_stack(list(arrays.values())))
                arrays, triangles = {name: array[kept] for name, array in arrays.items()}, vertices[triangles]
        parts = np.full(len(faces), len(self.subsets))
        for part, subset in enumerate(self.subsets):
            parts[np.isin(faces, subset)] = part
        drawn = np.flatnonzero(~np.isin(faces, self.holes)) if len(self.holes) else np.arange(len(faces))
        order = drawn[np.argsort(parts[drawn], kind="stable")]
        return with_opacity(arrays) | {
            "indices": triangles[order].astype(np.uint16 if len(arrays["positions"]) < 0xFFFF else np.uint32),
            "groups": (3 * np.bincount(parts[drawn], minlength=len(self.subsets) + 1)).tolist(),
        }

    def _fits(self, values: Values) -> bool:
        needed = {"constant": 1, "uniform": len(self.counts), "faceVarying": len(self.indices)}
        return len(values.array) >= needed.get(values.interpolation, len(self.points))

    def _by_corner(self, values: Values) -> np.ndarray:
        match values.interpolation:
            case "constant":
                return np.repeat(values.array[:1], len(self.indices), axis=0)
            case "uniform":
                return np.repeat(values.array[: len(self.counts)], self.counts, axis=0)
            case "faceVarying":
                return values.array[: len(self.indices)]
        return values.array[self.indices]


def with_opacity(arrays: dict[str, np.ndarray]) -> Geometry:
    """Vertex arrays with `colors` and `opacities`, if there is either, as one array of four columns."""
    if "colors" in arrays or "opacities" in arrays:
        ones = np.ones((len(arrays["positions"]), 3))
        arrays["colors"] = np.column_stack([arrays.get("colors", ones), arrays.pop("opacities", ones[:, :1])])
    return {name: np.asarray(array, np.float32) for name, array in arrays.items()}


def _welded(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Which rows to keep, and which of those each row is. Sorting a hash is ten times as fast as sorting rows."""
    words = (rows.astype(np.float32) + np.float32(0)).view(np.uint32).astype(np.uint64)
    words *= _MIXERS[: words.shape[1]]
    hashes = ((words ^ (words >> np.uint64(29))) * _MIXERS[-1]).sum(axis=1)
    _, kept, places = np.unique(hashes, return_index=True, return_inverse=True)
    order = np.argsort(kept)  # In the order of first use, neighbouring triangles share the card's vertex cache.
    return kept[order], np.argsort(order)[places]
