"""Comparing recordings, held to differences that the tests put in."""

import shutil
import warnings
from dataclasses import replace

import mujoco
import numpy as np
import pytest
from numpy.testing import assert_allclose
from pxr import Usd
from scipy.spatial.transform import Rotation

import simtake
from simtake import Series, SimtakeError, Take
from simtake.replay.comparing.diffing import pose_errors

from support import random_motion, usda

PATHS = ["/World/a", "/World/b"]
SCENE = """<mujoco><worldbody>
    <body name="ball" pos="0 0 1"><freejoint/><geom size="0.1"/><camera name="chase" mode="track" pos="0 -2 1"/></body>
    <body name="arm" pos="1 0 1"><joint name="the swing" axis="0 1 0"/><geom size="0.05" pos="0.2 0 0"/></body>
    <body name="dial" pos="2 0 1"><joint name="idle" axis="0 0 1"/><geom size="0.05"/></body>
    <body name="post" pos="3 0 0" euler="10 20 30"><geom size="0.1"/></body></worldbody></mujoco>"""


def steady(fps, seconds=1, paths=PATHS, **fields):
    """Bodies that move and turn evenly, so that interpolation is exact."""
    times = np.arange(round(fps * seconds) + 1) / fps
    positions = times[:, None, None] * [[1, 0, 0], [0, 2, 0]]
    xyzws = np.repeat(Rotation.from_rotvec(times[:, None] * [0, 1, 1]).as_quat()[:, None], 2, axis=1)
    return Take.from_arrays(paths, times, positions, xyzws=xyzws, fps=fps, **fields)


def first(a, b, **options):
    return simtake.diff(a, b, **options).first.difference


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """Two episodes with a jump, properties, a channel, and a body and a joint that are still."""
    out, model = tmp_path_factory.mktemp("diff") / "out", mujoco.MjModel.from_xml_string(SCENE)
    data = mujoco.MjData(model)
    with simtake.record(model, data, out) as recorder:
        for episode in range(2):
            mujoco.mj_resetData(model, data)
            data.qvel[:6], data.qpos[8] = 1 + episode, 0.5 + episode
            recorder.checkpoint()
            for step in range(101):
                mujoco.mj_step(model, data)
                recorder.capture(channels={"reward": step})
                if step in (30, 60):
                    data.qpos[0] += 1
                    recorder.checkpoint()
                    recorder.set_property("/World/post.visibility", step == 60)
                    recorder.set_property("/World/post.heat", step / 7)
            recorder.end_episode(success=True)
    return out


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"fps": 24}])
def test_a_recording_equals_its_own_export(recorded, tmp_path, options):
    with simtake.open(recorded) as recording:
        simtake.export(recording, tmp_path / "all.usda", **options)
        simtake.export(recording[1], tmp_path / "one.usdz", **options)
    for result in (
        simtake.diff(recorded, tmp_path / "all.usda"),
        simtake.diff(tmp_path / "all.usda", recorded),
        simtake.diff(recorded, tmp_path / "all.usda", episode=0),
        simtake.diff(tmp_path / "all.usda", recorded, episode=1),
        simtake.diff(recorded, tmp_path / "one.usdz", episode=1),
    ):
        assert result and result.episodes[0].bodies == 4, str(result)
    assert "B holds no channels" in str(result)
    assert not simtake.diff(recorded, tmp_path / "one.usdz", episode=0)


@pytest.mark.parametrize("fps", [24, 60, 200])
def test_a_resampled_export_equals_its_source(tmp_path, fps):
    times = np.array([0, 0, 0.013, 0.05, 0.05, 0.07, 0.1, 0.119])
    take = Take.from_arrays(PATHS, times, *random_motion(np.random.default_rng(0), 8, 2))
    simtake.export(take, tmp_path / "even.usdc", fps=fps, resample=True)
    assert simtake.diff(take, tmp_path / "even.usdc")
    take.positions[3:, 0, 0] += 1e-3
    assert first(take, tmp_path / "even.usdc").body == "/World/a"


