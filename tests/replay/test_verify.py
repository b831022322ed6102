"""Re-simulation, held to runs that the tests make with MuJoCo alone."""

import json
import shutil
import struct
import tracemalloc
from unittest import mock

import h5py
import mujoco
import numpy as np
import pytest
from mujoco import mj_step as unseen_step

import simtake
from simtake import SimtakeError, SimtakeWarning

from support import contents, need

SCENE = """<mujoco><option timestep="0.002">{flags}</option><worldbody><geom name="floor" type="plane" size="2 2 1"
    friction="{friction}"/><body name="puck" pos="0 0 0.15"><freejoint/>
    <geom name="puck" type="box" size="0.1 0.1 0.1" friction="{friction}"/></body>
    <body name="arm" pos="1 0 0.5"><joint name="swing" axis="0 1 0"/><geom size="0.05" pos="0.2 0 0"/></body>
    <body name="target" mocap="true" pos="0 1 1"><geom size="0.02"/></body></worldbody>
    <actuator><motor name="push" joint="swing"/><general joint="swing" dyntype="filter" dynprm="0.1"/>
    </actuator></mujoco>"""
CART = '<body name="cart" pos="0 0 1"><joint name="rail" type="slide" axis="1 0 0"/><geom size="0.1"/></body>'
BALL = '<body name="ball" pos="0 1 1"><freejoint/><geom size="0.1"/></body>'
MARKS = ['<body name="left" mocap="true" pos="0 5 0"/>', '<body name="right" mocap="true" pos="0 -5 0"/>']
MOTORS = ['<motor name="drive" joint="rail"/>', '<general name="lag" joint="rail" gear="3" dyntype="filter"/>']


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def scene(friction=1.0, flags=""):
    return SCENE.format(friction=friction, flags=flags)


def compiled(xml):
    model = mujoco.MjModel.from_xml_string(xml)
    return model, mujoco.MjData(model)


def control(step):
    return np.sin(step / 7), np.cos(step / 5)


def run(model, data, recorder, steps, each=1):
    for step in range(steps):
        data.ctrl = control(step)
        mujoco.mj_step(model, data, each)
        recorder.capture()


def record(out, steps=100, xml=None, **options):
    model, data = compiled(xml or scene())
    data.qvel[0] = 1
    with simtake.record(model, data, out, usd=False, **options) as recorder:
        run(model, data, recorder, steps)
    return out


def simulation_group(out):
    file = h5py.File(out / "episodes.hdf5", "r+")
    return file, file["episodes/episode_00000/simtake/simulation"]


def alter_control(out, step, *, checksums=True):
    file, group = simulation_group(out)
    with file:
        group["ctrl/values"][step, 0] += 0.5
        if not checksums:
            del group["checksums"]


def restate(out, change):
    with h5py.File(out / "episodes.hdf5", "r+") as file:
        facts = json.loads(file["manifest/simtake"][()])
        change(facts)
        del file["manifest/simtake"]
        file["manifest/simtake"] = json.dumps(facts)


def plain_run(xml, steps, altered=None):
    """The state after each step, and the bodies' final positions."""
    model, data = compiled(xml)
    data.qvel[0], states = 1, []
    for step in range(steps):
        data.ctrl = np.add(control(step), [0.5 * (step == altered), 0])
        mujoco.mj_step(model, data)
        states.append(np.concatenate([data.qpos, data.qvel, data.qacc_warmstart]))
    mujoco.mj_kinematics(model, data)
    return np.array(states), data.xpos.copy()


def test_a_moved_recording_is_bit_identical_and_left_alone(out, tmp_path):
    moved = record(out).rename(tmp_path / "moved")
    before = contents(moved)
    result = simtake.verify(moved)
    assert result and result.bit_identical and not result.mismatches
    assert str(result) == "Episode 0: bit-identical (100 steps, 13 frames)."
    assert contents(moved) == before


@pytest.mark.parametrize("step", [0, 40, 41, 99])
def test_one_altered_control_is_pinned_to_its_step(out, step):
    alter_control(record(out), step)
    episode = simtake.verify(out).first
    assert (episode.step, episode.step_range) == (step, (step, step))
    found = {each.quantity: each for each in episode.differences}
    steps = round(episode.difference.time / 0.002)
    truth = np.abs(plain_run(scene(), steps)[0] - plain_run(scene(), steps, step)[0])[-1]
    assert step < steps <= step + 9
    assert (episode.difference.body, found["position of joint"].name) == ("arm", "swing")
    assert (found["position of joint"].size, found["velocity of joint"].size) == pytest.approx(truth[[7, 14]])
    assert f"differs at step {step}." in str(episode) and "file was changed" in str(episode)


