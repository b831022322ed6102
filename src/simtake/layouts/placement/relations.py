"""The relations that say where an asset goes, read from either of Arena's spellings."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

import numpy as np
from pydantic import Field, model_validator

from simtake.config.validation import Settings, Word, validated
from simtake.core.diagnostics import warn
from simtake.core.errors import InputError, suggestion

Number = Annotated[float, Field(allow_inf_nan=False)]
Length = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Limits = tuple[Number | None, Number | None] | None
_ALIASES = {"position_limits": "position_limits_box", "in": "inside"}


class Relation(Settings):
    """A rule about the asset `subject`. Its parameters are attributes, and `kind` is its name in a spec."""

    kind: ClassVar[str]
    needs_reference: ClassVar[bool] = False
    subject: str
    reference: str | None = None

    def __str__(self) -> str:
        return f"{self.subject!r} {self.kind}" + (f" {self.reference!r}" if self.reference else "")


class Spatial(Relation):
    """A relation that limits the subject's position."""

    relation_loss_weight: Length = 1.0


class Supported(Spatial):
    """A relation that names what the subject rests on."""

    needs_reference = True
    clearance_m: Length = 0.01
    edge_margin_m: Length = 0.0


class Sided(Spatial):
    """A relation to one side of the reference, along a world axis."""

    needs_reference = True
    side: Annotated[Literal["positive_x", "negative_x", "positive_y", "negative_y"], Word] = "positive_x"
    tolerance_m: Length = 0.01

    @property
    def axis(self) -> int:
        """0 for X and 1 for Y."""
        return "xy".index(self.side[-1])

    @property
    def sign(self) -> int:
        """1 for the positive side and -1 for the negative one."""
        return 1 if self.side.startswith("positive") else -1


class IsAnchor(Relation):
    """The subject stays where it starts."""

    kind = "is_anchor"


class On(Supported):
    """The subject stands on top of the reference."""

    kind = "on"
    edge_margin_m: Length = 0.05
    overlap: bool = False


class Inside(Supported):
    """The subject stands on the floor of the reference's cavity."""

    kind = "inside"
    edge_margin_m: Length = 0.005


class ClutterOn(Supported):
    """The subject is dropped over the middle of the reference."""

    kind = "clutter_on"
    spread: Annotated[float, Field(gt=0, le=1)] = 0.2
    gap_m: Length = 0.03
    random_yaw: bool = True


class NextTo(Sided):
    """The subject is `distance_m` from one side of the reference."""

    kind = "next_to"
    distance_m: Positive = 0.05
    cross_position_ratio: Annotated[float, Field(ge=-1, le=1)] | None = 0.0


class NotNextTo(Sided):
    """The subject keeps clear of the strip that runs out from one side of the reference."""

    kind = "not_next_to"


class AlignWith(Spatial):
    """The two centres are `offset_m` apart along one world axis."""

    kind = "align_with"
    needs_reference = True
    axis: Annotated[Literal["x", "y", "z"], Word]
    offset_m: Number = 0.0
    tolerance_m: Length = 0.02


class AtPosition(Spatial):
    """The subject's origin has these coordinates."""

    kind = "at_position"
    x: Number | None = None
    y: Number | None = None
    z: Number | None = None

    @model_validator(mode="after")
    def _says_something(self) -> Self:
        if self.x is None and self.y is None and self.z is None:
            raise ValueError("give at least one of x, y and z")
        return self

    @property
    def limits(self) -> np.ndarray:
        """(2, 3): the lowest and highest origin, infinite where it is open."""
        return _limits([(value, value) for value in (self.x, self.y, self.z)])


class PositionLimitsBox(Spatial):
    """The subject's origin is in a box."""

    kind = "position_limits_box"
    x_min: Number | None = None
    x_max: Number | None = None
    y_min: Number | None = None
    y_max: Number | None = None
    z_min: Number | None = None
    z_max: Number | None = None
    x_limits: Limits = None
    y_limits: Limits = None
    z_limits: Limits = None

    @model_validator(mode="after")
    def _is_a_box(self) -> Self:
        for axis, (low, high) in zip("xyz", self.limits.T, strict=True):
            if getattr(self, f"{axis}_limits") and self._ends(axis) != (None, None):
                raise ValueError(f"give {axis}_limits or {axis}_min and {axis}_max, not both")
            if low >= high:
                raise ValueError(f"the lowest {axis}, {low:g}, must be below the highest, {high:g}")
        if np.isinf(self.limits).all():
            raise ValueError("give at least one limit, such as x_min or x_limits")
        return self

    @property
    def limits(self) -> np.ndarray:
        """(2, 3): the lowest and highest origin, infinite where it is open."""
        return _limits([getattr(self, f"{axis}_limits") or self._ends(axis) for axis in "xyz"])

    def _ends(self, axis: str) -> tuple[float | None, float | None]:
        return getattr(self, f"{axis}_min"), getattr(self, f"{axis}_max")


