import mujoco
import numpy as np
import pytest

from simtake.core.errors import InputError, SimtakeWarning, StateError
from simtake.demo.lifting import DEFAULT_ARM, DURATION, LiftDemo

from physics.model_files import joint, link, robot, shape, write

STATES = ["approach", "descend", "grasp", "lift", "hold"]


def run(demo, seconds=None):
    """Step the demo, and return its controls at every step."""
    controls = []
    while demo.data.time < (seconds or DURATION):
        demo.control()
        controls.append(demo.data.ctrl.copy())
        mujoco.mj_step(demo.model, demo.data)
    return np.array(controls)


def cubes(demo):
    return np.array([demo.data.body(f"env_{env}/cube").xpos for env in range(len(demo.lifted()))])


@pytest.fixture(scope="module", params=["own", "panda"])
def finished(request):
    demo = LiftDemo(request.getfixturevalue("panda") if request.param == "panda" else None)
    start = cubes(demo)
    assert demo.lifted() == [False] * 8
    return demo, start, run(demo)


@pytest.mark.slow
def test_all_eight_cubes_end_lifted_between_two_fingers(finished):
    demo, start, _ = finished
    assert demo.lifted() == [True] * 8
    assert (cubes(demo)[:, 2] - start[:, 2] > 0.25).all()
    assert np.abs(demo.data.qvel).max() < 0.02
    touching = {
        frozenset(demo.model.body(body).name for body in demo.model.geom_bodyid[pair])
        for pair in demo.data.contact.geom
    }
    assert touching == {
        frozenset([f"env_{env}/cube", f"env_{env}/{side}_finger"]) for env in range(8) for side in ("left", "right")
    }
    assert set(demo.model.eq_type) == {int(mujoco.mjtEq.mjEQ_JOINT)}
    assert not any(warning.number for warning in demo.data.warning)


def test_each_arm_reports_its_states_once_and_in_order(finished):
    demo = finished[0]
    events = demo.drain_events()
    for env in range(8):
        assert [name for name, data in events if data == {"env": env}] == STATES
    assert demo.drain_events() == []


def test_the_overview_frames_every_arm_and_cube(finished):
    demo = finished[0]
    camera = demo.data.camera("overview")
    seen = (demo.data.geom_xpos[demo.model.geom_bodyid > 0] - camera.xpos) @ camera.xmat.reshape(3, 3)
    half_height = np.tan(np.radians(demo.model.camera("overview").fovy[0]) / 2)
    across, up = (seen[:, :2] / -seen[:, 2:] / [half_height * 16 / 9, half_height]).T
    assert max(np.abs(across).max(), np.abs(up).max()) < 0.97
    assert np.ptp(across) > 1.6
    assert np.ptp(up) > 1.2


@pytest.mark.slow
def test_controls_alone_reproduce_the_run_and_are_the_same_each_time():
    demo, again = LiftDemo(num_envs=2), LiftDemo(num_envs=2)
    controls = run(demo)
    for values in controls:
        again.data.ctrl = values
        mujoco.mj_step(again.model, again.data)
    np.testing.assert_array_equal(again.data.qpos, demo.data.qpos)
    np.testing.assert_array_equal(run(LiftDemo(num_envs=2), 1), controls[:500])


def test_cubes_start_at_different_places_and_turns():
    demo = LiftDemo()
    local = cubes(demo) - [demo.data.body(f"env_{env}/base").xpos for env in range(8)]
    assert len(np.unique(local.round(2), axis=0)) == 8
    assert len({round(demo.data.body(f"env_{env}/cube").xquat[3], 3) for env in range(8)}) == 8


@pytest.mark.slow
def test_an_arm_finds_a_cube_that_was_moved():
    demo = LiftDemo(num_envs=1)
    demo.data.joint("env_0/cube").qpos[:2] += [-0.04, 0.05]
    run(demo)
    assert demo.lifted() == [True]


@pytest.mark.slow
def test_an_arm_does_not_claim_a_cube_that_it_missed():
    demo = LiftDemo(num_envs=1)
    demo.model.geom("env_0/cube").contype = demo.model.geom("env_0/cube").conaffinity = 0
    demo.model.opt.gravity = 0
    run(demo)
    assert demo.lifted() == [False]
    assert [name for name, _ in demo.drain_events()] == STATES[:3]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::simtake.core.errors.SimtakeWarning")
