"""Continuing, merging and editing sessions."""

import json
import shutil

import h5py
import mujoco
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pxr import Usd

import simtake
from simtake import SimtakeError
from simtake.cli import run
from simtake.episodes import EpisodeReplayer, SessionReader

from support import assert_poses, contents, usd_poses, usda

TURN = np.array([0.1, 0.3, 0.5, 0.7]) / np.linalg.norm([0.1, 0.3, 0.5, 0.7])
SLIDE = '<body name="cart"><joint name="x" type="slide" axis="1 0 0"/><geom size=".1" mass="{mass}"/></body>'
SPIN = '<body name="wheel" pos="0 2 0"><joint name="spin"/><geom size=".1"/></body>'


def tagged(out, tags, paths=("a", "b"), **options):
    """An episode of five frames for each tag. Body `a` is at (tag, frame, 0), and `b` one higher."""
    with simtake.record_arrays(paths, out, fps=10, **options) as recorder:
        for tag in tags:
            for frame in range(5):
                positions = [[tag, frame, "ab".index(path)] for path in paths]
                recorder.capture(frame / 10, positions, [TURN] * len(paths), channels={"frame": frame})
            recorder.end_episode(metadata={"tag": tag})
    return out


def tags_of(path, **options):
    with simtake.open(path, **options) as recording:
        for take in recording:
            assert_array_equal(take.positions[0, :, [0, 2]], [[take.metadata["tag"]] * 2, [0, 1]])
        return [take.metadata["tag"] for take in recording]


def simulated(out, bodies=SLIDE + SPIN, mass=1, **options):
    model = mujoco.MjModel.from_xml_string(f"<mujoco><worldbody>{bodies.format(mass=mass)}</worldbody></mujoco>")
    data = mujoco.MjData(model)
    data.joint("x").qvel, data.joint("spin").qvel = 1, 3
    with simtake.record(model, data, out, **options) as recorder:
        for _ in range(50):
            mujoco.mj_step(model, data)
            recorder.capture()
    return out


@pytest.mark.slow
def test_twelve_episodes_are_listed_replayed_and_converted_in_order(tmp_path):
    out = tagged(tmp_path / "out", range(12))
    assert run(["export", str(out), str(tmp_path / "copy.hdf5")]) == 0
    assert tags_of(out) == tags_of(tmp_path / "copy.hdf5") == list(range(12))
    stage = Usd.Stage.Open(str(out / "Stage.usd"))
    with EpisodeReplayer(out, stage=stage) as replayer:
        for number, name in enumerate(replayer.list_episodes()):
            replayer.replay_episode(name)
            baked = out / f"Animation_tk{number + 1:03d}.usd"
            assert [usd_poses(each, ["/World/a"], [0])[0][0, 0, 0] for each in (stage, baked)] == [number] * 2


def test_a_recording_is_continued_with_its_bodies_in_any_order(tmp_path):
    out = tagged(tmp_path / "out", [0, 1], append=True)
    before = contents(out)
    tagged(out, [2], paths=("b", "a"), append=True, metadata={"day": 2})
    assert tags_of(out) == [0, 1, 2]
    after = contents(out)
    assert {name for name in after if after[name] != before.get(name)} == {
        "episodes.hdf5",
        "Animation_tk003.usd",
        "TimeSample_tk003.usd",
    }
    with pytest.raises(SimtakeError, match=r"different bodies. Only in the first: /World/b"):
        tagged(out, [3], paths=("a",), append=True)
    assert contents(out) == after


def test_a_kill_after_the_rebuild_does_not_repeat_episodes_and_appending_resumes(tmp_path):
    out = tagged(tmp_path / "out", [0])
    with simtake.record_arrays(["a", "b"], out, append=True) as recorder:
        recorder.capture(0, [[1, 0, 0], [1, 0, 1]], [TURN] * 2)
        recorder.end_episode(metadata={"tag": 1})
        journal = (out / "episodes.journal").read_bytes()
        assert tags_of(out) == [0, 1]
    (out / "episodes.journal").write_bytes(journal)
    assert tags_of(out) == [0, 1]
    assert tags_of(tagged(out, [2], append=True)) == [0, 1, 2]


