"""Planning beside botrail, on the shared problems. `make bench-cells` runs it in an environment that has both."""

import json
import statistics
import time
from importlib.metadata import version
from pathlib import Path

import botrail

import simtake

from measuring import Result, seconds

PROBLEMS = Path(__file__).resolve().parents[2] / "shared" / "data" / "planning" / "plan_problems.json"
SEEDS = 5
REPEATS = 3


def plan_seconds(library, robot, problem, seed):
    """The CPU time of the first plan in a new scene, so that whatever a library prepares for it counts."""
    scene = library.Scene(robot)
    for index, box in enumerate(problem["boxes"]):
        scene.add_box(f"box{index}", box["size"], box["position"])
    scene.set_joint_positions(problem["start"])
    start = time.process_time()
    scene.plan(problem["goal"], seed=seed)
    return time.process_time() - start


def planning() -> Result:
    """The median over every problem and seed. The two libraries take turns, and each keeps its best of three."""
    problems = json.loads(PROBLEMS.read_text())
    robots = {library: library.Robot.from_urdf(PROBLEMS.parent / problems["robot"]) for library in (simtake, botrail)}
    times = {library: [] for library in robots}
    for problem in problems["problems"]:
        for seed in range(SEEDS):
            turns = [[plan_seconds(*each, problem, seed) for each in robots.items()] for _ in range(REPEATS)]
            for library, own in zip(robots, zip(*turns, strict=True), strict=True):
                times[library].append(min(own))
    ours, theirs = (statistics.median(each) for each in times.values())
    name = f"Plan among 20 boxes, median CPU time of {len(times[simtake])}"
    return Result(
        name, seconds(ours), f"botrail {version('botrail')}: {seconds(theirs)}", ours / theirs, 1, at_most=True
    )


if __name__ == "__main__":
    print("| Job | simtake | Baseline | Ratio | Target |\n|---|---|---|---|---|")
    print(planning().row(), flush=True)
