"""Reach, against MuJoCo's kinematics and mink's inverse kinematics."""

from importlib.resources import files

import mink
import mujoco
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from simtake.arms.ik_batch import pointing_down
from simtake.core.errors import InputError, SimtakeWarning
from simtake.layouts.environment import Asset, Environment
from simtake.layouts.reach import Reach, find_arm
from simtake.physics.loader import load_spec

ARM = files("simtake.demo") / "arm.xml"
BRICK = np.array([[-0.04, -0.015, -0.02], [0.04, 0.015, 0.02]])


def scene(model, root=1):
    robot = Asset("robot", model.body(root).name, "embodiment", "fixed", BRICK)
    return Environment("scene", model, {"robot": robot, "brick": Asset("brick", "", "object", "free", BRICK)}, (), None)


def changed_arm(*changes):
    text = ARM.read_text()
    for old, new in changes:
        assert old in text
        text = text.replace(old, new)
    return mujoco.MjModel.from_xml_string(text)


@pytest.fixture(scope="module", params=["arm", "panda", "tilted on a lift"])
def environment(request):
    if request.param == "panda":
        return scene(mujoco.MjModel.from_xml_path(str(request.getfixturevalue("panda"))))
    if request.param == "arm":
        return scene(changed_arm())
    return scene(
        changed_arm(
            ('<body name="base">', '<body name="base" pos="0.1 0 0.05" euler="0.2 0 0.4">'),
            ('"upper_arm" axis="0 0 1" range="-2.95 2.95"', '"upper_arm" type="slide" range="-0.1 0.1"'),
            ('<body name="elbow"', "<body"),
        )
    )


def tip_in_mujoco(model, anatomy, angles):
    data = mujoco.MjData(model)
    data.qpos[model.jnt_qposadr[anatomy.joints]] = angles
    mujoco.mj_kinematics(model, data)
    hand, base, gripper = data.body(anatomy.gripper.hand), data.body(anatomy.base), anatomy.gripper
    to_world, to_base, tip = hand.xmat.reshape(3, 3).T, base.xmat.reshape(3, 3), np.eye(4)
    tip[:3, :3], tip[3, :3] = (
        gripper.axes @ to_world @ to_base,
        (gripper.tip @ to_world + hand.xpos - base.xpos) @ to_base,
    )
    return tip


def bricks(count, seed=0):
    random = np.random.default_rng(seed)
    positions, yaws = random.uniform([-1, -1, -0.1], [1, 1, 0.3], (count, 3)), random.uniform(-np.pi, np.pi, count)
    return positions, yaws, np.column_stack([np.cos(yaws / 2), 0 * yaws, 0 * yaws, np.sin(yaws / 2)])


def at_origin(count):
    return np.zeros((count, 3)), np.tile([1.0, 0, 0, 0], (count, 1))


@pytest.mark.slow
def test_kinematics_and_the_sphere_agree_with_mujoco(environment):
    arm = find_arm(environment, "a test")
    angles = np.random.default_rng(1).uniform(arm.chain.lower, arm.chain.upper, (500, 7))
    tips = np.array([tip_in_mujoco(environment.model, arm.anatomy, row) for row in angles])
    np.testing.assert_allclose(arm.chain.forward(angles)[:, -1], tips, atol=1e-12)
    (sphere,) = Reach(environment).spheres
    assert np.linalg.norm(tips[:, 3, :3] - sphere[:3], axis=1).max() == pytest.approx(sphere[3], rel=0.03)


def test_solutions_meet_their_goals_in_mujoco_within_the_limits(environment):
    arm, (positions, yaws, _) = find_arm(environment, "a test"), bricks(100)
    angles, found, goals = arm.postures.solve(pointing_down(positions, yaws))
    assert found.sum() > 25
    lower, upper = environment.model.jnt_range[arm.anatomy.joints].T
    assert ((lower <= angles) & (angles <= upper)).all()
    for row in np.flatnonzero(found):
        np.testing.assert_allclose(tip_in_mujoco(environment.model, arm.anatomy, angles[row]), goals[row], atol=4e-3)


def test_a_row_is_solved_the_same_in_any_batch(environment):
    arm, reach, (positions, yaws, wxyzs) = find_arm(environment, "a test"), Reach(environment), bricks(64)
    goals = pointing_down(positions, yaws)
    angles, answers = arm.postures.solve(goals)[0], reach.graspable("brick", positions, wxyzs, *at_origin(64))
    for rows in ([], [5], [63], [9, 2, 40], list(range(63, 20, -1))):
        assert arm.postures.solve(goals[rows])[0].tobytes() == angles[rows].tobytes()
        again = reach.graspable("brick", positions[rows], wxyzs[rows], *at_origin(len(rows)))
        assert again.tolist() == answers[rows].tolist()


