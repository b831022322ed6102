"""Floors that reach well past the subject."""

from dataclasses import replace

import numpy as np

from simtake.render.scenery import Piece
from simtake.render.survey import Survey
from simtake.usd.display.surfaces import Geometry

_REACH = 8
"""From the subject to where a floor has faded into the sky, in the subject's radii."""
_SQUARE = np.array([[-1, -1, 0], [1, -1, 0], [1, 1, 0], [-1, 1, 0]])
_SLATE = {"color": [0.15, 0.19, 0.25], "roughness": 1, "grid": True}


def stand_in(survey: Survey) -> list[Piece]:
    """A floor with a grid, for a scene that has none of its own."""
    if survey.ground is None:
        return []
    corners = _REACH * survey.radius * _SQUARE + [*survey.centre[:2], survey.ground]
    spacing = 10 ** np.floor(np.log10(survey.radius))
    return [Piece(_square(corners, corners[:, :2] / spacing), [_SLATE], np.eye(4)[None], endless=True)]


def widened(piece: Piece, survey: Survey) -> Piece:
    """An endless floor, of which a stage holds a part, carried on under the subject. Other pieces stay as they are."""
    if not piece.endless or not np.linalg.det(piece.matrices[0]):
        return piece
    points, inward = piece.geometry["positions"], np.linalg.inv(piece.matrices[0])
    centre = np.append(survey.centre, 1) @ inward[:, :3] * [1, 1, 0]
    half = _REACH * survey.radius * np.linalg.norm(inward[:3, :2], axis=0).max()
    if np.ptp(points[:, 2]) or half + np.abs(centre).max() < np.ptp(points[:, :2], axis=0).min() / 2:
        return piece
    corners = centre + half * _SQUARE + [0, 0, points[0, 2]]
    uvs = piece.geometry.get("uvs", points[:, :2])
    layout = np.linalg.lstsq(np.column_stack([points[:, :2], np.ones(len(points))]), uvs, rcond=None)[0]
    return replace(piece, geometry=_square(corners, corners[:, :2] @ layout[:2] + layout[2]), looks=piece.looks[-1:])


def _square(corners: np.ndarray, uvs: np.ndarray) -> Geometry:
    normals = np.tile([0, 0, 1], (4, 1))
    return {
        "positions": corners,
        "normals": normals,
        "uvs": uvs,
        "indices": np.array([0, 1, 2, 0, 2, 3]),
        "groups": [6],
    }
