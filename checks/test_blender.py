"""Exports imported into Blender itself, with the importer's default options. Run by `make check-blender`."""

import shutil
from itertools import product

import bpy
import numpy as np
import pytest
from PIL import Image
from pxr import Usd

import simtake
from simtake.demo.lifting import record_demo

import blender_scenes as scenes
from support import SHARED_DATA, assert_poses, usd_matrices, usda, visible_shapes


def imported(source, folder, **options):
    """Blender's scene, from a package that was moved away from all that it was made of."""
    scenes.exported(source, folder / "made/out.usdz", **options)
    file = shutil.move(folder / "made/out.usdz", folder / "moved.usdz")
    bpy.ops.wm.read_factory_settings(use_empty=True)
    bpy.context.scene.world = bpy.data.worlds.new("World")
    assert bpy.ops.wm.usd_import(filepath=str(file)) == {"FINISHED"}
    return bpy.context.scene


def evaluated(thing, frame):
    if bpy.context.scene.frame_current != frame:
        bpy.context.scene.frame_set(frame)
    return thing.evaluated_get(bpy.context.evaluated_depsgraph_get())


def vertices(name, frame):
    thing = evaluated(bpy.data.objects[name], frame)
    return np.array([thing.matrix_world @ vertex.co for vertex in thing.data.vertices])


def path_of(thing):
    """Blender numbers the names that repeat."""
    return (path_of(thing.parent) if thing.parent else "") + "/" + thing.name.split(".")[0]


def rendered(scene, folder, frame=0):
    """A small picture, with alpha where there is something."""
    scene.camera = next(each for each in scene.objects if each.type == "CAMERA")
    scene.frame_set(frame)
    scene.render.engine, scene.cycles.samples, scene.cycles.use_denoising = "CYCLES", 8, False
    scene.render.resolution_x, scene.render.resolution_y, scene.render.film_transparent = 96, 54, True
    scene.render.filepath = str(folder / "picture.png")
    bpy.ops.render.render(write_still=True)
    return np.asarray(Image.open(scene.render.filepath)) / 255


def colour(picture):
    return np.median(picture[picture[..., 3] == 1, :3], axis=0)


def is_framed(picture):
    alpha = picture[..., 3]
    return alpha.mean() > 0.01 and not alpha[[0, -1]].any() and not alpha[:, [0, -1]].any()


def test_the_demo_has_its_poses_duration_and_materials(tmp_path):
    folder, _ = record_demo(tmp_path / "demo", None)
    scene = imported(folder, tmp_path)
    things = {path_of(each): each for each in scene.objects}
    with simtake.open(folder) as (take,):
        assert (scene.frame_start, scene.frame_end) == (0, round(take.duration * take.fps))
        # Blender merges a body that has only one child into that child.
        columns = [column for column, path in enumerate(take.paths) if path in things]
        assert len(columns) > 0.8 * len(take.paths)
        for frame in range(0, scene.frame_end + 1, 40):
            matrices = [evaluated(things[take.paths[column]], frame).matrix_world for column in columns]
            actual = [each.translation for each in matrices], [each.to_quaternion() for each in matrices]
            assert_poses(actual, [part[0, columns] for part in take.sample(frame / take.fps)], 1e-5)
    assert all(each.data.materials for each in scene.objects if each.type == "MESH")
    assert bpy.data.images and all(image.packed_file for image in bpy.data.images)
    assert 0.1 < colour(rendered(scene, tmp_path, 200)).mean() < 0.7


@pytest.mark.parametrize("fps", [24, 60])
def test_centimetres_with_y_up_arrive_as_metres_with_z_up(tmp_path, fps):
    scene = imported(scenes.centimetres(tmp_path), tmp_path, fps=fps)
    assert (scene.frame_start, scene.frame_end) == (0, fps)
    assert scene.render.fps == 24, "The importer sets the rate now, so the export's warning about it can go."
    for share in (0, 0.5, 1):
        post, loose = (vertices(name, int(share * fps)) for name in ("post", "loose"))
        np.testing.assert_allclose(np.ptp(post, axis=0), [1, 1, 2], atol=1e-5)
        np.testing.assert_allclose(post.mean(axis=0), [0, 0, share], atol=1e-5)
        np.testing.assert_allclose(np.linalg.norm(loose - [2 * share, -share, 0], axis=1), 0.25, atol=1e-5)
        assert is_framed(rendered(scene, tmp_path, int(share * fps)))


