import json

import numpy as np
import pytest
import trimesh
from numpy.testing import assert_allclose

from simtake import Pose, Robot, Scene, SimtakeError, SimtakeWarning, teach_grasp
from simtake.cell import collisions

from cell_scenes import DOWN, conveyor_cell, gantry, robot
from support import assert_poses, usd_poses, usda

QUARTER = (0, 0.5**0.5, 0, 0.5**0.5)
"""The `xyzw` that lays Z along X."""
CUBE = trimesh.creation.box((0.2, 0.2, 0.2))

CELL = """def Xform "World" {
    def Cube "bench" {
        double size = 1
        color3f[] primvars:displayColor = [(1, 0.5, 0)]
        double3 xformOp:translate = (100, 20, 0)
        float3 xformOp:scale = (60, 40, 20)
        uniform token[] xformOpOrder = ["xformOp:translate", "xformOp:scale"]
    }
    def Cylinder "roller" {
        uniform token axis = "X"
        double radius = 5
        double height = 40
        double3 xformOp:translate = (0, 0, 50)
        uniform token[] xformOpOrder = ["xformOp:translate"]
    }
    def Sphere "ghost" {
        token visibility = "invisible"
        bool physics:collisionEnabled = false
    }
    def Xform "Pick" {
        double3 xformOp:translate = (10, 20, 30)
        float xformOp:rotateY = 40
        uniform token[] xformOpOrder = ["xformOp:translate", "xformOp:rotateY"]
    }
}"""


def hits(scene, x, y=0):
    scene.set_joint_positions([x, y])
    return scene.in_collision()


def test_two_robots_stand_as_botrail_has_them(shared):
    expected, scene = json.loads((shared / "baked/two_robots.expected.json").read_text()), Scene()
    for name, about in expected["robots"].items():
        arm, base = robot(shared / "baked" / about["source"][0]), about["base"]
        scene.add_robot(arm, name=name, position=base["position"], xyzw=base["quaternion_xyzw"])
        sample = expected["samples"][-1]["robots"][name]
        scene.set_joint_positions(sample["q"], robot=name)
        for link, prim in about["link_prims"].items():
            there = sample["prim_world"][prim]
            pose, known = scene.link_pose(link, name), Pose(there["position"], xyzw=there["quaternion_xyzw"])
            assert_poses((pose.position, pose.wxyz), (known.position, known.wxyz))
    assert len(scene.robots) > 1
    with pytest.raises(ValueError, match="several robots, so say which with robot=: near, far"):
        scene.link_pose()
    with pytest.raises(ValueError, match="joint_positions_of"):
        _ = scene.joint_positions


@pytest.mark.parametrize(
    "add",
    [
        lambda scene: scene.add_box("it", (0.2, 0.4, 0.6), (0.5, 0, 0)),
        lambda scene: scene.add_box("it", (0.6, 0.4, 0.2), Pose((0.5, 0, 0), xyzw=QUARTER)),
        lambda scene: scene.add_sphere("it", 0.1, (0.5, 0, 0)),
        lambda scene: scene.add_cylinder("it", 0.1, 0.6, (0.5, 0, 0)),
        lambda scene: scene.add_cylinder("it", 0.3, 0.2, (0.5, 0, 0), xyzw=QUARTER),
        lambda scene: scene.add_capsule("it", 0.05, 0.1, (0.5, 0, 0), xyzw=QUARTER),
        lambda scene: scene.add_mesh("it", (CUBE.vertices * 1000, CUBE.faces), (0.5, 0, 0), scale=0.001),
    ],
)
def test_each_shape_begins_where_its_size_says(tmp_path, add):
    scene = gantry(tmp_path)
    add(scene)
    assert [hits(scene, x) for x in (0.389, 0.39, 0.391)] == [False, False, True]
    assert scene.collisions() == [("ball", "it")]
    scene.set_obstacle_visible("it", False)
    assert scene.in_collision()
    scene.set_obstacle_enabled("it", False)
    assert not scene.in_collision()


@pytest.mark.parametrize("sections", [12, 100])
def test_a_mesh_keeps_its_hollow(tmp_path, sections):
    trimesh.creation.annulus(0.2, 0.3, 0.1, sections=sections).export(tmp_path / "ring.stl")
    scene = gantry(tmp_path)
    scene.add_mesh("ring", tmp_path / "ring.stl")
    assert [hits(scene, x) for x in (0, 0.17, 0.2, 0.3, 0.32)] == [False, False, True, True, False]


