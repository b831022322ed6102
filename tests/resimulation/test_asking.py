"""Asking a take afterwards, held to values that were kept from MuJoCo during the live run, and to closed forms."""

import json
import tracemalloc
import warnings
from collections import defaultdict

import h5py
import mujoco
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import simtake
from simtake import SimtakeError, SimtakeWarning
from simtake.cli import run
from simtake.core.take_ops import window
from simtake.resimulation.simulation import Resimulation

from support import need

SCENE = """<mujoco><option timestep="0.002" integrator="{integrator}">{flags}</option><worldbody>
    <geom name="floor" type="plane" size="2 2 1"/>
    <body name="cube" pos="0 0 0.11"><freejoint/><geom name="cube" type="box" size="0.1 0.1 0.1" mass="2"/>
        <site name="skin" type="box" size="0.11 0.11 0.11"/></body>
    <body name="arm" pos="1 0 0.5"><joint name="swing" axis="0 1 0" range="-2 2"/><geom size="0.05" pos="0.2 0 0"/>
        <site name="tip" pos="0.2 0 0" euler="10 20 30"/></body>
    <body name="held" pos="0 1 1"><freejoint/><geom size="0.05" mass="3"/></body></worldbody>
    <equality><connect name="hook" body1="held" anchor="0 0 0.1"/></equality>
    <actuator><motor name="drive" joint="swing" gear="0.5"/></actuator>
    <sensor><touch name="touch" site="skin"/><accelerometer name="shake" site="tip"/>
        <jointlimitfrc name="stop" joint="swing"/><framequat name="aim" objtype="site" objname="tip"/></sensor>
    </mujoco>"""
BALL = """<mujoco><option timestep="0.0002"/><worldbody>
    <geom name="floor" type="plane" size="2 2 1" solref="-4e6 -400"/><body name="ball" pos="0 0 0.15"><freejoint/>
    <inertial pos="0 0 0" mass="0.5" diaginertia="1 1 1"/>
    <geom size="{}" solref="-4e6 -400"/></body></worldbody></mujoco>"""
NAMES = ["sensor", "actuator_force", "joint_force/swing", "limit_force/swing", "energy", "center_of_mass"]
NAMES += ["site_pose/tip", "contact_force/cube", "equality_force/hook", "qfrc_constraint"]


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def compiled(integrator="Euler", flags=""):
    model = mujoco.MjModel.from_xml_string(SCENE.format(integrator=integrator, flags=flags))
    return model, mujoco.MjData(model)


def plain(model, data, step):
    data.ctrl = np.sin(step / 9)
    mujoco.mj_step(model, data)
    yield


def meddling(model, data, step):
    data.xfrc_applied[1, 0], model.body_mass[2] = 20 * (step % 7 == 0), 1 + step // 20
    if step == 50:
        data.qpos[2] += 0.01
    mujoco.mj_step1(model, data)
    data.ctrl = -data.qvel[6]
    mujoco.mj_step2(model, data)
    yield
    mujoco.mj_step(model, data)
    yield


def record(out, program=plain, steps=120, **options):
    """Returns what the program saw after each step."""
    (model, data), seen = compiled(**options), defaultdict(list)
    with simtake.record(model, data, out, usd=False) as recorder:
        for step in range(steps):
            for _ in program(model, data, step):
                for name in (
                    "qpos",
                    "xpos",
                    "sensordata",
                    "actuator_force",
                    "qfrc_constraint",
                    "subtree_com",
                    "energy",
                ):
                    seen[name].append(getattr(data, name).copy())
                seen["tip"].append(data.site("tip").xpos.copy())
                seen["mass"].append(model.body_mass[2])
            recorder.capture()
    return {name: np.array(values) for name, values in seen.items()}


