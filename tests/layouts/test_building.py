"""Specs into models: built-ins, shapes, the starting state, contacts, references, and a user's own model."""

from pathlib import Path

import mujoco
import numpy as np
import pytest
from numpy.testing import assert_allclose

from simtake.core.errors import InputError
from simtake.layouts.building.builtins import BUILTINS
from simtake.layouts.building.from_model import environment_of
from simtake.layouts.building.from_spec import build
from simtake.layouts.specs import read_spec

EXAMPLES = Path(__file__).parents[2] / "examples" / "layouts"
LOOSE = [name for name in BUILTINS if name not in ("table", "arm", "cabinet")]


def scene(*objects, **more):
    table = {"id": "table", "registry_name": "table"}
    return build(read_spec({"env_name": "test", "background": table, "objects": list(objects), **more}, None))


def thing(name, at=(0.4, 0, 0), key="thing", **params):
    source = {"registry_name": name} if isinstance(name, str) else {"asset": name}
    return {"id": key, **source, "params": {"initial_pose": {"position_xyz": list(at)}, **params}}


def run(environment, data, seconds):
    mujoco.mj_step(environment.model, data, round(seconds / environment.model.opt.timestep))
    mujoco.mj_forward(environment.model, data)
    return data


@pytest.mark.parametrize("name", LOOSE)
def test_a_built_in_dropped_a_centimetre_lands_upright_and_rests(name):
    environment = scene(thing(name))
    data, bottom = environment.make_data(), environment.assets["thing"].bounds[0, 2]
    data.qpos[2] = 0.01 - bottom
    run(environment, data, 1 / 3)
    assert_allclose(data.qpos, [0.4, 0, -bottom, 1, 0, 0, 0], atol=3e-4)
    assert np.abs(data.qvel).max() < 0.01
    assert environment.model.body("thing").subtreemass[0] == pytest.approx(BUILTINS[name].mass)


@pytest.mark.parametrize(
    ("shape", "scale", "extents", "volume"),
    [
        ({"box": [0.1, 0.2, 0.3]}, [2, 1, 0.5], [0.2, 0.2, 0.15], 0.006),
        ({"sphere": 0.1}, 2, [0.2, 0.2, 0.2], np.pi / 6 * 0.008),
        ({"sphere": 0.1}, [1, 2, 3], [0.1, 0.2, 0.3], np.pi / 6 * 0.006),
        ({"cylinder": [0.1, 0.1, 0.2]}, [1, 1, 2], [0.1, 0.1, 0.4], np.pi / 4 * 0.004),
        ({"cylinder": [0.1, 0.1, 0.2]}, [2, 1, 1], [0.2, 0.1, 0.2], np.pi / 4 * 0.004),
        ({"capsule": [0.1, 0.1, 0.3]}, 1, [0.1, 0.1, 0.3], np.pi / 4 * 0.002 + np.pi / 6 * 0.001),
    ],
)
def test_a_scaled_shape_has_its_extents_and_the_mass_of_water(shape, scale, extents, volume):
    environment = scene(thing(shape, scale=scale, offset=[0, 0, 0.5]))
    half = np.array(extents) / 2
    assert_allclose(environment.assets["thing"].bounds, np.array([-half, half]) + np.array([0, 0, 0.5]), atol=1e-6)
    assert environment.model.body("thing").subtreemass[0] == pytest.approx(1000 * volume, rel=0.01)


def test_hollows_and_flat_tops_are_found():
    assets = scene(*(thing(name, key=name) for name in ("bin", "bowl", "hammer", "cube"))).assets
    walls = np.array([[-0.132, -0.112, 0.008], [0.132, 0.112, 0.08]])
    assert_allclose(assets["bin"].cavity, walls, atol=0.003)
    assert (np.abs(assets["bin"].cavity[:, :2]) <= np.abs(walls[:, :2])).all()
    assert assets["bowl"].cavity[1, 2] == pytest.approx(0.095, abs=0.002)
    assert [key for key, asset in assets.items() if asset.cavity is not None] == ["bin", "bowl"]
    assert [key for key, asset in assets.items() if asset.flat_top] == ["table", "cube"]


@pytest.mark.parametrize("name", ["tools_beside_bins", "desk", "bowl_clutter", "rejections"])
def test_an_example_starts_at_rest(name):
    environment = build(read_spec(EXAMPLES / f"{name}.yaml", None))
    start = environment.make_data().qpos.copy()
    assert_allclose(run(environment, environment.make_data(), 0.3).qpos, start, atol=2e-4)
    assert environment.model.opt.timestep * environment.decimation == pytest.approx(1 / 15)
    assert environment.files[0] == EXAMPLES / f"{name}.yaml"


def test_the_robot_holds_its_joints_on_a_root_that_can_be_moved():
    environment = scene(embodiment=thing("arm", (0, 0.2, 0), joints={"shoulder": 0.5, "left_finger": 0.01}))
    data = run(environment, environment.make_data(), 0.5)
    assert_allclose(data.qpos, [0, 0.5, 0, 1.6, 0, 1.54, 0, 0.01, 0.01], atol=1e-5)
    assert_allclose(data.mocap_pos, [[0, 0.2, 0]])
    assert (environment.embodiment.motion, environment.embodiment.articulated) == ("kinematic", True)


@pytest.mark.parametrize(
    ("joints", "message"), [({"dor": 0}, "Did you mean 'door'"), ({"drawer": 1}, "its range is 0 to 0.18")]
)
def test_a_bad_joint_is_refused(joints, message):
    with pytest.raises(InputError, match=f"cannot build 'thing'.*{message}"):
        scene(thing("cabinet", joints=joints))


