"""What the channels of Isaac Sim's track types mean."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from simtake.core.lazy import Array, LazyArray, LazyList
from simtake.geometry.transforms import XYZW_TO_WXYZ
from simtake.store.session import Episode, Session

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
)


class PoseChannels(NamedTuple):
    """The prims that a track poses, and the names of its two channels."""

    paths: list[str]
    positions: str
    orientations: str
    local: bool


def pose_channels(entry: Mapping[str, Any]) -> PoseChannels | None:
    """None for a track that poses no prim."""
    if entry["type"] == "articulation":
        return PoseChannels(list(entry.get("link_paths") or []), "positions", "orientations", False)
    if entry["type"] in ("rigid_body", "xform", "camera"):
        return PoseChannels([entry["prim_path"]], "position", "orientation", entry.get("space") == "local")
    return None


def in_wxyz(session: Session) -> Session:
    """The session with every pose's quaternion as `wxyz`, going by the labels in the file."""
    header = session.header
    default = header.conventions.get("quaternion_order", "wxyz")
    posing = [(entry["group"], pose_channels(entry)) for entry in header.tracks if entry["group"] not in header.views]
    channels = [(group, poses.orientations) for group, poses in posing if poses]

    def converted(number: int) -> Episode:
        episode = session.episodes[number]
        turned = [
            (group, name)
            for group, name in channels
            if name in episode.tracks[group] and episode.labels(group, name).get("quaternion_order", default) == "xyzw"
        ]
        if not turned:
            return episode
        tracks = {group: dict(named) for group, named in episode.tracks.items()}
        for group, name in turned:
            tracks[group][name] = _reordered(tracks[group][name])
        note = f"{session.path} labels its quaternions xyzw. They were converted to wxyz."
        return replace(
            episode,
            tracks=tracks,
            labels=lambda *key: {**episode.labels(*key), **({"quaternion_order": "wxyz"} if key in turned else {})},
            warnings=[*episode.warnings, note],
        )

    return replace(
        session,
        header=replace(header, conventions={**header.conventions, "quaternion_order": "wxyz"}),
        episodes=LazyList(len(session.episodes), converted),
    )


def _reordered(xyzws: Array) -> LazyArray:
    return LazyArray(xyzws.shape, xyzws.dtype, lambda start, stop: xyzws[start:stop][..., XYZW_TO_WXYZ])
