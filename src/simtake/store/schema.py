"""A session's header: what all of its episodes share, and what simtake requires of that when it reads one."""

import json
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self, get_args

import numpy as np
from pydantic import AfterValidator, ConfigDict, Field, PlainValidator, model_validator

from simtake.core.checks import is_storable
from simtake.core.errors import InputError
from simtake.core.lazy import Array, LazyArray
from simtake.geometry.transforms import Units
from simtake.store.json_types import (
    Count,
    Document,
    Finite,
    JsonObject,
    Positive,
    Text,
    checked_as,
    is_text,
    list_of,
    must_be,
)

SCHEMA_VERSION = 2
"""The version of Isaac Sim's schema."""
FORMAT_VERSION = 2
"""The version of what simtake adds to that schema."""
CONVENTIONS = {"angle_units": "radians", "position_units": "meters", "quaternion_order": "wxyz"}
ENVIRONMENT_KEYS = ("env_id", "env_kwargs", "env_args")
"""The keys of a recording's metadata that say how to make its environment again. Each take has them as provenance."""
PACKED = "simtake/poses"
"""The group of the tables `positions` (T, N, 3) and `orientations` (T, N, 4), which many pose tracks can share."""

SeriesKind = Literal["channels", "properties", "simulation"]
SERIES_KINDS: tuple[SeriesKind, ...] = get_args(SeriesKind)


def timestamp() -> str:
    """Now, in ISO 8601."""
    return datetime.now(UTC).isoformat()


def new_session_id() -> str:
    return f"session_{secrets.token_hex(6)}"


def _is_member_name(name: Any) -> bool:
    return is_text(name) and not {"", ".", ".."}.intersection(name.strip("/").split("/"))


def is_attribute_name(name: Any) -> bool:
    """HDF5 keeps its length in 16 bits, and damages the object if it is longer."""
    return is_text(name) and 0 < len(name.encode()) < 2**16 - 1


def _are_attributes(values: Any) -> bool:
    return isinstance(values, dict) and all(
        is_attribute_name(key) and _is_attribute(each) for key, each in values.items()
    )


def _is_attribute(value: Any) -> bool:
    if isinstance(value, str):  # Nearly all are, and there may be thousands.
        return is_storable(value)
    values = np.array(value, object).ravel().tolist()  # A ragged list leaves lists among them.
    numbers = (isinstance(each, float) or (isinstance(each, int) and abs(each) < 2**63) for each in values)
    return value is None or all(numbers) or all(map(is_text, values))


MemberName = Annotated[str, must_be("a name in an HDF5 file", _is_member_name)]
Attributes = Annotated[Mapping[str, Any], must_be("an object of texts, numbers and lists of either", _are_attributes)]


@dataclass(frozen=True)
class ChannelDescriptor:
    """The shape and type of one frame of a channel, and the HDF5 attributes that its dataset gets.

    Attributes:
        shape: The shape of one frame.
        dtype: Its NumPy type.
        space: For a pose, `world` or `local`.
        quaternion_order: For a quaternion, `wxyz` or `xyzw`.
    """

    shape: tuple[int, ...]
    dtype: Any
    units: str | None = None
    space: str | None = None
    quaternion_order: str | None = None
    attrs: Mapping[str, Any] = field(default_factory=dict)

    @property
    def attributes(self) -> dict[str, Any]:
        """`attrs`, together with the units, space and quaternion order where those are set."""
        named = {"units": self.units, "space": self.space, "quaternion_order": self.quaternion_order}
        return {key: value for key, value in named.items() if value is not None} | dict(self.attrs)


Channels = Mapping[str, Mapping[str, ChannelDescriptor]]
"""Group, then channel, to its descriptor."""


class TableView(NamedTuple):
    """A channel that is the rows `start` to `stop` of each frame of a `PACKED` table; without `stop`, one row.

    With a shared table, a frame of many pose tracks is one write and one read. In `episodes.hdf5` each view is a
    virtual dataset, which Isaac Sim's reader takes for an ordinary one.
    """

    table: str
    start: int
    stop: int | None
    attributes: Mapping[str, Any]

    @property
    def rows(self) -> int | slice:
        return self.start if self.stop is None else slice(self.start, self.stop)

    def of(self, tables: Mapping[str, Array]) -> LazyArray:
        table, stop = tables.get(self.table), self.start + 1 if self.stop is None else self.stop
        if table is None or len(table.shape) != 3 or not self.start < stop <= table.shape[1]:
            raise ValueError(f"a track names rows of {PACKED}/{self.table} that are not there")
        shape = (len(table), *([] if self.stop is None else [self.stop - self.start]), table.shape[2])
        return LazyArray(shape, table.dtype, lambda first, last: table[first:last, self.rows])


Views = Mapping[str, Mapping[str, TableView]]
"""Group, then channel, to its view."""
_ViewFields = Annotated[tuple[Literal["positions", "orientations"], Count, Count | None, Attributes], list_of(4)]
_StoredView = Annotated[TableView, checked_as(_ViewFields), AfterValidator(lambda fields: TableView(*fields))]


def add_views(tracks: dict[str, dict[str, Array]], views: Views) -> None:
    for group, channels in views.items():
        tracks.setdefault(group, {}).update({name: view.of(tracks.get(PACKED, {})) for name, view in channels.items()})


@dataclass(frozen=True)
class TrackEntry:
    """The keys of a manifest's entry that simtake reads. An entry may have others."""

    type: Text
    group: MemberName
    prim_path: Text | None = None
    link_paths: list[Text] | None = None
    joint_names: list[Text] | None = None
    joint_paths: list[Text | None] | None = None
    joint_kinds: list[Text | None] | None = None
    attribute_name: Text | None = None
    usd_type: Text | None = None

    def __post_init__(self) -> None:
        if self.type in ("rigid_body", "xform", "camera") and self.prim_path is None:
            raise ValueError("has no 'prim_path'")


