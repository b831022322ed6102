import json

import mujoco
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from simtake import Pose, Robot, Scene, SimtakeError, teach_grasp
from simtake.cell.planning.configuration_space import approach_rates

from cell_scenes import CRANE, DOWN, conveyor_cell, deepest_overlap, gantry, resampled, robot

BOX = "/World/Conveyor/Box_A"


def problems(shared):
    return json.loads((shared / "planning/plan_problems.json").read_text())["problems"]


def among_boxes(shared, problem):
    scene = Scene(robot(shared / "planning/arm7.urdf"))
    for index, box in enumerate(problem["boxes"]):
        scene.add_box(f"box{index}", box["size"], box["position"])
    scene.set_joint_positions(problem["start"])
    return scene


def assert_within_limits(trajectory, arm):
    q = resampled(trajectory)[:-1]
    assert (q >= arm.joint_limits[:, 0] - 1e-9).all() and (q <= arm.joint_limits[:, 1] + 1e-9).all()
    assert (np.abs(np.diff(q, axis=0)) / 0.002 <= arm.velocity_limits * 1.0001).all()
    assert (np.abs(np.diff(q, 2, axis=0)) / 0.002**2 <= arm.acceleration_limits * 1.001).all()
    assert not trajectory.velocities[[0, -1]].any()


@pytest.mark.slow
@pytest.mark.parametrize("index", range(10))
def test_shared_problems_are_solved_and_free_every_two_milliseconds(shared, index):
    problem = problems(shared)[index]
    spec = mujoco.MjSpec.from_file(str(shared / "planning/arm7.urdf"))  # MuJoCo's own reader, not simtake's.
    for box in problem["boxes"]:
        spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_BOX, size=np.divide(box["size"], 2), pos=box["position"])
    model, scene = spec.compile(), among_boxes(shared, problem)
    assert deepest_overlap(model, np.linspace(problem["start"], problem["goal"], 200)) > 0
    for seed in range(5):
        trajectory = scene.plan(problem["goal"], seed=seed)
        assert_array_equal(trajectory.positions[[0, -1]], [problem["start"], problem["goal"]])
        assert deepest_overlap(model, resampled(trajectory)) == 0
        assert_within_limits(trajectory, scene.robot)


def test_a_seed_repeats_its_motion_and_the_scene_stays_put(shared):
    problem = problems(shared)[0]
    scene, heard = among_boxes(shared, problem), []
    scene.listeners.append(heard.append)
    first, again, other = (scene.plan(problem["goal"], seed=seed) for seed in (1, 1, 2))
    assert_array_equal(first.positions, again.positions)
    assert first.duration != other.duration
    assert (
        scene.plan(problem["goal"], broadcast=False).duration == scene.plan(problem["goal"], broadcast=False).duration
    )
    assert heard == [first, again, other]
    assert scene.joint_positions == problem["start"]
    assert (first.robot, first.joint_names) == ("arm7", [f"j{number}" for number in range(1, 8)])


@pytest.mark.parametrize(("distance", "seconds"), [(1.0, 1 / 0.5 + 0.5), (0.04, 2 * 0.04**0.5), (0.0, 0.0)])
def test_a_free_move_takes_the_least_time(tmp_path, distance, seconds):
    assert gantry(tmp_path).plan([distance, 0]).duration == pytest.approx(seconds)


@pytest.mark.parametrize("seed", range(2))
def test_a_foil_is_passed_through_its_slit(tmp_path, seed):
    """The slit leaves 7 mm on each side, and the foil is far thinner than the search's stride."""
    scene = gantry(tmp_path)
    scene.add_box("left", (1e-3, 2, 1), (0, 1.017, 0))
    scene.add_box("right", (1e-3, 2, 1), (0, -1.017, 0))
    scene.set_joint_positions([-0.5, 0.6])
    x, y = resampled(scene.plan([0.5, 0.6], seed=seed), 2e-4).T
    assert np.hypot(np.maximum(np.abs(x) - 5e-4, 0), np.maximum(0.017 - np.abs(y), 0)).min() >= 0.01


def test_a_way_is_found_out_of_a_bent_corridor(tmp_path):
    scene = gantry(tmp_path)
    walls = [((0.2, 0.01), (0.08, -0.018)), ((0.01, 0.06), (-0.018, 0)), ((0.1, 0.01), (0.03, 0.018))]
    walls += [((0.01, 0.1), (0.075, 0.065)), ((0.01, 0.14), (0.111, 0.05))]
    for index, (size, centre) in enumerate(walls):
        scene.add_box(f"wall{index}", (*size, 1), (*centre, 0))
    q = resampled(scene.plan([-0.5, -0.5]), 2e-4)
    for size, centre in walls:
        assert np.linalg.norm(np.maximum(np.abs(q - centre) - np.divide(size, 2), 0), axis=1).min() >= 0.01


