import re
import shutil

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pxr import Usd, UsdGeom

import simtake
from simtake import Event, SimtakeError, SimtakeWarning

from support import assert_poses, complaints, contents, random_motion, usd_poses, usda, visible_shapes

PATHS = ["/World/a", "/World/b"]
TIMES = 2 + np.arange(6) / 50
POSITIONS, WXYZS = random_motion(np.random.default_rng(0), 6, 2)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "my recording é"


def capture(recorder, *frames, **extras):
    for frame in frames:
        recorder.capture(TIMES[frame], POSITIONS[frame], WXYZS[frame], **extras)


def frame_counts(folder):
    with simtake.open(folder) as recording:
        return [len(take.times) for take in recording]


def test_the_folder_holds_every_capture_and_plays(out):
    with simtake.record_arrays(PATHS, out, fps=30, metadata={"task": "größe"}) as recorder:
        capture(recorder, *range(6))
    assert sorted(contents(out)) == ["Animation_tk001.usd", "Stage.usd", "TimeSample_tk001.usd", "episodes.hdf5"]
    with simtake.open(out) as recording:
        (take,) = recording
        assert (recording.metadata, recording.warnings) == ({"task": "größe"}, [])
        assert (take.paths, take.start_time, take.stage, take.complete) == (tuple(PATHS), 2, out / "Stage.usd", True)
        assert_array_equal(take.times, TIMES - 2)
        assert_array_equal(np.asarray(take.positions), POSITIONS.astype(np.float32))
    stage = Usd.Stage.Open(str(out / "Animation_tk001.usd"))
    assert (stage.GetTimeCodesPerSecond(), stage.GetFramesPerSecond(), stage.GetEndTimeCode()) == (30, 30, 3)
    assert_poses(usd_poses(stage, PATHS, TIMES - 2), (POSITIONS, WXYZS))
    assert visible_shapes(stage) == ["/World/a/marker/axes", "/World/b/marker/axes"]
    assert complaints(stage) == []


def test_a_users_stage_keeps_its_units_and_is_not_changed(tmp_path, out):
    body = """def Xform "World" { def Xform "rig" {
        float3 xformOp:scale = (2, 2, 2)
        uniform token[] xformOpOrder = ["xformOp:scale"]
        def Cube "a" (prepend apiSchemas = ["PhysicsRigidBodyAPI"]) {}
        def Xform "b" {}
    } }"""
    scene = usda(tmp_path / "scene.usda", body, units="metersPerUnit = 0.01", up="Y")
    before = scene.read_bytes()
    with simtake.record_arrays(["/World/rig/a", "b"], out, stage=scene) as recorder:
        capture(recorder, *range(6))
    assert scene.read_bytes() == before
    scene.unlink()
    stage = Usd.Stage.Open(str(out / "Animation_tk001.usd"))
    assert (UsdGeom.GetStageMetersPerUnit(stage), UsdGeom.GetStageUpAxis(stage)) == (0.01, "Y")
    assert_poses(usd_poses(stage, ["/World/rig/a", "/World/rig/b"], TIMES - 2), (POSITIONS, WXYZS))
    assert visible_shapes(stage) == ["/World/rig/a"]
    assert stage.GetPrimAtPath("/World/rig/a").GetAppliedSchemas() == []
    with simtake.open(out) as (take,):
        assert_poses((take.positions, take.wxyzs), (POSITIONS, WXYZS))


def test_a_static_stage_does_not_freeze_the_recording_and_markers_elsewhere_are_kept(tmp_path, out):
    scene = usda(
        tmp_path / "scene.usda", 'def Xform "World" { def Cube "a" {} }\ndef Xform "Visuals" { def Sphere "m" {} }'
    )
    with simtake.record_arrays(["/World/a", "/Visuals/m"], out, stage=scene) as recorder:
        capture(recorder, *range(6))
    assert_poses(usd_poses(out / "Animation_tk001.usd", ["/World/a", "/Visuals/m"], TIMES - 2), (POSITIONS, WXYZS))


