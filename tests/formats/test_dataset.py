"""`Dataset` against what the policy itself saw and did, and recordings in other processes."""

import multiprocessing
import pickle
from concurrent.futures import ProcessPoolExecutor

import gymnasium
import mujoco
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from training_scenes import INHERITED, STILL, picture, read_shuffled, record_counting

import simtake
from simtake.core.errors import InputError, StateError
from simtake.core.take_ops import window
from simtake.gym import RecordEpisodes

KEYS = ["observation", "actions", "reward", "truncated"]
ARM = """<mujoco><worldbody><body name="upper"><joint name="shoulder" axis="0 1 0"/><geom size=".1" pos=".3 0 0"/>
<body name="lower" pos=".6 0 0"><joint name="elbow" axis="0 1 0"/><geom size=".1" pos=".3 0 0"/></body></body>
</worldbody><actuator><motor joint="shoulder"/><motor joint="elbow"/></actuator></mujoco>"""


def firsts(dataset, key="observation/state"):
    return [int(item[key][0, 0]) for item in dataset]


@pytest.fixture
def counting(tmp_path):
    return record_counting(tmp_path / "out")


@pytest.mark.parametrize("cache_bytes", [1 << 30, 0])
def test_each_window_holds_what_a_gymnasium_policy_saw_did_and_got(tmp_path, cache_bytes):
    episodes = []
    with RecordEpisodes(gymnasium.make("Reacher-v5", max_episode_steps=7), tmp_path / "out") as env:
        env.action_space.seed(0)
        for seed in range(3):
            (seen, _), rows = env.reset(seed=seed), []
            for _ in range(7):
                following, reward, _, truncated, _ = env.step(action := env.action_space.sample())
                rows.append((seen, action, reward, truncated))
                seen = following
            episodes.append(rows)
    dataset = simtake.Dataset(tmp_path / "out", keys=KEYS, horizon=3, cache_bytes=cache_bytes)
    expected = [rows[first : first + 3] for rows in episodes for first in range(5)]
    assert len(dataset) == len(expected)
    for item, rows in zip(dataset, expected, strict=True):
        assert list(item) == KEYS
        for key, values in zip(KEYS, zip(*rows, strict=True), strict=True):
            assert_array_equal(item[key], np.array(values), strict=True)
    assert dataset.locate(-1) == (tmp_path / "out" / "episodes.hdf5", 2, pytest.approx(4 * 0.02))


def test_joints_and_bodies_are_paired_with_the_controls_that_followed(tmp_path):
    model, seen = mujoco.MjModel.from_xml_string(ARM), {}
    data, rng = mujoco.MjData(model), np.random.default_rng(0)
    with simtake.record(model, data, tmp_path / "out", usd=False) as recorder:
        for _ in range(100):
            data.ctrl = rng.normal(size=2)
            mujoco.mj_kinematics(model, data)
            seen[round(data.time, 6)] = [each.copy() for each in (data.qpos, data.qvel, data.ctrl, data.xpos[2])]
            mujoco.mj_step(model, data)
            recorder.capture()
    dataset = simtake.Dataset(tmp_path / "out", ["joints", "elbow.vel", "ctrl", "lower"])
    assert len(dataset) == 12
    for index, item in enumerate(dataset):
        qpos, qvel, ctrl, position = seen[round(dataset.locate(index).time, 6)]
        assert_array_equal([item["joints"][0], item["ctrl"][0]], [qpos, ctrl])
        assert_array_equal(item["elbow.vel"], qvel[1:])
        assert_allclose(item["lower"][0, :3], position, atol=1e-6)


def test_slower_pictures_and_texts_are_held_and_a_group_gives_each_channel(counting):
    dataset = simtake.Dataset(counting, ["observation", "actions", "instruction"], horizon=3)
    item = dataset[5]
    assert dataset.keys == tuple(item) == ("observation/state", "observation/wrist", "actions", "instruction")
    assert_array_equal(item["observation/state"][:, 0], [101, 102, 103])
    assert_array_equal(item["actions"], -item["observation/state"])
    assert_array_equal(item["observation/wrist"], [picture(1, 0), picture(1, 2), picture(1, 2)])
    assert item["instruction"] == ["task 1"] * 3


def test_an_item_can_be_changed_without_changing_the_dataset(counting):
    dataset = simtake.Dataset(counting, ["observation"])
    for rows in dataset[0].values():
        rows += 1
    assert_array_equal(dataset[0]["observation/wrist"][0], picture(0, 0))
    assert firsts(dataset)[0] == 0


def test_trims_drops_marks_and_several_recordings_count(counting, tmp_path):
    other = record_counting(tmp_path / "other", [4], first=7)
    simtake.edit_episodes(counting, 0, start=0.1, end=0.4)
    simtake.edit_episodes(counting, 2, dropped=True)
    keys = ["observation/state", "actions"]
    assert firsts(simtake.Dataset([counting, other], keys, 3)) == [1, 2, *range(100, 107), 700, 701]
    assert firsts(simtake.Dataset([counting, other], keys, 3, success=True)) == [1, 2, 700, 701]
    simtake.edit_episodes(counting, 0, outcome="failure")
    with simtake.open(counting) as recording:
        assert firsts(simtake.Dataset(recording, keys, 4, success=False)) == [1, *range(100, 106)]
        assert firsts(simtake.Dataset(recording[0], keys, 4)) == [1]