class PositionLimitsCylindrical(Spatial):
    """The subject's origin is in a ring about a vertical line."""

    kind = "position_limits_cylindrical"
    center_x: Number
    center_y: Number
    radius_min: Length | None = None
    radius_max: Positive | None = None

    @model_validator(mode="after")
    def _is_a_ring(self) -> Self:
        if self.radius_min is None and self.radius_max is None:
            raise ValueError("give radius_min, radius_max or both")
        if (self.radius_min or 0) >= (self.radius_max or np.inf):
            raise ValueError(f"radius_min, {self.radius_min:g}, must be below radius_max, {self.radius_max:g}")
        return self


class WithinReach(Spatial):
    """The subject's centre is in one of the robot's reach spheres."""

    kind = "within_reach"
    needs_reference = True
    arm: str | None = None
    reach_scale: Positive = 1.0
    tolerance_m: Length = 0.01


class FaceTo(Relation):
    """The subject's +X points at the reference's origin."""

    kind = "face_to"
    needs_reference = True


class RotateAroundSolution(Relation):
    """The subject has this orientation: roll about X, then pitch about Y, then yaw about Z."""

    kind = "rotate_around_solution"
    roll_rad: Number = 0.0
    pitch_rad: Number = 0.0
    yaw_rad: Number = 0.0


class RandomAroundSolution(Relation):
    """Each online reset moves and rotates the solved pose by up to this much."""

    kind = "random_around_solution"
    x_half_m: Length = 0.0
    y_half_m: Length = 0.0
    z_half_m: Length = 0.0
    roll_half_rad: Length = 0.0
    pitch_half_rad: Length = 0.0
    yaw_half_rad: Length = 0.0


class RequiresReachability(Relation):
    """The robot can grasp the subject from above."""

    kind = "requires_reachability"


KINDS: dict[str, type[Relation]] = {
    relation.kind: relation
    for family in (Relation, Spatial, Supported, Sided)
    for relation in family.__subclasses__()
    if hasattr(relation, "kind")
}


def parse_relation(
    kind: str | bool, subject: str, reference: str | None, params: Mapping[str, Any] | None, where: str
) -> Relation:
    """The relation that an entry of a spec stands for. `where` names that entry in messages.

    `kind` may be a class name, such as `NextTo`, or True, which is how YAML reads an unquoted `on`.
    """
    name = "on" if kind is True else re.sub(r"(?<=[a-z])(?=[A-Z])", "_", str(kind).strip()).lower()
    model = KINDS.get(_ALIASES.get(name, name))
    if model is None:
        raise InputError(f"{where}: there is no relation {kind!r}. {suggestion(name, list(KINDS))}")
    if model.needs_reference and not reference:
        raise InputError(f"{where}: {model.kind} needs a reference: the asset that {subject!r} is placed by.")
    if reference and not model.needs_reference:
        raise InputError(f"{where}: {model.kind} takes no reference, but {reference!r} is given.")
    if reference == subject:
        raise InputError(f"{where}: {subject!r} cannot be {model.kind} itself.")
    if misplaced := {"subject", "reference"} & set(params or {}):
        raise InputError(f"{where}: {min(misplaced)} belongs beside kind, not under params.")
    relation = validated(model, {**(params or {}), "subject": subject, "reference": reference or None}, where)
    if isinstance(relation, Spatial) and relation.relation_loss_weight != 1:
        warn(f"{where}: relation_loss_weight has no effect. Relations are met exactly, not weighed against each other.")
    if isinstance(relation, WithinReach) and relation.arm is not None:
        warn(f"{where}: arm has no effect. The reach of any of the robot's arms counts.")
    return relation


def _limits(ends: list[tuple[float | None, float | None]]) -> np.ndarray:
    return np.array([(-np.inf if low is None else low, np.inf if high is None else high) for low, high in ends]).T
