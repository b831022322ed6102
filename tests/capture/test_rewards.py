"""Each action is exported with its own reward, in the loops that people write. Here a reward equals its action."""

import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

import h5py
import mujoco
import numpy as np
import pyarrow.parquet as pq
import pytest
from pxr import Usd, UsdPhysics

import simtake

pytestmark = pytest.mark.filterwarnings("ignore:Nothing moves")

RECIPE = runpy.run_path(str(Path(__file__).parents[2] / "examples/recipes/isaac_lab_recipe.py"))
POSES = np.zeros((2, 1, 3)), np.tile([1.0, 0, 0, 0], (2, 1, 1))


def exported(folder):
    """The actions of each episode in a LeRobot dataset, which must equal its rewards."""
    with simtake.open(folder / "out") as recording:
        simtake.export(recording, folder / "dataset", format="lerobot", task="push")
    rows = pq.read_table(next(folder.glob("dataset/data/*/*.parquet"))).to_pydict()
    episodes, actions, rewards = (np.ravel(rows[name]) for name in ("episode_index", "action", "next.reward"))
    assert rewards.tolist() == actions.tolist()
    return [actions[episodes == number].tolist() for number in np.unique(episodes)]


class Pushing:
    """The parts of an Isaac Lab environment that the recipe uses. An action moves a cube that far along X.

    Environment 0 is truncated after 5 steps, and environment 1 terminates after 2. Both are reset inside `step`.
    """

    num_envs, step_dt = 2, 0.1

    def __init__(self):
        stage = Usd.Stage.CreateInMemory()
        stage.SetMetadata("metersPerUnit", 1.0)
        stage.SetMetadata("upAxis", "Z")
        stage.DefinePrim("/World/envs/env_0", "Xform")
        UsdPhysics.RigidBodyAPI.Apply(stage.DefinePrim("/World/envs/env_0/cube", "Cube"))
        self.origins, self.ages = np.array([[0.0, 0, 0], [0, 3, 0]]), np.zeros(2, int)
        self.data = SimpleNamespace(body_link_pos_w=POSES[0].copy(), body_link_quat_w=POSES[1])
        config = SimpleNamespace(prim_path="/World/envs/env_.*/cube")
        cubes = {"cube": SimpleNamespace(cfg=config, body_names=["cube"], data=self.data)}
        self.scene = SimpleNamespace(stage=stage, env_origins=self.origins, articulations={}, rigid_objects=cubes)

    def reset(self):
        self._reset_idx([0, 1])
        return None, {}

    def step(self, actions):
        self.data.body_link_pos_w[:, 0, 0] += actions[:, 0]
        self.ages += 1
        terminated, truncated = self.ages == [-1, 2], self.ages == 5
        if len(ended := np.flatnonzero(terminated | truncated)):
            self._reset_idx(ended)
        return None, actions[:, 0], terminated, truncated, {}

    def _reset_idx(self, envs):
        self.data.body_link_pos_w[envs, 0], self.ages[envs] = self.origins[envs], 0


@pytest.mark.slow
def test_the_isaac_lab_recipe_keeps_every_step_and_each_terminal_state(tmp_path, monkeypatch):
    torch = SimpleNamespace(is_tensor=lambda _: True, cat=lambda arrays, dim: np.concatenate(arrays, dim))
    actions = iter(np.arange(1.0, 7)[:, None, None] + [[0], [10]])
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "torch", torch)
        RECIPE["record"](Pushing(), lambda _: next(actions), tmp_path / "out", steps=6)
    expected = [[1, 2, 3, 4, 5], [11, 12], [13, 14], [15, 16], [6]]
    assert exported(tmp_path) == expected
    with simtake.open(tmp_path / "out") as recording:
        for take, own in zip(recording, expected, strict=True):
            steps = np.rint(take.times * 10).astype(int)  # Another environment's reset repeats a frame.
            assert steps[-1] == len(own)
            assert take.positions[:, 0, 0].tolist() == np.cumsum([0, *own])[steps].tolist()
        simtake.export(recording, tmp_path / "demos.hdf5", format="robomimic")
    with h5py.File(tmp_path / "demos.hdf5") as file:
        demos = list(file["data"].values())
        assert [demo["actions"][:, 0].tolist() for demo in demos] == expected
        assert [demo["rewards"][:].tolist() for demo in demos] == expected
        assert [demo["dones"][-1] for demo in demos] == [1, 1, 1, 1, 0]


@pytest.mark.parametrize("order", ["action, reward, capture", "action, capture, reward"])
def test_a_logged_reward_is_that_of_the_action_before_it(tmp_path, order):
    with simtake.record_arrays(["a"], tmp_path / "out", usd=False) as recorder:
        recorder.capture(0, POSES[0][0], POSES[1][0])
        for step, time in enumerate([0.1, 0.2, 0.21, 0.4], 1):
            for call in order.split(", "):
                if call == "capture":
                    recorder.capture(time, POSES[0][0], POSES[1][0])
                else:
                    recorder.log(call, float(step))
    assert exported(tmp_path) == [[1, 2, 3, 4]]


def test_an_episode_that_ends_without_a_terminal_state_keeps_its_last_step(tmp_path):
    with simtake.record_arrays(["a"], tmp_path / "out", origins=np.zeros((2, 3)), usd=False) as recorder:
        for step in range(4):
            recorder.capture(step / 10, *POSES)
            for name in ("actions", "reward"):
                recorder.log(name, [step + 1.0, step + 11.0])
            recorder.end_episode(envs=[False, step == 1])
    assert exported(tmp_path) == [[1, 2, 3, 4], [11, 12], [13, 14]]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("ended", "expected"), [([1], [[1, 2, 3, 4], [1, 2], [3, 4]]), ([0, 1], [[1, 2], [1, 2], [3, 4], [3, 4]])]
)
def test_a_second_capture_at_a_reset_repeats_no_step(tmp_path, ended, expected):
    with simtake.record_arrays(["a"], tmp_path / "out", origins=np.zeros((2, 3)), usd=False) as recorder:
        recorder.capture(0, *POSES, channels={"obs": 0.0})
        for step in range(1, 5):
            channels = {"actions": float(step), "reward": float(step), "obs": 1.0}
            recorder.capture(step / 10, *POSES, channels=channels)
            if step == 2:
                recorder.end_episode(envs=ended)
                recorder.capture(step / 10, *POSES, channels=channels | {"obs": 0.0})
    assert exported(tmp_path) == expected
    with simtake.open(tmp_path / "out") as recording:
        for name in ("actions", "reward"):
            assert [list(take.channels[name].values) for take in recording] == expected
        assert list(recording[-1].channels["obs"].values) == [0, 1, 1]


def test_episodes_of_one_step_that_all_end_at_one_time_keep_their_rewards(tmp_path):
    model = mujoco.MjModel.from_xml_string(
        '<mujoco><worldbody><body><freejoint/><geom size="1"/></body></worldbody></mujoco>'
    )
    data = mujoco.MjData(model)
    with simtake.record(model, data, tmp_path / "out", usd=False) as recorder:
        for reward in (1.0, 2.0):
            mujoco.mj_step(model, data)
            recorder.capture(channels={"reward": reward})
            recorder.end_episode()
            mujoco.mj_resetData(model, data)
    with simtake.open(tmp_path / "out") as recording:
        assert [list(take.channels["reward"].values) for take in recording] == [[1], [2]]
