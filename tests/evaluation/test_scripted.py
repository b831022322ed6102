"""The scripted policy, judged by where MuJoCo leaves the objects."""

from dataclasses import replace
from importlib.resources import files
from pathlib import Path

import mujoco
import numpy as np
import pytest

from simtake.core.errors import InputError, StateError
from simtake.evaluation.scripted import PickAndPlace
from simtake.geometry.pose import Pose
from simtake.layouts.building.from_model import environment_of
from simtake.layouts.building.from_spec import load_environment
from simtake.layouts.environment import Subtask, Task
from simtake.layouts.layout import Layout
from simtake.layouts.placement import Pools

TOOLS = Path(__file__).parents[2] / "examples/layouts/tools_beside_bins.yaml"


def task(*moves):
    subtasks = [Subtask("PickAndPlaceTask", {"pick_up_object": a, "destination_location": b}) for a, b in moves]
    return Task("atomic" if len(moves) == 1 else "sequential", "", tuple(subtasks))


def scene(objects, *moves, robot="arm", assets=None):
    spec = {
        "env_name": "scene",
        "embodiment": {"id": "arm", "registry_name": robot},
        "background": {"id": "table", "registry_name": "table"},
        "objects": [{"id": key, "registry_name": name} for key, name in objects.items()],
        "relations": [{"kind": "is_anchor", "subject": "table"}]
        + [{"kind": "on", "subject": key, "reference": "table"} for key in objects],
        "task": {"composition": "atomic", "description": "", "subtasks": [{"kind": "NoTask", "params": {}}]},
    }
    return replace(load_environment(spec, assets), task=task(*moves))


def at(x, y, z=0.0, yaw=0.0):
    return Pose((x, y, z), (np.cos(yaw / 2), 0, 0, np.sin(yaw / 2)))


def start(environment, poses, policy=None):
    policy, data = policy or PickAndPlace(environment), environment.make_data()
    if poses:
        Layout("start", poses).apply(environment.model, data)
    mujoco.mj_forward(environment.model, data)
    policy.reset(data)
    return policy, data


def run(environment, policy, data, seconds):
    while data.time < seconds:
        data.ctrl = policy(environment.model, data)
        mujoco.mj_step(environment.model, data, environment.decimation)


def touched(model, data, name):
    """The root bodies that touch a body."""
    pairs, own = model.body_rootid[model.geom_bodyid[data.contact.geom]], model.body(name).id
    return {model.body(body).name for body in pairs[(pairs == own).any(axis=1)].flat} - {name}


def rests_in_bin(environment, data, key, bin_key):
    name, bin_name = environment.assets[key].body, environment.assets[bin_key].body
    body, box = data.body(name), data.body(bin_name)
    inside = (np.abs((body.xipos - box.xpos) @ box.xmat.reshape(3, 3)) < [0.13, 0.11, 0.04]).all()
    others = touched(environment.model, data, name)
    return inside and bin_name in others and "robot" not in others and np.abs(body.cvel).max() < 0.05


@pytest.fixture(scope="module")
def cube_and_bin():
    return scene({"cube": "cube", "bin": "bin"}, ("cube", "bin"))


CUBE_AND_BIN = {"cube": at(0.45, -0.2, 0.02, 0.3), "bin": at(0.45, 0.25, 0, 1.0)}


@pytest.mark.slow
def test_the_example_is_done_in_solved_layouts():
    environment = load_environment(TOOLS)
    pools, policy = Pools(environment, 1, 0), PickAndPlace(environment)
    for _ in range(3):
        _, data = start(environment, pools.next(0), policy)
        run(environment, policy, data, 11)
        assert rests_in_bin(environment, data, "hammer", "blue_bin")
        assert policy.failures == {}


@pytest.mark.slow
@pytest.mark.parametrize("robot", ["arm", "panda"])
def test_a_cube_is_stacked(robot, request):
    assets = {"panda": {"asset": str(request.getfixturevalue("panda"))}} if robot == "panda" else None
    environment = scene({"top": "cube", "base": "cube"}, ("top", "base"), robot=robot, assets=assets)
    policy, data = start(environment, {"top": at(0.5, -0.15, 0.02, 0.5), "base": at(0.4, 0.15, 0.02, -1.0)})
    run(environment, policy, data, 11)
    np.testing.assert_allclose(data.body("top").xpos, [0.4, 0.15, 0.06], atol=0.005)
    assert touched(environment.model, data, "top") == {"base"}


@pytest.mark.slow
def test_objects_go_in_turn_and_side_by_side():
    environment = scene({"drill": "drill", "ball": "ball", "bin": "bin"}, ("ball", "bin"), ("drill", "bin"))
    poses = {"drill": at(0.55, -0.2, 0, 2.0), "ball": at(0.3, -0.2, 0.025), "bin": at(0.45, 0.25)}
    policy, data = start(environment, poses)
    run(environment, policy, data, 7)
    assert data.body("ball").xpos[1] > 0 > data.body("drill").xpos[1]
    run(environment, policy, data, 20)
    assert rests_in_bin(environment, data, "ball", "bin")
    assert rests_in_bin(environment, data, "drill", "bin")


