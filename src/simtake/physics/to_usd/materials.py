"""Colours, materials and textures as shared UsdPreviewSurface networks, and texture coordinates for surfaces."""

import hashlib
import math
import os
from functools import cache
from pathlib import Path
from typing import NamedTuple

import mujoco
import numpy as np
from PIL import Image
from pxr import Gf, Sdf, Vt

from simtake.core.colours import linear
from simtake.core.files import atomic
from simtake.geometry.transforms import unit
from simtake.physics.compat import PRIMITIVES_HAVE_UVS
from simtake.physics.names import names_of
from simtake.physics.to_usd.meshes import Corners, IndexedMesh
from simtake.physics.to_usd.prim_paths import WORLD, PrimPaths
from simtake.usd import specs
from simtake.usd.names import identifier
from simtake.usd.specs import Place, Types

_CUBE_AXES = np.array(
    [
        [[0, 0, -1], [0, -1, 0], [1, 0, 0]],
        [[0, 0, 1], [0, -1, 0], [-1, 0, 0]],
        [[1, 0, 0], [0, 0, 1], [0, 1, 0]],
        [[1, 0, 0], [0, 0, -1], [0, -1, 0]],
        [[1, 0, 0], [0, -1, 0], [0, 0, 1]],
        [[-1, 0, 0], [0, -1, 0], [0, 0, -1]],
    ],
    np.float64,
)
"""For each side of a cube map, in stored order: the directions of its image's right and down, and of its centre."""

_SEAMS = np.array([[1, 1, 0], [1, -1, 0], [1, 0, 1], [1, 0, -1], [0, 1, 1], [0, 1, -1]], np.float64)
"""Normals of the planes through the cube's centre and edges."""

_MOST_WARP = 0.004
"""How far, as a fraction of a side's image, interpolating along an edge may be from projecting it."""

_PANORAMA_HEIGHTS = (256, 512)

Rgba = tuple[float, float, float, float]

BINDING = ("MaterialBindingAPI",)
"""The schemas that a prim needs before `Materials.paint`."""

_Role = mujoco.mjtTextureRole

_SOURCES = {
    "diffuseColor": ((_Role.mjTEXROLE_RGB, "rgb"), (_Role.mjTEXROLE_RGBA, "rgb")),
    "opacity": ((_Role.mjTEXROLE_OPACITY, "r"), (_Role.mjTEXROLE_RGBA, "a"), (_Role.mjTEXROLE_RGB, "a")),
    "emissiveColor": ((_Role.mjTEXROLE_EMISSIVE, "rgb"),),
    "occlusion": ((_Role.mjTEXROLE_OCCLUSION, "r"), (_Role.mjTEXROLE_ORM, "r")),
    "roughness": ((_Role.mjTEXROLE_ROUGHNESS, "r"), (_Role.mjTEXROLE_ORM, "g")),
    "metallic": ((_Role.mjTEXROLE_METALLIC, "r"), (_Role.mjTEXROLE_ORM, "b")),
    "normal": ((_Role.mjTEXROLE_NORMAL, "rgb"),),
}
"""For each input of the surface shader, the layers and channels that can feed it, the best first."""

_COLOURS = ("diffuseColor", "emissiveColor")
_INPUT_TYPES = {"diffuseColor": Types.Color3f, "emissiveColor": Types.Color3f, "normal": Types.Normal3f}


class TextureMapping(NamedTuple):
    """How a material's textures lie on a surface.

    Attributes:
        sides: 0 for a flat image; for a cube map, the number of images stacked in it, 1 or 6.
        width: A cube map's width in pixels.
    """

    repeat: tuple[float, float]
    uniform: bool
    sides: int
    width: int


def _cube_sides(directions: np.ndarray) -> np.ndarray:
    """The side of a cube map that each direction meets."""
    return np.argmax(directions @ _CUBE_AXES[:, 2].T, axis=-1)


