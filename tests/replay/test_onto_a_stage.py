"""`EpisodeReplayer`, and the USD export of the same sessions, held to what the live stage showed."""

import asyncio
import json
import shutil

import h5py
import numpy as np
import pytest
from numpy.testing import assert_allclose
from pxr import Sdf, Usd, UsdGeom

import simtake
from simtake import SimtakeError, SimtakeWarning, episodes
from simtake.episodes import EpisodeReplayer, ReplayPolicy
from simtake.episodes import replayer as replayer_module

from episode_scenes import ARM, MOVING, fresh_stage, full_recorder, lamp_values, move, record, scene_file
from support import assert_poses, usd_matrices, usd_poses

STRICT = ReplayPolicy("strict")


def check_against(expected, stage, seconds):
    paths = list(expected["world"])
    assert_allclose(
        usd_matrices(stage, paths, [seconds])[0], [expected["world"][path]["matrix"] for path in paths], atol=2e-5
    )
    for path, value in expected["attributes"].items():
        assert_allclose(stage.GetAttributeAtPath(path).Get(seconds * stage.GetTimeCodesPerSecond()), value, rtol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["arm_and_box", "camera_and_attributes", "teleop"])
def test_isaac_sims_sessions_replay_and_export_to_their_expected_poses(shared, tmp_path, name):
    session, scene = (shared / f"episodes/{name}.{suffix}" for suffix in ("hdf5", "usda"))
    expected = json.loads(session.with_suffix(".expected.json").read_text())["episodes"]
    stage, checked = Usd.Stage.Open(str(scene)), 0
    with (
        EpisodeReplayer(session, stage=stage, policy=STRICT) as replayer,
        simtake.open(session, stage=scene) as recording,
    ):
        assert replayer.list_episodes() == list(expected)
        for take, (episode, facts) in zip(recording, expected.items(), strict=True):
            assert (len(take.times), take.success) == (facts["num_frames"], facts["success"])
            replayer.prepare_episode(episode)
            for frame, state in facts["frames"].items():
                replayer.apply_frame(int(frame))
                check_against(state, stage, 0)
                simtake.export(take, tmp_path / "clip.usdc", overwrite=True)
                check_against(
                    state,
                    Usd.Stage.Open(Sdf.Layer.OpenAsAnonymous(str(tmp_path / "clip.usdc"))),
                    take.times[int(frame)],
                )
                checked += 1
    assert checked >= 3 and not stage.GetRootLayer().dirty


@pytest.fixture
def scene(tmp_path):
    return scene_file(tmp_path)


@pytest.fixture
def session(tmp_path, scene):
    with full_recorder(tmp_path / "out", fresh_stage(scene)) as recorder:
        recorder.open_session()
        record(recorder, range(4))
        record(recorder, [])
    return recorder.hdf5_path


def live_at(scene, frame):
    stage = fresh_stage(scene)
    move(stage, frame)
    return stage


@pytest.mark.slow
@pytest.mark.parametrize(("units", "up"), [("metersPerUnit = 1", "Z"), ("metersPerUnit = 0.01", "Y")])
@pytest.mark.parametrize("local", [False, True])
def test_every_kind_of_track_replays_and_exports_under_scaled_parents(tmp_path, monkeypatch, units, up, local):
    monkeypatch.setattr(replayer_module, "_BLOCK_BYTES", 3000)
    scene = scene_file(tmp_path, units, up)
    with full_recorder(tmp_path / "out", fresh_stage(scene)) as recorder:
        for number in range(1 if local else 9):  # Enough tracks to share a table, or one in its parent's frame.
            recorder.add(
                episodes.XformRecordable(group=f"x{number}", prim_path=ARM[1], space="local" if local else "world")
            )
        recorder.open_session()
        record(recorder, range(5))
    with simtake.open(recorder.hdf5_path, stage=scene) as recording:
        assert simtake.export(recording, tmp_path / "clip.usdc", fps=10) == []
    stage, clip = fresh_stage(scene), Usd.Stage.Open(str(tmp_path / "clip.usdc"))
    with EpisodeReplayer(recorder.hdf5_path, stage=stage, policy=STRICT) as replayer:
        replayer.prepare_episode(0)
        assert (replayer.pose_batch_size, replayer.pose_batch_tier_count) == (5, 3)
        for frame in (4, 1, 2):
            replayer.apply_frame(frame)
            for played in (stage, clip):
                assert_allclose(
                    usd_matrices(played, MOVING, [frame / 10]),
                    usd_matrices(live_at(scene, frame), MOVING, [0]),
                    atol=1e-5,
                )
                assert played.GetAttributeAtPath("/World/box/camera.focalLength").Get(frame) == 20 + frame
                values = {name: played.GetAttributeAtPath(f"/World/lamp.{name}").Get(frame) for name in lamp_values(0)}
                assert values == lamp_values(frame)


