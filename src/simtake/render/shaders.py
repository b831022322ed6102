"""The programs that draw shapes, their shadows and the sky."""

import ctypes

from simtake.render import gl
from simtake.render.contexts import NoGraphicsError

MAPS = ("color", "opacity", "emissive")
"""The parts of a look that may be images. Each has a texture unit, after the shadow map's."""

_COMMON = """
uniform mat4 clip, unclip, sunClip;
uniform vec4 sunlight;  // The way to the sun, and the width of a shadow's texel. The eye is at the origin.
uniform vec4 look[10];  // Colour and opacity; glow and cutoff; roughness and metalness; the rim; each map's layout.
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
    vec3 at = (sunClip * vec4(place + n * 1.5 * sunlight.w, 1)).xyz * 0.5 + 0.5;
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
    vec3 n = normalize(facing), v = normalize(-place), sun = sunlight.xyz;
    n = dot(n, cross(dFdx(place), dFdy(place))) < 0.0 ? -n : n;
    float rough = clamp(look[2].x, 0.25, 1.0), metal = 0.7 * look[2].y, toward = max(dot(n, v), 0.0);
    float direct = max(dot(n, sun), 0.0) * sunlit(n);
    vec3 light = mix(vec3(0.12, 0.115, 0.11), vec3(0.29, 0.305, 0.33), n.z * 0.5 + 0.5) + 0.24 * toward
        + vec3(0.66, 0.64, 0.60) * direct;
    float sharp = 2.0 / (rough * rough * rough * rough);
    float glint = pow(max(dot(n, normalize(v + sun)), 1e-6), sharp) * min(sharp + 2.0, 120.0) / 12.0 * direct;
    float mirrored = 0.25 + 0.6 * smoothstep(-0.3 - rough, 0.3 + rough, reflect(-v, n).z);
    vec3 colour = glow + base.rgb * (1.0 - metal) * light;
    colour += mix(vec3(0.03), base.rgb, metal) * (glint + mirrored * (0.3 + metal));
    colour = min(colour, 0.8) + 0.2 * (1.0 - exp(-5.0 * max(colour - 0.8, 0.0)));
    colour = mix(12.92 * colour, 1.055 * pow(max(colour, 1e-6), vec3(1.0 / 2.4)) - 0.055, step(0.0031308, colour));
#ifdef ENDLESS
    colour = mix(colour, HORIZON, smoothstep(0.25, 1.0, length(outward)));
#endif
    pixel = vec4(colour, base.a);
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


class Program:
    """A linked program. `features` are `SKY`, `DEPTH`, or the names that the shapes' program asks `#ifdef` about."""

    def __init__(self, functions: gl.Functions, features: tuple[str, ...]) -> None:
        self.name = functions.CreateProgram()
        head = "#version 330 core\n" + "".join(f"#define {each}\n" for each in features) + _COMMON
        special = {"SKY": (_SKY_VERTEX, _SKY_FRAGMENT), "DEPTH": (_SHAPE_VERTEX, "void main() {}")}
        sources = special.get("".join(features), (_SHAPE_VERTEX, _SHAPE_FRAGMENT))
        for kind, source in zip((gl.VERTEX_SHADER, gl.FRAGMENT_SHADER), sources, strict=True):
            shader = functions.CreateShader(kind)
            functions.ShaderSource(shader, 1, ctypes.byref(ctypes.c_char_p((head + source).encode())), None)
            functions.CompileShader(shader)
            functions.AttachShader(self.name, shader)
        functions.LinkProgram(self.name)
        linked, log = ctypes.c_int(), ctypes.create_string_buffer(1024)
        functions.GetProgramiv(self.name, gl.LINK_STATUS, ctypes.byref(linked))
        if not linked.value:
            functions.GetProgramInfoLog(self.name, len(log), None, log)
            raise NoGraphicsError(f"The OpenGL driver refused a shader: {log.value.decode(errors='replace')}")
        functions.UseProgram(self.name)
        for unit, sampler in enumerate(("shadows", *(f"{each}Map" for each in MAPS))):
            functions.Uniform1i(functions.GetUniformLocation(self.name, sampler.encode()), unit)
        uniforms = ("clip", "unclip", "sunClip", "sunlight", "look")
        self.places = {each: functions.GetUniformLocation(self.name, each.encode()) for each in uniforms}
