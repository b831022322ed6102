"""Links, joints, masses and drives."""

import mujoco
import numpy as np
import pytest
from numpy.testing import assert_allclose

from simtake.core.errors import InputError, SimtakeWarning
from simtake.physics.loader import load_model
from simtake.physics.state import initial_data

from physics.model_files import INERTIAL, colour, joint, link, names, posed, robot, shape, write

pytestmark = pytest.mark.filterwarnings("error::simtake.core.errors.SimtakeWarning")

QUARTER = np.pi / 2
BOX = '<box size="0.1 0.2 0.3"/>'
BALL = shape("collision", '<sphere radius="0.1"/>')


@pytest.fixture
def load(tmp_path):
    return lambda *elements: load_model(robot(tmp_path / "robot.urdf", *elements))


@pytest.fixture(scope="module")
def xarm_model(xarm):
    with pytest.warns(
        SimtakeWarning, match="not simulated: <ros2_control>, joint velocity limits, <transmission>"
    ) as seen:
        model = load_model(xarm)
    assert len(seen) == 1
    return model


def test_forward_kinematics_match_a_hand_worked_chain(load):
    model = load(
        joint("tool", "fixed", "slider", "tip", '<origin xyz="0 0 0.5"/>'),
        link("base"), link("arm", INERTIAL), link("slider", INERTIAL), link("tip"),
        joint("turn", "continuous", "base", "arm",
              f'<origin xyz="1 0 0" rpy="{QUARTER} 0 {QUARTER}"/><axis xyz="0 0 2"/>'),
        joint("push", "prismatic", "arm", "slider", '<origin xyz="0 2 0"/><limit lower="0" upper="1" effort="9"/>'),
    )  # fmt: skip
    assert names(model, "body") == ["world", "base", "arm", "slider", "tip"]
    assert names(model, "actuator") == ["turn", "push"]
    # Roll then yaw take the arm's X, Y, Z to the world's Y, Z, X; its joint then takes them to Z, -Y, X.
    assert_allclose(posed(model, turn=QUARTER, push=0.25).body("tip").xpos, [1.5, -2, 0.25], atol=1e-12)
    assert model.jnt_limited.tolist() == [False, True]
    assert model.actuator_ctrlrange.tolist() == [[0, 0], [0, 1]]
    assert model.actuator_forcerange.tolist() == [[0, 0], [-9, 9]]


def test_a_planar_joint_moves_across_its_axis(load):
    model = load(link("a"), link("b", INERTIAL), joint("p", "planar", "a", "b", '<axis xyz="0 0 1"/>'))
    body = posed(model, p_x=1, p_y=2, p_angle=QUARTER).body("b")
    assert_allclose([*body.xpos, *body.xmat[::3]], [1, 2, 0, 0, 1, 0], atol=1e-12)
    assert names(model, "actuator") == ["p_x", "p_y", "p_angle"]


@pytest.mark.parametrize("mount", ["fixed", "continuous"])
def test_a_floating_link_falls_from_where_its_joint_is(load, mount):
    model = load(
        link("world"), link("a", INERTIAL), link("b", INERTIAL),
        joint("mount", mount, "world", "a", f'<origin xyz="0 0 1" rpy="0 0 {QUARTER}"/><axis xyz="0 0 1"/>'),
        joint("free", "floating", "a", "b", '<origin xyz="2 0 0"/>'),
    )  # fmt: skip
    data = initial_data(model)
    mujoco.mj_step(model, data, 250)
    assert_allclose(data.body("b").xpos, [0, 2, 1 - 9.81 * 0.5**2 / 2], atol=0.01)


def test_mimic_joints_follow_from_the_start_and_have_no_drive(load):
    limit = '<limit lower="0.2" upper="1" effort="5"/>'
    model = load(
        link("a"), *(link(name, INERTIAL) for name in "bcd"),
        joint("last", "revolute", "a", "d", limit, '<mimic joint="follower"/>'),
        joint("follower", "revolute", "a", "c", limit, '<mimic joint="leader" multiplier="-2" offset="0.1"/>'),
        joint("leader", "revolute", "a", "b", limit),
    )  # fmt: skip
    assert names(model, "actuator") == ["leader"]
    data = initial_data(model)
    assert_allclose(data.qpos, [-0.3, -0.3, 0.2])
    data.ctrl = 0.8
    mujoco.mj_step(model, data, 1000)
    assert_allclose(data.qpos, [-1.5, -1.5, 0.8], atol=1e-3)


