"""What a display sends, read back with plain NumPy and checked against OpenUSD and arithmetic."""

import io
import json
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from pxr import Usd, UsdGeom, UsdSkel

import simtake
from simtake.core.arrangement import Arrangement, Lane, arrange_one
from simtake.core.errors import InputError, OutOfRangeError
from simtake.core.lazy import LazyArray
from simtake.core.series import Series
from simtake.display import Display

from support import random_motion, usda, visible_shapes

QUAD = """
point3f[] points = [(0, 0, 0), (1, 0, 0), (1, 1, 0), (0, 1, 0)]
int[] faceVertexCounts = [4]
int[] faceVertexIndices = [0, 1, 2, 3]
"""


def unpack(data):
    length = int.from_bytes(data[:4], "little")

    def revive(item):
        if "$" not in item:
            return item
        kind, offset, count = item["$"]
        return np.frombuffer(data, f"<{kind}", count, 4 + length + offset)

    return json.loads(data[4 : 4 + length], object_hook=revive)


def still(stage, frames=1, paths=(), **fields):
    poses = random_motion(np.random.default_rng(0), frames, len(paths))
    return simtake.Take.from_arrays(paths, np.arange(frames) / 10, *poses, stage=stage, **fields)


def display_of(tmp_path, body, frames=1, **fields):
    return Display(arrange_one(still(usda(tmp_path / "scene.usda", f'def Xform "World" {{{body}}}'), frames, **fields)))


