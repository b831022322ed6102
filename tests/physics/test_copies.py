import mujoco
import numpy as np
import pytest

from simtake.core.errors import InputError, SimtakeWarning
from simtake.physics.loader import load_model
from simtake.physics.state import initial_data

from physics.model_files import binary_stl, names, write

SCENE = """<mujoco>
  <option timestep="0.004" gravity="0 0 -5" integrator="implicitfast"/>
  <default><default class="red"><geom material="red"/></default></default>
  <asset>
    <mesh name="part" file="part.stl"/><hfield name="hills" nrow="2" ncol="2" size="0.1 0.1 0.01 0.01"/>
    <texture name="grid" type="2d" builtin="checker" width="8" height="8"/>
    <material name="grid" texture="grid"/><material name="red" rgba="1 0 0 1"/>
  </asset>
  <custom><numeric name="gain" data="3"/></custom>
  <worldbody>
    <light name="sun" directional="true" dir="0 1 -1"/><light name="lamp" pos="0 0 2"/>
    <geom name="floor" type="plane" size="1 1 0.1" material="grid" friction="0.7"/>
    <geom type="box" size="0.3 0.3 0.1" pos="0 0 0.1" class="red"/>
    <geom name="hills" type="hfield" hfield="hills" pos="0 -0.6 0"/>
    <site name="hook" pos="0 0 1" material="red"/><camera name="eye" pos="0 -2 1"/>
    <body pos="0 0 0.4"><freejoint/><geom type="mesh" mesh="part" class="red"/></body>
    <body name="ball" pos="0.6 0 0.1"><freejoint/><geom name="ball" size="0.05" contype="0" conaffinity="0"/></body>
    <body name="ghost" pos="0.2 -0.2 0.3"><joint type="slide" range="-0.2 0"/><geom size="0.03"/></body>
    <body name="arm" pos="0 0.6 0.8" euler="0 30 0">
      <joint name="a" axis="0 1 0"/><geom size="0.02" fromto="0 0 0 0.2 0 0" type="capsule"/>
      <body name="tip" pos="0.2 0 0"><joint name="b" axis="0 1 0"/><geom size="0.03"/><site name="tip"/></body>
    </body>
    <body name="target" mocap="true" pos="-0.6 0 0.5"/>
    <body name="towed" pos="-0.6 0 0.5"><freejoint/><geom size="0.03"/></body>
    <body name="pinned" pos="-0.6 0.5 0.5"><freejoint/><geom size="0.03"/></body>
  </worldbody>
  <contact>
    <pair geom1="floor" geom2="ball"/><exclude body1="world" body2="ghost"/><exclude body1="arm" body2="ball"/>
  </contact>
  <tendon><spatial name="cord" stiffness="2" material="red"><site site="hook"/><site site="tip"/></spatial></tendon>
  <equality>
    <joint joint1="b" joint2="a"/><weld body1="target" body2="towed"/>
    <weld body1="pinned" relpose="0.6 -0.5 -0.55 1 0 0 0"/>
  </equality>
  <actuator><position name="a" joint="a" kp="9" timeconst="0.1"/><motor tendon="cord"/></actuator>
  <sensor>
    <framepos objtype="site" objname="tip" reftype="xbody" refname="world"/>
    <distance geom1="floor" geom2="ball" cutoff="1"/>
  </sensor>
  <keyframe>
    <key name="start" time="2" ctrl="0.5 0.1" act="0.2" mpos="-0.6 0.1 0.6" qpos="0 0 0.25 1 0 0 0  0.6 0.1 0.2 1 0 0 0
         0  0.1 0.1  -0.6 0.1 0.6 1 0 0 0  -0.6 0.5 0.5 1 0 0 0"/>
    <key name="rest"/>
  </keyframe>
</mujoco>"""


@pytest.fixture
def scene(tmp_path):
    write(tmp_path / "part.stl", binary_stl())
    return write(tmp_path / "scene.xml", SCENE)


def world(tmp_path, content, rest=""):
    return write(tmp_path / "a.xml", f"<mujoco><worldbody>{content}</worldbody>{rest}</mujoco>")


