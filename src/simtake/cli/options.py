"""Options that several commands share."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

from cyclopts import Parameter

import simtake
from simtake.core.errors import InputError
from simtake.formats.registry import READ_OPTIONS, WRITE_OPTIONS, ImageSize, NameList, Option

if TYPE_CHECKING:
    from simtake.parallel import Workers
    from simtake.replay.tolerance import Tolerance

T = TypeVar("T")
Flag = Annotated[bool, Parameter(negative=(), show_default=False)]

_LONGEST_RANGE = 1_000_000


def numbers(text: str, option: str) -> list[int]:
    """A list such as `0,3,8-15`."""
    found: list[int] = []
    for part in re.split(r"[,\s]+", text.strip(" ,[]")):
        ends = re.fullmatch(r"(\d{1,9})(?:-(\d{1,9}))?", part)
        span = range(int(ends[1]), int(ends[2] or ends[1]) + 1) if ends else range(0)
        if not 0 < len(span) <= _LONGEST_RANGE:
            raise InputError(f"{option} takes numbers and rising ranges, such as 0,3,8-15, not {part!r}.")
        found += span
    return found


def _names(text: str) -> NameList:
    """A list such as `elbow,wrist`."""
    return [name.strip() for name in text.split(",") if name.strip()]


def _image_size(text: str) -> ImageSize:
    """A width and height such as `640x480`."""
    if not (size := re.fullmatch(r"\s*(\d{1,5})\s*[xX,*\u00d7]\s*(\d{1,5})\s*", text)):
        raise InputError(f"--size takes a width and a height in pixels, such as 640x480, not {text!r}.")
    return int(size[1]), int(size[2])


_PARSERS: dict[Any, Callable[[str], Any]] = {NameList: _names, ImageSize: _image_size}
"""For the types of options that are typed as one word."""


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class AccessFlags:
    """Which files a recording may name.

    Attributes:
        allow_outside: Let a recording that you trust name files outside its own folder.
        allow_folder: Let it name files in this folder too. May be repeated.
    """

    allow_outside: Flag = False
    allow_folder: Annotated[list[Path] | None, Parameter(negative=())] = None

    @property
    def allowed(self) -> bool | list[Path]:
        """As `allow_outside=` takes it."""
        return self.allow_outside or self.allow_folder or False


def _with_flags(options: Mapping[str, Option]) -> Callable[[type[T]], type[T]]:
    """Decorate a class, before `dataclass` does, to give it a field for each of the formats' options."""

    def add_fields(cls: type[T]) -> type[T]:
        for name, option in options.items():
            typed = str if option.type in _PARSERS else option.type
            flag = Parameter(name=option.flag, help=option.help, negative=option.negative or ())
            cls.__annotations__[name] = Annotated[typed | None, flag]
            setattr(cls, name, None)
        return cls

    return add_fields


def _given(flags: object, options: Mapping[str, Option]) -> dict[str, Any]:
    """The values of the fields that `_with_flags` made, parsed, without those that were left out."""
    values = {name: value for name in options if (value := getattr(flags, name)) is not None}
    return {name: _PARSERS.get(options[name].type, lambda same: same)(value) for name, value in values.items()}


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
@_with_flags(READ_OPTIONS)
class ReadFlags(AccessFlags):
    """How to read a file.

    Attributes:
        stage: The USD scene that the motion belongs to, if the file lacks one.
    """

    stage: Path | None = None

    def options(self) -> dict[str, Any]:
        """The flags that were given, as keyword arguments of `simtake.open`."""
        common = {"stage": self.stage, "allow_outside": self.allowed}
        return {name: value for name, value in common.items() if value} | _given(self, READ_OPTIONS)


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
@_with_flags(WRITE_OPTIONS)
class WriteFlags:
    """The options of particular output formats."""

    def options(self) -> dict[str, Any]:
        """The flags that were given, as keyword arguments of `simtake.export`."""
        return _given(self, WRITE_OPTIONS)


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class WorkerFlags:
    """Where to work.

    Attributes:
        count: Start Ray on this machine with so many workers; or on a cluster, use at most so many.
        ray_address: Join the Ray cluster at host:port, or auto.
    """

    count: Annotated[int | None, Parameter(name="--workers")] = None
    ray_address: str | None = None

    def workers(self) -> "Workers":
        return simtake.workers(self.count, self.ray_address)


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class ToleranceFlags:
    """The tolerances that take the place of --tolerance for one kind of value.

    Attributes:
        position_tolerance: For positions, in metres, in place of --tolerance.
        angle_tolerance: For orientations and angles, in radians, in place of --tolerance.
        velocity_tolerance: For velocities, in metres or radians a second, in place of --tolerance.
    """

    position_tolerance: float | None = None
    angle_tolerance: float | None = None
    velocity_tolerance: float | None = None

    def with_default(self, default: float | None) -> "Tolerance":
        return simtake.Tolerance(
            default, position=self.position_tolerance, angle=self.angle_tolerance, velocity=self.velocity_tolerance
        )


# The defaults of the commands' parameters.
CONFINED, AS_STORED, AS_USUAL, HERE = AccessFlags(), ReadFlags(), WriteFlags(), WorkerFlags()
ALIKE = ToleranceFlags()
