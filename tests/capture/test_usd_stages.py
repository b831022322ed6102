"""Simulating USD stages, and recording onto the user's own prims."""

import shutil

import mujoco
import numpy as np
import pytest
from numpy.testing import assert_allclose
from pxr import Sdf, Usd, UsdGeom, UsdPhysics, UsdUtils

import simtake
from simtake.capture.model_runner import record_scene
from simtake.core.errors import InputError, SimtakeWarning
from simtake.physics.loader import load_spec

from physics.usd_scenes import COLLIDES, RIGID, ball, box, floats, ground, joint, mesh, prim, write
from support import assert_poses, contents, usd_poses

UR10 = "universal_robots_ur10/usd/ur10_instanceable.usda"
BOXES = "physx_tests/boxes_falling_on_groundplane.usda"
OTHERS = ["newton_examples/ant.usda", "newton_examples/cartpole.usda", "wonik_allegro/usd_structured/allegro_left.usda"]
UNITS = pytest.mark.parametrize(("unit", "up"), [(1, "Z"), (0.01, "Y")])
pytestmark = pytest.mark.filterwarnings("ignore::simtake.core.errors.SimtakeWarning")


def everything(stage):
    return list(stage.Traverse(Usd.TraverseInstanceProxies()))


def recorded(scene, out, seconds=1.0, fps=60, **settings):
    """The take's paths, times, positions and joints, once OpenUSD has been seen to play the same poses."""
    with simtake.open(record_scene(scene, out, seconds=seconds, fps=fps, **settings)) as recording:
        take = recording[0]
        positions, wxyzs = np.asarray(take.positions), np.asarray(take.wxyzs)
        played = usd_poses(out / "Animation_tk001.usd", take.paths, take.times[::20])
        assert_poses(played, (positions[::20], wxyzs[::20]), 2e-5)
        return list(take.paths), take.times, positions, {name: np.asarray(each) for name, each in take.joints.items()}


def in_units(unit, up):
    """Gives a stage's coordinates for metres with Z up."""
    return lambda x, y, z: tuple(np.array((x, y, z) if up == "Z" else (x, z, -y)) / unit)


@pytest.mark.slow
@pytest.mark.parametrize("name", [UR10, BOXES, *OTHERS])
def test_real_stages_record_from_their_authored_pose_and_stay_calm(shared, tmp_path, name):
    scene = shared / "robots/usd" / name
    before, stage = contents(scene.parent), Usd.Stage.Open(str(scene))
    paths, times, positions, joints = recorded(scene, tmp_path / "out", 3)
    assert paths == [str(each.GetPath()) for each in everything(stage) if each.HasAPI(UsdPhysics.RigidBodyAPI)]
    assert times[-1] == pytest.approx(3)
    assert_allclose(positions[0], usd_poses(stage, paths, [0])[0][0], atol=1e-4)
    assert np.abs(np.diff(positions, axis=0)).max() * 60 < 40  # The ant has no ground, and reaches 30 m/s.
    assert contents(scene.parent) == before
    if name == UR10:
        assert_allclose(list(joints.values()), 0, atol=5e-3)
    if name == BOXES:
        assert np.abs(positions[-1] - positions[-10]).max() < 1e-3
        base = UsdGeom.Imageable(stage.GetPrimAtPath("/World/BigBase")).ComputeWorldBound(0, "default")
        assert_allclose(positions[-1, :, 2], base.ComputeAlignedRange().max[2] + 0.5, atol=1e-3)


@pytest.mark.slow
def test_the_ur10_tracks_a_target_in_the_users_own_loop(shared, tmp_path):
    model = simtake.load_model(shared / "robots/usd" / UR10)
    data, targets = mujoco.MjData(model), {"shoulder_pan_joint": 1.0, "shoulder_lift_joint": -0.8, "elbow_joint": 1.2}
    for name, target in targets.items():
        data.actuator(name).ctrl = target
    with simtake.record(model, data, tmp_path / "out") as recorder:
        for _ in range(1000):
            mujoco.mj_step(model, data)
            recorder.capture()
    assert_allclose([data.joint(name).qpos[0] for name in targets], list(targets.values()), atol=5e-3)
    stage = Usd.Stage.Open(str(tmp_path / "out/Animation_tk001.usd"))
    elbow = stage.GetAttributeAtPath("/ur10/upper_arm_link/elbow_joint.state:angular:physics:position")
    assert elbow.Get(120) == pytest.approx(np.degrees(1.2), abs=0.3)
    assert_allclose(usd_poses(stage, ["/ur10/forearm_link"], [2])[0][0, 0], data.body("forearm_link").xpos, atol=1e-4)


