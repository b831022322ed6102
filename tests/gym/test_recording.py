"""`RecordEpisodes`, against what the same seeded environment does without it."""

import json
import shutil
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import gymnasium
import h5py
import mujoco
import numpy as np
import pytest
from gymnasium import wrappers
from gymnasium.envs.mujoco.reacher_v5 import ReacherEnv
from numpy.testing import assert_allclose, assert_array_equal

import simtake
from simtake.core.errors import InputError, OutputExistsError, SimtakeWarning
from simtake.gym import RecordEpisodes
from simtake.store.journal.tail import Tail


def make(name="Reacher-v5", steps=4):
    return gymnasium.make(name, max_episode_steps=steps)


def play(env, steps, seed=3):
    """Each episode as the caller saw it: observations, actions, outcomes, and MuJoCo's own `qpos`."""
    env.action_space.seed(seed)
    episodes, done = [], True
    for _ in range(steps):
        if done:
            first, _ = env.reset(seed=None if episodes else seed)
            episodes.append(([first], [], [], [env.unwrapped.data.qpos.copy()]))
        action = env.action_space.sample()
        seen, *outcome, _ = env.step(action)
        for found, value in zip(episodes[-1], (seen, action, outcome, env.unwrapped.data.qpos.copy()), strict=True):
            found.append(value)
        done = outcome[1] or outcome[2]
    return episodes


def assert_holds(take, observations, actions, outcomes):
    assert len(take.times) == len(actions) + 1
    assert_array_equal(take.channels["observation"].values, observations)
    assert_array_equal(take.channels["observation"].times, take.times)
    assert_array_equal(take.channels["actions"].values, actions)
    assert_array_equal(take.channels["actions"].times, take.times[:-1])
    for name, values in zip(("reward", "terminated", "truncated"), zip(*outcomes, strict=True), strict=True):
        assert_array_equal(take.channels[name].values, values)
        assert_array_equal(take.channels[name].times, take.times[1:])


def assert_verifies(folder):
    result = simtake.verify(folder)
    assert result, str(result)
    assert all(each.exact and each.steps and not each.unchecked for each in result.episodes), str(result)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["Humanoid-v5", "Ant-v5", "Hopper-v5", "Pusher-v5", "Reacher-v5"])
def test_a_run_is_unchanged_recorded_whole_and_verifies(name, tmp_path):
    plain = make(name, 12)
    expected = play(plain, 16)
    with RecordEpisodes(make(name, 12), tmp_path) as env:
        assert np.array(play(env, 16)[-1][0]).tobytes() == np.array(expected[-1][0]).tobytes()
    model, data = plain.unwrapped.model, plain.unwrapped.data
    with simtake.open(tmp_path) as recording:
        assert recording.metadata["env_id"] == name
        assert len(recording[0].metadata["action_names"]) == model.nu
        assert [take.metadata.get("seed") for take in recording][:2] == [3, None]
        for take, (*channels, qpos) in zip(recording, expected, strict=True):
            assert_holds(take, *channels)
            assert_allclose(take.times, np.arange(len(qpos)) * plain.unwrapped.dt)
            data.qpos = qpos[-1]
            mujoco.mj_kinematics(model, data)
            assert_allclose(take.positions[-1], data.xpos[1:], atol=1e-6)
    assert_verifies(tmp_path)


@pytest.mark.slow
def test_a_recording_is_what_the_plain_recorder_makes_of_the_same_run(tmp_path):
    with RecordEpisodes(make("Humanoid-v5"), tmp_path / "ours") as env:
        env.reset(seed=0)
        with simtake.record(env.unwrapped.model, env.unwrapped.data, tmp_path / "plain", fps=100, usd=False) as plain:
            for _ in range(3):
                env.step(env.action_space.sample())
                plain.capture()
    with simtake.open(tmp_path / "ours") as ours, simtake.open(tmp_path / "plain") as theirs:
        assert_array_equal(ours[0].wxyzs, theirs[0].wxyzs)
        assert_array_equal(ours[0].joints["abdomen_z"], theirs[0].joints["abdomen_z"])
        for kind in ("simulation", "properties"):
            mine, other = getattr(ours[0], kind), getattr(theirs[0], kind)
            assert mine.keys() == other.keys()
            for name in other:
                assert_allclose(mine[name].values, other[name].values, atol=1e-12)
                assert_allclose(mine[name].times, other[name].times)


