"""The geoms of a compiled model as numbers: which collide, their triangles, and the box around them."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import mujoco
import numpy as np

if TYPE_CHECKING:
    from simtake.physics.urdf.meshes import Part

_ENDLESS = 5.0
"""Half the width that a plane without a size counts as."""


def kind_of(model: mujoco.MjModel, geom: int) -> str:
    """A geom's type as MJCF spells it."""
    return str(mujoco.mjtGeom(model.geom_type[geom]).name.removeprefix("mjGEOM_").lower())


def colliders(model: mujoco.MjModel, root: int) -> tuple[int, ...]:
    """The geoms of a body's tree that things collide with."""
    paired = np.isin(np.arange(model.ngeom), [model.pair_geom1, model.pair_geom2])
    collides = ((model.geom_contype | model.geom_conaffinity) != 0) | paired
    return tuple(np.flatnonzero(collides & (model.body_rootid[model.geom_bodyid] == root)).tolist())


def frames_in(data: mujoco.MjData, geoms: Sequence[int], body: int) -> Iterable[tuple[int, np.ndarray, np.ndarray]]:
    """Each geom with its position and its (3, 3) rotation of column vectors, in the frame of a body."""
    back = data.xmat[body].reshape(3, 3).T
    for geom in geoms:
        yield geom, back @ (data.geom_xpos[geom] - data.xpos[body]), back @ data.geom_xmat[geom].reshape(3, 3)


def bounds_of(model: mujoco.MjModel, data: mujoco.MjData, geoms: Sequence[int], body: int) -> np.ndarray:
    """(2, 3): the tight box around some geoms in the frame of a body. Planes count only if there is nothing else."""
    geoms = [geom for geom in geoms if kind_of(model, geom) != "plane"] or geoms
    boxes = np.array([at + extent(model, geom, turn) for geom, at, turn in frames_in(data, geoms, body)])
    return np.array([boxes[:, 0].min(axis=0), boxes[:, 1].max(axis=0)]).round(9) if len(boxes) else np.zeros((2, 3))


def extent(model: mujoco.MjModel, geom: int, turn: np.ndarray) -> np.ndarray:
    """(2, 3): the tight box around a turned geom, about its origin."""
    kind, size, along = kind_of(model, geom), model.geom_size[geom], np.abs(turn[:, 2])
    centre = np.zeros(3)
    if kind in ("mesh", "sdf"):
        points = vertices(model, geom) @ turn.T
        return np.array([points.min(axis=0), points.max(axis=0)])
    if kind in ("sphere", "capsule"):
        half = size[0] + along * size[1] * (kind == "capsule")
    elif kind == "cylinder":
        half = size[0] * np.linalg.norm(turn[:, :2], axis=1) + along * size[1]
    elif kind == "ellipsoid":
        half = np.linalg.norm(turn * size, axis=1)
    elif kind == "plane":
        half = np.abs(turn) @ [size[0] or _ENDLESS, size[1] or _ENDLESS, 0]
    else:
        centre, half = turn @ model.geom_aabb[geom, :3], np.abs(turn) @ model.geom_aabb[geom, 3:]
    return np.array([centre - half, centre + half])


def vertices(model: mujoco.MjModel, geom: int) -> np.ndarray:
    """(N, 3) those of a geom's mesh, in the geom's frame."""
    mesh = model.geom_dataid[geom]
    return np.array(model.mesh_vert[model.mesh_vertadr[mesh] :][: model.mesh_vertnum[mesh]], float)


def outline(model: mujoco.MjModel, geom: int) -> np.ndarray:
    """(N, 3) points in a geom's frame whose convex hull is the geom, or is just inside a round one."""
    kind, size = kind_of(model, geom), model.geom_size[geom]
    if kind in ("mesh", "sdf"):
        return vertices(model, geom)
    if kind not in ("sphere", "ellipsoid", "capsule", "cylinder"):
        low, high = extent(model, geom, np.eye(3)) - [[0, 0, 1e-3 * (kind == "plane")], [0, 0, 0]]
        return np.array(np.meshgrid(*zip(low, high, strict=True))).reshape(3, -1).T
    around = np.linspace(0, 2 * np.pi, 32, endpoint=False)
    tilts = np.linspace(0, np.pi / 2, 1 if kind == "cylinder" else 7)[:, None]
    x, y, z = np.broadcast_arrays(np.cos(tilts) * np.cos(around), np.cos(tilts) * np.sin(around), np.sin(tilts))
    dome = np.stack([x, y, z], axis=-1).reshape(-1, 3) * (size if kind == "ellipsoid" else size[0])
    dome[:, 2] += size[1] * (kind in ("capsule", "cylinder"))
    return np.unique(np.concatenate([dome, dome * [1, 1, -1]]).round(12), axis=0)


def triangles(model: mujoco.MjModel, geom: int) -> "Part":
    """A geom's surface in its own frame, with a mesh's texture coordinates."""
    from simtake.geometry.convex import hull  # The mesh libraries take a second to import.
    from simtake.physics.urdf.meshes import Part

    if kind_of(model, geom) != "mesh":
        solid = hull(outline(model, geom), np.eye(4))
        return Part(solid.points, solid.faces)
    mesh = model.geom_dataid[geom]
    rows = slice(model.mesh_faceadr[mesh], model.mesh_faceadr[mesh] + model.mesh_facenum[mesh])
    points, faces = vertices(model, geom), np.array(model.mesh_face[rows])
    if model.mesh_texcoordadr[mesh] < 0:
        return Part(points, faces)
    uvs = model.mesh_texcoord[model.mesh_texcoordadr[mesh] + model.mesh_facetexcoord[rows].ravel()]
    return Part(points[faces.ravel()], np.arange(faces.size).reshape(-1, 3), uvs=uvs * [1, -1] + [0, 1])
