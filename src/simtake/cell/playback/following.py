"""One robot's motion in a recording: from its joints' states if it has them all, else from its links' poses."""

from collections.abc import Container
from dataclasses import dataclass
from typing import Literal

import numpy as np

from simtake.cell import rigid
from simtake.cell.parts import RobotInstance
from simtake.cell.playback.locating import Located
from simtake.cell.playback.recorded import Recorded
from simtake.cell.playback.recovering import recovered_joints
from simtake.core.errors import listing, warn
from simtake.core.poses import Poses

AGREEMENT = 1e-3
"""How far, in metres or radians, joints and links may disagree."""
_CHECKED_FRAMES = 101


@dataclass(frozen=True)
class Followed:
    """A robot's (T, dof) joint values and (T,) base poses; and in `transforms` mode its (T, links) poses."""

    mode: Literal["joint_state", "transforms"]
    q: np.ndarray
    base: Poses
    links: Poses | None


def follow(instance: RobotInstance, located: Located, recorded: Recorded, force_transforms: bool) -> Followed:
    """Read a robot's motion."""
    robot, frames = instance.robot, len(recorded.take.times)
    links = rigid.stacked([recorded.poses(path) for path in located.links], frames)
    states = _states(instance, located, recorded)
    changing = [name for name, values in states.items() if np.ptp(values)]
    # A recorder that kept only joints leaves the links where the stage has them, which says nothing.
    has_links = not changing or any(path in recorded.moving for path in located.links)
    q = np.tile(instance.q, (frames, 1))
    for name, values in states.items():
        q[:, robot.joint_names.index(name)] = values
    if not robot.model.body_jntnum[1]:  # No joint moves the first link.
        base = _base(instance, links, instance.q[None])
    elif len(states) == robot.dof and has_links and changing:
        base = _base(instance, links, q)
    else:
        base = rigid.spread(rigid.still(instance.base), frames)
    if not has_links:
        _warn_of_no_links(instance, states, force_transforms)
        return Followed("joint_state", q, base, None)

    measured = recovered_joints(robot, links, base, q[0])
    # Many assets state where their joints start. If the links then move, that was no recording of the joint.
    agrees = np.abs(measured - q).max(axis=0) <= 10 * AGREEMENT
    lacking = [
        name
        for name, fits in zip(robot.joint_names, agrees, strict=True)
        if name not in changing and not (name in states and fits)
    ]
    if not lacking and not force_transforms:
        _warn_if_apart(instance, q, base, links, recorded, "joint states")
        return Followed("joint_state", q, base, None)
    if changing and not force_transforms:
        warn(
            f"The recording has states for only some joints of {instance.name!r}, not for {listing(lacking)}, "
            "so its link poses are played."
        )
    _warn_if_apart(instance, measured, base, links, recorded, "joints")
    return Followed("transforms", measured, base, links)


def _states(instance: RobotInstance, located: Located, recorded: Recorded) -> dict[str, np.ndarray]:
    """The (T,) or (1,) positions that the recording has, by joint."""
    states = {}
    for name, kind in zip(instance.robot.joint_names, instance.robot.joint_kinds, strict=True):
        path = located.joints.get(name)
        if path and (values := recorded.joint(path, "linear" if kind == "prismatic" else "angular")) is not None:
            states[name] = values
    return states


def _warn_of_no_links(instance: RobotInstance, states: Container[str], force_transforms: bool) -> None:
    """For a recording that has only joints."""
    start = f"The recording has no link poses for {instance.name!r}"
    if still := [name for name in instance.robot.joint_names if name not in states]:
        warn(f"{start}, and no state for {listing(still)}: those stay.")
    if force_transforms:
        warn(f"{start}, so its joint states are played.")


def _base(instance: RobotInstance, links: Poses, q: np.ndarray) -> Poses:
    """The base goes with the first link."""
    return rigid.compose(rigid.column(links, 0), rigid.inverse(rigid.column(instance.robot.link_poses(q), 0)))


def _warn_if_apart(
    instance: RobotInstance, q: np.ndarray, base: Poses, links: Poses, recorded: Recorded, what: str
) -> None:
    """Warn if the joint values do not put the links where they were recorded."""
    frames = np.unique(np.linspace(0, len(q) - 1, _CHECKED_FRAMES).round().astype(int))
    reached = rigid.compose((base[0][frames, None], base[1][frames, None]), instance.robot.link_poses(q[frames]))
    gaps = np.linalg.norm(reached[0] - links[0][frames], axis=-1)
    if gaps.max() <= AGREEMENT:
        return
    frame, link = np.unravel_index(gaps.argmax(), gaps.shape)
    warn(
        f"The {what} of {instance.name!r} put {instance.robot.link_names[link]} {1000 * gaps.max():.1f} mm from its "
        f"recorded pose at {recorded.take.times[frames[frame]]:.2f} s. The recording may be of another robot."
    )
