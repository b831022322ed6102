"""`export(measure=...)`: each format, as its own reader gives it, against values that were kept during the live run."""

import base64
import copy
import csv
import json
import re
import subprocess
import sys
import tracemalloc
import zlib
from collections import defaultdict
from dataclasses import replace

import gymnasium
import h5py
import mujoco
import numpy as np
import pyarrow.parquet
import pytest
from mcap.reader import make_reader
from numpy.testing import assert_allclose, assert_array_equal

import simtake
from simtake import Event, SimtakeError
from simtake.cli import run
from simtake.gym import RecordEpisodes

SCENE = """<mujoco><option timestep="0.002"/><worldbody><geom type="plane" size="2 2 1"/>
    <body name="cube" pos="0 0 0.11"><freejoint/><geom type="box" size=".1 .1 .1"/><site name="skin" size=".2"/></body>
    <body name="arm" pos="1 0 0.5"><joint name="swing" axis="0 1 0"/><geom size="0.05" pos="0.2 0 0"/>
        <site name="tip" pos="0.2 0 0"/></body></worldbody>
    <actuator><motor name="drive" joint="swing"/></actuator>
    <sensor><touch name="touch" site="skin"/><accelerometer name="shake" site="tip"/>
        <jointpos name="angle" joint="swing"/>{}</sensor></mujoco>"""
STEP, PER_FRAME = 0.002, 10
TWO_SCENES = """
import mujoco, numpy
for name, sensor in (("a", "<clock name='clock'/>"), ("b", "")):
    model = mujoco.MjModel.from_xml_string(f'''<mujoco><worldbody><body name="{name}"><joint name="j" axis="0 1 0"/>
        <geom size=".1" pos="{len(sensor) + 1} 0 0"/></body></worldbody>
        <sensor><jointvel name="speed" joint="j"/>{sensor}</sensor></mujoco>''')
    data, seen = mujoco.MjData(model), []
    for _ in range(200):
        mujoco.mj_step(model, data)
        seen.append(data.sensordata[0])
    numpy.save(name, seen)
"""


RESETS = """
import contextlib, copy, sys, mujoco, numpy, simtake
xml = sys.argv[1].replace("</mujoco>", "<keyframe><key ctrl='7'/></keyframe></mujoco>")
model = mujoco.MjModel.from_xml_string(xml)
data, seen = mujoco.MjData(model), []

def by_hand():
    data.time, data.qpos, data.qvel = 0, model.qpos0, 0

def cleared():
    mujoco.mj_resetData(model, data)

def held():
    cleared()
    data.ctrl = 3
    mujoco.mj_forward(model, data)

resets = [tuple, lambda: mujoco.mj_resetDataKeyframe(model, data, 0), held, by_hand, cleared]
with simtake.record(model, data, "out", fps=50) if sys.argv[2] == "record" else contextlib.nullcontext() as recorder:
    for episode, reset in enumerate(resets):
        reset()
        for step in range(30):
            if step % 10 == 0:
                mujoco._functions.mj_forward(model, other := copy.copy(data))
                seen.append([*other.sensordata[1:4], *other.qfrc_smooth])
                data.ctrl, data.qfrc_applied[0] = numpy.cos(step + episode), step + episode + 1
            if episode % 2:
                mujoco.mj_step1(model, data), mujoco.mj_step2(model, data)
            else:
                mujoco.mj_step(model, data)
            if recorder:
                recorder.capture()
numpy.save("seen", seen)
"""


def record(folder, episodes=2, frames=10, sensors="", channels=(), observed=None):
    """Returns the sensors after each step, by episode: touch, three of shake, and the angle.

    `observed` gets those of each state, before the next controls are set.
    """

    def observe():
        if observed is not None:
            mujoco.mj_forward(model, other := copy.copy(data))
            observed.append(other.sensordata.copy())

    model = mujoco.MjModel.from_xml_string(SCENE.format(sensors))
    data, seen = mujoco.MjData(model), []
    data.time = 3.0
    with simtake.record(model, data, folder, fps=50, usd=False) as recorder:
        for episode in range(episodes):
            if episode:
                data.qpos, data.qvel = model.qpos0, 0
                recorder.capture()
            observe()
            for frame in range(frames):
                data.ctrl = np.sin(frame + episode)
                for _ in range(PER_FRAME):
                    mujoco.mj_step(model, data)
                    seen.append(data.sensordata.copy())
                    observe()
                recorder.capture(channels={"actions": data.ctrl, **dict.fromkeys(channels, -7.0)})
            recorder.end_episode(success=True)
    return np.reshape(seen, (episodes, frames * PER_FRAME, -1))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def live(folder):
    return record("out")


