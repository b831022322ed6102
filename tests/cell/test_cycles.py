"""Cycles on a gantry, whose every pose has a closed form."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from pxr import Usd, UsdGeom

import simtake
from simtake import Pose, Robot, Scene, SimtakeError, Trajectory, seq

from support import angles, usd_matrices, usd_poses

GANTRY = """
<mujoco model="gantry"><compiler angle="radian"/><worldbody><body name="base">
  <geom type="box" size=".02 .02 .02" pos="0 0 .02"/>
  <body name="carriage" pos="0 0 .5">
    <joint name="x" type="slide" axis="1 0 0" range="-2 2"/>
    <joint name="y" type="slide" axis="0 1 0" range="-2 2"/>
    <joint name="z" type="slide" axis="0 0 1" range="-.4 1"/>
    <inertial pos="0 0 0" mass="1" diaginertia="1 1 1"/>
    <body name="hand">
      <joint name="turn" axis="0 0 1" range="-3 3"/>
      <geom type="sphere" size=".05"/>
      <body name="left" pos="0 0 -.1">
        <joint name="left" type="slide" axis="0 1 0" range="0 .1"/>
        <geom type="box" size=".01 .01 .02" pos="0 .01 0"/>
      </body>
      <body name="right" pos="0 0 -.1">
        <joint name="right" type="slide" axis="0 -1 0" range="0 .1"/>
        <geom type="box" size=".01 .01 .02" pos="0 -.01 0"/>
      </body>
    </body>
  </body>
