from dataclasses import replace

import mujoco
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from simtake.core.errors import InputError, StateError
from simtake.geometry.pose import Pose
from simtake.layouts.jsonl import load_layouts, write_layouts
from simtake.layouts.layout import Layout

TURN = (0.8, 0, 0, 0.6)
LAYOUT = Layout(
    "A",
    {"cube": Pose((0.5, 0, 0.05), TURN), "tray": Pose((0, 2, 0.3), TURN), "robot": Pose((-1, 0, 0.5))},
    joints={"robot/elbow": (1.0,)},
    targets={"robot/drive": (1.0,)},
)


def simulation(drive='position kp="50"', prefix="robot/", cube="cube", sleep="disable"):
    model = mujoco.MjModel.from_xml_string(f"""
    <mujoco>
      <option><flag sleep="{sleep}"/></option>
      <worldbody>
        <geom type="plane" size="5 5 1"/>
        <body name="{cube}" pos="0 0 0.05"><freejoint/><geom type="box" size="0.05 0.05 0.05"/></body>
        <body name="tray" mocap="true" pos="0 1 0.3"><geom name="tray" type="box" size="0.2 0.2 0.01"/></body>
        <body name="stand" pos="-1 0 0" euler="0 0 0"><body name="robot" pos="0 0 0.5">
          <geom name="base" size="0.05"/>
          <body name="link" pos="0 0 0.2">
            <joint name="{prefix}elbow" damping="2" armature="0.1"/><geom size="0.05" pos="0.2 0 0"/>
          </body>
        </body></body>
      </worldbody>
      <actuator><{drive} name="{prefix}drive" joint="{prefix}elbow"/></actuator>
    </mujoco>""")
    return model, mujoco.MjData(model)


def test_every_kind_of_root_is_placed_and_at_rest():
    model, data = simulation()
    data.qvel[:] = data.qacc_warmstart[:] = 3
    replace(LAYOUT, poses={**LAYOUT.poses, "robot": Pose((-2, 1, 0.5), TURN)}).apply(model, data)
    assert_allclose(data.qpos, [0.5, 0, 0.05, *TURN, 1])
    assert_allclose([*data.body("tray").xpos, *data.body("tray").xquat], [0, 2, 0.3, *TURN])
    assert_allclose([*data.body("link").xpos, *data.body("robot").xquat], [-2, 1, 0.7, *TURN])
    assert data.qvel.tobytes() == data.qacc_warmstart.tobytes() == bytes(8 * model.nv)


def test_case_28_a_reset_after_applying_fails_the_read_back_and_names_what_moved():
    model, data = simulation()
    LAYOUT.apply(model, data)
    LAYOUT.verify(model, data)
    mujoco.mj_resetData(model, data)
    with pytest.raises(StateError, match=r"moved: cube \(by 0.500000 m and 73.740 deg\), tray .*, joint robot/elbow"):
        LAYOUT.verify(model, data)


@pytest.mark.parametrize(
    ("drive", "target"),
    [('position kp="50"', 1.0), ('position kp="50" timeconst="0.1"', 1.0), ('intvelocity kp="50" actrange="-3 3"', 0)],
)
def test_case_29_an_arm_restored_at_one_radian_stays_there(tmp_path, drive, target):
    model, data = simulation(drive)
    saved = write_layouts(tmp_path / "a.jsonl", [replace(LAYOUT, targets={"robot/drive": (target,)})])
    load_layouts(saved)[0].apply(model, data)
    mujoco.mj_step(model, data, 100)
    assert data.joint("robot/elbow").qpos[0] == pytest.approx(1, abs=1e-9)


def test_recorded_activations_are_restored():
    model, data = simulation('position kp="50" timeconst="0.1"')
    replace(LAYOUT, activations={"robot/drive": (0.25,)}).apply(model, data)
    assert (data.act[0], data.ctrl[0]) == (0.25, 1)


def test_joints_can_be_left_alone():
    model, data = simulation()
    LAYOUT.apply(model, data, restore_joints=False)
    assert (data.qpos[0], data.qpos[7], data.ctrl[0]) == (0.5, 0, 0)


def test_names_map_keys_to_a_users_model():
    model, data = simulation(prefix="", cube="my box")
    LAYOUT.apply(model, data, names={"cube": "my box", "tray": None})
    assert (data.qpos[0], data.qpos[7], data.ctrl[0], data.mocap_pos[0, 1]) == (0.5, 1, 1, 1)


def test_joints_without_a_prefix_find_those_with_one():
    model, data = simulation()
    replace(LAYOUT, joints={"elbow": (0.5,)}, targets={"drive": (0.25,)}).apply(model, data)
    assert (data.qpos[7], data.ctrl[0]) == (0.5, 0.25)


@pytest.mark.parametrize(
    ("change", "names", "cause"),
    [
        ({}, {"cube": "cub", "tray": "bin"}, "no body 'cub', 'bin'. Did you mean 'cube'"),
        ({}, {"tray": "cube"}, "'cube', 'tray' name one body"),
        ({}, {"tray": "world"}, "names the world"),
        ({"joints": {"robot/wrist": (0,)}}, {}, "no joint 'robot/wrist'"),
        ({"joints": {"robot/elbow": (0, 1)}}, {}, "has 2 numbers, not 1"),
    ],
)
def test_a_misfit_is_refused_before_anything_changes(change, names, cause):
    model, data = simulation()
    with pytest.raises(InputError, match=cause):
        replace(LAYOUT, **change).apply(model, data, names)
    assert_array_equal(data.qpos, model.qpos0)


@pytest.mark.parametrize("sleep", ["disable", "enable"])
def test_what_follows_does_not_depend_on_what_came_before(sleep):
    poses = {"cube": Pose((0, 2, 0.37)), "tray": Pose((0, 2, 0.3)), "robot": Pose((-2, 1, 0.5), TURN)}
    (model, used), (other, fresh) = simulation(sleep=sleep), simulation(sleep=sleep)
    mujoco.mj_step(model, used, 1000)
    assert (used.tree_asleep[0] >= 0) == (sleep == "enable")
    for each, data in [(model, used), (other, fresh)]:
        replace(LAYOUT, poses=poses).apply(each, data)
        assert_allclose(data.geom("base").xpos, [-2, 1, 0.5])
        assert_allclose(data.geom("tray").xpos, [0, 2, 0.3])
        mujoco.mj_step(each, data, 200)
    assert_array_equal(used.qpos, fresh.qpos)
    assert used.qpos[2] == pytest.approx(0.36, abs=1e-3)


def test_a_sleeper_wakes_even_if_it_has_not_moved():
    model, data = simulation(sleep="enable")
    mujoco.mj_step(model, data, 1000)
    Layout("A", {"cube": Pose(data.qpos[:3], data.qpos[3:7])}).apply(model, data)
    assert np.all(data.tree_awake)
