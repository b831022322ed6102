"""Options that several commands share."""

import re
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from simtake import parallel
from simtake.core.errors import InputError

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


def names(text: str | None) -> list[str] | None:
    """A list such as `elbow,wrist`."""
    return None if text is None else [name.strip() for name in text.split(",") if name.strip()]


def picture_size(text: str | None) -> tuple[int, int] | None:
    """A width and height such as `640x480`."""
    if text is None:
        return None
    if not (size := re.fullmatch(r"\s*(\d{1,5})\s*[xX,*\u00d7]\s*(\d{1,5})\s*", text)):
        raise InputError(f"--size takes a width and a height in pixels, such as 640x480, not {text!r}.")
    return int(size[1]), int(size[2])


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Allowing:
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


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Reading(Allowing):
    """How to read a file.

    Attributes:
        stage: The USD scene that the motion belongs to, if the file lacks one.
        model: For demonstrations, the MJCF, URDF or USD robot or scene whose joints they move.
        robot: For Isaac Lab's demonstrations, the scene key that the model stands for, if there are several.
        joints: For Isaac Lab's demonstrations, the joints' names in stored order. By default breadth first.
        assets: For robosuite's demonstrations, the folder that now holds the meshes and textures.
        quaternion_order: For Isaac Lab's demonstrations, wxyz or xyzw. By default the file's version decides.
        control_rate: For demonstrations, steps a second, if the file does not say.
    """

    stage: Path | None = None
    model: Path | None = None
    robot: str | None = None
    joints: str | None = None
    assets: Path | None = None
    quaternion_order: str | None = None
    control_rate: float | None = None

    def options(self) -> dict[str, Any]:
        """Those that were given, as keyword arguments of `simtake.open`."""
        values = asdict(self) | {
            "joints": names(self.joints),
            "allow_outside": self.allowed or None,
            "allow_folder": None,
        }
        return {name: value for name, value in values.items() if value is not None}


AS_STORED = Reading()
"""The default of a command's `reading` parameter."""
CONFINED = Allowing()
"""That of an `allowing` parameter."""


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Spreading:
    """Where to work.

    Attributes:
        count: Start Ray on this machine with so many workers; or on a cluster, use at most so many.
        ray_address: Join the Ray cluster at host:port, or auto.
    """

    count: Annotated[int | None, Parameter(name="--workers")] = None
    ray_address: str | None = None

    def workers(self) -> parallel.Workers:
        return parallel.workers(self.count, self.ray_address)


HERE = Spreading()
"""The default of a command's `spreading` parameter."""
