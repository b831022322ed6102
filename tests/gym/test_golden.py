"""A journal of steps as version 1 wrote it: 1 N pushes 1 kg for two steps, each of two Euler steps of 0.25 s."""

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
