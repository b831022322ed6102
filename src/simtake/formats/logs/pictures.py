"""Raw and compressed images, as ROS and Foxglove encode them, decoded into picture channels."""

import io
import re
import struct
import warnings
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
from PIL import Image

from simtake.core import limits
from simtake.core.errors import InputError, listing
from simtake.core.lazy import LazyArray, LazyList
from simtake.core.series import Series

_COLOURS = re.compile(r"(mono|rgba?|bgra?|bayer_[rgb]{4})(8|16)")
_OPENCV = re.compile(r"(8u|8s|16u|16s|32s|32f|64f)c([1-4]?)")
_YUV = {"yuv422": "uyvy", "uyvy": "uyvy", "yuv422_yuy2": "yuyv", "yuyv": "yuyv"}
_LIBRARY_FORMATS = ("JPEG", "PNG", "WEBP")
_DEPTH_HEADER = struct.Struct("<4xff")
"""What ROS's `compressedDepth` puts before its PNG: the two constants by which it quantised inverse depth."""


def picture_series(
    times: np.ndarray, decode: Callable[[int], np.ndarray], what: str, *, varies: bool = False
) -> Series:
    """A channel whose picture at each of `times` (at least one) is `decode(row)`, called when it is asked for.

    The first and the last picture are decoded at once, so an encoding that is not read raises `InputError` here.
    The values are one lazy array, or a lazy list if those two differ in size or the caller knows that it `varies`.
    `what` names the file and the topic.
    """

    @lru_cache(maxsize=2)
    def picture(row: int) -> np.ndarray:
        try:
            return decode(row)
        except InputError as error:
            raise InputError(f"{what}, picture {row}: {error}") from None

    shape, dtype = picture(0).shape, picture(0).dtype

    def fitting(row: int) -> np.ndarray:
        if ((found := picture(row)).shape, found.dtype) != (shape, dtype):
            raise InputError(f"{what}, picture {row}: It is {found.shape} {found.dtype}, after {shape} {dtype}.")
        return found

    if varies or ((last := picture(len(times) - 1)).shape, last.dtype) != (shape, dtype):
        return Series(times, LazyList(len(times), picture), "held")
    values = LazyArray((len(times), *shape), dtype, lambda *rows: np.stack([fitting(row) for row in range(*rows)]))
    return Series(times, values, "held")


def raw_picture(
    data: Any, encoding: str, width: int, height: int, step: int = 0, *, is_bigendian: bool = False
) -> np.ndarray:
    """(H, W), or (H, W, C) with red first. Numbers keep their type and unit, so `16UC1` depth stays millimetres.

    Args:
        data: Bytes, or an array of them. A Bayer mosaic stays one number a pixel.
        step: Bytes from one row to the next; 0 if rows are not padded.
    """
    _check_size(width, height)
    name, octets = encoding.lower(), np.frombuffer(data, np.uint8)
    kind, depth = _layout(name)
    dtype = np.dtype(kind).newbyteorder(">" if is_bigendian else "<")
    row_bytes = width * depth * dtype.itemsize
    step = step or row_bytes
    if step < row_bytes or len(octets) < (height - 1) * step + row_bytes:
        raise InputError(f"{len(octets):,} bytes in rows of {step:,} are no {width} x {height} picture in {encoding}.")
    rows = np.lib.stride_tricks.as_strided(octets, (height, row_bytes), (step, 1))
    pixels = np.ascontiguousarray(rows).view(dtype).astype(kind).reshape(height, width, depth)
    if name in _YUV:
        return _from_yuv(pixels, _YUV[name])
    if name.startswith("bgr") or name == "8uc3":  # OpenCV's own order, which Foxglove documents for 8UC3.
        pixels[..., :3] = pixels[..., 2::-1].copy()
    return pixels[..., 0] if depth == 1 else pixels


def compressed_picture(data: Any, format: str = "", formats: tuple[str, ...] = _LIBRARY_FORMATS) -> np.ndarray:
    """A file in one of Pillow's `formats` as (H, W), or (H, W, C) with red first. `format` is the message's field."""
    data = bytes(data)
    is_depth = "compresseddepth" in format.lower()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", Image.DecompressionBombWarning)
            image = Image.open(io.BytesIO(data[_DEPTH_HEADER.size if is_depth else 0 :]), formats=formats)
        _check_size(*image.size)
        if image.mode.startswith("I"):
            pixels = np.array(image, np.uint16)
        elif image.mode in ("L", "F", "RGB", "RGBA"):
            pixels = np.array(image)
        else:
            pixels = np.array(image.convert("L" if image.mode == "1" else "RGB"))
    except InputError:
        raise
    except Image.DecompressionBombError:
        raise InputError(f"Its pixels are {limits.over('PICTURE_PIXELS')}.") from None
    except Image.UnidentifiedImageError:
        raise InputError(f"Its format is {format!r}, and its data is none of {listing(formats)}.") from None
    except (OSError, SyntaxError, ValueError) as error:
        raise InputError(f"It is damaged: {error}.") from None
    if is_depth and format.upper().startswith("32F"):
        scale, offset = _DEPTH_HEADER.unpack_from(data)
        with np.errstate(all="ignore"):
            return np.where(pixels > 0, scale / (pixels - offset), np.nan).astype(np.float32)
    return pixels


def _check_size(width: int, height: int) -> None:
    if min(width, height) < 1:
        raise InputError(f"It has {width} x {height} pixels.")
    if width * height > limits.PICTURE_PIXELS:
        raise InputError(f"It has {width:,} x {height:,} pixels, {limits.over('PICTURE_PIXELS')}.")


def _layout(encoding: str) -> tuple[str, int]:
    """The NumPy type of an encoding's numbers, and how many a pixel has."""
    if encoding in _YUV:
        return "u1", 2
    if named := _COLOURS.fullmatch(encoding):
        return f"u{int(named[2]) // 8}", len(named[1]) if named[1].startswith(("rgb", "bgr")) else 1
    if typed := _OPENCV.fullmatch(encoding):
        return f"{typed[1][-1].replace('s', 'i')}{int(typed[1][:-1]) // 8}", int(typed[2] or 1)
    raise InputError(f"Its encoding is {encoding!r}. RGB, BGR, mono, Bayer, YUV 4:2:2 and OpenCV's types are read.")


def _from_yuv(pixels: np.ndarray, order: str) -> np.ndarray:
    """RGB from (H, W, 2) bytes in which two neighbours share their colour, in the video range of BT.601."""
    if pixels.shape[1] % 2:
        raise InputError(f"Its width is {pixels.shape[1]}, but a picture in {order} has an even one.")
    luma, chroma = pixels[..., order.index("y")], pixels[..., order.index("u")]
    blue, red = (chroma[:, first::2].repeat(2, axis=1) for first in (0, 1))
    centred = np.stack([luma, blue, red], axis=-1) - np.array([16, 128, 128], np.float32)
    weights = np.array([[1.164, 1.164, 1.164], [0, -0.392, 2.017], [1.596, -0.813, 0]], np.float32)
    return (centred @ weights).round().clip(0, 255).astype(np.uint8)