def test_visuals_are_seen_and_collision_shapes_are_felt(load):
    model = load(
        '<material name="red"><color rgba="1 0 0 0.5"/></material>',
        link("a", shape("visual", BOX, '<material name="red"/>'),
             shape("collision", '<cylinder radius="1" length="4"/>')),
        link("b", BALL),
        link("c", shape("visual", BOX, '<material name="blue"/>'),
             shape("visual", BOX, '<material name="blue"><color rgba="0 0 1 1"/></material>')),
        joint("ab", "fixed", "a", "b"), joint("ac", "fixed", "a", "c"),
    )  # fmt: skip
    assert model.geom_group.tolist() == [2, 3, 3, 2, 2]
    assert model.geom_contype.tolist() == model.geom_conaffinity.tolist() == [0, 1, 1, 0, 0]
    assert_allclose(model.geom_size[:3], [[0.05, 0.1, 0.15], [1, 2, 0], [0.1, 0, 0]])
    assert_allclose([colour(model, 0), colour(model, 3)], [[1, 0, 0, 0.5], [0, 0, 1, 1]])


def test_a_robot_without_any_visual_shows_its_collision_shapes(load):
    assert load(link("a", BALL), link("b", BALL), joint("j", "fixed", "a", "b")).geom_group.tolist() == [0, 0]


def test_a_spherical_joint_turns_as_in_mujocos_own_reader_and_is_driven(tmp_path):
    offset = INERTIAL.replace("<mass", '<origin xyz="0.2 0 0"/><mass')
    path = robot(
        tmp_path / "robot.urdf", link("a"), link("b", offset), link("c", INERTIAL),
        joint("hip", "spherical", "a", "b", '<origin xyz="0 0 1" rpy="0.1 0.2 0.3"/><axis xyz="0 0 0"/>'),
        joint("hip_x", "continuous", "b", "c", '<origin xyz="0.4 0 0"/><axis xyz="0 1 0"/>'),
    )  # fmt: skip
    model = load_model(path)
    theirs = mujoco.MjModel.from_xml_string(path.read_text().replace('<axis xyz="0 0 0"/>', ""))
    ours, expected = (posed(each, hip=[0.5, -0.5, 0.5, 0.5], hip_x=1).body("c") for each in (model, theirs))
    assert_allclose([*ours.xpos, *ours.xmat], [*expected.xpos, *expected.xmat], atol=1e-12)
    assert names(model, "actuator")[1:] == ["hip_y", "hip_z", "hip_x"]

    data, target = initial_data(model), np.array([0.3, -0.4, 0])
    data.ctrl[:3] = target
    mujoco.mj_step(model, data, 1000)
    assert_allclose(data.joint("hip").qpos, [np.cos(0.25), *np.sin(0.25) * target / 0.5], atol=0.005)


@pytest.mark.parametrize(
    "xyz", ["0.07, 0, -0.69", "0.07,0,-0.69", "0.07f , 0 ,-0.69.", "$(optenv NO_MAST 0.07 0 -0.69)"]
)
@pytest.mark.parametrize("ending", ["", "\r\n\0"])
def test_blemishes_of_files_that_pybullet_ships_are_read(tmp_path, xyz, ending):
    path = robot(tmp_path / "r.urdf", link("a"), link("b"), joint("j", "fixed", "a", "b", f'<origin xyz="{xyz}"/>'))
    assert load_model(write(path, path.read_text() + ending)).body("b").pos.tolist() == [0.07, 0, -0.69]


def test_a_joint_that_mimics_an_absent_one_gets_a_drive_of_its_own(load):
    with pytest.warns(SimtakeWarning, match=r"the <mimic> of j \(no joint that moves is named k\)"):
        model = load(link("a"), link("b", INERTIAL), joint("j", "continuous", "a", "b", '<mimic joint="k"/>'))
    assert (names(model, "actuator"), model.neq) == (["j"], 0)


def test_a_fourth_number_is_left_out_and_named(load):
    with pytest.warns(SimtakeWarning, match='what follows the third number of size="2 4 6 8"'):
        assert load(link("a", shape("visual", '<box size="2 4 6 8"/>'))).geom_size.tolist() == [[1, 2, 3]]


