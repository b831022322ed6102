"""The workarounds for Blender, held to OpenUSD alone. checks/test_blender.py holds them to Blender."""

import zipfile

import numpy as np
import pytest
import trimesh
from pxr import Gf, Sdf, Usd, UsdGeom, UsdLux, UsdShade, UsdUtils

import simtake
from simtake.cli import run
from simtake.core.errors import InputError

import blender_scenes as scenes
from support import complaints, usd_matrices, usd_poses, usda, visible_shapes


@pytest.fixture
def adapted(tmp_path):
    def adapt(source, **options):
        scenes.exported(source, tmp_path / "out.usdz", **options)
        return Usd.Stage.Open(str(tmp_path / "out.usdz"))

    return adapt


def surface(stage, path):
    material = UsdShade.MaterialBindingAPI(stage.GetPrimAtPath(path)).ComputeBoundMaterial()[0]
    shader = material.ComputeSurfaceSource()[0]
    assert shader.GetShaderId() == "UsdPreviewSurface"
    return shader


def of_type(stage, schema):
    return [schema(prim) for prim in stage.Traverse() if prim.IsA(schema)]


@pytest.mark.parametrize("late", [0, 0.002])
def test_an_object_has_a_size_only_on_frames_30_to_49(tmp_path, adapted, late):
    stage = adapted(scenes.visitor(tmp_path, late))
    matrices = usd_matrices(stage, ["/World/crate/box"], np.arange(61) / 60)[:, 0]
    expected = [30 <= frame < 50 for frame in range(61)]
    np.testing.assert_allclose(np.linalg.det(matrices), expected, atol=1e-12)
    assert [bool(visible_shapes(stage, frame)) for frame in range(61)] == expected
    np.testing.assert_allclose(matrices[:, 3, 0], np.arange(61) / 60, atol=1e-12)
    assert complaints(stage) == []


def test_a_nested_scene_keeps_its_matrices_without_resets_instances_or_constant_shear(tmp_path, adapted):
    take = scenes.nested(tmp_path)
    simtake.export(take, tmp_path / "plain.usdc")
    stage, shapes = adapted(take), visible_shapes(tmp_path / "plain.usdc")
    assert visible_shapes(stage) == shapes
    expected = usd_matrices(tmp_path / "plain.usdc", shapes, take.times)
    np.testing.assert_allclose(usd_matrices(stage, shapes, take.times), expected, atol=1e-9)
    assert not stage.GetPrototypes()
    assert all(UsdGeom.Scope.Get(stage, f"/World/cell/arm/{name}") for name in ("visuals", "cables", "extras"))
    assert not any(each.GetResetXformStack() for each in of_type(stage, UsdGeom.Xformable))
    assert UsdGeom.Xformable.Get(stage, "/World/cell/arm/sheared").TransformMightBeTimeVarying()
    assert not stage.GetAttributeAtPath("/World/cell/arm/hidden.visibility").GetTimeSamples()
    with simtake.open(tmp_path / "out.usdz") as (found,):
        assert found.warnings == ()


def test_episodes_lie_on_whole_frames_and_each_keeps_its_ends(adapted):
    def episode(start, end):
        times = np.linspace(0, 0.52, 27)
        positions = np.linspace(start, end, 27)[:, None, None] * [1, 0, 0]
        return simtake.Take.from_arrays(["/World/a"], times, positions, np.tile(scenes.UPRIGHT, (27, 1, 1)))

    stage = adapted([episode(0, 1), episode(-1, -2)], fps=10)
    assert (stage.GetTimeCodesPerSecond(), stage.GetFramesPerSecond(), stage.GetEndTimeCode()) == (10, 10, 13)
    assert Sdf.Layer.ListAllTimeSamples(stage.GetRootLayer()) == list(range(14))
    positions, _ = usd_poses(stage, ["/World/a"], [0, 0.6, 0.7, 1.3])
    np.testing.assert_allclose(positions[:, 0, 0], [0, 1, -1, -2], atol=1e-9)


