"""Files as each released version of a format stored them. They are never rewritten: a new version adds one."""

import shutil
from pathlib import Path

import pytest
from numpy.testing import assert_allclose

import simtake

GOLDEN = Path(__file__).with_name("golden")


@pytest.mark.parametrize("name", ["version_1.journal", "version_1.hdf5"])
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