@pytest.mark.slow
def test_a_recording_equals_itself_and_its_own_takes(recorded):
    assert str(simtake.diff(recorded, recorded / "episodes.hdf5", tolerance=0)).endswith("All 2: equal.")
    for name in ("Animation_tk002.usd", "TimeSample_tk002.usd"):
        assert simtake.diff(recorded, recorded / name, episode=1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("attribute", "value", "quantity", "size"),
    [
        ("/World/post.xformOp:translate", (3, 0, 0.25), "position", 0.25),
        ("/World/dial/idle.state:angular:physics:position", 0, "position of joint", 1.5),
    ],
)
def test_what_is_still_in_a_usd_file_is_looked_up_on_its_stage(recorded, tmp_path, attribute, value, quantity, size):
    with simtake.open(recorded) as recording:
        simtake.export(recording[1], tmp_path / "one.usda")
    stage = Usd.Stage.Open(str(tmp_path / "one.usda"))
    stage.GetAttributeAtPath(attribute).Set(value)
    stage.Save()
    found = first(recorded, tmp_path / "one.usda", episode=1)
    assert (found.quantity, found.frame, found.size) == (quantity, 0, pytest.approx(size))


def test_a_body_that_rides_on_another_is_found_on_a_centimetre_stage(tmp_path):
    moving = """def Xform "World" { def Xform "a" {
        double3 xformOp:translate.timeSamples = {0: (0, 0, 0), 24: (100, 0, 0)}
        uniform token[] xformOpOrder = ["xformOp:translate"]
        def Xform "b" { double3 xformOp:translate = (0, 50, 0)
        uniform token[] xformOpOrder = ["xformOp:translate"] } } }"""
    file = usda(tmp_path / "ride.usda", moving, units="metersPerUnit = 0.01", up="Y")
    positions = np.array([[[x, 0, 0], [x, 0, 0.5]] for x in (0, 0.5, 1)])
    upright = np.broadcast_to([0.5**0.5, 0.5**0.5, 0, 0], (3, 2, 4))
    assert simtake.diff(Take.from_arrays(["/World/a", "/World/a/b"], [0, 0.5, 1], positions, upright), file)


@pytest.mark.slow
def test_environments_are_found_in_an_export_that_lays_them_out(tmp_path):
    out, rng = tmp_path / "out", np.random.default_rng(0)
    with simtake.record_arrays(PATHS, out, origins=[[0, 0, 0], [5, 0, 0], [0, 5, 0]]) as recorder:
        for frame in range(12):
            positions, wxyzs = random_motion(rng, 3, 2)
            positions[:, 1], wxyzs[:, 1] = 0.5, [0, 1, 0, 0]
            recorder.capture(frame / 60, positions, wxyzs, properties={"/World/a.heat": rng.random(3)})
            if frame == 5:
                recorder.end_episode(envs=[1])
    result = simtake.diff(out, out / "Animation_tk001.usd")
    assert result and [each.env for each in result.episodes] == [0, 1, 2], str(result)
    assert all(simtake.diff(out, out / "Animation_tk001.usd", episode=number) for number in range(4))
    stage = Usd.Stage.Open(str(out / "Animation_tk001.usd"))
    stage.GetAttributeAtPath("/World/envs/env_2/b.xformOp:translate").Set((0.5, 0.5, 1.5))
    stage.Save()
    episode = simtake.diff(out, out / "Animation_tk001.usd").first
    assert (episode.env, episode.difference.body, episode.difference.size) == (2, "/World/b", pytest.approx(1))
    results = [simtake.diff(out, out / "Animation_tk001.usd", episode=number) for number in range(4)]
    assert [each.ok for each in results] == [True, True, False, True]


@pytest.mark.slow
def test_isaac_sims_sessions_equal_their_exports(shared, tmp_path):
    sessions = sorted((shared / "episodes").rglob("*.hdf5"))
    assert len(sessions) >= 3
    for number, session in enumerate(sessions):
        with simtake.open(session) as recording:
            simtake.export(recording, tmp_path / f"{number}.usdc")
            simtake.export(recording, tmp_path / f"{number}.hdf5", fps=17, resample=True)
        for name in (f"{number}.usdc", f"{number}.hdf5"):
            assert (result := simtake.diff(session, tmp_path / name)), f"{session}: {result}"


