"""From a MuJoCo state to a frame, for the recorder as it captures and for a journal of steps as it is read."""

import tempfile
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from types import SimpleNamespace

import mujoco
import numpy as np

from simtake.core.diagnostics import collecting
from simtake.core.errors import InputError
from simtake.geometry.transforms import Poses
from simtake.physics.kinematics import body_velocities, run_kinematics
from simtake.physics.state import INTEGRATION
from simtake.physics.stored_model import load_compiled
from simtake.physics.to_usd import ModelStage, write_model_stage
from simtake.physics.to_usd.cameras import camera_poses
from simtake.physics.to_usd.deformables import has_deformables
from simtake.physics.to_usd.lights import light_poses
from simtake.physics.to_usd.prim_paths import is_tracking

_OPTICS = (("cam", ("cam_xpos", "cam_xmat"), camera_poses), ("light", ("light_xpos", "light_xdir"), light_poses))


def bodies_frame(
    model: mujoco.MjModel, data: mujoco.MjData, body_ids: np.ndarray, joint_ids: np.ndarray, poses: Poses
) -> dict[str, np.ndarray]:
    """One frame of the `BODIES` track. `data` is a scratch copy after kinematics, and `poses` begin with the bodies."""
    linear, angular = body_velocities(model, data, body_ids)
    return {
        "positions": poses[0][: len(body_ids)],
        "orientations": poses[1][: len(body_ids)],
        "joint_positions": data.qpos[model.jnt_qposadr[joint_ids]],
        "joint_velocities": data.qvel[model.jnt_dofadr[joint_ids]],
        "linear_velocities": linear,
        "angular_velocities": angular,
    }


def follower_properties(path: str, position: np.ndarray, wxyz: np.ndarray) -> dict[str, np.ndarray]:
    """By attribute path, the pose or poses of a camera or light that tracks or aims at something."""
    return {f"{path}.xformOp:translate": position, f"{path}.xformOp:orient": wxyz}


class StateKinematics:
    """Computes frames from the states of a stored model.

    Args:
        joints: The ids of the recorded joints.
        followers: The prims of the cameras, and then the lights, that track or aim at something.

    Attributes:
        shapes: The shape of one row of each array that `pose` gives.
        properties: The type and shape of each USD attribute that `pose` gives.
    """

    def __init__(self, file: Path, joints: Sequence[int], followers: Sequence[str]) -> None:
        self.model = load_compiled(file)
        moving = sum(np.count_nonzero(is_tracking(self.model, kind)) for kind, _, _ in _OPTICS)
        if max(joints, default=-1) >= self.model.njnt or len(followers) != moving:
            raise InputError(f"{file} does not have the joints, cameras and lights that the journal names.")
        self._file, self._joints, self._followers = file, np.array(joints, int), followers
        self._soft = _soft_stage(self.model) if has_deformables(self.model) else None
        rest = np.empty(mujoco.mj_stateSize(self.model, INTEGRATION))
        mujoco.mj_getState(self.model, mujoco.MjData(self.model), rest, INTEGRATION)
        posed = self.pose([rest], np.empty((0, 2)))
        self.shapes = {name: each.shape[1:] for name, each in posed.items()}
        self.properties = {name: (each.dtype, each.shape[1:]) for name, each in posed.items() if name.startswith("/")}

    def pose(self, states: Iterable[np.ndarray], edits: np.ndarray) -> dict[str, np.ndarray]:
        """A row for each state, by the name of a channel of the bodies' track or the path of an attribute."""
        model = load_compiled(self._file, edits) if len(edits) else self.model
        data, bodies, rows = mujoco.MjData(model), np.arange(1, model.nbody), defaultdict(list)
        optics = [field for _, fields, _ in _OPTICS for field in fields] if self._followers else []
        for state in states:
            mujoco.mj_setState(model, data, state, INTEGRATION)
            run_kinematics(model, data, optics=bool(optics))
            values = bodies_frame(model, data, bodies, self._joints, (data.xpos[1:].copy(), data.xquat[1:].copy()))
            values |= {field: getattr(data, field).copy() for field in optics}
            for name, value in (values | (self._soft.deformed(data) if self._soft else {})).items():
                rows[name].append(value)
        found = {name: np.array(values) for name, values in rows.items()}
        return self._following({field: found.pop(field) for field in optics}) | found

    def _following(self, found: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Each follower's frames are converted together, as if they were so many cameras or lights."""
        paths = iter(self._followers)
        properties: dict[str, np.ndarray] = {}
        for kind, fields, poses in _OPTICS:
            for index in np.flatnonzero(is_tracking(self.model, kind)):
                frames = SimpleNamespace(**{field: found[field][:, index] for field in fields})
                properties |= follower_properties(next(paths), *poses(frames, np.arange(len(found[fields[0]]))))
        return properties


def _soft_stage(model: mujoco.MjModel) -> ModelStage:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, collecting():  # Its recorder has warned.
        return write_model_stage(model, mujoco.MjData(model), Path(folder, "Stage.usd"), Path(folder))
