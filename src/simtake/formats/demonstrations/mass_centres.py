"""Where a root's centre of mass lies in its own frame. Isaac Lab's `root_velocity` is the velocity of that point."""

from functools import lru_cache
from pathlib import Path

import mujoco
import numpy as np

from simtake.core.errors import InputError
from simtake.core.take import Take
from simtake.formats.demonstrations import model_files
from simtake.formats.demonstrations.files import ORIGIN
from simtake.formats.steps import SLACK
from simtake.physics.stored import compiled_words, load_compiled


def mass_centres(take: Take, model: mujoco.MjModel, roots: list[int], times: np.ndarray) -> np.ndarray:
    """(T, R, 3) for R children of the world in the take's `model`, as the model had been edited at T times.

    Raises:
        InputError: The masses cannot be known, such as without the meshes that they come from.
    """
    origin = take.provenance.get(ORIGIN, {})
    if origin.get("model_file") and not origin["given_model"]:
        model = _weighed(origin["model_file"], origin["files"])
    centres = np.tile(_centres(model, roots), (len(times), 1, 1))
    if edits := take.simulation.get("model_edits"):
        file, rows = Path(take.provenance["model"]), np.searchsorted(edits.times, times + SLACK) - 1
        words, known = _mass_words(file, file.stat().st_mtime_ns), {b"": centres[0].copy()}
        for row in np.unique(rows[rows >= 0]).tolist():
            sample = np.asarray(edits.values[row])
            sample = sample[np.isin(sample[:, 0], words)]  # A program may edit other things at every step.
            if (key := sample.tobytes()) not in known:
                known[key] = _centres(load_compiled(file, sample), roots)
            centres[rows == row] = known[key]
    return centres


def _centres(model: mujoco.MjModel, roots: list[int]) -> np.ndarray:
    """(R, 3). A tree without joints of its own is one rigid object, so all its bodies count."""
    data, centres = mujoco.MjData(model), np.zeros((len(roots), 3))
    mujoco.mj_kinematics(model, data)
    for place, root in enumerate(roots):
        tree = np.flatnonzero(model.body_rootid == root)
        bodies = tree[:1] if model.body_jntnum[tree[1:]].any() else tree
        if model.body_mass[bodies].any():
            centre = np.average(data.xipos[bodies], axis=0, weights=model.body_mass[bodies])
            centres[place] = (centre - data.xpos[root]) @ data.xmat[root].reshape(3, 3)
    return centres


def _weighed(text: str, files: dict[str, str]) -> mujoco.MjModel:
    """A demo's `model_file`, with the true masses of what can move."""
    root = model_files.with_masses(model_files.parsed(text, "model_file"))
    needed = [written for _, _, written in model_files.named_files(root)]
    if missing := [written for written in needed if written not in files]:
        raise InputError(f"The masses come from meshes, such as {missing[0]}. Give assets= (--assets) their folder.")
    places = {written: Path(files[written]) for written in needed}
    return model_files.compiled(model_files.with_paths(root, places), "model_file", quiet=True)


@lru_cache(maxsize=1)
def _mass_words(file: Path, modified: int) -> np.ndarray:
    """Which words of a compiled model say where its masses are."""
    model = load_compiled(file)
    before = compiled_words(model)
    for values in (model.body_mass, model.body_ipos, model.body_pos, model.body_quat):
        values.view(np.uint8)[:] ^= 0xFF
    return np.flatnonzero(compiled_words(model) != before).astype(np.uint64)