def test_the_first_and_the_largest_difference_are_named():
    a, b = steady(50), steady(50)
    b.positions[20, 1, 2], b.positions[30, 0, 2] = 0.01, 0.5
    b.wxyzs[25:, 0] = (Rotation.from_quat(a.wxyzs[25:, 0, [1, 2, 3, 0]]) * Rotation.from_rotvec([0.2, 0, 0])).as_quat()[
        :, [3, 0, 1, 2]
    ]
    (episode,) = simtake.diff(a, b).episodes
    assert [(each.quantity, each.body, each.frame) for each in episode.differences] == [
        ("position", "/World/b", 20),
        ("orientation", "/World/a", 25),
    ]
    assert [each.size for each in episode.largest] == pytest.approx([0.5, 0.2])
    assert "position of body '/World/b' is off by 0.01 m, at frame 20 (0.4 s)" in str(episode)
    assert first(a, b, tolerance=0.3).frame == 30 and simtake.diff(a, b, tolerance=0.5)
    errors = pose_errors(a, b)
    assert_allclose(errors.distances, np.bincount([20, 30], [0.01, 0.5], 51))
    assert_allclose(errors.angles, 0.2 * (np.arange(51) >= 25), atol=1e-12)
    assert errors.bodies[errors.farthest[20]] == "/World/b"


def test_order_signs_clocks_and_roots_do_not_matter():
    a, b = steady(60), steady(97)
    b = replace(b, paths=("/Scene/b", "/Scene/a"), positions=b.positions[:, ::-1], wxyzs=-b.wxyzs)
    result = simtake.diff(a, b, tolerance=1e-9)
    assert result and "B is interpolated at the frames of A" in str(result)
    assert pose_errors(b, a).distances.max() < 1e-9


def test_what_one_side_lacks_is_a_difference():
    a = steady(50, joints={"x": np.zeros(51), "y": np.zeros(51)})
    assert str(first(a, steady(50, paths=["/World/a", "/World/c"]))) == "bodies missing from B: /World/b"
    assert str(first(a, steady(50, joints={"x": np.zeros(51)}))) == "joints missing from B: y"
    assert str(first(a, steady(50, 0.98))) == "duration: A lasts 1 s and B 0.98 s"
    assert first(a, steady(30, 0.9)).quantity == "duration"
    assert "B holds no joints" in str(simtake.diff(a, steady(50)))
    result = simtake.diff([a, a], [a, a, a])
    assert not result and "A has 2 and B has 3" in str(result)


@pytest.mark.parametrize(
    ("kind", "ours", "theirs", "text"),
    [
        ("channels", np.array([0, 0, 0], np.uint8), np.array([0, 200, 0], np.uint8), "is off by 200"),
        ("channels", np.array([np.nan, 1, 2]), np.array([np.nan, np.nan, 2]), "not a number"),
        ("channels", ["go", "go", "go"], ["go", "stop", "go"], "A has 'go' and B has 'stop'"),
        ("channels", [np.ones(2)] * 3, [np.ones(2), np.ones(3), np.ones(2)], "shape (3,)"),
        ("properties", np.array([1.0, 2, 3]), np.array([1.0, 2.5, 3]), "is off by 0.5"),
    ],
)
def test_channels_and_properties_are_compared(kind, ours, theirs, text):
    a, b = (steady(2, **{kind: {"/World/a.x": Series(np.arange(3) / 2, each)}}) for each in (ours, theirs))
    found = first(a, b)
    assert (found.name, found.time) == ("/World/a.x", 0.5) and text in str(found)
    assert simtake.diff(a, a, tolerance=0)


