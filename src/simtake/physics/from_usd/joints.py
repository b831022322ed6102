"""The joints of a stage, each as two frames and the axes along which the second moves in the first."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from pxr import Usd, UsdPhysics
from scipy.spatial.transform import Rotation

from simtake.physics.from_usd.stage_source import UNLIMITED, PhysicsStage, schemas, short_names

_SIX = ("transX", "transY", "transZ", "rotX", "rotY", "rotZ")


@dataclass(frozen=True, eq=False)
class Axis:
    """One degree of freedom of a joint.

    Attributes:
        name: The name of the model's hinge or slide.
        token: What the stage calls it in `drive:<token>:...`: `angular`, `linear`, `rotX` and so on.
        index: 0, 1 or 2 for X, Y or Z.
        limits: Radians or metres, each of which may be infinite.
    """

    prim: Usd.Prim
    name: str
    token: str
    index: int
    limits: tuple[float, float]

    @property
    def angular(self) -> bool:
        return self.token.startswith(("angular", "rot"))

    @property
    def is_driven(self) -> bool:
        return f"PhysicsDriveAPI:{self.token}" in schemas(self.prim)

    def state(self, source: PhysicsStage, name: str) -> float | None:
        """The `position` or `velocity` that the stage says it starts with, if any."""
        value = source.get(self.prim, f"state:{self.token}:physics:{name}")
        return None if value is None else value * source.unit(self.angular)[0]


@dataclass(frozen=True, eq=False)
class StageJoint:
    """An enabled joint.

    Attributes:
        targets: The prims that it names, which may be parts of bodies, or static.
        bodies: The rigid bodies that those belong to. None is the world.
        frames: The joint's frame in each body's.
        axes: Slides, then hinges, each moving those after it.
        is_ball: Whether it also rotates freely about every axis, after the slides.
        holds: False if it fixes nothing, as a distance joint does not, and so cannot carry a body.
    """

    prim: Usd.Prim
    name: str
    targets: tuple[Any, ...]
    bodies: tuple[Any, ...]
    frames: tuple[np.ndarray, ...]
    axes: tuple[Axis, ...]
    is_ball: bool
    holds: bool
    is_excluded: bool

    @property
    def is_fixed(self) -> bool:
        return self.holds and not self.axes and not self.is_ball

    def measure(self, relative: np.ndarray) -> np.ndarray:
        """The value of each axis that comes nearest to putting the second frame at `relative` in the first."""
        hinged = [axis.index for axis in self.axes if axis.angular]
        locked = [index for index in range(3) if index not in hinged]
        # The middle one of three angles covers only half a turn, so that is the place for a locked one.
        order = hinged[:1] + locked + hinged[1:]
        with warnings.catch_warnings(action="ignore"):  # At gimbal lock any of the answers will do.
            angles = Rotation.from_matrix(relative[:3, :3].T).as_euler("".join("XYZ"[index] for index in order))
        return np.array(
            [
                _into_range(angles[order.index(axis.index)], *axis.limits) if axis.angular else relative[3, axis.index]
                for axis in self.axes
            ]
        )

    def move(self, values: np.ndarray, relative: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
        """The second frame, and each axis's direction, in the first frame. A ball keeps its rotation in `relative`."""
        moved, directions = np.eye(4), []
        for axis, value in zip(self.axes, values, strict=True):
            directions.append(moved[axis.index, :3].copy())
            if axis.angular:
                moved[:3, :3] = moved[:3, :3] @ Rotation.from_rotvec(value * directions[-1]).as_matrix().T
            else:
                moved[3, axis.index] = value
        if self.is_ball:
            moved[:3, :3] = relative[:3, :3]
        return moved, directions


def read_joints(source: PhysicsStage) -> list[StageJoint]:
    """The joints that act on a body that physics moves."""
    prims = [prim for prim in source.prims if prim.IsA(UsdPhysics.Joint) and source.get(prim, "physics:jointEnabled")]
    joints = []
    for prim, name in short_names(prims).items():
        joint = _joint(source, prim, name)
        if joint.bodies[0] != joint.bodies[1] and any(map(source.is_dynamic, joint.bodies)):
            joints.append(joint)
        elif not joint.is_fixed:
            source.lose("these joints are left out, since physics cannot move one side against the other", prim)
    return joints