def test_a_straight_way_is_taken_however_narrowly_it_is_free(tmp_path):
    scene = gantry(tmp_path)
    scene.add_sphere("stone", 0.1, (0.5, 0.111, 0))
    assert not scene.plan([1, 0]).positions[:, 1].any()


def test_no_way_names_what_is_in_it(tmp_path):
    scene = gantry(tmp_path)
    scene.add_box("foil", (1e-3, 3, 1), (0.03, 0, 0))
    with pytest.raises(ValueError, match=r"no way was found in 200 iterations.*'ball' with 'foil'"):
        scene.plan([0.9, 0], max_iters=200)
    scene.allow_collision("ball", "foil")
    assert scene.plan([0.9, 0]).duration == pytest.approx(2.3)


@pytest.mark.parametrize("is_crane", [False, True])
def test_levers_bound_the_speed_of_every_shape(panda, is_crane):
    model, rng = mujoco.MjModel.from_xml_string(CRANE) if is_crane else robot(panda).model, np.random.default_rng(0)
    travel = np.where(model.jnt_type == int(mujoco.mjtJoint.mjJNT_SLIDE), 0.3, np.pi)
    rates, data, jacobian = approach_rates(model, travel), mujoco.MjData(model), np.zeros((3, model.nv))
    for _ in range(300 if is_crane else 10):
        data.qpos[:] = rng.uniform(-travel, travel)
        mujoco.mj_kinematics(model, data)
        mujoco.mj_comPos(model, data)
        for geom, body in enumerate(model.geom_bodyid):
            direction = rng.normal(size=3)
            point = data.geom_xpos[geom] + model.geom_rbound[geom] * direction / np.linalg.norm(direction)
            mujoco.mj_jac(model, data, jacobian, None, point, body)
            assert (np.linalg.norm(jacobian, axis=0) <= rates[0, body] + 1e-9).all()


def test_the_tutorials_carry_takes_the_box_round_the_post(panda):
    scene = conveyor_cell(panda)
    pick, place = scene.frame("/World/Conveyor/PickFrame"), scene.frame("/World/Pallet/PlaceFrame")
    home = list(scene.joint_positions)
    grip = teach_grasp(scene, pick)
    grip[7:] = [0.029] * len(grip[7:])
    scene.set_joint_positions(grip)
    assert {pair[1] for pair in scene.collisions()} == {BOX}
    scene.attach(BOX, link="/panda/panda_hand", touch_links=["/panda/panda_leftfinger", "/panda/panda_rightfinger"])
    lifted = teach_grasp(scene, pick, standoff=0.15)
    assert_allclose(scene.obstacle_pose(BOX).position, (0.5, 0, 0.38), atol=1e-6)
    scene.set_joint_positions(home)
    goal = teach_grasp(scene, place, standoff=0.20)
    goal[7:] = lifted[7:]

    spec, held = mujoco.MjSpec.from_file(str(panda)), scene.attachments[BOX].offset
    spec.body("hand").add_geom(type=mujoco.mjtGeom.mjGEOM_BOX, size=[0.03] * 3, pos=held.position, quat=held.wxyz)
    spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_CYLINDER, size=[0.04, 0.3, 0], pos=[0.13, 0.48, 0.3])
    spec.worldbody.add_geom(type=mujoco.mjtGeom.mjGEOM_BOX, size=[0.15, 0.5, 0.1], pos=[0.5, 0, 0.1])
    model, columns = spec.compile(), [*range(8), 7]
    assert deepest_overlap(model, np.linspace(lifted, goal, 100)[:, columns]) > 0.01
    for start in (lifted, grip):  # At `grip` the box still stands on the belt.
        scene.set_joint_positions(start)
        trajectory = scene.plan(goal)
        assert deepest_overlap(model, resampled(trajectory)[:, columns]) < 1e-4
        assert_allclose(trajectory.positions[:, 7], 0.029)
        assert_within_limits(trajectory, scene.robot)


def test_what_is_held_needs_room_too(tmp_path):
    scene = gantry(tmp_path)
    scene.add_sphere("load", 0.1, (0, 0, 0.3))
    scene.add_sphere("lamp", 0.1, (0.5, 0, 0.3))
    scene.attach("load")
    assert np.linalg.norm(resampled(scene.plan([1, 0])) - (0.5, 0), axis=1).min() >= 0.2
    with pytest.raises(ValueError, match=r"the goal is in collision: '(load' with 'lamp|lamp' with 'load)'"):
        scene.plan([0.5, 0])


