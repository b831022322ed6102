"""The one plug-in protocol of capture, and the tracks that every recording has."""

import posixpath
import time
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from simtake.core.errors import InputError
from simtake.core.take import JointPrim
from simtake.formats.session.model import ChannelDescriptor


class Recordable(ABC):
    """A track of a session: channels of fixed shape that get a row on every frame.

    Attributes:
        TYPE_ID: The track's `type` in the manifest.
        group: Where the track lies within an episode, such as `state/robot`.
    """

    TYPE_ID: ClassVar[str]

    def __init__(self, *, group: str) -> None:
        self.group = group.strip("/")
        if not all(self.group.split("/")):
            raise InputError(
                f"A track's group is names joined by single slashes, such as 'state/robot', not {group!r}."
            )

    @abstractmethod
    def describe_channels(self) -> Mapping[str, ChannelDescriptor]:
        """The shape and type of one frame of each channel."""

    @abstractmethod
    def sample(self) -> Mapping[str, Any]:
        """Each channel's value now. With several environments, a value may have a leading axis for them."""

    def to_manifest(self) -> dict[str, Any]:
        """The track's entry in the manifest."""
        return {"type": self.TYPE_ID, "group": self.group}


class SimTimeRecordable(Recordable):
    """The clock. Whoever drives the recording sets `sim_time` and `physics_step`."""

    TYPE_ID = "sim_time"

    def __init__(self, *, group: str = "meta/time") -> None:
        super().__init__(group=group)
        self.sim_time = 0.0
        self.physics_step = 0

    def describe_channels(self) -> dict[str, ChannelDescriptor]:
        seconds = ChannelDescriptor((), "f8", units="seconds")
        return {"sim_time": seconds, "physics_step": ChannelDescriptor((), "i8"), "wall_time": seconds}

    def sample(self) -> dict[str, Any]:
        return {"sim_time": self.sim_time, "physics_step": self.physics_step, "wall_time": time.time()}


class BodiesRecordable(Recordable):
    """World poses of bodies, in the stage's units, as one `articulation` track. The recorder sets `values`."""

    TYPE_ID = "articulation"

    def __init__(self, paths: Sequence[str], joints: Mapping[str, JointPrim], *, group: str = "state/bodies") -> None:
        super().__init__(group=group)
        self.paths = tuple(paths)
        self.joints = dict(joints)
        self.values: dict[str, np.ndarray] = {}

    def describe_channels(self) -> dict[str, ChannelDescriptor]:
        channels = {
            "positions": ChannelDescriptor((len(self.paths), 3), "f4", units="meters", space="world"),
            "orientations": ChannelDescriptor((len(self.paths), 4), "f4", space="world", quaternion_order="wxyz"),
        }
        if self.joints:
            channels["joint_positions"] = ChannelDescriptor((len(self.joints),), "f8")
        return channels

    def sample(self) -> dict[str, np.ndarray]:
        return self.values

    def to_manifest(self) -> dict[str, Any]:
        shared = posixpath.commonpath(self.paths).rstrip("/")
        entry = {"prim_path": shared or self.paths[0], "link_paths": self.paths, "include_root": False}
        if self.joints:
            paths, kinds = zip(*self.joints.values(), strict=True)
            entry |= {"joint_names": tuple(self.joints), "joint_paths": paths, "joint_kinds": kinds}
        return super().to_manifest() | entry
