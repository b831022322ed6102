"""A gprim as it is drawn, under any scale: one of MuJoCo's primitives where that is exact, else a mesh."""

from typing import NamedTuple

import numpy as np
from pxr import Usd

from simtake.geometry import transforms
from simtake.geometry.convex import hull
from simtake.geometry.mesh import Mesh, triangulate
from simtake.geometry.primitives import CUBE_CORNERS, Primitive, circle, globe
from simtake.physics.from_usd.stage_source import PhysicsStage

_ROUND = ("Sphere", "Capsule", "Capsule_1", "Cylinder", "Cylinder_1", "Cone")
TYPES = ("Mesh", "Cube", "Plane", *_ROUND)

_SIDES, _RINGS = 64, 25
_CORNERS = CUBE_CORNERS[:, [1, 0, 2]]


class HeightField(NamedTuple):
    """A (rows, columns) grid of heights, and MuJoCo's four numbers for its size."""

    heights: np.ndarray
    size: tuple[float, ...]


class Geom(NamedTuple):
    """A shape, and its rigid (4, 4) pose in its body."""

    shape: Primitive | Mesh | HeightField
    frame: np.ndarray


def read_shape(source: PhysicsStage, prim: Usd.Prim) -> Geom | None:
    """The shape of a prim of one of `TYPES`, in its body's frame. None if it has no size."""
    kind = prim.GetTypeName()
    matrix = source.matrix(prim) @ np.linalg.inv(source.frame(source.owner(prim)))
    if kind not in ("Mesh", "Cube", "Sphere"):  # MuJoCo's shapes lie along Z.
        matrix[:3] = np.roll(matrix[:3], 2 - source.axis(prim, "axis"), axis=0)
    position, wxyz, stretch = transforms.decompose(matrix)
    frame, scale = transforms.matrices(position, wxyz), np.abs(np.diag(stretch))
    is_square = np.allclose(np.abs(stretch), np.diag(scale), rtol=0, atol=1e-5 * scale.max())
    if kind == "Mesh":
        # Rounded, so that the instances of a mesh come out equal and are stored once.
        return _mesh(source, prim, frame, stretch.round(7 - int(np.log10(scale.max() or 1))) + 0.0)
    if kind == "Plane":
        return _plane(source, prim, frame, stretch)
    if kind == "Cube":
        half = abs(source.get(prim, "size")) / 2
        if not (half * scale).max() > 0:
            return None
        is_box = is_square and scale.min() > 0
        return Geom(Primitive("box", tuple(half * scale)) if is_box else hull(half * _CORNERS @ stretch), frame)

    radius = source.get(prim, "radius", 0.0)
    top = 0.0 if kind == "Cone" else abs(source.get(prim, "radiusTop", radius))
    bottom, half = abs(source.get(prim, "radiusBottom", radius)), abs(source.get(prim, "height", 0.0)) / 2
    if not max(top, bottom) * scale.max() > 0:
        return None
    has_caps = kind.startswith(("Sphere", "Capsule"))
    is_round, is_even = np.isclose(scale[0], scale[1:], rtol=1e-4, atol=0)
    if is_square and top == bottom and scale.min() > 0:
        if has_caps and not half:
            radii = tuple(top * scale)
            return Geom(
                Primitive("sphere", radii[:1]) if is_round and is_even else Primitive("ellipsoid", radii), frame
            )
        if half and is_round and (is_even or not has_caps):
            return Geom(Primitive("capsule" if has_caps else "cylinder", (top * scale[0], half * scale[2])), frame)
    end = globe(_SIDES, _RINGS).reshape(-1, 3) if has_caps else circle(_SIDES)
    return Geom(hull(np.concatenate([top * end + [0, 0, half], bottom * end + [0, 0, -half]]) @ stretch), frame)


def _plane(source: PhysicsStage, prim: Usd.Prim, frame: np.ndarray, stretch: np.ndarray) -> Geom:
    sides = [source.get(prim, "width"), source.get(prim, "length")]
    halves = np.abs(sides if source.get(prim, "axis") == "Z" else sides[::-1]) * np.linalg.norm(stretch[:2], axis=1) / 2
    if stretch[2, 2] < 0:  # A mirror has reversed every axis of the frame.
        frame[1:3] *= -1
    return Geom(Primitive("plane", (*halves, 1.0)), frame)


def _mesh(source: PhysicsStage, prim: Usd.Prim, frame: np.ndarray, stretch: np.ndarray) -> Geom | None:
    points = np.array(source.get(prim, "points", []), float).reshape(-1, 3) @ stretch
    counts, indices = (np.array(source.get(prim, f"faceVertex{name}", []), int) for name in ("Counts", "Indices"))
    if not np.isfinite(points).all():
        raise source.error(prim, "has NaN or infinity in its points")
    if not len(points):
        return None
    if (counts < 0).any() or counts.sum() != len(indices) or ((indices < 0) | (indices >= len(points))).any():
        raise source.error(prim, "has faces that do not fit its points")
    corners, polygons = triangulate(points, counts, indices)
    faces = indices[corners[~np.isin(polygons, np.array(source.get(prim, "holeIndices", []), int))]]
    if (source.get(prim, "orientation") == "leftHanded") != (np.linalg.det(stretch) < 0):
        faces = faces[:, ::-1]
    return Geom(Mesh(points, faces).without_degenerate_faces(), frame)
