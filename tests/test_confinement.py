"""A recording from a stranger cannot lead to a file outside its folder. Each test makes its own canary to look for."""

import json
import shutil
import zipfile
from tempfile import TemporaryDirectory

import h5py
import numpy as np
import pytest
from PIL import Image
from pxr import Sdf, Usd

import simtake
from simtake.cli import run
from simtake.core.file_access import OutsideError
from simtake.core.series import Series
from simtake.formats.export_many import export_many
from simtake.geometry.pose import Pose
from simtake.layouts.jsonl import write_layouts
from simtake.layouts.layout import Layout
from simtake.parallel import Workers

from support import served, usda

CANARY = "canary_7f3a91"
MOVING = """def Cube "cube" { double3 xformOp:translate.timeSamples = {0: (0, 0, 0), 9: (1, 0, 0)}
uniform token[] xformOpOrder = ["xformOp:translate"] }"""
MODEL = (
    '<mujoco>{}<worldbody><body name="ball"><freejoint name="free"/><geom size=".1" {}/></body></worldbody></mujoco>'
)
MOTOR = '<actuator><motor joint="free"/></actuator>'
TETRAHEDRON = "v 0 0 0\nv .1 0 0\nv 0 .1 0\nv 0 0 .1\nf 1 3 2\nf 1 2 4\nf 1 4 3\nf 2 3 4\n"


def export_opened(path, **options):
    """Reading is allowed; passing it on is not."""
    with simtake.open(path, **options) as recording, TemporaryDirectory() as folder:
        simtake.export(recording[0], f"{folder}/clip.usdz")


@pytest.fixture
def private(tmp_path):
    """A folder beside the stranger's, in which every file holds the canary."""
    (folder := tmp_path / "private").mkdir()
    for name in ("key.txt", "tile.1001.png", "helper.mdl"):
        (folder / name).write_text(CANARY)
    for name in ("layer.usda", "clip.1.usda"):
        usda(folder / name, f'def Xform "World" {{ def Cube "{CANARY}" {{ }} }}')
    (folder / "part.xml").write_text(f'<mujoco><custom><text name="a" data="{CANARY}"/></custom></mujoco>')
    with zipfile.ZipFile(folder / "pack.usdz", "w") as package:
        package.write(folder / "layer.usda", "layer.usda")
        package.write(folder / "key.txt", "key.txt")
    return folder


@pytest.fixture
def gift(tmp_path):
    (folder := tmp_path / "gift").mkdir()
    return folder


@pytest.fixture
def out(tmp_path):
    (folder := tmp_path / "out").mkdir()
    return folder


def scene(file, prim='def "a" {}', more=""):
    return usda(file, f'def Xform "World" {{ {MOVING}\n{prim} }}', more=more)


def naming(file, path):
    return scene(file, f'def "a" {{ asset file = @{path}@ }}')


def session(folder, **fields):
    """A recording folder without USD takes, whose stage the test then replaces."""
    positions, wxyzs = np.arange(6.0).reshape(2, 1, 3), np.tile([1.0, 0, 0, 0], (2, 1, 1))
    take = simtake.Take.from_arrays(["/World/cube"], [0, 1], positions, wxyzs, **fields)
    simtake.export(take, folder / "episodes.hdf5")
    return folder / "episodes.stage.usd"


def leaks(folder):
    """Text formats and uncompressed packages show the canary as it is."""
    return [file.name for file in folder.rglob("*") if file.is_file() and CANARY.encode() in file.read_bytes()]


def linked(file, target):
    try:
        file.symlink_to(target)
    except OSError:
        pytest.skip("this user may not make symbolic links")


