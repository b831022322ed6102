"""Recording settled layouts, beside the MuJoCo steps that it cannot do without."""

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


def two_workers() -> Result:
    """The same job on one Ray worker and on two, in turns, once each has started and has loaded its libraries."""
    environment = load_environment(SPEC)

    def record(count, folder):
        with simtake.workers(count) as workers:
            record_placements_to_jsonl(environment, folder / "start.jsonl", 256, workers=workers)
            start = time.perf_counter()
            record_placements_to_jsonl(environment, folder / "out.jsonl", 2 * LAYOUTS, workers=workers)
            return time.perf_counter() - start

    one, two = best_of(3, partial(record, 1), partial(record, 2))
    name = f"Settle {2 * LAYOUTS:,} layouts on two Ray workers"
    return Result(name, seconds(two), f"On one: {seconds(one)}", one / two, 1.6)
