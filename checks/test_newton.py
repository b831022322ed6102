"""The Newton recipe, against a second run of real Newton: `make check-interop`."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import warp as wp
from pxr import Usd, UsdGeom

import simtake

recipe = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[1] / "examples/recipes/newton_recipe.py")))


def shape_centres(model, poses, body):
    """Where Newton has the shapes of a body."""
    own = model.shape_transform.numpy()[model.shape_body.numpy() == body]
    return np.array([wp.transform_point(wp.transform(*poses[body]), wp.vec3(*each[:3])) for each in own])


def test_the_recording_has_newtons_poses_and_shapes(tmp_path):
    recipe.record(tmp_path, seconds=1)
    model = recipe.build_model()
    poses = np.array([state.body_q.numpy().copy() for _, state in recipe.simulate(model, 1)])
    assert np.ptp(poses[:, 0, 2]) > 0.1 and poses[..., 2].min() > 0, "The robots fall, and the ground stops them."

    stage = Usd.Stage.Open(str(tmp_path / "Animation_tk001.usd"))
    cache = UsdGeom.BBoxCache(stage.GetEndTimeCode(), ["default", "render"])
    with simtake.open(tmp_path) as recording:
        assert [take.env for take in recording] == [0, 1, 2, 3]
        for take in recording:
            bodies = np.flatnonzero(model.body_world.numpy() == take.env)
            np.testing.assert_allclose(take.times, np.arange(61) / 60)
            np.testing.assert_allclose(take.positions, poses[:, bodies, :3], atol=1e-6)
            np.testing.assert_allclose(take.wxyzs, poses[:, bodies][..., [6, 3, 4, 5]], atol=1e-6)
            for path, body in zip(take.paths, bodies, strict=True):
                prim = stage.GetPrimAtPath(path.replace("/World", f"/World/envs/env_{take.env}"))
                shapes = [each for each in Usd.PrimRange(prim, Usd.TraverseInstanceProxies()) if UsdGeom.Gprim(each)]
                drawn = np.array([cache.ComputeWorldBound(each).ComputeCentroid() for each in shapes]) - take.origin
                gaps = np.linalg.norm(drawn[:, None] - shape_centres(model, poses[-1], body), axis=-1)
                assert gaps.min(axis=0).max() < 1e-4
