"""What `RecordEpisodes` keeps beside the steps: `info` values, logged channels, events and success."""

import gymnasium
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import simtake
from simtake.core.errors import InputError, SimtakeWarning
from simtake.gym import RecordEpisodes


class Telling(gymnasium.Wrapper):
    """Each step of an episode gives the next of some infos."""

    def __init__(self, *infos):
        super().__init__(gymnasium.make("Reacher-v5", max_episode_steps=len(infos)))
        self._infos = infos

    def reset(self, **options):
        self._left = iter(self._infos)
        return super().reset(**options)[0], {"count": 0}

    def step(self, action):
        return *super().step(action)[:4], dict(next(self._left))


def play(env, steps):
    env.reset(seed=0)
    for _ in range(steps):
        env.step(np.zeros(env.action_space.shape, np.float32))


@pytest.mark.parametrize(
    ("key", "values", "options", "expected"),
    [
        ("success", [0.0, 1.0, 0.0], {}, True),
        ("success", [0.0, 0.0, 0.0], {}, False),
        ("success", [0.0, 1.0, 0.0], {"success_at": "last"}, False),
        ("is_success", [False, True, False], {}, False),
        ("is_success", [False, False, True], {}, True),
        ("is_success", [False, True, False], {"success_at": "any"}, True),
        ("solved", [False, True, True], {}, None),
        ("solved", [False, True, False], {"success": "solved"}, False),
        ("solved", [False, True, False], {"success": "solved", "success_at": "any"}, True),
        ("distance", [3, 2, 1], {"success": lambda info: info["distance"] < 2}, True),
    ],
)
def test_success_follows_the_environments_rule_or_the_users(key, values, options, expected, tmp_path):
    with RecordEpisodes(Telling(*({key: each} for each in values)), tmp_path, **options) as env:
        play(env, 3)
    with simtake.open(tmp_path) as (take,):
        assert take.success is expected


INFOS = [{"count": 1, "terms": {"near": [1.5, 2]}}, {"count": 2, "phase": "lift", "other": 1}]


def test_chosen_info_values_are_channels_at_the_frames_that_had_them(tmp_path):
    with RecordEpisodes(Telling(*INFOS), tmp_path, info_keys=["count", "terms", "phase"]) as env:
        play(env, 2)
    with simtake.open(tmp_path) as (take,):
        kept = {name: each for name, each in take.channels.items() if name.startswith("info/")}
        assert {name: np.asarray(each.values).tolist() for name, each in kept.items()} == {
            "info/count": [0, 1, 2],
            "info/terms/near": [[1.5, 2]],
            "info/phase": ["lift"],
        }
        assert_array_equal(kept["info/count"].times, take.times)
        assert_array_equal(kept["info/phase"].times, take.times[2:])


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_each_environment_of_a_vector_has_its_own_labels(mode, tmp_path):
    makers = [lambda: Telling({"count": 5, "success": 1}, {"count": 6, "success": 0}), lambda: Telling(*INFOS, {})]
    vector = gymnasium.vector.SyncVectorEnv(makers, autoreset_mode=mode)
    with RecordEpisodes(vector, tmp_path, info_keys=["count", "phase"]) as env:
        play(env, 2)
        env.log("value", np.array([10, 20]))
        env.event("looked", {"at": 2}, envs=[0])
        env.step(np.zeros((2, 2), np.float32))
    with simtake.open(tmp_path) as recording:
        first, second = recording[:2]
        assert (first.success, second.success) == (True, None)
        assert_array_equal(first.channels["info/count"].values, [0, 5, 6])
        assert_array_equal(second.channels["info/count"].values, [0, 1, 2])
        assert "info/phase" not in first.channels and list(second.channels["info/phase"].values) == ["lift"]
        assert [take.channels["value"].values[:].tolist() for take in (first, second)] == [[10], [20]]
        assert (first.events, second.events) == ([(first.times[2], "looked", {"at": 2})], [])
        assert not any("value" in take.channels for take in recording[2:])


def test_logs_and_events_go_with_the_latest_frame_even_the_first_and_the_last(tmp_path):
    with RecordEpisodes(Telling({}, {}), tmp_path, every=2) as env:
        value = np.zeros(1)
        for episode in range(3):
            env.reset()
            env.event("began", episode)
            for step in range(3):
                value[0] = 10 * episode + step
                env.log("value", value)
                value[0] = -1
                if step < 2:
                    env.step(np.zeros(2, np.float32))
            env.event("ended")
        with pytest.raises(InputError, match="writes the channel 'reward' itself"):
            env.log("reward", 1)
    with simtake.open(tmp_path) as recording:
        for take, episode in zip(recording, (0, 2), strict=True):
            assert take.complete
            assert_array_equal(take.channels["value"].values, 10 * episode + np.arange(3)[:, None])
            assert_array_equal(take.channels["value"].times, take.times)
            assert take.events == [(0, "began", episode), (take.times[-1], "ended", None)]


def test_a_key_that_no_info_had_is_named(tmp_path):
    env = RecordEpisodes(Telling(*INFOS), tmp_path, info_keys=["count", "cuont"], success="sloved")
    play(env, 2)
    with pytest.warns(SimtakeWarning, match="had 'cuont'.* 'sloved'"):
        env.close()


@pytest.mark.parametrize("options", [{"success": True}, {"success_at": "first"}, {"info_keys": [1]}])
def test_a_bad_option_is_refused(options, tmp_path):
    with pytest.raises(InputError, match=next(iter(options))):
        RecordEpisodes(Telling({}), tmp_path / "out", **options)
    assert not list(tmp_path.iterdir())
