"""Cells as USD files, read back with OpenUSD and compared with botrail's files and with closed forms."""

import gc
import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from pxr import Usd, UsdGeom, UsdPhysics, UsdShade, UsdUtils

import simtake
from simtake.cell import Pose, Robot, Scene, Trajectory
from simtake.cell.export.take import CellMotion, cell_take, export_motion, frame_times
from simtake.core.series import Event, Series

from support import assert_poses, complaints, contents, random_wxyzs, usd_matrices, usd_poses, usda, visible_shapes

SWEEP = Trajectory([0, 1.01], [[0, 0, 0, 0], [1.2, 0.6, 0.9, 0.1]])


def opened(file):
    return Usd.Stage.Open(str(file))


def joint_state(stage, path, kind, code):
    return stage.GetAttributeAtPath(f"{path}.state:{kind}:physics:position").Get(code)


@pytest.mark.parametrize("stem", ["usd_carry", "urdf_move"])
def test_the_same_joints_give_the_poses_that_botrail_wrote(baked, arm, scara, tmp_path, stem):
    expected = json.loads((baked / f"{stem}.expected.json").read_text())
    ((name, facts),) = expected["robots"].items()
    scene = Scene()
    base = Pose(facts["base"]["position"], xyzw=facts["base"]["quaternion_xyzw"])
    scene.add_robot(arm if stem == "usd_carry" else scara, "Robot", position=base)
    samples = expected["samples"][:-1]
    times = [sample["time_code"] / expected["fps"] for sample in samples]
    trajectory = Trajectory(times, [sample["robots"][name]["q"] for sample in samples])
    assert scene.export_usd(tmp_path / "ours.usdc", trajectory, expected["fps"]) == []
    links = list(facts["link_prims"].values())
    assert_poses(usd_poses(tmp_path / "ours.usdc", links, times), usd_poses(baked / f"{stem}.usdc", links, times))


@pytest.mark.parametrize("suffix", ["usda", "usdc", "usd", "usdz"])
def test_an_export_has_the_whole_cell_at_the_right_speed_with_physics_off(arm, scara, tmp_path, suffix):
    scene = Scene()
    scene.add_robot(arm, "2nd arm")
    scene.add_robot(scara, "Env", position=(0, 1, 0))
    scene.set_joint_positions([0.5, 0, -0.1], "Env")
    scene.add_box("/World/Bench/top", (1, 2, 0.1), (1, 0, 0.3))
    file = tmp_path / f"cell.{suffix}"
    assert scene.export_usd(file, SWEEP, fps=30, robot="2nd arm") == []
    stage = opened(file)
    assert list(contents(tmp_path)) == [file.name]
    assert (UsdGeom.GetStageMetersPerUnit(stage), UsdGeom.GetStageUpAxis(stage)) == (1, "Z")
    assert (stage.GetTimeCodesPerSecond(), stage.GetFramesPerSecond(), stage.GetStartTimeCode()) == (30, 30, 0)
    assert stage.GetEndTimeCode() == pytest.approx(30.3)
    codes = stage.GetAttributeAtPath("/World/_2nd_arm/hand.xformOp:translate").GetTimeSamples()
    assert codes == pytest.approx([*range(31), 30.3])
    assert joint_state(stage, "/World/_2nd_arm/joints/swing", "angular", 30.3) == pytest.approx(np.degrees(1.2))
    assert joint_state(stage, "/World/Env_2/quill/lift", "linear", 0) == pytest.approx(-0.1)
    np.testing.assert_allclose(
        usd_poses(stage, ["/World/Env_2/outer"], [0])[0], [[[0.26327, 1.14383, 0.39]]], atol=1e-5
    )
    top = UsdGeom.BBoxCache(0, ["default"]).ComputeWorldBound(stage.GetPrimAtPath("/World/Env/World/Bench/top"))
    np.testing.assert_allclose(top.ComputeAlignedRange().GetSize(), [1, 2, 0.1])
    assert not any(prim.HasAPI(UsdPhysics.RigidBodyAPI) for prim in stage.Traverse())
    assert [each for each in complaints(stage) if "JointNoEnabledRigidBody" not in each] == []


