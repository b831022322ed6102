"""Other people's takes. All are synthetic: built from NVIDIA's description of the Stage Recorder, not captured."""

import json

import numpy as np
import pytest
from pxr import Usd, UsdGeom, UsdSkel

import simtake
from simtake.cli import run
from simtake.core.errors import InputError

from support import assert_poses, contents, usd_poses, usda, visible_shapes

ORDER = 'uniform token[] xformOpOrder = ["xformOp:translate"]\n'
FINAL = "double3 xformOp:translate = (100, 0, 0)\n"
CUBE = f'def Cube "cube" {{{FINAL}{ORDER}}}'


def slide(end=60, to=100):
    return f"double3 xformOp:translate.timeSamples = {{0: (0, 0, 0), {end}: ({to}, 0, 0)}}\n"


def layer(path, body="", more=""):
    body = body.replace("{", "{\n").replace("}", "\n}\n")
    path.write_text(f"#usda 1.0\n(\n{more}\n)\n{body}\n")
    return path


def take(path, inside=None, more="timeCodesPerSecond = 60", name="cube"):
    return layer(path, f'over "World" {{over "{name}" {{{inside or slide()}}}}}', more)


def scene(folder, body=CUBE, name="Stage.usd", more="timeCodesPerSecond = 60", extra=""):
    lifted = f"double3 xformOp:translate = (0, 50, 0)\n{ORDER}"
    body = f'def Xform "World" {{{lifted}{body}}}\n{extra}'
    return usda(folder / name, body, units="metersPerUnit = 0.01", up="Y", more=more)


def root(path, *names, body=""):
    more = f"timeCodesPerSecond = 60\nsubLayers = [{', '.join(f'@./{name}@' for name in names)}]"
    return usda(path, body, units="metersPerUnit = 0.01", up="Y", more=more)


def warnings(path, **options):
    with simtake.open(path, **options) as recording:
        return [*recording.warnings, *(warning for each in recording for warning in each.warnings)]


def assert_one_warning(path, *words, **options):
    (warning,) = warnings(path, **options)
    assert [word for word in words if word not in warning] == [], warning


@pytest.mark.parametrize("beside", [True, False])
@pytest.mark.parametrize(
    ("stage_rate", "more", "seconds"),
    [
        (60, "timeCodesPerSecond = 60", 1),
        (24, "timeCodesPerSecond = 30", 2),
        (60, "framesPerSecond = 120", 0.5),
        (30, "", 2),
        (24, "", 2.5),
    ],
)
def test_a_bare_take_plays_on_its_stage_and_so_does_its_export(tmp_path, beside, stage_rate, more, seconds):
    timing = f"timeCodesPerSecond = {stage_rate}\nstartTimeCode = 0\nendTimeCode = 10"
    stage = scene(tmp_path, name="Stage.usd" if beside else "cell.usda", more=timing)
    file = take(tmp_path / "cube_tk001.usd", more=more)
    before = contents(tmp_path)
    with simtake.open(file, stage=None if beside else stage) as (found,):
        assert (found.stage, found.paths, found.duration) == (stage, ("/World/cube",), pytest.approx(seconds))
        assert ["states no rate" in each for each in found.warnings] == [True] * (stage_rate == 30)
        np.testing.assert_allclose(found.positions[:, 0], [[0, 0, 0.5], [1, 0, 0.5]], atol=1e-9)
        assert contents(tmp_path) == before
        simtake.export(found, tmp_path / "out.usdc")
    positions, _ = usd_poses(tmp_path / "out.usdc", ["/World/cube"], [0, seconds / 2, seconds])
    np.testing.assert_allclose(positions[:, 0], [[0, 0, 0.5], [0.5, 0, 0.5], [1, 0, 0.5]], atol=1e-9)
    assert warnings(tmp_path / "out.usdc") == []


def test_an_export_keeps_what_a_take_layer_says_besides_motion(tmp_path):
    scene(tmp_path, CUBE + 'def Cube "crate" {}\ndef Skeleton "bones" {}')
    body = f"""over "World" {{
        over "cube" {{{slide(90).replace("0: (0", "30: (0")} double size.timeSamples = {{30: 2, 90: 4}}}}
        over "crate" {{double3 xformOp:translate = (0, 0, 7)\n{ORDER}}}
        def Sphere "ball" {{token visibility.timeSamples = {{30: "invisible", 60: "inherited"}}}}
        def SkelAnimation "pose" {{}}
        over "bones" (prepend apiSchemas = ["SkelBindingAPI"]) {{rel skel:animationSource = </World/pose>}}
    }}"""
    with simtake.open(layer(tmp_path / "a_tk001.usd", body)) as recording:
        simtake.export(recording, tmp_path / "out.usdc")
    stage = Usd.Stage.Open(str(tmp_path / "out.usdc"))
    assert ["/World/ball" in visible_shapes(stage, code) for code in (29, 30)] == [False, True]
    assert stage.GetAttributeAtPath("/World/cube.size").Get(30) == 3
    assert stage.GetAttributeAtPath("/World/crate.xformOp:translate").Get() == (0, 0, 7)
    assert UsdSkel.BindingAPI.Get(stage, "/World/bones").GetAnimationSource().GetName() == "pose"


