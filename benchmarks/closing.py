"""What closing a recording costs, against `numpy.savez` of the same arrays."""

import time
from functools import cache
from pathlib import Path

import numpy as np

import simtake

from measuring import Result, best_of, seconds, tumbling

ENVIRONMENTS, BODIES, FRAMES = 512, 12, 500


@cache
def _poses() -> tuple[np.ndarray, ...]:
    return tuple(each.reshape(FRAMES, ENVIRONMENTS, BODIES, -1) for each in tumbling(FRAMES, ENVIRONMENTS * BODIES))


def close_environments(folder: Path, *, usd: bool) -> float:
    """Record environments that reset every 50 to 220 frames, in about 2,200 episodes. Returns the seconds to close."""
    (positions, wxyzs), rng = _poses(), np.random.default_rng(0)
    paths = [f"/World/body_{number}" for number in range(BODIES)]
    origins = [[2 * (env % 32), 2 * (env // 32), 0] for env in range(ENVIRONMENTS)]
    with simtake.record_arrays(paths, folder, origins=origins, usd=usd) as recorder:
        left = rng.integers(50, 221, ENVIRONMENTS)
        for frame in range(FRAMES):
            recorder.capture(frame / 60, positions[frame], wxyzs[frame])
            left -= 1
            recorder.end_episode(envs=left == 0, success=rng.random(ENVIRONMENTS) < 0.5)
            left = np.where(left, left, rng.integers(50, 221, ENVIRONMENTS))
        start = time.perf_counter()
    return time.perf_counter() - start


def save_arrays(folder: Path) -> float:
    """The seconds that `numpy.savez` takes for the poses that `close_environments` records."""
    poses, start = _poses(), time.perf_counter()
    np.savez(folder / "poses.npz", *poses)
    return time.perf_counter() - start


def closing() -> Result:
    own, baseline = best_of(5, lambda folder: close_environments(folder, usd=False), save_arrays)
    return Result("Close 512 environments, cost", seconds(own), seconds(baseline), own / baseline, 4, at_most=True)
