"""Drawing a frame with OpenGL, under one sun and a plain sky: buffers, shaders and passes."""

import ctypes
import io
from collections.abc import Mapping, Sequence
from functools import cache, cached_property
from itertools import combinations
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageStat

from simtake.display.format import Geometry, ImageMap, Look, MapName
from simtake.geometry import transforms
from simtake.render import opengl
from simtake.render.cameras import CameraView, Subject, orthographic
from simtake.render.frame_scene import PosedShape
from simtake.render.opengl import NoGraphicsError, drawing_in, open_context

_SHADOW_SIDE = 2048
_SAMPLES = 4
_WRAPS = {"clamp": opengl.CLAMP_TO_EDGE, "black": opengl.CLAMP_TO_EDGE, "mirror": opengl.MIRRORED_REPEAT}
_MIXERS = np.array([0x2545F4914F6CDD1D, 0x5851F42D4C957F2D, 0x14057B7EF767814F])
_POINT_SIZE = 0.01
"""The width of points without `sizes`, as a fraction of their cloud's size."""

_MAPS: tuple[MapName, ...] = ("color", "opacity", "emissive")
"""The parts of a look that may be images. Each has a texture unit, after the shadow map's."""
_SUN = transforms.rotation_matrices(transforms.aimed(-5.0, 56.0))
_LOWEST_SUN = 0.2


_COMMON = """
uniform mat4 clip, unclip, sunClip;
uniform vec4 sunlight[2];  // The way to the sun and the width of a shadow's texel; the gain. The eye is at the origin.
uniform vec4 look[10];  // Colour and opacity; glow and cutoff; roughness, metalness, label; the rim; each map's layout.
uniform vec4 ahead;  // The way that the camera looks.
const vec3 HORIZON = vec3(0.53, 0.60, 0.69), ZENITH = vec3(0.30, 0.40, 0.56);
"""

_SHAPE_VERTEX = """
layout(location = 0) in vec3 position;
layout(location = 1) in vec3 normal;
layout(location = 2) in vec2 uv;
layout(location = 3) in vec4 paint;
layout(location = 4) in mat4 world;
out vec3 place, facing, outward;
out vec2 st;
out vec4 tint;
void main() {
    vec4 placed = world * vec4(position, 1);
    gl_Position = clip * placed;
#ifndef DEPTH
    mat3 m = mat3(world);
    facing = mat3(cross(m[1], m[2]), cross(m[2], m[0]), cross(m[0], m[1])) * normal;
    facing *= inversesqrt(max(dot(facing, facing), 1e-36));
    place = placed.xyz;
    outward = (position - look[3].xyz) / look[3].w;
    st = uv;
    tint = paint;
#endif
}
"""