def test_without_checksums_the_steps_between_two_frames_are_named(out):
    alter_control(record(out), 40, checksums=False)
    episode = simtake.verify(out).first
    assert episode.step_range == (34, 41)  # Frames are kept after 34 and 42 steps.
    assert "one of the steps 34 to 41" in str(episode)


def test_a_tolerance_lets_small_differences_pass_and_names_the_largest(out):
    alter_control(record(out), 40)
    result = simtake.verify(out, tolerance=1)
    assert result.ok and not result.bit_identical
    assert 0.01 < result.episodes[0].largest.size < 1 and "within the tolerance" in str(result)
    assert "first bit differed at step 40" in str(simtake.verify(out, tolerance=1e-9))


def test_other_friction_is_reported_as_step_body_quantity_and_size(out, tmp_path):
    (tmp_path / "icy.xml").write_text(scene(0.2))
    episode = simtake.verify(record(out), model=tmp_path / "icy.xml").first
    parted = (plain_run(scene(), 100)[0] != plain_run(scene(0.2), 100)[0]).any(axis=1).argmax()
    ours, theirs = (plain_run(scene(each), round(episode.difference.time / 0.002))[1] for each in (1, 0.2))
    assert parted > 40 and episode.step_range == (parted, parted)
    assert (episode.difference.body, episode.difference.quantity, episode.hints) == ("puck", "position", [])
    assert episode.difference.size == pytest.approx(np.linalg.norm(ours[1] - theirs[1]))


def test_another_shape_is_found_although_the_joints_agree(out):
    longer = compiled(scene().replace('name="arm" pos="1 0 0.5"', 'name="arm" pos="1 0 0.75"'))[0]
    episode = simtake.verify(record(out), model=longer).first
    assert (episode.difference.body, episode.difference.frame, episode.difference.size) == ("arm", 0, 0.25)


def two_bodies(order=1, bodies=(CART, BALL), motors=MOTORS):
    parts = "".join([*bodies, *MARKS][::order])
    return f"<mujoco><worldbody>{parts}</worldbody><actuator>{''.join(motors[::order])}</actuator></mujoco>"


def test_joints_actuators_mocap_and_edits_bind_by_name(out):
    model, data = compiled(two_bodies())
    data.qvel[:] = np.arange(7) / 7
    with simtake.record(model, data, out, usd=False) as recorder:
        data.mocap_pos[0, 2], data.xfrc_applied[2, 0], data.qfrc_applied[0] = 1, 3, 2
        run(model, data, recorder, 30)
        model.body("cart").mass, model.joint("rail").damping.flat[0], model.opt.gravity[2] = 9, 5, -1
        recorder.checkpoint()
        run(model, data, recorder, 30)
    swapped = compiled(two_bodies(-1))[0]
    result = simtake.verify(out, model=swapped, tolerance=1e-12)
    assert result.ok and not result.mismatches and not result.episodes[0].hints
    assert swapped.opt.gravity[2] == -9.81

    renamed = two_bodies().replace('"rail"', '"track"').replace('"lag"', '"slow"').replace('"left"', '"port"')
    with pytest.raises(KeyError, match=r"bodies 'left'; joints 'rail'; actuators 'lag'.*Instead.*'track'"):
        simtake.verify(out, model=compiled(renamed)[0])
    with pytest.raises(SimtakeError, match="'rail' was slide and is hinge"):
        simtake.verify(out, model=compiled(two_bodies().replace("slide", "hinge"))[0])
    with pytest.raises(SimtakeError, match="mocap position 'left'"):
        simtake.verify(out, model=compiled(two_bodies().replace('"left" mocap="true"', '"left"'))[0])


