import shutil
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image
from pxr import Sdf, Usd, UsdGeom

import simtake
from simtake import SimtakeError, Take
from simtake.core.series import Event, Series

from support import assert_poses, complaints, random_motion, usd_matrices, usd_poses, usda

TEXTURED = """def Xform "World" { def Cube "a" { asset inputs:file = @./wood grain.png@ } }"""


def take_of(frames=5, rate=60, stage=None, paths=("/World/a", "/World/b")):
    motion = random_motion(np.random.default_rng(0), frames, len(paths))
    return Take.from_arrays(paths, np.arange(frames) / rate, *motion, stage)


@pytest.mark.parametrize("name", ["clip.usd", "clip.usda", "clip.usdc", "clip.usdz", "à la carte.USDC"])
def test_the_file_opens_alone_plays_and_reads_back(tmp_path, name):
    scene = usda(tmp_path / "scene.usda", 'def Xform "World" { def Cube "a" {}\n def Sphere "b" {} }')
    take = take_of(rate=47, stage=scene)
    (tmp_path / "out").mkdir()
    assert simtake.export(take, tmp_path / "out" / name) == []
    assert [each.name for each in (tmp_path / "out").iterdir()] == [name]
    scene.unlink()
    moved = shutil.move(tmp_path / "out" / name, tmp_path / name)

    stage = Usd.Stage.Open(str(moved))
    assert stage.GetDefaultPrim().GetName() == "World"
    assert (stage.GetStartTimeCode(), stage.GetEndTimeCode()) == (0, pytest.approx(4 / 47 * 60))
    assert_poses(usd_poses(stage, take.paths, take.times), (take.positions, take.wxyzs), 1e-9)
    assert complaints(stage) == []
    with simtake.open(moved) as (back,):
        assert back.paths == take.paths
        assert_allclose(back.times, take.times, atol=1e-12)
        assert_poses((back.positions, back.wxyzs), (take.positions, take.wxyzs), 1e-9)


@pytest.mark.parametrize(("unit", "up"), [(1, "Z"), (0.01, "Y")])
def test_a_metre_cube_rises_a_metre_in_any_units(tmp_path, unit, up):
    end = [0, 0, 0]
    end["XYZ".index(up)] = 1 / unit
    source = usda(
        tmp_path / "source.usda",
        f"""def Xform "World" {{ def Cube "cube" {{
            double size = {1 / unit}
            double3 xformOp:translate.timeSamples = {{0: (0, 0, 0), 24: {tuple(end)}}}
            uniform token[] xformOpOrder = ["xformOp:translate"]
        }} }}""",
        units=f"metersPerUnit = {unit}",
        up=up,
    )
    with simtake.open(source) as recording:
        assert_allclose(recording[0].positions[-1, 0], [0, 0, 1], atol=1e-12)
        simtake.export(recording, tmp_path / "out.usdc")
    stage = Usd.Stage.Open(str(tmp_path / "out.usdc"))
    assert (UsdGeom.GetStageMetersPerUnit(stage), UsdGeom.GetStageUpAxis(stage)) == (unit, up)
    box = UsdGeom.BBoxCache(stage.GetEndTimeCode(), ["default"]).ComputeWorldBound(stage.GetDefaultPrim())
    assert_allclose(box.ComputeAlignedRange().GetMidpoint(), end, atol=1e-9)
    assert stage.GetAttributeAtPath("/World/cube.size").Get() * unit == 1


@pytest.mark.parametrize(("resample", "samples"), [(False, 1001), (True, 121)])
def test_two_seconds_at_500_hz_last_two_seconds_at_60_fps(tmp_path, resample, samples):
    times = np.concatenate([[0], np.cumsum(np.full(1000, 0.002))])
    take = Take.from_arrays(["a"], times, times[:, None, None] * [1, 0, 0], np.tile([1, 0, 0, 0], (1001, 1, 1)))
    simtake.export(take, tmp_path / "out.usdc", fps=60, resample=resample)
    stage = Usd.Stage.Open(str(tmp_path / "out.usdc"))
    assert (stage.GetTimeCodesPerSecond(), stage.GetFramesPerSecond()) == (60, 60)
    assert (stage.GetStartTimeCode(), stage.GetEndTimeCode()) == (0, 120)
    translate = stage.GetAttributeAtPath("/World/a.xformOp:translate")
    assert translate.GetNumTimeSamples() == samples
    assert translate.Get(31)[0] == pytest.approx(31 / 60)
    assert resample == all(code == int(code) for code in translate.GetTimeSamples())


