"""Options that several commands share."""

import re
from typing import Annotated

from cyclopts import Parameter

from simtake.core.errors import InputError

Flag = Annotated[bool, Parameter(negative=(), show_default=False)]

_LONGEST_RANGE = 1_000_000


def numbers(text: str, option: str) -> list[int]:
    """A list such as `0,3,8-15`."""
    found: list[int] = []
    for part in re.split(r"[,\s]+", text.strip(" ,[]")):
        ends = re.fullmatch(r"(\d{1,9})(?:-(\d{1,9}))?", part)
        span = range(int(ends[1]), int(ends[2] or ends[1]) + 1) if ends else range(0)
        if not 0 < len(span) <= _LONGEST_RANGE:
            raise InputError(f"{option} takes numbers and rising ranges, such as 0,3,8-15, not {part!r}.")
        found += span
    return found


def names(text: str | None) -> list[str] | None:
    """A list such as `elbow,wrist`."""
    return None if text is None else [name.strip() for name in text.split(",") if name.strip()]


def picture_size(text: str | None) -> tuple[int, int] | None:
    """A width and height such as `640x480`."""
    if text is None:
        return None
    if not (size := re.fullmatch(r"\s*(\d{1,5})\s*[xX,*\u00d7]\s*(\d{1,5})\s*", text)):
        raise InputError(f"--size takes a width and a height in pixels, such as 640x480, not {text!r}.")
    return int(size[1]), int(size[2])
