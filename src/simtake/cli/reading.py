"""The options that say how a file is to be read, which every command that opens one takes."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from simtake.cli.options import Flag, names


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
