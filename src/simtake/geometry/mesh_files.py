"""Mesh files as triangles, one part for each material, in metres with Z up."""

import codecs
import io
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import collada
import numpy as np
import trimesh
from PIL import Image

from simtake.core.errors import InputError, SimtakeError, listing
from simtake.core.limits import check_picture
from simtake.core.path_case import existing_file
from simtake.core.xml_files import read_bytes, xml_bytes
from simtake.geometry.mesh import Mesh

FORMATS = (".stl", ".dae", ".obj", ".glb", ".gltf", ".ply", ".off")

_TO_Z_UP = {
    "Y_UP": np.array([[1.0, 0, 0], [0, 0, -1], [0, 1, 0]]),
    "X_UP": np.array([[0.0, -1, 0], [0, 0, -1], [1, 0, 0]]),
}
# These converters write Y_UP whatever the data is, and ROS, which ignores the tag, shows their files unrotated.
_SAYS_Y_UP_REGARDLESS = re.compile("VCGLab|MeshLab|Assimp", re.IGNORECASE)


@dataclass
class MeshFile:
    """One file's parts, the other files that it drew on, and what of it was missing or could not be kept."""

    path: Path
    parts: list[Mesh] = field(default_factory=list)
    companions: list[Path] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)
    has_vertex_colours: bool = False
    permits: Callable[[Path], bool] = bool

    def companion(self, name: str) -> Path | None:
        """Find a material library, image or buffer that the file names."""
        plain = name.strip().replace("\\", "/").removeprefix("file://")
        spellings = (plain, unquote(plain), plain.rpartition("/")[2])
        folders = (self.path.parent, *(each.parent for each in self.companions))
        there = filter(None, (existing_file(folder / each) for each in spellings for folder in folders))
        found = next(filter(self.permits, there), None)
        if found:
            self.companions.append(found)
        else:
            self.missing.append(f"{name} (named in {self.path.name})")
        return found


def read_mesh(path: Path, permits: Callable[[Path], bool] = bool) -> MeshFile:
    """Read a mesh file of any of the `FORMATS`. A file that it names counts as missing unless `permits` it."""
    suffix = path.suffix.lower()
    if suffix not in FORMATS:
        raise InputError(f"{path} is not in a mesh format that can be read. Convert it to one of {listing(FORMATS)}.")
    content = read_bytes(path)
    if content.startswith(b"version https://git-lfs"):
        raise InputError(f"{path} is a Git LFS pointer, not the mesh itself. Run `git lfs pull` in its repository.")
    mesh = MeshFile(path, permits=permits)
    try:
        parts = _collada_parts(mesh) if suffix == ".dae" else _trimesh_parts(mesh, content)
    except SimtakeError:
        raise
    except Exception as error:  # The readers raise whatever a damaged file happens to cause.
        raise InputError(f"{path} is not a readable {suffix[1:].upper()} mesh: {error}") from None
    mesh.parts = [part for part in parts if len(part.faces)]
    if not mesh.parts:
        raise InputError(f"{path} holds no triangles: it is empty, cut short or not {suffix[1:].upper()}.")
    if not all(np.isfinite(part.vertices).all() for part in mesh.parts):
        raise InputError(f"{path} has vertices that are not finite (NaN or infinity).")
    return mesh


def read_image(path: Path) -> Image.Image:
    """Read a texture."""
    check_picture(path)
    try:
        return Image.open(io.BytesIO(read_bytes(path))).convert("RGB")
    except (OSError, Image.DecompressionBombError):
        raise InputError(f"{path} is not a readable image. Save it as PNG or JPEG.") from None


class _Companions(trimesh.resolvers.FilePathResolver):
    """Gives trimesh the files that a mesh names, noting each."""

    def __init__(self, mesh: MeshFile) -> None:
        super().__init__(str(mesh.path))
        self._mesh, self.file_name = mesh, mesh.path.name  # trimesh calls the parts after it.

    def get(self, name: str) -> bytes:
        if (path := self._mesh.companion(name)) is None:
            raise FileNotFoundError(f"it needs {name}, which is missing")
        return _clean_text(read_bytes(path), path) if path.suffix.lower() == ".mtl" else read_bytes(path)


def _clean_text(content: bytes, path: Path) -> bytes:
    """UTF-8 without a BOM or undecodable bytes, either of which trips trimesh."""
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise InputError(f"{path} is UTF-16 text. Save it as UTF-8.")
    return content.decode("utf-8-sig", "replace").encode()


