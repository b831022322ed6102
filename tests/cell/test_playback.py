"""Recordings that botrail and Isaac Sim wrote, played onto cells and compared with those tools' own answers."""

import json
import shutil

import mujoco
import numpy as np
import pytest
from pxr import Sdf, Usd, UsdGeom

import simtake
from simtake.cell import Pose, Robot, Scene

from support import assert_poses, usda

STEMS = ["usd_carry", "urdf_move", "two_robots"]


def pose_of(entry):
    return entry["position"], np.roll(entry["quaternion_xyzw"], 1)


def expected_of(baked, stem):
    return json.loads((baked / f"{stem}.expected.json").read_text())


def cell_of(expected, arm, scara):
    """The cell that was baked, but with every base at the origin: the recording must say where they stood."""
    scene = Scene()
    for name, facts in expected["robots"].items():
        scene.add_robot(scara if facts["source"][0].endswith("urdf") else arm, name)
    for name, first in expected["samples"][0]["objects"].items():
        scene.add_box(name, (0.05, 0.05, 0.05), Pose(*pose_of(first)))
    return scene


def frame_at(take, time):
    frame = np.abs(take.times - time).argmin()
    assert take.times[frame] == pytest.approx(time, abs=1e-8)
    return frame


def body_pose(take, path, frame):
    column = take.paths.index(path)
    return take.positions[frame, column], take.wxyzs[frame, column]


@pytest.mark.parametrize("forced", [False, True])
@pytest.mark.parametrize("suffix", ["usda", "usdc"])
@pytest.mark.parametrize("stem", STEMS)
def test_botrails_recordings_play_to_their_expected_joints_and_poses(baked, arm, scara, stem, suffix, forced):
    expected = expected_of(baked, stem)
    result = cell_of(expected, arm, scara).play_usd_animation(baked / f"{stem}.{suffix}", force_transforms=forced)
    theirs, take = expected["botrail_play_result"], result["take"]
    assert result["mode"] == ("transforms" if forced else theirs["mode"])
    assert (result["warnings"], result["object_tracks"]) == ([], theirs["object_tracks"])
    assert result["duration"] == pytest.approx(expected["duration"], abs=1e-9)
    for sample in expected["samples"]:
        frame = frame_at(take, sample["time"])
        for name, robot in sample["robots"].items():
            np.testing.assert_allclose(result["joint_positions"][name][frame], robot["q"], atol=1e-6)
            for path, pose in robot["prim_world"].items():
                own = path.replace(expected["robots"][name]["prim"], f"/World/{name}")
                assert_poses(body_pose(take, own, frame), pose_of(pose))
        for name in result["object_tracks"]:
            assert_poses(body_pose(take, expected["objects"][name], frame), pose_of(sample["objects"][name]), 1e-8)


def test_a_static_cell_plays_as_one_frame(baked, arm, scara):
    result = cell_of(expected_of(baked, "two_robots"), arm, scara).play_usd_animation(baked / "static_cell.usda")
    assert (result["duration"], result["object_tracks"], result["joint_positions"]["far"].shape) == (0, [], (1, 4))
    assert_poses(body_pose(result["take"], "/World/far/base", 0), ([0, 0.6, 0], [0, 0, 0, 1]))


def test_visibility_is_followed_also_that_of_an_ancestor(baked, arm, scara, tmp_path):
    scene = cell_of(expected_of(baked, "two_robots"), arm, scara)
    scene.add_sphere("flashes/spark_1", 0.028, (0, 0, 0))
    stage = Usd.Stage.Open(Usd.Stage.Open(str(baked / "two_robots.usda")).Flatten())
    UsdGeom.Imageable(stage.GetPrimAtPath("/World/Env")).CreateVisibilityAttr().Set("inherited", 0)
    UsdGeom.Imageable(stage.GetPrimAtPath("/World/Env")).GetVisibilityAttr().Set("invisible", 21)
    stage.Export(str(tmp_path / "hidden.usda"))
    for file, gone in ((baked / "two_robots.usdc", 23), (tmp_path / "hidden.usda", 21)):
        result = scene.play_usd_animation(file)
        assert result["object_tracks"] == ["part", "flashes/spark_1"]
        shown = result["take"].properties["/World/Env/flashes/spark_1.visibility"]
        np.testing.assert_allclose(shown.times * 15, [0, 18, gone])
        assert list(shown.values) == ["invisible", "inherited", "invisible"]


