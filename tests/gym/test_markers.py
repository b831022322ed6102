"""What an environment draws only when it renders is in the replay, and not in the run."""

import json
from pathlib import Path

import numpy as np
import pytest
from marker_env import MarkerEnv, play
from numpy.testing import assert_allclose
from programs import run
from pxr import Usd

import simtake
from simtake.core.errors import SimtakeWarning
from simtake.gym import RecordEpisodes

from support import usd_matrices, visible_shapes


def assert_shows_the_markers(folder, episodes):
    assert episodes == play(MarkerEnv())
    assert simtake.verify(folder / "out").bit_identical
    with simtake.open(folder / "out") as recording:
        for number, (take, (goal, places, *_)) in enumerate(zip(recording, episodes, strict=True)):
            simtake.export(take, file := folder / f"{number}.usdc")
            stage = Usd.Stage.Open(str(file))
            for time, x in zip(take.times - take.times[0], places, strict=True):
                paths = visible_shapes(stage, time * stage.GetTimeCodesPerSecond())
                wanted = {"goal": goal, "trail": [1 + x, 1, 1], "ghost": np.negative(goal), "wall": [0, 5, 0]}
                for name, place in wanted.items():
                    (path,) = (each for each in paths if each.endswith(f"/{name}"))
                    assert_allclose(usd_matrices(stage, [path], [time])[0, 0, 3, :3], place, atol=1e-5)


def test_the_wrapper_shows_them_from_the_first_frame(tmp_path):
    assert_shows_the_markers(tmp_path, play(RecordEpisodes(MarkerEnv(), tmp_path / "out")))


@pytest.mark.slow
def test_simtake_run_shows_them_from_the_first_frame(tmp_path):
    code = f"sys.path.append({str(Path(__file__).parents[1])!r})\nfrom marker_env import *\n"
    done = run(tmp_path, code + "print(json.dumps(play(MarkerEnv())))")
    assert_shows_the_markers(tmp_path, json.loads(done.stdout))


def test_a_callback_that_fails_costs_only_the_markers(tmp_path):
    class NeedsViewer(MarkerEnv):
        def _render_callback(self):
            self.viewer.add_marker()

    with pytest.warns(SimtakeWarning, match="NeedsViewer draws only when it renders.*viewer"):
        assert play(RecordEpisodes(NeedsViewer(), tmp_path)) == play(MarkerEnv())
    assert simtake.verify(tmp_path).bit_identical
