"""Many simulations of one model, stepped on all cores."""

import copy
from typing import Any

import mujoco
import numpy as np

from simtake.physics.versions import SLEEP, require_mujoco_for_layouts

_START = 1.0  # Not 0, or a reset in the first step would leave no trace on the clock.


def wakeful(model: mujoco.MjModel) -> mujoco.MjModel:
    """A copy in which nothing falls asleep, which would hide creep."""
    model = copy.copy(model)
    model.opt.enableflags &= ~SLEEP
    return model


def new_batch(model: mujoco.MjModel, count: int, threads: int | None = None) -> Any:
    """A `mujoco.batch.Batch`. Its results do not depend on the number of threads."""
    require_mujoco_for_layouts()
    from mujoco.batch import Batch

    return Batch(model, count, threads or 0)


def restart(batch: Any) -> None:
    """Reset every simulation, ready for a state to be written into it."""
    batch.reset(stage=int(mujoco.mjtStage.mjSTAGE_NONE))
    batch.bind("time")[:] = _START


def has_diverged(batch: Any, rows: np.ndarray, steps: int, timestep: float) -> np.ndarray:
    """For each row, `steps` after `restart`. MuJoCo answers a divergence with a reset, or in a rollout by stopping."""
    return np.asarray(batch.bind("time")[rows].ravel() < _START + (steps - 0.5) * timestep)
