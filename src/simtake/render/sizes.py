"""The width and height of pictures."""

from numbers import Integral
from typing import Any

from simtake.core.errors import InputError
from simtake.core.limits import PICTURE_SIDE

Size = tuple[int, int]


def checked_size(size: Any) -> Size:
    sides = list(size) if isinstance(size, tuple | list) else []
    if len(sides) != 2 or not all(isinstance(side, Integral) and 1 <= int(side) <= PICTURE_SIDE for side in sides):
        raise InputError(f"A size is a width and a height in whole pixels from 1 to {PICTURE_SIDE}, not {size!r}.")
    return int(sides[0]), int(sides[1])


def fitted(aspect: float, within: Size) -> Size:
    """The largest size of a shape that fits, with even sides."""
    height = min(within[1], within[0] / aspect)
    return max(2 * round(height * aspect / 2), 2), max(2 * round(height / 2), 2)