def test_the_stages_own_animation_stays_in_step(tmp_path, out):
    body = """def Xform "World" { def Cube "a" {}
        def Cube "b" {}
        def Cube "belt" {
        double3 xformOp:translate.timeSamples = {0: (0, 0, 0), 100: (10, 0, 0)}
        uniform token[] xformOpOrder = ["xformOp:translate"]
    } }"""
    with simtake.record_arrays(
        PATHS, out, stage=usda(tmp_path / "s.usda", body, more="timeCodesPerSecond = 10")
    ) as rec:
        capture(rec, *range(6))
    assert_allclose(usd_poses(out / "Animation_tk001.usd", ["/World/belt"], TIMES - 2)[0][:, 0, 0], TIMES)


@pytest.mark.slow
def test_a_model_file_serves_as_the_stage_with_bodies_bound_by_name(out, xarm):
    with simtake.record_arrays(["link3", "/World/link1"], out, stage=xarm) as recorder:
        capture(recorder, 0, 1)
    stage = Usd.Stage.Open(str(out / "Animation_tk001.usd"))
    assert_poses(usd_poses(stage, ["/World/link3", "/World/link1"], TIMES[:2] - 2), (POSITIONS[:2], WXYZS[:2]))
    assert any(path.startswith("/World/link3/") and "marker" not in path for path in visible_shapes(stage))


def test_both_quaternion_orders_agree_and_neither_is_refused(out):
    with simtake.record_arrays(PATHS, out) as recorder:
        recorder.capture(0, POSITIONS[0], wxyzs=WXYZS[0])
        recorder.capture(1, POSITIONS[1], xyzws=WXYZS[0][:, [1, 2, 3, 0]])
        for orders in ({}, {"wxyzs": WXYZS[0], "xyzws": WXYZS[0]}):
            with pytest.raises(SimtakeError, match=r"wxyzs=.*xyzws="):
                recorder.capture(2, POSITIONS[0], **orders)
    with simtake.open(out) as (take,):
        assert_allclose(take.wxyzs, [WXYZS[0], WXYZS[0]], atol=1e-7)


def test_episodes_end_are_discarded_and_follow_the_clock(out):
    with simtake.record_arrays(PATHS, out) as recorder:
        capture(recorder, 0, 1)
        recorder.end_episode(success=True, metadata={"seed": np.int64(7)})
        capture(recorder, 2, 3, channels={"reward": 1})
        recorder.discard_episode()
        recorder.end_episode(success=True)
        capture(recorder, 3, 4, 5, 0, 1)
        recorder.end_episode(success=False)
    with simtake.open(out) as recording:
        assert [(len(take.times), take.success) for take in recording] == [(2, True), (3, None), (2, False)]
        assert [take.metadata for take in recording] == [{"seed": 7}, {}, {}]
        assert not any(take.channels for take in recording)
        simtake.export(recording, out / "all.usdc")
    assert_poses(usd_poses(out / "Animation_tk002.usd", PATHS, TIMES[:3] - 2), (POSITIONS[3:], WXYZS[3:]))
    cut = 0.02 + 1 / 60
    assert_poses(usd_poses(out / "all.usdc", PATHS, [cut - 1e-3, cut]), (POSITIONS[[1, 3]], WXYZS[[1, 3]]))


def test_a_pause_leaves_a_gap(out):
    with simtake.record_arrays(PATHS, out) as recorder:
        capture(recorder, 0, 1)
        recorder.pause()
        capture(recorder, 2, 3, channels={"reward": 1})
        recorder.event("unseen")
        recorder.resume()
        capture(recorder, 4, channels={"action": 1})
    with simtake.open(out) as (take,):
        assert_array_equal(take.times, TIMES[[0, 1, 4]] - 2)
        assert (list(take.channels), take.events) == (["action"], [])
        assert_allclose(take.channels["action"].times, [TIMES[3] - 2])


