import gc
import json
import re
import weakref

import mujoco
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

from simtake import Pose, Robot, SimtakeError, SimtakeWarning

from cell_scenes import CRANE, DOWN, robot
from support import assert_poses, random_wxyzs, usda

SLIDER = """def Xform "NAME" (prepend apiSchemas = ["PhysicsArticulationRootAPI"]) {
    double3 xformOp:translate = (300, 0, 0)
    uniform token[] xformOpOrder = ["xformOp:translate"]
    def Cube "foot" (prepend apiSchemas = ["PhysicsRigidBodyAPI", "PhysicsCollisionAPI"]) {}
    def Cube "lift" (prepend apiSchemas = ["PhysicsRigidBodyAPI", "PhysicsCollisionAPI"]) {}
    def PhysicsPrismaticJoint "up" {
        rel physics:body0 = </World/NAME/foot>
        rel physics:body1 = </World/NAME/lift>
        uniform token physics:axis = "Y"
        float physics:lowerLimit = 0
        float physics:upperLimit = 50
        float physxJoint:maxJointVelocity = 20
    }
}"""


def test_poses_compose_as_matrices_do():
    rng = np.random.default_rng(0)
    first, second = (Pose(rng.normal(size=3), random_wxyzs(rng)) for _ in range(2))
    turn, both = Rotation.from_quat(first.xyzw), first @ second
    expected = (turn * Rotation.from_quat(second.xyzw)).as_quat()[[3, 0, 1, 2]]
    assert_poses((both.position, both.wxyz), (first.position + turn.apply(second.position.copy()), expected), 1e-12)
    back = first.inverse() * both
    assert_poses((back.position, back.wxyz), (second.position, second.wxyz), 1e-12)
    assert Pose((1, 2, 3), xyzw=(1, 0, 0, 0)) == Pose((1, 2, 3), wxyz=(0, -1, 0, 0))


@pytest.mark.parametrize("recording", ["usd_carry", "urdf_move"])
def test_links_are_where_botrail_has_them(shared, recording):
    expected = json.loads((shared / f"baked/{recording}.expected.json").read_text())
    ((name, about),) = expected["robots"].items()
    arm, samples = robot(shared / "baked" / about["source"][0]), [each["robots"][name] for each in expected["samples"]]
    assert (arm.name, arm.joint_names, arm.link_names) == (name, about["joint_names"], list(about["link_prims"]))
    base = Pose(about["base"]["position"], xyzw=about["base"]["quaternion_xyzw"])
    links = [[sample["prim_world"][prim] for prim in about["link_prims"].values()] for sample in samples]
    positions, xyzws = (np.array([[link[key] for link in row] for row in links]) for key in links[0][0])
    assert_poses(base.apply(*arm.link_poses([each["q"] for each in samples])), (positions, xyzws[..., [3, 0, 1, 2]]))


def test_limits_come_from_the_file_and_can_be_set(shared):
    arm = Robot.from_urdf(shared / "baked/robots/scara.urdf")
    assert (arm.dof, arm.tcp_link, arm.joint_kinds) == (3, "tool0", ["revolute", "revolute", "prismatic"])
    assert_allclose(arm.joint_limits, [[-2.6, 2.6], [-2.4, 2.4], [-0.15, 0]])
    arm.velocity_limits = arm.velocity_limits / 2
    assert_allclose([arm.velocity_limits, arm.acceleration_limits], [[1, 1, 0.25], [2, 2, 0.5]])
    arm.acceleration_limits = 3
    assert_allclose(arm.acceleration_limits, [3, 3, 3])
    with pytest.raises(ValueError, match="that of q2 is not"):
        arm.velocity_limits = [1, 0, 1]


def test_a_usd_robot_answers_to_short_names_and_knows_its_prims(shared):
    arm = robot(shared / "baked/robots/arm4.usda")
    assert (arm.link_name("fore"), arm.tcp_link, arm.usd_source.root) == ("/arm4/fore", "/arm4/hand", "/arm4")
    with pytest.raises(ValueError, match=r"no link 'hnad'.*/arm4/hand"):
        arm.link_name("hnad")


