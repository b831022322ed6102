"""`episodes.hdf5`, read with h5py alone and compared with a file that Isaac Sim wrote."""

import json
import subprocess
import sys

import h5py
import numpy as np
import pytest
from numpy.testing import assert_allclose

import simtake
from simtake import SimtakeError

from support import assert_poses, usda

TRACK = "episodes/episode_00000/state/bodies"


@pytest.fixture
def session(tmp_path):
    metadata = {"task": "reach", "tags": ["a"], "schema_version": "mine"}
    with simtake.record_arrays(["a", "b"], tmp_path / "out", usd=False, metadata=metadata) as recorder:
        for frame in range(3):
            recorder.capture(frame, np.full((2, 3), frame), [[1, 0, 0, 0]] * 2, channels={"reward": frame})
        recorder.end_episode(success=True, metadata={"seed": 0})
    return tmp_path / "out/episodes.hdf5"


def types_of(attributes):
    return {key: type(value) for key, value in attributes.items()}


def test_the_layout_is_that_of_isaac_sims_own_file(shared, session):
    with h5py.File(session) as ours, h5py.File(shared / "episodes/arm_and_box.hdf5") as theirs:
        for key in ("schema_version", "created_at", "session_id", "num_episodes", "task", "tags"):
            assert type(ours.attrs[key]) is type(theirs.attrs[key])
        assert (ours.attrs["schema_version"], ours.attrs["stage_snapshot"]) == (2, "Stage.usd")
        for name in ("sampling", "coord_conventions"):
            assert ours[f"manifest/{name}"][()] == theirs[f"manifest/{name}"][()]
        mine, other = (json.loads(file["manifest/tracks"][()]) for file in (ours, theirs))
        assert mine[0] == other[0] and types_of(mine[1]) == types_of(other[1])
        episode, reference = ours["episodes/episode_00000"], theirs["episodes/episode_00000"]
        assert types_of(episode.attrs) == types_of(reference.attrs)
        for entry, their_entry in zip(mine, other, strict=False):
            track, their_track = episode[entry["group"]], reference[their_entry["group"]]
            assert set(track) == set(their_track)
            for name, dataset in track.items():
                like = their_track[name]
                assert (dataset.dtype, dataset.ndim, dict(dataset.attrs)) == (like.dtype, like.ndim, dict(like.attrs))
                assert len(dataset) == episode.attrs["num_frames"] == 3


def test_poses_are_stored_in_the_stages_units_as_its_replayer_expects(tmp_path):
    scene = usda(tmp_path / "scene.usda", 'def Xform "World" { def Cube "a" {} }', units="metersPerUnit = 0.01", up="Y")
    with simtake.record_arrays(["a"], tmp_path / "out", stage=scene) as recorder:
        recorder.capture(0, [[1, 2, 3]], [[np.sqrt(0.5), np.sqrt(0.5), 0, 0]])
    with h5py.File(tmp_path / "out/episodes.hdf5") as file:
        assert_allclose(file[f"{TRACK}/positions"], [[[100, 300, -200]]])
        assert_allclose(file[f"{TRACK}/orientations"], [[[1, 0, 0, 0]]], atol=1e-7)


def test_isaac_sims_session_opens_with_its_expected_poses(shared):
    expected = json.loads((shared / "episodes/arm_and_box.expected.json").read_text())["episodes"]["episode_00000"]
    with simtake.open(shared / "episodes/arm_and_box.hdf5", stage=shared / "episodes/arm_and_box.usda") as recording:
        take = recording[0]
        assert (len(recording), len(take.times), take.success) == (4, expected["num_frames"], True)
        for frame, state in expected["frames"].items():
            truth = [[state["world"][path][key] for path in take.paths] for key in ("position", "orientation_wxyz")]
            assert_poses((take.positions[int(frame)], take.wxyzs[int(frame)]), truth, 2e-5)


@pytest.mark.slow
def test_info_loads_neither_mujoco_nor_openusd(shared, session):
    check = (
        "import sys; from simtake.cli import run; run(sys.argv[1:]); assert not {'mujoco', 'pxr'} & set(sys.modules)"
    )
    for arguments in (["info", session], ["info", shared / "episodes/camera_and_attributes.hdf5"], ["--help"]):
        assert subprocess.run([sys.executable, "-c", check, *arguments], capture_output=True).returncode == 0