def _trimesh_parts(mesh: MeshFile, content: bytes) -> list[Mesh]:
    kind = mesh.path.suffix.lower()[1:]
    is_binary_stl = len(content) == 84 + 50 * int.from_bytes(content[80:84], "little")
    if kind in ("obj", "gltf") or (kind == "stl" and not is_binary_stl):
        content = _clean_text(content, mesh.path)
    scene = trimesh.load(io.BytesIO(content), file_type=kind, resolver=_Companions(mesh), force="scene", process=False)
    upright = _TO_Z_UP["Y_UP"] if kind in ("glb", "gltf") else np.eye(3)
    parts = []
    for node in sorted(scene.graph.nodes_geometry, key=str):
        matrix, name = scene.graph[node]
        if isinstance(shape := scene.geometry[name], trimesh.Trimesh) and len(shape.faces):
            parts.append(_trimesh_part(shape, mesh).transformed((upright @ matrix[:3, :3]).T, upright @ matrix[:3, 3]))
    return parts


def _trimesh_part(shape: trimesh.Trimesh, mesh: MeshFile) -> Mesh:
    # trimesh makes up normals on demand, smooth across every edge; only those from the file are in its cache by now.
    normals = np.array(shape.vertex_normals) if "vertex_normals" in shape._cache else None
    part = Mesh(np.array(shape.vertices), np.array(shape.faces), normals)
    visual = shape.visual
    if visual.kind in ("vertex", "face"):
        colours = (visual.vertex_colors if visual.kind == "vertex" else visual.face_colors) / 255
        mesh.has_vertex_colours |= bool(np.ptp(colours, axis=0).any())
        return replace(part, rgba=colours.mean(axis=0))
    if visual.kind != "texture":
        return part
    material = visual.material
    if isinstance(material, trimesh.visual.material.PBRMaterial):
        image, factor = material.baseColorTexture, material.baseColorFactor
        rgba = np.ones(4) if factor is None else factor / 255
    elif "kd" in material.kwargs or getattr(material.image, "format", None):
        image = material.image
        rgba = material.diffuse / 255 if image is None else np.ones(4)
        rgba[3] = float(np.ravel(material.kwargs.get("d", 1.0))[0])
    else:  # The placeholder that trimesh gives a mesh with texture coordinates and no material.
        image = rgba = None
    return replace(part, uvs=visual.uv, rgba=rgba, image=image)


def _collada_parts(mesh: MeshFile) -> list[Mesh]:
    tolerated = [collada.common.DaeUnsupportedError, collada.common.DaeBrokenRefError]
    document = collada.Collada(io.BytesIO(xml_bytes(mesh.path)), ignore=tolerated)
    makers = (
        each.text or "" for tag in ("author", "authoring_tool") for each in document.xmlnode.findall(f".//{{*}}{tag}")
    )
    is_misstated = any(map(_SAYS_Y_UP_REGARDLESS.search, makers))
    up_axis = "Z_UP" if is_misstated else document.xmlnode.findtext(".//{*}up_axis", "Z_UP").strip()
    linear = _TO_Z_UP.get(up_axis, np.eye(3)) * (document.assetInfo.unitmeter or 1.0)
    images: dict[str, Image.Image | None] = {}
    parts = []
    scene = document.scene or next(iter(document.scenes), None)
    for placed in scene.objects("geometry") if scene else []:
        for primitive in placed.original.primitives:
            triangles = primitive.triangleset() if hasattr(primitive, "triangleset") else primitive
            if isinstance(triangles, collada.triangleset.TriangleSet) and len(triangles):
                part = _collada_triangles(triangles)
                if binding := placed.materialnodebysymbol.get(primitive.material):
                    part = _with_effect(part, binding.target.effect, mesh, images)
                parts.append(part.transformed((linear @ placed.matrix[:3, :3]).T, linear @ placed.matrix[:3, 3]))
    return parts


def _collada_triangles(triangles: Any) -> Mesh:
    """COLLADA indexes positions, normals and texture coordinates apart; here each combination is one vertex."""
    sources = {"vertices": (triangles.vertex, triangles.vertex_index)}
    if triangles.normal is not None:
        sources["normals"] = (triangles.normal, triangles.normal_index)
    if len(triangles.texcoordset):
        sources["uvs"] = (triangles.texcoordset[0][:, :2], triangles.texcoord_indexset[0])
    corners = np.column_stack([indices.ravel() for _, indices in sources.values()])
    distinct, faces = np.unique(corners, axis=0, return_inverse=True)
    arrays = {
        name: values[rows].astype(float) for (name, (values, _)), rows in zip(sources.items(), distinct.T, strict=True)
    }
    return Mesh(faces=faces.reshape(-1, 3), **arrays)


def _with_effect(part: Mesh, effect: Any, mesh: MeshFile, images: dict[str, Image.Image | None]) -> Mesh:
    if isinstance(effect.diffuse, collada.material.Map):
        name = effect.diffuse.sampler.surface.image.path
        if name not in images:
            images[name] = read_image(path) if (path := mesh.companion(name)) else None
        return part if images[name] is None else replace(part, rgba=np.ones(4), image=images[name])
    return part if effect.diffuse is None else replace(part, rgba=np.array([*effect.diffuse, 1.0][:4]).clip(0, 1))