def test_a_take_keeps_its_seconds_under_a_root_without_a_rate(tmp_path):
    take = take_of()
    simtake.export(take, tmp_path / "take.usdc")
    root = usda(tmp_path / "root.usda", "", more="subLayers = [@./take.usdc@]")
    assert Usd.Stage.Open(str(root)).GetTimeCodesPerSecond() == 24
    assert_poses(usd_poses(root, take.paths, take.times), (take.positions, take.wxyzs))


def test_one_attribute_with_200_000_samples(tmp_path):
    take = take_of(200_000, paths=["/World/a"])
    simtake.export(take, tmp_path / "long.usdc")
    stage = Usd.Stage.Open(str(tmp_path / "long.usdc"))
    assert stage.GetAttributeAtPath("/World/a.xformOp:translate").GetNumTimeSamples() == 200_000
    assert (tmp_path / "long.usdc").stat().st_size < 200_000 * 81
    some = np.s_[::19_999]
    assert_poses(usd_poses(stage, take.paths, take.times[some]), (take.positions[some], take.wxyzs[some]))


@pytest.mark.parametrize("name", ["clip.usdc", "clip.usdz"])
def test_textures_come_along(tmp_path, name):
    (tmp_path / "source").mkdir()
    Image.new("RGB", (2, 2), "red").save(tmp_path / "source/wood grain.png")
    picture = (tmp_path / "source/wood grain.png").read_bytes()
    take = take_of(stage=usda(tmp_path / "source/scene.usda", TEXTURED), paths=["/World/a"])
    assert simtake.export(take, tmp_path / "out" / name) == []
    shutil.rmtree(tmp_path / "source")
    moved = (tmp_path / "out").rename(tmp_path / "moved")
    stage = Usd.Stage.Open(str(moved / name))
    assert stage.GetAttributeAtPath("/World/a.inputs:file").Get().resolvedPath.startswith(str(moved))
    assert any(picture in file.read_bytes() for file in moved.rglob("*") if file.is_file())


def test_a_missing_texture_is_named(tmp_path):
    take = take_of(stage=usda(tmp_path / "scene.usda", TEXTURED), paths=["/World/a"])
    assert "wood grain.png" in simtake.export(take, tmp_path / "clip.usdc")[0]


def real_files(shared):
    return sorted([*shared.glob("animated/*.usdz"), *shared.glob("baked/*.usdc")])


