"""Exports that robomimic itself reads and trains on. Run by `make check-interop`."""

import json
import subprocess
import sys

import gymnasium
import h5py
import numpy as np
import pytest
from numpy.testing import assert_allclose
from robomimic.config import config_factory
from robomimic.utils import obs_utils, train_utils

import simtake
from simtake.gym import RecordEpisodes

STEPS, EPISODES = 12, 3


def gymnasium_recording(folder):
    """The source, and its observations (episodes, steps + 1, D) and actions by the name that training gives them."""
    seen, actions = [], []
    with RecordEpisodes(gymnasium.make("Reacher-v5", max_episode_steps=STEPS), folder / "run") as env:
        env.action_space.seed(0)
        for number in range(EPISODES):
            actions.append([env.action_space.sample() for _ in range(STEPS)])
            seen.append([env.reset(seed=number)[0], *(env.step(action)[0] for action in actions[-1])])
    return folder / "run", {"observation": np.array(seen)}, np.array(actions)


def isaac_lab_file(folder, names):
    """A synthetic file, with an observation at each place in `names`. None is stored after the last step."""
    rng = np.random.default_rng(0)
    actions = rng.uniform(-1, 1, (EPISODES, STEPS, 2)).astype(np.float32)
    seen = {place: rng.random((EPISODES, STEPS, 1 if "grasped" in place else 5), np.float32) for place in names}
    with h5py.File(folder / "lab.hdf5", "w") as file:
        file.create_group("data").attrs["env_args"] = json.dumps({"env_name": "Isaac-Lift-Cube-Franka-v0", "type": 2})
        for number in range(EPISODES):
            demo, pose = file.create_group(f"data/demo_{number}"), [0, 0, 0, 1.0, 0, 0, 0]
            demo.attrs["num_samples"], demo["actions"] = STEPS, actions[number]
            demo.update({place: rows[number].squeeze() for place, rows in seen.items()})
            demo["initial_state/rigid_object/cube/root_pose"] = [pose]
            demo["states/rigid_object/cube/root_pose"] = [pose] * STEPS
    return folder / "lab.hdf5", {names[key]: np.hstack([rows, rows[:, -1:]]) for key, rows in seen.items()}, actions


SOURCES = {
    "gymnasium": gymnasium_recording,
    "concatenated terms": lambda folder: isaac_lab_file(folder, {"obs": "obs"}),
    "groups of terms": lambda folder: isaac_lab_file(folder, {"obs/eef": "eef", "obs/done/grasped": "done_grasped"}),
}


@pytest.fixture(scope="module", params=SOURCES)
def exported(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("robomimic")
    source, seen, actions = SOURCES[request.param](folder)
    with simtake.open(source) as recording:
        simtake.export(recording, folder / "out.hdf5", format="robomimic")
    return folder / "out.hdf5", seen, actions


def configured(algorithm, file, keys):
    config = config_factory(algorithm)
    with config.values_unlocked():
        config.experiment.update(epoch_every_n_steps=3, validate=False, render_video=False)
        config.experiment.rollout.enabled = config.experiment.logging.log_tb = False
        config.experiment.save.every_n_epochs = 1
        config.train.update(data=str(file), output_dir=str(file.parent / algorithm), num_epochs=1, batch_size=8)
        config.train.hdf5_normalize_obs = False  # 0.3.0 fails to normalise a batch of any dataset.
        config.observation.modalities.obs.low_dim = list(keys)
    return config


def test_its_dataset_gives_each_action_between_its_observations(exported):
    file, seen, actions = exported
    config = configured("td3_bc", file, seen)
    if "action_keys" in config.train:  # From 0.5 it takes a list of datasets.
        config.train.data = [{"path": str(file)}]
    obs_utils.initialize_obs_utils_with_config(config)
    dataset, _ = train_utils.load_data_for_training(config, list(seen))
    assert len(dataset) == EPISODES * STEPS
    for index, (episode, step) in enumerate(np.ndindex(EPISODES, STEPS)):
        item = dataset[index]
        assert_allclose(item["actions"][0], actions[episode, step], rtol=1e-6)
        assert item["dones"][0] == (step == STEPS - 1)
        for key, rows in seen.items():
            assert_allclose([item["obs"][key][0], item["next_obs"][key][0]], rows[episode, step : step + 2], rtol=1e-6)


@pytest.mark.parametrize("algorithm", ["bc", "td3_bc"])
def test_its_script_trains_a_policy(exported, algorithm):
    file, seen, _ = exported
    configured(algorithm, file, seen).dump(str(file.with_suffix(".json")))
    command = [sys.executable, "-m", "robomimic.scripts.train", "--config", file.with_suffix(".json")]
    printed = subprocess.run(command, capture_output=True, text=True, check=False)
    assert "finished run successfully" in printed.stdout, printed.stdout + printed.stderr  # It exits with 0 either way.
    assert list((file.parent / algorithm).rglob("model_epoch_1.pth"))
