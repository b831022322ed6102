"""The images that materials name, as files that a browser decodes."""

import io
import re
import warnings

import numpy as np
from PIL import Image
from pxr import Sdf, Usd

from simtake.core import limits
from simtake.core.diagnostics import Notes
from simtake.core.errors import InputError
from simtake.usd import asset_files
from simtake.usd.display.tree import REST

_MAX_SIDE = 4096
_FORMATS = ("PNG", "JPEG", "WEBP", "BMP", "GIF", "TGA", "TIFF", "DDS", "PPM")
_MISSING = "These textures are missing, so plain colours stand in for them: {}."
_UNREADABLE = "These textures cannot be read as images, so plain colours stand in for them: {}."
_TOO_LARGE = f"The pixels of these textures are {limits.over('PICTURE_PIXELS')}, so plain colours stand in: {{}}."

Channel = tuple[str, float, float]
"""One of `rgba`, and the scale and bias to apply to it."""


class Textures:
    """Each image once. Only pixels are passed on, so a stage cannot have any other file sent by naming it.

    Attributes:
        images: PNG or JPEG files, as arrays of bytes.
    """

    def __init__(self, notes: Notes) -> None:
        self.images: list[np.ndarray] = []
        self._notes = notes
        self._found: dict[tuple[str, Channel | None], tuple[int, tuple[int, int]] | None] = {}
        self._closed = False

    def close(self) -> None:
        """Read no more: the scene has been sent, and frames can only refer to its images."""
        self._closed = True

    def find(self, attribute: Usd.Attribute, channel: Channel | None = None) -> tuple[int, tuple[int, int]] | None:
        """The number of the image that an attribute names, and how many UDIM tiles it has each way."""
        asset = attribute.Get(REST)
        if not isinstance(asset, Sdf.AssetPath) or not asset.path or asset_files.is_disguised(attribute):
            return None
        path = asset.resolvedPath or asset_files.anchored(attribute, asset.path, REST)
        if (path, channel) not in self._found and not self._closed:
            self._found[path, channel] = self._read(path, asset.path, channel)
        return self._found.get((path, channel))

    def _read(self, path: str, name: str, channel: Channel | None) -> tuple[int, tuple[int, int]] | None:
        files = [] if asset_files.needs_anchor(path) else asset_files.files_named(path)
        if not files:
            self._notes.add(_MISSING, name)
            return None
        try:
            image, tiles = _atlas(files) if asset_files.UDIM in path else (_decoded(files[0]), (1, 1))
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
        self.images.append(np.frombuffer(stream.getvalue(), np.uint8))
        return len(self.images) - 1, tiles


def _decoded(file: str) -> Image.Image:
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
    side = min(max(_decoded(files[0]).size), _MAX_SIDE // max(rows, columns))
    atlas = Image.new("RGBA", (columns * side, rows * side))
    for file, (row, column) in zip(files, places, strict=True):
        atlas.paste(_decoded(file).convert("RGBA").resize((side, side)), (column * side, (rows - 1 - row) * side))
    return atlas, (columns, rows)
