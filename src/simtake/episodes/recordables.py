"""The tracks that are read from a USD stage, and written back to one."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from pxr import Sdf, Usd, UsdGeom

from simtake.capture.recordable import Recordable, ReplayPolicy, register_recordable
from simtake.core.errors import InputError, StateError, suggestion
from simtake.episodes.target_discovery import articulation_links, prim_at
from simtake.store.schema import ChannelDescriptor
from simtake.store.tracks import CAMERA_ATTRIBUTES, pose_descriptors
from simtake.usd import values
from simtake.usd.live_poses import PoseWriter, local_pose, make_editable, world_poses

_TEXT = "S256"
"""A frame has a fixed size, so a text may take up to this many bytes."""


class PrimRecordable(Recordable):
    """A track that belongs to one prim.

    Attributes:
        time_code: When to read the stage. A recorder keeps it up to date, so that time samples are recorded too.
        prim_path: The path of that prim.
    """

    def __init__(self, *, group: str, prim_path: str) -> None:
        super().__init__(group=group)
        self.prim_path = str(prim_path)
        self.time_code: Usd.TimeCode | float = Usd.TimeCode.Default()
        self._stage: Usd.Stage | None = None

    def on_session_open(self, stage: Usd.Stage) -> None:
        self._stage = stage

    def on_session_close(self) -> None:
        self._stage = None

    def to_manifest(self) -> dict[str, Any]:
        return super().to_manifest() | {"prim_path": self.prim_path}

    def _prim(self, path: str | None = None) -> Usd.Prim:
        if self._stage is None:
            raise StateError(f"The track {self.group} has no stage: call on_session_open(stage) first.")
        return prim_at(self._stage, path or self.prim_path)


class PoseRecordable(PrimRecordable):
    """The pose of one prim, or of several. World poses come from a recorder's one shared read where there is one.

    Attributes:
        space: `world`, or `local` for a pose in the parent's frame.
    """

    POSE_CHANNELS = ("position", "orientation")
    space = "world"

    def __init__(self, *, group: str, prim_path: str) -> None:
        super().__init__(group=group, prim_path=prim_path)
        self._batch: tuple[np.ndarray, np.ndarray] | None = None
        self._writer: tuple[Sdf.Layer, PoseWriter] | None = None

    @property
    def paths(self) -> list[str]:
        """The prims whose poses the track holds."""
        return [self.prim_path]

    @property
    def rows(self) -> tuple[int, ...]:
        """The leading axes of a frame."""
        return ()

    def on_session_open(self, stage: Usd.Stage) -> None:
        super().on_session_open(stage)
        self._batch = self._writer = None
        for path in self.paths:
            if not self._prim(path).IsA(UsdGeom.Xformable):
                raise InputError(f"{path} is a {self._prim(path).GetTypeName() or 'typeless prim'}, which has no pose.")

    def describe_channels(self) -> dict[str, ChannelDescriptor]:
        return dict(zip(self.POSE_CHANNELS, pose_descriptors(self.rows, self.space), strict=True))

    def pose_paths(self) -> list[str] | None:
        return self.paths if self.space == "world" else None

    def consume_pose_batch(self, positions: np.ndarray, orientations: np.ndarray) -> None:
        self._batch = positions, orientations

    def sample(self) -> dict[str, Any]:
        found, self._batch = self._batch, None
        if self.space == "local":
            found = local_pose(self._prim(), self.time_code)
        found = found or world_poses(list(map(self._prim, self.paths)), self.time_code)
        parts = (np.asarray(part, np.float64).reshape(*self.rows, -1) for part in found)
        return dict(zip(self.POSE_CHANNELS, parts, strict=True))

    def apply(self, frame: Mapping[str, Any], *, policy: ReplayPolicy) -> None:
        stage = self._prim(self.paths[0]).GetStage()
        if self._writer is None or self._writer[0] != stage.GetEditTarget().GetLayer():
            self._writer = stage.GetEditTarget().GetLayer(), PoseWriter(stage, self.paths)
        positions, wxyzs = (np.reshape(frame[name], (len(self.paths), -1)) for name in self.POSE_CHANNELS)
        if self.space == "local":
            self._writer[1].set_local(positions, wxyzs)
        else:
            self._writer[1].set_world(positions, wxyzs, self.time_code)
        self.apply_rest(frame)

    def apply_rest(self, frame: Mapping[str, Any]) -> None:
        """Apply all but the pose, which a replayer sets together with every other."""


@register_recordable
class RigidBodyRecordable(PoseRecordable):
    """The world pose of a rigid body."""

    TYPE_ID = "rigid_body"


@register_recordable
class XformRecordable(PoseRecordable):
    """The pose of any prim with a transform, in the `world`'s frame or its parent's, `local`."""

    TYPE_ID = "xform"

    def __init__(self, *, group: str, prim_path: str, space: str = "world") -> None:
        super().__init__(group=group, prim_path=prim_path)
        if space not in ("world", "local"):
            raise InputError(f"space is 'world' or 'local', not {space!r}.")
        self.space = space

    def to_manifest(self) -> dict[str, Any]:
        return super().to_manifest() | {"space": self.space}


@register_recordable
class ArticulationRecordable(PoseRecordable):
    """The world poses of a robot's links. Without `link_paths` they are found below `prim_path`."""

    TYPE_ID = "articulation"
    POSE_CHANNELS = ("positions", "orientations")

    def __init__(
        self, *, group: str, prim_path: str, link_paths: Sequence[str] | None = None, include_root: bool = True
    ) -> None:
        super().__init__(group=group, prim_path=prim_path)
        self.link_paths = [str(path) for path in link_paths or ()]
        self.include_root = include_root

    @property
    def paths(self) -> list[str]:
        return self.link_paths

    @property
    def rows(self) -> tuple[int, ...]:
        return (len(self.link_paths),)

    def on_session_open(self, stage: Usd.Stage) -> None:
        self.link_paths = self.link_paths or articulation_links(prim_at(stage, self.prim_path), self.include_root)
        if not self.link_paths:
            raise InputError(f"{self.prim_path} has no link to record: nothing below it has a transform.")
        super().on_session_open(stage)

    def to_manifest(self) -> dict[str, Any]:
        return super().to_manifest() | {"link_paths": list(self.link_paths), "include_root": self.include_root}


