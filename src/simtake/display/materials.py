"""Reading USD materials as the numbers and images of a metallic-roughness surface."""

import io
import re
import warnings
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from PIL import Image
from pxr import Sdf, Usd, UsdShade

from simtake.core import limits
from simtake.core.diagnostics import Notes
from simtake.core.errors import InputError
from simtake.display.format import ImageMap, MapName
from simtake.display.nodes import REST
from simtake.usd import asset_files, shading

_MAX_SIDE = 4096
_FORMATS = ("PNG", "JPEG", "WEBP", "BMP", "GIF", "TGA", "TIFF", "DDS", "PPM")
_MISSING = "These textures are missing, so plain colours stand in for them: {}."
_UNREADABLE = "These textures cannot be read as images, so plain colours stand in for them: {}."
_TOO_LARGE = f"The pixels of these textures are {limits.over('PICTURE_PIXELS')}, so plain colours stand in: {{}}."

_Channel = tuple[str, float, float]
"""One of `rgba`, and the scale and bias to apply to it."""
_Image = tuple[int, tuple[int, int]]
"""An image's number, and how many UDIM tiles it has across and up."""

_PREVIEW: dict[str, tuple[MapName, Any]] = {
    "diffuseColor": ("color", [0.18] * 3),
    "emissiveColor": ("emissive", [0.0] * 3),
    "roughness": ("roughness", 0.5),
    "metallic": ("metalness", 0.0),
    "opacity": ("opacity", 1.0),
    "occlusion": ("occlusion", None),
    "normal": ("normal", None),
}
"""Each preview surface input's name in a `Look`, and its default. An input without a default is used only as a map."""
_ROLES = {"color": "colors", "opacity": "opacities"}
_NO_COLOUR = "No colour was found in these materials, so their shapes have their display colours: {}."


class SceneImages:
    """A scene's textures, each read once. They are re-encoded, so naming another kind of file cannot leak it.

    Attributes:
        files: PNG or JPEG files, as arrays of bytes.
    """

    def __init__(self, notes: Notes) -> None:
        self.files: list[np.ndarray] = []
        self._notes = notes
        self._found: dict[tuple[str, _Channel | None], _Image | None] = {}
        self._closed = False

    def close(self) -> None:
        """Read no new images: the scene has been sent, and frames can refer only to the scene's images."""
        self._closed = True

    def find(self, attribute: Usd.Attribute, channel: _Channel | None = None) -> _Image | None:
        """The image that an attribute names, or one channel of it. None if the image cannot be used."""
        asset = attribute.Get(REST)
        if not isinstance(asset, Sdf.AssetPath) or not asset.path or asset_files.is_disguised(attribute):
            return None
        path = asset.resolvedPath or asset_files.anchored(attribute, asset.path, REST)
        if (path, channel) not in self._found and not self._closed:
            self._found[path, channel] = self._read(path, asset.path, channel)
        return self._found.get((path, channel))

    def _read(self, path: str, name: str, channel: _Channel | None) -> _Image | None:
        files = [] if asset_files.needs_anchor(path) else asset_files.files_named(path)
        if not files:
            self._notes.add(_MISSING, name)
            return None
        try:
            image, tiles = _atlas(files) if asset_files.UDIM in path else (_decode(files[0]), (1, 1))
        except Image.DecompressionBombError:
            self._notes.add(_TOO_LARGE, name)
            return None
        except (OSError, ValueError, SyntaxError, InputError):
            self._notes.add(_UNREADABLE, name)
            return None
        photograph = image.format == "JPEG"
        if channel:
            band, scale, bias = channel
            levels = np.clip(np.arange(256) * scale + 255 * bias, 0, 255).round().astype(int).tolist()
            image = image.convert("RGBA").getchannel(band.upper()).point(levels)
        else:
            image = image.convert("RGB")
        image.info.clear()
        stream = io.BytesIO()
        if photograph:
            image.save(stream, "JPEG", quality=92, subsampling=0)
        else:
            image.save(stream, "PNG", compress_level=2)
        self.files.append(np.frombuffer(stream.getvalue(), np.uint8))
        return len(self.files) - 1, tiles


def _decode(file: str) -> Image.Image:
    with asset_files.open_asset(file) as stream, warnings.catch_warnings():
        warnings.simplefilter("ignore", Image.DecompressionBombWarning)
        image: Image.Image = Image.open(stream, formats=_FORMATS)
        if image.width * image.height > limits.PICTURE_PIXELS:
            raise Image.DecompressionBombError(file)
        image.load()
    if image.mode.startswith("I"):  # Pillow would clip 16 bits to 8, not scale them.
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    image.thumbnail((_MAX_SIDE, _MAX_SIDE))
    return image


