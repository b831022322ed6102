"""Joints, drives and constraints, against closed forms and the frames that OpenUSD evaluates."""

import mujoco
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

from simtake.core.errors import SimtakeWarning

from physics.usd_scenes import WEIGHTLESS, ball, box, floats, joint, load, prim, run
from support import assert_poses, usd_poses

pytestmark = pytest.mark.filterwarnings("error::simtake.core.errors.SimtakeWarning", "ignore:.*too stiff")
KILO = "float physics:mass = 1"
CENTIMETRES = "metersPerUnit = 0.01"
SIX = ["transX", "transY", "transZ", "rotX", "rotY", "rotZ"]


def limited(**ranges):
    """Lines and schemas that lock all of a D6 joint's axes but these."""
    ranges = {axis: ranges.get(axis, (1, -1)) for axis in SIX}
    ranges = {axis: ends for axis, ends in ranges.items() if ends}
    lines = [floats(f"limit:{axis}:physics", low=low, high=high) for axis, (low, high) in ranges.items()]
    return "\n".join(lines), [f"PhysicsLimitAPI:{axis}" for axis in ranges]


def driven(kind, name, first, second, *lines, axis="Y", pos1=(0, 0, 0), **gains):
    token = "angular" if kind == "Revolute" else "linear"
    drive = floats(f"drive:{token}:physics", **gains)
    return joint(kind, name, first, second, drive, *lines, axis=axis, pos1=pos1, apis=[f"PhysicsDriveAPI:{token}"])


def pose(data, name):
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = data.body(name).xmat.reshape(3, 3), data.body(name).xpos
    return matrix


def rigid(position=(0, 0, 0), **euler):
    matrix = np.eye(4)
    matrix[:3, 3] = position
    for order, angles in euler.items():
        matrix[:3, :3] = Rotation.from_euler(order, angles).as_matrix()
    return matrix


@pytest.mark.parametrize("order", ["ab", "ba"])
@pytest.mark.parametrize(
    ("kind", "free", "motion"),
    [
        ("Fixed", [], lambda: rigid()),
        ("Revolute", ["angular"], lambda y: rigid(Y=y)),
        ("Prismatic", ["linear"], lambda y: rigid((0, y, 0))),
        ("", ["rotZ"], lambda z: rigid(Z=z)),
        ("", ["transY", "rotX", "rotZ"], lambda y, a, c: rigid((0, y, 0), XZ=(a, c))),
        ("", SIX, lambda *q: rigid(q[:3], XYZ=q[3:])),
    ],
)
def test_joint_values_mean_what_usd_means_in_either_body_order_under_scale(tmp_path, order, kind, free, motion):
    scales, places = {"a": (1, 2, 3), "b": (2, 0.5, 1)}, {"a": (0.1, 0.2, 0.3), "b": (-0.3, 0.1, 0.2)}
    turns = {"a": Rotation.from_rotvec((0.3, -1, 0.5)), "b": Rotation.from_rotvec((2, 0.4, 0.1))}
    frames = {name: rigid(np.multiply(scales[name], places[name]), xyz=turns[name].as_euler("xyz")) for name in "ab"}
    start, later = np.linspace(0.3, 0.8, len(free)), np.linspace(-0.9, 0.2, len(free))
    world = {order[0]: rigid((1, 2, 3), xyz=(0.2, 0.4, 0.6))}
    world[order[1]] = world[order[0]] @ frames[order[0]] @ motion(*start) @ np.linalg.inv(frames[order[1]])
    eulers = {name: Rotation.from_matrix(world[name][:3, :3]).as_euler("xyz", degrees=True) for name in "ab"}
    bodies = [box(name, at=tuple(world[name][:3, 3]), turn=tuple(eulers[name]), scale=scales[name]) for name in "ab"]
    lines, apis = limited(**dict.fromkeys(free, (-90, 90))) if not kind else ("", [])
    rotations = [
        f"quatf physics:localRot{side} = {tuple(np.roll(turns[name].as_quat(), 1).tolist())}"
        for side, name in enumerate(order)
    ]
    link = joint(
        kind, "j", *order, lines, *rotations, pos0=places[order[0]], pos1=places[order[1]], axis="Y", apis=apis
    )
    model, data = load(tmp_path, *bodies, link, joint("Fixed", "anchor", None, "a"))

    names = ["j"] if len(free) == 1 else [f"j:{axis}" for axis in free]
    assert_allclose([data.joint(name).qpos[0] for name in names], start, atol=1e-5)
    positions, wxyzs = usd_poses(tmp_path / "scene.usda", ["/World/a", "/World/b"], [0])
    assert_poses((data.xpos[1:], data.xquat[1:]), (positions[0], wxyzs[0]), 1e-5)
    for name, value in zip(names, later, strict=True):
        data.joint(name).qpos = value
    mujoco.mj_kinematics(model, data)
    first, second = (pose(data, name) @ frames[name] for name in order)
    assert_allclose(np.linalg.inv(first) @ second, motion(*later), atol=1e-5)


