"""A session's tracks, bound to a stage, and the layer that they write to."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from pxr import Sdf, Usd, UsdGeom

from simtake.capture.episodes import teleop as teleop  # Its tracks register themselves.
from simtake.capture.episodes.recordables import ArticulationRecordable, PoseRecordable, PrimRecordable
from simtake.capture.recordable import Recordable, ReplayPolicy, rehydrate
from simtake.core.errors import InputError, listing, warn
from simtake.core.poses import Units
from simtake.replay.stage.frames import Frames
from simtake.usd.posing import PoseWriter
from simtake.usd.stages import name_of, rate_of, units_of

Remap = Mapping[str, str] | Callable[[str], str]


class BoundTracks:
    """Applies frames in a layer of its own, above all the stage's others. `release` leaves the stage as it was.

    Attributes:
        recordables: The tracks that could be bound.
        writer: Sets all the world poses together.
    """

    def __init__(
        self,
        stage: Usd.Stage,
        entries: Sequence[Mapping[str, Any]],
        policy: ReplayPolicy,
        remap: Remap | None,
        units: Units | None,
    ) -> None:
        if not stage.GetSessionLayer():
            raise InputError(f"Replaying needs a session layer, and {name_of(stage)} was opened without one.")
        self._stage, self._policy = stage, policy
        self._units = None if units in (None, units_of(stage)) else (units, units_of(stage))
        self._layer = Sdf.Layer.CreateAnonymous("replay")
        self._failed: set[str] = set()
        self._posed: list[tuple[PoseRecordable, list[int] | slice]] = []
        self.recordables: list[Recordable] = []
        stage.GetSessionLayer().subLayerPaths.insert(0, self._layer.identifier)
        try:
            with Usd.EditContext(stage, self._layer):
                for entry in entries:
                    with self._tolerated(entry["group"]):
                        self._bind(_remapped(entry, remap))
                paths = [path for track, _ in self._posed for path in track.paths]
                self._rows = {path: row for row, path in enumerate(paths)}  # Of two tracks for one prim, the later.
                self.writer = PoseWriter(stage, list(self._rows))
        except BaseException:
            self.release()
            raise
        self._warn_if_hidden()

    @property
    def pose_count(self) -> int:
        return len(self._rows)

    def apply(self, frames: Frames, position: float) -> None:
        """Local poses and attributes go first, in the manifest's order, since world poses may lie below them."""
        code = frames.time_at(position) * rate_of(self._stage)
        shared = {id(track) for track, _ in self._posed}
        parts = []
        with Usd.EditContext(self._stage, self._layer):
            for track in self.recordables:
                if isinstance(track, PrimRecordable):
                    track.time_code = code
                if id(track) not in shared:
                    with self._tolerated(track.group):
                        track.apply(frames.track(track.group, position), policy=self._policy)
            for track, rows in self._posed:
                frame = frames.track(track.group, position)
                parts.append(
                    [
                        np.reshape(frame[name], (-1, width))[rows]
                        for name, width in zip(track.POSE_CHANNELS, (3, 4), strict=True)
                    ]
                )
                if len(frame) > 2:
                    with self._tolerated(track.group):
                        track.apply_rest(frame)
            if parts:
                with self._tolerated("of the world poses"):
                    rows = list(self._rows.values())
                    positions, wxyzs = (np.concatenate(each)[rows] for each in zip(*parts, strict=True))
                    self._set_poses(positions, wxyzs, code)

    def release(self) -> None:
        for track in self.recordables:
            track.on_session_close()
        self.recordables = []
        layers = self._stage.GetSessionLayer().subLayerPaths
        if self._layer.identifier in layers:
            layers.remove(self._layer.identifier)

    def _set_poses(self, positions: np.ndarray, wxyzs: np.ndarray, code: float) -> None:
        if self._units:
            recorded, own = self._units
            positions = own.positions_to_stage(recorded.positions_from_stage(positions))
            wxyzs = own.wxyzs_to_stage(recorded.wxyzs_from_stage(wxyzs))
        self.writer.set_world(positions, wxyzs, code)

    def _bind(self, entry: Mapping[str, Any]) -> None:
        track = rehydrate(entry)
        kept: list[int] | slice = slice(None)
        if isinstance(track, ArticulationRecordable) and not self._policy.strict and track.link_paths:
            present = [row for row, path in enumerate(track.link_paths) if self._has_pose(path)]
            if present and (gone := [path for path in track.link_paths if not self._has_pose(path)]):
                warn(f"The stage lacks these links of {track.group}, which are skipped: {listing(gone)}.")
                track.link_paths, kept = [track.link_paths[row] for row in present], present
        track.on_session_open(self._stage)
        self.recordables.append(track)
        if isinstance(track, PoseRecordable) and track.pose_paths() and type(track).apply is PoseRecordable.apply:
            self._posed.append((track, kept))

    def _has_pose(self, path: str) -> bool:
        return bool(Sdf.Path.IsValidPathString(path) and UsdGeom.Xformable(self._stage.GetPrimAtPath(path)))

    def _warn_if_hidden(self) -> None:
        """The session layer itself is the one layer that is stronger than ours."""
        session = self._stage.GetSessionLayer()
        specs = filter(None, map(session.GetPrimAtPath, self._rows))
        if hidden := [spec.path for spec in specs if any(each.name.startswith("xformOp") for each in spec.attributes)]:
            message = f"The stage's session layer sets the transforms of {listing(hidden)}, which hides their replay."
            if self._policy.strict:
                self.release()
                raise InputError(message)
            warn(message)

    @contextmanager
    def _tolerated(self, group: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if self._policy.strict:
                raise
            if group not in self._failed:
                self._failed.add(group)
                warn(f"The track {group} is skipped: {error}")


def _remapped(entry: Mapping[str, Any], remap: Remap | None) -> Mapping[str, Any]:
    """A mapping replaces the longest of its prefixes that a path starts with."""

    def moved(path: str) -> str:
        if not isinstance(remap, Mapping):
            return path if remap is None else remap(path)
        fitting = [prefix for prefix in remap if f"{path}/".startswith(f"{prefix.rstrip('/')}/")]
        prefix = max(fitting, key=len, default=None)
        return path if prefix is None else remap[prefix].rstrip("/") + path[len(prefix.rstrip("/")) :]

    changed = dict(entry)
    if "prim_path" in entry:
        changed["prim_path"] = moved(entry["prim_path"])
    if entry.get("link_paths"):
        changed["link_paths"] = list(map(moved, entry["link_paths"]))
    return changed
