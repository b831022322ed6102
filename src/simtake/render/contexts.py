"""An OpenGL context without a window, from whichever library the machine has."""

import ctypes
import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, Protocol

from simtake.core.errors import SimtakeError
from simtake.render.gl import Functions, function

_ADVICE = (
    "On Debian or Ubuntu, run: apt-get install libegl1 libegl-mesa0 libgl1-mesa-dri. On Fedora: dnf install "
    "mesa-libEGL mesa-dri-drivers. Neither needs a graphics card or a display."
)


class NoGraphicsError(SimtakeError, RuntimeError):
    """OpenGL cannot be started, or cannot draw what was asked."""


class GlContext(Protocol):
    """An OpenGL 3.3 core context. A constructor that fails raises `OSError` with the reason."""

    def find(self, name: str) -> int | None:
        """The address of a function."""

    def current(self) -> AbstractContextManager[None]:
        """Make this context current within the block, and restore the user's own context afterwards."""

    def close(self) -> None: ...


def open_context() -> tuple[GlContext, Functions]:
    """A context from the first library that works, or from the library that `MUJOCO_GL` names."""
    asked = os.environ.get("MUJOCO_GL", "").strip().lower()
    named = {"glx": "glfw", "wgl": "glfw"}.get(asked, asked)
    usual = {"darwin": ["cgl", "glfw"], "win32": ["glfw"]}.get(sys.platform, ["egl", "osmesa", "glfw"])
    if _Glfw.is_in_use():  # A thread cannot have contexts of two libraries.
        usual = ["glfw"]
    reasons = []
    for name in [named] if named in _KINDS else usual:
        try:
            context = _KINDS[name]()
            with context.current():
                return context, Functions(context.find)
        except (OSError, ImportError) as error:
            reasons.append(f"{name}: {error}")
    advice = _ADVICE if sys.platform == "linux" else "Install the graphics card's driver."
    if named in _KINDS:
        advice = f"MUJOCO_GL={asked} rules out the other libraries: unset it to try them. {advice}"
    raise NoGraphicsError(f"Drawing needs OpenGL 3.3, which did not start ({'; '.join(reasons)}). {advice}")


class _SharedLibrary:
    def __init__(self, file: str) -> None:
        self._library = ctypes.CDLL(file)

    def call(self, name: str, signature: str, *arguments: Any) -> Any:
        return function(self.address(name), signature)(*arguments)

    def address(self, name: str) -> int | None:
        return ctypes.cast(getattr(self._library, name, 0), ctypes.c_void_p).value


def _integers(*values: int) -> Any:
    return (ctypes.c_int * len(values))(*values)


class _Egl(_SharedLibrary):
    _DEVICE, _OPENGL, _DRAW, _READ, _NONE = 0x313F, 0x30A2, 0x3059, 0x305A, 0x3038
    _CONFIG = (0x3033, 1, 0x3040, 8, _NONE)  # For pixel buffers, and desktop OpenGL.
    _VERSION = (0x3098, 3, 0x30FB, 3, 0x30FD, 1, _NONE)

    def __init__(self) -> None:
        super().__init__("libEGL.so.1")
        devices, count = (ctypes.c_void_p * 32)(), ctypes.c_int()
        function(self.find("eglQueryDevicesEXT"), "iipp")(len(devices), devices, ctypes.byref(count))
        found, chosen = list(devices[: count.value]), os.environ.get("MUJOCO_EGL_DEVICE_ID", "")
        if chosen.isdecimal() and int(chosen) < len(found):
            found = [found[int(chosen)]]
        for device in found:
            self._display = function(self.find("eglGetPlatformDisplayEXT"), "pipp")(self._DEVICE, device, None)
            self._context = self._create_context()
            if self._context:
                return
        raise OSError("no device has a driver for it")

    def _create_context(self) -> int | None:
        config, count, wanted = ctypes.c_void_p(), ctypes.c_int(), _integers(*self._CONFIG)
        if not self.call("eglInitialize", "ippp", self._display, None, None):
            return None
        self.call("eglChooseConfig", "ipppip", self._display, wanted, ctypes.byref(config), 1, ctypes.byref(count))
        self.call("eglBindAPI", "ii", self._OPENGL)
        version = _integers(*self._VERSION)
        return self.call("eglCreateContext", "ppppp", self._display, config, None, version) if count.value else None

    def find(self, name: str) -> int | None:
        return self.call("eglGetProcAddress", "ps", name.encode())

    @contextmanager
    def current(self) -> Iterator[None]:
        self.call("eglBindAPI", "ii", self._OPENGL)
        display, context = self.call("eglGetCurrentDisplay", "p"), self.call("eglGetCurrentContext", "p")
        surfaces = [self.call("eglGetCurrentSurface", "pi", each) for each in (self._DRAW, self._READ)]
        if not self.call("eglMakeCurrent", "ipppp", self._display, None, None, self._context):
            raise OSError("another kind of context is in use on this thread")
        try:
            yield
        finally:
            self.call("eglMakeCurrent", "ipppp", display or self._display, *surfaces, context)

    def close(self) -> None:
        self.call("eglDestroyContext", "ipp", self._display, self._context)  # Others in the process share the display.


