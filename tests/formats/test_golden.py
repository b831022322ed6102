"""Files as each released version of a format stored them. They are never rewritten: a new version adds one."""

import shutil
from pathlib import Path

import pytest
from numpy.testing import assert_allclose

import simtake

from support import usd_poses, visible_shapes

GOLDEN = Path(__file__).with_name("golden")


@pytest.mark.parametrize("name", ["version_1.journal", "version_2.journal", "version_1.hdf5"])
def test_a_stored_recording_opens_whole(tmp_path, name):
    shutil.copy(GOLDEN / name, (tmp_path / "episodes").with_suffix(Path(name).suffix))
    with simtake.open(tmp_path) as recording:
        assert recording.metadata == {"task": "größe"}
        facts = [(take.env, take.start_time, take.times.tolist(), take.success) for take in recording]
        assert facts == [(0, 1, [0, 0.25, 0.5], None), (1, 1, [0, 0.25], True), (1, 1.5, [0], None)]
        take = recording[1]
        assert (take.paths, take.fps, take.origin.tolist(), take.metadata) == (
            ("/World/cube",),
            30,
            [2, 0, 0],
            {"seed": 7},
        )
        assert_allclose(take.positions, [[[0, 0, 0]], [[0, 1, 0]]])
        assert_allclose(take.wxyzs, [[[0, 0.6, 0, 0.8]]] * 2)
        assert_allclose(take.channels["actions"].values, [[0, 2.5], [1, 2.5]])
        assert [len(hits) for hits in take.channels["hits"].values] == [0, 1]
        assert list(take.channels["note"].values) == ["b", "b"]
        assert list(take.properties["/World/cube.visibility"].values) == ["invisible", "inherited"]
        assert take.events == [(0.25, "grasp", {"force": 2})]


def test_stored_edits_apply(tmp_path):
    for suffix in (".hdf5", ".edits.json"):
        shutil.copy(GOLDEN / f"version_1{suffix}", tmp_path / f"episodes{suffix}")
    with simtake.open(tmp_path) as (first, last):
        assert (first.success, first.metadata, first.start_time, last.number) == (False, {"task": "größe"}, 1.25, 2)


def test_edits_that_were_made_during_recording_find_their_episodes(tmp_path):
    for suffix in (".journal", ".edits.json"):
        shutil.copy(GOLDEN / f"version_2{suffix}", tmp_path / f"episodes{suffix}")
    with simtake.open(tmp_path) as recording:
        assert [(take.number, take.metadata.get("task")) for take in recording] == [(1, None), (2, "größe")]


def test_a_session_whose_tracks_share_a_table_opens():
    with simtake.open(GOLDEN / "version_1_views.hdf5") as (take,):
        assert_allclose(take.positions[1], [[body, 1, 0] for body in range(9)])


def test_a_session_with_a_near_and_a_far_episode_opens():
    with simtake.open(GOLDEN / "version_2_far.hdf5") as takes:
        found = [take.positions[:, 0].tolist() for take in takes]
        assert found == [[[x, 0, 0], [x, 1, 0]] for x in (0.5, 5334567.89123)]
        assert_allclose(takes[1].wxyzs, [[[0, 0.6, 0, 0.8]]] * 2)


def test_a_killed_stage_take_is_recovered(tmp_path):
    folder = shutil.copytree(GOLDEN / "version_1_take", tmp_path / "take")
    assert simtake.recover(folder).frames == [3]
    assert_allclose(usd_poses(folder / "Animation_tk001.usd", ["/World/b0"], [2 / 24])[0], [[[2, 0, 0]]])
    assert ["/World/new" in visible_shapes(folder / "Animation_tk001.usd", code) for code in (0, 1)] == [False, True]
