"""What a reader of logs finds in a file: columns that may be joints, logged poses, and channels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from simtake.core.errors import InputError
from simtake.core.lazy import Array
from simtake.core.series import Series
from simtake.formats.logs.binding import Binding

BINDING = "binding"
"""The key of a take's provenance that says what was bound to what."""
UNITS = "log_units"
"""The key of what the file and the user said of a log without a model, so that it can be bound later."""
ROOT = ""
"""The name of a logged pose that is the robot's root, whatever the model calls that."""


@dataclass(frozen=True, kw_only=True)
class JointLog:
    """One episode as its file has it. Arrays may be lazy.

    Attributes:
        times: (T,) seconds on the log's own clock, never decreasing. `LogOptions.times` makes them from a rate.
        columns: C names, as the file spells them. Columns without a name are numbered: "0", "1".
        values: (T, C) in the file's own units.
        are_joints: Whether the format says that every column is a joint's position, as a `JointState` does. If not,
            their names decide, and the others become channels.
        is_observation: Whether the columns are a policy's observation, which need not hold any joint and is among the
            channels already. A model that it does not fit then stands still, with a warning.
        is_in_order: False if the columns are known not to be a list of joints, so that only their names can bind them.
        units: By column, `rad`, `deg`, `m` or `mm`, where the file states it beside the name.
        is_si: Whether the format prescribes radians and metres, so that large values need no explanation.
        percentages: The columns that run from 0 to 100 if the others are degrees or normalised, as LeRobot's
            grippers do.
        binding: Which columns are which joints, if the reader had to settle that already.
        bodies: B names or prim paths of what has logged poses, or `ROOT`.
        positions: (T, B, 3) in the world, in metres with Z up.
        wxyzs: (T, B, 4).
        channels: Each on the log's own clock.
        fields: Other attributes of the take, such as `metadata`, `success`, `events` and `warnings`. Events are on the
            log's own clock, and `start_time` is the source's time at that clock's 0.
    """

    times: np.ndarray
    columns: Sequence[str] = ()
    values: Array = field(default_factory=lambda: np.empty((0, 0)))
    are_joints: bool = False
    is_observation: bool = False
    is_in_order: bool = True
    units: Mapping[str, str] = field(default_factory=dict)
    is_si: bool = False
    percentages: frozenset[str] = frozenset()
    binding: Binding | None = None
    bodies: Sequence[str] = ()
    positions: Array = field(default_factory=lambda: np.empty((0, 0, 3)))
    wxyzs: Array = field(default_factory=lambda: np.empty((0, 0, 4)))
    channels: Mapping[str, Series] = field(default_factory=dict)
    fields: Mapping[str, Any] = field(default_factory=dict)


def check_finite(rows: np.ndarray, columns: Sequence[str], first: int, what: object) -> None:
    """Refuse (N, C) joint values, from frame `first` on, that could not pose a model."""
    if not np.isfinite(rows).all():
        row, column = np.argwhere(~np.isfinite(rows))[0]
        raise InputError(f"{what}: {columns[column]!r} is {rows[row, column]} at frame {first + row}.")