class _OsMesa(_SharedLibrary):
    _VERSION = (0x33, 0x34, 0x36, 3, 0x37, 3, 0)
    _BYTE, _TYPE = 0x1401, 0x23

    def __init__(self) -> None:
        try:
            super().__init__("libOSMesa.so.8")
        except OSError:
            super().__init__("libOSMesa.so.6")
        self._pixel = ctypes.create_string_buffer(4)  # Pictures are drawn in framebuffers of their own.
        self._context = self.call("OSMesaCreateContextAttribs", "ppp", _integers(*self._VERSION), None)
        if not self._context:
            raise OSError("its version is older")

    def find(self, name: str) -> int | None:
        return self.call("OSMesaGetProcAddress", "ps", name.encode())

    @contextmanager
    def current(self) -> Iterator[None]:
        buffer, (width, height, layout, kind) = ctypes.c_void_p(), (ctypes.c_int() for _ in range(4))
        if before := self.call("OSMesaGetCurrentContext", "p"):
            self.call("OSMesaGetColorBuffer", "ippppp", before, *map(ctypes.byref, (width, height, layout, buffer)))
            self.call("OSMesaGetIntegerv", "vip", self._TYPE, ctypes.byref(kind))
        self.call("OSMesaMakeCurrent", "ippiii", self._context, self._pixel, self._BYTE, 1, 1)
        try:
            yield
        finally:
            self.call("OSMesaMakeCurrent", "ippiii", before, buffer, kind, width, height)

    def close(self) -> None:
        self.call("OSMesaDestroyContext", "vp", self._context)


class _Cgl(_SharedLibrary):
    _CORE_PROFILE = (99, 0x3200, 0)

    def __init__(self) -> None:
        super().__init__("/System/Library/Frameworks/OpenGL.framework/OpenGL")
        layout, count, self._context = ctypes.c_void_p(), ctypes.c_int(), ctypes.c_void_p()
        self.call("CGLChoosePixelFormat", "ippp", _integers(*self._CORE_PROFILE), *map(ctypes.byref, (layout, count)))
        if not layout or self.call("CGLCreateContext", "ippp", layout, None, ctypes.byref(self._context)):
            raise OSError("it has no such context")
        self.call("CGLReleasePixelFormat", "vp", layout)

    def find(self, name: str) -> int | None:
        return self.address(name)

    @contextmanager
    def current(self) -> Iterator[None]:
        before = self.call("CGLGetCurrentContext", "p")
        self.call("CGLSetCurrentContext", "ip", self._context)
        try:
            yield
        finally:
            self.call("CGLSetCurrentContext", "ip", before)

    def close(self) -> None:
        self.call("CGLReleaseContext", "vp", self._context)


class _Glfw:
    def __init__(self) -> None:
        import glfw

        self._glfw = glfw
        hints = {glfw.VISIBLE: 0, glfw.CONTEXT_VERSION_MAJOR: 3, glfw.CONTEXT_VERSION_MINOR: 3}
        hints |= {glfw.OPENGL_PROFILE: glfw.OPENGL_CORE_PROFILE, glfw.OPENGL_FORWARD_COMPAT: 1}
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            if not glfw.init():
                raise OSError("there is no display")
            for hint in hints.items():
                glfw.window_hint(*hint)
            self._window = glfw.create_window(1, 1, "simtake", None, None)
            glfw.default_window_hints()
        if not self._window:
            raise OSError("the display has no driver for it")

    @staticmethod
    def is_in_use() -> bool:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return "glfw" in sys.modules and bool(sys.modules["glfw"].get_current_context())

    def find(self, name: str) -> int | None:
        return ctypes.cast(self._glfw.get_proc_address(name), ctypes.c_void_p).value

    @contextmanager
    def current(self) -> Iterator[None]:
        before = self._glfw.get_current_context()
        self._glfw.make_context_current(self._window)
        try:
            yield
        finally:
            self._glfw.make_context_current(before)

    def close(self) -> None:
        self._glfw.destroy_window(self._window)


_KINDS: dict[str, type[GlContext]] = {"egl": _Egl, "osmesa": _OsMesa, "cgl": _Cgl, "glfw": _Glfw}