</body></worldbody>
<equality><joint joint1="right" joint2="left"/></equality>
<keyframe><key qpos="0 0 0 0 .08 .08"/></keyframe></mujoco>
"""
CUBE = (0.1, 0.1, 0.1)


@pytest.fixture(scope="module")
def gantry(tmp_path_factory):
    file = tmp_path_factory.mktemp("gantry") / "gantry.xml"
    file.write_text(GANTRY)
    return Robot.from_mjcf(file)


@pytest.fixture
def scene(gantry):
    return Scene(gantry, name="a")


@pytest.fixture
def pair(scene, gantry):
    scene.add_robot(gantry, "b", position=(1, 0, 0))
    return scene


@pytest.fixture
def line(scene):
    """A belt from x = 0 to 2 along y = 1, with its top at z = 0.2, and a box on it at x = 0.2."""
    scene.add_box("belt", (2, 0.3, 0.2), (1, 1, 0.1))
    scene.add_box("box", CUBE, (0.2, 1, 0.25))
    return scene


@pytest.fixture
def yard(scene):
    scene.add_box("cart/deck", (0.8, 0.6, 0.1), (0, 0, -0.05))
    scene.add_sphere("cart/wheel", 0.05, (0.3, 0.3, -0.1))
    scene.add_box("cartoon", CUBE, (5, 5, 0))
    scene.add_box("load", CUBE, (0.3, 0, 0.05))
    return scene


def belt():
    return seq.Conveyor("belt", (0.5, 0, 0))


def beam(x, **options):
    return seq.Sensor("eye", (x, 0.8, 0.25), (x, 1.2, 0.25), **options)


def cart():
    return seq.Vehicle("cart", [(0, 0), (1, 0), (2, 0), (2, 1)], robots="a", speed=1, turn_speed=1, ramp=0.5)


def steady(joint, start, end, seconds, robot=None):
    return seq.motion(Trajectory([0, seconds], [[start], [end]], joint_names=[joint]), robot)


def ends(timeline):
    return [span.end for span in timeline.step_spans]


def position(timeline, name, t):
    return timeline.object_pose(name, t).position


@pytest.mark.parametrize("dt", [0.01, 0.37])
def test_steps_last_exactly_as_long_as_what_they_wait_for(scene, dt):
    cycle = scene.sequence("cycle").step("go", [seq.ramp({"x": 1}, 1.234)]).step("wait", transition=seq.elapsed(0.5))
    cycle.step("both", [seq.ramp({"y": 1}, 0.3)], seq.all_of(seq.done(), seq.elapsed(0.1)))
    cycle.step("either", [seq.ramp({"x": 0}, 2)], seq.any_of(seq.done(), seq.elapsed(0.25))).step("nothing")
    timeline = cycle.simulate(dt=dt)
    assert [name for name, _, _ in timeline.step_spans] == ["go", "wait", "both", "either", "nothing"]
    assert_allclose(ends(timeline), [1.234, 1.734, 2.034, 2.284, 2.284])
    assert timeline.duration == pytest.approx(4.034)  # The last ramp is left to finish.
    assert timeline.waiting_time() == pytest.approx(0.5)
    part = np.linspace(0, 1, 7)
    assert_allclose(timeline.sample(1.234 * part)[:, 0], 3 * part**2 - 2 * part**3, atol=1e-12)
    assert_allclose(timeline.sample([-1, 99]), [[0, 0, 0, 0, 0.08], [0, 1, 0, 0, 0.08]], atol=1e-12)


def test_a_ramp_is_as_quick_as_the_limits_allow_and_takes_a_mimic_joint(scene):
    timeline = scene.sequence("cycle").step("go", [seq.ramp({"x": 1.5, "right": 0.02})]).simulate()
    assert timeline.duration == pytest.approx(1.5 * 1.5 / 0.5)
    assert_allclose(timeline.sample(99), [1.5, 0, 0, 0, 0.02])


def test_a_motion_goes_round_what_is_there_when_its_step_begins(scene):
    scene.add_box("wall", (0.05, 0.6, 0.6), (0.5, 0, 0.5))
    scene.set_obstacle_visible("wall", False)
    scene.add_segment("out", [1, 0, 0, 0, 0.08])
    before = dict(scene.obstacles), scene.joint_positions, dict(scene.motions)
    cycle = scene.sequence("cycle").step("out", [seq.motion("out")])
    cycle.step("back", [seq.show("wall"), seq.motion(Pose((0, 0, 0.5))), seq.ramp({"left": 0.05}, 0.2)])
    timeline, again = cycle.simulate(), cycle.simulate()

    out, back = (timeline.sample(np.linspace(start, end, 400)) for _, start, end in timeline.step_spans)
    assert_allclose(out[:, 1:3], 0, atol=1e-9)
    assert np.abs(back[np.abs(back[:, 0] - 0.5) < 0.025, 1:3]).max(axis=1).min() > 0.3
    assert_allclose(back[-1], [0, 0, 0, 0, 0.05], atol=1e-4)
    assert not timeline.collisions
    assert again.step_spans == timeline.step_spans
    assert np.array_equal(again.sample(np.arange(0, 9, 0.1)), timeline.sample(np.arange(0, 9, 0.1)))
    assert (scene.obstacles, scene.joint_positions, scene.motions) == before


def test_sequences_run_side_by_side_and_meet_through_signals(pair):
    first = pair.sequence("first").step("go", [seq.ramp({"y": 1}, 1, "a")])
    first.step("pulse", [seq.set_signal("go")]).step("drop", [seq.set_signal("go", False)], seq.signal("back"))
    second = pair.sequence("second").step("wait", transition=seq.signal("go"))
    second.step("go", [seq.ramp({"y": 1}, 2, "b"), seq.ramp({"z": 0.2}, 0.5, "a")], seq.done("b"))
    timeline = seq.simulate(first, second.step("tell", [seq.set_signal("back")]))
    spans = {name: (start, end) for name, start, end in timeline.step_spans}
    assert (spans["second/wait"], spans["second/go"], spans["first/drop"]) == ((0, 1), (1, 3), (1, 3))
    assert timeline.waiting_times == {"a": 1.5, "b": 1.0}
    assert [timeline.signal("back", t) for t in (2.9, 3)] == [False, True]


def test_robots_that_meet_are_reported_with_the_time_and_the_pair(pair, tmp_path):
    moves = [steady("x", 0, 1, 2, "a"), steady("x", 0, -1, 2, "b")]
    timeline = pair.sequence("cycle").step("swap", moves).simulate(dt=0.004)
    hit = timeline.collisions[0]  # Spheres of radius 0.05, a metre apart, close at 1 m/s.
    assert hit.pair == ("a:hand", "b:hand")
    assert 0.9 <= hit.time <= 0.9041
    assert 1.0959 <= hit.end <= 1.1
    assert [event.time for event in timeline.to_take().events if "a:hand and b:hand" in event.name] == [hit.time]
    assert "a:hand collides with b:hand at 0.90 s" in timeline.export_usd(tmp_path / "all.usdc")[0]
    assert timeline.export_usd(tmp_path / "before.usdc", end=0.5) == []


@pytest.fixture
def carried(scene):
    """A box off the hand's axis is gripped, swung a quarter turn while it goes 1 m, and left."""
    scene.add_box("box", CUBE, (0.03, 0, 0.39))
    cycle = scene.sequence("cycle").step("close", [seq.ramp({"left": 0.049}, 0.5)])
    cycle.step("carry", [seq.attach("box"), seq.ramp({"x": 1, "turn": np.pi / 2}, 1)])
    cycle.step("open", [seq.detach("box"), seq.ramp({"left": 0.08}, 0.5)])
    return cycle.step("leave", [seq.ramp({"z": 0.5}, 1)]).simulate()