_SHAPE_FRAGMENT = """
uniform sampler2DShadow shadows;
uniform sampler2D colorMap, opacityMap, emissiveMap;
in vec3 place, facing, outward;
in vec2 st;
in vec4 tint;
out vec4 pixel;

vec2 laid(int row) { return st.x * look[row].xy + st.y * look[row].zw + look[row + 1].xy; }

float sunlit(vec3 n) {
    vec3 at = (sunClip * vec4(place + n * 1.5 * sunlight[0].w, 1)).xyz * 0.5 + 0.5;
    if (max(abs(at.x - 0.5), abs(at.y - 0.5)) > 0.498) return 1.0;
    float d = 0.9 / float(textureSize(shadows, 0).x);
    at.z = min(at.z, 0.9999);
    return (texture(shadows, at + vec3(d, 0.4 * d, 0)) + texture(shadows, at - vec3(d, 0.4 * d, 0))
        + texture(shadows, at + vec3(-0.4 * d, d, 0)) + texture(shadows, at - vec3(-0.4 * d, d, 0))) / 4.0;
}

void main() {
    vec4 base = look[0];
    vec3 glow = look[1].rgb;
#ifdef PAINTED
    base *= tint;
#endif
#ifdef COLOR
    base.rgb *= texture(colorMap, laid(4)).rgb;
#endif
#ifdef OPACITY
    base.a *= texture(opacityMap, laid(6)).r;
#endif
#ifdef EMISSIVE
    glow *= texture(emissiveMap, laid(8)).rgb;
#endif
#ifdef CUTOFF
    if (base.a < look[1].a) discard;
    base.a = 1.0;
#endif
#ifdef GRID
    vec2 lines = abs(fract(st + 0.5) - 0.5) / fwidth(st);
    base.rgb *= 1.0 + 0.4 * max(1.0 - min(lines.x, lines.y), 0.0) * max(1.0 - 6.0 * length(fwidth(st)), 0.0);
#endif
    // Robots' meshes are often open or inside out, so the side that is seen is the one that is lit.
    vec3 n = normalize(facing), v = normalize(-place), sun = sunlight[0].xyz;
    n = dot(n, cross(dFdx(place), dFdy(place))) < 0.0 ? -n : n;
    float rough = clamp(look[2].x, 0.25, 1.0), metal = 0.7 * look[2].y, toward = max(dot(n, v), 0.0);
    float direct = max(dot(n, sun), 0.0) * sunlit(n);
    vec3 light = mix(vec3(0.12, 0.115, 0.11), vec3(0.29, 0.305, 0.33), n.z * 0.5 + 0.5) + 0.24 * toward
        + vec3(0.66, 0.64, 0.60) * direct;
    float sharp = 2.0 / (rough * rough * rough * rough);
    float glint = pow(max(dot(n, normalize(v + sun)), 1e-6), sharp) * min(sharp + 2.0, 120.0) / 12.0 * direct;
    float mirrored = 0.25 + 0.6 * smoothstep(-0.3 - rough, 0.3 + rough, reflect(-v, n).z);
    vec3 colour = base.rgb * (1.0 - metal) * light;
    colour += mix(vec3(0.03), base.rgb, metal) * (glint + mirrored * (0.3 + metal));
    colour = glow + colour * sunlight[1].rgb;
    colour = min(colour, 0.8) + 0.2 * (1.0 - exp(-5.0 * max(colour - 0.8, 0.0)));
    colour = mix(12.92 * colour, 1.055 * pow(max(colour, 1e-6), vec3(1.0 / 2.4)) - 0.055, step(0.0031308, colour));
#ifdef ENDLESS
    colour = mix(colour, HORIZON, smoothstep(0.25, 1.0, length(outward)));
#endif
#ifdef MEASURE
    pixel = vec4(dot(place, ahead.xyz), look[2].z + 1.0, 0, 1);
#else
    pixel = vec4(colour, base.a);
#endif
}
"""

_SKY_VERTEX = """
out vec3 ray;
void main() {
    vec2 corner = vec2(gl_VertexID & 1, gl_VertexID >> 1) * 4.0 - 1.0;
    vec4 near = unclip * vec4(corner, -1, 1), further = unclip * vec4(corner, 0, 1);
    ray = further.xyz / further.w - near.xyz / near.w;
    gl_Position = vec4(corner, 1, 1);
}
"""

_SKY_FRAGMENT = """
in vec3 ray;
out vec4 pixel;
void main() { pixel = vec4(mix(HORIZON, ZENITH, smoothstep(0.0, 0.7, normalize(ray).z)), 1); }
"""


