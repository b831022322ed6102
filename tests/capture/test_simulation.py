"""Recording MuJoCo, held to MuJoCo's own state and OpenUSD's own evaluation."""

import shutil

import mujoco
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from pxr import Usd

import simtake
from simtake import SimtakeError
from simtake.physics.state import initial_data

from support import assert_poses, complaints, usd_poses

INTEGRATION = mujoco.mjtState.mjSTATE_INTEGRATION
BALL = """<mujoco><option timestep="0.002" gravity="0 0 0"/><worldbody>
    <body name="ball"><freejoint/><geom size="0.1"/></body></worldbody></mujoco>"""
PILE = """<mujoco><option timestep="0.002">{flags}</option><worldbody><geom type="plane" size="2 2 1"/>
    <body name="low" pos="0 0 0.15"><freejoint/><geom type="box" size="0.1 0.1 0.1"/></body>
    <body name="high" pos="0.05 0 0.5" euler="20 30 0"><freejoint/><geom type="box" size="0.1 0.1 0.1"/></body>
    <body name="arm" pos="1 0 0.5"><joint name="swing" axis="0 1 0"/><geom size="0.05" pos="0.2 0 0"/></body>
    <body name="target" mocap="true" pos="0 1 1"><geom size="0.02" contype="0" conaffinity="0"/></body>
    </worldbody><actuator><motor joint="swing"/></actuator></mujoco>"""


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def simulation(xml):
    model = mujoco.MjModel.from_xml_string(xml.format(flags=""))
    return model, mujoco.MjData(model)


def moving_ball():
    model, data = simulation(BALL)
    data.qvel[0] = 1
    return model, data


def run(model, data, recorder, steps):
    for _ in range(steps):
        mujoco.mj_step(model, data)
        recorder.capture()


def state_of(model, data):
    state = np.empty(mujoco.mj_stateSize(model, INTEGRATION))
    mujoco.mj_getState(model, data, state, INTEGRATION)
    return state


def true_poses(model, data):
    fresh = mujoco.MjData(model)
    fresh.qpos, fresh.mocap_pos = data.qpos, data.mocap_pos
    mujoco.mj_kinematics(model, fresh)
    return fresh.xpos[1:].copy(), fresh.xquat[1:].copy()


@pytest.mark.slow
@pytest.mark.parametrize("robot", ["panda", "xarm"])
def test_a_real_robots_usd_matches_mujoco_at_every_frame_after_a_move(request, tmp_path, out, robot):
    original = request.getfixturevalue(robot)
    package = original.parent if robot == "panda" else original.parents[1]
    source = shutil.copytree(package, tmp_path / "source" / package.name, copy_function=shutil.copyfile)
    model = simtake.load_model(source / original.relative_to(package))
    data = initial_data(model)
    home, truth = data.ctrl.copy(), {0.0: (*true_poses(model, data), data.qpos.copy())}
    with simtake.record(model, data, out) as recorder:
        while data.time < 1:
            data.ctrl[:7] = home[:7] + 0.5 * np.sin(3 * data.time + np.arange(7)) * min(1, 4 * data.time)
            run(model, data, recorder, 1)
            truth[data.time] = (*true_poses(model, data), data.qpos.copy())
    source.rename(tmp_path / "source" / "gone")
    moved = out.rename(tmp_path / "elsewhere")

    stage = Usd.Stage.Open(str(moved / "Animation_tk001.usd"))
    with simtake.open(moved) as recording:
        (take,) = recording
        positions, wxyzs, qpos = map(np.array, zip(*(truth[time] for time in take.times), strict=True))
        assert (len(take.times), recording.warnings) == (61, [])
        assert np.ptp(positions, axis=0).max() > 0.15
        assert take.paths == tuple(f"/World/{model.body(body).name}" for body in range(1, model.nbody))
        assert_poses(usd_poses(stage, take.paths, take.times), (positions, wxyzs), 1e-5)
        assert_array_equal(take.joints["joint4"], qpos[:, 3])
        angle = stage.GetAttributeAtPath(take.joint_prims["joint4"].path + ".state:angular:physics:position")
        assert_allclose([angle.Get(60 * time) for time in take.times], np.degrees(qpos[:, 3]), atol=1e-4)
    assert complaints(stage) == []
    assert mujoco.MjModel.from_binary_path(str(moved / "assets/model.mjb")).nq == model.nq
    assert simtake.load_model(next((moved / "assets/source").rglob(original.name))).nmesh == model.nmesh


def test_a_pose_belongs_to_its_time(out):
    model, data = moving_ball()
    with simtake.record(model, data, out) as recorder:
        run(model, data, recorder, 1)
    with simtake.open(out) as (take,):
        assert take.times.tolist() == [0, 0.002]
        assert_allclose(take.positions[:, 0, 0], [0, 0.002], rtol=1e-6)
        assert take.simulation["state"].values[1][:2].tolist() == [0.002, 0.002]


