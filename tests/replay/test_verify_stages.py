"""Recordings whose bodies are not simply the model's, in its order and units."""

import mujoco
import pytest
from numpy.testing import assert_allclose

import simtake
from simtake.cli import run


@pytest.mark.slow
@pytest.mark.parametrize(
    ("stage", "options"),
    [
        ("universal_robots_ur10/usd/ur10_instanceable.usda", ["--num-envs", "2"]),
        ("physx_tests/boxes_falling_on_groundplane.usda", []),
    ],
)
def test_a_usd_stages_recording_is_bit_identical(shared, tmp_path, capsys, stage, options):
    assert (
        run(["record", str(shared / "robots/usd" / stage), "--out", str(tmp_path), "--seconds", "0.3", *options]) == 0
    )
    assert run(["verify", str(tmp_path)]) == 0
    assert "bit-identical" in capsys.readouterr().out.lower()


@pytest.mark.slow
@pytest.mark.parametrize("reset", [True, False])
def test_a_fixed_body_that_is_placed_anew_moves_only_from_then_on(tmp_path, reset):
    model = mujoco.MjModel.from_xml_string(
        """<mujoco><worldbody><body name="table"><geom size=".1"/></body>
        <body name="ball" pos="0 0 5"><freejoint/><geom size=".1"/></body></worldbody></mujoco>"""
    )
    data = mujoco.MjData(model)
    with simtake.record(model, data, tmp_path) as recorder:
        for step in range(6):
            if step == 3:
                model.body("table").pos[0] = 2
                if reset:
                    mujoco.mj_resetData(model, data)
                recorder.checkpoint()
            mujoco.mj_step(model, data)
            recorder.capture()
    with simtake.open(tmp_path) as recording:
        assert_allclose([x for take in recording for x in take.positions[:, 0, 0]], [0, 0, 2, 2])
    assert run(["verify", str(tmp_path)]) == 0
