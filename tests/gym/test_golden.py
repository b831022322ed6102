"""Journals of steps as each version wrote them: 1 N pushes 1 kg for two steps, each two Euler steps of 0.25 s."""

from pathlib import Path

import mujoco
import pytest
from numpy.testing import assert_allclose

import simtake


@pytest.mark.skipif(mujoco.__version__ != "4.2.0", reason="its compiled model loads only in MuJoCo 4.2.0")
def test_the_first_version_of_steps_still_opens():
    with simtake.open(Path(__file__).parent / "golden/steps-v1") as recording:
        (take,) = recording
        assert (take.success, take.metadata["seed"], take.metadata["action_names"]) == (True, 7, ["x"])
        assert_allclose(take.times, [0, 0.5, 1])
        assert_allclose(take.positions[:, 0, 0], [0, 3 / 16, 10 / 16])
        expected = {"observation": [[0], [0.5], [1]], "actions": [[1], [1]], "reward": [2, 2], "terminated": [0, 1]}
        for name, values in expected.items():
            assert_allclose(take.channels[name].values, values)


@pytest.mark.filterwarnings("ignore:.*(was never closed|MuJoCo)")
def test_the_second_version_of_steps_still_opens():
    """Two environments push opposite ways. Before the second step, the gear is doubled and the goal is moved."""
    folder = Path(__file__).parent / "golden/steps-v2"
    with simtake.open(folder) as recording:
        assert [[event.name for event in take.events] for take in recording] == [[], ["arrived"]]
        for take, sign, seed in zip(recording, (1, -1), (7, 8), strict=True):
            assert (take.success, take.complete, take.metadata["seed"]) == (True, True, seed)
            assert_allclose(take.times, [0, 0.5, 1])
            assert_allclose(sign * take.positions[:, 0, 0], [0, 3 / 16, 13 / 16])
            assert_allclose(take.positions[:, 1, 1], [2, 2, 3])
            signed = {"observation": [[0], [0.5], [1.5]], "actions": [[1], [1]], "info/place": [3 / 16, 13 / 16]}
            for name, values in signed.items():
                assert_allclose(sign * take.channels[name].values[:], values)
            assert_allclose([take.channels[name].values for name in ("reward", "terminated")], [[2, 2], [0, 1]])
    assert simtake.verify(folder, tolerance=1e-12)