def vector(kind, mode):
    makers = [lambda: make(steps=2), lambda: make(steps=3)]
    return getattr(gymnasium.vector, kind)(makers, autoreset_mode=mode)


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["NextStep", "SameStep", "Disabled"])
@pytest.mark.parametrize("kind", ["SyncVectorEnv", "AsyncVectorEnv"])
def test_each_environment_of_a_vector_keeps_its_first_and_terminal_states(kind, mode, tmp_path):
    actions = np.array([[0.5, -0.25], [-1, 1]], np.float32)
    with RecordEpisodes(vector(kind, mode), tmp_path) as env:
        env.reset(seed=10)
        for _ in range(7 if mode == "NextStep" else 6):
            done = env.step(actions)[3]
            if mode == "Disabled" and done.any():
                env.reset(options={"reset_mask": done})
    with simtake.open(tmp_path) as recording:
        assert [take.env for take in recording] == [0, 1, 0, 1, 0]
        assert [take.metadata["episode"] for take in recording] == [0, 1, 2, 3, 4]
        alone = [make(steps=2), make(steps=3)]
        for number, take in enumerate(recording):
            seed = 10 + number if number < 2 else None
            first, _ = alone[take.env].reset(seed=seed)
            results = [alone[take.env].step(actions[take.env]) for _ in take.times[1:]]
            observations = [first, *(each[0] for each in results)]
            assert_holds(take, observations, [actions[take.env]] * len(results), [each[1:4] for each in results])
            assert take.metadata.get("seed") == seed
            assert results[-1][3] or (mode, number) == ("NextStep", 4)
    assert_verifies(tmp_path)


@pytest.mark.slow
def test_a_vector_recording_is_watched_baked_and_exported(tmp_path):
    with RecordEpisodes(vector("SyncVectorEnv", "SameStep"), tmp_path / "out", usd=True) as env:
        env.reset(seed=0)
        for _ in range(4):
            env.step(env.action_space.sample())
        tail = Tail(env.path / "episodes.journal")
        tail.look()
        assert len(tail.latest()[0].times) == env.num_envs
    with simtake.open(tmp_path / "out") as recording:
        simtake.export(recording, tmp_path / "all.usdc")
        simtake.export(recording, tmp_path / "dataset", format="lerobot", task="Reach")
    info = json.loads((tmp_path / "dataset/meta/info.json").read_text())
    assert (info["total_frames"], info["fps"], info["features"]["action"]["names"]) == (8, 50, ["joint0", "joint1"])
    assert simtake.diff(tmp_path / "out", tmp_path / "all.usdc")
    assert simtake.diff(tmp_path / "out", tmp_path / "out/Animation_tk001.usd")


