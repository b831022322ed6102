"""Record a few environments of an Isaac Lab task. Untried: it follows the source of Isaac Lab 2.x and 3.0.

Install simtake without `usd-core`, since Kit brings its own `pxr`: see docs/simulators.md. Nothing that imports `pxr`
may be imported before Kit has started, so most imports here are inside functions.
"""

import argparse
import re
import tempfile
from contextlib import contextmanager
from pathlib import Path

HOME = "/World/envs/env_0"


def save_environment(live, file):
    """Write the first environment, moved to the origin, as the stage."""
    from pxr import Usd, UsdGeom

    part = Usd.Stage.OpenMasked(live.GetRootLayer(), live.GetSessionLayer(), Usd.StagePopulationMask([HOME]))
    copy = Usd.Stage.Open(part.Flatten())
    UsdGeom.Xformable(copy.GetPrimAtPath(HOME)).ClearXformOpOrder()
    copy.GetRootLayer().Export(str(file))


def body_paths(live, asset):
    """The prim of each of an asset's bodies in the first environment, in the simulator's order."""
    from pxr import Usd, UsdPhysics

    below = re.sub(r"^/World/envs/env_(\[\^/\]|[^/])*", "", asset.cfg.prim_path)
    prims = Usd.PrimRange(live.GetPrimAtPath(HOME + below), Usd.TraverseInstanceProxies())
    found = {prim.GetName(): str(prim.GetPath()) for prim in prims if prim.HasAPI(UsdPhysics.RigidBodyAPI)}
    return [found[name] for name in asset.body_names]


def body_poses(assets, origins):
    """The arguments of `capture`. Isaac Lab 2.x gives tensors in wxyz; 3.0 gives proxies of them, in xyzw."""
    import torch

    def gathered(name):
        arrays = [getattr(asset.data, name) for asset in assets]
        return torch.cat([each if torch.is_tensor(each) else each.torch for each in arrays], dim=1)

    order = "wxyzs" if torch.is_tensor(assets[0].data.body_link_quat_w) else "xyzws"
    return {"positions": gathered("body_link_pos_w") - origins[:, None], order: gathered("body_link_quat_w")}


@contextmanager
def before_resets(env, read):
    """Yield a list that gets `read()` whenever environments are about to be reset, which happens inside `step`."""
    seen, reset = [], getattr(env, "_reset_idx", None)

    def read_and_reset(*arguments, **options):
        seen.append(read())
        return reset(*arguments, **options)

    env._reset_idx = read_and_reset
    try:
        yield seen
    finally:
        env._reset_idx = reset


def record(env, policy, out, steps=600, most_envs=16):
    """Run `policy(observations) -> actions` in an unwrapped environment, and record its first `most_envs`."""
    import simtake

    scene, origins = env.scene, env.scene.env_origins
    assets = [*scene.articulations.values(), *scene.rigid_objects.values()]
    paths = [path for asset in assets for path in body_paths(scene.stage, asset)]
    observations, _ = env.reset()
    with tempfile.TemporaryDirectory() as folder:
        save_environment(scene.stage, stage := Path(folder, "environment.usd"))
        kept = list(range(min(most_envs, env.num_envs)))
        recorder = simtake.record_arrays(paths, out, stage=stage, origins=origins, envs=kept, fps=1 / env.step_dt)
    with recorder, before_resets(env, lambda: body_poses(assets, origins)) as terminal_poses:
        recorder.capture(0.0, **body_poses(assets, origins))
        for step in range(1, steps + 1):
            actions, time = policy(observations), step * env.step_dt
            recorder.log("actions", actions)  # Before the step, which may clip them in place.
            observations, rewards, terminated, truncated, _ = env.step(actions)
            for name, values in {"reward": rewards, "terminated": terminated, "truncated": truncated}.items():
                recorder.log(name, values, time=time)
            if (done := terminated | truncated)[kept].any():
                if terminal_poses:
                    recorder.capture(time, **terminal_poses[0])
                recorder.end_episode(envs=done)
            terminal_poses.clear()
            recorder.capture(time, **body_poses(assets, origins))  # For those that were reset, a new episode's first.
        recorder.discard_episode(envs=done)  # The episodes that no step followed.


def main():
    from isaaclab.app import AppLauncher

    parser = argparse.ArgumentParser(description="Record random actions in an Isaac Lab task.")
    parser.add_argument("--task", required=True)
    parser.add_argument("--num_envs", type=int, default=16)
    parser.add_argument("--out", default="recordings/isaac_lab")
    AppLauncher.add_app_launcher_args(parser)
    options = parser.parse_args()
    app = AppLauncher(options).app

    import gymnasium
    import torch
    from isaaclab_tasks.utils import parse_env_cfg

    config = parse_env_cfg(options.task, device=options.device, num_envs=options.num_envs)
    env = gymnasium.make(options.task, cfg=config).unwrapped
    record(env, lambda _: 2 * torch.rand(env.action_space.shape, device=env.device) - 1, options.out)
    env.close()
    app.close()


if __name__ == "__main__":
    main()
