"""Pictures, against pinhole projections worked out here and against MuJoCo's own renderer."""

import os
import subprocess
import sys

import mujoco
import numpy as np
import pytest
from PIL import Image

import simtake
from simtake.core.arrangement import arrange
from simtake.core.errors import InputError, StateError, UnknownNameError
from simtake.core.series import Series
from simtake.core.take import Take
from simtake.render import Renderer, camera_names

from picture_scenes import ABOVE, BALL, BLUE, GREEN, RED, SIZE, from_above, mask, middle, rolling, scene
from support import usda

pytestmark = pytest.mark.usefixtures("opengl")


def pictures(take, *times, camera="above"):
    with Renderer(take, camera=camera, size=SIZE) as renderer:
        return list(renderer.pictures(times))


def test_a_body_is_where_the_camera_projects_it_also_between_frames(tmp_path):
    take = rolling(scene(tmp_path, BALL, ABOVE), (-1, 0.5, 0), (1, -0.5, 0))
    first, between, after = pictures(take, 0, 0.75, 9)
    assert middle(first) == from_above(-1, 0.5)
    assert middle(between) == from_above(0.5, -0.25)
    assert middle(after) == from_above(1, -0.5)
    assert mask(between).sum() == pytest.approx(np.pi * 8**2, rel=0.15)


def test_a_centimetre_stage_with_y_up_gives_the_same_picture(tmp_path):
    camera = ABOVE.replace("(0, 0, 4)", "(0, 400, 0)\nfloat xformOp:rotateX = -90").replace(
        '"]', '", "xformOp:rotateX"]'
    )
    stage = scene(tmp_path, BALL.replace("0.2", "20"), camera, units="metersPerUnit = 0.01", up="Y")
    (picture,) = pictures(rolling(stage, (1, 0.5, 0)), 0)
    assert middle(picture) == from_above(1, 0.5)
    assert mask(picture).sum() == pytest.approx(np.pi * 8**2, rel=0.15)


def test_an_orthographic_camera_ignores_distance(tmp_path):
    camera = ABOVE.replace("= 15", '= 30\ntoken projection = "orthographic"')
    near, far = pictures(rolling(scene(tmp_path, BALL, camera), (1, 1, 2), (1, 1, -5)), 0, 1)
    assert middle(near) == from_above(1, 1)
    assert middle(far) == from_above(1, 1)


def test_scale_colour_and_focal_length_change_over_time(tmp_path):
    changes = {
        "/World/ball.xformOp:scale": [(1, 1, 1), (2, 2, 2), (2, 2, 2)],
        "/World/ball.primvars:displayColor": [[(1, 0, 0)], [(0, 1, 0)], [(0, 1, 0)]],
        "/World/above.focalLength": [20, 20, 10],
    }
    properties = {name: Series(np.arange(3.0), np.array(values, float)) for name, values in changes.items()}
    take = rolling(scene(tmp_path, BALL, ABOVE), *[(0, 0, 0)] * 3, properties=properties)
    small, large, wide = pictures(take, 0, 1, 2)
    areas = [mask(small).sum(), mask(large, GREEN).sum(), mask(wide, GREEN).sum()]
    assert areas == pytest.approx(np.pi * np.array([8, 16, 8]) ** 2, rel=0.15)
    assert not mask(large).any()


def test_points_deform_and_instancers_and_clouds_are_drawn(tmp_path):
    def square(x):
        return [(x - 0.2, -0.2, 0), (x + 0.2, -0.2, 0), (x + 0.2, 0.2, 0), (x - 0.2, 0.2, 0)]

    cloth = """def Mesh "cloth" {int[] faceVertexCounts = [4]\nint[] faceVertexIndices = [0, 1, 2, 3]
        color3f[] primvars:displayColor = [(0, 1, 0)]}"""
    copies = f"""def PointInstancer "copies" {{rel prototypes = </World/copies/ball>\nint[] protoIndices = [0, 0]
        point3f[] positions = [(0, 1, 0), (1, 1, 0)]\n{BALL}}}"""
    cloud = """def Points "cloud" {point3f[] points = [(-1, -1, 0)]\nfloat[] widths = [0.3]
        color3f[] primvars:displayColor = [(0, 0, 1)]}"""
    points = {"/World/cloth.points": Series(np.arange(2.0), np.array([square(-1), square(1)]))}
    stage = scene(tmp_path, 'def Xform "ball" {}', cloth, copies, cloud, ABOVE)
    first, last = pictures(rolling(stage, (0, 0, 0), (0, 0, 0), properties=points), 0, 1)
    assert middle(first, GREEN) == from_above(-1, 0)
    assert middle(last, GREEN) == from_above(1, 0)
    assert middle(last) == from_above(0.5, 1)
    assert middle(last, BLUE) == from_above(-1, -1)