class Provenance(Document):
    """What simulated an episode. It may differ from one episode of a session to the next.

    Attributes:
        model: The compiled MuJoCo model, by its path in the session's folder.
        source: The file that the model was made from, likewise.
        timestep: Seconds in a physics step.
        versions: The version of simtake and of each library that took part.
    """

    model: Text | None = None
    source: Text | None = None
    timestep: Positive | None = None
    versions: JsonObject = Field(default_factory=dict)


PROVENANCE_KEYS = tuple(Provenance.model_fields)


class Continuation(Document):
    """A journal adds to a finished session that has so many `episodes`. `facts` are those of the new episodes.

    Attributes:
        stage: The stage that the new episodes were recorded on, if it is another model's, and they keep no model.
    """

    episodes: Count
    facts: Provenance
    stage: Text | None = None


class StepsFacts(Document):
    """A journal holds MuJoCo's steps and states, or its `qpos`, from which the frames are computed.

    Attributes:
        bodies: The ids of the recorded bodies, if those are not all but the world.
        axes: For a joint of several axes on a user's stage: by attribute path, its place in `qpos` and a factor.
        joints: The ids of the recorded joints.
        followers: The prims of the cameras, and then the lights, that track or aim at something.
    """

    version: Finite
    bodies: list[Count] | None = None
    axes: dict[Text, Annotated[tuple[Count, Finite], list_of(2)]] = Field(default_factory=dict)
    joints: list[Count] = Field(default_factory=list)
    followers: list[Text] = Field(default_factory=list)


class SessionFacts(Provenance):
    """What simtake adds to Isaac Sim's manifest. In another tool's file every field has its default.

    Attributes:
        fps: The rate of the USD files.
        meters_per_unit: With `up_axis`, the units that poses are stored in, which are the stage's.
        assets: The SHA-256 of the stage and of each asset, by its path in the folder.
        views: The channels that are views of the shared tables of poses.
        bake: Whether finishing writes USD animations. Each recorder of a folder states it, and an export does not.
        baked: How many episodes were finished before the latest journal began.
        suffix: That of the session file that the journal becomes.
        continues: Only in a journal that adds to a finished session.
        steps: Only in a journal of MuJoCo's steps.
        qpos: Only in a journal whose frames hold `qpos` in place of poses.
        stage_takes: Only in the Stage Recorder's journal. It is a `TakePlan`, which needs OpenUSD to be checked.
    """

    fps: Positive | None = None
    meters_per_unit: Positive | None = None
    up_axis: Literal["Y", "Z"] | None = None
    assets: dict[str, Text] = Field(default_factory=dict)
    views: dict[str, dict[str, _StoredView]] = Field(default_factory=dict)
    bake: Annotated[bool | None, PlainValidator(lambda value: bool(value))] = None
    baked: Count = 0
    suffix: Text | None = None
    continues: Continuation | None = None
    steps: StepsFacts | None = None
    qpos: StepsFacts | None = None
    stage_takes: Any = None

    @model_validator(mode="after")
    def _require_up_axis(self) -> Self:
        if self.meters_per_unit and not self.up_axis:
            raise ValueError("has no 'up_axis'")
        return self

    @property
    def units(self) -> Units | None:
        """None if the file does not say, as Isaac Sim's do not."""
        return Units(self.meters_per_unit, self.up_axis) if self.meters_per_unit and self.up_axis else None

    def with_units(self, units: Units) -> Self:
        return self.updated(meters_per_unit=units.meters_per_unit, up_axis=units.up_axis)


@dataclass(frozen=True, kw_only=True)
class Header:
    """What all the episodes of a session share. A journal stores the fields under these names, in this order.

    Attributes:
        tracks: The manifest: an entry with a `type` and a `group` for each track.
        metadata: The user's own.
        stage: The name of the scene's file, which lies beside the session.
        attributes: Any further attributes of the HDF5 file's root.
    """

    __pydantic_config__ = ConfigDict(extra="forbid")

    session_id: Text = field(default_factory=new_session_id)
    created_at: Text = field(default_factory=timestamp)
    tracks: Annotated[Sequence[Mapping[str, Any]], checked_as(list[TrackEntry])]
    metadata: JsonObject = field(default_factory=dict)
    sampling: JsonObject = field(default_factory=lambda: {"decimation": 1, "mode": "physics_post_step"})
    stage: Text | None = None
    facts: SessionFacts = field(default_factory=SessionFacts)
    conventions: JsonObject = field(default_factory=CONVENTIONS.copy)
    attributes: Attributes = field(default_factory=dict)

    @property
    def views(self) -> Views:
        return self.facts.views

    @property
    def clock_group(self) -> str | None:
        """The group of the track that has the `sim_time` of each frame."""
        return next((entry["group"] for entry in self.tracks if entry["type"] == "sim_time"), None)


def to_json(value: Any, what: str = "The value", *, sort_keys: bool = False) -> str:
    """JSON text, with arrays as lists and paths as text. `what` names the value in the error."""
    try:
        return json.dumps(value, default=_plain, sort_keys=sort_keys)
    except (TypeError, ValueError) as error:
        raise InputError(f"{what} must be text, numbers, lists and dictionaries: {error}.") from None


def _plain(value: Any) -> Any:
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, Path):
        return str(value)
    if isinstance(value, Document):
        return value.as_dict()
    raise TypeError(f"it holds a {type(value).__name__}")
