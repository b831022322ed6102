"""Shapes, colours, textures, cameras and lights, against MuJoCo's scene and rays and OpenUSD's evaluation."""

import shutil

import mujoco
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from pxr import Gf, Usd, UsdGeom, UsdLux, UsdShade

from simtake.core.diagnostics import collecting
from simtake.physics.to_usd import write_model_stage

from support import complaints, usd_matrices

CUBE = 'vertex="-1 -1 -1  1 -1 -1  1 1 -1  -1 1 -1  -1 -1 1  1 -1 1  1 1 1  -1 1 1"'
ASSETS = f"""
<mesh name="brick" {CUBE} scale=".1 .2 .3"/><mesh name="same_brick" {CUBE} scale=".1 .2 .3"/>
<hfield name="hill" nrow="3" ncol="4" size=".4 .3 .2 .1" elevation="0 1 0 0  0 .5 .2 0  1 0 0 .3"/>
<texture name="flat" type="2d" builtin="checker" width="8" height="8" rgb1="1 0 0" rgb2="0 0 1"/>
<texture name="cube" type="cube" builtin="gradient" width="64" rgb1="1 0 0" rgb2="0 0 1"/>
<material name="flat" texture="flat" texrepeat="2 3"/><material name="cube" texture="cube"/>
<material name="tiles" texture="flat" texrepeat="2 3" texuniform="true"/><material name="red" rgba="1 0 0 .5"/>"""

SHAPES = {
    'type="box" size=".1 .2 .3"': "Cube",
    'type="sphere" size=".2"': "Sphere",
    'type="ellipsoid" size=".1 .2 .3"': "Sphere",
    'type="capsule" size=".1 .2"': "Capsule",
    'type="cylinder" size=".1 .2"': "Cylinder",
    'type="mesh" mesh="brick"': "Mesh",
    'type="hfield" hfield="hill"': "Mesh",
}

UNWRAPS = tuple(map(int, mujoco.__version__.split(".")[:2])) >= (3, 12)


@pytest.fixture
def convert(tmp_path):
    stages = []  # A prim dies with its stage.

    def convert(world, assets="", rest=""):
        xml = f"<mujoco>{rest}<asset>{ASSETS}{assets}</asset><worldbody>{world}</worldbody></mujoco>"
        model = mujoco.MjModel.from_xml_string(xml)
        data, folder = mujoco.MjData(model), tmp_path / "out"
        with collecting() as warnings:
            write_model_stage(model, data, folder / "Stage.usd", folder / "assets")
        stage = Usd.Stage.Open(str(folder / "Stage.usd"))
        stages.append(stage)
        assert complaints(stage) == []
        mujoco.mj_forward(model, data)
        return model, data, stage, warnings

    return convert


def seen(stage):
    shapes = [UsdGeom.Gprim(prim) for prim in stage.Traverse() if prim.IsA(UsdGeom.Gprim)]
    return [shape.GetPrim() for shape in shapes if shape.ComputeVisibility() != "invisible"]


def triangles(prim):
    mesh = UsdGeom.Mesh(prim)
    return np.array(mesh.GetPointsAttr().Get(), float)[np.reshape(mesh.GetFaceVertexIndicesAttr().Get(), (-1, 3))]


def at_corners(prim, values, interpolation):
    values = np.array(values)
    if interpolation == "vertex":
        values = values[np.array(UsdGeom.Mesh(prim).GetFaceVertexIndicesAttr().Get())]
    return values.reshape(-1, 3, values.shape[-1])


def st_at(prim, point):
    """The texture coordinate where the ray from the origin through `point` meets a mesh."""
    primvar = UsdGeom.PrimvarsAPI(prim).GetPrimvar("st")
    sts = at_corners(prim, primvar.ComputeFlattened(), primvar.GetInterpolation())
    above = np.array([0, 0, -1.0]) * (point[2] == 0)  # A plane holds the origin, so look at it from below.
    ray = Gf.Ray(Gf.Vec3d(*above), Gf.Vec3d(*(np.array(point) - above)))
    for corners, values in zip(triangles(prim).tolist(), sts, strict=True):
        hit, _, weights, _ = ray.Intersect(*map(Gf.Vec3d, corners))
        if hit:
            return np.array(weights) @ values
    raise AssertionError(f"{point} is not on {prim}")


def surface(prim):
    return UsdShade.MaterialBindingAPI(prim).ComputeBoundMaterial()[0].ComputeSurfaceSource()[0]


