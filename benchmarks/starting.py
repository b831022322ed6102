"""How long the command takes to answer at all."""

import subprocess
import sys
from pathlib import Path

from measuring import Result, best_of, seconds


def start() -> Result:
    def running(*words):
        def job(folder):
            subprocess.run(words, check=True, stdout=subprocess.DEVNULL)

        return job

    command = Path(sys.executable).with_name("simtake")
    own, baseline = best_of(9, running(command, "--help"), running(sys.executable, "-c", "import numpy"))
    return Result("`simtake --help`, cost", seconds(own), seconds(baseline), own / baseline, 3, at_most=True)
