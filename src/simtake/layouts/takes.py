"""Layouts as takes of one frame each, to be looked at."""

import copy
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import mujoco
import numpy as np

from simtake.config.validation import Settings
from simtake.core.diagnostics import collecting, warn_all
from simtake.core.errors import InputError
from simtake.core.files import PathLike
from simtake.core.lazy import LazyList
from simtake.core.take import Recording, Take
from simtake.layouts.config import Point
from simtake.layouts.environment import Environment
from simtake.layouts.jsonl import load_layouts, rejected_path
from simtake.layouts.layout import Layout, bind
from simtake.layouts.matching import body_names, changes, misfits
from simtake.physics.to_usd import write_model_stage

FORMAT = "Layouts"


class ViewSettings(Settings):
    """The settings of `simtake layouts view`."""

    env_spec: Path | None = None
    assets: Path | None = None
    viewer_eye: Point | None = None
    viewer_lookat: Point | None = None


def load_with_rejected(path: PathLike) -> list[Layout]:
    """A file's layouts, then the rejected candidates beside it. A run that accepted nothing leaves only those."""
    file = Path(path).expanduser()
    beside = rejected_path(file)
    rejected = load_layouts(beside) if beside.is_file() and beside.stat().st_size else []
    return rejected if rejected and not file.exists() else load_layouts(path) + rejected


def layouts_recording(
    layouts: Sequence[Layout], environment: Environment | None, folder: PathLike, stage: Path | None = None
) -> Recording:
    """A take for each layout, made when it is asked for. A rejected one's `success` is False.

    Args:
        layouts: What to show.
        environment: The scene. Without one, each pose moves the prim of that name in `stage`, or a marker.
        folder: Where to write the scene's stage. It must last as long as the takes.
        stage: A USD scene, for when there is no environment.
    """
    if not layouts:
        raise InputError("There are no layouts to show.")
    folder = Path(folder).absolute()
    with collecting() as warnings:
        posed = _marker_poser(stage) if environment is None else _scene_poser(layouts, environment, folder)

    def take(place: int) -> Take:
        layout = layouts[place]
        paths, positions, wxyzs, file = posed(layout)
        fields: dict[str, Any] = {"number": place, "success": layout.rejection is None, "metadata": _metadata(layout)}
        return Take.from_arrays(paths, [0.0], positions[None], wxyzs[None], file, **fields)

    return Recording(folder, FORMAT, LazyList(len(layouts), take), warnings=warnings)


_Posed = Callable[[Layout], tuple[Sequence[str], np.ndarray, np.ndarray, Path | None]]


def _marker_poser(stage: Path | None) -> _Posed:
    def posed(layout: Layout) -> tuple[Sequence[str], np.ndarray, np.ndarray, Path | None]:
        keys = sorted(layout.poses)
        poses = np.array([[*layout.poses[key].position, *layout.poses[key].wxyz] for key in keys])
        return keys, poses[:, :3], poses[:, 3:], stage

    return posed


def _scene_poser(layouts: Sequence[Layout], environment: Environment, folder: Path) -> _Posed:
    """Writes the stage, and warns of what it does not show."""
    if faults := misfits(layouts, environment):
        raise InputError(f"The layouts cannot be shown in {environment.name!r}. {' '.join(faults)}")
    model, start, names = copy.copy(environment.model), environment.make_data(), body_names(environment)
    bind(layouts[0], model, names, with_joints=True)
    data, file = copy.copy(start), folder / "scene.usdc"
    warn_all(changes(layouts, environment))
    scene = write_model_stage(model, data, file, folder, tendons=False)

    def posed(layout: Layout) -> tuple[Sequence[str], np.ndarray, np.ndarray, Path | None]:
        mujoco.mj_copyData(data, model, start)
        layout.apply(model, data, names)
        scene.update(data)
        return scene.paths, *scene.poses(data), file

    return posed


def _metadata(layout: Layout) -> dict[str, Any]:
    facts = {"Layout": layout.layout_id, "Rejected": layout.rejection, "Source": layout.source}
    facts |= {key.title(): layout.provenance.get(key) for key in ("seed", "candidate", "versions")}
    return {name: value for name, value in facts.items() if value is not None}
