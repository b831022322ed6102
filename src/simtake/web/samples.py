"""Channels that are no plots: pictures and text, as the page shows them."""

import base64
import io
import json
from collections.abc import Mapping
from typing import Any

import numpy as np
from PIL import Image

from simtake.core.pictures import can_be_picture
from simtake.core.series import Series

_WIDEST_PICTURE = 640
_LONGEST_TEXT = 2000


def channel_facts(name: str, series: Series) -> dict[str, Any]:
    """`page` is how many samples travel together."""
    kind = "image" if can_be_picture(series.values[0]) else "text"
    return {"name": name, "kind": kind, "samples": len(series), "page": 4 if kind == "image" else 256}


def shown_samples(series: Series, page: int) -> list[str]:
    """One page of samples: pictures as `data:` addresses, or texts."""
    facts = channel_facts("", series)
    rows = range(len(series))[page * facts["page"] : (page + 1) * facts["page"]]
    return [(_picture if facts["kind"] == "image" else as_text)(series.values[row]) for row in rows]


def as_text(value: Any) -> str:
    """Any value, short enough to read."""
    if isinstance(value, np.ndarray):
        text = np.array2string(value, precision=4, threshold=60, separator=", ", suppress_small=True)
    elif isinstance(value, str):
        text = value
    elif isinstance(value, Mapping):
        text = ", ".join(f"{key}: {as_text(each)}" for key, each in value.items())
    else:
        try:
            text = json.dumps(value, ensure_ascii=False, default=lambda each: getattr(each, "tolist", each.__str__)())
        except (TypeError, ValueError):
            text = str(value)
    return text if len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]}…"


def _picture(value: Any) -> str:
    if not can_be_picture(value):
        return ""
    pixels = np.atleast_3d(value)[..., :3]
    if pixels.dtype != np.uint8:
        pixels = _stretched(pixels.astype(np.float64))
    picture = Image.fromarray(np.ascontiguousarray(np.broadcast_to(pixels, (*pixels.shape[:2], 3))))
    picture.thumbnail((_WIDEST_PICTURE, _WIDEST_PICTURE))
    picture.save(file := io.BytesIO(), "JPEG", quality=88)
    return f"data:image/jpeg;base64,{base64.b64encode(file.getvalue()).decode()}"


def _stretched(pixels: np.ndarray) -> np.ndarray:
    """Colours from 0 to 1 keep their brightness. Depths and labels run from black to white."""
    finite = pixels[np.isfinite(pixels)]
    low, high = (finite.min(), finite.max()) if finite.size else (0.0, 1.0)
    if pixels.shape[2] == 3 and low >= 0 and high <= 1:
        low, high = 0.0, 1.0
    return np.nan_to_num((pixels - low) / (high - low or 1) * 255).clip(0, 255).round().astype(np.uint8)