def test_an_object_is_seen_only_from_frame_30_to_49(tmp_path):
    scene = imported(scenes.visitor(tmp_path), tmp_path)
    for name, size in (("box", 0.5), ("knob", 0.6)):
        sizes = [np.ptp(vertices(name, frame), axis=0).max() for frame in range(61)]
        np.testing.assert_allclose(sizes, [size * (30 <= frame < 50) for frame in range(61)], atol=1e-5)
    np.testing.assert_allclose(vertices("box", 45).mean(axis=0), [0.75, 0, 0], atol=1e-5)
    seen = [rendered(scene, tmp_path, frame)[..., 3].any() for frame in (0, 29, 30, 49, 50, 60)]
    assert seen == [False, False, True, True, False, False]


def test_every_corner_of_a_nested_scaled_scene_is_where_openusd_puts_it(tmp_path):
    take = scenes.nested(tmp_path)
    simtake.export(take, tmp_path / "plain.usdc")
    scene = imported(take, tmp_path)
    things = {path_of(each): each.name for each in scene.objects if each.type == "MESH"}
    assert sorted(things) == sorted(visible_shapes(tmp_path / "plain.usdc"))
    corners = np.array([(*corner, 1) for corner in product((-1, 1), repeat=3)])
    for frame, matrices in enumerate(usd_matrices(tmp_path / "plain.usdc", list(things), take.times)):
        for (path, name), matrix in zip(things.items(), matrices, strict=True):
            np.testing.assert_allclose(vertices(name, frame), (corners @ matrix)[:, :3], atol=1e-4, err_msg=path)


def test_the_ur10_keeps_its_colours(tmp_path):
    scene = imported(SHARED_DATA / scenes.UR10, tmp_path)
    meshes = [each for each in scene.objects if each.type == "MESH"]
    stage = Usd.Stage.Open(str(SHARED_DATA / scenes.UR10))
    assert len(meshes) == len(visible_shapes(stage))
    inputs = [each.active_material.node_tree.nodes["Principled BSDF"].inputs for each in meshes]
    colours = {tuple(np.round(each["Base Color"].default_value[:3], 4)) for each in inputs}
    authored = (
        each.GetAttribute("inputs:diffuse_color_constant") for each in stage.Traverse(Usd.TraverseInstanceProxies())
    )
    assert len(colours) >= 4
    assert colours <= {tuple(np.round(list(each.Get()), 4)) for each in authored if each}
    assert is_framed(rendered(scene, tmp_path))


def test_a_black_hand_whose_colour_is_in_its_materials_interface_is_dark(tmp_path):
    assert colour(rendered(imported(SHARED_DATA / scenes.ALLEGRO, tmp_path), tmp_path)).mean() < 0.4


def test_a_skinned_mesh_bends_within_the_picture(tmp_path):
    scene = imported(SHARED_DATA / "animated/RiggedSimple.usdz", tmp_path)
    straight, bent = (rendered(scene, tmp_path, frame) for frame in (0, scene.frame_end // 2))
    assert is_framed(straight) and is_framed(bent)
    assert np.abs(straight - bent)[..., 3].sum() > 20


def test_a_texture_travels_in_the_package(tmp_path):
    red, green, blue = colour(rendered(imported(scenes.textured(tmp_path), tmp_path), tmp_path))
    assert green > 0.5 and green > 1.3 * max(red, blue)


def test_a_display_colour_that_changes_is_seen_to(tmp_path):
    colours = "color3f[] primvars:displayColor.timeSamples = {0: [(1, 0, 0)], 60: [(0, 0, 1)]}"
    scene = imported(usda(tmp_path / "s.usda", f'def Cube "World" {{{colours}}}', more=scenes.TIMED), tmp_path)
    assert [colour(rendered(scene, tmp_path, frame)).argmax() for frame in (0, 60)] == [0, 2]


def test_points_that_move_are_followed(tmp_path):
    radius = "double radius.timeSamples = {0: 1, 60: 3}"
    imported(usda(tmp_path / "s.usda", f'def Sphere "World" {{{radius}}}', more=scenes.TIMED), tmp_path)
    np.testing.assert_allclose(np.linalg.norm(vertices("World", 30), axis=1), 2, atol=1e-5)


@pytest.mark.parametrize("unit", [1, 0.01])
@pytest.mark.parametrize(
    "light",
    [
        "Xform",
        "DistantLight",
        "DistantLight float inputs:intensity = 3000",
        "DomeLight float inputs:intensity = 1000",
        "SphereLight float inputs:intensity = 30000",
        "RectLight float inputs:intensity = 15000",
    ],
)
def test_a_white_floor_is_bright_and_not_burnt_out(tmp_path, light, unit):
    picture = rendered(imported(scenes.lit(tmp_path, light, unit), tmp_path), tmp_path)
    assert 0.65 < colour(picture).mean() < 0.88
