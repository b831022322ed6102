"""MCAP files as the `mcap` package reads them, by the schemas inside them alone."""

import io
import json
import sys
from collections import defaultdict
from dataclasses import replace

import jsonschema
import mujoco
import numpy as np
import pytest
import trimesh
from mcap.reader import make_reader
from mcap_protobuf.decoder import DecoderFactory
from PIL import Image
from scipy.spatial.transform import Rotation

import simtake
from simtake.core.series import Event, Series
from simtake.formats.mcap import scene

from support import assert_poses, usd_matrices, usda

MODEL = """<mujoco><worldbody>
<geom name="floor" type="plane" size="2 2 .1"/>
<body name="arm" pos="0 0 1" euler="10 20 30"><joint name="elbow" axis="0 1 0"/>
  <geom name="bar" type="box" size=".3 .02 .05" pos=".3 .1 0" euler="0 0 25" rgba="1 0 0 1"/></body>
<body name="cube" pos="1 1 .5" euler="30 0 40"><freejoint/><geom name="die" type="box" size=".1 .2 .05"/></body>
</worldbody><actuator><motor name="drive" joint="elbow"/></actuator></mujoco>"""
CORNERS = np.array([[x, y, z] for x in (-1, 1) for y in (-1, 1) for z in (-1, 1)])


def read(file):
    """Topic to (seconds, message), with each decoded and checked against its schema."""
    topics, times = defaultdict(list), []
    with file.open("rb") as stream:
        reader, protobuf = make_reader(stream, validate_crcs=True), DecoderFactory()
        assert {chunk.compression for chunk in reader.get_summary().chunk_indexes} == {"zstd"}
        for schema, channel, message in reader.iter_messages(log_time_order=False):
            if channel.message_encoding == "json":
                value, rules = json.loads(message.data, parse_constant=pytest.fail), json.loads(schema.data)
                jsonschema.validators.validator_for(rules)(rules).validate(value)
                value.pop("_exact", None)  # A viewer shows what the schema lists.
                assert all(isinstance(rules["properties"][name]["type"], str) for name in value)
            else:
                assert schema.name.startswith("foxglove.")
                value = protobuf.decoder_for(channel.message_encoding, schema)(message.data)
            topics[channel.topic].append((message.log_time / 1e9, value))
            times.append(message.log_time)
    assert times == sorted(times)
    return dict(topics)


def exported(source, folder, **options):
    warnings = simtake.export(source, folder / "out.mcap", **options)
    return read(folder / "out.mcap"), warnings


def poses_of(topics, frame):
    found = [each for _, message in topics["/tf"] for each in message.transforms if each.child_frame_id == frame]
    positions = [[getattr(each.translation, axis) for axis in "xyz"] for each in found]
    return np.array(positions), np.array([[getattr(each.rotation, axis) for axis in "wxyz"] for each in found])


def meshes_of(entity):
    """An entity's meshes in its frame: glTF has Y up, and Foxglove turns it a quarter about X."""
    assert entity.frame_locked
    loaded = trimesh.load(io.BytesIO(entity.models[0].data), "glb", process=False)
    return loaded.apply_transform(trimesh.transformations.rotation_matrix(np.pi / 2, [1, 0, 0])).dump()


def last_points(topics, frame):
    (entity,) = (each for each in topics["/scene"][0][1].entities if each.frame_id == frame)
    points = np.concatenate([mesh.vertices for mesh in meshes_of(entity)])
    if frame == "world":
        return points
    positions, wxyzs = poses_of(topics, frame)
    return Rotation.from_quat(np.roll(wxyzs[-1], -1)).apply(points) + positions[-1]


def assert_same_points(actual, expected):
    gaps = np.linalg.norm(actual[:, None] - expected, axis=-1)
    assert max(gaps.min(axis=0).max(), gaps.min(axis=1).max()) < 1e-5


def sliding(frames=3, paths=("/World/a",), stage=None, **fields):
    times = np.arange(frames) / 10
    positions = np.tile(times[:, None, None], (1, len(paths), 3))
    wxyzs = np.tile([1.0, 0, 0, 0], (frames, len(paths), 1))
    return simtake.Take.from_arrays(paths, times, positions, wxyzs, stage, fps=10, **fields)


