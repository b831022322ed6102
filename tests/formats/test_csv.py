"""Tables as the standard `csv` module and NumPy read them."""

import csv
import json

import mujoco
import numpy as np
import pytest

import simtake
from simtake.core import lazy
from simtake.core.series import Event, Series

from support import assert_poses, random_motion

MODEL = """<mujoco><worldbody><body name="arm" euler="10 20 30"><joint name="elbow" axis="0 1 0"/>
<joint name="rail" type="slide"/><geom size=".1" pos=".3 0 0"/></body></worldbody>
<actuator><motor name="drive" joint="elbow"/></actuator></mujoco>"""


def moving(times=(0.0, 0.1, 0.2), paths=("/World/a",), **fields):
    motion = random_motion(np.random.default_rng(0), len(times), len(paths))
    return simtake.Take.from_arrays(paths, times, *motion, **fields)


def exported(source, folder, **options):
    """Each column by its title, and the warnings."""
    warnings = simtake.export(source, folder / "out.csv", overwrite=True, **options)
    with (folder / "out.csv").open(encoding="utf-8", newline="") as stream:
        header, *rows = csv.reader(stream, strict=True)
    assert len(set(header)) == len(header)
    return dict(zip(header, map(list, zip(*rows, strict=True)), strict=True)), warnings


def test_joints_poses_and_controls_are_mujocos(tmp_path):
    model = mujoco.MjModel.from_xml_string(MODEL)
    data, states = mujoco.MjData(model), {}
    with simtake.record(model, data, tmp_path / "run", fps=100) as recorder:
        for step in range(50):
            data.ctrl = step / 7
            mujoco.mj_step(model, data)
            recorder.capture()
            mujoco.mj_kinematics(model, data)
            states[round(data.time, 6)] = np.concatenate([data.qpos, data.xpos[1], data.xquat[1]])
    with simtake.open(tmp_path / "run") as recording:
        columns, warnings = exported(recording, tmp_path)
        table = np.loadtxt(tmp_path / "out.csv", delimiter=",", skiprows=2)
        exported(recording, tmp_path, channels=["ctrl", "elbow"])
    pose = [f"arm_{part}" for part in ("x_m", "y_m", "z_m", "qw", "qx", "qy", "qz")]
    assert list(columns) == ["episode", "time_s", "elbow_rad", "rail_m", *pose]
    assert len(table) == 10 and "ctrl" in warnings[0]
    expected = np.array([states[round(time, 6)] for time in table[:, 1]])
    np.testing.assert_allclose(table[:, 2:4], expected[:, :2], atol=1e-6)
    assert_poses((table[:, 4:7], table[:, 7:]), (expected[:, 2:5], expected[:, 5:]))
    fine = np.genfromtxt(tmp_path / "out.csv", delimiter=",", names=True)
    assert fine["ctrl_drive"][:-1].tolist() == [step / 7 for step in range(50)]
    assert np.flatnonzero(~np.isnan(fine["elbow_rad"])).tolist() == list(range(0, 51, 5))


@pytest.mark.parametrize("block", [1, 1 << 20])
def test_each_sample_has_its_own_time_and_no_other(tmp_path, monkeypatch, block):
    monkeypatch.setattr(lazy, "BLOCK_BYTES", block)
    channels = {"actions": Series([-0.1, 0.05, 0.1 + 1e-12], np.array([[1, 2], [3, 4], [5, 6]]))}
    take = moving([0.0, 0.1, 0.1, 0.2], joints={"j": [1.0, 2.0, 3.0, 4.0]}, channels=channels)
    columns, _ = exported(take, tmp_path)
    assert columns["time_s"] == ["-0.1", "0.0", "0.05", "0.1", "0.1", "0.2"]
    assert columns["j_rad_or_m"] == ["", "1.0", "", "2.0", "3.0", "4.0"]
    assert columns["actions_1"] == ["2", "", "4", "6", "", ""]
    assert [float(cell) for cell in columns["a_qx"] if cell] == take.wxyzs[:, 0, 1].tolist()


