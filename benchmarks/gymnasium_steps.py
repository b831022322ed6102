"""What `RecordEpisodes` adds to stepping Gymnasium's Humanoid."""

import time
from pathlib import Path

import numpy as np

from measuring import Result, best_of, seconds


def gymnasium_steps() -> Result:
    """Random actions, so an episode lasts about 24 steps and the resets count too. Set-up and closing do not."""
    import gymnasium

    from simtake.gym import RecordEpisodes

    actions = np.random.default_rng(0).uniform(-0.4, 0.4, (1000, 17)).astype(np.float32)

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
        return run(RecordEpisodes(gymnasium.make("Humanoid-v5"), folder))

    own, baseline = (each / len(actions) for each in best_of(7, ours, lambda _: run(gymnasium.make("Humanoid-v5"))))
    return Result("Step Humanoid recorded, cost", seconds(own), seconds(baseline), own / baseline, 1.2, at_most=True)