def test_joint_state_is_the_start_even_of_fresh_data(tmp_path):
    state = floats("state:angular:physics", position=90, velocity=-45)
    hinge = joint("Revolute", "j", None, "a", state, pos1=(-1, 0, 0), axis="Z")
    model, data = load(tmp_path, ball("a", at=(1, 0, 0)), hinge)
    assert_allclose(data.body("a").xpos, [0, 1, 0], atol=1e-9)
    assert_allclose([mujoco.MjData(model).qpos[0], data.qvel[0]], [np.pi / 2, -np.pi / 4])


def test_a_joint_that_does_not_fit_is_named_and_wins(tmp_path):
    with pytest.warns(SimtakeWarning, match="do not fit.*/World/j"):
        _, data = load(tmp_path, ball("a", at=(1, 0, 0)), joint("Revolute", "j", None, "a"))
    assert_allclose(data.body("a").xpos, 0, atol=1e-9)


@pytest.mark.parametrize(
    ("kind", "axis", "limits", "rest"),
    [
        ("Revolute", "Y", {"lowerLimit": -10, "upperLimit": 30}, np.radians(30)),
        ("Prismatic", "Z", {"lowerLimit": -20}, -0.2),
        ("Revolute", "Y", {"lowerLimit": 0, "upperLimit": 0}, 0),
    ],
)
def test_a_body_comes_to_rest_at_a_limit(tmp_path, kind, axis, limits, rest):
    link = joint(kind, "j", None, "a", floats("physics", **limits), pos1=(-100, 0, 0), axis=axis)
    model, data = load(tmp_path, ball("a", radius=5, at=(100, 0, 0)), link, units=CENTIMETRES)
    run(model, data, 1.5)
    assert data.qpos[0] == pytest.approx(rest, abs=1e-3)


def test_a_spherical_joint_swings_to_its_cone_and_twists_freely(tmp_path):
    cone = floats("physics", coneAngle0Limit=30, coneAngle1Limit=30)
    spinning = ball("a", "vector3f physics:angularVelocity = (200, 0, 0)", at=(1, 0, 0))
    model, data = load(tmp_path, spinning, joint("Spherical", "j", None, "a", cone, pos1=(-1, 0, 0), axis="X"))
    run(model, data, 1.5)
    assert data.body("a").xpos[0] == pytest.approx(np.cos(np.radians(30)), abs=2e-3)
    assert data.qvel[0] == pytest.approx(np.radians(200), rel=0.02)


@pytest.mark.parametrize(
    ("ends", "height", "rest"),
    [({"maxDistance": 2}, -1, -2), ({"minDistance": 0.5}, 1, 0.5), ({"minDistance": 1, "maxDistance": 1}, -1.1, -1)],
)
def test_a_distance_joint_is_a_rope_a_strut_or_a_rod(tmp_path, ends, height, rest):
    link = joint("Distance", "j", None, "a", floats("physics", **ends))
    model, data = load(tmp_path, ball("a", at=(0, 0, height)), link)
    run(model, data, 1.5)
    assert data.body("a").xpos[2] == pytest.approx(rest, abs=1e-3)