def test_randomised_resets_are_restored_from_the_folder_alone(out):
    model, data = compiled(scene())
    rng = np.random.default_rng()
    with simtake.record(model, data, out, usd=False) as recorder:
        for _ in range(3):
            run(model, data, recorder, 70)
            recorder.end_episode()
            mujoco.mj_resetData(model, data)
            data.qpos[:2], data.qvel[:2], data.act = rng.uniform(0.1, 0.5, (2,)), rng.normal(size=2), rng.normal()
            model.geom_friction[:, 0], model.body_mass[2] = rng.uniform(0.1, 0.9, 2)
            recorder.capture()
    result = simtake.verify(out)
    assert result.bit_identical and [each.steps for each in result.episodes] == [70, 70, 70, 0]
    assert [each.episode for each in simtake.verify(out, episode=2).episodes] == [2]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(6))
def test_any_mix_of_edits_pauses_and_inputs_is_bit_identical(out, seed):
    model, data = compiled(scene())
    rng = np.random.default_rng(seed)
    with simtake.record(model, data, out, usd=False) as recorder:
        for _ in range(250):
            match rng.integers(14):
                case 0 | 1 | 2:
                    edited = [data.qpos[:1], data.qvel[:1], model.geom_friction[:, 0], model.body_pos[2, :1]]
                    edited[rng.integers(4)][:] = rng.uniform(0.5, 1)
                    recorder.checkpoint()
                case 3:
                    recorder.pause()
                    data.qvel[1] = rng.normal()
                    run(model, data, recorder, rng.integers(3))
                    recorder.resume()
                    run(model, data, recorder, rng.integers(2))
                case 4:
                    data.xfrc_applied[1, 0], data.qfrc_applied[6] = rng.normal(size=2)
                    recorder.capture()
                case 5:
                    data.mocap_pos[0, 0] = rng.normal()
                    run(model, data, recorder, 1)
                case 6:
                    model.opt.timestep = rng.choice([0.001, 0.002])
                    recorder.checkpoint()
                case _:
                    run(model, data, recorder, rng.integers(1, 4), each=rng.integers(1, 4))
    result = simtake.verify(out)
    assert result.bit_identical, str(result)
    assert result.episodes[0].steps > 300 and not result.episodes[0].unchecked

    with simtake.open(out) as (whole,):
        starts = rng.choice(whole.times[(whole.times > 0) & (whole.times < whole.duration / 2)], 3)
    for start in starts:
        simtake.edit_episodes(out, 0, start=float(start))
        simtake.merge(cut := out.with_name("cut"), [out], usd=False, overwrite=True)
        result = simtake.verify(cut)
        assert result.bit_identical and result.episodes[0].steps > 100, f"From {start} s: {result}"


def test_unseen_steps_whose_result_was_edited_are_not_called_checked(out):
    model, data = compiled(scene())
    with simtake.record(model, data, out, usd=False) as recorder:
        run(model, data, recorder, 5)
        unseen_step(model, data, 2)
        data.qpos[0] = 1
        recorder.checkpoint()
        run(model, data, recorder, 5)
    result = simtake.verify(out)
    assert not result and not result.bit_identical and (result.first.steps, result.first.unchecked) == (12, 2)
    assert "not verified: 10 of 12 steps" in str(result) and "Not checked: 2 steps" in str(result)


def test_steps_that_only_checkpoints_follow_pass_only_if_they_lead_to_them(out):
    model, data = compiled(scene())
    with simtake.record(model, data, out, usd=False) as recorder:
        for _ in range(20):
            unseen_step(model, data)
            data.qvel[:] = np.clip(data.qvel, -5, 5)
            recorder.checkpoint()
    assert simtake.verify(out).bit_identical
    model.opt.gravity[2] = -1.6
    on_the_moon = simtake.verify(out, model=model)
    assert not on_the_moon and on_the_moon.first.unchecked == 20 and "identical" not in str(on_the_moon)
    model.opt.gravity[2] = -9.81 + 1e-6
    assert simtake.verify(out, model=model, tolerance=1e-6) and not simtake.verify(out, model=model, tolerance=1e-12)


def test_no_steps_are_no_pass(out, tmp_path):
    result = simtake.verify(record(tmp_path / "none", 0))
    assert not result and not result.bit_identical and str(result) == "Episode 0 is not verified: it holds no steps."
    model, data = compiled(scene())
    with simtake.record(model, data, out, usd=False) as recorder:
        run(model, data, recorder, 5)
        recorder.end_episode()
        recorder.capture()
    assert (result := simtake.verify(out)) and "1 of 2: bit-identical." in str(result)
    assert not simtake.verify(out, episode=1)
    with h5py.File(out / "episodes.hdf5", "r+") as file:
        file["episodes/episode_00001"].attrs["success"] = True
    assert str(simtake.verify(out)).endswith("Not checked in full: 1 of 2.")