def test_series_on_other_clocks_and_outcomes_are_compared():
    def with_channel(times, values, interpolation="linear"):
        return steady(2, channels={"c": Series(np.array(times), np.array(values, float), interpolation)})

    assert simtake.diff(with_channel([0, 1], [0, 4]), with_channel([0, 0.25, 1], [0, 1, 4]))
    assert first(with_channel([0, 0.5], [0, 4], "held"), with_channel([0, 0.75], [0, 4], "held")).time == 0.5
    assert first(with_channel([0], [0]), steady(2, number=0)).quantity == "channels missing from B"
    assert first(steady(2, success=True), steady(2, number=0)).detail == "A is a success and B is not marked"
    assert simtake.diff(steady(2, success=True), steady(2))


def test_bad_arguments_are_refused(recorded):
    for arguments, options, message in [
        ((recorded, 3), {}, "needs a path"),
        ((recorded, recorded), {"tolerance": -1}, "tolerance"),
        ((recorded, recorded), {"episode": 2}, "no episode 2"),
        ((steady(2), steady(2)), {"stage": recorded / "Stage.usd"}, "open already"),
    ]:
        with pytest.raises(SimtakeError, match=message):
            simtake.diff(*arguments, **options)


@pytest.mark.parametrize(("types", "large"), [(("i8", "i8"), -(2**62)), (("u8", "u8"), 2**63), (("i8", "u8"), 2**60)])
def test_whole_numbers_too_large_for_a_float_still_differ(types, large):
    a, b = (
        replace(steady(10), channels={"stamp": Series(np.arange(2.0), np.array([5, large + step], kind), "held")})
        for step, kind in zip((0, 3), types, strict=True)
    )
    assert simtake.diff(a, a)
    assert (first(a, b).name, first(a, b).size, first(a, b).time) == ("stamp", 3, 1)


def episodes_at(out, heights, envs=None):
    """An episode at each height. `envs` says which environment each one after the first two belongs to."""
    rows, upright = (2,) if envs else (), [1.0, 0, 0, 0]
    with simtake.record_arrays(PATHS[:1], out, origins=[[0, 0, 0], [2, 0, 0]] if envs else None, usd=False) as recorder:
        for number, height in enumerate(heights):
            for frame in range(3):
                positions = np.broadcast_to([frame, 0, height], (*rows, 1, 3))
                recorder.capture((3 * number + frame) / 60, positions, np.broadcast_to(upright, (*rows, 1, 4)))
            recorder.end_episode(**({"envs": [envs[number]]} if envs else {}))
    return out


def pairs_of(result):
    return [(*each.a, *each.b, each.ok) for each in result.episodes]


@pytest.mark.slow
def test_a_drop_leaves_one_episode_without_a_partner_and_shifts_no_other(tmp_path):
    a, b = episodes_at(tmp_path / "a", [0, 1, 2, 3]), episodes_at(tmp_path / "b", [0, 1, 2.5, 3])
    simtake.edit_episodes(a, 0, dropped=True)
    result = simtake.diff(a, b)
    assert pairs_of(result) == [((number, None), (number, None), number != 2) for number in (1, 2, 3)]
    assert (result.only_in_a, result.only_in_b, result.first.difference.size) == ([], [(0, None)], 0.5)
    simtake.edit_episodes(b, 3, dropped=True)
    result = simtake.diff(a, b, tolerance=1)
    assert not result and (result.only_in_a, result.only_in_b) == ([(3, None)], [(0, None)])
    assert "Only in A: episode 3." in str(result) and result.as_dict()["only_in_b"] == [{"episode": 0, "env": None}]
    with simtake.open(a) as recording:
        simtake.export(recording, tmp_path / "kept.hdf5")
    result = simtake.diff(a, tmp_path / "kept.hdf5")
    assert result and pairs_of(result) == [((number, None), (number - 1, None), True) for number in (1, 2, 3)]
    assert simtake.diff(a, tmp_path / "kept.hdf5", episode=3)