def test_velocities_versions_and_the_time_step_are_stored(tmp_path):
    with h5py.File(simulated(tmp_path / "out") / "episodes.hdf5") as file:
        track, facts = file["episodes/episode_00000/state/bodies"], json.loads(file["manifest/simtake"][()])
        assert_allclose(track["joint_velocities"][-1], [1, 3])
        assert_allclose(track["linear_velocities"][-1], [[1, 0, 0], [0, 0, 0]])
        assert_allclose(track["angular_velocities"][-1], [[0, 0, 0], [0, 0, 3]])
        assert (facts["timestep"], facts["versions"]["mujoco"], "assets/model.mjb" in facts["assets"]) == (
            0.002,
            mujoco.__version__,
            True,
        )


@pytest.mark.slow
@pytest.mark.parametrize("how", ["append", "merge", "merge to a file"])
def test_each_episode_keeps_its_own_model_and_joints_bind_by_name(tmp_path, how):
    out = simulated(tmp_path / "first")
    second = simulated(out if how == "append" else tmp_path / "second", SPIN + SLIDE, mass=5, append=True)
    if how != "append":
        sources, out = [out, second], tmp_path / ("both" if how == "merge" else "both.hdf5")
        simtake.merge(out, sources)
        for source in sources:
            shutil.rmtree(source)
    with simtake.open(out) as recording:
        assert recording.warnings == []
        for take, mass in zip(recording, [1, 5], strict=True):
            assert_allclose([take.joints["x"][-1], take.joints["spin"][-1], take.positions[-1, 0, 0]], [0.1, 0.3, 0.1])
            assert_allclose(take.simulation["joint_velocities"].values[-1], [1, 3])
            assert mujoco.MjModel.from_binary_path(str(take.provenance["model"])).body("cart").mass == mass
    assert run(["verify", str(out)]) == 0


def relabelled_xyzw(out):
    with h5py.File(out / "episodes.hdf5", "r+") as file:
        dataset = file["episodes/episode_00000/state/bodies/orientations"]
        dataset[...], dataset.attrs["quaternion_order"] = dataset[...][..., [1, 2, 3, 0]], "xyzw"
    return out


@pytest.mark.slow
@pytest.mark.parametrize("both", [True, False])
def test_merging_converts_xyzw_files_and_says_so(tmp_path, both):
    first, second = relabelled_xyzw(tagged(tmp_path / "a", [0])), tagged(tmp_path / "b", [1])
    warnings = simtake.merge(tmp_path / "out", [first, relabelled_xyzw(second) if both else second])
    assert sum("converted to wxyz" in warning for warning in warnings) == 1 + both
    with h5py.File(tmp_path / "out/episodes.hdf5") as file:
        for episode in file["episodes"].values():
            assert episode["state/bodies/orientations"].attrs["quaternion_order"] == "wxyz"
            assert_allclose(episode["state/bodies/orientations"][0, 0], TURN, atol=1e-7)
    assert_poses(usd_poses(tmp_path / "out/Animation_tk002.usd", ["/World/a"], [0.2]), ([[[1, 2, 0]]], TURN))


def test_merging_isaac_sims_sessions_keeps_every_track(shared, tmp_path):
    source = shared / "episodes/teleop.hdf5"
    assert run(["merge", *map(str, [tmp_path / "out", source, source, "--stage", source.with_suffix(".usda")])]) == 0
    with SessionReader(source) as theirs, SessionReader(tmp_path / "out") as ours:
        assert (ours.manifest(), len(ours.list_episodes())) == (theirs.manifest(), 2)
        assert_array_equal(
            *(each.read_channel(n, "teleop/left", "primary_click") for n, each in enumerate([theirs, ours])),
            strict=True,
        )


