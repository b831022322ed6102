import h5py
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from simtake import SimtakeWarning, episodes
from simtake.episodes import ChannelDescriptor, SessionReader, SessionStorage, build_manifest

CHANNELS = {
    "a": {"x": ChannelDescriptor((2,), "f8"), "y": ChannelDescriptor((), "u1")},
    "b": {"z": ChannelDescriptor((), "f4")},
}
MANIFEST = build_manifest([{"type": "mine", "group": "a"}], session_metadata={"task": "t"})


@pytest.fixture
def file(tmp_path):
    with SessionStorage(tmp_path / "s.hdf5", buffer_frames=2) as storage:
        storage.write_manifest(MANIFEST)
        storage.begin_episode(CHANNELS, metadata={"seed": 1})
        for frame in range(3):
            storage.append_frame("a", {"x": [frame, 0.1], "y": 1})
            with pytest.raises(KeyError, match="lacks the channel 'z'"):
                storage.append_frame("b", {})
            if frame < 2:
                storage.append_frame("b", {"z": frame})
            storage.advance_episode_frame()
        storage.set_root_attr("trial", np.int32(4))
        with pytest.warns(SimtakeWarning, match="cut to 2: a"):
            storage.end_episode(success=False)
        storage.begin_episode({"a": {"x": ChannelDescriptor((), "i8")}})
        storage.append_frame("a", {"x": 7})
        storage.flush()
    return tmp_path / "s.hdf5"


def test_tracks_are_cut_to_the_shortest_and_may_differ_between_episodes(file):
    with h5py.File(file) as opened:
        assert (opened.attrs["trial"], opened.attrs["num_episodes"], episodes.read_manifest(opened)) == (4, 2, MANIFEST)
        assert_array_equal(opened["episodes/episode_00000/a/x"], [[0, 0.1], [1, 0.1]], strict=True)
        assert opened["episodes/episode_00001/a/x"][:].tolist() == [7]


def test_the_reader_gives_frames_channels_and_groups(file):
    with SessionReader(file) as reader:
        assert (reader.list_episodes(), reader.normalize_episode(1)) == (
            ["episode_00000", "episode_00001"],
            "episode_00001",
        )
        assert (reader.num_frames("episode_00000"), reader.episode_attrs(0)["success"], reader.manifest()) == (
            2,
            False,
            MANIFEST,
        )
        assert reader.read_frame(0, "b", 1) == {"z": 1}
        assert reader.read_group_all_frames(0, "a")["y"].tolist() == [1, 1]


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ((2, "a", 0), IndexError),
        ((-1, "a", 0), IndexError),
        ((0, "a", 2), IndexError),
        ((0, "a", -1), IndexError),
        (("x", "a", 0), KeyError),
        ((0, "c", 0), KeyError),
    ],
)
def test_the_reader_raises_what_isaac_sims_does(file, arguments, error):
    with SessionReader(file) as reader, pytest.raises(error):
        reader.read_frame(*arguments)


def test_a_manifest_round_trips_through_an_open_file(tmp_path, shared):
    with h5py.File(shared / "episodes/teleop.hdf5") as theirs, h5py.File(tmp_path / "m.hdf5", "w") as ours:
        episodes.write_manifest(ours, episodes.read_manifest(theirs))
        assert all(ours[f"manifest/{name}"][()] == dataset[()] for name, dataset in theirs["manifest"].items())
        assert episodes.read_manifest(ours).tracks[2]["side"] == "left"