@pytest.mark.parametrize("number", range(6))
def test_other_tools_files_play_the_same_after_export(shared, tmp_path, number):
    source = real_files(shared)[number]
    with simtake.open(source) as (take,):
        simtake.export(take, tmp_path / "out.usdz", fps=50)
    before, after = Usd.Stage.Open(str(source)), Usd.Stage.Open(str(tmp_path / "out.usdz"))
    paths = [prim.GetPath() for prim in before.Traverse() if prim.IsA(UsdGeom.Gprim)]
    times = take.times[:: max(1, len(take.times) // 20)]
    assert_allclose(usd_matrices(after, paths, times), usd_matrices(before, paths, times + take.start_time), atol=2e-6)
    for path in take.properties:
        if "xformOp" not in path:
            theirs, ours = (np.array(each.GetAttributeAtPath(path).GetTimeSamples()) for each in (before, after))
            assert_allclose(ours / 50, theirs / before.GetTimeCodesPerSecond() - take.start_time, atol=1e-9)


def test_a_layer_of_overs_opens_on_the_stage_that_is_named(tmp_path):
    scene = usda(tmp_path / "scene.usda", 'def Xform "World" { def Cube "a" {} }', units="metersPerUnit = 0.01")
    (tmp_path / "take.usda").write_text(
        """#usda 1.0
        over "World" {
        over "a" {
            double3 xformOp:translate.timeSamples = {0: (0, 0, 0), 24: (100, 0, 0)}
            double size.timeSamples = {0: 1, 24: 5}
            uniform token[] xformOpOrder = ["xformOp:translate"]
        }
        }"""
    )
    with simtake.open(tmp_path / "take.usda", stage=scene) as recording:
        simtake.export(recording, tmp_path / "out.usdc")
    stage = Usd.Stage.Open(str(tmp_path / "out.usdc"))
    assert_allclose(usd_poses(stage, ["/World/a"], [1])[0], [[[1, 0, 0]]])
    assert stage.GetAttributeAtPath("/World/a.size").Get(24) == 5


def test_a_take_in_which_nothing_moves_is_flagged(tmp_path):
    take = Take.from_arrays(["a"], [0, 1], np.zeros((2, 1, 3)), np.tile([1, 0, 0, 0], (2, 1, 1)))
    assert "Nothing moves" in simtake.export(take, tmp_path / "still.usdc")[0]


def test_a_usd_file_can_be_text(tmp_path):
    simtake.export(take_of(), tmp_path / "clip.usd", format="usda")
    assert (tmp_path / "clip.usd").read_text().startswith("#usda")


def test_an_existing_file_is_replaced_only_when_asked(tmp_path):
    out = tmp_path / "clip.usdc"
    out.write_text("mine")
    with pytest.raises(FileExistsError, match="overwrite=True"):
        simtake.export(take_of(), out)
    assert out.read_text() == "mine"
    simtake.export(take_of(), out, overwrite=True)
    assert Sdf.Layer.OpenAsAnonymous(str(out)).endTimeCode == 4


def test_a_file_can_be_exported_over_itself(tmp_path):
    take, out = take_of(), tmp_path / "clip.usdc"
    simtake.export(take, out)
    with simtake.open(out) as recording:
        simtake.export(recording, out, start=2 / 60, overwrite=True)
    assert_poses(usd_poses(out, take.paths, take.times[:3]), (take.positions[2:], take.wxyzs[2:]))


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("clip.fbx", {}, "extension '.fbx' is not one of usd, usda"),
        ("clip.usdc", {"format": "usdz"}, "end it in .usdz"),
        ("clip.usdc", {"fps": 0}, "fps must be a positive"),
        ("clip.usdc", {"start": 0.05, "end": 0.01}, "before the start"),
        ("clip.usdc", {"start": 9}, "outside the take"),
        ("clip.usdc", {"envs": [3]}, "is one scene"),
    ],
)
def test_a_bad_request_writes_nothing(tmp_path, name, options, message):
    with pytest.raises(SimtakeError, match=message):
        simtake.export(take_of(), tmp_path / name, **options)
    assert list(tmp_path.iterdir()) == []


def test_a_session_keeps_events_and_texts_that_are_numpy_values(tmp_path):
    events = [Event(np.float32(0), "grasp", {"force": np.array([1.5, 2])})]
    channels = {"phase": Series(np.arange(2) / 60, np.array(["reach", "lift"]), "held")}
    simtake.export(replace(take_of(), events=events, channels=channels), tmp_path / "clip.hdf5")
    with simtake.open(tmp_path / "clip.hdf5") as (back,):
        assert back.events == [(0, "grasp", {"force": [1.5, 2]})]
        assert list(back.channels["phase"].values) == ["reach", "lift"]


@pytest.mark.parametrize("name", ["episodes.hdf5", "Stage.usd", "Animation_tk001.usd"])
def test_a_recording_is_not_exported_over_its_own_files(tmp_path, name):
    with simtake.record_arrays(["a"], out := tmp_path / "out") as recorder:
        for time in range(3):
            recorder.capture(time, [[time, 0, 0]], [[1, 0, 0, 0]])
    before = (out / name).read_bytes()
    with simtake.open(out) as recording:
        for source in (recording, recording[0], list(recording)):
            with pytest.raises(SimtakeError, match="is part of the recording"):
                simtake.export(source, out / "../out" / name, end=1, overwrite=True)
        with pytest.raises(SimtakeError, match=r"no extension.*--format lerobot"):
            simtake.export(recording, tmp_path / "dataset")
        simtake.export(recording, out / "beside.usdc")
    assert (out / name).read_bytes() == before
