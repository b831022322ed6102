"""`from_qpos` and `record_qpos`, against MuJoCo's own kinematics."""

import pickle
import subprocess
import sys

import mujoco
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import simtake
from simtake.core.errors import InputError
from simtake.store.journal.tail import Tail

from support import assert_poses, random_wxyzs, usd_poses, usda

XML = """<mujoco><worldbody><geom type="plane" size="0 0 1"/>
<body name="goal" mocap="true" pos="1 2 3"><geom size=".05"/><site name="a"/></body>
<body name="base" pos="0 0 1"><freejoint/><geom size=".1"/><camera name="chase" mode="trackcom" pos="0 -2 0"/>
<body pos=".3 0 0"><joint axis="0 1 0"/><geom size=".1"/>
<body name="hand" pos=".3 0 0"><joint type="ball"/><geom size=".1"/><site name="b"/>
<body pos=".1 0 0"><joint name="finger" type="slide"/><geom size=".02"/></body></body></body></body></worldbody>
<tendon><spatial name="rope"><site site="a"/><site site="b"/></spatial></tendon></mujoco>"""
MODEL = mujoco.MjModel.from_xml_string(XML)
RNG = np.random.default_rng(0)
QPOS, GOALS, TURNS = RNG.normal(size=(6, 5, MODEL.nq)), RNG.normal(size=(6, 5, 1, 3)), random_wxyzs(RNG, 6, 5, 1)


def mujocos(qposes, goals=None, turns=None, model=MODEL):
    """Positions and orientations of the bodies, and the cameras' positions."""
    data, rows = mujoco.MjData(model), []
    for row, qpos in enumerate(qposes):
        data.qpos = qpos
        if goals is not None:
            data.mocap_pos, data.mocap_quat = goals[row], turns[row]
        mujoco.mj_forward(model, data)
        rows.append((data.xpos[1:].copy(), data.xquat[1:].copy(), data.cam_xpos.copy()))
    return [np.array(each) for each in zip(*rows, strict=True)]


def check(take, qposes, goals=None, turns=None):
    positions, wxyzs, cameras = mujocos(qposes, goals, turns)
    assert_poses((take.positions, take.wxyzs), (positions, wxyzs), 2e-6)
    assert_array_equal(np.column_stack(list(take.joints.values())), qposes[:, [7, 12]])
    assert_array_equal(take.simulation["qpos"].values, qposes)
    (chase,) = (each for path, each in take.properties.items() if path.endswith("chase.xformOp:translate"))
    assert_allclose(chase.values, cameras[:, 0], atol=1e-6)
    assert any("rope" in path for path in take.properties)


def test_a_take_has_mujocos_poses_and_outlasts_an_edit_of_the_model(tmp_path):
    model, given = mujoco.MjModel.from_xml_string(XML), (QPOS[:, 0], GOALS[:, 0], TURNS[:, 0])
    take = simtake.from_qpos(
        model, 2 + np.arange(6) / 50, given[0], mocap_positions=given[1], mocap_wxyzs=given[2], success=True
    )
    model.body_pos[:] = 7
    check(take, *given)
    check(pickle.loads(pickle.dumps(take)), *given)
    assert (take.start_time, take.fps, take.success, list(take.joints)) == (2, 50, True, ["joint_1", "finger"])
    simtake.export(take, tmp_path / "take.usdc")
    assert_poses(usd_poses(tmp_path / "take.usdc", take.paths, take.times), mujocos(*given)[:2], 1e-5)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_environments_reset_on_their_own(tmp_path, dtype):
    qpos = QPOS.astype(dtype)
    with simtake.record_qpos(MODEL, tmp_path, num_envs=5, envs=[1, 4], fps=10) as recorder:
        recorder.event("start")
        for frame in range(6):
            mocap = {"mocap_positions": GOALS[frame], "mocap_wxyzs": TURNS[frame]}
            recorder.capture(frame / 10, qpos[frame], **mocap, channels={"reward": np.arange(5.0) + frame})
            if frame == 2:
                recorder.end_episode(envs=np.arange(5) >= 3, success=True)
    with simtake.open(tmp_path) as recording:
        assert [(take.env, take.success) for take in recording] == [(1, None), (4, True), (4, None)]
        for take, frames in zip(recording, [slice(0, 6), slice(0, 3), slice(3, 6)], strict=True):
            check(take, *(each[frames, take.env] for each in (qpos, GOALS, TURNS)))
            assert take.simulation["qpos"].values.dtype == dtype
            assert_array_equal(take.channels["reward"].values, np.arange(6)[frames] + take.env)
        assert [len(take.events) for take in recording] == [1, 1, 0]
        take = recording[0]
        assert np.linalg.norm(take.origin - recording[1].origin) >= 1
        paths = [path.replace("/World", "/World/envs/env_1") for path in take.paths]
        baked = usd_poses(tmp_path / "Animation_tk001.usd", paths, take.times)
        assert_poses(baked, (take.positions + take.origin, take.wxyzs), 1e-5)
    with pytest.raises(InputError, match=r"no MuJoCo run.*qpos alone"):
        simtake.verify(tmp_path)