@pytest.mark.slow
@pytest.mark.parametrize("captures", [1, 3, 30])
def test_episodes_on_replaced_data_are_reported_and_are_neither_complete_nor_verified(out, captures):
    model, data = compiled(scene())
    with simtake.record(model, data, out, usd=False) as recorder:
        run(model, data, recorder, 5)
        recorder.end_episode(True)
        for _ in range(2):
            with pytest.warns(SimtakeWarning, match="see no step.*new MjData") as said:
                run(model, mujoco.MjData(model), recorder, captures)
                assert len(said) == (captures == 30)
                recorder.end_episode(True, metadata={"seed": 3})
            assert len(said) == 1
    with simtake.open(out) as recording:
        assert [(take.complete, take.success) for take in recording] == [(True, True), (False, None), (False, None)]
        assert recording[2].metadata == {"seed": 3}
    result = simtake.verify(out)
    assert not result and result.first.episode == 1 and "saw no step" in str(result)


@pytest.mark.parametrize("goes_on", [False, True])
def test_an_episode_that_stalls_is_complete_only_if_steps_follow(out, goes_on):
    model, data = compiled(scene())
    with simtake.record(model, data, out, usd=False) as recorder:
        run(model, data, recorder, 5)
        with pytest.warns(SimtakeWarning, match="stays at 0.01 s"):
            run(model, mujoco.MjData(model), recorder, 15)
        run(model, data, recorder, int(goes_on))
    with simtake.open(out) as (take,):
        assert take.complete == simtake.verify(out).ok == goes_on


def test_a_recorded_edit_does_not_hide_what_the_other_model_changed(out):
    def damped(damping):
        return compiled(scene().replace('name="swing"', f'name="swing" damping="{damping}"'))

    model, data = damped(0.1)
    with simtake.record(model, data, out, usd=False) as recorder:
        model.dof_damping[6] *= 1.05
        recorder.checkpoint()
        run(model, data, recorder, 30)
    stiff = simtake.verify(out, model=damped(50)[0], tolerance=1e-3)
    assert not stiff and stiff.first.difference.body == "arm" and "keeps them: dof_damping" in str(stiff)
    assert simtake.verify(out, model=damped(0.1)[0]).bit_identical and simtake.verify(out, model=model).bit_identical
    rounded = simtake.verify(out, model=damped(0.1000001)[0], tolerance=1e-5)
    assert rounded and not rounded.bit_identical


def test_a_recorded_edit_of_gravity_does_not_hide_the_moons(out):
    model, data = compiled(scene())
    with simtake.record(model, data, out, usd=False) as recorder:
        model.opt.gravity[2] = -9.7
        recorder.checkpoint()
        run(model, data, recorder, 10)
    moon = compiled(scene().replace("<option", '<option gravity="0 0 -1.6"'))[0]
    found = simtake.verify(out, model=moon).first.difference
    assert found.size == pytest.approx((9.7 - 1.6) * 0.002**2 * sum(range(1, 10)))  # The fall in nine Euler steps.


@pytest.mark.slow
def test_no_damaged_record_lets_its_episode_pass_or_stops_the_others(out, tmp_path):
    model, data = compiled(scene())
    with simtake.record(model, data, out, usd=False, fps=250) as recorder:
        for _ in range(2):
            run(model, data, recorder, 5)
            recorder.end_episode()
            mujoco.mj_resetData(model, data)
            recorder.checkpoint()
        file = shutil.copytree(out, tmp_path / "killed") / "episodes.journal"
    journal, place, hit = file.read_bytes(), 16, 0
    while place < len(journal):
        _, kind, size = struct.unpack_from("<IIQ", journal, place)
        place += 16 + size
        if kind in (3, 4) and place < len(journal):  # A frame or a sample.
            file.write_bytes(journal[: place - 1] + bytes([journal[place - 1] ^ 0xFF]) + journal[place:])
            result = simtake.verify(file.parent, on_mismatch=str)
            assert not result and "lost to damage" in str(result.first), place
            assert any(each.ok for each in result.episodes) and not any(each.differences for each in result.episodes)
            hit += 1
    assert hit == 8


def test_frames_without_states_are_not_called_checked(out):
    file, group = simulation_group(record(out, 30))
    with file:
        for name in ("state/times", "state/values"):
            kept = group[name][:-1]
            del group[name]
            group[name] = kept
    assert not (result := simtake.verify(out)) and "5 frames, but 4 states" in str(result)


