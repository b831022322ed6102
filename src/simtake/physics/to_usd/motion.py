"""The values that animate a model's stage, read from the simulator at each frame."""

import mujoco
import numpy as np

from simtake.core.take import JointPrim
from simtake.geometry.transforms import NEAR, Poses, Units
from simtake.physics.to_usd.cameras import camera_poses
from simtake.physics.to_usd.deformables import Deformable
from simtake.physics.to_usd.lights import light_poses
from simtake.physics.to_usd.prim_paths import Layout, roaming


def run_kinematics(model: mujoco.MjModel, data: mujoco.MjData, *, optics: bool) -> None:
    """Bring bodies and flexes, and with `optics` cameras and lights too, up to date with `qpos` and mocap."""
    mujoco.mj_kinematics(model, data)
    if optics or model.nflex:
        mujoco.mj_comPos(model, data)
    if optics:
        mujoco.mj_camlight(model, data)
    if model.nflex:
        mujoco.mj_flex(model, data)


class ModelStage:
    """Ties a model to the stage that was written for it.

    Attributes:
        paths: The prims whose world pose is recorded: every body but the world, by id, then the cameras and the
            lights that track or aim at something. No ancestor of theirs has a transform.
        body_ids: The bodies that `paths` starts with.
        joint_ids: The hinges and slides.
        joints: In the same order, each one's name, or `joint_<id>` if it has none, and its prim.
        units: Those of the stage, in which `poses` answers: metres, with Z up.
    """

    def __init__(
        self,
        model: mujoco.MjModel,
        layout: Layout,
        joint_ids: np.ndarray,
        joints: dict[str, JointPrim],
        deformables: dict[str, Deformable],
        data: mujoco.MjData,
    ) -> None:
        self.body_ids = np.arange(1, model.nbody)
        self.joint_ids = joint_ids
        self.joints = joints
        self.units = Units()
        self._model = model
        self._deformables = deformables
        self._far = {path for path, each in deformables.items() if np.abs(each.values(data)["extent"]).max() >= NEAR}
        self._cameras, self._lights = np.flatnonzero(roaming(model, "cam")), np.flatnonzero(roaming(model, "light"))
        recorded = {"body": self.body_ids, "cam": self._cameras, "light": self._lights}
        self.paths = tuple(layout.places[kind][index].path for kind, ids in recorded.items() for index in ids)

    def update(self, data: mujoco.MjData) -> None:
        """Run the kinematics that the stage needs on a scratch `data` whose `qpos` and mocap poses were just set."""
        run_kinematics(self._model, data, optics=len(self.paths) > len(self.body_ids))

    def poses(self, data: mujoco.MjData) -> Poses:
        """World positions (B, 3) and `wxyz` orientations (B, 4) of `paths`, after `update`. The arrays are new."""
        parts = [(data.xpos[1:], data.xquat[1:])]
        if len(self._cameras):
            parts.append(camera_poses(data, self._cameras))
        if len(self._lights):
            parts.append(light_poses(data, self._lights))
        positions, wxyzs = zip(*parts, strict=True)
        return np.concatenate(positions), np.concatenate(wxyzs)

    def deformed(self, data: mujoco.MjData) -> dict[str, np.ndarray]:
        """By attribute path, the float32 (N, 3) points, extents and normals of flexes and skins, after `update`.

        USD has no float64 points, so one that starts far from the origin gets a translation, and points relative to it.
        """
        found = {}
        for path, deformable in self._deformables.items():
            values = deformable.values(data)
            if path in self._far:
                centre = found[f"{path}.xformOp:translate"] = values["extent"].mean(axis=0)
                values |= {name: values[name] - centre for name in ("points", "extent")}
            found |= {f"{path}.{name}": each.astype(np.float32) for name, each in values.items()}
        return found
