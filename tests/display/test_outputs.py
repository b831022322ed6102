"""Every kind of property in every output, as OpenUSD, trimesh and a video decoder read the files."""

import io
from dataclasses import replace

import av
import numpy as np
import pytest
import trimesh
from edited_scenes import LAYOUTS, assert_edits, episode, hues_of, hues_of_boxes, timelines, write_stage
from mcap.reader import make_reader
from mcap_protobuf.decoder import DecoderFactory
from pxr import Usd, UsdGeom, UsdShade

import simtake
from simtake.core.arrangement import arrange, arrange_one
from simtake.core.series import Series
from simtake.core.take_ops import window
from simtake.display import Display, shapes
from simtake.render import Renderer

from support import usda, visible_shapes

SIZE = (320, 160)


@pytest.fixture
def stage(tmp_path):
    return write_stage(tmp_path)


def usd_boxes(file, time):
    stage = Usd.Stage.Open(str(file))
    code = round(time * stage.GetTimeCodesPerSecond())
    for prim in map(stage.GetPrimAtPath, visible_shapes(stage, code)):
        shape, (material, _) = UsdGeom.Gprim(prim), UsdShade.MaterialBindingAPI(prim).ComputeBoundMaterial()
        if material:
            surface = material.ComputeSurfaceSource()[0]
            diffuse, glow, opacity = (
                surface.GetInput(name).Get(code) for name in ("diffuseColor", "emissiveColor", "opacity")
            )
            colour = np.array(diffuse + glow) * opacity
        else:
            colour = np.array(shape.GetDisplayColorAttr().Get(code)[0])
            colour *= (shape.GetDisplayOpacityAttr().Get(code) or [1])[0]
        matrix = np.array(shape.ComputeLocalToWorldTransform(code))
        corners = np.array(UsdGeom.Boundable.ComputeExtentFromPlugins(shape, code)) @ matrix[:3, :3] + matrix[3, :3]
        yield corners.min(axis=0), corners.max(axis=0), 255 * colour


def mcap_boxes(file, time):
    """What a viewer has after a seek: the latest message of each topic."""
    with file.open("rb") as stream:
        reader = make_reader(stream, decoder_factories=[DecoderFactory()])
        topics = [each.topic for each in reader.get_summary().channels.values() if each.message_encoding == "protobuf"]
        messages = reader.iter_decoded_messages(topics)
        latest = {channel.topic: value for _, channel, each, value in messages if each.log_time <= round(time * 1e9)}
    links = {each.child_frame_id: each for each in latest["/tf"].transforms}

    def to_world(frame):
        if not (link := links.get(frame)):
            return np.eye(4)
        matrix = trimesh.transformations.quaternion_matrix([getattr(link.rotation, axis) for axis in "wxyz"])
        matrix[:3, 3] = [getattr(link.translation, axis) for axis in "xyz"]
        return to_world(link.parent_frame_id) @ matrix

    for entity in (each for topic, message in latest.items() if "/scene" in topic for each in message.entities):
        model = trimesh.load(io.BytesIO(entity.models[0].data), "glb", process=False)
        for mesh in model.apply_transform(trimesh.transformations.rotation_matrix(np.pi / 2, [1, 0, 0])).dump():
            *colour, opacity = mesh.visual.material.baseColorFactor
            glow = 255 * mesh.visual.material.emissiveFactor
            yield *mesh.apply_transform(to_world(entity.frame_id)).bounds, (colour + glow) * opacity / 255


def frames_of(video):
    with av.open(str(video)) as container:
        return [frame.to_ndarray(format="rgb24") for frame in container.decode(video=0)]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("name", "boxes"), [("a.usdc", usd_boxes), ("a.usda", usd_boxes), ("a.mcap", mcap_boxes)])
def test_a_file_has_each_property_at_its_time(stage, tmp_path, layout, name, boxes):
    takes, moments = timelines(stage)[layout]
    assert not [each for each in simtake.export(takes, tmp_path / name) if "/World" in each]
    for time, edited in moments.items():
        assert_edits(hues_of_boxes(list(boxes(tmp_path / name, time))), edited)


def test_an_edit_after_the_end_of_a_trimmed_episode_is_not_shown(stage, tmp_path):
    simtake.export([window(episode(stage, 0.5), 0, 0.3)] * 2, tmp_path / "a.usdc")
    for time in (0.3, 0.7):
        assert_edits(hues_of_boxes(list(usd_boxes(tmp_path / "a.usdc", time))), [False])


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_usd_export_passes_its_properties_on_to_other_formats(stage, tmp_path, layout):
    takes, moments = timelines(stage)[layout]
    simtake.export(takes, tmp_path / "a.usdc")
    with simtake.open(tmp_path / "a.usdc") as recording:
        simtake.export(recording, tmp_path / "a.mcap")
    for time, edited in moments.items():
        assert_edits(hues_of_boxes(list(mcap_boxes(tmp_path / "a.mcap", time))), edited)


