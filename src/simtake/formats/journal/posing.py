"""What a stage shows of each of an episode's states: poses, joints, velocities, cameras, lights and soft bodies."""

import tempfile
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from types import SimpleNamespace

import mujoco
import numpy as np

from simtake.core.diagnostics import collecting
from simtake.core.errors import InputError
from simtake.physics.state import INTEGRATION
from simtake.physics.stored import load_compiled
from simtake.physics.to_usd import ModelStage, write_model_stage
from simtake.physics.to_usd.cameras import camera_poses
from simtake.physics.to_usd.layout import roaming
from simtake.physics.to_usd.lights import light_poses
from simtake.physics.to_usd.motion import run_kinematics
from simtake.physics.velocities import body_velocities

_OPTICS = (("cam", ("cam_xpos", "cam_xmat"), camera_poses), ("light", ("light_xpos", "light_xdir"), light_poses))


class Poser:
    """Runs the kinematics of a stored model.

    Args:
        joints: The ids of the recorded joints.
        followers: The prims of the cameras, and then the lights, that track or aim at something.

    Attributes:
        shapes: That of one row of all that `pose` gives.
        properties: The type and shape of each USD attribute that `pose` gives.
    """

    def __init__(self, file: Path, joints: Sequence[int], followers: Sequence[str]) -> None:
        self.model = load_compiled(file)
        moving = sum(np.count_nonzero(roaming(self.model, kind)) for kind, _, _ in _OPTICS)
        if max(joints, default=-1) >= self.model.njnt or len(followers) != moving:
            raise InputError(f"{file} does not have the joints, cameras and lights that the journal names.")
        self._file, self._joints, self._followers = file, list(joints), followers
        self._soft = _soft_stage(self.model) if self.model.nflex or self.model.nskin else None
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
            values = dict(zip(("linear", "angular"), body_velocities(model, data, bodies), strict=True))
            values |= {field: getattr(data, field).copy() for field in ("xpos", "xquat", "qpos", "qvel", *optics)}
            for name, value in (values | (self._soft.deformed(data) if self._soft else {})).items():
                rows[name].append(value)
        found = {name: np.array(values) for name, values in rows.items()}
        return {
            "positions": found["xpos"][:, 1:],
            "orientations": found["xquat"][:, 1:],
            "joint_positions": found["qpos"][:, model.jnt_qposadr[self._joints]],
            "joint_velocities": found["qvel"][:, model.jnt_dofadr[self._joints]],
            "linear_velocities": found["linear"],
            "angular_velocities": found["angular"],
            **self._following(found),
            **{name: values for name, values in found.items() if name.startswith("/")},
        }

    def _following(self, found: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Each follower's frames are converted together, as if they were so many cameras or lights."""
        paths = iter(self._followers)
        properties: dict[str, np.ndarray] = {}
        for kind, fields, poses in _OPTICS:
            for index in np.flatnonzero(roaming(self.model, kind)):
                frames = SimpleNamespace(**{field: found[field][:, index] for field in fields})
                path, (positions, wxyzs) = next(paths), poses(frames, np.arange(len(found["qpos"])))
                properties |= {f"{path}.xformOp:translate": positions, f"{path}.xformOp:orient": wxyzs}
        return properties


def _soft_stage(model: mujoco.MjModel) -> ModelStage:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, collecting():  # Its recorder has warned.
        return write_model_stage(model, mujoco.MjData(model), Path(folder, "Stage.usd"), Path(folder))
