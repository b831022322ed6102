"""What a large recording costs, counted in objects opened and takes made. The truth is read with h5py."""

import json
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import simtake
from simtake import SimtakeError, episodes
from simtake.formats.description import describe
from simtake.store import to_takes
from simtake.store.curation import list_episodes
from simtake.store.hdf5 import safe_file
from simtake.store.hdf5.reader import SessionFile
from simtake.store.journal import lazy_tables
from simtake.viewer import library
from simtake.viewer.answers import Answers

ENVS, FRAMES, STILL = 40, 12, 7
TABLE = "manifest/simtake_episodes"


def start(folder):
    """A body is at (frame, env, 0), but for one environment's. Environment `e` resets every 2 + e % 4 frames."""
    envs = np.arange(ENVS)
    recorder = simtake.record_arrays(["a"], folder, origins=envs[:, None] * [2, 0, 0], usd=False)
    for frame in range(FRAMES):
        positions = np.stack([frame * (envs != STILL), envs, 0 * envs], axis=1)[:, None]
        recorder.capture(frame / 4, positions, np.tile([1, 0, 0, 0], (ENVS, 1, 1)), channels={"reward": envs})
        recorder.end_episode(envs=(frame + 1) % (2 + envs % 4) == 0, success=envs % 2 == 0, metadata={"at": frame})
    return recorder


@pytest.fixture(scope="module")
def many(tmp_path_factory):
    with (
        pytest.warns(simtake.SimtakeWarning, match="Nothing moves"),
        start(tmp_path_factory.mktemp("many")) as recorder,
    ):
        return recorder.path


@pytest.fixture
def copy(many, tmp_path):
    return shutil.copytree(many, tmp_path / "copy")


@pytest.fixture
def calls(monkeypatch):
    def counted(owner, name):
        seen, real = [], getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *arguments: seen.append(arguments[1:]) or real(*arguments))
        return seen

    return counted


def described(folder, **options):
    with simtake.open(folder, **options) as recording:
        return describe(recording)


def test_listing_opens_one_episode_and_says_what_the_file_holds(many, calls):
    opened = calls(safe_file.GuardedFile, "_find")
    facts, rows = described(many), list_episodes(many)
    assert {name.split("/")[2] for (name,) in opened if name.startswith("/episodes/")} == {"episode_00000"}
    with h5py.File(many / "episodes.hdf5") as file:
        stored = [(each.attrs, each["meta/time/sim_time"][:]) for each in file["episodes"].values()]
        assert len(stored) == 160
        for (attributes, clock), fact, row in zip(stored, facts["episodes"], rows, strict=True):
            expected = len(clock), clock[-1] - clock[0], attributes.get("success")
            assert [(each["frames"], each["duration"], each["success"]) for each in (fact, row)] == [expected] * 2
            assert (fact["env"], fact["start_time"]) == (attributes["simtake_env"], clock[0])
            assert fact["metadata"] == json.loads(attributes.get("user_metadata", "{}"))
    still = ", ".join(str(each["episode"]) for each in facts["episodes"] if each["env"] == STILL)
    assert facts["channels"] == ["reward"] and facts["warnings"][0].startswith(f"Episode {still}: Nothing moves")


@pytest.mark.slow
@pytest.mark.parametrize("edits", [True, False])
def test_the_table_and_the_episodes_agree_after_edits(copy, edits):
    simtake.edit_episodes(copy, [0, 50], dropped=True)
    simtake.edit_episodes(copy, 3, outcome="success", task="lift")
    simtake.edit_episodes(copy, 2, start=0.25)
    listed = described(copy, edits=edits), list_episodes(copy)
    with h5py.File(copy / "episodes.hdf5", "r+") as file:
        del file[TABLE]
    assert listed == (described(copy, edits=edits), list_episodes(copy))
    assert len(listed[0]["episodes"]) == 160 - 2 * edits


def test_a_few_environments_cost_only_their_own_takes(many, calls):
    made = calls(to_takes.SessionRecording, "take_of")
    with simtake.open(many) as recording:
        places = np.concatenate([take.positions[:, 0] for take in recording.of_envs([5])])
    assert_array_equal(places, [[frame, 5, 0] for frame in range(FRAMES)])
    assert len(made) == 4


