"""Poses among columns that have no names, which are known by their unit quaternions."""

import numpy as np

from simtake.core.lazy import Array
from simtake.formats.logs.joint_log import ROOT
from simtake.formats.logs.source import LogSource
from simtake.formats.logs.units import sample_of

WXYZ_PLACES = {"wxyz": [0, 1, 2, 3], "xyzw": [3, 0, 1, 2]}
"""For each order of a quaternion, where w, x, y and z are."""
_UNIT_TOLERANCE = 5e-3


def are_unit(quaternions: np.ndarray) -> bool:
    """Whether (N, 4) numbers are unit quaternions, apart from rounding, missing rows and a rare glitch."""
    lengths = np.linalg.norm(quaternions[np.isfinite(quaternions).all(axis=1)], axis=1)
    return bool(len(lengths)) and bool(np.mean(np.abs(lengths - 1) < _UNIT_TOLERANCE) > 0.95)


def pose_starts(source: LogSource, values: Array) -> dict[str, int]:
    """By body, the first of its seven columns: each free body if the rows are the model's `qpos`, or else the root."""
    width, named = values.shape[1], source.joints or ()
    is_listed = len(named) == width and not any("=" in each for each in named)
    if width < 7 or is_listed or (not named and width == len(source.model_joints)):
        return {}
    rows, starts = sample_of(values), {ROOT: 0}
    if (figure := source.figure) and width == figure.model.nq:
        from simtake.physics.kinematics import FREE

        free = np.flatnonzero(figure.model.jnt_type == FREE)
        starts = {figure.paths[figure.model.jnt_bodyid[each]]: int(figure.model.jnt_qposadr[each]) for each in free}
    return starts if all(are_unit(rows[:, start + 3 : start + 7]) for start in starts.values()) else {}


def pose_places(start: int, order: str) -> list[int]:
    """The columns of x, y, z, qw, qx, qy and qz, for a pose that begins at `start`."""
    return [start, start + 1, start + 2, *(start + 3 + each for each in WXYZ_PLACES[order])]


def leading_poses(source: LogSource, values: Array, before: int = 0) -> dict[str, list[int]]:
    """`pose_places` by body, in the user's order of quaternions. The file has `before` other columns first."""
    return {
        name: pose_places(start, source.stated_order(f"columns {before + start + 4} to {before + start + 7}"))
        for name, start in pose_starts(source, values).items()
    }