def test_numbers_come_back_exactly(tmp_path):
    values = {
        "double": np.array([1 / 3, -5e-324, np.nan, -np.inf]),
        "single": np.array([0.1, 1e38, -1 / 3, 0], np.float32),
        "count": np.array([2**63 - 1, -1, 0, 1]),
        "done": np.array([True, False, True, False]),
    }
    take = moving(channels={name: Series(np.arange(4), each) for name, each in values.items()})
    columns, _ = exported(take, tmp_path, channels="channels/*")
    for name, each in values.items():
        np.testing.assert_array_equal(list(map(float if each.dtype.kind == "f" else int, columns[name])), each)


def test_text_stays_text(tmp_path):
    texts = ['a, "b"\r\nc é', "=1+1", " @SUM(A1)", "-2+3", "x\ry"]
    ragged = [np.arange(count) for count in range(5)]
    take = moving(channels={"=task": Series(np.arange(5), texts), "hits": Series(np.arange(5), ragged)})
    columns, warnings = exported(take, tmp_path, channels=["=task", "hits"])
    assert columns["'=task"] == [texts[0], "'=1+1", "' @SUM(A1)", "'-2+3", texts[4]]
    assert list(map(json.loads, columns["hits"])) == [each.tolist() for each in ragged]
    assert "formula" in warnings[0]


def test_rows_say_their_episode_environment_and_outcome(tmp_path):
    takes = [moving([0.0], number=4, env=1, success=True), moving([]), moving([0.0], number=7, env=0)]
    columns, warnings = exported(takes, tmp_path)
    assert [columns[name] for name in ("episode", "env", "success")] == [["4", "7"], ["1", "0"], ["1", ""]]
    assert "without a frame" in warnings[0]


@pytest.mark.parametrize(
    ("asked", "titles"),
    [
        (["x[0]", "joints/*"], ["x[0]", "left_1_rad_or_m", "left_2_rad_or_m"]),
        (["LEFT_2"], ["left_2_rad_or_m"]),
        (["left_?", "left_1"], ["left_1_rad_or_m", "left_2_rad_or_m"]),
        (["time_s"], ["channels/time_s"]),
        (["/World/b/*"], [f"/World/b/hand_{part}" for part in ("x_m", "y_m", "z_m", "qw", "qx", "qy", "qz")]),
    ],
)
def test_names_and_patterns_choose_columns(tmp_path, asked, titles):
    channels = {name: Series([0.0], np.ones(1)) for name in ("x[0]", "time_s")}
    joints = {"left_1": [0.0], "left_2": [0.0]}
    take = moving([0.0], ["/World/a/hand", "/World/b/hand"], joints=joints, channels=channels)
    assert list(exported(take, tmp_path, channels=asked)[0]) == ["episode", "time_s", *titles]


def test_what_has_no_place_is_named(tmp_path):
    channels = {"wrist": Series([0.0], np.zeros((1, 8, 8, 3), np.uint8)), "cloud": Series([0.0], np.zeros((1, 2000)))}
    columns, warnings = exported(moving(channels=channels, events=[Event(0.0, "grasp")]), tmp_path)
    assert len(columns) == 9
    assert all(name in " ".join(warnings) for name in ("wrist", "cloud", "events"))


@pytest.mark.parametrize(
    ("second", "asked", "message"),
    [
        ({}, None, "'reward' is a number in episode 0, but missing in episode 1"),
        ({"reward": np.ones((1, 2))}, None, r"but of shape \(2,\) in episode 1"),
        ({}, ["rewrd"], "Did you mean 'reward'"),
        ({}, [], "channels is empty"),
        ({"wrist": np.zeros((1, 8, 8, 3), np.uint8)}, ["wrist"], "cannot hold the pictures of wrist"),
    ],
)
def test_bad_input_is_explained_and_writes_nothing(tmp_path, second, asked, message):
    episodes = [{"reward": np.ones(1)}, second]
    takes = [moving(channels={name: Series([0.0], values) for name, values in each.items()}) for each in episodes]
    with pytest.raises(simtake.SimtakeError, match=message):
        exported(takes, tmp_path, channels=asked)
    assert not list(tmp_path.iterdir())
    assert exported(takes, tmp_path, channels="bodies/*")[0]["episode"] == list("000111")