@pytest.mark.parametrize(("apis", "falls"), [(["PhysicsArticulationRootAPI"], False), ([], True)])
def test_a_plain_joint_to_the_world_anchors_only_an_articulation(tmp_path, apis, falls):
    model, data = load(tmp_path, ball("a", at=(1, 2, 3)), joint("", "root", "a", None), apis=apis)
    run(model, data, 0.5)
    assert (abs(data.body("a").xpos[2] - 3) > 1e-9) == falls


def test_a_floating_articulation_hangs_from_its_root_and_falls_as_one(tmp_path):
    bodies = [ball("a"), ball("b", at=(1, 0, 0), apis=["PhysicsArticulationRootAPI"])]
    off = joint("Fixed", "off", None, "gone", "bool physics:jointEnabled = 0")
    model, data = load(tmp_path, *bodies, joint("Revolute", "j", "a", "b", pos0=(1, 0, 0), axis="Y"), off)
    run(model, data, 1)
    assert model.body("a").parentid == model.body("b").id
    assert_allclose(data.xpos[1:, 2], -9.81 / 2, rtol=0.01)


@pytest.mark.parametrize(("unit", "units"), [(1, "metersPerUnit = 1"), (0.01, CENTIMETRES)])
def test_a_force_drive_sags_by_hookes_law_with_gains_per_degree(tmp_path, unit, units):
    bodies = [
        ball(name, KILO, "bool physics:collisionEnabled = 0", radius=0.05 / unit, at=(1 / unit, 0, 0)) for name in "ab"
    ]
    hinge = driven(
        "Revolute",
        "hinge",
        None,
        "a",
        pos1=(-1 / unit, 0, 0),
        stiffness=5 / unit**2,
        damping=0.5 / unit**2,
        targetPosition=-20,
    )
    slide = driven(
        "Prismatic",
        "slide",
        None,
        "b",
        axis="Z",
        pos1=(-1 / unit, 0, 0),
        stiffness=100,
        damping=20,
        targetPosition=-0.5 / unit,
    )
    model, data = load(tmp_path, *bodies, hinge, slide, units=units)
    assert_allclose([data.actuator(name).ctrl[0] for name in ("hinge", "slide")], [np.radians(-20), -0.5])
    run(model, data, 2)
    angle = data.joint("hinge").qpos[0]
    assert 5 * (np.degrees(angle) + 20) == pytest.approx(9.81 * np.cos(angle), rel=1e-3)
    assert data.joint("slide").qpos[0] == pytest.approx(-0.5 - 9.81 / 100, rel=1e-3)


@pytest.mark.parametrize("mass", [0.1, 50])
def test_an_acceleration_drive_sags_the_same_whatever_the_mass(tmp_path, mass):
    kind = 'uniform token drive:linear:physics:type = "acceleration"'
    slide = driven("Prismatic", "j", None, "a", kind, axis="Z", stiffness=100, damping=20)
    model, data = load(tmp_path, ball("a", f"float physics:mass = {mass}"), slide)
    run(model, data, 2)
    assert data.qpos[0] == pytest.approx(-9.81 / 100, rel=1e-3)


def test_a_velocity_drive_accelerates_at_its_max_force_up_to_its_target(tmp_path):
    slide = driven("Prismatic", "j", None, "a", damping=100, targetVelocity=3, maxForce=2)
    model, data = load(tmp_path, ball("a", KILO), slide)
    assert_allclose(run(model, data, 2, lambda: data.qvel[0])[[499, -1]], [2, 3], rtol=1e-3)


@pytest.mark.parametrize("mass", [0.01, 3])
@pytest.mark.parametrize(
    "gains",
    [
        {"stiffness": 1e7, "damping": 1e5, "maxForce": 87},
        {"stiffness": 1e7, "damping": 1e6},
        {"stiffness": 1e15, "damping": 0},
        {"stiffness": 625, "damping": 0, "maxForce": 3.4e38},
    ],
)
def test_very_stiff_drives_reach_their_targets_and_are_still(tmp_path, gains, mass):
    bodies = [ball(name, f"float physics:mass = {mass}", at=(0.3 * n, 0, 0)) for n, name in enumerate("ab", 1)]
    hinges = [
        driven("Revolute", f"to_{second}", first, second, pos1=(-0.3, 0, 0), targetPosition=20, **gains)
        for first, second in ((None, "a"), ("a", "b"))
    ]
    with pytest.warns(SimtakeWarning, match="too stiff"):
        model, data = load(tmp_path, *bodies, *hinges)
    speeds = run(model, data, 3, lambda: data.qvel)
    assert_allclose(data.qpos, np.radians(20), atol=2e-3)
    assert np.abs(speeds[-50:]).max() < 1e-2


