"""Record a robosuite environment, so that it plays in the studio, verifies, and exports as robomimic demonstrations.

pip install robosuite==1.5.1 mujoco==3.3.7
python robosuite_recipe.py lift
simtake verify lift
simtake export lift lift.hdf5 --format robomimic

robomimic needs the XML of each episode's model, so this keeps one model throughout. With hard resets, use
`simtake run`, or `RecordEpisodes` around robosuite's `GymWrapper`.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import robosuite

import simtake

SETTINGS = {"robots": "Panda", "control_freq": 20, "use_camera_obs": False, "has_offscreen_renderer": False}
OBSERVED = ("robot0_eef_pos", "robot0_eef_quat", "robot0_gripper_qpos", "object-state")


def lift(observation, step):
    """A stand-in for your policy: go to the cube, close the hand, and rise."""
    towards = np.clip(8 * (observation["cube_pos"] - observation["robot0_eef_pos"]), -1, 1)
    return np.array([*(towards if step < 45 else [0, 0, 0.5]), 0, 0, 0, 1 if step >= 35 else -1])


def record_episode(env, recorder, observation, steps):
    """The recorder sees the torques that robosuite's controller sets at each physics step, so one capture will do."""
    for step in range(steps + 1):
        for name in OBSERVED:
            recorder.log(f"obs/{name}", observation[name])
        if step < steps:
            action = lift(observation, step)
            observation, reward, _, _ = env.step(action)
            recorder.capture(channels={"actions": action, "reward": reward})
    recorder.end_episode(success=reward == 1, metadata={"env_args": env_args()})  # The sparse reward: it is lifted.


def env_args():
    """What robomimic needs to make the environment again."""
    return {"env_name": "Lift", "env_version": robosuite.__version__, "type": 1, "env_kwargs": SETTINGS}


def main(out, episodes=2, steps=65):
    env = robosuite.make("Lift", hard_reset=False, **SETTINGS)  # A hard reset would replace the model and the data.
    observation = env.reset()
    with tempfile.TemporaryDirectory() as folder:
        source = Path(folder, "lift.xml")
        source.write_text(env.model.get_xml())
        recorder = simtake.record(env.sim.model._model, env.sim.data._data, out, fps=env.control_freq, source=source)
    with recorder:
        for episode in range(episodes):
            if episode:
                observation = env.reset()
                recorder.checkpoint()
            record_episode(env, recorder, observation, steps)
    env.close()


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "lift")
