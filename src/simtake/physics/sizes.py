"""How much an MJCF model stands for, counted before MuJoCo writes out its replicas and makes its pictures."""

import math
import struct
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element

from simtake.core import limits
from simtake.core.errors import InputError

_SIDES = {"texture": ("width", "height"), "hfield": ("nrow", "ncol")}
_PNG_HEAD = struct.Struct(">8s8xII")


class Size(NamedTuple):
    bodies: int
    elements: int


def checked_size(root: Element, place: object, models: Mapping[str, Size] | None = None) -> Size:
    """Refuse a model that is too large. `place` names it, and `models` are those that it may attach, by file."""
    attachable = [(models or {}).get(each.get("file", ""), Size(0, 0)) for each in root.iter("model")]
    attached = Size(*map(max, zip(Size(0, 0), *attachable, strict=True))) if attachable else Size(0, 0)
    bodies, elements, pending = 0, 0, [(root, 1, 1)]
    while pending:
        node, copies, depth = pending.pop()
        own = attached if node.tag == "attach" else _own_size(node)
        bodies, elements = bodies + copies * own.bodies, elements + copies * own.elements
        pixels = _product(" ".join(node.get(side, "") for side in _SIDES.get(node.tag, ())))
        for what, count, limit in (
            ("number of bodies", bodies, "BODIES"),
            ("number of elements", elements, "XML_ELEMENTS"),
            ("depth of nesting", depth, "XML_NESTING"),
            (f"size of the {node.tag}", pixels, "PICTURE_PIXELS"),
            *(_reserved(node) if node.tag == "size" else ()),
        ):
            if count > getattr(limits, limit):
                raise InputError(f"{getattr(node, 'place', place)}: the {what} is {limits.over(limit)}.")
        copies *= _product(node.get("count", "")) if node.tag == "replicate" else 1
        pending += ((child, copies, depth + 1) for child in node)
    return Size(bodies, elements)


def check_picture(file: Path) -> None:
    """Refuse a PNG file that would be too large once it is decoded."""
    with suppress(OSError, struct.error), file.open("rb") as stream:
        signature, width, height = _PNG_HEAD.unpack(stream.read(_PNG_HEAD.size))
        if signature.startswith(b"\x89PNG") and width * height > limits.PICTURE_PIXELS:
            raise InputError(f"{file} has {width:,} x {height:,} pixels, {limits.over('PICTURE_PIXELS')}.")


def _reserved(size: Element) -> Iterator[tuple[str, int, str]]:
    """The attributes that make MuJoCo fill memory, each with its limit."""
    for name, value in size.items():
        if name == "nkey" or name.startswith("nuser"):
            yield f"{name} of <size>", _product(value), "KEYFRAMES" if name == "nkey" else "USER_NUMBERS"


def _own_size(node: Element) -> Size:
    if node.tag in ("composite", "flexcomp"):
        return Size(points := _product(node.get("count", "")), points)
    return Size(int(node.tag == "body"), 1)


def _product(numbers: str) -> int:
    """Of positive whole numbers. Any other is MuJoCo's to refuse."""
    words = (word.lstrip("+").lstrip("0") for word in numbers.split()[:3])
    return math.prod(int(word[:18]) for word in words if word.isdecimal())