def test_mink_reaches_the_same_bricks(panda):
    spec = mujoco.MjSpec.from_file(str(panda))
    spec.body("hand").add_site(name="tip", pos=[0, 0, 0.112])  # The end of the fingers.
    model = spec.compile()
    arm, limits = mink.Configuration(model), [mink.ConfigurationLimit(model)]
    task = mink.FrameTask("tip", "site", position_cost=1.0, orientation_cost=0.3, lm_damping=0.5)

    def meets(position, yaw):
        down = mink.SO3(np.array([0, np.cos(yaw / 2), np.sin(yaw / 2), 0]))
        task.set_target(mink.SE3.from_rotation_and_translation(down, position))
        for _ in range(25):
            arm.integrate_inplace(mink.solve_ik(arm, [task], 1.0, "daqp", damping=1e-4, limits=limits), 1.0)
        return np.linalg.norm(task.compute_error(arm)) < 2e-3

    def reaches(position, yaw):
        arm.update(np.array([np.clip(np.arctan2(position[1], position[0]), -2.8, 2.8), *model.key_qpos[0, 1:]]))
        return meets(position, yaw) and meets(position + np.array([0, 0, 0.1]), yaw)

    positions, yaws, wxyzs = bricks(30)
    expected = [any(reaches(p, y + k * np.pi / 2) for k in range(4)) for p, y in zip(positions, yaws, strict=True)]
    assert 8 < sum(expected) < 22
    assert Reach(scene(model)).graspable("brick", positions, wxyzs, *at_origin(30)).tolist() == expected


def test_moving_the_robot_moves_what_it_reaches():
    reach, (positions, _, wxyzs) = Reach(scene(changed_arm())), bricks(64)
    turn, shift = Rotation.from_euler("z", 2.0), np.array([3.0, -1.0, 0.7])
    turned = (turn * Rotation.from_quat(np.roll(wxyzs, -1, axis=1))).as_quat()
    robot = np.tile(shift, (64, 1)), np.tile(np.roll(turn.as_quat(), 1), (64, 1))
    moved = reach.graspable("brick", turn.apply(positions) + shift, np.roll(turned, 1, axis=1), *robot)
    assert moved.any()
    assert moved.tolist() == reach.graspable("brick", positions, wxyzs, *at_origin(64)).tolist()
    assert not reach.graspable("brick", positions, wxyzs, *robot).any()


def test_joint_limits_keep_the_arm_from_what_is_behind_it():
    stiff = changed_arm(('range="-2.95 2.95"', 'range="-0.5 0.5"'), ('range="-1.9 1.9"', 'range="0 1.9"'))
    places, (origins, upright) = np.array([[0.5, 0, 0], [-0.5, 0, 0]]), at_origin(2)
    assert Reach(scene(stiff)).graspable("brick", places, upright, origins, upright).tolist() == [True, False]


def test_the_rotations_of_the_robot_and_of_the_object_go_the_right_way():
    stiff = scene(changed_arm(('range="-2.95 2.95"', 'range="-0.5 0.5"'), ('range="-1.9 1.9"', 'range="0 1.9"')))
    stiff.assets["far"] = Asset("far", "", "object", "free", BRICK + np.array([0.5, 0, 0]))
    left, right, (origins, upright) = [0.5**0.5, 0, 0, 0.5**0.5], [0.5**0.5, 0, 0, -(0.5**0.5)], at_origin(2)
    reach, sides = Reach(stiff), np.array([[0, 0.5, 0], [0, -0.5, 0]])
    assert reach.graspable("brick", sides, upright, origins, np.array([left, left])).tolist() == [True, False]
    assert reach.graspable(
        "far", origins + np.array([0.5, -0.5, 0]), np.array([left, right]), origins, upright
    ).tolist() == [True, False]


@pytest.mark.slow
def test_without_a_usable_arm_it_says_why(xarm):
    with pytest.warns(SimtakeWarning, match="not simulated"):
        bare = Reach(scene(load_spec(xarm).compile()))
    empty = Reach(Environment("scene", changed_arm(), {}, (), None))
    assert (bare.available, empty.available, empty.spheres.shape) == (False, False, (0, 4))
    assert "'robot' has no gripper" in bare.reason
    with pytest.raises(InputError, match="there is no `embodiment`"):
        empty.graspable("brick", *at_origin(1), *at_origin(1))


def test_an_unknown_asset_is_named():
    with pytest.raises(InputError, match="Did you mean 'brick'"):
        Reach(scene(changed_arm())).graspable("brik", *at_origin(1), *at_origin(1))


def test_fingers_that_collide_only_through_pairs_make_a_gripper():
    pad = '<geom class="finger" size="0.011 0.006 0.033" pos="0 0.006 0.037"/>'
    named = [pad.replace("<geom", f'<geom name="{side}" contype="0" conaffinity="0"') for side in ("left", "right")]
    start, middle, end = ARM.read_text().split(pad)
    text = start + named[0] + middle + named[1] + end
    assert "has no collision shape" in Reach(scene(mujoco.MjModel.from_xml_string(text))).reason
    text = text.replace("<equality>", '<contact><pair geom1="left" geom2="right"/></contact><equality>')
    gripper = find_arm(scene(mujoco.MjModel.from_xml_string(text)), "a test").anatomy.gripper
    assert gripper.opening == pytest.approx(2 * 0.042, abs=2e-3)
