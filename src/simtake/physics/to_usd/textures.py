"""A model's textures as PNG files."""

import hashlib
import os
from pathlib import Path

import mujoco
import numpy as np
from PIL import Image

from simtake.core.files import atomic
from simtake.physics.naming import names_of
from simtake.physics.to_usd import mapping
from simtake.usd.names import identifier

_PANORAMA_HEIGHTS = (256, 512)


def pixels(model: mujoco.MjModel, texture: int) -> np.ndarray:
    """A texture's (height, width, channels) bytes, top row first. A cube map's sides are stacked."""
    height, width, channels = (int(each[texture]) for each in (model.tex_height, model.tex_width, model.tex_nchannel))
    return model.tex_data[model.tex_adr[texture] :][: height * width * channels].reshape(height, width, channels)


def is_flat(model: mujoco.MjModel, texture: int) -> bool:
    """Whether a texture is one image, and not a cube map."""
    return int(model.tex_type[texture]) == int(mujoco.mjtTexture.mjTEXTURE_2D)


def panorama(model: mujoco.MjModel, texture: int) -> np.ndarray:
    """A sky as the RGB latitude-longitude image that a dome light takes, in the dome's own Y-up frame."""
    image = pixels(model, texture)
    image = image[..., :3] if image.shape[2] >= 3 else image[..., [0, 0, 0]]
    if is_flat(model, texture):
        return image
    width = image.shape[1]
    height = int(np.clip(2 * width, *_PANORAMA_HEIGHTS))
    latitude = (0.5 - (np.arange(height)[:, None] + 0.5) / height) * np.pi
    longitude = (1 - (np.arange(2 * height) + 0.5) / height) * np.pi
    across = np.cos(latitude)
    directions = np.stack(
        np.broadcast_arrays(across * np.sin(longitude), np.sin(latitude), across * np.cos(longitude)), -1
    )
    sides = mapping.cube_sides(directions)
    texels = np.minimum(mapping.cube_uvs(directions, sides) * width, width - 1).astype(int)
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

    def asset(self, texture: int) -> str:
        """The path, relative to the stage, of one of the model's textures."""
        if texture not in self._by_texture:
            name = self._names[texture].rpartition("/")[2] or "texture"
            self._by_texture[texture] = self.save(name, pixels(self._model, texture))
        return self._by_texture[texture]

    def save(self, name: str, image: np.ndarray) -> str:
        """The path, relative to the stage, of an image."""
        digest = hashlib.sha256(repr(image.shape).encode() + image.tobytes()).hexdigest()[:12]
        if digest not in self._by_content:
            file = self._folder / f"{identifier(name)[:64]}_{digest}.png"
            with atomic(file) as partial:
                Image.fromarray(image[..., 0] if image.shape[2] == 1 else image).save(partial, compress_level=2)
            relative = Path(os.path.relpath(file, self._stage_folder)).as_posix()
            self._by_content[digest] = relative if relative.startswith("../") else f"./{relative}"
        return self._by_content[digest]
