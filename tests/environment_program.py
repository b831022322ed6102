"""A user's program that has never heard of simtake: two episodes of random actions in someone else's environment.

`python environment_program.py NAME FILE` saves what it saw of each episode, as a pickled list.
With `--pictures`, that includes MuJoCo's own picture of each episode's end.
"""

import copy
import importlib
import pickle
import sys
from functools import partial
from pathlib import Path

import mujoco
import numpy as np

ACTIONS = 20
SIZE = 480, 360


class ControlSuite:
    """Each of these classes has `substeps`, the steps for an action by the environment's own account, and `camera`."""

    def __init__(self, domain, task, camera, goal=None):
        from dm_control import suite

        self.env, self.camera, self._goal = suite.load(domain, task, task_kwargs={"random": 0}), camera, goal
        self.bounds = self.env.action_spec().minimum, self.env.action_spec().maximum
        self.substeps = round(self.env.control_timestep() / self.env.physics.timestep())

    def reset(self, seed):
        return dict(self.env.reset().observation)

    def step(self, action):
        return dict(self.env.step(action).observation)

    def simulation(self):
        return self.env.physics.model.ptr, self.env.physics.data.ptr

    def goals(self):
        return {self._goal: self.env.physics.named.data.geom_xpos[self._goal].copy()} if self._goal else {}

    def close(self):
        self.env.close()


class Robosuite:
    """It compiles a new model at each reset, with a cube of another size."""

    camera = "frontview"

    def __init__(self):
        import robosuite

        self.env = robosuite.make(
            "Lift", robots="Panda", hard_reset=True, has_offscreen_renderer=False, use_camera_obs=False
        )
        self.bounds, self.close = self.env.action_spec, self.env.close
        self.substeps = round(self.env.control_timestep / self.env.model_timestep)

    def reset(self, seed):
        return dict(self.env.reset())

    def step(self, action):
        return dict(self.env.step(action)[0])

    def simulation(self):
        return self.env.sim.model._model, self.env.sim.data._data

    def goals(self):
        return {}


class Gymnasium:
    def __init__(self, package, name, camera, substeps, goals=lambda env: {}, **options):
        import gymnasium

        importlib.import_module(package)
        self.env, self.camera = gymnasium.make(name, disable_env_checker=True, **options), camera
        self.bounds, self.close = (self.env.action_space.low, self.env.action_space.high), self.env.close
        self.substeps, self.goals = substeps(self.env.unwrapped), partial(goals, self.env.unwrapped)

    def reset(self, seed):
        return self.env.reset(seed=seed)[0]

    def step(self, action):
        return self.env.step(action.astype(np.float32))[0]

    def simulation(self):
        return self.env.unwrapped.model, self.env.unwrapped.data


class Aloha(Gymnasium):
    def step(self, action):
        from gym_aloha.constants import START_ARM_POSE

        return super().step(np.delete(START_ARM_POSE, [7, 15]) + 0.2 * action)

    def simulation(self):
        physics = self.env.unwrapped._env.physics
        return physics.model.ptr, physics.data.ptr


class Hil(Gymnasium):
    def step(self, action):
        return super().step(0.02 * action)


ENVIRONMENTS = {
    "reacher": partial(ControlSuite, "reacher", "easy", "fixed", "target"),
    "manipulator": partial(ControlSuite, "manipulator", "bring_ball", "fixed", "target_ball"),
    "quadruped": partial(ControlSuite, "quadruped", "escape", "global"),
    "robosuite": Robosuite,
    "metaworld": partial(
        Gymnasium,
        "metaworld",
        "Meta-World/MT1",
        "corner",
        lambda env: env.frame_skip,
        lambda env: {"goal": env._target_pos.copy()},
        env_name="pick-place-v3",
        seed=0,
    ),
    "fetch": partial(
        Gymnasium,
        "gymnasium_robotics",
        "FetchPickAndPlace-v4",
        "external_camera_0",
        lambda env: env.n_substeps,
        lambda env: {"target0": env.goal.copy()},
    ),
    "adroit": partial(
        Gymnasium,
        "gymnasium_robotics",
        "AdroitHandRelocate-v1",
        "fixed",
        lambda env: env.frame_skip,
        lambda env: {"target": env.get_env_state()["target_pos"]},
    ),
    "aloha": partial(Aloha, "gym_aloha", "gym_aloha/AlohaTransferCube-v0", "angle", lambda env: env._env._n_sub_steps),
    "hil": partial(Hil, "gym_hil", "gym_hil/PandaPickCubeBase-v0", "front", lambda env: env._n_substeps),
}


def posed(model, data):
    """A copy whose poses are those of the state. After a step, the data's own are a step behind."""
    mujoco.mj_fwdPosition(model, data := copy.copy(data))
    return data


def shapes(model, data, option):
    """The position of each geom and site that MuJoCo draws."""
    scene, kinds = mujoco.MjvScene(model, 1000), (int(mujoco.mjtObj.mjOBJ_GEOM), int(mujoco.mjtObj.mjOBJ_SITE))
    mujoco.mjv_updateScene(model, data, option, None, mujoco.MjvCamera(), mujoco.mjtCatBit.mjCAT_ALL, scene)
    return np.array([each.pos for each in scene.geoms[: scene.ngeom] if each.objtype in kinds and each.rgba[3] > 0])


def picture(model, data, option, camera):
    model = copy.copy(model)
    model.vis.global_.offwidth, model.vis.global_.offheight = SIZE
    with mujoco.Renderer(model, SIZE[1], SIZE[0]) as renderer:
        renderer.update_scene(data, camera, option)
        return renderer.render()


def episode(env, seed, with_picture):
    random, observations = np.random.default_rng(seed), [copy.deepcopy(env.reset(seed))]
    model, data = env.simulation()
    start = data.time
    observations += [copy.deepcopy(env.step(random.uniform(*env.bounds))) for _ in range(ACTIONS)]
    getattr(getattr(env.env, "unwrapped", None), "_render_callback", lambda: None)()  # Only after the last step.
    option, data = mujoco.MjvOption(), posed(model, data)
    option.flags[mujoco.mjtVisFlag.mjVIS_RANGEFINDER] = False  # As dm_control has it.
    option.geomgroup[0] = not isinstance(env, Robosuite)  # Its own viewer hides those that only collide.
    return {
        "observations": observations,
        "clock": (start, data.time),
        "timestep": model.opt.timestep,
        "steps": ACTIONS * env.substeps,
        "qpos": data.qpos.copy(),
        "goals": env.goals(),
        "shapes": shapes(model, data, option),
        "camera": env.camera,
        "picture": picture(model, data, option, env.camera) if with_picture else None,
    }


def main(name, file, *flags):
    np.random.seed(0)  # noqa: NPY002 - robosuite draws from the global generator.
    env = ENVIRONMENTS[name]()
    Path(file).write_bytes(pickle.dumps([episode(env, seed, "--pictures" in flags) for seed in range(2)]))
    env.close()


if __name__ == "__main__":
    main(*sys.argv[1:])
