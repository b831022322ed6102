"""What lives on the graphics card: meshes, textures, and the pictures being drawn."""

import io
from collections.abc import Mapping, Sequence
from functools import cache, cached_property
from itertools import combinations
from typing import Any

import numpy as np
from PIL import Image, ImageStat

from simtake.render import gl
from simtake.render.contexts import NoGraphicsError
from simtake.usd.display.surfaces import Geometry

SHADOW_SIDE = 2048
_SAMPLES = 4
_ATTRIBUTES = ("positions", "normals", "uvs", "colors")
_WRAPS = {"clamp": gl.CLAMP_TO_EDGE, "black": gl.CLAMP_TO_EDGE, "mirror": gl.MIRRORED_REPEAT}
_MIXERS = np.array([0x2545F4914F6CDD1D, 0x5851F42D4C957F2D, 0x14057B7EF767814F])
_DOT = 0.01
"""The width of points that have none, as a part of their cloud's size."""


class Mesh:
    """A geometry's triangles. The columns of each copy's matrix follow its own four attributes."""

    def __init__(self, functions: gl.Functions, geometry: Geometry) -> None:
        self._gl, self.geometry = functions, geometry  # Holding it keeps its `id` its own.
        arrays = _beads(geometry) if "sizes" in geometry else geometry
        self.groups: list[int] = arrays["groups"]
        self._array, self._buffers = functions.new("VertexArrays"), list[int]()
        functions.BindVertexArray(self._array)
        for place, name in enumerate(_ATTRIBUTES):
            if name in arrays:
                self._upload(gl.ARRAY_BUFFER, np.ascontiguousarray(arrays[name], np.float32))
                functions.EnableVertexAttribArray(place)
                functions.VertexAttribPointer(place, arrays[name].shape[1], gl.FLOAT, 0, 0, None)
        self._upload(gl.ELEMENT_ARRAY_BUFFER, np.ascontiguousarray(arrays["indices"], np.uint32))
        self._copies = self._upload(gl.ARRAY_BUFFER, np.zeros(16, np.float32))
        for column in range(4):
            functions.EnableVertexAttribArray(4 + column)
            functions.VertexAttribPointer(4 + column, 4, gl.FLOAT, 0, 64, 16 * column)
            functions.VertexAttribDivisor(4 + column, 1)

    @cached_property
    def _is_solid(self) -> bool:
        """Whether the triangles face outwards and close up: each edge is run along as often one way as the other."""
        points, triangles = self.geometry["positions"], self.geometry.get("indices", np.zeros(0, int)).reshape(-1, 3)
        cells = np.round(points * (1e5 / (np.abs(points).max() or 1))).astype(np.int64)
        starts = (cells @ _MIXERS)[triangles]
        ends = np.roll(starts, 1, axis=1)
        return not (starts * ends * (starts - ends)).sum() and np.linalg.det(points[triangles]).sum() > 0

    def draw(self, group: int, matrices: np.ndarray, *, outside_only: bool) -> None:
        """Draw some copies. `outside_only` skips the back of a solid, which is half of the work."""
        copies = np.ascontiguousarray(matrices, np.float32)
        culled = outside_only and self._is_solid and (np.linalg.det(matrices) > 0).all()
        (self._gl.Enable if culled else self._gl.Disable)(gl.CULL_FACE)
        self._gl.BindVertexArray(self._array)
        self._gl.BindBuffer(gl.ARRAY_BUFFER, self._copies)
        self._gl.BufferData(gl.ARRAY_BUFFER, copies.nbytes, copies.ctypes.data, gl.STREAM_DRAW)
        offset = 4 * sum(self.groups[:group])
        self._gl.DrawElementsInstanced(gl.TRIANGLES, self.groups[group], gl.UNSIGNED_INT, offset, len(copies))

    def delete(self) -> None:
        self._gl.delete("VertexArrays", self._array)
        for buffer in self._buffers:
            self._gl.delete("Buffers", buffer)

    def _upload(self, target: int, array: np.ndarray) -> int:
        self._buffers.append(self._gl.new("Buffers"))
        self._gl.BindBuffer(target, self._buffers[-1])
        self._gl.BufferData(target, array.nbytes, array.ctypes.data, gl.STATIC_DRAW)
        return self._buffers[-1]


