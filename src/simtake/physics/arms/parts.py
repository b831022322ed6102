"""The parts of an arm, by their numbers in one model or by their names."""

from dataclasses import dataclass
from typing import Generic, TypeVar

import mujoco
import numpy as np

Key = TypeVar("Key", int, str)


@dataclass(frozen=True)
class Gripper(Generic[Key]):
    """Two fingers on a hand. Positions and axes are in the hand's frame."""

    hand: Key
    fingers: tuple[list[Key], list[Key]]  # The bodies on each side.
    actuators: list[Key]
    open_controls: np.ndarray
    closed_controls: np.ndarray
    open_positions: dict[Key, float]  # Of the fingers' joints.
    closed_positions: dict[Key, float]
    opening: float  # Metres between the open fingertips.
    tip: np.ndarray  # (3,) midway between the fingertips, at their farthest.
    axes: np.ndarray  # (3, 3) columns; the fingers close along Y and point along Z.


@dataclass(frozen=True)
class Anatomy(Generic[Key]):
    """A fixed base, a chain of joints that each have a position drive, and a gripper."""

    base: Key
    joints: list[Key]
    actuators: list[Key]
    gripper: Gripper[Key]
    length: float  # Metres along the chain, from its second joint to the fingertips.


def by_name(anatomy: Anatomy[int], model: mujoco.MjModel) -> Anatomy[str]:
    """The same, in a form that outlasts recompiling. Everything in `model` must have a name."""
    gripper = anatomy.gripper
    left, right = ([model.body(body).name for body in side] for side in gripper.fingers)
    named = Gripper(
        model.body(gripper.hand).name,
        (left, right),
        [model.actuator(actuator).name for actuator in gripper.actuators],
        gripper.open_controls,
        gripper.closed_controls,
        {model.joint(joint).name: position for joint, position in gripper.open_positions.items()},
        {model.joint(joint).name: position for joint, position in gripper.closed_positions.items()},
        gripper.opening,
        gripper.tip,
        gripper.axes,
    )
    joints = [model.joint(joint).name for joint in anatomy.joints]
    actuators = [model.actuator(actuator).name for actuator in anatomy.actuators]
    return Anatomy(model.body(anatomy.base).name, joints, actuators, named, anatomy.length)
