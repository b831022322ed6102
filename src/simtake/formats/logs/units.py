"""From a log's own units to radians and metres. What the file leaves open is asked, and never guessed."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from simtake.core.errors import InputError
from simtake.core.lazy import Array

_SCALES = {"rad": 1.0, "m": 1.0, "deg": math.pi / 180, "mm": 1e-3}
_FAR = {True: 1.0, False: 0.5}
"""How far past a limit is no longer a robot's own error: radians for a hinge, and metres for a slide."""
_MOST_UNLIMITED = 4 * math.pi
"""An angle beyond this may be degrees, if no joint has limits to tell by."""
_GLITCHES = 0.01
"""The share of a joint's values that may be far off without calling the unit into doubt."""
_STRETCHES, _STRETCH = 16, 128
_FLAGS = (
    "For degrees give degrees=True (--degrees). For a range such as -100 to 100 that spans each joint's limits, give "
    "normalized=100 (--normalized 100). For radians and metres give degrees=False (--no-degrees)."
)


@dataclass(frozen=True)
class LoggedJoint:
    """A joint and its column.

    Attributes:
        unit: The column's, if the file states it.
        is_angle: None without a model.
        limits: In radians or metres.
        is_percentage: Whether it runs from 0 to 100 when the others are degrees or normalised.
    """

    column: str
    unit: str | None = None
    is_angle: bool | None = None
    limits: tuple[float, float] | None = None
    is_percentage: bool = False


def conversion(joint: LoggedJoint, degrees: bool | None, normalized: float | None) -> tuple[float, float]:
    """The factor and the offset that give radians or metres."""
    if joint.unit:
        if joint.is_angle is not None and joint.is_angle != (joint.unit in ("rad", "deg")):
            kind = "a hinge" if joint.is_angle else "a slide"
            raise InputError(f"{joint.column!r} is in {joint.unit}, but its joint is {kind}.")
        return _SCALES[joint.unit], 0.0
    if normalized or (degrees and joint.is_percentage and joint.limits):
        if joint.limits is None:
            cause = "there is no model= (--model)" if joint.is_angle is None else "its joint has no limits"
            raise InputError(f"{joint.column!r} cannot be scaled from a normalised range, since {cause}.")
        bound, (low, high) = normalized or 100.0, joint.limits
        return ((high - low) / bound, low) if joint.is_percentage else ((high - low) / (2 * bound), (high + low) / 2)
    return _SCALES["deg"] if degrees and joint.is_angle is not False else 1.0, 0.0


def sample_of(values: Array) -> np.ndarray:
    """Rows from all over a table, so that judging a long log takes no longer than judging a short one."""
    if len(values) <= _STRETCHES * _STRETCH:
        return np.asarray(values, np.float64)
    starts = np.linspace(0, len(values) - _STRETCH, _STRETCHES).astype(int)
    return np.concatenate([values[start : start + _STRETCH] for start in starts], dtype=np.float64)


def beyond_limits(joints: Sequence[LoggedJoint], rows: np.ndarray, *, is_si: bool) -> str | None:
    """Why (N, J) values cannot be taken for radians and metres; None if they can."""
    has_limits = any(each.is_angle and each.limits for each in joints)
    for joint, values in zip(joints, rows.T, strict=True):
        if joint.limits:
            (low, high), margin = joint.limits, _FAR[bool(joint.is_angle)]
            is_far, against = (values < low - margin) | (values > high + margin), f"its limits {low:.4g} and {high:.4g}"
        elif not (is_si or has_limits or joint.unit) and joint.is_angle is not False:
            is_far, against = np.abs(values) > _MOST_UNLIMITED, "a turn in radians"
        else:
            continue
        if is_far.sum() > _GLITCHES * len(values):
            return (
                f"{joint.column!r} runs from {np.nanmin(values):.4g} to {np.nanmax(values):.4g}, far beyond {against}."
            )
    return None


def unsettled(cause: str) -> str:
    """A sentence of `beyond_limits`, and the flags that would settle it."""
    return f"{cause} {_FLAGS}"
