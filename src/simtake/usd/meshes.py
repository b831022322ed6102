"""Meshes for USD's primitives, and normals for meshes that have none."""

import numpy as np
from pxr import Usd

_SIDES = 48
_ARC = np.linspace(0, np.pi / 2, 13)
_CREASE = np.cos(np.radians(30))
SIZES = ("size", "radius", "radiusTop", "radiusBottom", "height", "width", "length")
PRIMITIVES = ("Cube", "Plane", "Sphere", "Cone", "Cylinder", "Cylinder_1", "Capsule", "Capsule_1")
_AXES = {"X": [2, 0, 1], "Y": [1, 2, 0], "Z": [0, 1, 2]}
CUBE_FACES = np.array([[0, 1, 3, 2], [4, 6, 7, 5], [0, 4, 5, 1], [2, 3, 7, 6], [0, 2, 6, 4], [1, 5, 7, 3]])


def primitive_quads(prim: Usd.Prim, code: Usd.TimeCode | float) -> tuple[np.ndarray, np.ndarray]:
    """The (N, 3) points and (F, 4) quads of one of the `PRIMITIVES`."""
    kind, own = prim.GetTypeName(), prim.GetPrimDefinition().GetPropertyNames()
    sizes = {name: prim.GetAttribute(name).Get(code) or 0.0 for name in SIZES if name in own}
    axis = _AXES.get(prim.GetAttribute("axis").Get() if "axis" in own else "Z", _AXES["Z"])
    if kind == "Cube":
        return (np.array(list(np.ndindex(2, 2, 2))) - 0.5) * sizes["size"], CUBE_FACES
    if kind == "Plane":  # Its width runs along X, or along Z where it faces X.
        sides = [sizes["width"], sizes["length"]][:: 1 if axis == _AXES["Z"] else -1]
        corners = np.array([[-1, -1, 0], [1, -1, 0], [1, 1, 0], [-1, 1, 0]]) * [*sides, 0] / 2
        return corners[:, axis], np.arange(4)[None]
    bottom, top = (sizes.get(name, sizes.get("radius", 0.0)) for name in ("radiusBottom", "radiusTop"))
    half = sizes.get("height", 0.0) / 2
    if kind.startswith(("Cylinder", "Cone")):
        outline = np.array([(0, -half), (bottom, -half), *[(top, half)] * (kind != "Cone"), (0, half)])
    else:
        lower = np.column_stack([bottom * np.sin(_ARC), -half - bottom * np.cos(_ARC)])
        upper = np.column_stack([top * np.cos(_ARC), half + top * np.sin(_ARC)])
        outline = np.concatenate([lower, upper[kind == "Sphere" :]])
    points, faces = _revolved(outline)
    return points[:, axis], faces


def _revolved(outline: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The surface that (radius, height) pairs sweep about Z, from the lower pole to the upper."""
    angles = np.arange(_SIDES) * 2 * np.pi / _SIDES
    radii, heights = outline[1:-1, :1], outline[1:-1, 1:]
    rings = np.stack(np.broadcast_arrays(radii * np.cos(angles), radii * np.sin(angles), heights), -1).reshape(-1, 3)
    points = np.concatenate([[[0, 0, outline[0, 1]]], rings, [[0, 0, outline[-1, 1]]]])
    grid = (np.arange(len(outline) * _SIDES).reshape(-1, _SIDES) - _SIDES + 1).clip(0, len(points) - 1)
    beside = np.roll(grid, -1, axis=1)
    return points, np.stack([grid[:-1], beside[:-1], beside[1:], grid[1:]], -1).reshape(-1, 4)


def faces_of(quads: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The vertex counts and indices of (F, 4) quads. One that repeats a point, as at a pole, is a triangle."""
    distinct = quads != np.roll(quads, 1, axis=1)
    return distinct.sum(axis=1), quads[distinct]


def is_sound(points: np.ndarray, counts: np.ndarray, indices: np.ndarray) -> bool:
    """Whether the faces and the points of a mesh fit each other."""
    fits = counts.sum() == len(indices) and counts.min(initial=1) > 0
    return bool(fits and indices.min(initial=0) >= 0 and indices.max(initial=-1) < len(points))


def creased_normals(points: np.ndarray, counts: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """For each corner, the mean normal of those faces at its point that lie nearly flat with its own."""
    starts = np.cumsum(counts) - counts
    following = np.arange(1, len(indices) + 1)
    following[starts + counts - 1] = starts
    faces = _unit(np.add.reduceat(np.cross(points[indices], points[indices[following]]), starts))
    places = np.unique(points, axis=0, return_inverse=True)[1].reshape(-1)[indices]
    order = np.argsort(places, kind="stable")
    places, own = places[order], np.repeat(faces, counts, axis=0)[order]
    sums, first = own.copy(), np.arange(len(own))
    for step in range(1, 2 * _SIDES):  # Sorted by point, the corners that meet there are neighbours.
        first = first[first + step < len(own)]
        first = first[places[first] == places[first + step]]
        smooth = first[np.einsum("ij,ij->i", own[first], own[first + step]) > _CREASE]
        sums[smooth] += own[smooth + step]
        sums[smooth + step] += own[smooth]
    return _unit(sums)[np.argsort(order)]


def _unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-300)
