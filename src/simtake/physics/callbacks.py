"""MuJoCo's global callbacks, through which a program takes part in a step."""

import ctypes
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import mujoco

_PHYSICS = {
    "passive": "passive-force",
    "act_dyn": "actuator dynamics",
    "act_gain": "actuator gain",
    "act_bias": "actuator bias",
    "contactfilter": "contact filter",
}
_GETTERS = {label: getattr(mujoco, f"get_mjcb_{name}") for name, label in _PHYSICS.items()}

_lock = threading.Lock()
_observers: dict[int, tuple[Callable[[], None], ...]] = {}
_program_control: list[Any] = [None]


def physics_callbacks() -> list[str]:
    """The callbacks that are set and that change a step in ways that no input holds, in words."""
    return [label for label, get in _GETTERS.items() if get() is not None]


def has_callbacks() -> bool:
    """Whether the program has set any callback that `without_callbacks` takes away."""
    return mujoco.get_mjcb_control() is not None or bool(physics_callbacks())


def is_compiled(callback: object) -> bool:
    """Whether a callback is a C function, which MuJoCo calls without Python."""
    return isinstance(callback, ctypes._CFuncPtr)  # type: ignore[attr-defined]


@contextmanager
def after_control(data: mujoco.MjData, observer: Callable[[], None]) -> Iterator[None]:
    """Call `observer` each time that MuJoCo has asked for the controls of `data`. Other data is served as before."""
    with _lock:
        if (current := mujoco.get_mjcb_control()) is not _control:
            _program_control[0] = current
            mujoco.set_mjcb_control(_control)
        outer = _observers.get(id(data), ())  # A replay's, if that is itself being recorded.
        _observers[id(data)] = (*outer, observer)
    try:
        yield
    finally:
        with _lock:
            if outer:
                _observers[id(data)] = outer
            else:
                del _observers[id(data)]
            if not _observers and mujoco.get_mjcb_control() is _control:
                mujoco.set_mjcb_control(_program_control[0])


def _control(model: mujoco.MjModel, data: mujoco.MjData) -> None:
    if (callback := _program_control[0]) is not None:
        callback(model, data)
    for observer in _observers.get(id(data), ()):
        observer()


@contextmanager
def without_callbacks() -> Iterator[None]:
    """Take the program's callbacks away for a while, so that a replay depends on the recording alone."""
    found = {name: getattr(mujoco, f"get_mjcb_{name}")() for name in ("control", *_PHYSICS)}
    setters = {getattr(mujoco, f"set_mjcb_{name}"): each for name, each in found.items() if each is not None}
    for setter in setters:
        setter(None)
    try:
        yield
    finally:
        for setter, callback in setters.items():
            setter(callback)