@pytest.mark.parametrize(("program", "integrator"), [(plain, "Euler"), (plain, "RK4"), (meddling, "implicitfast")])
@pytest.mark.filterwarnings("error")
def test_each_step_and_measurement_has_the_bits_that_the_program_saw(out, program, integrator):
    live = record(out, program, integrator=integrator, flags='<flag energy="enable"/>')
    with simtake.open(out) as (take,):
        for start, end in [(None, None), (0.102, 0.2), (0.05, None), (0.1, 0.1)]:
            rows = slice(start and round(start / 0.002), end and round(end / 0.002))
            again = []
            for model, data in simtake.resimulate(take, start, end):
                again.append([*data.qpos, *data.xpos.ravel(), *data.sensordata, model.body_mass[2]])
                data.qpos[0] += 1
                mujoco.mj_forward(model, data)
            expected = np.column_stack([live["qpos"], live["xpos"].reshape(-1, 12), live["sensordata"], live["mass"]])
            assert again == expected[rows].tolist()
        found = simtake.measure(take, NAMES)
        part = simtake.measure(window(take, 0.11, 0.2), "sensor/shake")["sensor/shake"]
    assert_allclose(found["energy"].times, np.arange(len(live["qpos"])) * 0.002, atol=1e-12)
    sensors = [found[f"sensor/{name}"].values for name in ("touch", "shake", "stop", "aim")]
    assert_array_equal(np.hstack(sensors), live["sensordata"])
    for name in ("actuator_force", "energy", "qfrc_constraint"):
        assert_array_equal(found[name].values, live[name])
    assert_array_equal(found["center_of_mass"].values, live["subtree_com"][:, 0])
    assert_array_equal(found["joint_force/swing"].values, live["actuator_force"] / 2)
    assert_array_equal(found["site_pose/tip"].values[:, :3], live["tip"])
    assert_allclose(found["contact_force/cube"].values, live["qfrc_constraint"][:, :3], atol=1e-9)
    assert_allclose(found["equality_force/hook"].values, live["qfrc_constraint"][:, 7:10], atol=1e-9)
    first = round((0.11 + part.times[0]) / 0.002)
    assert_array_equal(part.values, live["sensordata"][first : first + len(part), 1:4])
    if integrator != "RK4":  # There the sensors are those of the first stage, and the rest that of the last.
        assert_allclose(found["site_pose/tip"].values[:, 3:], sensors[3], atol=1e-12)
        assert_array_equal(found["limit_force/swing"].values, sensors[2])
        assert sensors[2].max() > 0


def test_a_call_of_several_steps_gives_each_and_energy_needs_no_flag(out):
    (model, data), twin, energies = compiled(), compiled(flags='<flag energy="enable"/>'), []
    with simtake.record(model, data, out, usd=False) as recorder:
        for step in range(10):
            data.qfrc_applied[6] = twin[1].qfrc_applied[6] = step // 4
            mujoco.mj_step(model, data, 5)
            recorder.capture()
            for _ in range(5):
                mujoco.mj_step(*twin)
                energies.append(twin[1].energy.copy())
    with simtake.open(out) as (take,):
        assert_array_equal(simtake.measure(take, "energy")["energy"].values, energies)
        assert_array_equal(simtake.measure(take, "energy", start=0.024, end=0.086)["energy"].values, energies[12:43])
        assert not next(simtake.resimulate(take))[0].opt.enableflags


def test_any_time_can_be_gone_to_in_any_order(out):
    live = record(out, meddling, 600)
    with simtake.open(out) as (take,):
        simulation = Resimulation(take)
        for step in np.random.default_rng(0).permutation(np.arange(0, 1200, 2))[:40]:
            assert simulation.seek(step * 0.002 + 0.001) == pytest.approx(step * 0.002)
            assert simulation.model.body_mass[2] == live["mass"][step]
            assert_array_equal(simulation.data.sensordata, live["sensordata"][step])


