"""What the jobs at training scale share. Each has a process of its own, for its peak memory and its CPU time."""

import contextlib
import io
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

from measuring import Result, seconds

BUDGET_MEGABYTES = 1000
FPS = 60


class Cost(NamedTuple):
    """What a job took: CPU time, and the peak memory of its process."""

    seconds: float
    megabytes: float

    @property
    def size(self) -> str:
        return f"{self.megabytes:.0f} MB"


def cost(job: Callable[..., object], *arguments: object) -> Cost:
    """Call a function in a new process, which then dies without closing what the function returned. Linux only."""
    command = [sys.executable, __file__, job.__module__, job.__name__, json.dumps(arguments, default=str)]
    return Cost(*map(float, subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout.split()[-2:]))


def command(*arguments: str) -> None:
    """A job: the `simtake` command, which must succeed."""
    from simtake.cli import run

    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(said := io.StringIO()):
        status = run(arguments)
    assert status == 0, said.getvalue()


def time_within(name: str, own: float, baseline: float, what: str, target: float) -> Result:
    return Result(name, seconds(own), f"{seconds(baseline)}: {what}", own / baseline, target, at_most=True)


def memory_within(name: str, own: Cost, baseline: Cost) -> Result:
    ratio = own.megabytes / baseline.megabytes
    return Result(f"{name}, peak memory", own.size, baseline.size, ratio, 1.3, at_most=True)


def within_budget(name: str, own: Cost) -> Result:
    ours, budget = f"{own.size}, in {seconds(own.seconds)}", f"{BUDGET_MEGABYTES:,} MB budget"
    return Result(f"{name}, peak memory", ours, budget, own.megabytes / BUDGET_MEGABYTES, 1, at_most=True)


if __name__ == "__main__":
    function, start = getattr(import_module(sys.argv[1]), sys.argv[2]), time.process_time()
    _left_open = function(*json.loads(sys.argv[3]))
    peak = next(line.split()[1] for line in Path("/proc/self/status").read_text().splitlines() if "VmHWM" in line)
    print(time.process_time() - start, int(peak) / 1000, flush=True)
    os._exit(0)
