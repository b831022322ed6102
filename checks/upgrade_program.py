"""Episodes of a scene whose model is edited at first, for each, and midway. It runs on an old MuJoCo and on a new one.

`python upgrade_program.py FOLDER HOW` saves each step's motion as `FOLDER/HOW.npz`. HOW is `recorded`, `killed`
(recorded, but never closed), or a run that uses MuJoCo alone: `edited` or `unedited`.
"""

import os
import signal
import sys
from pathlib import Path

import mujoco
import numpy as np

EPISODES, STEPS = 3, 300
SCENE = """<mujoco><worldbody>
  <geom name="floor" type="plane" size="2 2 .1"/>
  <site name="goal" pos="0 0 1" size=".02"/>
  <body name="shelf" pos="0 0 .1"><geom name="shelf" type="box" size=".3 .3 .02"/></body>
  <body name="can" pos="0 0 .5" euler="20 30 0"><freejoint/><geom name="can" type="cylinder" size=".04 .06"/></body>
  <body name="arm" pos=".6 0 .6"><joint name="arm" axis="0 1 0"/><geom size=".02" fromto="0 0 0 .2 0 0" type="capsule"/>
  </body>
  <body name="lamp" pos="-.8 0 .8"><freejoint/><geom size=".03"/></body>
</worldbody><equality><weld body1="lamp"/></equality><actuator><position joint="arm" kp="3"/></actuator></mujoco>"""


def randomise(model, episode):
    model.body("shelf").pos[2] = 0.3 + 0.03 * episode
    model.body("arm").pos[1] = 0.3 * (episode + 1)
    model.body("can").mass *= 1.5
    model.geom("can").friction[0] = 0.2 + 0.3 * episode
    model.site("goal").pos = goal(episode)
    model.opt.gravity[0] = 0.5 * episode


def goal(episode):
    return 0.4, -0.2 * episode, 0.7


def episodes(model, data, *, edited, capture=lambda: None):
    positions, scratch = np.empty((EPISODES, STEPS + 1, model.nbody - 1, 3)), mujoco.MjData(model)
    velocities = np.empty((EPISODES, STEPS + 1, 2, 6))
    for episode in range(EPISODES):
        mujoco.mj_resetData(model, data)
        if edited and episode:
            randomise(model, episode)
        for step in range(STEPS + 1):
            if step:
                data.ctrl[:] = np.float32(np.sin(step / 20))
                if edited and step == STEPS // 2:
                    model.opt.gravity[1] += 1
                mujoco.mj_step(model, data)
            capture()
            scratch.qpos = data.qpos
            mujoco.mj_kinematics(model, scratch)
            positions[episode, step], velocities[episode, step] = scratch.xpos[1:], [data.qvel[:6], data.qvel[-6:]]
    return {"position": positions, "velocity": velocities[..., :3], "angular velocity": velocities[..., 3:]}


def main(folder, how):
    (source := folder / "scene.xml").write_text(SCENE)
    model = mujoco.MjModel.from_xml_path(str(source))
    data = mujoco.MjData(model)
    if how != "unedited":  # Before recording begins, so the compiled model that is stored has these edits already.
        model.geom("shelf").friction[0] = 0.1
        model.body("arm").pos[2] = 0.7
        model.eq_data[0, 3] += 0.2  # As Fetch and Meta-World do. Its rows are longer in the new version.
        randomise(model, 0)
    if how in ("edited", "unedited"):
        np.savez(folder / how, **episodes(model, data, edited=how == "edited"))
        return
    import simtake

    with simtake.record(model, data, folder / how, source=source, fps=50) as recorder:
        np.savez(folder / how, **episodes(model, data, edited=True, capture=recorder.capture))
        if how == "killed":
            os.kill(os.getpid(), signal.SIGKILL)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
