"""Noticing when a program asks for one of a model's large arrays, which it must do before it can edit one.

The binding's properties that give them are wrapped, only while some array is watched.
"""

import re
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from typing import Any

import mujoco
import numpy as np

from simtake.physics.model_edits import fields

_LARGE = re.compile(r"(tex_data|hfield_data|(bvh|oct|mesh)_.*|skin_(vert|tex|face|bone).*)$")
_BOOKKEEPING = re.compile(r".*(adr|num)$|mesh_(pos|quat|scale)$")

_lock = threading.RLock()  # The collection of a data, which can come at any time, also takes it.
_listeners: dict[int, dict[object, Callable[[], None]]] = {}  # By an array's address, and then by owner.
_replaced: dict[tuple[type, str], Any] = {}


@cache
def large_fields() -> frozenset[str]:
    """Those that hold textures, terrains, meshes and skins."""
    return frozenset(field for field in fields() if _LARGE.match(field) and not _BOOKKEEPING.match(field))


def large_arrays(model: mujoco.MjModel) -> Iterator[tuple[str, np.ndarray]]:
    """Each array by which a program can reach a large field, with that field.

    The binding keeps these and gives the same ones each time, and any view of one refers to it.
    """
    arrays = [(field, getattr(model, field)) for field in sorted(large_fields())]
    arrays += [("tex_data", model.tex(index).data) for index in range(model.ntex)]
    arrays += [("hfield_data", model.hfield(index).data) for index in range(model.nhfield)]
    return (each for each in arrays if each[1].size)


def attach(owner: object, listeners: Mapping[int, Callable[[], None]]) -> None:
    """Call a listener whenever the program gets or sets the array at its address."""
    with _lock:
        for address, listener in listeners.items():
            _listeners[address] = {**_listeners.get(address, {}), owner: listener}
        for kind, name, is_large in _descriptors() if listeners else ():
            if (kind, name) not in _replaced:
                real = _replaced[kind, name] = vars(kind)[name]
                setattr(kind, name, _wrapper(real, is_large))


def detach(owner: object, addresses: list[int]) -> None:
    with _lock:
        for address in addresses:
            if others := {key: each for key, each in _listeners.get(address, {}).items() if key is not owner}:
                _listeners[address] = others
            else:
                _listeners.pop(address, None)
        while _replaced and not _listeners:
            (kind, name), real = _replaced.popitem()
            setattr(kind, name, real)


def _descriptors() -> Iterator[tuple[type, str, Callable[[Any], bool] | None]]:
    """Each attribute that gives a large array, and if it also gives others, a test of whether it is about to."""
    large = large_fields()
    yield from ((mujoco.MjModel, field, None) for field in large)
    yield from ((getattr(mujoco._structs, f"_MjModel{kind}Views"), "data", None) for kind in ("Texture", "Hfield"))
    if indexer := getattr(sys.modules.get("dm_control.mujoco.index"), "FieldIndexer", None):
        yield indexer, "_field", lambda each: each._field_name in large  # `physics.named` has weak references.


def _wrapper(real: Any, is_large: Callable[[Any], bool] | None) -> property:
    def read(owner: Any) -> Any:
        array = real.__get__(owner)
        if is_large is None or is_large(owner):
            for listener in _listeners.get(array.ctypes.data, {}).values():
                listener()
        return array

    def write(owner: Any, value: Any) -> None:
        real.__set__(owner, value)
        if is_large is None:
            read(owner)

    return property(read, write, doc=real.__doc__)