@pytest.mark.parametrize("closed", [False, True])
def test_channels_keep_their_values_types_and_own_clocks(out, closed):
    image = np.arange(24, dtype=np.uint8).reshape(2, 4, 3)
    recorder = simtake.record_arrays(PATHS, out)
    recorder.log("task", "pick it up")
    capture(recorder, 0)
    capture(
        recorder, 1, channels={"actions": [0.1, 0.2], "reward": 0, "camera/front.rgb": image, "hits": np.ones((0, 3))}
    )
    capture(recorder, 2, channels={"actions": [0.3, 0.4], "reward": 0.5, "hits": np.ones((2, 3))})
    recorder.log("reward", -1.0, time=TIMES[0])
    recorder.event("grasp", {"force": np.float32(2)})
    if closed:
        recorder.close()
    with simtake.open(out) as (take,):
        actions, reward = take.channels["actions"], take.channels["reward"]
        assert_array_equal(actions.times, take.times[:2])
        assert_array_equal(actions.values, [[0.1, 0.2], [0.3, 0.4]])
        assert_array_equal(reward.times, take.times)
        assert_array_equal(reward.values, [-1, 0, 0.5])
        assert_array_equal(take.channels["camera/front.rgb"].values[0], image, strict=True)
        assert [hits.shape for hits in take.channels["hits"].values] == [(0, 3), (2, 3)]
        assert (take.channels["task"].times.tolist(), list(take.channels["task"].values)) == ([0], ["pick it up"])
        assert take.events == [Event(take.times[2], "grasp", {"force": 2})]
    recorder.close()


def test_an_object_is_shown_only_while_it_exists(out):
    with simtake.record_arrays(["/World/a"], out) as recorder:
        for frame in range(60):
            shown = {"/World/a.visibility": 30 <= frame < 50}
            recorder.capture(frame / 60, [[frame, 0, 0]], [[1, 0, 0, 0]], properties=shown)
    stage = Usd.Stage.Open(str(out / "Animation_tk001.usd"))
    assert [frame for frame in range(60) if visible_shapes(stage, frame)] == list(range(30, 50))


def test_each_episode_starts_from_the_stages_own_property_values(out):
    with simtake.record_arrays(PATHS[:1], out, fps=1) as recorder:
        for episode in range(2):
            for time in range(3):
                recorder.capture(time, [[time, 0, 0]], [[1, 0, 0, 0]])
                if (episode, time) == (0, 1):
                    recorder.set_property("/World/a.visibility", False)
    with simtake.open(out) as recording:
        simtake.export(recording, out / "both.usdc")
    assert [code for code in range(6) if not visible_shapes(out / "both.usdc", code)] == [1, 2]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"positions": POSITIONS[2, :1]}, r"positions must have shape \(2, 3\) \(bodies, xyz\), not \(1, 3\)"),
        ({"positions": POSITIONS}, "give record_arrays their origins"),
        ({"positions": [[0, 0, 0], [0, np.nan, 0]]}, "position of /World/b at 2.04 s is not finite"),
        ({"positions": [[0, 0, 0], [0, 0]]}, "positions must be an array of numbers"),
        ({"wxyzs": WXYZS[2] * [[1], [2]]}, "/World/b at 2.04 s is not a unit quaternion.*length 2"),
        ({"wxyzs": WXYZS[2] * np.nan}, "orientation of /World/a at 2.04 s is not finite"),
        ({"time": np.nan}, "time must be finite"),
        ({"time": 0, "channels": {"fresh": 1, "reward": "high"}}, "began as one number, so it cannot take text"),
        ({"channels": {"thing": object()}}, "'thing' must be an array of numbers"),
        ({"properties": {"/World/a": 1}}, "not the path of an attribute"),
    ],
)
def test_a_bad_capture_records_nothing_and_the_recording_goes_on(out, change, message):
    with simtake.record_arrays(PATHS, out, usd=False) as recorder:
        capture(recorder, 0, 1, channels={"reward": 1})
        with pytest.raises(SimtakeError, match=message):
            recorder.capture(**{"time": TIMES[2], "positions": POSITIONS[2], "wxyzs": WXYZS[2]} | change)
        capture(recorder, 3, channels={"reward": 1})
    with simtake.open(out) as (take,):
        assert_array_equal(take.times, TIMES[[0, 1, 3]] - 2)
        assert {name: len(series) for name, series in take.channels.items()} == {"reward": 3}


