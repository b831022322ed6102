"""Floors that reach well past the subject."""

from dataclasses import replace

import numpy as np

from simtake.core import poses
from simtake.render.scenery import Piece
from simtake.render.survey import Survey
from simtake.usd.display.surfaces import Geometry

_REACH = 8
"""From the subject to where a floor has faded into the sky, in the subject's radii."""
_VASTEST = 100
"""A floor that reaches so many times further than is needed is cut down, since float32 would make it shimmer."""
_REPEATS = 200
_SQUARE = np.array([[-1, -1, 0], [1, -1, 0], [1, 1, 0], [-1, 1, 0]])
_SLATE = {"color": [0.15, 0.19, 0.25], "roughness": 1, "grid": True}


def stand_in(survey: Survey) -> list[Piece]:
    """A floor with a grid, for a scene that has none of its own."""
    if survey.ground is None:
        return []
    centre, corners = np.array([*survey.centre[:2], survey.ground]), _REACH * survey.radius * _SQUARE
    spacing = 10 ** np.floor(np.log10(survey.radius))
    square = _square(corners, (centre + corners)[:, :2] / spacing)
    return [Piece(square, [_SLATE], poses.matrices(centre, poses.IDENTITY_WXYZ)[None], endless=True)]


def widened(piece: Piece, survey: Survey) -> Piece:
    """An endless floor, of which a stage holds a part, carried on under the subject. Other pieces stay as they are."""
    if not piece.endless or not np.linalg.det(piece.matrices[0]):
        return piece
    points, inward = piece.geometry["positions"], np.linalg.inv(piece.matrices[0])
    centre = np.append(survey.centre, 1) @ inward[:, :3] * [1, 1, 0]
    half = _REACH * survey.radius * np.linalg.norm(inward[:3, :2], axis=0).max()
    away, reach = np.abs(centre).max(), np.ptp(points[:, :2], axis=0).min() / 2
    if np.ptp(points[:, 2]) or (half + away < reach and max(away, reach / _VASTEST) < max(half, poses.NEAR)):
        return piece
    corners = half * _SQUARE + [0, 0, points[0, 2]]
    uvs = piece.geometry.get("uvs", points[:, :2]).astype(np.float64)
    layout = np.linalg.lstsq(np.column_stack([points[:, :2], np.ones(len(points))]), uvs, rcond=None)[0]
    square = _square(corners, (centre + corners)[:, :2] @ layout[:2] + layout[2])
    matrices = poses.matrices(centre, poses.IDENTITY_WXYZ) @ piece.matrices
    return replace(piece, geometry=square, matrices=matrices, looks=piece.looks[-1:])


def _square(corners: np.ndarray, uvs: np.ndarray) -> Geometry:
    """`corners` lie round the square's own origin, and whole repeats are taken off `uvs`, so that float32 will do."""
    normals = np.tile([0, 0, 1], (4, 1))
    return {
        "positions": corners,
        "normals": normals,
        "uvs": uvs - _REPEATS * np.round(uvs.mean(axis=0) / _REPEATS),
        "indices": np.array([0, 1, 2, 0, 2, 3]),
        "groups": [6],
    }
