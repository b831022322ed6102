"""A scene's folder in the spool, which all the processes of a program share. The first to need it has it made."""

import hashlib
import os
import pickle
import subprocess
import sys
from io import FileIO
from pathlib import Path
from typing import NamedTuple

import mujoco

from simtake.capture.model_watch import ModelCopy
from simtake.capture.program.sources import source_of
from simtake.core.errors import WriteError
from simtake.core.files import writing
from simtake.core.locks import lock
from simtake.physics.model_edits import fields, read_field
from simtake.physics.state import Snapshot
from simtake.physics.stored_model import compiled_words
from simtake.store import folders, spool


class Scene(NamedTuple):
    """What a process needs to record episodes of a scene.

    Attributes:
        base: The stored model.
    """

    folder: Path
    base: ModelCopy

    @classmethod
    def load(cls, folder: Path) -> "Scene":
        model = mujoco.MjModel.from_binary_path(str(folder / folders.ASSETS / "model.mjb"))
        return cls(folder, ModelCopy(model))


def scene_name(model: mujoco.MjModel) -> str:
    """The same for all models with the same parts."""
    sizes = [read_field(model, field).nbytes for field in fields()]
    return hashlib.sha256(f"{mujoco.__version__}{sizes}".encode() + model.names).hexdigest()[:16]


def make_scene(folder: Path, model: mujoco.MjModel, data: mujoco.MjData, fps: float) -> None:
    """Unless it is there. Another process writes the stage, which keeps OpenUSD and its threads out of the program."""
    if (folder / spool.HEAD).exists():
        return
    with writing(folder), FileIO(folder.with_suffix(".lock"), "a") as claim:
        lock(claim)
        if not (folder / spool.HEAD).exists():
            (state := Snapshot(model)).read(data)
            compiled = compiled_words(model).tobytes()[: mujoco.mj_sizeModel(model)]
            python = [sys.executable, str(Path(__file__).parents[3])]
            order = pickle.dumps((compiled, state.state, source_of(model), fps, python))
            run_helper(python, ["make", str(folder)], order)


def run_helper(python: list[str], arguments: list[str], order: bytes = b"") -> None:
    """Run `scene_writer`. `python` is an interpreter, and the folder from which it imports simtake."""
    environment = {name: value for name, value in os.environ.items() if name != spool.VARIABLE}
    path = os.pathsep.join(filter(None, [environment.get("PYTHONPATH"), python[1]]))
    done = subprocess.run(
        [python[0], "-P", "-m", "simtake.capture.program.scene_writer", *arguments],
        input=order,
        capture_output=True,
        env=environment | {"PYTHONPATH": path, "MUJOCO_GL": "disable"},
        start_new_session=True,
        check=False,
    )
    if done.returncode:
        lines = done.stderr.decode(errors="replace").splitlines()
        raise WriteError(lines[-1] if lines else f"Writing {arguments[-1]} ended with status {done.returncode}.")
