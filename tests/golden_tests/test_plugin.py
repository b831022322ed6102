"""The fixture, in real pytest processes."""

import json
import os
import re
import signal
import subprocess
import sys
import tomllib
from pathlib import Path
from types import SimpleNamespace
from xml.etree import ElementTree

import pytest

from golden_scenes import SCENE
from support import contents, served

ROOT = Path(__file__).resolve().parents[2]
PLUGIN = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]["entry-points"]["pytest11"]["simtake"]

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("golden")]

TESTS = """
import os

import mujoco
import pytest
from mujoco import mj_step

from golden_scenes import compiled, drag, program, push

CHANGED = "CHANGED" in os.environ

def test_same(simtake_golden):
    model, data = compiled()
    with simtake_golden(model, data):
        program(model, data, reset=55)

def test_controls(simtake_golden):
    model, data = compiled()
    with simtake_golden(model, data):
        program(model, data, at=43 if CHANGED else None, do=push)

def test_model(simtake_golden):
    model, data = compiled('mass="0.5"', 'mass="0.6"' if CHANGED else 'mass="0.5"')
    with simtake_golden(model, data):
        program(model, data, gain=3)

def test_engine(simtake_golden, monkeypatch):
    def other_engine(model, data, nstep=1):
        mj_step(model, data, nstep)
        data.qvel[0] += 1e-9 * (CHANGED and data.time > 0.061)

    monkeypatch.setattr(mujoco, "mj_step", other_engine)
    model, data = compiled()
    with simtake_golden(model, data):
        program(model, data, gain=3)

def test_state(simtake_golden):
    model, data = compiled()
    with simtake_golden(model, data):
        program(model, data, reset=56 if CHANGED else 55)

def test_blocks(simtake_golden):
    model, data = compiled()
    for name in (None, "Late/one", None):
        with simtake_golden(model, data, name=name):
            program(model, data, 5)

class TestOdd:
    @pytest.mark.parametrize("word", ["a", "A", "a/b", "a:b", "../../up", "é *?<>'", "x" * 300, "x" * 301])
    def test_ids(self, simtake_golden, word):
        model, data = compiled()
        data.qvel[1] = sum(map(ord, word))
        with simtake_golden(model, data):
            program(model, data, 3)

def test_raises(simtake_golden):
    model, data = compiled()
    with pytest.raises(KeyError), simtake_golden(model, data):
        program(model, data, 5)
        raise KeyError
    assert mujoco.mj_step is mj_step

def test_bad_no_step(simtake_golden):
    model, data = compiled()
    with simtake_golden(model, data):
        mujoco.mj_forward(model, data)
        mj_step(model, data)

def test_bad_no_with(simtake_golden):
    simtake_golden(*compiled())

def test_bad_same_name(simtake_golden):
    simtake_golden(*compiled(), name="a"), simtake_golden(*compiled(), name="a")
"""
BAD = {"test_bad_no_step", "test_bad_no_with", "test_bad_same_name"}


