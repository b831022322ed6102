"""The viewport alone in Chromium: its poses against OpenUSD's, and its pictures by their pixels."""

import base64
import io
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from pxr import Usd, UsdGeom

import simtake
from simtake.core.arrangement import Arrangement, Lane, arrange_one
from simtake.core.series import Series
from simtake.display import Display

from support import assert_poses, need, usd_poses, usda

STUDIO = Path(__file__).resolve().parents[2] / "studio"
SIDE = 160
"""Pixels each way. `/World/Top` sees 4 m each way, so a metre is 40 of them."""

TOP = """def Camera "Top" {token projection = "orthographic"
    float horizontalAperture = 40
    float verticalAperture = 40
    double3 xformOp:translate = (0, 0, 10)
    uniform token[] xformOpOrder = ["xformOp:translate"]}"""


@pytest.fixture(scope="module")
def bundle(built):
    need(npm := shutil.which("npm"), "npm is needed to bundle the viewport")
    if not (STUDIO / "node_modules").is_dir():
        subprocess.run([npm, "install"], cwd=STUDIO, check=True)
    command = [npm, "exec", "--no", "--", "esbuild", "src/viewport/index.ts", "--bundle", "--global-name=studio"]
    return subprocess.run(command, cwd=STUDIO, check=True, capture_output=True, encoding="utf-8").stdout


class View:
    """Drives a viewport, which scripts know as `view`, with its take's frames as `chunk`."""

    def __init__(self, page, bundle):
        self.page = page
        page.set_viewport_size({"width": SIDE, "height": SIDE})
        page.set_content('<body style="margin: 0"><div style="height: 100vh"></div>')
        page.add_script_tag(content=bundle)
        self.run("""window.view = new studio.Viewport(document.querySelector("div"));
            document.querySelector("svg").remove();
            window.bytes = (text) => Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0)).buffer;""")

    def run(self, script, argument=None):
        return self.page.evaluate(f"async (argument) => {{ {script} }}", argument)

    def load(self, arrangement, then=""):
        display = Display(arrangement)
        blobs = [base64.b64encode(each).decode() for each in (display.scene(), display.chunk(0, len(display.times)))]
        script = "window.scene = bytes(argument[0]); window.chunk = studio.decodeChunk(bytes(argument[1]));"
        return self.run(f"{script} await view.load(scene); {then}", blobs)

    def image(self, script):
        drawn = "new Promise((done) => { view.onDrawn = () => done(document.querySelector('canvas').toDataURL()); })"
        address = self.run(f"{script}; return {drawn};")
        return Image.open(io.BytesIO(base64.b64decode(address.partition(",")[2]))).convert("RGB")

    def picture(self, script=""):
        """Gives the colour at a place in metres, as seen from the top camera."""
        image = self.image(f"view.lookThrough('/World/Top'); {script}")
        return lambda x, y: hue(image.getpixel(pixel(x, y)))


def pixel(x, y):
    return round(SIDE / 2 + 40 * x), round(SIDE / 2 - 40 * y)


def hue(colour):
    """The letters of the channels that stand out, or nothing for the dark background."""
    return "".join(name for name, level in zip("rgb", colour, strict=True) if level > max(90, 0.6 * max(colour)))


def cube(name, x, y, colour, more=""):
    return f"""def Cube "{name}" {{double size = 0.5
        color3f[] primvars:displayColor = [{colour}]
        double3 xformOp:translate = ({x}, {y}, 0.5)
        uniform token[] xformOpOrder = ["xformOp:translate"]
        {more}}}"""


def sliding(stage, xs, **fields):
    positions, wxyzs = [[[x, 0, 0.5]] for x in xs], [[[1, 0, 0, 0]]] * len(xs)
    return simtake.Take.from_arrays(["/World/Body"], np.arange(len(xs)), positions, wxyzs, stage=stage, **fields)


@pytest.fixture
def view(page, bundle):
    return View(page, bundle)


def test_every_prim_stands_where_openusd_puts_it(view, shared):
    for name in ("baked/two_robots.usda", "baked/usd_carry.usda", "animated/InterpolationTest.usdz"):
        stage = Usd.Stage.Open(str(shared / name))
        paths = [str(each.GetPath()) for each in stage.Traverse() if each.IsA(UsdGeom.Xformable)]
        with simtake.open(shared / name) as recording:
            take = recording[0]
            frame = len(take.times) * 2 // 3
            poses = view.load(
                arrange_one(take), f"view.show(chunk, {frame}, 0); return {paths}.map((p) => view.poseOf(p));"
            )
        drawn = [[[pose[key] for pose in poses]] for key in ("position", "wxyz")]
        assert_poses(drawn, usd_poses(stage, paths, [take.start_time + take.times[frame]]), 1e-4)