def test_no_window_crosses_a_jump_or_a_pause():
    times = np.array([0, 1, 2, 3, 3, 4, 5, 6, 6, 7, 20, 21, 22]) / 10
    places = np.array([0, 1, 2, 3, 50, 51, 52, 53, 53, 54, 80, 81, 82.0])
    positions = places[:, None, None] * [1, 0, 0]
    take = simtake.Take.from_arrays(["/World/a"], times, positions, np.tile(STILL, (len(times), 1, 1)))
    assert firsts(simtake.Dataset(take, ["a"], 3), "a") == [0, 50, 51, 52, 80]


def test_environments_that_reset_alone_give_windows_of_one_episode(tmp_path):
    wxyzs, clocks = np.tile(STILL, (2, 1, 1)), np.array([0.0, 1000])
    with simtake.record_arrays(["/World/a"], tmp_path / "out", origins=np.eye(2, 3), fps=10, usd=False) as recorder:
        for step in range(8):
            recorder.capture(step / 10, np.full((2, 1, 3), step), wxyzs, channels={"observation": clocks[:, None]})
            clocks += 1
            if step == 2:
                recorder.end_episode(envs=[1])
                clocks[1] = 2000
    found = sorted(tuple(item["observation"][:, 0]) for item in simtake.Dataset(tmp_path / "out", "observation", 3))
    assert found == [(first, first + 1, first + 2) for first in (*range(6), 1000, 2000, 2001, 2002)]


def test_short_episodes_are_counted_in_a_warning(counting):
    with pytest.warns(simtake.SimtakeWarning, match="leaves out 1 episode with fewer than 5 steps"):
        assert len(simtake.Dataset(counting, ["actions"], 5)) == 2 + 5


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"keys": ["action"]}, r"episodes.hdf5: Episode 0 has nothing called 'action'. Did you mean 'actions'\?"),
        ({"keys": []}, "keys is empty"),
        ({"horizon": 10}, "No episode has 10 steps without a break: the most is 9"),
        ({"horizon": 0}, "at least 1"),
        ({"horizon": 1.5}, "whole number"),
        ({"success": "yes"}, "True, False or None"),
    ],
)
def test_what_cannot_be_a_dataset_is_refused(counting, arguments, message):
    with pytest.raises(InputError, match=message):
        simtake.Dataset(counting, **{"keys": ["actions"], **arguments})


def test_a_recording_of_another_shape_is_named(counting, tmp_path):
    with simtake.record_arrays(["/World/a"], tmp_path / "other", usd=False) as recorder:
        for step in range(2):
            recorder.capture(step / 10, [[step, 0, 0]], STILL, channels={"actions": np.zeros(3)})
    with pytest.raises(InputError, match=r"other.*'actions' of shape \(3,\), and the first episode has .* \(2,\)"):
        simtake.Dataset([counting, tmp_path / "other"], ["actions"])


@pytest.mark.parametrize("method", ["fork", "spawn"])
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_workers_read_a_dataset_a_recording_and_a_take_at_once(counting, method):
    with simtake.open(counting) as recording:
        INHERITED[:] = simtake.Dataset(counting, ["observation"], 2), recording, recording[1]
        given = [list(INHERITED) if method == "spawn" else None] * 4
        with ProcessPoolExecutor(2, multiprocessing.get_context(method)) as pool:
            answers = pool.map(read_shuffled, range(4), given)
            assert [read_shuffled(9), *answers] == [(3, 1, 3)] * 5


def test_a_pickle_is_small_and_unmoved_by_later_edits_appends_and_directories(counting, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    simtake.edit_episodes(counting, 1, start=0.2)
    with simtake.open("out") as recording:
        pickled = pickle.dumps((simtake.Dataset("out", ["observation"], 2), recording, recording[1]))
    assert len(pickled) < picture(0, 0).nbytes
    monkeypatch.chdir(counting)
    simtake.edit_episodes(counting, 0, dropped=True)
    simtake.edit_episodes(counting, 1, start=0.4)
    record_counting(counting, [3], append=True)
    dataset, recording, take = pickle.loads(pickled)
    with recording:
        assert [len(each.times) for each in recording] == [6, 7, 4]
    assert take.positions[0][0, 0] == 2
    assert_array_equal(dataset[5]["observation/wrist"], [picture(1, 2)] * 2)


def test_a_pickle_of_a_replaced_recording_says_so(counting):
    with simtake.open(counting) as recording:
        pickled = pickle.dumps(recording[0])
    record_counting(counting, first=5, overwrite=True)
    with pytest.raises(StateError, match="has been replaced since it was opened"):
        pickle.loads(pickled)


def test_a_take_that_was_changed_is_pickled_with_its_own_values(counting):
    with simtake.open(counting) as recording:
        pickled = pickle.dumps(window(recording[1], 0.2, 0.5))
    (counting / "episodes.hdf5").unlink()
    take = pickle.loads(pickled)
    assert_allclose(take.positions[:, 0, 0], [2, 3, 4, 5])
    assert_array_equal(take.channels["observation/wrist"].values[1], picture(1, 4))


@pytest.mark.parametrize("name", ["take.usdc", "demos.hdf5"])
def test_recordings_of_other_formats_are_pickled_too(counting, tmp_path, name):
    with simtake.open(counting) as recording:
        simtake.export(recording[1], tmp_path / name, **({"format": "isaaclab"} if "demos" in name else {}))
    with simtake.open(tmp_path / name) as recording, pickle.loads(pickle.dumps(recording)) as again:
        assert_array_equal(again[0].positions, recording[0].positions)
        assert_array_equal(pickle.loads(pickle.dumps(recording[0])).times, recording[0].times)