def test_new_scenery_stays_static_with_one_warning_each_and_the_scene_is_unchanged(baked, arm):
    scene = Scene(arm)
    for name in ("fence", "/World/Bench", "hidden"):
        scene.add_box(name, (1, 1, 1), (3, 0, 0))
    scene.set_obstacle_visible("hidden", False)
    scene.attach("fence")
    heard, before = [], scene.joint_positions
    scene.listeners.append(heard.append)
    result = scene.play_usd_animation(baked / "usd_carry.usdc")
    fence, bench, crate = result["warnings"]
    assert "'fence'" in fence and "'/World/Bench'" in bench and "/World/Env/crate" in crate
    assert "/World/Env/fence" not in result["take"].paths
    assert (heard, scene.joint_positions, list(scene.attachments)) == ([result["take"]], before, ["fence"])


def test_robot_roots_swap_two_robots(baked, arm, scara):
    expected = expected_of(baked, "two_robots")
    roots = {"near": "/World/far", "far": "/World/near"}
    result = cell_of(expected, arm, scara).play_usd_animation(baked / "two_robots.usdc", robot_roots=roots)
    last = expected["samples"][-1]
    q = result["joint_positions"]["near"][frame_at(result["take"], last["time"])]
    np.testing.assert_allclose(q, last["robots"]["far"]["q"], atol=1e-6)


def test_robots_that_differ_give_mixed_and_joints_that_disagree_give_a_warning(baked, arm, scara, tmp_path):
    stage = Usd.Stage.Open(Usd.Stage.Open(str(baked / "two_robots.usda")).Flatten())
    stage.GetPrimAtPath("/World/far/joints/elbow").RemoveProperty("state:angular:physics:position")
    stage.GetAttributeAtPath("/World/near/joints/reach.state:linear:physics:position").Set(0.5, 10)
    stage.Export(str(tmp_path / "edited.usda"))
    result = cell_of(expected_of(baked, "two_robots"), arm, scara).play_usd_animation(tmp_path / "edited.usda")
    near, far = result["warnings"]
    assert result["mode"] == "mixed"
    assert "'near' put /arm4/hand" in near and "at 0.67 s" in near
    assert "'far'" in far and "/arm4/joints/elbow" in far


@pytest.mark.parametrize(
    ("names", "file", "roots", "words"),
    [
        (["near", "far"], "usd_carry", None, r"robot `near` .*no `/World/near`.*robot_roots.*/World/Robot"),
        (["arm"], "urdf_move", None, r"robot `arm` .*robot_roots.*The recording has: /World/Robot\."),
        (["Robot"], "urdf_move", None, r"`/World/Robot` lacks the links /arm4/base, .*robot_roots"),
        (["arm"], "two_robots", None, r"several robots .*/World/near, /World/far.*robot_roots"),
        (["near"], "two_robots", {"naer": "/World/near"}, r"robot_roots names 'naer'.*Did you mean 'near'"),
        (["near"], "two_robots", {"near": "/World/mid"}, r"robot_roots .*/World/mid.*/World/near, /World/far"),
        (["near"], "two_robots", {"near": "no path!"}, r"robot_roots .*no such prim"),
        (["near"], "two_robots", "/World/near", r"robot_roots is like"),
        ([], "two_robots", None, r"no robot"),
        (["near"], "absent", None, r"absent.usda does not exist"),
    ],
)
def test_what_cannot_be_played_says_why(baked, arm, names, file, roots, words):
    scene = Scene()
    for name in names:
        scene.add_robot(arm, name)
    with pytest.raises(ValueError, match=f"^recording import failed: .*{words}") as caught:
        scene.play_usd_animation(baked / f"{file}.usda", robot_roots=roots)
    assert isinstance(caught.value, simtake.SimtakeError)


