"""A model of many environments: copies of a scene on a grid, out of each other's reach."""

import math
from typing import Any

import mujoco
import numpy as np

from simtake.core.errors import InputError
from simtake.physics.compiling import compile_spec
from simtake.physics.copies import env_prefix, name_everything, place_copies
from simtake.physics.footprint import footprint
from simtake.physics.start import initial_data


def checked_count(num_envs: Any) -> int:
    """A positive whole number of copies."""
    if isinstance(num_envs, bool) or not isinstance(num_envs, int | np.integer) or num_envs < 1:
        raise InputError(f"num_envs must be a whole number, 1 or more, not {num_envs!r}.")
    return int(num_envs)


def grid(count: int, spacing: float) -> np.ndarray:
    """(count, 3) origins on a nearly square grid around the world's origin, filled row by row along X."""
    rows, places = np.divmod(np.arange(count), math.ceil(math.sqrt(count)))
    return spacing * np.column_stack([places - places.max() / 2, rows - rows.max() / 2, np.zeros(count)])


def compile_grid(spec: mujoco.MjSpec, num_envs: int, spacing: float | None, source: object) -> mujoco.MjModel:
    """Compile copies of `spec`, `spacing` metres apart or else far enough not to touch."""
    count = checked_count(num_envs)
    if not (
        spacing is None or (isinstance(spacing, int | float | np.integer | np.floating) and 0 < spacing < math.inf)
    ):
        raise InputError(f"spacing must be a positive number of metres, not {spacing!r}.")
    named = spec.copy()
    name_everything(named)
    single = compile_spec(named, source, quiet=True)
    if spacing is None:
        width = np.ptp(footprint(single, initial_data(single)), axis=0)[:2].max()
        spacing = math.ceil(max(1.1 * width, width + 0.25) * 4) / 4
    origins = grid(count, float(spacing))
    scene = place_copies(spec, origins, source)
    try:
        model = compile_spec(scene, source)
    except InputError as error:
        raise _cannot_copy(source, str(error)) from None
    if not _are_faithful(single, model, origins):
        raise _cannot_copy(source, "Positions, joint limits or masses change in the copies.")
    return model


def _are_faithful(single: mujoco.MjModel, model: mujoco.MjModel, origins: np.ndarray) -> bool:
    """Older versions of MuJoCo lose frames, and the units of attached models, without a word."""
    one, many = mujoco.MjData(single), mujoco.MjData(model)
    mujoco.mj_kinematics(single, one)
    mujoco.mj_kinematics(model, many)
    solid = np.flatnonzero(single.geom_type != int(mujoco.mjtGeom.mjGEOM_PLANE))
    for index, origin in enumerate(origins):
        names = [env_prefix(index) + single.geom(geom).name for geom in solid]
        geoms = [mujoco.mj_name2id(model, mujoco.mjtObj.mjOBJ_GEOM, name) for name in names]
        masses, own = model.body_mass[model.geom_bodyid[geoms]], single.body_mass[single.geom_bodyid[solid]]
        moves = single.body_weldid[single.geom_bodyid[solid]] > 0
        if not (
            np.allclose(many.geom_xpos[geoms] - origin, one.geom_xpos[solid], atol=1e-6)
            and np.allclose(masses[moves], own[moves])
        ):
            return False
    return np.array_equal(model.jnt_range, np.tile(single.jnt_range, (len(origins), 1)))


def _cannot_copy(source: object, cause: str) -> InputError:
    return InputError(
        f"{source} loads alone, but MuJoCo {mujoco.mj_versionString()} cannot copy it. {cause} "
        "Upgrade MuJoCo, or leave out num_envs (--num-envs)."
    )
