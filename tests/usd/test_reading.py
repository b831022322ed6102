"""Frames, joints, properties and warnings of small stages whose answers can be told from their text."""

import gc
import os
import re

import numpy as np
import pytest
from pxr import Usd

from simtake.core.errors import InputError, StateError
from simtake.core.take import JointPrim
from simtake.usd.reader.take import read_take

from support import assert_poses, usd_poses

STANDARD = 'metersPerUnit = 1; upAxis = "Z"; timeCodesPerSecond = 10'
SLIDE = "double3 xformOp:translate.timeSamples = {0: (0, 0, 0), 10: (1, 2, 3)}"


def moved(path, *attributes, order=None, metadata=""):
    """An Xform with the given attributes, and by default their ops in that order."""
    order = order or [each.split()[1].split(".")[0] for each in attributes if "xformOp:" in each]
    lines = "\n".join([*attributes, f"uniform token[] xformOpOrder = {order}"])
    return f'def Xform "{path}" ({metadata}) {{\n{lines}\n}}\n'


@pytest.fixture
def write(tmp_path):
    def write(body, metadata=STANDARD, name="scene.usda"):
        (tmp_path / name).write_text(f"#usda 1.0\n({metadata})\n{body}")
        return tmp_path / name

    return write


def codes(take, rate=10):
    return pytest.approx((take.start_time + take.times) * rate, abs=1e-12)


def assert_matches(take, times=None, tolerance=1e-6):
    times = take.times if times is None else times
    assert_poses(take.sample(times), usd_poses(take.stage, take.paths, take.start_time + times), tolerance)


def test_a_root_without_metadata_is_24_fps_y_up_and_centimetres(write):
    take = read_take(write(moved("a", "double3 xformOp:translate.timeSamples = {0: (0, 0, 0), 24: (0, 100, 50)}"), ""))
    assert (take.fps, take.duration) == (24, 1)
    assert_poses((take.positions[1, 0], take.wxyzs[1, 0]), ([0, -0.5, 1], [0.5**0.5, 0.5**0.5, 0, 0]))


def test_frames_are_the_union_of_the_samples_from_the_first(write):
    first = moved("a", "double3 xformOp:translate.timeSamples = {5: (0, 0, 0), 40.25: (1, 0, 0)}")
    turn = "quatf xformOp:orient.timeSamples = {7.5: (1, 0, 0, 0), 30: (0, 0, 0, 1)}"
    take = read_take(write(first + moved("b", turn), f"{STANDARD}; framesPerSecond = 25"))
    assert (take.start_time, take.fps, take.times.tolist()) == (0.5, 25, [0, 0.25, 2.5, 3.525])


def test_whole_frames_are_added_only_where_two_keys_do_not_tell_the_motion(write):
    take = read_take(write(moved("a", "float xformOp:rotateZ.timeSamples = {0: 0, 4: 360, 9: 400, 12.5: 700}")))
    assert codes(take) == [0, 1, 2, 3, 4, 9, 10, 11, 12, 12.5]
    assert_matches(take, np.arange(13) / 10, 1e-5)


def test_a_turn_about_a_pivot_gets_whole_frames(write):
    attributes = "float3 xformOp:translate:pivot = (1, 0, 0)", "float xformOp:rotateZ.timeSamples = {0: 0, 5: 90}"
    order = ["xformOp:translate:pivot", "xformOp:rotateZ", "!invert!xformOp:translate:pivot"]
    take = read_take(write(moved("a", *attributes, order=order)))
    assert codes(take) == [0, 1, 2, 3, 4, 5]
    assert_matches(take)


def test_splines_are_read(write):
    spline = "spline = {0: 0; post curve (3, 0), 8: 90; pre (3, 0); post held,}"
    take = read_take(write(moved("a", f"double xformOp:rotateZ.{spline}", f"double focus.{spline}")))
    assert codes(take) == list(range(9))
    assert_matches(take)
    stage = Usd.Stage.Open(str(take.stage))
    assert list(take.properties["/a.focus"].values) == [stage.GetAttributeAtPath("/a.focus").Get(k) for k in range(9)]


def test_the_authored_range_is_kept_to(write):
    body = moved("a", SLIDE, "double heat.timeSamples = {0: 0, 4: 4, 10: 10}", "int late.timeSamples = {20: 1, 30: 2}")
    take = read_take(write(body, f"{STANDARD}; startTimeCode = 2; endTimeCode = 12"))
    assert codes(take) == [2, 10, 12]
    assert_matches(take)
    heat, late = take.properties["/a.heat"], take.properties["/a.late"]
    assert (heat.times.tolist(), list(heat.values)) == ([0, 0.2, 0.8], [2, 4, 10])
    assert (late.times.tolist(), list(late.values)) == ([1], [1])
    assert take.warnings[0].startswith("Samples outside the stage's time range, codes 2 to 12, are left out: /a.xform")


