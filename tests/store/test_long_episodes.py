"""A long episode's places and times stay on disk while it is finished. The sizes at which they do are made small."""

import shutil

import mujoco
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from pxr import Usd

import simtake
from simtake.core import lazy
from simtake.core.series import stored_series
from simtake.store.journal import offsets, reader

PENDULUM = """<mujoco><worldbody><body name="arm"><joint name="hinge" axis="0 1 0"/><geom size=".1" pos=".2 0 0"/>
</body></worldbody><actuator><motor joint="hinge"/></actuator></mujoco>"""


@given(st.lists(st.integers(0, 3), max_size=40), st.integers(0, 40), st.integers(0, 40))
def test_offsets_agree_with_an_array(gaps, first, stop):
    values = 2**40 + np.cumsum(gaps, dtype=np.int64)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(offsets, "_RUN", 4)
        kept = offsets.Offsets(values[:first].tolist())
        kept.extend(values[first:])
        assert_array_equal(kept.array()[first:stop], values[first:stop])
        assert (len(kept), kept.place_of(2**40 + stop)) == (len(values), values.searchsorted(2**40 + stop))


def test_times_that_stay_on_disk_are_checked_across_blocks(monkeypatch):
    monkeypatch.setattr(lazy, "BLOCK_BYTES", 32)
    times = np.array([0, 1, 2, 3, 2.5, 4])
    with pytest.raises(simtake.SimtakeError, match="go backwards at number 4"):
        stored_series(lazy.head(times, 6), times)


@pytest.mark.parametrize("start", [0, 3])
def test_a_long_episode_holds_what_mujoco_did(tmp_path, monkeypatch, start):
    model = mujoco.MjModel.from_xml_string(PENDULUM)
    data, began, angles = mujoco.MjData(model), [], {}
    data.time, controls = start, np.sin(np.arange(300.0))[:, None]
    with simtake.record(model, data, tmp_path / "live") as recorder:
        for step, control in enumerate(controls):
            data.ctrl, data.qfrc_applied = control, step / 100
            began.append(data.time - start)
            for call in [mujoco.mj_step] if step % 3 else [mujoco.mj_step1, mujoco.mj_step2]:
                call(model, data)
            recorder.capture(channels={"actions": control})
            angles[data.time - start] = data.qpos[0]
        recorder.end_episode()
        folder = shutil.copytree(recorder.path, tmp_path / "killed")
    with monkeypatch.context() as patch:
        patch.setattr(lazy, "BLOCK_BYTES", 200)
        patch.setattr(offsets, "_RUN", 7)
        patch.setattr(reader, "_FEW", 7)
        simtake.recover(folder)
        with simtake.open(folder) as recording:
            take = recording[0]
            assert take.joints["hinge"][1:].tolist() == [angles[time] for time in take.times[1:]]
            for series in (take.channels["actions"], take.simulation["ctrl"]):
                assert_array_equal(series.values, controls)
    assert take.channels["actions"].times.tolist() == take.simulation["ctrl"].times.tolist() == began
    assert take.simulation["split"].times.tolist() == began[::3]
    assert simtake.verify(folder).ok
    stage = Usd.Stage.Open(str(folder / "Animation_tk001.usd"))
    (angle,) = filter(None, (each.GetAttribute("state:angular:physics:position") for each in stage.Traverse()))
    assert angle.GetTimeSamples() == pytest.approx(take.times * take.fps)
    expected = np.degrees([angles[time] for time in take.times[1:]])
    assert [angle.Get(code) for code in angle.GetTimeSamples()[1:]] == pytest.approx(expected)