def test_a_merge_that_cannot_be_is_refused_and_writes_nothing(tmp_path):
    small = usda(
        tmp_path / "cm.usda", 'def Xform "World" { def Cube "a" {}\n def Cube "b" {} }', units="metersPerUnit = 0.01"
    )
    first = tagged(tmp_path / "a", [0])
    others = {
        "different bodies": tagged(tmp_path / "b", [0], paths=["a"]),
        "different units": tagged(tmp_path / "c", [0], stage=small),
    }
    before = contents(tmp_path)
    for message, other in others.items():
        with pytest.raises(SimtakeError, match=message):
            simtake.merge(tmp_path / "out", [first, other])
    with pytest.raises(SimtakeError, match="is one of the recordings"):
        simtake.merge(first, [first, first], overwrite=True)
    assert contents(tmp_path) == before and not (tmp_path / "out").exists()


@pytest.mark.slow
def test_marks_trims_and_drops_reach_every_export_and_can_be_undone(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    recorded = contents(tagged(tmp_path / "out", range(3)))
    for line in ("0 --drop", "1-2 --success --task größe", "2 --start 0.1 --end 0.35 --failure"):
        assert run(["episodes", "out", "--episode", *line.split()]) == 0
    assert "trimmed, marked" in capsys.readouterr().out
    assert (tags_of("out"), tags_of("out", edits=False)) == ([1, 2], [0, 1, 2])

    for line in ("export out all.hdf5", "merge merged out", "export out two.usdc --episode 2"):
        assert run(line.split()) == 0
    for path in ("out", "all.hdf5", "merged"):
        with simtake.open(path) as (first, second):
            assert [(take.success, take.metadata["task"]) for take in (first, second)] == [
                (True, "größe"),
                (False, "größe"),
            ]
            assert_allclose(second.times, [0, 0.1, 0.2])
            assert second.positions[:, 0, 1].tolist() == list(second.channels["frame"].values) == [1, 2, 3]
    assert_allclose(usd_poses("two.usdc", ["/World/a"], [0, 9])[0][:, 0, :2], [[2, 1], [2, 3]])
    assert run(["export", "out", "gone.usdc", "--episode", "0"]) == 2
    assert "dropped" in capsys.readouterr().err

    assert run(["episodes", "out", "--episode", "0", "--restore", "--json"]) == 0
    assert (json.loads(capsys.readouterr().out)[0]["edits"], tags_of("out")) == ({}, [0, 1, 2])
    assert run(["episodes", "out", "--episode", "all", "--reset"]) == 0
    assert contents(tmp_path / "out") == recorded


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--drop", "Say which episodes"),
        ("--episode 0,5 --drop", "no episode 5"),
        ("--episode 0 --start 0.11 --end 0.12", "no frame between"),
        ("--episode 0 --start 3", "outside the take"),
        ("--episode 0 --success --failure", "only one of"),
    ],
)
def test_a_bad_edit_changes_nothing(tmp_path, capsys, line, message):
    before = contents(tagged(tmp_path / "out", [0]))
    assert run(["episodes", str(tmp_path / "out"), *line.split()]) == 2
    assert message in capsys.readouterr().err and contents(tmp_path / "out") == before


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_edits_that_an_editor_has_saved_still_count(tmp_path, encoding):
    simtake.edit_episodes(tagged(tmp_path / "out", [0, 1]), 0, dropped=True)
    file = tmp_path / "out/episodes.edits.json"
    file.write_text(file.read_text(), encoding, newline="\r\n")
    assert tags_of(tmp_path / "out") == [1]
    file.write_text('{"format_version": 1,')
    with pytest.raises(SimtakeError, match=r"edits.json: .*line 1"):
        simtake.open(tmp_path / "out")


def test_an_episode_can_be_chosen_by_a_numpy_number(tmp_path):
    tagged(tmp_path / "out", [1, 2])
    simtake.edit_episodes(tmp_path / "out", np.argmax([0, 1]), outcome="failure")
    with simtake.open(tmp_path / "out") as recording:
        assert recording[1].success is False


def test_a_session_named_in_capitals_counts_as_finished(tmp_path):
    simtake.merge(tmp_path / "copy/ALL.HDF5", [tagged(tmp_path / "out", [1, 2])])
    assert simtake.recover(tmp_path / "copy").frames == [5, 5]