def test_poses_joints_controls_and_shapes_are_mujocos(tmp_path):
    model = mujoco.MjModel.from_xml_string(MODEL)
    data, states = mujoco.MjData(model), []
    with simtake.record(model, data, tmp_path / "run", fps=500) as recorder:
        for step in range(100):
            data.ctrl = step / 7
            mujoco.mj_step(model, data)
            recorder.capture()
            mujoco.mj_kinematics(model, data)
            states.append((data.time, data.qpos[0], data.xpos.copy(), data.xquat.copy()))
    with simtake.open(tmp_path / "run") as recording:
        topics, warnings = exported(recording, tmp_path)
    times, angles, positions, wxyzs = map(np.array, zip(*states, strict=True))
    assert not warnings
    np.testing.assert_allclose([time for time, _ in topics["/tf"]][1:], times, atol=1e-9)
    assert all(each.transforms[0].timestamp.ToNanoseconds() / 1e9 == time for time, each in topics["/tf"])
    joints = [message.joints[0] for _, message in topics["/joint_states"]]
    assert joints[0].name == "elbow"
    np.testing.assert_allclose([each.position for each in joints[1:]], angles, atol=1e-6)
    assert [message for _, message in topics["/controls"]] == [{"drive": step / 7} for step in range(100)]
    for body, geom in (("arm", "bar"), ("cube", "die")):
        number, placed = model.body(body).id, data.geom(geom)
        assert_poses([each[1:] for each in poses_of(topics, body)], (positions[:, number], wxyzs[:, number]))
        corners = (CORNERS * model.geom(geom).size) @ placed.xmat.reshape(3, 3).T + placed.xpos
        assert_same_points(last_points(topics, body), corners)
    (arm,) = (each for each in topics["/scene"][0][1].entities if each.frame_id == "arm")
    assert meshes_of(arm)[0].visual.material.baseColorFactor.tolist() == [255, 0, 0, 255]
    np.testing.assert_allclose(last_points(topics, "world")[:, 2], 0, atol=1e-6)


def test_a_sheared_shape_of_a_y_up_stage_in_centimetres_is_where_openusd_has_it(tmp_path):
    cube = 'float xformOp:rotateZ = 30\nuniform token[] xformOpOrder = ["xformOp:rotateZ"]'
    body = f"""def Xform "World" {{ def Cube "fixed" {{ {cube} }} def Xform "a" {{
        double3 xformOp:translate.timeSamples = {{ 0: (0, 0, 0), 24: (10, 20, 30), }}
        float xformOp:rotateX.timeSamples = {{ 0: 0, 24: 50, }}
        float3 xformOp:scale = (10, -20, 40)
        uniform token[] xformOpOrder = ["xformOp:translate", "xformOp:rotateX", "xformOp:scale"]
        def Cube "box" {{ {cube} }} def Cube "hidden" {{ token visibility = "invisible" }} }} }}"""
    stage = usda(tmp_path / "s.usda", body.replace("= {", "= <").replace(", }", ", >"), units="", up="Y")
    stage.write_text(stage.read_text().replace("<", "{").replace(">", "}"))
    with simtake.open(stage) as recording:
        topics, _ = exported(recording, tmp_path)
    for frame, path in (("a", "/World/a/box"), ("world", "/World/fixed")):
        matrix = usd_matrices(stage, [path], [1.0])[0, 0]
        assert_same_points(last_points(topics, frame), CORNERS @ matrix[:3, :3] + matrix[3, :3])


def test_another_tools_animation_exports_whole(shared, tmp_path):
    with simtake.open(shared / "baked/usd_carry.usda") as recording:
        topics, warnings = exported(recording, tmp_path)
    assert not warnings
    assert {"/tf", "/joint_states", "/scene"} <= set(topics)


def test_a_texture_is_embedded_the_right_way_up(tmp_path):
    pixels = np.zeros((8, 8, 3), np.uint8)
    pixels[:4, :, 0] = pixels[4:, :, 2] = 255
    Image.fromarray(pixels).save(tmp_path / "flag.png")
    body = """def Xform "World" { def Mesh "a" (prepend apiSchemas = ["MaterialBindingAPI"]) {
        point3f[] points = [(0, 0, 0), (1, 0, 0), (0, 0, 1)]
        int[] faceVertexCounts = [3]
        int[] faceVertexIndices = [0, 1, 2]
        texCoord2f[] primvars:st = [(0.2, 0.2), (0.8, 0.2), (0.2, 0.8)] (interpolation = "vertex")
        rel material:binding = </World/M> }
        def Material "M" { token outputs:surface.connect = </World/M/S.outputs:surface>
        def Shader "S" { uniform token info:id = "UsdPreviewSurface"
        color3f inputs:diffuseColor.connect = </World/M/T.outputs:rgb>
        token outputs:surface }
        def Shader "T" { uniform token info:id = "UsdUVTexture"
        asset inputs:file = @flag.png@
        float3 outputs:rgb } } }"""
    topics, _ = exported(sliding(stage=usda(tmp_path / "s.usda", body)), tmp_path)
    (mesh,) = meshes_of(topics["/scene"][0][1].entities[0])
    colours = mesh.visual.to_color().vertex_colors[np.argsort(mesh.vertices[:, 2])]
    assert colours[:, :3].tolist() == [[0, 0, 255], [0, 0, 255], [255, 0, 0]]


