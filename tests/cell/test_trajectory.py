import csv
import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.interpolate import CubicHermiteSpline

from simtake import SimtakeError, Trajectory

TIMES = np.array([0, 0.5, 0.7, 2.0])
POSITIONS, VELOCITIES = np.random.default_rng(0).normal(size=(2, 4, 3))


def test_with_velocities_it_is_the_cubic_through_them_and_holds_at_its_ends():
    trajectory, times = Trajectory(TIMES, POSITIONS, VELOCITIES), np.linspace(-1, 3, 41)
    assert_allclose(trajectory.sample(times), CubicHermiteSpline(TIMES, POSITIONS, VELOCITIES)(times.clip(0, 2)))
    assert_array_equal(trajectory.sample(2), POSITIONS[-1])


def test_without_velocities_it_is_straight_and_starts_at_zero():
    trajectory = Trajectory(TIMES + 10, POSITIONS.tolist())
    assert trajectory.duration == 2
    assert_allclose(trajectory.sample(0.6), POSITIONS[1:3].mean(axis=0))


def test_one_sample_stands_still():
    assert_array_equal(Trajectory([0], [[1, 2]]).sample([0, 5]), [[1, 2], [1, 2]])


def test_files_hold_the_motion(tmp_path):
    trajectory = Trajectory(TIMES, POSITIONS, VELOCITIES, ["a", "b", "c"])
    trajectory.export_json(tmp_path / "move.json")
    assert_array_equal(Trajectory(**json.loads((tmp_path / "move.json").read_text())).sample(1), trajectory.sample(1))
    trajectory.export_csv(tmp_path / "move.csv", dt=0.5)
    table = np.genfromtxt(tmp_path / "move.csv", delimiter=",", names=True)
    assert_allclose(table["t"], [0, 0.5, 1, 1.5, 2])
    assert_allclose(table["b"][[0, 1, 4]], POSITIONS[[0, 1, 3], 1])
    with pytest.raises(FileExistsError):
        trajectory.export_csv(tmp_path / "move.csv")
    trajectory.export_csv(tmp_path / "move.csv", overwrite=True)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([], []), "one or more seconds"),
        (([0, 1, 1], np.zeros((3, 2))), "sample 2 is at 1, after 1"),
        (([0, 1], np.zeros((3, 2))), r"positions must have shape \(2, 2\)"),
        (([0, 1], [0, 1]), r"positions must have shape \(2, 1\)"),
        (([0, 1], [[0], [np.inf]]), r"positions has NaN or infinity at index \[1, 0\]"),
        (([0, 1], [[0], [1]], [[0]]), "velocities must have shape"),
        (([0, 1], [[0], [1]], None, ["a", "b"]), r"positions must have shape \(2, 2\)"),
    ],
)
def test_bad_arrays_are_refused(arguments, message):
    with pytest.raises(SimtakeError, match=message):
        Trajectory(*arguments)


def test_a_table_keeps_awkward_names_and_goes_to_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for variable in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(variable, str(tmp_path / "home"))
    names = ["wrist, left", 'the "elbow"', "épaule"]
    trajectory = Trajectory(TIMES, POSITIONS, joint_names=names)
    trajectory.export_csv("~/move.csv")
    header, *rows = csv.reader((tmp_path / "home/move.csv").read_text("utf-8").splitlines())
    assert header == ["t", *names]
    assert_allclose(np.array(rows, float)[:, 1:], POSITIONS)
    with pytest.raises(SimtakeError, match="dt must be a positive number"):
        trajectory.export_csv("other.csv", dt="0.1")