def test_the_stage_is_as_it_was_afterwards(scene, session):
    stage = fresh_stage(scene)
    before = (stage.GetRootLayer().ExportToString(), usd_matrices(stage, MOVING, [0]))
    with EpisodeReplayer(session, stage=stage) as replayer:
        replayer.replay_episode()
        assert_poses(usd_poses(stage, MOVING, [0]), usd_poses(live_at(scene, 3), MOVING, [0]))
        assert stage.GetEditTarget().GetLayer() == stage.GetRootLayer()
    assert stage.GetRootLayer().ExportToString() == before[0] and not stage.GetSessionLayer().subLayerPaths
    assert_allclose(usd_matrices(stage, MOVING, [0]), before[1])


def test_a_blocking_replay_calls_its_hooks(scene, session):
    calls = []
    with EpisodeReplayer(session, stage=fresh_stage(scene), on_update=lambda: calls.append("update")) as replayer:
        hooks = {"pre_frame_hook": calls.append, "post_frame_hook": lambda frame: calls.append(-frame)}
        replayer.replay_episode(0, start_frame=1, end_frame=4, render_interval=2, speed=100, **hooks)
        replayer.replay_episode(app_update_per_frame=False)
    assert calls == [1, "update", -1, 2, "update", 3, "update", -3]


@pytest.mark.parametrize(
    ("options", "shown"),
    [({}, [0, 1, 2, 3, "end"]), ({"loop": True, "speed": 2}, [0, 2, 3, 0, 2, 3]), ({"speed": 0.5}, [0, 0, 1, 1, 2, 2])],
)
def test_a_started_replay_follows_the_timeline(scene, session, options, shown):
    stage, seen = fresh_stage(scene), []
    with EpisodeReplayer(session, stage=stage) as replayer:
        replayer.start_replay(on_applied=seen.append, on_finished=lambda: seen.append("end"), **options)
        for _ in range(5):
            replayer.timeline.step()
        assert seen == shown
        assert replayer.is_replaying == bool(stage.GetSessionLayer().subLayerPaths) == ("end" not in shown)


def test_stepping_pauses_clamps_and_seeks_the_timeline(scene, session):
    with EpisodeReplayer(session, stage=fresh_stage(scene)) as replayer:
        assert replayer.step_frame() is None
        asyncio.run(replayer.start_replay_async(loop=True))
        assert [replayer.step_frame(delta) for delta in (-1, 2, 5)] == [0, 2, 3]
        replayer.update()
        assert (replayer.is_paused, replayer.current_frame, replayer.timeline.time) == (True, 3, pytest.approx(0.3))
        replayer.resume_replay()
        replayer.update()
        replayer.update(0.25)
        assert replayer.current_frame == 2
        replayer.set_speed(0.25)
        replayer.update(0.1)
        assert replayer.current_frame == 2
        replayer.update(0.1)
        assert replayer.current_frame == 3


def test_seeking_by_time_blends_what_can_be_blended(scene, session):
    stage, box = fresh_stage(scene), ["/World/box"]
    (first, first_turn), (second, second_turn) = (usd_poses(live_at(scene, frame), box, [0]) for frame in (1, 2))
    with EpisodeReplayer(session, stage=stage) as replayer:
        replayer.prepare_episode(0)
        replayer.apply_time(0.15)
        halfway = first_turn + np.sign(np.vdot(first_turn, second_turn)) * second_turn
        assert_poses(usd_poses(stage, box, [0]), ((first + second) / 2, halfway))
        assert [stage.GetAttributeAtPath(f"/World/lamp.{name}").Get() for name in ("count", "exact")] == [
            1,
            pytest.approx(0.6),
        ]
        replayer.apply_time(0.15, interpolate=False)
        assert_poses(usd_poses(stage, box, [0]), (first, first_turn))


def test_paths_are_remapped_into_an_instance_in_other_units(scene, session):
    stage = Usd.Stage.CreateInMemory()  # Centimetres, Y up.
    copy = UsdGeom.Xform.Define(stage, "/Cell/copy")
    copy.AddRotateXOp().Set(30)
    copy.GetPrim().GetReferences().AddReference(str(scene))
    copy.GetPrim().SetInstanceable(True)
    with EpisodeReplayer(session, stage=stage, policy=STRICT, remap={"/World": "/Cell/copy", "/Wor": "/x"}) as replayer:
        replayer.replay_episode()
        moved = [path.replace("/World", "/Cell/copy") for path in MOVING]
        assert_poses(usd_poses(stage, moved, [0]), usd_poses(live_at(scene, 3), MOVING, [0]), 1e-5)
    assert copy.GetPrim().IsInstance()