def run_pytest(folder, *options, **variables):
    """Returns the output, and each failure's text. The plug-in is named, as its entry point may not be installed."""
    variables |= {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTHONDONTWRITEBYTECODE": "1"}
    variables["PYTHONPATH"] = os.pathsep.join([str(ROOT / "tests"), *filter(None, [os.environ.get("PYTHONPATH")])])
    scratch = folder.parent / f"it's run {len(list(folder.parent.iterdir()))}"
    scratch.mkdir()
    command = [sys.executable, "-m", "pytest", "-p", PLUGIN, "-p", "no:cacheprovider", "-W", "error", *options]
    command += [f"--basetemp={scratch / 'tmp'}", f"--junitxml={scratch / 'report.xml'}"]
    done = subprocess.run(command, cwd=folder, env=os.environ | variables, capture_output=True, encoding="utf-8")
    assert done.returncode in (0, 1), done.stdout + done.stderr
    cases = ElementTree.parse(scratch / "report.xml").iter("testcase")
    failures = {case.get("name"): each.text for case in cases for each in case if each.tag in ("failure", "error")}
    return done.stdout, failures


def new_project(folder, text=TESTS):
    (folder / "project").mkdir()
    (folder / "project/test_arm.py").write_text(text, "utf-8")
    return folder / "project"


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """Its golden files were written by two of xdist's workers."""
    folder = new_project(tmp_path_factory.mktemp("plugin"))
    output, failures = run_pytest(folder, "--simtake-update", "-p", "xdist.plugin", "-n", "2")
    return SimpleNamespace(folder=folder, output=output, failures=failures, files=contents(folder))


@pytest.fixture(scope="module")
def changed(project):
    failures = run_pytest(project.folder, CHANGED="1")[1]
    assert contents(project.folder) == project.files
    return failures


def test_an_update_writes_a_file_for_each_block_that_ends_well(project):
    assert project.failures.keys() == BAD
    assert "simtake: 16 golden files written, 0 unchanged" in project.output
    names = [file.name for file in (project.folder / "golden/test_arm").iterdir()]
    assert len({name.lower() for name in names}) == len(project.files) - 1 == 16
    assert {"test_same.golden", "test_blocks.golden", "test_blocks@2.golden", "TestOdd.test_ids-a.golden"} < set(names)
    assert all(re.fullmatch(r"[\w.+=@-]{1,120}", name, re.ASCII) for name in names)


def test_updating_an_unchanged_run_leaves_the_files_alone(project):
    assert "0 golden files written, 16 unchanged" in run_pytest(project.folder, "--simtake-update")[0]
    assert contents(project.folder) == project.files


def test_only_what_changed_fails(changed):
    assert changed.keys() - BAD == {"test_controls", "test_model", "test_engine", "test_state"}


@pytest.mark.parametrize(
    ("test", "headline", "detail"),
    [
        ("controls", "The controls changed first, at step 43", "control of actuator 'lift' was 0.836899 and is 1.3369"),
        ("model", "The model changed first, at step 0", "body_mass of body 'arm' was 0.5 and is 0.6"),
        ("engine", "The engine changed first, at step 30", "velocity of body 'cube' is off by"),
        ("state", "The state that the program sets changed first, at step 55", "only the golden run resets"),
    ],
)
def test_a_failure_names_its_cause_and_step(changed, test, headline, detail):
    report = changed[f"test_{test}"]
    assert report.startswith(f"{headline}, compared with {Path('golden/test_arm', f'test_{test}.golden')}:")
    assert detail in report
    assert "changed too" not in report


def test_a_block_that_checks_nothing_never_passes(project, changed):
    for failures in (project.failures, changed):
        assert "No step of this data was seen" in failures["test_bad_no_step"]
        assert "Write `with simtake_golden(model, data):`" in failures["test_bad_no_with"]


def test_a_missing_file_is_a_failure_that_says_so(tmp_path):
    report = run_pytest(folder := new_project(tmp_path), "-k", "test_same")[1]["test_same"]
    assert "test_same.golden is missing. Run pytest with --simtake-update" in report
    assert not (folder / "golden").exists()


@pytest.mark.skipif(os.name == "nt", reason="It uses a POSIX shell.")
def test_the_printed_command_shows_both_runs_when_it_is_pasted(changed, tmp_path):
    (command,) = re.findall(r"^  (.*simtake studio .*)$", changed["test_controls"], re.MULTILINE)
    pasted = f"exec {command} --no-open --port 0"
    with subprocess.Popen(pasted, shell=True, cwd=tmp_path, stdout=subprocess.PIPE, encoding="utf-8") as shell:
        try:
            url = shell.stdout.readline().strip()
            studio = SimpleNamespace(url=url, token=url.partition("token=")[2])
            served(studio, "api/comparison?take=0")  # This waits for it.
            report = json.loads(served(studio, "api/recording"))["verdict"]["report"]
        finally:
            shell.send_signal(signal.SIGINT)
    assert "control of actuator 'lift' is off by 0.5, at 0.086 s" in report
    assert "cube" not in report.partition("Contacts")[0]


def test_the_manuals_example_is_written_and_then_passes(tmp_path):
    page = (ROOT / "docs/golden-tests.md").read_text("utf-8")
    folder = new_project(tmp_path, "".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)))
    (folder / "robot.xml").write_text(SCENE)
    assert "2 golden files written" in run_pytest(folder, "--simtake-update")[0]
    assert "2 passed" in run_pytest(folder)[0]


def test_a_run_that_does_not_use_it_imports_nothing_heavy(tmp_path):
    test = f"""import sys
def test_light(pytestconfig):
    assert pytestconfig.pluginmanager.has_plugin({PLUGIN!r})
    assert not {{"numpy", "mujoco", "pxr", "h5py", "pydantic"}} & sys.modules.keys()
"""
    output, failures = run_pytest(new_project(tmp_path, test))
    assert not failures and "1 passed" in output