def test_a_scaled_cabinet_keeps_its_joints_and_its_drawer_can_be_referred_to():
    reference = {"id": "drawer", "parent_id": "thing", "prim_path": "{ENV_REGEX_NS}/thing/drawer"}
    environment = scene(thing("cabinet", scale=[2, 1, 1], joints={"drawer": 0.3}), object_references=[reference])
    assert_allclose(environment.model.joint("thing/drawer").range, [0, 0.36])
    drawer = environment.assets["drawer"]
    assert (drawer.role, drawer.parent, drawer.body) == ("reference", "thing", "thing")
    assert (drawer.pose.position + drawer.bounds[1])[0] == pytest.approx(0.22 - 0.3)
    assert (drawer.pose.position + drawer.cavity[0])[2] == pytest.approx(0.198)
    assert_allclose(run(environment, environment.make_data(), 0.3).qpos, [0.3, 0], atol=1e-5)
    with pytest.raises(InputError, match=r"no solid part at 'drawr'. Did you mean 'drawer'"):
        scene(thing("cabinet"), object_references=[reference | {"prim_path": "drawr"}])


@pytest.mark.parametrize("friction", [0.1, 0.4])
def test_friction_sets_how_far_a_thing_slides(friction):
    environment = scene(thing("phone", (0, 0, 0), friction=friction))
    data = environment.make_data()
    data.qvel[0] = 0.8
    assert run(environment, data, 1).qpos[0] == pytest.approx(0.8**2 / (2 * friction * 9.81), rel=0.05)


def test_a_rolling_ball_stops_and_stays():
    environment = scene(thing("ball", (0, 0, 0.025)))
    data = environment.make_data()
    data.qvel[[0, 4]] = 0.3, 0.3 / 0.025
    stopped = run(environment, data, 1.5).qpos.copy()
    assert_allclose(run(environment, data, 2).qpos[:3], stopped[:3], atol=1e-4)


@pytest.mark.parametrize("name", ["phone", "marker", "ball", "wrench"])
def test_a_thing_that_falls_half_a_metre_stays_in_a_thin_tray(name):
    environment = scene(thing(name, (0.4, 0, 0.7)), thing("tray", (0.4, 0, 0.2), "tray", motion="kinematic"))
    height = run(environment, environment.make_data(), 1).qpos[2] + environment.assets["thing"].bounds[0, 2]
    assert height > 0.2075


def test_a_digest_follows_physics_and_not_names_poses_or_colours():
    def digest(at=(0, 0, 0), key="a", **params):
        return scene(thing("mug", at, key, **params)).assets[key].digest

    assert digest() == digest((0.3, 0.1, 0), "b", colour=[1, 0, 0])
    assert len({digest(), digest(mass=1), digest(friction=0.2), digest(scale=1.01)}) == 4


def test_a_coarse_timestep_is_split_and_the_environment_step_is_kept():
    environment = scene(env_cfg_override={"sim": {"dt": 0.005}, "decimation": 4})
    assert environment.model.opt.timestep * environment.decimation == pytest.approx(0.02)
    assert environment.model.opt.timestep < 0.0025


OWN = """<mujoco model="own"><worldbody>
  <geom name="ground" type="plane" size="1 2 1"/><geom name="shelf" type="box" size=".2 .3 .01" pos="0 0 .5"/>
  <body name="box" pos="0 0 1" euler="0 0 90"><freejoint/><geom type="box" size=".1 .2 .3" euler="0 0 90"/></body>
  <body name="base" pos="1 0 0"><geom size=".1"/><body><joint name="j"/><geom size=".05"/></body></body>
</worldbody><actuator><position joint="j"/></actuator></mujoco>"""


def test_a_users_model_becomes_an_environment():
    rules = [{"kind": "is_anchor", "subject": "shelf"}, {"kind": "on", "subject": "crate", "reference": "shelf"}]
    model = mujoco.MjModel.from_xml_string(OWN)
    environment = environment_of(
        model, relations=rules, names={"crate": "box"}, placer_params={"random_yaw_init": True}
    )
    found = {key: (asset.body, asset.role, asset.motion) for key, asset in environment.assets.items()}
    assert found == {
        "crate": ("box", "object", "free"),
        "robot": ("base", "embodiment", "fixed"),
        "ground": ("world", "background", "fixed"),
        "shelf": ("world", "background", "fixed"),
    }
    assert_allclose(environment.assets["crate"].bounds[1], [0.2, 0.1, 0.3])
    assert_allclose(environment.assets["shelf"].bounds, [[-0.2, -0.3, 0.49], [0.2, 0.3, 0.51]])
    assert_allclose(environment.assets["ground"].bounds, [[-1, -2, 0], [1, 2, 0]])
    assert environment.assets["ground"].flat_top
    assert environment.placer_params.random_yaw_init
    assert [each.kind for each in environment.relations] == ["is_anchor", "on"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"relations": [{"kind": "is_anchor", "subject": "shelv"}]}, r"relations\[0\].*Did you mean 'shelf'"),
        ({"relations": [{"kind": "on", "subject": "box", "referenc": "shelf"}]}, "Did you mean 'reference'"),
        ({"embodiment": "bas"}, "Did you mean 'base'"),
        ({"names": {"shelf": "box"}}, "would share the key 'shelf'"),
        ({"placer_params": {"random_yaw": True}}, "Did you mean 'random_yaw_init'"),
    ],
)
def test_a_wrong_name_for_a_users_model_is_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        environment_of(mujoco.MjModel.from_xml_string(OWN), **arguments)
