"""Reading a compiled model: slices of its flat arrays, and what its viewer shows."""

import mujoco
import numpy as np

from simtake.geometry import transforms
from simtake.geometry.transforms import unit
from simtake.physics.names import names_of

SHOWN_GROUPS = 3
"""MuJoCo's viewer starts with groups 0, 1 and 2 switched on."""

_UNSET_RGBA = np.array([0.5, 0.5, 0.5, 1.0], np.float32)


def element_labels(model: mujoco.MjModel, kind: str, chosen: np.ndarray) -> list[str]:
    """For a message, the name or else the number of each element that the mask `chosen` picks."""
    known = names_of(model, kind) if chosen.any() else []
    return [known[index] or f"number {index}" for index in np.flatnonzero(chosen)]


def rows(array: np.ndarray, start: int, count: int, width: int) -> np.ndarray:
    """`count` rows of `width` values, from row `start` on, whether or not the bindings give `array` its shape."""
    return array.reshape(-1, width)[start : start + count]


def material_ids(model: mujoco.MjModel, kind: str) -> np.ndarray:
    """The material of each element of a kind, or -1. Where a flex has one for each element, this is its first."""
    ids = getattr(model, f"{kind}_matid")
    return ids[model.flex_elemadr] if kind == "flex" and len(ids) != model.nflex else ids


def colours(model: mujoco.MjModel, kind: str) -> np.ndarray:
    """The (N, 4) colours of each `geom`, `site`, `flex`, `skin` or `tendon`: its own if set, else its material's."""
    rgba, materials = getattr(model, f"{kind}_rgba").copy(), material_ids(model, kind)
    inherits = (materials >= 0) & (rgba == _UNSET_RGBA).all(axis=1)
    rgba[inherits] = model.mat_rgba[materials[inherits]]
    return rgba


def is_shown(model: mujoco.MjModel, kind: str) -> np.ndarray:
    """Which elements of a kind MuJoCo's viewer draws when it starts."""
    return (getattr(model, f"{kind}_group") < SHOWN_GROUPS) & (colours(model, kind)[:, 3] > 0)


def rotations_onto(axis: tuple[float, float, float], directions: np.ndarray) -> np.ndarray:
    """The shortest rotations, `wxyz`, that take a coordinate axis onto each of (N, 3) directions."""
    start = np.array(axis)
    halfway = unit(directions) + start
    halfway[transforms.dot(halfway, halfway) < 1e-16] = np.roll(start, 1)  # Opposite: half a turn about any other axis.
    halfway = unit(halfway)
    return np.column_stack([halfway @ start, np.cross(start, halfway)])
