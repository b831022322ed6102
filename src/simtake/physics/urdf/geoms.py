"""A link's visual and collision shapes as geoms, with the meshes, materials and textures that they share."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import mujoco
import numpy as np
import trimesh
from PIL import Image

from simtake.physics.urdf.assets import Assets
from simtake.physics.urdf.description import Link, Shape
from simtake.physics.urdf.meshes import Part

VISUAL_GROUP = 2
COLLISION_GROUP = 3
THINNEST = 1e-3
"""Metres. A flat mesh has no convex hull, so it collides as a plate of this thickness."""

_PLAIN_RGBA = np.array([0.75, 0.75, 0.75, 1.0])
_CREASE = np.radians(35)
_TYPES = {
    "box": mujoco.mjtGeom.mjGEOM_BOX,
    "sphere": mujoco.mjtGeom.mjGEOM_SPHERE,
    "cylinder": mujoco.mjtGeom.mjGEOM_CYLINDER,
    "capsule": mujoco.mjtGeom.mjGEOM_CAPSULE,
    "mesh": mujoco.mjtGeom.mjGEOM_MESH,
}


class Names:
    """Hands out names that differ within each kind of element."""

    def __init__(self) -> None:
        self._taken: set[tuple[str, str]] = set()

    def claim(self, kind: str, wanted: str) -> str:
        """`wanted`, or that with the lowest number that is free."""
        name, number = wanted, 1
        while (kind, name) in self._taken:
            number += 1
            name = f"{wanted}_{number}"
        self._taken.add((kind, name))
        return name


class GeomWriter:
    """Adds shapes to the bodies of one spec."""

    def __init__(self, spec: mujoco.MjSpec, assets: Assets) -> None:
        self._spec = spec
        self._assets = assets
        self._names = Names()
        self._added: dict[Hashable, str] = {}

    def add_shapes(self, body: mujoco.MjsBody, link: Link) -> None:
        """Give a body its link's shapes. Collision shapes are drawn only where the link has no visuals."""
        has_visuals = any(shape.is_visual for shape in link.shapes)
        for shape in link.shapes:
            if shape.is_visual:
                for mesh, part in self._meshes(shape):
                    material = self._material(shape, part)
                    self._add(body, link, shape, mesh, contype=0, conaffinity=0, group=VISUAL_GROUP, material=material)
            else:
                for mesh, _ in self._meshes(shape):
                    self._add(body, link, shape, mesh, group=COLLISION_GROUP if has_visuals else 0, rgba=_PLAIN_RGBA)

    def _add(self, body: mujoco.MjsBody, link: Link, shape: Shape, mesh: str, **settings: Any) -> None:
        name = shape.name or f"{link.name}_{'visual' if shape.is_visual else 'collision'}"
        geom = body.add_geom(name=self._names.claim("geom", name), type=_TYPES[shape.geometry.tag], **settings)
        geom.pos, geom.quat, geom.density = shape.origin.position, shape.origin.wxyz, 0
        if mesh:
            geom.meshname = mesh
        else:
            geom.size[: len(shape.size)] = shape.size

    def _meshes(self, shape: Shape) -> list[tuple[str, Part | None]]:
        """The name of each mesh that makes up a shape, with the part that it came from. A primitive has neither."""
        if shape.geometry.tag != "mesh":
            return [("", None)]
        file = self._assets.meshes[shape.geometry.attrib["filename"]]
        meshes: list[tuple[str, Part | None]] = []
        for index, part in enumerate(file.parts):
            key = (file.path, index, tuple(shape.size), shape.is_visual)
            if key not in self._added:
                scaled = part.transformed(np.diag(shape.size))
                name = self._names.claim("mesh", file.path.stem + ("" if shape.is_visual else "_collision"))
                self._added[key] = self._add_mesh(name, _drawable(scaled) if shape.is_visual else _solid(scaled))
            if self._added[key]:
                meshes.append((self._added[key], part))
        return meshes

    def _add_mesh(self, name: str, part: Part) -> str:
        if not len(part.faces):
            return ""
        mesh = self._spec.add_mesh(name=name, inertia=mujoco.mjtMeshInertia.mjMESH_INERTIA_SHELL)
        mesh.uservert, mesh.userface = part.vertices.ravel().tolist(), part.faces.ravel().tolist()
        if part.normals is not None:
            mesh.usernormal = part.normals.ravel().tolist()
        if part.uvs is not None:
            mesh.usertexcoord = (part.uvs * [1, -1] + [0, 1]).ravel().tolist()  # MuJoCo's images start at the top.
        return name

    def _material(self, shape: Shape, part: Part | None) -> str:
        """As in RViz, a mesh's own material wins over the URDF's."""
        name, rgba, image = "plain", _PLAIN_RGBA, None
        if part is not None and part.rgba is not None:
            name, rgba, image = self._assets.meshes[shape.geometry.attrib["filename"]].path.stem, part.rgba, part.image
        elif material := shape.material:
            if material.texture is not None:
                image = self._assets.images.get(material.texture.attrib["filename"])
            unstated = rgba if image is None else np.ones(4)
            name, rgba = material.name or "material", unstated if material.rgba is None else material.rgba
        key = (name, tuple(rgba), id(image))
        if key not in self._added:
            added = self._spec.add_material(name=self._names.claim("material", name), rgba=rgba)
            if image is not None:
                added.textures[int(mujoco.mjtTextureRole.mjTEXROLE_RGB)] = self._texture(name, image)
            self._added[key] = added.name
        return self._added[key]

    def _texture(self, name: str, image: Image.Image) -> str:
        if id(image) not in self._added:
            texture = self._spec.add_texture(
                name=self._names.claim("texture", name), type=mujoco.mjtTexture.mjTEXTURE_2D
            )
            texture.width, texture.height, texture.nchannel = *image.size, 3
            texture.data = image.convert("RGB").tobytes()
            self._added[id(image)] = texture.name
        return self._added[id(image)]


def _drawable(part: Part) -> Part:
    """The part with normals, and with the four vertices that MuJoCo asks of a mesh."""
    part = replace(part, faces=part.faces[trimesh.triangles.area(part.vertices[part.faces]) > 1e-15])
    if not len(part.faces):
        return part
    if part.normals is None or not part.normals[part.faces].any(axis=-1).all():
        part = _shaded(part)
    rows = np.resize(np.arange(len(part.vertices)), max(4, len(part.vertices)))
    normals, uvs = (None if values is None else values[rows] for values in (part.normals, part.uvs))
    return replace(part, vertices=part.vertices[rows], normals=normals, uvs=uvs)


def _shaded(part: Part) -> Part:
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


def _solid(part: Part) -> Part:
    """The part as something that has a convex hull."""
    points, inverse = np.unique(part.vertices, axis=0, return_inverse=True)
    axes = np.linalg.eigh(np.cov(points.T, bias=True))[1].T
    thin = axes[np.ptp(points @ axes.T, axis=0) < THINNEST / 100]
    if not len(thin):
        return Part(points, inverse.ravel()[part.faces])
    for axis in thin:
        points = np.concatenate([points - axis * THINNEST / 2, points + axis * THINNEST / 2])
    hull = trimesh.convex.convex_hull(points)
    return Part(np.array(hull.vertices), np.array(hull.faces))