def test_a_texture_is_the_right_way_up_and_a_missing_one_is_named(tmp_path):
    pixels = np.full((64, 64, 3), 255, np.uint8)
    pixels[:32, :32] = 255, 0, 0
    Image.fromarray(pixels).save(tmp_path / "corner.png")
    poster = """def Mesh "ball" (prepend apiSchemas = ["MaterialBindingAPI"]) {rel material:binding = </World/M>
        int[] faceVertexCounts = [4]\nint[] faceVertexIndices = [0, 1, 2, 3]
        point3f[] points = [(-1, -1, 0), (1, -1, 0), (1, 1, 0), (-1, 1, 0)]
        texCoord2f[] primvars:st = [(0, 0), (1, 0), (1, 1), (0, 1)] (interpolation = "vertex")}
        def Material "M" {token outputs:surface.connect = </World/M/S.outputs:surface>
        def Shader "S" {uniform token info:id = "UsdPreviewSurface"\ntoken outputs:surface
        color3f inputs:diffuseColor.connect = </World/M/T.outputs:rgb>}
        def Shader "T" {uniform token info:id = "UsdUVTexture"\nasset inputs:file = @corner.png@
        float3 outputs:rgb}}"""
    take = rolling(scene(tmp_path, poster, ABOVE), (0, 0, 0))
    assert middle(pictures(take, 0)[0]) == from_above(-0.5, 0.5)
    (tmp_path / "corner.png").unlink()
    with Renderer(take, size=SIZE) as renderer:
        assert "corner.png" in renderer.warnings[0]


def test_the_automatic_camera_keeps_all_of_the_motion_in_view_even_a_brief_excursion(tmp_path):
    points = np.zeros((100, 3))
    points[37], points[71] = (3, 0, 2), (0, -2, 0)
    for picture in pictures(rolling(scene(tmp_path, BALL), *points), 0, 37, 71, camera=None):
        red = mask(picture)
        assert red.sum() == red[1:-1, 1:-1].sum() > 30


def test_a_take_without_a_stage_is_drawn_as_axes():
    (picture,) = pictures(rolling(None, (0, 0, 0)), 0, camera=None)
    assert middle(picture, BLUE)[1] < min(middle(picture, RED)[1], middle(picture, GREEN)[1])


def test_a_body_recorded_with_a_lens_is_a_camera_though_the_stage_lacks_it(tmp_path):
    lens = {"focalLength": 20.0, "verticalAperture": 15.0, "clippingRange": (0.001, 10.0)}
    properties = {f"/World/eye.{name}": Series(np.zeros(1), np.array([value])) for name, value in lens.items()}
    paths, positions, turns = ["/World/ball", "/World/eye"], [[(0, 0, 0), (-1, 0.5, 4)]], [[(1, 0, 0, 0)] * 2]
    take = Take.from_arrays(paths, [0], positions, turns, scene(tmp_path, BALL), properties=properties)
    assert camera_names(take) == ["eye"]
    assert middle(pictures(take, 0, camera="eye")[0]) == from_above(1, -0.5)


def test_environments_stand_at_their_origins_with_their_own_properties(tmp_path):
    stage = scene(tmp_path, BALL, ABOVE)
    green = {"/World/ball.primvars:displayColor": Series(np.zeros(1), np.array([[(0.0, 1, 0)]]))}
    first = rolling(stage, (0, 0.5, 0), env=0, origin=np.array([5.0, 0, 0]))
    second = rolling(stage, (0, -0.5, 0), env=1, origin=np.array([6.0, 0, 0]), properties=green)
    (picture,) = pictures(arrange([first, second]), 0)
    assert middle(picture) == from_above(0, 0.5)
    assert middle(picture, GREEN) == from_above(1, -0.5)


def test_an_endless_floor_reaches_under_a_subject_far_from_its_middle(tmp_path):
    floor = """def Plane "floor" (customData = {dictionary simtake = {bool shared = 1}}) {
        color3f[] primvars:displayColor = [(0, 1, 0)]}"""
    (picture,) = pictures(rolling(scene(tmp_path, BALL, floor), (40, 40, 0.2)), 0, camera=None)
    assert mask(picture, GREEN)[-10:].mean() > 0.8


def test_showing_another_take_gives_what_a_new_renderer_gives(tmp_path):
    stage = scene(tmp_path, BALL, ABOVE)
    hidden = {"/World/ball.visibility": Series(np.zeros(1), ["invisible"], "held")}
    other = usda(tmp_path / "other.usda", 'def Xform "World" {' + BALL.replace("1, 0, 0", "0, 1, 0") + ABOVE + "}")
    with Renderer(rolling(stage, (0, 0, 0), properties=hidden), camera="above", size=SIZE) as renderer:
        assert not mask(renderer.picture(0)).any()
        for take, colour in ((rolling(stage, (1, 1, 0)), RED), (rolling(other, (1, 1, 0)), GREEN)):
            renderer.show(take)
            np.testing.assert_array_equal(pictures(take, 0)[0], picture := renderer.picture(0))
            assert middle(picture, colour) == from_above(1, 1)
    with pytest.raises(StateError, match="closed"):
        renderer.picture(0)


