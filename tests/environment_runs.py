"""Holds a recording of `environment_program` under `simtake run` to what that program saw without it."""

import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from pxr import Usd

import simtake

from support import usd_matrices, visible_shapes

PROGRAM = Path(__file__).with_name("environment_program.py")


def seen_by_program(name, file, *prefix):
    done = subprocess.run([*prefix, sys.executable, PROGRAM, name, file], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return pickle.loads(file.read_bytes())


def check_environment(name, folder):
    out = folder / "recording"
    plain = seen_by_program(name, folder / "plain.pickle")
    watched = seen_by_program(name, folder / "run.pickle", sys.executable, "-m", "simtake", "run", "--out", out, "--")
    assert_equal(watched, plain)

    result = simtake.verify(out)
    assert result.bit_identical and not result.mismatches, str(result)
    assert [(each.steps, each.unchecked) for each in result.episodes] == [(each["steps"], 0) for each in plain]
    with simtake.open(out) as recording:
        for number, (take, episode) in enumerate(zip(recording, plain, strict=True)):
            _check_states(take, episode)
            simtake.export(take, file := folder / f"{number}.usdc")
            _check_scene(Usd.Stage.Open(str(file)), take.duration, episode)
    for goal, place in plain[0]["goals"].items():
        assert np.linalg.norm(place - plain[1]["goals"][goal]) > 0.01


def _check_states(take, episode):
    """The take begins where the reset ended, and ends with the last action."""
    (start, end), states = episode["clock"], take.simulation["state"].values
    assert round((end - start) / episode["timestep"]) == episode["steps"]
    assert (states[0][0], states[-1][0]) == (start, end)
    assert_array_equal(states[-1][1 : 1 + len(episode["qpos"])], episode["qpos"])


def _check_scene(stage, time, episode):
    """At the end, each goal is where the environment says, and each shape where MuJoCo has one."""
    paths = visible_shapes(stage, time * stage.GetTimeCodesPerSecond())
    paths = [path for path in paths if stage.GetPrimAtPath(path).GetTypeName() != "BasisCurves"]
    places = usd_matrices(stage, paths, [time])[0, :, 3, :3]
    for goal, place in episode["goals"].items():
        assert_allclose(places[[path.endswith(f"/{goal}") for path in paths]], [place], atol=1e-5)
    gaps = np.linalg.norm(places[:, None] - episode["shapes"], axis=-1)
    assert [path for path, gap in zip(paths, gaps.min(axis=1), strict=True) if gap > 1e-5] == []
    assert gaps.min(axis=0).max() <= 1e-5