def test_one_of_two_centimetre_y_up_robots_stands_upright_at_the_origin(tmp_path):
    both = "\n".join(SLIDER.replace("NAME", name) for name in "ab")
    file = usda(tmp_path / "two.usda", f'def Xform "World" {{{both}}}', units="metersPerUnit = 0.01", up="Y")
    with pytest.raises(ValueError, match="articulation_root=: /World/a, /World/b"):
        Robot.from_usd(file)
    with pytest.raises(ValueError, match="no prim '/World/c'"):
        Robot.from_usd(file, "/World/c")
    with pytest.warns(SimtakeWarning, match="left out: /World/a/foot"):
        arm = Robot.from_usd(file, "/World/b")
    assert (arm.name, arm.joint_names) == ("b", ["/World/b/up"])
    assert_allclose([*arm.joint_limits[0], *arm.velocity_limits], [0, 0.5, 0.2])
    assert_allclose(arm.link_poses([0.3])[0], [[0, 0, 0], [0, 0, 0.3]], atol=1e-12)


def test_mimic_joints_follow_through_a_chain(tmp_path):
    links = "".join(f'<link name="l{index}"/>' for index in range(4))
    rules = ["", '<mimic joint="j0" multiplier="2" offset="0.1"/>', '<mimic joint="j1" multiplier="-1"/>']
    joints = "".join(
        f'<joint name="j{index}" type="continuous"><parent link="l{index}"/><child link="l{index + 1}"/>'
        f'<origin xyz="1 0 0"/><axis xyz="0 0 1"/>{rule}</joint>'
        for index, rule in enumerate(rules)
    )
    (tmp_path / "finger.urdf").write_text(f'<robot name="finger">{links}{joints}</robot>')
    finger = Robot.from_urdf(tmp_path / "finger.urdf")
    assert finger.mimic_joints == {"j1": ("j0", 2, 0.1), "j2": ("j0", -2, -0.1)}
    assert_allclose(finger.qpos_of([0.2]), [0.2, 0.5, -0.5])
    assert_allclose(finger.ik((1 + np.cos(0.2) + np.cos(0.7), np.sin(0.2) + np.sin(0.7), 0)).q, [0.2], atol=1e-6)


def test_an_arm_with_a_hand_attached_is_the_whole_panda(panda):
    arm, hand = robot(panda.with_name("panda_nohand.xml")), robot(panda.with_name("hand.xml"))
    whole = arm.attach_tool(hand, "link7", offset_position=(0, 0, 0.107), offset_wxyz=(0.9238795, 0, 0, -0.3826834))
    assert (whole.dof, whole.tcp_link, whole.usd_source, arm.dof) == (8, "hand", None, 7)
    model = mujoco.MjModel.from_xml_path(str(panda))
    data = mujoco.MjData(model)
    data.qpos[:] = [0.3, -0.4, 0.2, -2, 0.5, 1.5, 0.7, 0.02, 0.02]
    mujoco.mj_kinematics(model, data)
    for link in ("hand", "left_finger", "right_finger"):
        pose = whole.link_pose(data.qpos[:8], link)
        assert_poses((pose.position, pose.wxyz), (data.body(link).xpos, data.body(link).xquat))


def test_a_tool_whose_names_clash_needs_a_prefix(shared):
    arm = robot(shared / "baked/robots/scara.urdf")
    with pytest.raises(ValueError, match=r"both have the links.*prefix="):
        arm.attach_tool(arm)
    with pytest.raises(ValueError, match="mount it by 'base_link'"):
        arm.attach_tool(arm, mount="quill", prefix="b_")
    with pytest.raises(ValueError, match="offset_xyzw="):
        arm.attach_tool(arm, offset_quaternion=(0, 0, 0, 1), prefix="b_")
    triple = arm.attach_tool(arm, prefix="b_").attach_tool(arm, flange="inner", tcp="quill", prefix="c_")
    assert triple.joint_names == [prefix + name for prefix in ("", "b_", "c_") for name in arm.joint_names]
    assert triple.tcp_link == "c_quill"
    assert_allclose(triple.link_pose([0, 0, -0.1, 0, 0, 0, 0, 0, 0], "b_tool0").position, (1.1, 0, 0.42), atol=1e-12)