def test_a_resting_box_bears_its_weight(out):
    record(out, steps=500)
    with simtake.open(out) as (take,):
        found = simtake.measure(take, ["contact_force/cube", "contact_force/world", "contact_force/World/cube"])
        (span,) = simtake.contacts(take, "/World/cube", start=0.9)
    forces = [each.values[-1] for each in found.values()]
    assert_allclose(forces, np.outer([1, -1, 1], [0, 0, 2 * 9.81]), rtol=1e-3, atol=1e-6)
    assert (span.body, span.other, span.other_geom) == ("cube", "world", "floor")
    assert (span.start, span.end, span.peak_force) == pytest.approx((0.9, 1, 2 * 9.81), rel=1e-3)


def bounce(out, radius=0.05):
    """Returns the time and the force of each step with a contact."""
    model = mujoco.MjModel.from_xml_string(BALL.format(radius))
    data, touches, force = mujoco.MjData(model), [], np.zeros(6)
    with simtake.record(model, data, out, usd=False, fps=30) as recorder:
        while (time := data.time) < 0.7:
            mujoco.mj_step(model, data)
            recorder.capture()
            if data.ncon:
                mujoco.mj_contactForce(model, data, 0, force)
                touches.append((time, force[0]))
    return np.array(touches)


def test_every_bounce_of_a_stiff_ball_is_a_span_though_no_frame_shows_it(out, capsys):
    touches = bounce(out)
    bounces = np.split(touches, np.flatnonzero(np.diff(touches[:, 0]) > 0.0003) + 1)
    with simtake.open(out) as (take,):
        spans = simtake.contacts(take, "ball")
        assert spans == simtake.contacts(take) and take.positions[:, 0, 2].min() > 0.05
        assert [(each.body, each.other) for each in simtake.contacts(take, "world")] == [("world", "ball")] * len(spans)
    assert len(spans) == len(bounces) >= 3 and all(each.end - each.start < 0.004 for each in spans)
    assert spans[0].start == pytest.approx((2 * 0.1 / 9.81) ** 0.5, abs=3e-4)
    expected = [(each[0, 0], each[-1, 0] + 0.0002, each[:, 1].max()) for each in bounces]
    assert_allclose([(each.start, each.end, each.peak_force) for each in spans], expected, rtol=1e-9)

    assert run(["contacts", str(out), "--body", "ball"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert lines[0] == f"Episode 0: {len(spans)} contacts" and lines[2].split()[3:] == ["ball", "world", "(floor)"]
    for words in (["contacts", str(out)], ["export", str(out), str(out / "a.csv")]):
        assert run([*words, "--episode=-1"]) == 2
        assert "no episode -1: it holds 1, counted from 0" in capsys.readouterr().err
    assert run(["contacts", str(out), "--json", "--episode", "0"]) == 0
    assert [each["peak_force"] for each in json.loads(capsys.readouterr().out)] == [each.peak_force for each in spans]
    assert run(["contacts", str(out), "--body", "bal"]) == 2 and "Did you mean 'ball'" in capsys.readouterr().err


def test_a_divergence_names_the_contacts_there(out, tmp_path):
    bounce(out)
    bounce(other := tmp_path / "other", 0.06)
    larger = mujoco.MjModel.from_xml_string(BALL.format(0.06))
    assert "only in the replay does 'ball' touch 'world'" in str(simtake.verify(out, model=larger))
    softer = mujoco.MjModel.from_xml_string(BALL.format(0.05).replace("-4e6", "-1e6"))
    assert "in the recording 'ball' began to touch 'world (floor)' at 0.1428 s" in str(
        simtake.verify(out, model=softer)
    )
    assert "in B 'ball' began to touch 'world (floor)' at 0.1354 s" in str(simtake.diff(out, other))


def change(out, name, edit):
    with h5py.File(out / "episodes.hdf5", "r+") as file:
        edit(file["episodes/episode_00000/simtake/simulation"][name])


def test_a_step_that_does_not_repeat_is_an_error_and_only_the_nearest_state_is_needed(out):
    live = record(out)
    change(out, "ctrl/values", lambda values: values.__setitem__(40, 9))
    with simtake.open(out) as (take,):
        with pytest.raises(SimtakeError, match=r"step at 0\.08 s .* `simtake verify`"):
            simtake.measure(take, "sensor")
        assert_array_equal(
            simtake.measure(take, "sensordata", start=0.09)["sensordata"].values, live["sensordata"][45:]
        )


@pytest.mark.parametrize("cause", ["MuJoCo 2.3.7", "another kind of processor"])
def test_where_bits_cannot_repeat_each_frame_is_a_fresh_start_and_values_are_called_approximate(out, cause):
    live = record(out)
    if cause.startswith("MuJoCo"):
        change(out, "ctrl/values", lambda values: values.__setitem__(40, 9))  # As if the engine had changed.
        with h5py.File(out / "episodes.hdf5", "r+") as file:
            facts = json.loads(file["manifest"].pop("simtake")[()])
            file["manifest/simtake"] = json.dumps(facts | {"versions": {"mujoco": "2.3.7"}})
    else:
        change(out, "checksums/values", lambda values: values.__setitem__((slice(40, None), 1), 0))
    with simtake.open(out) as (take,), pytest.warns(SimtakeWarning, match=f"approximate.*{cause}") as said:
        found = simtake.measure(take, "sensordata")["sensordata"].values
    wrong = np.flatnonzero((found != live["sensordata"]).any(axis=1))
    assert wrong.tolist() == ([40, 41] if cause.startswith("MuJoCo") else []) and len(said) == 1


def test_sleeping_bodies_and_the_callers_own_callback_change_nothing(out):
    need(hasattr(mujoco.mjtEnableBit, "mjENBL_SLEEP"), "this MuJoCo has no sleeping")
    live = record(out, steps=500, flags='<flag sleep="enable"/>')
    mujoco.set_mjcb_control(lambda model, data: data.ctrl.fill(5))
    try:
        with simtake.open(out) as (take,), warnings.catch_warnings(action="error"):
            found = simtake.measure(take, "sensordata", start=0.9)["sensordata"].values
    finally:
        mujoco.set_mjcb_control(None)
    assert_array_equal(found, live["sensordata"][450:])


def test_what_cannot_be_asked_says_why(out, tmp_path):
    with simtake.record_arrays(["/World/a"], tmp_path / "arrays", usd=False) as recorder:
        recorder.capture(0, [[0, 0, 0]], [[1, 0, 0, 0]])
    with simtake.open(tmp_path / "arrays") as (take,):
        for ask in (simtake.resimulate, simtake.contacts, lambda take: simtake.measure(take, "energy")):
            with pytest.raises(SimtakeError, match="not recorded from MuJoCo"):
                ask(take)
    record(out, steps=3)
    with simtake.open(out) as recording:
        for names, message in [
            ("sensor/tuch", "Did you mean 'sensor/touch'"),
            ("x", "sensor, actuator_force"),
            ([], "Give"),
        ]:
            with pytest.raises(SimtakeError, match=message):
                simtake.measure(recording[0], names)
        with pytest.raises(SimtakeError, match="outside the take"):
            simtake.resimulate(recording[0], 5)
        with pytest.raises(SimtakeError, match="needs a take"):
            simtake.contacts(recording)


@pytest.mark.slow
def test_memory_does_not_follow_the_length(tmp_path):
    sensors, peaks = '<framepos objtype="site" objname="tip"/>' * 400 + "</sensor>", []
    model = mujoco.MjModel.from_xml_string(SCENE.format(integrator="Euler", flags="").replace("</sensor>", sensors))
    for steps in (1500, 6000):  # 14 and 58 MB of values.
        with simtake.record(model, data := mujoco.MjData(model), tmp_path / str(steps), usd=False) as recorder:
            mujoco.mj_step(model, data, steps)
            recorder.capture()
        with simtake.open(recorder.path) as (take,):
            tracemalloc.start()
            assert_array_equal(simtake.measure(take, "sensordata")["sensordata"].values[-1], data.sensordata)
            peaks.append(tracemalloc.get_traced_memory()[1])
            tracemalloc.stop()
    assert peaks[1] < peaks[0] + 1e6
