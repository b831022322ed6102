"""The PyBullet recipe, against a second run of real PyBullet: `make check-interop`."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pybullet as pb
import trimesh
from pxr import Usd, UsdGeom
from scipy.spatial.transform import Rotation

import simtake

recipe = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[1] / "examples/recipes/pybullet_recipe.py")))


def centres_of_mass(robot):
    """(B, 7) positions and `xyzw` orientations, which are what PyBullet itself integrates."""
    links = [pb.getLinkState(robot, link, computeForwardKinematics=True)[:2] for link in range(pb.getNumJoints(robot))]
    return [np.concatenate(pose) for pose in (pb.getBasePositionAndOrientation(robot), *links)]


def test_the_recording_has_pybullets_poses_and_shapes(tmp_path, recwarn):
    recipe.record(tmp_path, seconds=1)
    pb.connect(pb.DIRECT)
    robot = pb.loadURDF(recipe.URDF, useFixedBase=True)
    links = range(-1, pb.getNumJoints(robot))
    centres = np.array([centres_of_mass(robot) for _ in recipe.simulate(robot, 1)])
    offsets = [pb.getDynamicsInfo(robot, link)[3:5] for link in links]
    files = [shape[4].decode() for shape in pb.getVisualShapeData(robot)]
    frames = list(zip(*recipe.link_poses(robot), strict=True))
    pb.disconnect()
    assert not [each for each in recwarn if "axes" in str(each.message)]
    assert np.ptp(centres[:, -1, 0]) > 0.2

    with simtake.open(tmp_path) as (take,):
        np.testing.assert_allclose(take.times, np.arange(61) / 60)
        np.testing.assert_allclose(take.channels["actions"].times, take.times[:-1])
        for body, (shift, turn) in enumerate(offsets):
            rotations = Rotation.from_quat(np.roll(take.wxyzs[:, body], -1, axis=-1))
            np.testing.assert_allclose(
                take.positions[:, body] + rotations.apply(shift), centres[:, body, :3], atol=1e-6
            )
            errors = (rotations * Rotation.from_quat(turn)).inv() * Rotation.from_quat(centres[:, body, 3:])
            assert errors.magnitude().max() < 1e-6
        paths = take.paths

    stage = Usd.Stage.Open(str(tmp_path / "Animation_tk001.usd"))
    cache = UsdGeom.XformCache(stage.GetEndTimeCode())
    for path, file, (position, xyzw) in zip(paths, files, frames, strict=True):
        prims = Usd.PrimRange(stage.GetPrimAtPath(path), Usd.TraverseInstanceProxies())
        mesh = next(each for each in map(UsdGeom.Mesh, prims) if each and each.ComputePurpose() != "guide")
        matrix = np.array(cache.GetLocalToWorldTransform(mesh.GetPrim()))
        points = np.array(mesh.GetPointsAttr().Get()) @ matrix[:3, :3] + matrix[3, :3]
        expected = Rotation.from_quat(xyzw).apply(np.array(trimesh.load_mesh(file).vertices)) + position
        np.testing.assert_allclose([points.min(0), points.max(0)], [expected.min(0), expected.max(0)], atol=1e-4)