CLIPS = 'def "a" (clips = {{ dictionary default = {{ {}\nstring primPath = "/World" }} }}) {{}}'
TEMPLATE = 'string templateAssetPath = "../private/clip.#.usda"\ndouble templateStride = 1'
WAYS = {
    "a relative path": ('def "a" { asset f = @../private/key.txt@ }', "", "key.txt"),
    "an absolute path": ('def "a" { asset f = @PRIVATE/key.txt@ }', "", "key.txt"),
    "the working folder": ('def "a" { asset f = @key.txt@ }', "", "key.txt"),
    "an array": ('def "a" { asset[] f = [@../private/key.txt@] }', "", "key.txt"),
    "a time sample": ('def "a" { asset f.timeSamples = {3: @../private/key.txt@} }', "", "key.txt"),
    "tiles": ('def "a" { asset f = @../private/tile.<UDIM>.png@ }', "", "tile.1001.png"),
    "a package": ('def "a" { asset f = @../private/pack.usdz[key.txt]@ }', "", "pack.usdz"),
    "a module's import": ('def "a" { asset f = @./import.mdl@ }', "", "helper.mdl"),
    "a module's resource": ('def "a" { asset f = @./resource.mdl@ }', "", "key.txt"),
    "a sublayer": ("", "subLayers = [@../private/layer.usda@]", "layer.usda"),
    "format arguments": ("", "subLayers = [@../private/layer.usda:SDF_FORMAT_ARGS:a=b@]", "layer.usda"),
    "a reference": ('def "a" (references = @../private/layer.usda@) {}', "", "layer.usda"),
    "a payload": ('def "a" (payload = @PRIVATE/pack.usdz@) {}', "", "pack.usdz"),
    "a second layer": ('def "a" (references = @./deep/inner.usda@) {}', "", "key.txt"),
    "a layer in a package": ('def "a" (references = @./deep/inner.usdz@) {}', "", "key.txt"),
    "a variant": ('def "a" { variantSet "v" = { "x" { asset f = @../private/key.txt@ } } }', "", "key.txt"),
    "a clip": (CLIPS.format("asset[] assetPaths = [@../private/clip.1.usda@]"), "", "clip.1.usda"),
    "a clip template": (CLIPS.format(TEMPLATE), "", "clip.1.usda"),
}


@pytest.mark.parametrize("way", WAYS)
def test_each_way_out_of_the_folder_is_refused_and_listed(way, gift, private, monkeypatch):
    prim, more, name = WAYS[way]
    monkeypatch.chdir(private)
    (gift / "import.mdl").write_text("mdl 1.6; import ..::private::helper::*;")
    (gift / "resource.mdl").write_text('mdl 1.6; texture_2d("../private/key.txt")')
    (gift / "deep").mkdir()
    with zipfile.ZipFile(gift / "deep/inner.usdz", "w") as package:
        package.write(naming(gift / "deep/inner.usda", (private / "key.txt").as_posix()), "inner.usda")
    file = scene(gift / "clip.usda", prim.replace("PRIVATE", private.as_posix()), more)
    with pytest.raises(OutsideError, match="--allow-outside") as refusal:
        export_opened(file)
    assert f": {private / name}. " in str(refusal.value)
    for allowed in (True, private, [gift, str(private)]):
        assert simtake.open(file, allow_outside=allowed)[0].paths[0] == "/World/cube"
    with pytest.raises(OutsideError):
        export_opened(file, allow_outside=gift / "deep")


@pytest.mark.parametrize("said", ['asset f = @`"${UP}/key.txt"`@', 'def "b" (references = @`"${UP}/layer.usda"`@) {}'])
def test_variables_that_another_layer_sets_are_followed(said, gift, private):
    (gift / "inner.usda").write_text(f'#usda 1.0\ndef "a" {{\n{said}\n}}\n')
    variables = 'subLayers = [@./inner.usda@]\nexpressionVariables = {\nstring UP = "../private"\n}'
    with pytest.raises(OutsideError, match="private"):
        export_opened(scene(gift / "clip.usda", more=variables))


@pytest.mark.parametrize("path", ["./wood.png", "./maps/key.txt", "./maps/../private/key.txt", "./t.<UDIM>.png"])
def test_links_count_as_what_they_lead_to(path, gift, private):
    for name, target in {"wood.png": private / "key.txt", "t.1002.png": private / "key.txt", "maps": private}.items():
        linked(gift / name, target)
    with pytest.raises(OutsideError, match=r"private.key\.txt"):
        export_opened(naming(gift / "clip.usda", (gift / path).as_posix() if ".." in path else path))


def test_what_is_hidden_beside_a_download_is_outside(gift):
    (gift / ".keys").mkdir()
    (gift / ".keys/id").write_text(CANARY)
    with pytest.raises(OutsideError, match=r"\.keys.id"):
        export_opened(naming(gift / "clip.usda", "./.keys/id"))


def test_a_path_is_not_tried_beside_other_layers_or_the_output(gift, private, out):
    (gift / "deep").mkdir()
    (out / "notes.txt").write_text(CANARY)
    samples = "asset f.timeSamples = {3: @../private/key.txt@, 4: @notes.txt@}"
    usda(gift / "deep/inner.usda", f'def "World" {{ def "a" {{ {samples} }} }}')
    file = scene(gift / "clip.usda", 'def "a" { asset f }', "subLayers = [@./deep/inner.usda@]")
    assert "2 textures or other assets are missing" in simtake.export(simtake.open(file), out / "clip.usda")[0]
    assert leaks(out) == ["notes.txt"]


