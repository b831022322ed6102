import json
import shutil

import h5py
import pytest

from simtake.cli import run

SLIDER = """<mujoco><worldbody><body name="cart"><joint name="x" type="slide" axis="1 0 0"/><geom size="0.1"/></body>
    </worldbody><actuator><position joint="x" kp="400"/></actuator><keyframe><key ctrl="0.3"/></keyframe></mujoco>"""


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def call(line, status=0):
        assert run(line.split() if isinstance(line, str) else line) == status
        printed = capsys.readouterr()
        return printed.err if status == 2 else printed.out

    return call


@pytest.fixture
def two_runs(cli, tmp_path):
    for name, text in (("soft", SLIDER), ("stiff", SLIDER.replace("400", "500"))):
        (tmp_path / f"{name}.xml").write_text(text)
        cli(f"record {name}.xml --out {name} --seconds 0.1 --episodes 2")


@pytest.mark.slow
@pytest.mark.parametrize("robot", [None, "panda"])
def test_the_demo_is_bit_identical_until_one_control_is_altered(cli, request, robot):
    cli(["demo", "--out", "demo", "--no-open", *(["--robot", str(request.getfixturevalue(robot))] if robot else [])])
    assert cli("verify demo").startswith("Episode 0: bit-identical")
    with h5py.File("demo/episodes.hdf5", "r+") as file:
        file["episodes/episode_00000/simtake/simulation/ctrl/values"][40, 1] += 1e-3
    assert cli("verify demo", 1).startswith("Episode 0 differs at step 40.")


@pytest.mark.slow
def test_verify_takes_a_model_a_tolerance_and_an_episode(cli, two_runs, tmp_path):
    assert cli("verify soft").endswith("All 2: bit-identical.\n")
    report = json.loads(cli("verify soft --model stiff.xml --episode 1 --json", 1))
    (episode,) = report["episodes"]
    assert (report["ok"], episode["episode"], episode["step"]) == (False, 1, 0)
    assert (episode["differences"][0]["body"], episode["differences"][0]["quantity"]) == ("cart", "position")
    assert "within 10" in cli("verify soft --model stiff.xml --tolerance 10")
    (tmp_path / "soft/assets/model.mjb").unlink()
    lines = cli("verify soft").splitlines()
    assert [line.split()[0] for line in lines] == ["Mismatch:", "Mismatch:", "Episode", "Episode", "All"]
    assert len(json.loads(cli("verify soft --json"))["mismatches"]) == 2


@pytest.mark.slow
def test_diff_takes_a_tolerance_an_episode_and_a_stage(cli, two_runs):
    assert "position of body '/World/cart' is off by" in cli("diff soft stiff", 1)
    report = json.loads(cli("diff soft stiff --episode 1 --json", 1))
    assert [(each["episode"], each["differences"][0]["frame"]) for each in report["episodes"]] == [(1, 1)]
    cli("diff soft stiff --tolerance 1")
    shutil.copy("soft/TimeSample_tk002.usd", "take.usd")
    cli("diff soft take.usd --episode 1 --stage soft/Stage.usd")


def test_bad_input_exits_with_2(cli, two_runs):
    for line, message in [
        ("verify nowhere", "nowhere"),
        ("verify soft/Animation_tk001.usd", "backend"),
        ("verify soft --model gone.xml", "gone.xml"),
        ("verify soft --episode=-1", "counted from 0"),
        ("diff soft soft.xml", "soft.xml"),
        ("diff soft stiff --tolerance nan", "tolerance"),
        ("diff soft stiff --stage gone.usd", "gone.usd"),
    ]:
        assert message in cli(line, 2)