class Rasterizer:
    """Owns an OpenGL context, and draws one scene's shapes with it."""

    def __init__(self, size: tuple[int, int], images: Sequence[np.ndarray]) -> None:
        self._context, self._gl = open_context()
        self._textures = _GpuTextures(self._gl, images)
        self._meshes: dict[int, _GpuMesh] = {}
        self._programs: dict[tuple[str, ...], _ShaderProgram] = {}
        self._matrices: dict[str, np.ndarray] = {}
        self._sun, self._ahead = np.zeros(8, np.float32), np.zeros(4, np.float32)
        self._using: _ShaderProgram | None = None
        try:
            with self._context.current():
                self._framebuffers = _Framebuffers(self._gl, size)
                self._no_mesh = self._gl.new("VertexArrays")
                self._gl.BlendFunc(opengl.SRC_ALPHA, opengl.ONE_MINUS_SRC_ALPHA)
                self._gl.PolygonOffset(1.5, 4)
                self._gl.Enable(opengl.DEPTH_TEST)
                self._gl.DepthFunc(opengl.LEQUAL)
        except BaseException:
            self.close()
            raise

    def draw(
        self, shapes: Sequence[PosedShape], view: CameraView, subject: Subject, lighting: np.ndarray
    ) -> np.ndarray:
        """An (H, W, 3) image, with the sun and sky changed by the `lighting` that a `LightMeter` read.

        OpenGL has only float32, so every position is given relative to the eye.
        """
        eye = view.pose[3, :3]
        to_world = transforms.matrices(eye, transforms.IDENTITY_WXYZ)
        with drawing_in(self._context):
            calls = self._draw_calls(shapes, eye)
            sun, texel = _sunlight(subject, lighting[3:])
            self._sun[:7] = (*sun.pose[2, :3], texel, *lighting[:3])
            clip, sun_clip = to_world @ view.clip, to_world @ sun.clip
            self._cast_shadows(calls, sun_clip)
            self._set_matrices(clip=clip, unclip=np.linalg.inv(clip), sunClip=sun_clip)
            self._draw_colour(calls, eye)
            return self._framebuffers.read()

    def measure(self, shapes: Sequence[PosedShape], view: CameraView) -> tuple[np.ndarray, np.ndarray]:
        """(H, W) float32 metres along the view to the nearest shape, however clear, and (H, W) its label or -1."""
        eye = view.pose[3, :3]
        self._ahead[:3] = -view.pose[2, :3]
        with drawing_in(self._context):
            calls = self._draw_calls(shapes, eye)
            self._set_matrices(clip=transforms.matrices(eye, transforms.IDENTITY_WXYZ) @ view.clip)
            self._framebuffers.start_measuring()
            for call in calls:
                self._shade(call, "MEASURE")
            pixels = self._framebuffers.read_pixels(np.float32)
        return pixels[..., 0].copy(), pixels[..., 1].astype(np.int32) - 1

    def close(self) -> None:
        """Destroy the context, and with it all buffers and textures."""
        self._context.close()

    def _draw_calls(self, shapes: Sequence[PosedShape], eye: np.ndarray) -> list["_DrawCall"]:
        """Upload new meshes, and delete those that are no longer shown, such as a cloth's previous shape."""
        shown = {id(shape.geometry): shape.geometry for shape in shapes}
        for key in self._meshes.keys() - shown.keys():
            self._meshes.pop(key).delete()
        self._meshes |= {key: _GpuMesh(self._gl, shown[key]) for key in shown.keys() - self._meshes.keys()}
        from_world = transforms.matrices(-eye, transforms.IDENTITY_WXYZ)
        return [
            _DrawCall(shape, mesh, group, look, matrices)
            for shape in shapes
            for mesh, matrices in [(self._meshes[id(shape.geometry)], shape.matrices @ from_world)]
            for group, (count, look) in enumerate(zip(mesh.groups, shape.looks, strict=False))
            if count and look.get("opacity", 1) > 0
        ]

    def _cast_shadows(self, calls: Sequence["_DrawCall"], sun_clip: np.ndarray) -> None:
        self._framebuffers.start(shadows=True)
        self._set_matrices(clip=sun_clip)
        self._use(("DEPTH",))
        self._gl.Enable(opengl.POLYGON_OFFSET_FILL)
        for call in calls:
            if call.opacity > 0.5 and not (call.shape.shadowless or call.shape.endless):
                call.mesh.draw(call.group, call.matrices, outside_only=True)
        self._gl.Disable(opengl.POLYGON_OFFSET_FILL)

    def _draw_colour(self, calls: Sequence["_DrawCall"], eye: np.ndarray) -> None:
        self._framebuffers.start(shadows=False)
        for call in calls:
            if not call.is_translucent:
                self._shade(call)
        self._use(("SKY",))
        self._gl.BindVertexArray(self._no_mesh)
        self._gl.DrawArrays(opengl.TRIANGLES, 0, 3)
        self._gl.Enable(opengl.BLEND)
        self._gl.DepthMask(0)
        translucent = (call for call in calls if call.is_translucent)
        for call in sorted(translucent, key=lambda each: -np.linalg.norm(each.shape.corners.mean(axis=(0, 1)) - eye)):
            self._shade(call)
        self._gl.Disable(opengl.BLEND)

    def _shade(self, call: "_DrawCall", *macros: str) -> None:
        shape, look, maps = call.shape, call.look, call.look.get("maps", {})
        painted = "colors" in shape.geometry and ("painted" in look or "faded" in look)
        flags = {"CUTOFF": look.get("cutoff"), "GRID": shape.grid, "PAINTED": painted, "ENDLESS": shape.endless}
        features = [name.upper() for name in _MAPS if name in maps] + [name for name in flags if flags[name]]
        program = self._use((*features, *macros))
        rows = np.zeros((10, 4), np.float32)
        rows[:2] = (*look["color"], call.opacity), (*look.get("emissive", (0, 0, 0)), look.get("cutoff", 0))
        rows[2, 0] = look.get("roughness", 0.55) * self._textures.mean(maps.get("roughness"))
        rows[2, 1] = look.get("metalness", 0.0) * self._textures.mean(maps.get("metalness"))
        rows[2, 2] = shape.label
        if shape.endless:
            points = shape.geometry["positions"]
            rows[3] = *(points.min(axis=0) + points.max(axis=0)) / 2, np.median(np.ptp(points, axis=0)) / 2
        for unit, name in enumerate(_MAPS):
            if name in maps:
                self._textures.bind(1 + unit, maps[name])
                rows.reshape(-1)[16 + 8 * unit :][:6] = maps[name].transform
        self._gl.Uniform4fv(program.places["look"], len(rows), rows.ctypes.data)
        # A camera may be inside a link and see out of it, or inside a room and see its walls.
        call.mesh.draw(call.group, call.matrices, outside_only=shape.animated)

    def _set_matrices(self, **matrices: np.ndarray) -> None:
        self._matrices = {name: np.ascontiguousarray(matrix, np.float32) for name, matrix in matrices.items()}
        self._using = None

    def _use(self, features: tuple[str, ...]) -> "_ShaderProgram":
        if features not in self._programs:
            self._programs[features] = _ShaderProgram(self._gl, features)
        if (program := self._programs[features]) is not self._using:
            self._using = program
            self._gl.UseProgram(program.name)
            self._gl.Uniform4fv(program.places["sunlight"], 2, self._sun.ctypes.data)
            self._gl.Uniform4fv(program.places["ahead"], 1, self._ahead.ctypes.data)
            for name, matrix in self._matrices.items():
                self._gl.UniformMatrix4fv(program.places[name], 1, 0, matrix.ctypes.data)
        return program


