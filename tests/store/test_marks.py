"""Marks stay on their episodes, and a folder's USD animations show what its edits leave."""

import subprocess
import sys

import numpy as np
import pytest
from pxr import Usd

import simtake

from support import contents, usd_poses

TURN = [1, 0, 0, 0]


def record(out, episodes, **options):
    """Each lasts two seconds, in which x goes from 0 to 2. Its y is the episode's number."""
    with simtake.record_arrays(["a"], out, fps=1, **options) as recorder:
        for episode in range(episodes):
            for frame in range(3):
                recorder.capture(frame, [[frame, episode, 0]], [TURN])


def capture_all(recorder, frames):
    for frame in frames:
        recorder.capture(frame, np.full((3, 1, 3), frame), np.tile(TURN, (3, 1, 1)))


def seconds(file):
    stage = Usd.Stage.Open(str(file))
    return stage.GetEndTimeCode() / stage.GetTimeCodesPerSecond()


@pytest.mark.slow
def test_two_processes_mark_at_once(tmp_path):
    record(tmp_path, 60, usd=False)
    script = """import sys, simtake; edit = simtake.edit_episodes; print(flush=True); input()
for number in range(int(sys.argv[2]), 60, 2): edit(sys.argv[1], number, outcome="success")"""
    markers = [subprocess.Popen([sys.executable, "-c", script, tmp_path, first], stdin=-1, stdout=-1) for first in "01"]
    for marker in markers:
        marker.stdout.readline()
    for marker in markers:
        marker.stdin.write(b"\n")
        marker.stdin.flush()
    assert [marker.communicate() and marker.returncode for marker in markers] == [0, 0]
    with simtake.open(tmp_path) as recording:
        assert [take.success for take in recording] == [True] * 60


@pytest.mark.slow
def test_a_mark_follows_its_episode_when_an_earlier_one_is_discarded(tmp_path):
    def marks():
        with simtake.open(tmp_path) as recording:
            return {take.env: (take.success, take.metadata.get("task")) for take in recording}

    with simtake.record_arrays(["a"], tmp_path, origins=np.eye(3)) as recorder:
        capture_all(recorder, range(3))
        simtake.edit_episodes(tmp_path, 0, task="discarded")
        simtake.edit_episodes(tmp_path, 1, outcome="success")
        recorder.discard_episode(envs=[0])
        assert marks() == {1: (True, None), 2: (None, None)}
        simtake.edit_episodes(tmp_path, 1, task="last")
    assert marks() == {1: (True, None), 2: (None, "last")}
    simtake.edit_episodes(tmp_path, 0, task="first")
    assert marks() == {1: (True, "first"), 2: (None, "last")}


def test_animations_follow_trims_drops_and_their_undoing(tmp_path):
    record(tmp_path, 3)
    recorded = contents(tmp_path)
    simtake.edit_episodes(tmp_path, 0, dropped=True)
    simtake.edit_episodes(tmp_path, 2, start=1)
    assert sorted(file.name[-9:-4] for file in tmp_path.glob("*_tk*")) == ["tk002", "tk002", "tk003", "tk003"]
    assert seconds(tmp_path / "Animation_tk003.usd") == 1
    assert usd_poses(tmp_path / "Animation_tk003.usd", ["/World/a"], [0])[0].tolist() == [[[1, 2, 0]]]
    simtake.edit_episodes(tmp_path, None, reset=True)
    assert contents(tmp_path) == recorded


@pytest.mark.parametrize("usd", [True, False])
def test_a_trim_during_recording_is_baked_at_close_if_anything_is(tmp_path, usd):
    record(tmp_path, 1, usd=usd)
    with simtake.record_arrays(["a"], tmp_path, append=True, usd=usd) as recorder:
        for frame in range(3):
            recorder.capture(frame, [[frame, 0, 0]], [TURN])
        simtake.edit_episodes(tmp_path, None, end=1)
        assert not list(tmp_path.glob("*_tk*"))
    assert [seconds(file) for file in tmp_path.glob("Animation*")] == [1, 1] * usd


def test_the_animation_of_several_environments_follows_appends_and_drops(tmp_path):
    with simtake.record_arrays(["a"], tmp_path, origins=np.eye(3)) as recorder:
        capture_all(recorder, range(3))
    with simtake.record_arrays(["a"], tmp_path, origins=np.eye(3), append=True, usd=False) as recorder:
        capture_all(recorder, range(3))
    assert seconds(tmp_path / "Animation_tk001.usd") >= 4
    simtake.edit_episodes(tmp_path, [1, 4], dropped=True)
    stage = Usd.Stage.Open(str(tmp_path / "Animation_tk001.usd"))
    assert stage.GetPrimAtPath("/World/envs").GetChildrenNames() == ["env_0", "env_2"]