def test_poses_visibility_scale_colour_and_lens_change_the_picture(view, tmp_path):
    Image.fromarray(np.uint8([[[255, 0, 0]] * 8] * 4 + [[[0, 255, 0]] * 8] * 4)).save(tmp_path / "flag.png")
    flag = """def Mesh "Flag" (prepend apiSchemas = ["MaterialBindingAPI"]) {
        point3f[] points = [(1, -2, 0.1), (2, -2, 0.1), (2, -1, 0.1), (1, -1, 0.1)]
        int[] faceVertexCounts = [4]
        int[] faceVertexIndices = [0, 1, 2, 3]
        texCoord2f[] primvars:st = [(0, 0), (1, 0), (1, 1), (0, 1)] (interpolation = "faceVarying")
        rel material:binding = </World/M>}
    def Material "M" {token outputs:surface.connect = </World/M/S.outputs:surface>
        def Shader "S" {uniform token info:id = "UsdPreviewSurface"
            color3f inputs:diffuseColor.connect = </World/M/T.outputs:rgb>
            token outputs:surface}
        def Shader "T" {uniform token info:id = "UsdUVTexture"
            asset inputs:file = @./flag.png@
            float3 outputs:rgb}}
    def Points "Dot" {point3f[] points = [(-1.5, -1.5, 0.5)]
        float[] widths = [0.5]
        color3f[] primvars:displayColor = [(0, 0, 1)]}"""
    shapes = cube("Body", 0, 0, (1, 0, 0)) + cube("Lamp", 1.5, 1.5, (0, 1, 0))
    shapes += f'def Xform "Group" {{{cube("Child", -1.5, 1.5, (0, 0, 1))}}}'
    stage = usda(tmp_path / "scene.usda", f'def Xform "World" {{{TOP}{shapes}{flag}}}')
    changes = {
        "/World/Group.visibility": (1, "invisible"),
        "/World/Body.xformOp:scale": (1, np.array([-1.0, 3, 1])),
        "/World/Lamp.primvars:displayColor": (1, np.array([[1.0, 0, 1]])),
        "/World/Dot.points": (1, np.array([[-0.5, -1.5, 0.5]])),
        "/World/Top.horizontalApertureOffset": (2, 10.0),
    }
    properties = {path: Series(np.array([time]), [value], "held") for path, (time, value) in changes.items()}
    view.load(arrange_one(sliding(stage, [-1, 1, 1], properties=properties)))

    at = view.picture("view.show(chunk, 0, 0)")
    assert [at(-1, 0), at(-1, 0.6), at(1, 0), at(-1.5, 1.5), at(1.5, 1.5)] == ["r", "", "", "b", "g"]
    assert [at(1.5, -1.25), at(1.5, -1.75), at(-1.4, -1.5), at(-1.1, -1.5)] == ["r", "g", "b", ""]
    at = view.picture("view.show(chunk, 1, 0)")
    assert [at(-1, 0), at(1, 0), at(1, 0.6), at(-1.5, 1.5), at(1.5, 1.5)] == ["", "r", "r", "", "rb"]
    assert [at(-1.5, -1.5), at(-0.5, -1.5)] == ["", "b"]
    assert view.run("return ['Group/Child', 'Lamp'].map((name) => view.isVisible(`/World/${name}`))") == [False, True]
    at = view.picture("view.show(chunk, 2, 0)")
    assert [at(0, 0), at(1, 0)] == ["r", ""]
    at = view.picture("view.show(chunk, 0, 0.25)")
    assert [at(-0.5, 0), at(-1, 0), at(-1.5, 1.5)] == ["r", "", "b"]