@pytest.mark.parametrize("mimic", ['<mimic joint="pinch" multiplier="-1"/>', ""], ids=["one drive", "two drives"])
def test_a_six_joint_urdf_arm_with_other_axes_lifts_too(tmp_path, mimic):
    def bar(name, length, width):
        return link(
            name,
            shape("collision", f'<box size="{length * 0.7} {width} {width}"/>', f'<origin xyz="{length / 2} 0 0"/>'),
        )

    # The arm lies along X, and so do its fingers, which are open at zero and close along Z.
    parts, parent, offset = [link("mount")], "mount", "0 0 0.22"
    for name, axis, length in zip(
        "abcdef",
        ["0 0 1", "0 1 0", "0 1 0", "1 0 0", "0 1 0", "1 0 0"],
        [0.02, 0.3, 0.1, 0.18, 0.05, 0.04],
        strict=True,
    ):
        limit = '<limit lower="-3" upper="3" effort="40"/>'
        parts += [
            bar(name, length, 0.03),
            joint(name, "revolute", parent, name, f'<origin xyz="{offset}"/><axis xyz="{axis}"/>{limit}'),
        ]
        parent, offset = name, f"{length} 0 0"
    for name, side, limits, extra in (("pinch", -1, (0, 0.03), ""), ("other", 1, (-0.03, 0), mimic)):
        placing = f'<origin xyz="0.04 0 {side * 0.036}"/><axis xyz="0 0 1"/>'
        limit = f'<limit lower="{limits[0]}" upper="{limits[1]}" effort="10"/>'
        parts += [bar(name, 0.08, 0.012), joint(name, "prismatic", "f", name, placing, limit, extra)]
    demo = LiftDemo(robot(tmp_path / "six.urdf", *parts), num_envs=3)
    run(demo)
    assert demo.lifted() == [True] * 3


@pytest.mark.slow
def test_a_robots_own_scenery_is_left_out(tmp_path):
    scenery = '<geom name="floor" type="plane" size="1 1 1"/>'
    scenery += '<body name="cube" pos="1 1 1"><freejoint/><geom size="0.1"/></body>'
    text = DEFAULT_ARM.read_text().replace("</worldbody>", f"{scenery}</worldbody>")
    text = text.replace('0 0.042 0.042" ctrl', '0 0.042 0.042 1 1 1 1 0 0 0" ctrl')
    with pytest.warns(SimtakeWarning, match="leaves out floor, cube"):
        demo = LiftDemo(write(tmp_path / "scene.xml", text), num_envs=1)
    run(demo)
    assert demo.lifted() == [True]


@pytest.mark.slow
def test_an_arm_whose_base_is_moved_and_rotated_in_its_file_lifts_too(tmp_path):
    text = DEFAULT_ARM.read_text().replace('<body name="base">', '<body name="base" pos="1 2 3" euler="0 0 0.8">')
    demo = LiftDemo(write(tmp_path / "arm.xml", text), num_envs=1)
    run(demo)
    assert demo.lifted() == [True]


@pytest.mark.filterwarnings("ignore::simtake.core.errors.SimtakeWarning")
def test_an_arm_without_a_gripper_is_refused(xarm):
    with pytest.raises(InputError, match=r"xarm7\.urdf has no gripper.*simtake record"):
        LiftDemo(xarm)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            '<position name="elbow" joint="elbow" kp="2500" kv="180"',
            '<motor name="elbow" joint="elbow"',
            "have none: elbow",
        ),
        ('range="0 0.042"', 'range="0 0.004"', "open by only 8 mm"),
        ('range="-2.1 2.1"', 'range="-0.1 0.1"', "cannot reach the cubes"),
    ],
)
def test_an_unsuitable_arm_is_told_why(tmp_path, old, new, message):
    with pytest.raises(InputError, match=message):
        LiftDemo(write(tmp_path / "arm.xml", DEFAULT_ARM.read_text().replace(old, new)))


def test_an_old_mujoco_is_told_which_it_needs(monkeypatch):
    monkeypatch.setattr("mujoco.mj_versionString", lambda: "3.3.0")
    with pytest.raises(StateError, match=r"needs MuJoCo 3\.3\.5"):
        LiftDemo()
