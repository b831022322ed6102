"""Takes on a user's stage, held to OpenUSD's evaluation of what is written."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from pxr import Gf, Usd, UsdGeom

import simtake
from simtake import Series, Take
from simtake.core import lazy
from simtake.core.take import JointPrim
from simtake.store.folders import take_files

from support import assert_poses, complaints, random_motion, random_wxyzs, usd_matrices, usd_poses, usda, visible_shapes

TIMES = np.array([0, 0.1, 0.25, 0.3, 0.5])


def exported(take, folder, name="out.usdc", **options):
    assert simtake.export(take, folder / name, **options) == []
    return Usd.Stage.Open(str(folder / name))


def tumbling(paths, stage=None, times=TIMES, **fields):
    return Take.from_arrays(
        paths, times, *random_motion(np.random.default_rng(1), len(times), len(paths)), stage, **fields
    )


def standing(paths, stage=None, times=TIMES, **fields):
    shape = (len(times), len(paths))
    return Take.from_arrays(paths, times, np.zeros((*shape, 3)), np.tile([1.0, 0, 0, 0], (*shape, 1)), stage, **fields)


def shape_of(matrices):
    """Scale and shear, whatever the rotation."""
    linear = matrices[..., :3, :3]
    return linear @ np.swapaxes(linear, -1, -2)


def add_random_ops(xform, rng, animated):
    single, double = UsdGeom.XformOp.PrecisionFloat, UsdGeom.XformOp.PrecisionDouble
    codes = [0, 7, 30] if animated else [Usd.TimeCode.Default()]
    kinds = {
        "translate": (lambda: xform.AddTranslateOp(single), lambda: Gf.Vec3f(*rng.normal(size=3))),
        "orient": (lambda: xform.AddOrientOp(single), lambda: Gf.Quatf(*random_wxyzs(rng))),
        "rotate": (lambda: xform.AddRotateZYXOp(double), lambda: Gf.Vec3d(*rng.uniform(-180, 180, 3))),
        "even": (lambda: xform.AddScaleOp(single), lambda: Gf.Vec3f(rng.uniform(0.5, 2))),
        "uneven": (lambda: xform.AddScaleOp(double, "uneven"), lambda: Gf.Vec3d(*rng.uniform(0.5, 2, 3))),
        "mirror": (lambda: xform.AddScaleOp(double, "mirror"), lambda: Gf.Vec3d(-1, 1, 1)),
        "matrix": (xform.AddTransformOp, lambda: Gf.Matrix4d().SetTranslate(Gf.Vec3d(*rng.normal(size=3)))),
    }
    for kind in rng.permutation(list(kinds))[: rng.integers(0, 4)]:
        op = kinds[kind][0]()
        for code in codes:
            op.Set(kinds[kind][1](), code)
    if rng.random() < 0.1:
        xform.SetResetXformStack(True)


@pytest.mark.slow
@given(st.integers(0, 2**32), st.sampled_from([1, 0.01]), st.sampled_from("YZ"), st.sampled_from([0, 0.4]))
def test_poses_land_under_any_parents_and_keep_the_stages_scale(tmp_path_factory, seed, unit, up, animated):
    rng, folder = np.random.default_rng(seed), tmp_path_factory.mktemp("rig")
    stage = Usd.Stage.CreateNew(str(folder / "scene.usda"))
    UsdGeom.SetStageMetersPerUnit(stage, unit)
    UsdGeom.SetStageUpAxis(stage, up)
    paths = ["/World"]
    for number in range(7):
        paths.append(f"{rng.choice(paths[-3:])}/p{number}")
    for path in paths:
        add_random_ops(UsdGeom.Xform.Define(stage, path), rng, rng.random() < animated)
    stage.Save()
    posed = [str(path) for path in rng.permutation(paths)[:4]]
    take = Take.from_arrays(posed, TIMES + 0.2, *random_motion(rng, len(TIMES), 4), folder / "scene.usda")

    out = exported(take, folder)

    assert_poses(usd_poses(out, posed, TIMES), (take.positions, take.wxyzs), 2e-6)
    before, after = shape_of(usd_matrices(stage, posed, TIMES + 0.2)), shape_of(usd_matrices(out, posed, TIMES))
    assert_allclose(after, before, atol=1e-5 * np.abs(before).max())
    assert complaints(out) == []


def test_a_thousand_rotations_keep_full_precision_and_continuous_signs(tmp_path, monkeypatch):
    monkeypatch.setattr(lazy, "BLOCK_BYTES", 3 * 100 * 56)
    positions, wxyzs = random_motion(np.random.default_rng(2), 10, 100)
    half = np.sqrt(0.5)
    wxyzs[0, :5] = [[half, half, 0, 0], [half, 0, half, 0], [half, 0, 0, -half], [0, 1, 0, 0], [1, 1e-5, 0, 0]]
    paths = [f"/World/b{number}" for number in range(100)]
    take = Take.from_arrays(paths, np.arange(10) / 60, positions, wxyzs)
    stage = exported(take, tmp_path)
    assert_poses(usd_poses(stage, paths, take.times), (positions, wxyzs), 1e-9)
    for path in paths:
        orient = stage.GetAttributeAtPath(f"{path}.xformOp:orient")
        assert orient.GetTypeName() == "quatd"
        assert min(Gf.Dot(orient.Get(code), orient.Get(code + 1)) for code in range(9)) >= 0


def test_only_what_moves_gets_samples(tmp_path):
    take = standing(["/World/still", "/World/slides"])
    take.positions[:, 0] = 1, 2, 3
    take.positions[:, 1, 0] = TIMES
    stage = exported(take, tmp_path)
    attributes = [each for prim in stage.Traverse() for each in prim.GetAttributes()]
    assert [str(each.GetPath()) for each in attributes if each.GetNumTimeSamples()] == [
        "/World/slides.xformOp:translate"
    ]
    assert_poses(usd_poses(stage, take.paths, TIMES), (take.positions, take.wxyzs))


def test_a_final_pose_default_and_an_op_outside_the_order_do_not_hide_the_motion(tmp_path):
    scene = usda(
        tmp_path / "scene.usda",
        """def Xform "World" { def Cube "a" {
            double3 xformOp:translate = (9, 9, 9)
            quatf xformOp:orient = (0, 1, 0, 0)
            uniform token[] xformOpOrder = ["xformOp:orient"]
        } }""",
    )
    take = tumbling(["/World/a"], scene)
    stage = exported(take, tmp_path)
    assert_poses(usd_poses(stage, take.paths, TIMES), (take.positions, take.wxyzs))
    assert complaints(stage) == []


def test_a_still_body_overrides_the_stages_own_animation(tmp_path):
    scene = usda(
        tmp_path / "scene.usda",
        """def Xform "World" { def Cube "a" {
            double3 xformOp:translate.timeSamples = {0: (0, 0, 0), 12: (5, 0, 0)}
            uniform token[] xformOpOrder = ["xformOp:translate"]
        } }""",
    )
    simtake.export(standing(["/World/a"], scene), tmp_path / "out.usdc")
    assert not usd_poses(tmp_path / "out.usdc", ["/World/a"], TIMES)[0].any()


def test_a_body_inside_an_instance_moves_and_its_twin_does_not(tmp_path):
    scene = usda(
        tmp_path / "scene.usda",
        """class "Arm" { def Cube "link" {} }
        def Xform "World" {
            def Xform "one" (instanceable = true; references = </Arm>) {}
            def Xform "two" (instanceable = true; references = </Arm>) {}
        }""",
    )
    take = tumbling(["/World/one/link"], scene)
    stage = exported(take, tmp_path)
    assert_poses(usd_poses(stage, take.paths, TIMES), (take.positions, take.wxyzs))
    assert stage.GetPrimAtPath("/World/two").IsInstance()
    assert not usd_poses(stage, ["/World/two/link"], TIMES)[0].any()


def test_the_stages_own_animation_is_shifted_to_the_takes_start(tmp_path):
    scene = usda(
        tmp_path / "scene.usda",
        """def Xform "World" { def Cube "a" {}
            def Cube "belt" {
            double3 xformOp:translate.timeSamples = {0: (0, 0, 0), 100: (10, 0, 0)}
            uniform token[] xformOpOrder = ["xformOp:translate"]
        } }""",
        more="timeCodesPerSecond = 10",
    )
    stage = exported(tumbling(["/World/a"], scene, TIMES + 3), tmp_path, start=0.1)
    assert_allclose(usd_poses(stage, ["/World/belt"], [0, 0.2])[0][:, 0, 0], [3.1, 3.3])


def test_odd_names_become_valid_and_are_kept_for_display(tmp_path):
    names = ["left arm", "left_arm", "2nd", 'say "é"']
    stage = exported(tumbling(names), tmp_path, "out.usda")
    prims = stage.GetPrimAtPath("/World").GetChildren()
    assert [prim.GetMetadata("displayName") or prim.GetName() for prim in prims] == names
    assert prims[1].GetName() == "left_arm"


def test_a_path_that_the_stage_lacks_is_marked_and_named(tmp_path):
    scene = usda(tmp_path / "scene.usda", 'def Xform "World" { def Cube "a" {} }')
    (warning,) = simtake.export(tumbling(["/World/a", "/Visuals/goal"], scene), tmp_path / "out.usdc")
    assert "no prim for /Visuals/goal" in warning
    assert visible_shapes(stage := Usd.Stage.Open(str(tmp_path / "out.usdc"))) == ["/World/a"]
    assert stage.GetAttributeAtPath("/Visuals/goal/marker/axes.purpose").Get() == "guide"


def test_properties_of_all_kinds_are_sampled(tmp_path):
    scene = usda(
        tmp_path / "scene.usda",
        'def Xform "World" { def Cube "a" {}\n def Points "dust" {}\n def SphereLight "lamp" {} }',
    )
    clouds = [np.zeros((2, 3)), np.ones((5, 3))]
    properties = {
        "/World/a.visibility": Series([0, 0.1, 0.3], ["invisible", "inherited", "invisible"], "held"),
        "/World/a.size": Series([0, 0.4], np.array([1.0, 3.0])),
        "/World/dust.points": Series([0, 0.2], clouds),
        "/World/lamp.inputs:intensity": Series([0.2, 0.4], np.array([10.0, 20.0]), "held"),
        "/World/a.note": Series([0], ["new"]),
    }
    stage = exported(tumbling(["/World/a"], scene, properties=properties), tmp_path, fps=10)

    def values(path, *codes):
        return [stage.GetAttributeAtPath(path).Get(code) for code in codes]

    assert values("/World/a.visibility", 0.9, 1, 2.9, 3) == ["invisible", "inherited", "inherited", "invisible"]
    assert values("/World/a.size", 1) == [1.5]
    assert [len(points) for points in values("/World/dust.points", 1, 2)] == [2, 5]
    assert values("/World/lamp.inputs:intensity", 0, 1.9, 2, 3.9, 4) == [1, 1, 10, 10, 20]
    assert values("/World/a.note", 0) == ["new"]
    assert complaints(stage) == []


def test_a_scale_property_scales_a_body_without_moving_its_child(tmp_path):
    scene = usda(tmp_path / "scene.usda", 'def Xform "World" { def Xform "a" { def Cube "b" {} } }')
    scale = Series([0, 0.5], np.array([[1.0, 1, 1], [3, 3, 3]]))
    take = tumbling(["/World/a", "/World/a/b"], scene, properties={"/World/a.xformOp:scale": scale})
    stage = exported(take, tmp_path)
    assert_poses(usd_poses(stage, take.paths, TIMES), (take.positions, take.wxyzs))
    assert_allclose(shape_of(usd_matrices(stage, ["/World/a/b"], TIMES))[:, 0, 0, 0], (1 + 4 * TIMES) ** 2)


def test_joint_values_are_degrees_and_the_joints_own_length_unit(tmp_path):
    scene = usda(
        tmp_path / "scene.usda",
        """def Xform "World" { def Cube "a" {}
            def PhysicsRevoluteJoint "hinge" (prepend apiSchemas = ["PhysicsDriveAPI:angular"]) {}
            def PhysicsPrismaticJoint "slide" {} }""",
        units="metersPerUnit = 0.01",
    )
    joints = {"hinge": TIMES * np.pi, "slide": TIMES}
    prims = {"hinge": JointPrim("/World/hinge", "angular"), "slide": JointPrim("/World/slide", "linear")}
    stage = exported(tumbling(["/World/a"], scene, joints=joints, joint_prims=prims), tmp_path)
    assert stage.GetAttributeAtPath("/World/hinge.state:angular:physics:position").Get(30) == pytest.approx(90)
    assert stage.GetAttributeAtPath("/World/slide.state:linear:physics:position").Get(30) == pytest.approx(50)
    schemas = stage.GetPrimAtPath("/World/hinge").GetPrimTypeInfo().GetAppliedAPISchemas()
    assert set(schemas) == {"PhysicsDriveAPI:angular", "PhysicsJointStateAPI:angular"}


def test_what_has_no_place_is_named_and_the_rest_is_written(tmp_path):
    take = tumbling(
        ["/World/a"],
        joints={"elbow": TIMES},
        channels={"reward": Series([0], np.ones(1))},
        properties={"/Nowhere.size": Series([0], np.ones(1)), "/World/a.visibility": Series([0], np.ones(1))},
    )
    warnings = "\n".join(simtake.export(take, tmp_path / "out.usdc"))
    assert all(name in warnings for name in ("elbow", "'reward'", "/Nowhere.size", "/World/a.visibility"))
    assert_poses(usd_poses(tmp_path / "out.usdc", take.paths, TIMES), (take.positions, take.wxyzs))


def test_one_episodes_scale_does_not_reach_the_next_that_is_baked(tmp_path):
    scene = usda(
        tmp_path / "scene.usda",
        """class "Arm" { def Cube "link" {} }
        def Xform "World" { def Xform "one" (instanceable = true; references = </Arm>) {} }""",
    )
    take, scales = tumbling(["/World/one/link"]), [None, 2.0, None]
    with simtake.record_arrays(take.paths, tmp_path / "run", stage=scene) as recorder:
        for scale in scales:
            properties = {"/World/one.xformOp:scale": np.full(3, scale)} if scale else None
            for frame in zip(take.times, take.positions, take.wxyzs, strict=True):
                recorder.capture(*frame, properties=properties)
            recorder.end_episode()
    for number, scale in enumerate(scales):
        stage = Usd.Stage.Open(str(take_files(tmp_path / "run", number)[0]))
        matrices = usd_matrices(stage, take.paths, TIMES)
        assert_allclose(matrices[..., 3, :3], take.positions, atol=1e-6)
        assert_allclose(np.linalg.det(matrices), (scale or 1) ** 3, rtol=1e-6)