@pytest.mark.slow
@UNITS
def test_a_pendulums_period_and_a_fall_time_match_their_closed_forms(tmp_path, unit, up):
    at, swing = in_units(unit, up), 0.1
    bob = at(np.sin(swing), 0, -np.cos(swing))
    prims = [
        ball("bob", radius=0.05 / unit, at=bob),
        joint("Revolute", "pivot", None, "bob", pos1=np.negative(bob), axis="Y" if up == "Z" else "Z"),
        ball("stone", radius=0.05 / unit, at=at(3, 0, 2)),
    ]
    scene = write(tmp_path, *prims, units=f"metersPerUnit = {unit}", up=up)
    _, times, positions, _ = recorded(scene, tmp_path / "out", 3, fps=250)
    x = positions[:, 0, 0]
    crossings = [np.interp(0, x[[n + 1, n]], times[[n + 1, n]]) for n in np.flatnonzero((x[:-1] > 0) & (x[1:] <= 0))]
    period = 2 * np.pi * np.sqrt((1 + 0.4 * 0.05**2) / 9.81) * (1 + swing**2 / 16)
    assert crossings[1] - crossings[0] == pytest.approx(period, rel=1e-3)
    assert np.interp(0, -positions[:, 1, 2], times) == pytest.approx(np.sqrt(2 * 2 / 9.81), rel=3e-3)
    stage = Usd.Stage.Open(str(tmp_path / "out/Stage.usd"))
    assert (UsdGeom.GetStageMetersPerUnit(stage), UsdGeom.GetStageUpAxis(stage)) == (unit, up)


@pytest.mark.slow
@UNITS
def test_copies_are_the_users_prims_and_follow_their_animation(tmp_path, unit, up):
    at = in_units(unit, up)
    samples = ", ".join(f"{code}: {tuple(map(float, at(0, 0, z)))}" for code, z in ((24, 1), (48, 1.5)))
    moving = [
        f"double3 xformOp:translate.timeSamples = {{ {samples} }}",
        'token[] xformOpOrder = ["xformOp:translate"]',
    ]
    prims = [
        ground(f'uniform token axis = "{up}"'),
        box("lift", "bool physics:kinematicEnabled = 1", *moving, size=0.4 / unit),
        box("load", size=0.2 / unit, at=at(0, 0, 1.3)),
        ball("bob", radius=0.05 / unit, at=at(1, 1, 2)),
        joint("Revolute", "pivot", None, "bob", pos0=at(1, 0, 2), pos1=at(0, -1, 0)),
    ]
    scene = write(tmp_path, *prims, units=f"metersPerUnit = {unit}", up=up, more="startTimeCode = 24")
    _, times, alone, _ = recorded(scene, tmp_path / "one")
    assert_allclose(alone[:, 0, 2], 1 + times / 2, atol=1e-5)
    sinks = 0.02 if mujoco.__version__.startswith("3.") else 0.01  # MuJoCo 3.3 sees half of the overlap of two boxes.
    assert alone[-1, 1, 2] == pytest.approx(1.8, abs=sinks)
    paths, _, positions, joints = recorded(scene, tmp_path / "many", num_envs=3)
    envs = [f"/World/envs/env_{env}" for env in range(3)]
    assert paths == [f"{env}/{name}" for env in envs for name in ("lift", "load", "bob")]
    assert list(joints) == [f"env_{env}/pivot" for env in range(3)]
    origins = usd_poses(tmp_path / "many/Stage.usd", envs, [0])[0][0]
    assert len(np.unique(origins, axis=0)) == 3
    assert_allclose(positions.reshape(-1, 3, 3, 3) - origins[:, None], np.stack([alone] * 3, axis=1), atol=1e-3)