def test_an_altered_pose_is_found_where_the_model_was_edited(out):
    model, data = compiled(scene())
    with simtake.record(model, data, out, usd=False) as recorder:
        model.body_pos[2, 0] = 2
        recorder.checkpoint()
        run(model, data, recorder, 10)
    with h5py.File(out / "episodes.hdf5", "r+") as file:
        file["episodes/episode_00000/state/bodies/positions"][1, 1, 2] += 0.01
    assert simtake.verify(out).first.difference.quantity == "stored position"


@pytest.mark.parametrize("later", [0, 20])
def test_an_edit_between_unseen_steps_is_named_with_a_hint(out, later, monkeypatch):
    model, data = compiled(scene())
    with simtake.record(model, data, out, usd=False) as recorder:
        monkeypatch.setattr(mujoco, "mj_step", unseen_step)
        run(model, data, recorder, 20)
        data.qvel[0] = 2
        run(model, data, recorder, 1 + later)
        data.qvel[0] = 0  # This must not hide it, even before any frame has shown it.
        recorder.checkpoint()
        run(model, data, recorder, 20)
    episode = simtake.verify(out).first
    assert (episode.step, episode.difference.body) == (20, "puck") and "checkpoint()" in str(episode)
    assert episode.difference.size == pytest.approx(2 * (episode.difference.time - 0.04))


def test_an_altered_pose_is_found_although_the_states_agree(out):
    with h5py.File(record(out) / "episodes.hdf5", "r+") as file:
        file["episodes/episode_00000/state/bodies/positions"][5, 1, 2] += 0.01
    found = simtake.verify(out).first.difference
    assert (found.quantity, found.body, found.frame) == ("stored position", "arm", 5)
    assert found.size == pytest.approx(0.01, abs=1e-6)


def test_bodies_that_fall_asleep_and_wake_are_bit_identical(out):
    need(hasattr(mujoco.mjtEnableBit, "mjENBL_SLEEP"), "this MuJoCo has no sleeping")
    model, data = compiled(scene(flags='<flag sleep="enable"/>'))
    with simtake.record(model, data, out, usd=False) as recorder:
        run(model, data, recorder, 400)
        assert data.tree_asleep[0] >= 0
        data.xfrc_applied[1, 0] = -0.0
        run(model, data, recorder, 20)
        assert data.tree_asleep[0] < 0
        data.xfrc_applied[1, 0] = 0
        run(model, data, recorder, 100)
        recorder.end_episode()
        run(model, data, recorder, 20)
    first, second = simtake.verify(out).episodes
    assert first.ok and first.exact
    assert "Sleeping is enabled" in str(second)


@pytest.mark.slow
def test_a_killed_recording_is_checked_to_its_last_step(out, tmp_path):
    model, data = compiled(scene())
    with simtake.record(model, data, out, usd=False) as recorder:
        run(model, data, recorder, 34)  # The last of these is a frame.
        killed = shutil.copytree(out, tmp_path / "killed")
    with pytest.warns(SimtakeWarning, match="never closed"):
        unfinished = simtake.verify(killed)
    simtake.recover(killed)
    for result in (unfinished, simtake.verify(killed)):
        assert result.bit_identical and "34 steps" in str(result) and "cut short" in str(result)
    alter_control(killed, 28)
    assert simtake.verify(killed).first.step == 28


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda facts: facts["versions"].update(mujoco="2.3.7"), "version 2.3.7"),
        (lambda facts: facts["versions"].pop("mujoco"), "not state its MuJoCo version"),
        (lambda facts: facts.update(timestep=0.01), "timestep of 0.01 s"),
        (lambda facts: facts.pop("timestep"), "not state its timestep"),
        (lambda facts: facts["assets"].update({"assets/mesh.obj": "0"}), "missing.*mesh.obj"),
        (lambda facts: facts["assets"].update({"assets/model.mjb": "0"}), "changed.*model.mjb"),
    ],
)
def test_a_mismatch_is_reported_before_the_first_step(out, monkeypatch, change, message):
    restate(record(out, 10), change)
    order, step = [], mujoco.mj_step
    monkeypatch.setattr(mujoco, "mj_step", lambda *arguments: (order.append("step"), step(*arguments)))
    result = simtake.verify(out, on_mismatch=order.append)
    assert order == [*result.mismatches, *["step"] * 10] and str(result).startswith("Mismatch: ")
    with pytest.warns(SimtakeWarning, match=message):
        assert simtake.verify(out).bit_identical