def _joint(source: PhysicsStage, prim: Usd.Prim, name: str) -> StageJoint:
    targets = tuple(next(iter(source.targets(prim, f"physics:body{side}")), None) for side in "01")
    if not any(targets):
        raise source.error(prim, "is a joint with neither a physics:body0 nor a physics:body1")
    bodies = tuple(target and source.owner(target) for target in targets)
    frames = tuple(_frame(source, prim, side, targets[side], bodies[side]) for side in (0, 1))
    axes = _axes(source, prim, name)
    drives = {each.partition(":")[2] for each in schemas(prim) if each.startswith("PhysicsDriveAPI:")}
    for token in sorted(drives - {axis.token for axis in axes}):
        source.lose("these drives are on an axis that their joint does not have free", prim, f" ({token})")
    plain = [axis for axis in axes if _is_plain(source, axis)]
    is_ball = sum(axis.angular for axis in plain) == 3
    holds = len(plain) < 6 and not prim.IsA(UsdPhysics.DistanceJoint)
    is_excluded = bool(source.get(prim, "physics:excludeFromArticulation"))
    if not holds:
        axes, is_ball = [], False
        holds = prim.GetTypeName() == "PhysicsJoint" and not is_excluded and _anchors_articulation(prim, bodies)
    axes = [axis for axis in axes if not (is_ball and axis.angular)]
    return StageJoint(prim, name, targets, bodies, frames, tuple(axes), is_ball, holds, is_excluded)


def _anchors_articulation(prim: Usd.Prim, bodies: tuple[Any, ...]) -> bool:
    """Whether a joint ties an articulation to the world. PhysX then fixes the base, whatever the joint leaves free."""
    if all(bodies):
        return False
    paths = [path for each in (prim, *filter(None, bodies)) for path in each.GetPath().GetPrefixes()]
    return any(prim.GetStage().GetPrimAtPath(path).HasAPI(UsdPhysics.ArticulationRootAPI) for path in paths)


def _frame(
    source: PhysicsStage, prim: Usd.Prim, side: int, target: Usd.Prim | None, body: Usd.Prim | None
) -> np.ndarray:
    """The position is stretched by its target's scale, and the rotation is not."""
    target = target or source.stage.GetPseudoRoot()
    frame, rotation = source.frame(target), source.rotation(prim, f"physics:localRot{side}")
    frame[3] = np.append(source.vector(prim, f"physics:localPos{side}"), 1) @ source.matrix(target)
    if rotation is not None:
        frame[:3, :3] = rotation @ frame[:3, :3]
    return frame @ np.linalg.inv(source.frame(body))


def _axes(source: PhysicsStage, prim: Usd.Prim, name: str) -> list[Axis]:
    if prim.IsA(UsdPhysics.FixedJoint) or prim.IsA(UsdPhysics.DistanceJoint):
        return []
    if (angular := prim.IsA(UsdPhysics.RevoluteJoint)) or prim.IsA(UsdPhysics.PrismaticJoint):
        low, high = _limits(source, prim, "physics:lowerLimit", "physics:upperLimit", angular)
        limits = (low, high) if low <= high else (0.0, 0.0)
        return [Axis(prim, name, "angular" if angular else "linear", source.axis(prim, "physics:axis"), limits)]
    free = {}
    for token in _SIX[3:] if prim.IsA(UsdPhysics.SphericalJoint) else _SIX:
        ends = (f"limit:{token}:physics:low", f"limit:{token}:physics:high")
        low, high = _limits(source, prim, *ends, token.startswith("rot"))
        if low < high or low == high != 0:
            free[token] = low, high
    return [
        Axis(prim, name if len(free) == 1 else f"{name}:{token}", token, "XYZ".index(token[-1]), limits)
        for token, limits in free.items()
    ]


def _limits(source: PhysicsStage, prim: Usd.Prim, lower: str, upper: str, angular: bool) -> tuple[float, float]:
    low, high = source.get(prim, lower, -np.inf), source.get(prim, upper, np.inf)
    unit = source.unit(angular)[0]
    return -np.inf if low < -UNLIMITED else low * unit, np.inf if high > UNLIMITED else high * unit


def _is_plain(source: PhysicsStage, axis: Axis) -> bool:
    """Whether nothing refers to an axis by itself."""
    return not (np.isfinite(axis.limits).any() or axis.is_driven or axis.state(source, "position"))


def _into_range(angle: float, low: float, high: float) -> float:
    """Of the angles that give one pose, the one that is nearest to the limits."""
    return min((angle, angle - 2 * np.pi, angle + 2 * np.pi), key=lambda each: max(low - each, each - high, 1e-4))