def test_a_kill_loses_nothing(tmp_path):
    np.save(tmp_path / "qpos.npy", qpos := QPOS.astype(np.float32))
    (tmp_path / "model.xml").write_text(XML)
    program = """import os, numpy, simtake
recorder = simtake.record_qpos("model.xml", "out", num_envs=5, usd=False)
for frame, qpos in enumerate(numpy.load("qpos.npy")):
    recorder.capture(frame, qpos)
os._exit(9)"""
    assert subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=False).returncode == 9
    (tail := Tail(tmp_path / "out/episodes.journal")).look()
    latest = tail.latest()[0]
    assert_poses((latest.positions, latest.wxyzs), mujocos(qpos[-1])[:2], 2e-6)
    for _ in range(2):
        with simtake.open(tmp_path / "out") as recording:
            assert [take.complete for take in recording] == [False] * 5
            check(recording[3], qpos[:, 3])
        simtake.recover(tmp_path / "out")


def test_an_appended_recording_is_posed_with_its_own_model(tmp_path):
    longer = mujoco.MjModel.from_xml_string(XML.replace('pos=".3 0 0"', 'pos=".5 0 0"'))
    for model in (MODEL, longer):
        with simtake.record_qpos(model, tmp_path, append=True, usd=False) as recorder:
            for frame in range(6):
                recorder.capture(frame, QPOS[frame, 0])
    with simtake.open(tmp_path) as recording:
        for take, model in zip(recording, (MODEL, longer), strict=True):
            assert_poses((take.positions, take.wxyzs), mujocos(QPOS[:, 0], model=model)[:2], 2e-6)


def test_a_model_from_a_stage_moves_that_stages_prims(tmp_path):
    body = 'def Xform "Set" {def Cube "box" (apiSchemas = ["PhysicsRigidBodyAPI", "PhysicsCollisionAPI"]) {}}'
    stage = usda(tmp_path / "s.usda", body, units="metersPerUnit = 0.01", up="Y")
    model, qpos = simtake.load_model(stage), QPOS[:, 0, :7]
    with simtake.record_qpos(model, tmp_path / "out") as recorder:
        for frame in range(6):
            recorder.capture(frame, qpos[frame])
    with simtake.open(tmp_path / "out") as recording:
        for take in (recording[0], simtake.from_qpos(stage, range(6), qpos)):
            assert take.paths == ("/Set/box",)
            assert_poses((take.positions, take.wxyzs), mujocos(qpos, model=model)[:2], 2e-6)


def test_bad_input_is_refused_and_the_recording_goes_on(tmp_path):
    broken = QPOS[1].copy()
    broken[3, 9] = np.nan
    with simtake.record_qpos(MODEL, tmp_path, num_envs=5, envs=[0, 3], usd=False) as recorder:
        with pytest.raises(InputError, match=r"'hand' in environment 3 at 0.5 s is not finite"):
            recorder.capture(0.5, broken)
        with pytest.raises(InputError, match=r"qpos must have shape \(5, 13\)"):
            recorder.capture(0, QPOS[0, :, 1:])
        recorder.capture(0, QPOS[0].astype(np.float32))
        with pytest.warns(simtake.SimtakeWarning, match="rounded"):
            recorder.capture(1, QPOS[1])
    with simtake.open(tmp_path) as recording:
        check(recording[1], QPOS[:2, 3].astype(np.float32))
    with pytest.raises(InputError, match="'hand' at frame 3"):
        simtake.from_qpos(MODEL, range(5), broken)
    with pytest.raises(InputError, match="choose one environment"):
        simtake.from_qpos(MODEL, range(6), QPOS)
    with pytest.raises(InputError, match=r"needs a mujoco\.MjModel"):
        simtake.record_qpos(mujoco.MjData(MODEL), tmp_path)
    with pytest.raises(InputError, match="needs num_envs"):
        simtake.record_qpos(MODEL, tmp_path, envs=[0])


def test_record_arrays_takes_a_model_as_its_stage(tmp_path):
    positions, wxyzs, _ = mujocos(QPOS[:, 0])
    names = [MODEL.body(body).name or body for body in range(1, MODEL.nbody)]
    with (
        pytest.warns(simtake.SimtakeWarning, match="Tendons"),
        simtake.record_arrays(names, tmp_path, stage=MODEL, fps=1) as recorder,
    ):
        for frame in range(6):
            recorder.capture(frame, positions[frame], wxyzs[frame])
    with simtake.open(tmp_path) as recording:
        assert recording[0].paths == simtake.from_qpos(MODEL, [0], QPOS[:1, 0]).paths
        assert_poses(
            usd_poses(tmp_path / "Animation_tk001.usd", recording[0].paths, range(6)), (positions, wxyzs), 1e-5
        )