def test_a_held_object_moves_and_collides_with_its_robot_until_let_go(tmp_path):
    scene = gantry(tmp_path)
    scene.add_box("load", (0.1, 0.1, 0.1), (0, 0, -0.05))
    scene.add_box("table", (2, 2, 0.1), (0, 0, -0.15))
    scene.add_box("kerb", (0.1, 0.1, 0.05), (0.5, 0, -0.09))
    assert scene.collisions() == [("ball", "load")]
    scene.attach("load")
    assert not hits(scene, 0.3) and hits(scene, 0.45)
    assert set(*scene.collisions()) == {"load", "kerb"}
    scene.set_base_pose(None, (0, 0, 1), wxyz=(0, 0, 0, 1))
    assert_allclose(scene.obstacle_pose("load").position, (-0.45, 0, 0.95), atol=1e-12)
    scene.set_obstacle_pose("load", (-0.45, 0, 0.5))
    scene.set_joint_positions([0, 0])
    scene.detach("load")
    scene.set_joint_positions([1, 1])
    assert_allclose(scene.obstacle_pose("load").position, (0, 0, 0.5), atol=1e-12)
    scene.remove_obstacle("load")
    assert list(scene.obstacles) == ["table", "kerb"]


def test_only_touch_links_may_touch_what_is_held(panda):
    scene = conveyor_cell(panda)
    scene.set_joint_positions([*teach_grasp(scene, "/World/Conveyor/PickFrame")[:7], 0.029])
    scene.attach("/World/Conveyor/Box_A", touch_links=["left_finger"])
    assert scene.collisions() == [("right_finger", "/World/Conveyor/Box_A")]
    scene.detach("/World/Conveyor/Box_A")
    scene.attach("/World/Conveyor/Box_A")
    assert not scene.in_collision()


def test_a_robot_runs_into_itself_and_its_twin(panda):
    scene = Scene(robot(panda))
    assert not scene.in_collision()
    scene.set_joint_positions([0, 0.8, 0, -3.07, 0, 1.0, 0, 0.04])
    assert scene.in_collision()
    scene.set_joint_positions(scene.robot.home)
    assert scene.add_robot(scene.robot, position=(1.1, 0, 0), wxyz=(0, 0, 0, 1)) == "panda_2"
    assert ("panda:hand", "panda_2:hand") in scene.collisions()


@pytest.mark.slow
def test_a_robot_whose_file_switches_self_collision_off_still_has_it(shared):
    scene = Scene(robot(shared / "robots/usd/universal_robots_ur10/usd/ur10_instanceable.usda"))
    scene.set_joint_positions([0, -1.5, 1.5, -1.5, -1.5, 0])
    assert not scene.in_collision()
    scene.set_joint_positions([0, -1.5, 3.1, 0, 0, 0])
    assert scene.in_collision()


def test_a_copy_changes_by_itself_and_moving_things_compiles_nothing(tmp_path, monkeypatch):
    scene = gantry(tmp_path)
    scene.add_sphere("stone", 0.1, (1, 0, 0))
    assert not scene.in_collision()
    monkeypatch.setattr(collisions, "compile_spec", None)
    twin = scene.copy()
    twin.set_obstacle_pose("stone", (2, 0, 0))
    twin.set_base_pose("gantry", (1.5, 0, 0))
    twin.add_frame("mark", (0, 0, 0))
    assert hits(twin, 0.5) and not scene.in_collision()
    assert (scene.joint_positions, scene.frames) == ([0, 0], {})


