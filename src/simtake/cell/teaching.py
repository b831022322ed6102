"""Joint values for a pose that must be reached, or an error that says why it cannot be."""

from typing import TYPE_CHECKING

import numpy as np

from simtake.cell import ik
from simtake.cell.arguments import finite
from simtake.cell.errors import PlanningError
from simtake.core.errors import InputError, listing
from simtake.geometry.pose import Pose

if TYPE_CHECKING:
    from simtake.cell.state import State


def teach_grasp(
    scene: "State", frame: Pose | str, standoff: float = 0.0, *, link: str | None = None, robot: str | None = None
) -> list[float]:
    """Move a robot so that its TCP link is at a frame, and return the joint values. Fingers stay as they are.

    A solution that collides with nothing is preferred, but a grasp may have to touch what it is about to hold.

    Args:
        frame: A world pose or the name of one, with +Z the way that the tool points.
        standoff: Metres to stay back from it, along its -Z.
        link: Another link to put there.

    Raises:
        PlanningError: The pose is out of reach. The robot has not moved.
    """
    pose = scene.frame(frame) if isinstance(frame, str) else frame
    if not isinstance(pose, Pose):
        raise InputError(f"frame must be a Pose or the name of one, such as Pose(position, xyzw=...), not {frame!r}.")
    back = Pose([0, 0, -finite(standoff, "standoff")])
    scene.set_joint_positions(reach(scene, ik.IkTarget(pose @ back), link, robot), robot)
    return scene.joint_positions_of(robot)


def reach(scene: "State", target: ik.IkTarget, link: str | None, robot: str | None) -> np.ndarray:
    """Joint values that put a link at a world target, free of collisions if any are."""
    instance = scene.instance(robot)
    arm = instance.robot
    result = ik.solve(arm, target.seen_from(instance.base), link, instance.q, is_free=scene.freedom(robot))
    if not result.converged:
        at_limit = np.isclose(result.q[:, None], arm.joint_limits).any(axis=1) & ik.LinkChain(arm, link).moving
        stopped = [name for name, is_stopped in zip(arm.joint_names, at_limit, strict=True) if is_stopped]
        raise PlanningError(
            f"{target.pose.position.round(4).tolist()} is out of reach for {arm.link_name(link)!r} of "
            f"{instance.name!r}: the nearest it gets is {result.pos_error:.3g} m"
            + (f" and {result.rot_error:.3g} rad" if target.is_oriented else "")
            + (f" away, with these joints at their limits: {listing(stopped)}." if stopped else " away.")
        )
    return result.q