def test_a_grasp_carries_an_object_and_is_no_collision(carried):
    assert_allclose(position(carried, "box", 0.5), [0.03, 0, 0.39])
    assert_allclose(position(carried, "box", 1), [0.5 + 0.03 / 2**0.5, 0.03 / 2**0.5, 0.39])
    assert_allclose(position(carried, "box", 3), [1, 0.03, 0.39])
    assert_allclose(carried.link_pose("hand", 3).position, [1, 0, 1])
    assert not carried.collisions
    assert [(time, name) for time, name, _ in carried.to_take().events] == [
        *[(0, "close"), (0.5, "carry"), (0.5, "grasp box"), (1.5, "open"), (1.5, "release box"), (2, "leave")]
    ]


def test_fingers_that_squeeze_what_they_never_hold_collide(scene):
    scene.add_box("box", CUBE, (0, 0, 0.39))
    timeline = scene.sequence("cycle").step("close", [seq.ramp({"left": 0.04}, 0.5)]).simulate()
    assert {hit.pair for hit in timeline.collisions} == {("left", "box"), ("right", "box")}


@pytest.mark.parametrize("fps", [7, 240])
def test_a_held_object_is_fixed_to_the_hand_in_every_exported_frame(carried, tmp_path, fps):
    assert carried.export_usd(tmp_path / "cell.usdc", fps, start=0.5, end=1.5) == []
    stage = Usd.Stage.Open(str(tmp_path / "cell.usdc"))
    assert (stage.GetStartTimeCode(), stage.GetEndTimeCode()) == (0, fps)
    (hand,) = (str(prim.GetPath()) for prim in stage.Traverse() if prim.GetName() == "hand" and prim.GetChildren())
    frames = usd_matrices(stage, ["/World/Env/box", hand], np.arange(fps + 1) / fps)
    relative = frames[:, 0] @ np.linalg.inv(frames[:, 1])
    assert np.abs(relative - [[0.1, 0, 0, 0], [0, 0.1, 0, 0], [0, 0, 0.1, 0], [0.03, 0, -0.11, 1]]).max() < 1e-7
    assert_allclose(frames[-1, 1, 3, :3], [1, 0, 0.5], atol=1e-9)