def _beads(cloud: Geometry) -> Geometry:
    """A small ball for each point."""
    normals, triangles = _icosahedron()
    points, sizes = cloud["positions"], cloud["sizes"].reshape(-1, 1, 1)
    radii = np.where(sizes > 0, sizes, _DOT * (np.linalg.norm(np.ptp(points, axis=0)) or 1)) / 2
    indices = triangles + len(normals) * np.arange(len(points))[:, None, None]
    return {
        "positions": (points[:, None] + radii * normals).reshape(-1, 3),
        "normals": np.tile(normals, (len(points), 1)),
        "indices": indices,
        "groups": [indices.size],
    } | ({"colors": np.repeat(cloud["colors"], len(normals), axis=0)} if "colors" in cloud else {})


@cache
def _icosahedron() -> tuple[np.ndarray, np.ndarray]:
    """Unit corners, and the triangles between neighbours."""
    corners = np.array([np.roll([0, a, b * 1.618034], k) for a in (1, -1) for b in (1, -1) for k in range(3)])
    near = corners @ corners.T > 0
    triangles = [each for each in combinations(range(len(corners)), 3) if near[np.ix_(each, each)].all()]
    return corners / np.linalg.norm(corners[0]), np.array(triangles)


class Textures:
    """A scene's images, each sent when it is first used."""

    def __init__(self, functions: gl.Functions, files: Sequence[np.ndarray]) -> None:
        self._gl, self._files = functions, files
        self._names: dict[tuple[object, ...], int] = {}
        self._means: dict[int, float] = {}

    def bind(self, unit: int, map: Mapping[str, Any]) -> None:
        self._gl.ActiveTexture(gl.TEXTURE0 + unit)
        if (key := (map["image"], map["srgb"], *map["wraps"])) not in self._names:
            pixels = np.ascontiguousarray(np.asarray(self._image(map).convert("RGBA"))[::-1])
            wraps = [_WRAPS.get(each, gl.REPEAT) for each in map["wraps"]]
            self._names[key] = _texture(self._gl, gl.LINEAR_MIPMAP_LINEAR, wraps)
            kind, size = gl.SRGB8_ALPHA8 if map["srgb"] else gl.RGBA8, pixels.shape[1::-1]
            self._gl.TexImage2D(gl.TEXTURE_2D, 0, kind, *size, 0, gl.RGBA, gl.UNSIGNED_BYTE, pixels.ctypes.data)
            self._gl.GenerateMipmap(gl.TEXTURE_2D)
        self._gl.BindTexture(gl.TEXTURE_2D, self._names[key])

    def mean(self, map: Mapping[str, Any]) -> float:
        """The average of a grey image, from 0 to 1."""
        if map["image"] not in self._means:
            self._means[map["image"]] = ImageStat.Stat(self._image(map)).mean[0] / 255
        return self._means[map["image"]]

    def _image(self, map: Mapping[str, Any]) -> Image.Image:
        return Image.open(io.BytesIO(self._files[map["image"]].tobytes()))


def _texture(functions: gl.Functions, shrinking: int, wraps: Sequence[int]) -> int:
    name = functions.new("Textures")
    functions.BindTexture(gl.TEXTURE_2D, name)
    settings = {gl.MIN_FILTER: shrinking, gl.MAG_FILTER: gl.LINEAR, gl.WRAP_S: wraps[0], gl.WRAP_T: wraps[1]}
    for setting in settings.items():
        functions.TexParameteri(gl.TEXTURE_2D, *setting)
    return name


