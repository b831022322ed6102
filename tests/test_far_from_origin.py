"""Positions keep 1e-5 m anywhere on Earth, through every recorder, store and export."""

import csv
import re
import shutil

import gymnasium
import h5py
import mujoco
import numpy as np
import pytest
from gymnasium.envs.mujoco import MujocoEnv
from mcap.reader import make_reader
from mcap_protobuf.decoder import DecoderFactory
from numpy.testing import assert_allclose, assert_array_equal
from pxr import Gf, Usd, UsdGeom

import simtake
from simtake import episodes
from simtake.cli import run as command
from simtake.gym import RecordEpisodes
from simtake.render import Renderer

from episode_scenes import fresh_stage
from support import usd_matrices, usd_poses, usda

FAR = np.array([691_234.567_89, 5_334_567.891_23, 512.345_67])  # Munich, in UTM.
FRAMES, FPS = 5, 10
TIMES = np.arange(FRAMES) / FPS
STEPS = np.arange(FRAMES)[:, None, None] * np.array([0.0137, -0.0071, 0.0003])
PATH = FAR + STEPS
TURN = np.array([[np.cos(0.35), 0, 0, np.sin(0.35)]])
BODY = "/World/a"
TRACK = "state/bodies/positions"


def assert_places(actual, expected):
    assert np.shape(actual) == np.shape(expected)
    assert_allclose(np.asarray(actual, np.float64), expected, rtol=0, atol=1e-5)


def record(out, path=PATH, **options):
    with simtake.record_arrays([BODY], out, fps=FPS, **options) as recorder:
        for time, positions in zip(TIMES, path, strict=True):
            recorder.capture(time, positions, TURN, channels={"actions": [time]})
    return out


def ops(position=(0, 0, 0), degrees=0):
    return f"""double3 xformOp:translate = {tuple(map(float, position))}
        double xformOp:rotateZ = {degrees}
        uniform token[] xformOpOrder = ["xformOp:translate", "xformOp:rotateZ"]
    """


