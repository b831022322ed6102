"""A MuJoCo recording of a small arm, and a log of the same run as a real robot would give it."""

import mujoco
import numpy as np

import simtake

NAMES = ("waist", "elbow", "wrist")
MJCF = """<mujoco><option integrator="implicitfast"/>
<default><geom type="capsule" size=".03" contype="0"/><joint armature=".05"/><position kp="200" kv="8"/></default>
<worldbody><body name="turret" pos="0 0 .1"><joint name="waist"/><geom fromto="0 0 0 0 0 .3"/>
  <body name="arm" pos="0 0 .3"><joint name="elbow" axis="0 1 0"/><geom fromto="0 0 0 .3 0 0"/>
    <body name="hand" pos=".3 0 0"><joint name="wrist" type="slide" axis="1 0 0"/><geom size=".05" type="sphere"/>
</body></body></body></worldbody>
<actuator><position joint="waist"/><position joint="elbow"/><position joint="wrist"/></actuator></mujoco>"""
_LINK = '<link name="/{}"><visual><geometry><mesh filename="absent.stl"/></geometry></visual></link>'
_JOINT = """<joint name="{}" type="{}"><parent link="/{}"/><child link="/{}"/><origin xyz="{}"/><axis xyz="{}"/>
<limit lower="-3" upper="3" effort="1" velocity="1"/></joint>"""
URDF = f"""<robot name="arm">{"".join(map(_LINK.format, ["base", "turret", "arm", "hand"]))}
{_JOINT.format("waist", "revolute", "base", "turret", "0 0 .1", "0 0 1")}
{_JOINT.format("elbow", "revolute", "turret", "arm", "0 0 .3", "0 1 0")}
{_JOINT.format("wrist", "prismatic", "arm", "hand", ".3 0 0", "1 0 0")}</robot>"""
"""The same arm, with meshes that are missing."""


def wander(times, seed=0):
    """(T, 3) smooth angles that do not repeat."""
    speeds, phases = np.random.default_rng(seed).uniform((0.5, 0), (6, 7), (3, 6, 2)).T
    return 0.2 * np.sin(times[:, None, None] * speeds + phases).sum(axis=1)


def record_arm(folder):
    """Records 4 s at 50 fps. Returns MuJoCo's own (2001, 3) `qpos`, every 2 ms."""
    model = mujoco.MjModel.from_xml_string(MJCF)
    data = mujoco.MjData(model)
    qposes = [data.qpos.copy()]
    with simtake.record(model, data, folder, fps=50, usd=False) as recorder:
        for target in wander(np.arange(2000) * 0.002) * (1, 1, 0.2):
            data.ctrl = target
            mujoco.mj_step(model, data)
            recorder.capture()
            qposes.append(data.qpos.copy())
    return np.array(qposes)


def write_log(file, qposes, names=NAMES, late=0.04, offsets=(0, 0.05, 0), scale=1):
    """A CSV at 100 Hz, in which everything happens `late` seconds later."""
    rows = np.arange(0, len(qposes), 5)
    values = (qposes[(rows - round(late / 0.002)).clip(min=0)] + offsets) * scale
    header = ",".join(["time", *names])
    np.savetxt(file, np.column_stack([rows * 0.002, values]), delimiter=",", header=header, comments="")
    return file
