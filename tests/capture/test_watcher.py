"""Programs that never tell the recorder what they do, held to the states that MuJoCo gave them."""

import copy
import gc
import shutil
import threading
import weakref

import mujoco
import numpy as np
import pytest
from mujoco import mj_step as unseen_step
from numpy.testing import assert_allclose, assert_array_equal

import simtake
from simtake import SimtakeWarning
from simtake.physics.raw_memory import StateMemory

SCENE = """<mujoco><option timestep="0.002" integrator="{}"/><asset>
    <texture name="big" type="2d" builtin="flat" width="256" height="256"/>
    <hfield name="hills" nrow="8" ncol="8" size="1 1 0.1 0.1"/></asset><worldbody><geom type="hfield" hfield="hills"/>
    <body name="puck" pos="0 0 0.105"><freejoint/><geom name="puck" type="box" size="0.1 0.1 0.1"/></body>
    <body name="arm" pos="1 0 0.5"><joint name="swing" axis="0 1 0"/><geom size="0.05" pos="0.2 0 0"/></body>
    <body name="held" pos="0 1 1"><freejoint/><geom size="0.05"/></body><body name="hand" mocap="true" pos="0 1 1"/>
    </worldbody><equality><weld body1="hand" body2="held"/></equality><actuator><motor joint="swing"/></actuator>
    </mujoco>"""
FUNCTIONS = ("mj_step", "mj_step1", "mj_step2", "mj_forward")