@pytest.mark.slow
def test_a_box_keeps_its_pose_in_the_pandas_hand(panda, tmp_path):
    robot = Robot.from_mjcf(panda)
    scene = Scene(robot, name="panda")
    scene.add_box("box", (0.04, 0.04, 0.04), scene.link_pose("hand") @ Pose((0, 0, 0.1)))
    scene.attach("box", link="hand")
    scene.add_camera("wrist", (0.05, 0, 0), link="hand")
    goal = robot.home + np.array([2.5, 0.4, 0, 0.5, 0.3, 0, -1] + [0] * (robot.dof - 7))
    assert scene.export_usd(tmp_path / "carry.usdc", Trajectory([0, 2], [robot.home, goal])) == []
    paths = ["/World/panda/hand", "/World/Env/box", "/World/Cameras/wrist"]
    hand, box, camera = usd_matrices(tmp_path / "carry.usdc", paths, np.arange(121) / 60).swapaxes(0, 1)
    assert np.linalg.norm(hand[-1, 3] - hand[0, 3]) > 0.5
    np.testing.assert_allclose((box @ np.linalg.inv(hand))[:, 3, :3], [[0, 0, 0.1]] * 121, atol=1e-9)
    np.testing.assert_allclose((camera @ np.linalg.inv(hand))[:, 3, :3], [[0.05, 0, 0]] * 121, atol=1e-9)


LIFT = """def Xform "World" {
  def Scope "Looks" { def Material "paint" {
    token outputs:surface.connect = </World/Looks/paint/surface.outputs:surface>
    def Shader "surface" { uniform token info:id = "UsdPreviewSurface"
      token outputs:surface }
    def Shader "image" { uniform token info:id = "UsdUVTexture"
      asset inputs:file = @./paint.png@ } } }
  def Xform "lift" (prepend apiSchemas = ["PhysicsArticulationRootAPI"]) {
    double3 xformOp:translate = (300, 0, 0)
    uniform token[] xformOpOrder = ["xformOp:translate"]
    def Cube "plinth" { double size = 10 }
    def Xform "mast" (prepend apiSchemas = ["PhysicsRigidBodyAPI"]) {
      def Cube "shape" (prepend apiSchemas = ["PhysicsCollisionAPI", "MaterialBindingAPI"]) { double size = 20
        rel material:binding = </World/Looks/paint> } }
    def Xform "fork" (prepend apiSchemas = ["PhysicsRigidBodyAPI"]) {
      float3 xformOp:translate = (0, 50, 0)
      uniform token[] xformOpOrder = ["xformOp:translate"]
      def Cube "shape" (prepend apiSchemas = ["PhysicsCollisionAPI"]) { double size = 10 } }
    def PhysicsFixedJoint "fixed" { rel physics:body1 = </World/lift/mast> }
    def PhysicsPrismaticJoint "raise" {
      rel physics:body0 = </World/lift/mast>
      rel physics:body1 = </World/lift/fork>
      point3f physics:localPos0 = (0, 50, 0)
      uniform token physics:axis = "Y"
      float physics:lowerLimit = 0
      float physics:upperLimit = 100 } }
  def Xform "Shelf" (prepend apiSchemas = ["MaterialBindingAPI"]) {
    rel material:binding = </World/Looks/paint>
    double3 xformOp:translate = (0, 100, -200)
    uniform token[] xformOpOrder = ["xformOp:translate"]
    def Cube "board" { double size = 40 } } }"""


@pytest.fixture
def lift_cell(tmp_path):
    """A robot and a shelf in centimetres with Y up, whose material is beside them and has a texture."""
    (tmp_path / "source").mkdir()
    (tmp_path / "source/paint.png").write_bytes(b"paint")
    file = usda(tmp_path / "source/lift.usda", LIFT, units="metersPerUnit = 0.01", up="Y")
    with pytest.warns(UserWarning):
        scene = Scene(Robot.from_usd(file), (0, 1, 0))
        scene.load_usd(file)
    return scene


