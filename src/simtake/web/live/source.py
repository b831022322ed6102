"""What the studio's server needs from anything live."""

from collections.abc import Callable
from pathlib import Path
from typing import Protocol

from starlette.routing import BaseRoute


class LiveSource(Protocol):
    """A scene that is being simulated, or a recording that is being made."""

    routes: list[BaseRoute]
    title: str
    on_recorded: Callable[[Path], None]

    def close(self) -> None:
        """Finish whatever is being recorded."""
