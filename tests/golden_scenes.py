"""A scene and a program for golden tests. Each argument of `program` changes one thing."""

import mujoco
import numpy as np

SCENE = """<mujoco><option timestep="0.002"/><worldbody><geom name="floor" type="plane" size="2 2 1"/>
  <body name="cube" pos="0 0 0.2"><freejoint/><geom name="cube" type="box" size=".05 .05 .05" mass="1"/></body>
  <body name="arm" pos="1 0 0.5"><joint name="swing" axis="0 1 0" damping="0.1"/>
    <geom name="arm" size="0.05" pos="0.2 0 0" mass="0.5"/></body>
  <body name="target" mocap="true" pos="0 1 1"/></worldbody>
  <actuator><motor name="lift" joint="swing"/></actuator></mujoco>"""


def compiled(old="", new=""):
    assert old in SCENE
    model = mujoco.MjModel.from_xml_string(SCENE.replace(old, new))
    data = mujoco.MjData(model)
    data.joint(model.body("cube").jntadr[0]).qvel[0] = 1
    return model, data


def program(model, data, steps=200, *, at=None, do=None, gain=0, reset=None):
    """The cube slides once it lands, at step 87. `do(model, data)` is called just before the step `at`."""
    for step in range(steps):
        if step == reset:
            mujoco.mj_resetData(model, data)
        data.ctrl = np.round(np.sin(step / 20), 6) - gain * data.joint("swing").qpos
        if step == at:
            do(model, data)
        mujoco.mj_step(model, data)


def push(model, data):
    data.ctrl += 0.5


def drag(model, data):
    """As a passive-force callback, this is a change of the engine."""
    data.qfrc_passive -= 0.01 * data.qvel * (data.time > 0.061)