def test_episodes_are_paired_within_their_environment(tmp_path):
    a, b = episodes_at(tmp_path / "a", [0, 0, 0], [0, 1, 0]), episodes_at(tmp_path / "b", [0, 0, 0], [1, 0, 0])
    same = [((0, 0), (0, 0)), ((1, 1), (1, 1)), ((2, 0), (3, 0)), ((3, 1), (2, 1))]
    assert [each[:2] for each in pairs_of(simtake.diff(a, b))] == same
    simtake.edit_episodes(a, 0, dropped=True)
    result = simtake.diff(a, b)
    assert [each[:2] for each in pairs_of(result)] == same[1:] and result.only_in_b == [(0, 0)]


def environments(out, count, episodes=1, gap=2.0):
    origins, upright = [(gap * env, 0, 0) for env in range(count)], np.tile([1.0, 0, 0, 0], (count, 1, 1))
    with simtake.record_arrays(PATHS[:1], out, origins=origins) as recorder:
        for frame in range(5 * episodes):
            recorder.capture(frame / 60, np.full((count, 1, 3), frame % 5 / 100), upright)
            if frame % 5 == 4:
                recorder.end_episode()
    return out


@pytest.mark.slow
def test_more_environments_more_episodes_and_other_origins_differ(tmp_path):
    two = environments(tmp_path / "two", 2)
    four = environments(tmp_path / "four", 4) / "Animation_tk001.usd"
    longer = environments(tmp_path / "longer", 2, episodes=3) / "Animation_tk001.usd"
    assert not simtake.diff(two, four) and str(simtake.diff(four, two).unpaired).endswith("only A has env_2, env_3")
    for found in (first(two, longer), first(longer, two)):
        assert (found.quantity, found.size) == ("duration", pytest.approx(10 / 60))
    apart = simtake.diff(two, environments(tmp_path / "apart", 2, gap=50)).first
    assert (apart.env, apart.difference.quantity, apart.difference.size) == (1, "origin", 48)
    with simtake.open(two) as (left, right):
        assert simtake.diff(left, right)


@pytest.mark.slow
def test_an_environment_must_stand_still_where_its_episodes_were_dropped(tmp_path):
    out = environments(tmp_path / "out", 2, episodes=2)
    with simtake.open(out) as recording:
        simtake.export(recording, tmp_path / "all.usdc")
    simtake.edit_episodes(out, 3, dropped=True)
    assert [each.ok for each in simtake.diff(out, tmp_path / "all.usdc").episodes] == [True, False]
    simtake.edit_episodes(out, 3, dropped=False)
    simtake.edit_episodes(out, 1, dropped=True)
    for fps in (None, 24):
        with simtake.open(out) as recording:
            simtake.export(recording, tmp_path / f"{fps}.usdc", fps=fps, resample=bool(fps))
        assert simtake.diff(out, tmp_path / f"{fps}.usdc")


@pytest.mark.slow
@pytest.mark.parametrize("fps", [60, 0.1])
@pytest.mark.parametrize("drift", [0, 0.01])
def test_a_swing_between_the_other_sides_frames_is_a_difference(tmp_path, fps, drift):
    def recorded(name, times, height, **options):
        with simtake.record_arrays(PATHS[:1], tmp_path / name, usd=False, **options) as recorder:
            for time in times:
                recorder.capture(time, [[height * np.sin(np.pi * time / 10) ** 2, drift * time, 0]], [[1, 0, 0, 0]])
        return tmp_path / name

    with warnings.catch_warnings(action="ignore"):
        swing, ends = recorded("swing", np.arange(61) / 6, 1, fps=6), recorded("ends", [0.0, 10.0], 0, fps=fps)
    with simtake.open(ends) as recording:
        simtake.export(recording, tmp_path / "ends.usdc", fps=60)
    for pair in ((swing, ends), (ends, swing), (swing, tmp_path / "ends.usdc")):
        largest = simtake.diff(*pair).first.largest[0]
        assert (largest.size, largest.time) == pytest.approx((1, 5))