def as_external_link(file, other):
    file[f"{TRACK}/positions"] = h5py.ExternalLink(other, "data")


def as_soft_link_through_an_external_one(file, other):
    file["elsewhere"] = h5py.ExternalLink(other, "/")
    file[f"{TRACK}/positions"] = h5py.SoftLink("/elsewhere/data")


def as_external_storage(file, other):
    file.create_dataset(f"{TRACK}/positions", (3, 2, 3), "f4", external=[(other, 0, 72)])


def as_virtual(file, other):
    layout = h5py.VirtualLayout((3, 2, 3), "f4")
    layout[:] = h5py.VirtualSource(other, "data", (3, 2, 3))
    file.create_virtual_dataset(f"{TRACK}/positions", layout)


@pytest.mark.parametrize(
    "replace", [as_external_link, as_soft_link_through_an_external_one, as_external_storage, as_virtual]
)
def test_nothing_leads_into_another_file(tmp_path, session, replace):
    with h5py.File(tmp_path / "other.h5", "w") as other, h5py.File(session, "r+") as file:
        other["data"] = np.ones((3, 2, 3), "f4")
        del file[f"{TRACK}/positions"]
        replace(file, str(tmp_path / "other.h5"))
    with pytest.raises(SimtakeError, match=r"positions .*not followed"), simtake.open(session) as recording:
        recording[0]


@pytest.mark.parametrize(
    ("attribute", "value", "message"),
    [("schema_version", 3, "schema_version 3"), ("simtake_format_version", 99, "Upgrade")],
)
def test_another_version_is_refused(session, attribute, value, message):
    with h5py.File(session, "r+") as file:
        file.attrs[attribute] = value
    with pytest.raises(SimtakeError, match=message):
        simtake.open(session)


@pytest.mark.parametrize(("keep", "message"), [(0, "not an HDF5 file"), (3000, "truncated")])
def test_a_broken_file_is_named(session, keep, message):
    session.write_bytes(session.read_bytes()[:keep])
    with pytest.raises(SimtakeError, match=f"episodes.hdf5.*{message}"):
        simtake.open(session)


def test_a_closed_recording_says_why_it_cannot_be_read(session):
    with simtake.open(session) as (take,):
        pass
    with pytest.raises(SimtakeError, match="has been closed"):
        take.positions[0]


def damaged(shared, tmp_path, damage):
    path = tmp_path / "theirs.hdf5"
    path.write_bytes((shared / "episodes/arm_and_box.hdf5").read_bytes())
    with h5py.File(path, "r+") as file:
        damage(file)
    return path


def test_an_unfinished_episode_is_named_and_the_finished_ones_open(shared, tmp_path):
    def damage(file):
        for name in ("num_frames", "ended_at"):
            del file["episodes/episode_00003"].attrs[name]

    with simtake.open(damaged(shared, tmp_path, damage)) as recording:
        assert [take.complete for take in recording] == [True, True, True, False]
        assert "Episode 3 was cut short" in recording[3].warnings[0] and "names no stage" in recording.warnings[0]


def test_tracks_of_unequal_length_are_cut_to_the_shortest_and_named(shared, tmp_path):
    path = damaged(shared, tmp_path, lambda file: file["episodes/episode_00000/state/Box/position"].resize(25, axis=0))
    before = path.read_bytes()
    with simtake.open(path) as recording:
        take = recording[0]
        assert np.asarray(take.wxyzs).shape == (25, 6, 4) and "state/Box/position has 25" in take.warnings[0]
    assert path.read_bytes() == before


def test_an_absurd_size_is_refused_without_being_read(shared, tmp_path):
    path = damaged(
        shared, tmp_path, lambda file: file["episodes/episode_00000/meta/time/sim_time"].resize(10**13, axis=0)
    )
    with simtake.open(path) as recording, pytest.raises(SimtakeError, match="sim_time claims the shape"):
        recording[0]


def test_a_foreign_file_is_named_as_one(tmp_path):
    with h5py.File(tmp_path / "demo.hdf5", "w") as file:
        file.create_group("data")
    with pytest.raises(SimtakeError, match=r"not an episode recording.*demonstration"):
        simtake.open(tmp_path / "demo.hdf5")


def test_a_missing_stage_is_named(session):
    (session.parent / "Stage.usd").unlink()
    with simtake.open(session) as recording:
        assert "its stage Stage.usd is missing" in recording.warnings[-1]
        assert recording[0].stage is None