def corners(geometry, name="positions"):
    """(triangles, 3, width) values."""
    return geometry[name].reshape(len(geometry["positions"]) // 3, -1)[geometry["indices"].reshape(-1, 3)]


def areas(geometry):
    a, b, c = corners(geometry).swapaxes(0, 1)
    return np.cross(b - a, c - a) / 2


def textured(name, file, more=""):
    return f"""
    def Mesh "{name}" (prepend apiSchemas = ["MaterialBindingAPI"]) {{{QUAD}
        texCoord2f[] primvars:st = [(0, 0), (1, 0), (1, 1), (0, 1)] (interpolation = "vertex")
        rel material:binding = <M>
        def Material "M" {{
            token outputs:surface.connect = </World/{name}/M/S.outputs:surface>
            def Shader "S" {{uniform token info:id = "UsdPreviewSurface"
                color3f inputs:diffuseColor = (0.5, 0.25, 0)
                color3f inputs:diffuseColor.connect = </World/{name}/M/T.outputs:rgb>
                token outputs:surface}}
            def Shader "T" {{uniform token info:id = "UsdUVTexture"
                asset inputs:file = @{file}@
                float2 inputs:st.connect = </World/{name}/M/X.outputs:result>
                float3 outputs:rgb}}
            def Shader "X" {{uniform token info:id = "UsdTransform2d"
                {more}
                float2 outputs:result}}
        }}
    }}"""


@pytest.mark.parametrize(("orientation", "up"), [("rightHanded", 1), ("leftHanded", -1)])
def test_a_concave_polygon_is_covered_once_and_faces_the_way_its_orientation_says(tmp_path, orientation, up):
    body = f"""def Mesh "L" {{
        point3f[] points = [(2, 1, 0), (1, 1, 0), (1, 2, 0), (0, 2, 0), (0, 0, 0), (2, 0, 0)]
        int[] faceVertexCounts = [6]
        int[] faceVertexIndices = [0, 1, 2, 3, 4, 5]
        uniform token orientation = "{orientation}"}}"""
    (geometry,) = unpack(display_of(tmp_path, body).scene())["geometries"]
    assert (up * areas(geometry)[:, 2] >= 0).all()
    assert up * areas(geometry)[:, 2].sum() == pytest.approx(3)
    assert (corners(geometry, "normals") == [0, 0, up]).all()


@pytest.mark.parametrize(
    ("interpolation", "indices", "reds"),
    [
        ("uniform", [1, 0], [1, 1, 1, 0, 0, 0]),
        ("vertex", [0, 1, 1, 0], [0, 1, 1, 0, 1, 0]),
        ("faceVarying", [1, 0, 0, 0, 1, 1], [1, 0, 0, 0, 1, 1]),
    ],
)
def test_indexed_colours_reach_their_corners(tmp_path, interpolation, indices, reds):
    body = f"""def Mesh "M" {{
        point3f[] points = [(0, 0, 0), (1, 0, 0), (1, 1, 0), (0, 1, 0)]
        int[] faceVertexCounts = [3, 3]
        int[] faceVertexIndices = [0, 1, 2, 0, 2, 3]
        color3f[] primvars:displayColor = [(0, 0, 1), (1, 0, 0)] (interpolation = "{interpolation}")
        int[] primvars:displayColor:indices = {indices}}}"""
    (geometry,) = unpack(display_of(tmp_path, body).scene())["geometries"]
    assert corners(geometry, "colors")[..., 0].ravel().tolist() == reds


@pytest.mark.parametrize("kind", ["Cube", "Sphere", "Cylinder", "Cone", "Capsule", "Plane", "Cylinder_1", "Capsule_1"])
def test_primitives_fill_the_extent_that_openusd_computes(tmp_path, kind):
    (geometry,) = unpack(display_of(tmp_path, f'def {kind} "P" {{uniform token axis = "X"}}').scene())["geometries"]
    stage = Usd.Stage.Open(str(tmp_path / "scene.usda"))
    extent = UsdGeom.Boundable.ComputeExtentFromPlugins(UsdGeom.Boundable(stage.GetPrimAtPath("/World/P")), 0)
    points = geometry["positions"].reshape(-1, 3)
    np.testing.assert_allclose([points.min(axis=0), points.max(axis=0)], extent, atol=1e-6)
    assert (np.einsum("tci,ti->tc", corners(geometry, "normals"), areas(geometry)) > 0).all()


def test_subsets_get_their_materials_and_guides_are_left_out(tmp_path):
    body = """def Mesh "M" {
        point3f[] points = [(0, 0, 0), (1, 0, 0), (1, 1, 0), (0, 4, 0)]
        int[] faceVertexCounts = [3, 3]
        int[] faceVertexIndices = [0, 1, 2, 0, 2, 3]
        color3f[] primvars:displayColor = [(0, 0, 1)]
        def GeomSubset "S" (prepend apiSchemas = ["MaterialBindingAPI"]) {int[] indices = [1]
            rel material:binding = </World/Red>}}
    def Material "Red" {token outputs:mdl:surface.connect = </World/Red/S.outputs:out>
        def Shader "S" {color3f inputs:diffuse_color_constant = (1, 0, 0)
            token outputs:out}}
    def Xform "G" {uniform token purpose = "guide"
        def Cube "C" {}}"""
    scene = unpack(display_of(tmp_path, body).scene())
    (shape,), (geometry,) = scene["shapes"], scene["geometries"]
    assert [scene["looks"][look]["color"] for look in shape["looks"]] == [[1, 0, 0], [0, 0, 1]]
    assert geometry["groups"] == [3, 3]
    assert areas(geometry)[:, 2].tolist() == [2, 0.5]


def test_only_images_are_sent_and_what_is_not_drawn_is_named(tmp_path):
    Image.new("RGB", (4, 2), (10, 200, 30)).save(tmp_path / "green.tga")
    (tmp_path / "notes.png").write_text("private words")
    turn = "float inputs:rotation = 90\nfloat2 inputs:scale = (2, 3)\nfloat2 inputs:translation = (5, 7)"
    body = textured("A", "./green.tga", turn) + textured("B", "./notes.png") + textured("C", "./gone.png")
    body += f'def NurbsPatch "N" {{}} def Mesh "Torn" {{{QUAD.replace("2, 3]", "2, 9]")}}}'
    display = display_of(tmp_path, body)
    scene = unpack(display.scene())
    (image,) = scene["images"]
    assert Image.open(io.BytesIO(image)).getpixel((3, 1)) == (10, 200, 30)
    assert b"private words" not in display.scene()
    first, second, *_ = (scene["looks"][shape["looks"][0]] for shape in scene["shapes"])
    np.testing.assert_allclose(first["maps"]["color"]["transform"], [0, 2, -3, 0, 5, 7], atol=1e-9)
    assert second["color"] == [0.5, 0.25, 0]
    for name in ("notes.png", "gone.png", "NurbsPatch", "/World/Torn"):
        assert sum(name in warning for warning in display.warnings) == 1


def test_udim_tiles_become_one_image(tmp_path):
    for tile, colour in ((1001, "red"), (1012, "blue")):
        Image.new("RGB", (2, 2), colour).save(tmp_path / f"t.{tile}.png")
    scene = unpack(display_of(tmp_path, textured("A", "./t.<UDIM>.png")).scene())
    atlas = Image.open(io.BytesIO(scene["images"][0]))
    assert (atlas.getpixel((0, 3)), atlas.getpixel((3, 0))) == ((255, 0, 0), (0, 0, 255))
    assert scene["looks"][0]["maps"]["color"]["transform"] == [0.5, 0, 0, 0.5, 0, 0]


@pytest.mark.parametrize(
    "curve",
    [
        'def BasisCurves "C" {uniform token basis = "bezier"\n',
        'def NurbsCurves "C" {int[] order = [4]\ndouble[] knots = [0, 0, 0, 0, 1, 1, 1, 1]\n',
    ],
)
def test_a_cubic_curve_is_a_tube_of_its_width(tmp_path, curve):
    points = "point3f[] points = [(0, 0, 0), (1, 0, 0), (2, 0, 0), (3, 27, 0)]"  # y = x ** 3
    body = f"{curve}{points}\nint[] curveVertexCounts = [4]\nfloat[] widths = [0.2]}}"
    (geometry,) = unpack(display_of(tmp_path, body).scene())["geometries"]
    x, y, z = (geometry["positions"] - 0.1 * geometry["normals"]).reshape(-1, 3).T
    np.testing.assert_allclose([y, z], [x**3, 0 * x], atol=1e-4)
    assert (x.min(), x.max()) == pytest.approx((0, 3), abs=1e-6)


def test_a_point_instancer_places_copies_as_openusd_does(tmp_path):
    body = """def PointInstancer "P" {rel prototypes = [</World/P/Kinds/A>, </World/P/Kinds/B>]
        int[] protoIndices = [1, 0, 1, 1]
        int64[] invisibleIds = [2]
        float3[] scales = [(1, 2, 3), (1, 1, 1), (1, 1, 1), (2, 2, 2)]
        point3f[] positions = [(0, 0, 0), (1, 0, 0), (2, 0, 0), (3, 0, 0)]
        over "Kinds" {def Cube "A" {}
            def Sphere "B" {double3 xformOp:translate = (0, 1, 0)
                uniform token[] xformOpOrder = ["xformOp:translate"]}}}"""
    moved = Series(np.array([0.1]), [np.full((4, 3), 5.0)], "held")
    display = display_of(tmp_path, body, 2, properties={"/World/P.positions": moved})
    stage = Usd.Stage.Open(str(tmp_path / "scene.usda"))
    expected = np.array(UsdGeom.PointInstancer.Get(stage, "/World/P").ComputeInstanceTransformsAtTime(0, 0))[[0, 2]]
    np.testing.assert_allclose(unpack(display.scene())["shapes"][1]["copies"].reshape(-1, 4, 4), expected)
    before, after = unpack(display.chunk(0, 2))["tracks"][0]["shapes"][1]["copies"]
    np.testing.assert_allclose(before.reshape(-1, 4, 4), expected)
    np.testing.assert_allclose(after.reshape(-1, 4, 4)[:, 3, :3], [[5, 7, 5], [5, 7, 5]])


def test_a_skinned_mesh_bends_as_openusd_bakes_it(shared):
    file = shared / "animated/RiggedSimple.usdz"
    with simtake.open(file) as recording:
        display, take = Display(arrange_one(recording[0])), recording[0]
        (track,) = unpack(display.chunk(25, 26))["tracks"][0]["shapes"]
    stage = Usd.Stage.Open(Usd.Stage.Open(str(file)).Flatten())
    code = (take.start_time + take.times[25]) * stage.GetTimeCodesPerSecond()
    UsdSkel.BakeSkinning(stage.Traverse())
    (path,) = visible_shapes(stage)
    baked = np.array(UsdGeom.Mesh.Get(stage, path).GetPointsAttr().Get(code))
    gaps = np.linalg.norm(track["geometries"][0]["positions"].reshape(-1, 1, 3) - baked, axis=-1)
    assert max(gaps.min(axis=0).max(), gaps.min(axis=1).max()) < 1e-3


@pytest.mark.slow
def test_instances_share_geometry_and_keep_their_mdl_colours(shared):
    file = shared / "robots/usd/universal_robots_ur10/usd/ur10_instanceable.usda"
    scene = unpack(Display(arrange_one(still(file))).scene())
    assert [scene["paths"][shape["node"]] for shape in scene["shapes"]] == visible_shapes(file)
    assert any(blue > 1.3 * red for red, _, blue in (look["color"] for look in scene["looks"]))


def test_the_scene_depends_only_on_the_stage_and_the_bodies(tmp_path):
    stage = usda(tmp_path / "scene.usda", 'def Xform "World" {def Cube "A" {} def Cube "B" {}}')
    hide = {"/World/A.visibility": Series(np.zeros(1), ["invisible"], "held")}
    takes = still(stage, 0, ["/World/A"]), still(stage, 50, ["/World/A"], properties=hide, start_time=3.0)
    empty, long = (Display(arrange_one(take)) for take in takes)
    long.chunk(0, 5)
    assert empty.scene() == long.scene()
    assert len(unpack(long.scene())["geometries"]) == 1
    assert unpack(empty.chunk(0, 0))["frames"] == 0
    with pytest.raises(OutOfRangeError, match="there are 50"):
        long.chunk(40, 51)


def test_a_chunk_reads_only_its_own_frames():
    take, asked = still(None, 10_000, ["/World/a"]), []

    def read(start, stop):
        asked.append(stop - start)
        return take.positions[start:stop]

    display = Display(arrange_one(replace(take, positions=LazyArray(take.positions.shape, np.float64, read))))
    poses = unpack(display.chunk(5000, 5010))["poses"].reshape(10, 1, 7)
    assert asked == [10]
    np.testing.assert_allclose(poses, np.concatenate([take.positions, take.wxyzs], -1)[5000:5010], atol=1e-6)
    assert display.frame_bytes == pytest.approx(7 * 4, abs=8)


def test_environments_share_a_clock_that_keeps_each_one_s_jumps():
    def lane(env, times, xs, start):
        positions, wxyzs = np.outer(xs, [1, 0, 0])[:, None], np.tile([1, 0, 0, 0], (len(xs), 1, 1))
        take = simtake.Take.from_arrays(["/World/a"], times, positions, wxyzs, env=env, origin=np.array([0, env, 0]))
        return Lane(take, start)

    display = Display(Arrangement([lane(0, [0, 1, 1, 2], [0, 1, 10, 11], 0), lane(3, [0, 1], [0, 4], 0.5)], True, 0))
    chunk = unpack(display.chunk(0, 6))
    assert display.times.tolist() == [0, 0.5, 1, 1, 1.5, 2]
    assert chunk["jumps"].tolist() == [0, 0, 1, 0, 0, 0]
    poses = chunk["poses"].reshape(6, 2, 7)
    np.testing.assert_allclose(poses[..., 0].T, [[0, 0.5, 1, 10, 10.5, 11], [0, 0, 2, 2, 4, 4]], atol=1e-5)
    assert (poses[..., 1] == [0, 3]).all()


def test_a_live_frame_carries_poses_and_properties(tmp_path):
    display = display_of(tmp_path, f'def Mesh "M" {{{QUAD}}}', paths=["/World/M"])
    lifted = np.array([[0, 0, 7], [1, 0, 7], [1, 1, 7], [0, 1, 7]])
    frame = unpack(display.live_frame([[1, 2, 3]], [[0, 1, 0, 0]], {"/World/M.points": lifted, "/Gone.size": 1.0}))
    assert frame["poses"].tolist() == [1, 2, 3, 0, 1, 0, 0]
    assert (corners(frame["tracks"][0]["shapes"][0]["geometries"][0])[..., 2] == 7).all()
    assert "/Gone.size" in display.warnings[0]
    with pytest.raises(InputError, match="needs 1 poses"):
        display.live_frame(np.zeros((2, 3)), np.zeros((2, 4)))