def test_a_lower_limit_above_the_upper_is_no_limit(load):
    with pytest.warns(SimtakeWarning, match=r"the limits of j \(the lower is above the upper\)"):
        model = load(link("a"), link("b", INERTIAL), joint("j", "prismatic", "a", "b", '<limit lower="1" upper="-1"/>'))
    data = initial_data(model)
    data.ctrl = 3
    mujoco.mj_step(model, data, 1000)
    assert_allclose(data.qpos, [3], atol=1e-3)


def inertia_of(body):
    axes = np.zeros(9)
    mujoco.mju_quat2Mat(axes, body.iquat)
    return axes.reshape(3, 3) @ np.diag(body.inertia) @ axes.reshape(3, 3).T


def test_an_inertia_is_turned_into_its_links_axes(load):
    inertial = f"""<inertial><origin xyz="1 2 3" rpy="0 0 {QUARTER}"/><mass value="2"/>
        <inertia ixx="3" iyy="4" izz="5" ixy="0" ixz="0.5" iyz="0"/></inertial>"""
    body = load(link("a"), link("b", inertial), joint("j", "continuous", "a", "b")).body("b")
    assert_allclose([*body.mass, *body.ipos], [2, 1, 2, 3])
    assert_allclose(inertia_of(body), [[4, 0, 0], [0, 3, 0.5], [0, 0.5, 5]], atol=1e-9)


@pytest.mark.parametrize(
    ("inertial", "mass", "message"),
    [
        ("", 6, "no mass"),
        ('<inertial><mass value="0"/></inertial>', 6, "no mass"),
        ('<inertial><mass value="3"/></inertial>', 3, "no real body"),
        ('<inertial><mass value="3"/><inertia ixx="1" iyy="1" izz="9"/></inertial>', 3, "no real body"),
        ('<inertial><mass value="3"/><inertia ixx="nan" iyy="1" izz="1"/></inertial>', 3, "no real body"),
    ],
)
def test_a_missing_or_impossible_inertial_is_that_of_the_links_shape(load, inertial, mass, message):
    with pytest.warns(SimtakeWarning, match=f"{message}.*: b"):
        body = load(link("a"), link("b", inertial, shape("collision", BOX)), joint("j", "continuous", "a", "b")).body(
            "b"
        )
    assert_allclose(body.mass, mass)
    assert_allclose(inertia_of(body), np.diag([0.13, 0.1, 0.05]) * mass / 12, atol=1e-9)


def test_a_bare_link_weighs_nothing_if_it_is_fixed_to_one_with_mass(load):
    model = load(
        link("a"),
        link("b", BALL),
        link("c", INERTIAL),
        joint("j", "continuous", "a", "b"),
        joint("k", "fixed", "b", "c"),
    )
    assert model.body_mass.tolist() == [0, 0, 0, 1]


def test_links_that_overlap_rest_quietly(load):
    chain = [
        joint(b, "revolute", a, b, '<origin xyz="0 0 0.04"/><limit lower="-1" upper="1"/>')
        for a, b in ("ab", "bc", "cd")
    ]
    with pytest.warns(SimtakeWarning, match="overlap in the starting pose.*a and c"):
        model = load(*(link(name, INERTIAL, BALL) for name in "abcd"), *chain)
    data = initial_data(model)
    mujoco.mj_step(model, data, 200)
    assert data.ncon == 0
    assert np.abs(data.qpos).max() < 1e-9


def test_links_that_start_apart_still_collide(load):
    limit = '<limit lower="-1" upper="1" effort="10"/>'
    model = load(
        link("a"), link("b", INERTIAL, BALL), link("c", INERTIAL, BALL),
        joint("b", "prismatic", "a", "b", limit), joint("c", "prismatic", "a", "c", '<origin xyz="0.5 0 0"/>', limit),
    )  # fmt: skip
    assert posed(model, b=0.35).ncon == 1


@pytest.mark.parametrize("effort", [0, 0.5, 1000, 1e9])
def test_a_tiny_link_tracks_without_chatter_whatever_its_effort(load, effort):
    tiny = (
        '<inertial><origin xyz="0 0.01 0"/><mass value="0.01"/><inertia ixx="1e-7" iyy="1e-7" izz="1e-7"/></inertial>'
    )
    model = load(
        link("a"), link("b", tiny), joint("j", "revolute", "a", "b", f'<limit lower="-3" upper="3" effort="{effort}"/>')
    )
    data = initial_data(model)
    data.ctrl = 2
    mujoco.mj_step(model, data, 1000)
    assert_allclose([*data.qpos, *data.qvel], [2, 0], atol=5e-3)


