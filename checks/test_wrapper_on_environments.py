"""`RecordEpisodes` on other people's environments. Run by `make check-interop`."""

import gym_aloha  # noqa: F401 - importing registers the environments.
import gym_hil  # noqa: F401
import gymnasium
import gymnasium_robotics  # noqa: F401
import metaworld  # noqa: F401
import mujoco
import numpy as np
import pytest
import robosuite
from dm_control import suite
from gymnasium.spaces import flatten
from metaworld.policies import ENV_POLICY_MAP
from numpy.testing import assert_allclose, assert_array_equal
from robosuite.wrappers import GymWrapper
from shimmy import DmControlCompatibilityV0

import simtake
from simtake.gym import RecordEpisodes
from simtake.render import Renderer


def robosuite_env(name="Lift", **options):
    return GymWrapper(robosuite.make(name, "Panda", use_camera_obs=False, has_offscreen_renderer=False, **options))


def dm_env(domain, task):
    return DmControlCompatibilityV0(suite.load(domain, task, {"random": 0}))


def named(env):
    return env.unwrapped.model, env.unwrapped.data


def of_physics(env):
    return env.unwrapped._env.physics.model.ptr, env.unwrapped._env.physics.data.ptr


ENVIRONMENTS = {
    "robosuite": (robosuite_env, lambda env: (env.sim.model._model, env.sim.data._data)),
    "reacher": (lambda: dm_env("reacher", "easy"), of_physics),
    "manipulator": (lambda: dm_env("manipulator", "bring_ball"), of_physics),
    "aloha": (lambda: gymnasium.make("gym_aloha/AlohaTransferCube-v0"), of_physics),
    "hil": (lambda: gymnasium.make("gym_hil/PandaPickCubeBase-v0"), named),
    "fetch": (lambda: gymnasium.make("FetchPickAndPlace-v4"), named),
    "adroit": (lambda: gymnasium.make("AdroitHandRelocate-v1"), named),
    "metaworld": (lambda: gymnasium.make("Meta-World/MT1", env_name="push-v3", seed=0), named),
}
"""How to make each, and how to reach its model and data."""


def body_positions(model, data):
    scratch = mujoco.MjData(model)
    scratch.qpos, scratch.mocap_pos, scratch.mocap_quat = data.qpos, data.mocap_pos, data.mocap_quat
    mujoco.mj_kinematics(model, scratch)
    return scratch.xpos[1:].copy()


def play(name, folder=None):
    """For each of two episodes, the observations and MuJoCo's own positions of the bodies."""
    make, simulation = ENVIRONMENTS[name]
    np.random.seed(0)  # noqa: NPY002 - some draw from the global generator.
    inner, random, episodes = make(), np.random.default_rng(0), []
    env = RecordEpisodes(inner, folder) if folder else inner
    for seed in range(2):
        frames = [(flatten(env.observation_space, env.reset(seed=seed)[0]), body_positions(*simulation(inner)))]
        for _ in range(5):
            seen = env.step(random.uniform(-0.3, 0.3, env.action_space.shape).astype(env.action_space.dtype))[0]
            frames.append((flatten(env.observation_space, seen), body_positions(*simulation(inner))))
        episodes.append([np.array(each) for each in zip(*frames, strict=True)])
    env.close()
    return episodes


def assert_verifies(folder):
    result = simtake.verify(folder)
    assert result and all(each.exact and each.steps and not each.unchecked for each in result.episodes), str(result)


@pytest.mark.parametrize("name", ENVIRONMENTS)
def test_a_run_is_unchanged_shows_mujocos_own_poses_and_verifies(name, tmp_path):
    episodes = play(name, tmp_path)
    for ours, plain in zip(episodes, play(name), strict=True):
        assert_array_equal(ours[0], plain[0])
    with simtake.open(tmp_path) as recording:
        for take, (_, positions) in zip(recording, episodes, strict=True):
            assert_allclose(take.positions, positions, atol=1e-6)
            assert_allclose(np.diff(take.times), 1 / take.fps, rtol=1e-6)
    assert_verifies(tmp_path)


