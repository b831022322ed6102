"""Going on from a recorded frame, held to the run that was recorded."""

import mujoco
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import simtake
from simtake import SimtakeError
from simtake.core.take_ops import window
from simtake.physics.state import Snapshot

BOX = """<body name="box{0}" pos="0.0{0} 0 {1}" euler="{0} 0 {0}0"><freejoint/>
    <geom name="box{0}" type="box" size="0.1 0.1 0.1"/></body>"""
BOXES = [BOX.format(number, 0.11 + 0.22 * number) for number in range(5)]


def pile(boxes=BOXES, flags=""):
    world = f'<worldbody><geom type="plane" size="2 2 1"/>{"".join(boxes)}</worldbody>'
    model = mujoco.MjModel.from_xml_string(f"<mujoco><option>{flags}</option>{world}</mujoco>")
    return model, mujoco.MjData(model)


def bits(model, data):
    state = Snapshot(model)
    state.read(data)
    return state.state.tobytes()


def run(model, data, recorder, steps):
    for _ in range(steps):
        mujoco.mj_step(model, data)
        recorder.capture()


@pytest.fixture(scope="module")
def edited(tmp_path_factory):
    """A take whose model is edited, and whose top box is moved, at 0.2 s; and the run's last state."""
    out, (model, data) = tmp_path_factory.mktemp("restore") / "out", pile()
    with simtake.record(model, data, out, usd=False) as recorder:
        run(model, data, recorder, 100)
        model.geom("box0").friction[0], model.opt.gravity[0], data.qpos[28] = 0.3, 1, 2
        recorder.checkpoint()
        run(model, data, recorder, 100)
    with simtake.open(out) as (take,):
        yield take, bits(model, data)


@pytest.mark.slow
@pytest.mark.parametrize("flags", ["", '<flag sleep="enable"/>'][: 1 + hasattr(mujoco.mjtEnableBit, "mjENBL_SLEEP")])
def test_five_boxes_resume_mid_contact_for_a_thousand_steps(tmp_path, flags):
    model, data = pile(flags=flags)
    with simtake.record(model, data, tmp_path / "out", usd=False) as recorder:
        run(model, data, recorder, 150)
        assert data.ncon >= 4 and np.abs(data.qvel).max() > 0.01
        run(model, data, recorder, 1000)
    mine, my_data = pile(flags=flags)
    mujoco.mj_step(mine, my_data, 700)
    with simtake.open(tmp_path / "out") as (take,):
        for seconds, steps in ((0.3, 1000), (2.2, 50)):
            restored = simtake.restore(take, model=mine, data=my_data, time=seconds)
            assert_allclose(my_data.xpos[1:], take.positions[restored.frame], atol=1e-6)
            mujoco.mj_step(mine, my_data, steps)
            assert bits(mine, my_data) == bits(model, data) and restored.changed == ()


def test_the_recordings_own_model_comes_with_the_edits_in_force(edited):
    take, end = edited
    before, after = np.flatnonzero(np.isclose(take.times, 0.2))
    model, data = simtake.restore(take, before)
    assert (model.geom("box0").friction[0], model.opt.gravity[0]) == (1, 0) and data.qpos[28] < 1
    model, data = simtake.restore(take, after)
    assert (model.geom("box0").friction[0], model.opt.gravity[0], data.qpos[28]) == (0.3, 1, 2)
    mujoco.mj_step(model, data, 100)
    assert bits(model, data) == end == bits(*simtake.restore(take, -1))


def test_a_model_that_another_seed_randomised_is_put_back_unless_it_is_to_be_kept(edited):
    (take, end), (model, data) = edited, pile()
    model.body_mass[2] = 77
    assert simtake.restore(take, 0, model, data, keep_model=True).changed == () and model.body_mass[2] == 77
    changed = simtake.restore(take, model=model, data=data, time=0.3).changed
    assert set(changed) == {"body_mass", "geom_friction", "opt.gravity"}
    mujoco.mj_step(model, data, 50)
    assert bits(model, data) == end


def test_another_model_is_bound_by_name(edited):
    take, (model, data) = edited[0], pile(BOXES[::-1])
    model.body_mass[2] = 77
    simtake.restore(take, -1, model, data)
    assert_allclose([data.body(f"box{number}").xpos for number in range(5)], take.positions[-1], atol=1e-6)
    assert_array_equal(model.geom_friction[:, 0], [1, 1, 1, 1, 1, 0.3])
    simtake.restore(take, 0, model, data)
    assert (model.geom_friction[5, 0], model.opt.gravity[0], model.body_mass[2]) == (1, 0, 77)


def test_what_does_not_fit_is_refused_and_changes_nothing(edited):
    take, (model, data), fewer = edited[0], pile(), pile(BOXES[:3])
    poses = simtake.Take.from_arrays(take.paths, take.times, take.positions, take.wxyzs)
    for arguments, options, message in [
        ((take, 99, model, data), {}, "no frame 99"),
        ((take, None, model, data), {"time": 9}, "no frame at 9 s"),
        ((take, 1, model, data), {"time": 0}, "either"),
        ((take, 0.5, model, data), {}, "either"),
        ((take, 1, model, fewer[1]), {}, "another model"),
        ((take, 1, None, data), {}, "your own model"),
        ((take, -1, *fewer), {}, "lacks the bodies 'box3', 'box4'"),
        ((poses, 1, model, data), {}, "backend"),
        ((window(take, 0.1), 1, model, data), {}, "cut or resampled"),
        (("out", 1), {}, "needs a take"),
    ]:
        with pytest.raises(SimtakeError, match=message):
            simtake.restore(*arguments, **options)
    assert (data.time, fewer[1].time, fewer[0].opt.gravity[0]) == (0, 0, 0)
