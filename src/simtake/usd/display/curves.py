"""Curves as tubes."""

import numpy as np
from pxr import Usd
from scipy.interpolate import BSpline

from simtake.usd.display.polygons import unit
from simtake.usd.display.surfaces import Surface, Values

_STEPS = 8
_HAIRLINE = 0.004
"""The width of a curve that gives none, as a part of its size."""

_BASES = {
    "bezier": np.array([[-1, 3, -3, 1], [3, -6, 3, 0], [-3, 3, 0, 0], [1, 0, 0, 0]]),
    "bspline": np.array([[-1, 3, -3, 1], [3, -6, 3, 0], [-3, 0, 3, 0], [1, 4, 1, 0]]) / 6,
    "catmullRom": np.array([[-1, 3, -3, 1], [2, -5, 4, -1], [-1, 0, 1, 0], [0, 2, 0, 0]]) / 2,
}


def tubes(prim: Usd.Prim, code: Usd.TimeCode, points: np.ndarray, values: dict[str, Values]) -> Surface | None:
    """A `BasisCurves` or `NurbsCurves` prim as one surface, or None if its arrays do not fit each other.

    `values` are its `widths` and colours.
    """
    counts = np.array(prim.GetAttribute("curveVertexCounts").Get(code) or [], int)
    if counts.sum() != len(points) or counts.min(initial=0) < 0:
        return None
    lines = _nurbs(prim, code, points, counts) if prim.GetTypeName() == "NurbsCurves" else _basis(prim, points, counts)
    if lines is None:
        return None
    sizes = np.array([len(line) for line in lines])
    along = {name: _along(each, counts, sizes) for name, each in values.items()}
    centres = np.concatenate(lines)
    radii = along.pop("widths", _HAIRLINE * np.linalg.norm(np.ptp(points, axis=0)) * np.ones((1, 1))) / 2
    sides = 8 if len(centres) < 20_000 else 3
    turns = np.arange(sides)[:, None] * 2 * np.pi / sides
    across, over = (np.concatenate(each)[:, None] for each in zip(*map(_frames, lines), strict=True))
    normals = np.cos(turns) * across + np.sin(turns) * over
    rings = np.arange(len(centres) * sides).reshape(-1, sides)
    starts = np.delete(rings, np.cumsum(sizes[sizes > 0]) - 1, axis=0)
    beside = np.roll(starts, -1, axis=1)
    quads = np.stack([starts, beside, beside + sides, starts + sides], axis=-1).reshape(-1, 4)
    spread = {name: Values(np.repeat(array, sides, axis=0), "vertex") for name, array in along.items()}
    spread["normals"] = Values(normals.reshape(-1, 3), "vertex")
    skin = (centres[:, None] + radii[:, None] * normals).reshape(-1, 3)
    return Surface(skin, np.full(len(quads), 4), quads.ravel(), spread)


def _basis(prim: Usd.Prim, points: np.ndarray, counts: np.ndarray) -> list[np.ndarray]:
    kind, basis, wrap = (prim.GetAttribute(name).Get() for name in ("type", "basis", "wrap"))
    stride = 3 if basis == "bezier" else 1
    weights = np.vander(np.linspace(0, 1, _STEPS + 1), 4) @ _BASES.get(basis, _BASES["bspline"])
    lines = []
    for line in np.split(points, np.cumsum(counts)[:-1]):
        cubic = kind == "cubic" and len(line) > 1
        if wrap == "periodic":
            line = np.concatenate([line, line[: 4 - stride if cubic else 1]])
        elif wrap == "pinned" and cubic and stride == 1:
            line = np.concatenate([[2 * line[0] - line[1]], line, [2 * line[-1] - line[-2]]])
        if cubic and len(line) >= 4:
            spans = weights @ line[np.arange(0, len(line) - 3, stride)[:, None] + np.arange(4)]
            line = np.concatenate([spans[:, :-1].reshape(-1, 3), spans[-1, -1:]])
        lines.append(line)
    return lines


def _nurbs(prim: Usd.Prim, code: Usd.TimeCode, points: np.ndarray, counts: np.ndarray) -> list[np.ndarray] | None:
    orders, knots, weights = (
        np.array(prim.GetAttribute(name).Get(code) or []) for name in ("order", "knots", "pointWeights")
    )
    if len(orders) != len(counts) or len(knots) != (counts + orders).sum():
        return None
    weights = weights[:, None] if len(weights) == len(points) else np.ones((len(points), 1))
    controls = np.split(np.hstack([points * weights, weights]), np.cumsum(counts)[:-1])
    lines = []
    for control, order, own in zip(controls, orders, np.split(knots, np.cumsum(counts + orders)[:-1]), strict=True):
        try:
            line = BSpline(own, control, order - 1)(np.linspace(own[order - 1], own[-order], _STEPS * len(control)))
        except ValueError:
            return None
        lines.append(line[:, :3] / line[:, 3:])
    return lines


def _along(values: Values, counts: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Values at each point of lines that have `sizes` points, from curves that have `counts`."""
    array = values.array
    if values.interpolation == "uniform" and len(array) == len(counts):
        return np.repeat(array, sizes, axis=0)
    if values.interpolation == "constant" or len(array) < 2:
        return np.repeat(array[:1], sizes.sum(), axis=0)
    ends = np.round(np.cumsum([0, *counts]) * len(array) / counts.sum())  # Varying values are fewer than the points.
    places = np.concatenate([np.linspace(ends[i], ends[i + 1] - 1, size) for i, size in enumerate(sizes)])
    return np.column_stack([np.interp(places, np.arange(len(array)), column) for column in array.T])


def _frames(line: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Two directions across a line at each point, from the axis that it least runs along, so they seldom twist."""
    tangents = unit(np.gradient(line, axis=0) if len(line) > 1 else line * 0)
    axes = np.vstack([np.eye(3), unit(np.array([[1.0, 1, 1], [1, -1, 1], [-1, 1, 1], [1, 1, -1]]))])
    across = unit(np.cross(tangents, axes[np.argmin(np.abs(tangents @ axes.T).max(axis=0, initial=0))]))
    return across, np.cross(tangents, across)