@pytest.fixture
def observed(folder):
    record("out", observed=(values := []))
    return np.reshape(values, (2, -1, 5))


@pytest.fixture
def steps_taken(monkeypatch):
    """Counts the calls of `mj_step` from when it is called."""

    def count():
        calls, step = [], mujoco.mj_step
        monkeypatch.setattr(mujoco, "mj_step", lambda *given: (calls.append(1), step(*given)))
        return calls

    return count


def export(path, source="out", **options):
    with simtake.open(source) as recording:
        return simtake.export(recording, path, **options)


def table(file):
    with open(file, newline="") as stream:  # noqa: PTH123
        return list(csv.DictReader(stream))


def column(rows, name, episode=0):
    """The times and values of the cells that are not empty."""
    own = [(row["time_s"], row[name]) for row in rows if row["episode"] == str(episode) and row[name]]
    return np.array(own, float).reshape(-1, 2).T


def topics(file):
    found = defaultdict(list)
    with open(file, "rb") as stream:  # noqa: PTH123
        for _, channel, message in make_reader(stream).iter_messages():
            if channel.message_encoding == "json":
                found[channel.topic].append((message.log_time / 1e9, json.loads(message.data)))
    return found


def plots(file, take):
    """Title to the names of the lines, the times and the lines, from the answers in a page."""
    with open(file) as page:  # noqa: PTH123
        packed = dict(re.findall(r'octet-stream" id="([^"]+)">([^<]*)', page.read()))
    answers = {address: zlib.decompress(base64.b64decode(text)) for address, text in packed.items()}
    found = {}
    for index, plot in enumerate(json.loads(answers[f"contents?take={take}"])["plots"]):
        raw, lines = answers[f"plot?take={take}&index={index}"], len(plot["lines"])
        size = 8 if int(np.frombuffer(raw[:8])[0]) & 2 else 4
        edge = 8 + 8 * ((len(raw) - 8) // (8 + size * lines))
        values = np.frombuffer(raw[edge:], f"f{size}").reshape(lines, -1)
        found[plot["title"]] = plot["lines"], np.frombuffer(raw[8:edge]), values
    return found


def test_a_table_has_a_column_with_its_unit_and_a_row_for_every_step(live):
    assert (
        run(["export", "out", "a.csv", "--measure", "sensor,contact_force/cube,actuator_force,joint_force/swing"]) == 0
    )
    rows = table("a.csv")
    assert {
        "swing_rad",
        "actions_0",
        "actuator_force_drive",
        "joint_force/swing_torque_Nm",
        "contact_force/cube_z_N",
    } <= set(rows[0])
    shake = [f"sensor/shake_{axis}_m_per_s2" for axis in "xyz"]
    for episode in (0, 1):
        for place, name in enumerate(["sensor/touch_force_N", *shake, "sensor/angle_position_rad"]):
            times, values = column(rows, name, episode)
            assert_array_equal(values, live[episode, :, place])
            assert_allclose(times, np.arange(100) * STEP, atol=1e-9)
    assert_allclose(column(rows, "contact_force/cube_z_N")[1], live[0, :, 0], atol=1e-9)
    assert live[0, :, 0].max() > 50


def test_what_is_measured_is_there_however_wide_and_whatever_channels_are_chosen():
    many = '<user dim="10197"/><framepos objtype="site" objname="tip"/>'
    live = record("out", episodes=1, frames=1, sensors=many)[0]
    for number, channels in enumerate([None, "actions"]):
        export(f"{number}.csv", measure="sensordata", channels=channels)
        export(f"{number}.mcap", measure="sensordata", channels=channels)
        rows = table(f"{number}.csv")
        assert_array_equal(column(rows, "sensordata_10204")[1], live[:, -1])
        assert ("swing_rad" in rows[0]) == (channels is None)
        assert [list(each.values()) for _, each in topics(f"{number}.mcap")["/channels/sensordata"]] == live.tolist()
    export("a.html", measure="sensordata")
    assert_allclose(plots("a.html", 0)["sensordata"][2][-1], live[:, -1], rtol=1e-6)


def test_a_range_of_a_trimmed_episode_takes_only_its_own_steps(live, steps_taken):
    assert run(["episodes", "out", "--episode", "1", "--start", "0.04"]) == 0
    calls = steps_taken()
    export("a.csv", measure="sensor/shake", episode=1, start=0.051, end=0.08, fps=100)
    times, values = column(table("a.csv"), "sensor/shake_x_m_per_s2", 1)
    assert_array_equal(values, live[1, 45:61, 1])  # The first is the one in force as the range opens.
    assert_allclose(times, [0, *np.arange(0.001, 0.03, STEP)], atol=1e-9)
    assert len(calls) == 21


def test_mcap_has_every_step_of_a_range_across_episodes(steps_taken):
    live, calls = record("out", episodes=4), steps_taken()
    export("a.mcap", measure=["sensor/shake", "sensor/angle"], start=0.32, end=0.5)  # Episodes begin 0.22 s apart.
    found = topics("a.mcap")
    expected = np.vstack([live[1, 50:], live[2, :31]])
    assert [list(each.values()) for _, each in found["/channels/sensor/shake"]] == expected[:, 1:4].tolist()
    assert [each["position_rad"] for _, each in found["/channels/sensor/angle"]] == expected[:, 4].tolist()
    assert list(found["/channels/sensor/shake"][0][1]) == ["x_m_per_s2", "y_m_per_s2", "z_m_per_s2"]
    times = [time for time, _ in found["/channels/sensor/angle"]]
    assert_allclose(times, np.append(np.arange(50) * STEP, 0.12 + np.arange(31) * STEP), atol=1e-8)
    assert len(calls) == 81


@pytest.mark.parametrize(
    ("options", "rows"), [({}, slice(0, 100, 10)), ({"start": 0.04, "fps": 25}, slice(20, 100, 20))]
)
def test_a_dataset_has_features_that_line_up_with_its_state(observed, options, rows):
    warnings = export("set", format="lerobot", measure="sensor", state="swing", task="Swing", **options)
    assert not [each for each in warnings if "sensor" in each]
    frames = pyarrow.parquet.read_table("set/data").to_pydict()
    expected = observed[:, :-1][:, rows].reshape(-1, 5).astype(np.float32)
    assert_array_equal(frames["observation.sensor.shake"], expected[:, 1:4])
    assert_array_equal(frames["observation.sensor.touch"], expected[:, 0])
    assert_allclose(frames["observation.sensor.angle"], frames["observation.state"], atol=1e-7)
    with open("set/meta/info.json") as info, open("set/meta/stats.json") as stats:  # noqa: PTH123
        feature, found = json.load(info)["features"]["observation.sensor.shake"], json.load(stats)
    assert feature == {"dtype": "float32", "shape": [3], "names": [f"sensor/shake.{a}_m_per_s2" for a in "xyz"]}
    assert_allclose(found["observation.sensor.shake"]["std"], expected[:, 1:4].std(axis=0), atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("by", ["record", "run"])
def test_a_first_frame_is_measured_as_the_reset_left_it_and_not_under_the_first_action(by):
    before = [sys.executable, "-m", "simtake", "run", "--out", "out", "--fps", "50", "--"] if by == "run" else []
    subprocess.run([*before, sys.executable, "-c", RESETS, SCENE.format(""), by], check=True, capture_output=True)
    export("set", format="lerobot", measure=["sensor/shake", "qfrc_smooth"], task="Swing")
    frames = pyarrow.parquet.read_table("set/data").to_pydict()
    found = np.hstack([frames["observation.sensor.shake"], frames["observation.qfrc_smooth"]])
    assert_array_equal(found, np.load("seen.npy").astype(np.float32))


def test_a_measurement_can_be_part_of_the_state(observed):
    export("set", format="lerobot", measure="sensor/touch", state=["swing", "sensor/touch"])
    state = pyarrow.parquet.read_table("set/data").to_pydict()["observation.state"]
    assert_allclose(state, observed[:, :-1:10, [4, 0]].reshape(-1, 2), rtol=1e-6)


@pytest.mark.parametrize("options", [{}, {"start": 0.04, "end": 0.1}, {"resample": True, "fps": 100}])
def test_a_session_keeps_the_measurements_and_their_units(live, options):
    assert run(["episodes", "out", "--episode", "0", "--drop"]) == 0
    export("a.hdf5", measure="sensor/shake", **options)
    rows = slice(20, 51) if "start" in options else slice(None)
    with h5py.File("a.hdf5") as file:
        (episode,) = file["episodes"].values()
        series = episode["simtake/channels/sensor%2Fshake"]
        assert_array_equal(series["values"], live[1, rows, 1:4])
        assert_allclose(series["times"][::10], episode["meta/time/sim_time"][:: 1 + ("fps" in options)][:10])
    export("a.csv", "a.hdf5")
    assert_array_equal(column(table("a.csv"), "sensor/shake_z_m_per_s2")[1], live[1, rows, 3])
    assert "fps" in options or simtake.verify("a.hdf5").bit_identical


@pytest.mark.parametrize("format", ["isaaclab", "robomimic"])
def test_demonstrations_have_them_as_observations_beside_the_joints(observed, format):
    export("a.hdf5", format=format, measure="sensor")
    with h5py.File("a.hdf5") as file:
        demo = file["data/demo_1"]
        assert_array_equal(demo["obs/sensor_shake"], observed[1, :-1:10, 1:4])
        assert_allclose(demo["obs/sensor_angle"], demo["obs/joint_pos"], atol=1e-7)
        if format == "robomimic":
            assert_array_equal(demo["next_obs/sensor_shake"], observed[1, 10::10, 1:4])


def test_environments_are_measured_where_they_lie_on_their_timeline():
    makers = [lambda steps=steps: gymnasium.make("Reacher-v5", max_episode_steps=steps) for steps in (4, 7, 5)]
    vector, live = gymnasium.vector.SyncVectorEnv(makers, autoreset_mode="SameStep"), []
    with RecordEpisodes(vector, "out") as env:
        env.reset(seed=0)
        for step in range(6):
            env.step(np.full((3, 2), 0.1 * step + 0.1, np.float32) * [[1], [0.5], [-1]])
            live.append(vector.envs[1].unwrapped.data.qacc.copy())  # Of the second of two steps of 0.01 s.
    options = {"measure": "qacc", "envs": [0, 1], "start": 0.04, "end": 0.1}
    export("a.mcap", **options)
    found = topics("a.mcap")
    assert [each["value"] for _, each in found["/env_1/channels/qacc"][1::2]] == np.array(live)[2:5].tolist()
    assert len(found["/env_0/channels/qacc"]) == 7 and "/env_2/channels/qacc" not in found
    export("a.html", **options)
    _, times, lines = plots("a.html", "all")["env 1: qacc"]
    assert_allclose(lines.T[1::2], live[2:5], rtol=1e-6)
    assert_allclose(times, np.arange(7) * 0.01, atol=1e-9)


def test_a_page_plots_them_first(live):
    export("a.html", measure=["sensor/shake", "qacc"], start=0.1)
    assert list(plots("a.html", 1))[:3] == ["sensor/shake", "qacc", "Joints"]
    names, times, lines = plots("a.html", 1)["sensor/shake"]
    assert names == ["x_m_per_s2", "y_m_per_s2", "z_m_per_s2"]
    assert_allclose(lines.T, live[1, 50:, 1:4], rtol=1e-6)
    assert_allclose(times, np.arange(50) * STEP, atol=1e-9)


def test_a_clash_of_names_loses_neither():
    live = record("out", channels=["sensor/touch", "obs/sensor_angle"])
    warnings = export("a.csv", measure=["sensor/touch", "ctrl"], channels=["sensor/touch", "ctrl"])
    assert any("measured/sensor/touch, measured/ctrl" in each for each in warnings)
    rows = table("a.csv")
    assert set(column(rows, "sensor/touch")[1]) == {-7} and len(column(rows, "ctrl_drive")[1])
    assert_array_equal(column(rows, "measured/sensor/touch_force_N")[1], live[0, :, 0])
    export("a.hdf5", format="isaaclab", measure="sensor/angle")
    with h5py.File("a.hdf5") as file:
        assert set(file["data/demo_0/obs/sensor_angle"]) == {-7}
        assert_array_equal(file["data/demo_0/obs/measured_sensor_angle"], live[0, 10::10, 4:])


@pytest.mark.slow
def test_each_scene_and_source_has_what_its_model_can_measure(live, tmp_path):
    command = [sys.executable, "-m", "simtake", "run", "--out", "two", "--", sys.executable, "-c", TWO_SCENES]
    subprocess.run(command, check=True, capture_output=True)
    with pytest.raises(SimtakeError, match="no 'sensor/sped' to measure"):
        export("a.csv", "two", measure=["sensor/clock", "sensor/sped"])
    assert not list(tmp_path.glob("*.csv"))
    for file in ("a.csv", "a.html", "a.hdf5"):
        warnings = export(file, "two", measure=["sensor/speed", "sensor/clock"])
        assert any("has no 'sensor/clock' to measure" in each for each in warnings)
    first, second = (table(file) for file in sorted(tmp_path.glob("a*.csv")))
    assert "sensor/clock_0" in first[0] and "sensor/clock_0" not in second[0]
    assert_array_equal(column(first, "sensor/speed_velocity_rad_per_s")[1], np.load("a.npy"))
    assert_array_equal(column(second, "sensor/speed_velocity_rad_per_s", 1)[1], np.load("b.npy"))
    assert_allclose(plots("a.html", 1)["sensor/speed"][2][0], np.load("b.npy"), rtol=1e-6)
    with simtake.open(next(tmp_path.glob("a_scene*.hdf5"))) as (take,):
        assert_array_equal(take.channels["sensor/speed"].values[:, 0], np.load("b.npy"))
    assert run(["export", "out", "two", "tables", "--format", "csv", "--measure", "sensor"]) == 0
    assert_array_equal(column(table("tables/out.csv"), "sensor/angle_position_rad", 1)[1], live[1, :, 4])
    assert_array_equal(column(table("tables/two.csv"), "sensor/speed_velocity_rad_per_s")[1], np.load("a.npy"))


@pytest.mark.slow
def test_many_episodes_are_each_simulated_once_and_are_not_held_in_memory(steps_taken):
    live = record("out", episodes=34, frames=2, sensors='<user dim="8000"/>')
    export("warm.hdf5", episode=0, measure="sensordata")
    calls = steps_taken()
    tracemalloc.start()
    export("a.hdf5", measure="sensordata")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(calls) == 34 * 20 and peak < live.nbytes / 3
    with simtake.open("a.hdf5") as recording:
        assert_array_equal([take.channels["sensordata"].values for take in recording], live)


def test_approximate_values_and_damage_are_reported(live):
    with simtake.open("out") as recording:
        take = recording[0]
        older = replace(take, provenance={**take.provenance, "versions": {"mujoco": "3.0.0"}})
        assert any("approximate" in each for each in simtake.export(older, "a.csv", measure="energy"))
        damaged = replace(take, complete=False, events=[Event(0.1, "damaged")])
        assert any("lost to damage" in each for each in simtake.export(damaged, "b.csv", measure="energy"))
        with pytest.raises(SimtakeError, match=r"Episode 0 lost records after 0\.1 s"):
            simtake.export(damaged, "set", format="lerobot", measure="energy")


def test_what_cannot_be_measured_is_refused_and_nothing_is_written(live, tmp_path):
    with pytest.raises(SimtakeError, match=r"as usdc with measure .* needs hdf5, html, .*mcap, csv\."):
        export("a.usdc", measure="energy")
    with pytest.raises(SimtakeError, match=r"no 'sensor/tuch' to measure.*sensor/touch"):
        export("a.csv", measure=["energy", "sensor/tuch"])
    with pytest.raises(SimtakeError, match="Give the names of what to measure"):
        export("a.csv", measure=[])
    poses = simtake.Take.from_arrays(["/a"], [0, 1], np.zeros((2, 1, 3)), np.tile([1.0, 0, 0, 0], (2, 1, 1)))
    with pytest.raises(SimtakeError, match="not recorded from MuJoCo"):
        simtake.export(poses, "a.csv", measure="energy")
    assert not list(tmp_path.glob("a.*"))
