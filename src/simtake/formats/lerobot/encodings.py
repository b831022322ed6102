"""How pictures, depth and segmentation are held in a dataset's videos, and what `info.json` says of each."""

import math
from typing import Any, NamedTuple

import numpy as np

from simtake.render.options import ImageKind
from simtake.render.video import H264, VideoCodec

NEAREST, FURTHEST, _SHIFT = 0.01, 10.0, 3.5
"""Metres. These are LeRobot's defaults, so that datasets can be merged with its own."""
_TOP_CODE = 4095
_LOW, _SPAN = math.log(NEAREST + _SHIFT), math.log((FURTHEST + _SHIFT) / (NEAREST + _SHIFT))

DEPTH_LEVELS = np.exp(_LOW + _SPAN * np.arange(_TOP_CODE + 1) / _TOP_CODE) - _SHIFT
"""The metres that each code stands for."""


class Encoding(NamedTuple):
    """A codec, and the entries of a feature's `info` that describe it."""

    codec: VideoCodec
    info: dict[str, Any]


def _info(codec: str, pixels: str, channels: int = 3) -> dict[str, Any]:
    return {"video.codec": codec, "video.pix_fmt": pixels, "video.channels": channels, "video.is_depth_map": False}


_LOSSLESS_HEVC = {"x265-params": "lossless=1:log-level=none"}
_DEPTH_INFO = {
    **{"is_depth_map": True, "video.is_depth_map": True, "depth_unit": "m"},
    **{"video.depth_min": NEAREST, "video.depth_max": FURTHEST, "video.shift": _SHIFT, "video.use_log": True},
}
_LOSSLESS_INFO = {"video.extra_options": {"x265-params": "lossless=1"}}
"""With which LeRobot encodes a video again, as it does to delete an episode."""

ENCODINGS: dict[ImageKind, Encoding] = {
    "picture": Encoding(H264, _info("h264", "yuv420p")),
    "depth": Encoding(
        VideoCodec("libx265", "gray12le", _LOSSLESS_HEVC), _info("hevc", "gray12le", 1) | _DEPTH_INFO | _LOSSLESS_INFO
    ),
    "segmentation": Encoding(VideoCodec("libx265", "gbrp", _LOSSLESS_HEVC), _info("hevc", "gbrp") | _LOSSLESS_INFO),
}


def depth_codes(metres: np.ndarray) -> np.ndarray:
    """(H, W) uint16 codes of 12 bits, evenly spaced in the logarithm of the shifted depth."""
    share = (np.log(metres.clip(NEAREST, FURTHEST) + _SHIFT, dtype=np.float64) - _LOW) / _SPAN
    return np.rint(share * _TOP_CODE).astype(np.uint16)


def label_colours(labels: np.ndarray) -> np.ndarray:
    """(H, W, 3) bytes whose red + 256 x green is the uint16 label. Blue only tells bodies apart for the eye."""
    return np.stack([labels, labels >> 8, labels * 97], axis=-1).astype(np.uint8)
