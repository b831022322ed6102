"""Many states of one environment, as arrays, and the poses of its roots in them."""

from dataclasses import dataclass, fields

import mujoco
import numpy as np

from simtake.core.poses import Poses, normalized
from simtake.layouts.environment import Environment


@dataclass(frozen=True)
class States:
    """Fields of `MjData`, each with the simulation as its first axis."""

    qpos: np.ndarray
    qvel: np.ndarray
    act: np.ndarray
    ctrl: np.ndarray
    mocap_pos: np.ndarray
    mocap_quat: np.ndarray

    @classmethod
    def repeating(cls, data: mujoco.MjData, count: int) -> "States":
        """So many copies of one state."""
        return cls(*(np.repeat(getattr(data, name)[None], count, axis=0) for name in FIELDS))

    def __len__(self) -> int:
        return len(self.qpos)

    def __getitem__(self, rows: np.ndarray) -> "States":
        return States(*(getattr(self, name)[rows] for name in FIELDS))

    def load(self, row: int, data: mujoco.MjData) -> None:
        """Put one of them into a simulation."""
        for name in FIELDS:
            getattr(data, name)[:] = getattr(self, name)[row]

    def store(self, row: int, data: mujoco.MjData) -> None:
        """Replace one of them by a simulation's."""
        for name in FIELDS:
            getattr(self, name)[row] = getattr(data, name)


FIELDS = tuple(each.name for each in fields(States))


class Roots:
    """Where the pose of each of `environment.roots` is in a state."""

    def __init__(self, environment: Environment) -> None:
        model, roots = environment.model, environment.roots
        self.keys = tuple(roots)
        self.bodies = np.array([model.body(asset.body).id for asset in roots.values()], int)
        motions = np.array([asset.motion for asset in roots.values()])
        self.free, self._kinematic = np.flatnonzero(motions == "free"), np.flatnonzero(motions == "kinematic")
        joints = model.body_jntadr[self.bodies[self.free]]
        self.qpos = model.jnt_qposadr[joints, None] + np.arange(7)
        """(F, 7): the addresses of the free roots' poses."""
        self.dofs = model.jnt_dofadr[joints, None] + np.arange(6)
        """(F, 6): those of their velocities."""
        self._mocaps = model.body_mocapid[self.bodies[self._kinematic]]
        self._welded = np.hstack([model.body_pos[self.bodies], model.body_quat[self.bodies]])

    def poses(self, states: States) -> Poses:
        """(N, R, 3) and (N, R, 4)."""
        poses = np.repeat(self._welded[None], len(states), axis=0)
        poses[:, self.free] = states.qpos[:, self.qpos]
        poses[:, self._kinematic] = np.concatenate([states.mocap_pos, states.mocap_quat], axis=-1)[:, self._mocaps]
        return poses[..., :3], normalized(poses[..., 3:])

    def place(self, states: States, positions: np.ndarray, wxyzs: np.ndarray) -> None:
        """Move the roots that can be moved."""
        states.qpos[:, self.qpos] = np.concatenate([positions, wxyzs], axis=-1)[:, self.free]
        states.mocap_pos[:, self._mocaps] = positions[:, self._kinematic]
        states.mocap_quat[:, self._mocaps] = wxyzs[:, self._kinematic]