@pytest.fixture
def out(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # MuJoCo writes its log there.
    yield tmp_path / "out"
    mujoco.set_mjcb_control(None)
    mujoco.set_mjcb_passive(None)


def simulation(integrator="Euler"):
    model = mujoco.MjModel.from_xml_string(SCENE.format(integrator))
    return model, mujoco.MjData(model)


def state_of(model, data):
    state = np.empty(mujoco.mj_stateSize(model, mujoco.mjtState.mjSTATE_INTEGRATION))
    mujoco.mj_getState(model, data, state, mujoco.mjtState.mjSTATE_INTEGRATION)
    return state


def push_then_clear(model, data, step):
    data.xfrc_applied[1, 0] = 30 * (step % 9 > 2)
    mujoco.mj_step(model, data)
    data.xfrc_applied[:] = 0


def control_afterwards(model, data, step):
    mujoco.mj_step(model, data)
    data.ctrl = np.sin(step)


def control_between_substeps(model, data, step):
    for substep in range(3):
        data.ctrl = np.sin(step + substep)
        mujoco.mj_step(model, data)


def clamp(model, data, step):
    mujoco.mj_step(model, data)
    data.qvel[:], data.qpos[7] = data.qvel.clip(-0.01, 0.01), min(data.qpos[7], 1e-4)


def in_two_halves(model, data, step):
    mujoco.mj_step1(model, data)
    data.ctrl = -data.qvel[6]
    mujoco.mj_step2(model, data)


def edits_between_the_halves(model, data, step):
    """As dm_control steps: the first half comes last, so what is set for a step is half seen."""
    data.mocap_pos[0, 0], model.body_pos[2, 2], model.geom_friction[1, 0] = step / 99, step % 3, 1 / (1 + step)
    if step:
        mujoco.mj_step2(model, data)
    mujoco.mj_step(model, data, 2)
    (mujoco.mj_step1 if step % 2 else mujoco.mj_forward)(model, data)


def a_stale_second_half(model, data, step):
    mujoco.mj_step(model, data)
    mujoco.mj_step2(model, data)


def model_edits(model, data, step):
    model.opt.gravity[0], model.body_mass[1], model.hfield_data[:] = np.sin(step), 1 + step, step / 500
    model.opt.timestep, model.geom_contype[1] = (0.001, 0.002)[step % 2], step % 5 > 0
    mujoco.mj_step(model, data)


def an_edit_for_one_step_only(model, data, step):
    model.dof_damping[6] = 5
    mujoco.mj_step(model, data)
    model.dof_damping[6] = 0
    mujoco.mj_step(model, data)


def a_planner_borrows_the_data(model, data, step):
    saved = state_of(model, data)
    for force in (-1, 1):
        if step % 2:
            mujoco.mj_resetData(model, data)
        data.ctrl, model.body_mass[2] = force, 1 + step
        mujoco.mj_step(model, data, 4)
        mujoco.mj_setState(model, data, saved, mujoco.mjtState.mjSTATE_INTEGRATION)
    mujoco.mj_step(model, data)


def another_copy_of_the_model(model, data, step):
    other = copy.copy(model)
    other.body_mass[2] = 3
    mujoco.mj_step(other if step % 7 == 3 else model, data)


def with_callback(callback):
    def program(model, data, step):
        mujoco.set_mjcb_control(callback)
        mujoco.mj_step(model, data, 2)
        assert mujoco.get_mjcb_control() is callback
        mujoco.set_mjcb_control(None)

    return program


def feedback(model, data):
    data.ctrl[0] = np.cos(50 * data.time) - data.qvel[6]


def feedback_by_forces(model, data):
    data.qfrc_applied[6], data.mocap_pos[0, 0] = -data.qvel[6], data.time


PROGRAMS = [
    *((each, "Euler") for each in (push_then_clear, control_afterwards, control_between_substeps, clamp)),
    *((each, "Euler") for each in (edits_between_the_halves, a_stale_second_half, an_edit_for_one_step_only)),
    *((each, "implicitfast") for each in (model_edits, a_planner_borrows_the_data, another_copy_of_the_model)),
    (in_two_halves, "RK4"),
    *((with_callback(each), kind) for each in (feedback, feedback_by_forces) for kind in ("Euler", "RK4")),
]


@pytest.mark.parametrize(("program", "integrator"), PROGRAMS)
def test_a_program_verifies_unaided_and_runs_as_without_a_recorder(out, program, integrator):
    (model, data), alone, states = simulation(integrator), simulation(integrator), {}
    with simtake.record(model, data, out, usd=False) as recorder:
        for step in range(40):
            program(model, data, step)
            recorder.capture()
            program(*alone, step)
            states[data.time] = state_of(*alone)
    result = simtake.verify(out)
    assert result.bit_identical and len(result.episodes) == 1 and result.episodes[0].steps >= 40, str(result)
    with simtake.open(out) as (take,):
        assert 1 <= len(take.times) - int(data.time * 60 + 1e-6) <= 2
        assert_array_equal(take.simulation["state"].values[1:], [states[time] for time in take.times[1:]])
        middle = float(take.times[2])
    model.opt.gravity[2], model.geom_margin[:] = -1.6, 0.01
    assert not simtake.verify(out, model=model, tolerance=1e-6)
    simtake.edit_episodes(out, 0, start=middle)
    simtake.merge(cut := out.with_name("cut"), [out], usd=False)
    assert simtake.verify(cut).bit_identical


def test_a_replay_ignores_a_callback_that_is_still_set(out):
    (model, data), calls = simulation(), []
    mujoco.set_mjcb_control(lambda model, data: (calls.append(1), data.ctrl.fill(len(calls))))
    with simtake.record(model, data, out, usd=False) as recorder:
        mujoco.mj_step(model, data, 5)
        recorder.capture()
    assert simtake.verify(out).bit_identical and len(calls) == 5 and mujoco.get_mjcb_control()
    with simtake.open(out) as (take,):
        assert np.ravel(take.simulation["ctrl"].values).tolist() == [1, 2, 3, 4, 5]


def test_a_passive_force_plays_back_and_is_named_as_why_nothing_is_checked(out):
    model, data = simulation()
    with simtake.record(model, data, out, usd=False) as recorder:
        for step in range(30):
            if step == 10:
                mujoco.set_mjcb_passive(lambda model, data: data.qfrc_passive.__setitem__(6, 0.1))
            mujoco.mj_step(model, data)
            recorder.capture()
    result = simtake.verify(out)
    assert not result and "10 of 30 steps could be checked" in str(result) and "passive-force callback" in str(result)
    with simtake.open(out) as (take,):
        assert take.joints["swing"][-1] == data.qpos[7]


@pytest.mark.parametrize("explicit", [False, True])
@pytest.mark.parametrize("steps", [1, 5])
def test_after_a_reset_an_episode_keeps_its_first_state_and_action(out, explicit, steps):
    model, data = simulation()
    with simtake.record(model, data, out, usd=False) as recorder:
        for episode in range(3):
            mujoco.mj_resetData(model, data)
            data.qpos[7] = episode
            for step in range(steps):
                data.ctrl = 10 * episode + step
                mujoco.mj_step(model, data)
                recorder.capture(channels={"actions": data.ctrl})
            if explicit:
                recorder.end_episode(True)
    with simtake.open(out) as takes:
        assert [(take.start_time, take.joints["swing"][0]) for take in takes] == [(0, 0), (0, 1), (0, 2)]
        assert_allclose(takes[2].channels["actions"].times, np.arange(steps) * 0.002)
        assert_array_equal(np.ravel(takes[2].channels["actions"].values), 20 + np.arange(steps))
    assert [(each.ok, each.steps) for each in simtake.verify(out).episodes] == [(True, steps)] * 3


def test_steps_that_let_a_scene_settle_stay_out_of_the_next_episode(out):
    model, data = simulation()
    with simtake.record(model, data, out, usd=False) as recorder:
        for _ in range(2):
            for _ in range(5):
                mujoco.mj_step(model, data)
                recorder.capture()
            mujoco.mj_resetData(model, data)
            mujoco.mj_step(model, data, 50)
            recorder.capture()
    with simtake.open(out) as takes:
        assert_allclose([(take.start_time, take.duration) for take in takes], [(0, 0.01), (0.1, 0.01), (0.1, 0)])
    assert simtake.verify(out).bit_identical


@pytest.mark.parametrize("before", [0, 1, 12])
def test_a_step_that_diverges_is_an_event_and_a_warning(out, before):
    model, data = simulation()
    with pytest.warns(SimtakeWarning, match="diverged"), simtake.record(model, data, out, usd=False) as recorder:
        for step in range(before + 5):
            data.qvel[6] = 1e30 if step == before else data.qvel[6]
            mujoco.mj_step(model, data)
            recorder.capture()
    with simtake.open(out) as takes:
        (event,) = [each for take in takes for each in take.events]
        assert (event.name, event.time) == ("diverged", pytest.approx(before * 0.002))
        assert "diverged" in takes[0].warnings[0] and len(takes) == 1 + (before > 1)
    assert simtake.verify(out).bit_identical


def test_a_clock_that_is_set_is_an_edit_but_unseen_steps_are_steps(out):
    model, data = simulation()
    with simtake.record(model, data, out, usd=False) as recorder:
        mujoco.mj_step(model, data)
        data.time, data.qvel[6] = 5, 1
        mujoco.mj_step(model, data)
        unseen_step(model, data, 3)
        mujoco.mj_step(model, data)
        recorder.capture()
    result = simtake.verify(out)
    assert result.bit_identical and result.episodes[0].steps == 6


def test_edits_are_stored_once_by_name_when_they_were_made(out):
    model, data = simulation()
    with simtake.record(model, data, out, usd=False) as recorder:
        for step in range(12):
            if step == 3:
                model.geom("puck").rgba[0] = 1
            if step == 7:
                model.tex_data[:] = 9
            mujoco.mj_step(model, data)
            if step == 11:
                model.body("arm").pos[2] = 2
            recorder.capture()
        model.body("arm").pos[2] = 3
        recorder.end_episode()
        recorder.capture()
    with simtake.open(out) as (first, second):
        edits = first.simulation["edits"]
        assert_allclose(edits.times, [0.006, 0.014, 0.024])
        assert edits.values[0] == {"geom_rgba": {"puck": [1, 0.5, 0.5, 1]}} and list(edits.values[1]) == ["tex_data"]
        assert first.positions[:, 1, 2].tolist() == [0.5, 0.5, 2] and second.positions[0, 1, 2] == 3
        assert sorted(second.simulation["edits"].values[0]) == ["body_pos", "geom_rgba", "tex_data"]
        assert (simtake.restore(first, -1).model.tex_data == 9).all()


LARGE = """<mujoco><asset><texture type="2d" name="small" builtin="flat" width="4" height="4"/>
    <texture type="2d" name="big" builtin="flat" width="256" height="256"/><mesh name="ball" vertex="{}"/>
    <hfield name="hills" nrow="300" ncol="300" size="1 1 0.1 0.1"/></asset><worldbody>
    <geom type="hfield" hfield="hills"/><body pos="0 0 2"><freejoint/><geom type="mesh" mesh="ball"/></body>
    </worldbody></mujoco>""".format(" ".join(map(str, np.random.default_rng(0).random(6000))))
WAYS_IN = [
    ("tex_data", lambda model: model.tex_data),
    ("tex_data", lambda model: model.texture("big").data),
    ("hfield_data", lambda model: model.hfield("hills").data),
    ("mesh_vert", lambda model: model.mesh_vert),
]


@pytest.mark.parametrize(("field", "array_of"), WAYS_IN)
@pytest.mark.parametrize("taken", ["each time", "before recording", "midway"])
def test_an_edit_of_one_number_of_a_large_array_is_stored_at_its_step(out, field, array_of, taken):
    model = mujoco.MjModel.from_xml_string(LARGE)
    data, real = mujoco.MjData(model), dict(vars(mujoco.MjModel))
    view = array_of(model).reshape(-1)[-3:] if taken == "before recording" else None
    with simtake.record(model, data, out, usd=False) as recorder:
        for step in range(30):
            if step == 2 and taken == "midway":
                view = memoryview(array_of(model).reshape(-1))
            if step in (5, 6, 21):
                (array_of(model).reshape(-1) if view is None else view)[-1] = step
            if step == 21:
                view = None
            if step == 25:
                setattr(model, field, 1)
            mujoco.mj_step(model, data)
            recorder.capture()
    assert dict(vars(mujoco.MjModel)) == real
    with simtake.open(out) as (take,):
        assert_allclose(take.simulation["edits"].times, np.array([5, 6, 21, 25]) * 0.002)
        assert [list(each) for each in take.simulation["edits"].values] == [[field]] * 4
        assert getattr(simtake.restore(take, 1).model, field).flat[-1] == 6


def test_an_edit_of_a_large_array_through_dm_controls_names_is_stored_at_its_step(out):
    physics = pytest.importorskip("dm_control.mujoco").Physics.from_xml_string(LARGE)
    with simtake.record(physics.model.ptr, physics.data.ptr, out, usd=False) as recorder:
        for step in range(9):
            if step == 5:
                physics.named.model.mesh_vert[7, "x"] = 1
            physics.step()
            recorder.capture()
    with simtake.open(out) as (take,):
        assert_allclose(take.simulation["edits"].times, [0.01])


@pytest.mark.parametrize("steps", [5, 9])
def test_a_first_edit_just_before_the_last_capture_is_in_the_last_frame(out, steps):
    model, data = simulation()
    with simtake.record(model, data, out, usd=False) as recorder:
        for step in range(steps):
            mujoco.mj_step(model, data)
            model.body("arm").pos[2] = 2 if step == steps - 1 else 0.5
            recorder.capture()
    with simtake.open(out) as (take,):
        assert take.positions[:, 1, 2].tolist() == [0.5, 2]


def test_the_whole_state_is_found_in_the_datas_memory():
    model, data = simulation()
    data.time = 3
    assert StateMemory(model, data).is_whole


def test_edits_outlive_the_compiled_model(out, tmp_path):
    (source := tmp_path / "scene.xml").write_text(SCENE.format("Euler"))
    model, data = simulation()
    with simtake.record(model, data, out, usd=False, source=source) as recorder:
        for step in range(20):
            model_edits(model, data, step)
            recorder.capture()
    (out / "assets/model.mjb").write_bytes(b"of another version")
    result = simtake.verify(out, on_mismatch=str)
    assert result.bit_identical and "compiled instead." in str(result)


def test_a_kill_loses_nothing_before_the_last_frame(out, tmp_path):
    model, data = simulation()
    with simtake.record(model, data, out, usd=False) as recorder:
        for step in range(30):
            model_edits(model, data, step)
            recorder.capture()
        killed = shutil.copytree(out, tmp_path / "killed")
    simtake.recover(killed)
    with simtake.open(killed) as (cut,), simtake.open(out) as (whole,):
        assert_array_equal(cut.positions, whole.positions[:-1])
    assert simtake.verify(killed).bit_identical


def test_nested_recorders_other_data_and_other_threads_are_unaffected(out, tmp_path):
    real = [getattr(mujoco, name) for name in FUNCTIONS]
    (model, data), ends = simulation(), {}

    def run(name, steps):
        model, data = simulation()
        with simtake.record(model, data, tmp_path / name, usd=False) as recorder:
            for step in range(steps):
                push_then_clear(model, data, step)
                recorder.capture()
        ends[name] = data.qpos.copy()

    threads = [threading.Thread(target=run, args=(name, 200)) for name in ("a", "b")]
    outer = simtake.record(model, data, out, usd=False)
    inner = simtake.record(model, data, tmp_path / "inner", usd=False)
    scratch = mujoco.MjData(model)
    for thread in threads:
        thread.start()
    for step in range(30):
        mujoco.mj_step(m=model, d=scratch, nstep=2)
        clamp(model, data, step)
        inner.capture()
        if step < 10:
            outer.capture()
        elif step == 10:
            outer.close()
    for thread in threads:
        thread.join()
    assert mujoco.mj_step is not real[0]
    inner.close()
    assert [getattr(mujoco, name) for name in FUNCTIONS] == real
    results = [simtake.verify(tmp_path / name) for name in ("out", "inner", "a", "b")]
    assert [(each.bit_identical, each.episodes[0].steps) for each in results] == [(True, n) for n in (10, 30, 200, 200)]
    assert_array_equal(ends["a"], ends["b"])


def test_a_recorder_that_is_dropped_lets_go_of_its_data_and_the_wrappers(out):
    real, (model, data) = mujoco.mj_step, simulation()
    simtake.record(model, data, out, usd=False)
    gone = weakref.ref(data)
    del data
    gc.collect()
    assert gone() is None and mujoco.mj_step is real