def test_an_object_passes_from_one_robot_to_another(pair):
    pair.add_box("bar", (1.2, 0.1, 0.1), (0.5, 0, 0.39))
    pair.attach("bar", robot="a")
    cycle = pair.sequence("cycle").step("lift", [seq.ramp({"z": 0.2}, 1, name) for name in "ab"])
    cycle.step("pass", [seq.detach("bar"), seq.attach("bar", robot="b"), seq.ramp({"x": 0.5}, 1, "b")])
    timeline = cycle.simulate()
    assert_allclose([position(timeline, "bar", t) for t in (1, 2)], [[0.5, 0, 0.59], [1, 0, 0.59]], atol=1e-12)
    assert not timeline.collisions
    assert pair.attachments["bar"].robot == "a"


@pytest.mark.parametrize("dt", [0.01, 0.13])
def test_a_belt_brings_a_stack_to_a_beam_whatever_the_scan_period(line, dt):
    line.add_cylinder("can", 0.03, 0.1, (0.2, 1, 0.33), wxyz=(0.5**0.5, 0.5**0.5, 0, 0))
    line.add_box("lamp", (0.02, 0.02, 0.02), (1, 0.8, 0.25))
    line.add_box("above", CUBE, (0.5, 1, 0.4))
    line.add_cylinder("roller", 0.05, 0.3, (0.1, 1, 0.1), wxyz=(0.5**0.5, 0.5**0.5, 0, 0))
    cycle = line.sequence("cycle").add(belt(), beam(1)).step("feed", [seq.start("belt")], seq.signal("eye"))
    cycle.step("rest", [seq.stop("belt")], seq.elapsed(1)).step("clear", [seq.start("belt")], seq.signal("eye", False))
    timeline = cycle.simulate(dt=dt)
    assert_allclose(ends(timeline), [1.5, 2.5, 2.7], atol=1e-7)
    assert_allclose(timeline.signals["eye"].times, [0, 1.5, 2.7], atol=1e-7)
    xs = {name: position(timeline, name, 2)[0] for name in ("box", "can", "above", "roller", "belt")}
    assert xs == pytest.approx({"box": 0.95, "can": 0.95, "above": 0.5, "roller": 0.1, "belt": 1})


def test_an_object_goes_on_to_the_next_belt_and_stops_at_its_end(line):
    line.add_box("cross", (0.3, 1, 0.2), (2.15, 1.35, 0.1))
    line.add_box("guide", (0.5, 0.02, 0.05), (1, 1.13, 0.225))
    belts = seq.Conveyor("belt", (0.5, 0, 0), carries="box"), seq.Conveyor("cross", (0, 1, 0))
    timeline = line.sequence("cycle").step("run", map(seq.start, belts), seq.elapsed(9)).simulate()
    assert_allclose([position(timeline, "box", t)[:2] for t in (3.6, 4, 9)], [[2, 1], [2, 1.4], [2, 1.85]])
    assert_allclose(position(timeline, "guide", 9), [1, 1.13, 0.225])


def test_a_robot_finds_a_box_where_the_belt_left_it_and_puts_it_back_on(line):
    conveyor, above = belt(), Pose((0, 0, 0.11))
    cycle = line.sequence("cycle").step("feed", [seq.start(conveyor)], seq.signal(beam(1, watches=["box"])))
    cycle.step("over", [seq.stop(conveyor), seq.motion(above, relative_to="box", standoff=-0.2)])
    cycle.step("down", [seq.motion(above, relative_to="box", straight=True)])
    cycle.step("hold", [seq.attach("box"), seq.start(conveyor)], seq.elapsed(1))
    timeline = cycle.step("let go", [seq.detach("box")], seq.elapsed(1)).simulate()
    _, start, end = timeline.step_spans[2]
    assert np.abs(timeline.trace("down", start, end)[:, :2] - [0.95, 1]).max() < 1e-4
    assert_allclose([position(timeline, "box", end + t)[0] for t in (1, 2)], [0.95, 1.45], atol=1e-6)
    assert not line.toolpaths