def model_xml(place):
    x, y, z = place
    return f"""<mujoco><option timestep="0.1" gravity="0 0 -0.1"/><statistic extent="2" center="{x} {y} {z}"/>
    <asset><texture name="t" type="2d" builtin="checker" rgb1="1 1 1" rgb2="0 0 0" width="32" height="32"/>
      <material name="m" texture="t" texrepeat="4 4" texuniform="true"/></asset>
    <worldbody><geom type="plane" size="0 0 1" pos="0 0 {z - 0.5}" material="m"/>
      <geom name="post" type="box" size=".05 .05 .3" pos="{x + 0.4} {y} {z - 0.2}" rgba="0 1 0 1"/>
      <camera name="side" pos="{x} {y - 2} {z + 1}" euler="60 0 0"/>
      <body name="a" pos="{x} {y} {z}"><freejoint name="free"/><geom size=".1" rgba="1 0 0 1"/></body>
    </worldbody><actuator><motor joint="free" gear="1 0 0 0 0 0" ctrlrange="-1 1"/></actuator></mujoco>"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return record(tmp_path_factory.mktemp("far") / "out")


@pytest.mark.parametrize("units", [{}, {"units": "metersPerUnit = 0.01", "up": "Y"}], ids=["metres", "centimetres"])
@pytest.mark.parametrize("distance", [31.9, 200, 1e4, 6.4e6, 2e7])
def test_arrays_reach_the_journal_the_session_and_the_baked_stage(tmp_path, distance, units):
    scene, out = usda(tmp_path / "scene.usda", 'def Xform "World" { def Cube "a" {} }', **units), tmp_path / "out"
    path = distance * np.array([1, -1, 1]) + STEPS
    with simtake.record_arrays([BODY], out, fps=FPS, stage=scene) as recorder:
        for time, positions in zip(TIMES, path, strict=True):
            recorder.capture(time, positions, TURN)
        killed = shutil.copytree(out, tmp_path / "killed")
    with simtake.open(killed) as (unfinished,), simtake.open(out) as (take,):
        assert_places(unfinished.positions, path)
        assert_places(take.positions, path)
    assert_places(usd_poses(out / "Animation_tk001.usd", [BODY], TIMES)[0], path)


def test_only_far_episodes_are_float64_also_after_appending_and_merging(tmp_path, folder):
    leaving = np.concatenate([STEPS[:-1], PATH[-1:]])
    record(record(tmp_path / "out", STEPS), leaving, append=True)
    simtake.merge(tmp_path / "all", [tmp_path / "out", folder])
    with simtake.open(tmp_path / "all") as takes, h5py.File(tmp_path / "all/episodes.hdf5") as file:
        assert_places([take.positions for take in takes], [STEPS, leaving, PATH])
        assert [episode[TRACK].dtype for episode in file["episodes"].values()] == ["f4", "f8", "f8"]
    assert_places(usd_poses(tmp_path / "all/Animation_tk003.usd", [BODY], TIMES)[0], PATH)


@pytest.mark.slow
@pytest.mark.parametrize("first", [0, 1])
def test_near_and_far_episodes_mix_in_a_session_of_many(tmp_path, first):
    expected = [[STEPS, PATH][number % 2][:2] for number in range(102)]
    with simtake.record_arrays([BODY], tmp_path / "out", usd=False) as recorder:
        for path in expected:
            for time, positions in enumerate(path):
                recorder.capture(time, positions, TURN)
            recorder.end_episode()
    with simtake.open(tmp_path / "out") as takes:
        assert_places(takes[first].positions, expected[first])
        assert_places([take.positions for take in takes], expected)


def test_merging_keeps_float64_that_was_asked_for(tmp_path):
    channels = {
        "position": episodes.ChannelDescriptor((3,), "f8"),
        "orientation": episodes.ChannelDescriptor((4,), "f8"),
    }
    with episodes.SessionStorage(tmp_path / "own.hdf5") as storage:
        storage.write_manifest(episodes.build_manifest([{"type": "rigid_body", "group": "a", "prim_path": BODY}]))
        storage.begin_episode({"a": channels})
        storage.append_frame("a", {"position": [0.1, 0.2, 0.3], "orientation": TURN[0]})
    simtake.merge(tmp_path / "all", [tmp_path / "own.hdf5"])
    with simtake.open(tmp_path / "all") as takes:
        assert_array_equal(takes[0].positions, [[[0.1, 0.2, 0.3]]])


def test_diff_sees_a_tenth_of_a_millimetre_and_calls_an_export_equal(tmp_path, folder):
    assert not simtake.diff(folder, record(tmp_path / "other", PATH + 1e-4)).ok
    with simtake.open(folder) as recording:
        simtake.export(recording, tmp_path / "a.usd")
    assert simtake.diff(folder, tmp_path / "a.usd").ok


def test_environments_may_stand_far_away(tmp_path):
    origins = np.array([FAR, -FAR])
    with simtake.record_arrays([BODY], tmp_path / "out", fps=FPS, origins=origins) as recorder:
        for time, positions in zip(TIMES, STEPS, strict=True):
            recorder.capture(time, [positions] * 2, [TURN] * 2)
    paths = [f"/World/envs/env_{env}/a" for env in range(2)]
    assert_places(usd_poses(tmp_path / "out/Animation_tk001.usd", paths, TIMES)[0], origins + STEPS)


@pytest.mark.parametrize("name", ["a.usdc", "a.usda", "a.usdz", "a.hdf5", "isaaclab.hdf5"])
def test_an_export_reads_back(tmp_path, folder, name):
    with simtake.open(folder) as recording:
        simtake.export(recording, tmp_path / name, format="isaaclab" if "isaac" in name else None)
    if "usd" in name:
        assert_places(usd_poses(tmp_path / name, [BODY], TIMES)[0], PATH)
    with simtake.open(tmp_path / name) as (take,):
        assert_places(take.positions, PATH)
        simtake.export(take, tmp_path / "again.hdf5")
    with h5py.File(tmp_path / "again.hdf5") as file:
        assert_places(file[f"episodes/episode_00000/{TRACK}"], PATH)


def test_csv_and_mcap_hold_the_positions(tmp_path, folder):
    with simtake.open(folder) as recording:
        for name in ("a.csv", "a.mcap"):
            simtake.export(recording, tmp_path / name)
    rows = csv.DictReader((tmp_path / "a.csv").read_text().splitlines())
    assert_places([[[float(row[f"a_{axis}_m"]) for axis in "xyz"]] for row in rows if row["a_x_m"]], PATH)
    with (tmp_path / "a.mcap").open("rb") as stream:
        messages = make_reader(stream, decoder_factories=[DecoderFactory()]).iter_decoded_messages(topics=["/tf"])
        found = [each.translation for *_, tf in messages for each in tf.transforms if each.child_frame_id.endswith("a")]
    assert_places([[[each.x, each.y, each.z]] for each in found], PATH)


def test_a_still_body_is_where_it_was_recorded_and_not_where_the_stage_has_it(tmp_path):
    scene = usda(tmp_path / "scene.usda", f'def Xform "World" {{ def Cube "a" {{ {ops(FAR, np.degrees(0.7))} }} }}')
    path = np.tile(FAR + 0.001, (FRAMES, 1, 1))
    with pytest.warns(simtake.SimtakeWarning, match="Nothing moves"):
        record(tmp_path / "out", path, stage=scene)
    assert_places(usd_poses(tmp_path / "out/Animation_tk001.usd", [BODY], TIMES)[0], path)


def test_sparse_keys_of_a_curved_motion_are_filled_in(tmp_path):
    body = f"""def Xform "World" {{ def Cube "a" {{
        double3 xformOp:translate = {tuple(FAR.tolist())}
        double xformOp:rotateZ.timeSamples = {{ 0: 0, 4: 40 }}
        double3 xformOp:translate:arm = (1, 0, 0)
        uniform token[] xformOpOrder = ["xformOp:translate", "xformOp:rotateZ", "xformOp:translate:arm"]
    }} }}"""
    file = usda(tmp_path / "swing.usda", body, more="timeCodesPerSecond = 10\nframesPerSecond = 10")
    with simtake.open(file) as (take,):
        assert_places(take.sample(TIMES)[0], usd_poses(file, [BODY], TIMES)[0])


@pytest.mark.parametrize("others", [0, 9], ids=["plain", "shared table"])
@pytest.mark.parametrize("space", ["world", "local"])
def test_the_episode_recorder_and_replayer_keep_a_body_far_from_its_turned_parent(tmp_path, space, others):
    cubes = "".join(f'def Cube "b{number}" {{ {ops()} }}\n' for number in range(others))
    scene = usda(
        tmp_path / "scene.usda",
        f'def Xform "World" {{ {ops(degrees=31)} def Cube "a" {{ {ops()} }} {cubes} }}',
        more="timeCodesPerSecond = 10",
    )
    stage, expected, hands = fresh_stage(scene), [], episodes.TeleopManager()
    with episodes.EpisodeRecorder(tmp_path / "out", stage=stage) as recorder:
        recorder.add(episodes.XformRecordable(group="a", prim_path=BODY, space=space))
        recorder.add(episodes.TeleopHeadRecordable(teleop_manager=hands))
        for number, path in enumerate(["/World", *(f"/World/b{number}" for number in range(others))]):
            recorder.add(episodes.XformRecordable(group=f"other{number}", prim_path=path))
        recorder.export_stage_snapshot()
        file = recorder.open_session()
        recorder.start_episode()
        for (position,) in PATH:
            stage.GetAttributeAtPath(f"{BODY}.xformOp:translate").Set(Gf.Vec3d(*position))
            expected.append(usd_poses(stage, [BODY], [0])[0][0])
            hands.set_head(position, wxyz=TURN[0])
            recorder.step()
        recorder.end_episode()
    with h5py.File(file) as plain:
        assert_places(
            plain["episodes/episode_00000/a/position"], (PATH if space == "local" else np.array(expected))[:, 0]
        )
        assert_places(plain["episodes/episode_00000/teleop/head/position"], PATH[:, 0])
    with simtake.open(file) as (take,):
        assert_places(take.positions[:, [take.paths.index(BODY)]], expected)
        simtake.export(take, tmp_path / "a.usd")
        assert_places(usd_poses(tmp_path / "a.usd", [BODY], take.times)[0], expected)
    with episodes.EpisodeReplayer(file, stage=(stage := fresh_stage(scene))) as replayer:
        replayer.prepare_episode(0)
        replayer.apply_time(0.15)
        assert_places(usd_poses(stage, [BODY], [0])[0][0], np.mean(expected[1:3], axis=0))


def test_the_stage_recorder(tmp_path):
    stage = Usd.Stage.CreateInMemory()
    stage.SetTimeCodesPerSecond(FPS)
    UsdGeom.SetStageMetersPerUnit(stage, 1)
    UsdGeom.SetStageUpAxis(stage, "Z")
    translate = UsdGeom.Cube.Define(stage, BODY).AddTranslateOp()
    with simtake.StageRecorder(stage).start([("/World", True)], record_folder=tmp_path) as recorder:
        for (position,) in PATH:
            translate.Set(Gf.Vec3d(*position))
            recorder.step()
    assert_places(usd_poses(recorder.takes[0].animation, [BODY], TIMES)[0], PATH)
    with simtake.open(tmp_path) as (take,):
        assert_places(take.positions, PATH)


def simulate(out, xml):
    """The `qpos` of each frame."""
    model = mujoco.MjModel.from_xml_string(xml)
    data, states = mujoco.MjData(model), [model.qpos0]
    with simtake.record(model, data, out, fps=FPS) as recorder:
        for _ in TIMES[1:]:
            mujoco.mj_step(model, data)
            recorder.capture()
            states.append(data.qpos.copy())
    return np.array(states)


def test_mujoco(tmp_path):
    path = simulate(tmp_path / "out", model_xml(FAR))[:, None, :3]
    with simtake.open(tmp_path / "out") as (take,):
        assert_places(take.positions, path)
    assert_places(usd_poses(tmp_path / "out/Animation_tk001.usd", [BODY], TIMES)[0], path)


def test_verify_sees_stored_positions_that_are_a_tenth_of_a_millimetre_off(tmp_path):
    simulate(tmp_path / "out", model_xml(FAR))
    assert command(["verify", str(tmp_path / "out")]) == 0
    with h5py.File(tmp_path / "out/episodes.hdf5", "r+") as file:
        file[f"episodes/episode_00000/{TRACK}"][2] += 1e-4
    assert command(["verify", str(tmp_path / "out")]) == 1


CLOTH = """<flexcomp name="cloth" type="grid" count="3 3 1" spacing=".1 .1 .1" dim="2" radius=".01" pos="-.5 0 0"
    rgba="0 0 1 1"><edge equality="true"/><contact contype="0" conaffinity="0"/></flexcomp>"""


def with_cloth(place):
    rack = f'<body name="rack" pos="{" ".join(map(str, place))}">{CLOTH}</body>'
    return model_xml(place).replace("</worldbody>", f"{rack}</worldbody>")


def test_the_points_of_a_soft_body(tmp_path):
    states, model = simulate(tmp_path / "out", with_cloth(FAR)), mujoco.MjModel.from_xml_string(with_cloth(FAR))
    data = mujoco.MjData(model)
    data.qpos = states[-1]
    mujoco.mj_forward(model, data)
    stage = Usd.Stage.Open(str(tmp_path / "out/Animation_tk001.usd"))
    (cloth,) = (UsdGeom.Mesh(prim) for prim in stage.Traverse() if prim.GetName() == "cloth")
    matrix = usd_matrices(stage, [cloth.GetPath()], TIMES[-1:])[0, 0]
    assert_places(np.array(cloth.GetPointsAttr().Get(FRAMES - 1)) @ matrix[:3, :3] + matrix[3, :3], data.flexvert_xpos)


@pytest.mark.usefixtures("opengl")
@pytest.mark.parametrize("camera", ["side", None])
@pytest.mark.parametrize("floor", ["own", "stand-in"])
def test_a_picture_is_the_same_as_at_the_origin(tmp_path, camera, floor):
    pictures = []
    for number, shift in enumerate([0, np.array([691_200, 5_334_500, 0])]):  # Whole tiles of either floor.
        xml = with_cloth(np.array([0.123, 0.456, 0.6]) + shift)
        simulate(tmp_path / str(number), xml if floor == "own" else re.sub('<geom type="plane".*', "", xml))
        with (
            simtake.open(tmp_path / str(number)) as (take,),
            Renderer(take, camera=camera, size=(160, 120), from_stage=True) as renderer,
        ):
            pictures.append(renderer.picture(0.25).astype(int))
    for colour in np.eye(3, dtype=int):  # The ball, the post and the cloth.
        assert (pictures[0] @ (2 * colour - 1) > 40).sum() > 20
    differs = np.abs(pictures[0] - pictures[1]).max(axis=-1) > 12
    assert differs[55 * (floor == "own") :].mean() < 0.005  # Where its own floor fades into the sky may differ.


class Falling(MujocoEnv):
    def step(self, action):
        self.do_simulation(action, 1)
        return self.data.qpos.copy(), 0.0, False, False, {}

    def reset_model(self):
        return self.data.qpos.copy()


def test_gymnasium(tmp_path):
    (file := tmp_path / "far.xml").write_text(model_xml(FAR))
    env = RecordEpisodes(Falling(str(file), 1, gymnasium.spaces.Box(-np.inf, np.inf, (7,), float)), tmp_path / "out")
    seen = [env.reset()[0], *(env.step(np.ones(1, np.float32))[0] for _ in range(3))]
    env.close()
    with simtake.open(tmp_path / "out") as (take,):
        assert_places(take.positions[:, 0], np.array(seen)[:, :3])