def test_armature_and_friction_slow_a_joint_by_newtons_law(tmp_path):
    lines = [floats("physxJoint", armature=3), floats("physxJointAxis:linear", staticFrictionEffort=1.81)]
    slides = [
        joint("Prismatic", "ja", None, "a", *lines, axis="Z"),
        joint("Prismatic", "jb", None, "b", floats("physxJoint", jointFriction=0.5), pos0=(1, 0, 0), axis="Z"),
    ]
    model, data = load(tmp_path, ball("a", KILO), ball("b", KILO, at=(1, 0, 0)), *slides)
    run(model, data, 1)
    assert_allclose([data.joint(name).qvel[0] for name in ("ja", "jb")], [-8 / 4, -9.81 / 2], rtol=0.01)


@pytest.mark.parametrize(
    ("schema", "lines"),
    [
        (
            "PhysxMimicJointAPI:rotX",
            [
                "rel physxMimicJoint:rotX:referenceJoint = </World/lead>",
                floats("physxMimicJoint:rotX", gearing=2, offset=-5),
            ],
        ),
        ("NewtonMimicAPI", ["rel newton:mimicJoint = </World/lead>", floats("newton", mimicCoef0=5, mimicCoef1=-2)]),
    ],
)
@pytest.mark.parametrize(("kind", "unit"), [("Revolute", np.pi / 180), ("Prismatic", 0.01)])
def test_a_mimic_joint_follows_in_the_stages_units(tmp_path, schema, lines, kind, unit):
    start = floats("state:angular:physics", position=2.5)
    lead = driven("Revolute", "lead", None, "a", start, stiffness=1e4, damping=1e3, targetPosition=20)
    follow = joint(kind, "follow", None, "b", *lines, pos0=(0, 50, 0), apis=[schema])
    bodies = [ball("a", radius=5), ball("b", radius=5, at=(0, 50, 0))]
    model, data = load(tmp_path, *bodies, lead, follow, units=CENTIMETRES)
    run(model, data, 1.5)
    assert data.joint("follow").qpos[0] == pytest.approx(-35 * unit, rel=2e-3)


@pytest.mark.parametrize("closer", ["Revolute", "Spherical"])
@pytest.mark.parametrize("excluded", ["", "bool physics:excludeFromArticulation = 1"])
def test_a_parallelogram_swings_closed_and_level_and_keeps_its_energy(tmp_path, closer, excluded):
    places = {"left": (0.5, 0, 0), "right": (0.5, 0, -1), "bar": (1, 0, -0.5)}
    tilt = 'def PhysicsScene "scene" { vector3f physics:gravityDirection = (4, 0, -3) }'
    joints = [
        joint("Revolute", "a", None, "left", pos1=(-0.5, 0, 0), axis="Y"),
        joint("Revolute", "b", None, "right", pos0=(0, 0, -1), pos1=(-0.5, 0, 0), axis="Y"),
        joint("Revolute", "c", "left", "bar", excluded, pos0=(0.5, 0, 0), pos1=(0, 0, 0.5), axis="Y"),
        joint(closer, "d", "bar", "right", pos0=(0, 0, -0.5), pos1=(0.5, 0, 0), axis="Y"),
    ]
    model, data = load(tmp_path, tilt, *(ball(name, KILO, at=at) for name, at in places.items()), *joints)
    assert model.equality(0).name == ("c" if excluded else "d")
    assert model.body_mass.sum() == pytest.approx(3)
    angles = run(model, data, 1.5, lambda: [data.joint(name).qpos[0] for name in "abc"])
    assert_allclose(angles * [1, 1, -1], np.repeat(angles[:, :1], 3, axis=1), atol=3e-3)
    assert angles.max() == pytest.approx(2 * np.arctan(3 / 4), rel=0.01)


