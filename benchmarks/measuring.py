"""What the benchmarks share: timing two ways of doing one job in the same run, and printing the ratio."""

import gc
import platform
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import numpy as np


@dataclass(frozen=True)
class Result:
    """`ratio` must be at least `target`, or with `at_most` at most that. Some figures have no target."""

    name: str
    ours: str
    baseline: str
    ratio: float
    target: float | None
    at_most: bool = False

    @property
    def met(self) -> bool:
        return self.target is None or (self.ratio <= self.target if self.at_most else self.ratio >= self.target)

    def row(self) -> str:
        goal = "none" if self.target is None else f"{'at most' if self.at_most else 'at least'} {self.target:g}x"
        goal += " (missed)" * (not self.met)
        return f"| {self.name} | {self.ours} | {self.baseline} | {self.ratio:.3g}x | {goal} |"


def print_table(known: dict[str, Callable[[], Result | list[Result]]]) -> None:
    """Run the benchmarks that the command line names, or else all."""
    if unknown := set(sys.argv[1:]) - set(known):
        sys.exit(f"No benchmark is called {', '.join(unknown)}. There are: {', '.join(known)}.")
    libraries = ", ".join(f"{name} {version(name)}" for name in ("usd-core", "mujoco", "numpy", "h5py"))
    print(f"{platform.machine()} {platform.system()}, Python {platform.python_version()}, {libraries}\n")
    print("| Job | simtake | Baseline | Ratio | Target |\n|---|---|---|---|---|")
    for name in sys.argv[1:] or known:
        found = known[name]()
        for result in found if isinstance(found, list) else [found]:
            print(result.row(), flush=True)


def best_of(repeats: int, *jobs: Callable[[Path], float | None]) -> list[float]:
    """The least wall-clock seconds of each job. They take turns, each time in a new folder.

    A job that returns a number has timed itself, to leave its set-up out.
    """
    best = [float("inf")] * len(jobs)
    for _ in range(repeats):
        for place, job in enumerate(jobs):
            with tempfile.TemporaryDirectory() as folder:
                gc.collect()
                start = time.perf_counter()
                own = job(Path(folder))
                best[place] = min(best[place], time.perf_counter() - start if own is None else own)
    return best


def peak_megabytes(script: str, *arguments: object) -> float:
    """The peak resident memory of a new Python process that runs `script`. Linux only."""
    report = "\nprint(next(line.split()[1] for line in open('/proc/self/status') if line.startswith('VmHWM')))"
    command = [sys.executable, "-c", script + report, *map(str, arguments)]
    return int(subprocess.run(command, capture_output=True, check=True, text=True).stdout.split()[-1]) / 1000


def tumbling(frames: int, bodies: int) -> tuple[np.ndarray, np.ndarray]:
    """Float32 poses in which every body moves and turns on every frame, with quaternions of either sign."""
    rng = np.random.default_rng(0)
    positions = np.cumsum(rng.normal(0, 0.01, (frames, bodies, 3)), axis=0)
    wxyzs = rng.normal(size=(bodies, 4)) + np.cumsum(rng.normal(0, 0.01, (frames, bodies, 4)), axis=0)
    wxyzs *= rng.choice([-1, 1], (frames, bodies, 1)) / np.linalg.norm(wxyzs, axis=-1, keepdims=True)
    return positions.astype(np.float32), wxyzs.astype(np.float32)


def seconds(value: float) -> str:
    scale, unit = (1, "s") if value >= 1 else (1e3, "ms") if value >= 1e-3 else (1e6, "µs")
    return f"{value * scale:.3g} {unit}"
