"""One demo, ready to be written."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from simtake.core.errors import warn
from simtake.core.lazy import Array, head, rows_of
from simtake.core.take import Take
from simtake.formats.demonstrations.files import initial_name
from simtake.formats.steps import are_on_frames


@dataclass
class Demo:
    """Datasets, with `wxyz` root poses, and attributes of members, by path. `rate` is None if it is not known."""

    rate: float | None
    tables: dict[str, Array] = field(default_factory=dict)
    labels: dict[str, dict[str, Any]] = field(default_factory=dict)
    model_file: str | None = None

    def add_states(self, name: str, rows: Array) -> None:
        """Isaac Lab keeps the first of N + 1 states apart."""
        self.tables |= {initial_name(name): head(rows, 1), name: rows_of(rows, np.arange(1, len(rows)))}

    def note_gaps(self, take: Take, times: np.ndarray, remedy: str) -> None:
        """Warn if any of the states' times is no frame's. `remedy` says what those states are."""
        if not are_on_frames(take, times).all():
            warn(
                f"Some steps begin between two frames, so their states are {remedy}. Record with fps={self.rate:g} "
                "for exact ones."
            )