def test_shapes_come_and_go_and_those_that_change_often_have_their_own_topic(tmp_path, monkeypatch):
    stage = usda(tmp_path / "s.usda", 'def Xform "World" { def Cube "a" { } def Cube "b" { } }')
    properties = {
        "/World/a.visibility": Series([0.1, 0.2], ["invisible", "inherited"], "held"),
        "/World/b.size": Series([0.0, 2.0], np.array([2.0, 6.0])),
    }
    topics, warnings = exported(sliding(31, stage=stage, properties=properties), tmp_path)
    changes = [(time, len(each.entities), len(each.deletions)) for time, each in topics["/scene_changes"]]
    assert changes == [(0, 1, 0), (0.1, 0, 1), (0.2, 1, 0)]
    assert "/scene" not in topics and not warnings
    sizes = [(time, meshes_of(each.entities[0])[0].extents[0]) for time, each in topics["/scene_motion"]]
    np.testing.assert_allclose(sizes, [(frame / 10, 2 + frame / 5) for frame in range(21)], atol=1e-6)
    monkeypatch.setattr(scene, "MOST_MOTION_BYTES", 1)
    topics, (warning,) = exported(sliding(31, stage=stage, properties=properties), tmp_path, overwrite=True)
    assert [time for time, _ in topics["/scene_motion"]] == [0, 3] and "keeps 2 of 31" in warning


def test_channels_and_events_of_every_kind_keep_their_values(tmp_path):
    rng, clock = np.random.default_rng(0), [0.0, 0.15]
    pictures, depths = rng.integers(0, 256, (2, 6, 8, 3), np.uint8), rng.random((2, 32, 40), np.float32)
    values = {
        "reward": np.array([0.1, np.nan]),
        "force": np.array([[[1, np.inf]], [[np.nan, 2]]]),
        "done": np.array([False, True]),
        "task": ['pick "é"', "place"],
        "contacts": [np.array([1.0]), np.array([2.0, np.nan])],
        "wrist": pictures,
        "depth": depths,
        "cloud": np.zeros((2, 20_000)),
    }
    events = [Event(0.05, "grasp", {"force": 2.5, "by": ["a"]}), Event(0.1, "grasp", {"by": 1}), Event(0.1, "drop")]
    take = sliding(channels={name: Series(clock, each) for name, each in values.items()}, events=events)
    topics, warnings = exported(take, tmp_path)
    found = {name: [message for _, message in topics.get(f"/channels/{name}", [])] for name in values}
    assert topics["/channels/reward"] == [(0, {"value": 0.1}), (0.15, {})]
    assert found["force"] == [{"value": [1, None]}, {"value": [None, 2]}]
    assert found["contacts"] == [{"value": [1]}, {"value": [2, None]}]
    assert [each["value"] for each in found["done"] + found["task"]] == [False, True, *values["task"]]
    np.testing.assert_array_equal([Image.open(io.BytesIO(each.data)) for each in found["wrist"]], pictures)
    raw = [np.frombuffer(each.data, "<f4").reshape(each.height, each.width) for each in found["depth"]]
    np.testing.assert_array_equal(raw, depths)
    assert topics["/events/grasp"] == [(0.05, {"force": 2.5, "by": '["a"]'}), (0.1, {"by": "1"})]
    assert topics["/events/drop"] == [(0.1, {"value": True})]
    assert not found["cloud"] and any("cloud" in each for each in warnings)