class _GpuMesh:
    """A geometry's buffers. Vertex attributes 0 to 3 are the geometry's, and 4 to 7 are each instance's matrix."""

    def __init__(self, functions: opengl.Functions, geometry: Geometry) -> None:
        self._gl, self.geometry = functions, geometry  # Holding it keeps its `id` its own.
        arrays = _point_spheres(geometry) if "sizes" in geometry else geometry
        self.groups: list[int] = arrays["groups"]
        self._array, self._buffers = functions.new("VertexArrays"), list[int]()
        functions.BindVertexArray(self._array)
        for place, array in enumerate(map(arrays.get, ("positions", "normals", "uvs", "colors"))):
            if isinstance(array, np.ndarray):
                self._upload(opengl.ARRAY_BUFFER, np.ascontiguousarray(array, np.float32))
                functions.EnableVertexAttribArray(place)
                functions.VertexAttribPointer(place, array.shape[1], opengl.FLOAT, 0, 0, None)
        self._upload(opengl.ELEMENT_ARRAY_BUFFER, np.ascontiguousarray(arrays["indices"], np.uint32))
        self._copies = self._upload(opengl.ARRAY_BUFFER, np.zeros(16, np.float32))
        for column in range(4):
            functions.EnableVertexAttribArray(4 + column)
            functions.VertexAttribPointer(4 + column, 4, opengl.FLOAT, 0, 64, 16 * column)
            functions.VertexAttribDivisor(4 + column, 1)

    @cached_property
    def _is_solid(self) -> bool:
        """Whether the mesh is closed and faces outwards: each edge is traversed equally often in both directions."""
        points, triangles = self.geometry["positions"], self.geometry.get("indices", np.zeros(0, int)).reshape(-1, 3)
        cells = np.round(points * (1e5 / (np.abs(points).max() or 1))).astype(np.int64)
        starts = (cells @ _MIXERS)[triangles]
        ends = np.roll(starts, 1, axis=1)
        return not (starts * ends * (starts - ends)).sum() and np.linalg.det(points[triangles]).sum() > 0

    def draw(self, group: int, matrices: np.ndarray, *, outside_only: bool) -> None:
        """Draw some copies. `outside_only` skips the back of a solid, which is half of the work."""
        copies = np.ascontiguousarray(matrices, np.float32)
        culled = outside_only and self._is_solid and (np.linalg.det(matrices) > 0).all()
        (self._gl.Enable if culled else self._gl.Disable)(opengl.CULL_FACE)
        self._gl.BindVertexArray(self._array)
        self._gl.BindBuffer(opengl.ARRAY_BUFFER, self._copies)
        self._gl.BufferData(opengl.ARRAY_BUFFER, copies.nbytes, copies.ctypes.data, opengl.STREAM_DRAW)
        offset = 4 * sum(self.groups[:group])
        self._gl.DrawElementsInstanced(opengl.TRIANGLES, self.groups[group], opengl.UNSIGNED_INT, offset, len(copies))

    def delete(self) -> None:
        self._gl.delete("VertexArrays", self._array)
        for buffer in self._buffers:
            self._gl.delete("Buffers", buffer)

    def _upload(self, target: int, array: np.ndarray) -> int:
        self._buffers.append(self._gl.new("Buffers"))
        self._gl.BindBuffer(target, self._buffers[-1])
        self._gl.BufferData(target, array.nbytes, array.ctypes.data, opengl.STATIC_DRAW)
        return self._buffers[-1]


