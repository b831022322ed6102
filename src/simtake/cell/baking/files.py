"""A cell and its motion as one USD file."""

import os
from pathlib import Path

from simtake.cell.baking.motion import CellMotion, trajectory_motion
from simtake.cell.baking.takes import take_on_stage
from simtake.cell.state import State
from simtake.cell.trajectory import Trajectory
from simtake.core.arranging import alone
from simtake.core.diagnostics import collecting, warn_all
from simtake.core.errors import InputError, listing
from simtake.core.files import USD_SUFFIXES, PathLike, refuse_existing
from simtake.core.take import DEFAULT_FPS
from simtake.usd.writing.baking import Baker


def export_scene(
    scene: State,
    path: PathLike,
    traj: Trajectory | None = None,
    *,
    fps: float = DEFAULT_FPS,
    robot: str | None = None,
    overwrite: bool = False,
) -> list[str]:
    """Write the cell with one robot following a trajectory, or as it stands. Returns warnings.

    Args:
        robot: The one that moves, if the scene has several and the trajectory does not say.
        overwrite: Replace an existing file.
    """
    if traj is None and robot is not None:
        raise InputError(f"robot={robot!r} says which robot follows the trajectory, and there is no trajectory.")
    motion = None if traj is None else trajectory_motion(scene, traj, fps, robot)
    return export_motion(scene, motion, path, fps=fps, overwrite=overwrite)


def export_motion(
    scene: State, motion: CellMotion | None, path: PathLike, *, fps: float = DEFAULT_FPS, overwrite: bool = False
) -> list[str]:
    """Write a `.usd`, `.usda`, `.usdc` or `.usdz` file that plays by itself. Returns warnings."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"The file to write comes first, as in export_usd('cell.usdc', traj), not {path!r}.")
    file = Path(path).expanduser().absolute()
    if (suffix := file.suffix.lower()) not in USD_SUFFIXES:
        raise InputError(
            f"Cannot export to {file}: a USD file's name ends in one of {listing(USD_SUFFIXES)}. "
            "simtake.export writes a cell in the other formats."
        )
    if not overwrite:
        refuse_existing(file)
    take, stage = take_on_stage(scene, motion, fps)
    with collecting() as warnings:
        warn_all(take.warnings)
        Baker(stage, take.paths).write_standalone(alone(take), file, suffix[1:], take.fps)
    return warnings
