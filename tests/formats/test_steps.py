"""Actions paired with observations, against what the recording loop itself saw."""

import mujoco
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import simtake
from simtake.core.errors import InputError
from simtake.core.series import Series
from simtake.core.take import Take
from simtake.formats.transitions import joints_at, steps_of

ARM = """<mujoco><worldbody><body><joint name="hinge" axis="0 1 0"/><geom size=".1" pos=".2 0 0"/></body></worldbody>
<actuator><motor name="drive" joint="hinge"/><motor joint="hinge"/></actuator></mujoco>"""


def take_with(frames=5, **channels):
    times, poses = np.arange(frames) / 10, np.zeros((frames, 1, 3))
    series = {name: Series(np.array(at, float), values) for name, (at, values) in channels.items()}
    return Take.from_arrays(["a"], times, poses, np.tile([1.0, 0, 0, 0], (frames, 1, 1)), channels=series)


def test_controls_are_paired_with_the_state_that_they_were_applied_to(tmp_path):
    model = mujoco.MjModel.from_xml_string(ARM)
    data, seen = mujoco.MjData(model), []
    with simtake.record(model, data, tmp_path / "out", usd=False) as recorder:
        for step in range(20):
            seen.append(data.qpos[0])
            data.ctrl = step, -0.5
            mujoco.mj_step(model, data, 10)
            recorder.capture(channels={"reward": step + 1.0, "late": data.qpos})
    with simtake.open(tmp_path / "out") as (take,):
        steps = steps_of(take)
        assert steps.names == ("drive", "ctrl.1")
        assert steps.rate == pytest.approx(50)
        assert_array_equal(steps.actions[:, 0], np.arange(20))
        assert_array_equal(joints_at(take, ["hinge"], steps.times)[:, 0], seen)
        assert_array_equal(steps.totals(take.channels["reward"], "reward"), np.arange(20) + 1)
        late = take.channels["late"]
        observed = steps.observed_by([late])
        assert observed.unobserved == 1
        assert_array_equal(late.values[observed.rows_before(late)][:, 0], seen[1:])
        assert_array_equal(late.values[observed.rows_after(late)][:, 0], [*seen[2:], data.qpos[0]])


def test_an_action_that_led_into_the_first_frame_is_no_step(tmp_path):
    with simtake.record_arrays(["a"], tmp_path / "out", usd=False) as recorder:
        for step in range(8):
            recorder.capture(step / 10, [[step, 0, 0]], [[1, 0, 0, 0]], channels={"actions": float(step)})
            if step == 3:
                recorder.end_episode()
    with simtake.open(tmp_path / "out") as takes:
        assert [steps_of(take).actions[:, 0].tolist() for take in takes] == [[1, 2, 3], [5, 6, 7]]
        assert steps_of(takes[1]).unobserved == 1


def test_parts_of_an_action_are_held_on_each_others_clocks():
    parts = {"actions/arm": ([0, 0.1, 0.2], np.arange(6).reshape(3, 2)), "actions/grip": ([0, 0.2], np.array([7, 8]))}
    steps = steps_of(take_with(**parts))
    assert steps.names == ("actions/arm.0", "actions/arm.1", "actions/grip")
    assert steps.actions.tolist() == [[0, 1, 7], [2, 3, 7], [4, 5, 8]]
    assert steps_of(take_with(**parts), ["*grip", " actions "]).sources == ("actions/grip", "actions/arm")


def test_rewards_add_up_over_steps_that_are_left_out():
    times = np.arange(4) / 10
    take = take_with(actions=(times, np.zeros(4)), reward=(times + 0.1, np.array([1.0, 2, 4, 8])))
    steps = steps_of(take)
    assert steps.totals(take.channels["reward"], "reward").tolist() == [1, 2, 4, 8]
    assert steps.only(np.array([0, 2])).totals(take.channels["reward"], "reward").tolist() == [3, 12]


def test_a_reward_that_came_with_the_first_frame_belongs_to_no_step():
    take = take_with(actions=(np.arange(4) / 10, np.zeros(4)), reward=(np.arange(5) / 10, np.arange(5.0) + 1))
    assert steps_of(take).totals(take.channels["reward"], "reward").tolist() == [2, 3, 4, 5]


def test_a_pause_does_not_lower_the_rate():
    assert_allclose(steps_of(take_with(99, actions=([0, 0.1, 0.2, 9, 9.1], np.zeros(5)))).rate, 10)


@pytest.mark.parametrize(
    ("values", "action", "message"),
    [
        (np.zeros(2), None, "has no actions.*It has: push"),
        (np.zeros(2), ["psh"], "no channel 'psh'. Did you mean 'push'"),
        (["left", "right"], ["push"], "'push' holds text"),
        ([np.zeros(2), np.zeros(3)], ["push"], "'push' changes its shape"),
    ],
)
def test_what_cannot_be_an_action_is_named(values, action, message):
    with pytest.raises(InputError, match=message):
        steps_of(take_with(push=([0, 0.1], values)), action)


@pytest.mark.skipif(not hasattr(mujoco.MjsActuator, "set_to_pid"), reason="Each actuator has one control.")
def test_the_controls_of_an_actuator_that_has_several_are_numbered(tmp_path):
    model = mujoco.MjModel.from_xml_string(
        ARM.replace("<actuator>", '<actuator><pid name="two" joint="hinge" kp="1"/>')
    )
    data = mujoco.MjData(model)
    with simtake.record(model, data, tmp_path / "out", usd=False) as recorder:
        for step in range(3):
            data.ctrl = 0, 0, step, 0
            mujoco.mj_step(model, data, 10)
            recorder.capture()
    with simtake.open(tmp_path / "out") as (take,):
        steps = steps_of(take)
    assert steps.names == ("ctrl.0", "ctrl.1", "drive", "ctrl.3")
    assert_array_equal(steps.actions[:, 2], [0, 1, 2])
