"""Tolerances by kind, on two runs whose differences are known in closed form."""

import json

import mujoco
import pytest

import simtake
from simtake import SimtakeError, Tolerance
from simtake.cli import run

from support import served

pytestmark = pytest.mark.filterwarnings("ignore:Nothing moves")

SCENE = """<mujoco><option gravity="0 0 0" timestep="0.01"/><worldbody>
    <body name="cart"><joint name="rail" type="slide" axis="1 0 0"/>
      <inertial pos="0 0 0" mass="1" diaginertia="1 1 1"/></body>
    <body name="dial" pos="0 1 0"><joint name="turn"/><inertial pos="0 0 0" mass="1" diaginertia="1 1 1"/></body>
    </worldbody><actuator><general joint="rail" biastype="affine" biasprm="{force}"/>
    <general joint="turn" biastype="affine" biasprm="{torque}"/></actuator></mujoco>"""
# After 0.2 s of 1 N and 10 N m: 0.021 m, 0.21 rad, 0.2 m/s and 2 rad/s.
ENOUGH = {"position": 0.022, "angle": 0.22, "velocity": 2.1}
TOO_LITTLE = {"position": 0.02, "angle": 0.2, "velocity": 1.95}
UNITS = {"position": {"m"}, "angle": {"rad"}, "velocity": {"rad/s", ""}}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tolerance")
    for name, force, fps in (("still", 0, 50), ("pushed", 1, 50), ("sparse", 1, 10)):
        (folder / f"{name}.xml").write_text(SCENE.format(force=force, torque=10 * force))
        model = simtake.load_model(folder / f"{name}.xml")
        data = mujoco.MjData(model)
        with simtake.record(model, data, folder / name, fps=fps) as recorder:
            for _ in range(20):
                mujoco.mj_step(model, data)
                recorder.capture()
    return folder


def verified(folder, tolerance):
    return simtake.verify(folder / "still", model=folder / "pushed.xml", tolerance=tolerance)


def compared(folder, tolerance):
    return simtake.diff(folder / "still", folder / "pushed", tolerance=tolerance)


@pytest.mark.parametrize("check", [verified, compared])
@pytest.mark.parametrize("kind", ENOUGH)
def test_each_kind_has_its_own_limit(folder, check, kind):
    assert check(folder, Tolerance(**ENOUGH))
    for tight in (Tolerance(**ENOUGH | {kind: TOO_LITTLE[kind]}), Tolerance(9, **{kind: TOO_LITTLE[kind]})):
        found = check(folder, tight).first.differences
        assert {each.unit for each in found} <= UNITS[kind]
        assert found[0].time == pytest.approx(0.2)


def test_one_number_holds_for_all_and_diff_then_leaves_velocities_alone(folder):
    assert (result := compared(folder, 0.22)) and result.tolerance == 0.22
    assert not verified(folder, 0.22)
    assert verified(folder, 2.1).as_dict()["tolerance"] == 2.1


@pytest.mark.parametrize("check", [verified, compared])
def test_a_kind_that_is_left_out_keeps_the_strict_default(folder, check):
    assert check(folder, Tolerance(position=1, velocity=9)).first.difference.unit == "rad"


def test_velocities_on_another_clock_and_on_a_side_without_any(folder):
    tolerance = Tolerance(1, velocity=1e-9)
    assert simtake.diff(folder / "pushed", folder / "sparse", tolerance=tolerance)
    assert not simtake.diff(folder / "sparse", folder / "still", tolerance=tolerance)
    result = simtake.diff(folder / "pushed", folder / "pushed/Animation_tk001.usd", tolerance=tolerance)
    assert "B holds no linear velocities, so those are not compared." in str(result)


@pytest.mark.parametrize("command", ["verify still --model pushed.xml", "diff still pushed"])
def test_the_flags(folder, command, monkeypatch, capsys):
    monkeypatch.chdir(folder)

    def status(limits):
        return run([*command.split(), "--json", *(f"--{kind}-tolerance={each}" for kind, each in limits.items())])

    assert status(ENOUGH) == 0
    assert json.loads(capsys.readouterr().out)["tolerance"] == ENOUGH
    assert [status(ENOUGH | {kind: each}) for kind, each in TOO_LITTLE.items()] == [1, 1, 1]
    assert status({"angle": -1}) == 2


@pytest.mark.parametrize(("limits", "ok"), [(ENOUGH, True), (ENOUGH | {"velocity": 1}, False)])
def test_the_studio_compares_as_diff_does(folder, limits, ok):
    options = {"compare": folder / "pushed", "tolerance": Tolerance(**limits)}
    with simtake.studio(folder / "still", open_browser=False, port=0, **options) as studio:
        served(studio, "api/comparison?take=0")  # This waits for it.
        assert json.loads(served(studio, "api/recording"))["verdict"]["ok"] is ok


def test_bad_tolerances_are_refused(folder):
    with pytest.raises(SimtakeError, match="angle tolerance must be a number, 0 or more, not nan"):
        Tolerance(angle=float("nan"))
    with pytest.raises(SimtakeError, match=r"pass simtake\.Tolerance"):
        compared(folder, {"position": 1})
    with pytest.raises(SimtakeError, match="compare"):
        simtake.studio(folder / "still", open_browser=False, port=0, tolerance=1)
