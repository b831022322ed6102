import shutil
import struct
import zipfile

import numpy as np
import pytest
from pxr import Ar, Sdf, Usd, UsdGeom

import simtake
from simtake.core.diagnostics import collecting
from simtake.core.errors import WriteError
from simtake.usd.bundle import flatten_stage, gather_assets, package

from support import complaints, usd_matrices


def write(file, content):
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(f"#usda 1.0\n{content}" if file.suffix == ".usda" else content, "utf-8")
    return file


def bundle(source, folder):
    """The stage saved with its assets in `folder`, and the warnings."""
    layer = flatten_stage(source)
    with collecting() as warnings:
        gather_assets(layer, folder / "out.usda", folder / "assets")
    layer.Export(str(folder / "out.usda"))
    return Usd.Stage.Open(Sdf.Layer.FindOrOpen(str(folder / "out.usda"))), warnings


def files(folder):
    return {each.relative_to(folder).as_posix(): each.read_text() for each in folder.rglob("*") if each.is_file()}


@pytest.fixture
def layered(tmp_path):
    """Motion that comes through a sublayer with another rate, instances with an offset, a clip and a spline."""
    ops = 'uniform token[] xformOpOrder = ["xformOp:translate"]'
    samples = "double3 xformOp:translate.timeSamples = {0: (0, 0, 0), 48: (4, 2, 0)}"
    write(
        tmp_path / "part.usda",
        f"""(timeCodesPerSecond = 48)
        def Xform "Part" {{
            def Cube "box" {{{samples}; {ops};}}
            def Cube "fan" {{
                double xformOp:rotateZ.spline = {{0: 0; post curve (9, 0), 60: 90; pre (20, 1); post held,}}
                uniform token[] xformOpOrder = ["xformOp:rotateZ"]
            }}
        }}""",
    )
    write(tmp_path / "clip.usda", f'def "Clip" {{{samples};}}')
    return write(
        tmp_path / "root.usda",
        f'''(
            subLayers = [@part.usda@ (offset = 6)]
            defaultPrim = "A"; startTimeCode = 0; endTimeCode = 60; timeCodesPerSecond = 30
            customLayerData = {{string author = "me"}}
            doc = """A cell.\n\nGenerated from Composed Stage of root layer /home/me/cell.usda\n"""
        )
        def "A" (instanceable = true; references = @part.usda@</Part> (offset = 10; scale = 0.5)) {{timecode cue = 30;}}
        def "B" (instanceable = true; references = @part.usda@</Part> (offset = 10; scale = 0.5)) {{}}
        def Xform "C" (clips = {{dictionary default = {{
            asset[] assetPaths = [@./clip.usda@]; string primPath = "/Clip"
            double2[] active = [(0, 0)]; double2[] times = [(0, 0), (60, 48)]
        }}}}) {{double3 xformOp:translate\n{ops};}}''',
    )


@pytest.mark.parametrize(("fps", "start"), [(None, 0), (None, 0.25), (30, 0), (60, 0), (50, 0.5)])
def test_flattening_keeps_motion_at_its_time_in_seconds(layered, fps, start):
    before = files(layered.parent)
    layer = flatten_stage(layered, fps=fps, start_time=start)
    stage, rate = Usd.Stage.Open(layer), fps or 30
    paths, seconds = ["/Part/box", "/A/box", "/B/box", "/C", "/Part/fan", "/B/fan"], np.linspace(0.01, 2, 21)
    np.testing.assert_allclose(
        usd_matrices(stage, paths, seconds - start), usd_matrices(layered, paths, seconds), atol=1e-9
    )
    assert (layer.timeCodesPerSecond, layer.framesPerSecond) == (rate, rate)
    assert (layer.startTimeCode, layer.endTimeCode) == pytest.approx((-start * rate, (2 - start) * rate))
    assert stage.GetAttributeAtPath("/A.cue").Get().GetValue() == pytest.approx((1 - start) * rate)
    assert len(stage.GetPrototypes()) == 1
    assert (layer.defaultPrim, layer.customLayerData, layer.documentation) == ("A", {"author": "me"}, "A cell.")
    assert ".usda" not in layer.ExportToString()
    assert files(layered.parent) == before


def test_flattening_states_the_defaults(tmp_path):
    layer = flatten_stage(write(tmp_path / "a.usda", 'def "A" {}'))
    root = layer.pseudoRoot
    assert {key: root.GetInfo(key) for key in root.ListInfoKeys()} == {
        "metersPerUnit": 0.01,
        "upAxis": "Y",
        "timeCodesPerSecond": 24,
        "framesPerSecond": 24,
    }


def test_flattening_an_open_stage_includes_its_session_layer():
    stage = Usd.Stage.CreateInMemory()
    stage.SetEditTarget(stage.GetSessionLayer())
    UsdGeom.Cube.Define(stage, "/cube")
    assert flatten_stage(stage, fps=60).GetPrimAtPath("/cube")
    assert stage.GetRootLayer().empty


