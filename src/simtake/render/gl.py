"""The OpenGL 3.3 functions that the rasterizer uses, bound to one context's own entry points.

No library serves here. PyOpenGL fixes one window system for the whole process, which prevents falling back from EGL to
OSMesa and takes that choice from the user's code. ModernGL has no OSMesa contexts and no mirrored textures, and does
not restore the user's current context.
"""

import ctypes
import sys
from collections.abc import Callable
from typing import Any

_TYPES: dict[str, Any] = {"i": ctypes.c_int, "f": ctypes.c_float, "p": ctypes.c_void_p, "z": ctypes.c_ssize_t}
_TYPES |= {"s": ctypes.c_char_p, "v": None}
_SIGNATURES = """
    ActiveTexture vi  AttachShader vii  BindBuffer vii  BindFramebuffer vii  BindRenderbuffer vii  BindTexture vii
    BindVertexArray vi  BlendFunc vii  BlitFramebuffer viiiiiiiiii  BufferData vizpi  CheckFramebufferStatus ii
    Clear vi  CompileShader vi  CreateProgram i  CreateShader ii  DeleteBuffers vip  DeleteVertexArrays vip
    DepthFunc vi  DepthMask vi  Disable vi  DrawArrays viii  DrawBuffer vi  DrawElementsInstanced viiipi  Enable vi
    EnableVertexAttribArray vi  FramebufferRenderbuffer viiii  FramebufferTexture2D viiiii  GenBuffers vip
    GenFramebuffers vip  GenRenderbuffers vip  GenTextures vip  GenVertexArrays vip  GenerateMipmap vi  GetError i
    GetIntegerv vip  GetProgramInfoLog viipp  GetProgramiv viip  GetUniformLocation iis  LinkProgram vi
    PolygonOffset vff  ReadBuffer vi  ReadPixels viiiiiip  RenderbufferStorageMultisample viiiii  ShaderSource viipp
    TexImage2D viiiiiiiip  TexParameteri viii  Uniform1i vii  Uniform4fv viip  UniformMatrix4fv viiip  UseProgram vi
    VertexAttribDivisor vii  VertexAttribPointer viiiiip  Viewport viiii
"""
"""Each function, with letters for the type of its result and then of each argument."""

ARRAY_BUFFER, ELEMENT_ARRAY_BUFFER, STATIC_DRAW, STREAM_DRAW = 0x8892, 0x8893, 0x88E4, 0x88E0
UNSIGNED_BYTE, UNSIGNED_INT, FLOAT, TRIANGLES = 0x1401, 0x1405, 0x1406, 4
FRAMEBUFFER, READ_FRAMEBUFFER, DRAW_FRAMEBUFFER, FRAMEBUFFER_COMPLETE = 0x8D40, 0x8CA8, 0x8CA9, 0x8CD5
RENDERBUFFER, COLOR_ATTACHMENT0, DEPTH_ATTACHMENT = 0x8D41, 0x8CE0, 0x8D00
MAX_SAMPLES, MAX_RENDERBUFFER_SIZE = 0x8D57, 0x84E8
RGBA, RGBA8, SRGB8_ALPHA8, DEPTH_COMPONENT, DEPTH_COMPONENT24 = 0x1908, 0x8058, 0x8C43, 0x1902, 0x81A6
COLOR_BUFFER_BIT, DEPTH_BUFFER_BIT, CULL_FACE = 0x4000, 0x100, 0xB44
DEPTH_TEST, BLEND, POLYGON_OFFSET_FILL, SRC_ALPHA, ONE_MINUS_SRC_ALPHA = 0xB71, 0xBE2, 0x8037, 0x302, 0x303
TEXTURE_2D, TEXTURE0, MAG_FILTER, MIN_FILTER, WRAP_S, WRAP_T = 0xDE1, 0x84C0, 0x2800, 0x2801, 0x2802, 0x2803
NEAREST, LINEAR, LINEAR_MIPMAP_LINEAR = 0x2600, 0x2601, 0x2703
REPEAT, CLAMP_TO_EDGE, MIRRORED_REPEAT = 0x2901, 0x812F, 0x8370
COMPARE_MODE, COMPARE_REF_TO_TEXTURE, LEQUAL = 0x884C, 0x884E, 0x203
VERTEX_SHADER, FRAGMENT_SHADER, LINK_STATUS = 0x8B31, 0x8B30, 0x8B82


def function(address: int | None, signature: str) -> Any:
    """The C function at an address. Raises `OSError` if the address is null."""
    if not address:
        raise OSError("the driver lacks part of OpenGL 3.3")
    kind = ctypes.CFUNCTYPE
    if sys.platform == "win32":
        kind = ctypes.WINFUNCTYPE
    return kind(*(_TYPES[letter] for letter in signature))(address)


class Functions:
    """OpenGL's functions as attributes, without their `gl`."""

    def __init__(self, find: Callable[[str], int | None]) -> None:
        words = _SIGNATURES.split()
        for name, signature in zip(words[::2], words[1::2], strict=True):
            setattr(self, name, function(find(f"gl{name}"), signature))

    def __getattr__(self, name: str) -> Any:
        """Only tells the type checker that there are attributes which it cannot see."""
        raise AttributeError(name)

    def new(self, kind: str) -> int:
        """Create one object of a kind such as `Buffers` or `Textures`, and return its name."""
        name = ctypes.c_uint()
        getattr(self, f"Gen{kind}")(1, ctypes.byref(name))
        return name.value

    def delete(self, kind: str, name: int) -> None:
        getattr(self, f"Delete{kind}")(1, ctypes.byref(ctypes.c_uint(name)))

    def limit(self, name: int) -> int:
        value = ctypes.c_int()
        self.GetIntegerv(name, ctypes.byref(value))
        return value.value
