"""What a trim or a range keeps, as each format's own reader sees it."""

import base64
import csv
import json
import re
import zlib

import h5py
import numpy as np
import pyarrow.parquet as pq
import pytest
from mcap.reader import make_reader
from numpy.testing import assert_allclose

import simtake
from simtake import Series, Take
from simtake.core.arrangement import arrange
from simtake.core.take_ops import window

UPRIGHT = [[1.0, 0, 0, 0]]


@pytest.fixture(params=["range", "trim", "merged trim"])
def export(request, tmp_path):
    """Exports from 0.25 s on. Step n lasts from n/10 s, with the action and the reward n; frames are twice as many."""
    out = tmp_path / "out"
    with simtake.record_arrays(["a"], out, usd=False) as recorder:
        for frame in range(13):
            recorder.capture(frame / 20, [[frame, 0, 0]], UPRIGHT)
            if frame == 0:
                for name, value in {"instruction": "lift", "obs/goal": 7.0, "actions/grip": 9.0}.items():
                    recorder.log(name, value)
            if frame and frame % 2 == 0:
                recorder.log("reward", frame / 2 - 1)
            if frame < 12 and frame % 2 == 0:
                recorder.log("actions/arm", frame / 2)
    if request.param != "range":
        simtake.edit_episodes(out, 0, start=0.25)
    if request.param == "merged trim":
        simtake.merge(out=tmp_path / "merged", sources=[out])
        out = tmp_path / "merged"

    def run(name, **options):
        with simtake.open(out) as recording:
            simtake.export(recording, tmp_path / name, start=0.25 if request.param == "range" else None, **options)
        return tmp_path / name

    return run


def answers_in(page):
    found = re.findall(r'octet-stream" id="(.*?)">(.*?)</script>', page.read_text("utf-8"))
    return {address: zlib.decompress(base64.b64decode(text)) for address, text in found}


@pytest.mark.slow
def test_datasets_keep_held_values_and_only_whole_steps(export):
    dataset = export("dataset", format="lerobot")
    rows = pq.read_table(next(dataset.glob("data/*/*.parquet"))).to_pydict()
    assert rows["action"] == [[3, 9], [4, 9], [5, 9]]
    assert np.ravel(rows["next.reward"]).tolist() == [3, 4, 5]
    assert np.ravel(rows["observation.state"]).tolist() == [7] * 3
    assert ["lift"] in pq.read_table(dataset / "meta/tasks.parquet").to_pydict().values()
    with h5py.File(export("demos.hdf5", format="robomimic")) as file:
        demo = file["data/demo_0"]
        assert (demo["obs/goal"][:].tolist(), demo["rewards"][:].tolist()) == ([[7]] * 3, [3, 4, 5])


@pytest.mark.slow
def test_logs_begin_with_held_values_and_repeat_no_reward(export):
    with export("table.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [rows[0][name] for name in ("time_s", "instruction", "obs/goal", "reward")] == ["0.0", "lift", "7.0", ""]
    with export("log.mcap").open("rb") as file:
        ((_, _, message),) = make_reader(file).iter_messages("/channels/instruction")
    assert (message.log_time, json.loads(message.data)) == (0, {"value": "lift"})
    with simtake.open(export("session.hdf5")) as (take,):
        assert take.channels["instruction"].at(0) == "lift"
        assert list(take.channels["reward"].values) == [2, 3, 4, 5]
    assert json.loads(answers_in(export("page.html"))["samples?take=0&index=0&page=0"]) == ["lift"]


def test_a_page_of_a_range_has_every_episode_of_an_environment_that_reset(tmp_path):
    with simtake.record_arrays(["a"], tmp_path / "out", origins=np.eye(3)[:2], usd=False) as recorder:
        for frame in range(8):
            channels = {"reward": [frame, 10 + frame]}
            recorder.capture(frame / 10, np.full((2, 1, 3), frame), [UPRIGHT] * 2, channels=channels)
            if frame in (0, 3, 5):
                recorder.end_episode(envs=1, success=frame == 3)
    with simtake.open(tmp_path / "out") as recording:
        simtake.export(recording, tmp_path / "page.html", start=0.2, end=0.5)
    answers = answers_in(tmp_path / "page.html")
    rows = [
        (row["number"], row["env"], row["frames"], row["success"]) for row in json.loads(answers["episodes?page=0"])
    ]
    assert rows == [(0, 0, 4, None), (2, 1, 2, True), (3, 1, 2, False)]
    titles = [plot["title"] for plot in json.loads(answers["contents?take=all"])["plots"]]
    plot = answers[f"plot?take=all&index={titles.index('env 1: reward')}"]
    assert_allclose(np.frombuffer(plot[8:40], "<f8"), [0, 0.1, 0.2, 0.3], atol=1e-9)
    assert np.frombuffer(plot[40:], "<f4").tolist() == [12, 13, 14, 15]


def second(**channels):
    return Take.from_arrays(["a"], [0, 1], np.zeros((2, 1, 3)), [UPRIGHT] * 2, fps=1, channels=channels)


def test_a_range_opens_on_the_value_between_two_samples():
    force = window(second(force=Series([0, 1], np.array([0.0, 8]))), 0.25).channels["force"]
    assert (force.times.tolist(), list(force.values)) == ([0, 0.75], [2, 8])


def test_no_channel_of_joined_episodes_reaches_across_a_reset():
    first = second(
        force=Series([0, 1], np.array([1.0, 2])), task=Series([0], ["lift"]), hits=Series([0], np.ones((1, 2)))
    )
    later = second(force=Series([0, 1], np.array([8.0, 9])), hits=Series([0], np.ones((1, 3))))
    channels = arrange([first, later]).lanes[0].take.channels
    assert [channels["force"].at(time) for time in (0.5, 1.5, 2, 2.5)] == [1.5, 2, 8, 8.5]
    assert [channels["task"].at(time) for time in (1.5, 2)] == ["lift", ""]
    assert [len(channels["hits"].at(time)) for time in (1.5, 2)] == [2, 3]