class Canvas:
    """An anti-aliased picture, and the depths that the sun sees, which stay on texture unit 0."""

    def __init__(self, functions: gl.Functions, size: tuple[int, int]) -> None:
        self._gl, self._size = functions, size
        if max(size) > (most := functions.limit(gl.MAX_RENDERBUFFER_SIZE)):
            raise NoGraphicsError(f"Cannot draw {size[0]}x{size[1]} pixels: this OpenGL driver stops at {most} a side.")
        samples = min(_SAMPLES, functions.limit(gl.MAX_SAMPLES))
        colour = {gl.COLOR_ATTACHMENT0: gl.RGBA8}
        self._drawn = self._framebuffer(samples, colour | {gl.DEPTH_ATTACHMENT: gl.DEPTH_COMPONENT24})
        self._resolved = self._framebuffer(0, colour)
        self._shadows = self._shadow_map()

    def start(self, *, shadows: bool) -> None:
        """Draw the shadow map, or the picture, from nothing."""
        self._gl.BindFramebuffer(gl.FRAMEBUFFER, self._shadows if shadows else self._drawn)
        self._gl.Viewport(0, 0, *((SHADOW_SIDE, SHADOW_SIDE) if shadows else self._size))
        self._gl.DepthMask(1)
        self._gl.Clear(gl.DEPTH_BUFFER_BIT)

    def read(self) -> np.ndarray:
        """The (H, W, 3) picture."""
        whole = (0, 0, *self._size)
        self._gl.BindFramebuffer(gl.DRAW_FRAMEBUFFER, self._resolved)
        self._gl.BlitFramebuffer(*whole, *whole, gl.COLOR_BUFFER_BIT, gl.NEAREST)
        self._gl.BindFramebuffer(gl.READ_FRAMEBUFFER, self._resolved)
        pixels = np.empty((self._size[1], self._size[0], 4), np.uint8)
        self._gl.ReadPixels(*whole, gl.RGBA, gl.UNSIGNED_BYTE, pixels.ctypes.data)
        if error := self._gl.GetError():
            raise NoGraphicsError(f"OpenGL failed with error {error:#x}. Try a smaller size, or fewer environments.")
        return np.ascontiguousarray(pixels[::-1, :, :3])

    def _framebuffer(self, samples: int, formats: Mapping[int, int]) -> int:
        name = self._gl.new("Framebuffers")
        self._gl.BindFramebuffer(gl.FRAMEBUFFER, name)
        for attachment, kind in formats.items():
            self._gl.BindRenderbuffer(gl.RENDERBUFFER, buffer := self._gl.new("Renderbuffers"))
            self._gl.RenderbufferStorageMultisample(gl.RENDERBUFFER, samples, kind, *self._size)
            self._gl.FramebufferRenderbuffer(gl.FRAMEBUFFER, attachment, gl.RENDERBUFFER, buffer)
        if formats and self._gl.CheckFramebufferStatus(gl.FRAMEBUFFER) != gl.FRAMEBUFFER_COMPLETE:
            raise NoGraphicsError(f"OpenGL has no room for {self._size[0]}x{self._size[1]} pixels. Try a smaller size.")
        return name

    def _shadow_map(self) -> int:
        name, side = self._framebuffer(0, {}), SHADOW_SIDE
        depths = _texture(self._gl, gl.LINEAR, [gl.CLAMP_TO_EDGE] * 2)
        self._gl.TexImage2D(gl.TEXTURE_2D, 0, gl.DEPTH_COMPONENT24, side, side, 0, gl.DEPTH_COMPONENT, gl.FLOAT, None)
        self._gl.TexParameteri(gl.TEXTURE_2D, gl.COMPARE_MODE, gl.COMPARE_REF_TO_TEXTURE)
        self._gl.FramebufferTexture2D(gl.FRAMEBUFFER, gl.DEPTH_ATTACHMENT, gl.TEXTURE_2D, depths, 0)
        self._gl.DrawBuffer(0)
        self._gl.ReadBuffer(0)
        return name
