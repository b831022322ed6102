"""Environments that do not name their model and data, that plan, and that edit: against MuJoCo's own states."""

import gc
import subprocess
import sys
import threading
from pathlib import Path

import gymnasium
import mujoco
import numpy as np
import pytest
from gymnasium.spaces import Box
from numpy.testing import assert_allclose, assert_array_equal

import simtake
from simtake.core.errors import InputError, SimtakeWarning, StateError
from simtake.gym import RecordEpisodes
from simtake.viewer.live.watcher import Watch

XML = """<mujoco><option timestep="0.125" gravity="0 0 0"/><worldbody>
<body name="cart"><joint name="x" type="slide" axis="1 0 0"/><geom size="0.1" mass="{mass}"/></body>
<body name="{goal}" pos="0 {y} 0"><geom size="0.1" contype="0" conaffinity="0"/></body>
</worldbody><actuator><motor joint="x"/></actuator></mujoco>"""
PUSH = np.ones(1)


class Hidden(gymnasium.Env):
    """A cart. As in robosuite, each reset compiles a new model, and a step is `mj_step1` and `mj_step2`."""

    observation_space = action_space = Box(-np.inf, np.inf, (1,), np.float64)

    def __init__(self, mass=1, goals=("goal",)):
        self._mass, self._goals, self._resets = mass, goals, 0

    def reset(self, *, seed=None, options=None):
        goal, self._resets = self._goals[self._resets % len(self._goals)], self._resets + 1
        self._m = mujoco.MjModel.from_xml_string(XML.format(mass=self._mass, goal=goal, y=self._resets))
        self._d = mujoco.MjData(self._m)
        self._d.qpos[0] = self._resets
        mujoco.mj_forward(self._m, self._d)
        return self._d.qpos.copy(), {}

    def step(self, action):
        self.simulate(action)
        return self._d.qpos.copy(), 0.0, False, False, {}

    def simulate(self, action):
        for _ in range(2):
            mujoco.mj_step1(self._m, self._d)
            self._d.ctrl[:] = action
            mujoco.mj_step2(self._m, self._d)


def run(env, folder, episodes=2, steps=3, **options):
    """The observations of each episode."""
    with RecordEpisodes(env, folder, **options) as env:
        return [[env.reset()[0], *(env.step(PUSH)[0] for _ in range(steps))] for _ in range(episodes)]


def assert_shows(folder, episodes, seconds=0.25):
    with simtake.open(folder) as recording:
        for take, seen in zip(recording, episodes, strict=True):
            assert_allclose(take.positions[:, 0, :1], seen, atol=1e-6)
            assert_allclose(take.times, seconds * np.arange(len(seen)))
            assert take.fps == 1 / seconds
    result = simtake.verify(folder)
    assert result and all(each.exact and not each.unchecked for each in result.episodes), str(result)


def test_a_new_model_and_data_at_each_reset_are_followed(tmp_path):
    step = mujoco.mj_step
    episodes = run(Hidden(), tmp_path, episodes=3)
    assert mujoco.mj_step is step
    assert_allclose(np.ravel(episodes[0]), 1 + np.array([0, 3, 10, 21]) / 64)
    assert_shows(tmp_path, episodes)
    with simtake.open(tmp_path) as recording:
        assert [take.positions[0, 1, 1] for take in recording] == [1, 2, 3]


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
@pytest.mark.parametrize("kind", ["SyncVectorEnv", "AsyncVectorEnv"])
def test_each_member_of_a_vector_has_its_own_values(kind, mode, tmp_path):
    makers = [lambda mass=mass: gymnasium.wrappers.TimeLimit(Hidden(mass), 2) for mass in (1, 2)]
    with RecordEpisodes(getattr(gymnasium.vector, kind)(makers, autoreset_mode=mode), tmp_path) as env:
        env.reset()
        for _ in range(4 + (mode == "NextStep")):
            env.step(np.ones((2, 1)))
    with simtake.open(tmp_path) as recording:
        assert [(take.env, take.start_time) for take in recording] == [(0, 0), (1, 0), (0, 0.5), (1, 0.5)]
        for number, take in enumerate(recording):
            start = 1 + number // 2
            assert_allclose(take.positions[:, 0, 0], start + np.array([0, 3, 10]) / 64 / (1 + take.env))
            assert take.positions[-1, 1, 1] == start
    assert simtake.verify(tmp_path)


class PlansOnCopy(Hidden):
    def __init__(self, before, keeps):
        super().__init__()
        self._before, self._keeps = before, keeps

    def simulate(self, action):
        if not self._before:
            super().simulate(action)
        scratch = mujoco.MjData(self._m)
        scratch.qpos[:], scratch.ctrl[:] = self._d.qpos, -5
        mujoco.mj_step(self._m, scratch, 2)
        self._scratch = scratch if self._keeps else None
        if self._before:
            super().simulate(action)