def _cube_uvs(directions: np.ndarray, sides: np.ndarray) -> np.ndarray:
    """Where in the image of the given sides, from 0 to 1, directions point."""
    local = np.einsum("...ij,...j->...i", _CUBE_AXES[sides], directions)
    return np.clip(0.5 + 0.5 * local[..., :2] / np.maximum(local[..., 2:], 1e-12), 0, 1)


def repeat_uvs(uvs: Corners, repeat: np.ndarray) -> Corners:
    """A surface's own texture coordinates, once a material's `texrepeat` is applied."""
    return Corners(uvs.values * repeat, uvs.indices) if PRIMITIVES_HAVE_UVS else uvs


def project_flat(surface: IndexedMesh, scale: np.ndarray) -> IndexedMesh:
    """Cast a flat image down Z. It spans 2 / `scale` metres, and the origin is at its centre."""
    points, faces = surface.points
    return surface._replace(uvs=Corners(points[:, :2] * scale * [0.5, -0.5] - 0.5, faces))


def wrap_cube_map(surface: IndexedMesh, scale: np.ndarray, mapping: TextureMapping) -> IndexedMesh:
    """Wrap a cube map around a surface, as seen from the origin once points are multiplied by `scale`.

    Triangles are cut where the cube's sides meet, and quartered where the projection bends too much for straight
    interpolation.
    """
    parts = [surface.points.expanded() * scale] + ([surface.normals.expanded()] if surface.normals else [])
    triangles = np.concatenate(parts, axis=-1, dtype=np.float64)
    for seam in _SEAMS:
        triangles = _cut(triangles, seam)
    for _ in range(4):
        triangles = _refine(triangles)
    sides = _cube_sides(triangles[..., :3].mean(axis=1))[:, None]
    margin = 0.5 / mapping.width  # Keeps filtering from reaching into the next side, or around the image.
    uvs = np.clip(_cube_uvs(triangles[..., :3], sides), margin, 1 - margin)
    if mapping.sides > 1:
        uvs[..., 1] = (uvs[..., 1] + sides) / mapping.sides
    each = np.arange(3 * len(triangles)).reshape(-1, 3)
    points, faces = np.unique((triangles[..., :3] / scale).reshape(-1, 3).round(9), axis=0, return_inverse=True)
    normals = Corners(unit(triangles[..., 3:]).reshape(-1, 3), each) if surface.normals else None
    return IndexedMesh(Corners(points, faces.reshape(-1, 3)), normals, Corners(uvs.reshape(-1, 2), each))


def _cut(triangles: np.ndarray, normal: np.ndarray) -> np.ndarray:
    """Split the (F, 3, values) triangles that cross a plane through the origin."""
    heights = triangles[..., :3] @ normal
    heights[np.abs(heights) < 1e-7 * np.abs(triangles[..., :3]).max()] = 0
    crossing = (heights.min(axis=1) < 0) & (heights.max(axis=1) > 0)
    heights = heights[crossing]
    alone = np.where((heights > 0).sum(axis=1) == 1, heights.argmax(axis=1), heights.argmin(axis=1))
    order = (alone[:, None] + np.arange(3)) % 3
    a, b, c = np.take_along_axis(triangles[crossing], order[..., None], axis=1).swapaxes(0, 1)
    above_a, above_b, above_c = np.take_along_axis(heights, order, axis=1).T[..., None]
    ab, ac = a + (b - a) * above_a / (above_a - above_b), a + (c - a) * above_a / (above_a - above_c)
    tips, lefts, rights = (np.stack(corners, axis=1) for corners in ((a, ab, ac), (ab, b, c), (ab, c, ac)))
    return np.concatenate([triangles[~crossing], tips, lefts[above_b[:, 0] != 0], rights[above_c[:, 0] != 0]])


def _refine(triangles: np.ndarray) -> np.ndarray:
    """Quarter the triangles along whose edges the image would slide."""
    middles = (triangles + np.roll(triangles, -1, axis=1)) / 2
    sides = _cube_sides(triangles[..., :3].mean(axis=1))[:, None]
    uvs = _cube_uvs(triangles[..., :3], sides)
    warp = np.abs(_cube_uvs(middles[..., :3], sides) - (uvs + np.roll(uvs, -1, axis=1)) / 2).max(axis=(1, 2))
    warped = warp > _MOST_WARP
    tips = np.stack([triangles[warped], middles[warped], np.roll(middles[warped], 1, axis=1)], axis=2)
    return np.concatenate([triangles[~warped], middles[warped], tips.reshape(-1, *triangles.shape[1:])])