def test_a_scene_may_have_thousands_of_obstacles(tmp_path):
    scene = gantry(tmp_path)
    for index in range(2500):
        scene.add_sphere(f"bolt{index}", 0.01, (index // 50 * 0.1, index % 50 * 0.1, 0))
    assert scene.collisions() == [("ball", "bolt0")]


def test_a_target_is_in_the_world_and_a_miss_is_applied(panda):
    scene = Scene(robot(panda), base_position=(1, 0, 0))
    assert scene.set_tcp_target((1.4, 0.1, 0.3), wxyz=DOWN).converged
    assert_poses((scene.link_pose("hand").position, scene.link_pose("hand").wxyz), ((1.4, 0.1, 0.3), DOWN))
    miss = scene.set_tcp_target((3, 0, 0.3))
    assert not miss.converged and scene.joint_positions == miss.q.tolist()


def test_a_grasp_out_of_reach_names_the_joint_that_stops_it(tmp_path):
    scene = gantry(tmp_path)
    with pytest.raises(ValueError, match=r"out of reach for 'ball'.* 0.5 m .*at their limits: y"):
        teach_grasp(scene, Pose((0.2, 1.5, 0)))
    assert scene.joint_positions == [0, 0]


def test_a_stage_gives_obstacles_and_frames_in_metres_with_z_up(tmp_path):
    file, scene = usda(tmp_path / "cell.usda", CELL, units="metersPerUnit = 0.01", up="Y"), gantry(tmp_path)
    assert scene.load_usd(file) == ["/World/bench", "/World/roller", "/World/ghost"]
    bench, ghost, pick = scene.obstacles["/World/bench"], scene.obstacles["/World/ghost"], scene.frame("/World/Pick")
    positions, wxyzs = usd_poses(file, ["/World/bench", "/World/Pick"], [0])
    assert_poses(([bench.pose.position, pick.position], [bench.pose.wxyz, pick.wxyz]), (positions[0], wxyzs[0]))
    assert_allclose([bench.shape.size, bench.color], [(0.6, 0.4, 0.2), (1, 0.5, 0)])
    assert (bench.source_file, bench.source_prim, ghost.visible, ghost.enabled) == (file, "/World/bench", False, False)
    spots = [(0, 0), (0.2, -0.5), (0.22, -0.5), (0, -0.45), (0, -0.43)]
    assert [hits(scene, *spot) for spot in spots] == [False, True, False, True, False]
    with pytest.raises(ValueError, match="'/World/bench' already"):
        scene.load_usd(file)
    assert scene.load_usd(file, "/Twin")[0] == "/Twin/World/bench"


def test_a_robot_in_a_stage_is_no_scenery(shared):
    with pytest.warns(SimtakeWarning, match=r"Robot.from_usd: /arm4"):
        assert Scene().load_usd(shared / "baked/robots/arm4.usda") == []


def test_a_camera_looks_at_a_point_or_rides_a_link(tmp_path):
    scene = gantry(tmp_path)
    scene.add_camera("side", (0, -2, 0), look_at=(0, 0, 0))
    scene.add_camera("wrist", (0, 0, 0.1), link="ball", fov=90)
    assert_allclose(scene.cameras["side"].pose.wxyz, (0.5**0.5, 0.5**0.5, 0, 0))
    assert (scene.cameras["side"].robot, scene.cameras["wrist"].robot) == (None, "gantry")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda scene: scene.frame("pik"), "no frame 'pik'. Did you mean 'pick'"),
        (lambda scene: scene.link_pose("hand"), "no link 'hand'.*bridge, ball"),
        (lambda scene: scene.attach("rock"), "no obstacle 'rock'.*stone"),
        (lambda scene: scene.attach("stone", touch_links=["thumb"]), "no link 'thumb'"),
        (lambda scene: [scene.attach("stone") for _ in "12"], "held already"),
        (lambda scene: scene.detach("stone"), "not held"),
        (lambda scene: scene.allow_collision("ball", "ball"), "two different"),
        (lambda scene: scene.allow_collision("ball", "stnoe"), "no obstacle or link 'stnoe'. Did you mean 'stone'"),
        (lambda scene: scene.add_sphere("stone", 1, (0, 0, 0)), "'stone' already"),
        (lambda scene: scene.add_box("a", (1, 0, 1), (0, 0, 0)), "must be positive"),
        (lambda scene: scene.add_box("a", (1, 1, 1), (0, 0, np.nan)), "3 finite numbers"),
        (lambda scene: scene.add_box("a", (1, 1, 1), (0, 0, 0), color=(255, 0, 0)), "from 0 to 1"),
        (lambda scene: scene.add_box("a", (1, 1, 1), (0, 0, 0), quaternion=(0, 0, 0, 1)), "xyzw="),
        (lambda scene: scene.add_robot(scene.robot, base_quaternion=(0, 0, 0, 1)), "xyzw="),
        (lambda scene: scene.set_tcp_target((0, 0, 0), (0, 0, 0, 1)), "xyzw="),
        (lambda scene: scene.add_robot("arm.urdf"), "must be a Robot"),
        (lambda scene: scene.add_mesh("a", (CUBE.vertices, CUBE.faces + 1)), "index its 8 vertices"),
        (lambda scene: scene.add_mesh("a", (CUBE.vertices, CUBE.faces), scale=0), "scale must be positive"),
        (lambda scene: scene.set_joint_positions([1, 2, 3]), "must be 2 numbers"),
        (lambda scene: scene.add_toolpath("a", [[0, 0, 0]]), "two or more"),
        (lambda scene: scene.add_camera("a", fov=200), "between 0 and 180"),
        (lambda scene: scene.add_segment("a", kind="arc"), "'joint' or 'cartesian_line'"),
        (lambda scene: scene.plan_motion("a"), "no motion 'a'"),
        (lambda scene: Scene().link_pose(), "has no robot"),
    ],
)
def test_bad_input_says_what_there_is(tmp_path, call, message):
    scene = gantry(tmp_path)
    scene.add_sphere("stone", 0.1, (1, 0, 0))
    scene.add_frame("pick", (0, 0, 0))
    with pytest.raises(ValueError, match=message) as caught:
        call(scene)
    assert isinstance(caught.value, SimtakeError)


def test_a_link_that_collides_only_through_a_pair_still_collides(tmp_path):
    (file := tmp_path / "paired.xml").write_text("""<mujoco><worldbody>
      <geom name="floor" type="plane" size="1 1 1"/>
      <body name="base" pos="0 0 0.2"><geom size="0.1"/>
        <body name="foot" pos="1 0 0"><joint/><geom name="foot" size="0.1" contype="0" conaffinity="0"/></body>
        <body name="sticker" pos="1 0 0"><geom size="0.1" contype="0" conaffinity="0"/></body>
      </body></worldbody><contact><pair geom1="floor" geom2="foot"/></contact></mujoco>""")
    with pytest.warns(SimtakeWarning, match="left out: floor"):
        scene = Scene(Robot.from_mjcf(file))
    scene.add_sphere("ball", 0.1, (1.1, 0, 0.2))
    assert scene.collisions() == [("foot", "ball")]