@pytest.mark.parametrize("forced", [False, True])
def test_a_centimetre_y_up_robot_with_a_slide_round_trips(lift_cell, tmp_path, forced):
    assert lift_cell.export_usd(tmp_path / "lift.usda", Trajectory([0, 1], [[0], [0.4]]), fps=10) == []
    stage = opened(tmp_path / "lift.usda")
    assert joint_state(stage, "/World/lift/raise", "linear", 10) == pytest.approx(40)
    bounds = UsdGeom.BBoxCache(10, ["default"])
    for path, middle, size in (
        ("lift/fork", (0, 1, 0.9), 0.1),
        ("lift/plinth", (0, 1, 0), 0.1),
        ("Env/World/Shelf/board", (0, 2, 1), 0.4),
    ):
        box = bounds.ComputeWorldBound(stage.GetPrimAtPath(f"/World/{path}")).ComputeAlignedRange()
        np.testing.assert_allclose([box.GetMidpoint(), box.GetSize()], [middle, [size] * 3], atol=1e-6)
    result = lift_cell.play_usd_animation(tmp_path / "lift.usda", forced)
    assert (result["mode"], result["warnings"]) == ("transforms" if forced else "joint_state", [])
    np.testing.assert_allclose(result["joint_positions"]["lift"][:, 0], np.linspace(0, 0.4, 11), atol=1e-7)


@pytest.mark.parametrize("suffix", ["usdc", "usdz"])
def test_an_export_keeps_its_materials_when_it_is_moved_and_its_sources_are_gone(lift_cell, tmp_path, suffix):
    lift_cell.export_usd(tmp_path / f"out/cell.{suffix}")
    shutil.rmtree(tmp_path / "source")
    file = (tmp_path / "out").rename(tmp_path / "moved") / f"cell.{suffix}"
    stage = opened(file)
    assert not stage.GetCompositionErrors() and not UsdUtils.ComputeAllDependencies(str(file))[2]
    assert stage.GetEndTimeCode() == 0
    for path in ("/World/lift/mast/shape", "/World/Env/World/Shelf/board"):
        material = UsdShade.MaterialBindingAPI(stage.GetPrimAtPath(path)).ComputeBoundMaterial()[0]
        assert material.ComputeSurfaceSource()[0]
        assert material.GetPrim().GetChild("image").GetAttribute("inputs:file").Get().resolvedPath


def test_a_source_that_has_gone_gives_plain_shapes_and_a_warning(lift_cell, tmp_path):
    shutil.rmtree(tmp_path / "source")
    (warning,) = lift_cell.export_usd(tmp_path / "cell.usdc", Trajectory([0, 1], [[0], [0.4]]))
    assert "lift.usda has gone" in warning and len(visible_shapes(tmp_path / "cell.usdc")) == 3
    assert lift_cell.play_usd_animation(tmp_path / "cell.usdc")["joint_positions"]["lift"][-1] == pytest.approx([0.4])


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::simtake.core.errors.SimtakeWarning")
@pytest.mark.parametrize(
    "file", ["universal_robots_ur10/usd/ur10_instanceable.usda", "wonik_allegro/usd_structured/allegro_left.usda"]
)
def test_real_usd_robots_keep_every_shape_and_round_trip(shared, tmp_path, file):
    robot = Robot.from_usd(shared / "robots/usd" / file)
    scene, goal = Scene(robot, (1, 2, 0), name="r"), np.clip(robot.home + 0.7, *robot.joint_limits.T)
    scene.export_usd(tmp_path / "r.usdc", Trajectory([0, 1], [robot.home, goal]), fps=5)
    theirs = [path.replace(robot.usd_source.root, "/World/r", 1) for path in visible_shapes(robot.usd_source.file)]
    assert sorted(visible_shapes(tmp_path / "r.usdc")) == sorted(theirs)
    for forced in (False, True):
        result = scene.play_usd_animation(tmp_path / "r.usdc", forced)
        np.testing.assert_allclose(result["joint_positions"]["r"], np.linspace(robot.home, goal, 6), atol=1e-6)


