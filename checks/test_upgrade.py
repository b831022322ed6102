"""Recordings of MuJoCo 3.3.7, opened with the pinned MuJoCo. Run by `make check-interop`, which sets OLD_PYTHON."""

import os
import runpy
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from pxr import Usd

import simtake

from support import contents, usd_poses, visible_shapes

FILE = Path(__file__).with_name("upgrade_program.py")
PROGRAM = runpy.run_path(str(FILE))
TIMESTEP, STEPS_PER_FRAME = 0.002, 10


def drift(a, b):
    """By verify's name for a quantity, its largest difference between two runs, at each episode and step."""
    return {name: np.linalg.norm(a[name] - b[name], axis=-1).max(axis=-1) for name in a}


def run(python, folder, how):
    """By quantity, the (episode, step, body, 3) values that MuJoCo gave the program."""
    prefix = [python, "-m", "simtake", "run", "--fps", "50", "--out", folder / how, "--"] if how == "run" else []
    how = "edited" if prefix else how
    status = subprocess.run([*prefix, python, FILE, folder, how]).returncode
    assert status == (-signal.SIGKILL if how == "killed" else 0)
    return dict(np.load(folder / f"{how}.npz"))


@pytest.fixture(scope="module")
def new(tmp_path_factory):
    """By MuJoCo alone, what the new version makes of the same inputs: with the edits, and without."""
    return {how: run(sys.executable, tmp_path_factory.mktemp(how), how) for how in ("edited", "unedited")}


@pytest.fixture(scope="module", params=["recorded", "killed", "run"])
def old(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("old")
    values = run(os.environ["OLD_PYTHON"], folder, request.param)
    (folder / "scene.xml").unlink()
    assert simtake.recover(folder / request.param).recovered == (request.param == "killed")
    return folder / request.param, values


@pytest.mark.parametrize("tolerance", [1e-9, 1e-3, 0.1, 1000])
def test_verify_reports_the_true_drift_and_not_that_of_lost_edits(old, new, tolerance):
    folder, was = old
    true, lost = (drift(was, new[how]) for how in ("edited", "unedited"))
    assert 1e-3 < true["position"].max() < 0.2 and lost["position"].min() > 0.29
    result = simtake.verify(folder, tolerance=tolerance, on_mismatch=lambda _: None)
    assert "3.3.7" in result.mismatches[0] and len(result.episodes) == PROGRAM["EPISODES"]
    assert result.episodes[0].difference or tolerance == 1000
    for verdict in result.episodes:
        sizes = {quantity: each[verdict.episode, ::STEPS_PER_FRAME] for quantity, each in true.items()}
        reported = [each for each in verdict.differences or [verdict.largest] if each.quantity in sizes]
        assert reported
        for each in reported:
            assert each.size == pytest.approx(sizes[each.quantity][each.frame], rel=1e-6)
        earlier = slice(verdict.difference and verdict.difference.frame)
        assert max(each[earlier].max() for each in sizes.values()) <= tolerance
    assert result.ok == (tolerance == 1000)


def test_it_plays_back_as_the_old_version_simulated_it(old, tmp_path):
    folder, positions = old[0], old[1]["position"]
    with simtake.open(folder) as recording:
        assert len(recording) == PROGRAM["EPISODES"]
        for number, take in enumerate(recording):
            assert_allclose(take.positions, positions[number, ::STEPS_PER_FRAME], atol=1e-6)
            simtake.export(take, tmp_path / f"{number}.usdc")
            stage = Usd.Stage.Open(str(tmp_path / f"{number}.usdc"))
            goals = [path for path in visible_shapes(stage) if path.endswith("/goal")]
            assert_allclose(usd_poses(stage, goals, [take.duration])[0], [[PROGRAM["goal"](number)]], atol=1e-6)


def test_a_journal_without_its_source_names_the_version_that_recovers_it(tmp_path):
    positions, folder = run(os.environ["OLD_PYTHON"], tmp_path, "killed")["position"], tmp_path / "killed"
    shutil.rmtree(folder / "assets/source")
    before = contents(folder)
    with pytest.raises(simtake.SimtakeError, match=r"mujoco==3\.3\.7"):
        simtake.recover(folder)
    assert contents(folder) == before
    subprocess.run([os.environ["OLD_PYTHON"], "-m", "simtake", "recover", folder], check=True)
    with simtake.open(folder) as recording:
        assert_allclose([take.positions for take in recording], positions[:, ::STEPS_PER_FRAME], atol=1e-6)