def test_what_is_missing_is_skipped_or_refused(scene, session):
    stage = fresh_stage(scene)
    stage.RemovePrim(ARM[2])
    stage.RemovePrim("/World/box/camera")
    with (
        EpisodeReplayer(session, stage=stage, policy=STRICT) as replayer,
        pytest.raises(SimtakeError, match="base/hand"),
    ):
        replayer.prepare_episode(0)
    assert not stage.GetSessionLayer().subLayerPaths
    with EpisodeReplayer(session, stage=stage) as replayer:
        with pytest.warns(SimtakeWarning) as caught:
            replayer.replay_episode()
        assert ["base/hand" in str(caught[0].message), "track camera is skipped" in str(caught[1].message)] == [
            True,
            True,
        ]
        assert_poses(usd_poses(stage, ARM[:2], [0]), usd_poses(live_at(scene, 3), ARM[:2], [0]))


def test_an_unknown_track_type_is_skipped_or_refused(shared, tmp_path):
    session = shutil.copyfile(shared / "episodes/teleop.hdf5", tmp_path / "s.hdf5")
    with h5py.File(session, "r+") as file:
        file["manifest/tracks"][()] = file["manifest/tracks"][()].replace(b"teleop_head", b"os.system")
    stage = Usd.Stage.Open(str(shared / "episodes/teleop.usda"))
    with EpisodeReplayer(session, stage=stage, policy=STRICT) as replayer, pytest.raises(KeyError, match=r"os\.system"):
        replayer.prepare_episode(0)
    with (
        EpisodeReplayer(session, stage=stage) as replayer,
        pytest.warns(SimtakeWarning, match="teleop/head is skipped"),
    ):
        replayer.replay_episode()
    with simtake.open(session) as recording:
        assert "unknown type (os.system)" in recording.warnings[-1] and "teleop/head/position" in recording[0].channels


def test_wrong_calls_raise_what_isaac_sims_do_and_leave_nothing_bound(scene, session):
    async def cancelled(replayer):
        task = asyncio.ensure_future(replayer.prepare_episode_async(0))
        await asyncio.sleep(0)
        task.cancel()
        await asyncio.gather(task, return_exceptions=True)

    with EpisodeReplayer(session, stage=fresh_stage(scene)) as replayer:
        asyncio.run(cancelled(replayer))
        with pytest.raises(RuntimeError, match="No episode is prepared"):
            replayer.apply_frame(0)
        replayer.prepare_episode(0)
        with pytest.raises(IndexError):
            replayer.apply_frame(4)
        with pytest.raises(RuntimeError, match="no frames"):
            replayer.start_replay(episode=1)
        assert replayer.prepared_recordables == []


def test_a_usd_animation_becomes_a_session_that_replays_strictly(shared, tmp_path):
    source = shared / "baked/two_robots.usdc"
    with simtake.open(source) as (take,):
        simtake.export(take, tmp_path / "robots.hdf5")
        joints = {name: np.asarray(values) for name, values in take.joints.items()}
    stage = Usd.Stage.Open(str(tmp_path / "robots.stage.usd"))
    with EpisodeReplayer(tmp_path / "robots.hdf5", stage=stage, policy=STRICT) as replayer:
        replayer.replay_episode(end_frame=12)
        assert_poses(usd_poses(stage, take.paths, [0]), usd_poses(source, take.paths, [take.times[11]]))
    with simtake.open(tmp_path / "robots.hdf5") as (back,):
        assert (back.properties.keys(), back.fps) == (take.properties.keys(), 15)
        assert all((np.asarray(back.joints[name]) == values).all() for name, values in joints.items())


def test_a_stage_without_a_session_layer_is_refused(session, scene):
    stage = Usd.Stage.Open(Sdf.Layer.FindOrOpen(str(scene)), sessionLayer=None)
    with EpisodeReplayer(session, stage=stage) as replayer, pytest.raises(SimtakeError, match="session layer"):
        replayer.prepare_episode(0)


def test_a_time_step_that_is_no_number_does_not_end_the_replay(session, scene):
    with EpisodeReplayer(session, stage=fresh_stage(scene)) as replayer:
        replayer.start_replay()
        with pytest.raises(SimtakeError, match="must be finite"):
            replayer.update(np.nan)
        assert replayer.current_frame == 0
