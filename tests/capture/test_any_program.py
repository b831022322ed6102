"""Programs of random steps, edits, resets and pauses, held to the states and sensors that MuJoCo gave them."""

import mujoco
import numpy as np
import pytest

import simtake
from simtake.physics.state import Snapshot

SCENE = """<mujoco><option timestep="0.004"/><worldbody><geom type="plane" size="2 2 1"/>
    <body name="puck" pos="0 0 0.1"><freejoint/><geom type="box" size="0.1 0.1 0.1"/><site name="middle"/></body>
    <body name="arm" pos="1 0 0.5"><joint name="swing" axis="0 1 0"/><geom size="0.05" pos="0.2 0 0"/></body>
    <body name="hand" mocap="true" pos="0 1 1"/></worldbody><actuator><motor joint="swing"/></actuator>
    <sensor><accelerometer site="middle"/></sensor></mujoco>"""


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.filterwarnings("ignore::simtake.SimtakeWarning")
def test_it_verifies_and_each_frame_is_a_state_that_was_captured(tmp_path, seed):
    model, rng = mujoco.MjModel.from_xml_string(SCENE), np.random.default_rng(seed)
    data, scratch, state = mujoco.MjData(model), mujoco.MjData(model), Snapshot(model)
    poses, sensors, is_calm = {}, {}, seed % 3 == 0

    def note():
        state.read(data)
        state.write(scratch)
        mujoco.mj_kinematics(model, scratch)
        poses.setdefault(bytes(state.raw), []).append(scratch.xpos[1:].copy())

    def step(function=None):
        note()
        (function or mujoco.mj_step)(model, data)
        sensors[data.qpos.tobytes(), data.qvel.tobytes(), data.sensordata.tobytes()] = True
        note()

    with simtake.record(model, data, tmp_path / "out", usd=False) as recorder:
        note()
        for _ in range(200):
            data.ctrl = rng.normal() if rng.random() < 0.7 else data.ctrl
            match rng.integers(80 if is_calm else 20):
                case 0:
                    edited = [data.qpos[:1], data.qvel[6:], data.mocap_pos[0], data.xfrc_applied[1, :1]]
                    edited[rng.integers(4)][:] = rng.uniform(0.2, 0.5)
                case 1:
                    [model.body_pos[2, :1], model.geom_friction[:, 0]][rng.integers(2)][:] = rng.uniform(0.5, 1)
                case 2:
                    note()
                    recorder.checkpoint()
                case 3:
                    mujoco.mj_resetData(model, data)
                    data.qvel[0] = rng.normal()
                case 4 if rng.random() < 0.3:
                    recorder.end_episode()
                case 5:
                    recorder.pause()
                    step()
                    recorder.capture()
                    recorder.resume()
                case 6:
                    mujoco.mj_step1(model, data)
                    data.qvel[0] += 0.1 * rng.integers(2)
                    step(mujoco.mj_step2)
                case 7:
                    mujoco.mj_forward(model, data)
                case 8:
                    step()
                case _:
                    step()
                    recorder.capture(channels={"actions": data.ctrl} if seed % 2 else None)
    result = simtake.verify(tmp_path / "out")
    assert result.bit_identical, str(result)
    with simtake.open(tmp_path / "out") as takes:
        for take in takes:
            for recorded, positions in zip(take.simulation["state"].values, take.positions, strict=True):
                assert any(np.allclose(positions, each, atol=1e-6) for each in poses[recorded.tobytes()])
            for _, again in simtake.resimulate(take, take.duration / 3):
                assert (again.qpos.tobytes(), again.qvel.tobytes(), again.sensordata.tobytes()) in sensors