@pytest.mark.slow
def test_the_autoreset_wrapper_gives_no_step_between_episodes(tmp_path):
    with RecordEpisodes(wrappers.Autoreset(make(steps=2)), tmp_path) as env:
        seen = [env.reset(seed=1)[0], *(env.step(np.ones(2, np.float32))[0] for _ in range(6))]
    with simtake.open(tmp_path) as recording:
        assert_array_equal([take.channels["observation"].values for take in recording], [seen[:3], seen[3:6]])
    assert_verifies(tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize(("options", "kept"), [({"every": 2}, [0, 2]), ({"episode_trigger": lambda n: n == 1}, [1])])
def test_a_trigger_chooses_episodes(options, kept, tmp_path):
    with RecordEpisodes(make(), tmp_path, **options) as env:
        episodes = play(env, 16)
    with simtake.open(tmp_path) as recording:
        for take, number in zip(recording, kept, strict=True):
            assert_holds(take, *episodes[number][:3])


class Meddling(ReacherEnv):
    """It randomises its model, and edits its state on both sides of the physics."""

    def reset_model(self):
        self.model.dof_damping[:2] = self.np_random.uniform(0.5, 2)
        return super().reset_model()

    def step(self, action):
        self.set_state(self.data.qpos + 0.01, self.data.qvel)
        self.data.qfrc_applied[0] = self.np_random.uniform()
        self.do_simulation(-action, 1)
        *result, info = super().step(action)
        self.data.qpos[2] += 0.01
        return *result, info | {"is_success": self.model.dof_damping[0] > 1}


@pytest.mark.slow
def test_edits_of_the_model_and_the_state_verify_and_success_is_kept(tmp_path):
    successes = []
    with RecordEpisodes(Meddling(), tmp_path) as env:
        for seed in (0, 3):
            env.reset(seed=seed)
            env.unwrapped.model.body_mass[1] *= 1.5
            successes.append([env.step(np.ones(2))[4]["is_success"] for _ in range(3)][-1])
    with simtake.open(tmp_path) as recording:
        assert [take.success for take in recording] == successes == [True, False]
    assert_verifies(tmp_path)


def test_a_state_that_the_user_sets_between_steps_verifies(tmp_path):
    with RecordEpisodes(make(steps=9), tmp_path) as env:
        env.reset(seed=0)
        for _ in range(4):
            env.unwrapped.set_state(env.unwrapped.data.qpos + 0.1, env.unwrapped.data.qvel)
            env.step(np.ones(2, np.float32))
            env.step(np.ones(2, np.float32))
    assert_verifies(tmp_path)


@pytest.mark.slow
def test_an_option_that_changes_between_episodes_verifies(tmp_path):
    with RecordEpisodes(make(), tmp_path) as env:
        for timestep in (0.01, 0.01, 0.005):
            env.unwrapped.model.opt.timestep = timestep
            play(env, 4)
    with simtake.open(tmp_path) as recording:
        assert_allclose([take.duration for take in recording], [0.08, 0.08, 0.04])
    assert_verifies(tmp_path)


@pytest.mark.slow
def test_dictionaries_become_a_channel_for_each_key_and_recordings_continue(tmp_path):
    for _ in range(2):
        with RecordEpisodes(wrappers.TimeAwareObservation(make(), flatten=False), tmp_path, append=True) as env:
            ((seen, *_),) = play(env, 4)
    with simtake.open(tmp_path) as recording:
        assert_array_equal(recording[1].channels["observation/obs"].values, [each["obs"] for each in seen])
        assert_array_equal(recording[1].channels["observation/time"].values, [[0], [1], [2], [3], [4]])
    assert_verifies(tmp_path)


def test_steps_after_the_end_are_not_dropped_in_silence(tmp_path):
    with RecordEpisodes(make(), tmp_path) as env:
        play(env, 4)
        with pytest.warns(SimtakeWarning, match="not recorded until it is reset"):
            env.step(np.ones(2))


@pytest.mark.slow
@pytest.mark.parametrize("outer", [lambda env: env, gymnasium.Wrapper], ids=["alone", "wrapped"])
@pytest.mark.parametrize("error", [KeyboardInterrupt(), ValueError(), SystemExit(1), SystemExit(0)], ids=repr)
def test_an_exception_cuts_the_episode_under_way_short(tmp_path, outer, error):
    with pytest.raises(type(error)), outer(RecordEpisodes(make(), tmp_path)) as env:
        play(env, 6)
        raise error
    with simtake.open(tmp_path) as recording:
        assert [(len(take.times), take.complete) for take in recording] == [(5, True), (3, error.args == (0,))]


def test_an_exception_cuts_every_environment_short(tmp_path):
    with pytest.raises(KeyboardInterrupt), RecordEpisodes(gymnasium.vector.SyncVectorEnv([make] * 2), tmp_path) as env:
        env.reset(seed=0)
        env.step(np.ones((2, 2)))
        raise KeyboardInterrupt
    with simtake.open(tmp_path) as recording:
        assert [(len(take.times), take.complete) for take in recording] == [(2, False)] * 2


@pytest.mark.slow
@pytest.mark.parametrize(("then", "complete"), [("close", False), ("reset", False), ("step", True)])
def test_a_step_that_raised_cuts_its_episode_short_unless_it_goes_on(tmp_path, then, complete):
    def interrupt_at_zero(action):
        if not action.any():
            raise KeyboardInterrupt
        return action

    with RecordEpisodes(wrappers.TransformAction(make(), interrupt_at_zero, None), tmp_path) as env:
        play(env, 2)
        with pytest.raises(KeyboardInterrupt):
            env.step(np.zeros(2, np.float32))
        getattr(env, then)(*[np.ones(2, np.float32)] * (then == "step"))
    with simtake.open(tmp_path) as (take,):
        assert (len(take.times), take.complete) == (3 + complete, complete)


_KILLED = """
import sys, gymnasium, numpy as np
from simtake.gym import RecordEpisodes
env = RecordEpisodes(gymnasium.make_vec("Reacher-v5", 2, "sync", max_episode_steps=4), sys.argv[1])
env.reset(seed=0)
for _ in range(7):
    seen = env.step(np.ones((2, 2)))[0]
print(seen[1].tobytes().hex(), flush=True)
sys.stdin.read()
"""


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*was never closed")
def test_a_kill_loses_no_step(tmp_path):
    folder = tmp_path / "out"
    command = [sys.executable, "-c", _KILLED, folder]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        last = np.frombuffer(bytes.fromhex(process.stdout.readline()))
        process.kill()
    torn = Path(shutil.copytree(folder, tmp_path / "torn"), "episodes.journal")
    for finish in (lambda _: None, simtake.recover):
        finish(folder)
        with simtake.open(folder) as recording:
            assert [(len(take.times), take.complete) for take in recording] == [(5, True)] * 2 + [(3, False)] * 2
            assert_array_equal(recording[3].channels["observation"].values[-1], last)
        assert_verifies(folder)
    content = torn.read_bytes()
    torn.write_bytes(content[: content.rindex(last.tobytes())])
    assert simtake.recover(torn.parent).frames == [5, 5, 3, 2]


@pytest.mark.parametrize(
    ("env", "options", "message"),
    [
        (lambda: make("CartPole-v1"), {}, "CartPoleEnv has no `model`"),
        (lambda: gymnasium.make_vec("CartPole-v1", 2, "async"), {}, "CartPoleEnv has no `model`"),
        (lambda: gymnasium.make_vec("CartPole-v1", 2), {}, "not a CartPoleVectorEnv"),
        (lambda: "Reacher-v5", {}, "as from gymnasium.make"),
        (make, {"every": 0}, "every must be"),
        (make, {"every": 2, "episode_trigger": bool}, "cannot go with every"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(env, options, message, tmp_path):
    with pytest.raises(InputError, match=message):
        RecordEpisodes(env(), tmp_path / "out", **options)
    assert not list(tmp_path.iterdir())


def test_a_folder_of_other_files_is_refused(tmp_path):
    (tmp_path / "notes.txt").touch()
    with pytest.raises(OutputExistsError):
        RecordEpisodes(make(), tmp_path)


def test_environments_with_other_bodies_are_other_scenes(tmp_path):
    makers = [lambda: make("HalfCheetah-v5"), lambda: make("Walker2d-v5")]
    env = RecordEpisodes(gymnasium.vector.SyncVectorEnv(makers), tmp_path)
    env.reset(seed=0)
    env.step(env.action_space.sample())
    env.close()
    with simtake.open(tmp_path) as recording:
        assert [(take.env, take.fps) for take in recording] == [(0, 20), (1, 125)]
    for scene, name in (("scene_1", "HalfCheetah-v5"), ("scene_2", "Walker2d-v5")):
        with simtake.open(tmp_path / scene) as recording:
            assert recording.metadata["env_id"] == name
    assert simtake.verify(tmp_path).bit_identical


def test_without_gymnasium_the_error_names_the_extra():
    script = "import sys; sys.modules['gymnasium'] = None; import simtake.gym"
    assert '".[gym]"' in subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr


class Counting(RecordEpisodes):
    steps = 0

    def step(self, action):
        self.steps += 1
        return super().step(action)


@pytest.mark.slow
def test_a_users_subclass_is_a_wrapper_of_either_kind(tmp_path):
    with Counting(make(), tmp_path / "single") as env:
        (expected,) = play(env, 4)
    assert isinstance(env, gymnasium.Wrapper)
    assert (env.steps, env.class_name()) == (4, "Counting")
    with simtake.open(tmp_path / "single") as (take,):
        assert_holds(take, *expected[:3])
    with Counting(vector("SyncVectorEnv", "NextStep"), tmp_path / "vector") as envs:
        envs.reset(seed=0)
        envs.step(envs.action_space.sample())
    assert isinstance(envs, gymnasium.vector.VectorWrapper)
    assert envs.steps == 1


class NumberedInfo(gymnasium.Wrapper):
    def step(self, action):
        *result, info = super().step(action)
        return *result, info | {"forces": {0: 1.5}, "success": True}


def test_a_final_info_may_have_numbers_as_keys(tmp_path):
    envs = gymnasium.vector.SyncVectorEnv([lambda: NumberedInfo(make(steps=1))], autoreset_mode="SameStep")
    with RecordEpisodes(envs, tmp_path) as env:
        env.reset(seed=0)
        env.step(np.ones((1, 2), np.float32))
    with simtake.open(tmp_path) as (take,):
        assert take.success


@pytest.mark.filterwarnings("ignore:The recording is empty")
def test_a_reward_of_several_numbers_is_refused_in_words(tmp_path):
    with RecordEpisodes(wrappers.TransformReward(make(), lambda reward: np.full(2, reward)), tmp_path) as env:
        env.reset(seed=0)
        with pytest.raises(InputError, match=r"reward.* must each be one value"):
            env.step(env.action_space.sample())


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["single", "make_vec", "by hand"])
def test_a_robomimic_export_says_how_to_make_the_environment(tmp_path, kind):
    options = {"frame_skip": 3, "render_mode": "rgb_array"}
    env = {
        "single": lambda: gymnasium.make("Reacher-v5", **options),
        "make_vec": lambda: gymnasium.make_vec("Reacher-v5", 2, **options),
        "by hand": lambda: gymnasium.vector.SyncVectorEnv([lambda: gymnasium.make("Reacher-v5", **options)]),
    }[kind]()
    with closing(RecordEpisodes(env, tmp_path / "run")) as env:
        env.reset(seed=0)
        for _ in range(3):
            env.step(env.action_space.sample())
    with simtake.open(tmp_path / "run") as recording:
        simtake.export(recording[:1], tmp_path / "session.hdf5")
    for source in ("run", "session.hdf5"):
        with simtake.open(tmp_path / source) as recording:
            simtake.export(recording[0], tmp_path / "out.hdf5", format="robomimic", overwrite=True)
        with h5py.File(tmp_path / "out.hdf5") as file:
            args = json.loads(file["data"].attrs["env_args"])
        assert (args["env_name"], args["type"], args["env_kwargs"]) == ("Reacher-v5", 2, {"frame_skip": 3})
