"""Times a path within velocity and acceleration limits: straight along its edges, and by parabolas round its corners.

Progress along an edge is measured in seconds at full speed, which is when its busiest joint is at its limit. A speed is
a share of that.
"""

from dataclasses import dataclass

import numpy as np

_CORNER_SHARE = 0.45
"""The most of an edge that one of its corners may take."""
_INSTANT = 1e-7


@dataclass(frozen=True, eq=False)
class CurvePiece:
    """A stretch of constant acceleration. It lies on the edge that leaves `waypoint`, or rounds the corner there."""

    seconds: float
    start: np.ndarray
    velocity: np.ndarray
    acceleration: np.ndarray
    waypoint: int
    is_corner: bool = False

    @property
    def control(self) -> np.ndarray:
        """Where the tangents at its ends meet."""
        return self.start + self.velocity * (self.seconds / 2)

    @property
    def end(self) -> np.ndarray:
        return self.start + self.seconds * (self.velocity + self.acceleration * (self.seconds / 2))


def time_path(
    path: np.ndarray, speeds: np.ndarray, accelerations: np.ndarray, roundness: np.ndarray
) -> list[CurvePiece]:
    """The curve along (N, dof) distinct waypoints, from rest to rest.

    `roundness` (N,) scales the widest parabola that fits each corner. At 0 the robot stops there.
    """
    if len(path) < 2:
        return []
    steps = np.diff(path, axis=0)
    lengths = np.abs(steps / speeds).max(axis=1)
    velocities = steps / lengths[:, None]
    rates = 1 / np.abs(velocities / accelerations).max(axis=1)
    # At speed s a corner lasts s * blend seconds, and takes s² * blend / 2 from each of its edges.
    blends, squares = np.zeros((2, len(path)))
    blends[1:-1] = np.abs(np.diff(velocities, axis=0) / accelerations).max(axis=1)
    room = 2 * _CORNER_SHARE * np.minimum(lengths[:-1], lengths[1:])
    squares[1:-1] = room / np.maximum(blends[1:-1], room) * roundness[1:-1]
    gains = 2 * rates * (lengths - (squares * blends)[:-1] / 2 - (squares * blends)[1:] / 2)
    for edge, gain in enumerate(gains):
        squares[edge + 1] = min(squares[edge + 1], squares[edge] + gain)
    for edge, gain in reversed(list(enumerate(gains))):
        squares[edge] = min(squares[edge], squares[edge + 1] + gain)

    pieces, cuts, passing = [], squares * blends / 2, np.sqrt(squares)
    for edge, (velocity, rate) in enumerate(zip(velocities, rates, strict=True)):
        length = lengths[edge] - cuts[edge] - cuts[edge + 1]
        here = path[edge] + velocity * cuts[edge]
        for seconds, speed, change in _trapezoid(length, passing[edge], passing[edge + 1], rate):
            pieces.append(CurvePiece(seconds, here, velocity * speed, velocity * change, edge))
            here = pieces[-1].end
        if cuts[edge + 1] > 0:
            speed, blend = passing[edge + 1], blends[edge + 1]
            swerve = (velocities[edge + 1] - velocity) / blend
            pieces.append(CurvePiece(speed * blend, here, velocity * speed, swerve, edge + 1, is_corner=True))
    return [piece for piece in pieces if piece.seconds > _INSTANT]


def _trapezoid(length: float, first: float, last: float, rate: float) -> list[tuple[float, float, float]]:
    """Speed up, cruise and slow down: the seconds, starting speed and acceleration of each."""
    peak = min(1.0, np.sqrt(rate * length + (first**2 + last**2) / 2))
    cruise = length - (2 * peak**2 - first**2 - last**2) / (2 * rate)
    return [((peak - first) / rate, first, rate), (cruise / peak, peak, 0.0), ((peak - last) / rate, peak, -rate)]
