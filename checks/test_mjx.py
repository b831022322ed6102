"""The MJX recipe, against the body poses of a second run of real MJX: `make check-arrays`."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import jax
import mujoco
import numpy as np
from mujoco import mjx

import simtake

recipe = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[1] / "examples/recipes/mjx_recipe.py")))


def test_the_recording_has_mjxs_poses_and_resets(tmp_path):
    recipe.record(tmp_path, steps=100)
    model = mujoco.MjModel.from_xml_string(recipe.XML)
    device_model = mjx.put_model(model)
    kinematics = jax.jit(jax.vmap(lambda data: mjx.kinematics(device_model, data)))  # A step leaves `xpos` behind.
    run = [(time, kinematics(data), fallen) for time, data, _, fallen in recipe.simulate(model, 100)]
    times, posed, fallen = zip(*run, strict=True)
    xpos, xquat, qpos = (np.array([getattr(data, name) for data in posed]) for name in ("xpos", "xquat", "qpos"))

    with simtake.open(tmp_path) as recording:
        assert {take.success for take in recording} == {None, False}, "Some poles stay up, and some fall."
        for env in recipe.KEPT:
            takes = [take for take in recording if take.env == env]
            ends = np.cumsum([len(take.times) for take in takes])
            assert ends.tolist() == [*(np.flatnonzero(np.array(fallen)[:, env]) + 1), len(run)]
            np.testing.assert_allclose(np.concatenate([take.start_time + take.times for take in takes]), times)
            np.testing.assert_allclose(np.concatenate([take.positions for take in takes]), xpos[:, env, 1:], atol=1e-6)
            np.testing.assert_allclose(np.concatenate([take.wxyzs for take in takes]), xquat[:, env, 1:], atol=1e-6)
            assert all(len(take.channels["actions"]) == round(take.duration / 0.02) for take in takes)
    take = simtake.from_qpos(model, times, jax.numpy.asarray(qpos[:, 40]))
    np.testing.assert_allclose(take.positions[:, 1:], xpos[:, 40, 2:], atol=1e-6)