@pytest.mark.parametrize("start", [0.0, 0.1])
def test_episodes_follow_each_other_with_their_channels_and_outcomes(tmp_path, start):
    channels = {"reward": Series([0.0, 0.2], np.array([1.0, 2.0]))}
    takes = [sliding(success=success, channels=channels) for success in (True, False)]
    simtake.export(takes, tmp_path / "out.mcap", start=start)
    topics = read(tmp_path / "out.mcap")
    marks = [(round(time + start, 6), each["episode"], each["state"]) for time, each in topics["/episode"]]
    assert marks == [(start, 0, "running"), (0.2, 0, "success"), (0.3, 1, "running"), (0.5, 1, "failure")]
    rewards = [(round(time + start, 6), each["value"]) for time, each in topics["/channels/reward"]]
    assert rewards == [(0, 1), (0.2, 2), (0.3, 1), (0.5, 2)][bool(start) :]
    (held, _), (reset, _) = topics["/tf"][-4:-2]
    assert reset - held == pytest.approx(1e-9)
    assert poses_of(topics, "a")[0][-4:-2, 0].tolist() == [0.2, 0]


def test_environments_stand_at_their_origins_and_a_scene_too_large_is_cut_short(tmp_path, monkeypatch):
    stage = usda(tmp_path / "s.usda", 'def Xform "World" { def Cube "a" { } def Plane "floor" { } }')
    take = sliding(stage=stage, channels={"reward": Series([0.0], np.ones(1))})
    takes = [replace(take, env=env, origin=np.array([env, 2.0, 0])) for env in (3, 5)]
    topics, _ = exported(takes, tmp_path)
    links = {(each.parent_frame_id, each.child_frame_id) for _, message in topics["/tf"] for each in message.transforms}
    assert links == {("world", "env_3"), ("world", "env_5"), ("env_3", "env_3/a"), ("env_5", "env_5/a")}
    assert poses_of(topics, "env_5")[0][0].tolist() == [5, 2, 0]
    assert sorted(each.frame_id for each in topics["/scene"][0][1].entities) == ["env_3", "env_3/a", "env_5/a"]
    assert {"/env_3/channels/reward", "/env_5/episode"} <= set(topics)
    monkeypatch.setattr(scene, "MOST_BYTES", 1)
    topics, warnings = exported(takes, tmp_path, overwrite=True)
    assert len(topics["/scene"][0][1].entities) == 2 and "first 1 of 2" in warnings[-1]


def test_the_latest_transforms_before_any_time_place_every_environment(tmp_path):
    takes = [sliding(6, env=0), sliding(2, env=1), sliding(2, env=2), sliding(3, env=1, start_time=0.2)]
    topics, _ = exported(takes, tmp_path)
    for seek, xs in [(0.05, [0, 0, 0]), (0.15, [0.1] * 3), (0.25, [0.2, 0, 0.1]), (0.55, [0.5, 0.2, 0.1])]:
        *_, latest = (message for time, message in topics["/tf"] if time <= seek)
        found = {each.child_frame_id: each.translation.x for each in latest.transforms}
        assert len(found) == len(latest.transforms) == 6
        assert [found[f"env_{env}/a"] for env in range(3)] == xs
    transforms = (each for _, message in topics["/tf"] for each in message.transforms)
    own = {
        (each.timestamp.ToNanoseconds(), each.translation.x) for each in transforms if each.child_frame_id == "env_0/a"
    }
    assert sorted(own) == [(frame * 10**8, frame / 10) for frame in range(6)]  # Another's reset adds no pose.


def test_channels_are_chosen_by_pattern_and_an_early_action_is_named(tmp_path):
    take = sliding(channels={name: Series([-0.1], np.ones(1)) for name in ("actions/left", "reward")})
    with pytest.raises(simtake.SimtakeError, match="Did you mean 'reward'"):
        exported(take, tmp_path, channels="rewrd")
    assert not list(tmp_path.iterdir())
    topics, warnings = exported(take, tmp_path, channels="actions/*")
    assert [name for name in topics if "channels" in name] == ["/channels/actions/left"]
    assert any("before 0" in each and "actions/left" in each for each in warnings)


def test_a_missing_library_gives_the_install_command(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "mcap_protobuf", None)
    with pytest.raises(simtake.SimtakeError, match=r"pip install.*\[mcap\]"):
        exported(sliding(), tmp_path)


@pytest.mark.parametrize(("dtype", "white"), [(np.float32, 1), (np.float32, 255), (np.uint16, 65535)])
def test_colours_keep_their_shades_whatever_stands_for_white(tmp_path, dtype, white):
    shades = np.random.default_rng(0).integers(0, 256, (2, 16, 16, 3))
    take = sliding(channels={"wrist": Series([0.0, 0.1], (shades * white / 255).astype(dtype))})
    messages = exported(take, tmp_path)[0]["/channels/wrist"]
    np.testing.assert_array_equal([Image.open(io.BytesIO(each.data)) for _, each in messages], shades)