def test_ik_reaches_what_the_arm_can_and_leaves_the_fingers(panda):
    arm, rng = robot(panda), np.random.default_rng(0)
    stuck = 0
    for q in rng.uniform(*arm.joint_limits.T, (30, 8)):
        target = arm.link_pose(q)
        result = arm.ik(target.position, xyzw=target.xyzw)
        reached = arm.link_pose(result.q)
        assert result.converged and result.q[7] == 0.04
        assert_poses((reached.position, reached.wxyz), (target.position, target.wxyz), 1e-4)
        assert (result.q == result.q.clip(*arm.joint_limits.T)).all()
        stuck += not arm.ik(target, restarts=0).converged
    assert stuck


def test_ik_turns_round_to_what_is_behind(panda):
    behind = robot(panda).ik((-0.43, 0.25, 0.4), wxyz=(0, 0.2588, 0.9659, 0))
    assert_allclose(behind.q[[0, 2, 4]], [np.arctan2(0.25, -0.43), 0, 0], atol=0.05)


def test_ik_reports_a_miss(shared):
    result = robot(shared / "baked/robots/scara.urdf").ik((1, 0, 0.2), seed=[0.5, 0.5, 0])
    assert not result.converged
    assert result.pos_error == pytest.approx(0.45, abs=1e-3)


def test_scenery_in_a_robots_file_is_left_out_with_a_warning(panda):
    with pytest.warns(SimtakeWarning, match="left out: floor"):
        assert Robot.from_mjcf(panda.with_name("scene.xml")).link_names[0] == "link0"


def test_bad_requests_are_explained(shared, panda, tmp_path):
    (tmp_path / "empty.xml").write_text("<mujoco/>")
    for call, message in [
        (lambda: Robot.from_urdf(panda), "is not URDF"),
        (lambda: Robot.from_mjcf(shared / "baked/robots/arm4.usda"), "is not MJCF"),
        (lambda: Robot.from_usd(panda), "USD"),
        (lambda: Robot.from_usd(tmp_path / "gone.usda"), "gone.usda"),
        (lambda: Robot.from_mjcf(tmp_path / "empty.xml"), "has no links"),
        (lambda: robot(panda).ik((0.4, 0, 0.4), DOWN), "xyzw="),
        (lambda: robot(panda).ik((0.4, 0, 0.4), wxyz=DOWN, xyzw=DOWN), "not both"),
        (lambda: robot(panda).ik((0.4, 0, 0.4), wxyz=(0, 0, 0, 0)), "unit quaternion"),
        (lambda: robot(panda).ik((0.4, 0)), "3 finite numbers"),
    ]:
        with pytest.raises(SimtakeError, match=message):
            call()


def test_a_long_motion_has_mujocos_own_link_poses(tmp_path):
    (tmp_path / "crane.xml").write_text(CRANE)
    crane, model = Robot.from_mjcf(tmp_path / "crane.xml"), mujoco.MjModel.from_xml_string(CRANE)
    q, data = np.random.default_rng(0).uniform(-2, 2, (2, 100, crane.dof)), mujoco.MjData(model)
    positions, wxyzs = crane.link_poses(q)
    for frame in np.ndindex(q.shape[:2]):
        data.qpos[:] = q[frame]
        mujoco.mj_kinematics(model, data)
        assert_allclose(positions[frame], data.xpos[1:], atol=1e-12)
        assert_allclose(wxyzs[frame], data.xquat[1:], atol=1e-12)


def test_a_robot_that_has_been_used_is_freed(shared):
    arm = Robot.from_urdf(shared / "planning/arm7.urdf")
    arm.ik(arm.link_pose(arm.home + 0.1))
    model = weakref.ref(arm.model)
    del arm
    gc.collect()
    assert model() is None


def test_a_blank_limit_is_none_and_a_word_is_refused(shared, tmp_path):
    text, file = (shared / "planning/arm7.urdf").read_text(), tmp_path / "arm.urdf"
    file.write_text(re.sub('velocity="[^"]*"', 'velocity=""', text))
    assert_allclose(Robot.from_urdf(file).velocity_limits, 2)
    file.write_text(text.replace("velocity=", 'acceleration="brisk" velocity='))
    with pytest.raises(SimtakeError, match=r"arm\.urdf.*acceleration.*brisk"):
        Robot.from_urdf(file)