def test_matrices_with_scale_export_as_they_compose(tmp_path):
    stage = scene(tmp_path)
    rows = "((0, {0}, 0, 0), (-{0}, 0, 0, 0), (0, 0, {0}, 0), ({1}, 0, 0, 1))".format
    ops = f"matrix4d xformOp:transform.timeSamples = {{0: {rows(2, 0)}, 1: {rows(3, 9)}}}\n"
    file = take(tmp_path / "a_tk001.usd", ops + ORDER.replace("translate", "transform"))
    with simtake.open(file) as recording:
        simtake.export(recording, tmp_path / "out.usdc")
    stages = [
        Usd.Stage.Open(str(each)) for each in (tmp_path / "out.usdc", root(tmp_path / "r.usda", file.name, stage.name))
    ]
    for code in (0, 1):
        actual, expected = (
            UsdGeom.Xformable.Get(each, "/World/cube").ComputeLocalToWorldTransform(code) for each in stages
        )
        np.testing.assert_allclose(actual, expected, atol=1e-9)


@pytest.mark.parametrize("roots", [(), (2,), (1, 2, 1000)])
def test_a_folder_has_each_take_once_in_numeric_order(tmp_path, roots):
    stage = scene(tmp_path)
    scene(tmp_path, name="prop.usda")
    layer(tmp_path / "colours.usda", 'over "World" {}')
    for number in (1000, 2, 1):
        file = take(tmp_path / f"TimeSample_tk{number:03d}.usd", slide(to=number))
        if number in roots:
            root(tmp_path / f"Animation_tk{number:03d}.usd", file.name, stage.name)
    with simtake.open(tmp_path) as recording:
        assert [each.positions[-1][0, 0] for each in recording] == pytest.approx([0.01, 0.02, 10])
        assert simtake.export(recording, tmp_path / "all.usdc") == []
    positions, _ = usd_poses(tmp_path / "all.usdc", ["/World/cube"], np.array([60, 61, 121, 122, 182]) / 60)
    np.testing.assert_allclose(positions[:, 0, 0], [0.01, 0, 0.02, 0, 10], atol=1e-9)


def test_takes_that_differ_on_a_constant_say_so_when_exported_together(tmp_path):
    scene(tmp_path)
    take(tmp_path / "a_tk001.usd", slide() + "double size = 5")
    take(tmp_path / "a_tk002.usd")
    with simtake.open(tmp_path) as recording:
        (warning,) = simtake.export(recording, tmp_path / "all.usdc")
    assert "/World/cube.size" in warning


def test_a_folder_of_unnumbered_takes_uses_the_stage_given(tmp_path):
    stage = scene(tmp_path, name="cell.usda")
    for number in (10, 9):
        take(tmp_path / f"run{number}.usda", slide(to=number))
    (tmp_path / "cut_tk003.usd").write_bytes(b"")
    with simtake.open(tmp_path, stage=stage) as recording:
        assert [each.positions[-1][0, 0] for each in recording] == pytest.approx([0.09, 0.1])
    assert_one_warning(tmp_path, "cut_tk003.usd", "empty", "left out", stage=stage)


def test_a_folder_without_takes_is_refused(tmp_path):
    scene(tmp_path)
    with pytest.raises(InputError, match=r"not a recording folder.*Stage\.usd"):
        simtake.open(tmp_path)


def test_final_pose_defaults_hide_a_take_in_one_layer_order_only(tmp_path, capsys):
    scene(tmp_path)
    take(tmp_path / "take.usda", FINAL + slide())
    right = root(tmp_path / "right.usda", "take.usda", "Stage.usd")
    wrong = root(tmp_path / "wrong.usda", "Stage.usd", "take.usda")
    assert [usd_poses(each, ["/World/cube"], [0])[0][0, 0, 0] for each in (right, wrong)] == [0, 1]
    with simtake.open(right) as (found,):
        assert not found.warnings
        assert_poses((found.positions, found.wxyzs), usd_poses(right, found.paths, found.times))
    assert_one_warning(wrong, "layer order", "default", "/World/cube.xformOp:translate", "take.usda before Stage.usd")
    assert run(["info", str(wrong), "--json"]) == 0
    assert "layer order" in json.loads(capsys.readouterr().out)["warnings"][0]


@pytest.mark.parametrize(
    ("opinion", "words"),
    [
        (FINAL, "stronger default"),
        ("double3 xformOp:translate = None", "value block"),
        (slide(to=5), "Stronger samples"),
    ],
)
def test_a_stronger_opinion_in_the_root_is_named(tmp_path, opinion, words):
    scene(tmp_path)
    take(tmp_path / "take.usda")
    file = root(tmp_path / "r.usda", "take.usda", "Stage.usd", body=f'over "World" {{over "cube" {{{opinion}}}}}')
    assert_one_warning(file, words, "r.usda", "take.usda", "/World/cube.xformOp:translate")


