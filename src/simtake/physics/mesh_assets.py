"""Meshes and images as the assets of a MuJoCo spec."""

from dataclasses import replace

import mujoco
import numpy as np
import trimesh
from PIL import Image

from simtake.geometry.convex import thicken
from simtake.geometry.mesh import Mesh

_CREASE = np.radians(35)


def add_mesh(spec: mujoco.MjSpec, name: str, part: Mesh) -> str:
    """Add a part and return its name, which is empty if it has no triangles."""
    if not len(part.faces):
        return ""
    mesh = spec.add_mesh(name=name, inertia=mujoco.mjtMeshInertia.mjMESH_INERTIA_SHELL)
    mesh.uservert, mesh.userface = part.vertices.ravel().tolist(), part.faces.ravel().tolist()
    if part.normals is not None:
        mesh.usernormal = part.normals.ravel().tolist()
    if part.uvs is not None:
        mesh.usertexcoord = (part.uvs * [1, -1] + [0, 1]).ravel().tolist()  # MuJoCo's images start at the top.
    return name


def add_texture(spec: mujoco.MjSpec, name: str, image: Image.Image) -> str:
    """Add an image and return its name."""
    texture = spec.add_texture(name=name, type=mujoco.mjtTexture.mjTEXTURE_2D)
    texture.width, texture.height, texture.nchannel = *image.size, 3
    texture.data = image.convert("RGB").tobytes()
    return name


def visual_mesh(part: Mesh) -> Mesh:
    """The part with normals, and with the four vertices that MuJoCo asks of a mesh."""
    part = part.without_degenerate_faces(1e-15)
    if not len(part.faces):
        return part
    if part.normals is None or not part.normals[part.faces].any(axis=-1).all():
        part = _with_normals(part)
    rows = np.resize(np.arange(len(part.vertices)), max(4, len(part.vertices)))
    normals, uvs = (None if values is None else values[rows] for values in (part.normals, part.uvs))
    return replace(part, vertices=part.vertices[rows], normals=normals, uvs=uvs)


def _with_normals(part: Mesh) -> Mesh:
    """Give each corner the mean normal of the faces around it that meet its own at less than a crease."""
    shape = trimesh.Trimesh(part.vertices, part.faces, process=False)
    shape.merge_vertices()
    around = shape.faces_sparse.tocsr()[shape.faces.ravel()].tocoo()
    own, other = shape.face_normals[around.row // 3], shape.face_normals[around.col]
    weights = shape.area_faces[around.col] * (np.einsum("ij,ij->i", own, other) > np.cos(_CREASE))
    sums = np.column_stack([np.bincount(around.row, weights * axis, part.faces.size) for axis in other.T])
    normals = sums / np.linalg.norm(sums, axis=1, keepdims=True).clip(1e-300)
    corners = part.faces.ravel()
    columns = [part.vertices[corners], normals.round(5), *([] if part.uvs is None else [part.uvs[corners]])]
    distinct, faces = np.unique(np.hstack(columns), axis=0, return_inverse=True)
    uvs = None if part.uvs is None else distinct[:, 6:]
    return replace(part, vertices=distinct[:, :3], faces=faces.reshape(-1, 3), normals=distinct[:, 3:6], uvs=uvs)


def collision_mesh(part: Mesh) -> Mesh:
    """The part as something that has a convex hull."""
    points, inverse = np.unique(part.vertices, axis=0, return_inverse=True)
    thick = thicken(points)
    if len(thick) == len(points):
        return Mesh(points, inverse.ravel()[part.faces])
    hull = trimesh.convex.convex_hull(thick)
    return Mesh(np.array(hull.vertices), np.array(hull.faces))
