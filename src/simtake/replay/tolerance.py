"""How far two runs may be apart, as `verify`, `diff` and golden tests take it."""

import math
from dataclasses import KW_ONLY, asdict, dataclass
from typing import Any, Literal

from simtake.core.errors import InputError

Kind = Literal["position", "angle", "velocity", "default"]

_KINDS_BY_UNIT: dict[str, Kind] = {"m": "position", "rad": "angle", "m/s": "velocity", "rad/s": "velocity"}


@dataclass(frozen=True)
class Tolerance:
    """The largest difference that passes, by kind of value. A plain number `x` stands for `Tolerance(x)`.

    Attributes:
        default: For all else, such as controls and channels, and for each of the next three that is left out.
        position: Metres, for bodies and sliding joints.
        angle: Radians, for orientations and turning joints.
        velocity: Metres or radians a second.
    """

    default: float | None = None
    _: KW_ONLY
    position: float | None = None
    angle: float | None = None
    velocity: float | None = None

    def __post_init__(self) -> None:
        for kind, value in self.given().items():
            object.__setattr__(self, kind, _checked(value, "tolerance" if kind == "default" else f"{kind} tolerance"))

    def given(self) -> dict[str, float]:
        """The fields that are set."""
        return {kind: value for kind, value in asdict(self).items() if value is not None}

    def of(self, kind: Kind) -> float | None:
        """The limit for one kind of value, or None if neither it nor `default` is set."""
        own: float | None = getattr(self, kind)
        return self.default if own is None else own

    def simplest(self) -> "float | Tolerance | None":
        """`default` if no other field is set, as a result reports it."""
        return self if self.given().keys() - {"default"} else self.default

    def __bool__(self) -> bool:
        """Whether any difference at all is allowed for."""
        return any(self.given().values())

    def __str__(self) -> str:
        parts = [f"{value:g} in {kind}" for kind, value in self.given().items() if kind != "default"]
        if self.default is not None or not parts:
            parts.append(f"{self.default or 0:g}" + " otherwise" * bool(parts))
        return ", ".join(parts)


def as_tolerance(value: "float | Tolerance | None") -> Tolerance:
    return value if isinstance(value, Tolerance) else Tolerance(value)


def as_json(value: "float | Tolerance | None") -> float | dict[str, float] | None:
    return value.given() if isinstance(value, Tolerance) else value


def kind_of(quantity: str, unit: str = "") -> Kind:
    """The kind of a `Difference` or of a part of MuJoCo's state."""
    if "quaternion" in quantity:
        return "angle"
    return "position" if quantity == "mocap position" else _KINDS_BY_UNIT.get(unit, "default")


def _checked(value: Any, name: str) -> float:
    try:
        if 0 <= value < math.inf:
            return float(value)
    except (TypeError, ValueError):
        pass
    hint = " To set several, pass simtake.Tolerance(position=..., angle=..., velocity=...)."
    raise InputError(f"The {name} must be a number, 0 or more, not {value!r}." + hint * isinstance(value, dict | tuple))