@pytest.mark.usefixtures("opengl")
@pytest.mark.parametrize("layout", LAYOUTS)
def test_pictures_show_each_property_at_its_time_in_any_order(stage, layout):
    takes, moments = timelines(stage)[layout]
    with Renderer(arrange(takes), camera="Top", size=SIZE) as renderer:
        for time in [*moments, *reversed(moments)]:
            assert_edits(hues_of(renderer.picture(time)), moments[time])
        assert not renderer.warnings


@pytest.mark.usefixtures("opengl")
def test_lerobots_videos_show_each_episodes_own_properties_and_camera(stage, tmp_path):
    moved = {"/World/Top.xformOp:translate": (-2, 0, 10)}
    takes = [episode(stage, 0.5), episode(stage), episode(stage, 0.0), episode(stage, 0.0, moved)]
    simtake.export(takes, tmp_path / "set", format="lerobot", task="look", cameras=["Top"], size=SIZE)
    episodes = np.split(np.array(frames_of(next((tmp_path / "set").rglob("*.mp4")))), 4)
    for number, frame, edited in [(0, 4, False), (0, 5, True), (1, 0, False), (2, 0, True)]:
        assert_edits(hues_of(episodes[number][frame]), [edited])
    assert_edits(hues_of(np.roll(episodes[3][0], -SIZE[0] // 2, axis=1)), [False])


@pytest.mark.usefixtures("opengl")
def test_a_lights_colour_switch_and_direction_change_the_picture(tmp_path):
    body = """def Xform "World" {def DistantLight "Sun" {float inputs:intensity = 3}
        def Cube "post" {double size = 1}
        def Plane "floor" {double width = 20\ndouble length = 20}
        def Camera "Top" {token projection = "orthographic"\nfloat verticalAperture = 40
            double3 xformOp:translate = (0, 0, 9)\nuniform token[] xformOpOrder = ["xformOp:translate"]}}"""
    properties = {
        "/World/Sun.inputs:color": Series([1, 2], np.array([[1.0, 0, 0], [1, 1, 1]]), "held"),
        "/World/Sun.visibility": Series([2, 3], ["invisible", "inherited"], "held"),
        "/World/Sun.xformOp:rotateY": Series([3, 4], np.array([50.0, -50.0]), "held"),
    }
    poses = np.zeros((5, 0, 3)), np.zeros((5, 0, 4))
    take = simtake.Take.from_arrays([], range(5), *poses, usda(tmp_path / "s.usda", body), properties=properties)
    with Renderer(take, camera="Top", size=(80, 80)) as renderer:
        white, red, dark, from_right, from_left = (each.astype(float) for each in renderer.pictures(range(5)))
    assert red[5, 5, 0] == white[5, 5, 0] and red[5, 5, 1] < 0.3 * white[5, 5, 1] and dark.max() < 0.3 * white.max()
    left, right = (35, 28, 0), (35, 52, 0)
    assert from_right[left] < 0.9 * from_right[right] and from_left[right] < 0.9 * from_left[left]


@pytest.mark.usefixtures("opengl")
def test_axes_stand_for_a_body_only_where_there_is_no_scene(tmp_path):
    grey = usda(tmp_path / "s.usda", 'def Xform "World" {def Xform "bare" {} def Sphere "ball" {double radius = 0.01}}')
    for stage, has_axes in ((grey, False), (None, True)):
        take = simtake.Take.from_arrays(["/World/bare"], [0], [[[0, 0, 0]]], [[[1, 0, 0, 0]]], stage)
        with Renderer(take, size=SIZE) as renderer:
            assert (np.ptp(renderer.picture(0).astype(int), axis=2) > 100).any() == has_axes
        simtake.export(take, file := tmp_path / f"{has_axes}.mcap")
        assert (max(np.max(high - low) for low, high, _ in mcap_boxes(file, 0)) > 0.05) == has_axes


@pytest.mark.parametrize("baked", [False, True])
def test_a_held_shape_is_read_and_sent_once_however_many_frames_show_it(stage, tmp_path, monkeypatch, baked):
    take = episode(stage, 0.1)
    if baked:
        simtake.export(take, tmp_path / "a.usdc")
        take = replace(take, stage=tmp_path / "a.usdc", properties={})
    display, reads = Display(arrange_one(take)), []
    read_mesh = shapes.read_mesh
    monkeypatch.setattr(shapes, "read_mesh", lambda *given, **named: reads.append(1) or read_mesh(*given, **named))
    growth = len(display.chunk(1, 11)) - len(display.chunk(1, 2))
    display.tracks_at(0.35)
    assert len(reads) == 1 and growth < 10 * 7 * 8 * len(display.data.bodies)
