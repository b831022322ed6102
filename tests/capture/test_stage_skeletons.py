"""Characters, held to UsdSkel's own skinning."""

import numpy as np
import pytest
from pxr import Gf, Sdf, Usd, UsdGeom, UsdSkel

from simtake import SimtakeWarning, StageRecorder

ROOT = "/RiggedSimple/Geom/Z_UP/Armature/Bone_3"
SKELETON = f"{ROOT}/Skeleton"


@pytest.fixture
def stage(shared):
    stage = Usd.Stage.Open(str(shared / "animated/RiggedSimple.usdz"))
    stage.SetEditTarget(stage.GetSessionLayer())
    return stage


def skinned(stage, code):
    cache, mesh = UsdSkel.Cache(), stage.GetPrimAtPath(f"{ROOT}/Cylinder_2")
    cache.Populate(UsdSkel.Root.Get(stage, ROOT), Usd.PrimDefaultPredicate)
    skeleton, points = UsdSkel.Skeleton.Get(stage, SKELETON), UsdGeom.Mesh(mesh).GetPointsAttr().Get(code)
    joints = cache.GetSkelQuery(skeleton).ComputeSkinningTransforms(code)
    assert cache.GetSkinningQuery(mesh).ComputeSkinnedPoints(joints, points, code)
    to_world = np.array(skeleton.ComputeLocalToWorldTransform(code))
    return np.array(points) @ to_world[:3, :3] + to_world[3, :3]


def walked(stage, folder, target, **arguments):
    """Record the character as it travels and turns. Returns the take, and the live points by time code."""
    root, skeleton = (UsdGeom.Xformable(stage.GetPrimAtPath(path)) for path in (ROOT, SKELETON))
    travel, turn, live = root.AddTranslateOp(), skeleton.AddRotateXOp(), {}
    with StageRecorder(stage).start([(target, True)], record_folder=folder, **arguments) as recorder:
        for code in range(1, 31):
            travel.Set((min(code, 20) / 5, 1, 0)), turn.Set(3 * max(code, 10))
            live[code] = skinned(stage, code)
            recorder.step()
    return recorder.takes[0], live


@pytest.mark.parametrize("target", ["/RiggedSimple", ROOT])
@pytest.mark.parametrize("apply_root_anim", [False, True])
def test_the_skinned_points_are_the_live_ones(stage, tmp_path, target, apply_root_anim):
    take, live = walked(stage, tmp_path, target, apply_root_anim=apply_root_anim, fps=48, record_to="NEW_LAYER")
    played = Usd.Stage.Open(str(take.animation))
    for code, points in live.items():
        np.testing.assert_allclose(skinned(played, 2 * code), points, atol=1e-5)
        np.testing.assert_allclose(skinned(stage, code), points, atol=1e-5)
    places = [UsdGeom.XformCache(code).GetLocalToWorldTransform(played.GetPrimAtPath(SKELETON)) for code in (2, 60)]
    assert (places[0] == places[1]) == apply_root_anim
    layer = Sdf.Layer.FindOrOpen(str(take.path))
    (source,) = layer.GetRelationshipAtPath(f"{SKELETON}.skel:animationSource").targetPathList.explicitItems
    assert layer.GetNumTimeSamplesForPath(source.AppendProperty("rotations")) > 20


def test_root_motion_is_left_alone_if_a_prop_would_stay_behind(stage, tmp_path):
    UsdGeom.Cube.Define(stage, f"{ROOT}/Hat")
    with pytest.warns(SimtakeWarning, match="Hat moves with it and is not skinned"):
        take, live = walked(stage, tmp_path, ROOT, apply_root_anim=True)
    np.testing.assert_allclose(skinned(Usd.Stage.Open(str(take.animation)), 30), live[30], atol=1e-5)


def test_what_an_animation_graph_wrote_plays_without_the_graph(stage, tmp_path):
    root, pose = stage.GetPrimAtPath(ROOT), UsdSkel.Animation.Define(stage, f"{SKELETON}/AnimPose")
    root.AddAppliedSchema("AnimationGraphAPI")
    root.CreateRelationship("animationGraph").AddTarget(stage.DefinePrim("/Graph", "AnimationGraph").GetPath())
    pose.CreateJointsAttr(["Bone/Bone_001"])
    with StageRecorder(stage).start([(pose.GetPath(), True)], record_folder=tmp_path) as recorder:
        for code in range(1, 4):
            pose.SetTransforms([Gf.Matrix4d().SetRotate(Gf.Rotation((1, 0, 0), 20 * code))], Usd.TimeCode.Default())
            recorder.step()
    played = Usd.Stage.Open(str(recorder.takes[0].animation))
    assert not played.GetPrimAtPath(ROOT).HasRelationship("animationGraph")
    assert not played.GetPrimAtPath(ROOT).GetPrimTypeInfo().GetAppliedAPISchemas()
    assert root.GetRelationship("animationGraph").GetTargets() == ["/Graph"]
    UsdSkel.BindingAPI(stage.GetPrimAtPath(SKELETON)).GetAnimationSourceRel().SetTargets([pose.GetPath()])
    np.testing.assert_allclose(skinned(played, 3), skinned(stage, 3), atol=1e-6)
    assert np.abs(skinned(played, 1) - skinned(played, 3)).max() > 1