def test_a_box_on_a_belt_runs_into_a_robot_that_stands_in_its_way(line):
    line.set_joint_positions([1, 1, -0.22, 0, 0.08])
    timeline = line.sequence("cycle").step("run", [seq.start(belt())], seq.elapsed(3)).simulate()
    assert [hit.time for hit in timeline.collisions if hit.pair == ("hand", "box")] == [pytest.approx(1.41)]


@pytest.mark.slow
def test_a_vehicle_takes_its_robot_and_its_load_round_a_corner(yard, tmp_path):
    yard.add_box("held", CUBE, (0, 0, 0.39))
    yard.attach("held")
    yard.add_camera("eye", (0.1, 0, 0), robot="a")
    timeline = yard.sequence("cycle").step("drive", [seq.start(cart()), seq.ramp({"x": 0.2}, 1)]).simulate()
    assert timeline.duration == pytest.approx((2 + 0.5) + (np.pi / 2 + 0.5) + (1 + 0.5))
    assert timeline.waiting_time() == pytest.approx(0)
    assert_allclose([timeline.base_pose(t).position[0] for t in (0.25, 1.25, 2.5)], [0.0625, 1, 2])

    timeline.export_usd(tmp_path / "cell.usda")
    paths = ["/World/Env/load", "/World/Env/cart/wheel", "/World/Env/held", "/World/Cameras/eye", "/World/Env/cartoon"]
    (positions,), (wxyzs,) = usd_poses(tmp_path / "cell.usda", paths, [timeline.duration])
    assert_allclose(positions, [[2, 1.3, 0.05], [1.7, 1.3, -0.1], [2, 1.2, 0.39], [2, 1.3, 0.5], [5, 5, 0]], atol=1e-9)
    assert angles(wxyzs[:4], [0.5**0.5, 0, 0, 0.5**0.5]).max() < 1e-7


def test_a_vehicle_stops_goes_on_and_reverses(yard):
    drive = yard.sequence("drive").add(cart()).step("out", [seq.start("cart")]).step("wait", [], seq.elapsed(1))
    drive.step("on", [seq.start("cart", to=2)]).step("back", [seq.start("cart", to=0)])
    guard = yard.sequence("guard").step("wait", [], seq.elapsed(0.75)).step("halt", [seq.stop("cart")])
    timeline = seq.simulate(drive, guard)
    assert_allclose([end for name, _, end in timeline.step_spans if "drive" in name], [0.75, 1.75, 3.75, 6.25])
    assert_allclose([position(timeline, "load", t)[0] for t in (1, 3.75, 6.25)], [0.8, 2.3, 0.3])
    assert timeline.waiting_time() == pytest.approx(1)


def test_a_vehicle_turns_the_short_way_from_its_heading(yard):
    vehicle = seq.Vehicle("cart", [(0, 0), (-1, -1)], speed=2**0.5, heading=np.pi * 0.75)
    timeline = yard.sequence("cycle").step("drive", [seq.start(vehicle)]).simulate()
    assert timeline.duration == pytest.approx(np.pi / 2 + 0.5 + 1 + 0.5)
    assert_allclose(position(timeline, "load", 9), [-1, -0.7, 0.05])
    assert timeline.base_pose(9) == Pose()