def test_physics_from_references_payloads_and_instances_is_simulated_and_switched_off(tmp_path):
    source = tmp_path / "source"
    (source / "parts").mkdir(parents=True)
    (source / "parts/wood.png").write_bytes(b"texture")
    nested = ball("tip", "asset inputs:file = @./wood.png@", at=(0, 1, 0), apis=["PhysxRigidBodyAPI"])
    arm = [
        box("base", nested),
        joint("Fixed", "root", None, "base"),
        joint("Revolute", "j", "base", "base/tip", pos0=(0, 0, 0), pos1=(0, -1, 0)),
    ]
    write(source / "parts", *arm, name="arm.usda", apis=["PhysicsArticulationRootAPI", "PhysxArticulationAPI"])
    reference = "references = @./parts/arm.usda@"
    arcs = {
        "a": reference,
        "b": "payload = @./parts/arm.usda@",
        **dict.fromkeys("cd", f"{reference}\ninstanceable = true"),
    }
    scene = write(
        source, *(prim("Xform", name, meta=arc, at=(3 * x, 0, 1)) for x, (name, arc) in enumerate(arcs.items()))
    )
    before = contents(source)
    paths, _, positions, joints = recorded(scene, tmp_path / "out", 0.5)
    assert contents(source) == before
    assert paths == [f"/World/{name}/{body}" for name in arcs for body in ("base", "base/tip")]
    assert list(joints) == [f"/World/{name}/j" for name in arcs]
    assert (positions[-1, 1::2, 2] < 0.5).all()

    shutil.rmtree(source)
    moved = (tmp_path / "out").rename(tmp_path / "moved")
    layers, assets, missing = UsdUtils.ComputeAllDependencies(Sdf.AssetPath(str(moved / "Animation_tk001.usd")))
    assert (len(layers), len(assets), missing) == (3, 1, [])
    stage = Usd.Stage.Open(str(moved / "Animation_tk001.usd"))
    applied = {name for each in everything(stage) for name in each.GetPrimTypeInfo().GetAppliedAPISchemas()}
    assert COLLIDES in applied and not [name for name in applied if "RigidBody" in name or "Articulation" in name]
    switches = [
        UsdPhysics.Joint(each).GetJointEnabledAttr().Get() for each in everything(stage) if each.IsA(UsdPhysics.Joint)
    ]
    assert switches == [False] * 8
    assert simtake.load_model(moved / "assets/source/scene.usda").nbody == 9


def test_a_package_records_and_the_axes_of_a_d6_joint_go_on_its_prim(tmp_path):
    locks = [floats(f"limit:{axis}:physics", low=1, high=-1) for axis in ("rotX", "rotY", "rotZ", "transY")]
    scene = write(tmp_path, ball("a", radius=5), joint("", "j", None, "a", *locks), units="metersPerUnit = 0.01")
    assert UsdUtils.CreateNewUsdzPackage(str(scene), str(tmp_path / "scene.usdz"))
    recorded(tmp_path / "scene.usdz", tmp_path / "out")
    stage = Usd.Stage.Open(str(tmp_path / "out/Animation_tk001.usd"))
    fallen = stage.GetAttributeAtPath("/World/j.state:transZ:physics:position").Get(60)
    assert fallen == pytest.approx(-981 / 2, rel=0.01)


@pytest.mark.parametrize("change", ["deleted", "extended"])
def test_a_model_that_no_longer_fits_its_stage_is_recorded_as_itself(tmp_path, change):
    scene = write(tmp_path, ball("a"))
    spec = load_spec(scene)
    scene.unlink() if change == "deleted" else spec.worldbody.add_body(name="extra")
    model = spec.compile()
    with pytest.warns(SimtakeWarning, match="the model's own shapes"):
        simtake.record(model, mujoco.MjData(model), tmp_path / "out").close()
    with simtake.open(tmp_path / "out") as recording:
        assert len(recording[0].paths) == model.nbody - 1


def test_what_mujoco_cannot_express_is_named_once_for_each_kind(tmp_path):
    joints = [joint("Revolute", f"j{name}", None, name, "float physics:breakForce = 10") for name in "ab"]
    others = [prim("PhysxPhysicsGearJoint", "gear"), prim("Points", "dust", apis=[COLLIDES])]
    with pytest.warns(SimtakeWarning) as caught:
        simtake.load_model(write(tmp_path, ball("a"), ball("b"), *joints, *others))
    named = [str(each.message).rpartition(": ")[2] for each in caught]
    assert sorted(named) == ["/World/dust.", "/World/gear (PhysxPhysicsGearJoint).", "/World/ja, /World/jb."]


@pytest.mark.parametrize(
    ("prims", "message"),
    [
        ([prim("Cube", "cube", apis=[COLLIDES])], "no physics to simulate: no prim at or below /World"),
        ([ball("a"), prim("Xform", "arm", meta="references = @./gone.usd@")], "gone.usd on /World/arm is missing"),
        ([ball("a"), joint("Revolute", "j", "a", "gone")], "/World/j names /World/gone as its physics:body1"),
        ([ball("a"), joint("Fixed", "j", None, None)], "/World/j is a joint with neither"),
        ([ball("a"), joint("Revolute", "j", None, "a", axis="W")], "/World/j has the physics:axis 'W'"),
        ([ball("a", "float physics:mass = -1")], "/World/a has a mass of -1"),
        ([ball("a", at=(np.nan, 0, 0))], "/World/a has NaN"),
        ([mesh("m", np.eye(3), [(0, 1, 7)], apis=[RIGID, COLLIDES])], "/World/m has faces that do not fit"),
    ],
)
def test_bad_stages_are_refused_by_prim_before_anything_is_written(tmp_path, prims, message):
    with pytest.raises(InputError, match=rf"scene\.usda.*{message}"):
        record_scene(write(tmp_path, *prims), tmp_path / "out", seconds=1, fps=60)
    assert not (tmp_path / "out").exists()
