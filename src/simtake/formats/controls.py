"""The controls that a take of a MuJoCo simulation holds, and their names."""

from functools import lru_cache
from pathlib import Path

import numpy as np

from simtake.core.errors import SimtakeError
from simtake.core.series import Series
from simtake.core.take import Take

CONTROLS = "ctrl"
"""Names MuJoCo's controls, in a take that has no channel of that name."""


def controls_of(take: Take) -> Series | None:
    """None unless the take is of a model with actuators."""
    controls = take.simulation.get(CONTROLS)
    return controls if controls and np.size(controls.values[0]) else None


def control_names(take: Take) -> tuple[str, ...]:
    """For each control, the name of its actuator: empty if that has no name, or several controls.

    There are none unless the take has a stored model that loads in this MuJoCo.
    """
    if not (model := take.provenance.get("model")):
        return ()
    try:
        return _names_in(Path(model), Path(model).stat().st_mtime_ns)
    except OSError:
        return ()


@lru_cache(maxsize=4)
def _names_in(file: Path, modified: int) -> tuple[str, ...]:
    """`modified` is only part of the cache's key."""
    from simtake.physics.stored import load_compiled  # Only now is MuJoCo worth its time to import.

    try:
        model = load_compiled(file)
    except SimtakeError:
        return ()
    counts = model.actuator_ctrlnum if hasattr(model, "actuator_ctrlnum") else [1] * model.nu
    names = (model.actuator(number).name if count == 1 else "" for number, count in enumerate(counts))
    return tuple(name for name, count in zip(names, counts, strict=True) for _ in range(count))