def test_a_refused_capture_does_not_decide_a_channels_shape(out):
    with simtake.record_arrays(PATHS, out, usd=False) as recorder:
        with pytest.raises(SimtakeError, match="'thing' must be an array"):
            capture(recorder, 0, channels={"force": 1, "thing": object()})
        capture(recorder, 0, 1, channels={"force": [1, 2, 3]})
    with simtake.open(out) as (take,):
        assert_array_equal(take.channels["force"].values, [[1, 2, 3]] * 2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"paths": []}, "matched no body"),
        ({"stage": "absent.usd"}, "absent.usd does not exist"),
        ({"fps": -1}, "fps must be a positive"),
        ({"envs": [0]}, "needs origins="),
        ({"origins": np.zeros(3)}, r"origins must have shape \(E, 3\)"),
        ({"origins": np.zeros((2, 3)), "envs": [2]}, "from 0 to 1"),
        ({"metadata": {"when": object()}}, "holds a object"),
    ],
)
def test_a_bad_setup_is_refused_before_the_first_step_and_leaves_nothing(out, arguments, message):
    with pytest.raises(SimtakeError, match=message):
        simtake.record_arrays(**{"paths": PATHS, "out": out} | arguments)
    assert not out.exists()


def test_an_existing_recording_is_replaced_only_when_asked_and_other_files_never(out):
    with simtake.record_arrays(PATHS, out) as recorder:
        capture(recorder, 0, 1, 0, 1)
        with pytest.raises(SimtakeError, match="being recorded right now"):
            simtake.record_arrays(PATHS, out, overwrite=True)
    (out / "notes.txt").write_text("mine")
    before = contents(out)
    with pytest.raises(FileExistsError, match="holds a recording already"):
        simtake.record_arrays(PATHS, out)
    assert contents(out) == before
    with simtake.record_arrays(PATHS, out, usd=False, overwrite=True) as recorder:
        capture(recorder, 0, 1, 2)
    assert (sorted(contents(out)), frame_counts(out)) == (["Stage.usd", "episodes.hdf5", "notes.txt"], [3])
    (out / "episodes.hdf5").unlink()
    with pytest.raises(FileExistsError, match="holds other files"):
        simtake.record_arrays(PATHS, out, overwrite=True)


def test_a_folder_that_cannot_be_made_is_named(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(SimtakeError, match=r"Cannot write .*file.out"):
        simtake.record_arrays(PATHS, tmp_path / "file" / "out")


def test_without_an_output_the_folder_is_named_by_the_time_and_never_collides(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with simtake.record_arrays(PATHS) as first, simtake.record_arrays(PATHS) as second:
        capture(first, 0, 1)
        capture(second, 0, 1, 2)
    assert re.fullmatch(r"recordings/\d{4}-\d\d-\d\d_\d\d-\d\d-\d\d", first.path.relative_to(tmp_path).as_posix())
    assert (frame_counts(first.path), frame_counts(second.path)) == ([2], [3])


def test_a_recording_in_which_nothing_moves_is_flagged(out):
    with pytest.warns(SimtakeWarning, match="Nothing moves"), simtake.record_arrays(PATHS, out) as recorder:
        for time in range(3):
            recorder.capture(time, POSITIONS[0], WXYZS[0])


def test_closing_twice_is_harmless_and_capturing_afterwards_is_not(out):
    recorder = simtake.record_arrays(PATHS, out, fsync=True)
    capture(recorder, 0, 1)
    recorder.close()
    recorder.close()
    with pytest.raises(RuntimeError, match="is closed"):
        capture(recorder, 2)
    shutil.move(out, out.with_name("moved"))
    assert frame_counts(out.with_name("moved")) == [2]
