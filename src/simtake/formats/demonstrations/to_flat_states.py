"""A take's states as robosuite has them: flat rows, with the MJCF that they belong to."""

from functools import lru_cache
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import mujoco
import numpy as np

from simtake.core.errors import InputError, SimtakeError, listing, warn
from simtake.core.lazy import rows_of
from simtake.core.take import Take
from simtake.formats.demonstrations import model_files
from simtake.formats.demonstrations.demo import Demo
from simtake.formats.demonstrations.files import ORIGIN
from simtake.formats.demonstrations.models import model_of
from simtake.formats.sources import kept_files
from simtake.formats.steps import Steps
from simtake.physics.compiling import compile_spec, reporting
from simtake.physics.documents import read_xml
from simtake.physics.loading import load_spec


def add_flat_states(demo: Demo, take: Take, steps: Steps) -> None:
    """The time, `qpos` and `qvel` as each step began."""
    if ORIGIN in take.provenance and (stored := take.channels.get("states")):
        values: Any = stored.values
        demo.tables["states"] = rows_of(values, steps.rows_before(stored))
        demo.model_file = take.provenance[ORIGIN]["model_file"]
    elif (whole := take.simulation.get("state")) and (model := model_of(take)):
        rows, values = steps.rows_before(whole), whole.values
        demo.tables["states"] = values[rows][:, : 1 + model.nq + model.nv]
        demo.note_gaps(take, steps.times, "those of the frame before")
        _add_model_file(demo, take, model)
    else:
        demo.tables["states"] = np.empty((len(steps), 0))
        if take.paths:
            warn("robomimic's states are MuJoCo's, which this recording lacks, so they are empty.")


def _add_model_file(demo: Demo, take: Take, model: mujoco.MjModel) -> None:
    if not (source := take.provenance.get("source")):
        warn("There is no model_file, as the recording has no source: pass source= to record.")
        return
    try:
        text, folder = _model_text(Path(source), Path(source).stat().st_mtime_ns, model.nq)
    except SimtakeError as error:
        warn(f"There is no model_file, so open the demonstrations with model= (--model). {error}")
        return
    demo.model_file = text
    if folder:
        warn(f"model_file names meshes and textures in {folder}. If they move, give assets= (--assets).")
    if lost := ["edits to the model"] * ("model_edits" in take.simulation) + ["mocap poses"] * bool(model.nmocap):
        warn(f"Flat states and model_file do not hold {listing(lost)}.")


@lru_cache(maxsize=2)
def _model_text(source: Path, modified: int, nq: int) -> tuple[str, Path | None]:
    """A model as one MJCF text, and the folder of the files that it names, if any. Its own text is exact.

    `nq` is the size of the recorded `qpos`, which the model must fit.
    """
    known = kept_files(source)
    root: Any = read_xml(source) if source.suffix.lower() in (".xml", ".mjcf") else None
    if root is None or root.tag != "mujoco" or not model_files.is_whole(root):
        spec = load_spec(source)
        compile_spec(spec, source, quiet=True)
        with reporting(source, quiet=True):
            root = model_files.parsed(spec.to_xml(), str(source))
    if model_files.compiled(model_files.skeleton(root), str(source), quiet=True).nq != nq:
        raise InputError(f"{source} has other joints than the recording, which may hold several copies of it.")

    def place(written: str) -> Path:
        parts = Path(written).parts
        for start in range(len(parts)):
            if found := [file for file in known if file.parts[start - len(parts) :] == parts[start:]]:
                return min(found, key=lambda file: len(file.parts))
        raise InputError(f"{source} names {written}, which the recording does not keep.")

    places = {written: place(written) for _, _, written in model_files.named_files(root)}
    text = ElementTree.tostring(model_files.with_paths(root, places), encoding="unicode")
    return text, model_files.common_folder(places.values()) if places else None