@pytest.mark.slow
@pytest.mark.parametrize("side", [(0.043, 0), (0, 0.043)])
def test_the_fingers_keep_clear_of_a_neighbour(side):
    environment = scene({"cube": "cube", "other": "cube", "bin": "bin"}, ("cube", "bin"))
    other = at(0.45 + side[0], -0.2 + side[1], 0.02)
    policy, data = start(environment, {"cube": at(0.45, -0.2, 0.02), "other": other, "bin": at(0.45, 0.25)})
    run(environment, policy, data, 9)
    assert rests_in_bin(environment, data, "cube", "bin")
    np.testing.assert_allclose(data.body("other").xpos, other.position, atol=1e-3)


def test_a_missed_grasp_is_tried_again(cube_and_bin):
    policy, data = start(cube_and_bin, CUBE_AND_BIN)
    run(cube_and_bin, policy, data, 1)
    Layout("moved", {"cube": at(0.6, -0.1, 0.02)}).apply(cube_and_bin.model, data)
    run(cube_and_bin, policy, data, 15)
    assert rests_in_bin(cube_and_bin, data, "cube", "bin")


@pytest.mark.slow
def test_it_changes_nothing_itself_and_repeats_exactly(cube_and_bin):
    policy, data = start(cube_and_bin, CUBE_AND_BIN)
    _, replay = start(cube_and_bin, CUBE_AND_BIN)
    while data.time < 8:
        data.ctrl = replay.ctrl = policy(cube_and_bin.model, data)
        for each in (data, replay):
            mujoco.mj_step(cube_and_bin.model, each, cube_and_bin.decimation)
    _, again = start(cube_and_bin, CUBE_AND_BIN, policy)
    run(cube_and_bin, policy, again, 8)
    assert rests_in_bin(cube_and_bin, replay, "cube", "bin")
    assert data.qpos.tobytes() == replay.qpos.tobytes() == again.qpos.tobytes()


def test_an_arm_in_a_users_model_with_other_actuators():
    spec = mujoco.MjSpec.from_file(str(files("simtake.demo") / "arm.xml"))
    spec.body("base").pos, spec.body("base").quat = [1, 2, 0], at(0, 0, 0, np.pi / 2).wxyz
    spec.worldbody.add_geom(name="floor", type=mujoco.mjtGeom.mjGEOM_BOX, size=[2, 2, 0.1], pos=[1, 2, -0.1])
    spec.worldbody.add_geom(name="shelf", type=mujoco.mjtGeom.mjGEOM_BOX, size=[0.1, 0.1, 0.1], pos=[0.7, 2.4, 0.1])
    block = spec.worldbody.add_body(name="block", pos=[1.1, 2.5, 0.02])
    block.add_freejoint()
    block.add_geom(type=mujoco.mjtGeom.mjGEOM_BOX, size=[0.06, 0.02, 0.02], density=300)
    fan = spec.worldbody.add_body(name="fan", pos=[0, 1, 1])
    fan.add_joint(name="fan", damping=1)
    fan.add_geom(size=[0.05, 0, 0])
    spec.add_actuator(target="fan", trntype=mujoco.mjtTrn.mjTRN_JOINT, inheritrange=0)
    key = spec.keys[0]
    key.qpos, key.ctrl = [*key.qpos, *block.pos, 1, 0, 0, 0, 0], [*key.ctrl, 0.25]
    environment = replace(environment_of(spec.compile(), embodiment="base"), task=task(("block", "shelf")))
    policy, data = start(environment, {})
    run(environment, policy, data, 10)
    np.testing.assert_allclose(data.body("block").xpos, [0.7, 2.4, 0.22], atol=0.01)
    assert data.ctrl[-1] == 0.25


@pytest.mark.slow
def test_what_is_too_wide_is_left_alone_with_a_reason():
    environment = scene({"book": "book", "bin": "bin"}, ("book", "bin"))
    policy, data = start(environment, {"book": at(0.45, -0.2), "bin": at(0.45, 0.25)})
    run(environment, policy, data, 2)
    assert "no grasp fits" in policy.failures["book"]
    np.testing.assert_allclose(data.body("book").xpos, [0.45, -0.2, 0], atol=1e-3)


@pytest.mark.slow
def test_what_does_not_fit_its_destination_is_given_up_on_with_a_reason():
    environment = scene({"hammer": "hammer", "mug": "mug"}, ("hammer", "mug"))
    policy, data = start(environment, {"hammer": at(0.45, -0.2), "mug": at(0.45, 0.25)})
    run(environment, policy, data, 15)
    assert data.body("hammer").xipos[2] > 0.08 or "table" in touched(environment.model, data, "hammer")
    assert policy.failures == {"hammer": "it does not fit in its destination"}


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (None, "needs a subtask of kind PickAndPlaceTask"),
        (task(("cub", "bin")), "Did you mean 'cube'"),
        (task(("cube", None)), "needs destination_location"),
        (task(("table", "bin")), "'table' cannot be picked up"),
    ],
)
def test_a_task_that_it_cannot_do_is_refused(cube_and_bin, given, message):
    with pytest.raises(InputError, match=message):
        PickAndPlace(replace(cube_and_bin, task=given))


def test_it_needs_an_arm_and_a_reset(cube_and_bin):
    assets = {key: asset for key, asset in cube_and_bin.assets.items() if key != "robot"}
    with pytest.raises(InputError, match="needs a robot"):
        PickAndPlace(replace(cube_and_bin, assets=assets))
    with pytest.raises(StateError, match="reset"):
        PickAndPlace(cube_and_bin)(cube_and_bin.model, cube_and_bin.make_data())