def take_layer(file, body):
    """A synthetic Stage Recorder take: overs alone, with no op order and no unit."""
    body = body.replace("{", "{\n").replace("}", "\n}\n")
    file.write_text(f'#usda 1.0\n(\ntimeCodesPerSecond = 10\n)\nover "arm4" {{\n{body}\n}}\n')
    return file


SLIDING_HAND = 'over "hand" { double3 xformOp:translate.timeSamples = { 0: (0, 0, 0.97), 10: (0, 0, 1.07) } }'
SWINGING = """over "joints" { over "swing" { float state:angular:physics:position.timeSamples = { 0: 0, 10: 90 } } }"""


@pytest.mark.parametrize("stage", ["beside", "named", "the robot's"])
def test_a_stage_recorder_take_plays_above_its_stage(baked, arm, tmp_path, stage):
    if stage == "beside":
        shutil.copyfile(baked / "robots/arm4.usda", tmp_path / "Stage.usda")
    options = {"stage": baked / "robots/arm4.usda"} if stage == "named" else {}
    result = Scene(arm).play_usd_animation(take_layer(tmp_path / "TimeSample_tk001.usda", SLIDING_HAND), **options)
    assert (result["mode"], result["duration"], result["warnings"]) == ("transforms", 1, [])
    np.testing.assert_allclose(result["joint_positions"]["arm4"], [[0, 0, 0, 0], [0, 0, 0, 0.1]], atol=1e-6)


def test_a_take_without_any_stage_asks_for_one(scara, tmp_path):
    with pytest.raises(ValueError, match=r"only overs.*stage="):
        Scene(scara).play_usd_animation(take_layer(tmp_path / "take.usda", SLIDING_HAND))


def test_a_take_of_joint_states_alone_moves_the_links(arm, tmp_path):
    result = Scene(arm).play_usd_animation(take_layer(tmp_path / "take.usda", SWINGING))
    (warning,) = result["warnings"]
    assert result["mode"] == "joint_state" and "no state for /arm4/joints/shoulder" in warning
    assert_poses(body_pose(result["take"], "/World/arm4/hand", -1), ([0, 0, 0.97], [0.5**0.5, 0, 0, 0.5**0.5]))


def test_starting_states_in_the_asset_do_not_hide_recorded_links(baked, arm, tmp_path):
    stage = Usd.Stage.Open(Usd.Stage.Open(str(baked / "robots/arm4.usda")).Flatten())
    for name, kind in zip(arm.joint_names, ["angular"] * 3 + ["linear"], strict=True):
        stage.GetPrimAtPath(name).CreateAttribute(f"state:{kind}:physics:position", Sdf.ValueTypeNames.Float).Set(0)
    stage.Export(str(tmp_path / "Stage.usda"))
    result = Scene(arm).play_usd_animation(take_layer(tmp_path / "TimeSample_tk001.usda", SLIDING_HAND))
    assert (result["mode"], result["warnings"]) == ("transforms", [])
    assert result["joint_positions"]["arm4"][-1, 3] == pytest.approx(0.1, abs=1e-6)


