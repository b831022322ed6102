"""The composed take, as OpenUSD evaluates it, against values noted from the live stage."""

import tempfile

import numpy as np
import pytest
from capture.stage_scenes import EDITS, assert_same, edit, move, scene, seen, x_at
from hypothesis import given, settings
from hypothesis import strategies as st
from pxr import Gf, Sdf, Ts, Usd, UsdGeom, UsdShade

import simtake
from simtake import SimtakeWarning, StageRecorder

from support import complaints, visible_shapes

WORLD = [("/World", True)]
FRAMES = st.lists(
    st.lists(st.tuples(st.sampled_from(list(EDITS)), st.integers(0, 69)), max_size=5), min_size=4, max_size=9
)


def recorded(stage, folder, frames, **arguments):
    """Record a frame after each of some functions. Returns the take, and the stage that plays it."""
    with StageRecorder(stage).start(WORLD, record_folder=folder, **arguments) as recorder:
        for change in frames:
            if change:
                change()
            recorder.step()
    return recorder.takes[0], Usd.Stage.Open(str(recorder.takes[0].animation))


@pytest.mark.slow
@settings(max_examples=40)
@given(FRAMES, st.booleans(), st.booleans())
def test_random_edits_play_back_as_they_were(frames, live_mode, new_layer):
    stage, live = scene(), []
    recorder = StageRecorder(stage, clock=lambda: len(live) / 30)
    with tempfile.TemporaryDirectory() as folder:
        recorder.start(WORLD, live_mode=live_mode, record_folder=folder, record_to=["FILE", "NEW_LAYER"][new_layer])
        for edits in frames:
            # No frame sees an edit to a prim that then vanishes at once, so it would show through a new layer.
            for kind, number in sorted(edits, key=lambda each: new_layer and each[0] not in ("activate", "remove")):
                edit(stage, kind, number)
            noted = seen(stage, len(live))
            if not live_mode:
                recorder.step()
            live.append(noted)
        (take,) = recorder.stop()
        for played in [Usd.Stage.Open(str(take.animation))] + [stage] * new_layer:
            for frame, noted in enumerate(live):
                assert_same(seen(played, frame), noted)


def test_every_type_of_attribute_is_recorded(tmp_path):
    values = {
        "half3": [Gf.Vec3h(1, 2, 3), Gf.Vec3h(0.5, 2, 3)],
        "quatf[]": [[Gf.Quatf(0, 1, 0, 0)], [Gf.Quatf(1, 0, 0, 0), Gf.Quatf(0, 0, 1, 0)]],
        "matrix4d": [Gf.Matrix4d(2), Gf.Matrix4d(*range(16))],
        "uint64": [2**63 + 1, 3],
        "uchar[]": [[1, 2], []],
        "string": ["", 'a "b"\n'],
        "timecode": [Sdf.TimeCode(3), Sdf.TimeCode(9)],
        "pathExpression": [Sdf.PathExpression("/World/A"), Sdf.PathExpression("/World//")],
    }
    stage = scene()
    prim = stage.DefinePrim("/World/Données", "Scope")
    attributes = [prim.CreateAttribute(f"a{n}", Sdf.ValueTypeNames.Find(kind)) for n, kind in enumerate(values)]
    live = []

    def change():
        for attribute, pair in zip(attributes, values.values(), strict=True):
            attribute.Set(pair[len(live)])
        live.append([attribute.Get() for attribute in attributes])

    _, played = recorded(stage, tmp_path, [change, change])
    for frame in range(2):
        assert [played.GetAttributeAtPath(each.GetPath()).Get(frame) for each in attributes] == live[frame]


def test_a_held_value_does_not_ramp_and_steady_motion_is_smooth(tmp_path):
    stage = scene()
    _, played = recorded(stage, tmp_path, [None] * 10 + [lambda: move(stage, 5), lambda: move(stage, 6), None])
    assert x_at(played, [0, 5, 9, 10, 10.5, 11, 12]) == [0, 0, 0, 5, 5.5, 6, 6]