def test_a_slider_that_closes_a_loop_keeps_its_drive(tmp_path):
    places = {"crank": (0, 0, 0), "rod": (0, 0, 1), "piston": (0.75, 0, 0)}
    cut = "bool physics:excludeFromArticulation = 1"
    joints = [
        joint("Revolute", "a", None, "crank", axis="Y"),
        joint("Revolute", "b", "crank", "rod", pos0=(0, 0, 1), axis="Y"),
        joint("Revolute", "c", "rod", "piston", pos0=(0.75, 0, -1), axis="Y"),
        driven("Prismatic", "push", "piston", None, cut, axis="X", stiffness=1e3, damping=200, targetPosition=-1.25),
    ]
    model, data = load(tmp_path, WEIGHTLESS, *(ball(name, KILO, at=at) for name, at in places.items()), *joints)
    run(model, data, 2)
    assert_allclose(data.body("piston").xpos, [1.25, 0, 0], atol=1e-3)
    assert data.body("rod").xpos[0] == pytest.approx(0.4, abs=1e-3)  # By the law of cosines.


def test_a_stage_from_mjcf_moves_as_the_mjcf_does(tmp_path):
    original = mujoco.MjModel.from_xml_string("""<mujoco><option timestep="0.001" integrator="RK4"/>
        <worldbody><body pos="1 0 0"><geom size="0.05"/>
            <joint name="y" pos="-1 0 0" axis="0 1 0" damping="0.3" armature="0.1" stiffness="2" springref="30"/>
            <joint name="z" pos="-0.5 0 0" axis="0 0 1" frictionloss="0.01"/></body></worldbody>
        <tendon><fixed name="t"><joint joint="y" coef="1"/><joint joint="z" coef="-2"/></fixed></tendon>
        <actuator><position tendon="t" kp="3" ctrlrange="0.2 1"/></actuator></mujoco>""")
    passive = floats("mjc", damping=0.3, armature=0.1, stiffness=2, springref=30)
    settings = {"y": (passive, 0), "z": (floats("mjc", frictionloss=0.01), 0.5)}
    prims = [
        prim("PhysicsScene", "scene", "double mjc:option:timestep = 0.001", 'token mjc:option:integrator = "rk4"'),
        ball("a", at=(1, 0, 0)),
        *(
            joint(
                "Revolute",
                n,
                None,
                "a",
                lines,
                pos0=(x, 0, 0),
                pos1=(x - 1, 0, 0),
                axis=n.upper(),
                apis=["MjcJointAPI"],
            )
            for n, (lines, x) in settings.items()
        ),
        prim(
            "MjcTendon",
            "t",
            'token mjc:type = "fixed"',
            "rel mjc:path = [</World/y>, </World/z>]",
            "double[] mjc:path:coef = [1, -2]",
        ),
        prim(
            "MjcActuator",
            "pull",
            "rel mjc:target = </World/t>",
            'token mjc:biasType = "affine"',
            "double[] mjc:gainPrm = [3]",
            "double[] mjc:biasPrm = [0, -3]",
            floats("mjc:ctrlRange", min=0.2, max=1),
        ),
    ]
    (model, data), expected = load(tmp_path, *prims), mujoco.MjData(original)
    assert_allclose(
        run(model, data, 0.5, lambda: data.qpos), run(original, expected, 0.5, lambda: expected.qpos), atol=1e-5
    )


def test_light_fingers_on_stiff_drives_hold_a_box_without_sinking_into_it(tmp_path):
    gains = {"stiffness": 1e7, "damping": 1e5, "maxForce": 40}
    prims = [box("held", size=0.04)]
    for name, x in (("left", -0.03), ("right", 0.03)):
        prims.append(box(name, "float physics:mass = 0.015", size=0.02, at=(x, 0, 0)))
        prims.append(driven("Prismatic", f"{name}_", None, name, axis="X", pos1=(-x, 0, 0), targetPosition=-x, **gains))
    model, data = load(tmp_path, *prims)
    run(model, data, 2)
    assert_allclose(data.qpos, [0, 0, 0, 0, 0, 1, 0, 0, 0], atol=5e-4)
