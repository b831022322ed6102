"""Boxes, spheres, ellipsoids, cylinders and capsules: the value, its inertia, and the ways of tessellating it.

Tessellation feeds settling, grasps and asset digests. Changing a pattern here, even the order of its points, changes
seeded layouts and evaluations.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

ROUND = ("sphere", "ellipsoid", "cylinder", "capsule")

CUBE_CORNERS = 2.0 * np.array(list(np.ndindex(2, 2, 2))) - 1
"""(8, 3) the corners of the cube from -1 to 1."""
CUBE_FACES = np.array([[0, 1, 3, 2], [4, 6, 7, 5], [0, 4, 5, 1], [2, 3, 7, 6], [0, 2, 6, 4], [1, 5, 7, 3]])
"""(6, 4) quads over `CUBE_CORNERS`, counter-clockwise from outside."""


@dataclass(frozen=True)
class Primitive:
    """A shape that a few numbers describe, centred on the origin. A cylinder or capsule lies along Z.

    The four `*_points` methods give (N, 3) points whose convex hull is just inside a `ROUND` primitive.

    Attributes:
        kind: MuJoCo's name for the type: "box", "plane" or one of `ROUND`.
        size: As MuJoCo has it: half-extents, radii, or a radius and a half-length that leaves out a capsule's caps.
    """

    kind: str
    size: tuple[float, ...]

    def grid_points(self, sides: int, rings: int) -> np.ndarray:
        """Where `sides` meridians cross `rings` circles of latitude."""
        return self._swept(globe(sides, rings).swapaxes(0, 1).reshape(-1, 3), circle(sides))

    def circle_points(self, sides: int) -> np.ndarray:
        """On three great circles of `sides` points, which is enough for a silhouette."""
        equator = circle(sides)
        return self._swept(np.concatenate([np.roll(equator, shift, axis=1) for shift in range(3)]), equator)

    def dome_points(self, sides: int, rings: int) -> np.ndarray:
        """On two domes of `rings` circles from equator to pole. The points are sorted, distinct and symmetric in Z."""
        latitudes = np.linspace(0, np.pi / 2, 1 if self.kind == "cylinder" else rings)
        dome = revolve(np.cos(latitudes), np.sin(latitudes), circle(sides)).reshape(-1, 3) * self._radii + self._end
        return np.unique(np.concatenate([dome, dome * [1, 1, -1]]).round(12), axis=0)

    def spiral_points(self, count: int) -> np.ndarray:
        """In `count` directions that a Fibonacci spiral spreads evenly."""
        steps = np.arange(count) + 0.5
        z, angle = 1 - 2 * steps / count, steps * np.pi * (3 - 5**0.5)
        rays = np.column_stack([np.sqrt(1 - z * z) * np.cos(angle), np.sqrt(1 - z * z) * np.sin(angle), z])
        points = self._radii * rays
        if self.kind == "cylinder":
            points = points * [1, 1, 0] / np.linalg.norm(rays[:, :2], axis=1, keepdims=True)
        return points + np.sign(rays[:, 2:]) * self._end

    def moments(self) -> tuple[float, np.ndarray, np.ndarray]:
        """The volume, the centroid, and the (3, 3) second moments about the centroid. A plane has no volume."""
        size, volume, variances = np.array(self.size), 0.0, np.zeros(3)
        if self.kind == "box":
            volume, variances = 8 * size.prod(), size**2 / 3
        elif self.kind in ("sphere", "ellipsoid"):
            volume, variances = 4 / 3 * np.pi * self._radii.prod(), self._radii**2 / 5
        elif self.kind in ("cylinder", "capsule"):
            radius, half = size[:2]
            tube, caps = 2 * np.pi * radius**2 * half, 4 / 3 * np.pi * radius**3 if self.kind == "capsule" else 0.0
            across = tube * radius**2 / 4 + caps * radius**2 / 5
            along = tube * half**2 / 3 + caps * (radius**2 / 5 + half**2 + 3 / 4 * half * radius)
            volume, variances = tube + caps, np.array([across, across, along]) / (tube + caps)
        return volume, np.zeros(3), volume * np.diag(variances)

    @property
    def _radii(self) -> np.ndarray:
        return np.array(self.size) if self.kind == "ellipsoid" else np.full(3, self.size[0])

    @property
    def _end(self) -> np.ndarray:
        """The upper end of the axis."""
        return np.array([0, 0, self.size[1] if self.kind in ("cylinder", "capsule") else 0.0])

    def _swept(self, ball: np.ndarray, equator: np.ndarray) -> np.ndarray:
        """Points of the unit sphere, or for a cylinder of its equator, scaled and put at each end of the axis."""
        points = (equator if self.kind == "cylinder" else ball) * self._radii
        return np.concatenate([points - self._end, points + self._end]) if self._end.any() else points


def circle(sides: int, *, closed: bool = False) -> np.ndarray:
    """(sides, 3) points of the unit circle about Z, starting on +X. A `closed` circle ends with its start again."""
    angles = np.arange(sides + 1 if closed else sides) * 2 * np.pi / sides
    return np.column_stack([np.cos(angles), np.sin(angles), np.zeros_like(angles)])


def revolve(radii: ArrayLike, heights: ArrayLike, ring: np.ndarray) -> np.ndarray:
    """The (rows, sides, 3) grid that a profile sweeps about Z: a scaled and raised copy of `ring` in each row."""
    grid = np.asarray(radii, float)[:, None, None] * ring
    grid[..., 2] = np.asarray(heights)[:, None]
    return grid


def globe(sides: int, rings: int) -> np.ndarray:
    """The (rings, sides, 3) grid of the unit sphere, from the lower pole to the upper."""
    latitudes = np.linspace(-np.pi / 2, np.pi / 2, rings)
    return revolve(np.cos(latitudes), np.sin(latitudes), circle(sides))


def revolved_quads(profile: np.ndarray, sides: int) -> tuple[np.ndarray, np.ndarray]:
    """The points and (F, 4) quads that (radius, height) rows sweep about Z. The first and last rows are the poles."""
    rings = revolve(profile[1:-1, 0], profile[1:-1, 1], circle(sides)).reshape(-1, 3)
    points = np.concatenate([[[0, 0, profile[0, 1]]], rings, [[0, 0, profile[-1, 1]]]])
    grid = (np.arange(len(profile) * sides).reshape(-1, sides) - sides + 1).clip(0, len(points) - 1)
    beside = np.roll(grid, -1, axis=1)
    return points, np.stack([grid[:-1], beside[:-1], beside[1:], grid[1:]], -1).reshape(-1, 4)