def test_clicks_select_and_outline_while_ghosts_and_trails_show_other_times(view, tmp_path):
    body = f'def Xform "Body" {{def Cube "Skin" {{double size = 0.5}}}}{cube("Rock", 0, 1.5, (0, 1, 0))}'
    view.load(arrange_one(sliding(usda(tmp_path / "scene.usda", f'def Xform "World" {{{TOP}{body}}}'), [-1.5, 1.5])))
    at = view.picture("view.show(chunk, 0, 0); window.picked = []; view.onSelect = (path) => picked.push(path)")
    assert [at(-1.5, 0.27), at(0.5, 0), at(1.5, 0.15)] == ["", "", ""]
    for place in ((0, 1.5), (1, -1), (-1.5, 0)):
        view.page.mouse.click(*pixel(*place))
    assert view.run("return picked") == ["/World/Rock", None, "/World/Body"]
    at = view.picture("await view.loadGhost(scene); view.showGhost(chunk, 1, 0); view.setTrail([chunk], null)")
    assert [at(-1.5, 0.27), at(0.5, 0), at(1.5, 0.15), at(0, 1.5)] == ["rg", "rg", "gb", "g"]
    at = view.picture("await view.loadGhost(null); view.setTrail([], null); view.select(null)")
    assert [at(-1.5, 0.27), at(0.5, 0), at(1.5, 0.15)] == ["", "", ""]
    at = view.picture("view.lookThrough(null); view.follow('/World/Body'); view.show(chunk, 1, 0)")
    assert at(0, 0) == "rgb"


def test_a_scene_at_utm_distances_is_drawn_as_it_is_at_the_origin(view, tmp_path):
    """Float32 has steps of 0.25 m there, which is ten pixels. The stage's unit is not a float32 either."""

    def pictures(place):
        shapes = f"""{cube("Body", 0, 0, (1, 0, 0))}{cube("Rock", 0.13, 1.37, (0, 1, 0))}{TOP.replace("40", "4000")}
        def Points "Dot" {{point3f[] points = [(-1.37, -1.13, 0.5)]
            float[] widths = [0.5]}}
        def Cube "Lift" {{double size = 0.3
            double3 xformOp:translate.timeSamples = {{0: (1.13, -1, 0.5), 1000: (1.13, 9, 0.5)}}
            uniform token[] xformOpOrder = ["xformOp:translate"]}}"""
        world = f"""def Xform "World" {{double3 xformOp:translate = {tuple((100 * place).tolist())}
            double3 xformOp:scale = (100, 100, 100)
            uniform token[] xformOpOrder = ["xformOp:translate", "xformOp:scale"]
            {shapes}}}"""
        file = usda(tmp_path / f"{place[0]:.0f}.usda", world, units="metersPerUnit = 0.01")
        take = sliding(file, [-0.37, 0.11, 0.63])
        view.load(arrange_one(replace(take, positions=take.positions + place)), "await view.loadGhost(scene)")
        scripts = [
            "view.select(null); view.lookThrough('/World/Top'); view.show(chunk, 0, 0.3); view.showGhost(chunk, 2, 0)",
            "view.setTrail([chunk], null); view.show(chunk, 1, 0.1)",
            "view.lookThrough(null); view.frameSelection()",
        ]
        images = [np.asarray(view.image(script), int) for script in scripts]
        view.image("view.lookThrough('/World/Top'); view.onSelect = (path) => { window.picked = path; }")
        view.page.mouse.click(*pixel(0.13 + 0.2, 1.37 + 0.2))
        assert view.run("return picked") == "/World/Rock"
        return images

    for near, far in zip(pictures(np.zeros(3)), pictures(np.array([500_000.0, 4_000_000, 0])), strict=True):
        assert near.std() > 10 and (np.abs(near - far).max(axis=2) > 40).sum() < 10


def test_environments_without_a_stage_and_a_take_without_frames(view):
    lanes = [Lane(sliding(None, [0, 1], env=env, origin=np.array([0, env, 0]))) for env in (2, 5)]
    view.load(Arrangement(lanes, True, 0), "view.show(chunk, 0, 0.5)")
    assert view.run("return view.poseOf('/World/envs/env_5/Body').position") == pytest.approx([0.5, 5, 0.5])
    prims = view.run("return view.prims")
    assert [prim["path"] for prim in prims if prim["animated"]] == [f"/World/envs/env_{env}/Body" for env in (2, 5)]
    assert all(prims[prim["parent"]]["path"] == prim["path"].rpartition("/")[0] for prim in prims[1:])
    empty = simtake.Take.from_arrays([], [], np.empty((0, 0, 3)), np.empty((0, 0, 4)))
    view.load(arrange_one(empty), "view.show(chunk, 0, 0); await new Promise((done) => { view.onDrawn = done; })")
    assert view.run("view.dispose(); return document.querySelector('canvas')") is None


def test_a_browser_without_webgl_is_told_so(view):
    script = """HTMLCanvasElement.prototype.getContext = () => null;
        try { new studio.Viewport(document.body); } catch (error) { return error.message; }"""
    assert "WebGL 2 is missing or switched off" in view.run(script)