def texture(prim, name="diffuseColor"):
    source = surface(prim).GetInput(name).GetConnectedSources()[0][0]
    return UsdShade.Shader(source.source.GetPrim()), source.sourceName


def image(prim, name="diffuseColor"):
    with Image.open(texture(prim, name)[0].GetInput("file").Get().resolvedPath) as opened:
        return np.array(opened)


def scene_of(model, data, camera):
    scene = mujoco.MjvScene(model, 100)
    mujoco.mjv_updateScene(model, data, mujoco.MjvOption(), None, camera, 7, scene)
    return scene


@pytest.mark.parametrize("shape", SHAPES)
def test_shape_has_mujocos_pose_and_bounds(convert, shape):
    world = f'<body name="b" pos="1 2 3" euler="10 20 30"><geom name="g" {shape} pos=".1 0 .2" euler="50 0 9"/></body>'
    model, data, stage, _ = convert(world)
    prim = stage.GetPrimAtPath("/World/b/g")
    assert prim.GetTypeName() == SHAPES[shape]
    extent = UsdGeom.Boundable.ComputeExtentFromPlugins(UsdGeom.Boundable(prim), Usd.TimeCode.Default())
    assert_allclose(prim.GetAttribute("extent").Get(), extent, atol=1e-6)
    corners = np.hstack([extent, np.ones((2, 1))]) @ usd_matrices(stage, [prim.GetPath()], [0])[0, 0]
    local = model.geom_aabb[0, :3] + model.geom_aabb[0, 3:] * [[-1], [1]]
    assert_allclose(corners[:, :3], data.geom_xpos + local @ data.geom_xmat.reshape(3, 3).T, atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("material", ["flat", "cube"])
@pytest.mark.parametrize("shape", SHAPES)
def test_triangles_lie_on_mujocos_surface_and_face_out(convert, shape, material):
    model, data, stage, _ = convert(f'<geom name="g" {shape} material="{material}"/>')
    prim = stage.GetPrimAtPath("/World/g")
    corners, mesh = triangles(prim), UsdGeom.Mesh(prim)
    flat = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
    areas = np.linalg.norm(flat, axis=1)
    assert_allclose(flat.sum(axis=0), 0, atol=1e-6)  # The surface is closed.
    is_flat = "hfield" in shape
    normals = None if is_flat else at_corners(prim, mesh.GetNormalsAttr().Get(), mesh.GetNormalsInterpolation())
    turn = data.geom_xmat.reshape(3, 3)
    for face in np.random.default_rng(0).choice(len(areas), 40, p=areas / areas.sum()):
        out, centre = flat[face] / areas[face], corners[face].mean(axis=0)
        assert normals is None or (normals[face] @ out).min() > 0.75
        start = data.geom_xpos[0] + turn @ (centre + 0.01 * out)
        distance = mujoco.mj_ray(model, data, start, turn @ -out, None, 1, -1, np.zeros(1, np.int32))
        assert distance == pytest.approx(0.01, abs=2e-3)


def test_one_mesh_on_three_bodies_is_stored_once_and_seen_three_times(convert):
    colours = {"1 0 0": "brick", "0 1 0": "brick", "0 0 1": "same_brick"}
    geoms = [f'<body><geom type="mesh" mesh="{mesh}" rgba="{rgb} 1"/></body>' for rgb, mesh in colours.items()]
    stage = convert("".join(geoms))[2]
    prims = seen(stage)
    assert [tuple(surface(prim).GetInput("diffuseColor").Get()) for prim in prims] == [(1, 0, 0), (0, 1, 0), (0, 0, 1)]
    assert all(prim.GetPath().HasPrefix("/World") for prim in prims)
    assert stage.GetRootLayer().ExportToString().count("point3f[] points") == 1


def test_sharp_edges_stay_sharp(convert):
    prim = seen(convert('<geom type="mesh" mesh="brick"/>')[2])[0]
    mesh = UsdGeom.Mesh(prim)
    assert mesh.GetSubdivisionSchemeAttr().Get() == "none"
    normals = at_corners(prim, mesh.GetNormalsAttr().Get(), mesh.GetNormalsInterpolation())
    assert (np.abs(normals).max(axis=-1) >= 0.8).all()


def test_only_an_infinite_plane_is_shared_and_it_reaches_past_the_model(convert):
    stage = convert('<geom type="plane" size="0 0 1"/><geom type="plane" size="1 2 1"/><geom size="1" pos="9 0 0"/>')[2]
    endless, finite, _ = seen(stage)
    assert endless.GetCustomDataByKey("simtake:shared") is True
    assert finite.GetCustomDataByKey("simtake:shared") is None
    assert triangles(endless).max() > 10
    assert_array_equal(finite.GetAttribute("extent").Get(), [[-1, -2, 0], [1, 2, 0]])


def test_colours_are_those_of_mujocos_scene_and_materials_are_shared(convert):
    looks = ['material="red"', 'material="red"', 'material="red" rgba=".2 .5 .8 1"', ""]
    model, data, stage, _ = convert("".join(f'<geom size="1" {look}/>' for look in looks) + '<site rgba="0 1 0 1"/>')
    scene, prims = scene_of(model, data, mujoco.MjvCamera()), seen(stage)
    to_linear = Gf.ColorSpace(Gf.ColorSpaceNames.LinearRec709)
    for prim, geom in zip(prims, scene.geoms[: scene.ngeom], strict=True):
        shown = Gf.Color(Gf.Vec3f(*geom.rgba[:3].tolist()), Gf.ColorSpace(Gf.ColorSpaceNames.SRGBRec709))
        assert_allclose(surface(prim).GetInput("diffuseColor").Get(), Gf.Color(shown, to_linear).GetRGB(), atol=1e-3)
        assert_allclose(UsdGeom.Gprim(prim).GetDisplayColorAttr().Get()[0], geom.rgba[:3])
        assert surface(prim).GetInput("opacity").Get() == geom.rgba[3]
        assert surface(prim).GetInput("metallic").Get() == 0
    assert len({surface(prim).GetPath() for prim in prims}) == 4


VISUAL = 'contype="0" conaffinity="0" group="1"'
BRICK = f'<geom name="visual" type="mesh" mesh="brick" {VISUAL}/>'
SOLID = f'{BRICK}<geom type="mesh" mesh="brick"/>'


@pytest.mark.parametrize(
    ("geoms", "visible"),
    [
        ('<geom name="only" size="1"/>', ["only"]),
        ('<geom name="a" size="1" group="2"/><geom size="1" group="3"/><geom size="1" rgba="1 0 0 0"/>', ["a"]),
        (f'{BRICK}<geom type="box" size=".1 .2 .31"/>', ["visual"]),
        (f'{BRICK}<geom type="mesh" mesh="brick"/>', ["visual"]),
        (f'<geom name="visual" size="1" {VISUAL}/><geom size="1"/>', ["visual"]),
        (f'{BRICK}<geom name="table" type="box" size="1 1 .1" pos="0 0 -.4"/>', ["visual", "table"]),
        (f'{BRICK}<geom name="button" size=".02" pos=".1 0 0"/>', ["visual", "button"]),
        (f'{SOLID}<body pos=".1 0 0"><geom size=".02"/></body>', ["visual"]),
        (f'<body pos="2 0 0">{SOLID}</body><body pos="2 0 0"><geom size=".02"/></body>', ["visual"]),
        (f'{SOLID}<body pos=".5 0 0"><geom name="tool" size=".02"/></body>', ["visual", "tool"]),
        (f'{SOLID}<body><joint/><geom name="button" size=".02"/></body>', ["visual", "button"]),
        (f'{BRICK}<body><geom name="button" size=".02"/></body>', ["visual", "button"]),
    ],
)
def test_only_shapes_that_are_there_to_collide_are_hidden(convert, geoms, visible):
    assert [prim.GetName() for prim in seen(convert(f"<body>{geoms}</body>")[2])] == visible


def test_textures_hold_mujocos_pixels_and_survive_a_move(convert, tmp_path):
    model = convert('<geom size="1" material="flat"/><geom size="2" material="tiles"/>')[0]
    moved = shutil.move(tmp_path / "out", tmp_path / "moved")
    stage = Usd.Stage.Open(str(moved / "Stage.usd"))
    for prim in seen(stage):
        assert texture(prim)[0].GetInput("file").Get().path.startswith("./assets/textures/")
        assert_array_equal(image(prim).ravel(), model.tex_data[: 8 * 8 * 3])
    assert len(list((moved / "assets/textures").iterdir())) == 1


# Each expected (u, v) was read from MuJoCo's own render of an image that encodes its coordinates.
@pytest.mark.parametrize(
    ("geom", "point", "uv"),
    [
        ('type="plane" size="0 0 1"', (0.08, 0.18, 0), (0.54, 0.41)),
        *[
            pytest.param(*case, marks=pytest.mark.skipif(not UNWRAPS, reason="this MuJoCo projects textures"))
            for case in [
                ('type="plane" size=".4 .3 1"', (0.08, 0.18, 0), (0.6, 0.2)),
                ('type="box" size=".4 .3 .2"', (-0.4, 0.06, 0.12), (0.6, 0.2)),
                ('type="ellipsoid" size=".4 .3 .2"', (0.08, 0.18, -0.155), (0.2, 0.78)),
                ('type="cylinder" size=".3 .2"', (0.06, 0.18, 0.2), (0.6, 0.8)),
                ('type="capsule" size=".3 .2"', (0.06, -0.294, 0.12), (0.78, 0.2)),
                ('type="capsule" size=".3 .2"', (0.253, 0.06, 0.35), (0.04, 0.67)),
            ]
        ],
    ],
)
def test_flat_image_lies_where_mujoco_draws_it(convert, geom, point, uv):
    stage = convert(f'<geom {geom} material="once"/>', '<material name="once" texture="flat"/>')[2]
    assert_allclose(st_at(seen(stage)[0], point) % 1, [uv[0], 1 - uv[1]], atol=0.015)


@pytest.mark.parametrize(("material", "repeats"), [("flat", [2, 3]), ("tiles", [4, 12])])
def test_texrepeat_counts_over_the_object_or_over_its_size(convert, material, repeats):
    prim = seen(convert(f'<geom type="plane" size="2 4 1" material="{material}"/>')[2])[0]
    assert_allclose(np.ptp(prim.GetAttribute("primvars:st").Get(), axis=0), repeats)


@pytest.mark.slow
@pytest.mark.parametrize("shape", ['type="box" size=".1 .2 .3"', 'type="cylinder" size=".1 .2"', 'size=".2"'])
def test_each_side_of_a_cube_map_faces_its_own_way(convert, tmp_path, shape):
    sides = {"right": (9, 1, 1), "left": (-9, 1, 1), "up": (1, 9, 1), "down": (1, -9, 1)}
    sides |= {"front": (1, 1, 9), "back": (1, 1, -9)}
    for shade, side in enumerate(sides):
        Image.new("RGB", (4, 4), (shade, 0, 0)).save(tmp_path / f"{side}.png")
    files = " ".join(f'file{side}="{tmp_path / side}.png"' for side in sides)
    assets = f'<texture name="die" {files}/><material name="die" texture="die"/>'
    prim = seen(convert(f'<geom {shape} material="die"/>', assets)[2])[0]
    rows = [int((1 - st_at(prim, direction)[1]) * 24) for direction in sides.values()]
    assert image(prim)[rows, 0, 0].tolist() == list(range(6))


def test_physical_layers_feed_their_inputs(convert):
    layers = "".join(f'<layer texture="flat" role="{role}"/>' for role in ("rgb", "orm", "normal", "emissive"))
    stage = convert('<geom size="1" material="m"/>', f'<material name="m" roughness=".5">{layers}</material>')[2]
    prim = seen(stage)[0]
    channels = {"diffuseColor": "rgb", "occlusion": "r", "roughness": "g", "metallic": "b", "normal": "rgb"}
    assert {name: texture(prim, name)[1] for name in channels} == channels
    assert texture(prim, "roughness")[0].GetInput("scale").Get()[1] == 0.5
    assert texture(prim, "roughness")[0].GetInput("sourceColorSpace").Get() == "raw"
    assert_array_equal(texture(prim, "emissiveColor")[0].GetInput("scale").Get(), 1)


def test_flex_that_cannot_take_its_texture_is_named(convert):
    flex = '<flexcomp name="{}" type="grid" count="3 3 1" spacing=".1 .1 .1" dim="2" material="{}">'
    flex += '<edge equality="true"/></flexcomp>'
    _, _, stage, warnings = convert(flex.format("flag", "flat") + flex.format("rag", "cube"))
    assert [warning.rpartition(": ")[2] for warning in warnings] == ["rag."]
    assert image(stage.GetPrimAtPath("/World/flag")).shape == (8, 8, 3)


ORTHOGRAPHIC = 'projection="orthographic"' if hasattr(mujoco, "mjtProjection") else 'orthographic="true"'
CALIBRATED = 'resolution="640 480" sensorsize=".008 .006" focal=".005 .004" principal=".001 .0005"'


@pytest.mark.parametrize("lens", ['fovy="70"', f'{ORTHOGRAPHIC} fovy="3"', CALIBRATED, None])
def test_camera_sees_what_mujocos_does(convert, lens):
    mounted = f'<camera name="c" euler="70 0 20" {lens or ""}/>'
    world = f'<body name="b" pos="1 2 3" euler="9 8 7"><geom size="1"/>{mounted}</body>'
    model, data, stage, _ = convert(world, rest='<visual><global azimuth="130" elevation="-25"/></visual>')
    camera = mujoco.MjvCamera()
    mujoco.mjv_defaultFreeCamera(model, camera)
    if lens:
        camera.type, camera.fixedcamid = mujoco.mjtCamera.mjCAMERA_FIXED, 0
    eyes = scene_of(model, data, camera).camera
    eye = mujoco.mjv_averageCamera(eyes[0], eyes[1])
    frustum = UsdGeom.Camera(stage.GetPrimAtPath("/World/b/c" if lens else "/World/main_cam")).GetCamera().frustum
    assert_allclose(frustum.position, eye.pos, atol=1e-5)
    assert_allclose([frustum.ComputeViewDirection(), frustum.ComputeUpVector()], [eye.forward, eye.up], atol=1e-5)
    assert_allclose([frustum.nearFar.min, frustum.nearFar.max], [eye.frustum_near, eye.frustum_far], rtol=1e-5)
    assert (frustum.projectionType == Gf.Frustum.Orthographic) == bool(eye.orthographic)
    window = np.array([frustum.window.min, frustum.window.max]) * (1 if eye.orthographic else eye.frustum_near)
    assert_allclose(window[:, 1], [eye.frustum_bottom, eye.frustum_top], rtol=1e-5)
    if lens == CALIBRATED:
        assert_allclose(window[:, 0], eye.frustum_center + np.array([-1, 1]) * eye.frustum_width, rtol=1e-5)


def test_lights_keep_their_kind_place_and_colour(convert):
    lights = """<light name="spot" pos="0 1 2" dir="1 2 -3" cutoff="30" diffuse=".8 .4 0"/>
        <light name="sun" directional="true" dir="0 0 1" castshadow="false"/><light name="off" active="false"/>"""
    _, data, stage, _ = convert(f'<geom size="1"/><body name="b" pos="0 0 3" euler="20 0 0">{lights}</body>')
    spot, sun, off = (stage.GetPrimAtPath(f"/World/b/{name}") for name in ("spot", "sun", "off"))
    matrices = usd_matrices(stage, [spot.GetPath(), sun.GetPath()], [0])[0]
    assert_allclose(matrices[:, 3, :3], data.light_xpos[:2], atol=1e-9)
    assert_allclose(-matrices[:, 2, :3], data.light_xdir[:2], atol=1e-9)
    assert (spot.GetTypeName(), sun.GetTypeName()) == ("SphereLight", "DistantLight")
    assert UsdLux.ShapingAPI(spot).GetShapingConeAngleAttr().Get() == 30
    assert_allclose(UsdLux.LightAPI(spot).GetColorAttr().Get(), [1, 0.5, 0])
    assert UsdLux.ShadowAPI(sun).GetShadowEnableAttr().Get() is False
    assert UsdGeom.Imageable(off).ComputeVisibility() == "invisible"


@pytest.mark.parametrize("suns", [0, 1, 6])
def test_scene_is_neither_black_nor_burnt_out(convert, suns):
    stage = convert('<geom size="1"/>' + '<light directional="true"/>' * suns)[2]
    lights = [UsdLux.DistantLight(prim) for prim in stage.Traverse() if prim.IsA(UsdLux.DistantLight)]
    towards = usd_matrices(stage, [light.GetPath() for light in lights], [0])[0, :, 2, :3]
    normals = np.vstack([np.eye(3), -np.eye(3)])
    whites = np.maximum(normals @ towards.T, 0) @ [light.GetIntensityAttr().Get() / np.pi for light in lights]
    assert 0.4 < whites.max() <= 1
    assert whites.min() > 0


def test_skybox_is_a_dome_the_right_way_up(convert):
    stage = convert("", '<texture type="skybox" builtin="gradient" width="16" rgb1="0 0 1" rgb2="1 0 0"/>')[2]
    dome = UsdLux.DomeLight(stage.GetPrimAtPath("/World/Sky"))
    assert_allclose(usd_matrices(stage, [dome.GetPath()], [0])[0, 0, 1, :3], [0, 0, 1], atol=1e-9)
    with Image.open(dome.GetTextureFileAttr().Get().resolvedPath) as sky:
        assert np.array(sky)[[0, -1], 0].argmax(axis=1).tolist() == [2, 0]