def _point_spheres(cloud: Geometry) -> Geometry:
    """A small ball for each point."""
    normals, triangles = _icosahedron()
    points, sizes = cloud["positions"], cloud["sizes"].reshape(-1, 1, 1)
    radii = np.where(sizes > 0, sizes, _POINT_SIZE * (np.linalg.norm(np.ptp(points, axis=0)) or 1)) / 2
    indices = triangles + len(normals) * np.arange(len(points))[:, None, None]
    positions = (points[:, None] + radii * normals).reshape(-1, 3)
    spheres = Geometry(positions=positions, normals=np.tile(normals, (len(points), 1)), indices=indices)
    spheres["groups"] = [indices.size]
    if "colors" in cloud:
        spheres["colors"] = np.repeat(cloud["colors"], len(normals), axis=0)
    return spheres


@cache
def _icosahedron() -> tuple[np.ndarray, np.ndarray]:
    """Unit corners, and the triangles between neighbours."""
    corners = np.array([np.roll([0, a, b * 1.618034], k) for a in (1, -1) for b in (1, -1) for k in range(3)])
    near = corners @ corners.T > 0
    triangles = [each for each in combinations(range(len(corners)), 3) if near[np.ix_(each, each)].all()]
    return corners / np.linalg.norm(corners[0]), np.array(triangles)


class _GpuTextures:
    """A scene's images, each uploaded when it is first used."""

    def __init__(self, functions: opengl.Functions, files: Sequence[np.ndarray]) -> None:
        self._gl, self._files = functions, files
        self._names: dict[tuple[object, ...], int] = {}
        self._means: dict[int, float] = {}

    def bind(self, unit: int, texture: ImageMap) -> None:
        self._gl.ActiveTexture(opengl.TEXTURE0 + unit)
        if (key := (texture.image, texture.srgb, *texture.wraps)) not in self._names:
            pixels = np.ascontiguousarray(np.asarray(self._image(texture).convert("RGBA"))[::-1])
            wraps = [_WRAPS.get(each, opengl.REPEAT) for each in texture.wraps]
            self._names[key] = _texture(self._gl, opengl.LINEAR_MIPMAP_LINEAR, wraps)
            kind, size = opengl.SRGB8_ALPHA8 if texture.srgb else opengl.RGBA8, pixels.shape[1::-1]
            self._gl.TexImage2D(
                opengl.TEXTURE_2D, 0, kind, *size, 0, opengl.RGBA, opengl.UNSIGNED_BYTE, pixels.ctypes.data
            )
            self._gl.GenerateMipmap(opengl.TEXTURE_2D)
        self._gl.BindTexture(opengl.TEXTURE_2D, self._names[key])

    def mean(self, texture: ImageMap | None) -> float:
        """The average of a grey image, from 0 to 1; or 1 if there is no image."""
        if texture is None:
            return 1
        if texture.image not in self._means:
            self._means[texture.image] = ImageStat.Stat(self._image(texture)).mean[0] / 255
        return self._means[texture.image]

    def _image(self, texture: ImageMap) -> Image.Image:
        return Image.open(io.BytesIO(self._files[texture.image].tobytes()))