def _atlas(files: list[str]) -> tuple[Image.Image, tuple[int, int]]:
    """UDIM tiles side by side in one image. Tile 1001 is at the bottom left, and a row holds ten."""
    places = [divmod(max(int(re.findall(r"1\d{3}", file)[-1]) - 1001, 0), 10) for file in files]
    rows, columns = (max(each) + 1 for each in zip(*places, strict=True))
    side = min(max(_decode(files[0]).size), _MAX_SIDE // max(rows, columns))
    atlas = Image.new("RGBA", (columns * side, rows * side))
    for file, (row, column) in zip(files, places, strict=True):
        atlas.paste(_decode(file).convert("RGBA").resize((side, side)), (column * side, (rows - 1 - row) * side))
    return atlas, (columns, rows)


@dataclass
class MaterialInputs:
    """A material's inputs, before they are combined with a shape's primvars into a `Look`.

    Attributes:
        factors: The numbers of a `Look`, by name.
        fallback: The factors that replace the maps on a shape without texture coordinates.
        primvars: For `colors` and `opacities`, the name of the shape's primvar that supplies them.
        coordinates: The name of the primvar with the maps' texture coordinates.
    """

    factors: dict[str, Any] = field(default_factory=dict)
    maps: dict[MapName, ImageMap] = field(default_factory=dict)
    fallback: dict[str, Any] = field(default_factory=dict)
    primvars: dict[str, str] = field(default_factory=dict)
    coordinates: str | None = None


UNBOUND = MaterialInputs(primvars={"colors": "displayColor", "opacities": "displayOpacity"})


def read_material(material: UsdShade.Material, code: Usd.TimeCode, images: SceneImages, notes: Notes) -> MaterialInputs:
    """A preview surface if there is one, else as much as the inputs of an MDL or MaterialX surface say."""
    sources = [shader for context in ("", "mdl", "mtlx") if (shader := material.ComputeSurfaceSource(context)[0])]
    if preview := next((each for each in sources if "UsdPreviewSurface" in (each.GetShaderId() or "")), None):
        return _read_preview(preview, code, images)
    found = _read_foreign(sources[0], code, images) if sources else MaterialInputs()
    if "color" not in found.factors:
        found.primvars = UNBOUND.primvars
        if sources:
            notes.add(_NO_COLOUR, material.GetPath())
    return found


def _read_preview(surface: UsdShade.Shader, code: Usd.TimeCode, images: SceneImages) -> MaterialInputs:
    found = MaterialInputs()
    for usd_name, (name, default) in _PREVIEW.items():
        shader, output = _upstream(surface, usd_name)
        if default is not None:
            found.factors[name] = _numbers(surface, usd_name, code, default)
        if shader and shader.GetInput("varname") and name in _ROLES:
            found.primvars[_ROLES[name]] = str(_value(shader, "varname", code))
            found.factors[name] = _numbers(shader, "fallback", code, found.factors[name])
        elif shader and (file := _source(shader, "file")):
            scale, bias = _numbers(shader, "scale", code, [1.0] * 4), _numbers(shader, "bias", code, [0.0] * 4)
            band = "rgba".find(output) if len(output) == 1 else -1
            scalar = name not in ("color", "emissive", "normal")
            band = max(band, 0) if scalar else band
            gain, shift = (scale[band], bias[band]) if scalar else (1.0, 0.0)
            if not (image := images.find(file, ("rgba"[band], gain, shift) if band >= 0 else None)):
                continue
            transform, found.coordinates = _uv_source(shader, code)
            wraps = [str(_value(shader, each, code)) for each in ("wrapS", "wrapT")]
            srgb = name in ("color", "emissive") and _value(shader, "sourceColorSpace", code) != "raw"
            found.maps[name] = _map(image, transform, wraps, srgb)
            if default is not None:
                found.fallback[name] = found.factors[name]
                found.factors[name] = 1.0 if scalar else np.add(scale, bias)[:3].tolist()
    if cutoff := _numbers(surface, "opacityThreshold", code, 0.0):
        found.factors["cutoff"] = cutoff
    return found


def _read_foreign(surface: UsdShade.Shader, code: Usd.TimeCode, images: SceneImages) -> MaterialInputs:
    def first(names: tuple[str, ...], like: Any) -> Any:
        fitting = (
            name
            for name in names
            if np.shape(value := _value(surface, name, code)) == np.shape(like) and value is not None
        )
        return next((_numbers(surface, name, code, like) for name in fitting), None)

    white = [1.0] * 3
    found, tint = MaterialInputs(), _numbers(surface, "diffuse_tint", code, white)
    if (colour := first(shading.COLOUR_INPUTS, white)) is not None:
        found.factors["color"] = np.multiply(colour, tint).tolist()
    for usd_name, name in (("metallic", "metalness"), ("roughness", "roughness")):
        if (number := first(shading.NUMBER_INPUTS[usd_name], 0.5)) is not None:
            found.factors[name] = number
    files = filter(None, (_source(surface, name) for name in shading.TEXTURE_INPUTS))
    if image := next(filter(None, map(images.find, files)), None):
        transform = _transform(surface, code, "texture_scale", "texture_rotate", "texture_translate")
        found.maps["color"] = _map(image, transform, ["repeat"] * 2, srgb=True)
        found.fallback["color"], found.factors["color"] = found.factors.get("color", [0.5] * 3), tint
    if _value(surface, "enable_emission", code):
        found.factors["emissive"] = _numbers(surface, "emissive_color", code, white)
    if shading.is_glass(surface):
        found.factors = {"color": white, "roughness": 0.1, "opacity": shading.GLASS_OPACITY} | found.factors
    elif _value(surface, "enable_opacity", code):
        found.factors["opacity"] = _numbers(surface, "opacity_constant", code, 1.0)
    return found


def _map(image: _Image, transform: np.ndarray, wraps: list[str], srgb: bool) -> ImageMap:
    number, tiles = image
    return ImageMap(number, (transform[:, :2] / tiles).ravel().tolist(), wraps, srgb)


def _uv_source(texture: UsdShade.Shader, code: Usd.TimeCode) -> tuple[np.ndarray, str | None]:
    """The matrix that a texture's coordinates go through, and the primvar that they come from."""
    transform, seen = np.eye(3), set()
    shader, _ = _upstream(texture, "st")
    while shader and shader.GetShaderId() == "UsdTransform2d" and shader.GetPath() not in seen:
        seen.add(shader.GetPath())
        transform = _transform(shader, code, "scale", "rotation", "translation") @ transform
        shader, _ = _upstream(shader, "in")
    return transform, _value(shader, "varname", code) if shader else None


def _transform(shader: UsdShade.Shader, code: Usd.TimeCode, scale: str, rotation: str, shift: str) -> np.ndarray:
    """A 3 x 3 matrix for row vectors, from the inputs with these names."""
    (x, y), angle = _numbers(shader, scale, code, [1.0, 1.0]), np.radians(_numbers(shader, rotation, code, 0.0))
    cos, sin = np.cos(angle), np.sin(angle)
    return np.array([[x * cos, x * sin, 0], [-y * sin, y * cos, 0], [*_numbers(shader, shift, code, [0.0, 0.0]), 1]])


def _source(shader: UsdShade.Shader, name: str) -> Usd.Attribute | None:
    """The attribute that decides an input: itself, an input of the material, or another shader's output."""
    own = shader.GetInput(name)
    return next(iter(own.GetValueProducingAttributes()), None) if own else None


def _upstream(shader: UsdShade.Shader, name: str) -> tuple[UsdShade.Shader | None, str]:
    """The shader that feeds an input, and the name of its output."""
    source = _source(shader, name)
    if source and UsdShade.Output.IsOutput(source):
        return UsdShade.Shader(source.GetPrim()), source.GetBaseName()
    return None, ""


def _value(shader: UsdShade.Shader, name: str, code: Usd.TimeCode = REST) -> Any:
    """An input's value. For an input that a shader feeds, this is the input's own unconnected value."""
    source = _source(shader, name)
    if source and UsdShade.Output.IsOutput(source):
        source = shader.GetInput(name).GetAttr()
    return source.Get(code) if source else None


def _numbers(shader: UsdShade.Shader, name: str, code: Usd.TimeCode, default: Any) -> Any:
    """An input as a number or list of the shape of `default`, which replaces a missing or unsuitable value."""
    value = _value(shader, name, code)
    if value is None or isinstance(value, str | Sdf.AssetPath):
        return default
    try:
        numbers = np.broadcast_to(np.asarray(value, np.float64), np.shape(default))
    except (TypeError, ValueError):
        return default
    return numbers.round(6).tolist() if np.isfinite(numbers).all() else default