def body(name, height, inside="", schemas=""):
    return f"""def Xform "{name}" (prepend apiSchemas = ["PhysicsRigidBodyAPI" {schemas}]) {{
        double3 xformOp:translate = (0, 0, {height})
        uniform token[] xformOpOrder = ["xformOp:translate"]
        def Cube "shape" (prepend apiSchemas = ["PhysicsCollisionAPI"]) {{ double size = 0.1 }} {inside} }}"""


def hinge(parent, child):
    return f"""def PhysicsRevoluteJoint "hinge" {{ rel physics:body0 = {parent}
        rel physics:body1 = <{child}>
        point3f physics:localPos1 = (0, 0, -0.5) }}"""


ROOT = '"PhysicsArticulationRootAPI"'
ODD_ROOTS = {
    "links at the top of the stage": body("World", 0, "", f",{ROOT}") + body("tip", 0.5) + hinge("</World>", "/tip"),
    "a link as the root": body("World", 7, body("tip", 0.5) + hinge("</World>", "/World/tip"), f",{ROOT}"),
    "a loose body under the root": f"""def Xform "World" (prepend apiSchemas = [{ROOT}]) {{
        {body("foot", 0)} {body("tip", 0.5)} {body("ball", 3)} {hinge("</World/foot>", "/World/tip")} }}""",
}


@pytest.mark.filterwarnings("ignore::simtake.core.errors.SimtakeWarning")
@pytest.mark.parametrize("case", ODD_ROOTS)
def test_a_usd_robot_is_exported_whatever_its_root_is(tmp_path, case):
    scene = Scene(Robot.from_usd(usda(tmp_path / "robot.usda", ODD_ROOTS[case])), (1, 2, 3), name="r")
    file = tmp_path / "cell.usdc"
    assert scene.export_usd(file, Trajectory([0, 1], [[0], [np.pi / 2]]), 2) == []
    assert len(visible_shapes(file)) == 2
    np.testing.assert_allclose(usd_poses(file, ["/World/r/tip/shape"], [1])[0], [[[1, 1.5, 3]]], atol=1e-7)
    for forced in (False, True):
        assert scene.play_usd_animation(file, forced)["joint_positions"]["r"][-1] == pytest.approx([np.pi / 2])


def test_a_composite_robot_keeps_its_joint_values_under_its_links_names(arm, scara, tmp_path):
    scene, goal = Scene(arm.attach_tool(scara), name="both"), [1, 0.5, 0.2, 0.1, -1, 2, -0.1]
    assert scene.export_usd(tmp_path / "both.usdc", Trajectory([0, 1], [np.zeros(7), goal]), fps=4) == []
    stage = opened(tmp_path / "both.usdc")
    assert stage.GetPrimAtPath("/World/both/__arm4_hand") and stage.GetPrimAtPath("/World/both/quill")
    assert complaints(stage) == []
    result = scene.play_usd_animation(tmp_path / "both.usdc")
    assert (result["mode"], result["warnings"]) == ("joint_state", [])
    np.testing.assert_allclose(result["joint_positions"]["both"][-1], goal, atol=1e-6)


def test_cameras_and_toolpaths_are_as_botrail_writes_them(baked, scara, tmp_path):
    scene = Scene(scara)
    scene.add_camera("overview", (1.4, -1.2, 1.0), look_at=(0, 0, 0))
    scene.add_toolpath("seam", [(0.4, 0, 0.1), (0.5, 0, 0.1), (0.5, 0.1, 0.1)])
    scene.add_toolpath("seam", [(0.4, 0, 0.2), (0.4, 0, 0.1)], "rapid")
    scene.add_sphere("ball", 0.04, (0.5, 0.4, 0.04))
    scene.export_usd(tmp_path / "cell.usda")
    ours, theirs = opened(tmp_path / "cell.usda"), opened(baked / "urdf_move.usda")
    for path in ("Toolpaths/seam_feed", "Toolpaths/seam_rapid", "Cameras/overview", "Env/ball"):
        for attribute in theirs.GetPrimAtPath(f"/World/{path}").GetAuthoredAttributes():
            if attribute.GetName() not in ("extent", "xformOp:orient"):
                assert ours.GetAttributeAtPath(attribute.GetPath()).Get() == attribute.Get(), attribute.GetPath()