def test_a_path_that_is_stored_under_another_type_is_not_followed(gift, private, out):
    layer = Sdf.Layer.FindOrOpen(str(naming(gift / "inner.usda", "../private/key.txt")))
    layer.GetAttributeAtPath("/World/a.file").SetInfo("typeName", "float")
    layer.Export(str(gift / "inner.usdc"))
    file = scene(gift / "clip.usda", 'def "a" { asset file }', "subLayers = [@./inner.usdc@]")
    with pytest.raises(simtake.SimtakeError, match=r"not an asset|outside its folder"):
        simtake.export(simtake.open(file), out / "clip.usdz")
    assert not leaks(out)


@pytest.mark.parametrize("target", [None, "blender"])
def test_a_recorded_value_cannot_have_a_file_copied(target, gift, private, out):
    value = Series(np.zeros(1), [(private / "key.txt").as_posix()], "held", "asset")
    session(gift, properties={"/World/cube.file": value})
    with simtake.open(gift) as recording:
        simtake.export(recording, out / "clip.usdz", target=target)
    assert not leaks(out)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["session", "file", "take", "takes"])
def test_no_command_passes_on_an_outside_file_until_it_is_allowed(kind, gift, private, out, capsys):
    stage = session(gift) if kind == "session" else gift / "Stage.usd"
    scene(stage, 'def "a" (references = @../private/layer.usda@) { asset f = @../private/key.txt@ }')
    overs = 'over "World" { over "cube" { double3 xformOp:translate.timeSamples = {0: (0, 0, 0), 9: (2, 0, 0)} } }'
    take = usda(gift / "TimeSample_tk001.usd", overs) if kind.startswith("take") else None
    source = {"file": stage, "take": take}.get(kind, gift)
    exports = [["export", source, out / f"clip.{suffix}"] for suffix in ("usda", "usdz", "hdf5", "html", "mcap", "png")]
    for command in (*exports, ["merge", out / "all", source], ["studio", source, "--no-open", "--port", "0"]):
        assert run(list(map(str, command))) == 2
        assert "key.txt" in capsys.readouterr().err
    run(["info", str(source), "--json"])
    assert CANARY not in "".join(capsys.readouterr())
    assert not list(out.iterdir())
    assert run(["export", "--allow-folder", str(private), str(source), str(out / "clip.usda")]) == 0
    assert run(["merge", "--allow-outside", str(out / "all"), str(source), "--no-usd"]) == 0
    assert leaks(out).count("key.txt") == 2
    assert "clip.usda" in leaks(out)


def test_the_studio_serves_an_outside_layer_only_if_it_is_allowed(gift, private):
    file = scene(gift / "clip.usda", 'def "a" (references = @../private/layer.usda@) {}')
    with pytest.raises(OutsideError):
        simtake.studio(scene(gift / "plain.usda"), open_browser=False, port=0, compare=file)
    with simtake.studio(file, open_browser=False, port=0, allow_outside=[private]) as studio:
        assert CANARY.encode() in served(studio, "/api/scene?take=0")


def test_a_stage_that_the_user_gives_is_theirs(gift, private, out):
    session(gift)
    mine = naming(out / "mine.usda", "../private/key.txt")
    above = usda(gift / "above.usda", 'over "World" {}', more="subLayers = [@../out/mine.usda@]")
    for number, source in enumerate((gift, above, mine)):
        with simtake.open(source, stage=mine) as recording:
            simtake.export(recording, out / f"{number}.usdz")
    assert sorted(leaks(out)) == ["0.usdz", "1.usdz", "2.usdz"]


def test_files_in_and_below_its_folder_need_no_permission(gift, out, shared):
    (gift / "deep").mkdir()
    (gift / "wood.png").write_text(CANARY)
    naming(gift / "deep/inner.usda", "../wood.png")
    file = scene(gift / "clip.usda", 'def "a" (references = @./deep/inner.usda@) { asset f = @../absent.png@ }')
    simtake.export(simtake.open(file), out / "clip.usda")
    assert leaks(out) == ["wood.png"]
    for each in [*(shared / "baked").glob("*.usd*"), *(shared / "episodes").glob("*.hdf5")]:
        with simtake.open(each) as recording:
            assert not [warning for warning in recording.warnings if "outside its folder" in warning]


