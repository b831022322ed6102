"""What the reference pose cannot hold of the starting state: velocities, drive targets and the time."""

import mujoco
import numpy as np

from simtake.physics.from_usd.source import Source
from simtake.physics.from_usd.tree import Tree
from simtake.usd.stages import rate_of


def add_start(source: Source, spec: mujoco.MjSpec, tree: Tree, model: mujoco.MjModel, ctrl: list[float]) -> None:
    """Add the keyframe `start`. `model` is `spec` with all its bodies and joints."""
    data = mujoco.MjData(model)
    mujoco.mj_kinematics(model, data)
    mujoco.mj_comPos(model, data)
    key = spec.add_key(name="start", time=source.code / rate_of(source.stage))
    key.qpos, key.qvel, key.ctrl = model.qpos0.tolist(), _velocities(source, tree, model, data).tolist(), ctrl


def _velocities(source: Source, tree: Tree, model: mujoco.MjModel, data: mujoco.MjData) -> np.ndarray:
    """A joint's own velocity counts first. Else it comes as near as it can to that of its body, if that states one."""
    qvel = np.zeros(model.nv)
    for axis in tree.axes:
        qvel[model.joint(axis.name).dofadr[0]] = axis.state(source, "velocity") or 0.0

    def jacobian(name: str) -> np.ndarray:
        rows = np.zeros((6, model.nv))
        mujoco.mj_jacBodyCom(model, data, rows[:3], rows[3:], model.body(name).id)
        return rows

    def match(name: str, twist: np.ndarray) -> None:
        body = model.body(name)
        own = body.dofadr[0] + np.arange(body.dofnum[0])
        if len(own) and not qvel[own].any():
            rows = jacobian(name)
            qvel[own] = np.linalg.lstsq(rows[:, own], twist - rows @ qvel, rcond=None)[0]

    for prim in filter(None, tree.bodies):
        linear = source.vector(prim, "physics:velocity") * source.metres
        angular = np.radians(source.vector(prim, "physics:angularVelocity"))
        if linear.any() or angular.any():
            if source.is_kinematic(prim):
                source.lose("the velocities of these kinematic bodies are not used, so they are no conveyors", prim)
            match(tree.names[prim], (np.array([linear, angular]) @ tree.frames[prim][:3, :3]).ravel())
    for double, prim in tree.doubles.items():
        match(double, jacobian(tree.names[prim]) @ qvel)
    return qvel
