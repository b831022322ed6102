"""Mesh obstacles, from a file or from arrays."""

from typing import Any

import numpy as np

from simtake.cell.parts import ObstacleShape
from simtake.core.checks import numbers
from simtake.core.errors import InputError
from simtake.core.files import PathLike, existing
from simtake.geometry.mesh import Mesh


def mesh_shape(name: str, source: PathLike | tuple[Any, Any], scale: np.ndarray) -> ObstacleShape:
    """The shape in a file, or of a pair of vertices and faces."""
    if isinstance(source, tuple | list):
        if len(source) != 2:
            raise InputError(f"Mesh {name!r} needs a file, or a pair of vertices and faces.")
        vertices, faces = numbers(source[0], "vertices"), numbers(source[1], "faces")
    else:
        from simtake.geometry.mesh_files import read_mesh

        whole = Mesh.concatenate(read_mesh(existing(source)).parts)
        vertices, faces = whole.vertices, whole.faces
    if vertices.shape[1:] != (3,) or not np.isfinite(vertices).all():
        raise InputError(f"Mesh {name!r} needs finite vertices of shape (N, 3), not {vertices.shape}.")
    if faces.shape[1:] != (3,) or faces.dtype.kind not in "iu" or ((faces < 0) | (faces >= len(vertices))).any():
        raise InputError(f"Mesh {name!r} needs faces of shape (F, 3) that index its {len(vertices)} vertices.")
    vertices = vertices * scale
    faces = Mesh(vertices, faces).without_degenerate_faces().faces
    if not len(faces):
        raise InputError(f"Mesh {name!r} has no triangle with any area.")
    return ObstacleShape("mesh", vertices=vertices, faces=faces)
