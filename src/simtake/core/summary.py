"""What a list of episodes says of each. A recording may know this without reading the episode."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple


class Names(NamedTuple):
    """What a take holds."""

    bodies: tuple[str, ...]
    joints: tuple[str, ...]
    channels: tuple[str, ...]
    properties: tuple[str, ...]


class Summary(NamedTuple):
    """The attributes of a take that are not arrays.

    Attributes:
        events: How many there are.
        moves: What `Take.moves` says.
    """

    number: int | None
    frames: int
    duration: float
    start_time: float
    success: bool | None
    complete: bool
    env: int | None
    origin: Sequence[float] | None
    events: int
    metadata: Mapping[str, Any]
    moves: bool
    warnings: Sequence[str]
    names: Names
