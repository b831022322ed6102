"""`ReplayLayouts` on Reacher, whose observation holds its joints: the cosine of the first, and the target's two."""

import gymnasium
import numpy as np
import pytest
from gymnasium import wrappers
from numpy.testing import assert_allclose

import simtake
from simtake.core.errors import InputError
from simtake.geometry.pose import Pose
from simtake.gym import RecordEpisodes, ReplayLayouts
from simtake.layouts import Layout, write_layouts

NAMES = {"arm": "body0"}


@pytest.fixture
def path(tmp_path):
    poses = {"arm": Pose([0, 0, 0.01], [1, 0, 0, 0])}
    layouts = [Layout(f"L{n}", poses, {"joint0": (0.1 * n,), "target_x": (0.01 * n,)}) for n in range(10)]
    write_layouts(tmp_path / "layouts.jsonl", layouts)
    return tmp_path / "layouts.jsonl"


def make(steps=2):
    return gymnasium.make("Reacher-v5", max_episode_steps=steps)


def assert_shows(observation, layout):
    assert_allclose(observation[[0, 4, 6, 7]], [np.cos(0.1 * layout), 0.01 * layout, 0, 0])


def test_layouts_come_in_turn_through_observation_wrappers(path):
    env = ReplayLayouts(wrappers.FrameStackObservation(make(), 2), path, names=NAMES)
    for episode in range(12):
        stack, info = env.reset(seed=0)
        assert info["layout_id"] == env.step(np.ones(2))[4]["layout_id"] == f"L{episode % 10}"
        assert_shows(stack[0], episode % 10)


def test_without_joints_the_reset_keeps_its_own(path):
    env = ReplayLayouts(make(), path, names=NAMES, restore_joints=False)
    assert_allclose(env.reset(seed=0)[0][:6], make().reset(seed=0)[0][:6])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "mode", "recorder_outside"),
    [
        (None, None, True),
        (None, None, False),
        ("SyncVectorEnv", "NextStep", True),
        ("SyncVectorEnv", "SameStep", False),
        ("SyncVectorEnv", "Disabled", False),
        ("AsyncVectorEnv", "NextStep", False),
        ("AsyncVectorEnv", "SameStep", True),
    ],
)
def test_episode_i_gets_layout_i_and_verifies(kind, mode, recorder_outside, path, tmp_path):
    makers = [lambda steps=steps: make(steps) for steps in (5, 1, 2, 3)]
    env = getattr(gymnasium.vector, kind)(makers, autoreset_mode=mode) if kind else wrappers.Autoreset(make(1))
    wraps = [lambda env: ReplayLayouts(env, path, names=NAMES), lambda env: RecordEpisodes(env, tmp_path / "out")]
    for wrap in wraps if recorder_outside else wraps[::-1]:
        env = wrap(env)
    with env:
        env.reset(seed=0)
        for _ in range(5):
            seen, _, _, done, info = env.step(env.action_space.sample())
            if mode == "Disabled":
                seen, info = env.reset(options={"reset_mask": done})
            for row in np.flatnonzero(done) if mode in ("SameStep", "Disabled") else ():
                assert_shows(seen[row], int(info["layout_id"][row][1:]))
    with simtake.open(tmp_path / "out") as recording:
        assert len(recording) >= (7 if kind else 3)
        for number, take in enumerate(recording):
            assert (take.metadata["episode"], take.metadata["layout_id"]) == (number, f"L{number % 10}")
            assert_shows(take.channels["observation"].values[0], number % 10)
            assert_allclose(take.joints["joint0"][0], 0.1 * (number % 10))
    assert simtake.verify(tmp_path / "out")


def test_what_cannot_work_is_refused_at_once(path):
    with pytest.raises(InputError, match=r"layouts.jsonl: .* no body 'arm'"):
        ReplayLayouts(make(), path)
    with pytest.raises(InputError, match="replays layouts already"):
        ReplayLayouts(ReplayLayouts(make(), path, names=NAMES), path, names=NAMES)
    blind = make()
    blind.unwrapped._get_obs = None
    with pytest.raises(InputError, match="give ReacherEnv a method _get_obs"):
        ReplayLayouts(blind, path, names=NAMES)