@pytest.mark.slow
def test_the_xarm_has_its_published_geometry(xarm_model):
    assert names(xarm_model, "body") == ["world", "link_base", *(f"link{each}" for each in range(1, 8)), "link_eef"]
    # The maker's Denavit-Hartenberg lengths, added up for the folded zero pose.
    expected = [0.0525 + 0.0775 + 0.076, 0, 0.267 + 0.293 - 0.3425 - 0.097]
    assert_allclose(initial_data(xarm_model).body("link_eef").xpos, expected, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("target", [[0] * 7, [1, 0.5, -1, 1.5, 1, 1, 2], [-2, 1.4, 0, 3, 0, 0, 0]])
def test_the_xarm_holds_and_reaches_a_pose_within_its_efforts(xarm_model, target):
    data = initial_data(xarm_model)
    data.ctrl = target
    for _ in range(2000):
        mujoco.mj_step(xarm_model, data)
        assert (np.abs(data.qfrc_actuator) <= [50, 50, 30, 30, 30, 20, 20]).all()
    assert_allclose(data.qpos, target, atol=0.006)
    assert np.abs(data.qvel).max() < 1e-3


def test_mujoco_options_in_the_file_count(load):
    assert load('<mujoco><option timestep="0.01"/></mujoco>', link("a")).opt.timestep == 0.01


def test_what_is_left_out_is_named(load):
    with pytest.warns(SimtakeWarning) as seen:
        load(
            link("a", shape("visual", "<cone/>"), shape("visual", BOX, '<material name="gold"/>')),
            link("b"),
            "<gazebo/>",
            "<gazebo/>",
        )
    said = [str(each.message).partition(": ")[2] for each in seen]
    assert said == [
        "no joint ties these links together, so each is fixed at the origin: a, b.",
        "these are not simulated: <gazebo>, <cone> shapes.",
        "these materials are not defined, so their shapes are grey: gold.",
    ]


@pytest.mark.parametrize(
    ("elements", "message"),
    [
        ([joint("j", "fixed", "base", "arn")], "line 4: the child of joint 'j' is 'arn'.*Did you mean 'arm'"),
        ([joint("j", "fixed", "base", "arm"), joint("k", "fixed", "arm", "base")], "form a loop: arm -> base -> arm"),
        ([joint("j", "fixed", "arm", "arm")], "line 4: these links form a loop: arm -> arm"),
        ([joint("j", "fixed", "base", "arm"), joint("k", "fixed", "base", "arm")], "line 5.*child of both 'j' and 'k'"),
        ([link("arm")], "line 4: there is a link named 'arm' already, on line 3"),
        ([joint("j", "hinge", "base", "arm")], "line 4.*type 'hinge'.*revolute"),
        ([joint("j", "fixed", "base", "arm", '<origin xyz="0,5 0 0"/>')], "line 4: xyz of <origin> must be 3 numbers"),
        ([joint("j", "fixed", "base", "arm", '<origin xyz="nan 0 0"/>')], "line 4: xyz of <origin> must be 3 numbers"),
        ([joint("j", "revolute", "base", "arm", '<axis xyz="0 0 0"/>')], "line 4.*no direction"),
        ([joint("j", "fixed", "base", "arm", '<origin xyz="0,5 1"/>')], "line 4: xyz.*Use a point for decimals"),
        ([joint("j", "revolute", "base", "arm", '<limit lower="nan" upper="0"/>')], "line 4.*is not a number"),
        ([joint("j", "revolute", "base", "arm", '<mimic joint="j"/>')], "mimic each other in a loop"),
        (['<joint name="j" type="fixed"/>'], "line 4: joint 'j' needs a <parent"),
        ([link("c", "<visual/>")], "line 4: <visual> needs a <geometry>"),
        (['<xacro:include filename="a.xacro"/>'], "line 4.*run `xacro"),
        ([link("${prefix}hand")], "line 4.*run `xacro"),
    ],
)
def test_a_broken_robot_gets_one_message_with_its_place(load, elements, message):
    with pytest.raises(InputError, match=rf"robot\.urdf.*{message}"):
        load(link("base"), link("arm", INERTIAL), *elements)