class PlansInPlace(Hidden):
    def simulate(self, action):
        data = self._d
        saved = data.time, data.qpos.copy(), data.qvel.copy()
        for push in (-1, 2):
            data.ctrl[:] = push
            mujoco.mj_step(self._m, data, 5)
            data.time, data.qpos[:], data.qvel[:] = saved
        super().simulate(action)


class HasNeighbour(Hidden):
    def simulate(self, action):
        self._other = Hidden()
        (thread := threading.Thread(target=lambda: (self._other.reset(), self._other.step(-action)))).start()
        thread.join()
        self._d.qvel[:] = 1
        super().simulate(action)


@pytest.mark.parametrize(
    "make",
    [
        lambda: PlansOnCopy(before=True, keeps=True),
        lambda: PlansOnCopy(before=False, keeps=True),
        lambda: PlansOnCopy(before=True, keeps=False),
        PlansInPlace,
        HasNeighbour,
    ],
)
def test_other_steps_in_the_same_call_are_no_part_of_the_episode(make, tmp_path):
    assert_shows(tmp_path, run(make(), tmp_path))


def test_a_data_that_another_recorder_watches_is_found(tmp_path):
    episodes = run(RecordEpisodes(Hidden(), tmp_path / "inner"), tmp_path / "outer")
    assert_shows(tmp_path / "inner", episodes)
    assert_shows(tmp_path / "outer", episodes)


class Twins(Hidden):
    def reset(self, **options):
        self._twin = Hidden()
        self._twin.reset()
        return super().reset(**options)

    def simulate(self, action):
        self._twin.step(action)
        super().simulate(action)


class NoMujoco(Hidden):
    def reset(self, **options):
        return np.zeros(1), {}

    def step(self, action):
        return action, 0.0, False, False, {}


@pytest.mark.parametrize(("make", "message"), [(Twins, "Twins uses 2 MjData"), (NoMujoco, "does not step MuJoCo")])
def test_a_data_that_cannot_be_told_is_not_guessed(make, message, tmp_path):
    with pytest.raises(InputError, match=message):
        run(make(), tmp_path / "out")
    assert not list(tmp_path.iterdir())


def test_other_parts_at_a_reset_are_another_scene_also_when_replacing_or_appending(tmp_path):
    earlier = run(Hidden(goals=("can",)), tmp_path, episodes=1)
    can, milk, again, egg = run(Hidden(goals=("can", "milk", "can", "egg")), tmp_path, episodes=4, append=True)
    assert_shows(tmp_path, [*earlier, can, again, milk, egg])
    assert sorted(each.name for each in tmp_path.iterdir()) == ["scene_1", "scene_2", "scene_3", "scenes.json"]
    bread, jam, more = run(Hidden(2, goals=("bread", "jam")), tmp_path, episodes=3, overwrite=True)
    assert_shows(tmp_path, [bread, more, jam])
    assert sorted(each.name for each in tmp_path.iterdir()) == ["scene_1", "scene_2", "scenes.json"]
    with simtake.open(tmp_path) as recording:
        found = [(take.metadata["episode"], take.paths[1]) for take in recording]
    assert found == [(0, "/World/bread"), (2, "/World/bread"), (1, "/World/jam")]


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["SyncVectorEnv", "AsyncVectorEnv"])
def test_members_of_a_vector_go_from_scene_to_scene(kind, tmp_path):
    orders = [("can", "milk"), ("milk", "can")]
    makers = [lambda goals=goals: gymnasium.wrappers.TimeLimit(Hidden(goals=goals), 2) for goals in orders]
    with RecordEpisodes(getattr(gymnasium.vector, kind)(makers), tmp_path) as env:
        env.reset()
        for _ in range(5):
            env.step(np.ones((2, 1)))
            env.log("tag", [10, 11])
    with simtake.open(tmp_path) as recording:
        found = [(take.paths[1][7:], take.env, take.channels["tag"].values[-1], len(take.times)) for take in recording]
    assert found == [("can", 0, 10, 3), ("can", 1, 11, 3), ("milk", 1, 11, 3), ("milk", 0, 10, 3)]
    assert simtake.verify(tmp_path).bit_identical