def test_what_is_hidden_is_not_there_and_exports_so(line, tmp_path):
    line.set_obstacle_visible("box", False)
    cycle = line.sequence("cycle").step("run", [seq.start(belt())], seq.elapsed(1))
    cycle.step("feed", [seq.show("box")], seq.signal(beam(0.75)))
    cycle.step("take", [seq.hide("box")], seq.signal("eye", False)).step("wait", [], seq.elapsed(1))
    timeline = cycle.simulate()
    assert_allclose(ends(timeline), [1, 2, 2, 3], atol=1e-7)
    assert [timeline.object_visible("box", t) for t in (0.9, 1, 1.9, 2.1)] == [False, True, True, False]
    assert position(timeline, "box", 3)[0] == pytest.approx(0.7)

    timeline.export_usd(tmp_path / "cell.usdc", fps=10, start=1.5)
    stage = Usd.Stage.Open(str(tmp_path / "cell.usdc"))
    box = UsdGeom.Imageable(stage.GetPrimAtPath("/World/Env/box"))
    assert [box.ComputeVisibility(code) for code in (0, 4, 6)] == ["inherited", "inherited", "invisible"]


def test_export_and_an_open_studio_take_a_timeline(scene, tmp_path):
    heard = []
    scene.listeners.append(heard.append)
    cycle = scene.sequence("cycle").step("go", [seq.motion([0.5, 0, 0, 0, 0.08])]).step("tell", seq.set_signal("ready"))
    timeline = cycle.simulate()
    assert [take.duration for take in heard] == [timeline.duration]
    simtake.export(timeline, tmp_path / "cycle.hdf5", fps=20)
    with simtake.open(tmp_path / "cycle.hdf5") as (take,):
        assert [event.name for event in take.events] == ["go", "tell"]
        assert take.times[1] == pytest.approx(0.05)
        assert take.joints["x"][-1] == pytest.approx(0.5)
        assert list(take.channels["signals/ready"].values) == [False, True]


def test_a_trajectory_is_a_cycle_of_one_step(pair):
    trajectory = Trajectory([0, 2], [[0.3], [0.7]], joint_names=["y"], robot="b")
    timeline = pair.timeline_from_trajectory(trajectory, label="slide")
    assert timeline.step_spans == [("slide", 0, 2)]
    assert_allclose(timeline.sample(0.5, "b"), [0, 0.4, 0, 0, 0.08])
    assert timeline.waiting_times == {"a": 2, "b": 0}


def test_a_cycle_that_never_ends_says_which_step_waits_for_what(line):
    first = line.sequence("first").step("feed", [seq.start(belt())], seq.signal(beam(0.1)))
    second = line.sequence("second").step("tell", [seq.set_signal("ready")]).step("idle", [], seq.elapsed(1))
    second.step("wait", transition=seq.all_of(seq.signal("ready"), seq.signal("redy")))
    with pytest.raises(seq.CycleError) as raised:
        seq.simulate(first, second)
    assert str(raised.value).startswith(
        "The cycle never ends: at 3.600 s nothing moves, and step 'first/feed' has waited since 0.000 s for sensor "
        "'eye' to be True; step 'second/wait' has waited since 1.000 s for signal 'redy' to be True. Nothing in the "
        "cycle sets 'redy'. Did you mean 'ready'?"
    )
    with pytest.raises(seq.CycleError, match=r"max_duration=2 s: step 'nap' has waited since 0.000 s for 3 s to pass"):
        line.sequence("cycle").step("nap", transition=seq.elapsed(3)).simulate(max_duration=2)


