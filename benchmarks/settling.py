"""Recording settled layouts, beside the MuJoCo steps that it cannot do without."""

import fcntl
import os
import shutil
import socket
import struct
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
from mujoco.batch import Batch

import simtake
from simtake.layouts import SettledPlacementParams, load_environment, load_layouts, record_placements_to_jsonl
from simtake.layouts.placement import Placer
from simtake.layouts.settling.simulation import FIELDS
from simtake.layouts.settling.trials import Trials

from measuring import Result, best_of, seconds

SPEC = Path(__file__).parents[1] / "examples/layouts/tools_beside_bins.yaml"
LAYOUTS = 1000
_SET_FLAGS, _UP = 0x8914, 0x1


def settling() -> Result:
    """Six objects and an arm that must reach one. Both sides use every core.

    The baseline is handed the solved poses and the number of steps that each accepted layout turned out to need, and
    makes those steps in as few calls as it can.
    """
    environment, needed = load_environment(SPEC), {}

    def ours(folder):
        start = time.perf_counter()
        record_placements_to_jsonl(environment, folder / "out.jsonl", LAYOUTS)
        took = time.perf_counter() - start
        for layout in load_layouts(folder / "out.jsonl"):
            needed[layout.provenance["candidate"]] = layout.validation["sampling"]["physics_steps_taken"]
        return took

    def bare(folder):
        candidates, steps = list(needed), np.array(list(needed.values()))
        trials = Trials(environment, SettledPlacementParams().checked(), 42)
        states = trials.released(Placer(environment).solve(42, candidates), candidates)
        batch = Batch(environment.model, len(candidates))
        for name in FIELDS:
            batch.bind(name)[:] = getattr(states, name)
        start = time.perf_counter()
        for count in np.unique(steps):
            batch.step(np.flatnonzero(steps == count), int(count))
        return time.perf_counter() - start

    whole, steps = best_of(3, ours, bare)
    name = f"Solve, settle, check and write {LAYOUTS:,} six-object layouts"
    return Result(name, seconds(whole), f"Their bare steps: {seconds(steps)}", whole / steps, 2, at_most=True)


def two_workers() -> list[Result]:
    """The same job on one Ray worker and on two. Ray runs only in a network namespace with nothing but loopback."""
    name = f"Settle {2 * LAYOUTS:,} layouts on two Ray workers"
    unshare = ["unshare", "--net", *["--map-root-user"] * (sys.platform == "linux" and os.geteuid() != 0)]
    if not shutil.which("unshare") or subprocess.run([*unshare, "true"], capture_output=True).returncode:
        print(f"{name}: not measured, as this machine allows no network namespace.", file=sys.stderr)
        return []
    with tempfile.TemporaryDirectory() as home:  # Ray writes a token there.
        command, variables = [*unshare, sys.executable, __file__], os.environ | {"HOME": home}
        output = subprocess.run(command, env=variables, stdout=subprocess.PIPE, check=True, text=True).stdout
    one, two = map(float, output.split()[-2:])
    return [Result(name, seconds(two), f"On one: {seconds(one)}", one / two, 1.6)]


def _one_worker_and_two() -> list[float]:
    """Seconds for each, in turns, once it has started and has loaded its libraries."""
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        sys.exit("Run this as benchmarks/run.py two_workers, which gives Ray a network namespace of its own.")
    with socket.socket() as probe:
        fcntl.ioctl(probe, _SET_FLAGS, struct.pack("16sH22x", b"lo", _UP))
    environment = load_environment(SPEC)

    def record(count, folder):
        with simtake.workers(count) as workers:
            record_placements_to_jsonl(environment, folder / "start.jsonl", 256, workers=workers)
            start = time.perf_counter()
            record_placements_to_jsonl(environment, folder / "out.jsonl", 2 * LAYOUTS, workers=workers)
            return time.perf_counter() - start

    return best_of(3, partial(record, 1), partial(record, 2))


if __name__ == "__main__":
    print(*_one_worker_and_two())