@pytest.mark.slow
def test_several_scenes_are_watched_live_and_outlive_a_kill(tmp_path):
    code = f"""from test_any_environment import *
env = RecordEpisodes(Hidden(goals=("can", "milk")), {str(tmp_path)!r})
for _ in range(2):
    env.reset()
    print(env.step(PUSH)[0][0], flush=True)
    input()
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code], cwd=Path(__file__).parent, text=True, **pipes) as program:
        places = [float(program.stdout.readline())]
        assert (watch := Watch(tmp_path / "episodes.journal")).state()["ready"]
        print(file=program.stdin, flush=True)
        places.append(float(program.stdout.readline()))
        assert {"ready": True, "status": "recording", "path": str(tmp_path)}.items() <= watch.state().items()
        with pytest.raises(StateError, match="being recorded"):
            RecordEpisodes(Hidden(), tmp_path, overwrite=True)
        program.kill()
    assert simtake.recover(tmp_path).cut_short == [1]
    assert_shows(tmp_path, [[[1], [places[0]]], [[2], [places[1]]]])


def test_a_scene_that_no_episode_had_is_left_out(tmp_path):
    env = Named()
    env.dt, env._goals = 0.25, ("milk",)
    assert_shows(tmp_path, run(env, tmp_path))
    assert not (tmp_path / "scene_1").exists()


class Replaces(Hidden):
    def simulate(self, action):
        if self._d.time:
            self._old, self._d = self._d, mujoco.MjData(self._m)
        super().simulate(action)


def test_a_data_that_is_replaced_within_an_episode_is_refused(tmp_path):
    with pytest.raises(InputError, match="replaced its MjData"):
        run(Replaces(), tmp_path)
    with simtake.open(tmp_path) as (take,):
        assert not take.complete and len(take.times) == 2


class Unsteady(Hidden):
    dt = 0.25

    def __init__(self, rewinds):
        super().__init__()
        self._rewinds = rewinds

    def simulate(self, action):
        if self._rewinds:
            super().simulate(action)
            self._d.time = 0
        elif self._d.time:
            self._d.qpos += 1
        else:
            super().simulate(action)


@pytest.mark.parametrize("rewinds", [False, True])
def test_a_clock_that_stands_still_or_goes_back_gives_later_frames(rewinds, tmp_path):
    assert_shows(tmp_path, run(Unsteady(rewinds), tmp_path))


class Edits(Hidden):
    def simulate(self, action):
        self._m.body("goal").pos[2] += 1
        self._m.opt.gravity[0] += 1
        for push in (1, -3):
            self._d.ctrl[:] = push
            mujoco.mj_step(self._m, self._d)


def test_edits_within_an_episode_and_controls_within_a_step_are_kept(tmp_path):
    assert_shows(tmp_path, run(Edits(), tmp_path))
    with simtake.open(tmp_path) as recording:
        assert_array_equal(recording[1].positions[:, 1, 2], [0, 1, 2, 3])


class Named(Hidden):
    model, data = property(lambda self: self._m), property(lambda self: self._d)

    def __init__(self):
        super().__init__()
        self.reset()

    def simulate(self, action):
        if not action.any():
            raise KeyboardInterrupt
        super().simulate(action)


def test_without_a_dt_the_rate_is_that_of_the_first_whole_step(tmp_path):
    with RecordEpisodes(Named(), tmp_path) as env:
        env.reset()
        with pytest.raises(KeyboardInterrupt):
            env.step(np.zeros(1))
        seen = [env.reset()[0], env.step(PUSH)[0]]
    assert_shows(tmp_path, [seen])


def test_the_programs_callback_is_called_no_more_often(tmp_path):
    calls, counts = [], []
    for wrap in (lambda env: env, lambda env: RecordEpisodes(env, tmp_path)):
        env = Hidden()
        env.reset()
        env.model, env.data, env.reset = env._m, env._d, lambda **_: (np.ones(1), {})
        mujoco.set_mjcb_control(lambda *_: calls.append(1))
        try:
            with wrap(env) as env:
                env.reset()
                env.step(PUSH)
        finally:
            mujoco.set_mjcb_control(None)
        counts.append(len(calls))
    assert counts == [2, 4]


def test_a_divergence_is_an_event_and_a_warning(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # MuJoCo writes its log there.
    env = gymnasium.make("Reacher-v5")
    with RecordEpisodes(env, "out") as env:
        env.reset(seed=0)
        env.step(np.ones(2, np.float32))
        env.unwrapped.data.qvel[0] = 1e12
        with pytest.warns(SimtakeWarning, match="diverged"):
            env.step(np.ones(2, np.float32))
    with simtake.open("out") as (take,):
        assert [event.name for event in take.events] == ["diverged"]
        assert len(take.times) == 3 and (np.diff(take.times) > 0).all()


def test_closing_before_any_step_leaves_the_old_recording(tmp_path):
    episodes = run(Hidden(), tmp_path)
    for options in ({"overwrite": True}, {"append": True}):
        with pytest.warns(SimtakeWarning, match="empty"):
            run(Hidden(), tmp_path, steps=0, **options)
    assert_shows(tmp_path, episodes + run(Hidden(mass=2), tmp_path, append=True))


@pytest.mark.filterwarnings("ignore::ResourceWarning", "ignore::pytest.PytestUnraisableExceptionWarning")
def test_a_wrapper_that_is_dropped_stops_watching(tmp_path):
    step, env = mujoco.mj_step, RecordEpisodes(inner := Hidden(), tmp_path)
    env.reset()
    env.step(PUSH)
    del env
    gc.collect()
    assert mujoco.mj_step is step
    assert inner.step(PUSH)[0] == 1 + 10 / 64