def test_a_linear_series_is_compared_at_the_samples_of_both():
    a, b = (
        steady(2, channels={"c": Series(np.linspace(0, 1, len(each)), np.array(each))})
        for each in ([0.0, 0], [0.0, 3, 0])
    )
    assert (first(a, b).time, first(a, b).size) == (0.5, 3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "options"), [("a.usdc", {"fps": 24}), ("a.usda", {"fps": 200}), ("a.hdf5", {"fps": 24}), ("a.usdc", {})]
)
def test_resampled_episodes_with_a_tracking_camera_equal_their_source(recorded, tmp_path, name, options):
    with simtake.open(recorded) as recording:
        simtake.export(recording, tmp_path / name, resample=True, **options)
    for result in (simtake.diff(recorded, tmp_path / name), simtake.diff(tmp_path / name, recorded, episode=1)):
        assert result and "is resampled to the" in str(result), str(result)


@pytest.mark.slow
def test_episodes_for_blender_equal_their_source(tmp_path):
    with simtake.open(out := driven(tmp_path / "out", episodes=3)) as recording:
        simtake.export(recording, tmp_path / "all.usdc", target="blender", fps=24)
    assert simtake.diff(out, tmp_path / "all.usdc") and simtake.diff(out, tmp_path / "all.usdc", episode=2)


def test_nested_bodies_equal_their_export_on_a_stage_with_keys_of_its_own(tmp_path):
    scene = """def Xform "World" { def Xform "a" { def Cube "b" {} } def Cube "belt" {
        double3 xformOp:translate.timeSamples = {0: (0, 0, 0), 5: (1, 0, 0), 24: (1, 1, 0)}
        uniform token[] xformOpOrder = ["xformOp:translate"] } }"""
    times = np.arange(5) / 4
    turns = Rotation.from_rotvec(times[:, None] * [0, 0, 2])
    positions = np.stack([np.zeros((5, 3)), turns.apply([1, 0, 0])], axis=1)
    xyzws, stage = np.repeat(turns.as_quat()[:, None], 2, axis=1), usda(tmp_path / "scene.usda", scene)
    take = Take.from_arrays(["/World/a", "/World/a/b"], times, positions, xyzws=xyzws, stage=stage)
    simtake.export(take, tmp_path / "out.usdc")
    assert (result := simtake.diff(take, tmp_path / "out.usdc")), str(result)


def test_nothing_is_not_equal(tmp_path):
    a, b = episodes_at(tmp_path / "a", [0]), episodes_at(tmp_path / "b", [1])
    for each in (a, b):
        simtake.edit_episodes(each, None, dropped=True)
    empty = Take.from_arrays(PATHS, [], np.empty((0, 2, 3)), np.empty((0, 2, 4)))
    bare = usda(tmp_path / "bare.usda", 'def Xform "World" {}')
    for result in (simtake.diff(a, b), simtake.diff(empty, empty), simtake.diff(bare, bare)):
        assert not result and not result.as_dict()["ok"] and "nothing to compare" in str(result)
    assert str(simtake.diff([steady(2), empty], [steady(2), empty])).splitlines()[-1].startswith("1 of 2: equal.")


def test_what_stands_still_in_two_usd_files_is_compared(tmp_path):
    def scene(name, x, more=""):
        order = 'uniform token[] xformOpOrder = ["xformOp:translate"]'
        ball = (
            f'def Sphere "ball" {{ double3 xformOp:translate.timeSamples = {{0: (0, 0, 0), 9: (1, 0, 0)}}\n{order} }}'
        )
        cube = f'def Cube "cube" {{ double3 xformOp:translate = ({x}, 0, 0)\n{order} }}'
        return usda(tmp_path / f"{name}.usda", f"{ball}\n{cube}\n{more}")

    here = scene("here", 1)
    assert simtake.diff(here, shutil.copy(here, tmp_path / "copy.usda"))
    assert str(first(here, scene("there", 3))) == "position of shape '/cube' is off by 2 m"
    assert str(first(here, scene("more", 1, 'def Cone "cone" {}'))) == "shapes missing from A: /cone"


MOTORS = ['<motor name="m" joint="the swing" ctrlrange="-1 1"/>', '<motor name="n" joint="idle"/>']