def _pixels(model: mujoco.MjModel, texture: int) -> np.ndarray:
    """A texture's (height, width, channels) bytes, top row first. A cube map's sides are stacked."""
    height, width, channels = (int(each[texture]) for each in (model.tex_height, model.tex_width, model.tex_nchannel))
    return model.tex_data[model.tex_adr[texture] :][: height * width * channels].reshape(height, width, channels)


def _is_flat(model: mujoco.MjModel, texture: int) -> bool:
    """Whether a texture is one image, and not a cube map."""
    return int(model.tex_type[texture]) == int(mujoco.mjtTexture.mjTEXTURE_2D)


def panorama(model: mujoco.MjModel, texture: int) -> np.ndarray:
    """A sky as the RGB latitude-longitude image that a dome light takes, in the dome's own Y-up frame."""
    image = _pixels(model, texture)
    image = image[..., :3] if image.shape[2] >= 3 else image[..., [0, 0, 0]]
    if _is_flat(model, texture):
        return image
    width = image.shape[1]
    height = int(np.clip(2 * width, *_PANORAMA_HEIGHTS))
    latitude = (0.5 - (np.arange(height)[:, None] + 0.5) / height) * np.pi
    longitude = (1 - (np.arange(2 * height) + 0.5) / height) * np.pi
    across = np.cos(latitude)
    directions = np.stack(
        np.broadcast_arrays(across * np.sin(longitude), np.sin(latitude), across * np.cos(longitude)), -1
    )
    sides = _cube_sides(directions)
    texels = np.minimum(_cube_uvs(directions, sides) * width, width - 1).astype(int)
    return image[(sides * width + texels[..., 1]) % len(image), texels[..., 0]]


class TextureFiles:
    """Writes each distinct image once, under a name that its content decides, so none replaces another."""

    def __init__(self, model: mujoco.MjModel, stage: Path, assets: Path) -> None:
        self._model = model
        self._names = names_of(model, "tex")
        self._stage_folder = stage.absolute().parent
        self._folder = assets.absolute() / "textures"
        self._by_texture: dict[int, str] = {}
        self._by_content: dict[str, str] = {}
        self._skies: dict[int, tuple[str, float]] = {}

    def asset(self, texture: int) -> str:
        """The path, relative to the stage, of one of the model's textures."""
        if texture not in self._by_texture:
            name = self._names[texture].rpartition("/")[2] or "texture"
            self._by_texture[texture] = self.save(name, _pixels(self._model, texture))
        return self._by_texture[texture]

    def sky(self, texture: int) -> tuple[str, float]:
        """The path of a texture's `panorama`, and its mean brightness."""
        if texture not in self._skies:
            image = panorama(self._model, texture)
            self._skies[texture] = self.save("sky", image), float(linear(image[::4, ::4] / 255).mean())
        return self._skies[texture]

    def save(self, name: str, image: np.ndarray) -> str:
        """The path, relative to the stage, of an image."""
        digest = hashlib.sha256(repr(image.shape).encode() + image.tobytes()).hexdigest()[:12]
        if digest not in self._by_content:
            file = self._folder / f"{identifier(name)[:64]}_{digest}.png"
            if not file.is_file():
                with atomic(file) as partial:
                    Image.fromarray(image[..., 0] if image.shape[2] == 1 else image).save(partial, compress_level=2)
            relative = Path(os.path.relpath(file, self._stage_folder)).as_posix()
            self._by_content[digest] = relative if relative.startswith("../") else f"./{relative}"
        return self._by_content[digest]


