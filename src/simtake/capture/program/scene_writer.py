"""Run in the program's own Python, and so with its MuJoCo: makes a scene's folder in the spool, or finishes it."""

import json
import pickle
import sys
import tempfile
from contextlib import closing, suppress
from pathlib import Path

import mujoco
import numpy as np

from simtake.capture.engine import Engine
from simtake.capture.model_watch import ModelCopy, ModelWatch
from simtake.capture.program.source_files import write_source
from simtake.capture.program.sources import Source
from simtake.capture.simulation_folder import open_simulation, remembered_files
from simtake.core.diagnostics import collecting
from simtake.core.edit_series import Edits
from simtake.core.errors import SimtakeError
from simtake.core.files import delete, writing
from simtake.physics import loader
from simtake.physics.compiler import compile_spec
from simtake.physics.state import INTEGRATION
from simtake.store import spool
from simtake.store.finish import recover
from simtake.store.journal.writer import JournalWriter


def make(
    folder: Path, compiled: bytes, state: np.ndarray, source: Source | None, fps: float, python: list[str]
) -> None:
    model = mujoco.MjModel.from_binary_path("model.mjb", {"model.mjb": compiled})
    scratch = mujoco.MjData(model)
    mujoco.mj_setState(model, scratch, state, INTEGRATION)
    delete(folder)  # What a kill has left.
    with writing(folder), tempfile.TemporaryDirectory(prefix="simtake-") as temporary, collecting() as warnings:
        folder.mkdir()
        files, edits = _source(model, source, Path(temporary))
        with closing(JournalWriter(folder / f"{spool.HEAD}.draft")) as journal:
            engine = Engine(folder, journal)
            open_simulation(engine, model, scratch, files=files, fps=fps, bake=True, metadata=None, source_edits=edits)
    notes = {"python": python, "mujoco": mujoco.__version__, "warnings": warnings}
    with writing(folder):
        (folder / spool.NOTES).write_text(json.dumps(notes))
        journal.path.rename(folder / spool.HEAD)


def finish(folder: Path) -> None:
    notes = json.loads((folder / spool.NOTES).read_bytes())
    notes["warnings"] += recover(folder).warnings
    with writing(folder):
        (folder / spool.NOTES).write_text(json.dumps(notes))


def _source(model: mujoco.MjModel, source: Source | None, folder: Path) -> tuple[list[Path], Edits | None]:
    """The files of a source that compiles to the model's parts, and, if known, how the model differs from that."""
    if known := loader.source_of(model):
        return remembered_files(known), None
    with suppress(SimtakeError, OSError, ValueError, SyntaxError), collecting():
        if source:
            file = write_source(source, folder)
            if (base := ModelCopy(compile_spec(loader.load_spec(file), file))).fits(model):
                return loader.source_files(file), ModelWatch(model, base).changes().new
    return [], {}


if __name__ == "__main__":
    try:
        if sys.argv[1] == "make":
            make(Path(sys.argv[2]), *pickle.load(sys.stdin.buffer))  # From the process that started this one.
        else:
            finish(Path(sys.argv[2]))
    except SimtakeError as error:
        sys.exit(str(error))
