"""Colours and materials as shared UsdPreviewSurface networks."""

import math
from typing import NamedTuple

import mujoco
import numpy as np
from pxr import Gf, Sdf, Vt

from simtake.core.colours import linear
from simtake.physics.naming import names_of
from simtake.physics.to_usd import specs, textures
from simtake.physics.to_usd.layout import WORLD, Layout
from simtake.physics.to_usd.mapping import Mapping
from simtake.physics.to_usd.specs import Place, Types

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


class _Finish(NamedTuple):
    """All that a material adds to a colour. `layers` are (shader input, file, channel)."""

    specular: float = 0.5
    shininess: float = 0.5
    emission: float = 0.0
    metallic: float = -1.0
    roughness: float = -1.0
    layers: tuple[tuple[str, str, str], ...] = ()


class Materials:
    """Writes one material for each distinct look, when it is first used."""

    def __init__(self, layer: Sdf.Layer, model: mujoco.MjModel, layout: Layout, files: textures.TextureFiles) -> None:
        self._layer, self._model, self._layout, self._files = layer, model, layout, files
        self._names = names_of(model, "mat")
        self._scope = ""
        self._spec = mujoco.MjSpec()
        self._unset = self._spec.add_material()  # Older versions have 1, not -1, for "not given".
        self._finishes = {-1: _Finish()}
        self._paths: dict[tuple[_Finish, Rgba], str] = {}

    def mapping(self, material: int) -> Mapping | None:
        """How a material's textures lie on a surface; None if it has none."""
        if material < 0 or not self._finish(material).layers:
            return None
        model = self._model
        texture = next(iter(_layers(model, material).values()))[0]
        height, width = int(model.tex_height[texture]), int(model.tex_width[texture])
        sides = 0 if textures.is_flat(model, texture) else height // width
        return Mapping(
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

    def _finish(self, material: int) -> _Finish:
        if material not in self._finishes:
            numbers = {name: float(getattr(self._model, f"mat_{name}")[material]) for name in _Finish._fields[:-1]}
            for name in ("metallic", "roughness"):
                if numbers[name] == getattr(self._unset, name):
                    numbers[name] = -1.0
            layers = tuple(
                (name, self._files.asset(texture), channel)
                for name, (texture, channel) in _layers(self._model, material).items()
            )
            self._finishes[material] = _Finish(**numbers, layers=layers)
        return self._finishes[material]

    def _write(self, name: str, finish: _Finish, rgba: Rgba) -> str:
        if not self._scope:
            self._scope = str(specs.define(self._layer, self._layout.claim(WORLD, "Looks"), "Scope").path)
        code = "".join(f"{round(255 * min(max(each, 0), 1)):02x}" for each in rgba)
        place = self._layout.claim(self._scope, name.rpartition("/")[2] or f"rgba_{code}")
        material = specs.define(self._layer, place, "Material")
        surface = _shader(material, "Surface", "UsdPreviewSurface")
        _connect(material, "outputs:surface", Types.Token, specs.attribute(surface, "outputs:surface", Types.Token))
        values = _surface_values(finish, rgba)
        for input_name, value in values.items():
            specs.attribute(surface, f"inputs:{input_name}", _INPUT_TYPES.get(input_name, Types.Float), value)
        if finish.layers:
            _write_layers(material, surface, finish, values)
        return place.path


def _layers(model: mujoco.MjModel, material: int) -> dict[str, tuple[int, str]]:
    """The texture and channel that feed each shader input."""
    layers: dict[str, tuple[int, str]] = {}
    for name, sources in _SOURCES.items():
        for role, channel in sources:
            texture = int(model.mat_texid[material, int(role)])
            if texture >= 0 and (channel != "a" or textures.pixels(model, texture)[..., 3:].min(initial=255) < 255):
                layers.setdefault(name, (texture, channel))
    if "diffuseColor" in layers and model.mat_emission[material] > 0:
        layers.setdefault("emissiveColor", layers["diffuseColor"])
    return layers


def _surface_values(finish: _Finish, rgba: Rgba) -> dict[str, float | Gf.Vec3f]:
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
    material: Sdf.PrimSpec, surface: Sdf.PrimSpec, finish: _Finish, values: dict[str, float | Gf.Vec3f]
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