def test_a_moved_bundle_finds_every_asset_after_the_source_is_gone(tmp_path):
    source = tmp_path / "source"
    for name in ("wood.png", "parts/wood.png", "parts/maps/skin.1001.png", "parts/maps/skin.1012.png", "à b.png"):
        write(source / name, name)
    write(
        source / "parts/part.usda",
        'def "Part" {def "look" {asset wood = @./wood.png@\nasset skin = @maps/skin.<UDIM>.png@;}\n}',
    )
    root = write(
        source / "root.usda",
        """def "A" {
            asset wood = @wood.png@
            asset[] all = [@./à b.png@, @@, @./wood.png@]
            asset film.timeSamples = {0: @./wood.png@, 1: None, 2: @./à b.png@}
        }
        def "B" (instanceable = true; references = @parts/part.usda@</Part>) {}""",
    )
    _, warnings = bundle(root, tmp_path / "out")
    shutil.rmtree(source)
    moved = (tmp_path / "out").rename(tmp_path / "moved")
    stage = Usd.Stage.Open(str(moved / "out.usda"))

    def content(asset):
        return (moved / asset.path).read_text()

    assert warnings == []
    assert content(stage.GetAttributeAtPath("/A.wood").Get()) == "wood.png"
    assert content(stage.GetAttributeAtPath("/B/look.wood").Get()) == "parts/wood.png"
    assert [each.path and content(each) for each in stage.GetAttributeAtPath("/A.all").Get()] == [
        "à b.png",
        "",
        "wood.png",
    ]
    assert content(stage.GetAttributeAtPath("/A.film").Get(2)) == "à b.png"
    tiles = stage.GetAttributeAtPath("/B/look.skin").Get().path
    assert (moved / tiles.replace("<UDIM>", "1012")).read_text() == "parts/maps/skin.1012.png"
    assert len(files(moved / "assets")) == 5
    assert str(tmp_path) not in (moved / "out.usda").read_text()


def test_files_already_there_are_reused_and_never_overwritten(tmp_path):
    for name in ("same.png", "other.png", "case.png"):
        write(tmp_path / name, "new")
    there = {"same.png": "new", "other.png": "old", "CASE.png": "old", "deep/own.png": "own"}
    for name, content in there.items():
        write(tmp_path / "out/assets" / name, content)
    root = write(
        tmp_path / "a.usda", 'def "A" {asset[] x = [@same.png@, @other.png@, @case.png@, @out/assets/deep/own.png@];}'
    )
    stage, _ = bundle(root, tmp_path / "out")
    assert [each.path for each in stage.GetAttributeAtPath("/A.x").Get()] == [
        f"./assets/{name}" for name in ("same.png", "2/other.png", "2/case.png", "deep/own.png")
    ]
    assert files(tmp_path / "out/assets") == {**there, "2/other.png": "new", "2/case.png": "new"}


def test_missing_assets_are_named_once_and_library_names_stay(tmp_path):
    root = write(
        tmp_path / "a.usda",
        """def "A" {
            asset[] lost = [@./lost.png@, @maps/gone.png@, @./lost.png@, @./skin.<UDIM>.png@]
            asset[] kept = [@OmniPBR.mdl@, @https://example.invalid/a.png@, @omniverse://example.invalid/a.mdl@]
        }""",
    )
    stage, (warning,) = bundle(root, tmp_path / "out")
    assert [warning.count(name) for name in ("lost.png", "gone.png", "skin.<UDIM>", "mdl", "https")] == [1, 1, 1, 0, 0]
    assert [each.path for each in stage.GetAttributeAtPath("/A.kept").Get()] == [
        "OmniPBR.mdl",
        "https://example.invalid/a.png",
        "omniverse://example.invalid/a.mdl",
    ]
    assert not (tmp_path / "out/assets").exists()


def test_an_mdl_module_brings_its_imports_and_textures(tmp_path):
    needed = {
        "metal/Steel.mdl": 'import ::df::*; using ..::Base import *; import .::noise::f; texture_2d("./maps/a.png")',
        "metal/noise.mdl": "",
        "metal/maps/a.png": "a",
        "Base.mdl": 'texture_2d("b.png")',
        "b.png": "b",
    }
    for name, content in {**needed, "metal/Unused.mdl": ""}.items():
        write(tmp_path / "looks" / name, content)
    stage, _ = bundle(write(tmp_path / "a.usda", 'def "A" {asset x = @./looks/metal/Steel.mdl@;}'), tmp_path / "out")
    assert stage.GetAttributeAtPath("/A.x").Get().path == "./assets/metal/Steel.mdl"
    assert files(tmp_path / "out/assets") == needed


@pytest.fixture
def repackaged(shared, tmp_path):
    layer, crate = flatten_stage(shared / "animated/InterpolationTest.usdz"), tmp_path / "work/scene.usdc"
    with collecting() as warnings:
        gather_assets(layer, crate, crate.parent / "assets")
    assert warnings == []
    layer.Export(str(crate))
    package(crate, tmp_path / "out.usdz")
    shutil.rmtree(crate.parent)
    return tmp_path / "out.usdz"


def test_a_texture_goes_from_one_package_to_another(shared, repackaged):
    stage = Usd.Stage.Open(str(repackaged))
    (texture,) = [each.Get() for prim in stage.Traverse() if (each := prim.GetAttribute("inputs:file"))]
    member = Ar.SplitPackageRelativePathInner(texture.resolvedPath)[1]
    with zipfile.ZipFile(repackaged) as archive, zipfile.ZipFile(shared / "animated/InterpolationTest.usdz") as source:
        assert archive.read(member) == source.read(source.namelist()[1])
        for entry in archive.infolist():
            lengths = struct.unpack_from("<HH", repackaged.read_bytes(), entry.header_offset + 26)
            assert (entry.header_offset + 30 + sum(lengths)) % 64 == 0


def test_the_validators_find_nothing_new_in_a_package(shared, repackaged):
    assert complaints(repackaged) == complaints(shared / "animated/InterpolationTest.usdz")


def test_a_package_that_cannot_be_written_says_why(tmp_path):
    crate = write(tmp_path / "work/scene.usdc", "")
    with pytest.raises(WriteError, match="Part of that path is a file"):
        simtake.export(simtake.Take.from_arrays(["/a"], [0], [[[0, 0, 0]]], [[[1, 0, 0, 0]]]), crate / "out.usdz")