def test_every_kind_of_shape_has_its_size_and_clashing_names_stay_apart(tmp_path):
    scene = Scene()
    scene.add_cylinder("a b", 0.1, 0.6, (0, 0, 0))
    scene.add_capsule("a_b", 0.1, 0.6, (0, 0, 0))
    scene.add_mesh("/a_b", ([(0, 0, 0), (1, 0, 0), (0, 2, 0), (0, 0, 3)], [(0, 2, 1), (0, 1, 3), (0, 3, 2), (1, 2, 3)]))
    scene.add_sphere("unseen", 1, (0, 0, 0))
    scene.set_obstacle_visible("unseen", False)
    scene.export_usd(tmp_path / "shapes.usdc")
    stage = opened(tmp_path / "shapes.usdc")
    shapes = [UsdGeom.Boundable(prim) for prim in stage.GetPrimAtPath("/World/Env").GetChildren()]
    assert [shape.GetPrim().GetName() for shape in shapes] == ["a_b", "a_b_2", "a_b_3"]
    extents = [UsdGeom.Boundable.ComputeExtentFromPlugins(shape, 0) for shape in shapes]
    np.testing.assert_allclose(np.ptp(extents, axis=1), [(0.2, 0.2, 0.6), (0.2, 0.2, 0.8), (1, 2, 3)], atol=1e-6)
    np.testing.assert_allclose([shape.GetExtentAttr().Get() for shape in shapes], extents, atol=1e-6)


def test_a_moving_base_a_jump_and_visibility_are_written_and_played_back(arm, tmp_path):
    scene = Scene(arm)
    scene.add_box("cart", (1, 1, 0.2), (0, 0, 0))
    scene.add_box("cart/sign", (0.1, 0.1, 0.1), (0, 3, 0))
    times, xs = np.array([0, 1, 1, 2.0]), np.array([0, 1, 5, 6.0])
    track = np.outer(xs, [1, 0, 0]), np.tile([0, 0, 0, 1.0], (4, 1))
    hidden = Series(np.array([1.5]), np.array([False]), "held")
    motion = CellMotion(times, bases={"arm4": track}, objects={"cart": track}, visibility={"cart": hidden})
    export_motion(scene, motion, file := tmp_path / "ride.usdc", fps=10)
    positions = usd_poses(file, ["/World/arm4/hand", "/World/Env/cart", "/World/Env/cart/sign"], [0.999, 1])[0]
    np.testing.assert_allclose(positions[1], [(5, 0, 0.97), (5, 0, 0), (0, 3, 0)], atol=1e-6)
    np.testing.assert_allclose(positions[0, :2, 0], 0.999, atol=1e-4)
    assert set(visible_shapes(file, 14)) - set(visible_shapes(file, 15)) == {"/World/Env/cart/geom"}
    result = scene.play_usd_animation(file)
    take = result["take"]
    assert (result["object_tracks"], result["warnings"]) == (["cart"], [])
    np.testing.assert_allclose(take.positions[:, take.paths.index("/World/arm4/base"), 0], xs)
    assert take.properties["/World/Env/cart/geom.visibility"].times.tolist() == [0, 1.5]


def test_a_trajectory_binds_its_joints_by_name_and_the_others_stay(arm, tmp_path):
    scene = Scene(arm)
    scene.set_joint_positions([0, 0.5, 0, 0])
    scene.export_usd(tmp_path / "a.usda", Trajectory([0, 1], [[0, 0], [0.1, 1]], joint_names=["reach", "swing"]), 1)
    stage = opened(tmp_path / "a.usda")
    values = [joint_state(stage, f"/World/arm4/joints/{name}", "angular", 1) for name in ("swing", "shoulder")]
    assert np.radians(values) == pytest.approx([1, 0.5])