def test_the_first_step_at_or_after_each_frame_is_kept(out):
    model, data = moving_ball()
    with simtake.record(model, data, out, fps=60) as recorder:
        run(model, data, recorder, 1000)
    with simtake.open(out) as (take,):
        assert np.round(take.times / 0.002).tolist() == [-(-frame * 500 // 60) for frame in range(121)]
    stage = Usd.Stage.Open(str(out / "Animation_tk001.usd"))
    assert (stage.GetTimeCodesPerSecond(), stage.GetFramesPerSecond(), stage.GetEndTimeCode()) == (60, 60, 120)


@pytest.mark.slow
@pytest.mark.parametrize("flags", ["", '<flag sleep="enable"/>'][: 1 + hasattr(mujoco.mjtEnableBit, "mjENBL_SLEEP")])
def test_recording_does_not_change_the_run(out, flags):
    model, data = simulation(PILE.replace("{flags}", flags))
    twin, controls = mujoco.MjData(model), np.random.default_rng(0).normal(size=800)
    with simtake.record(model, data, out) as recorder:
        for control in controls:
            data.ctrl = twin.ctrl = control
            mujoco.mj_step(model, twin)
            run(model, data, recorder, 1)
            assert_array_equal(state_of(model, data), state_of(model, twin))
            assert_array_equal(data.xpos, twin.xpos)
    with simtake.open(out) as (take,):
        assert_poses((take.positions[-1], take.wxyzs[-1]), true_poses(model, twin))


def test_the_journalled_inputs_and_edits_reproduce_the_run_bit_for_bit(out):
    model, data = simulation(PILE)
    rng = np.random.default_rng(0)
    with simtake.record(model, data, out) as recorder:
        for step in range(100):
            data.ctrl = rng.normal()
            data.xfrc_applied[1, 0], data.mocap_pos[0, 0] = step // 30, step // 45
            if step == 50:
                data.qvel[2], model.geom_friction[0, 0] = 1, 2
                recorder.checkpoint()
            mujoco.mj_step(model, data, 1 + step % 3)
            recorder.capture()

    with simtake.open(out) as (take,):
        log = {name: dict(zip(series.times, series.values, strict=True)) for name, series in take.simulation.items()}
    again = mujoco.MjModel.from_binary_path(str(out / "assets/model.mjb"))
    replay, applied = mujoco.MjData(again), int(mujoco.mjtState.mjSTATE_USER) & ~int(mujoco.mjtState.mjSTATE_CTRL)
    for time, steps in log["steps"].items():
        for name, values in log["edits"].get(time, {}).get("geom_friction", {}).items():
            assert name == "unnamed on world"
            again.geom_friction[0] = values
        if time in log["checkpoint"]:
            mujoco.mj_setState(again, replay, log["checkpoint"][time], INTEGRATION)
        if time in log["applied"]:
            mujoco.mj_setState(again, replay, log["applied"][time], applied)
        replay.ctrl = log["ctrl"][time]
        mujoco.mj_step(again, replay, int(steps))
    assert_array_equal(state_of(again, replay), state_of(model, data))
    assert len(log["applied"]) == 4


@pytest.mark.parametrize("explicit", [False, True])
def test_a_reset_keeps_the_terminal_state_and_starts_an_episode(out, explicit):
    model, data = moving_ball()
    with simtake.record(model, data, out) as recorder:
        run(model, data, recorder, 13)
        mujoco.mj_resetData(model, data)
        data.qpos[0], data.qvel[0] = -1, 1
        if explicit:
            recorder.end_episode(success=True)
        recorder.capture()
        run(model, data, recorder, 5)
    with simtake.open(out) as (first, second):
        assert first.success is (True if explicit else None)
        assert_allclose(first.positions[:, 0, 0], [0, 0.018, 0.026], atol=1e-7)
        assert_allclose(second.positions[:, 0, 0], [-1, -0.99], atol=1e-7)
    assert_allclose(usd_poses(out / "Animation_tk002.usd", ["/World/ball"], [0])[0], [[[-1, 0, 0]]])


def test_a_body_that_is_put_elsewhere_jumps_there(out):
    model, data = moving_ball()
    with simtake.record(model, data, out) as recorder:
        recorder.capture()
        run(model, data, recorder, 5)
        data.qpos[0] = 3
        recorder.checkpoint()
        run(model, data, recorder, 1)
    positions, _ = usd_poses(out / "Animation_tk001.usd", ["/World/ball"], [0.009, 0.01, 0.012])
    assert_allclose(positions[:, 0, 0], [0.009, 3, 3.002], atol=1e-5)


def test_a_pause_keeps_both_of_its_ends_and_actions_start_their_steps(out):
    model, data = moving_ball()
    with simtake.record(model, data, out) as recorder:
        for step in range(8):
            {2: recorder.pause, 5: recorder.resume}.get(step, list)()
            mujoco.mj_step(model, data)
            recorder.capture(channels={"action": step, "reward": step})
    with simtake.open(out) as (take,):
        assert_allclose(take.times / 0.002, [0, 2, 6, 8])
        assert_allclose(take.channels["action"].times / 0.002, [0, 1, 5, 6, 7])
        assert_allclose(take.channels["reward"].times / 0.002, [1, 2, 6, 7, 8])
        assert_allclose(take.simulation["checkpoint"].times / 0.002, [0, 6])


def test_a_camera_that_follows_a_body_moves_without_being_one(out):
    model, data = simulation(
        BALL.replace("<freejoint/>", '<freejoint/><camera name="chase" mode="track" pos="0 -2 1"/>')
    )
    data.qvel[[0, 5]] = 1, 3
    with simtake.record(model, data, out) as recorder:
        run(model, data, recorder, 50)
    with simtake.open(out) as (take,):
        assert take.paths == ("/World/ball",)
    assert_poses(usd_poses(out / "Animation_tk001.usd", ["/World/chase"], [0.1]), ([[[0.1, -2, 1]]], [1, 0, 0, 0]))


def test_a_cloths_points_are_animated_beside_a_box(out):
    model, data = simulation(
        """<mujoco><worldbody><body name="box" pos="1 0 1"><freejoint/><geom type="box" size=".1 .1 .1"/></body>
        <flexcomp name="cloth" type="grid" count="3 3 1" spacing=".1 .1 .1" pos="0 0 1" dim="2" radius=".005">
        <edge equality="true"/><pin id="0"/></flexcomp></worldbody></mujoco>"""
    )
    with simtake.record(model, data, out) as recorder:
        run(model, data, recorder, 100)
    mujoco.mj_forward(model, data)
    stage = Usd.Stage.Open(str(out / "Animation_tk001.usd"))
    points = stage.GetAttributeAtPath("/World/cloth.points")
    assert points.GetNumTimeSamples() == 13
    assert_allclose(points.Get(12), data.flexvert_xpos, atol=1e-6)
    assert complaints(stage) == []


def test_a_mesh_and_a_texture_survive_a_move_and_their_loss_is_named(tmp_path, out):
    source = tmp_path / "source"
    source.mkdir()
    Image.new("RGB", (4, 4), "red").save(source / "paint.png")
    (source / "wedge.obj").write_text("v 0 0 0\nv 1 0 0\nv 0 1 0\nv 0 0 1\nf 1 3 2\nf 1 2 4\nf 1 4 3\nf 2 3 4\n")
    (source / "model.xml").write_text(
        """<mujoco><asset><mesh file="wedge.obj"/><texture name="t" type="2d" file="paint.png"/>
        <material name="m" texture="t"/></asset><worldbody><geom type="plane" size="1 1 1" pos="0 0 -9" material="m"/>
        <body><freejoint/><geom type="mesh" mesh="wedge"/></body></worldbody></mujoco>"""
    )
    model = mujoco.MjModel.from_xml_path(str(source / "model.xml"))
    data = mujoco.MjData(model)
    with simtake.record(model, data, out, source=source / "model.xml") as recorder:
        run(model, data, recorder, 20)
    shutil.rmtree(source)
    moved = out.rename(tmp_path / "moved")
    assert complaints(moved / "Animation_tk001.usd") == []
    with simtake.open(moved) as recording:
        assert simtake.export(recording, tmp_path / "clip.usdz") == []
    assert complaints(tmp_path / "clip.usdz") == []
    (texture,) = (moved / "assets/textures").iterdir()
    texture.unlink()
    (moved / "assets/source/wedge.obj").write_text("")
    with simtake.open(moved) as recording:
        missing, changed = recording.warnings
    assert ("missing" in missing and texture.name in missing) and ("changed" in changed and "wedge.obj" in changed)


def test_nan_is_refused_and_the_frames_before_it_survive(out):
    model, data = moving_ball()
    with (
        pytest.raises(SimtakeError, match=r"qpos\[1\], which moves the body 'ball'"),
        simtake.record(model, data, out) as rec,
    ):
        run(model, data, rec, 3)
        data.qpos[1] = np.nan
        rec.capture()
    with simtake.open(out) as (take,):
        assert (take.times.tolist(), take.complete) == ([0, 0.006], False)


def test_what_is_not_a_simulation_is_refused_before_anything_is_made(out):
    model, data = moving_ball()
    empty = simulation("<mujoco/>")
    for arguments, message in [
        (("env", data), "record_arrays"),
        ((model, empty[1]), "another model"),
        (empty, "no body"),
    ]:
        with pytest.raises(SimtakeError, match=message):
            simtake.record(*arguments, out)
    assert not out.exists()
