"""One starting arrangement of a scene."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import mujoco

from simtake.core.pose import Pose
from simtake.layouts import applying
from simtake.layouts.binding import Names


@dataclass(frozen=True)
class Foreign:
    """What a row holds besides the fields of a `Layout`, kept so that writing it again loses nothing."""

    row: Mapping[str, Any] = field(default_factory=dict)
    """The row's other keys, with any other `variations`."""
    block: Mapping[str, Any] = field(default_factory=dict)
    """The block's other keys."""
    numbers: Mapping[str, tuple[Pose, Mapping[str, Any]]] = field(default_factory=dict)
    """Each pose as it was read and as it was written, since a `Pose` normalises its quaternion."""


@dataclass(frozen=True)
class Layout:
    """Where everything in a scene starts."""

    layout_id: str
    poses: Mapping[str, Pose]
    """The world pose of each root body, by its scene key."""
    joints: Mapping[str, tuple[float, ...]] = field(default_factory=dict)
    """Positions by joint name: one number, or `wxyz` for a ball joint. The free joints of roots are in `poses`."""
    targets: Mapping[str, tuple[float, ...]] = field(default_factory=dict)
    """Controls by actuator name."""
    source: str | None = None
    validation: Mapping[str, Any] | None = None
    """The reports of the checks that it went through."""
    provenance: Mapping[str, Any] = field(default_factory=dict)
    """How it was made: `seed`, `candidate`, `assets` (hashes), `versions`, and `env_spec` and `registry`, which are
    paths from the folder of the layout file."""
    rejection: str | None = None
    """Why it was not accepted, if it was not."""
    activations: Mapping[str, tuple[float, ...]] = field(default_factory=dict)
    """Internal states by actuator name. An actuator that has a target and is missing here starts settled on it."""
    foreign: Foreign = field(default_factory=Foreign, compare=False, repr=False)

    def apply(
        self, model: mujoco.MjModel, data: mujoco.MjData, names: Names | None = None, restore_joints: bool = True
    ) -> None:
        """Put a simulation in this layout, at rest, and read it back.

        Args:
            model: The scene. A body that is welded somewhere else than the layout says is moved in the model itself.
            data: The state to change. Its time, and the positions of whatever the layout does not name, are kept.
            names: The body for each scene key that is not a body's name, or None to leave that key out. Joints and
                actuators are found with or without their `<key>/` prefix, and may be renamed here too.
            restore_joints: False restores root poses alone, as Isaac Lab Arena does.

        Raises:
            InputError: The model lacks something that the layout names. Nothing has been changed.
            StateError: The state that was read back is not the layout.
        """
        applying.apply(self, model, data, names, restore_joints)

    def verify(
        self, model: mujoco.MjModel, data: mujoco.MjData, names: Names | None = None, restore_joints: bool = True
    ) -> None:
        """Raise a `StateError` that names whatever is not where this layout has it. The arguments are `apply`'s."""
        applying.verify(self, model, data, names, restore_joints)


def numbered_id(number: int) -> str:
    """What a layout is called by its place, counted from 0."""
    return f"layout_{number:06d}"