@pytest.mark.filterwarnings("ignore::simtake.core.errors.SimtakeWarning")
def test_isaac_sims_session_plays_each_episode(shared):
    folder = shared / "episodes"
    expected = json.loads((folder / "arm_and_box.expected.json").read_text())["episodes"]
    scene = Scene(Robot.from_usd(folder / "arm_and_box.usda"), name="lifter")
    scene.load_usd(folder / "arm_and_box.usda")
    assert "the first is played" in " ".join(scene.play_usd_animation(folder / "arm_and_box.hdf5")["warnings"])
    for number, episode in enumerate(expected.values()):
        if not episode["num_frames"]:
            with pytest.raises(ValueError, match="no frames"):
                scene.play_usd_animation(folder / "arm_and_box.hdf5", episode=number)
            continue
        result = scene.play_usd_animation(folder / "arm_and_box.hdf5", episode=number)
        moves = len({str(facts["world"]["/World/Box"]) for facts in episode["frames"].values()}) > 1
        assert (result["mode"], result["object_tracks"]) == ("transforms", ["/World/Box"] * moves)
        pairs = [("/World/Arm/hand", "/World/lifter/hand"), ("/World/Box", "/World/Env/World/Box")][: 1 + moves]
        for frame, facts in episode["frames"].items():
            for theirs, ours in pairs:
                pose = facts["world"][theirs]
                assert_poses(body_pose(result["take"], ours, int(frame)), (pose["position"], pose["orientation_wxyz"]))
    with pytest.raises(ValueError, match="no episode 9"):
        scene.play_usd_animation(folder / "arm_and_box.hdf5", episode=9)


GIMBAL = """<mujoco model="gimbal"><option gravity="0 0 0"/><worldbody><body name="post"><geom size=".05"/>
<body name="cart" pos="0 0 .5" euler="10 20 30"><joint name="x" type="slide" axis="1 0 0"/>
  <joint name="yaw" axis="0 0 1" pos=".1 0 0"/><joint name="tilt" axis="0 1 1" ref="10"/><geom size=".05" mass="9"/>
  <body name="wheel" pos=".3 0 0"><joint name="spin" axis="1 0 0"/><geom size=".05"/></body>
</body></body></worldbody></mujoco>"""


@pytest.mark.parametrize("forced", [False, True])
def test_a_mujoco_recording_gives_its_own_joints_back_past_whole_turns(tmp_path, forced):
    (tmp_path / "gimbal.xml").write_text(GIMBAL)
    model = simtake.load_model(tmp_path / "gimbal.xml")
    data = mujoco.MjData(model)
    data.qvel[:] = [0.3, 0.8, -0.5, 12]
    states = [data.qpos.copy()]
    with simtake.record(model, data, tmp_path / "out", fps=50) as recorder:
        for _ in range(50):
            mujoco.mj_step(model, data, 10)
            recorder.capture()
            states.append(data.qpos.copy())
    result = Scene(Robot.from_mjcf(tmp_path / "gimbal.xml")).play_usd_animation(tmp_path / "out", forced)
    assert (result["mode"], result["warnings"]) == ("transforms" if forced else "joint_state", [])
    assert states[-1][3] > 2 * np.pi
    np.testing.assert_allclose(result["joint_positions"]["gimbal"], states, atol=1e-5)


def test_a_base_that_rides_an_animated_parent_in_a_centimetre_y_up_stage_is_followed(baked, arm, tmp_path):
    body = f"""def Xform "World" {{ def Xform "truck" {{
        double3 xformOp:translate.timeSamples = {{ 0: (0, 0, 0), 24: (100, 20, -50) }}
        uniform token[] xformOpOrder = ["xformOp:translate"]
        def "mounted" (references = @{baked}/robots/arm4.usda@) {{
            float xformOp:rotateX = -90
            float3 xformOp:scale = (100, 100, 100)
            uniform token[] xformOpOrder = ["xformOp:rotateX", "xformOp:scale"] }} }} }}"""
    result = Scene(arm).play_usd_animation(usda(tmp_path / "truck.usda", body, units="metersPerUnit = 0.01", up="Y"))
    assert result["warnings"] == []
    assert_poses(body_pose(result["take"], "/World/arm4/hand", -1), ([1, 0.5, 1.17], [1, 0, 0, 0]))
    np.testing.assert_allclose(result["joint_positions"]["arm4"], 0, atol=1e-6)