@pytest.mark.parametrize("name", ["../private/layer.usda", "link.usda"])
def test_a_stage_that_a_session_names_outside_is_left_out_with_a_warning(name, gift, private, out):
    session(gift)
    linked(gift / "link.usda", private / "layer.usda")
    with h5py.File(gift / "episodes.hdf5", "a") as file:
        file.attrs["stage_snapshot"] = name
    with simtake.open(gift) as recording:
        assert str(private / "layer.usda") in recording.warnings[0]
        simtake.export(recording, out / "clip.usda")
        with simtake.studio(recording, open_browser=False, port=0) as studio:
            assert CANARY.encode() not in served(studio, "/api/scene?take=0")
    assert not leaks(out)
    with simtake.open(gift, allow_outside=private) as recording:
        assert Usd.Stage.Open(str(recording[0].stage)).GetPrimAtPath(f"/World/{CANARY}")


@pytest.fixture
def simulated(tmp_path, gift):
    (model := tmp_path / "ball.xml").write_text(MODEL.format(MOTOR, ""))
    assert run(["record", str(model), "--out", str(gift), "--seconds", "0.1"]) == 0
    return gift


def restate(folder, **facts):
    with h5py.File(folder / "episodes.hdf5", "a") as file:
        file["manifest/simtake"][()] = json.dumps(json.loads(file["manifest/simtake"][()]) | facts)


def test_a_model_outside_is_named_and_never_copied(simulated, private, out):
    restate(simulated, model="../private/key.txt")
    assert str(private / "key.txt") in simtake.merge(out / "all", [simulated], usd=False)[0]
    assert not leaks(out)


def test_a_folder_of_sources_that_is_a_link_is_not_copied(simulated, private, out):
    (simulated / "assets/source").rename(simulated / "kept")
    linked(simulated / "assets/source", simulated.parent)
    restate(simulated, source="assets/source/gift/kept/ball.xml")
    simtake.merge(out / "all", [simulated], usd=False)
    assert not leaks(out)


def test_a_kept_source_cannot_include_an_outside_file(simulated, private, out, capsys):
    source = simulated / "assets/source/ball.xml"
    for name in ("key.txt", "part.xml"):
        source.write_text(MODEL.format(MOTOR + f'<include file="{private / name}"/>', ""))
        assert run(["export", str(simulated), str(out / f"{name}.hdf5"), "--format", "robomimic"]) == 0
        assert name in (said := "".join(capsys.readouterr()))
        assert CANARY not in said
    assert not leaks(out)
    next(simulated.glob("assets/*.mjb")).unlink()
    with pytest.raises(simtake.SimtakeError, match=r"names files outside.*part\.xml"):
        simtake.verify(simulated)


def test_a_demo_reads_its_meshes_from_outside_only_if_that_is_allowed(gift, private, out):
    (private / "tip.obj").write_text(TETRAHEDRON)
    Image.new("RGB", (2, 2)).save(private / "photo.png")
    assets = f'<mesh name="tip" file="{private}/tip.obj"/><texture name="t" type="2d" file="../private/photo.png"/>'
    with h5py.File(file := gift / "demo.hdf5", "w") as demos:
        demos["data/demo_0/states"] = np.tile([0, 0, 0, 0, 1.0, *[0] * 9], (3, 1))
        demos["data/demo_0"].attrs["model_file"] = MODEL.format(f"<asset>{assets}</asset>", 'type="mesh" mesh="tip"')
    with simtake.open(file) as recording:
        assert (recording[0].stage, recording[0].positions.shape) == (None, (3, 1, 3))
        with pytest.raises(simtake.SimtakeError, match=r"photo\.png.*tip\.obj.*--allow-outside.*--assets"):
            simtake.export(recording, out / "clip.usda")
    for options in ({"allow_outside": private}, {"assets": private}):
        with simtake.open(file, **options) as recording:
            assert recording[0].stage.is_file()