def assert_copies_move_as_the_original(path, origins, steps=100):
    single = mujoco.MjModel.from_xml_path(str(path))
    expected = mujoco.MjData(single)
    if single.nkey:
        mujoco.mj_resetDataKeyframe(single, expected, 0)
    model = load_model(path, num_envs=len(origins), spacing=4)
    data = initial_data(model)
    mujoco.mj_step(single, expected, steps)
    mujoco.mj_step(model, data, steps)
    local = data.xpos[1:].reshape(len(origins), -1, 3) - np.array(origins)[:, None]
    for env in range(len(origins)):
        np.testing.assert_allclose(local[env, : single.nbody - 1], expected.xpos[1:], atol=1e-5)
        np.testing.assert_allclose(data.sensordata.reshape(len(origins), -1)[env], expected.sensordata, atol=1e-5)
    return data, expected


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("origins", [[(0, 0, 0)], [(-2, -2, 0), (2, -2, 0), (-2, 2, 0)]])
def test_each_copy_moves_as_the_scene_does_alone(scene, origins):
    data, expected = assert_copies_move_as_the_original(scene, origins)
    assert data.time == expected.time


def test_pinned_cloth_stays_with_its_copy(tmp_path):
    cloth = """<flexcomp name="cloth" type="grid" count="3 3 1" spacing="0.1 0.1 0.1" pos="0 0 1" dim="2"
      material="red">
      <edge equality="true"/><pin id="0 2"/></flexcomp>"""
    path = world(tmp_path, cloth, '<asset><material name="red"/></asset>')
    data, expected = assert_copies_move_as_the_original(path, [(-2, 0, 0), (2, 0, 0)], steps=30)
    np.testing.assert_allclose(data.flexvert_xpos[9:] - [2, 0, 0], expected.flexvert_xpos, atol=1e-5)


def test_attached_models_keep_their_own_units_and_keyframes(tmp_path):
    arm = """<body name="{0}" pos="0 {1} 0" euler="0 {2} 0"><joint axis="0 1 0" range="-{2} {2}"/>
      <body name="{0}_tip" pos="1 0 0"><geom size="0.1"/></body></body>"""
    write(
        tmp_path / "child.xml",
        f"""<mujoco><compiler angle="radian"/><worldbody>{arm.format("b", 1, 0.5)}</worldbody>
          <keyframe><key name="bent" qpos="-0.4"/></keyframe></mujoco>""",
    )
    attachment = '<frame><attach model="m" body="b" prefix="m/"/></frame>'
    content = arm.format("a", 0, 20) + attachment + arm.format("c", -1, 10)
    path = world(tmp_path, content, '<asset><model name="m" file="child.xml"/></asset>')
    try:
        assert_copies_move_as_the_original(path, [(-2, 0, 0), (2, 0, 0)], steps=200)
    except InputError as error:  # The oldest versions cannot, and must say so.
        assert mujoco.mj_versionString().startswith("3.")
        assert "Upgrade MuJoCo" in str(error)


def test_a_skin_follows_its_own_copy(tmp_path):
    skin = """<asset><material name="red"/></asset><deformable>
      <skin name="coat" material="red" vertex="0 0 0 1 0 0 0 1 0" face="0 1 2">
      <bone body="b" bindpos="0 0 0" bindquat="1 0 0 0" vertid="0 1 2" vertweight="1 1 1"/></skin></deformable>"""
    model = load_model(world(tmp_path, '<body name="b"/>', skin), num_envs=2)
    assert names(model, "skin") == ["env_0/coat", "env_1/coat"]
    assert (model.skin_bonebodyid.tolist(), model.skin_matid.tolist()) == ([1, 2], [0, 0])


def test_everything_in_a_copy_is_named_after_it_and_the_rest_exists_once(scene):
    model = load_model(scene, num_envs=3)
    shared = {"body": ["world"], "geom": ["floor"], "light": ["sun"]}
    for kind in (
        "body",
        "geom",
        "light",
        "joint",
        "site",
        "camera",
        "actuator",
        "tendon",
        "sensor",
        "equality",
        "pair",
    ):
        found = names(model, kind)
        assert [name for name in found if not name.startswith("env_")] == shared.get(kind, [])
        copies = [[name[6:] for name in found if name.startswith(f"env_{env}/")] for env in range(3)]
        assert copies[0] == copies[1] == copies[2] != []
        assert all(copies[0])
    assert (model.nmesh, model.nhfield, model.ntex, model.nmat, model.nexclude) == (1, 1, 1, 2, 6)
    assert (model.numeric("gain").data[0], names(model, "key")) == (3, ["start", "rest"])
    assert model.geom("floor").friction[0] == 0.7
    assert model.geom("floor").matid == model.mat("grid").id
    assert model.geom("env_2/geom_1").matid == model.mat("red").id
    assert (model.geom("floor").size[:2] > np.abs(initial_data(model).xpos[:, :2]).max(axis=0)).all()


