"""What a frame of the Stage Recorder costs on a large stage, against the same changes on a small one."""

import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from pxr import Sdf, Usd

import simtake

from measuring import Result, best_of, seconds

FRAMES, CHANGED = 300, 10


def stage_frame() -> Result:
    """The edits are timed with the step, since that is where the recorder hears of them."""
    with ExitStack() as stack:
        jobs = [_frames(_cubes(prims), stack) for prims in (50_000, 500)]
        large, small = (each / FRAMES for each in best_of(7, *jobs))
    name = f"Stage Recorder frame with {CHANGED} changed prims, of 50,000 against 500, cost"
    return Result(name, seconds(large), seconds(small), large / small, 1.5, at_most=True)


def _cubes(prims: int) -> Usd.Stage:
    layer = Sdf.Layer.CreateAnonymous()
    with Sdf.ChangeBlock():
        world = Sdf.PrimSpec(layer, "World", Sdf.SpecifierDef, "Xform")
        for number in range(prims):
            cube = Sdf.PrimSpec(world, f"cube_{number}", Sdf.SpecifierDef, "Cube")
            Sdf.AttributeSpec(cube, "xformOp:translate", Sdf.ValueTypeNames.Double3).default = (number, 0, 0)
            order = Sdf.AttributeSpec(cube, "xformOpOrder", Sdf.ValueTypeNames.TokenArray, Sdf.VariabilityUniform)
            order.default = ["xformOp:translate"]
    return Usd.Stage.Open(layer)


def _frames(stage: Usd.Stage, stack: ExitStack) -> Callable[[Path], float]:
    """Start a take that lasts as long as `stack`, and return a job that adds frames to it."""
    cubes = stage.GetPrimAtPath("/World").GetChildren()
    moved = [cube.GetAttribute("xformOp:translate") for cube in cubes[:: len(cubes) // CHANGED]]
    folder = stack.enter_context(tempfile.TemporaryDirectory())
    recorder = stack.enter_context(simtake.StageRecorder(stage).start([("/World", True)], record_folder=folder))

    def job(_: Path) -> float:
        start = time.perf_counter()
        for frame in range(FRAMES):
            for attribute in moved:
                attribute.Set((frame, 1, 0))
            recorder.step()
        return time.perf_counter() - start

    return job
