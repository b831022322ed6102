"""What `RecordEpisodes` adds to stepping Gymnasium's environments. The cheaper the step, the more it shows."""

import time
from pathlib import Path

import numpy as np

from measuring import Result, best_of, seconds

ENVIRONMENTS = {"Humanoid": (1000, 1.2), "Ant": (1000, None), "InvertedPendulum": (4000, None)}
"""The steps to take, and the most that recording may cost."""


def _ratio(name: str, steps: int, target: float | None) -> Result:
    """Random actions, so the Humanoid falls after about 24 steps, and the resets count. Set-up and closing do not."""
    import gymnasium

    from simtake.gym import RecordEpisodes

    shape = gymnasium.make(f"{name}-v5").action_space.shape
    actions = np.random.default_rng(0).uniform(-0.4, 0.4, (steps, *shape)).astype(np.float32)

    def run(env) -> float:
        with env:
            start = time.perf_counter()
            env.reset(seed=0)
            for action in actions:
                _, _, terminated, truncated, _ = env.step(action)
                if terminated or truncated:
                    env.reset()
            return time.perf_counter() - start

    def ours(folder: Path) -> float:
        return run(RecordEpisodes(gymnasium.make(f"{name}-v5"), folder))

    own, baseline = (each / steps for each in best_of(7, ours, lambda _: run(gymnasium.make(f"{name}-v5"))))
    return Result(f"Step {name} recorded, cost", seconds(own), seconds(baseline), own / baseline, target, at_most=True)


def gymnasium_steps() -> list[Result]:
    return [_ratio(name, *each) for name, each in ENVIRONMENTS.items()]
