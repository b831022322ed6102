"""One tick of a session: a single read of every world pose, shared out among the tracks that want some."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from pxr import Usd

from simtake.capture.recordable import Recordable, SimTimeRecordable
from simtake.core import checks
from simtake.core.errors import InputError
from simtake.episodes.recordables import CameraRecordable, PoseRecordable, PrimRecordable
from simtake.episodes.storage import checked_frame
from simtake.geometry.transforms import Poses
from simtake.store.journal.writer import Frame
from simtake.store.schema import PACKED, ChannelDescriptor, TableView
from simtake.store.tracks import pose_descriptors
from simtake.usd.live_poses import world_poses

PoseSource = Callable[[float], Poses]
"""Gives the world poses of some prims, in the stage's units, at a time code. Its next call may overwrite them."""

_MOST_PLAIN_TRACKS = 8
"""Up to this many pose tracks are ordinary datasets. More share one table, which is far quicker to write and read."""


def usd_source(stage: Usd.Stage, paths: Sequence[str]) -> PoseSource:
    def read(code: float) -> Poses:
        prims = list(map(stage.GetPrimAtPath, paths))
        if not all(prims):
            raise InputError(f"{paths[list(map(bool, prims)).index(False)]} has gone from the stage")
        return world_poses(prims, code)

    return read


class Sampler:
    """Samples every track before any is stored, so that a tick is whole or is not there.

    Attributes:
        channels: By group, the channels that the journal stores.
        views: The channels that are views of the shared table.
    """

    def __init__(self, recordables: Sequence[Recordable], source_of: Callable[[Sequence[str]], PoseSource]) -> None:
        self.views: dict[str, dict[str, TableView]] = {}
        self.channels: dict[str, Mapping[str, ChannelDescriptor]] = {}
        self._paths: list[str] = []
        self._jobs: list[tuple[Recordable, slice | None]] = []
        pack = sum(map(_is_plain_pose, recordables)) > _MOST_PLAIN_TRACKS
        # A local position may be far from its parent, which magnifies any rounding of that parent's orientation.
        has_local = any(isinstance(each, PoseRecordable) and each.space == "local" for each in recordables)
        typed = _with_float64_orientations if has_local else dict
        for recordable in recordables:
            channels, paths, first = dict(recordable.describe_channels()), recordable.pose_paths(), len(self._paths)
            channels = typed(channels) if isinstance(recordable, PoseRecordable) else channels
            self._paths += paths or []
            if pack and _is_plain_pose(recordable):
                self.views[recordable.group] = _views(recordable, first, channels)
            viewed = self.views.get(recordable.group, ())
            if stored := {name: each for name, each in channels.items() if name not in viewed}:
                self.channels[recordable.group] = stored
                self._jobs.append((recordable, slice(first, len(self._paths)) if paths else None))
        self._read = source_of(self._paths) if self._paths else None
        if pack:
            table = dict(zip(("positions", "orientations"), pose_descriptors((len(self._paths),)), strict=True))
            self.channels = {PACKED: typed(table), **self.channels}

    def sample(self, code: float) -> Frame:
        """The values of `channels` at a time code."""
        frame: dict[str, Mapping[str, Any]] = {}
        if self._read:
            positions, wxyzs = self._read(code)
            checks.check_poses(positions, wxyzs, lambda row: self._paths[row])
            frame[PACKED] = {"positions": positions, "orientations": wxyzs}
        for recordable, rows in self._jobs:
            group = recordable.group
            if type(recordable) is SimTimeRecordable:  # The recorder sets its values, so they need no check.
                frame[group] = recordable.sample()
                continue
            try:
                if isinstance(recordable, PrimRecordable):
                    recordable.time_code = code
                if rows:
                    recordable.consume_pose_batch(positions[rows].copy(), wxyzs[rows].copy())
                frame[group] = checked_frame(group, self.channels[group], recordable.sample())
            except Exception as error:
                raise InputError(f"the track {group} failed: {error}") from error
        return frame


def _is_plain_pose(recordable: Recordable) -> bool:
    """Whether a track stores just the world poses that it is given. A subclass may do otherwise."""
    own = type(recordable).sample in (PoseRecordable.sample, CameraRecordable.sample)
    return (
        own
        and type(recordable).consume_pose_batch is PoseRecordable.consume_pose_batch
        and bool(recordable.pose_paths())
    )


def _with_float64_orientations(channels: Mapping[str, ChannelDescriptor]) -> dict[str, ChannelDescriptor]:
    return {name: replace(each, dtype="f8") if each.quaternion_order else each for name, each in channels.items()}


def _views(recordable: Any, first: int, channels: Mapping[str, ChannelDescriptor]) -> dict[str, TableView]:
    stop = first + recordable.rows[0] if recordable.rows else None
    tables = zip(recordable.POSE_CHANNELS, ("positions", "orientations"), strict=True)
    return {name: TableView(table, first, stop, channels[name].attributes) for name, table in tables}