def test_a_floor_inside_a_fixed_body_is_shared_too(tmp_path):
    model = load_model(world(tmp_path, '<body pos="0 0 -1"><geom type="plane" size="0 0 1"/></body>'), num_envs=2)
    assert initial_data(model).geom_xpos.tolist() == [[0, 0, -1]]


def test_a_wall_ends_within_its_copy(tmp_path):
    path = world(
        tmp_path,
        '<geom name="wall" type="plane" size="1 1 1" zaxis="1 0 0"/>'
        '<body pos="0.5 0 0"><freejoint/><geom size="0.1"/></body>',
        '<option gravity="-10 0 0"/>',
    )
    with pytest.warns(SimtakeWarning, match="became boxes.*wall"):
        model = load_model(path, num_envs=2, spacing=4)
    data = initial_data(model)
    mujoco.mj_step(model, data, 1000)
    np.testing.assert_allclose(data.xpos[1:, 0], [-1.9, 2.1], atol=1e-3)


@pytest.mark.parametrize(
    ("content", "width"),
    [
        ('<geom type="box" size="3 1 1"/>', 6),
        (
            '<body><joint/><geom size="0.1"/><body pos="0 0 2"><joint/><geom size="0.1" pos="0 0 -1"/></body></body>',
            6.2,
        ),
        ('<body><joint type="slide" axis="1 0 0" range="-4 4"/><geom size="0.1"/></body>', 8.2),
    ],
)
def test_the_default_spacing_keeps_copies_out_of_reach(tmp_path, content, width):
    model = load_model(world(tmp_path, content), num_envs=2)
    first, second = initial_data(model).geom_xpos.reshape(2, -1, 3)[:, 0]
    assert width < np.linalg.norm(second - first) < 1.25 * width


@pytest.mark.filterwarnings("ignore:.*deprecated")
def test_a_total_mass_is_that_of_one_copy(tmp_path):
    path = world(tmp_path, '<body><freejoint/><geom size="0.1"/></body>', '<compiler settotalmass="14"/>')
    np.testing.assert_allclose(load_model(path, num_envs=3).body_mass[1:], 14)


def test_real_robots_share_their_meshes(panda):
    model = load_model(panda, num_envs=4)
    assert (model.nmesh, model.nu, model.neq, model.ntendon) == (67, 32, 4, 4)
    assert initial_data(model).actuator("env_3/actuator8").ctrl == 255


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"num_envs": 0}, "num_envs must be"),
        ({"num_envs": 2.5}, "num_envs must be"),
        ({"num_envs": 2, "spacing": -1}, "spacing must be"),
        ({"num_envs": 2, "spacing": float("nan")}, "spacing must be"),
        ({"spacing": 1}, "needs num_envs"),
    ],
)
def test_bad_options_are_refused(scene, options, message):
    with pytest.raises(InputError, match=message):
        load_model(scene, **options)


@pytest.mark.filterwarnings("ignore:.*deprecated")
@pytest.mark.parametrize("option", ["discardvisual", "fusestatic", "alignfree"])
def test_compiler_options_that_rewrite_the_model_apply_to_each_copy(tmp_path, option):
    content = """<geom type="plane" size="1 1 1" material="red"/><body pos="0 0 0.2"><freejoint/><geom size="0.1"/>
      <body pos="0.2 0 0"><geom size="0.1"/><geom size="0.1" contype="0" conaffinity="0" material="red"/></body>
    </body>"""
    path = world(tmp_path, content, f'<compiler {option}="true"/><asset><material name="red"/></asset>')
    assert_copies_move_as_the_original(path, [(-2, 0, 0), (2, 0, 0)])