def _texture(functions: opengl.Functions, min_filter: int, wraps: Sequence[int]) -> int:
    name = functions.new("Textures")
    functions.BindTexture(opengl.TEXTURE_2D, name)
    settings = {
        opengl.MIN_FILTER: min_filter,
        opengl.MAG_FILTER: opengl.LINEAR,
        opengl.WRAP_S: wraps[0],
        opengl.WRAP_T: wraps[1],
    }
    for setting in settings.items():
        functions.TexParameteri(opengl.TEXTURE_2D, *setting)
    return name


class _Framebuffers:
    """A multisampled colour buffer, and the shadow map, which stays bound to texture unit 0."""

    def __init__(self, functions: opengl.Functions, size: tuple[int, int]) -> None:
        self._gl, self._size = functions, size
        if max(size) > (most := functions.limit(opengl.MAX_RENDERBUFFER_SIZE)):
            raise NoGraphicsError(f"Cannot draw {size[0]}x{size[1]} pixels: this OpenGL driver stops at {most} a side.")
        samples = min(_SAMPLES, functions.limit(opengl.MAX_SAMPLES))
        colour = {opengl.COLOR_ATTACHMENT0: opengl.RGBA8}
        self._drawn = self._framebuffer(samples, colour | {opengl.DEPTH_ATTACHMENT: opengl.DEPTH_COMPONENT24})
        self._resolved = self._framebuffer(0, colour)
        self._shadows = self._shadow_map()

    def start(self, *, shadows: bool) -> None:
        """Bind and clear the shadow map, or the colour buffer."""
        self._gl.BindFramebuffer(opengl.FRAMEBUFFER, self._shadows if shadows else self._drawn)
        self._gl.Viewport(0, 0, *((_SHADOW_SIDE, _SHADOW_SIDE) if shadows else self._size))
        self._gl.DepthMask(1)
        self._gl.Clear(opengl.DEPTH_BUFFER_BIT)

    def start_measuring(self) -> None:
        """Bind and clear a buffer of floats, with one sample a pixel."""
        self._gl.BindFramebuffer(opengl.FRAMEBUFFER, self._measured)
        self._gl.Viewport(0, 0, *self._size)
        self._gl.DepthMask(1)
        self._gl.Clear(opengl.DEPTH_BUFFER_BIT | opengl.COLOR_BUFFER_BIT)

    @cached_property
    def _measured(self) -> int:
        formats = {opengl.COLOR_ATTACHMENT0: opengl.RGBA32F, opengl.DEPTH_ATTACHMENT: opengl.DEPTH_COMPONENT24}
        return self._framebuffer(0, formats)

    def read(self) -> np.ndarray:
        """The (H, W, 3) image."""
        whole = (0, 0, *self._size)
        self._gl.BindFramebuffer(opengl.DRAW_FRAMEBUFFER, self._resolved)
        self._gl.BlitFramebuffer(*whole, *whole, opengl.COLOR_BUFFER_BIT, opengl.NEAREST)
        self._gl.BindFramebuffer(opengl.READ_FRAMEBUFFER, self._resolved)
        return np.ascontiguousarray(self.read_pixels(np.uint8)[..., :3])

    def read_pixels(self, dtype: type[np.uint8 | np.float32]) -> np.ndarray:
        """(H, W, 4) of the buffer that is bound, top row first."""
        pixels = np.empty((self._size[1], self._size[0], 4), dtype)
        kind = opengl.UNSIGNED_BYTE if dtype is np.uint8 else opengl.FLOAT
        self._gl.ReadPixels(0, 0, *self._size, opengl.RGBA, kind, pixels.ctypes.data)
        if error := self._gl.GetError():
            raise NoGraphicsError(f"OpenGL failed with error {error:#x}. Try a smaller size, or fewer environments.")
        return pixels[::-1]

    def _framebuffer(self, samples: int, formats: Mapping[int, int]) -> int:
        name = self._gl.new("Framebuffers")
        self._gl.BindFramebuffer(opengl.FRAMEBUFFER, name)
        for attachment, kind in formats.items():
            self._gl.BindRenderbuffer(opengl.RENDERBUFFER, buffer := self._gl.new("Renderbuffers"))
            self._gl.RenderbufferStorageMultisample(opengl.RENDERBUFFER, samples, kind, *self._size)
            self._gl.FramebufferRenderbuffer(opengl.FRAMEBUFFER, attachment, opengl.RENDERBUFFER, buffer)
        if formats and self._gl.CheckFramebufferStatus(opengl.FRAMEBUFFER) != opengl.FRAMEBUFFER_COMPLETE:
            raise NoGraphicsError(f"OpenGL has no room for {self._size[0]}x{self._size[1]} pixels. Try a smaller size.")
        return name

    def _shadow_map(self) -> int:
        name, side = self._framebuffer(0, {}), _SHADOW_SIDE
        depths = _texture(self._gl, opengl.LINEAR, [opengl.CLAMP_TO_EDGE] * 2)
        self._gl.TexImage2D(
            opengl.TEXTURE_2D, 0, opengl.DEPTH_COMPONENT24, side, side, 0, opengl.DEPTH_COMPONENT, opengl.FLOAT, None
        )
        self._gl.TexParameteri(opengl.TEXTURE_2D, opengl.COMPARE_MODE, opengl.COMPARE_REF_TO_TEXTURE)
        self._gl.FramebufferTexture2D(opengl.FRAMEBUFFER, opengl.DEPTH_ATTACHMENT, opengl.TEXTURE_2D, depths, 0)
        self._gl.DrawBuffer(0)
        self._gl.ReadBuffer(0)
        return name


