"""The container of scenes and chunks, which `studio/src/viewport/format.ts` reads.

A little-endian uint32 gives the length of a JSON text that follows it, and the arrays follow that. In the JSON, an
array is `{"$": [type, offset, count]}`, at that many bytes past the text. Equal arrays are stored once.
"""

import hashlib
import json
from dataclasses import dataclass
from typing import Any

import numpy as np

_ALIGNMENT = 8
_ROUNDING = 4e-6
"""The most that float32 may move a position by. It does so from 128 m on."""


@dataclass(frozen=True)
class Precise:
    """Marks an array that holds positions, which `packed` keeps as float64 if they are far from the origin."""

    values: np.ndarray


def narrowed(values: np.ndarray) -> np.ndarray:
    """The values as little-endian float32 if that is precise enough for a position, else as float64."""
    with np.errstate(over="ignore", invalid="ignore"):
        narrow = values.astype("<f4")
        return values.astype("<f8") if (np.abs(narrow - values) > _ROUNDING).any() else narrow


def digest(*arrays: np.ndarray) -> bytes:
    """A name for the content of some arrays."""
    state = hashlib.sha1(usedforsecurity=False)
    for array in arrays:
        state.update(f"{array.dtype}{array.shape}".encode())
        state.update(np.ascontiguousarray(array).reshape(-1).data)
    return state.digest()


def packed(content: dict[str, Any]) -> bytes:
    """JSON data with arrays anywhere in it. Plain floats become float32, booleans bytes, and signed integers int32."""
    parts: list[bytes] = []
    places: dict[bytes, int] = {}
    size = 0

    def refer(array: np.ndarray | Precise) -> dict[str, Any]:
        nonlocal size
        if isinstance(array, Precise):
            array = narrowed(array.values)
            kind = f"f{array.itemsize}"
        else:
            kind = {"f": "f4", "b": "u1", "i": "i4"}.get(array.dtype.kind, f"u{array.itemsize}")
            array = np.asarray(array, f"<{kind}")
        if (key := digest(array)) not in places:
            places[key] = size
            parts.append(array.tobytes() + bytes(-array.nbytes % _ALIGNMENT))
            size += len(parts[-1])
        return {"$": [kind, places[key], array.size]}

    text = json.dumps(content, default=refer, separators=(",", ":"), allow_nan=False).encode()
    text += b" " * (-(4 + len(text)) % _ALIGNMENT)
    return b"".join([len(text).to_bytes(4, "little"), text, *parts])
