"""Columns bound to joints, their units, and the poses that follow, against MuJoCo's own kinematics."""

import mujoco
import numpy as np
import pytest
from numpy.testing import assert_allclose

from simtake.core.errors import InputError
from simtake.core.file_access import Confinement
from simtake.formats.logs.binding import bind, joints_without_model
from simtake.formats.logs.joint_log import ROOT, JointLog
from simtake.formats.logs.source import LogSource
from simtake.formats.registry import PinnedSessions, ReadRequest

from support import assert_poses


def bound(columns, joints, given=None):
    columns, joints = columns.split(","), joints.split(",")
    found = bind(columns, joints, given and given.split(","), joints)
    return {joint: columns[place] for joint, place in found.columns.items()}


@pytest.mark.parametrize(
    ("columns", "joints", "expected"),
    [
        ("elbow,shoulder", "shoulder,elbow", "shoulder,elbow"),
        (
            "- arm_2_joint_position,- arm_1_joint_position",
            "arm_1_joint,arm_2_joint",
            "- arm_1_joint_position,- arm_2_joint_position",
        ),
        ("ELBOW.pos,ShoulderPan (deg)", "shoulder_pan_joint,elbow_joint", "ShoulderPan (deg),ELBOW.pos"),
        ("robot1/b,robot1/a", "a,b", "robot1/a,robot1/b"),
        ("joint2,joint1", "panda_joint1,panda_joint2", "joint1,joint2"),
        ("a_cmd,a_vel,a,b_target,b_actual,b,b (rad/s)", "a,b", "a,b_actual"),
        ("a_current,a_current_position,b_effort,b", "a,b", "a_current_position,b"),
        ("elbow_roll,elbow,left_elbow", "elbow,left_elbow,elbow_roll", "elbow,left_elbow,elbow_roll"),
        ("goal_slide.pos,target_x.pos", "target_x,goal_slide", "target_x.pos,goal_slide.pos"),
        ("Ellbögen_pos,肩", "肩,ellbögen", "肩,Ellbögen_pos"),
        (
            "target_q_0,target_q_1,actual_q_0,actual_q_1,actual_qd_0,actual_qd_1,pose_0,pose_1",
            "a,b",
            "actual_q_0,actual_q_1",
        ),
        ("joint_0,joint_1,joint_2", "joint1,joint2,joint3", "joint_0,joint_1,joint_2"),
        ("q10,q2,q1", "a,b,c", "q1,q2,q10"),
        ("0,1", "joint1,joint2", "0,1"),
        ("pan,lift", "Rotation,Pitch", "pan,lift"),
    ],
)
def test_columns_find_their_joints(columns, joints, expected):
    assert bound(columns, joints) == dict(zip(joints.split(","), expected.split(","), strict=True))


def test_names_that_disagree_with_the_order_bind_only_themselves():
    assert bound("b,other", "a,b") == {"b": "b"}


@pytest.mark.parametrize(
    ("columns", "joints", "given", "message"),
    [
        ("left_elbow,right_elbow", "elbow,wrist,grip", None, "'left_elbow', 'right_elbow' all fit 'elbow'.*--joints"),
        ("elbow,wrist", "l_elbow,l_wrist,r_elbow,r_wrist", None, "'elbow' fits each of 'l_elbow', 'r_elbow'"),
        ("joint_0,joint_1,joint_2", "joint1,joint2,joint3,finger", None, "cannot be matched in order"),
        ("l_q_0,l_q_1,r_q_0,r_q_1", "a,b", None, "each of 'l_q_0', 'r_q_0' on"),
        ("x,y", "elbow,wrist", "elbow,wirst", "no joint 'wirst'. Did you mean 'wrist'"),
        ("x,y", "a,b", "a,a", "names 'a' twice"),
        ("x,y,z", "a,b", "a,b", "2 names for 3 columns"),
        ("x,y", "a,b", "z=a", "no column 'z'"),
    ],
)
def test_what_is_ambiguous_is_refused(columns, joints, given, message):
    with pytest.raises(InputError, match=message):
        bound(columns, joints, given)


def test_the_user_names_joints_in_order_or_in_pairs():
    assert bound("x,y,z", "a,b", "b,-,a") == {"b": "x", "a": "z"}
    assert bound("x,y,z", "a,b", "y=b") == {"b": "y"}
    assert bound("q_0,q_1,speed", "a,b,c", "c,a") == {"c": "q_0", "a": "q_1"}