def test_a_take_under_the_scene_that_names_it_is_no_matter_of_order(tmp_path):
    take(tmp_path / "take.usda")
    file = scene(tmp_path, more="subLayers = [@./take.usda@]")
    assert_one_warning(file, "stronger default", "new root layer")


def test_a_default_over_a_referenced_animation_is_named(tmp_path):
    usda(tmp_path / "asset.usda", f'def Cube "World" {{{slide()}{ORDER}}}')
    file = scene(tmp_path, f'def "prop" (references = @./asset.usda@) {{{FINAL}}}')
    assert_one_warning(file, "stronger default", "/World/prop.xformOp:translate", "asset.usda")


def test_an_op_missing_from_the_order_is_named(tmp_path):
    scene(tmp_path)
    turn = "float xformOp:rotateZ.timeSamples = {0: 0, 60: 90}\n"
    file = take(tmp_path / "take.usda", turn)
    assert_one_warning(file, "/World/cube.xformOp:rotateZ", "take.usda", "xformOpOrder in Stage.usd")
    take(file, turn + ORDER.replace("translate", "rotateZ"))
    assert warnings(file) == []
    assert_one_warning(root(tmp_path / "r.usda", "Stage.usd", "take.usda"), "layer order", "xformOpOrder")


@pytest.mark.parametrize(
    ("arm", "words"),
    [
        ('def "arm" (instanceable = true\nreferences = </Arm>) {}', ["instance", "Stage.usd makes /World/arm"]),
        ('def "arm" (active = false\nreferences = </Arm>) {}', ["inactive", "Stage.usd switches off /World/arm"]),
        ('def "robot" (references = </Arm>) {}', ["no prim /World/arm/cube", "It has /World/robot/cube"]),
    ],
)
def test_samples_that_reach_no_prim_are_named_once(tmp_path, arm, words):
    scene(tmp_path, arm, extra=f'class Xform "Arm" {{{CUBE}{CUBE.replace("cube", "tool")}}}')
    file = take(tmp_path / "take.usda", f'over "cube" {{{slide()}}}over "tool" {{{slide()}}}', name="arm")
    assert_one_warning(file, *words, "/World/arm/cube.xformOp:translate in take.usda", "/World/arm/tool.")


def test_templates_and_unused_variants_are_no_fault(tmp_path):
    body = f"""
        def Cube "a" (references = </Template>) {{}}
        def "b" (instanceable = true\nreferences = </Parts>) {{}}
        def Cube "c" (variants = {{string mode = "still"}}\nprepend variantSets = "mode") {{
            variantSet "mode" = {{"still" {{{FINAL}}} "moving" {{{slide()}{ORDER}}}}}
        }}"""
    extra = f'over "Template" {{{slide()}{ORDER}}}over "Parts" {{def Cube "part" {{{slide()}{ORDER}}}}}'
    assert warnings(scene(tmp_path, body, extra=extra)) == []


def test_our_own_recording_may_replace_the_animation_of_its_stage(tmp_path):
    spin = "float xformOp:rotateZ.timeSamples = {0: 0, 60: 90}\n" + ORDER.replace("translate", "rotateZ")
    body = f'def Cube "held" {{{slide()}{ORDER}}}def Cube "spun" {{{spin}}}def Cube "belt" {{{slide()}{ORDER}}}'
    out = tmp_path / "out"
    with simtake.record_arrays(["held", "spun"], out, stage=scene(tmp_path, body), fps=60) as recorder:
        for time in (0.0, 1.0):
            recorder.capture(time, [[3, 0, 0], [time, 1, 0]], [[1, 0, 0, 0]] * 2)
    for name in ("", "Animation_tk001.usd", "TimeSample_tk001.usd"):
        assert warnings(out / name) == []


def test_a_take_follows_the_shift_that_its_root_gives_the_stage(tmp_path):
    stage = scene(tmp_path, f'def Xform "belt" {{{slide(120)}{ORDER}{CUBE}}}')
    with simtake.record_arrays(["cube"], tmp_path / "out", stage=stage, fps=60) as recorder:
        for time in (1.0, 2.0):
            recorder.capture(time, [[0, time, 0]], [[1, 0, 0, 0]])
    with simtake.open(tmp_path / "out/TimeSample_tk001.usd") as (found,):
        positions = found.positions[:, found.paths.index("/World/belt/cube")]
        np.testing.assert_allclose(positions[[0, -1]], [[0, 1, 0], [0, 2, 0]], atol=1e-6)


@pytest.mark.slow
def test_no_shared_file_is_said_to_hide_motion(shared):
    files = [each for each in shared.rglob("*.usd*") if each.is_file()]
    assert len(files) > 20
    found = [warning for file in files for warning in warnings(file, allow_outside=shared)]
    assert [each for each in found if "hide" in each or "move nothing" in each] == []
