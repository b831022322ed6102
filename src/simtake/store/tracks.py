"""Isaac Sim's track types: what their channels mean, and the two tracks that simtake's own recorders write."""

import posixpath
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from simtake.core.lazy import LazyList, map_rows
from simtake.core.take import JointPrim
from simtake.geometry.transforms import XYZW_TO_WXYZ
from simtake.store.schema import ChannelDescriptor, Channels
from simtake.store.session import Session, StoredEpisode

CLOCK, BODIES = "meta/time", "state/bodies"
QPOS = "simtake/qpos"
"""In a journal, the group that holds `qpos` and any mocap poses, from which `BODIES` is computed."""
_SECONDS = ChannelDescriptor((), "f8", units="seconds")
CLOCK_CHANNELS = {"sim_time": _SECONDS, "physics_step": ChannelDescriptor((), "i8"), "wall_time": _SECONDS}

CAMERA_ATTRIBUTES = {
    "focal_length": "focalLength",
    "horizontal_aperture": "horizontalAperture",
    "vertical_aperture": "verticalAperture",
    "clipping_range": "clippingRange",
}
KNOWN_TYPES = (
    "sim_time",
    "articulation",
    "rigid_body",
    "xform",
    "camera",
    "usd_attribute",
    "teleop_controller",
    "teleop_head",
    "simtake_joints",
)


class PoseChannels(NamedTuple):
    """The prims that a track poses, and the names of its two channels."""

    paths: list[str]
    positions: str
    orientations: str
    local: bool


def pose_channels(entry: Mapping[str, Any]) -> PoseChannels | None:
    """The prims and channels of a manifest's entry; None for a track that poses no prim."""
    if entry["type"] == "articulation":
        return PoseChannels(list(entry.get("link_paths") or []), "positions", "orientations", False)
    if entry["type"] in ("rigid_body", "xform", "camera"):
        return PoseChannels([entry["prim_path"]], "position", "orientation", entry.get("space") == "local")
    return None


def pose_descriptors(shape: tuple[int, ...], space: str = "world") -> tuple[ChannelDescriptor, ChannelDescriptor]:
    """The channels of the positions and orientations of one body, if `shape` is (), or of L bodies, if it is (L,).

    These are the types as captured. The HDF5 writer stores positions near the origin as float32.
    """
    return (
        ChannelDescriptor((*shape, 3), "f8", units="meters", space=space),
        ChannelDescriptor((*shape, 4), "f4", space=space, quaternion_order="wxyz"),
    )


def standard_tracks(
    paths: Sequence[str], joints: Mapping[str, JointPrim], *, velocities: bool = False
) -> tuple[list[dict[str, Any]], Channels]:
    """The manifest's entries and the channels of `CLOCK`, and of `BODIES`: one `articulation` track, if any `paths`."""
    clock = {"type": "sim_time", "group": CLOCK}
    if not paths:
        return [clock], {CLOCK: CLOCK_CHANNELS}
    root = posixpath.commonpath(paths).rstrip("/") or paths[0]
    bodies = {"type": "articulation", "group": BODIES, "prim_path": root, "link_paths": paths, "include_root": False}
    channels = dict(zip(("positions", "orientations"), pose_descriptors((len(paths),)), strict=True))
    if joints:
        entry, own = joint_track(joints)
        bodies |= {key: value for key, value in entry.items() if key not in bodies}
        channels |= own
    if joints and velocities:
        channels["joint_velocities"] = channels["joint_positions"]
    if velocities:
        for name, units in (("linear_velocities", "meters/second"), ("angular_velocities", "radians/second")):
            channels[name] = ChannelDescriptor((len(paths), 3), "f4", units=units, space="world")
    return [clock, bodies], {CLOCK: CLOCK_CHANNELS, BODIES: channels}


def joint_track(joints: Mapping[str, JointPrim]) -> tuple[dict[str, Any], dict[str, ChannelDescriptor]]:
    """The manifest's entry and the channels of `BODIES` for joints alone, as a log without a model has them."""
    prims, kinds = zip(*joints.values(), strict=True)
    names = {"joint_names": tuple(joints), "joint_paths": prims, "joint_kinds": kinds}
    channels = {"joint_positions": ChannelDescriptor((len(joints),), "f8")}
    return {"type": "simtake_joints", "group": BODIES, **names}, channels


def clock_frame(sim_time: float, physics_step: int) -> dict[str, Any]:
    """One frame of `CLOCK_CHANNELS`, with the wall time now."""
    return {"sim_time": sim_time, "physics_step": physics_step, "wall_time": time.time()}


def in_wxyz(session: Session) -> Session:
    """The session with every pose's quaternion as `wxyz`, going by the attributes in the file."""
    header = session.header
    default = header.conventions.get("quaternion_order", "wxyz")
    posing = [(entry["group"], pose_channels(entry)) for entry in header.tracks if entry["group"] not in header.views]
    channels = [(group, poses.orientations) for group, poses in posing if poses]

    def convert(number: int) -> StoredEpisode:
        episode = session.episodes[number]
        in_xyzw = [
            (group, name)
            for group, name in channels
            if name in episode.tracks[group]
            and episode.channel_attributes(group, name).get("quaternion_order", default) == "xyzw"
        ]
        if not in_xyzw:
            return episode
        tracks = {group: dict(named) for group, named in episode.tracks.items()}
        for group, name in in_xyzw:
            tracks[group][name] = map_rows(tracks[group][name], lambda xyzws: xyzws[..., XYZW_TO_WXYZ])
        note = f"{session.path} labels its quaternions xyzw. They were converted to wxyz."
        return replace(
            episode,
            tracks=tracks,
            channel_attributes=lambda *key: {
                **episode.channel_attributes(*key),
                **({"quaternion_order": "wxyz"} if key in in_xyzw else {}),
            },
            warnings=[*episode.warnings, note],
        )

    return replace(
        session,
        header=replace(header, conventions={**header.conventions, "quaternion_order": "wxyz"}),
        episodes=LazyList(len(session.episodes), convert),
    )
