"""What a recording cannot hold is refused by the call that gives it. It never costs the frames around it."""

from dataclasses import replace

import gymnasium as gym
import h5py
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from pxr import Usd

import simtake
from simtake.core.errors import InputError, SimtakeWarning
from simtake.episodes import ChannelDescriptor, SessionStorage, build_manifest
from simtake.gym import RecordEpisodes

UNDECODED = "caf\udce9"  # As `os.listdir` gives a Latin-1 name.
NUMBER = ChannelDescriptor((), "f4")


def capture(recorder, frame, envs=()):
    recorder.capture(frame / 60, np.full((*envs, 1, 3), frame), np.tile([1.0, 0, 0, 0], (*envs, 1, 1)))


@pytest.mark.parametrize(
    ("envs", "call", "arguments", "message"),
    [
        ((), "log", ("a\0b", 1), "name of a channel or property must be text"),
        ((), "log", (UNDECODED, 1), "name of a channel or property must be text"),
        ((), "log", ("deep", np.zeros((1,) * 31)), "must be the shape of an array"),
        ((), "set_property", ("/World/a.visibility", [True, False]), "one value for each environment: 1, not 2"),
        ((), "set_property", ("/World/a.visibility", []), "one value for each environment: 1, not 0"),
        ((2,), "set_property", ("/World/a.visibility", np.ones((2, 3))), "one value for each environment: 2, not 6"),
        ((2,), "log", ("date", np.datetime64("2020")), "must be a type of number"),
        ((2,), "log", ("seed", 2**70), "must be a type of number"),
    ],
)
def test_a_refused_sample_leaves_the_recording_whole(tmp_path, envs, call, arguments, message):
    with simtake.record_arrays(["a"], tmp_path, origins=np.zeros((*envs, 3)) if envs else None) as recorder:
        for frame in range(3):
            capture(recorder, frame, envs)
            with pytest.raises(InputError, match=message):
                getattr(recorder, call)(*arguments)
    with simtake.open(tmp_path) as recording:
        assert_array_equal(recording[0].positions[:, 0, 0], [0, 1, 2])
        assert not recording[0].channels and not recording[0].properties


@pytest.mark.filterwarnings("ignore:The recording is empty")
def test_an_observation_whose_name_cannot_be_stored_is_refused_at_the_first_step(tmp_path):
    env = gym.make("InvertedPendulum-v5")
    space = gym.spaces.Dict({UNDECODED: env.observation_space})
    named = gym.wrappers.TransformObservation(env, lambda seen: {UNDECODED: seen}, space)
    with (
        pytest.raises(InputError, match="must be a name, not 'observation/caf"),
        RecordEpisodes(named, tmp_path) as env,
    ):
        env.reset(seed=0)
        env.step(np.zeros(1, "f4"))
    assert not list(tmp_path.glob("*.journal"))


def test_text_that_usd_cannot_hold_is_kept_in_the_session(tmp_path):
    with (
        pytest.warns(SimtakeWarning, match=r"left out: /World/a\.label"),
        simtake.record_arrays(["a"], tmp_path) as own,
    ):
        for frame in range(2):
            capture(own, frame)
            own.set_property("/World/a.label", UNDECODED)
    assert Usd.Stage.Open(str(tmp_path / "Animation_tk001.usd"))
    with simtake.open(tmp_path) as (take,):
        assert take.properties["/World/a.label"].values[0] == UNDECODED


def test_metadata_whose_key_is_too_long_for_an_attribute_is_kept(tmp_path):
    metadata = {"x" * 65_534: 1, "y" * 65_535: 2}
    with simtake.record_arrays(["a"], tmp_path, metadata=metadata) as recorder:
        capture(recorder, 0), capture(recorder, 1)
    with simtake.open(tmp_path) as recording:
        assert recording.metadata == metadata


@pytest.mark.parametrize("name", ["", 3, UNDECODED])
def test_a_take_whose_channel_has_no_name_is_not_exported(tmp_path, name):
    take = simtake.Take.from_arrays(["a"], [0, 1], np.arange(6.0).reshape(2, 1, 3), np.tile([1.0, 0, 0, 0], (2, 1, 1)))
    with pytest.raises(InputError, match="name of a channel or property must be text"):
        simtake.export(replace(take, channels={name: simtake.Series(take.times, np.ones(2))}), tmp_path / "a.hdf5")
    assert not list(tmp_path.iterdir())


def add_episode(storage, channels):
    storage.begin_episode({"hands": channels})
    for frame in range(2):
        storage.append_frame("hands", {name: frame + len(name) for name in channels})
        storage.advance_episode_frame()
    storage.end_episode()


@pytest.fixture
def storage(tmp_path):
    with SessionStorage(tmp_path / "session.hdf5") as storage:
        storage.write_manifest(build_manifest([{"type": "mine", "group": "hands"}]))
        yield storage


@pytest.mark.parametrize(
    ("channels", "message"),
    [
        ({"task": ChannelDescriptor((), "U8")}, r"hands\.task\.dtype must be a type of number, or of bytes"),
        ({"task": ChannelDescriptor((), object)}, r"hands\.task\.dtype must be a type of number, or of bytes"),
        ({"grip": ChannelDescriptor((), "f4", attrs={"x" * 70_000: 1})}, r"hands\.grip\.attrs must be"),
        ({"left": NUMBER, "left-2": NUMBER, "left/grip": NUMBER}, "both the channels 'left' and 'left/grip'"),
    ],
)
def test_a_refused_track_leaves_the_session_whole(storage, channels, message):
    add_episode(storage, {"grip": NUMBER})
    with pytest.raises(InputError, match=message):
        storage.begin_episode({"hands": channels})
    with pytest.raises(InputError, match="attributes must be"):
        storage.set_root_attr("operator", UNDECODED)
    add_episode(storage, {"grip": NUMBER})
    storage.close()
    with simtake.open(storage.path) as recording:
        assert [list(take.channels["hands/grip"].values) for take in recording] == [[4, 5]] * 2


@pytest.mark.parametrize("episodes", [1, 120])
def test_a_channel_may_have_a_slash_in_its_name(storage, episodes):
    for _ in range(episodes):
        add_episode(storage, {"left/grip": NUMBER, "left/thumb/tip": NUMBER})
    storage.close()
    with h5py.File(storage.path) as file, simtake.open(storage.path) as recording:
        assert file["episodes/episode_00000/hands/left/thumb/tip"][:].tolist() == [14, 15]
        for take in (recording[0], recording[-1]):
            found = {name: list(series.values) for name, series in take.channels.items()}
            assert found == {"hands/left/grip": [9, 10], "hands/left/thumb/tip": [14, 15]}
