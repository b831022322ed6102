"""Shuffled reads of a `Dataset`, against one read of the same rows with plain h5py."""

import tempfile
import time
from pathlib import Path

import h5py
import numpy as np

import simtake

from measuring import Result, seconds

EPISODES, STEPS, READS = 300, 100, 2000
STILL = np.array([[1.0, 0, 0, 0]])


def _record(folder: Path) -> None:
    rng = np.random.default_rng(0)
    backdrop = np.linspace(0, 200, 96 * 96 * 3).astype(np.uint8).reshape(96, 96, 3)
    with simtake.record_arrays(["/World/point"], folder, fps=20, usd=False) as recorder:
        for _ in range(EPISODES):
            for step, seen in enumerate(np.cumsum(rng.normal(size=(STEPS, 40)), axis=0, dtype=np.float32)):
                camera = backdrop.copy()
                camera[step % 70 :, 40:60][:20] = rng.integers(0, 255, (20, 20, 3))
                recorder.capture(step / 20, seen[None, :3], STILL, channels={"observation": seen, "camera": camera})
                recorder.log("actions", -seen[:8])
            recorder.end_episode()


def dataset() -> list[Result]:
    """The baseline reads only the first key, and knows where its rows are."""
    cases = {
        "16 steps of observations and actions": (["observation", "actions"], 16, {}),
        "the same with no observations in memory": (["observation", "actions"], 16, {"cache_bytes": 0}),
        "a 96x96 picture, its observation and its action": (["camera", "observation", "actions"], 1, {}),
    }
    results = []
    with tempfile.TemporaryDirectory() as folder:
        _record(Path(folder))
        for name, (keys, horizon, options) in cases.items():
            windows = simtake.Dataset(folder, keys, horizon, **options)
            best = np.full(2, np.inf)
            with h5py.File(Path(folder, "episodes.hdf5")) as file:
                for seed in range(5):
                    order = np.random.default_rng(seed).permutation(len(windows))[:READS].tolist()
                    began = time.perf_counter()
                    for index in order:
                        windows[index]
                    between = time.perf_counter()
                    for index in order:
                        episode, first = divmod(index, STEPS - horizon + 1)
                        file[f"episodes/episode_{episode:05d}/simtake/channels/{keys[0]}/values"][
                            first : first + horizon
                        ]
                    best = np.minimum(best, [between - began, time.perf_counter() - between])
            ours, plain = best / READS
            results.append(Result(f"A shuffled window: {name}", seconds(ours), seconds(plain), ours / plain, 1.5, True))
    return results
