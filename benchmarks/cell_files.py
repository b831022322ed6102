"""Exporting and playing a cell beside botrail. `make bench-cells` runs it in an environment that has both."""

import gc
import json
import sys
import tempfile
import time
from importlib.metadata import version
from pathlib import Path

import botrail
import numpy as np

import simtake

from measuring import Result, seconds

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
PROBLEM = json.loads((DATA / "planning" / "plan_problems.json").read_text())["problems"][0]
BASELINE = f"botrail {version('botrail')}"
SECONDS, FPS, RAMP_SECONDS = 100, 60, 5
REPEATS = 15


def cell(library, file="planning/arm7.usda"):
    """An arm among 20 boxes that holds one more. It is new each time, so nothing is left from an earlier export."""
    load = library.Robot.from_urdf if file.endswith(".urdf") else library.Robot.from_usd
    scene = library.Scene(load(str(DATA / file)))
    for index, box in enumerate(PROBLEM["boxes"]):
        scene.add_box(f"box{index}", box["size"], box["position"])
    scene.add_box("held", (0.04, 0.04, 0.04), (0, 0, 3))
    scene.attach("held")
    return scene


def timeline(scene, duration):
    """botrail has no way to make a trajectory from arrays, so the motion is its own cycle of ramps."""
    sequence = scene.sequence("sweep")
    for step in range(duration // RAMP_SECONDS):
        goal = PROBLEM["goal" if step % 2 else "start"]
        ramp = botrail.seq.ramp(dict(zip(scene.robot.joint_names, goal, strict=True)), RAMP_SECONDS)
        sequence.step(f"ramp {step}", actions=[ramp])
    return sequence.simulate()


def trajectory(duration):
    """The same motion, for simtake."""
    times, theirs = np.arange(duration * FPS + 1) / FPS, timeline(cell(botrail), duration)
    return simtake.Trajectory(times, [theirs.sample(each) for each in times])


def cpu_seconds(job, *arguments, **options):
    gc.collect()
    start = time.process_time()
    job(*arguments, **options)
    return time.process_time() - start


def export(folder: Path) -> Result:
    """The two take turns, and each keeps its best."""
    motion, turns = trajectory(SECONDS), []
    for _ in range(REPEATS):
        ours = cpu_seconds(cell(simtake).export_usd, folder / "ours.usdc", motion, fps=FPS, overwrite=True)
        theirs = cpu_seconds(timeline(cell(botrail), SECONDS).export_usd, str(folder / "theirs.usdc"), fps=FPS)
        turns.append((ours, theirs))
    ours, theirs = np.min(turns, axis=0)
    name = f"Export {SECONDS} s at {FPS} fps to usdc, CPU time"
    return Result(name, seconds(ours), f"{BASELINE}: {seconds(theirs)}", ours / theirs, 2, at_most=True)


def play_seconds(file):
    return min(cpu_seconds(cell(simtake).play_usd_animation, file) for _ in range(REPEATS))


def playback(folder: Path) -> Result:
    """Both play botrail's file, which samples every link. botrail takes minutes, so it has one turn."""
    file = folder / "theirs.usdc"
    ours, theirs = play_seconds(file), cpu_seconds(cell(botrail).play_usd_animation, str(file))
    return Result("Play that file back, CPU time", seconds(ours), f"{BASELINE}: {seconds(theirs)}", theirs / ours, 100)


def growth(folder: Path) -> Result:
    """Linear growth gives 4, and quadratic 16."""
    timeline(cell(botrail), SECONDS // 4).export_usd(str(folder / "quarter.usdc"), fps=FPS)
    whole, quarter = play_seconds(folder / "theirs.usdc"), play_seconds(folder / "quarter.usdc")
    name = "Play back four times as much"
    return Result(name, seconds(whole), f"simtake, {SECONDS // 4} s: {seconds(quarter)}", whole / quarter, 5, True)


def check_botrail_plays_our_exports(folder: Path) -> None:
    """It warns if its kinematics, at our joint values, put a link more than 1 mm from where our file has it."""
    for file, mode in (
        ("planning/arm7.usda", "joint_state"),
        ("planning/arm7.urdf", "transforms"),
        ("robots/usd/universal_robots_ur10/usd/ur10_instanceable.usda", "joint_state"),
    ):
        scene = cell(simtake, file)
        motion = simtake.Trajectory([0, 1], [scene.robot.home, scene.robot.home + 0.5])
        for suffix in ("usda", "usdc", "usdz"):
            scene.export_usd(folder / f"played.{suffix}", motion, overwrite=True)
            result = cell(botrail, file).play_usd_animation(str(folder / f"played.{suffix}"))
            if result != {"mode": mode, "duration": 1.0, "warnings": [], "object_tracks": ["held"]}:
                sys.exit(f"{BASELINE} plays the {suffix} export of {file} as {result}.")
    print(f"\n{BASELINE} plays simtake's usda, usdc and usdz exports of USD and URDF robots without a warning.")


if __name__ == "__main__":
    print("| Job | simtake | Baseline | Ratio | Target |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        for benchmark in (export, playback, growth):
            print(benchmark(Path(scratch)).row(), flush=True)
        check_botrail_plays_our_exports(Path(scratch))