class _ShaderProgram:
    """A linked program. `features` are `SKY`, `DEPTH`, or the macros that the shape shaders test."""

    def __init__(self, functions: opengl.Functions, features: tuple[str, ...]) -> None:
        self.name = functions.CreateProgram()
        head = "#version 330 core\n" + "".join(f"#define {each}\n" for each in features) + _COMMON
        special = {"SKY": (_SKY_VERTEX, _SKY_FRAGMENT), "DEPTH": (_SHAPE_VERTEX, "void main() {}")}
        sources = special.get("".join(features), (_SHAPE_VERTEX, _SHAPE_FRAGMENT))
        for kind, source in zip((opengl.VERTEX_SHADER, opengl.FRAGMENT_SHADER), sources, strict=True):
            shader = functions.CreateShader(kind)
            functions.ShaderSource(shader, 1, ctypes.byref(ctypes.c_char_p((head + source).encode())), None)
            functions.CompileShader(shader)
            functions.AttachShader(self.name, shader)
        functions.LinkProgram(self.name)
        linked, log = ctypes.c_int(), ctypes.create_string_buffer(1024)
        functions.GetProgramiv(self.name, opengl.LINK_STATUS, ctypes.byref(linked))
        if not linked.value:
            functions.GetProgramInfoLog(self.name, len(log), None, log)
            raise NoGraphicsError(f"The OpenGL driver refused a shader: {log.value.decode(errors='replace')}")
        functions.UseProgram(self.name)
        for unit, sampler in enumerate(("shadows", *(f"{each}Map" for each in _MAPS))):
            functions.Uniform1i(functions.GetUniformLocation(self.name, sampler.encode()), unit)
        uniforms = ("clip", "unclip", "sunClip", "sunlight", "ahead", "look")
        self.places = {each: functions.GetUniformLocation(self.name, each.encode()) for each in uniforms}


class _DrawCall(NamedTuple):
    """One group of a shape's triangles, with its look."""

    shape: PosedShape
    mesh: _GpuMesh
    group: int
    look: Look
    matrices: np.ndarray
    """The shape's matrices, relative to the eye."""

    @property
    def is_translucent(self) -> bool:
        look = self.look
        return not look.get("cutoff") and (self.opacity < 1 or "faded" in look or "opacity" in look.get("maps", ()))

    @property
    def opacity(self) -> float:
        return self.look.get("opacity", 1.0)


def _sunlight(subject: Subject, shift: np.ndarray) -> tuple[CameraView, float]:
    """The sun's view of the subject, and the metres that one texel of it covers. The sun stays above the horizon."""
    reach = 1.3 * subject.radius
    x, y, z = _SUN[2] + shift
    way = transforms.unit(np.array([x, y, max(z, _LOWEST_SUN)]))
    across = transforms.unit(_SUN[0] - (_SUN[0] @ way) * way)
    pose = transforms.matrices_from_axes(subject.centre, np.array([across, np.cross(way, across), way]))
    return orthographic(pose, np.full(2, reach), -reach, 2 * reach, (0.0, 0.0)), 2 * reach / _SHADOW_SIDE