def test_a_file_is_replaced_only_when_asked_and_then_by_the_same_bytes(arm, tmp_path):
    Scene(arm).export_usd(file := tmp_path / "cell.usdc", SWEEP)
    first = file.read_bytes()
    with pytest.raises(FileExistsError, match="overwrite=True"):
        Scene(arm).export_usd(file)
    Scene(arm).export_usd(file, SWEEP, overwrite=True)
    assert file.read_bytes() == first


@pytest.mark.parametrize(
    ("name", "arguments", "words"),
    [
        ("cell.gltf", {}, "ends in one of .usd, .usda"),
        ("cell.usda", {"fps": 0}, "fps must be a positive"),
        ("cell.usda", {"traj": [[0, 0, 0, 0]]}, "must be a Trajectory"),
        ("cell.usda", {"traj": Trajectory([0], [[0, 0]])}, "has 2 joints, and 'arm4' has 4"),
        ("cell.usda", {"traj": Trajectory([0], [[0]], joint_names=["wrist"])}, "no joint 'wrist'"),
        ("cell.usda", {"traj": SWEEP, "robot": "far"}, "no robot 'far'"),
        ("cell.usda", {"robot": "arm4"}, "there is no trajectory"),
    ],
)
def test_bad_arguments_are_explained_and_nothing_is_written(arm, tmp_path, name, arguments, words):
    with pytest.raises(simtake.SimtakeError, match=words):
        Scene(arm).export_usd(tmp_path / name, **arguments)
    assert not contents(tmp_path)


def test_links_are_where_mujoco_puts_them(panda):
    robot, rng = Robot.from_mjcf(panda), np.random.default_rng(0)
    q, base = rng.uniform(-2, 2, (20, robot.dof)), Pose((1, 2, 3), random_wxyzs(rng))
    take = cell_take(Scene(robot, base, name="r"), CellMotion(np.arange(20.0), {"r": q}))
    assert_poses((take.positions, take.wxyzs), base.apply(*robot.link_poses(q)), 1e-12)


def test_frames_are_whole_but_for_the_last():
    assert frame_times(0, 60).tolist() == [0]
    assert frame_times(0.1 + 0.2, 10) == pytest.approx([0, 0.1, 0.2, 0.3])
    assert frame_times(9, 4, 0.1, 0.8) == pytest.approx([0.1, 0.35, 0.6, 0.8])


@pytest.mark.slow
def test_a_takes_stage_lasts_as_long_as_any_copy_of_the_take(scara):
    take = replace(cell_take(Scene(scara), CellMotion(np.zeros(1), events=[Event(0, "go")])), success=True)
    gc.collect()
    file = take.stage
    assert len(visible_shapes(file)) == 5 and take.events[0].name == "go"
    del take
    gc.collect()
    assert not file.parent.exists()


def test_export_takes_a_scene_to_any_format(arm, tmp_path):
    assert simtake.export(Scene(arm), tmp_path / "cell.usda") == []
    simtake.export(Scene(arm, (0, 0, 2)), tmp_path / "cell.hdf5")
    with simtake.open(tmp_path / "cell.hdf5") as recording:
        assert recording[0].positions[0, 0] == pytest.approx([0, 0, 2])
        assert len(visible_shapes(recording[0].stage)) == 5


def test_an_export_has_a_source_as_it_is_now_while_an_older_copy_is_open(tmp_path):
    file, scene = usda(tmp_path / "room.usda", 'def Sphere "ball" { double radius = 1 }'), Scene()
    older = opened(file)
    usda(file, 'def Sphere "ball" { double radius = 2.5 }')
    scene.load_usd(file)
    assert scene.export_usd(tmp_path / "cell.usda") == []
    stage = opened(tmp_path / "cell.usda")
    assert older and stage.GetAttributeAtPath("/World/Env/ball.radius").Get() == 2.5