def test_environments_side_by_side_are_all_adapted(tmp_path, adapted):
    stage = usda(tmp_path / "env.usda", 'def Xform "World" {def Sphere "ball" {}}')
    with simtake.record_arrays(["ball"], tmp_path / "run", stage=stage, origins=[[0, 0, 0], [5, 0, 0]]) as recorder:
        for time in (0.0, 1.0):
            recorder.capture(time, np.full((2, 1, 3), time), np.tile(scenes.UPRIGHT, (2, 1, 1)))
    stage = adapted(tmp_path / "run")
    balls = [f"/World/envs/env_{env}/ball" for env in (0, 1)]
    assert [str(each.GetPath()) for each in of_type(stage, UsdGeom.Mesh)] == balls
    assert surface(stage, balls[0]).GetPath() == surface(stage, balls[1]).GetPath()
    np.testing.assert_allclose(usd_poses(stage, balls, [1])[0][0], [[1, 1, 1], [6, 1, 1]])


@pytest.mark.parametrize("axis", "XYZ")
def test_primitives_become_closed_meshes_of_the_same_size(tmp_path, adapted, axis):
    sizes = f'double radius = 2\ndouble height = 3\nuniform token axis = "{axis}"'
    volumes = {"Cube": 8, "Sphere": np.pi * 32 / 3, "Cylinder": np.pi * 12, "Cone": np.pi * 4, "Plane": None}
    volumes["Capsule"] = volumes["Sphere"] + volumes["Cylinder"]
    body = "".join(f'def {kind} "{kind}" {{{sizes}\ndouble width = 5}}' for kind in volumes)
    source = Usd.Stage.Open(str(usda(tmp_path / "s.usda", f'def Xform "World" {{{body}}}')))
    stage = adapted(tmp_path / "s.usda")
    for kind, volume in volumes.items():
        mesh = UsdGeom.Mesh.Get(stage, f"/World/{kind}")
        points, corners = np.array(mesh.GetPointsAttr().Get()), np.array(mesh.GetFaceVertexIndicesAttr().Get())
        extent = UsdGeom.Boundable.ComputeExtentFromPlugins(UsdGeom.Boundable.Get(source, mesh.GetPath()), 0)
        np.testing.assert_allclose([points.min(axis=0), points.max(axis=0)], extent, atol=1e-6)
        faces = np.split(corners, np.cumsum(mesh.GetFaceVertexCountsAttr().Get())[:-1])
        triangles = [face[[0, k, k + 1]] for face in faces for k in range(1, len(face) - 1)]
        solid = trimesh.Trimesh(points, triangles)
        assert volume is None or (solid.is_watertight and solid.volume == pytest.approx(volume, rel=0.01))
        normals = np.array(mesh.GetNormalsAttr().Get())
        if kind == "Sphere":
            np.testing.assert_allclose(normals, points[corners] / 2, atol=0.05)
        if kind in ("Cube", "Cylinder"):  # Their edges stay sharp.
            assert set(np.abs(normals[:, "XYZ".index(axis)]).round(5)) == {0, 1}


def test_display_colours_become_materials(tmp_path, adapted):
    body = """def Xform "World" {
        color3f[] primvars:displayColor = [(0, 1, 0)]
        def Cube "heir" {}
        def Cube "red" {color3f[] primvars:displayColor = [(1, 0, 0)]\nfloat[] primvars:displayOpacity = [0.5]}
        def Cube "fading" {color3f[] primvars:displayColor.timeSamples = {0: [(1, 0, 0)], 9: [(0, 0, 1)]}}
    }"""
    stage = adapted(usda(tmp_path / "s.usda", body))
    heir, red, fading = (surface(stage, f"/World/{name}") for name in ("heir", "red", "fading"))
    assert [each.GetInput("diffuseColor").Get() for each in (heir, red)] == [(0, 1, 0), (1, 0, 0)]
    assert red.GetInput("opacity").Get() == 0.5
    reader = fading.GetInput("diffuseColor").GetConnectedSources()[0][0].source
    assert reader.GetInput("varname").Get() == "displayColor"