def driven(out, control=0.5, force=0.0, steps=53, episodes=1, motors=MOTORS, **options):
    """The force is on a body that cannot move, from step 10 on."""
    xml = SCENE.replace("</mujoco>", f"<actuator>{''.join(motors)}</actuator></mujoco>")
    data = mujoco.MjData(model := mujoco.MjModel.from_xml_string(xml))
    with simtake.record(model, data, out, usd=False, **options) as recorder:
        for _ in range(episodes):
            mujoco.mj_resetData(model, data)
            recorder.checkpoint()
            for step in range(steps):
                data.actuator("m").ctrl, data.body("post").xfrc_applied[0] = control, force * (step >= 10)
                mujoco.mj_step(model, data)
                recorder.capture(channels={"actions": data.time, "reward": data.qpos[7]})
            recorder.end_episode(True)
    return out


@pytest.mark.slow
def test_inputs_that_change_no_pose_are_compared_by_name(tmp_path):
    two = driven(tmp_path / "two", 2)
    assert str(first(two, driven(tmp_path / "many", 200))) == "control of actuator 'm' is off by 198"
    pushed = first(two, driven(tmp_path / "pushed", 2, force=7))
    assert (str(pushed), pushed.time) == ("applied force 'post' is off by 7", pytest.approx(0.02))
    assert simtake.diff(two, driven(tmp_path / "swapped", 2, motors=MOTORS[::-1]))
    assert str(first(two, driven(tmp_path / "fewer", 2, motors=MOTORS[:1]))) == "controls missing from B: n"
    (two / "assets/model.mjb").unlink()
    assert first(two, tmp_path / "many").size == 198


@pytest.mark.slow
def test_one_run_at_two_frame_rates_is_equal(tmp_path):
    fine = driven(tmp_path / "fine", fps=100)
    assert simtake.diff(fine, driven(tmp_path / "coarse", fps=30), tolerance=0)
    assert not simtake.diff(fine, driven(tmp_path / "short", steps=52, fps=30))


def branch(take, out, frame, steps, changed=None):
    model, data = simtake.restore(take, frame)
    with simtake.record(model, data, out, usd=False) as recorder:
        for step in range(steps):
            data.ctrl[0] = 0.9 if changed is not None and step >= changed else 0.5
            mujoco.mj_step(model, data)
            recorder.capture(channels={"actions": data.time, "reward": data.qpos[7]})
    return out


@pytest.mark.slow
@pytest.mark.parametrize(("frame", "steps"), [(0, 20), (1, 30), (2, 36), (2, 100)])
def test_a_branch_equals_its_parent_where_they_overlap(tmp_path, frame, steps):
    with simtake.open(parent := driven(tmp_path / "parent")) as (take,):
        start = take.times[frame]
        same, other = branch(take, tmp_path / "same", frame, steps), branch(take, tmp_path / "other", frame, steps, 12)
    result = simtake.diff(parent, same, tolerance=0)
    assert result and simtake.diff(same, parent) and "equal where they overlap" in str(result), str(result)
    assert result.episodes[0].overlap == pytest.approx((start, min(start + 0.002 * steps, 0.106)))
    found = first(parent, other)
    assert (found.name, found.time, found.size) == ("m", pytest.approx(start + 0.024), pytest.approx(0.4))


@pytest.mark.slow
def test_a_branch_from_a_jump_equals_its_parent_but_a_trim_is_no_branch(recorded, tmp_path):
    with simtake.open(recorded) as recording:
        model, data = simtake.restore(recording[0], time=0.062)
    with simtake.record(model, data, tmp_path / "branch", usd=False) as recorder:
        recorder.set_property("/World/post.visibility", False)
        recorder.set_property("/World/post.heat", 30 / 7)
        for _ in range(20):
            mujoco.mj_step(model, data)
            recorder.capture()
    assert (result := simtake.diff(recorded, tmp_path / "branch", episode=0)), str(result)
    simtake.edit_episodes(cut := shutil.copytree(recorded, tmp_path / "cut"), 0, start=0.05)
    assert not simtake.diff(recorded, cut, episode=0)