def test_another_timestep_is_reported_and_runs_for_the_same_time(out):
    finer = compiled(scene().replace("0.002", "0.001"))[0]
    with pytest.warns(SimtakeWarning, match="timestep is 0.002 s.*0.001 s"):
        result = simtake.verify(record(out, 40), model=finer, tolerance=0.01)
    assert result.ok and not result.bit_identical


@pytest.mark.parametrize("how", ["from_xml_path", "load_model", "copies"])
@pytest.mark.parametrize("is_closed", [True, False])
def test_the_source_stands_in_with_the_edits_from_before_recording_began(out, tmp_path, how, is_closed):
    (source := tmp_path / "scene.xml").write_text(
        '<mujoco><worldbody><body name="arm"><joint axis="0 1 0"/><geom size=".1" pos=".3 0 0"/></body></worldbody>'
        "</mujoco>"
    )
    if how == "from_xml_path":
        model = mujoco.MjModel.from_xml_path(str(source))
    else:
        model = simtake.load_model(source, **({"num_envs": 2, "spacing": 7} if how == "copies" else {}))
    model.body_pos[1, 2], model.opt.gravity[0] = 0.3, 2
    data = mujoco.MjData(model)
    with simtake.record(model, data, tmp_path / "live", source=source) as recorder:
        for _ in range(40):
            mujoco.mj_step(model, data)
            recorder.capture()
        if not is_closed:
            shutil.copytree(tmp_path / "live", out)
    folder = tmp_path / "live" if is_closed else out
    with (folder / "assets/model.mjb").open("r+b") as file:
        file.write(bytes(20))
    with mock.patch.object(mujoco, "__version__", "99.0.0"):
        result = simtake.verify(folder, on_mismatch=str)
        assert result.bit_identical and "compiled instead" in str(result)
        with simtake.open(folder) as recording:
            np.testing.assert_allclose(recording[0].positions[-1], data.xpos[1:], atol=1e-6)


def test_a_compiled_model_that_does_not_load_gives_way_to_its_source(out, tmp_path):
    (tmp_path / "scene.xml").write_text(scene())
    record(out, source=tmp_path / "scene.xml")
    with (out / "assets/model.mjb").open("r+b") as file:
        file.write(bytes(20))
    result = simtake.verify(out, on_mismatch=str)
    assert result.bit_identical and "does not load" in str(result) and "compiled instead" in str(result)
    shutil.rmtree(out / "assets/source")
    with pytest.raises(SimtakeError, match=r"does not load.*no source.*--model"):
        simtake.verify(out)
    result = simtake.verify(out, model=tmp_path / "scene.xml", on_mismatch=str)
    assert result.bit_identical and "stands in" in str(result)


def test_what_cannot_be_verified_is_refused(out, tmp_path):
    with simtake.record_arrays(["/World/a"], tmp_path / "arrays", usd=False) as recorder:
        recorder.capture(0, [[0, 0, 0]], [[1, 0, 0, 0]])
        recorder.capture(1, [[1, 0, 0]], [[1, 0, 0, 0]])
    with pytest.raises(SimtakeError, match=r"backend.*simtake diff"):
        simtake.verify(tmp_path / "arrays")
    record(out, 10)
    for options, message in [({"tolerance": np.nan}, "tolerance"), ({"episode": 1}, "no episode 1")]:
        with pytest.raises(SimtakeError, match=message):
            simtake.verify(out, **options)
    file, group = simulation_group(out)
    with file:
        del group["ctrl/values"]
        group["ctrl/values"] = np.zeros((10, 3))
    with pytest.raises(SimtakeError, match=r"episode 0 of .*'ctrl'"):
        simtake.verify(out)


@pytest.mark.slow
def test_memory_does_not_follow_the_length(tmp_path):
    xml, peaks = scene().replace("<worldbody>", '<size nuserdata="4000"/><worldbody>'), []
    for steps in (150, 600):  # 5 and 19 MB of states.
        out = record(tmp_path / str(steps), steps, xml, fps=500)
        tracemalloc.start()
        assert simtake.verify(out).bit_identical
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < peaks[0] + 1e6