@pytest.mark.parametrize("span", ["startTimeCode = 0; endTimeCode = 0", "startTimeCode = 9; endTimeCode = 1"])
def test_an_empty_or_reversed_range_is_ignored(write, span):
    take = read_take(write(moved("a", SLIDE), f"{STANDARD}; {span}"))
    assert (take.duration, take.warnings) == (1, ())


def test_offsets_rates_and_instances_are_composed(write):
    write(f'def Xform "Part" {{{moved("box", SLIDE)}}}', "timeCodesPerSecond = 20", "part.usda")
    copy = moved(
        "Copy",
        "float xformOp:rotateX = 30",
        metadata="instanceable = true; references = @part.usda@</Part> (offset = 20; scale = 3)",
    )
    take = read_take(write(copy, f"{STANDARD}; subLayers = [@part.usda@ (offset = 1.5)]"))
    assert take.paths == ("/Part/box", "/Copy/box")
    assert codes(take) == [1.5, 6.5, 20, 35]
    assert_matches(take)


def test_samples_that_an_offset_moves_are_read_from_their_layer(write):
    samples = ", ".join(f"{code}: ({code**2}, 0, 0)" for code in range(6))
    write(moved("a", f"double3 xformOp:translate.timeSamples = {{{samples}}}"), "timeCodesPerSecond = 7", "sub.usda")
    take = read_take(write("", f"{STANDARD}; subLayers = [@sub.usda@ (offset = 0.1)]"))
    assert take.positions[2:5, 0, 0].tolist() == [4, 9, 16]
    assert np.asarray(take.positions)[:, 0, 0].tolist() == [0, 1, 4, 9, 16, 25]


def test_a_stronger_default_hides_samples(write):
    write(moved("a", SLIDE), name="sub.usda")
    take = read_take(write('over "a" {double3 xformOp:translate = (1, 1, 1);}', "subLayers = [@sub.usda@]"))
    assert take.paths == ()


def test_value_clips_are_read(write):
    write(f'def "Clip" {{{SLIDE}\ntoken visibility.timeSamples = {{0: "inherited"}};}}', name="one.usda")
    second = "double3 xformOp:translate.timeSamples = {0: (5, 0, 0), 10: (9, 0, 0)}"
    write(f'def "Clip" {{{second}\ntoken visibility.timeSamples = {{0: "invisible"}};}}', name="two.usda")
    clips = """clips = {dictionary default = {
        asset[] assetPaths = [@./one.usda@, @./two.usda@]; string primPath = "/Clip"
        double2[] active = [(0, 0), (10, 1)]; double2[] times = [(0, 0), (10, 10), (10, 0), (20, 10)]}}"""
    take = read_take(write(moved("a", "double3 xformOp:translate", metadata=clips)))
    assert take.duration == 2
    assert_matches(take, np.arange(0.05, 2, 0.1))
    assert [take.properties["/a.visibility"].at(time) for time in (0.5, 1.5)] == ["inherited", "invisible"]


def joint(name, kind, samples, metadata=""):
    return f'def PhysicsJoint "{name}" ({metadata}) {{float state:{kind}:physics:position.timeSamples = {samples};}}\n'


def test_joints_are_radians_and_metres_on_the_takes_clock(write):
    joints = joint("j1", "angular", "{0: 0, 20: 180}", 'displayName = "left knee"') + joint(
        "lift", "linear", "{0: 0, 10: 30}"
    )
    robot = moved("robot", "double3 xformOp:scale = (0.01, 0.01, 0.01)", joints)
    take = read_take(write(robot + moved("a", SLIDE)))
    assert take.joint_prims == {
        "left knee": JointPrim("/robot/j1", "angular"),
        "lift": JointPrim("/robot/lift", "linear"),
    }
    np.testing.assert_allclose(take.joints["left knee"], [0, np.pi / 2])
    np.testing.assert_allclose(take.joints["lift"], [0, 0.3])
    assert not take.properties
    assert "/robot/j1" in take.warnings[0]


def test_joints_alone_give_the_frames_and_clashing_names_give_paths(write):
    first, second = joint("j", "linear", "{0: 0, 3: 100}"), joint("j", "linear", "{0: 0, 6: 100}")
    take = read_take(write(f'def "a" {{{first}}}\ndef "b" {{{second}}}', "timeCodesPerSecond = 10"))
    assert codes(take) == [0, 3, 6]
    assert {name: values[:].tolist() for name, values in take.joints.items()} == {
        "/a/j": [0, 1, 1],
        "/b/j": [0, 0.5, 1],
    }