def test_without_a_model_the_names_say_which_columns_are_joints():
    columns = ["- arm_1_joint_position", "arm_1_joint_velocity", "target_q_0", "pos_x", "battery", "grip.pos (deg)"]
    assert joints_without_model(columns, None, are_joints=False).columns == {"arm_1_joint": 0, "grip": 5}


ROBOT = """<mujoco><compiler angle="radian"/><default><geom size=".05"/></default><worldbody>
<body name="base" pos="0 0 1" {base}<geom/>
  <body name="arm" pos=".2 0 0"><joint name="shoulder" axis="0 1 0" range="-1 2"/><geom/>
    <body name="left" pos=".3 0 0"><joint name="gripper" type="slide" range="0 .04"/><geom/></body>
    <body name="right" pos=".3 0 0"><joint name="follower" type="slide"/><geom/></body></body></body>
<body name="cube" pos="1 0 0"><freejoint/><geom/></body></worldbody>
<equality><joint joint1="follower" joint2="gripper" polycoef="0 -1 0 0 0"/></equality></mujoco>"""
JOINTS = np.column_stack([np.linspace(-0.9, 1.9, 20), np.linspace(0, 0.04, 20)])


def opened(folder, log, base=">", **options):
    (model := folder / "robot.xml").write_text(ROBOT.format(base=base))
    request = ReadRequest("log", folder / "log", None, True, PinnedSessions(), Confinement.of(folder), True)
    return LogSource(request, **{"model": model, **options}).take(JointLog(times=5 + np.arange(20) / 10, **log))


def mujocos(roots):
    model = mujoco.MjModel.from_xml_string(ROBOT.format(base="><freejoint/>"))
    data, rows = mujoco.MjData(model), []
    for root, (shoulder, gripper) in zip(roots, JOINTS, strict=True):
        data.qpos[:10] = [*root, shoulder, gripper, -gripper]
        mujoco.mj_kinematics(model, data)
        rows.append(np.hstack([data.xpos, data.xquat])[1:])
    return np.array(rows)[..., :3], np.array(rows)[..., 3:]


@pytest.mark.parametrize("base", [">", "><freejoint/>", 'mocap="true">'])
@pytest.mark.parametrize(("name", "body"), [(ROOT, 0), ("base", 0), ("robot/left", 2)])
def test_the_pose_of_any_link_carries_the_whole_robot(tmp_path, base, name, body):
    roots = np.random.default_rng(0).normal(size=(20, 7))
    positions, wxyzs = expected = mujocos(roots)
    logged = {"bodies": [name], "positions": positions[:, [body]], "wxyzs": wxyzs[:, [body]]}
    take = opened(tmp_path, {"columns": ["shoulder", "gripper"], "values": JOINTS, **logged}, base)
    assert_poses((take.positions, take.wxyzs), expected, 1e-9)
    assert (take.start_time, take.fps, take.paths[0]) == (5, 10, "/World/base")


@pytest.mark.parametrize(
    ("columns", "values", "options"),
    [
        (["shoulder", "gripper"], JOINTS * [180 / np.pi, 1], {"degrees": True}),
        (["shoulder [°]", "gripper_mm"], JOINTS * [180 / np.pi, 1000], {}),
        (["shoulder", "gripper"], (JOINTS - [0.5, 0.02]) / [1.5, 0.02], {"normalized": 1}),
        (["shoulder.pos", "gripper.pos"], (JOINTS - [0.5, 0]) / [0.015, 0.0004], {"normalized": 100}),
        (["shoulder.pos", "gripper.pos"], JOINTS * [180 / np.pi, 2500], {"degrees": True}),
    ],
)
def test_other_units_become_radians_and_metres(tmp_path, columns, values, options):
    log = {"columns": columns, "values": values, "percentages": frozenset(["gripper.pos"])}
    take = opened(tmp_path, log, **options)
    assert_allclose(np.column_stack(list(take.joints.values())), JOINTS, atol=1e-12)
    assert not take.warnings


def test_values_far_outside_the_limits_ask_for_the_unit(tmp_path):
    log = {"columns": ["shoulder_pos", "voltage"], "values": JOINTS * 57}
    with pytest.raises(InputError, match=r"'shoulder_pos' runs from -51.3 to 108.3, far beyond .*--degrees.*--normal"):
        opened(tmp_path, log)
    accepted, bare = opened(tmp_path, log, degrees=False), opened(tmp_path, log, model=None)
    assert accepted.joints["shoulder"][0] == pytest.approx(-51.3)
    assert accepted.provenance["binding"]["unbound_joints"] == ["gripper", "follower"]
    assert (list(accepted.channels), list(bare.channels), bare.joints) == (["voltage"], log["columns"], {})
    assert "--degrees" in bare.warnings[0]
