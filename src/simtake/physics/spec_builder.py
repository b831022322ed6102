"""The conventions that the readers of URDF and USD share, and helpers for writing a MuJoCo spec."""

from dataclasses import dataclass

import mujoco
import numpy as np

from simtake.geometry.transforms import wxyzs_of

VISUAL_GROUP = 2
COLLISION_GROUP = 3

GRAVITY = 9.81
DENSITY = 1000.0
"""kg/m^3, where a file states none. It is MuJoCo's own default."""
FAR = 1e6
"""Stands for a limit that is open on one side."""

_LEAST_PLAY = 1e-6


@dataclass(frozen=True)
class Inertial:
    """Kilograms, the centre of mass in the body's frame, and the (3, 3) inertia tensor about that centre."""

    mass: float
    centre: np.ndarray
    tensor: np.ndarray

    def scaled(self, factor: float) -> "Inertial":
        """The same body, `factor` times as dense."""
        return Inertial(self.mass * factor, self.centre, self.tensor * factor)

    def about(self, point: np.ndarray) -> np.ndarray:
        """The inertia tensor about another point."""
        arm = self.centre - point
        return self.tensor + self.mass * (arm @ arm * np.eye(3) - np.outer(arm, arm))


@dataclass(frozen=True)
class DrawableSpec:
    """A model as far as its files are there: the bodies that have lost a mesh, and the names of the missing files."""

    spec: mujoco.MjSpec
    bare: list[mujoco.MjsBody]
    missing: list[str]


def geom_type(kind: str) -> mujoco.mjtGeom:
    """The geom type that MJCF spells `kind`, such as "box"."""
    return getattr(mujoco.mjtGeom, f"mjGEOM_{kind.upper()}")


def joint_range(limits: tuple[float, float]) -> list[float]:
    """Limits as MuJoCo accepts them: finite, and not equal."""
    lower, upper = np.clip(limits, -FAR, FAR)
    return [lower, max(upper, lower + _LEAST_PLAY)]


def set_inertial(body: mujoco.MjsBody, mass: float, centre: np.ndarray, moments: np.ndarray, axes: np.ndarray) -> None:
    """Give a body its mass and its principal `moments`, about the columns of (3, 3) `axes` of either handedness."""
    body.explicitinertial, body.mass, body.ipos, body.inertia = True, mass, centre, moments
    body.iquat = wxyzs_of(axes.T * np.sign(np.linalg.det(axes)))