def test_robosuite_in_other_processes_has_each_ones_own_cube(tmp_path):
    with RecordEpisodes(gymnasium.vector.AsyncVectorEnv([lambda: _described(horizon=3)] * 2), tmp_path) as env:
        env.reset(seed=0)
        for _ in range(7):
            env.step(np.full((2, 7), 0.1))
    with simtake.open(tmp_path) as recording:
        assert [(take.env, len(take.times), take.fps) for take in recording] == [(0, 4, 20), (1, 4, 20)] * 2
    assert_verifies(tmp_path)


def _described(**options):
    """A vector needs the `metadata` that robosuite leaves out."""
    env = robosuite_env(**options)
    env.metadata = {}
    return env


def test_meta_worlds_expert_succeeds_though_its_last_step_may_not_say_so(tmp_path):
    last = []
    for task in ("reach-v3", "push-v3", "door-open-v3", "button-press-v3"):
        policy = ENV_POLICY_MAP[task]()
        env = gymnasium.make("Meta-World/MT1", env_name=task, seed=0)
        with RecordEpisodes(env, tmp_path / task, info_keys=["success"]) as env:
            observation, _ = env.reset(seed=0)
            for _ in range(500):
                observation, *_, info = env.step(policy.get_action(observation))
            env.reset()
            env.step(np.zeros(4, np.float32))
        last.append(info["success"])
        with simtake.open(tmp_path / task) as (expert, idle):
            assert (expert.success, idle.success) == (True, False)
            assert expert.channels["info/success"].values[-1] == info["success"]
    assert not all(last)


def test_each_of_meta_worlds_tasks_is_a_scene(tmp_path):
    tasks = ("reach-v3", "door-open-v3")
    makers = [lambda task=task: gymnasium.make("Meta-World/MT1", env_name=task, seed=0) for task in tasks]
    with RecordEpisodes(inner := gymnasium.vector.SyncVectorEnv(makers), tmp_path) as env:
        env.reset(seed=0)
        for _ in range(3):
            env.step(np.full((2, 4), 0.5, np.float32))
        wanted = [body_positions(*named(each)) for each in inner.envs]
    with simtake.open(tmp_path) as recording:
        for take, positions in zip(recording, wanted, strict=True):
            assert_allclose(take.positions[-1], positions, atol=1e-6)
    assert_verifies(tmp_path)


def robosuite_pictures(folder, *, cameras, randomised=False):
    """Two episodes of six pictures, top row first. Without `cameras` the same is recorded, and nothing is drawn."""
    np.random.seed(0)  # noqa: NPY002
    sizes = {"camera_names": ["agentview", "robot0_eye_in_hand"], "camera_heights": 64, "camera_widths": 96}
    # With its default renderer, robosuite leaves an old context to be collected, which breaks its current one.
    options = {"use_camera_obs": cameras, "has_offscreen_renderer": cameras, "renderer": "mujoco"}
    inner = robosuite.make("Lift", "Panda", **options, **sizes)
    plain_step, random = inner.step, np.random.default_rng(0)

    def randomised_step(action):
        inner.sim.model.light_diffuse[:] = random.random(3)
        return plain_step(action)

    inner.step = randomised_step if randomised else plain_step
    keys = [f"{name}_image" for name in sizes["camera_names"] if cameras]
    env, seen = RecordEpisodes(GymWrapper(inner, [*keys, "object-state"], flatten_obs=False), folder), []
    for _ in range(2):
        observations = [env.reset()[0], *(env.step(np.full(7, 0.9 * (-1) ** step))[0] for step in range(5))]
        seen.append({key.removesuffix("_image"): [each[key][::-1] for each in observations] for key in keys})
    env.close()
    return seen


def test_robosuites_pictures_are_its_own_observations_whether_or_not_it_drew_them(tmp_path):
    plain = robosuite_pictures(tmp_path / "drawn", cameras=True)
    lit = robosuite_pictures(tmp_path / "lit", cameras=True, randomised=True)
    robosuite_pictures(tmp_path / "blind", cameras=False)
    for name, seen in (("drawn", plain), ("lit", lit), ("blind", plain)):
        with simtake.open(tmp_path / name) as takes:
            for take, pictures in zip(takes, seen, strict=True):
                assert ("views" in take.simulation) == (name != "blind")
                for camera, theirs in pictures.items():
                    with Renderer(take, camera=camera, size=(96, 64)) as renderer:
                        assert_array_equal(list(renderer.pictures(take.times)), theirs, f"{name} {camera}")