@pytest.mark.slow
@pytest.mark.parametrize("spec", ["../private/spec.yaml", "spec.yaml"])
def test_the_spec_that_layouts_record_is_confined(spec, gift, private):
    (private / "thing.xml").write_text(MODEL.format("", f'name="{CANARY}"'))
    slab, thing = {"id": "slab", "asset": {"box": [1, 1, 0.1]}}, {"id": "thing", "asset": "../private/thing.xml"}
    (gift / spec).write_text(json.dumps({"env_name": "slab", "background": slab, "objects": [thing]}))
    layout = Layout("layout_000000", {"thing": Pose((0, 0, 0.2))}, provenance={"env_spec": spec})
    file = write_layouts(gift / "layouts.jsonl", [layout])
    said = pytest.warns(simtake.SimtakeWarning, match=r"outside its folder.*private.(spec\.yaml|thing\.xml)")
    with said, simtake.studio(file, open_browser=False, port=0) as studio:
        assert CANARY.encode() not in served(studio, "/api/scene?take=0")
    with simtake.studio(file, open_browser=False, port=0, allow_outside=private) as studio:
        assert CANARY.encode() in served(studio, "/api/scene?take=0")


class Elsewhere(Workers):
    """Has its files sent, as to another machine, and keeps a copy of what was."""

    is_remote, shares_disk = True, False

    def __init__(self, copies):
        self.copies = copies

    def bundle(self, paths):
        bundle = super().bundle(paths)
        shutil.copytree(bundle.find(paths[0]).parent, self.copies, dirs_exist_ok=True)
        return bundle


@pytest.mark.parametrize("way", ["link", "stage"])
def test_workers_are_sent_outside_files_only_if_that_is_allowed(way, gift, private, out):
    stage, workers = session(gift), Elsewhere(out / "sent")
    if way == "link":
        linked(gift / "notes.txt", private / "key.txt")
    else:
        naming(stage, "../private/key.txt")
    (refused,) = export_many([gift], out, "usdz", workers=workers)
    assert str(private / "key.txt") in refused.error
    assert not leaks(out)
    (done,) = export_many([gift], out, "usdz", workers=workers, reading={"allow_outside": private})
    assert done.error is None
    assert sorted(leaks(out)) == (["notes.txt"] if way == "link" else ["gift.usdz", "key.txt"])


@pytest.mark.parametrize(
    ("allowed", "message"), [(1, "True, a folder or"), ([""], "True, a"), ("nowhere", "not exist")]
)
def test_a_permission_that_names_no_folder_is_refused(allowed, message, gift):
    with pytest.raises(simtake.SimtakeError, match=message):
        simtake.open(scene(gift / "clip.usda"), allow_outside=allowed)


def test_a_users_own_scene_with_props_beside_it_is_still_read_but_not_served(tmp_path):
    (tmp_path / "shots").mkdir()
    moves = "double3 xformOp:translate.timeSamples = {0: (0, 0, 0), 24: (1, 0, 0)}"
    usda(tmp_path / "cup.usda", f'def Cube "cup" {{ {moves}\n uniform token[] xformOpOrder = ["xformOp:translate"] }}')
    shot = usda(tmp_path / "shots/shot.usda", 'def "cup" (references = @../cup.usda@</cup>) {}')
    assert run(["info", str(shot)]) == run(["diff", str(shot), str(shot)]) == 0
    with simtake.open(shot) as recording:
        assert recording[0].positions[-1, 0].tolist() == [1, 0, 0]
        for source in (recording, recording[0], [recording[0]]):
            with pytest.raises(OutsideError, match=r"cup\.usda"):
                simtake.studio(source, open_browser=False, port=0)
            with pytest.raises(OutsideError, match=r"cup\.usda"):
                simtake.export(source, tmp_path / "clip.html")


def test_a_source_whose_meshes_lie_in_a_hidden_folder_is_still_the_recordings_own(tmp_path):
    (tmp_path / ".venv").mkdir()
    (tmp_path / ".venv/tip.obj").write_text(TETRAHEDRON)
    (model := tmp_path / "arm.xml").write_text(
        f'<mujoco><asset><mesh name="tip" file="{tmp_path}/.venv/tip.obj"/></asset><worldbody><body name="arm">'
        '<joint name="j"/><geom type="mesh" mesh="tip"/></body></worldbody>'
        '<actuator><motor joint="j"/></actuator></mujoco>'
    )
    assert run(["record", str(model), "--out", str(tmp_path / "run"), "--seconds", "0.1", "--no-usd"]) == 0
    assert run(["export", str(tmp_path / "run"), str(tmp_path / "demo.hdf5"), "--format", "robomimic"]) == 0
    with h5py.File(tmp_path / "demo.hdf5") as demos:
        assert ".venv/tip.obj" in demos["data/demo_0"].attrs["model_file"]
