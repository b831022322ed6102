"""The container of scenes and chunks, which `studio/src/viewport/format.ts` reads.

A little-endian uint32 gives the length of a JSON text that follows it, and the arrays follow that. In the JSON, an
array is `{"$": [type, offset, count]}`, at that many bytes past the text. Equal arrays are stored once.
"""

import hashlib
import json
from typing import Any

import numpy as np

_ALIGNMENT = 4


def digest(*arrays: np.ndarray) -> bytes:
    """A name for the content of some arrays."""
    state = hashlib.sha1(usedforsecurity=False)
    for array in arrays:
        state.update(f"{array.dtype}{array.shape}".encode())
        state.update(np.ascontiguousarray(array).reshape(-1).data)
    return state.digest()


def packed(content: dict[str, Any]) -> bytes:
    """JSON data with arrays anywhere in it. Floats become float32, booleans bytes, and signed integers int32."""
    parts: list[bytes] = []
    places: dict[bytes, int] = {}
    size = 0

    def refer(array: np.ndarray) -> dict[str, Any]:
        nonlocal size
        kind = {"f": "f4", "b": "u1", "i": "i4"}.get(array.dtype.kind, f"u{array.itemsize}")
        array = np.asarray(array, f"<{kind}")
        if (key := digest(array)) not in places:
            places[key] = size
            parts.append(array.tobytes() + bytes(-array.nbytes % _ALIGNMENT))
            size += len(parts[-1])
        return {"$": [kind, places[key], array.size]}

    text = json.dumps(content, default=refer, separators=(",", ":"), allow_nan=False).encode()
    text += b" " * (-len(text) % _ALIGNMENT)
    return b"".join([len(text).to_bytes(4, "little"), text, *parts])