@register_recordable
class CameraRecordable(PoseRecordable):
    """A camera's world pose and intrinsics. `resolution` is noted in the manifest, for whoever renders from it."""

    TYPE_ID = "camera"

    def __init__(self, *, group: str, prim_path: str, resolution: Sequence[int] | None = None) -> None:
        super().__init__(group=group, prim_path=prim_path)
        if resolution is not None and len(resolution) != 2:
            raise InputError(f"resolution is a width and a height, not {resolution!r}.")
        self.resolution = None if resolution is None else tuple(map(int, resolution))

    def on_session_open(self, stage: Usd.Stage) -> None:
        super().on_session_open(stage)
        if not self._prim().IsA(UsdGeom.Camera):
            raise InputError(f"{self.prim_path} is a {self._prim().GetTypeName()}, not a Camera.")

    def describe_channels(self) -> dict[str, ChannelDescriptor]:
        shapes = {name: (2,) if name == "clipping_range" else () for name in CAMERA_ATTRIBUTES}
        return super().describe_channels() | {name: ChannelDescriptor(shape, "f4") for name, shape in shapes.items()}

    def sample(self) -> dict[str, Any]:
        prim = self._prim()
        lens = {name: np.float32(prim.GetAttribute(usd).Get(self.time_code)) for name, usd in CAMERA_ATTRIBUTES.items()}
        return super().sample() | lens

    def apply_rest(self, frame: Mapping[str, Any]) -> None:
        for channel, name in CAMERA_ATTRIBUTES.items():
            _set(self._prim(), name, frame[channel])

    def to_manifest(self) -> dict[str, Any]:
        return super().to_manifest() | ({"resolution": list(self.resolution)} if self.resolution else {})


@register_recordable
class AttributeRecordable(PrimRecordable):
    """Any USD attribute whose size stays the same: numbers, vectors, matrices, quaternions (as `wxyz`), text, arrays.

    Attributes:
        attribute_name: The attribute of the prim to record.
        shape: That of one value; by default the attribute's when the session opens.
        dtype: The NumPy type to store; by default it follows the attribute's type.
    """

    TYPE_ID = "usd_attribute"

    def __init__(
        self, *, group: str, prim_path: str, attribute_name: str, shape: Sequence[int] | None = None, dtype: Any = None
    ) -> None:
        super().__init__(group=group, prim_path=prim_path)
        self.attribute_name = attribute_name
        self.shape = None if shape is None else tuple(shape)
        self.dtype = None if dtype is None else np.dtype(dtype)
        self._usd_type = ""

    def on_session_open(self, stage: Usd.Stage) -> None:
        super().on_session_open(stage)
        type_name = self._attribute().GetTypeName()
        layout, self._usd_type = values.layout_of(type_name), str(type_name)
        if self.dtype is None:
            whole = layout and layout.dtype.kind in "iu" and not layout.shape and not type_name.isArray
            self.dtype = np.dtype(_TEXT if not layout else "i8" if whole and layout.dtype != "u8" else layout.dtype)
        if self.shape is None:
            value = self._attribute().Get(Usd.TimeCode.EarliestTime())
            length = [len(value or ())] if type_name.isArray else []
            self.shape = (*length, *(layout.shape if layout else ()))

    def describe_channels(self) -> dict[str, ChannelDescriptor]:
        order = "wxyz" if self._usd_type.startswith("quat") else None
        return {"value": ChannelDescriptor(self.shape or (), self.dtype or "f4", quaternion_order=order)}

    def sample(self) -> dict[str, Any]:
        attribute = self._attribute()
        value = values.to_numpy(attribute.Get(self.time_code), attribute.GetTypeName())
        if value is None:
            raise InputError(f"{attribute.GetPath()} has no value")
        return {"value": value}

    def apply(self, frame: Mapping[str, Any], *, policy: ReplayPolicy) -> None:
        _set(self._attribute().GetPrim(), self.attribute_name, frame["value"])

    def to_manifest(self) -> dict[str, Any]:
        code = None if self.dtype is None else "bool" if self.dtype.kind == "b" else self.dtype.str[1:]
        shape = None if self.shape is None else list(self.shape)
        typed = {"usd_type": self._usd_type} if self._usd_type else {}
        return super().to_manifest() | {"attribute_name": self.attribute_name, "shape": shape, "dtype": code, **typed}

    def _attribute(self) -> Usd.Attribute:
        prim = self._prim()
        if not (attribute := prim.GetAttribute(self.attribute_name)):
            known = [each.GetName() for each in prim.GetAttributes()]
            raise InputError(
                f"{self.prim_path} has no attribute {self.attribute_name!r}. {suggestion(self.attribute_name, known)}"
            )
        return attribute


def _set(prim: Usd.Prim, name: str, value: Any) -> None:
    attribute = make_editable(prim).GetAttribute(name)
    attribute.Set(values.to_usd(value, attribute.GetTypeName()))