class _Shading(NamedTuple):
    """All that a material adds to a colour. `layers` are (shader input, file, channel)."""

    specular: float = 0.5
    shininess: float = 0.5
    emission: float = 0.0
    metallic: float = -1.0
    roughness: float = -1.0
    layers: tuple[tuple[str, str, str], ...] = ()


class Materials:
    """Writes one material for each distinct look, when it is first used.

    Attributes:
        scope: The prim that holds the materials; empty until it is needed.
    """

    def __init__(self, layer: Sdf.Layer, model: mujoco.MjModel, paths: PrimPaths, files: TextureFiles) -> None:
        self._layer, self._model, self._prim_paths, self._files = layer, model, paths, files
        self._names = names_of(model, "mat")
        self.scope = ""
        self._finishes = {-1: _Shading()}
        self._paths: dict[tuple[_Shading, Rgba], str] = {}

    def mapping(self, material: int) -> TextureMapping | None:
        """How a material's textures lie on a surface; None if it has none."""
        if material < 0 or not self._finish(material).layers:
            return None
        model = self._model
        texture = next(iter(_layers(model, material).values()))[0]
        height, width = int(model.tex_height[texture]), int(model.tex_width[texture])
        sides = 0 if _is_flat(model, texture) else height // width
        return TextureMapping(
            tuple(model.mat_texrepeat[material].tolist()), bool(model.mat_texuniform[material]), sides, width
        )

    def paint(self, prim: Sdf.PrimSpec, material: int, rgba: Rgba, *, textured: bool = True) -> None:
        """Bind a prim to the look of a material, or of -1, in a colour; and colour it for viewers that skip that."""
        finish = self._finish(material) if textured else self._finish(material)._replace(layers=())
        if (finish, rgba) not in self._paths:
            self._paths[finish, rgba] = self._write(self._names[material] if material >= 0 else "", finish, rgba)
        specs.relate(prim, "material:binding", self._paths[finish, rgba])
        colour = specs.attribute(prim, "primvars:displayColor", Types.Color3fArray, Vt.Vec3fArray([rgba[:3]]))
        colour.colorSpace = "srgb_rec709_scene"
        if rgba[3] < 1:
            specs.attribute(prim, "primvars:displayOpacity", Types.FloatArray, Vt.FloatArray([rgba[3]]))

    def _finish(self, material: int) -> _Shading:
        if material not in self._finishes:
            numbers = {name: float(getattr(self._model, f"mat_{name}")[material]) for name in _Shading._fields[:-1]}
            for name in ("metallic", "roughness"):
                if numbers[name] == _unset(name):
                    numbers[name] = -1.0
            layers = tuple(
                (name, self._files.asset(texture), channel)
                for name, (texture, channel) in _layers(self._model, material).items()
            )
            self._finishes[material] = _Shading(**numbers, layers=layers)
        return self._finishes[material]

    def _write(self, name: str, finish: _Shading, rgba: Rgba) -> str:
        if not self.scope:
            self.scope = str(specs.define(self._layer, self._prim_paths.claim(WORLD, "Looks"), "Scope").path)
        code = "".join(f"{round(255 * min(max(each, 0), 1)):02x}" for each in rgba)
        place = self._prim_paths.claim(self.scope, name.rpartition("/")[2] or f"rgba_{code}")
        material = specs.define(self._layer, place, "Material")
        surface = _shader(material, "Surface", "UsdPreviewSurface")
        _connect(material, "outputs:surface", Types.Token, specs.attribute(surface, "outputs:surface", Types.Token))
        values = _surface_values(finish, rgba)
        for input_name, value in values.items():
            specs.attribute(surface, f"inputs:{input_name}", _INPUT_TYPES.get(input_name, Types.Float), value)
        if finish.layers:
            _write_layers(material, surface, finish, values)
        return place.path


@cache
def _unset(name: str) -> float:
    """What a material's `metallic` or `roughness` is when it is not given: -1, or in older versions 1."""
    spec = mujoco.MjSpec()
    return float(getattr(spec.add_material(), name))