@pytest.mark.parametrize(
    ("actions", "message"),
    [
        (lambda: [seq.motion("away")], "no motion 'away'"),
        (lambda: [seq.motion([9, 0, 0, 0, 0])], "x"),
        (lambda: [seq.motion([1, 1, -0.35, 0, 0.08])], "belt"),
        (lambda: [seq.motion(Pose((9, 0, 0)))], "out of reach"),
        (lambda: [steady("x", 1, 2, 1)], "starts with x at 1, but 'a' has it at 0"),
        (lambda: [seq.ramp({"lefty": 0})], "no joint 'lefty'. Did you mean 'left'"),
        (lambda: [seq.ramp({"left": 1})], "left of 'a' cannot go to 1: it has 0 to 0.1"),
        (lambda: [seq.ramp({"left": 0, "right": 0.1})], "right is tied to left"),
        (lambda: [seq.ramp({"x": 1}, 2), seq.ramp({"x": 0.5, "y": 1})], "still moving x, until 3.000 s"),
        (lambda: [seq.attach("bux")], "no obstacle 'bux'. Did you mean 'box'"),
        (lambda: [seq.detach("box")], "'box' is not held"),
        (lambda: [seq.hide("ghost")], "no obstacle 'ghost'"),
        (lambda: [seq.start("belt")], "no device 'belt'"),
        (lambda: [seq.start(belt(), to=1)], "'belt' is a conveyor"),
        (lambda: [seq.start(seq.Vehicle("box", [(0, 0), (1, 0)]), to=2)], "no point 2: it has 2"),
        (lambda: [seq.start(seq.Vehicle("box", [(0, 0), (1, 0)])), seq.start("box")], "still driving"),
    ],
)
def test_a_step_that_cannot_be_done_is_named_with_its_time(line, actions, message):
    cycle = line.sequence("cycle").step("nap", transition=seq.elapsed(1)).step("bad", actions())
    with pytest.raises(SimtakeError, match=rf"^Step 'bad', at 1.000 s: .*{message}"):
        cycle.simulate()


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda cycle: cycle.simulate(), "has no steps"),
        (lambda cycle: cycle.step("s").simulate(dt=0), "dt must be a positive"),
        (lambda cycle: cycle.step("s", [seq.elapsed(1)]), "A condition goes in transition="),
        (lambda cycle: cycle.step("s", transition=2), "is a condition"),
        (lambda cycle: cycle.step("s", transition=seq.done("c")).simulate(), "no robot or vehicle 'c'"),
        (lambda cycle: cycle.add(belt(), belt()).step("s").simulate(), "two are called 'belt'"),
        (lambda cycle: cycle.add(beam(1)).step("s", seq.set_signal("eye")).simulate(), "belongs to the sensor"),
        (lambda cycle: cycle.add(cart()).step("s").simulate(), "no obstacle 'cart'"),
        (lambda cycle: seq.simulate(cycle.step("s"), cycle), "different names"),
        (lambda cycle: cycle.step("s").simulate().signal("go", 0), "no signal 'go'"),
        (lambda cycle: cycle.step("s").simulate().sample(np.nan), "NaN"),
        (lambda _: seq.elapsed(-1), "positive"),
        (lambda _: seq.any_of(), "one or more conditions"),
        (lambda _: seq.start(beam(1)), "not Sensor"),
        (lambda _: seq.motion("named", standoff=0.1), "for a goal that is a Pose"),
        (lambda _: seq.motion("named", straight=True), "takes no straight="),
        (lambda _: seq.Conveyor("belt", (0, 0, 1)), "level velocity"),
        (lambda _: seq.Vehicle("cart", [(0, 0), (0, 0)]), "twice in a row"),
        (lambda _: seq.Vehicle("cart", [(0, 0, 0), (1, 0, 0)]), r"\(x, y\) points"),
    ],
)
def test_mistakes_are_explained(line, mistake, message):
    with pytest.raises(SimtakeError, match=message):
        mistake(line.sequence("cycle"))


def test_a_belt_that_is_told_to_carry_nothing_does_so(line):
    idle = seq.Conveyor("belt", (0.5, 0, 0), carries=[])
    timeline = line.sequence("cycle").step("run", seq.start(idle), seq.elapsed(1)).simulate()
    assert timeline.object_pose("box", 1) == line.obstacle_pose("box")


def test_a_robot_without_joints_follows_its_empty_plan(tmp_path):
    (tmp_path / "post.xml").write_text('<mujoco><worldbody><body><geom size="0.1"/></body></worldbody></mujoco>')
    scene = Scene(Robot.from_mjcf(tmp_path / "post.xml"))
    assert scene.timeline_from_trajectory(scene.plan([])).duration == 0
