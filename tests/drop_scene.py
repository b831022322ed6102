"""The built-in arm drops a cube, while MuJoCo's own values are kept to compare the studio's with."""

from pathlib import Path
from typing import NamedTuple

import mujoco
import numpy as np

import simtake
from simtake.demo.lifting import DEFAULT_ARM

PLAN = np.array(
    [
        [0.0, 0.0, 0.81, 0, 1.7, 0, 0.63, 0, 0.03],
        [0.3, 0.0, 0.81, 0, 1.7, 0, 0.63, 0, 0.00],
        [1.0, 0.0, 0.60, 0, 1.7, 0, 0.84, 0, 0.00],
        [2.0, 0.3, 0.60, 0, 1.7, 0, 0.84, 0, 0.04],
    ]
)
"""Seconds, and the controls then. The gripper opens little by little during the last second."""


class Step(NamedTuple):
    """`points` has the other body, the place and the force on the cube of each of the cube's contacts."""

    time: float
    points: list[tuple[str, np.ndarray, np.ndarray]]
    actuator_force: np.ndarray
    sensordata: np.ndarray

    def force_from(self, *others):
        return sum((force for other, _, force in self.points if other in others or not others), np.zeros(3))

    @property
    def others(self):
        return {other for other, _, _ in self.points}


class Drop(NamedTuple):
    folder: Path
    steps: list[Step]

    def at(self, time):
        return self.steps[int(time / 0.002 + 1e-6)]

    @property
    def letting_go(self):
        """The first step after the lift at which a finger has left the cube."""
        return next(step for step in self.steps if step.time > 1 and len(step.others) < 2)


def record_drop(folder):
    """Only the arm's collision shapes are kept, since software WebGL is slow at its meshes."""
    scene = mujoco.MjSpec.from_file(str(DEFAULT_ARM))
    for each in [*(geom for geom in scene.geoms if geom.group == 2), *scene.meshes]:
        scene.delete(each)
    for geom in scene.geoms:
        geom.group = 0
    scene.worldbody.add_geom(name="floor", type=mujoco.mjtGeom.mjGEOM_PLANE, size=[0.7, 0.3, 1])
    cube = scene.worldbody.add_body(name="cube", pos=[0.5, 0, 0.025])
    cube.add_freejoint()
    cube.add_geom(type=mujoco.mjtGeom.mjGEOM_BOX, size=[0.025] * 3, mass=0.1)
    cube.add_site(name="skin", size=[0.05] * 3)
    for name, kind in (("touch", "mjSENS_TOUCH"), ("jolt", "mjSENS_ACCELEROMETER")):
        scene.add_sensor(
            name=name, type=getattr(mujoco.mjtSensor, kind), objtype=mujoco.mjtObj.mjOBJ_SITE, objname="skin"
        )
    model, steps = scene.compile(), []
    data = mujoco.MjData(model)
    data.qpos[:9] = *PLAN[0, 1:], PLAN[0, -1]
    with simtake.record(model, data, folder, fps=50, usd=False) as recorder:
        for _ in range(1000):
            time = data.time
            data.ctrl = [np.interp(time, PLAN[:, 0], column) for column in PLAN[:, 1:].T]
            mujoco.mj_step(model, data)
            recorder.capture()
            steps.append(Step(time, list(_points(model, data)), data.actuator_force.copy(), data.sensordata.copy()))
    return Drop(folder, steps)


def _points(model, data):
    for number, contact in enumerate(data.contact):
        names = [model.body(model.geom_bodyid[geom]).name for geom in contact.geom]
        if "cube" in names and contact.efc_address >= 0:
            mujoco.mj_contactForce(model, data, number, local := np.zeros(6))
            force = local[:3] @ contact.frame.reshape(3, 3)
            yield (
                (names[0], contact.pos.copy(), force) if names[1] == "cube" else (names[1], contact.pos.copy(), -force)
            )