def _layers(model: mujoco.MjModel, material: int) -> dict[str, tuple[int, str]]:
    """The texture and channel that feed each shader input."""
    layers: dict[str, tuple[int, str]] = {}
    for name, sources in _SOURCES.items():
        for role, channel in sources:
            texture = int(model.mat_texid[material, int(role)])
            if texture >= 0 and (channel != "a" or _pixels(model, texture)[..., 3:].min(initial=255) < 255):
                layers.setdefault(name, (texture, channel))
    if "diffuseColor" in layers and model.mat_emission[material] > 0:
        layers.setdefault("emissiveColor", layers["diffuseColor"])
    return layers


def _surface_values(finish: _Shading, rgba: Rgba) -> dict[str, float | Gf.Vec3f]:
    """The shader's inputs. Where a texture feeds one, this is what multiplies it."""
    files = {name: file for name, file, _ in finish.layers}
    colour = np.array(rgba[:3])
    # The usual match of a Phong exponent n to a microfacet slope is sqrt(2 / (n + 2)), and roughness is its root.
    roughness = 1.0 if "roughness" in files else (2 / (128 * max(finish.shininess, 0) + 2)) ** 0.25
    reflection = math.sqrt(0.08 * min(max(finish.specular, 0), 1))  # So that MuJoCo's default is USD's, 4%.
    values = {
        "diffuseColor": Gf.Vec3f(*linear(colour)),
        "roughness": finish.roughness if finish.roughness >= 0 else roughness,
        "metallic": finish.metallic if finish.metallic >= 0 else float("metallic" in files),
        "ior": (1 + reflection) / (1 - reflection),
        "opacity": min(rgba[3], 1.0),
    }
    if "emissiveColor" in files and files["emissiveColor"] != files.get("diffuseColor"):
        values["emissiveColor"] = Gf.Vec3f(finish.emission or 1.0)
    elif finish.emission > 0:
        values["emissiveColor"] = Gf.Vec3f(*linear(colour * finish.emission))
    return values


def _write_layers(
    material: Sdf.PrimSpec, surface: Sdf.PrimSpec, finish: _Shading, values: dict[str, float | Gf.Vec3f]
) -> None:
    reader = _shader(material, "Coordinates", "UsdPrimvarReader_float2")
    specs.attribute(reader, "inputs:varname", Types.String, "st")
    coordinates = specs.attribute(reader, "outputs:result", Types.Float2)
    for name, file, channel in finish.layers:
        texture = _shader(material, f"{name}Texture", "UsdUVTexture")
        _connect(texture, "inputs:st", Types.Float2, coordinates)
        specs.attribute(texture, "inputs:file", Types.Asset, Sdf.AssetPath(file))
        specs.attribute(texture, "inputs:sourceColorSpace", Types.Token, "sRGB" if name in _COLOURS else "raw")
        specs.attribute(texture, "inputs:wrapS", Types.Token, "repeat")
        specs.attribute(texture, "inputs:wrapT", Types.Token, "repeat")
        factor = 2.0 if name == "normal" else values.get(name, 1.0)
        scale = Gf.Vec4f(*Gf.Vec3f(factor), factor if channel == "a" else 1.0)
        specs.attribute(texture, "inputs:scale", Types.Float4, scale)
        if name == "normal":
            specs.attribute(texture, "inputs:bias", Types.Float4, Gf.Vec4f(-1, -1, -1, 0))
        output = specs.attribute(texture, f"outputs:{channel}", Types.Float3 if channel == "rgb" else Types.Float)
        _connect(surface, f"inputs:{name}", _INPUT_TYPES.get(name, Types.Float), output)


def _shader(material: Sdf.PrimSpec, name: str, shader_id: str) -> Sdf.PrimSpec:
    shader = specs.define(material.layer, Place(f"{material.path}/{name}"), "Shader")
    specs.uniform(shader, "info:id", Types.Token, shader_id)
    return shader


def _connect(prim: Sdf.PrimSpec, name: str, kind: Sdf.ValueTypeName, source: Sdf.AttributeSpec) -> None:
    spec = prim.attributes.get(name) or specs.attribute(prim, name, kind)
    spec.connectionPathList.explicitItems = [source.path]
