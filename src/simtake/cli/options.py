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