def test_the_take_holds_only_what_changed_as_overs(tmp_path):
    stage = scene()
    size = stage.GetAttributeAtPath("/World/A.size")

    def undone():
        size.Set(9), size.Set(1)
        stage.DefinePrim("/World/Brief", "Cube"), stage.RemovePrim("/World/Brief")
        UsdGeom.Sphere.Get(stage, "/World/A/Child").CreateRadiusAttr(1)
        stage.GetPrimAtPath("/World").SetActive(False), stage.GetPrimAtPath("/World").ClearActive()
        stage.DefinePrim("/Elsewhere", "Cube")

    take, played = recorded(stage, tmp_path, [None, undone, lambda: move(stage, 2)])
    layer, paths = Sdf.Layer.FindOrOpen(str(take.path)), []
    layer.Traverse("/", paths.append)
    assert {str(path) for path in paths if path.IsPropertyPath()} == {
        "/World/A.xformOp:translate",
        "/World/Lamp.inputs:intensity",
    }
    assert {layer.GetPrimAtPath(path).specifier for path in paths if path.IsPrimPath()} == {Sdf.SpecifierOver}
    assert complaints(played) == complaints(take.stage)


def test_splines_and_samples_are_captured_at_the_timelines_time(tmp_path):
    stage, spline = scene(), Ts.Spline("double")
    for time, value in [(0, 1.0), (6, 4.0)]:
        spline.SetKnot(Ts.Knot("double", time=time, value=value, nextInterp=Ts.InterpCurve))
    size = stage.GetAttributeAtPath("/World/A.size")
    size.Clear(), size.SetSpline(spline)
    take, _ = recorded(stage, tmp_path, [None] * 5)
    layer = Sdf.Layer.FindOrOpen(str(take.path))
    for path in ("/World/A.size", "/World/Lamp.inputs:intensity"):
        live = [stage.GetAttributeAtPath(path).Get(frame) for frame in range(5)]
        assert [layer.QueryTimeSample(path, frame) for frame in range(5)] == live and len(set(live)) == 5


def test_a_prim_that_appears_brings_its_definition_and_textures(tmp_path):
    stage = scene()
    for name in ("wood", "steel"):
        (tmp_path / f"{name}.png").write_text(name)

    def spawn():
        mesh = UsdGeom.Mesh.Define(stage, "/World/Crate/Mesh")
        mesh.CreateSubdivisionSchemeAttr("none")
        mesh.CreateDisplayColorPrimvar("vertex").Set([(0, 1, 0)] * 3)
        material = UsdShade.Material.Define(stage, "/World/Crate/Look")
        shader = UsdShade.Shader.Define(stage, "/World/Crate/Look/Texture")
        shader.CreateInput("file", Sdf.ValueTypeNames.Asset).Set(str(tmp_path / "wood.png"))
        material.CreateSurfaceOutput().ConnectToSource(shader.ConnectableAPI(), "surface")
        UsdShade.MaterialBindingAPI.Apply(mesh.GetPrim()).Bind(material)
        stage.OverridePrim("/World/Crate/Copy").GetReferences().AddInternalReference("/Library/Part")
        stage.DefinePrim("/World/Crate/Copy").SetInstanceable(True)

    file = "/World/Crate/Look/Texture.inputs:file"
    frames = [None, spawn, lambda: stage.GetAttributeAtPath(file).Set(str(tmp_path / "steel.png"))]
    take, _ = recorded(stage, tmp_path / "out", [*frames, lambda: stage.RemovePrim("/World/Crate")])
    for name in ("wood", "steel"):
        (tmp_path / f"{name}.png").unlink()
    played = Usd.Stage.Open(str((tmp_path / "out").rename(tmp_path / "moved") / take.animation.name))
    shown = [[path for path in visible_shapes(played, code) if "Crate" in path] for code in range(4)]
    assert shown == [[], *[["/World/Crate/Mesh", "/World/Crate/Copy/Ball"]] * 2, []]
    mesh = UsdGeom.Mesh.Get(played, "/World/Crate/Mesh")
    assert (mesh.GetSubdivisionSchemeAttr().Get(), mesh.GetDisplayColorPrimvar().GetInterpolation()) == (
        "none",
        "vertex",
    )
    material, _ = UsdShade.MaterialBindingAPI(mesh).ComputeBoundMaterial()
    assert material.ComputeSurfaceSource()[0].GetPath() == "/World/Crate/Look/Texture"
    textures = [played.GetAttributeAtPath(file).Get(code).resolvedPath for code in (1, 2)]
    assert textures == [str(tmp_path / "moved/assets" / name) for name in ("wood.png", "steel.png")]


