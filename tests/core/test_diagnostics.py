"""Where a warning goes: to the user's own line, or to the function that returns it."""

import inspect
import threading
import warnings
from contextlib import contextmanager

import mujoco
import pytest

import simtake
from simtake.core.diagnostics import collecting, deferring, warn

CLOTH = """<mujoco><asset><texture name="t" type="cube" builtin="flat" width="4"/>
<material name="m" texture="t"/></asset>
<worldbody><flexcomp name="cloth" type="grid" count="2 2 1" dim="2" material="m"><edge equality="true"/></flexcomp>
</worldbody></mujoco>"""


@contextmanager
def blamed(text):
    """The warning names this file, and the first line of the block."""
    line = inspect.stack()[2].lineno + 1
    with pytest.warns(simtake.SimtakeWarning, match=text) as caught:
        yield
    assert [(each.filename, each.lineno) for each in caught if text in str(each.message)] == [(__file__, line)]


def test_record_blames_its_caller(tmp_path):
    model = mujoco.MjModel.from_xml_string(CLOTH)
    with blamed("have a plain colour"):
        recorder = simtake.record(model, mujoco.MjData(model), tmp_path / "take")
    recorder.close()


def test_capture_blames_its_caller(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # MuJoCo logs a divergence there.
    model = mujoco.MjModel.from_xml_string(
        '<mujoco><worldbody><body><freejoint/><geom size=".1"/></body></worldbody></mujoco>'
    )
    data = mujoco.MjData(model)
    with simtake.record(model, data, tmp_path / "take", fps=500) as recorder:
        for _ in range(3):
            mujoco.mj_step(model, data)
            recorder.capture()
        data.qvel[0] = 1e30
        mujoco.mj_step(model, data)
        with blamed("diverged"):
            recorder.capture()


def test_close_blames_its_caller(tmp_path):
    recorder = simtake.record_arrays(["/World/box"], tmp_path / "take")
    with blamed("The recording is empty"):
        recorder.close()


def test_the_exit_of_a_block_blames_its_with(tmp_path):
    recorder = simtake.record_arrays(["/World/box"], tmp_path / "take")
    with blamed("The recording is empty"):  # noqa: SIM117 - the inner line is the one to blame.
        with recorder:
            pass


def test_load_model_blames_its_caller(tmp_path):
    (file := tmp_path / "two.urdf").write_text('<robot name="two"><link name="left"/><link name="right"/></robot>')
    with blamed("left, right"):
        simtake.load_model(file)


def test_a_warning_that_is_an_error_does_not_break_off_closing(tmp_path):
    recorder = simtake.record_arrays(["/World/box"], tmp_path / "take")
    with (
        warnings.catch_warnings(action="error", category=simtake.SimtakeWarning),
        pytest.raises(simtake.SimtakeWarning),
    ):
        recorder.close()
    assert not simtake.recover(tmp_path / "take").recovered


def test_export_returns_its_warnings_and_issues_none(tmp_path):
    take = simtake.Take.from_arrays(["/World/box"], [0, 1], [[[0, 0, 0]]] * 2, [[[1, 0, 0, 0]]] * 2, warnings=["Odd."])
    with warnings.catch_warnings(action="error", category=simtake.SimtakeWarning):
        first, second = simtake.export(take, tmp_path / "still.usda")
    assert first == "Odd." and "moves" in second


def test_the_innermost_collector_gets_each_warning_once_in_order():
    with collecting() as outer:
        warn("first")
        with collecting() as inner:
            for message in "bab":
                warn(message)
        with deferring():
            warn("second")
        with pytest.raises(KeyError), deferring():
            warn("of work that failed")
            raise KeyError
        warn("third")
    assert (outer, inner) == (["first", "second", "third"], ["b", "a"])


def test_a_collector_leaves_other_threads_alone():
    thread = threading.Thread(target=warn, args=["elsewhere"])
    with pytest.warns(simtake.SimtakeWarning, match="elsewhere"), collecting() as collected:
        thread.start()
        thread.join()
    assert collected == []