def test_other_attributes_become_properties(write):
    attributes = [
        "double3 xformOp:translate.timeSamples = {5: (0, 0, 0), 15: (1, 0, 0)}",
        "float3 xformOp:scale.timeSamples = {5: (1, 1, 1), 15: (2, 3, 4)}",
        'token visibility.timeSamples = {0: "invisible", 10: "inherited"}',
        "point3f[] points.timeSamples = {5: [(1, 2, 3)], 6: [(1, 2, 3), (4, 5, 6)]}",
        "quath turn.timeSamples = {5: (0, 1, 0, 0), 6: None}",
        "int count.timeSamples = {5: 1, 6: 2}",
        "bool lit.timeSamples = {5: true, 6: None}",
    ]
    found = {path[3:]: each for path, each in read_take(write(moved("a", *attributes))).properties.items()}
    assert {name: (each.usd_type, each.interpolation, each.in_stage) for name, each in found.items()} == {
        "xformOp:scale": ("float3", "linear", True),
        "visibility": ("token", "held", True),
        "points": ("point3f[]", "linear", True),
        "turn": ("quath", "linear", True),
        "count": ("int", "held", True),
        "lit": ("bool", "held", True),
    }
    assert found["visibility"].times.tolist() == [-0.5, 0.5]
    assert list(found["visibility"].values) == ["invisible", "inherited"]
    assert [each.shape for each in found["points"].values] == [(1, 3), (2, 3)]
    np.testing.assert_array_equal(found["xformOp:scale"].values, np.float32([[1, 1, 1], [2, 3, 4]]), strict=True)
    np.testing.assert_array_equal(found["turn"].values, np.float16([[0, 1, 0, 0], [np.nan] * 4]), strict=True)
    np.testing.assert_array_equal(found["count"].values, np.int32([1, 2]), strict=True)
    assert list(found["lit"].values) == [True, None]


@pytest.mark.parametrize(
    ("body", "warning"),
    [
        (
            moved("a", SLIDE, "float xformOp:rotateZ = 1", order=["xformOp:rotateZ"]),
            "xformOpOrder.*/a.xformOp:translate",
        ),
        (moved("a", SLIDE).replace("Xform", "Scope"), "no type that can be moved.*/a"),
        (moved("a", "float xformOp:translate.timeSamples = {0: 1, 1: 2}"), "does not suit.*/a.xformOp:translate"),
        ('def "a" (references = @lost.usda@) {}', "lost.usda on /a is missing"),
        ('def "a" {asset[] x = [@./lost.png@, @OmniPBR.mdl@, @scene.usda@];}', r"missing: \./lost\.png\.$"),
        ('def "a" {asset x = @skin.<UDIM>.png@\nasset y = @lost.<UDIM>.png@;}', r"missing: lost\.<UDIM>\.png\.$"),
    ],
)
def test_what_is_wrong_is_named_in_one_warning(write, capfd, body, warning):
    write("", name="skin.1001.png")
    take = read_take(write(body))
    assert (take.paths, len(take.warnings), capfd.readouterr().err) == ((), 1, "")
    assert re.search(warning, take.warnings[0])


def test_a_layer_of_overs_is_read_with_a_warning(write):
    take = read_take(write(f'over "World" {{{moved("a", SLIDE).replace("def Xform", "over")}}}'))
    assert take.positions[1].tolist() == [[1, 2, 3]]
    assert "only overs" in take.warnings[0]


def test_a_pose_that_is_not_finite_is_named(write):
    take = read_take(write(moved("a", "double3 xformOp:translate.timeSamples = {0: (0, 0, 0), 1: (nan, 0, 0)}")))
    with pytest.raises(InputError, match="/a at time code 1 is not finite"):
        np.asarray(take.positions)


def test_a_take_outlives_its_file_being_replaced(write):
    file = write(moved("a", SLIDE))
    old = read_take(file)
    new = read_take(write(moved("b", SLIDE.replace("(1, 2, 3)", "(7, 8, 9)"))))
    gc.collect()
    assert (old.positions[1].tolist(), new.positions[1].tolist()) == ([[1, 2, 3]], [[7, 8, 9]])


def test_a_take_refuses_to_read_from_a_reloaded_sublayer(write):
    os.utime(write(moved("a", SLIDE), name="sub.usda"), (1, 1))
    old = read_take(write("", "subLayers = [@sub.usda@]"))
    read_take(old.stage)
    assert not old.positions[0].any()
    write(moved("b", SLIDE), name="sub.usda")
    assert read_take(old.stage).paths == ("/b",)
    with pytest.raises(StateError, match="has changed"):
        old.positions[1]


def test_an_open_stage_is_read_under_the_given_path(write, tmp_path):
    stage = Usd.Stage.Open(str(write(moved("a", SLIDE))))
    assert read_take(stage, tmp_path / "other.usd").stage == tmp_path / "other.usd"
    assert read_take(Usd.Stage.CreateInMemory()).stage is None