def test_cameras_go_by_name_or_path_and_overview_is_the_default(tmp_path):
    twins = [f'def Xform "{side}" {{def Camera "eye" {{}}}}' for side in ("left", "right")]
    take = rolling(scene(tmp_path, BALL, ABOVE.replace("above", "overview"), *twins), (1, 1, 0))
    assert camera_names(take) == ["overview", "/World/left/eye", "/World/right/eye"]
    for name in (None, "/World/overview", " Overview"):
        assert middle(pictures(take, 0, camera=name)[0]) == from_above(1, 1)
    with Renderer(take, within=(200, 90)) as renderer:
        assert renderer.size == (120, 90)
    with pytest.raises(UnknownNameError, match="Did you mean 'overview'"):
        Renderer(take, camera="overveiw")


@pytest.mark.parametrize("size", [(0, 10), (10,), (10.5, 10), "640x480", (100_000, 10)])
def test_a_bad_size_is_refused(size):
    with pytest.raises(InputError, match="whole pixels"):
        Renderer(rolling(None, (0, 0, 0)), size=size)


@pytest.mark.parametrize("name", ["episodes/arm_and_box.hdf5", "baked/two_robots.usdc", "animated/RiggedSimple.usdz"])
def test_other_tools_files_show_their_motion(shared, name):
    with simtake.open(shared / name) as recording:
        first, later = pictures(recording[0], 0, recording[0].duration / 2, camera=None)
    assert (np.abs(first.astype(int) - later).max(axis=-1) > 30).sum() > 20


def test_an_empty_scene_is_named(tmp_path):
    empty = Take.from_arrays([], [0.0], np.empty((1, 0, 3)), np.empty((1, 0, 4)), scene(tmp_path))
    with Renderer(empty, size=SIZE) as renderer:
        assert renderer.picture(0).shape == (120, 160, 3)
        assert "empty" in renderer.warnings[0]


MODEL = """<mujoco><worldbody><light pos="0 0 3"/>
    <body pos="0.2 0.1 0"><joint name="slide" type="slide" axis="1 0 0"/><geom size="0.15" rgba="1 0 0 1"/></body>
    <body pos="0 -2 0.3"><joint name="pan" axis="0 0.3 1"/><geom size="0.05"/>
    <camera name="wrist" fovy="38" euler="80 0 0"/></body></worldbody></mujoco>"""
BESIDE_MUJOCO = """
import gc, sys, mujoco, numpy as np, simtake
from simtake.core.take import Take
from simtake.render import Renderer
model = mujoco.MjModel.from_xml_string(sys.argv[1])
data = mujoco.MjData(model)
data.qpos = 0.25, 0.1
mujoco.mj_forward(model, data)
with mujoco.Renderer(model, 120, 160) as theirs, simtake.open(sys.argv[2]) as recording:
    theirs.update_scene(data, "wrist")
    before = theirs.render()
    with Renderer(recording[0], camera="wrist", size=(160, 120), from_stage=True) as ours:
        first, forgotten = ours.picture(9), Renderer(recording[0], camera="wrist", size=(160, 120))
        theirs.render()
        exact = forgotten.picture(9)
        del forgotten
        gc.collect()
        np.save(sys.argv[3], [before, first, theirs.render(), ours.picture(9), exact])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="EGL and OSMesa are Linux's")
@pytest.mark.parametrize("library", ["egl", "osmesa"])
def test_a_moving_camera_sees_what_mujocos_does_and_the_two_renderers_take_turns(tmp_path, library):
    model = mujoco.MjModel.from_xml_string(MODEL)
    data = mujoco.MjData(model)
    with simtake.record(model, data, tmp_path / "run", usd=False) as recorder:
        data.time, data.qpos = 1, (0.25, 0.1)
        recorder.capture()
    command = [sys.executable, "-c", BESIDE_MUJOCO, MODEL, tmp_path / "run", tmp_path / "seen.npy"]
    subprocess.run(command, env=os.environ | {"MUJOCO_GL": library, "PYOPENGL_PLATFORM": library}, check=True)
    theirs, ours, theirs_again, ours_again, exact = np.load(tmp_path / "seen.npy")
    assert middle(ours) == pytest.approx(middle(theirs), abs=1)
    assert mask(ours).sum() == pytest.approx(mask(theirs).sum(), rel=0.15)
    np.testing.assert_array_equal(theirs, theirs_again)
    np.testing.assert_array_equal(theirs, exact)
    np.testing.assert_array_equal(ours, ours_again)
