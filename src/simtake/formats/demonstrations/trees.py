"""A model as Isaac Lab sees a scene: articulations and loose objects, each with a root."""

from dataclasses import dataclass

import mujoco
import numpy as np

from simtake.core import poses

_SCALAR = (int(mujoco.mjtJoint.mjJNT_HINGE), int(mujoco.mjtJoint.mjJNT_SLIDE))


@dataclass(frozen=True, eq=False)
class Tree:
    """A child of the world and all below it.

    Attributes:
        bodies: Ids, the root's first.
        joints: Name to id of each hinge and slide, breadth first: by depth, and then as the model lists them.
    """

    model: mujoco.MjModel
    name: str
    bodies: list[int]
    joints: dict[str, int]

    @property
    def mount(self) -> poses.Poses:
        """Where the model has the root, before any joint of the root's own moves it."""
        return self.model.body_pos[self.bodies[0]], self.model.body_quat[self.bodies[0]]

    @property
    def is_root_jointed(self) -> bool:
        """Whether the first body hangs from the world by a hinge or slide, so that the root link is its mount."""
        return self.bodies[0] in self.model.jnt_bodyid[list(self.joints.values())]

    def link_poses(self, names: list[str], values: np.ndarray) -> poses.Poses:
        """(T, B) poses of the bodies in the root's frame, for (T, J) values of the named joints."""
        qposes = np.tile(self.model.qpos0, (len(values), 1))
        qposes[:, self.model.jnt_qposadr[[self.joints[name] for name in names]]] = values
        positions, wxyzs = body_poses(self.model, qposes, self.bodies)
        back = poses.conjugate(self.mount[1])
        return poses.rotate(back, positions - self.mount[0]), poses.multiply(back, wxyzs)


def scalar_joints(model: mujoco.MjModel) -> dict[str, int]:
    """The hinges and slides, named as a recording names them."""
    ids = np.flatnonzero(np.isin(model.jnt_type, _SCALAR)).tolist()
    return {model.joint(joint).name or f"joint_{joint}": joint for joint in ids}


def trees_of(model: mujoco.MjModel, bodies: list[int]) -> list[Tree]:
    """The trees that these bodies make up."""
    depths = np.zeros(model.nbody, int)
    for body in range(1, model.nbody):
        depths[body] = depths[model.body_parentid[body]] + 1
    joints = sorted(scalar_joints(model).items(), key=lambda item: depths[model.jnt_bodyid[item[1]]])
    trees = []
    for root in sorted(set(model.body_rootid[bodies].tolist())):
        own = sorted(body for body in bodies if model.body_rootid[body] == root)
        named = {name: joint for name, joint in joints if model.jnt_bodyid[joint] in own}
        trees.append(Tree(model, model.body(root).name or f"body_{root}", own, named))
    return trees


def body_poses(model: mujoco.MjModel, qposes: np.ndarray, bodies: list[int]) -> poses.Poses:
    """World positions (T, B, 3) and orientations (T, B, 4) for T rows of `qpos`."""
    data, ids = mujoco.MjData(model), np.array(bodies, int)
    positions, wxyzs = np.empty((len(qposes), len(ids), 3)), np.empty((len(qposes), len(ids), 4))
    for row, qpos in enumerate(qposes):
        data.qpos[:] = qpos
        mujoco.mj_kinematics(model, data)
        positions[row], wxyzs[row] = data.xpos[ids], data.xquat[ids]
    return positions, wxyzs