def test_another_robot_is_in_the_way(tmp_path):
    scene = gantry(tmp_path)
    scene.add_robot(scene.robot, "other", position=(0.5, 0.3, 0))
    scene.set_joint_positions([0, -0.3], "other")
    trajectory = scene.plan([1, 0], robot="gantry")
    assert np.linalg.norm(resampled(trajectory) - (0.5, 0), axis=1).min() >= 0.02
    with pytest.raises(ValueError, match="other:ball"):
        scene.plan([0.5, 0], robot="gantry")


def test_a_pose_is_reached_from_a_moved_base(panda):
    scene = Scene(robot(panda), (1, 2, 0.5), xyzw=(0, 0, 0.6, 0.8))
    scene.set_joint_positions(scene.plan_to_pose((1.2, 2.4, 0.8), wxyz=DOWN).positions[-1])
    assert_allclose(scene.link_pose().position, (1.2, 2.4, 0.8), atol=1e-5)
    with pytest.raises(ValueError, match="out of reach for 'hand'"):
        scene.plan_to_pose((0, 0, 0))


def test_a_named_motion_stops_at_each_goal_and_keeps_to_its_line(panda):
    scene = conveyor_cell(panda)
    home = scene.joint_positions
    above = scene.teach_grasp("/World/Conveyor/PickFrame", 0.2)
    scene.add_segment("pick")
    scene.add_segment("pick", scene.teach_grasp("/World/Conveyor/PickFrame"), "cartesian_line")
    scene.set_joint_positions(home)
    trajectory = scene.plan_motion("pick")
    assert_within_limits(trajectory, scene.robot)
    stop = np.abs(trajectory.positions - above).max(axis=1).argmin()
    assert_allclose([trajectory.positions[stop] - above, trajectory.velocities[stop]], 0, atol=1e-9)
    q = trajectory.sample(np.linspace(trajectory.times[stop], trajectory.duration, 50))
    assert_allclose(scene.robot.link_poses(q)[0][:, scene.robot.link_index(), :2] - (0.5, 0), 0, atol=1e-4)


def test_a_line_that_cannot_be_followed_says_why(tmp_path, shared):
    scene = gantry(tmp_path)
    scene.add_sphere("stone", 0.05, (0.3, 0, 0))
    scene.add_segment("cut", [0.6, 0], "cartesian_line")
    with pytest.raises(ValueError, match=r"goal 1 of motion 'cut': the straight line is in collision.*'stone'"):
        scene.plan_motion("cut")
    scene = Scene(robot(shared / "baked/robots/scara.urdf"))
    scene.set_joint_positions([-1.5, 0.1, 0])
    scene.add_segment("through", [1.5, 0.1, 0], "cartesian_line")
    with pytest.raises(ValueError, match=r"cannot reach the point|would jump"):
        scene.plan_motion("through")


def test_a_joint_without_limits_goes_the_whole_way(tmp_path):
    body = '<body name="arm"><joint name="spin"/><geom type="capsule" size="0.01" fromto="0 0 0 0.3 0 0"/></body>'
    (tmp_path / "wheel.xml").write_text(f"<mujoco><worldbody>{body}</worldbody></mujoco>")
    scene = Scene(Robot.from_mjcf(tmp_path / "wheel.xml"), Pose((0, 0, 1)))
    assert scene.robot.joint_kinds == ["continuous"]
    assert scene.plan([20]).duration == pytest.approx(10.5)


@pytest.mark.parametrize(
    ("start", "goal", "options", "message"),
    [
        ([0, 0], [0, 1.5], {}, r"the goal is out of limits: y is 1.5, outside \[-1, 1\]"),
        ([-2, 0], [0, 0], {}, "the start is out of limits: x is -2"),
        ([0, 0], [0.5, 0], {}, "the goal is in collision: 'ball' with 'stone'"),
        ([0.5, 0], [0, 0], {}, "the start is in collision: 'ball' with 'stone'"),
        ([0, 0], [0], {}, "must be 2 numbers, one for each of x, y"),
        ([0, 0], [0, np.nan], {}, "y is nan"),
        ([0, 0], [0, 1], {"seed": -1}, "seed must be"),
        ([0, 0], [0, 1], {"max_iters": 0}, "max_iters must be"),
        ([0, 0], [0, 1], {"robot": "crane"}, "no robot 'crane'.*gantry"),
    ],
)
def test_a_bad_request_says_which_joint_or_pair(tmp_path, start, goal, options, message):
    scene = gantry(tmp_path)
    scene.add_sphere("stone", 0.05, (0.5, 0, 0))
    scene.set_joint_positions(start)
    with pytest.raises(ValueError, match=message) as caught:
        scene.plan(goal, **options)
    assert isinstance(caught.value, SimtakeError)