@pytest.mark.slow
def test_the_ur10s_mdl_materials_are_translated(shared, adapted, tmp_path):
    source, stage = Usd.Stage.Open(str(shared / scenes.UR10)), adapted(shared / scenes.UR10)
    assert visible_shapes(stage) == visible_shapes(source)
    for path in visible_shapes(source):
        (binding,) = source.GetPrimAtPath(path).GetRelationship("material:binding").GetTargets()
        mdl = UsdShade.Material.Get(source, binding).ComputeSurfaceSource("mdl")[0]
        assert surface(stage, path).GetInput("diffuseColor").Get() == mdl.GetInput("diffuse_color_constant").Get()
    assert UsdUtils.ComputeAllDependencies(str(tmp_path / "out.usdz"))[2] == []


def test_the_values_of_a_materials_interface_move_onto_its_shader(shared, adapted):
    stage = adapted(shared / scenes.ALLEGRO)
    colour = surface(stage, visible_shapes(stage)[0]).GetInput("diffuseColor")
    assert not colour.HasConnectedSource()
    assert colour.Get() == stage.GetAttributeAtPath("/allegro_left/Materials/black.inputs:diffuseColor").Get()


def test_only_a_package_holds_textures_and_other_files_say_so(tmp_path, adapted):
    source = scenes.textured(tmp_path)
    assert any("out_assets" in each and "out.usdz" in each for each in scenes.exported(source, tmp_path / "out.usdc"))
    stage = adapted(source)
    (tmp_path / "paint.png").unlink()
    texture = surface(stage, "/World/sign").GetInput("diffuseColor").GetConnectedSources()[0][0].source
    assert texture.GetInput("file").Get().resolvedPath.endswith("out.usdz[assets/paint.png]")
    assert zipfile.ZipFile(tmp_path / "out.usdz").namelist()[1:] == ["assets/paint.png"]
    assert complaints(stage) == []


def test_a_new_camera_is_upright_and_sees_all_the_motion(tmp_path, adapted):
    stage = adapted(scenes.centimetres(tmp_path))
    (camera,) = of_type(stage, UsdGeom.Camera)
    frustum = camera.GetCamera(0).frustum
    assert frustum.ComputeUpVector()[1] > 0.9
    corners = [(x, y, z) for x in (-50, 50) for y in (-100, 200) for z in (-50, 50)]
    assert all(frustum.Intersects(Gf.Vec3d(point)) for point in [*corners, (225, 0, 125)])
    assert frustum.position.GetLength() < 1500
    assert of_type(stage, UsdLux.DistantLight)


def test_a_scene_keeps_its_own_camera_and_light_at_an_exposure_that_shows(tmp_path):
    light = "float inputs:intensity = 3000\nbool inputs:normalize = 1\n"
    light += "color3f inputs:color.timeSamples = {0: (1, 1, 1), 9: (1, 0, 0)}"
    body = f'def Xform "World" {{def Cube "a" {{}} def Camera "mine" {{}} def DistantLight "sun" {{{light}}}}}'
    ignored, adjusted = scenes.exported(usda(tmp_path / "s.usda", body), tmp_path / "out.usdc")
    assert "/World/sun.inputs:color" in ignored
    assert "too bright" in adjusted and "/World/sun" in adjusted
    stage = Usd.Stage.Open(str(tmp_path / "out.usdc"))
    (sun,), (camera,) = of_type(stage, UsdLux.DistantLight), of_type(stage, UsdGeom.Camera)
    assert camera.GetPath() == "/World/mine"
    assert 4 * sun.GetIntensityAttr().Get() == pytest.approx(np.pi)


def test_the_command_takes_the_target_and_says_which_rate_to_set(tmp_path, capsys):
    source, out = str(scenes.centimetres(tmp_path)), str(tmp_path / "out.usda")
    assert run(["export", source, out, "--for", "blender"]) == 0
    assert "set it to 60" in " ".join(capsys.readouterr().err.split())
    assert run(["export", source, out, "--for", "blender", "--fps", "24", "--force"]) == 0
    assert capsys.readouterr().err == ""
    assert run(["export", source, out, "--for", "maya", "--force"]) == 2
    with pytest.raises(InputError, match=r"'maya'.*blender"):
        simtake.export(scenes.visitor(tmp_path), tmp_path / "other.usdz", target="maya")
