"""The keys that describe one asset, in a spec or in a registry."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import (
    AfterValidator,
    AliasChoices,
    BeforeValidator,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    model_validator,
)

from simtake.core import limits
from simtake.core.errors import InputError
from simtake.core.pose import Pose
from simtake.layouts.environment import Motion
from simtake.layouts.specs.entries import Entry
from simtake.layouts.specs.types import FileSource, ShapeKind, ShapeSource, Vector
from simtake.layouts.validating import Settings, Word

ARENA_PARAMS = (
    "arm_mode",
    "asset_cfg_addon",
    "camera_offset",
    "collision_mode",
    "concatenate_observation_terms",
    "enable_cameras",
    "initial_joint_pose",
    "is_tiled_camera",
    "lock_waist",
    "object_min_z",
    "placement_bbox_stand_only",
    "prim_path",
    "repair_collision_mesh_non_watertight",
    "spawn_cfg_addon",
    "stand_height_m",
    "tags",
    "use_tiled_camera",
)
"""Arguments of Arena's asset classes that mean nothing in MuJoCo."""


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, int | float) else value


def _per_axis(value: Any) -> Any:
    return [value] * 3 if isinstance(value, int | float) and not isinstance(value, bool) else value


def _opaque(value: Any) -> Any:
    return [*value, 1.0] if isinstance(value, list | tuple) and len(value) == 3 else value


def _within_reason(size: float) -> float:
    if not 1 / limits.SPEC_SIZE <= size <= limits.SPEC_SIZE:
        least = np.format_float_scientific(1 / limits.SPEC_SIZE, trim="-", exp_digits=1)
        raise ValueError(f"it must be from {least} to {limits.amount('SPEC_SIZE')} (SPEC_SIZE), not {size:g}")
    return size


Name = Annotated[str, BeforeValidator(lambda value: str(value) if type(value) is int else value), Field(min_length=1)]
Fraction = Annotated[float, Field(ge=0, le=1)]
Size = Annotated[PositiveFloat, AfterValidator(_within_reason)]
Extents = Annotated[tuple[Size, Size, Size], BeforeValidator(_per_axis)]
Lengths = Annotated[tuple[Size, ...], BeforeValidator(_listed)]
ObjectType = Annotated[Literal["base", "rigid", "articulation"], Word]


class Properties(Settings):
    """What a spec or a registry may say of an asset."""

    scale: Extents | None = None
    offset: Vector | None = None
    mass: PositiveFloat | None = None
    friction: NonNegativeFloat | None = None
    collision: Annotated[Literal["convex", "concave"] | None, Word] = None
    motion: Annotated[Motion | None, Word] = None
    colour: Annotated[tuple[Fraction, Fraction, Fraction, Fraction] | None, BeforeValidator(_opaque)] = Field(
        default=None, validation_alias=AliasChoices("colour", "color")
    )
    joints: dict[Name, float] | None = None
    initial_pose: Any = None


class Described(Properties):
    """Properties beside the source of the shapes."""

    asset: Any = None
    registry_name: Name | None = None

    @model_validator(mode="after")
    def _has_one_source(self) -> "Described":
        if (self.asset is None) == (self.registry_name is None):
            raise ValueError("give either `asset` (a file or a shape) or `registry_name`")
        return self


class Velocity(Settings):
    """An `initial_velocity`."""

    linear_xyz: Vector = (0.0, 0.0, 0.0)
    angular_xyz: Vector = (0.0, 0.0, 0.0)


class Params(Properties):
    """The `params` of an asset in a spec."""

    instance_name: Name | None = None
    name: Name | None = None
    initial_velocity: Velocity | None = None
    reset_pose: bool = True
    object_type: ObjectType | None = None

    @model_validator(mode="before")
    @classmethod
    def _without_arena_params(cls, data: Any) -> Any:
        return {key: data[key] for key in data if key not in ARENA_PARAMS} if isinstance(data, Mapping) else data


class _Shape(Settings):
    box: Extents | None = None
    sphere: Lengths | None = None
    cylinder: Lengths | None = None
    capsule: Lengths | None = None


class _FixedPose(Settings):
    position_xyz: Vector = (0.0, 0.0, 0.0)
    rotation_xyzw: tuple[float, float, float, float] = (0.0, 0.0, 0.0, 1.0)


class _PoseRange(Settings):
    position_xyz_min: Vector = (0.0, 0.0, 0.0)
    position_xyz_max: Vector = (0.0, 0.0, 0.0)
    rpy_min: Vector = (0.0, 0.0, 0.0)
    rpy_max: Vector = (0.0, 0.0, 0.0)


def read_source(entry: Entry) -> FileSource | ShapeSource:
    """The value of `asset`."""
    if not isinstance(entry.value, Mapping):
        return FileSource(entry.path())
    given: list[tuple[Any, Any]] = [(kind, size) for kind, size in entry.read(_Shape) if size is not None]
    if len(given) != 1:
        raise InputError(f"{entry.where}: give one shape: box, sphere, cylinder or capsule.")
    kind, size = given[0]
    return ShapeSource(kind, _extents(kind, size, entry[kind].where))


def _extents(kind: ShapeKind, size: tuple[float, ...], where: str) -> Vector:
    if kind == "sphere" and (len(size) not in (1, 3) or len(set(size)) != 1):
        raise InputError(f"{where}: give its diameter, not {list(size)}.")
    if kind in ("cylinder", "capsule") and (len(size) not in (2, 3) or size[0] != size[-2]):
        raise InputError(f"{where}: give [diameter, height], not {list(size)}.")
    if kind == "capsule" and size[-1] <= size[0]:
        raise InputError(f"{where}: its height includes the round ends, so it must be more than its diameter.")
    return size[0], size[1 if kind == "box" else 0], size[-1]


def read_pose(entry: Entry) -> tuple[Pose | None, str]:
    """An `initial_pose`. For a range or a list, the one pose that stands for it, and words that say so."""
    value = entry.value
    if value is None or isinstance(value, Pose):
        return value, ""
    if isinstance(value, Mapping) and any(key in _PoseRange.model_fields for key in value):
        return _middle(entry.read(_PoseRange)), "a randomised reset pose, of which only the middle is used"
    listed = entry["poses"] or entry
    if isinstance(listed.value, list | tuple) and listed.value and isinstance(listed.value[0], Mapping):
        poses = [_fixed(item) for item in listed.items()]
        return poses[0], "a reset pose for each environment, of which only the first is used"
    if not isinstance(value, Mapping):
        raise InputError(f"{entry.where}: write it as {{position_xyz: [x, y, z]}}, not {value!r:.60}.")
    return _fixed(entry), ""


def _fixed(entry: Entry) -> Pose:
    given = entry.read(_FixedPose)
    try:
        return Pose(given.position_xyz, xyzw=given.rotation_xyzw)
    except InputError as error:
        raise InputError(f"{entry.where}: rotation_{error}") from None


def _middle(span: _PoseRange) -> Pose:
    from scipy.spatial.transform import Rotation

    turn = Rotation.from_euler("xyz", np.add(span.rpy_min, span.rpy_max) / 2)
    return Pose(np.add(span.position_xyz_min, span.position_xyz_max) / 2, xyzw=turn.as_quat())