def test_a_take_opens_its_poses_only_to_read_them(many, calls):
    with simtake.open(many) as recording:
        recording[0], (opened := calls(safe_file.GuardedFile, "array"))
        recording[100]
    assert not [name for (name,) in opened if "state/bodies" in name]


@pytest.mark.slow
def test_closing_makes_each_take_once_and_an_unfinished_one_reads_each_tile_once(tmp_path, calls, monkeypatch):
    monkeypatch.setattr(lazy_tables, "_TILE_BYTES", 10 * FRAMES * 12)
    recorder = start(tmp_path)
    tiles = calls(lazy_tables.Table, "_read_tile")
    with simtake.open(tmp_path) as recording:
        assert len(recording.summaries()) == 160 and 4 <= len(tiles) <= 12
        assert [take.positions[0, 0, 1] for take in recording] == [take.env for take in recording]
    made = calls(to_takes.SessionRecording, "take_of")
    with pytest.warns(simtake.SimtakeWarning):
        recorder.close()
    assert len(made) == 160


@pytest.mark.slow
def test_what_another_program_changed_is_noticed(copy):
    with h5py.File(copy / "episodes.hdf5", "r+") as file:
        del file["episodes/episode_00001/state/bodies/positions"]
        file["episodes/episode_00001/state/bodies/positions"] = np.zeros((3, 2, 3))
        file["episodes/episode_00002"].attrs["success"] = False
    with simtake.open(copy) as recording, pytest.raises(SimtakeError, match=r"episode_00001/.* should hold"):
        assert (recording[0].success, recording[2].success) == (True, False)
        recording[1].positions[0]
    with h5py.File(copy / "episodes.hdf5", "r+") as file:
        del file["episodes/episode_00001"]
    assert [each["env"] for each in described(copy)["episodes"][:3]] == [0, 2, 3]


@pytest.mark.parametrize("table", ["[]", '{"version": 1, "columns": {"frames": %s}}' % ([0.5] * 160)])
def test_a_damaged_table_is_named(copy, table):
    with h5py.File(copy / "episodes.hdf5", "r+") as file:
        file[TABLE][()] = table
    with pytest.raises(SimtakeError, match=TABLE):
        described(copy)


def test_many_episodes_may_differ_in_their_channels(tmp_path):
    with episodes.SessionStorage(tmp_path / "a.hdf5") as storage:
        storage.write_manifest(episodes.build_manifest([{"type": "own", "group": "own"}]))
        for number in range(101):
            storage.begin_episode({"own": {"x": episodes.ChannelDescriptor((1 + number // 100,), "f4")}})
            storage.append_frame("own", {"x": [number] * (1 + number // 100)})
    with simtake.open(tmp_path / "a.hdf5") as recording:
        assert [recording[place].channels["own/x"].values[0].tolist() for place in (1, 100)] == [[1], [100, 100]]


def test_the_studio_lays_only_so_many_environments_side_by_side(many, monkeypatch):
    monkeypatch.setattr(library, "_MOST_TOGETHER", 20)
    answers = Answers(library.Library(many))
    view = answers.view("all")
    assert [lane.take.env for lane in view.arrangement.lanes] == [0, 1, 2, 3]
    assert answers.recording()["together"] == "Side by side"
    assert "first 4 of 40 environments" in view.facts()["warnings"][0]
    answers.close()


def test_attributes_of_any_form_are_read_as_h5py_reads_them(tmp_path):
    values = [1, [1, 2, 3], 1.5, [1.0, 2, 3], np.ones(500), np.ones((3, 1)), True, [True] * 9, "é", "", ["a", "b"]]
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.attrs.update({f"é{place}": value for place, value in enumerate([*values, h5py.Empty("i8"), np.int8(3)])})
        expected = {key: repr(value) for key, value in file.attrs.items()}
    session = SessionFile(tmp_path / "a.h5")
    assert {key: repr(value) for key, value in session.attributes("").items()} == expected
    session.close()


def test_a_stored_table_of_episodes_is_read(calls):
    made = calls(to_takes.SessionRecording, "take_of")
    with simtake.open(Path(__file__).with_name("golden") / "version_1_listed.hdf5") as recording:
        facts = [(each.env, each.frames, each.duration, each.success, each.moves) for each in recording.summaries()]
        assert not made and facts == [(0, 3, 0.5, None, True), (1, 2, 0.25, True, True), (1, 1, 0, None, False)]
        assert recording.summaries() == [take.summary() for take in recording]