def test_resyncs_of_every_kind_play_back(tmp_path):
    stage, above = scene(), Sdf.Layer.CreateAnonymous(".usda")
    above.ImportFromString('#usda 1.0\nover "World" {\nover "B" {\nfloat[] widths = [5]\n}\n}')
    cube, editor = UsdGeom.Xformable(stage.GetPrimAtPath("/World/A")), Usd.NamespaceEditor(stage)
    changes = [
        lambda: None,
        lambda: UsdGeom.Cube.Define(stage, "/Library/Part/Box").CreateSizeAttr(4),
        lambda: stage.RemovePrim("/Library/Part/Ball"),
        lambda: stage.GetPrimAtPath("/World/First").SetInstanceable(False),
        lambda: stage.GetAttributeAtPath("/World/First/Box.size").Set(7),
        lambda: stage.GetSessionLayer().subLayerPaths.append(above.identifier),
        lambda: stage.MuteLayer(above.identifier),
        lambda: (cube.AddTranslateOp(opSuffix="pivot").Set((1, 2, 3)), cube.AddRotateXOp().Set(30)),
        lambda: cube.AddTranslateOp(opSuffix="pivot", isInverseOp=True),
        lambda: cube.MakeMatrixXform().Set(Gf.Matrix4d(1).SetTranslate((4, 4, 4))),
        lambda: (editor.MovePrimAtPath("/World/A", "/World/Tool/Moved"), editor.ApplyEdits()),
    ]
    live = []
    frames = [lambda change=change: (change(), live.append(seen(stage, len(live)))) for change in changes]
    _, played = recorded(stage, tmp_path, frames)
    for frame, noted in enumerate(live):
        assert_same(seen(played, frame), noted)


def test_an_order_that_grows_keeps_its_ops_names(tmp_path):
    stage = scene()
    cube = UsdGeom.Xformable(stage.GetPrimAtPath("/World/A"))
    _, played = recorded(stage, tmp_path, [None, None, lambda: cube.AddRotateZOp().Set(90)])
    assert played.GetAttributeAtPath("/World/A.xformOpOrder").Get() == ["xformOp:translate", "xformOp:rotateZ"]
    assert [played.GetAttributeAtPath("/World/A.xformOp:rotateZ").Get(code) for code in range(3)] == [0, 0, 90]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda prim: prim.CreateRelationship("holds").AddTarget("/World/B"), r"relationships.*/World/A\.holds"),
        (lambda prim: prim.SetTypeName("Sphere"), "typeName of /World/A"),
        (lambda prim: prim.GetAttribute("purpose").Set("guide"), r"uniform.*/World/A\.purpose"),
        (lambda prim: UsdGeom.Xformable(prim).SetResetXformStack(True), "reset their transform stack.*/World/A"),
    ],
)
def test_what_usd_cannot_sample_is_named(tmp_path, change, message):
    stage = scene()
    with pytest.warns(SimtakeWarning, match=message):
        recorded(stage, tmp_path, [None, lambda: change(stage.GetPrimAtPath("/World/A"))])


def test_a_folder_of_takes_opens_with_poses(tmp_path):
    stage = scene()
    for scale in (1, 10):
        recorded(stage, tmp_path, [lambda x=x * scale: move(stage, x) for x in range(4)])
    with simtake.open(tmp_path) as recording:
        assert [take.paths for take in recording] == [("/World/A",)] * 2
        np.testing.assert_allclose([take.positions[:4, 0, 0] for take in recording], [[0, 1, 2, 3], [0, 10, 20, 30]])
