"""The checks on motion. Each looks at N candidates, and gives a reason for each that fails, by its row."""

from collections.abc import Sequence

import numpy as np

from simtake.core import poses
from simtake.core.poses import Poses
from simtake.layouts.settling.params import PhysicsSettled

Reasons = dict[int, str]


def too_fast(velocities: np.ndarray, limits: PhysicsSettled) -> Reasons:
    """`velocities` (N, R, 6) are linear, then angular."""
    speeds = np.linalg.norm(velocities.reshape(*velocities.shape[:2], 2, 3), axis=-1)
    slow = (speeds < (limits.lin_vel_thresh, limits.ang_vel_thresh)).all(axis=(1, 2))
    return dict.fromkeys(np.flatnonzero(~slow).tolist(), "objects exceed final velocity limits")


def motion(start: Poses, end: Poses) -> tuple[np.ndarray, np.ndarray]:
    """Metres and degrees between two sets of poses."""
    return np.linalg.norm(end[0] - start[0], axis=-1), np.degrees(poses.angle_between(start[1], end[1]))


def too_far(names: Sequence[str], metres: np.ndarray, degrees: np.ndarray, most_m: float, most_deg: float) -> Reasons:
    """`metres` and `degrees` are (N, len(names)). Only the first offender is named."""
    beyond = ~((metres <= most_m) & (degrees <= most_deg))
    reasons = {}
    for row in np.flatnonzero(beyond.any(axis=1)).tolist():
        first = int(beyond[row].argmax())
        moved, turned = metres[row, first], degrees[row, first]
        reasons[row] = f"{names[first]}: " + (
            f"moved {moved:.6f} m and rotated {turned:.3f} deg; limits {most_m:g} m, {most_deg:g} deg"
            if np.isfinite(moved + turned)
            else "non-finite pose"
        )
    return reasons


def relative(frames: Poses, bodies: Poses) -> Poses:
    """`bodies` as they are seen from `frames`."""
    back = poses.conjugate(frames[1])
    return poses.rotate(back, bodies[0] - frames[0]), poses.multiply(back, bodies[1])


def columns(held: Poses, which: Sequence[int] | np.ndarray) -> Poses:
    """Some bodies of (N, B, ...) poses."""
    return held[0][:, which], held[1][:, which]
